"""The C-family printer against the interpreter, which defines the IR."""

import itertools
import re

import numpy as np
import pytest

from ensemblegpu import backends, ir
from ensemblegpu.codegen import resume
from ensemblegpu.codegen.c_family import translate
from ensemblegpu.codegen.dialects import CUDA, HIP, OPENCL
from ensemblegpu.errors import BackendError

from ..backends import ir_kinds
from ..backends.jobs import UNFINISHED, check_counting, counting_job, run

accelerators = pytest.mark.parametrize("backend", ["opencl", "cuda", "rocm"], indirect=True)


@accelerators
@pytest.mark.parametrize("name", ir_kinds.KINDS)
def test_kernels_agree_with_the_interpreter(backend, name):
    ir_kinds.KINDS[name](backend)


@accelerators
def test_a_table_too_long_for_the_texture_units_is_interpolated_in_software(backend):
    ir_kinds.check_textures(backend, shapes=[(300_000,), (5, 4), (3, 4, 5)])


def test_every_operation_is_covered():
    tested = {label[0] for type in ir_kinds.TYPES for label in ir_kinds.operations_on(type)}
    # A gauge is a note for step control, which is removed before a kernel is printed.
    assert tested == set(ir.OPERATIONS) - {ir.Op.GAUGE}


@pytest.mark.parametrize("dialect", [CUDA, HIP, OPENCL])
def test_a_float32_kernel_holds_no_double(dialect):
    source = translate(ir_kinds.operations_job(ir_kinds.NARROW_TYPES)[0].build(), dialect)
    assert not source.uses_float64
    assert not re.search(r"double|fp64", source.text)
    code = re.sub(r"#pragma.*", "", source.text)
    assert not re.search(r"(?<![\w.])(?>\d+\.\d*(e[-+]?\d+)?|\d+e[-+]?\d+)(?!f)", code)


def test_only_a_product_with_one_use_is_fused():
    x, out = ir.buffer("x", ir.F32), ir.buffer("out", ir.F32, writable=True)
    with ir.KernelBuilder().active() as builder, builder.start():
        shared = x[0] * x[1]
        out[0], out[1], out[2] = shared + x[2], shared, x[2] - x[0] * x[0]
    assert backends.source("cuda", builder.kernel("fusing")).count("fmaf(") == 1


@pytest.mark.parametrize("threads", [4, 2])
def test_launches_of_any_budget_add_up_to_the_kernel(threads):
    steps = np.array([0, 1, 5, 42])
    job = counting_job(steps)
    kernel = job.build()
    launch = resume.as_launch(kernel, detect_cuts=True)
    ir.verify(launch)
    results = {
        name: np.full((4, *output.shape), output.fill or 0, output.dtype)
        for name, output in job.outputs.items()
    }
    phases = np.zeros(resume.FLAGS + threads, np.int32)
    arguments = {
        **results,
        **{
            resume.state_buffer(type).attr: np.empty(threads * slots, type.dtype)
            for type, slots in resume.state_slots(kernel).items()
        },
        "steps": steps.astype(np.int32),
        "inner": np.ones(4, np.int32),
        "gain": np.float32(job.shared["gain"]),
        "scale": 2,
        "first_member": 0,
        "member_count": 4,
        resume.COUNT.attr: 4,
        resume.THREADS.attr: threads,
        resume.CANARY.attr: resume.CANARY_PASSES,
        resume.PHASES.attr: phases,
    }
    made = 0
    for budget in itertools.cycle([1, 3, 1, 36, 1]):
        made += budget
        phases[: resume.NEXT] = 0
        ir.interpret_kernel(launch, 6, {**arguments, resume.BUDGET.attr: budget})
        assert not phases[resume.ANY_CUT]
        if not phases[resume.ANY_SUSPENDED]:
            break
        assert results["status"][3] == UNFINISHED or made >= 42
    assert made == 42 or threads < 4
    del results["workspace"]
    check_counting(results, steps)


@pytest.mark.parametrize("backend", ["opencl"], indirect=True)
def test_a_cut_by_a_driver_not_known_for_it_is_an_error(backend, monkeypatch):
    run(counting_job(np.ones(3)), backend, 3)
    monkeypatch.setattr(resume, "CANARY_PASSES", 1)  # What such a driver makes of the canary.
    with pytest.raises(BackendError, match="cut the kernel's loops short"):
        run(counting_job(np.ones(3)), backend, 3)
