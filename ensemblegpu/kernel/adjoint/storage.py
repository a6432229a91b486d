"""What the adjoint keeps: copies of the driver's state, and the gradient."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

from ... import ir
from ...ir.autodiff.activity import plus
from ...ir.core.launch import MEMBER_COUNT
from ..vectors import Index, indices, offset_by

# A variable or a local array.
Holder = Any

# More sums than this would not stay in registers anyway.
_MOST_VARIABLES = 32


class Limits(NamedTuple):
    """What the device can bear.

    Attributes:
        inlined: Instructions in all the stages' copies of the model, before it is called instead.
        local_array: The most items of the gradient to sum in a local array.
        local_tape: The length of a tape in local arrays. With None it is in scratch buffers.
    """

    inlined: int
    local_array: float
    local_tape: int | None


def contents(holder: Holder) -> ir.Node:
    """What stands for it as an operand."""
    return holder if isinstance(holder, ir.Memory) else holder.get()


def blank(like: ir.Node) -> Holder:
    """A new holder of the same kind. If it is an array, its items are unset."""
    if isinstance(like, ir.Memory):
        return ir.array(like.type, like.size)
    return ir.variable(0, like.type)


class Shelf:
    """Numbered copies of some holders, in a memory for each type.

    Args:
        slots: How many copies there are, in local arrays. With None they are in scratch buffers,
            member-minor, and the launch decides.

    Attributes:
        widths: For each scratch buffer, its type and its items in one copy.
    """

    def __init__(self, name: str, holders: Sequence[Holder], slots: int | None = None) -> None:
        self._is_local = slots is not None
        self._widths: Counter[ir.Type] = Counter()
        self._places = []
        for holder in holders:
            stored = ir.I32 if holder.type is ir.BOOL else holder.type
            self._places.append((stored, self._widths[stored]))
            self._widths[stored] += holder.size if isinstance(holder, ir.Memory) else 1
        self._memory: dict[ir.Type, ir.Memory] = {}
        self.widths: dict[str, tuple[ir.Type, int]] = {}
        for stored, width in self._widths.items():
            if slots is None:
                self._memory[stored] = ir.buffer(f"{name}_{stored.value}", stored, writable=True)
                self.widths[self._memory[stored].attr] = stored, width
            else:
                self._memory[stored] = ir.array(stored, slots * width)

    def save(self, slot: ir.Node, holders: Sequence[Holder]) -> None:
        for holder, i, memory, index in self._items(slot, holders):
            memory[index] = ir.cast(holder.get() if i is None else holder[i], memory.type)

    def restore(self, slot: ir.Node, holders: Sequence[Holder]) -> None:
        for holder, i, memory, index in self._items(slot, holders):
            value = ir.unequal(memory[index], 0) if holder.type is ir.BOOL else memory[index]
            if i is None:
                holder.set(value)
            else:
                holder[i] = value

    def _items(
        self, slot: ir.Node, holders: Sequence[Holder]
    ) -> Iterator[tuple[Holder, Index | None, ir.Memory, ir.Node]]:
        for holder, (stored, first) in zip(holders, self._places, strict=True):
            for i in indices(holder.size) if isinstance(holder, ir.Memory) else [None]:
                index = slot * self._widths[stored] + (first if i is None else first + i)
                if not self._is_local:
                    index = ir.cast(index, ir.I64) * MEMBER_COUNT + ir.MEMBER
                yield holder, i, self._memory[stored], index


class Gradient:
    """A member's sums, which end in its row of the output `gradient`. Declared in `start`.

    Attributes:
        holders: Where they are meanwhile: variables, an array, or nothing but that row itself.
    """

    def __init__(self, real: ir.Type, size: int, *, is_indexed: bool, limits: Limits) -> None:
        self._size = size
        self._output = ir.buffer("gradient", real, writable=True)
        self.holders: list[Holder] = []
        self._in_variables = size <= _MOST_VARIABLES and not is_indexed
        if self._in_variables:
            self.holders = [ir.variable(0, real) for _ in range(size)]
            return
        if size <= limits.local_array:
            self.holders = [ir.array(real, size)]
        for column in indices(size):
            memory, index = self._place(column)
            memory[index] = 0

    def held_in(self, holders: Sequence[Holder]) -> Gradient:
        """The same sums, inside a function that has been given their holders."""
        inner = copy(self)
        inner.holders = list(holders)
        return inner

    def add(self, probe: ir.Memory, column: ir.Node, value: ir.Node) -> None:
        if self._in_variables:
            self.holders[column.attr].set(plus(self.holders[column.attr].get(), value))
        else:
            ir.add_at(*self._place(column), value)

    def write(self, is_known: ir.Node) -> ir.Node:
        """Gives whether the sums are finite."""
        is_finite = ir.variable(ir.TRUE)

        def write(column: Index, total: ir.Node) -> None:
            self._output[self._in_row(column)] = ir.select(is_known, total, math.nan)
            is_finite.set(is_finite.get() & ir.is_finite(total))

        for number, variable in enumerate(self.holders if self._in_variables else ()):
            write(number, variable.get())
        for column in () if self._in_variables else indices(self._size):
            memory, index = self._place(column)
            write(column, memory[index])
        return is_finite.get()

    def _place(self, column: Any) -> tuple[ir.Memory, Any]:
        return (self.holders[0], column) if self.holders else (self._output, self._in_row(column))

    def _in_row(self, column: Index) -> Index:
        return offset_by(ir.MEMBER * self._size, column)
