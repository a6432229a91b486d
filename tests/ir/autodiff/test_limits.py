"""Derivatives where the chain rule meets 0·∞: the limit, or NaN, and never another number."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ensemblegpu import ir
from ensemblegpu.ir import Op, op
from ensemblegpu.ir.autodiff.activity import flow_of
from ensemblegpu.ir.autodiff.forward import jvp

from ..programs import F, dense, function_of


def gradient(body, x):
    function = function_of(lambda a, b: [body(a, b)])

    def columns(*params):
        return [
            dense(each)[0] for each in jvp(function, params, [[1, None], [None, 1]], limits=True)[1]
        ]

    derivative = function_of(columns, 2)
    ir.verify(derivative)
    return ir.interpret(derivative, x)


def summed_in_a_loop(d, k):
    total = ir.variable(k)
    with ir.loop(0, 3):
        total.set(total.get() + 1 / d)
    return 1 / total.get()


def long_chain(d, k):
    u = 1 / d
    for _ in range(100):
        u = u * 1.01 + k
    return 1 / u


KNOWN = {
    "saturation": (lambda d, k: 1 / (1 + k / d), [0, 4], [0.25, 0]),
    "scaled": (lambda d, k: k / (3 - 2 * (k / d) / 5), [0, 4], [-2.5, 0]),
    "shifted pole": (lambda d, k: 1 / (1 + 1 / (k - d)), [4, 4], [-1, 1]),
    "in parallel": (lambda a, b: 1 / (1 / a + 1 / b), [0, 2], [1, 0]),
    "both in parallel": (lambda a, b: 1 / (1 / a + 1 / b), [0, 0], [0, 0]),
    "Hill, n = 1": (lambda d, n: 1 / (1 + op(Op.POW, 2 / d, n)), [0, 1], [0.5, 0]),
    "Hill, n = 2.5": (lambda d, n: 1 / (1 + op(Op.POW, 2 / d, n)), [0, 2.5], [0, 0]),
    "Hill, n = 0.5": (lambda d, n: 1 / (1 + op(Op.POW, 2 / d, n)), [0, 0.5], [math.inf, 0]),
    "negative power": (lambda d, n: 1 / (1 + op(Op.POW, d, -n)), [0, 1], [1, 0]),
    "square": (lambda d, k: 1 / (1 + (k / d) * (k / d)), [0, 4], [0, 0]),
    "arctangent": (lambda d, k: op(Op.ATAN, k / d), [0, 4], [-0.25, 0]),
    "chosen": (lambda d, k: 1 / ir.maximum(abs(-k / d), 1), [0, 4], [0.25, 0]),
    "flat": (lambda d, k: op(Op.EXP, -k / d), [0, 4], [0, 0]),
    "overflow": (lambda x, k: 1 / (1 + op(Op.EXP, x / k)), [900, 1], [0, 0]),
    "overflow after a logarithm": (
        lambda x, k: 1 / (1 + op(Op.EXP, x * op(Op.LOG, k))),
        [900, 3],
        [0, 0],
    ),
    "power of one and a half": (lambda h, k: k * h * op(Op.SQRT, h), [0, 2], [0, 0]),
    "drag": (lambda u, v: op(Op.SQRT, u * u + v * v) * v, [0, 0], [0, 0]),
}
# The true slopes in the first operand, at (0, 2).
UNSETTLED = {
    "two roots": (lambda d, k: op(Op.SQRT, d) * op(Op.SQRT, k * d), math.sqrt(2)),
    "cosine of a root": (lambda d, k: op(Op.COS, op(Op.SQRT, k * d)), -1),
    "two poles": (lambda d, k: 1 / (1 / d + k / d), 1 / 3),
    "logarithm": (lambda d, k: k * op(Op.EXP, op(Op.LOG, d)), 2),
    "logistic in a logarithm": (lambda d, k: 1 / (1 + op(Op.POW, 10, -op(Op.LOG10, d / k))), 0.5),
    "smooth minimum": (lambda d, k: 1 / op(Op.SQRT, k + (1 / d) * (1 / d)), 1),
    "loop": (summed_in_a_loop, 1 / 3),
    "long chain": (long_chain, 1.01**-100),
}


@pytest.mark.parametrize(("body", "x", "expected"), KNOWN.values(), ids=KNOWN)
def test_the_limit_is_found(body, x, expected):
    assert_allclose(gradient(body, x), expected, rtol=1e-14)


@pytest.mark.parametrize(("body", "slope"), UNSETTLED.values(), ids=UNSETTLED)
def test_a_limit_that_is_not_settled_is_nan(body, slope):
    assert_allclose(gradient(body, [1e-12, 2])[0], slope, rtol=1e-9)
    assert np.isnan(gradient(body, [0, 2])[0])
    assert flow_of(function_of(lambda a, b: [body(a, b)])).has_indeterminate_forms


@pytest.mark.parametrize("name", ["two poles", "logistic in a logarithm", "smooth minimum"])
def test_an_input_that_does_not_move_the_pole_keeps_its_derivative(name):
    assert gradient(UNSETTLED[name][0], [0, 2])[1] == 0


@pytest.mark.parametrize(
    "body",
    [lambda x, k: k / (k + x), lambda x, k: 1 / (1 + op(Op.EXP, -x / k)), lambda x, k: x / k],
)
def test_other_functions_pay_nothing(body):
    function = function_of(lambda a, b: [body(a, b)])

    def derivative(limits):
        return ir.function("d", [F] * 2, lambda *x: jvp(function, x, [[1, 1]], limits=limits)[1][0])

    assert ir.dump(derivative(True)) == ir.dump(derivative(False))
