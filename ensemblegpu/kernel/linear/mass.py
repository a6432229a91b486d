"""Constant sparse matrices, and the constraints that a singular mass matrix implies."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from ... import ir
from ..model.model import Model
from ..model.system import System
from ..vectors import Vector

# A coupled part of a mass matrix with more rows than this is not made dense.
_LARGEST_DENSE = 300
# In a larger part, a singular value below this share of the greatest counts as zero.
_LEAST_SINGULAR_VALUE = 1e-11


class ConstantMatrix:
    """A product of sparse matrices that are known when the kernel is built, the last applied first.

    With none it is the identity.
    """

    def __init__(self, system: System, *factors: Any) -> None:
        self._system = system
        self._factors = [x for x in factors if x is not None and not is_identity(x)]
        self.is_identity = not self._factors

    def times(self, vector: Vector) -> Vector:
        """The product with each of the vector's blocks."""
        if self.is_identity:
            return vector
        time = ir.const(0, vector.type)
        blocks = vector.split(self._system.width)
        return self._system.joined([self._system.apply(self._model, time, x)[0] for x in blocks])

    def applied(self, x: Vector) -> Vector:
        """The product with one block, in code that is not shared."""
        for matrix in reversed(self._factors):
            x = x.left_times(matrix)
        return x

    @cached_property
    def _model(self) -> Model:
        real, sizes = self._system.real, [self._system.width]
        return Model.define("product", real, sizes, lambda t, x: (self.applied(x), ir.FALSE))


def unit_rows(matrix: Any) -> np.ndarray:
    """Whether each row is that of the identity."""
    return np.asarray((np.diff(matrix.indptr) == 1) & (matrix.diagonal() == 1))


def is_identity(matrix: Any) -> bool:
    return matrix.shape[0] == matrix.shape[1] and bool(unit_rows(matrix).all())


def inverse_of(matrix: Any) -> Any:
    from scipy import sparse
    from scipy.sparse.linalg import inv

    if matrix.nnz == np.count_nonzero(matrix.diagonal()):
        return sparse.diags(1 / matrix.diagonal())
    return inv(matrix.tocsc())


def off_range(matrix: Any) -> Any:
    """An orthonormal basis, in sparse columns, of the vectors that are orthogonal to its range."""
    from scipy import sparse
    from scipy.sparse import csgraph

    # Rows and columns are scaled first, so that a small mass is not taken for none.
    n, scaled = matrix.shape[0], sparse.coo_array(matrix, copy=True)
    scales = np.zeros((2, n))
    for largest, lines in zip(scales, (scaled.row, scaled.col), strict=True):
        np.maximum.at(largest, lines, abs(scaled.data))
        scaled.data /= largest[lines]
    links = sparse.coo_array((scaled.data, (scaled.row, scaled.col + n)), (2 * n, 2 * n))
    parts = csgraph.connected_components(links, directed=False)[1][:n]
    empty = np.flatnonzero(scales[0] == 0)
    found = [(np.ones(len(empty)), empty, np.arange(len(empty)))]
    coupled, count = np.flatnonzero(np.bincount(parts)[parts] > 1), len(empty)
    coupled, scaled = coupled[np.argsort(parts[coupled], kind="stable")], scaled.tocsr()
    groups = np.split(coupled, np.flatnonzero(np.diff(parts[coupled])) + 1) if len(coupled) else []
    for rows in groups:
        part = scaled[rows]
        used, places = np.unique(part.indices, return_inverse=True)
        part = sparse.csr_array((part.data, places, part.indptr), (len(rows), len(used)))
        null = _null_of_dense(part) if len(rows) <= _LARGEST_DENSE else _null_of_sparse(part)
        noise = 8 * len(rows) * np.finfo(float).eps
        basis = np.linalg.qr(np.where(abs(null) > noise, null, 0) / scales[0][rows, None])[0]
        i, j = basis.nonzero()
        found.append((basis[i, j], rows[i], count + j))
        count += basis.shape[1]
    values, *indices = map(np.concatenate, zip(*found, strict=True))
    return sparse.csr_array((values, indices), (n, count))


def _null_of_dense(matrix: Any) -> np.ndarray:
    left, singular_values, _ = np.linalg.svd(matrix.toarray())
    noise = 8 * max(matrix.shape) * np.finfo(float).eps
    return np.asarray(left[:, np.count_nonzero(singular_values > noise * singular_values[0]) :])


def _null_of_sparse(matrix: Any) -> np.ndarray:
    """By inverse iteration with δ² (δ² + A Aᵀ)⁻¹, which keeps only what is off A's range."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    (m, n), delta, random = matrix.shape, _LEAST_SINGULAR_VALUE, np.random.default_rng(0)
    blocks = [[delta * sparse.identity(m), matrix], [matrix.T, -delta * sparse.identity(n)]]
    factors, count = splu(sparse.bmat(blocks, "csc")), 4
    while True:
        trial = random.standard_normal((m, min(count, m)))
        for _ in range(3):
            right = np.r_[np.linalg.qr(trial)[0], np.zeros((n, trial.shape[1]))]
            trial = delta * factors.solve(right)[:m]
        left, kept, _ = np.linalg.svd(trial, full_matrices=False)
        if kept[-1] < 0.5 or count >= m:
            return np.asarray(left[:, kept >= 0.5])
        count *= 4
