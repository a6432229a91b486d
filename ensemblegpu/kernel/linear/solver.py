"""Solves with a large matrix of known pattern, in whichever way counts as the cheapest.

The pivots are fixed on the host, so all members run the same code with no search. That is sound
unless the elimination makes entries grow, and their rounding errors with them. So each
factorisation measures its growth. Where that is high, the residual of each solution is checked, and
is made small by refinement, as in Li and Demmel's SuperLU_DIST. If that fails, the solution is NaN,
and the member is one for a solver that `pivots`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ... import ir
from ...ir import Op
from ...ir.core.tabled import Tabled, edges_of
from ..vectors import Vector
from . import ordering
from .band import BandLU
from .layout import LU
from .sparse import SparseLU

# A matrix with a dominant diagonal has a growth below 2. The bound is low, as that of several
# pivots can multiply.
_MOST_GROWTH = 8
# A row's residual is small if it is within this many roundings of its terms, and one for each term.
_ROUNDINGS = 8
_MOST_REFINEMENTS = 6
_LOOPS = Tabled(is_unrolled=False)


class Pattern(NamedTuple):
    """Where a matrix has entries. Those in one place add up.

    Attributes:
        partners: For each column, the row that holds its pivot.
    """

    rows: np.ndarray
    columns: np.ndarray
    partners: np.ndarray


class Solver:
    """Its functions take an array of the entries and a zero, and one of `lu.storage` factors."""

    def __init__(self, pattern: Pattern, real: ir.Type, *, pivots: bool) -> None:
        self._pattern, self._real, self._pivots = pattern, real, pivots
        self.size = size = len(pattern.partners)
        rows, columns = np.argsort(pattern.partners)[pattern.rows], pattern.columns
        links = ordering.pattern_of(rows, columns, size)

        def band(order: np.ndarray) -> tuple[LU, np.ndarray]:
            back = np.argsort(order)
            return BandLU(size, back[rows] - back[columns], pivots=pivots), order

        choices = [band(np.arange(size)), band(ordering.narrowest_band(links))]
        # No order can do with fewer entries than the matrix has.
        if not pivots and (size <= 1000 or min(lu.storage for lu, _ in choices) > 2 * links.nnz):
            order = ordering.minimum_degree(links)
            choices.append((SparseLU(links[order][:, order]), order))
        self.lu, order = min(choices, key=lambda choice: choice[0].cost)
        self._columns = order[self.lu.order]
        self._rows = pattern.partners[self._columns]

    @cached_property
    def factor(self) -> ir.Function:
        """`(entries, factors) -> (regular, has_grown)`."""
        lu, (rows, columns, _), steps = self.lu, self._pattern, np.arange(self.size)
        places = lu.position(np.argsort(self._rows)[rows], np.argsort(self._columns)[columns])
        diagonal, sources = lu.position(steps, steps), np.full(lu.storage, len(rows))
        taken, firsts = np.unique(places, return_index=True)
        sources[taken], repeats = firsts, np.delete(np.arange(len(rows)), firsts)

        def body(entries: Any, a: Any) -> list[ir.Node]:
            a[ir.positions(a.size)] = entries[ir.table(sources, ir.I32)]
            for k in _LOOPS.each(0, len(repeats)):
                at = _LOOPS.index(places[repeats], k)
                a[at] = a[at] + entries[_LOOPS.index(repeats, k)]
            before = Vector.viewing(a).taken(diagonal).copied()
            lu.factor(a)
            regular = Vector.viewing(a).taken(diagonal).is_finite()
            return [regular, ir.TRUE if self._pivots else self._has_grown(a, before)]

        return ir.function("factor", [self._array(len(rows) + 1), self._array(lu.storage)], body)

    def _has_grown(self, a: ir.Memory, diagonal: ir.Memory) -> ir.Node:
        """Whether |L| |U| is far above the matrix on the diagonal, where units do not matter."""
        rows, columns = self.lu.mirrored()
        lower, upper = self.lu.position(rows, columns), self.lu.position(columns, rows)
        edges = edges_of(rows, self.size)
        found = ir.variable(ir.FALSE)
        for i in _LOOPS.each(0, self.size):
            total = ir.variable(0, a.type)
            for e in _LOOPS.segment(edges, i):
                total.set(total.get() + abs(a[_LOOPS.index(lower, e)] * a[_LOOPS.index(upper, e)]))
            found.set(found.get() | (total.get() > _MOST_GROWTH * abs(diagonal[i])))
        return found.get()

    @cached_property
    def solve(self) -> ir.Function:
        """`(entries, factors, has_grown, right, solution) -> broke_down`."""
        substitute = self._substitute(self.lu.solve, self._rows, self._columns)
        return self._refining(substitute, self._pattern.rows, self._pattern.columns)

    @cached_property
    def solve_transposed(self) -> ir.Function:
        substitute = self._substitute(self.lu.solve_transposed, self._columns, self._rows)
        return self._refining(substitute, self._pattern.columns, self._pattern.rows)

    def _substitute(
        self, solve: Callable[[ir.Memory, Vector], Vector], rows: np.ndarray, columns: np.ndarray
    ) -> ir.Function:
        def body(a: Any, right: Any, solution: Any) -> list[ir.Node]:
            solve(a, Vector.viewing(right).taken(rows)).taken(np.argsort(columns)).store(solution)
            return []

        signature = map(self._array, (self.lu.storage, self.size, self.size))
        return ir.function("substitute", list(signature), body)

    def _refining(
        self, substitute: ir.Function, rows: np.ndarray, columns: np.ndarray
    ) -> ir.Function:
        real, everywhere = self._real, ir.positions(self.size)
        shares = real.eps * (_ROUNDINGS + np.bincount(rows, minlength=self.size))

        def body(entries: Any, a: Any, has_grown: ir.Node, right: Any, x: Any) -> list[ir.Node]:
            ir.call(substitute, a, right, x)
            broke_down = ir.variable(ir.FALSE)
            with ir.when(has_grown, ir.Likelihood.RARE):
                # Where the true terms of a row are zero, only their falling shows convergence.
                # That excuses no more than the rounding of the largest row.
                noise = Vector.filled(self.size, ir.const(0, real)).copied()
                count, more = ir.variable(0, ir.I32), ir.variable(Vector.viewing(right).is_finite())
                with ir.repeat_while(more, trips=2):
                    residual, terms = _residual(entries, rows, columns, right, x)
                    floor = ir.minimum(noise[everywhere], real.eps * ir.reduce(Op.MAX, terms))
                    allowed = ir.table(shares, real) * terms + floor + real.tiny / real.eps
                    is_small = abs(residual[everywhere]) <= allowed
                    broke_down.set(~ir.reduce(Op.AND, is_small & ir.is_finite(terms)))
                    more.set(broke_down.get() & (count.get() < _MOST_REFINEMENTS))
                    with ir.when(more.get()):
                        noise[everywhere] = ir.maximum(real.eps * terms, noise[everywhere])
                        ir.call(substitute, a, residual, correction := ir.array(real, self.size))
                        x[everywhere] = x[everywhere] + correction[everywhere]
                    count.set(count.get() + 1)
                if self._pivots:  # It is as good as the matrix allows.
                    broke_down.set(False)
                with ir.when(broke_down.get()):
                    x[everywhere] = math.nan
            return [broke_down.get()]

        entries, factors, vector = map(self._array, (len(rows) + 1, self.lu.storage, self.size))
        return ir.function("solve", [entries, factors, ir.BOOL, vector, vector], body)

    def _array(self, size: int) -> ir.ArrayOf:
        return ir.ArrayOf(self._real, size)


def _residual(
    entries: ir.Memory, rows: np.ndarray, columns: np.ndarray, right: ir.Memory, x: ir.Memory
) -> tuple[ir.Memory, ir.Node]:
    """For each row, what is left of the right-hand side, and the sum of the sizes of its terms."""
    residual, terms = (ir.array(right.type, right.size) for _ in range(2))
    order, edges = np.argsort(rows, kind="stable"), edges_of(rows, right.size)
    for i in _LOOPS.each(0, right.size):
        left, total = ir.variable(right[i]), ir.variable(abs(right[i]))
        for e in _LOOPS.segment(edges, i):
            term = entries[_LOOPS.index(order, e)] * x[_LOOPS.index(columns[order], e)]
            left.set(left.get() - term)
            total.set(total.get() + abs(term))
        residual[i], terms[i] = left.get(), total.get()
    return residual, terms[ir.positions(right.size)]
