"""Events that fire at given times."""

from __future__ import annotations

import math

from ... import ir
from ...status import Status
from ..clock import Time, Timeline
from ..member import Member
from ..sensitivities.tangents import Shifts, Tangents
from ..vectors import Index, Vector, offset_by
from .group import Group
from .merging import Merged


class TimeTrigger:
    """Goes through the times of a group's events. Declared in the kernel's `start`.

    Times that are not computed lie in the buffer `times{name}`, each event's in rising order, and
    `times{name}_starts` says where each event's begin and the last end.
    """

    def __init__(self, member: Member, tangents: Tangents, group: Group) -> None:
        self._member, self._tangents, self._group = member, tangents, group
        self._times = None
        clock, models = member.clock, [spec.times for spec in group.specs]
        if any(models):
            merged = self._times = Merged(group, models, math.inf, takes_state=False)
            times, failed = merged.model(*merged.operands)
            member.fail_if(failed, Status.MODEL_ERROR)
            self._sorted, self._order = (group.array(x, times.size) for x in (times.type, ir.I32))
            member.fail_if(self._sort(times), Status.NOT_FINITE)
        self.timeline = Timeline(clock, self._count, self._time_at, group.variable)
        self.timeline.consume(clock.start - clock.slack(clock.start))

    def shifts(self) -> Shifts:
        """How the time under the cursor moves with the inputs."""
        if self._times is None:
            return self._tangents.still
        return self._tangents.shifts_of_time(
            self._times.model,
            self._times.operands,
            lambda: self._order[self._own(self.timeline.index)],
        )

    def _count(self) -> ir.Node:
        group = self._group
        if self._times:
            return group.constant((spec.times.size for spec in group.specs if spec.times), ir.I32)
        if not group.is_looped:
            return ir.argument(f"times{group.name}_count", ir.I32)
        return self._start(group.place + 1) - self._start(group.place)

    def _time_at(self, index: ir.Node) -> Time:
        if self._times:
            return [self._sorted[self._own(index)]]
        if self._group.is_looped:
            index = index + self._start(self._group.place)
        # The last of no times has the index -1.
        return self._member.clock.read(f"times{self._group.name}", ir.maximum(index, 0))

    def _start(self, place: Index) -> ir.Node:
        return ir.buffer(f"times{self._group.name}_starts", ir.I32)[place]

    def _own(self, index: ir.Node) -> Index:
        """Where one of the event's computed times is among those of the group."""
        return offset_by(self._group.place * (self._sorted.size // self._group.size), index)

    def _sort(self, times: Vector) -> ir.Node:
        """Store the times in rising order, and where each was. Give whether any is NaN."""
        given, has_nan = times.copied(), ir.variable(ir.FALSE)
        with ir.loop(0, times.size) as i:
            has_nan.set(has_nan.get() | ir.unequal(given[i], given[i]))
            given[i] = ir.minimum(given[i], math.inf)
        with ir.loop(0, times.size) as i:
            time, rank = given[i], ir.variable(0, ir.I32)
            with ir.loop(0, times.size) as j:
                other = given[j]
                comes_first = (other < time) | (ir.equal(other, time) & (j < i))
                rank.set(rank.get() + ir.cast(comes_first, ir.I32))
            self._sorted[self._own(rank.get())] = time
            self._order[self._own(rank.get())] = i
        return has_nan.get()
