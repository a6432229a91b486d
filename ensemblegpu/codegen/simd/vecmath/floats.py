"""The tools that the expansions share: float formats, polynomials and rare corrections."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from .... import ir
from ....ir import Node, Op, Operand

LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412")
LN10 = Fraction("2.30258509299404568401799145468436420760110148862877297603")
PI = Fraction("3.14159265358979323846264338327950288419716939937510582097")


class Format:
    """Takes floats of one type apart, and puts them together."""

    def __init__(self, type: ir.Type) -> None:
        self.type, self.fraction, self.bias = type, type.fraction, type.bias

    @property
    def shifter(self) -> float:
        """Adding this rounds a number to a whole one, which is then in the sum's lowest bits."""
        return 1.5 * 2.0**self.fraction

    def bits(self, x: Operand) -> Node:
        return ir.bits_of(ir.as_node(x, self.type))

    def from_bits(self, bits: Node) -> Node:
        return ir.bitcast(bits, self.type)

    def split(self, number: Fraction, parts: int, spare_bits: int = 0) -> list[float]:
        """Positive floats that add up to a positive number. The first has `spare_bits` zeros."""
        found = []
        for part in range(parts):
            digits = self.fraction + 1 - (0 if part else spare_bits)
            unit = Fraction(2) ** (math.frexp(number)[1] - digits)
            found.append(float(number // unit * unit))
            number %= unit
        return found


def format_of(x: Node) -> Format:
    return Format(x.type)


def fma(a: Operand, b: Operand, c: Operand) -> Node:
    return ir.op(Op.FMA, a, b, c)


def sqrt(x: Node) -> Node:
    return ir.op(Op.SQRT, x)


def copysign(magnitude: Operand, sign: Node) -> Node:
    return ir.op(Op.COPYSIGN, magnitude, sign)


def at_most(x: Node, limit: float) -> Node:
    """Unlike `ir.minimum`, it keeps a NaN."""
    return ir.select(x > limit, limit, x)


def at_least(x: Node, limit: float) -> Node:
    return ir.select(x < limit, limit, x)


def polynomial(x: Node, table: Mapping[ir.Type, Sequence[float]]) -> Node:
    """The polynomial with the table's coefficients for the type of `x`, lowest power first."""
    terms = table[x.type]
    if len(terms) < 8:
        return horner(x, terms)
    # Two chains halve the wait for the result. The largest terms come last, and alone.
    square = x * x
    tail = horner(square, terms[3::2]) * x + horner(square, terms[2::2])
    return (tail * x + terms[1]) * x + terms[0]


def horner(x: Node, terms: Sequence[float]) -> Node:
    total = ir.const(terms[-1], x.type)
    for term in reversed(terms[:-1]):
        total = total * x + term
    return total


def patched(
    is_unusual: Node, usual: Sequence[Node], mend: Callable[[], Sequence[Node]]
) -> Sequence[Node]:
    """The `usual` values, or those of `mend`, which runs only when some lane needs it."""
    if ir.is_const(is_unusual):
        return mend() if is_unusual.attr else usual
    results = [ir.variable(value) for value in usual]
    with ir.when(is_unusual, ir.Likelihood.RARE):
        for result, value in zip(results, mend(), strict=True):
            result.set(value)
    return [result.get() for result in results]


def or_library(is_unusual: Node, usual: Node, name: Op, *operands: Node) -> Node:
    """The `usual` value, or else the operation itself, done one lane at a time."""
    return patched(is_unusual, [usual], lambda: [ir.op(name, *operands)])[0]
