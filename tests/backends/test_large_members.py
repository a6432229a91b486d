"""Members with large arrays get the lanes and threads that their number and the memory call for."""

import threading

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu import ir
from ensemblegpu.backends import cpu, cpu_jit, cpu_threads, host
from ensemblegpu.codegen.simd import choose_lanes
from ensemblegpu.execution import programs

from ..codegen.random_kernels import random_arguments, random_kernel
from ..codegen.running import compile_kernel

SIZE = 100_000


@pytest.fixture
def printed(monkeypatch):
    """The number of lanes of each compilation."""
    found, print_module = [], cpu.print_module

    def record(kernel, target, lanes):
        found.append(lanes.count)
        return print_module(kernel, target, lanes)

    monkeypatch.setattr(cpu, "print_module", record)
    programs._slot.cache_clear()
    yield found
    programs._slot.cache_clear()


@pytest.fixture
def workspaces(monkeypatch):
    """The thread and the size of each one that is allocated."""
    found, allocate = [], cpu_threads.Team._new_workspace

    def record(self):
        found.append((threading.get_ident(), self._workspace_bytes))
        return allocate(self)

    monkeypatch.setattr(cpu_threads.Team, "_new_workspace", record)
    return found


def summing_kernel(size=SIZE):
    """Sums member * i over an array, once `together` members have begun."""
    with ir.KernelBuilder().active() as builder, builder.finish():
        begun = ir.buffer("begun", ir.I64, writable=True)
        waiting = ir.variable(ir.TRUE)
        with ir.repeat_while(waiting):
            begun[ir.MEMBER] = 1
            waiting.set(begun[ir.argument("together", ir.I64) - 1] < 1)
        items, total = ir.array(ir.F64, size), ir.variable(0, ir.F64)
        with ir.loop(0, size) as i:
            items[i] = ir.cast(i, ir.F64) * ir.cast(ir.MEMBER, ir.F64)
        with ir.loop(0, size) as i:
            total.set(total.get() + items[i])
        ir.buffer("out", ir.F64, writable=True)[ir.MEMBER] = total.get()
    return builder.kernel("sum")


def check_sums(program, count, threads, together=1, size=SIZE):
    arguments = {"out": np.zeros(count), "begun": np.zeros(count, np.int64), "together": together}
    program.run(count, arguments, threads=threads)
    np.testing.assert_array_equal(arguments["out"], np.arange(count) * sum(range(size)))


@pytest.mark.parametrize(("count", "threads", "lanes"), [(1, 16, 1), (4, 2, 2), (8, 16, 1)])
def test_few_members_take_their_own_memory_and_all_threads(
    count, threads, lanes, printed, workspaces
):
    # The members wait for the last one to begin, so no thread can take two turns.
    check_sums(compile_kernel(summing_kernel()), count, threads, together=count)
    assert printed == [lanes]
    assert len(dict(workspaces)) == len(workspaces) == min(count, threads)
    assert sum(size for _, size in workspaces) == count * SIZE * 8


def test_each_form_is_compiled_once_and_a_small_kernel_has_one(printed, monkeypatch):
    monkeypatch.setattr(cpu, "_CACHE_BYTES", 1 << 40)  # Or some processors get half the lanes.
    for size, counts in [(SIZE, (1, 50, 1, 60)), (1000, (1, 50))]:
        kernel = summing_kernel(size)
        program, full = compile_kernel(kernel), choose_lanes(kernel, cpu_jit.current_target()).count
        for count in counts:
            check_sums(program, count, 1, size=size)
        assert printed == ([1, full] if size == SIZE else [full])
        printed.clear()


def test_lanes_and_threads_shrink_to_the_free_memory(monkeypatch, workspaces, printed):
    monkeypatch.setattr(host, "SURELY_FITS", 0)
    program = compile_kernel(summing_kernel())
    monkeypatch.setattr(host, "available_memory", lambda: 700_000)
    with pytest.raises(MemoryError, match=r"one member needs 800 kB.* has 700 kB free.*fewer"):
        check_sums(program, 1, 1)
    assert not printed
    for free in (900_000, 2_500_000, 7_000_000):
        monkeypatch.setattr(host, "available_memory", lambda free=free: free)
        workspaces.clear()
        check_sums(program, 100, 4)
        assert sum(size for _, size in workspaces) <= free


