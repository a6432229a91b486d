"""A sparse Jacobian, by eliminating the inner vertices of a linearised graph.

To eliminate a vertex is to join each edge into it with each edge out of it (Griewank and Walther,
Evaluating Derivatives, chapter 9). The host works out which products that takes, and the kernel
forms them from tables.

A vertex with many edges both ways, such as a total that every equation reads, would make the
Jacobian dense. It is kept instead, as a further row and column. If w are the kept vertices, the
matrix is [[C, D], [A, B]], where the outputs change by C u + D w, and w = A u + B w.
"""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ..core import builder as build
from ..core import structure
from ..core.leaves import const, is_const
from ..core.nodes import Memory, Node
from ..core.ops import Op
from ..core.tabled import Tabled
from .activity import plus
from .graph import Graph

# A vertex is kept if it would take so many products for each of its edges, and a few more.
_MOST_AN_EDGE, _FEW_PRODUCTS = 4, 1024
# Up to this many products are unrolled.
_MOST_UNROLLED = 600
_GOLDEN = (5**0.5 - 1) / 2


class _Terms(NamedTuple):
    """Each adds a coefficient times two items of the work array to an edge. Item 0 is 1."""

    heads: np.ndarray
    tails: np.ndarray
    coefficients: np.ndarray
    left: np.ndarray
    right: np.ndarray

    def at(self, which: np.ndarray) -> _Terms:
        return _Terms(*(column[which] for column in self))

    @staticmethod
    def joined(*parts: _Terms) -> _Terms:
        return _Terms(*map(np.concatenate, zip(*parts, strict=True)))


class _Sums(NamedTuple):
    """Terms in runs, each of which is one edge's. Like lengths are together, for the predictor."""

    terms: _Terms
    lengths: np.ndarray

    @property
    def edges(self) -> np.ndarray:
        return np.r_[0, np.cumsum(self.lengths)]


class Elimination:
    """The plan for a graph's Jacobian, which must be square.

    Attributes:
        size: That of the matrix, with the kept vertices last.
        rows, columns: Those of its entries.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._firsts = list(accumulate((weight.count for weight in graph.weights), initial=0))
        self._items = self._firsts[-1]
        self._steps: list[_Sums] = []
        one = np.zeros(len(graph.heads), int)
        terms = _Terms(graph.heads, graph.tails, graph.coefficients, graph.factors, one)
        is_inner = np.ones(graph.size, bool)
        number = np.zeros(graph.size, int)
        for ends in (graph.inputs, graph.outputs):
            is_inner[ends.start : ends.stop] = False
            number[ends.start : ends.stop] = np.arange(len(ends))
        while (chosen := _cheapest(terms, is_inner)).any():
            terms = self._without(terms, chosen)
        self._last = _by_edge(terms)
        heads, tails = self._last.terms.at(self._last.edges[:-1])[:2]
        kept = np.unique(heads[is_inner[heads]])
        self.size = len(graph.inputs) + len(kept)
        number[kept] = np.arange(len(graph.inputs), self.size)
        self.rows, self.columns = number[heads], number[tails]

    @property
    def products(self) -> int:
        return sum(len(each.terms.heads) for each in (*self._steps, self._last))

    def emit(self, entries: Memory, scale: float = 1) -> None:
        """Write the first items of `entries`. A slope that is not finite is taken as zero.

        An infinite one, as of sqrt at 0, would freeze its state and pass for no error. And the NaN
        of an arm that is not taken must not spread.
        """
        loops = Tabled(is_unrolled=self.products <= _MOST_UNROLLED)
        work = _Registers(self._graph, self._firsts) if loops.is_unrolled else self._stored()
        if self._steps:
            terms = _Terms.joined(*(each.terms for each in self._steps))
            steps = _Sums(terms, np.concatenate([each.lengths for each in self._steps]))
            _add_up(loops, steps, work, work, self._firsts[-1])
        last = self._last.terms._replace(coefficients=scale * self._last.terms.coefficients)
        _add_up(loops, _Sums(last, self._last.lengths), work, entries, 0)

    def _stored(self) -> Memory:
        weights, count = self._graph.weights, self._firsts[-1]
        work = build.array(weights[0].type, self._items)
        for weight, first in zip(weights, self._firsts, strict=False):
            work[structure.positions(weight.shape, first)] = weight
        if self._graph.may_be_infinite:
            with build.loop(0, count) as i:
                work[i] = _finite(work[i])
        return work

    def _without(self, terms: _Terms, chosen: np.ndarray) -> _Terms:
        """The terms once these vertices, of which no two are neighbours, are gone."""
        is_head, is_tail = chosen[terms.heads], chosen[terms.tails]
        size = len(chosen)
        is_fed = np.bincount(terms.heads, minlength=size) > 0
        is_read = np.bincount(terms.tails, minlength=size) > 0
        is_needed = (is_head & is_read[terms.heads]) | (is_tail & is_fed[terms.tails])
        edges = self._evaluated(terms.at(is_needed))
        into, out = edges.at(chosen[edges.heads]), edges.at(chosen[edges.tails])
        into = into.at(np.argsort(into.heads, kind="stable"))
        counts = np.bincount(into.heads, minlength=size)
        starts, lengths = np.cumsum(counts) - counts, counts[out.tails]
        a = out.at(np.repeat(np.arange(len(lengths)), lengths))
        b = into.at(_ranges(starts[out.tails], lengths))
        products = _Terms(a.heads, b.tails, a.coefficients * b.coefficients, a.left, b.left)
        return _Terms.joined(terms.at(~is_head & ~is_tail), products)

    def _evaluated(self, terms: _Terms) -> _Terms:
        """One term for each edge, with no right factor."""
        sums = _by_edge(terms)
        found = sums.terms.at(sums.edges[:-1])
        is_new = (sums.lengths > 1) | ((found.left > 0) & (found.right > 0))
        found.left[:] += found.right
        found.right[:] = 0
        if count := int(is_new.sum()):
            needed = sums.terms.at(np.repeat(is_new, sums.lengths))
            self._steps.append(_Sums(needed, sums.lengths[is_new]))
            found.left[is_new], found.coefficients[is_new] = self._items + np.arange(count), 1
            self._items += count
        return found


def _cheapest(terms: _Terms, is_inner: np.ndarray) -> np.ndarray:
    """The vertices to eliminate next: by Markowitz's rule, those cheaper than any neighbour."""
    size = len(is_inner)
    heads, tails = np.divmod(_distinct(terms.heads * size + terms.tails), size)
    into, out = (np.bincount(ends, minlength=size) for ends in (heads, tails))
    cost, degree = into * out, into + out
    chosen = is_inner & (degree > 0) & (cost <= _MOST_AN_EDGE * degree + _FEW_PRODUCTS)
    # Near ties are broken out of order, so that a long chain goes in a few rounds.
    rank = np.frexp(cost)[1] + np.arange(size) * _GOLDEN % 1
    is_contested = chosen[heads] & chosen[tails]
    heads, tails = heads[is_contested], tails[is_contested]
    chosen[np.where(rank[heads] > rank[tails], heads, tails)] = False
    return chosen


