"""Events: which fire first, and what firing does to the state and its sensitivities."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ... import ir
from ...status import Status
from ..member import Member, Shifts, Stride
from ..observers.extrema import Extremum
from ..results import row_of, write, write_row
from ..roots import Crossing
from ..spec import EventSpec
from ..steppers.stepper import Interpolant
from ..vectors import Vector
from .triggers import RootTrigger, TimeTrigger

# Events have piled up when this many in a row come within so many slacks of the one before.
_MOST_IN_A_PILE, _PILE_SLACKS = 64, 32


@dataclass(frozen=True)
class Cut:
    """Where a step is left: at its first root, or at its end.

    Attributes:
        offset: Where the member then stands. Within `slack` of the step's end, it is the end.
        is_early: A root or a failure cut the step, perhaps at its very end.
        crossings, is_first, status: For each root event by its number, what its scan met, whether
            that is here, and the status if it is a failure.
    """

    theta: ir.Node
    offset: ir.Node
    slack: ir.Node
    is_early: ir.Node
    crossings: dict[int, Crossing]
    is_first: dict[int, ir.Node]
    status: dict[int, ir.Node]


class Events:
    """Declared in the kernel's `start`."""

    def __init__(
        self, member: Member, specs: Sequence[EventSpec], extrema: Sequence[Extremum]
    ) -> None:
        self._member = member
        self._specs = specs
        self._extrema = extrema
        self._counts = [ir.variable(0, ir.I32) for _ in specs]
        self._pile = ir.variable(0, ir.I32)
        self.roots: dict[int, RootTrigger] = {}
        self.timed: dict[int, TimeTrigger] = {}
        resets = any(spec.affect for spec in specs)
        for k, spec in enumerate(specs):
            if spec.kind == "timed":
                self.timed[k] = TimeTrigger(member, f"times{k}", spec.times)
            elif spec.kind == "root":
                self.roots[k] = RootTrigger(member, spec, resets)

    def begin(self) -> None:
        """Fire what is timed for the start."""
        for k in self.timed:
            self._fire_timed(k)
        for trigger in self.roots.values():
            trigger.begin()

    def find_cut(self, stride: Stride, interpolant: Interpolant | None) -> Cut:
        member = self._member
        if interpolant is None or not self.roots:
            return Cut(
                member.zero + 1, stride.end, member.clock.slack(stride.end), ir.FALSE, {}, {}, {}
            )
        crossings, status, where = {}, {}, {}
        for k, trigger in self.roots.items():
            crossings[k], status[k] = trigger.scan(stride, interpolant)
            where[k] = ir.select(
                crossings[k].found | crossings[k].stopped, crossings[k].near, math.inf
            )
        first = reduce(ir.minimum, where.values())
        theta = ir.minimum(first, 1)
        offset = stride.offset(theta)
        slack = 4 * member.clock.slack(offset)
        is_first = {k: (at - theta) * stride.size <= slack for k, at in where.items()}
        offset = ir.select(stride.end - offset <= slack, stride.end, offset)
        return Cut(theta, offset, slack, first <= 1, crossings, is_first, status)

    def fire(self, stride: Stride, cut: Cut, has_landed: ir.Node) -> ir.Node:
        """Fire what is due where the member now stands, and give whether anything may have."""
        member = self._member
        holding = {k: self._holds(e) for k, e in enumerate(self._specs) if e.kind == "step"}
        is_due = reduce(ir.Node.__or__, holding.values(), cut.is_early)
        if self.timed:
            is_due = is_due | has_landed
        with ir.when(is_due):
            before, fires, shifts = {}, dict(holding), {}
            for k, trigger in self.roots.items():
                crossing = cut.crossings[k]
                member.fail_if(crossing.stopped & cut.is_first[k], cut.status[k])
                before[k], _ = trigger.evaluate(member.t, member.z.get())
                # Rounding can carry a condition over a root that its own scan put later.
                is_over = (crossing.since <= cut.theta) & (crossing.side * before[k] <= 0)
                fires[k] = crossing.found & (cut.is_first[k] | is_over)
                shifts[k] = trigger.arrive()
            for k in range(len(self._specs)):
                if k in self.timed:
                    self._fire_timed(k)
                else:
                    with ir.when(fires[k] & member.is_sound):
                        self._fire(k, shifts.get(k, member.unshifted))
            with ir.when(member.running.get()):
                for k, trigger in self.roots.items():
                    trigger.resume(stride, cut.crossings[k], fires[k], before[k])
                if self.roots:
                    self._watch_for_pile(stride, cut)
        with ir.otherwise():
            for k, trigger in self.roots.items():
                trigger.carry_on(cut.crossings[k])
        return is_due

    def finish(self) -> None:
        member = self._member
        nan = ir.const(math.nan, member.clock.real)
        for k, spec in enumerate(self._specs):
            write(f"n_events{k}", self._counts[k].get())
            if spec.record:
                with ir.loop(0, spec.record) as slot, ir.when(slot >= self._counts[k].get()):
                    nans = Vector.filled(member.system.states, nan)
                    self._record(
                        k, slot, member.clock.stored_nan, nans, [nan] * len(member.unshifted)
                    )

    def _holds(self, spec: EventSpec) -> ir.Node:
        member, system = self._member, self._member.system
        assert spec.condition is not None
        (value,), failed = system.apply(spec.condition, member.t, member.x[: system.states])
        member.fail_if(failed, Status.MODEL_ERROR)
        member.fail_if(ir.unequal(value, value), Status.NOT_FINITE)
        return ir.unequal(value, 0)

    def _watch_for_pile(self, stride: Stride, cut: Cut) -> None:
        is_crowded = cut.is_early & (cut.offset - stride.begin <= _PILE_SLACKS * cut.slack)
        self._pile.set(ir.select(is_crowded, self._pile.get() + 1, 0))
        self._member.fail_if(self._pile.get() >= _MOST_IN_A_PILE, Status.ZENO)

    def _fire_timed(self, k: int) -> None:
        member, trigger, clock = self._member, self.timed[k], self._member.clock

        def fire() -> None:
            with ir.when(member.is_sound):
                self._fire(k, trigger.shifts())

        s = member.s.get()
        trigger.timeline.consume(s + clock.slack(s), fire, inclusive=True)

    def _fire(self, k: int, shifts: Shifts) -> None:
        member, spec, count = self._member, self._specs[k], self._counts[k].get()
        if spec.record:
            with ir.when(count < spec.record):
                time = member.clock.stored(member.s.get())
                self._record(k, count, time, member.x[: member.system.states], shifts)
        self._counts[k].set(count + 1)
        if spec.affect is not None:
            self._reset(spec.affect, shifts)
        if spec.terminal:
            with ir.when(count + 1 >= spec.terminal):
                member.terminate(shifts)

    def _record(self, k: int, slot: ir.Node, time: ir.Node, y: Vector, shifts: Shifts) -> None:
        row = row_of(self._specs[k].record, slot)
        write(f"t_events{k}", time, shifts, at=row)
        write_row(f"y_events{k}", row, y)

    def _reset(self, affect: ir.Function, shifts: Shifts) -> None:
        """Apply the affect to the state, and to its derivatives at the moving moment."""
        member, system = self._member, self._member.system
        for extremum in self._extrema:
            extremum.follow(shifts)
        parts = member.shifted(member.z.get(), shifts).split(system.width)
        y, *tangents = (part[: system.states] for part in parts)
        if tangents:
            pairs = zip(shifts, tangents, strict=True)
            results, pushed = system.directions.push(
                affect, [member.t, *y], [[dt, *s] for dt, s in pairs]
            )
            changed, failed = [Vector.of(each[:-1]) for each in (results, *pushed)], results[-1]
        else:
            new_y, failed = system.apply(affect, member.t, y)
            changed = [new_y]
        member.fail_if(failed, Status.MODEL_ERROR)
        member.fail_if(~changed[0].is_finite(), Status.NOT_FINITE)

        pieces = zip(changed, (part[system.states :] for part in parts), strict=True)
        z = Vector.joined([piece for pair in pieces for piece in pair if piece.size])
        z, solved = member.stepper.make_consistent(member.t, z)
        member.fail_if(~solved, Status.NO_CONVERGENCE)
        with ir.when(member.is_sound):
            member.z.set(member.shifted(z, shifts, -1))
            member.note_reset(shifts)
            if system.directions:
                member.settle()
            for extremum in self._extrema:
                extremum.offer_state(after_events=True)
                extremum.follow(shifts)
