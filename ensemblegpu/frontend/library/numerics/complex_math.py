"""Complex functions on (real, imaginary) pairs of IR values, with NumPy's branch cuts.

The inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987): the
sign of a zero picks the side of a cut. Signs are applied by multiplying, never by `abs`, whose
derivative at zero would lose the tangent of a value that lies on an axis.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from .... import ir
from ....ir import Node, op, select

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
    return op("hypot", *z)


def angle(z: Pair) -> Node:
    return op("atan2", z[1], z[0])


def sign(z: Pair) -> Pair:
    size = absolute(z)
    size = select(ir.equal(size, 0), 1, size)
    return z[0] / size, z[1] / size


def sqrt(z: Pair) -> Pair:
    x, y = z
    right, side = x >= 0, op("copysign", 1, y)
    large = op("sqrt", 0.5 * select(right, x, -x) + 0.5 * absolute(z))
    small = 0.5 * y / select(ir.equal(large, 0), 1, large)
    return select(right, large, side * small), select(right, small, side * large)


def exp(z: Pair) -> Pair:
    size = op("exp", z[0])
    return size * op("cos", z[1]), size * op("sin", z[1])


def exp2(z: Pair) -> Pair:
    return exp(_scaled(z, math.log(2)))


def expm1(z: Pair) -> Pair:
    x, y = z
    half = op("sin", 0.5 * y)
    return op("expm1", x) * op("cos", y) - 2 * half * half, op("exp", x) * op("sin", y)


def log(z: Pair) -> Pair:
    return op("log", absolute(z)), angle(z)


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
    return op("sinh", x) * op("cos", y), op("cosh", x) * op("sin", y)


def cosh(z: Pair) -> Pair:
    x, y = z
    return op("cosh", x) * op("cos", y), op("sinh", x) * op("sin", y)


def tanh(z: Pair) -> Pair:
    hyperbolic, circular = op("tanh", z[0]), op("tan", z[1])
    decay = op("exp", -2 * abs(z[0]))
    sech_squared = 4 * decay / ((1 + decay) * (1 + decay))
    product = hyperbolic * circular
    scale = 1 / (1 + product * product)
    return hyperbolic * (1 + circular * circular) * scale, circular * sech_squared * scale


def asin(z: Pair) -> Pair:
    a, b = sqrt((1 - z[0], -z[1])), sqrt((1 + z[0], z[1]))
    return op("atan2", z[0], a[0] * b[0] - a[1] * b[1]), op("asinh", a[0] * b[1] - a[1] * b[0])


def acos(z: Pair) -> Pair:
    a, b = sqrt((1 - z[0], -z[1])), sqrt((1 + z[0], z[1]))
    return 2 * op("atan2", a[0], b[0]), op("asinh", b[0] * a[1] - b[1] * a[0])


def acosh(z: Pair) -> Pair:
    a, b = sqrt((z[0] - 1, z[1])), sqrt((z[0] + 1, z[1]))
    return op("asinh", a[0] * b[0] + a[1] * b[1]), 2 * op("atan2", a[1], b[0])


def atanh(z: Pair) -> Pair:
    side = op("copysign", 1, z[0])
    x, y = side * z[0], z[1]
    return (
        0.25 * side * op("log1p", 4 * x / ((1 - x) * (1 - x) + y * y)),
        0.5 * op("atan2", 2 * y, (1 - x) * (1 + x) - y * y),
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
ELEMENTARY: dict[str, Callable[[Pair], Pair]] = {
    "sqrt": sqrt,
    "exp": exp,
    "exp2": exp2,
    "expm1": expm1,
    "log": log,
    "log2": log2,
    "log10": log10,
    "log1p": log1p,
    "sin": sin,
    "cos": cos,
    "tan": tan,
    "asin": asin,
    "acos": acos,
    "atan": atan,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "asinh": asinh,
    "acosh": acosh,
    "atanh": atanh,
}
