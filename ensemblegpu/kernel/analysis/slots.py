"""Keeps a number for each time that an evaluation of a function meets a node."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ...ir import Node, Op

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
        rows: The first contents of each, which has an item for each pass. Any further pass reads
            NaN, and what it writes is lost, unless it `wraps`.
        wraps: Later passes take over the slots of earlier ones.
    """

    def __init__(self, *rows: Sequence[Node], wraps: bool = False) -> None:
        self._count, self._wraps = len(rows[0]), wraps
        self._variables = [ir.variable(row[0]) for row in rows if self._count == 1]
        self._arrays = [_array([*row, _nan(row[0])]) for row in rows if self._count > 1]
        self._pass, self._lap = ir.variable(0, ir.I32), ir.variable(0, rows[0][0].type)

    @property
    def lap(self) -> Node | None:
        """How often it has wrapped, if it can."""
        return self._lap.get() if self._wraps else None

    def get(self, row: int) -> Node:
        if self._variables:
            return self._variables[row].get()
        value = self._arrays[row][self._pass.get()]
        return ir.select(self._pass.get() < self._count, value, math.nan)

    def set(self, row: int, value: Node) -> None:
        if self._variables:
            self._variables[row].set(value)
        else:
            self._arrays[row][self._pass.get()] = value

    def advance(self) -> None:
        following = ir.minimum(self._pass.get() + 1, self._count)
        if self._wraps:
            self._lap.set(self._lap.get() + ir.cast(following >= self._count, self._lap.type))
            following = ir.select(following < self._count, following, 0)
        self._pass.set(following)

    def row(self, row: int) -> list[Node]:
        if self._variables:
            return [self._variables[row].get()]
        return [self._arrays[row][i] for i in range(self._count)]


def _nan(like: Node) -> Node:
    return ir.const(math.nan, like.type)


def _array(items: Sequence[Node]) -> ir.Memory:
    memory = ir.array(items[0].type, len(items))
    if len(set(items)) == 1:
        with ir.loop(0, len(items)) as i:
            memory[i] = items[0]
        return memory
    for index, item in enumerate(items):
        memory[index] = item
    return memory
