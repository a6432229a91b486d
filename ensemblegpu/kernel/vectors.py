"""Vectors that unroll to scalars when they are short, and are arrays of the IR when long.

A run-time index would force a short vector out of a GPU's registers, and unrolling a long one would
take seconds to compile. Code written against `Vector` serves both.
"""

from __future__ import annotations

import functools
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import accumulate
from typing import Any, TypeAlias, overload

import numpy as np

from .. import ir
from ..ir import Op

# Past this length the stages of a step outgrow a GPU thread's 255 registers in any case.
LONGEST_UNROLLED = 24
# In a kernel that is large anyway, unrolling gains nothing, and costs stack and time to compile.
_LONGEST_IF_SPARING = 10
_longest = ContextVar("longest", default=LONGEST_UNROLLED)
longest_unrolled = _longest.get

Index: TypeAlias = "int | ir.Node"


@contextmanager
def unrolling(*, sparingly: bool) -> Iterator[None]:
    token = _longest.set(_LONGEST_IF_SPARING if sparingly else LONGEST_UNROLLED)
    try:
        yield
    finally:
        _longest.reset(token)


def indices(size: int) -> Iterator[Index]:
    """`for i in indices(n)` emits its body n times, or once inside a loop if n is large."""
    if size <= longest_unrolled():
        yield from range(size)
    else:
        with ir.loop(0, size) as index:
            yield index


