"""Exact remainders and whole quotients by way of float division, which has a vector instruction."""

from __future__ import annotations

import math

from .... import ir
from ....ir import F64, I64, Node, Op
from .floats import copysign, fma, format_of, or_library

_WHOLE = 2.0**52  # From here to twice this, a double's low bits count in ones.


def fmod(x: Node, y: Node) -> Node:
    a, b = abs(x), abs(y)
    ratio = a / b
    rest = fma(-ir.op(Op.FLOOR, ratio), b, a)
    rest = ir.select(rest < 0, rest + b, rest)  # The ratio was rounded up to a whole number.
    is_exact = (ratio < 2.0 ** format_of(x).fraction) & (b < math.inf)
    return or_library(~is_exact, copysign(rest, x), Op.FMOD, x, y)


def quotient(a: Node, b: Node) -> Node:
    if ir.is_const(b):  # LLVM multiplies instead.
        return ir.op(Op.QUOTIENT, a, b)
    if a.type is not I64:
        return ir.cast(ir.cast(a, F64) / ir.cast(b, F64), a.type)
    whole = ir.bitcast(ir.const(_WHOLE, F64), I64)
    dividend, divisor = (ir.bitcast(x | whole, F64) - _WHOLE for x in (a, b))
    usual = ir.bitcast(ir.op(Op.FLOOR, dividend / divisor) + _WHOLE, I64) ^ whole
    return or_library(ir.unequal((a | b) & -int(_WHOLE), 0), usual, Op.QUOTIENT, a, b)


def remainder(a: Node, b: Node) -> Node:
    return ir.op(Op.REMAINDER, a, b) if ir.is_const(b) else a - quotient(a, b) * b