@pytest.mark.skipif(host.available_memory() < 8 << 30, reason="too little memory to promise")
@pytest.mark.parametrize("type", [ir.I8, ir.F64])
def test_a_workspace_reaches_past_two_gibibytes(type):
    """Only a few of its pages are touched."""
    size = (2**30 + 1000) // type.dtype.itemsize
    with ir.KernelBuilder().active() as builder, builder.finish():
        own, out = ir.cast(ir.MEMBER, ir.I32), ir.buffer("out", type, writable=True)
        first, second = ir.array(type, size), ir.array(type, size)
        for k, array in enumerate([first, second]):
            with ir.loop(size - 2, size) as i:
                array[i] = ir.cast(own * 10 + (size - i) + 2 * k, type)
            array[size - 3 - own] = ir.cast(own + 50, type)
        last = size - 1 - own
        for k, item in enumerate([first[last], second[last], first[size - 3], second[size - 4]]):
            with ir.when(ir.equal(own, k - 2) if k > 1 else ir.TRUE):
                out[ir.MEMBER * 4 + k] = item
    out = np.zeros((2, 4), type.dtype)
    compile_kernel(builder.kernel("far")).run(2, {"out": out}, threads=1)
    assert out.tolist() == [[1, 3, 50, 0], [12, 14, 0, 51]]


@pytest.mark.parametrize("seed", range(9))
def test_narrow_random_kernels_match_the_interpreter(seed, monkeypatch):
    levels = list(cpu_jit.levels()) or [""]
    monkeypatch.setenv("ENSEMBLEGPU_CPU_LEVEL", levels[seed // 3 % len(levels)])
    monkeypatch.setattr(cpu, "_MOST_BYTES_OF_A_SMALL_MEMBER", -1)
    kernel = random_kernel(seed)
    expected, got = random_arguments(seed, 11), random_arguments(seed, 11)
    ir.interpret_kernel(kernel, 11, expected)
    compile_kernel(kernel).fitted(1 << seed % 3, 1).run(11, got)
    for name in expected:
        np.testing.assert_array_equal(got[name], expected[name], name)


def ring(t, y, k):
    return k * (np.roll(y, 1) - y) + 0.1 * np.sin(t)


def ring_problem(states, rates):
    return eg.ODEProblem(ring, (0, 2), np.eye(states)[0], args=(1.0,), sweep={"k": rates})


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("level", list(cpu_jit.levels()) or [""])
def test_a_members_bits_do_not_depend_on_its_lanes(level, dtype, monkeypatch, printed):
    monkeypatch.setenv("ENSEMBLEGPU_CPU_LEVEL", level)
    monkeypatch.setattr(cpu, "_MOST_BYTES_OF_A_SMALL_MEMBER", 0)
    rates = np.linspace(0.5, 2, 17)
    solver = eg.compile_solver(
        ring_problem(26, rates), "Tsit5", backend="cpu", dtype=dtype, threads=1
    )
    many, alone = solver().y_final, solver(sweep={"k": rates[-1:]}).y_final
    assert len(printed) == 2
    assert printed[0] > printed[1] == 1
    np.testing.assert_array_equal(alone, many[-1:])
    # A pulse that hops along the ring at rate k has a Poisson distribution.
    poisson = np.exp(-4) * np.cumprod([1, *(4 / np.arange(1, 26))])
    np.testing.assert_allclose(alone[0], poisson + 0.1 * (1 - np.cos(2)), atol=1e-4)


def test_a_solve_compiles_one_form_whatever_its_last_batch(monkeypatch, printed):
    monkeypatch.setattr(cpu, "_MOST_BYTES_OF_A_SMALL_MEMBER", 0)
    problem = ring_problem(26, np.ones(5))
    assert eg.compile_solver(
        problem, "Tsit5", backend="cpu", threads=2, batch_size=4
    )().success.all()
    assert printed == [2]
