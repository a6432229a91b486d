"""A member's way through a schedule: its times in the order of the solve, and their values."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import ir
from ..status import Status
from .clock import Time, Timeline
from .member import Member
from .model.model import Model
from .sensitivities.tangents import Shifts
from .spec import ScheduleSpec
from .vectors import Index, Vector


class Schedule:
    """Declared in the kernel's `start`.

    What is given at launch lies in buffers: `{name}` has the times, in rising order, and
    `{name}_places` where each was in the user's order, which is that of `{name}_values`. There are
    `{name}_count`. If they differ by row, the rows lie end to end, and a member's input
    `{name}_span` has where its times begin, their count, and where its values begin.

    Attributes:
        computed: Times that a model gives, in its order.
    """

    def __init__(self, member: Member, name: str, spec: ScheduleSpec) -> None:
        self._member, self._name, self._spec = member, name, spec
        self._shifts: Sequence[ir.Memory | None] = [None] * len(member.system.directions)
        self.computed: Vector | None = None
        if found := self._model_of_times():
            self.computed, self._shifts = self._compute(*found)
            self._sort(self.computed)
        elif spec.by_row:
            member.fail_if(self._span(1) < 0, Status.NOT_FINITE)
        if spec.values:
            values, tangents = self._compute(spec.values)
            self._values = [values.copied(), *tangents]
        self.timeline = Timeline(member.clock, self._count, self._time_at, self._variable)

    @property
    def time(self) -> ir.Node:
        """The one under the cursor, as are the rest."""
        return self._time_at(self.timeline.index)[0]

    @property
    def place(self) -> ir.Node:
        index = ir.maximum(self.timeline.index, 0)
        if self.computed is not None:
            return self._places[self._own(index)]
        return ir.buffer(f"{self._name}_places", ir.I32)[self._span(0) + index]

    def shifts(self) -> Shifts:
        """How the time moves with the inputs."""
        zero = self._member.zero
        return Shifts(zero if x is None else x[self._own(self.place)] for x in self._shifts)

    def value(self) -> list[Vector]:
        """The value and its tangents, or nothing if there are no values."""
        items, zero = self._spec.items, self._member.zero
        if not items:
            return []
        first, sources = self.place * items, [None] * len(self._shifts)
        if self._spec.values is None:
            first = first + self._span(2) * items
        held = (
            self._values
            if self._spec.values
            else [ir.buffer(f"{self._name}_values", zero.type), *sources]
        )

        def read(memory: ir.Memory | None) -> Vector:
            if memory is None:
                return Vector.filled(items, zero)
            return Vector(items, zero.type, lambda i: memory[first + i]).computed()

        return list(map(read, held))

    def _model_of_times(self) -> tuple[Model, Sequence[ir.Node]] | None:
        return (self._spec.times, ()) if self._spec.times else None

    def _array(self, type: ir.Type, size: int) -> ir.Memory:
        return ir.array(type, size)

    def _variable(self, first: ir.Node) -> ir.Variable:
        return ir.variable(first)

    def _own(self, index: Index) -> Index:
        """Where an item is in an `_array`."""
        return index

    def _span(self, item: int) -> ir.Node:
        if self._spec.by_row:
            return ir.buffer(f"{self._name}_span", ir.I32)[item]
        return ir.argument(f"{self._name}_count", ir.I32) if item == 1 else ir.const(0, ir.I32)

    def _count(self) -> ir.Node:
        if self.computed is not None:
            return self._coming.get()
        return ir.maximum(self._span(1), 0) if self._spec.by_row else self._span(1)

    def _time_at(self, index: ir.Node) -> Time:
        index = ir.maximum(index, 0)  # The last of no times has the index -1.
        if self.computed is not None:
            return [self._sorted[self._own(index)]]
        return self._member.clock.read(self._name, self._span(0) + index)

    def _compute(
        self, model: Model, operands: Sequence[ir.Node] = ()
    ) -> tuple[Vector, list[ir.Memory | None]]:
        """Its values, and those of their tangents that are not zero."""
        directions = self._member.system.directions
        seeds = [[None] * len(operands)] * len(directions)
        (values, failed), tangents = model.push(directions, operands, seeds)
        self._member.fail_if(failed, Status.MODEL_ERROR)
        self._size = values.size

        def kept(tangent: Vector) -> ir.Memory | None:
            known = map(ir.table_of, tangent.pieces())
            if not any(each is None or each.compact.any() for each in known):
                return None
            tangent.store(memory := self._array(tangent.type, tangent.size), self._own(0))
            return memory

        return values, list(map(kept, tangents))

    def _sort(self, times: Vector) -> None:
        """By insertion, which costs little if they come in order. Infinite ones never come."""
        given, has_nan = times.map(ir.without_derivative).copied(), ir.variable(ir.FALSE)
        rising = self._sorted = self._array(times.type, times.size)
        places = self._places = self._array(ir.I32, times.size)
        count, own = ir.variable(0, ir.I32), self._own
        with ir.loop(0, times.size) as i:
            rising[own(i)], places[own(i)] = math.inf, 0
        with ir.loop(0, times.size) as i:
            time = given[i]
            has_nan.set(has_nan.get() | ir.unequal(time, time))
            with ir.when(time < math.inf):
                slot = ir.variable(count.get())

                def is_after() -> ir.Node:
                    return (slot.get() > 0) & (rising[own(ir.maximum(slot.get() - 1, 0))] > time)

                more = ir.variable(is_after())
                with ir.repeat_while(more, trips=1):
                    here, before = own(slot.get()), own(ir.maximum(slot.get() - 1, 0))
                    rising[here], places[here] = rising[before], places[before]
                    slot.set(slot.get() - 1)
                    more.set(is_after())
                rising[own(slot.get())], places[own(slot.get())] = time, i
                count.set(count.get() + 1)
        self._coming = self._variable(count.get())
        self._member.fail_if(has_nan.get(), Status.NOT_FINITE)
