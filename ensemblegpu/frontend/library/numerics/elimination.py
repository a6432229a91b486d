"""Dense factorisations of one computed matrix: unrolled when it is small, in loops otherwise."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from .... import ir
from ....ir import Node, Op
from ....ir.core.continuity import Continuity, marked
from ...values.scalars import add, choose, divide, from_parts, multiply, negative, subtract
from ...values.symbolic import COMPLEX, Scalar, bool_node, complex_nodes, kind_of, real_node
from ...values.trace import current

# Rows squared times columns, up to which a factorisation is unrolled.
_MOST_UNROLLED = 600


def number(parts: list[Node]) -> Scalar:
    return Scalar(parts[0]) if len(parts) == 1 else from_parts((parts[0], parts[1]))


def _parts(x: Any, is_complex: bool) -> list[Node]:
    return list(complex_nodes(x)) if is_complex else [real_node(x)]


def _size(x: Scalar) -> Node:
    return abs(x.node) if x.imag is None else abs(x.node) + abs(x.imag)


class _Work:
    """A matrix that is changed in place, at indices that `count` gives."""

    def __init__(self, items: np.ndarray) -> None:
        self.rows, self.columns = items.shape
        self._is_complex = any(kind_of(x) is COMPLEX for x in items.flat)
        self._looped = self.rows * items.size > _MOST_UNROLLED
        current().spend(1, 4 * items.size)
        self._planes: list[Any] = [
            ir.array(current().real, items.size) if self._looped else {}
            for _ in range(1 + self._is_complex)
        ]
        for at in np.ndindex(items.shape):
            self[at] = items[at]

    def __getitem__(self, at: tuple[Any, ...]) -> Scalar:
        return number([plane[at[0] * self.columns + at[1]] for plane in self._planes])

    def __setitem__(self, at: tuple[Any, ...], value: Any) -> None:
        for plane, part in zip(self._planes, _parts(value, self._is_complex), strict=True):
            plane[at[0] * self.columns + at[1]] = part

    def count(self, start: Any, stop: Any) -> Iterator[Any]:
        if self._looped:
            with ir.loop(start, stop, trips=self.rows // 2) as i:
                yield i
        else:
            yield from range(start, stop)

    def take_from_row(self, row: Any, factor: Scalar, source: Any, first_column: Any) -> None:
        for j in self.count(first_column, self.columns):
            self[row, j] = subtract(self[row, j], multiply(factor, self[source, j]))

    def items(self, first_column: int = 0) -> np.ndarray:
        items = np.empty((self.rows, self.columns - first_column), object)
        for i, j in np.ndindex(items.shape):
            items[i, j] = self[i, first_column + j]
        return items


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


def solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """X such that a @ X = b, for matrices of numbers. A singular `a` fails the member."""
    n = len(a)
    with marked(Continuity.SEAMLESS):
        work = _Work(np.hstack([a, b]))
        _triangulate(work, keep_sign=False)
        for back in work.count(0, n):
            k = n - 1 - back
            inverse = divide(1.0, work[k, k])
            for j in work.count(n, work.columns):
                work[k, j] = multiply(work[k, j], inverse)
            for i in work.count(0, k):
                work.take_from_row(i, work[i, k], k, n)
        regular = reduce(Node.__and__, (bool_node(work[k, k]) for k in range(n)))
        solution = work.items(n)
    current().fail(~regular, np.linalg.LinAlgError)
    return solution


def determinant_factors(a: np.ndarray) -> list[Any]:
    """Numbers whose product is the determinant."""
    if len(a) <= 3:  # Unlike pivots, minors have the right derivative at a singular matrix.
        return [_by_minors(a)]
    with marked(Continuity.SEAMLESS):
        work = _Work(a)
        _triangulate(work, keep_sign=True)
        return [work[k, k] for k in range(len(a))]


def _by_minors(a: np.ndarray) -> Any:
    if len(a) == 1:
        return multiply(a[0, 0], 1.0)
    terms = [multiply(x, _by_minors(np.delete(a[1:], j, axis=1))) for j, x in enumerate(a[0])]
    return reduce(lambda rest, term: subtract(term, rest), reversed(terms))


def cholesky(a: np.ndarray) -> np.ndarray:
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
    definite = reduce(Node.__and__, (work[k, k].node > 0 for k in range(n)))
    current().fail(~definite, np.linalg.LinAlgError)
    return np.where(np.tri(n, dtype=bool), work.items(), 0.0)


def exponential(a: np.ndarray) -> np.ndarray:
    """By scaling, Taylor's series and squaring. The identity is added last, for accuracy."""
    n, real = len(a), current().real
    with marked(Continuity.SEAMLESS):
        given = _Work(a).items()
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
    return result
