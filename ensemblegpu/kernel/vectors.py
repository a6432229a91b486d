"""State vectors that unroll to scalars when they are short, and loop over arrays when long.

A run-time index would force a short vector out of a GPU's registers, and unrolling a long one would
take seconds to compile. Code written against `Vector` serves both.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, overload

from .. import ir
from ..ir import Op

# Past this length the stages of a step outgrow a GPU thread's 255 registers in any case.
LONGEST_UNROLLED = 24

Index: TypeAlias = "int | ir.Node"


def indices(size: int) -> Iterator[Index]:
    """`for i in indices(n)` emits its body n times, or once inside a loop if n is large."""
    if size <= LONGEST_UNROLLED:
        yield from range(size)
    else:
        with ir.loop(0, size) as index:
            yield index


class Vector:
    """A formula for each item. Arithmetic is lazy, so a whole expression becomes one loop.

    Call `computed` on a vector that is used more than once.

    Attributes:
        is_looped: Its items are reached by a run-time index, in a loop.
    """

    def __init__(
        self,
        size: int,
        type: ir.Type,
        item: Callable[[Any], ir.Node],
        memory: ir.Memory | None = None,
        *,
        is_indexable: bool = True,
    ) -> None:
        self.size = size
        self.is_looped = is_indexable and size > LONGEST_UNROLLED
        self.type = type
        self._item = item
        self._memory = memory

    @staticmethod
    def of(items: Iterable[ir.Node]) -> Vector:
        nodes = tuple(items)
        if len(nodes) <= LONGEST_UNROLLED:
            return Vector(len(nodes), nodes[0].type, nodes.__getitem__)
        memory = ir.array(nodes[0].type, len(nodes))
        for i, node in enumerate(nodes):
            memory[i] = node
        return Vector.viewing(memory)

    @staticmethod
    def unrolled(items: Sequence[ir.Node], type: ir.Type) -> Vector:
        """Scalars that stay so however many they are, which keeps their sparsity in sight."""
        return Vector(len(items), type, items.__getitem__, is_indexable=False)

    @staticmethod
    def viewing(memory: ir.Memory) -> Vector:
        return Vector(memory.size, memory.type, memory.__getitem__, memory)

    @staticmethod
    def filled(size: int, value: ir.Node) -> Vector:
        return Vector(size, value.type, lambda _: value)

    @staticmethod
    def joined(parts: Sequence[Vector]) -> Vector:
        size = sum(part.size for part in parts)
        if len(parts) == 1:
            return parts[0].computed()
        if size <= LONGEST_UNROLLED:
            return Vector.of(item for part in parts for item in part)
        memory, offset = ir.array(parts[0].type, size), 0
        for part in parts:
            part.store(memory, offset)
            offset += part.size
        return Vector.viewing(memory)

    @overload
    def __getitem__(self, index: Index) -> ir.Node: ...
    @overload
    def __getitem__(self, index: slice) -> Vector: ...
    def __getitem__(self, index: Index | slice) -> ir.Node | Vector:
        """An item or a contiguous part. Only a looped vector takes a run-time index."""
        if not isinstance(index, slice):
            return self._item(index)
        first, stop, _ = index.indices(self.size)
        if stop - first == self.size:
            return self
        return Vector(
            stop - first, self.type, lambda i: self._item(i + first), is_indexable=self.is_looped
        )

    def __iter__(self) -> Iterator[ir.Node]:
        return map(self._item, range(self.size))

    def split(self, size: int) -> list[Vector]:
        return [self[first : first + size] for first in range(0, self.size, size)]

    def map(self, formula: Callable[..., ir.Node], *others: Vector) -> Vector:
        vectors = (self, *others)
        is_indexable = all(v.is_looped for v in vectors)
        return Vector(
            self.size,
            self.type,
            lambda i: formula(*(v[i] for v in vectors)),
            is_indexable=is_indexable,
        )

    def __add__(self, other: Vector) -> Vector:
        return self.map(ir.Node.__add__, other)

    def __sub__(self, other: Vector) -> Vector:
        return self.map(ir.Node.__sub__, other)

    def __mul__(self, factor: ir.Operand) -> Vector:
        return self.map(lambda x: x * factor)

    def plus(self, factor: ir.Operand, other: Vector) -> Vector:
        """`self + factor * other`, rounded once, and so alike wherever it is emitted."""
        return self.map(lambda x, y: ir.op(Op.FMA, factor, y, x), other)

    def computed(self) -> Vector:
        if not self.is_looped:
            return Vector.of(self)
        return Vector.viewing(self.in_memory())

    def in_memory(self) -> ir.Memory:
        """An array of the items, which the caller must not change."""
        return self.copied() if self._memory is None else self._memory

    def copied(self) -> ir.Memory:
        """A new array of the items."""
        memory = ir.array(self.type, self.size)
        self.store(memory)
        return memory

    def store(self, memory: ir.Memory, offset: Index = 0) -> None:
        for i in self._indices():
            memory[offset_by(offset, i)] = self[i]

    def reduce(self, combine: Callable[[ir.Node, ir.Node], ir.Node], first: ir.Node) -> ir.Node:
        total = ir.variable(first)
        for i in self._indices():
            total.set(combine(total.get(), self[i]))
        return total.get()

    def _indices(self) -> Iterable[Index]:
        return indices(self.size) if self.is_looped else range(self.size)

    def sum_of_squares(self) -> ir.Node:
        return self[1:].reduce(lambda total, x: ir.op(Op.FMA, x, x, total), self[0] * self[0])

    def is_finite(self) -> ir.Node:
        # Zero times an item is NaN exactly if the item is not finite.
        zero = ir.const(0, self.type)
        return ir.equal(self.reduce(lambda total, x: ir.op(Op.FMA, x, zero, total), zero), 0)


def offset_by(offset: Index, index: Index) -> Index:
    """The sum of two indices, in the type of the first."""
    if isinstance(offset, ir.Node) and isinstance(index, ir.Node):
        index = ir.cast(index, offset.type)
    return offset + index


def weighted_sum(
    weights: Iterable[Any], vectors: Iterable[Vector], start: Vector | None = None
) -> Vector:
    """`start + sum(weight * vector)`, skipping the weights that are the number zero."""
    total, vector = start, None
    for weight, vector in zip(weights, vectors, strict=False):
        if isinstance(weight, ir.Node) or weight != 0:
            total = vector * weight if total is None else total.plus(weight, vector)
    if total is None:
        assert vector is not None
        return Vector.filled(vector.size, ir.const(0, vector.type))
    return total


class VectorVariable:
    """A mutable vector."""

    def __init__(self, first: Vector) -> None:
        is_long = first.size > LONGEST_UNROLLED
        self._variables = [] if is_long else [ir.variable(item) for item in first]
        self._memory = first.copied() if is_long else None

    def get(self) -> Vector:
        """The items, valid only until the next `set`."""
        if self._memory is not None:
            return Vector.viewing(self._memory)
        return Vector.of(variable.get() for variable in self._variables)

    def set(self, value: Vector, offset: int = 0) -> None:
        """Replace the items from `offset` on. An item of `value` may read its own old self."""
        if self._memory is not None:
            value.store(self._memory, offset)
        else:
            for variable, item in zip(self._variables[offset:], list(value), strict=False):
                variable.set(item)

    def put(self, index: Index, value: ir.Node) -> None:
        """Replace one item. Only a long vector takes a run-time index."""
        if self._memory is not None:
            self._memory[index] = value
        else:
            assert isinstance(index, int)
            self._variables[index].set(value)
