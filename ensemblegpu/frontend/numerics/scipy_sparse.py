"""Constant sparse matrices times computed values. Only the stored entries cost anything."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from ..arrays import asarray, from_elements
from ..registry import method
from ..scalars import add, multiply
from ..trace import current, refuse
from ..values import number_kind


def _product(matrix: Any, dense: Any) -> Any:
    rows, items = sparse.csr_array(matrix), asarray(dense).items
    if items.ndim not in (1, 2) or len(items) != rows.shape[1]:
        raise ValueError(f"a matrix of shape {rows.shape} cannot multiply one of {items.shape}")
    columns = items.reshape(len(items), -1).T
    current().spend(1, 2 * rows.nnz * len(columns))
    weights, indices, starts = rows.data * 1.0, rows.indices, rows.indptr

    def entry(row: int, column: np.ndarray) -> Any:
        terms = [multiply(weights[k], column[indices[k]]) for k in range(*starts[row : row + 2])]
        return reduce(add, terms) if terms else 0.0

    entries = (entry(row, column) for row in range(rows.shape[0]) for column in columns)
    return from_elements(entries, (rows.shape[0], *items.shape[1:]))


class _Combination:
    """A sum of constant sparse matrices, each with a computed factor, as in `D * laplacian`."""

    __array_ufunc__ = None  # So that NumPy's operators defer to the reflected ones here.

    def __init__(self, terms: list[tuple[Any, Any]]) -> None:
        self.terms = terms
        self.shape = terms[0][1].shape

    @property
    def T(self) -> _Combination:
        return _Combination([(factor, matrix.T) for factor, matrix in self.terms])

    def __matmul__(self, other: Any) -> Any:
        if sparse.issparse(other):
            return _Combination([(factor, matrix @ other) for factor, matrix in self.terms])
        return reduce(operator.add, [f * _product(matrix, other) for f, matrix in self.terms])

    def __rmatmul__(self, other: Any) -> Any:
        return (self.T @ (other if sparse.issparse(other) else asarray(other)).T).T

    def __mul__(self, other: Any) -> Any:
        if number_kind(other) is not None:
            return _Combination([(factor * other, matrix) for factor, matrix in self.terms])
        self._require_matrix()
        return self @ other

    def __rmul__(self, other: Any) -> Any:
        if number_kind(other) is not None:
            return self * other
        self._require_matrix()
        return self.__rmatmul__(other)

    def _require_matrix(self) -> None:
        if not isinstance(self.terms[0][1], sparse.spmatrix):
            refuse(
                "a sparse array is multiplied element by element with computed values",
                "Use `@` for a matrix product, or `.toarray()` outside the model",
            )

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / other)

    def __neg__(self) -> Any:
        return self * -1.0

    def __add__(self, other: Any) -> Any:
        if isinstance(other, _Combination):
            return _Combination(self.terms + other.terms)
        if sparse.issparse(other):
            return _Combination([*self.terms, (1.0, other)])
        return self.toarray() + other

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def toarray(self) -> Any:
        return reduce(operator.add, [factor * matrix.toarray() for factor, matrix in self.terms])

    dot, __radd__ = __matmul__, __add__


def _register(owner: type, name: str) -> None:
    @method(owner, name)
    def run(self: Any, other: Any) -> Any:
        return getattr(self if owner is _Combination else _Combination([(1.0, self)]), name)(other)


for _owner in (sparse.spmatrix, sparse.sparray, _Combination):
    for _name in ("__matmul__", "__rmatmul__", "__mul__", "__rmul__", "__truediv__", "dot"):
        _register(_owner, _name)
    for _name in ("__add__", "__radd__", "__sub__", "__rsub__"):
        _register(_owner, _name)
