"""The eigenvalues of one computed symmetric matrix, by Jacobi's method."""

from __future__ import annotations

import itertools
from functools import reduce

import numpy as np

from .... import ir
from ....ir import Node, Op
from ....ir.core.continuity import Continuity, marked
from ...values.symbolic import Scalar, real_node
from ...values.trace import current


def _frozen(x: Node) -> Node:
    """A number of size 1 at most, with no derivative."""
    return ir.op(Op.RINT, x * 2.0**100) * 2.0**-100


def _rotate(a: np.ndarray, vectors: np.ndarray, p: int, q: int) -> None:
    """Turn the axes p and q so that `a[p, q]` becomes zero."""
    gap, twice = a[q, q] - a[p, p], 2 * a[p, q]
    divisor = gap + ir.op(Op.COPYSIGN, ir.op(Op.HYPOT, gap, twice), gap)
    tangent = ir.select(ir.equal(divisor, 0), 0, twice / divisor)
    cosine = 1 / ir.op(Op.SQRT, 1 + tangent * tangent)
    sine, shift = tangent * cosine, tangent * a[p, q]
    others = [row for k, row in enumerate(a) if k not in (p, q)]
    for row in (*others, *vectors):
        row[p], row[q] = cosine * row[p] - sine * row[q], sine * row[p] + cosine * row[q]
    a[p, p], a[q, q], a[p, q] = a[p, p] - shift, a[q, q] + shift, real_node(0.0)
    a[q, p] = a[p, q]
    a[p], a[q] = a[:, p].copy(), a[:, q].copy()


def _eigenvectors(a: np.ndarray) -> np.ndarray:
    n = len(a)
    start = np.array([a, np.eye(n)], object)
    held = [ir.variable(x, current().real) for x in start.flat]

    def read() -> np.ndarray:
        return np.fromiter((each.get() for each in held), object).reshape(start.shape)

    # Convergence is quadratic, and a fixed count keeps members in step.
    with ir.loop(0, 1 if n <= 2 else 5 + n.bit_length()):
        state = read()
        for p, q in itertools.combinations(range(n), 2):
            _rotate(state[0], state[1], p, q)
        for each, value in zip(held, state.flat, strict=True):
            each.set(value)
    return read()[1]


def eigenvalues(matrix: np.ndarray) -> np.ndarray:
    """In no particular order.

    The rotations have no derivative where eigenvalues coincide, so they are found from frozen
    numbers. Perturbation theory then gives the values, with their first and second derivatives.
    """
    n, each = len(matrix), np.frompyfunc
    current().spend(1, 12 * n**3)
    with marked(Continuity.SEAMLESS):
        a = each(real_node, 1, 1)(matrix)
        size = reduce(ir.maximum, map(abs, a.flat))
        size = ir.select(size > 0, size, 1)
        vectors = _eigenvectors(each(lambda x: _frozen(x / size), 1, 1)(a))
        b, least = vectors.T @ a @ vectors, size * float(np.finfo(size.type.dtype).eps) ** 0.5
        values = list(b.diagonal())
        for i, j in itertools.combinations(range(n), 2):
            gap = b[i, i] - b[j, j]
            is_apart = abs(gap) > least
            push = ir.select(is_apart, b[i, j] / ir.select(is_apart, gap, 1) * b[i, j], 0)
            values[i], values[j] = values[i] + push, values[j] - push
        return np.fromiter(map(Scalar, values), object)
