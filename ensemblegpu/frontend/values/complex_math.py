"""Complex functions on (real, imaginary) pairs of IR values, with NumPy's branch cuts.

The inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987): the
sign of a zero picks the side of a cut. Signs are applied by multiplying, never by `abs`, whose
derivative at zero would lose the tangent of a value that lies on an axis.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from ... import ir
from ...ir import Node, Op, op, select

Pair: TypeAlias = tuple[Node, Node]


def multiply(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, which does not overflow on the way."""
    wide = abs(b[0]) >= abs(b[1])
    large, small = select(wide, *b), select(wide, b[1], b[0])
    ratio = small / select(ir.equal(large, 0), 1, large)
    scale = 1 / (large + small * ratio)
    p, q = select(wide, *a), select(wide, a[1], a[0])
    imaginary = (q - p * ratio) * scale
    return (p + q * ratio) * scale, select(wide, imaginary, -imaginary)


def reciprocal(z: Pair) -> Pair:
    return divide((ir.const(1, z[0].type), ir.const(0, z[0].type)), z)


def absolute(z: Pair) -> Node:
    return op(Op.HYPOT, *z)


def angle(z: Pair) -> Node:
    return op(Op.ATAN2, z[1], z[0])


def sign(z: Pair) -> Pair:
    size = absolute(z)
    size = select(ir.equal(size, 0), 1, size)
    return z[0] / size, z[1] / size


def sqrt(z: Pair) -> Pair:
    x, y = z
    right, side = x >= 0, op(Op.COPYSIGN, 1, y)
    large = op(Op.SQRT, 0.5 * select(right, x, -x) + 0.5 * absolute(z))
    small = 0.5 * y / select(ir.equal(large, 0), 1, large)
    return select(right, large, side * small), select(right, small, side * large)


def exp(z: Pair) -> Pair:
    size = op(Op.EXP, z[0])
    return size * op(Op.COS, z[1]), size * op(Op.SIN, z[1])


def exp2(z: Pair) -> Pair:
    return exp(_scaled(z, math.log(2)))


def expm1(z: Pair) -> Pair:
    x, y = z
    half = op(Op.SIN, 0.5 * y)
    return op(Op.EXPM1, x) * op(Op.COS, y) - 2 * half * half, op(Op.EXP, x) * op(Op.SIN, y)


def log(z: Pair) -> Pair:
    return op(Op.LOG, absolute(z)), angle(z)


def log2(z: Pair) -> Pair:
    return _scaled(log(z), 1 / math.log(2))


def log10(z: Pair) -> Pair:
    return _scaled(log(z), 1 / math.log(10))


def log1p(z: Pair) -> Pair:
    return log((1 + z[0], z[1]))


def power(base: Pair, exponent: Pair) -> Pair:
    """The principal value. Multiply out a small whole exponent instead: that is exact."""
    re, im = exp(multiply(exponent, log(base)))
    to_zeroth, of_zero = _is_zero(exponent), _is_zero(base)
    limit = select(exponent[0] > 0, ir.const(0, re.type), math.nan)
    return (
        select(to_zeroth, 1, select(of_zero, limit, re)),
        select(to_zeroth, 0, select(of_zero, limit, im)),
    )


def sinh(z: Pair) -> Pair:
    x, y = z
    return op(Op.SINH, x) * op(Op.COS, y), op(Op.COSH, x) * op(Op.SIN, y)


def cosh(z: Pair) -> Pair:
    x, y = z
    return op(Op.COSH, x) * op(Op.COS, y), op(Op.SINH, x) * op(Op.SIN, y)


def tanh(z: Pair) -> Pair:
    hyperbolic, circular = op(Op.TANH, z[0]), op(Op.TAN, z[1])
    decay = op(Op.EXP, -2 * abs(z[0]))
    sech_squared = 4 * decay / ((1 + decay) * (1 + decay))
    product = hyperbolic * circular
    scale = 1 / (1 + product * product)
    return hyperbolic * (1 + circular * circular) * scale, circular * sech_squared * scale


def asin(z: Pair) -> Pair:
    a, b = sqrt((1 - z[0], -z[1])), sqrt((1 + z[0], z[1]))
    return op(Op.ATAN2, z[0], a[0] * b[0] - a[1] * b[1]), op(Op.ASINH, a[0] * b[1] - a[1] * b[0])


def acos(z: Pair) -> Pair:
    a, b = sqrt((1 - z[0], -z[1])), sqrt((1 + z[0], z[1]))
    return 2 * op(Op.ATAN2, a[0], b[0]), op(Op.ASINH, b[0] * a[1] - b[1] * a[0])


def acosh(z: Pair) -> Pair:
    a, b = sqrt((z[0] - 1, z[1])), sqrt((z[0] + 1, z[1]))
    return op(Op.ASINH, a[0] * b[0] + a[1] * b[1]), 2 * op(Op.ATAN2, a[1], b[0])


def atanh(z: Pair) -> Pair:
    side = op(Op.COPYSIGN, 1, z[0])
    x, y = side * z[0], z[1]
    return (
        0.25 * side * op(Op.LOG1P, 4 * x / ((1 - x) * (1 - x) + y * y)),
        0.5 * op(Op.ATAN2, 2 * y, (1 - x) * (1 + x) - y * y),
    )


def cos(z: Pair) -> Pair:
    return cosh((-z[1], z[0]))


def _rotated(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """-i f(iz), which turns an odd circular function into its hyperbolic twin and back."""

    def twin(z: Pair) -> Pair:
        re, im = function((-z[1], z[0]))
        return im, -re

    return twin


sin, tan, atan, asinh = _rotated(sinh), _rotated(tanh), _rotated(atanh), _rotated(asin)


def _scaled(z: Pair, factor: float) -> Pair:
    return z[0] * factor, z[1] * factor


def _is_zero(z: Pair) -> Node:
    return ir.equal(z[0], 0) & ir.equal(z[1], 0)


# By the name of the IR operation that is the function's real counterpart.
ELEMENTARY: dict[Op, Callable[[Pair], Pair]] = {
    Op.SQRT: sqrt,
    Op.EXP: exp,
    Op.EXP2: exp2,
    Op.EXPM1: expm1,
    Op.LOG: log,
    Op.LOG2: log2,
    Op.LOG10: log10,
    Op.LOG1P: log1p,
    Op.SIN: sin,
    Op.COS: cos,
    Op.TAN: tan,
    Op.ASIN: asin,
    Op.ACOS: acos,
    Op.ATAN: atan,
    Op.SINH: sinh,
    Op.COSH: cosh,
    Op.TANH: tanh,
    Op.ASINH: asinh,
    Op.ACOSH: acosh,
    Op.ATANH: atanh,
}
