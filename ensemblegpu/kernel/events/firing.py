"""Events: which fire first, and what firing does to the state and its sensitivities."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from typing import NamedTuple

from ... import ir
from ...ir import Op
from ...status import Status
from ..member import Member
from ..model.model import Model
from ..observers.observer import Jump, Listener
from ..roots import Crossing
from ..sensitivities.tangents import Shifts, Tangents
from ..steps import Advance, Attempt
from ..switches.crossing import Switches
from ..switches.scanning import Switch
from ..vectors import Vector, VectorVariable
from .agenda import Agenda, merged_affect
from .group import Group, Kept, each, in_order, only_those
from .holding import StepTrigger
from .instant import Instant
from .noisy import NoisyTrigger
from .records import Records
from .timed import TimeTrigger
from .triggers import RootTrigger

# Events have piled up when this many in a row come within so many slacks of the one before. That
# is about 250 ulp, at which the time between them has only two digits.
_MOST_IN_A_PILE, _PILE_SLACKS = 64, 32


@dataclass(frozen=True)
class Roots:
    """What the scans of one step met.

    Attributes:
        is_early: A root or a failure cut the step, perhaps at its very end.
        switch, is_at_switch: The first switch, if there are modes, and whether that cut it instead.
        scans: For each root event, what its scan met, and then the status if that is a failure.
        is_first: Whether a crossing is where the step is cut.
    """

    is_early: ir.Node
    scans: dict[Group, Kept] = field(default_factory=dict)
    is_first: Callable[[Crossing], ir.Node] = lambda _: ir.FALSE
    switch: Switch | None = None
    is_at_switch: ir.Node = ir.FALSE

    def of(self, group: Group) -> tuple[Crossing, ir.Node]:
        *crossing, status = self.scans[group]()
        return Crossing(*crossing), status


class Impulse(NamedTuple):
    """A jump in the state that is no event's, such as a reaction, and whether it is due."""

    is_due: ir.Node
    apply: Callable[[], None]


