"""Evaluating many points at once gives what the interpreter gives for each."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ensemblegpu import ir
from ensemblegpu.ir import Op
from ensemblegpu.precision.evaluation import Buffer, Losses, TooLong, evaluate
from tests.ir.programs import random_function

WEIGHTS = np.linspace(-1, 1.5, 16)


def assert_agrees(function, points):
    def with_flag(*x):
        return [*(ir.cast(each, ir.F64) for each in ir.inline(function, *x)), ir.FALSE]

    flagged = ir.function("flagged", function.signature, with_flag)
    expected = np.array(
        [ir.interpret(flagged, x, {"weights": WEIGHTS})[:-1] for x in points], float
    )
    buffers = {"weights": Buffer(WEIGHTS[None])}
    for wide in (np.float64, np.longdouble):
        with np.errstate(all="ignore"):
            found = evaluate(flagged, points.T, buffers, len(points), wide, lambda node, x: x)
        assert_allclose(found.T.astype(float), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "name", sorted(ir.OPERATIONS.keys() - {Op.SELECT, Op.CAST, Op.BITCAST}, key=str), ids=str
)
def test_each_operation(name):
    operation = ir.OPERATIONS[name]

    def body(*x):
        if ir.F64 not in operation.accepts:
            x = [ir.cast(ir.cast(each * 5 + 1, ir.I32), ir.U32) for each in x]
        return [ir.op(name, *x)]

    points = np.random.default_rng(0).uniform(0, 2, (8, operation.arity))
    assert_agrees(ir.function(name, [ir.F64] * operation.arity, body), points)


@pytest.mark.parametrize("seed", range(30))
def test_random_programs(seed):
    function = random_function(seed)
    points = np.random.default_rng(seed).uniform(-2, 2, (6, len(function.params)))
    assert_agrees(function, points)


def test_only_numbers_beyond_the_ordinary_are_rounded():
    x = np.array([0.1, 1e-30, 1e-46, 3e-45, 20240101, 1e39, 0])
    with np.errstate(all="ignore"):
        held = Losses(ir.F32)(ir.const(0, ir.F32), x)
    assert held.tolist() == [0.1, 1e-30, 0, 2 * 2.0**-149, 20240100, np.inf, 0]


def test_an_endless_loop_is_given_up():
    with ir.Builder().active() as builder, ir.repeat_while(ir.variable(ir.TRUE)):
        pass
    with pytest.raises(TooLong):
        evaluate(
            ir.Function("endless", (), builder.block, (ir.FALSE,)), [], {}, 1, float, Losses(ir.F32)
        )
