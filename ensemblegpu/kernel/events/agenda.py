"""Triggered events: the firings that their conditions have set off, and the order of those.

The comparisons in a condition are switches, so a step ends where it turns. The rules are those of
SBML Level 3, section 4.12.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

from ... import ir
from ...status import Status
from ..member import Member
from ..model.model import Evaluation, Model
from ..sensitivities.tangents import Shifts, Tangents
from ..steppers.noise import exponential
from ..vectors import Vector, indices
from .group import Group, each
from .instant import Instant
from .merging import Merged
from .pending import Pending

# Times that are sums of a delay and a located root are one moment if they agree to so many slacks.
_SAME_TIME = 8
# Events that set each other off so often in one instant are taken never to end.
_LONGEST_CASCADE = 2**16
# Firings pile up if their gaps have shrunk so often in a row, to this share. Soon after, rounding
# would keep the condition from turning false, and a bouncing ball would sink through its floor.
_SHRINKINGS, _SHRUNK = 8, {ir.F32: 1e-3, ir.F64: 1e-6}
# Keeps the lots from the member's other random numbers.
_STREAM = 2**19 - 1

# Fires the group's present event, given how its time moves, and its value with its tangents.
Fire = Callable[[Shifts, Sequence[Vector]], None]


class Agenda:
    """All the triggered events, which are one group. Declared in the kernel's `start`.

    Attributes:
        now: The offset from which delays count. The member may be a few ulp beyond it.
        has_fired: Set by each firing.
    """

    def __init__(self, member: Member, tangents: Tangents, group: Group) -> None:
        self._member, self._tangents, self.group = member, tangents, group
        self._specs = specs = [spec.trigger for spec in group.specs if spec.trigger]
        self._conditions = _joined([spec.condition for spec in group.specs if spec.condition])
        self._delay = self._merged([x.delay for x in specs], 0)
        self._value = self._merged([x.values for x in specs], 0)
        self._priority = self._merged([x.priority for x in specs], -math.inf)
        self._draws_lots = sum(x.priority is not None for x in specs) > 1
        self._pending = Pending(
            member.clock.real,
            sum(x.room for x in specs),
            len(tangents.still),
            self._value.size if self._value else 0,
        )
        self._held = ir.array(member.clock.real, group.size)
        self._earliest = ir.variable(member.zero + math.inf)
        self._last, self._shrinkings = ir.variable(member.s.get()), ir.variable(0, ir.I32)
        self._gap, self._widest = ir.variable(member.zero), ir.variable(member.zero)
        self._draws = ir.variable(0, ir.I32)
        self.now, self.has_fired = ir.variable(member.s.get()), ir.variable(ir.FALSE)

    @property
    def fires_at_start(self) -> bool:
        return any(spec.at_start for spec in self._specs)

    def begin(self) -> None:
        """A condition that holds at the start has not turned true, unless its event says so."""
        holds = self._evaluate().in_memory()
        for group in each([self.group]):
            at_start = group.constant((x.at_start for x in self._specs), ir.BOOL)
            self._held[group.place] = ir.select(at_start, 0, holds[group.place])

    def is_due(self) -> ir.Node:
        return self.has_turned() | (self._earliest.get() <= self._horizon)

    def has_turned(self, t: ir.Node | None = None) -> ir.Node:
        """Whether any condition has changed since it was last looked at."""
        holds, found = self._evaluate(t), ir.variable(ir.FALSE)
        for k in indices(holds.size):
            found.set(found.get() | ir.unequal(holds[k], self._held[k]))
        return found.get()

    def next_stop(self, stop: ir.Node, may_have_turned: ir.Node | None) -> ir.Node:
        """The time of the next firing, if that is before `stop`.

        Args:
            may_have_turned: A switch in time may have turned a condition. The next step is then
                only a sliver, at whose end that is seen.
        """
        member, clock, first = self._member, self._member.clock, self._earliest.get()
        # A condition that turns at the same moment is then located first, and both fire together.
        due, s = ir.variable(first + clock.slack(first)), member.s.get()
        if may_have_turned is not None:
            with (
                ir.when(may_have_turned),
                ir.when(self.has_turned(member.system.model_time(member.t))),
            ):
                due.set(s + clock.nudge(s))
                if self._tangents.still:  # How the time of that switch moves is no longer known.
                    member.end(Status.NOT_FINITE)
        return ir.select(due.get() < stop - clock.slack(stop), due.get(), stop)

    def run(self, instant: Instant, fire: Fire) -> None:
        """Fire what is due, one at a time, and look at all the conditions after each."""
        member, pending = self._member, self._pending
        again, rounds = ir.variable(member.is_sound), ir.variable(0, ir.I32)
        with ir.repeat_while(again, trips=2):
            self._look(instant.cause)
            is_found, slot = self._choose()
            with ir.when(is_found & member.is_sound):
                self.group.turn_to(pending.event(slot))
                self.now.set(ir.minimum(pending.due(slot), self.now.get()))
                shifts, value = pending.take(slot)
                fire(shifts, value)
                instant.note_cause(shifts)
                self.has_fired.set(True)
                if any(watched := [not spec.allows_zeno for spec in self._specs]):
                    with self.group.where(watched):
                        self._watch_for_pile()
            rounds.set(rounds.get() + 1)
            member.fail_if(rounds.get() > _LONGEST_CASCADE, Status.ZENO)
            again.set(is_found & member.is_sound)
        if self._delay:
            self._earliest.set(pending.earliest())

    def _watch_for_pile(self) -> None:
        member, s = self._member, self._member.s.get()
        with ir.when((gap := s - self._last.get()) > 0):
            has_shrunk = gap < self._gap.get()
            self._shrinkings.set(ir.select(has_shrunk, self._shrinkings.get() + 1, 0))
            self._widest.set(ir.select(has_shrunk, self._widest.get(), gap))
            self._last.set(s)
            self._gap.set(gap)
            is_tiny = gap < _SHRUNK[gap.type] * self._widest.get()
            member.fail_if(is_tiny & (self._shrinkings.get() >= _SHRINKINGS), Status.ZENO)

    @property
    def _horizon(self) -> ir.Node:
        s = self._member.s.get()
        return s + _SAME_TIME * self._member.clock.slack(s)

    def _merged(self, models: Sequence[Model | None], usual: float) -> Model | None:
        return Merged(self.group, models, usual).model if any(models) else None

    def _evaluate(self, t: ir.Node | None = None) -> Vector:
        """1 for each condition that holds, and else 0."""
        member, model = self._member, self._conditions
        modes = []
        if model.context:
            # No step goes beyond the end, to show that `t >= end` has turned true.
            is_at_end = member.s.get() >= member.clock.end
            modes = [model.context.get().map(lambda x: ir.select(is_at_end, math.nan, x))]
        t = member.t if t is None else t
        values, failed = member.system.apply(model.opened, t, member.y, *modes)
        member.fail_if(failed, Status.MODEL_ERROR)
        return values.computed()

    def _look(self, cause: Shifts) -> None:
        """Schedule the events whose conditions have turned true, and cancel what has lapsed."""
        holds, persists = self._evaluate().in_memory(), [x.persistent for x in self._specs]
        for group in each([self.group]):
            now, before = holds[group.place], self._held[group.place]
            self._held[group.place] = now
            with ir.when(now > before):
                self._schedule(cause)
            if not all(persists):
                with ir.when((now < before) & ~group.constant(persists, ir.BOOL)):
                    self._pending.cancel(group.place)

    def _schedule(self, cause: Shifts) -> None:
        member, tangents = self._member, self._tangents
        due, shifts, value = self.now.get(), cause, []
        if self._delay or self._value:
            z = tangents.at_moving_time(cause)
        if self._delay:
            ((delay,), failed), changes = tangents.apply(self._delay, member.t, z, cause)
            member.fail_if(failed | (delay < 0), Status.MODEL_ERROR)
            member.fail_if(ir.unequal(delay, delay), Status.NOT_FINITE)
            pairs, sign = zip(cause, changes, strict=True), member.clock.direction
            due, shifts = due + delay, Shifts(shift + sign * change[0] for shift, change in pairs)
        if self._value:
            (values, failed), changes = tangents.apply(self._value, member.t, z, cause)
            member.fail_if(failed, Status.MODEL_ERROR)
            value = [values, *changes]
        with ir.when(due < math.inf):
            member.fail_if(self._pending.is_full, Status.ZENO)
            with ir.when(member.is_sound):
                self._pending.add(self.group.place, due, shifts, value)

    def _choose(self) -> tuple[ir.Node, ir.Node]:
        """Whether a firing is due, and the slot of the first: by priority, then by lot or age."""
        member, pending, real = self._member, self._pending, self._member.clock.real
        best, horizon = ir.variable(-1, ir.I32), self._horizon
        highest, least = ir.variable(-math.inf, real), ir.variable(math.inf, real)
        with pending.slots() as slot, ir.when(pending.due(slot) <= horizon):
            rank, key = ir.const(-math.inf, real), pending.serial(slot)
            if self._priority:
                self.group.turn_to(pending.event(slot))
                y = member.y.map(ir.without_derivative)
                (rank,), failed = member.system.apply(self._priority, member.t, y)
                member.fail_if(failed, Status.MODEL_ERROR)
                member.fail_if(ir.unequal(rank, rank), Status.NOT_FINITE)
            if self._draws_lots:
                stream = ir.const(_STREAM, ir.U32)
                lot = exponential(real, self._draws.get(), ir.cast(slot, ir.U32), stream)
                key = ir.select(rank > -math.inf, lot, key)
            is_tied = ir.equal(rank, highest.get())
            with ir.when((rank > highest.get()) | (is_tied & (key < least.get()))):
                best.set(slot)
                highest.set(rank)
                least.set(key)
        self._draws.set(self._draws.get() + 1)
        return best.get() >= 0, ir.maximum(best.get(), 0)


def _joined(conditions: Sequence[Model]) -> Model:
    def body(t: ir.Node, y: Vector) -> tuple[list[ir.Node], ir.Node]:
        found: list[Evaluation] = [condition(t, y) for condition in conditions]
        return [x.value for x in found], reduce(operator.or_, (x.failed for x in found))

    return Model.define("conditions", conditions[0].real, [conditions[0].width], body)


def merged_affect(group: Group, states: int) -> Model:
    """That of the group's present event. It takes a value as long as the longest of theirs."""
    affects = [spec.affect for spec in group.specs]
    values = [spec.trigger.values for spec in group.specs if spec.trigger]
    width = states + max((model.size for model in values if model), default=0)
    if width == states or not group.is_looped:
        return Merged(group, affects, None).model

    def padded(model: Model) -> Model:
        return Model.define(
            model.name, model.real, [width], lambda t, x: model(t, x[: model.width])
        )

    merged = Merged(group, [x and padded(x) for x in affects], None)
    return merged.model.mapped(lambda x: x[:states])
