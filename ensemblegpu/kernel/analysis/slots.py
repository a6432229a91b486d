"""Keeps a number for each time that an evaluation of a function meets a node."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ...ir import Node, Op
from ..vectors import Chain, Vector

# The passes of a loop of unknown length that get slots. Each costs time to compile.
MOST_PASSES = 64


def passes(loops: Sequence[Node]) -> int:
    """How many slots a node within these loops gets."""
    known = [x.attr for x in loops if x.op is Op.FOR and all(map(ir.is_const, x.args))]
    return math.prod(known) * (MOST_PASSES if len(known) < len(loops) else 1)


def is_unbounded(loops: Sequence[Node]) -> bool:
    return any(x.op is not Op.FOR or not all(map(ir.is_const, x.args)) for x in loops)


class Slots:
    """Rows of numbers for one node, declared ahead of a copy of its function.

    Args:
        rows: The first contents of each, which has the node's items for each pass. Any further pass
            reads NaN, and what it writes is lost, unless it `wraps`.
        shape: That of the node.
        wraps: Later passes take over the slots of earlier ones.
    """

    def __init__(self, *rows: Vector, shape: tuple[int, ...] = (), wraps: bool = False) -> None:
        self._shape, self._wraps, self._items = shape, wraps, math.prod(shape)
        self._count, real = rows[0].size // self._items, rows[0].type
        self._holders = [
            ir.holder(ir.reshape(row.whole(), shape) if shape else row[0])
            for row in rows
            if self._count == 1
        ]
        beyond = Vector.filled(self._items, ir.const(math.nan, real))
        self._arrays = [Chain([row, beyond], real).copied() for row in rows if self._count > 1]
        self._pass, self._lap = ir.variable(0, ir.I32), ir.variable(0, real)

    @property
    def lap(self) -> Node | None:
        """How often it has wrapped, if it can."""
        return self._lap.get() if self._wraps else None

    def get(self, row: int) -> Node:
        if self._holders:
            return self._holders[row].get()
        return ir.select(self._pass.get() < self._count, self._arrays[row][self._index], math.nan)

    def set(self, row: int, value: Node) -> None:
        if self._holders:
            self._holders[row].set(value)
        else:
            self._arrays[row][self._index] = value

    def advance(self) -> None:
        following = ir.minimum(self._pass.get() + 1, self._count)
        if self._wraps:
            self._lap.set(self._lap.get() + ir.cast(following >= self._count, self._lap.type))
            following = ir.select(following < self._count, following, 0)
        self._pass.set(following)

    def pieces(self, row: int) -> list[Node]:
        """A row as numbers, or as an array whose last axes are the node's."""
        if self._holders:
            return [self._holders[row].get()]
        if self._shape or self._count > ir.MOST_UNROLLED:
            return [self._arrays[row][ir.positions((self._count, *self._shape))]]
        return [self._arrays[row][i] for i in range(self._count)]

    @property
    def _index(self) -> Node:
        return self._pass.get() * self._items + ir.positions(self._shape)
