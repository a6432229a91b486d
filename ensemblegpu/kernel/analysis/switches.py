"""Finds the times at which a model switches, by replaying the part that depends on time alone.

Each value carries the times until which it is smooth. Those of an arm that time has switched off
are dropped, so a pulse train that has ended costs no more steps.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from ... import ir
from ...ir import Node, Op, select
from ...ir.core.continuity import Continuity, continuity_of
from ...ir.core.structure import like
from .linearity import is_linear
from .time_pieces import Line, Piece, Switches

# How many outcomes of branches on the state are followed for one value.
_MOST_ALTERNATIVES = 8


def find_switches(functions: Sequence[ir.Function]) -> ir.Function | None:
    """A function `(t, direction) -> (t_next,)` for functions of `(t, *y)`; None if all are smooth.

    `t_next` is the nearest time strictly beyond `t` at which some result may jump or turn a corner,
    to an ulp or two, or `direction * inf`. It can be differentiated in the leaves.
    """
    survey = _survey(functions)
    if survey is None:
        return None
    return ir.function("next_switch", survey.signature[:2], lambda *at: [_next_switch(survey, *at)])


def find_coinciding(functions: Sequence[ir.Function]) -> ir.Function:
    """`(t, direction, radius) -> (time_sum, weight)`, as `Switches` has them.

    There must be switches. The derivative of `time_sum` tells how fast those at `t` move.
    """
    survey = _survey(functions)
    assert survey is not None
    return ir.function("coinciding", survey.signature, lambda *at: ir.inline(survey, *at)[3:])


def in_closed_form(function: ir.Function) -> set[Node]:
    """The nodes of a function with no calls whose switches `find_switches` is sure to find."""
    known: set[Node] = set()
    _survey([function], known)
    return known


def _survey(functions: Sequence[ir.Function], known: set[Node] | None = None) -> ir.Function | None:
    """`(t, direction, radius) -> (nearest, slack, signature, time_sum, weight)`"""
    timed = [ir.without_calls(function) for function in functions if _reads_time(function)]
    if not timed:
        return None
    contents: dict[Node, _Contents] = {}

    def survey_all(t: Node, direction: Node, radius: Node) -> list[Node]:
        survey = _Survey(t, direction, radius, contents)
        for function in timed:
            survey.run(function)
        if known is not None:
            known.clear()
            known.update(survey.certain)
        met = survey.switches
        return [
            x.get() for x in (survey.nearest, met.slack, met.signature, met.time_sum, met.weight)
        ]

    # Memory is first assumed to hold steady values, and read again until the assumptions hold.
    assumed = None
    while assumed != contents:
        assumed = dict(contents)
        survey = ir.function("survey", [timed[0].params[0].type] * 3, survey_all)
    return None if ir.is_const(survey.results[0]) else survey


def _reads_time(function: ir.Function) -> bool:
    return any(function.params[0] in node.args for node in ir.walk(function.body))


def _next_switch(survey: ir.Function, t: Node, direction: Node) -> Node:
    eps, clock = t.type.eps, direction * t
    estimate, slack, *_ = ir.inline(survey, t, direction, 0)
    soonest = clock + (eps * abs(clock) + t.type.tiny)
    overdue = estimate <= clock
    nearest = select(overdue, soonest, estimate)
    found = ir.variable(nearest)
    if not ir.is_const(slack):
        with ir.when(slack > 1.5 * abs(nearest)):
            blur = 8 * eps * (abs(nearest) + slack)
            low, high = ir.maximum(nearest - blur, clock), nearest + blur
            flip, seen = _bisect(survey, direction, low, high)
            moved = (seen | overdue) & (abs(flip - nearest) > eps * abs(nearest))
            found.set(select(moved, flip, nearest))
    # Whatever rounding has done to the switch, it moves with the inputs as its estimate does.
    corrected = ir.without_derivative(found.get()) + (estimate - ir.without_derivative(estimate))
    return direction * select(ir.equal(found.get(), estimate), estimate, corrected)


def _bisect(survey: ir.Function, direction: Node, start: Node, end: Node) -> tuple[Node, Node]:
    """The first clock at which the model's own arithmetic decides otherwise, and whether it does.

    `1850 + t < 1900` changes many ulp of `t` away from 50, and stages must fall on the right side.
    """
    low, high, probe = ir.variable(start), ir.variable(end), ir.variable(start)
    before, passes = ir.variable(0, ir.I32), ir.variable(0, ir.I32)
    narrowing = ir.variable(ir.TRUE)
    with ir.repeat_while(narrowing):
        signature = ir.inline(survey, direction * probe.get(), direction, 0)[2]
        before.set(select(ir.equal(passes.get(), 0), signature, before.get()))
        same = ir.equal(signature, before.get())
        low.set(select(same, probe.get(), low.get()))
        high.set(select(same, high.get(), probe.get()))
        probe.set(0.5 * (low.get() + high.get()))
        passes.set(passes.get() + 1)
        narrowing.set((low.get() < probe.get()) & (probe.get() < high.get()) & (passes.get() < 64))
    return high.get(), high.get() < end


class _Contents(enum.IntEnum):
    STEADY = 0
    LINES = 1
    UNKNOWN = 2


@dataclass(frozen=True)
class _Course:
    """What is known of a value: the pieces that it may be on, and the clocks at which it switches.

    Attributes:
        certain: It is on its one piece whatever the state.
    """

    pieces: tuple[Piece, ...] = ()
    until: tuple[Node, ...] = ()
    certain: bool = False

    @property
    def steady(self) -> Node | None:
        return self.pieces[0].value if self.certain and self.pieces[0].line is None else None


def _known(piece: Piece) -> _Course:
    return _Course((piece,), (), True)


def _union(*groups: Iterable[Node]) -> tuple[Node, ...]:
    return tuple(dict.fromkeys(itertools.chain(*groups)))


def _overall(clocks: Iterable[Node]) -> tuple[Node, ...]:
    """An array has a clock for each item, until those are moved or combined."""
    return tuple(ir.reduce(Op.MIN, clock) for clock in clocks)


class _Survey:
    """Emits the values that depend on time alone, and gathers the nearest switch."""

    def __init__(
        self, t: Node, direction: Node, radius: Node, contents: dict[Node, _Contents]
    ) -> None:
        zero = ir.const(0, t.type)
        self.switches = Switches(direction * t, radius)
        self._never = ir.const(math.inf, t.type)
        self.nearest = ir.variable(self._never)
        self._time = _known(Piece(t, Line(zero, direction, zero)))
        self._contents = contents
        self._courses: dict[Node, _Course] = {}
        self._marks: dict[Node, Continuity] = {}
        # For each variable or array: its copies, and how much uncertain control encloses it.
        self._copies: dict[Node, list[Any]] = {}
        self._declared_in: dict[Node, int] = {}
        self._uncertainty = 0

    def run(self, function: ir.Function) -> None:
        self._courses = {function.params[0]: self._time}
        self._marks = continuity_of(function)
        self._block(function.body)
        self._heed(*map(self._course, function.results))

    @property
    def certain(self) -> list[Node]:
        """The nodes of the last function that are known whatever the state."""
        return [node for node, course in self._courses.items() if course.certain]

    def _course(self, node: Node) -> _Course:
        if node.op in ir.LEAVES:
            return _known(Piece(node))
        return self._courses.get(node) or _Course()

    def _earliest(self, clocks: Iterable[Node]) -> Node:
        clocks = list(clocks)
        return reduce(ir.minimum, clocks) if clocks else self._never

    def _heed(self, *courses: _Course) -> None:
        if until := _overall(_union(*(course.until for course in courses))):
            so_far = self.nearest.get()
            self.nearest.set(self._earliest(until if so_far is self._never else (*until, so_far)))

    def _block(self, block: ir.Block) -> None:
        for node in block:
            operands = [self._course(arg) for arg in node.args]
            if node.op in ir.PURE:
                self._courses[node] = self._pure(node, operands)
                continue
            if node.op in ir.STRUCTURAL:
                self._courses[node] = self._structure(node, operands)
                continue
            self._heed(*operands)
            if node.blocks:
                self._control(node, operands)
            elif node.op in ir.DECLARATIONS:
                self._declare(node, operands)
            elif node.op in ir.WRITES:
                self._write(node.args[0], operands[1:-1], operands[-1])
            elif node.op in ir.READS:
                self._courses[node] = self._fetch(node.args[0], operands[1:])

    def _pure(self, node: Node, operands: list[_Course]) -> _Course:
        if node.op is Op.GAUGE:
            return replace(operands[0], until=_union(*(each.until for each in operands)))
        pieces: Sequence[Piece | None] = ()
        certain = all(operand.certain for operand in operands)
        if certain or all(arg.type.is_float for arg in node.args):
            choices = itertools.product(*(operand.pieces for operand in operands))
            pieces = [self._apply(node, c) for c in itertools.islice(choices, _MOST_ALTERNATIVES)]
        elif node.op is Op.SELECT and operands[1].pieces and operands[2].pieces:
            pieces = [*operands[1].pieces, *operands[2].pieces][:_MOST_ALTERNATIVES]
        known = tuple(piece for piece in pieces if piece and (certain or node.type.is_float))
        until = _union(self._inherited(node, operands), self.switches.found)
        self.switches.found.clear()
        if len(until) > 8:
            until = (self._earliest(until),)
        return _Course(known, until, certain and bool(known))

    def _structure(self, node: Node, operands: list[_Course]) -> _Course:
        """Steady arrays give a steady one, and lines that are only moved or summed give lines."""
        until = _overall(_union(*(operand.until for operand in operands)))
        until = (self._earliest(until),) if len(until) > 8 else until
        if not all(operand.certain and not operand.pieces[0].curve for operand in operands):
            return _Course((), until)
        pieces = [operand.pieces[0] for operand in operands]
        value = like(node, [piece.value for piece in pieces])
        moves = [piece.line is not None for piece in pieces]
        if not any(moves):
            return _Course((Piece(value),), until, True)
        if not is_linear(node, moves):
            return _Course((), until)
        lines = [p.as_line() if p.line or node.op is Op.SCATTER else p.value for p in pieces]
        intercept, slope = (
            like(node, [getattr(each, part, each) for each in lines])
            for part in ("intercept", "slope")
        )
        slack = reduce(ir.maximum, (ir.reduce(Op.MAX, p.line.slack) for p in pieces if p.line))
        return _Course((Piece(value, Line(intercept, slope, slack)),), until, True)

    def _apply(self, node: Node, pieces: tuple[Piece, ...]) -> Piece | None:
        if all(piece.line is None for piece in pieces):
            values = tuple(piece.value for piece in pieces)
            return Piece(ir.active_builder.get().pure(node.op, node.type, values))
        if self._marks[node] is Continuity.SEAMLESS:
            return None
        return self.switches.apply(node, *pieces)

    def _inherited(self, node: Node, operands: list[_Course]) -> tuple[Node, ...]:
        """The switches of the operands that matter now."""
        if node.op is Op.SELECT and (condition := operands[0].steady) is not None:
            return _union(operands[0].until, self._either(condition, *operands[1:]))
        if node.op in (Op.AND, Op.OR) and node.type is ir.BOOL:
            for first, second in (operands, operands[::-1]):
                if first.steady is not None and second.until:
                    return self._short_circuit(node.op, first.steady, first, second)
        return _union(*(operand.until for operand in operands))

    def _either(self, condition: Node, a: _Course, b: _Course) -> tuple[Node, ...]:
        common = tuple(clock for clock in a.until if clock in b.until)
        own = [self._earliest(c for c in arm.until if c not in common) for arm in (a, b)]
        chosen = select(condition, *own)
        return common if chosen is self._never else (*common, chosen)

    def _short_circuit(self, op: Op, value: Node, first: _Course, second: _Course) -> tuple[Node]:
        """An operand that settles the outcome hides the other's switches until its own."""
        a, b = self._earliest(first.until), self._earliest(second.until)
        hidden, open = a, self._earliest(_union(first.until, second.until))
        if second.steady is not None:
            settles = second.steady if op is Op.OR else ~second.steady
            hidden, open = select(settles, ir.maximum(a, b), a), select(settles, b, open)
        return (select(value if op is Op.OR else ~value, hidden, open),)

    def _control(self, node: Node, operands: list[_Course]) -> None:
        values = [operand.steady for operand in operands if operand.steady is not None]
        if node.op is Op.WHILE and self._holds(node.args[0]) is _Contents.STEADY:
            with ir.repeat_while(self._copies[node.args[0]][0], trips=node.attr):
                self._block(node.blocks[0])
        elif len(values) < len(operands):
            with self._uncertain():
                self._block([inner for block in node.blocks for inner in block])
        elif node.op is Op.FOR:
            with ir.loop(*values, trips=node.attr) as counter:
                self._courses[node] = _known(Piece(counter))
                self._block(node.blocks[0])
        else:
            with ir.when(values[0]):
                self._block(node.blocks[0])
            with ir.otherwise():
                self._block(node.blocks[1])

    @contextmanager
    def _uncertain(self) -> Iterator[None]:
        self._uncertainty += 1
        yield
        self._uncertainty -= 1

    def _holds(self, memory: Node) -> _Contents:
        if memory not in self._copies:
            return _Contents.UNKNOWN
        return self._contents.get(memory, _Contents.STEADY)

    def _declare(self, memory: Node, first_value: list[_Course]) -> None:
        count = 3 if self._contents.get(memory) is _Contents.LINES else 1
        self._copies[memory] = [
            ir.array(memory.type, memory.size)
            if isinstance(memory, ir.Memory)
            else ir.variable(0, memory.type)
            for _ in range(count)
        ]
        self._declared_in[memory] = self._uncertainty
        for value in first_value:
            self._write(memory, [], value)

    def _write(self, memory: Node, index: list[_Course], course: _Course) -> None:
        if self._holds(memory) is _Contents.UNKNOWN:
            return
        surely = self._declared_in[memory] == self._uncertainty and course.certain
        if not surely or course.pieces[0].curve or any(i.steady is None for i in index):
            self._contents[memory] = _Contents.UNKNOWN
            return
        piece = course.pieces[0]
        line = piece.as_line()
        if piece.line:
            self._contents[memory] = _Contents.LINES
            self.switches.note_slack(line.slack)
        parts = (piece.value, line.intercept, line.slope)
        for copy, part in zip(self._copies[memory], parts, strict=False):
            if index:
                copy[index[0].steady] = part
            else:
                copy.set(part)

    def _fetch(self, memory: Node, index: list[_Course]) -> _Course:
        if self._holds(memory) is _Contents.UNKNOWN or any(i.steady is None for i in index):
            return _Course()
        value, *line = (c[index[0].steady] if index else c.get() for c in self._copies[memory])
        return _known(
            Piece(value, Line(line[0], line[1], ir.const(0, value.type)) if line else None)
        )
