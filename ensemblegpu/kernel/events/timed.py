"""Events that fire at given times."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ..member import Member
from ..model.model import Model
from ..schedule import Schedule
from ..vectors import Index, offset_by
from .group import Group
from .merging import Merged


class TimeTrigger(Schedule):
    """The schedules of a group's events.

    If there are several, their given times lie end to end, and `times{name}_starts` says where
    each event's begin and the last end.
    """

    def __init__(self, member: Member, group: Group) -> None:
        self._group, clock = group, member.clock
        assert group.specs[0].schedule is not None
        super().__init__(member, f"times{group.name}", group.specs[0].schedule)
        self.timeline.consume(clock.start - clock.slack(clock.start))

    def _model_of_times(self) -> tuple[Model, Sequence[ir.Node]] | None:
        if not any(models := [spec.times for spec in self._group.specs]):
            return None
        merged = Merged(self._group, models, math.inf, takes_state=False)
        return merged.model, merged.operands

    def _array(self, type: ir.Type, size: int) -> ir.Memory:
        return self._group.array(type, size)

    def _variable(self, first: ir.Node) -> ir.Variable:
        return self._group.variable(first)

    def _own(self, index: Index) -> Index:
        return offset_by(self._group.place * self._size, index)

    def _span(self, item: int) -> ir.Node:
        if not self._group.is_looped:
            return super()._span(item)
        starts, place = ir.buffer(f"{self._name}_starts", ir.I32), self._group.place
        return starts[place + 1] - starts[place] if item == 1 else starts[place]