def _distinct(keys: np.ndarray) -> np.ndarray:
    keys = np.sort(keys, kind="stable")  # They are in long runs, which this sort merges.
    return keys[np.diff(keys, prepend=-1) > 0]


def _by_edge(terms: _Terms) -> _Sums:
    """An edge's constant terms become one."""
    is_computed = (terms.left > 0) | (terms.right > 0)
    keys = 2 * (terms.heads * (terms.tails.max(initial=0) + 1) + terms.tails) + is_computed
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero((np.diff(keys[order], prepend=-1) > 0) | is_computed[order])
    merged = np.add.reduceat(terms.coefficients[order], firsts)
    order = order[firsts]
    terms = terms.at(order)._replace(coefficients=merged)
    starts = np.flatnonzero(np.diff(keys[order] >> 1, prepend=-1))
    lengths = np.diff(starts, append=len(order))
    by_length = np.argsort(lengths, kind="stable")
    return _Sums(terms.at(_ranges(starts[by_length], lengths[by_length])), lengths[by_length])


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def _add_up(loops: Tabled, sums: _Sums, work: Any, target: Any, first: int) -> None:
    terms, edges, real = sums.terms, sums.edges, work.type
    for k in loops.each(0, len(sums.lengths)):
        total = build.variable(0, real)
        for e in loops.segment(edges, k):
            product = work[loops.index(terms.left, e)] * work[loops.index(terms.right, e)]
            coefficient = loops.number(terms.coefficients, e, real)
            if is_const(total.get(), 0) or (is_const(coefficient) and abs(coefficient.attr) == 1):
                total.set(plus(total.get(), coefficient * product))
            else:
                total.set(build.op(Op.FMA, coefficient, product, total.get()))
        target[first + k] = total.get()


class _Registers(dict[int, Node]):
    """The work array of unrolled code."""

    def __init__(self, graph: Graph, firsts: list[int]) -> None:
        self._graph, self._firsts, self.type = graph, firsts, graph.weights[0].type

    def __missing__(self, item: int) -> Node:
        k = bisect_right(self._firsts, item) - 1
        weight = structure.gather(self._graph.weights[k], item - self._firsts[k])
        return _finite(weight) if self._graph.may_be_infinite else weight


def _finite(weight: Node) -> Node:
    return build.select(build.is_finite(weight), weight, const(0, weight.type))