class Vector:
    """A formula for each item. Arithmetic is lazy, so a whole expression becomes one loop.

    Call `computed` on a vector that is used more than once.

    Attributes:
        is_looped: Its formula takes a run-time index, or an array of them.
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
        self.is_looped = is_indexable and size > longest_unrolled()
        self.type = type
        self._item = item
        self._memory = memory

    @staticmethod
    def of(pieces: Iterable[ir.Node]) -> Vector:
        """The items of these numbers and arrays."""
        nodes = tuple(pieces)
        return Vector.unrolled(nodes, nodes[0].type).computed()

    @staticmethod
    def unrolled(pieces: Sequence[ir.Node], type: ir.Type) -> Vector:
        """Numbers and arrays that stay so however many they are, which keeps each in sight."""
        if not any(piece.shape for piece in pieces):
            return Vector(len(pieces), type, pieces.__getitem__, is_indexable=False)
        return Chain([_array(x) if x.shape else Vector.filled(1, x) for x in pieces], type)

    @staticmethod
    def viewing(memory: ir.Memory) -> Vector:
        return Vector(memory.size, memory.type, memory.__getitem__, memory)

    @staticmethod
    def filled(size: int, value: ir.Node) -> Vector:
        return Vector(size, value.type, lambda _: value)

    @staticmethod
    def constant(values: np.ndarray, type: ir.Type) -> Vector:
        if len(values) <= longest_unrolled():
            return Vector.unrolled([ir.const(value, type) for value in values], type)
        if (values == values[0]).all():
            return Vector.filled(len(values), ir.const(values[0], type))
        return _array(ir.table(values, type))

    @staticmethod
    def joined(parts: Sequence[Vector]) -> Vector:
        return parts[0].computed() if len(parts) == 1 else Chain(parts, parts[0].type).computed()

    @overload
    def __getitem__(self, index: Index) -> ir.Node: ...
    @overload
    def __getitem__(self, index: slice) -> Vector: ...
    def __getitem__(self, index: Index | slice) -> ir.Node | Vector:
        """An item or a contiguous part. Only a looped vector takes a run-time index."""
        if not isinstance(index, slice):
            return self._item(index)
        first, stop, _ = index.indices(self.size)
        return self if stop - first == self.size else self._part(first, stop)

    def _part(self, first: int, stop: int) -> Vector:
        return Vector(
            stop - first, self.type, lambda i: self._item(i + first), is_indexable=self.is_looped
        )

    def __iter__(self) -> Iterator[ir.Node]:
        return map(self._item, range(self.size))

    def whole(self) -> ir.Node:
        """The items as one array."""
        if not self.is_looped:
            return ir.concatenate(list(self))
        return ir.broadcast_to(self._item(ir.positions(self.size)), (self.size,))

    def pieces(self) -> list[ir.Node]:
        """The items as numbers, or as arrays where they are too many for that."""
        return [self.whole()] if self.is_looped and self.size > ir.MOST_UNROLLED else list(self)

    def taken(self, positions: np.ndarray) -> Vector:
        """The items at these positions."""
        if self.is_looped and len(positions) > longest_unrolled():
            return _array(ir.gather(self.whole(), positions))
        return Vector.unrolled([self[i] for i in positions.tolist()], self.type)

    def summed_at(self, positions: np.ndarray, size: int, weights: Vector | None = None) -> Vector:
        """A vector of zeros, to which each item is added at its position, times any weight."""
        zero = ir.const(0, self.type)
        if not self.size:
            return Vector.filled(size, zero)
        is_long = self.is_looped or (weights is not None and weights.is_looped)
        if is_long or (size > ir.MOST_UNROLLED and self.size <= longest_unrolled()):
            terms = self.whole() if weights is None else weights.whole() * self.whole()
            return _array(ir.scatter_add([(terms, ir.Table.of(positions))], (size,)))
        sums = [zero] * size
        for k, i in enumerate(positions.tolist()):
            weight = ir.const(1, self.type) if weights is None else weights[k]
            is_first = sums[i] is zero
            sums[i] = weight * self[k] if is_first else ir.op(Op.FMA, weight, self[k], sums[i])
        return Vector.unrolled(sums, self.type)

    def left_times(self, matrix: Any) -> Vector:
        """The product of a constant sparse matrix with it."""
        entries = matrix.tocoo()
        weights = Vector.constant(entries.data, self.type)
        return self.taken(entries.col).summed_at(entries.row, matrix.shape[0], weights)

    def split(self, size: int) -> list[Vector]:
        return [self[first : first + size] for first in range(0, self.size, size)]

    def map(self, formula: Callable[..., ir.Node], *others: Vector) -> Vector:
        vectors = (self, *others)
        for each in vectors:
            if isinstance(each, Blocks):
                found = (each.map_part(k, formula, vectors) for k in range(len(each.parts)))
                return Blocks(list(found), self.type)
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
        """The items as they are now, in registers or in memory as their number has it."""
        if self.size > longest_unrolled():
            return Vector.viewing(self.in_memory())
        return Vector(self.size, self.type, tuple(self).__getitem__)

    def in_memory(self) -> ir.Memory:
        """An array of the items, which the caller must not change."""
        return self.copied() if self._memory is None else self._memory

    def copied(self) -> ir.Memory:
        """A new array of the items."""
        memory = ir.array(self.type, self.size)
        self.store(memory)
        return memory

    def store(self, memory: ir.Memory, offset: Index = 0) -> None:
        if self.is_looped:
            memory[offset_by(offset, ir.positions(self.size))] = self.whole()
            return
        for i in range(self.size):
            memory[offset_by(offset, i)] = self[i]

    def reduce(self, combine: Callable[[ir.Node, ir.Node], ir.Node], first: ir.Node) -> ir.Node:
        """`combine` is the sum, the least or the greatest of two."""
        if self.is_looped:
            return combine(first, ir.reduce(_REDUCTIONS[combine], self.whole()))
        return functools.reduce(combine, self, first)

    def sum_of_squares(self) -> ir.Node:
        if self.is_looped:
            return ir.contract(items := self.whole(), items)
        first = self[0] * self[0]
        return functools.reduce(lambda total, x: ir.op(Op.FMA, x, x, total), self[1:], first)

    def is_finite(self) -> ir.Node:
        # Zero times an item is NaN exactly if the item is not finite.
        total = zero = ir.const(0, self.type)
        if self.is_looped:
            return ir.equal(ir.contract(self.whole(), zero), 0)
        for item in self:
            total = ir.op(Op.FMA, item, zero, total)
        return ir.equal(total, 0)


_REDUCTIONS: dict[Any, Op] = {ir.Node.__add__: Op.ADD, ir.minimum: Op.MIN, ir.maximum: Op.MAX}


def _array(items: ir.Node) -> Vector:
    return Vector(items.count, items.type, lambda i: ir.gather(items, i))


class Chain(Vector):
    """Vectors one after another, none of which is copied. A part of it keeps their forms."""

    def __init__(self, parts: Sequence[Vector], type: ir.Type) -> None:
        self.parts = [part for part in parts if part.size]
        self._edges = list(accumulate((part.size for part in self.parts), initial=0))
        is_indexable = any(part.is_looped for part in parts)
        super().__init__(self._edges[-1], type, self._at, is_indexable=is_indexable)

    def _at(self, index: Index) -> ir.Node:
        if isinstance(index, ir.Node):
            return ir.gather(self.whole(), index)
        k = bisect_right(self._edges, index := index % self.size) - 1
        return self.parts[k][index - self._edges[k]]

    def _part(self, first: int, stop: int) -> Vector:
        numbers = range(bisect_right(self._edges, first) - 1, bisect_right(self._edges, stop - 1))
        cuts = ((self.parts[k], self._edges[k]) for k in numbers if k < len(self.parts))
        parts = [part[max(first - edge, 0) : stop - edge] for part, edge in cuts]
        return parts[0] if len(parts) == 1 else Chain(parts, self.type)

    def whole(self) -> ir.Node:
        found = ([part.whole()] if part.is_looped else part for part in self.parts)
        return ir.concatenate([piece for each in found for piece in each])

    def pieces(self) -> list[ir.Node]:
        if self.size <= ir.MOST_UNROLLED:
            return list(self)
        return [piece for part in self.parts for piece in part.pieces()]

    def store(self, memory: ir.Memory, offset: Index = 0) -> None:
        if self.is_looped and isinstance(offset, int):
            super().store(memory, offset)
            return
        for part, edge in zip(self.parts, self._edges, strict=False):
            part.store(memory, offset + edge)


class Blocks(Chain):
    """A chain whose parts stay apart in arithmetic, so that each can have memory of its own."""

    def map_part(
        self, k: int, formula: Callable[..., ir.Node], vectors: Sequence[Vector]
    ) -> Vector:
        first, *others = (each[self._edges[k] : self._edges[k + 1]] for each in vectors)
        return first.map(formula, *others)

    def computed(self) -> Vector:
        return Blocks([part.computed() for part in self.parts], self.type)

    def _at(self, index: Index) -> ir.Node:
        if isinstance(index, int) or index.shape:
            return super()._at(index)
        found = ir.const(0, self.type)
        for part, edge in zip(self.parts, self._edges, strict=False):
            found = ir.select(index < edge, found, part[ir.clamp(index - edge, 0, part.size - 1)])
        return found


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
        is_long = first.size > longest_unrolled()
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
