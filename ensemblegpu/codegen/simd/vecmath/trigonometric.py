"""Trigonometric functions and their inverses.

`sin`, `cos` and `tan` of one argument emit the same reduction and polynomials, which the builder
then shares.
"""

from __future__ import annotations

import math

from .... import ir
from ....ir import Node, Op
from .coefficients import ASIN, ATAN, COS, SIN
from .floats import PI, copysign, fma, format_of, or_library, polynomial, sqrt

# Up to here, three floats' worth of π reduce an argument with no loss.
LARGEST_REDUCED = {ir.F32: 2.0**20, ir.F64: 2.0**40}


def _in_quadrant(x: Node) -> tuple[Node, Node, Node]:
    """For x = nπ/2 + r: an integer that ends in the bits of n, sin r and cos r."""
    form = format_of(x)
    shifted = fma(x, 2 / math.pi, form.shifter)
    n, r = shifted - form.shifter, x
    for part in form.split(PI / 2, 3):
        r = fma(n, -part, r)
    z = r * r
    cube = fma(r, z, 0.0)  # The sum turns -0 into 0, and that gives sin(-0) its sign.
    return form.bits(shifted), fma(cube, polynomial(z, SIN), r), fma(z, polynomial(z, COS), 1)


def _is_odd(quadrant: Node) -> Node:
    return (quadrant << (quadrant.type.bits - 1)) < 0


def _negated_in_second_half(value: Node, quadrant: Node) -> Node:
    form = format_of(value)
    return form.from_bits(form.bits(value) ^ ((quadrant & 2) << (form.type.bits - 2)))


def _unless_huge(name: Op, x: Node, usual: Node) -> Node:
    return or_library(abs(x) > LARGEST_REDUCED[x.type], usual, name, x)


def sin(x: Node) -> Node:
    """Error 1.5 and 1.5 ulp."""
    quadrant, sine, cosine = _in_quadrant(x)
    unsigned = ir.select(_is_odd(quadrant), cosine, sine)
    return _unless_huge(Op.SIN, x, _negated_in_second_half(unsigned, quadrant))


def cos(x: Node) -> Node:
    """Error 1.5 and 1.5 ulp."""
    quadrant, sine, cosine = _in_quadrant(x)
    unsigned = ir.select(_is_odd(quadrant), sine, cosine)
    return _unless_huge(Op.COS, x, _negated_in_second_half(unsigned, quadrant + 1))


def tan(x: Node) -> Node:
    """Error 3.0 and 3.3 ulp."""
    quadrant, sine, cosine = _in_quadrant(x)
    is_odd = _is_odd(quadrant)
    return _unless_huge(
        Op.TAN, x, ir.select(is_odd, -cosine, sine) / ir.select(is_odd, sine, cosine)
    )


def _folded_asin(x: Node) -> tuple[Node, Node]:
    """Whether |x| > ½, and then acos(|x|) / 2, or else asin |x|."""
    a = abs(x)
    is_folded = a > 0.5
    z = ir.select(is_folded, 0.5 - 0.5 * a, a * a)
    s = ir.select(is_folded, sqrt(z), a)
    return is_folded, fma(s * z, polynomial(z, ASIN), s)


def asin(x: Node) -> Node:
    """Error 2.3 and 2.3 ulp."""
    is_folded, angle = _folded_asin(x)
    return copysign(ir.select(is_folded, fma(angle, -2, math.pi / 2), angle), x)


def acos(x: Node) -> Node:
    """Error 1.3 and 1.2 ulp."""
    is_folded, angle = _folded_asin(x)
    near_end = ir.select(x < 0, fma(angle, -2, math.pi), 2 * angle)
    return ir.select(is_folded, near_end, math.pi / 2 - copysign(angle, x))


def _atan_in_octant(t: Node, is_steep: Node) -> Node:
    z = t * t
    angle = fma(t * z, polynomial(z, ATAN), t)
    return ir.select(is_steep, math.pi / 2 - angle, angle)


def atan(x: Node) -> Node:
    """Error 2.1 and 2.2 ulp."""
    a = abs(x)
    return copysign(_atan_in_octant(ir.select(a > 1, 1 / a, a), a > 1), x)


def atan2(y: Node, x: Node) -> Node:
    """Error 2.0 and 2.0 ulp."""
    a, b = abs(y), abs(x)
    is_steep = a > b
    ratio = ir.select(is_steep, b, a) / ir.select(is_steep, a, b)
    ratio = ir.select(ir.equal(a, b), ir.cast(a > 0, x.type), ratio)  # For 0/0 and ∞/∞.
    angle = _atan_in_octant(ratio, is_steep)
    return copysign(ir.select(format_of(x).bits(x) < 0, math.pi - angle, angle), y)
