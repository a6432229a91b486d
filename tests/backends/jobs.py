"""Small jobs with known answers, for testing what lies beneath the solver."""

import numpy as np

from ensemblegpu import backends, execution, ir
from ensemblegpu.execution.job import Job
from ensemblegpu.ir import Op
from ensemblegpu.ir.core.launch import FIRST_MEMBER, MEMBER_COUNT, Output
from ensemblegpu.support.device_arrays import to_numpy

UNFINISHED = -7


def run(job, backend, count, device=None, **options):
    members = count if isinstance(count, range) else range(count)
    return execution.run(job, backends.select(backend, device, "float32"), members, **options)


def _counting_kernel():
    """Each member makes `steps` passes, with state of every type and `inner` passes in each."""
    steps, gain = ir.buffer("steps", ir.I32), ir.buffer("gain", ir.F32)
    inner = ir.buffer("inner", ir.I32)
    workspace = ir.buffer("workspace", ir.I32, writable=True)
    with ir.KernelBuilder().active() as builder:
        limit, increment = steps[ir.MEMBER], gain[1] * ir.argument("scale", ir.F32)
        with builder.start():
            count, total = ir.variable(0, ir.I32), ir.variable(0, ir.F32)
            index, mixed = ir.variable(FIRST_MEMBER + ir.MEMBER), ir.variable(1, ir.U32)
            odd, running = ir.variable(False, ir.BOOL), ir.variable(limit > 0)
            visits = ir.array(ir.I32, 40)
            with ir.loop(0, 40) as i:
                visits[i] = 0
        with builder.step(running):
            with ir.loop(0, inner[ir.MEMBER], trips=1):
                mixed.set(mixed.get() * 1664525 + 1013904223)
            slot = ir.op(Op.REMAINDER, count.get(), 40)
            visits[slot] = visits[slot] + 1
            workspace[MEMBER_COUNT + ir.MEMBER] = workspace[MEMBER_COUNT + ir.MEMBER] + 2
            count.set(count.get() + 1)
            total.set(total.get() + increment)
            odd.set(~odd.get())
            running.set(count.get() < limit)
        with builder.finish():
            totals = ir.buffer("totals", ir.F32, writable=True)
            totals[ir.MEMBER * 2] = total.get()
            totals[ir.MEMBER * 2 + 1] = ir.cast(visits[1], ir.F32)
            ir.buffer("index", ir.I64, writable=True)[ir.MEMBER] = index.get()
            ir.buffer("mixed", ir.U32, writable=True)[ir.MEMBER] = mixed.get()
            ir.buffer("odd", ir.BOOL, writable=True)[ir.MEMBER] = odd.get()
            ir.buffer("tally", ir.I32, writable=True)[ir.MEMBER] = workspace[
                MEMBER_COUNT + ir.MEMBER
            ]
            ir.buffer("status", ir.I8, writable=True)[ir.MEMBER] = 0
    return builder.kernel("counting")


def counting_job(steps, inner=1):
    return Job(
        "counting",
        _counting_kernel,
        {"gain": np.array([9, 0.25]), "scale": 2, "unused": np.zeros(3)},
        {"steps": steps, "inner": np.broadcast_to(inner, steps.shape)},
        {
            "totals": Output((2,), np.dtype("float32")),
            "index": Output((), np.dtype("int64")),
            "mixed": Output((), np.dtype("uint32")),
            "odd": Output((), np.dtype("bool")),
            "tally": Output((), np.dtype("int32")),
            "status": Output((), np.dtype("int8"), fill=UNFINISHED),
            "untouched": Output((2,), np.dtype("float32"), fill=np.inf),
            "workspace": Output((2,), np.dtype("int32"), fill=5, scratch=True),
        },
    )


def check_counting(results, steps, first=0, inner=1):
    results = {name: to_numpy(array) for name, array in results.items()}
    steps = np.asarray(steps, np.int64)
    # n passes of x -> a x + c from 1 give a^n + c (a^n - 1) / (a - 1).
    a, c = 1664525, 1013904223
    powers = {n: pow(a, n, (a - 1) << 32) for n in np.unique(steps * inner).tolist()}
    mixed = {n: (power + c * (power - 1) // (a - 1)) % 2**32 for n, power in powers.items()}
    expected = {
        "totals": np.stack([steps / 2, (steps + 38) // 40], axis=1),
        "index": first + np.arange(len(steps)),
        "mixed": [mixed[n] for n in (steps * inner).tolist()],
        "odd": steps % 2 == 1,
        "tally": 5 + 2 * steps,
        "status": np.zeros(len(steps)),
        "untouched": np.full((len(steps), 2), np.inf),
    }
    assert results.keys() == expected.keys()
    for name, array in results.items():
        np.testing.assert_array_equal(array, expected[name], err_msg=name)
