"""Powers good to a few per cent, for choosing steps.

A positive float's bits are its logarithm, scaled and shifted, to within 0.09 in base 2. So a
product of powers takes a few operations on 32-bit integers, whatever the precision.
"""

from __future__ import annotations

import math

from ... import ir

# A logarithm has the binary places of a float64's upper word: those kept of x, and an exponent's.
_KEPT, _OF_EXPONENT = 8, 12
_PLACES = _KEPT + _OF_EXPONENT


def log_of(number: float) -> ir.Node:
    return ir.const(round(math.log2(number) * 2**_PLACES), ir.I32)


def log_of_power(x: ir.Node, exponent: float) -> ir.Node:
    """That of x ** exponent, for x ≥ 0 and an exponent in (0, 1]. NaN counts as huge."""
    dropped, factor = x.type.fraction - _KEPT, round(exponent * 2**_OF_EXPONENT)
    leading = ir.cast(ir.bits_of(x) >> dropped, ir.I32) & (2 ** (x.type.bits - dropped) - 1)
    return leading * factor - (x.type.bias << _KEPT) * factor


def from_log(log: ir.Node, real: ir.Type) -> ir.Node:
    """The number, if it is within the range of normal floats. It is exact at powers of two."""
    bits = ir.cast(log + (real.bias << _PLACES), real.integer)
    return ir.bitcast(bits << (real.fraction - _PLACES), real)
