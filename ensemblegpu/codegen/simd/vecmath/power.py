"""Powers and roots."""

from __future__ import annotations

import math
from fractions import Fraction

from .... import ir
from ....ir import Node, Op
from .coefficients import LOG_OF_RATIO_TAIL
from .exponential import exp, exp_of_sum
from .floats import LN2, copysign, fma, format_of, patched, polynomial, sqrt
from .logarithm import decompose, log


def _exact_product(a: Node, b: Node) -> tuple[Node, Node]:
    product = a * b
    return product, fma(a, b, -product)


def _log_in_two_parts(x: Node) -> tuple[Node, Node]:
    """log x with ten bits to spare, which an exponent of several hundred uses up."""
    form = format_of(x)
    exponent, m = decompose(x)
    # s = (m - 1) / (m + 1), and log m = 2s + s³ (2/3 + s² tail).
    numerator, denominator = m - 1, m + 1
    inverse = 1 / denominator
    s = numerator * inverse
    s_low = fma(-s, m - (denominator - 1), fma(-s, denominator, numerator)) * inverse

    square, square_low = _exact_product(s, s)
    cube, cube_low = _exact_product(square, s)
    two_thirds, two_thirds_low = form.split(Fraction(2, 3), 2)
    tail = polynomial(square, LOG_OF_RATIO_TAIL)
    factor = fma(square, tail, two_thirds)
    factor_low = fma(square, tail, two_thirds - factor) + two_thirds_low
    rest, low = _exact_product(factor, cube)
    low = fma(factor_low, cube, fma(factor, fma(square_low, s, cube_low), low))
    low = fma(fma(s_low, square, s_low), 2, low)

    of_mantissa = fma(s, 2, rest)
    low += fma(s, 2, -of_mantissa) + rest
    ln2, ln2_low = form.split(LN2, 2, spare_bits=form.bias.bit_length() + 1)
    high = fma(exponent, ln2, of_mantissa)
    return high, fma(exponent, ln2_low, low + (fma(exponent, ln2, -high) + of_mantissa))


def pow(x: Node, y: Node) -> Node:
    """Error 0.9 and 1.5 ulp."""
    high, low = _log_in_two_parts(abs(x))
    product, product_low = _exact_product(y, high)
    magnitude = exp_of_sum(product, fma(y, low, product_low))

    def special_cases() -> list[Node]:
        is_whole = ir.equal(ir.op(Op.FLOOR, y), y)
        is_odd = is_whole & ir.unequal(ir.op(Op.FLOOR, y * 0.5), y * 0.5)
        signed = ir.select(is_odd, copysign(magnitude, x), magnitude)
        is_complex = (x < 0) & (x > -math.inf) & ~is_whole
        is_one = ir.equal(y, 0) | ir.equal(x, 1) | (ir.equal(x, -1) & ir.equal(abs(y), math.inf))
        return [ir.select(is_one, 1, ir.select(is_complex, math.nan, signed))]

    return patched((x <= 0) | ir.unequal(product, product), [magnitude], special_cases)[0]


def cbrt(x: Node) -> Node:
    """Error 0.7 and 0.7 ulp."""
    a = abs(x)
    guess = exp(log(a) * (1 / 3))
    square, square_low = _exact_product(guess, guess)
    ratio = a / square
    root = fma(fma(ratio, -square_low / square, ratio - guess), 1 / 3, guess)  # Newton's step.
    return ir.select((a > 0) & (a < math.inf), copysign(root, x), x)


def hypot(x: Node, y: Node) -> Node:
    """Error 1.2 and 1.2 ulp."""
    bias = format_of(x).bias
    safe, factor = 2.0 ** (4 * bias // 10), ir.const(2.0 ** (7 * bias // 10), x.type)
    x, y = abs(x), abs(y)
    is_large, is_small = ir.maximum(x, y) > safe, ir.maximum(x, y) < 1 / safe
    scale = ir.select(is_large, 1 / factor, ir.select(is_small, factor, 1))
    unscale = ir.select(is_large, factor, ir.select(is_small, 1 / factor, 1))
    a, b = x * scale, y * scale
    is_infinite = ir.equal(x, math.inf) | ir.equal(y, math.inf)
    return ir.select(is_infinite, math.inf, sqrt(fma(a, a, b * b)) * unscale)
