"""Solving long sparse systems, in loops whose cost is that of the factors."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from .... import ir
from ...arrays.folding import summed_at
from ...arrays.making import asarray, astype
from ...evaluator.calls import call
from ...values.constants import plain
from ...values.numbering import from_whole, whole_nodes
from ...values.sources import from_nodes, lanes_of
from ...values.symbolic import REAL, Array
from ...values.trace import current, require_room
from .elimination import solve_banded


def solve(rows: np.ndarray, columns: np.ndarray, entries: Any, b: Any) -> Any:
    """For the square matrix with these entries, of which repeated ones are summed."""
    (is_known, values), b = plain(entries), asarray(b)
    n = b.shape[0]
    if is_known:
        try:
            factors = splu(sparse.csc_matrix((values * 1.0, (rows, columns)), (n, n)))
        except RuntimeError as error:
            raise np.linalg.LinAlgError("the matrix is singular") from error
        return substituted(factors, b.reshape(n, -1)).reshape(b.shape)
    pattern = sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), (n, n))
    orders = np.arange(n), np.argsort(reverse_cuthill_mckee(pattern))
    place = min(orders, key=lambda at: np.ptp(np.append(at[columns] - at[rows], 0)))
    rows, offsets = place[rows], place[columns] - place[rows]
    below = -int(offsets.min(initial=0))
    width = below + int(offsets.max(initial=0)) + 1
    require_room(n * (width + below))
    band = summed_at(asarray(entries), rows * width + offsets + below, (n, width))
    ordered = b[np.argsort(place)].reshape(n, -1)
    return solve_banded(band, below, ordered)[place].reshape(b.shape)


def substituted(factors: Any, b: Any, trans: str = "N") -> Any:
    """As `SuperLU.solve`."""
    b, lower, upper = asarray(b), factors.L, factors.U
    before, after = factors.perm_r, factors.perm_c
    if b.ndim not in (1, 2) or b.shape[0] != factors.shape[0] or trans not in ("N", "T", "H"):
        raise ValueError(f"a matrix of shape {factors.shape} is solved with one of {b.shape}")
    if trans != "N":
        lower, upper = ((x.T.conj() if trans == "H" else x.T) for x in (upper, lower))
        before, after = after, before
    halfway = _forward(lower, b[np.argsort(before)])
    mirrored = sparse.csr_matrix(upper)[::-1, ::-1]
    return _forward(mirrored, halfway[::-1])[len(after) - 1 - after]


def _forward(lower: Any, b: Any) -> Array:
    """The solution for a constant lower triangle, by one loop over its entries."""
    scales = 1 / lower.diagonal()
    entries = sparse.tril(sparse.diags(scales) @ lower, -1, "csr").tocoo()
    x = asarray(call(np.multiply, b, scales.reshape(-1, *[1] * (b.ndim - 1))))
    if not entries.nnz:
        return x
    x, trace = astype(x, max(x.kind, REAL)), current()
    nodes = whole_nodes(x)
    shape, count = x.shape + lanes_of(*nodes), nodes[0].count // x.shape[0]
    planes = [ir.ArrayVariable(node, shape) for node in nodes]
    is_complex = entries.dtype.kind == "c"
    parts = (entries.data.real, entries.data.imag) if is_complex else (entries.data,)
    weights = [trace.data(np.ascontiguousarray(part)) for part in parts]
    with ir.loop(0, entries.nnz) as k:
        row, column = (
            ir.gather(ir.table(at * count, ir.I32), k) for at in (entries.row, entries.col)
        )
        with ir.loop(0, count) as j:
            known = [plane.memory[column + j] for plane in planes]
            terms = [weights[0][k] * each for each in known]
            if is_complex:
                terms = [terms[0] - weights[1][k] * known[1], terms[1] + weights[1][k] * known[0]]
            for plane, term in zip(planes, terms, strict=True):
                plane.memory[row + j] = plane.memory[row + j] - term
    return from_whole(from_nodes([plane.get() for plane in planes], x.kind), x.shape)
