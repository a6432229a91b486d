"""Factorisations of one computed matrix: unrolled when it is small, in loops otherwise."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from .... import ir
from ....ir import Node, Op
from ....ir.core.continuity import Continuity, marked
from ...arrays.making import asarray, astype, from_elements
from ...evaluator.calls import call
from ...values.constants import nodes_in
from ...values.numbering import from_whole, whole_nodes
from ...values.scalars import add, choose, divide, from_parts, multiply, negative, subtract
from ...values.sources import from_nodes
from ...values.symbolic import (
    COMPLEX,
    REAL,
    Array,
    Scalar,
    bool_node,
    complex_nodes,
    real_node,
)
from ...values.trace import current
from .batches import is_whole

# Rows squared times columns, up to which a factorisation is unrolled.
_MOST_UNROLLED = 600
# The same where each lane has a matrix of its own, and loops would be emitted for every one.
_MOST_IN_LANES = 5000
# So few passes of an inner loop are unrolled all the same.
_FEW = 5


def number(parts: list[Node]) -> Scalar:
    return Scalar(parts[0]) if len(parts) == 1 else from_parts((parts[0], parts[1]))


def _parts(x: Any, is_complex: bool) -> list[Node]:
    return list(complex_nodes(x)) if is_complex else [real_node(x)]


def _size(x: Scalar) -> Node:
    return abs(x.node) if x.imag is None else abs(x.node) + abs(x.imag)


class _Work:
    """A matrix that is changed in place, at indices that `count` gives."""

    def __init__(self, matrix: Array) -> None:
        self.rows, self.columns = matrix.shape
        self._kind = max(matrix.kind, REAL)
        self._is_complex = matrix.kind is COMPLEX
        has_lanes = bool(current().lanes) and any(node.shape for node in nodes_in(matrix))
        most = _MOST_IN_LANES if has_lanes else _MOST_UNROLLED
        self._looped = self.rows * matrix.size > most
        if self._looped and has_lanes:
            raise ir.NotANumber("memory cannot hold a matrix for each lane")
        self._is_whole = self._looped and not current().lanes and is_whole(matrix)
        self._planes: list[Any] = [
            ir.array(current().real, matrix.size) if self._looped else {}
            for _ in range(1 + self._is_complex)
        ]
        if self._is_whole:
            nodes = whole_nodes(astype(matrix, self._kind))
            for plane, node in zip(self._planes, nodes, strict=True):
                plane[ir.positions(matrix.shape)] = node
            return
        current().spend(1, 4 * matrix.size)
        for at, item in np.ndenumerate(matrix.items):
            self[at] = item

    def __getitem__(self, at: tuple[Any, ...]) -> Scalar:
        return number([plane[at[0] * self.columns + at[1]] for plane in self._planes])

    def __setitem__(self, at: tuple[Any, ...], value: Any) -> None:
        for plane, part in zip(self._planes, _parts(value, self._is_complex), strict=True):
            plane[at[0] * self.columns + at[1]] = part

    def count(self, start: Any, stop: Any) -> Iterator[Any]:
        is_few = isinstance(start, int) and isinstance(stop, int) and stop - start <= _FEW
        if self._looped and not is_few:
            with ir.loop(start, stop, trips=self.rows // 2) as i:
                yield i
        else:
            yield from range(start, stop)

    def take_from_row(self, row: Any, factor: Scalar, source: Any, first_column: Any) -> None:
        for j in self.count(first_column, self.columns):
            self[row, j] = subtract(self[row, j], multiply(factor, self[source, j]))

    def part(self, key: Any = ...) -> Array:
        """What the matrix holds now at a constant index."""
        places = np.arange(self.rows * self.columns).reshape(self.rows, self.columns)[key]
        if self._is_whole:
            at = ir.table(places, ir.I32)
            return from_whole(from_nodes([x[at] for x in self._planes], self._kind), places.shape)
        items = (self[0, place] for place in places.ravel().tolist())
        return from_elements(items, places.shape, self._kind)

    def diagonal(self) -> Array:
        return self.part(np.diag_indices(self.rows))


def _triangulate(work: _Work, *, keep_sign: bool) -> None:
    """Gaussian elimination with partial pivoting.

    The pivot rises by conditional swaps, so that every member uses the same indices.
    """
    for k in work.count(0, work.rows - 1):
        for i in work.count(k + 1, work.rows):
            swap = _size(work[i, k]) > _size(work[k, k])
            for j in work.count(k, work.columns):
                upper, lower = work[k, j], work[i, j]
                work[k, j] = choose(swap, lower, upper)
                work[i, j] = choose(swap, negative(upper) if keep_sign else upper, lower)
        pivot = work[k, k]
        inverse = divide(1.0, choose(bool_node(pivot), pivot, 1.0) if keep_sign else pivot)
        for i in work.count(k + 1, work.rows):
            work.take_from_row(i, multiply(work[i, k], inverse), k, k + 1)


def solve(a: Array, b: Array) -> Array:
    """X such that a @ X = b, for matrices of numbers. A singular `a` fails the member."""
    n = len(a)
    with marked(Continuity.SEAMLESS):
        work = _Work(asarray(call(np.hstack, [a, b])))
        _triangulate(work, keep_sign=False)
        for back in work.count(0, n):
            k = n - 1 - back
            inverse = divide(1.0, work[k, k])
            for j in work.count(n, work.columns):
                work[k, j] = multiply(work[k, j], inverse)
            for i in work.count(0, k):
                work.take_from_row(i, work[i, k], k, n)
        regular = bool_node(call(np.all, work.diagonal()))
        solution = work.part(np.s_[:, n:])
    current().fail(~regular, np.linalg.LinAlgError)
    return solution


def solve_banded(band: Array, below: int, b: Array) -> Array:
    """As `solve`, where row i of `band` holds the matrix's from column `i - below` on."""
    n, width = band.shape
    # Swaps widen the band. Rows of zeros give every pass the same bounds.
    first = width + below
    rows = call(np.hstack, [band, np.zeros((n, below)), b])
    with marked(Continuity.SEAMLESS):
        work = _Work(asarray(call(np.pad, rows, ((0, width), (0, 0)))))

        def pairs(i: Any, start: int) -> Iterator[tuple[Any, Any]]:
            """Where each column is in the pivot's row, and in the i-th after that."""
            yield from ((below + j, below + j - i) for j in work.count(start, width))
            yield from ((j, j) for j in work.count(first, work.columns))

        for k in work.count(0, n):
            for i in work.count(1, below + 1):
                swap = _size(work[k + i, below - i]) > _size(work[k, below])
                for own, other in pairs(i, 0):
                    upper, lower = work[k, own], work[k + i, other]
                    work[k, own] = choose(swap, lower, upper)
                    work[k + i, other] = choose(swap, upper, lower)
            inverse = divide(1.0, work[k, below])
            for i in work.count(1, below + 1):
                factor = multiply(work[k + i, below - i], inverse)
                for own, other in pairs(i, 1):
                    work[k + i, other] = subtract(
                        work[k + i, other], multiply(factor, work[k, own])
                    )
        for back in work.count(0, n):
            k = n - 1 - back
            for i in work.count(1, width):
                work.take_from_row(k, work[k, below + i], k + i, first)
            for j in work.count(first, work.columns):
                work[k, j] = divide(work[k, j], work[k, below])
        regular = bool_node(call(np.all, work.part(np.s_[:n, below])))
        solution = work.part(np.s_[:n, first:])
    current().fail(~regular, np.linalg.LinAlgError)
    return solution


