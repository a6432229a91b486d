"""The inputs in which a kernel differentiates, as seeds for forward mode."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ... import ir
from ...ir.autodiff.forward import jvp


@dataclass(frozen=True)
class Directions:
    """Each direction is one item of an input buffer, known when the kernel is built."""

    cells: tuple[tuple[str, int], ...] = ()

    def __len__(self) -> int:
        return len(self.cells)

    def seed(self, direction: int, buffer: ir.Node, index: ir.Node) -> ir.Node | None:
        """The tangent of `buffer[index]`, or None if that is zero."""
        name, position = self.cells[direction]
        return _indicator(ir.equal(index, position), buffer.type) if buffer.attr == name else None

    def size(self, direction: int, real: ir.Type) -> ir.Node:
        """The magnitude of the direction's input."""
        name, position = self.cells[direction]
        return abs(ir.buffer(name, real)[position])

    def push(
        self,
        function: ir.Function,
        operands: Sequence[ir.Node],
        tangents: Sequence[Sequence[ir.Operand | None]],
    ) -> tuple[list[ir.Node], list[list[ir.Node]]]:
        """The results, and their tangents in each direction, given those of the operands."""
        if not tangents:
            return ir.inline(function, *operands), []
        results, pushed = jvp(function, operands, tangents, self.seed, limits=True)
        return results, [with_zeros(each, results) for each in pushed]


@dataclass(frozen=True)
class ChosenDirections(Directions):
    """Directions picked at launch, so that one kernel serves any number of groups of inputs.

    `cells` holds each buffer's name and the number that its first item has; the argument `seed{d}`
    is the number of direction d's item.
    """

    count: int = 0

    def __len__(self) -> int:
        return self.count

    def seed(self, direction: int, buffer: ir.Node, index: ir.Node) -> ir.Node | None:
        first = dict(self.cells).get(buffer.attr)
        if first is None:
            return None
        chosen = ir.argument(f"seed{direction}", ir.I32)
        return _indicator(ir.equal(ir.cast(index, ir.I32) + first, chosen), buffer.type)

    def size(self, direction: int, real: ir.Type) -> ir.Node:
        chosen, found = ir.argument(f"seed{direction}", ir.I32), ir.const(1, real)
        ends = [first for _, first in self.cells[1:]] + [2**31 - 1]
        for (name, first), end in zip(self.cells, ends, strict=True):
            is_inside = (chosen >= first) & (chosen < end)
            item = ir.buffer(name, real)[ir.select(is_inside, chosen - first, 0)]
            found = ir.select(is_inside, abs(item), found)
        return found


def along(
    function: ir.Function, operands: Sequence[ir.Node], rates: Sequence[ir.Operand | None]
) -> tuple[list[ir.Node], list[ir.Node]]:
    """The results, and how fast they change while the operands change at `rates`."""
    results, (pushed,) = jvp(function, operands, [list(rates)])
    return results, with_zeros(pushed, results)


def _indicator(condition: ir.Node, real: ir.Type) -> ir.Node | None:
    return None if condition is ir.FALSE else ir.select(condition, ir.const(1, real), 0)


def with_zeros(tangents: Sequence[ir.Node | None], results: Sequence[ir.Node]) -> list[ir.Node]:
    return [
        ir.broadcast_to(ir.const(0, result.type), result.shape) if tangent is None else tangent
        for tangent, result in zip(tangents, results, strict=True)
    ]
