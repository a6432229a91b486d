"""Logarithms and inverse hyperbolic functions, all from x = 2ᵉ m with √½ ≤ m < √2."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .... import ir
from ....ir import Node
from .coefficients import LOG1P, LOG_OF_RATIO
from .floats import LN2, LN10, copysign, fma, format_of, patched, polynomial, sqrt

# Past this, 1 is lost beside x. Its square still fits a float32.
_HUGE = 2.0**60


def _decompose_normal(x: Node) -> tuple[Node, Node]:
    form = format_of(x)
    lowest = form.bits(math.sqrt(0.5))
    bits = form.bits(x) + (form.bits(1.0) - lowest)
    # Converted by way of the shifter: AVX2 has no instruction for a 64-bit integer.
    field = (bits >> form.fraction) & (2 * form.bias + 1)
    exponent = form.from_bits(field | form.bits(form.shifter)) - (form.shifter + form.bias)
    return exponent, form.from_bits((bits & ((1 << form.fraction) - 1)) + lowest)


def decompose(x: Node) -> Sequence[Node]:
    """e and m. Where x has no finite logarithm, e is that logarithm and m is some number."""
    form = format_of(x)

    def with_care() -> list[Node]:
        exponent, mantissa = _decompose_normal(x * 2.0**form.fraction)
        not_positive = ir.select(ir.equal(x, 0), ir.const(-math.inf, x.type), math.nan)
        exponent = ir.select(x < math.inf, exponent - form.fraction, x)
        return [ir.select(x > 0, exponent, not_positive), mantissa]

    is_normal = (x >= x.type.tiny) & (x < math.inf)
    return patched(~is_normal, _decompose_normal(x), with_care)


def _log_of_mantissa(m: Node) -> Node:
    f = m - 1
    if m.type is ir.F32:
        return (f * f) * polynomial(f, LOG1P) + f
    # A polynomial in f would need twenty terms. With s = f / (2 + f), log m = 2s + 2s³/3 + ...
    s = f / (m + 1)
    z = s * s
    return (z * polynomial(z, LOG_OF_RATIO) - f) * s + f


def log(x: Node) -> Node:
    """Error 1.1 and 1.3 ulp."""
    exponent, mantissa = decompose(x)
    return fma(exponent, float(LN2), _log_of_mantissa(mantissa))


def log2(x: Node) -> Node:
    """Error 2.0 and 1.5 ulp."""
    exponent, mantissa = decompose(x)
    return fma(_log_of_mantissa(mantissa), float(1 / LN2), exponent)


def log10(x: Node) -> Node:
    """Error 2.3 and 1.7 ulp."""
    exponent, mantissa = decompose(x)
    high, low = format_of(x).split(LN2 / LN10, 2)
    return fma(exponent, high, fma(_log_of_mantissa(mantissa), float(1 / LN10), exponent * low))


def log1p(x: Node) -> Node:
    """Error 1.7 and 1.5 ulp."""
    rounded = 1 + x
    exponent, mantissa = decompose(rounded)
    lost = ir.select(ir.is_finite(exponent), (x - (rounded - 1)) / rounded, 0)
    return copysign(fma(exponent, float(LN2), _log_of_mantissa(mantissa) + lost), x)


def _log1p_or_log_of_twice(small: Node, x: Node) -> Node:
    is_huge = x > _HUGE
    return log1p(ir.select(is_huge, x, small)) + ir.select(is_huge, ir.const(LN2, x.type), 0)


def asinh(x: Node) -> Node:
    """Error 2.3 and 2.2 ulp."""
    a = abs(x)
    return copysign(_log1p_or_log_of_twice(fma(a, a / (1 + sqrt(fma(a, a, 1))), a), a), x)


def acosh(x: Node) -> Node:
    """Error 2.7 and 2.2 ulp."""
    t = x - 1
    return ir.select(x < 1, math.nan, _log1p_or_log_of_twice(t + sqrt(fma(t, t, t + t)), x))


def atanh(x: Node) -> Node:
    """Error 2.3 and 2.2 ulp."""
    a = abs(x)
    return copysign(0.5 * log1p((a + a) / (1 - a)), x)
