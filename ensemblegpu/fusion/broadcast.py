"""Where a member's items are in arrays that are broadcast against each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from .. import ir
from ..ir import I32, I64, U32, Node, Op

Shape: TypeAlias = tuple[int, ...]
# For each axis, whether an array runs along it or is repeated.
Spans: TypeAlias = tuple[bool, ...]


def merge_axes(shape: Shape, operands: Sequence[Shape]) -> tuple[Shape, tuple[Spans, ...]]:
    """The fewest axes that describe how the operands are broadcast to `shape`, and their spans."""
    padded = [(1,) * (len(shape) - len(each)) + each for each in operands]
    extents: list[int] = []
    columns: list[Spans] = []
    for axis, extent in enumerate(shape):
        if extent == 1:
            continue
        column = tuple(each[axis] != 1 for each in padded)
        if columns and columns[-1] == column:
            extents[-1] *= extent
        else:
            extents.append(extent)
            columns.append(column)
    return tuple(extents), tuple(tuple(each[i] for each in columns) for i in range(len(operands)))


class Grid(NamedTuple):
    """Members laid out in C order along axes whose extents are given at launch.

    Attributes:
        in_lanes: Consecutive members share a SIMD register, where a gather is slow.
        wide: There are too many members for 32 bits.
    """

    rank: int
    in_lanes: bool
    wide: bool

    @staticmethod
    def of(extents: Shape, in_lanes: bool) -> Grid:
        return Grid(len(extents), in_lanes, math.prod(extents) >= 2**31)

    def arguments(self, extents: Shape) -> dict[str, int]:
        given = {}
        for axis, extent in enumerate(extents):
            # Granlund and Montgomery: n // extent is n * reciprocal >> 31 + shift, for n < 2**31.
            shift = (extent - 1).bit_length()
            given[f"extent{axis}"], given[f"shift{axis}"] = extent, shift
            given[f"reciprocal{axis}"] = -((-1 << 31 + shift) // extent)
        return given

    def extent(self, axis: int, type: ir.Type = I64) -> Node:
        return ir.cast(ir.argument(f"extent{axis}", I64), type)

    def position(self, coordinates: Sequence[Node], spans: Spans) -> Node:
        """The position of the member's item in a contiguous array."""
        index = ir.const(0, coordinates[0].type)
        for axis, coordinate in enumerate(coordinates):
            if spans[axis]:
                index = index * self.extent(axis, index.type) + coordinate
        return index

    def fetch(self, at: Callable[[list[Node]], list[Node]], types: Sequence[ir.Type]) -> list[Node]:
        """The values, of these types, that `at` gives for the member's coordinates."""
        if not self.in_lanes:
            return at(self._coordinates(ir.MEMBER))
        # Mostly all lanes are in one row. Then an item is the same for all, or follows the last
        # lane's, so that it takes one load, and the division is done once.
        first = ir.lockstep_min(ir.MEMBER)
        *row, offset = (ir.cast(each, I64) for each in self._coordinates(first))
        column = ir.MEMBER - (first - offset)
        found = [ir.variable(0, type) for type in types]
        with ir.when(column < self.extent(self.rank - 1)):
            for variable, value in zip(found, at([*row, column]), strict=True):
                variable.set(value)
        with ir.otherwise():
            for variable, value in zip(found, at(self._coordinates(ir.MEMBER)), strict=True):
                variable.set(value)
        return [variable.get() for variable in found]

    def _coordinates(self, member: Node) -> list[Node]:
        rest = ir.cast(member, I64 if self.wide else I32)
        coordinates: list[Node] = []
        for axis in reversed(range(1, self.rank)):
            outer = self._quotient(rest, axis)
            coordinates.insert(0, rest - outer * self.extent(axis, rest.type))
            rest = outer
        return [rest, *coordinates]

    def _quotient(self, n: Node, axis: int) -> Node:
        if self.wide:
            return ir.op(Op.QUOTIENT, n, self.extent(axis))
        high = ir.op(Op.MULHI, ir.cast(n, U32) << 1, ir.argument(f"reciprocal{axis}", U32))
        return ir.cast(high >> ir.argument(f"shift{axis}", U32), I32)
