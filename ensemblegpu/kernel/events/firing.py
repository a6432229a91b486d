"""Events: which fire first, and what firing does to the state and its sensitivities."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ... import ir
from ...ir.core.launch import Output
from ...status import Status
from ..clock import STORED_TIME
from ..member import Member
from ..model.model import Model
from ..observers.observer import Jump, Observer
from ..results import row_of, with_tangents, write, write_row
from ..roots import Crossing
from ..sensitivities.tangents import Shifts, Tangents
from ..spec import EventSpec, Spec
from ..steps import Advance, Attempt
from ..vectors import Vector, VectorVariable
from .noisy import NoisyTrigger
from .triggers import RootTrigger, TimeTrigger

# Events have piled up when this many in a row come within so many slacks of the one before. That
# is about 250 ulp, at which the time between them has only two digits.
_MOST_IN_A_PILE, _PILE_SLACKS = 64, 32


@dataclass(frozen=True)
class Roots:
    """What the scans of one step met.

    Attributes:
        is_early: A root or a failure cut the step, perhaps at its very end.
        crossings, is_first, status: For each root event by its number, what its scan met, whether
            that is where the step is cut, and the status if it is a failure.
    """

    is_early: ir.Node
    crossings: dict[int, Crossing]
    is_first: dict[int, ir.Node]
    status: dict[int, ir.Node]


class Events:
    """Declared in the kernel's `start`."""

    def __init__(
        self,
        member: Member,
        tangents: Tangents,
        specs: Sequence[EventSpec],
        observers: Sequence[Observer],
    ) -> None:
        self._member, self._tangents = member, tangents
        self._specs = specs
        self._observers = observers
        self._counts = [ir.variable(0, ir.I32) for _ in specs]
        self._pile = ir.variable(0, ir.I32)
        self.roots: dict[int, RootTrigger] = {}
        self.timed: dict[int, TimeTrigger] = {}
        resets = any(spec.affect for spec in specs)
        for k, spec in enumerate(specs):
            if spec.kind == "timed":
                self.timed[k] = TimeTrigger(member, tangents, f"times{k}", spec.times)
            elif spec.kind == "root":
                kind = RootTrigger if member.system.diffusion is None else NoisyTrigger
                self.roots[k] = kind(member, tangents, k, spec, resets)

    @staticmethod
    def outputs(spec: Spec, directions: int) -> dict[str, Output]:
        found = {}
        for k, event in enumerate(spec.events):
            found[f"n_events{k}"] = Output((), np.dtype(np.int32))
            if event.record:
                times = Output((event.record,), STORED_TIME[spec.real].dtype)
                found |= with_tangents({f"t_events{k}": times}, directions, spec.real)
                found[f"y_events{k}"] = Output((event.record, spec.states), spec.real.dtype)
        return found

    @property
    def sees_every_step(self) -> bool:
        """Whether any event can fire in a step that no stop and no simple bound gives away."""
        bounded = sum(trigger.is_boundable for trigger in self.roots.values())
        return len(self.timed) + bounded < len(self._specs)

    def begin(self) -> None:
        """Fire what is timed for the start."""
        for k in self.timed:
            self._fire_timed(k)
        for trigger in self.roots.values():
            trigger.begin()

    def locate(self, attempt: Attempt) -> tuple[Advance, Roots]:
        """How far an accepted attempt is taken: to its first root, or else to its end."""
        member, step = self._member, attempt.step
        # Saving alone needs the interpolant only in the steps that have an output.
        is_shared = self.roots or any(each.shares_interpolant for each in self._observers)
        shared = step.interpolant() if is_shared else None
        interpolant = step.interpolant if shared is None else lambda: shared
        if not self.roots:
            slack = member.clock.slack(attempt.end)
            whole = Advance(attempt, member.zero + 1, attempt.end, slack, step.z, interpolant)
            return whole, Roots(ir.FALSE, {}, {}, {})
        crossings, status, where = {}, {}, {}
        for k, trigger in self.roots.items():
            crossings[k], status[k] = trigger.scan(attempt, interpolant())
            where[k] = ir.select(
                crossings[k].found | crossings[k].stopped, crossings[k].near, math.inf
            )
        first = reduce(ir.minimum, where.values())
        theta = ir.minimum(first, 1)
        offset = attempt.offset(theta)
        slack = 4 * member.clock.slack(offset)
        apart = attempt.sharpened(slack)
        is_first = {k: (at - theta) * attempt.size <= apart for k, at in where.items()}
        offset = ir.select(attempt.end - offset <= slack, attempt.end, offset)
        is_early, z = first <= 1, VectorVariable(step.z)
        with ir.when(is_early):
            z.set(interpolant().at(theta))
        advance = Advance(attempt, theta, offset, slack, z.get(), interpolant)
        return advance, Roots(is_early, crossings, is_first, status)

    def fire(self, advance: Advance, roots: Roots, has_landed: ir.Node) -> ir.Node:
        """Fire what is due where the member now stands, and give whether anything may have."""
        member = self._member
        holding = {k: self._holds(e) for k, e in enumerate(self._specs) if e.kind == "step"}
        is_due = reduce(ir.Node.__or__, holding.values(), roots.is_early)
        if self.timed:
            is_due = is_due | has_landed
        with ir.when(is_due):
            before, fires, shifts = {}, dict(holding), {}
            for k, trigger in self.roots.items():
                crossing = roots.crossings[k]
                member.fail_if(crossing.stopped & roots.is_first[k], roots.status[k])
                before[k], _ = trigger.evaluate(member.t, member.z.get())
                # Rounding can carry a condition over a root that its own scan put later.
                is_over = (crossing.since <= advance.theta) & (crossing.side * before[k] <= 0)
                fires[k] = crossing.found & (roots.is_first[k] | is_over)
                shifts[k] = trigger.arrive()
            for k in range(len(self._specs)):
                if k in self.timed:
                    self._fire_timed(k)
                else:
                    with ir.when(fires[k] & member.is_sound):
                        self.fire_one(k, shifts.get(k, self._tangents.still))
            with ir.when(member.running.get()):
                for k, trigger in self.roots.items():
                    trigger.resume(advance.attempt, roots.crossings[k], fires[k], before[k])
                if self.roots:
                    self._watch_for_pile(advance, roots)
        with ir.otherwise():
            for k, trigger in self.roots.items():
                trigger.carry_on(roots.crossings[k])
        return is_due

    def finish(self) -> None:
        member = self._member
        nan = ir.const(math.nan, member.clock.real)
        for k, spec in enumerate(self._specs):
            write(f"n_events{k}", self._counts[k].get())
            if spec.record:
                with ir.loop(0, spec.record) as slot, ir.when(slot >= self._counts[k].get()):
                    nans = Vector.filled(member.system.states, nan)
                    shifts = Shifts(nan for _ in self._tangents.still)
                    self._record(k, slot, member.clock.stored_nan, nans, shifts)

    def _holds(self, spec: EventSpec) -> ir.Node:
        member = self._member
        assert spec.condition is not None
        (value,), failed = member.system.apply(spec.condition, member.t, member.y)
        member.fail_if(failed, Status.MODEL_ERROR)
        member.fail_if(ir.unequal(value, value), Status.NOT_FINITE)
        return ir.unequal(value, 0)

    def _watch_for_pile(self, advance: Advance, roots: Roots) -> None:
        is_close = roots.is_early & (
            advance.offset - advance.attempt.begin <= _PILE_SLACKS * advance.slack
        )
        self._pile.set(ir.select(is_close, self._pile.get() + 1, 0))
        self._member.fail_if(self._pile.get() >= _MOST_IN_A_PILE, Status.ZENO)

    def _fire_timed(self, k: int) -> None:
        member, trigger, clock = self._member, self.timed[k], self._member.clock

        def fire() -> None:
            with ir.when(member.is_sound):
                self.fire_one(k, trigger.shifts())

        s = member.s.get()
        trigger.timeline.consume(s + clock.slack(s), fire, inclusive=True)

    def fire_one(self, k: int, shifts: Shifts) -> None:
        member, spec, count = self._member, self._specs[k], self._counts[k].get()
        if spec.record:
            with ir.when(count < spec.record):
                time = member.clock.stored(member.s.get())
                self._record(k, count, time, member.y, shifts)
        self._counts[k].set(count + 1)
        if spec.affect is not None:
            self._reset(spec.affect, shifts)
        if spec.terminal:
            with ir.when(count + 1 >= spec.terminal):
                member.end(Status.TERMINATED)
                self._tangents.note_termination(shifts)

    def _record(self, k: int, slot: ir.Node, time: ir.Node, y: Vector, shifts: Shifts) -> None:
        row = row_of(self._specs[k].record, slot)
        write(f"t_events{k}", time, shifts, at=row)
        write_row(f"y_events{k}", row, y)

    def _reset(self, affect: Model, shifts: Shifts) -> None:
        member = self._member
        for observer in self._observers:
            observer.before_jump(shifts)
        z, failed = self._tangents.through_affect(affect, shifts)
        member.fail_if(failed, Status.MODEL_ERROR)
        member.fail_if(~z[: member.system.states].is_finite(), Status.NOT_FINITE)
        z, solved = member.stepper.make_consistent(member.t, z)
        member.fail_if(~solved, Status.NO_CONVERGENCE)
        with ir.when(member.is_sound):
            self._tangents.complete_reset(z, shifts)
            for observer in self._observers:
                observer.on_jump(Jump.STATE, shifts)
