"""LU factorisation over a band, which needs no tables and has room for pivoting."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import ir
from ..vectors import Vector
from .layout import LU
from .unrolled import minus_product


class BandLU(LU):
    """For a matrix whose entries lie these `offsets` below the diagonal. It is stored by rows.

    A full matrix is the widest band, and is stored with no waste.

    Args:
        pivots: Whether to exchange rows. The exchanges are kept after the factors.
    """

    def __init__(self, size: int, offsets: np.ndarray, *, pivots: bool) -> None:
        self.size, self._pivots = size, pivots
        self._below = int(offsets.max(initial=0))
        self._above = min(pivots * self._below - int(offsets.min(initial=0)), size - 1)
        self._stride = min(size, self._below + self._above)
        self._exchanges = (size - 1) * self._stride + size
        self.storage = self._exchanges + pivots * size
        self.factoring = size * (20 + self._below * (6 + 3 * self._above))
        self.solving = size * (16 + 2.5 * (self._below + self._above))

    def position(self, rows: Any, columns: Any) -> Any:
        return rows * self._stride + columns

    def mirrored(self) -> tuple[np.ndarray, np.ndarray]:
        reach = min(self._below, self._above)
        rows, back = (np.arange(self.size)[:, None] > np.arange(reach)).nonzero()
        return rows, rows - 1 - back

    def factor(self, a: ir.Memory) -> None:
        at = self.position
        with ir.loop(0, self.size) as k:
            if self._pivots:
                self._bring_up_pivot(a, k)
            inverse = a[at(k, k)] = 1 / a[at(k, k)]
            with self._after(k, self._below) as i:
                multiplier = a[at(i, k)] = a[at(i, k)] * inverse
                with ir.when(ir.unequal(multiplier, 0)), self._after(k, self._above) as j:
                    a[at(i, j)] = minus_product(a[at(i, j)], multiplier, a[at(k, j)])

    def solve(self, a: ir.Memory, right: Vector) -> Vector:
        at, x = self.position, right.copied()
        with ir.loop(0, self.size) as k:
            if self._pivots:
                p = k + ir.cast(a[self._exchanges + k], ir.I32)
                with ir.when(ir.unequal(p, k)):
                    x[k], x[p] = x[p], x[k]
            known = x[k]
            with self._after(k, self._below) as i:
                x[i] = minus_product(x[i], a[at(i, k)], known)
        with ir.loop(0, self.size) as from_end:
            k = self.size - 1 - from_end
            total = ir.variable(x[k])
            with self._after(k, self._above) as j:
                total.set(minus_product(total.get(), a[at(k, j)], x[j]))
            x[k] = total.get() * a[at(k, k)]
        return Vector.viewing(x)

    def _after(self, k: ir.Node, reach: int, first: int = 1) -> Any:
        """A loop over the indices that follow k within this reach."""
        end = self.size if reach >= self.size - 1 else ir.minimum(k + (reach + 1), self.size)
        return ir.loop(k + first, end, trips=max(reach, 1))

    def _bring_up_pivot(self, a: ir.Memory, k: ir.Node) -> None:
        at = self.position
        best, largest = ir.variable(k), ir.variable(abs(a[at(k, k)]))
        with self._after(k, self._below) as i:
            size = abs(a[at(i, k)])
            best.set(ir.select(size > largest.get(), i, best.get()))
            largest.set(ir.maximum(size, largest.get()))
        p = best.get()
        a[self._exchanges + k] = ir.cast(p - k, a.type)
        # Only an exchange has an index that differs between SIMD lanes.
        with ir.when(ir.unequal(p, k)), self._after(k, self._above, 0) as j:
            a[at(k, j)], a[at(p, j)] = a[at(p, j)], a[at(k, j)]
