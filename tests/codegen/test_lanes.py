"""Masked lanes compute what the interpreter does, on every instruction set."""

from functools import partial

import numpy as np
import pytest

from ensemblegpu import ir
from ensemblegpu.backends import cpu, cpu_jit
from ensemblegpu.codegen.simd import Target, ordering, print_module
from ensemblegpu.errors import BackendError
from ensemblegpu.ir import Op

from .random_kernels import random_arguments, random_kernel
from .running import compile_kernel, orbit_kernel

TARGETS = {
    "neon": Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"),
    "apple": Target("arm64-apple-darwin", "apple-m1", ""),
    "avx2": Target("x86_64-unknown-linux-gnu", "znver2", "+avx,+avx2,+fma"),
    "avx512": Target(
        "x86_64-unknown-linux-gnu",
        "icelake-server",
        "+avx,+avx2,+fma,+avx512f,+avx512dq,+avx512bw,+avx512vl",
    ),
}


def _output(name, type):
    return ir.buffer(name, type, writable=True)


@pytest.mark.parametrize("seed", range(36))
def test_random_kernels_match_the_interpreter(seed, monkeypatch):
    levels = ["", *cpu_jit.levels()]
    monkeypatch.setenv("ENSEMBLEGPU_CPU_LEVEL", levels[seed % len(levels)])
    monkeypatch.setenv("ENSEMBLEGPU_CPU_REGISTERS", "1" if seed % 5 else "2")
    monkeypatch.setattr(ordering, "_FEWEST_STORES", 0)  # These functions are short.
    kernel = random_kernel(seed)
    ir.verify(kernel)
    program = compile_kernel(kernel)
    for count in (3, 71):
        expected, got = random_arguments(seed, count), random_arguments(seed, count)
        ir.interpret_kernel(kernel, count, expected)
        program.run(count, got)
        for name in expected:
            np.testing.assert_array_equal(got[name], expected[name], name)


@pytest.mark.parametrize("name", TARGETS)
def test_kernels_compile_for_other_processors(name):
    target = TARGETS[name]
    for kernel in (random_kernel(1), random_kernel(2)):
        assert cpu_jit.object_code(print_module(kernel, target).text, target)
    assembly = cpu_jit.assembly(print_module(orbit_kernel(), target).text, target)
    register = {"neon": ".2d", "apple": ".2d", "avx2": "%ymm", "avx512": "%zmm"}[name]
    lines = assembly.splitlines()
    assert any(register in line and ("fmla" in line or "vfmadd" in line) for line in lines)


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("ENSEMBLEGPU_CPU_LEVEL", "avx1024")
    with pytest.raises(BackendError, match="avx1024"):
        compile_kernel(orbit_kernel())


def test_lanes_that_are_masked_off_never_fault():
    with ir.KernelBuilder().active() as builder, builder.finish():
        divisor = ir.buffer("divisor", ir.I64)[ir.MEMBER]
        with ir.when(divisor > 0):
            out = _output("out", ir.I64)
            place = (
                ir.MEMBER + (divisor - 1) * 2**40
            )  # Far from any memory unless the divisor is 1.
            out[place] = out[place] + ir.op(Op.QUOTIENT, -(2**63), divisor)
    divisor, out = np.tile(np.array([0, 1, -1], np.int64), 9), np.full(27, 5, np.int64)
    compile_kernel(builder.kernel("guarded")).run(27, {"divisor": divisor, "out": out})
    np.testing.assert_array_equal(out, np.tile([5, 5 - 2**63, 5], 9))


def test_consecutive_members_use_whole_vectors_and_stay_within_their_buffers():
    with ir.KernelBuilder().active() as builder, builder.finish():
        shifted = ir.MEMBER + ir.argument("shift", ir.I64)
        _output("out", ir.F32)[shifted] = 2 * ir.buffer("x", ir.F32)[ir.MEMBER]
    kernel = builder.kernel("double")
    assert not any(word in cpu.source(kernel) for word in ("gather", "scatter"))
    program = compile_kernel(kernel)
    for count in range(70):
        x, out = np.arange(1, count + 1, dtype=np.float32), np.zeros(120, np.float32)
        program.run(count, {"x": x, "out": out, "shift": 3})
        np.testing.assert_array_equal(out, np.pad(2 * x, (3, 117 - count)))


