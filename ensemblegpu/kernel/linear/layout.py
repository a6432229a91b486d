"""What the ways to factor a large matrix have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from ... import ir
from ...ir.autodiff.reverse import vjp
from ..vectors import Vector

# A step of a stiff method solves with its factors about this often.
SOLVES_A_STEP = 10


class LU(ABC):
    """A place for each entry of a matrix and of its factors, and the code that works on them.

    L has a unit diagonal, and that of U is held as reciprocals. Rows and columns are numbered in
    the order of the pivots.

    Attributes:
        storage: The length of the array of factors.
        factoring, solving: The time of each, in cycles of a CPU. They are counts of operations,
            with weights that were measured.
    """

    size: int
    storage: int
    factoring: float
    solving: float

    @property
    def cost(self) -> float:
        return self.factoring + SOLVES_A_STEP * self.solving

    @cached_property
    def order(self) -> np.ndarray:
        """That of the pivots, among the rows and columns that it was given."""
        return np.arange(self.size)

    @abstractmethod
    def position(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def mirrored(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of those entries of L that have an image in U, row by row."""

    @abstractmethod
    def factor(self, a: ir.Memory) -> None:
        """Overwrite the matrix with its factors."""

    @abstractmethod
    def solve(self, a: ir.Memory, right: Vector) -> Vector: ...

    def solve_transposed(self, a: ir.Memory, right: Vector) -> Vector:
        """By default the transpose of the code of `solve`."""

        def body(a: Any, right: Any, solution: Any) -> list[ir.Node]:
            self.solve(a, Vector.viewing(right)).store(solution)
            return []

        operands = [a, *(ir.array(a.type, self.size) for _ in range(2))]
        solve = ir.function("solve", list(map(ir.signature_of, operands)), body)
        found = Vector.filled(self.size, ir.const(0, a.type)).copied()
        vjp(solve, operands, [], wrt=[1], arrays={1: found, 2: right.copied()})
        return Vector.viewing(found)
