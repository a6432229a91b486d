"""Tapes and checkpoints on each backend, where members that run together take different paths."""

import numpy as np
from numpy.testing import assert_allclose

from ensemblegpu import backends, execution, ir
from ensemblegpu.execution.job import Job
from ensemblegpu.ir import Op
from ensemblegpu.ir.autodiff.reverse import vjp
from ensemblegpu.ir.core.launch import Output

from ..programs import F, by_forward, function_of


def winding(x, y):
    value, left = ir.variable(x), ir.variable(40 * abs(y))
    history = ir.array(F, 2)
    history[0], history[1] = x, y
    with ir.loop(0, 4):
        with ir.when(value.get() > 0):
            value.set(value.get() * y - 0.3)
        with ir.otherwise():
            value.set(ir.op(Op.COS, value.get()))
    going = ir.variable(left.get() > 1)
    with ir.repeat_while(going):
        slot = ir.cast(value.get() > 0.1, ir.I32)
        history[slot] = 0.9 * history[slot] + 0.1 * value.get()
        value.set(value.get() + 0.05 * (history[0] * history[1] - value.get()))
        left.set(left.get() - 1)
        going.set(left.get() > 1)
    return [value.get()]


def test_a_pullback_through_loops_and_branches(backend):
    function, points = function_of(winding), np.random.default_rng(0).uniform(-2, 2, (21, 2))

    def build():
        given, found = ir.buffer("points", F), ir.buffer("gradient", F, writable=True)
        with ir.KernelBuilder().active() as builder, builder.finish():
            _, gradient = vjp(function, [given[2 * ir.MEMBER + i] for i in range(2)], [1])
            found[2 * ir.MEMBER], found[2 * ir.MEMBER + 1] = gradient
        return builder.kernel("pullback")

    job = Job(function, build, {}, {"points": points}, {"gradient": Output((2,), F.dtype)})
    results = execution.run(job, backends.select(backend, None, F.dtype), range(len(points)))
    assert_allclose(results["gradient"], [by_forward(function, x)[0] for x in points], 1e-10)