def test_lockstep_min_is_over_the_active_lanes():
    with ir.KernelBuilder().active() as builder, builder.finish():
        _output("first", ir.I64)[ir.MEMBER] = ir.lockstep_min(ir.MEMBER)
        with ir.when(ir.MEMBER > 0):
            _output("later", ir.I64)[ir.MEMBER] = ir.lockstep_min(ir.MEMBER)
    kernel = builder.kernel("lockstep")
    lanes = print_module(kernel, cpu_jit.current_target()).lanes
    out = {name: np.ones(50, np.int64) for name in ("first", "later")}
    compile_kernel(kernel).run(50, out)
    np.testing.assert_array_equal(out["first"], np.arange(50) // lanes * lanes)
    np.testing.assert_array_equal(out["later"], np.maximum(out["first"], 1))


def test_arrays_larger_than_any_stack_work_in_callees_and_helpers():
    size = 300_000

    def reversed_copy(source, target):
        scratch = ir.array(ir.F64, size)
        with ir.loop(0, size) as i:
            scratch[size - 1 - i] = source[i]
        with ir.loop(0, size) as i:
            target[i] = scratch[i]
        return []

    reverse = ir.function("reverse", [ir.ArrayOf(ir.F64, size)] * 2, reversed_copy)
    with ir.KernelBuilder().active() as builder, builder.finish():
        rising, falling = ir.array(ir.F64, size), ir.array(ir.F64, size)
        with ir.loop(0, size) as i:
            rising[i] = ir.cast(i, ir.F64) * ir.cast(ir.MEMBER, ir.F64)
        ir.call(reverse, rising, falling)
        _output("out", ir.F64)[ir.MEMBER] = falling[ir.MEMBER] - rising[1]
    members, out = np.arange(40), np.zeros(40)
    compile_kernel(builder.kernel("large")).run(40, {"out": out}, threads=2)
    np.testing.assert_array_equal(out, (size - 2 - members) * members)


@pytest.mark.parametrize("seed", range(3))
def test_calls_are_batched_only_where_independent(seed):
    def tangle(values, tanh, atan2):
        for first, second, kind in np.random.default_rng(seed).integers(1, 12, (300, 3)):
            a, b = values[-first], values[-second]
            values.append(tanh(a - 2 * b) + 0.1 * a if kind > 4 else 0.3 * atan2(a, b + 3))
        return sum(values)

    with ir.KernelBuilder().active() as builder, builder.finish():
        starts = [ir.buffer("x", ir.F64)[ir.MEMBER] + k / 9 for k in range(11)]
        total = tangle(starts, partial(ir.op, Op.TANH), partial(ir.op, Op.ATAN2))
        _output("out", ir.F64)[ir.MEMBER] = total
    x, out = np.linspace(-1, 1, 21), np.zeros(21)
    compile_kernel(builder.kernel("tangle")).run(21, {"x": x, "out": out})
    expected = tangle([x + k / 9 for k in range(11)], np.tanh, np.arctan2)
    np.testing.assert_allclose(out, expected, rtol=0, atol=1e-9)


def test_a_function_that_is_used_many_times_is_expanded_once():
    with ir.KernelBuilder().active() as builder, builder.finish():
        x = ir.buffer("x", ir.F64)[ir.MEMBER]
        _output("out", ir.F64)[ir.MEMBER] = sum(ir.op(Op.POW, x, k / 100) for k in range(100))
    kernel = builder.kernel("powers")
    assert cpu.source(kernel).count("fdiv") == 4  # For one batch.
    x, out = np.linspace(0, 3, 21), np.zeros(21)
    compile_kernel(kernel).run(21, {"x": x, "out": out})
    np.testing.assert_allclose(out, (x[:, None] ** (np.arange(100) / 100)).sum(1), rtol=1e-14)
