"""The interpreter defines the IR, so its corner cases are checked against known values."""

import math

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from ensemblegpu import ir
from ensemblegpu.ir import Op

from ..programs import WEIGHTS, F, function_of


@pytest.mark.parametrize(
    ("name", "type", "operands", "expected"),
    [
        (Op.ADD, ir.I32, (2**31 - 1, 1), -(2**31)),
        (Op.MUL, ir.U32, (2**31, 2), 0),
        (Op.MULHI, ir.U32, (2**32 - 1, 2**32 - 1), 2**32 - 2),
        (Op.QUOTIENT, ir.I32, (-7, 2), -3),
        (Op.REMAINDER, ir.I32, (-7, 2), -1),
        (Op.SHR, ir.I32, (-8, 1), -4),
        (Op.SHR, ir.U32, (2**32 - 8, 1), 2**31 - 4),
        (Op.FMOD, F, (-7.5, 2), -1.5),
        (Op.RINT, F, (2.5,), 2),
        (Op.FMA, F, (1 + 2**-30, 1 - 2**-30, -1), -(2**-60)),
        (Op.FMA, F, (1e308, 2, -1e308), 1e308),
        (Op.ADD, ir.F32, (1, 2**-24), 1),
        (Op.MIN, F, (math.nan, 1), 1),
        (Op.MAX, F, (math.nan, 1), 1),
        (Op.LE, F, (math.nan, math.nan), False),
        (Op.NE, F, (math.nan, math.nan), True),
        (Op.DIV, F, (-1, 0), -math.inf),
    ],
)
def test_an_operation(name, type, operands, expected):
    function = ir.function("f", [type] * len(operands), lambda *x: [ir.op(name, *x)])
    (found,) = ir.interpret(function, operands)
    assert found == expected
    assert found.dtype == function.results[0].type.dtype


def test_conversions():
    function = function_of(lambda x: [ir.cast(x, ir.I32), ir.bitcast(x, ir.I64)])
    assert ir.interpret(function, [-1.5]) == [-1, 0xBFF8 * 2**48 - 2**64]


def test_loops_and_branches_count_collatz_steps():
    def body(first):
        n, steps, going = ir.variable(first), ir.variable(0, ir.I32), ir.variable(first > 1)
        with ir.repeat_while(going):
            with ir.when(ir.equal(n.get() & 1, 0)):
                n.set(n.get() >> 1)
            with ir.otherwise():
                n.set(3 * n.get() + 1)
            steps.set(steps.get() + 1)
            going.set(n.get() > 1)
        return [steps.get()]

    function = ir.function("collatz", [ir.I32], body)
    assert [ir.interpret(function, [n])[0] for n in (1, 6, 27)] == [0, 8, 111]


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_out_of_range_is_an_error(index):
    function = ir.function("f", [ir.I32], lambda i: [WEIGHTS[i]])
    with pytest.raises(IndexError, match="outside an array of 2 items"):
        ir.interpret(function, [index], {"weights": np.zeros(2)})


def test_a_texture_is_multilinear_and_clamped():
    grid = np.random.default_rng(0).random((3, 4), np.float32)
    reference = RegularGridInterpolator((range(3), range(4)), grid)
    function = ir.function("f", [ir.F32] * 2, lambda *x: [ir.sample(ir.texture("grid", 2), *x)])
    for x in [(0.25, 1.5), (2, 3), (-1, 2.75), (1.5, 9)]:
        expected = reference(np.clip(x, 0, (2, 3)))[0]
        assert ir.interpret(function, x, {"grid": grid})[0] == pytest.approx(expected, 1e-6)
