"""Powers good to a few per cent, for choosing steps.

A positive float's bits are its logarithm, scaled and shifted, to within 0.09 in base 2. So a
product of powers takes a few integer operations, in any precision and with no conversion.
"""

from __future__ import annotations

import math

import numpy as np

from .. import ir

# The leading bits that count. With what is left for the exponent, one short product does.
_DROPPED = {ir.F32: 15, ir.F64: 32}


def log_of(number: float, real: ir.Type) -> ir.Node:
    """The logarithm of a constant, in the units of `log_of_power`."""
    log = round(math.log2(number) * 2 ** np.finfo(real.dtype).nmant)
    return ir.const(log, ir.Type.of(f"int{real.bits}"))


def log_of_power(x: ir.Node, exponent: float) -> ir.Node:
    """That of x ** exponent, for x ≥ 0 and an exponent in (0, 1/2]. NaN counts as huge."""
    dropped = _DROPPED[x.type]
    factor = round(exponent * 2**dropped)

    def scaled(x: ir.Node) -> ir.Node:
        return ((ir.bits_of(x) >> dropped) & (2 ** (x.type.bits - dropped) - 1)) * factor

    return scaled(x) - scaled(ir.const(1, x.type))


def from_log(log: ir.Node, real: ir.Type) -> ir.Node:
    """The number, if it is within the range of normal floats. It is exact at powers of two."""
    return ir.bitcast(log + ir.bits_of(ir.const(1, real)), real)
