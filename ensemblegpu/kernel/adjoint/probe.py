"""The one direction in which the adjoint's forward pass differentiates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ... import ir
from ..model.directions import Directions

PROBE = "probe"
# It fits float32, and keeps an input that is infinite from spoiling the tangent.
_LARGEST_MOVE = 1e30


class Run(NamedTuple):
    """Consecutive items of an input buffer, and the column of the gradient that the first has.

    Attributes:
        is_scaled: Its columns of the probe have been through `moves_of` already.
    """

    buffer: str
    first: int
    length: int
    column: int
    is_whole: bool
    is_scaled: bool


def moves_of(values: np.ndarray) -> np.ndarray:
    """A large input moves in proportion to its size, or the steps would not heed it."""
    return np.fmin(np.fmax(abs(values), 1), _LARGEST_MOVE)


@dataclass(frozen=True)
class Probe(Directions):
    """Moves all the inputs at once, each by its column of the buffer `probe`.

    The gradient does not depend on those numbers, but the steps do: the tangent is under error
    control, and steps that suit the state alone can be far too long for its derivatives.

    Attributes:
        shares_arrays: The state and its tangent lie in one array, so the reverse pass cannot tell
            them apart, and must be told not to differentiate the model a second time.
    """

    runs: tuple[Run, ...] = ()
    shares_arrays: bool = False

    def __len__(self) -> int:
        return 1

    @property
    def columns(self) -> int:
        return sum(run.length for run in self.runs)

    def seed(self, direction: int, buffer: ir.Node, index: ir.Node) -> ir.Node | None:
        found = self._item(buffer, index)
        if found is None or all(run.is_scaled for run in self.runs if run.buffer == buffer.attr):
            return found
        # Only the value is scaled: the transpose still gives the gradient per unit.
        assert isinstance(buffer, ir.Memory)
        plain = ir.without_derivative(found)
        return plain * ir.clamp(abs(buffer[index]), 1, _LARGEST_MOVE) + (found - plain)

    def size(self, direction: int, real: ir.Type) -> ir.Node:
        return ir.const(1, real)

    def _item(self, buffer: ir.Node, index: ir.Node) -> ir.Node | None:
        probe, found = ir.buffer(PROBE, buffer.type), None
        for run in self.runs:
            if run.buffer != buffer.attr:
                continue
            place = ir.cast(index, ir.I32) - run.first
            if run.is_whole:
                return probe[place + run.column]
            if (is_inside := (place >= 0) & (place < run.length)) is not ir.FALSE:
                item = probe[ir.select(is_inside, place, 0) + run.column]
                found = ir.select(is_inside, item, 0 if found is None else found)
        return found

    def push(
        self,
        function: ir.Function,
        operands: Sequence[ir.Node],
        tangents: Sequence[Sequence[ir.Operand | None]],
    ) -> tuple[list[ir.Node], list[list[ir.Node]]]:
        if self.shares_arrays:
            operands = [ir.without_derivative(operand) for operand in operands]
        return super().push(function, operands, tangents)
