"""Sparse matrices of constant pattern times computed values. Only stored entries cost anything."""

from __future__ import annotations

import copy
import math
import operator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...arrays.contraction import sparse_product
from ...arrays.making import asarray, from_elements
from ...arrays.narrow import in_default_type
from ...evaluator.holders import differences
from ...values.numbering import Numbered, holding, is_long
from ...values.registry import method
from ...values.scalars import add, multiply
from ...values.storage import live
from ...values.symbolic import Array, number_kind
from ...values.trace import current, refuse

# A product of more terms than this is kept whole.
_MOST_UNROLLED = 600


class _Filled(NamedTuple):
    """A matrix whose `data` the model has written. `pattern` holds each entry's place in that."""

    pattern: Any
    data: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def T(self) -> _Filled:
        return _Filled(self.pattern.T, self.data)

    def copy(self) -> _Filled:
        return _Filled(self.pattern, holding(self.data.cells.copy(), self.data.kind))

    def by_row(self) -> tuple[Any, np.ndarray, np.ndarray]:
        """As the arrays of CSR, but with no repeated entries summed."""
        order = np.argsort(self.pattern.row, kind="stable")
        starts = np.searchsorted(self.pattern.row[order], np.arange(self.shape[0] + 1))
        weights = holding(self.data.cells.ravel()[self.pattern.data[order] - 1], self.data.kind)
        return weights, self.pattern.col[order], starts

    def toarray(self) -> Array:
        weights, indices, starts = self.by_row()
        dense = np.zeros(self.shape, object)
        for row in range(self.shape[0]):
            for k in range(*starts[row : row + 2]):
                dense[row, indices[k]] = add(dense[row, indices[k]], weights[int(k)])
        return from_elements(dense.flat, self.shape, self.data.kind)

    def __matmul__(self, other: Any) -> Any:
        refuse(
            "a sparse matrix whose `data` the model writes is multiplied by another sparse matrix",
            "Apply them one at a time, as in `A @ (B @ y)`",
        )


def _product(matrix: Any, dense: Any) -> Any:
    if isinstance(matrix, _Filled):
        weights, indices, starts = matrix.by_row()
    else:
        rows = sparse.csr_array(matrix)
        weights, indices, starts = rows.data * 1.0, rows.indices, rows.indptr
    array = asarray(dense)
    if array.ndim not in (1, 2) or array.shape[0] != matrix.shape[1]:
        raise ValueError(f"a matrix of shape {matrix.shape} cannot multiply one of {array.shape}")
    products = len(indices) * math.prod(array.shape[1:])
    if is_long(products) and (type(array) is Numbered or products > _MOST_UNROLLED):
        block = holding(array.cells.reshape(array.shape[0], -1), array.kind)
        product = sparse_product(asarray(weights), indices, starts, in_default_type(block))
        return holding(product.cells.reshape(matrix.shape[0], *array.shape[1:]), product.kind)
    items, weights = array.items, asarray(weights).items
    columns = items.reshape(len(items), -1).T
    current().spend(1, 2 * len(weights) * len(columns))

    def entry(row: int, column: np.ndarray) -> Any:
        terms = [multiply(weights[k], column[indices[k]]) for k in range(*starts[row : row + 2])]
        return reduce(add, terms) if terms else 0.0

    entries = (entry(row, column) for row in range(matrix.shape[0]) for column in columns)
    return from_elements(entries, (matrix.shape[0], *items.shape[1:]))


class _Combination:
    """A sum of sparse matrices, each with a computed factor, as in `D * laplacian`."""

    __array_ufunc__ = None  # So that NumPy's operators defer to the reflected ones here.

    def __init__(self, terms: list[tuple[Any, Any]], *, is_view: bool = False) -> None:
        """A view, as a transpose is in SciPy, sees later writes to the matrix's `data`."""
        self.terms = [(f, m.copy() if type(m) is _Filled and not is_view else m) for f, m in terms]
        self.is_view = is_view
        self.shape = terms[0][1].shape

    @property
    def T(self) -> _Combination:
        return _Combination([(f, matrix.T) for f, matrix in self.terms], is_view=self.is_view)

    def __matmul__(self, other: Any) -> Any:
        if sparse.issparse(other):
            other = live(other)
            return _Combination([(factor, matrix @ other) for factor, matrix in self.terms])
        return reduce(operator.add, [f * _product(matrix, other) for f, matrix in self.terms])

    def __rmatmul__(self, other: Any) -> Any:
        return (self.T @ (live(other) if sparse.issparse(other) else asarray(other)).T).T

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
        first = self.terms[0][1]
        if not isinstance(getattr(first, "pattern", first), sparse.spmatrix):
            refuse(
                "a sparse array is multiplied element by element with computed values",
                "Use `@` for a matrix product, or `.toarray()` outside the model",
            )

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / other)

    def __neg__(self) -> Any:
        return self * -1.0

    def __add__(self, other: Any) -> Any:
        other = _combination(other)
        if isinstance(other, _Combination):
            return _Combination(self.terms + other.terms)
        return self.toarray() + other

    def __sub__(self, other: Any) -> Any:
        return self + -_combination(other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def toarray(self) -> Any:
        return reduce(operator.add, [factor * matrix.toarray() for factor, matrix in self.terms])

    def transpose(self) -> _Combination:
        return self.T

    dot, __radd__ = __matmul__, __add__


@method(sparse.spmatrix, "__written__")
@method(sparse.sparray, "__written__")
def _written(matrix: Any) -> _Combination | None:
    """The matrix with its present `data`, if nothing else about it has changed."""
    old, new = vars(matrix), live(vars(matrix))
    if matrix.format not in ("csr", "csc", "coo", "dia", "bsr") or matrix.ndim != 2:
        return None
    if any(new.get(k) is not v or any(differences(v)) for k, v in old.items() if k != "data"):
        return None
    data = asarray(new["data"])
    is_input = any(np.shares_memory(matrix.data, each) for _, each in current().varied_arrays)
    if data.shape != matrix.data.shape or (is_input and new["data"] is matrix.data):
        return None
    pattern = copy.copy(matrix)
    pattern.data = np.arange(1, data.size + 1).reshape(data.shape)
    filled = _Filled(pattern.tocoo(), data)
    return _Combination([(1.0, filled)], is_view=matrix.format not in ("dia", "bsr"))


def _combination(value: Any) -> Any:
    if not sparse.issparse(value):
        return value
    written = _written(value) if any(differences(value)) else None
    return written or _Combination([(1.0, live(value))])


def _register(owner: type, name: str) -> None:
    @method(owner, name)
    def run(self: Any, other: Any) -> Any:
        return getattr(_combination(self), name)(other)


for _owner in (sparse.spmatrix, sparse.sparray, _Combination):
    for _name in ("__matmul__", "__rmatmul__", "__mul__", "__rmul__", "__truediv__", "dot"):
        _register(_owner, _name)
    for _name in ("__add__", "__radd__", "__sub__", "__rsub__"):
        _register(_owner, _name)
