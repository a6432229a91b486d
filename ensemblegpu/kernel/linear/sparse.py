"""LU factorisation of a sparse matrix with fixed pivots, by tables that all members share.

Its last rows and columns, which fill in, are factored as a dense matrix. A matrix that is dense
from the start is the extreme of that. A small one is unrolled, as KPP's are.
"""

from __future__ import annotations

from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from ... import ir
from ...ir.core.tabled import Cached, Tabled, edges_of
from ..vectors import Vector
from .dense import TILE, DenseLU
from .layout import LU, SOLVES_A_STEP
from .ordering import fill
from .unrolled import minus_product

# Up to so many multiply-adds, a solve or a factorisation is unrolled.
_MOST_UNROLLED_SOLVING, _MOST_UNROLLED_FACTORING = 1500, 6000
_PRODUCTS_A_FUNCTION = 300
# A load may have to wait for the address of every earlier store. So this many updates are loaded
# together, and then stored.
_BATCH = 4


class _Rows(NamedTuple):
    """A triangle without its diagonal. Row i has the entries from `edges[i]` to the next edge."""

    edges: np.ndarray
    rows: np.ndarray
    columns: np.ndarray

    @staticmethod
    def of(rows: np.ndarray, columns: np.ndarray, size: int) -> _Rows:
        order = np.lexsort((columns, rows))
        return _Rows(edges_of(rows, size), rows[order], columns[order])

    def padded(self, batch: int, filler: int) -> tuple[np.ndarray, np.ndarray]:
        """The edges, counted in batches, and the columns, with each row made whole batches."""
        edges = np.r_[0, np.cumsum(-(-np.diff(self.edges) // batch))]
        columns = np.full(batch * edges[-1], filler)
        columns[np.arange(len(self.rows)) + (batch * edges - self.edges)[self.rows]] = self.columns
        return edges, columns


def _cuts(work: np.ndarray) -> list[int]:
    """Where functions begin and end. Compilers keep in registers whatever one reads twice."""
    cuts, total = [0], 0
    for row, products in enumerate(work):
        if total and total + products > _PRODUCTS_A_FUNCTION:
            cuts.append(row)
            total = 0
        total += products
    return [*cuts, len(work)]


class SparseLU(LU):
    """Its array holds the entries of L, then those of U, the diagonal, the dense part and a spare.

    Attributes:
        dense: How many rows are in the dense part.
    """

    def __init__(self, pattern: Any) -> None:
        size = self.size = pattern.shape[0]
        lists = fill(pattern)
        below, beside = (
            np.r_[list(map(len, each)), np.arange(size - len(each))[::-1]] for each in lists
        )
        # With the first k pivots sparse, for each k.
        products, entries = (np.r_[0, np.cumsum(x)] for x in (below * beside, below + beside + 1))
        tails = np.arange(size + 1)[::-1]
        factoring, solving = DenseLU.costs(tails)
        factoring = factoring + 4 * products + 16 * entries + 4 * tails**2
        solving = solving + 3 * entries + 8 * (size - tails)
        is_small = entries[-1] <= _MOST_UNROLLED_SOLVING
        is_short = products[-1] + entries[-1] <= _MOST_UNROLLED_FACTORING
        solving[-1] = 2 * entries[-1] if is_small else solving[-1]
        factoring[-1] = 1.5 * products[-1] + 4 * entries[-1] if is_short else factoring[-1]
        m = int(np.argmin(np.where(tails % TILE, np.inf, factoring + SOLVES_A_STEP * solving)))
        self._sparse, self.dense = m, size - m
        self.factoring, self.solving = factoring[m], solving[m]
        self._diagonal, self.storage = int(entries[m]) - m, int(entries[m]) + self.dense**2 + _BATCH
        self._tail = DenseLU(m, self.dense, int(entries[m]))
        self._solving = Tabled(is_unrolled=is_small and not self.dense)
        self._factoring = Tabled(is_unrolled=is_short and not self.dense)
        self._lists = [[*x[:m], *(range(k + 1, size) for k in range(len(x), m))] for x in lists]

    @cached_property
    def order(self) -> np.ndarray:
        """Pivots that do not wait for each other come together, so that their work overlaps."""
        levels = [0] * self.size
        for k, lists in enumerate(zip(*self._lists, strict=True)):
            for later in chain(*lists):
                levels[later] = max(levels[later], levels[k] + 1)
        first = np.lexsort((list(map(len, self._lists[1])), levels[: self._sparse]))
        return np.r_[first, self._sparse : self.size].astype(int)

    @cached_property
    def _triangles(self) -> tuple[_Rows, _Rows]:
        back, found = np.argsort(self.order), []
        for lists in self._lists:
            pivots = np.repeat(np.arange(len(lists)), list(map(len, lists)))
            others = np.fromiter(chain.from_iterable(lists), int, len(pivots))
            found.append((back[pivots], back[others]))
        return _Rows.of(*found[0][::-1], self.size), _Rows.of(*found[1], self.size)

    def position(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        keys, found = rows * self.size + columns, self._diagonal + rows
        (lower, upper), first = self._triangles, 0
        for triangle, is_own in (lower, columns < rows), (upper, columns > rows):
            own = triangle.rows * self.size + triangle.columns
            found[is_own] = first + np.searchsorted(own, keys[is_own])
            first += len(own)
        is_dense = np.minimum(rows, columns) >= self._sparse
        return np.where(is_dense, self._tail.position(rows, columns), found)

    def mirrored(self) -> tuple[np.ndarray, np.ndarray]:
        (lower, upper), size = self._triangles, self.size
        keys = np.intersect1d(lower.rows * size + lower.columns, upper.columns * size + upper.rows)
        rows, columns = (each + self._sparse for each in np.tril_indices(self.dense, -1))
        return np.divmod(np.sort(np.r_[keys, rows * size + columns]), size)

    def factor(self, a: ir.Memory) -> None:
        """A row at a time: each entry of L takes a multiple of a finished row out of it."""
        loops, (lower, upper), m = self._factoring, self._triangles, self._sparse
        first = len(lower.columns)
        # Where the row's entry in each column is. A further column pads the rows of U.
        places: Any = {} if loops.is_unrolled else ir.array(ir.I32, self.size + 1)
        places[self.size], batch = self.storage - 1, 1 if loops.is_unrolled else _BATCH
        batches, padded = upper.padded(batch, self.size)

        def eliminate(cells: Cached, i: Any) -> None:
            for e in loops.segment(lower.edges, i):
                places[loops.index(lower.columns, e)] = e
            for e in loops.segment(lower.edges, i):
                k = loops.index(lower.columns, e)
                multiplier = cells[e] = cells[e] * cells[self._diagonal + k]
                lag = loops.index(first + upper.edges - batch * batches, k)
                for b in loops.segment(batches, k):
                    targets = [places[loops.index(padded, batch * b + j)] for j in range(batch)]
                    sources = [cells[(batch * b + lag) + j] for j in range(batch)]
                    olds = [cells[at] for at in targets]
                    for at, old, source in zip(targets, olds, sources, strict=True):
                        cells[at] = minus_product(old, multiplier, source)

        def finish(start: int, stop: int, a: Any) -> list[ir.Node]:
            cells = loops.over(a)
            for i in loops.each(start, stop):
                places[i] = self._diagonal + i
                for f in loops.segment(upper.edges, i):
                    places[loops.index(upper.columns, f)] = first + f
                eliminate(cells, i)
                cells[self._diagonal + i] = 1 / cells[self._diagonal + i]
                cells.flush()
            return []

        if loops.is_unrolled:  # The time to compile a function grows faster than its length.
            work = np.bincount(lower.rows, np.diff(upper.edges)[lower.columns], m)
            for rows in pairwise(_cuts(work)):
                ir.call(ir.function("rows", [ir.signature_of(a)], partial(finish, *rows)), a)
        else:
            finish(0, m, a)
        for i in loops.each(m, self.size if m else 0):
            for j in loops.each(m, self.size):
                places[j] = self._tail.position(i, j)
            eliminate(loops.over(a), i)
        if self.dense:
            self._tail.factor(a)

    def solve(self, a: ir.Memory, right: Vector) -> Vector:
        loops, (lower, upper), m = self._solving, self._triangles, self._sparse
        x: Any = list(right) if loops.is_unrolled else right.copied()

        def reduced(triangle: _Rows, first: int, i: Any) -> ir.Node:
            total = ir.variable(x[i])
            for e in loops.segment(triangle.edges, i):
                known = x[loops.index(triangle.columns, e)]
                total.set(minus_product(total.get(), a[first + e], known))
            return total.get()

        changed = np.flatnonzero(np.diff(lower.edges))
        for k in loops.each(0, len(changed)):
            i = loops.index(changed, k)
            x[i] = reduced(lower, 0, i)
        if self.dense:
            self._tail.solve(a, x)
        for from_end in loops.each(0, m):
            i = m - 1 - from_end
            x[i] = reduced(upper, len(lower.columns), i) * a[self._diagonal + i]
        return Vector.unrolled(x, a.type) if loops.is_unrolled else Vector.viewing(x)

    def solve_transposed(self, a: ir.Memory, right: Vector) -> Vector:
        """Reversing unrolled code would load every factor first, and no registers hold them all."""
        if not self._solving.is_unrolled:
            return super().solve_transposed(a, right)
        (lower, upper), x = self._triangles, list(right)

        def spread(triangle: _Rows, first: int, i: int) -> None:
            for e in range(*triangle.edges[i : i + 2]):
                k = triangle.columns[e]
                x[k] = minus_product(x[k], a[first + e], x[i])

        for i in range(self.size):
            x[i] = x[i] * a[self._diagonal + i]
            spread(upper, len(lower.columns), i)
        for i in reversed(range(self.size)):
            spread(lower, 0, i)
        return Vector.unrolled(x, a.type)
