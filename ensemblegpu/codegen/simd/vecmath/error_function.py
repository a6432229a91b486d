"""The error function and its complement."""

from __future__ import annotations

from .... import ir
from ....ir import Node
from .coefficients import ERF, ERFC
from .exponential import exp_of_sum
from .floats import at_most, copysign, fma, polynomial


def _tail(a: Node) -> Node:
    """erfc a for a ≥ 0, as exp(-a²) (1 + q) / (1 + 2a), where q is small and smooth."""
    a = at_most(a, 28)
    q = polynomial(fma(a, 1 / (a + 3), -0.5), ERFC)
    inverse = 1 / fma(a, 2, 1)
    ratio = fma(q, inverse, inverse)
    ratio = fma(fma(-2 * a, ratio, 1) - ratio + q, inverse, ratio)
    exponent = -a * a
    return ratio * exp_of_sum(exponent, fma(-a, a, -exponent))


def erf(x: Node) -> Node:
    """Error 1.0 and 1.1 ulp."""
    near_zero = fma(x, polynomial(x * x, ERF), x)
    return ir.select(abs(x) < 1, near_zero, copysign(1 - _tail(abs(x)), x))


def erfc(x: Node) -> Node:
    """Error 2.7 and 2.2 ulp."""
    tail = _tail(abs(x))
    return ir.select(x < 0, 2 - tail, tail)
