"""Values whose course in time is known up to the next switch, and when that switch comes.

Time is counted in the direction of the solve, as `clock = direction * t`, so the next switch is
always the least. Which piece a value is on is decided by the model's own arithmetic. A switch that
rounding has delayed is therefore still ahead, and what lies behind it is not lost from sight.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ... import ir
from ...ir import Node, Op, op, select
from ...ir.core.continuity import ROUNDINGS

# A switch that is overdue by more than this many rounding errors is not coming.
_OVERDUE = 64
_GOLDEN = (math.sqrt(5) - 1) / 2

_INVERSES: dict[Op, Callable[[Node], Node]] = {
    Op.EXP: lambda x: op(Op.LOG, x),
    Op.EXP2: lambda x: op(Op.LOG2, x),
    Op.LOG: lambda x: op(Op.EXP, x),
    Op.LOG10: lambda x: op(Op.EXP, x * math.log(10)),
    Op.SQRT: lambda x: x * abs(x),
    Op.TANH: lambda x: op(Op.ATANH, x),
}
_CRESTS = {Op.SIN: math.pi / 2, Op.COS: 0.0}


@dataclass(frozen=True)
class Line:
    """`intercept + slope * clock`.

    Attributes:
        slack: The longest time that was added to the clock on the way here, whose rounding blurs
            the moment of a switch.
    """

    intercept: Node
    slope: Node
    slack: Node


@dataclass(frozen=True)
class Curve:
    """`offset + gain * function(inner)`, where a product stands for the square."""

    function: Op
    inner: Node
    gain: Node
    offset: Node


@dataclass(frozen=True)
class Piece:
    """A value now. It is steady, follows a line, or follows a curve whose `inner` does."""

    value: Node
    line: Line | None = None
    curve: Curve | None = None

    def as_line(self) -> Line:
        zero = ir.const(0, self.value.type)
        return self.line or Line(self.value, zero, zero)


class Switches:
    """Carries pieces through operations, and collects the times at which they end.

    Attributes:
        found: The clock at each switch met since the list was last emptied; infinite for never.
        slack: The greatest slack of any switch.
        signature: A hash of every decision taken, which changes at each switch.
        time_sum, weight: The weighted sum of the switches within `radius` of now, on either side,
            and the sum of the weights. These differ, so that opposite movements do not cancel.
    """

    def __init__(self, clock: Node, radius: Node) -> None:
        self.clock = clock
        self._radius = radius
        self.found: list[Node] = []
        self.slack = ir.variable(0, clock.type)
        self.signature = ir.variable(0, ir.I32)
        self.time_sum, self.weight = ir.variable(0, clock.type), ir.variable(0, clock.type)
        self._next_weight = ir.variable(1, clock.type)

    def apply(self, node: Node, *pieces: Piece) -> Piece | None:
        """The piece that a pure node gives for operands of which some move; None if unknown."""
        name, a, b = node.op, pieces[0], pieces[-1]
        if name in (Op.SAMPLE, Op.BITCAST, Op.READ):
            return None
        value = ir.active_builder.get().pure(name, node.type, tuple(p.value for p in pieces))
        if name in (Op.ADD, Op.SUB):
            return _sum(value, a, b if name is Op.ADD else _negated(b))
        if name is Op.NEG:
            return _negated(a)
        if name is Op.MUL and (a.line is None or b.line is None):
            moving, factor = (a, b) if a.line else (b, a)
            return _scaled(value, moving, lambda x: x * factor.value)
        if name is Op.DIV and b.line is None:
            return _scaled(value, a, lambda x: x / b.value)
        if name is Op.SELECT:
            return _chosen(value, a.value, pieces[1], b)
        if name in ir.ORDERINGS:
            return Piece(value) if self._compare(value, a, b) else None
        if name in ir.EQUALITIES:  # Equality for an instant has no effect on the solution.
            apart = ir.unequal(_rate(a), _rate(b))
            return Piece(value & ~apart if name is Op.EQ else value | apart)
        if name in ir.EXTREMES:
            low, high = (a, b) if name is Op.MIN else (b, a)
            first = low.value < high.value
            return _chosen(value, first, a, b) if self._compare(first, low, high) else None
        if name is Op.ABS:
            return _chosen(value, self._is_negative(a), _negated(a), a)
        if name is Op.COPYSIGN:
            flipped = self._is_negative(a) ^ self._is_negative(b)
            return _chosen(select(flipped, -a.value, a.value), flipped, _negated(a), a)
        return None if a.line is None or a.curve else self._of_line(name, value, a, a.line, b)

    def _of_line(self, name: Op, value: Node, a: Piece, line: Line, b: Piece) -> Piece | None:
        type = a.value.type
        if name is Op.CAST and value.type.is_float:
            parts = (line.intercept, line.slope, line.slack)
            return Piece(value, Line(*(ir.cast(part, value.type) for part in parts)))
        if name in ROUNDINGS or (name is Op.CAST and value.type.is_integer):
            whole = ir.cast(value, type)
            self._switch(whole, line, _next_boundary(name, whole, line.slope))
            return Piece(value)
        if name is Op.FMOD and b.line is None:
            period = abs(b.value)
            turns = op(Op.RINT, (a.value - value) / period)
            self._switch(turns, line, _next_boundary(Op.TRUNC, turns, line.slope) * period)
            taken = select(ir.equal(turns, 0), 0, turns * period)  # The period may be infinite.
            return Piece(value, replace(line, intercept=line.intercept - taken))
        if name in _INVERSES or name in _CRESTS or (name is Op.MUL and a.value is b.value):
            return Piece(value, line, Curve(name, a.value, ir.const(1, type), ir.const(0, type)))
        return None

    def _is_negative(self, piece: Piece) -> Node:
        if piece.line is None:
            return op(Op.COPYSIGN, 1, piece.value) < 0
        negative = piece.value < 0
        self._compare(negative, piece, Piece(ir.const(0, piece.value.type)))
        return negative

    def _compare(self, holds: Node, a: Piece, b: Piece) -> bool:
        """Note when `holds`, which says that `a` is below `b`, changes. False if unknown."""
        if a.curve and a.line and b.line is None:
            self._cross(a.curve, a.line, b.value, ~holds)
        elif b.curve and b.line and a.line is None:
            self._cross(b.curve, b.line, a.value, holds)
        elif a.curve or b.curve:
            return False
        else:
            p, q = a.as_line(), b.as_line()
            gap = Line(p.intercept, p.slope - q.slope, _longest(p.slack, q.slack))
            self._switch(holds, gap, q.intercept, ir.equal(holds, gap.slope > 0))
        return True

    def _cross(self, curve: Curve, line: Line, threshold: Node, exceeds: Node) -> None:
        level = (threshold - curve.offset) / curve.gain
        above = exceeds ^ (curve.gain < 0)
        ahead = op(Op.COPYSIGN, 1, line.slope)
        if curve.function in _CRESTS:
            crest = _CRESTS[curve.function]
            middle = select(above, ir.const(crest, level.type), crest - math.pi)
            middle = middle + math.tau * op(Op.RINT, (curve.inner - middle) / math.tau)
            boundary = middle + ahead * op(Op.ACOS, select(above, level, -level))
            coming = abs(level) < 1
        elif curve.function is Op.MUL:
            boundary = select(above, -ahead, ahead) * op(Op.SQRT, level)
            coming = (level > 0) & (~above | (curve.inner * ahead < 0))
        else:
            boundary = _INVERSES[curve.function](level)
            coming = ir.equal(above, line.slope < 0)
        # The function and its inverse are each a few ulp off, and more where they are flat.
        slack = _longest(line.slack, _duration(64 * (1 + abs(boundary)), line.slope))
        self._switch(exceeds, replace(line, slack=slack), boundary, coming)

    def _switch(self, decision: Node, line: Line, boundary: Node, coming: Node = ir.TRUE) -> None:
        """Note that `decision` changes when the line reaches `boundary`."""
        type = self.clock.type
        moves = ir.unequal(line.slope, 0)
        when = ir.cast((boundary - line.intercept) / select(moves, line.slope, 1), type)
        slack = ir.cast(line.slack, type)
        rounding = boundary.type.eps * (abs(self.clock) + slack)
        due = coming & moves & (when >= self.clock - _OVERDUE * rounding)
        self.found.append(select(due, when, math.inf))
        self.note_slack(slack)
        shape = np.broadcast_shapes(decision.shape, when.shape)
        # The items of an array have factors and weights of their own.
        numbers = np.arange(math.prod(shape)).reshape(shape)
        code = ir.cast(decision, ir.I32) * ir.table(
            (2 * numbers + 1) * 40_503 if shape else numbers + 1, ir.I32
        )
        self.signature.set(self.signature.get() * 1_000_003 + ir.reduce(Op.ADD, code))
        is_near, weight = moves & (abs(when - self.clock) <= self._radius), self._next_weight.get()
        own = weight * ir.table(1 + numbers * _GOLDEN % 1, type)
        self.time_sum.set(self.time_sum.get() + ir.reduce(Op.ADD, select(is_near, own * when, 0)))
        self.weight.set(self.weight.get() + ir.reduce(Op.ADD, select(is_near, own, 0)))
        self._next_weight.set(
            weight + select(weight < 1 + _GOLDEN, 1 - _GOLDEN, ir.const(-_GOLDEN, type))
        )

    def note_slack(self, slack: Node) -> None:
        self.slack.set(
            _longest(ir.cast(ir.reduce(Op.MAX, slack), self.clock.type), self.slack.get())
        )


def _next_boundary(rounding: Op, whole: Node, slope: Node) -> Node:
    """Where a value with this slope stops rounding to `whole`."""
    ahead = op(Op.COPYSIGN, 1, slope)
    if rounding is Op.RINT:
        return whole + 0.5 * ahead
    side = {Op.FLOOR: ahead, Op.CEIL: -ahead}.get(rounding)
    return select(whole * ahead >= 0 if side is None else side > 0, whole + ahead, whole)


def _rate(piece: Piece) -> Node:
    slope = piece.as_line().slope
    return slope * piece.curve.gain if piece.curve else slope


def _longest(a: Node, b: Node) -> Node:
    return b if ir.is_const(a, 0) else a if ir.is_const(b, 0) else ir.maximum(a, b)


def _duration(distance: Node, slope: Node) -> Node:
    time = abs(distance / slope)
    return select(time < math.inf, time, 0)


def _scaled(value: Node, piece: Piece, scale: Callable[[Node], Node]) -> Piece:
    line, curve = piece.line, piece.curve
    if curve:
        return Piece(
            value, line, replace(curve, gain=scale(curve.gain), offset=scale(curve.offset))
        )
    return Piece(value, line and Line(scale(line.intercept), scale(line.slope), line.slack))


def _negated(piece: Piece) -> Piece:
    return _scaled(-piece.value, piece, lambda x: -x)


def _sum(value: Node, a: Piece, b: Piece) -> Piece | None:
    if b.curve:
        a, b = b, a
    if a.curve:
        shifted = replace(a.curve, offset=a.curve.offset + b.value)
        return None if b.line else Piece(value, a.line, shifted)
    p, q = a.as_line(), b.as_line()
    intercept, slope = p.intercept + q.intercept, p.slope + q.slope
    slack = _longest(_duration(intercept, slope), _longest(p.slack, q.slack))
    return Piece(value, Line(intercept, slope, slack))


def _chosen(value: Node, condition: Node, a: Piece, b: Piece) -> Piece | None:
    if a.line is None and b.line is None:
        return Piece(value)
    shape = a if a.curve else b
    if shape.curve is None:
        p, q = a.as_line(), b.as_line()
        pairs = ((p.intercept, q.intercept), (p.slope, q.slope), (p.slack, q.slack))
        return Piece(value, Line(*(select(condition, *pair) for pair in pairs)))
    terms = []
    for piece in (a, b):
        if piece.line is None:
            terms.append((ir.const(0, value.type), piece.value))
        elif piece.curve and (piece.curve.function, piece.line) == (
            shape.curve.function,
            shape.line,
        ):
            terms.append((piece.curve.gain, piece.curve.offset))
        else:
            return None
    gain, offset = (select(condition, *pair) for pair in zip(*terms, strict=True))
    return Piece(value, shape.line, replace(shape.curve, gain=gain, offset=offset))
