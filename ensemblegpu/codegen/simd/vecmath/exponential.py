"""Exponentials and hyperbolic functions, all from eˣ = 2ⁿ eʳ with |r| ≤ ln(2) / 2."""

from __future__ import annotations

from math import comb, perm
from typing import NamedTuple

from .... import ir
from ....ir import Node
from .coefficients import EXP, EXPM1
from .floats import LN2, at_least, at_most, copysign, fma, format_of, horner, polynomial

_LN2 = float(LN2)
_PADE = {
    type: [2**k * comb(n, k) / perm(2 * n, k) for k in range(n + 1)]
    for type, n in ((ir.F32, 4), (ir.F64, 6))
}


class _Reduced(NamedTuple):
    """x - n ln 2 as `exact + n * correction`, and n plus an offset in the low bits of `shifted`."""

    shifted: Node
    n: Node
    exact: Node
    correction: float

    @property
    def r(self) -> Node:
        return fma(self.n, self.correction, self.exact)


def _reduce(x: Node, offset: int) -> _Reduced:
    form = format_of(x)
    shifted = fma(x, 1 / _LN2, form.shifter + offset)
    n = shifted - (form.shifter + offset)
    high, low = form.split(LN2, 2)
    return _Reduced(shifted, n, fma(n, -high, x), -low)


def _largest_power(x: Node) -> int:
    """Far past overflow and underflow, yet the sum of two exponents of normal numbers."""
    return 2 * format_of(x).bias - 8


def _clamped(x: Node, limit: float) -> Node:
    return at_most(at_least(x, -limit), limit)


def _scaled(x: Node, shifted: Node) -> Node:
    """x 2ⁿ, given n + 2 bias. In two factors, it overflows and underflows as it should."""
    form = format_of(x)
    bits = form.bits(shifted)
    half = (bits << (form.fraction - 1)) & -(1 << form.fraction)
    return x * form.from_bits(half) * form.from_bits((bits << form.fraction) - half)


def _exp_near_zero(r: Node) -> Node:
    return (polynomial(r, EXP) * r + 1) * r + 1


def _exp_times_power_of_two(x: Node, power: int) -> Node:
    reduced = _reduce(_clamped(x, _largest_power(x) * _LN2), 2 * format_of(x).bias + power)
    return _scaled(_exp_near_zero(reduced.r), reduced.shifted)


def exp(x: Node) -> Node:
    """Error 0.9 and 0.9 ulp."""
    return _exp_times_power_of_two(x, 0)


def exp_of_sum(high: Node, low: Node) -> Node:
    """e^(high + low), for a `low` that is tiny wherever the result is neither 0 nor infinite."""
    limit = _largest_power(high) * _LN2
    reduced = _reduce(_clamped(high, limit), 2 * format_of(high).bias)
    low = fma(reduced.n, reduced.correction, ir.select(abs(high) < limit, low, 0))
    r = reduced.exact + low
    return _scaled(1 + (reduced.exact + fma(r * r, polynomial(r, EXPM1), low)), reduced.shifted)


def exp2(x: Node) -> Node:
    """Error 0.9 and 1.0 ulp."""
    form = format_of(x)
    x, shifter = _clamped(x, _largest_power(x)), form.shifter + 2 * form.bias
    shifted = x + shifter
    return _scaled(_exp_near_zero((x - (shifted - shifter)) * _LN2), shifted)


def _expm1_times_power_of_two(x: Node, power: int) -> Node:
    """(eˣ - 1) 2^power, where 2^(n + power) is a normal number."""
    form = format_of(x)
    reduced = _reduce(x, form.bias + power)
    r, scale = reduced.r, form.from_bits(form.bits(reduced.shifted) << form.fraction)
    return fma(fma(r * r, polynomial(r, EXPM1), r), scale, scale - 2.0**power)


def _or_itself_if_tiny(x: Node, result: Node) -> Node:
    return ir.select(abs(x) < 2.0**-60, x, result)


def expm1(x: Node) -> Node:
    """Error 1.4 and 1.8 ulp."""
    within = at_most(at_least(x, -50), (format_of(x).bias + 1.2) * _LN2)
    return _or_itself_if_tiny(x, 2 * _expm1_times_power_of_two(within, -1))


def sinh(x: Node) -> Node:
    """Error 2.0 and 2.3 ulp."""
    quarter = _expm1_times_power_of_two(at_most(abs(x), (format_of(x).bias + 2.2) * _LN2), -2)
    return _or_itself_if_tiny(x, copysign(fma(quarter / (quarter + 0.25), 0.5, 2 * quarter), x))


def cosh(x: Node) -> Node:
    """Error 1.3 and 1.3 ulp."""
    half = _exp_times_power_of_two(abs(x), -1)
    return half + 0.25 / half


def tanh(x: Node) -> Node:
    """Error 2.5 and 2.8 ulp."""
    form, a = format_of(x), at_most(abs(x), 20)
    shifted = fma(a, 2 / _LN2, form.shifter + form.bias - 1)
    r = fma(shifted - (form.shifter + form.bias - 1), -_LN2 / 2, a)
    # One division serves tanh and Padé's e²ʳ = (1 + even + odd) / (1 + even - odd) alike.
    terms, square = _PADE[x.type], r * r
    odd = fma(r * square, horner(square, terms[3::2]), r)
    even = horner(square, terms[2::2])
    excess = form.from_bits(form.bits(shifted) << form.fraction) - 0.5  # (2ⁿ - 1) / 2
    above = excess + fma(excess, fma(square, even, odd), odd)
    return copysign(above / ((above + (square * even - odd)) + 1), x)
