"""What the mode of each kind of decision is, and what follows from holding it.

A mode is a number: 0 or 1 for a comparison, a whole number for a rounding, and otherwise a sign.
Its *margin* is smooth, and is positive for as long as the decision would come out the same.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ...ir import Node, Op, select
from ...ir.core.continuity import ROUNDINGS

# A margin within this many rounding errors of its terms is noise.
_NOISE = 8
# A tie that goes against the mode puts its margin below zero by this many times the noise.
_TIE = 4
_LEVELLING = ir.EXTREMES | {Op.SELECT, Op.ABS, Op.TANH, Op.EXP, Op.GAUGE, Op.GET, Op.LOAD}


def outcome(op: Op, args: Sequence[Node], value: Node) -> Node:
    """The mode that the decision takes as it stands, where it gives `value`."""
    real = args[0].type
    if op in ir.ORDERINGS or op in ROUNDINGS or op is Op.CAST:
        return ir.cast(value, real)
    if op is Op.FMOD:
        return ir.op(Op.RINT, (args[0] - value) / args[1])
    return ir.op(Op.COPYSIGN, 1, _signed(op, args))


def held(op: Op, args: Sequence[Node], value: Node, mode: Node) -> Node:
    """What it gives in that mode, continued smoothly beyond where the mode is right."""
    a, b = args[0], args[-1]
    if op in ir.ORDERINGS:
        return mode > 0
    if op in ROUNDINGS or op is Op.CAST:
        return ir.cast(mode, value.type)
    if op is Op.FMOD:
        return select(ir.equal(mode, 0), a, ir.op(Op.FMA, -mode, b, a))
    if op is Op.ATAN2:
        is_past_cut = (b < 0) & (mode * ir.op(Op.COPYSIGN, 1, a) < 0)
        return select(is_past_cut, value + math.tau * mode, value)
    if op in ir.EXTREMES:
        return select(mode > 0, a, b)
    return mode * (a if op is Op.ABS else abs(a))


def margin(op: Op, args: Sequence[Node], mode: Node) -> tuple[Node, Node]:
    """The mode's margin, and how much of that may be rounding noise. Both are finite."""
    a, b, one = args[0], args[-1], ir.const(1, mode.type)
    if op in ir.ORDERINGS:
        found, size = select(mode > 0, b - a, a - b), _size(a) + _size(b)
        unknown = select(mode > 0, -one, one)  # A comparison with NaN is false.
    elif op in ROUNDINGS or op in (Op.CAST, Op.FMOD):
        x = a / b if op is Op.FMOD else a
        low, high = _stair(op, mode)
        found, size, unknown = (x - low) * (high - x), abs(x) + 1, -one
    else:
        signed = _signed(op, args)
        found, size, unknown = mode * signed, _size(signed), -one
    plain = select(ir.equal(found, found), ir.op(Op.COPYSIGN, 1, found), unknown)
    noise = select(ir.is_finite(size), _NOISE * mode.type.eps * size, 0)
    noise = noise + mode.type.tiny / mode.type.eps
    if op in ir.ORDERINGS and _may_level_off(a, b):
        is_lost = ir.equal(a, b) & (mode > 0 if op is Op.LT else mode <= 0)
        depth = ir.without_derivative(_TIE * noise + math.sqrt(mode.type.tiny))
        found = found - select(is_lost, depth, 0)
    return select(ir.is_finite(found), found, plain), noise


def _may_level_off(*values: Node) -> bool:
    """Whether they may become equal and stay so, as `2 * max(x, 0)` and 0 do, with no crossing."""
    sources = ir.reachable(values, lambda x: x.args if x.op in ir.OPERATIONS else ())
    return any(x.op in _LEVELLING for x in sources)


def _signed(op: Op, args: Sequence[Node]) -> Node:
    """The number whose sign is the mode."""
    a, b = args[0], args[-1]
    if op in ir.EXTREMES:
        return a - b if op is Op.MAX else b - a
    return b if op is Op.COPYSIGN else a


def _stair(op: Op, whole: Node) -> tuple[Node, Node]:
    """The bounds of the numbers that round to this one."""
    if op is Op.RINT:
        return whole - 0.5, whole + 0.5
    if op in (Op.FLOOR, Op.CEIL):
        return (whole, whole + 1) if op is Op.FLOOR else (whole - 1, whole)
    return select(whole > 0, whole, whole - 1), select(whole < 0, whole, whole + 1)


def _size(x: Node) -> Node:
    """Its magnitude, or that of its terms if it is a sum that may cancel."""
    return abs(x.args[0]) + abs(x.args[1]) if x.op in (Op.ADD, Op.SUB) else abs(x)
