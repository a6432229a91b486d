"""The firings that have been set off, and have not happened yet."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager

from ... import ir
from ..sensitivities.tangents import Shifts
from ..vectors import Index, Vector, indices

# The first numbers of a slot. Then come the shifts of its time, and its value with its tangents.
_DUE, _SERIAL, _SHIFTS = range(3)


class Pending:
    """They fill the first of `room` slots, in no order. Declared in the kernel's `start`."""

    def __init__(self, real: ir.Type, room: int, directions: int, items: int) -> None:
        self._real, self._room, self._directions, self._items = real, room, directions, items
        self._stride = _SHIFTS + directions + items * (1 + directions)
        self._events, self._numbers = ir.array(ir.I32, room), ir.array(real, room * self._stride)
        self._count, self._added = ir.variable(0, ir.I32), ir.variable(0, ir.I32)

    @property
    def is_full(self) -> ir.Node:
        return self._count.get() >= self._room

    def slots(self) -> AbstractContextManager[ir.Node]:
        """A loop over those that are filled."""
        return ir.loop(0, self._count.get(), trips=1)

    def event(self, slot: ir.Node) -> ir.Node:
        return self._events[slot]

    def due(self, slot: ir.Node) -> ir.Node:
        return self._numbers[slot * self._stride + _DUE]

    def serial(self, slot: ir.Node) -> ir.Node:
        """It is less for a firing that was set off earlier."""
        return self._numbers[slot * self._stride + _SERIAL]

    def earliest(self) -> ir.Node:
        found = ir.variable(math.inf, self._real)
        with self.slots() as slot:
            found.set(ir.minimum(self.due(slot), found.get()))
        return found.get()

    def add(self, event: Index, due: ir.Node, shifts: Shifts, value: Sequence[Vector]) -> None:
        slot = ir.minimum(self._count.get(), self._room - 1)
        serial = ir.select(slot > 0, self._added.get(), 0)
        self._events[slot], first = event, slot * self._stride
        for k, number in enumerate([due, ir.cast(serial, self._real), *shifts]):
            self._numbers[first + k] = number
        for k, vector in enumerate(value):
            vector.store(self._numbers, first + (_SHIFTS + self._directions + k * self._items))
        self._count.set(slot + 1)
        self._added.set(serial + 1)

    def take(self, slot: ir.Node) -> tuple[Shifts, list[Vector]]:
        """Remove a firing, and give how its time moves, and its value with its tangents."""
        first, size = slot * self._stride + _SHIFTS, self._stride - _SHIFTS
        row = Vector(size, self._real, lambda i: self._numbers[first + i]).computed()
        self._remove(slot)
        value = row[self._directions :].split(self._items) if self._items else []
        return Shifts(row[: self._directions]), value

    def cancel(self, event: Index) -> None:
        last = self._count.get() - 1
        with self.slots() as k:
            slot = ir.maximum(last - k, 0)
            with ir.when(ir.equal(self._events[slot], event)):
                self._remove(slot)

    def _remove(self, slot: ir.Node) -> None:
        last = ir.maximum(self._count.get() - 1, 0)
        self._events[slot] = self._events[last]
        for k in indices(self._stride):
            self._numbers[slot * self._stride + k] = self._numbers[last * self._stride + k]
        self._count.set(last)