def determinant_factors(a: Array) -> Array:
    """Numbers whose product is the determinant."""
    if len(a) <= 3:  # Unlike pivots, minors have the right derivative at a singular matrix.
        return asarray([_by_minors(a.items)])
    with marked(Continuity.SEAMLESS):
        work = _Work(a)
        _triangulate(work, keep_sign=True)
        return work.diagonal()


def _by_minors(a: np.ndarray) -> Any:
    if len(a) == 1:
        return multiply(a[0, 0], 1.0)
    terms = [multiply(x, _by_minors(np.delete(a[1:], j, axis=1))) for j, x in enumerate(a[0])]
    return reduce(lambda rest, term: subtract(term, rest), reversed(terms))


def cholesky(a: Array) -> Array:
    """The lower factor, from the lower triangle. An indefinite `a` fails the member."""
    work, n = _Work(a), len(a)
    for k in work.count(0, n):
        root = Scalar(ir.op(Op.SQRT, work[k, k].node))
        work[k, k] = root
        for i in work.count(k + 1, n):
            work[i, k] = divide(work[i, k], root)
            for j in work.count(k + 1, i + 1):
                x = work[j, k]
                conjugate = x if x.imag is None else from_parts((x.node, -x.imag))
                work[i, j] = subtract(work[i, j], multiply(work[i, k], conjugate))
    definite = bool_node(call(np.all, call(np.real, work.diagonal()) > 0))
    current().fail(~definite, np.linalg.LinAlgError)
    return call(np.tril, work.part())


def exponential(a: Array) -> Array:
    """By scaling, Taylor's series and squaring. The identity is added last, for accuracy."""
    n, real = len(a), current().real
    with marked(Continuity.SEAMLESS):
        given = np.frompyfunc(lambda x: number(_parts(x, a.kind is COMPLEX)), 1, 1)(a.items)
        norm = reduce(ir.maximum, (reduce(Node.__add__, map(_size, row)) for row in given))
        squarings = ir.clamp(ir.op(Op.CEIL, ir.op(Op.LOG2, norm)) + 2, 0, 200)
        scale = Scalar(ir.op(Op.EXP2, -squarings))
        scaled = np.frompyfunc(lambda x: multiply(x, scale), 1, 1)(given)
        is_complex = scaled[0, 0].imag is not None
        held = {
            at: [ir.variable(0, real) for _ in range(1 + is_complex)] for at in np.ndindex(n, n)
        }

        def read() -> dict[Any, Scalar]:
            return {at: number([v.get() for v in variables]) for at, variables in held.items()}

        def write(left: Any, right: Any, addend: Any, factor: Any) -> None:
            """held = (left @ right + addend) * factor"""
            current().spend(1, 8 * n**3)
            for (i, j), variables in held.items():
                total = reduce(
                    add, (multiply(left[i, k], right[k, j]) for k in range(n)), addend[i, j]
                )
                for variable, part in zip(
                    variables, _parts(multiply(total, factor), is_complex), strict=True
                ):
                    variable.set(part)

        terms = 13 if real is ir.F64 else 7
        with ir.loop(0, terms) as k:
            write(scaled, read(), scaled, Scalar(1 / ir.cast(terms - k, real)))
        with ir.loop(0, ir.cast(squarings, ir.I32)):
            excess = read()
            write(excess, excess, {at: add(x, x) for at, x in excess.items()}, 1.0)
        result = np.empty((n, n), object)
        for (i, j), x in read().items():
            result[i, j] = add(x, 1.0) if i == j else x
    return from_elements(result.flat, (n, n))
