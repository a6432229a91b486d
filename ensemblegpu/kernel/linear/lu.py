"""LU factorisation with partial pivoting: unrolled in registers, or looped over a band.

A pivot of at least the size `enough` is kept, whatever lies below it.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ... import ir
from ...ir import Op

Entry: TypeAlias = "ir.Node | None"  # None is a structural zero.


class UnrolledLU:
    """The factors of a small matrix, as values. Structural zeros cost nothing.

    A run-time index would force the matrix out of registers, so the pivot is brought up by a
    conditional exchange with each row that could hold it.

    Attributes:
        regular: Whether every pivot could be inverted.
    """

    def __init__(
        self, matrix: Sequence[Sequence[Entry]], real: ir.Type, enough: ir.Operand = math.inf
    ) -> None:
        self._zero, self._enough = ir.const(0, real), enough
        rows = [list(row) for row in matrix]
        self._exchanges: list[list[tuple[int, ir.Node]]] = []
        self._multipliers: list[list[tuple[int, ir.Node]]] = []
        self._inverse_pivots: list[ir.Node] = []
        for k in range(len(rows)):
            self._exchanges.append(self._bring_up_pivot(rows, k))
            self._inverse_pivots.append(1 / self._value(rows[k][k]))
            self._multipliers.append(self._eliminate(rows, k))
        self._upper = rows
        self.regular = functools.reduce(operator.and_, map(ir.is_finite, self._inverse_pivots))

    def solve(self, right: Sequence[ir.Node]) -> list[ir.Node]:
        x = list(right)
        for k in range(len(x)):
            for i, exchange in self._exchanges[k]:
                x[k], x[i] = ir.select(exchange, x[i], x[k]), ir.select(exchange, x[k], x[i])
            for i, multiplier in self._multipliers[k]:
                x[i] = _minus_product(x[i], multiplier, x[k])
        for k in reversed(range(len(x))):
            for j in range(len(x) - 1, k, -1):
                if (entry := self._upper[k][j]) is not None:
                    x[k] = _minus_product(x[k], entry, x[j])
            x[k] *= self._inverse_pivots[k]
        return x

    def _bring_up_pivot(self, rows: list[list[Entry]], k: int) -> list[tuple[int, ir.Node]]:
        exchanges, first = [], rows[k][k]
        is_small = ir.TRUE if first is None else abs(first) < self._enough
        for i in range(k + 1, len(rows)):
            if (candidate := rows[i][k]) is None:
                continue
            pivot = rows[k][k]
            exchange = ir.TRUE if pivot is None else is_small & (abs(candidate) > abs(pivot))
            for j in range(k, len(rows)):
                upper, lower = rows[k][j], rows[i][j]
                rows[k][j] = self._select(exchange, lower, upper)
                rows[i][j] = self._select(exchange, upper, lower)
            exchanges.append((i, exchange))
        return exchanges

    def _eliminate(self, rows: list[list[Entry]], k: int) -> list[tuple[int, ir.Node]]:
        multipliers = []
        for i in range(k + 1, len(rows)):
            if (below := rows[i][k]) is None:
                continue
            multiplier = below * self._inverse_pivots[k]
            for j in range(k + 1, len(rows)):
                if (above := rows[k][j]) is not None:
                    rows[i][j] = _minus_product(rows[i][j], multiplier, above)
            multipliers.append((i, multiplier))
        return multipliers

    def _select(self, condition: ir.Node, a: Entry, b: Entry) -> Entry:
        if condition is ir.TRUE or a is b:
            return a
        return ir.select(condition, self._value(a), self._value(b))

    def _value(self, entry: Entry) -> ir.Node:
        return self._zero if entry is None else entry


@dataclass(frozen=True)
class Band:
    """The shape of a square matrix that is zero beyond `below` and `above` diagonals.

    Its storage is by rows, and has room for what pivoting adds above. A full matrix is the widest
    band, and is stored with no waste.
    """

    size: int
    below: int
    above: int

    @staticmethod
    def around(size: int, offsets: np.ndarray) -> Band:
        """The narrowest band that holds entries which are this far below the diagonal."""
        return Band(size, int(offsets.max(initial=0)), -int(offsets.min(initial=0)))

    @property
    def work(self) -> int:
        """Roughly the multiply-adds for each row of a factorisation and its solves."""
        return (self.below + 8) * self.width

    @property
    def width(self) -> int:
        """Columns that are this far apart have no row in common."""
        return min(self.size, self.below + self.above + 1)

    @property
    def storage(self) -> int:
        return (self.size - 1) * self.stride + self.size

    def row(self, i: ir.Node) -> ir.Node:
        """Where entry (i, 0) would be: entry (i, j) is j items on."""
        return i * self.stride

    def start(self, k: ir.Node, reach: int) -> ir.Node | int:
        """The first index that is within `reach` of k."""
        return 0 if reach >= self.size - 1 else ir.maximum(k - reach, 0)

    def end(self, k: ir.Node, reach: int) -> ir.Node | int:
        """One past the last index that is within `reach` of k."""
        return self.size if reach >= self.size - 1 else ir.minimum(k + (reach + 1), self.size)

    @property
    def stride(self) -> int:
        return min(self.size, 2 * self.below + self.above)


class BandLU:
    """The factors of a large matrix, which overwrite it. Its code does not grow with its size.

    Attributes:
        regular: Whether every pivot could be inverted.
    """

    def __init__(self, matrix: ir.Memory, band: Band, enough: ir.Operand = math.inf) -> None:
        self._factors, self._band, self._enough = matrix, band, enough
        self._pivot_rows = ir.array(ir.I32, band.size)
        regular = ir.variable(ir.TRUE)
        with ir.loop(0, band.size) as k:
            self._bring_up_pivot(k)
            inverse = matrix[band.row(k) + k] = 1 / matrix[band.row(k) + k]
            regular.set(regular.get() & ir.is_finite(inverse))
            self._eliminate(k, inverse)
        self.regular = regular.get()

    def solve(self, x: ir.Memory) -> None:
        """Overwrite the right-hand side with the solution."""
        a, band = self._factors, self._band
        with ir.loop(0, band.size) as k:
            p = self._pivot_rows[k]
            with ir.when(ir.unequal(p, k)):
                x[k], x[p] = x[p], x[k]
            known = x[k]
            with ir.loop(k + 1, band.end(k, band.below)) as i:
                x[i] = _minus_product(x[i], a[band.row(i) + k], known)
        with ir.loop(0, band.size) as from_end:
            k = band.size - 1 - from_end
            total = ir.variable(x[k])
            with ir.loop(k + 1, band.end(k, band.below + band.above)) as j:
                total.set(_minus_product(total.get(), a[band.row(k) + j], x[j]))
            x[k] = total.get() * a[band.row(k) + k]

    def _bring_up_pivot(self, k: ir.Node) -> None:
        a, band = self._factors, self._band
        first = abs(a[band.row(k) + k])
        best, largest = (
            ir.variable(k),
            ir.variable(ir.select(first < self._enough, first, math.inf)),
        )
        with ir.loop(k + 1, band.end(k, band.below)) as i:
            size = abs(a[band.row(i) + k])
            best.set(ir.select(size > largest.get(), i, best.get()))
            largest.set(ir.maximum(size, largest.get()))
        p = self._pivot_rows[k] = best.get()
        # Only an exchange has an index that differs between SIMD lanes, and most columns need none.
        with ir.when(ir.unequal(p, k)), ir.loop(k, band.end(k, band.below + band.above)) as j:
            upper, lower = band.row(k) + j, band.row(p) + j
            a[upper], a[lower] = a[lower], a[upper]

    def _eliminate(self, k: ir.Node, inverse_pivot: ir.Node) -> None:
        a, band = self._factors, self._band
        with ir.loop(k + 1, band.end(k, band.below)) as i:
            multiplier = a[band.row(i) + k] = a[band.row(i) + k] * inverse_pivot
            with (
                ir.when(ir.unequal(multiplier, 0)),
                ir.loop(k + 1, band.end(k, band.below + band.above)) as j,
            ):
                at = band.row(i) + j
                a[at] = _minus_product(a[at], multiplier, a[band.row(k) + j])


def _minus_product(x: Entry, a: ir.Node, b: ir.Node) -> ir.Node:
    """x - a b, rounded once, and so alike wherever it is emitted."""
    return -a * b if x is None else ir.op(Op.FMA, -a, b, x)