class Events:
    """Declared in the kernel's `start`. Within a loop over a group, that stands for one event."""

    def __init__(
        self,
        member: Member,
        tangents: Tangents,
        groups: Sequence[Group],
        observers: Sequence[Listener],
        switches: Switches | None,
    ) -> None:
        self._member, self._tangents, self._groups = member, tangents, groups
        self._observers, self._switches = observers, switches
        self._records = {group: Records(member, tangents, group) for group in each(groups)}
        self._pile = ir.variable(0, ir.I32)
        self._affect = cache(partial(merged_affect, states=member.system.states))
        self.roots: dict[Group, RootTrigger] = {}
        self.timed: dict[Group, TimeTrigger] = {}
        self._stepwise: dict[Group, StepTrigger] = {}
        resets = any(spec.affect for group in groups for spec in group.specs)
        triggered = next((group for group in groups if group.kind == "triggered"), None)
        self.agenda = triggered and Agenda(member, tangents, triggered)
        for group in each(x for x in groups if x is not triggered):
            if group.kind == "timed":
                self.timed[group] = TimeTrigger(member, group)
            elif group.kind == "root":
                kind = RootTrigger if member.system.diffusion is None else NoisyTrigger
                self.roots[group] = kind(member, tangents, group, resets)
            else:
                self._stepwise[group] = StepTrigger(member, group)

    @property
    def sees_every_step(self) -> bool:
        """Whether any event can fire in a step that no stop and no simple bound gives away."""
        are_bounded = all(trigger.is_boundable for trigger in self.roots.values())
        return bool(self._stepwise or self.agenda) or not are_bounded or self._switches is not None

    def next_stop(self, s: ir.Node, stop: ir.Node) -> ir.Node:
        """The first time of an event after the offset `s`, if that is before `stop`."""
        nearest = ir.variable(stop)
        for group in each(self.timed):
            due, stop = self.timed[group].timeline.next.get(), nearest.get()
            nearest.set(ir.minimum(ir.select(due > s, due, stop), stop))
        return nearest.get()

    def begin(self) -> None:
        """Fire what is timed for the start."""
        member, still = self._member, self._tangents.still
        instant = Instant(still)
        early = [*self.timed]
        if self.agenda:
            self.agenda.begin()
            instant.note_cause(self._tangents.shifts_of_span("t0"))
            early += [self.agenda.group] * bool(self.timed or self.agenda.fires_at_start)
        for group in each(x for x in self.roots if _can_be_kicked(x, early)):
            value, _ = self.roots[group].evaluate(member.t, member.z.get())
            instant.admit(group, ir.FALSE, still, value)
        if early:
            self._fire_all(instant)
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
            return whole, Roots(ir.FALSE)
        scans: dict[Group, Kept] = {}
        never = member.zero + math.inf

        def where(group: Group, scan: Callable[[], tuple[Crossing, ir.Node]]) -> ir.Node:
            crossing, status = scan()
            scans[group] = group.keep(*crossing, status)
            return _theta_of(crossing)

        firsts = [
            group.combined(Op.MIN, never, partial(where, group, x.scanning(attempt, interpolant())))
            for group, x in self.roots.items()
        ]
        first = reduce(ir.minimum, firsts) if firsts else never
        switch = self._switches.scan(attempt, interpolant()) if self._switches else None
        cut = first
        if switch is not None:
            cut = ir.minimum(ir.select(switch.found, switch.near, math.inf), first)
        theta = ir.minimum(cut, 1)
        offset = attempt.offset(theta)
        slack = 4 * member.clock.slack(offset)
        apart = attempt.sharpened(slack)

        def is_first(at: ir.Node) -> ir.Node:
            return (at - theta) * attempt.size <= apart

        offset = ir.select(attempt.end - offset <= slack, attempt.end, offset)
        is_early, is_at_switch, z = first <= 1, ir.FALSE, VectorVariable(step.z)
        if switch is not None:
            # Where an event and a switch coincide, the event comes first.
            is_early = is_first(first) if firsts else ir.FALSE
            is_at_switch = switch.found & ~is_early
        with ir.when(cut <= 1):
            z.set(interpolant().at(theta))
        advance = Advance(
            attempt, theta, offset, slack, z.get(), interpolant, partial(self._confine, attempt)
        )
        return advance, Roots(
            is_early, scans, lambda x: is_first(_theta_of(x)), switch, is_at_switch
        )

    def fire(
        self, advance: Advance, roots: Roots, has_landed: ir.Node, impulse: Impulse | None
    ) -> ir.Node:
        """Cross any switch, apply any impulse, and fire what is due. Give if any may have been."""
        member = self._member
        holding: dict[Group, Kept] = {}

        def holds(group: Group) -> ir.Node:
            holding[group] = group.keep(found := self._stepwise[group].holds())
            return found

        is_due = roots.is_early | roots.is_at_switch | _any(self._stepwise, holds)
        if self.timed:
            is_due = is_due | has_landed
        if impulse:
            is_due = is_due | impulse.is_due
        if self.agenda:
            is_due = is_due | self.agenda.is_due()
            self.agenda.now.set(advance.offset)
            self.agenda.has_fired.set(False)
        with ir.when(is_due):
            instant, can_jump = Instant(self._tangents.still), bool(self._switches or impulse)
            for group in each(self._stepwise):
                instant.admit(group, holding[group]()[0], self._tangents.still)
            arrivals = {
                x: self._arrive(x, advance, roots, instant, can_jump) for x in each(self.roots)
            }
            if self._switches and roots.switch:
                with ir.when(roots.is_at_switch & member.is_sound):
                    instant.note_cause(self._switches.cross(advance, roots.switch))
                    self._look_again(instant)
            if impulse:
                with ir.when(impulse.is_due & member.is_sound):
                    impulse.apply()
                    self._look_again(instant)
            self._fire_all(instant)
            with ir.when(member.running.get()):
                for group in each(self.roots):
                    is_kicked, (fired, before) = (
                        _can_be_kicked(group, self._groups),
                        arrivals[group](),
                    )
                    seen = instant.watched[group].get() if is_kicked else None
                    self.roots[group].resume(
                        advance.attempt, roots.of(group)[0], fired, before, seen
                    )
                if self.roots:
                    self._watch_for_pile(advance, roots)
        with ir.otherwise():
            for group in each(self.roots):
                self.roots[group].carry_on(roots.of(group)[0])
        return is_due

    def fire_at_edge(self, has_stalled: ir.Node) -> None:
        """Fire a terminal event whose root is where the model's domain ends, as no step gets there.

        A tank whose outflow is the root of its level is empty at such an edge.
        """
        member, still = self._member, self._tangents.still
        is_open = ir.variable(has_stalled)
        untimed = (group for group in self._groups if group.kind in ("root", "step"))
        for group in in_order([x for x in untimed if any(spec.terminal for spec in x.specs)]):
            terminals, trigger = [spec.terminal for spec in group.specs], self.roots.get(group)
            with group.where(terminals), ir.when(is_open.get(), ir.Likelihood.RARE):
                is_met = (trigger or self._stepwise[group]).is_all_but_met()
                count = self._records[group].count.get()
                with ir.when(is_met & (count + 1 >= group.constant(terminals, ir.I32))):
                    member.status.set(Status.SUCCESS)
                    self._fire_one(group, trigger.arrive(ir.TRUE) if trigger else still)
                    is_open.set(False)

    def finish(self) -> None:
        for group in each(self._groups):
            self._records[group].finish()

    def _confine(self, attempt: Attempt, theta: ir.Node, z: Vector) -> Vector:
        for trigger in self.roots.values():
            z = trigger.confine(attempt.step, self._member.clock.time(attempt.offset(theta)), z)
        return z

    def _look_again(self, instant: Instant) -> None:
        for group in each(self.roots):
            instant.look(group, self.roots[group], is_kick=False)
        for group in each(self._stepwise):
            instant.is_pending[group].set(self._stepwise[group].holds())

    def _arrive(
        self, group: Group, advance: Advance, roots: Roots, instant: Instant, can_jump: bool
    ) -> Kept:
        """Admit a root event to the instant. Keep whether it fires, and its condition till then."""
        member, trigger, (crossing, status) = self._member, self.roots[group], roots.of(group)
        is_first = roots.is_first(crossing)
        member.fail_if(crossing.stopped & is_first, status)
        before, _ = trigger.evaluate(member.t, member.z.get())
        # Rounding can carry a condition over a root that its own scan put later.
        is_over = (crossing.since <= advance.theta) & (crossing.side * before <= 0)
        fires = crossing.found & (is_first | is_over)
        is_watched = can_jump or _can_be_kicked(group, self._groups)
        shifts = trigger.arrive(fires)
        instant.admit(group, fires, shifts, trigger.off_surface(before) if is_watched else None)
        return group.keep(fires, before)

    def _fire_all(self, instant: Instant) -> None:
        """Fire the events in their order, and then those that their affects have set off."""
        member = self._member
        kicked = [group for group in instant.watched if _can_be_kicked(group, self._groups)]
        due = [x for x in self._groups if x in self.timed or x in instant.is_pending]
        again = ir.variable(ir.TRUE)
        agenda = self.agenda
        with ir.repeat_while(again, trips=1) if kicked or (agenda and due) else nullcontext():
            if agenda:
                agenda.run(instant, partial(self._fire_one, agenda.group))
            for group in only_those(due, partial(self._is_due, instant)):
                if group in self.timed:
                    self._fire_timed(group, instant)
                else:
                    with ir.when(instant.is_pending[group].get() & member.is_sound):
                        self._fire_one(group, instant.take(group), instant=instant)
            found = _any(kicked, lambda x: instant.look(x, self.roots[x], is_kick=True))
            found = found | agenda.has_turned() if agenda and due else found
            again.set(found & member.is_sound)

    def _watch_for_pile(self, advance: Advance, roots: Roots) -> None:
        is_close = roots.is_early & (
            advance.offset - advance.attempt.begin <= _PILE_SLACKS * advance.slack
        )
        self._pile.set(ir.select(is_close, self._pile.get() + 1, 0))
        self._member.fail_if(self._pile.get() >= _MOST_IN_A_PILE, Status.ZENO)

    def _is_due(self, instant: Instant, group: Group) -> ir.Node:
        if group not in self.timed:
            return instant.is_pending[group].get()
        s = self._member.s.get()
        return self.timed[group].timeline.next.get() <= s + self._member.clock.slack(s)

    def _fire_timed(self, group: Group, instant: Instant) -> None:
        member, trigger, clock = self._member, self.timed[group], self._member.clock

        def fire() -> None:
            with ir.when(member.is_sound):
                self._fire_one(group, trigger.shifts(), trigger.value(), instant)

        s = member.s.get()
        trigger.timeline.consume(s + clock.slack(s), fire, inclusive=True)

    def _fire_one(
        self,
        group: Group,
        shifts: Shifts,
        value: Sequence[Vector] = (),
        instant: Instant | None = None,
    ) -> None:
        member, count = self._member, self._records[group].count.get()
        self._records[group].add(shifts)
        if any(affects := [spec.affect for spec in group.specs]):
            with group.where(affects):
                self._reset(self._affect(group), shifts, value)
                if instant is not None:
                    instant.note_cause(shifts)
        if any(terminals := [spec.terminal for spec in group.specs]):
            with group.where(terminals), ir.when(count + 1 >= group.constant(terminals, ir.I32)):
                member.end(Status.TERMINATED)
                self._tangents.note_termination(shifts)

    def _reset(self, affect: Model, shifts: Shifts, value: Sequence[Vector]) -> None:
        member = self._member
        for observer in self._observers:
            observer.before_jump(shifts)
        z, failed = self._tangents.through_affect(affect, shifts, value)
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


def _theta_of(crossing: Crossing) -> ir.Node:
    return ir.select(crossing.found | crossing.stopped, crossing.near, math.inf)


def _any(groups: Iterable[Group], test: Callable[[Group], ir.Node]) -> ir.Node:
    """Whether the test holds for any of their events. It is made for all."""
    found = [group.combined(Op.OR, ir.FALSE, partial(test, group)) for group in groups]
    return reduce(ir.Node.__or__, found, ir.FALSE)


def _can_be_kicked(group: Group, by: Iterable[Group]) -> bool:
    """Whether an event of these may carry a condition across zero. A group's events agree in it."""
    own = group.specs[0]
    return own.on_jump and any(x.affect for other in by for x in other.specs if x is not own)
