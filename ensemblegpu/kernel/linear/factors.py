"""The factors of a matrix, as a step uses them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ... import ir
from ..model.system import System
from ..vectors import Vector

if TYPE_CHECKING:
    from .matrix import Matrix


@dataclass(frozen=True)
class Factors:
    """`solve` applies the inverse of a matrix, which exists if it is `regular`."""

    solve: Callable[[Vector], Vector]
    regular: ir.Node


@dataclass(frozen=True)
class Stored:
    """A large matrix and its factors, in memory."""

    matrix: Matrix
    entries: ir.Memory
    factors: ir.Memory
    regular: ir.Node
    has_grown: ir.Node

    @staticmethod
    def new(
        matrix: Matrix, system: System, t: ir.Node, x: Vector, shift: ir.Node, *, is_fixed: bool
    ) -> Stored:
        """With `is_fixed`, no derivative can be taken through it."""
        apply, call = (
            (system.apply_fixed, system.call_fixed) if is_fixed else (system.apply, ir.call)
        )
        entries = apply(matrix.entries, t, x, Vector.of([shift])).values.in_memory()
        factors = ir.array(x.type, matrix.solver.lu.storage)
        return Stored(matrix, entries, factors, *call(matrix.solver.factor, entries, factors))

    def solve(
        self, right: Vector, call: Callable[..., list[ir.Node]] = ir.call
    ) -> tuple[Vector, ir.Node]:
        """The solution, and whether the fixed pivots broke down."""
        solver, n = self.matrix.solver, right.size
        if solver.size > n:
            right = Vector.joined([right, Vector.filled(solver.size - n, ir.const(0, right.type))])
        given, solution = right.copied(), ir.array(right.type, solver.size)
        operands = self.entries, self.factors, self.has_grown, given, solution
        (broke_down,) = call(solver.solve, *operands)
        return Vector.viewing(solution)[:n].computed(), broke_down


class Kept:
    """Factors that outlive a step. Declared in the kernel's `start`.

    Attributes:
        shift: The one that they were made with, or NaN.
    """

    def __init__(self, matrix: Matrix, system: System) -> None:
        self._matrix, self._system = matrix, system
        self._entries = ir.array(system.real, matrix.entries.size)
        self._factors = ir.array(system.real, matrix.solver.lu.storage)
        self._flags = ir.variable(ir.FALSE), ir.variable(ir.FALSE)
        self.shift = ir.variable(math.nan, system.real)

    def update(self, t: ir.Node, x: Vector, shift: ir.Node) -> None:
        matrix = self._matrix
        self._system.apply(matrix.entries, t, x, Vector.of([shift])).values.store(self._entries)
        found = ir.call(matrix.solver.factor, self._entries, self._factors)
        for flag, value in zip(self._flags, found, strict=True):
            flag.set(value)
        self.shift.set(shift)

    def get(self) -> Stored:
        return Stored(self._matrix, self._entries, self._factors, *(x.get() for x in self._flags))
