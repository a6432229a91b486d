"""The one direction in which the adjoint's forward pass differentiates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ... import ir
from ..model.directions import Directions

PROBE = "probe"


class Run(NamedTuple):
    """Consecutive items of an input buffer, and the column of the gradient that the first has."""

    buffer: str
    first: int
    length: int
    column: int
    is_whole: bool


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
