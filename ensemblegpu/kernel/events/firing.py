"""Events: which fire first, and what firing does to the state and its sensitivities."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial, reduce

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
from ..switches.crossing import Switches
from ..switches.scanning import Switch
from ..vectors import Vector, VectorVariable
from .instant import Instant
from .noisy import NoisyTrigger
from .triggers import BLUR_TOLERANCES, RootTrigger, TimeTrigger

# Events have piled up when this many in a row come within so many slacks of the one before. That
# is about 250 ulp, at which the time between them has only two digits.
_MOST_IN_A_PILE, _PILE_SLACKS = 64, 32


@dataclass(frozen=True)
class Roots:
    """What the scans of one step met.

    Attributes:
        is_early: A root or a failure cut the step, perhaps at its very end.
        switch, is_at_switch: The first switch, if there are modes, and whether that cut it instead.
        crossings, is_first, status: For each root event by its number, what its scan met, whether
            that is where the step is cut, and the status if it is a failure.
    """

    is_early: ir.Node
    crossings: dict[int, Crossing]
    is_first: dict[int, ir.Node]
    status: dict[int, ir.Node]
    switch: Switch | None = None
    is_at_switch: ir.Node = ir.FALSE


class Events:
    """Declared in the kernel's `start`."""

    def __init__(
        self,
        member: Member,
        tangents: Tangents,
        specs: Sequence[EventSpec],
        observers: Sequence[Observer],
        switches: Switches | None,
    ) -> None:
        self._member, self._tangents = member, tangents
        self._specs = specs
        self._observers, self._switches = observers, switches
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
        return len(self.timed) + bounded < len(self._specs) or self._switches is not None

    def begin(self) -> None:
        """Fire what is timed for the start."""
        watching = [k for k in self.roots if self._can_be_kicked(k, self.timed)]
        at = self._member.t, self._member.z.get()
        values = {k: self.roots[k].evaluate(*at)[0] for k in watching}
        self._fire_all(Instant(self._tangents.still, dict.fromkeys(watching, ir.FALSE), {}, values))
        for trigger in self.roots.values():
            trigger.begin()

    def locate(self, attempt: Attempt) -> tuple[Advance, Roots]:
        """How far an accepted attempt is taken: to its first root, or else to its end."""
        for trigger in self.roots.values():
            attempt = trigger.reveal(attempt)
        member, step = self._member, attempt.step
        # Saving alone needs the interpolant only in the steps that have an output.
        is_shared = (
            self.roots or self._switches or any(each.shares_interpolant for each in self._observers)
        )
        shared = step.interpolant() if is_shared else None
        if shared is not None and self._switches:
            # A switch is crossed along it after the member has moved, and a long start is a view.
            start, *rest = shared.coefficients
            shared = replace(shared, coefficients=[VectorVariable(start).get(), *rest])
        interpolant = step.interpolant if shared is None else lambda: shared
        if not (self.roots or self._switches):
            slack = member.clock.slack(attempt.end)
            whole = Advance(attempt, member.zero + 1, attempt.end, slack, step.z, interpolant)
            return whole, Roots(ir.FALSE, {}, {}, {})
        crossings, status, where = {}, {}, {}
        for k, trigger in self.roots.items():
            crossings[k], status[k] = trigger.scan(attempt, interpolant())
            where[k] = ir.select(
                crossings[k].found | crossings[k].stopped, crossings[k].near, math.inf
            )
        first = reduce(ir.minimum, where.values()) if where else member.zero + math.inf
        switch = self._switches.scan(attempt, interpolant()) if self._switches else None
        cut = first
        if switch is not None:
            cut = ir.minimum(ir.select(switch.found, switch.near, math.inf), first)
        theta = ir.minimum(cut, 1)
        offset = attempt.offset(theta)
        slack = 4 * member.clock.slack(offset)
        apart = attempt.sharpened(slack)
        is_first = {k: (at - theta) * attempt.size <= apart for k, at in where.items()}
        offset = ir.select(attempt.end - offset <= slack, attempt.end, offset)
        is_early, is_at_switch, z = first <= 1, ir.FALSE, VectorVariable(step.z)
        if switch is not None:
            # Where an event and a switch coincide, the event comes first.
            is_early = reduce(ir.Node.__or__, is_first.values(), ir.FALSE)
            is_at_switch = switch.found & ~is_early
        with ir.when(cut <= 1):
            z.set(interpolant().at(theta))
        advance = Advance(
            attempt, theta, offset, slack, z.get(), interpolant, partial(self._confine, attempt)
        )
        return advance, Roots(is_early, crossings, is_first, status, switch, is_at_switch)

    def fire(self, advance: Advance, roots: Roots, has_landed: ir.Node) -> ir.Node:
        """Cross any switch, fire what is due there, and give whether anything may have jumped."""
        member = self._member
        holding = self._holding()
        is_due = reduce(ir.Node.__or__, holding.values(), roots.is_early | roots.is_at_switch)
        if self.timed:
            is_due = is_due | has_landed
        with ir.when(is_due):
            before, fires, shifts, watched = {}, dict(holding), {}, {}
            for k, trigger in self.roots.items():
                crossing = roots.crossings[k]
                member.fail_if(crossing.stopped & roots.is_first[k], roots.status[k])
                before[k], _ = trigger.evaluate(member.t, member.z.get())
                # Rounding can carry a condition over a root that its own scan put later.
                is_over = (crossing.since <= advance.theta) & (crossing.side * before[k] <= 0)
                fires[k] = crossing.found & (roots.is_first[k] | is_over)
                shifts[k] = trigger.arrive()
                if self._switches or self._can_be_kicked(k, range(len(self._specs))):
                    watched[k] = trigger.off_surface(before[k])
            instant = Instant(self._tangents.still, fires, shifts, watched)
            if self._switches and roots.switch:
                with ir.when(roots.is_at_switch & member.is_sound):
                    instant.note_cause(self._switches.cross(advance, roots.switch))
                    for k in self.roots:
                        instant.look(k, self.roots[k], is_kick=False)
                    for k, holds in self._holding().items():
                        instant.is_pending[k].set(holds)
            self._fire_all(instant)
            with ir.when(member.running.get()):
                for k, trigger in self.roots.items():
                    is_kicked = self._can_be_kicked(k, range(len(self._specs)))
                    seen = instant.watched[k].get() if is_kicked else None
                    trigger.resume(advance.attempt, roots.crossings[k], fires[k], before[k], seen)
                if self.roots:
                    self._watch_for_pile(advance, roots)
        with ir.otherwise():
            for k, trigger in self.roots.items():
                trigger.carry_on(roots.crossings[k])
        return is_due

    def fire_at_edge(self, has_stalled: ir.Node) -> None:
        """Fire a terminal event whose root is where the model's domain ends, as no step gets there.

        A tank whose outflow is the root of its level is empty at such an edge.
        """
        member = self._member
        is_open = ir.variable(has_stalled)
        for k, spec in enumerate(self._specs):
            if spec.terminal and spec.kind != "timed":
                with ir.when(is_open.get(), ir.Likelihood.RARE):
                    trigger = self.roots.get(k)
                    is_met = trigger.is_all_but_met() if trigger else self._all_but_holds(spec)
                    with ir.when(is_met & (self._counts[k].get() + 1 >= spec.terminal)):
                        member.status.set(Status.SUCCESS)
                        self._fire_one(k, trigger.arrive() if trigger else self._tangents.still)
                        is_open.set(False)

    def _all_but_holds(self, spec: EventSpec) -> ir.Node:
        """Whether a condition holds once each state has gone on by a few of its tolerances."""
        member = self._member
        assert spec.condition is not None and member.slope

        def ahead(y: ir.Node, slope: ir.Node, weight: ir.Node) -> ir.Node:
            step = ir.op(ir.Op.COPYSIGN, BLUR_TOLERANCES / weight, member.clock.direction * slope)
            return y + ir.select(ir.equal(slope, 0), 0, step)

        n, weights = member.system.states, member.stepper.tolerances.weights(member.x)[0]
        y = member.y.map(ahead, member.slope.get()[:n], weights[:n]).computed()
        (value,), failed = member.system.apply(spec.condition, member.t, y)
        return (abs(value) > 0) & ~failed

    def _confine(self, attempt: Attempt, theta: ir.Node, z: Vector) -> Vector:
        for k, trigger in self.roots.items():
            # An event that only watches must leave the outputs as they are.
            if self._specs[k].terminal or self._specs[k].affect:
                z = trigger.confine(attempt.step, self._member.clock.time(attempt.offset(theta)), z)
        return z

    def _can_be_kicked(self, k: int, by: Iterable[int]) -> bool:
        """Whether one of these events may carry the condition of event k across zero."""
        return self._specs[k].on_jump and any(j != k and self._specs[j].affect for j in by)

    def _fire_all(self, instant: Instant) -> None:
        """Fire the events in their order, and then those that their affects have set off."""
        member, everyone = self._member, range(len(self._specs))
        kicked = [k for k in instant.watched if self._can_be_kicked(k, everyone)]
        again = ir.variable(ir.TRUE)
        with ir.repeat_while(again, trips=1) if kicked else nullcontext():
            for k in everyone:
                if k in self.timed:
                    self._fire_timed(k, instant)
                elif k in instant.is_pending:
                    with ir.when(instant.is_pending[k].get() & member.is_sound):
                        self._fire_one(k, instant.take(k), instant)
            found = [instant.look(k, self.roots[k], is_kick=True) for k in kicked]
            again.set(reduce(ir.Node.__or__, found, ir.FALSE) & member.is_sound)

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

    def _holding(self) -> dict[int, ir.Node]:
        return {k: self._holds(each) for k, each in enumerate(self._specs) if each.kind == "step"}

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

    def _fire_timed(self, k: int, instant: Instant) -> None:
        member, trigger, clock = self._member, self.timed[k], self._member.clock

        def fire() -> None:
            with ir.when(member.is_sound):
                self._fire_one(k, trigger.shifts(), instant)

        s = member.s.get()
        trigger.timeline.consume(s + clock.slack(s), fire, inclusive=True)

    def _fire_one(self, k: int, shifts: Shifts, instant: Instant | None = None) -> None:
        member, spec, count = self._member, self._specs[k], self._counts[k].get()
        if spec.record:
            with ir.when(count < spec.record):
                time = member.clock.stored(member.s.get())
                self._record(k, count, time, member.y, shifts)
        self._counts[k].set(count + 1)
        if spec.affect is not None:
            self._reset(spec.affect, shifts)
            if instant is not None:
                instant.note_cause(shifts)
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
            with member.jumping():
                member.z.set(z)
            self._tangents.complete_reset(member.z.get(), shifts)
            for observer in self._observers:
                observer.on_jump(Jump.STATE, shifts)
