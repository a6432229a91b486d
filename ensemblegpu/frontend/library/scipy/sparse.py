"""Sparse matrices of constant pattern times computed values. Only stored entries cost anything."""

from __future__ import annotations

import copy
import functools
import itertools
import math
import operator
from functools import reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from ...arrays.contraction import sparse_product
from ...arrays.folding import summed_at
from ...arrays.making import asarray, from_elements
from ...arrays.narrow import in_default_type
from ...evaluator.calls import call
from ...evaluator.holders import differences
from ...values.constants import concrete
from ...values.numbering import Numbered, holding, is_long
from ...values.registry import implements, method
from ...values.scalars import add, multiply
from ...values.storage import live
from ...values.symbolic import Array, Choice, dtype_of, number_kind
from ...values.trace import current, refuse

# A product of more terms than this is kept whole.
_MOST_UNROLLED = 600


class _Filled(NamedTuple):
    """A matrix whose `data` are computed. `pattern` holds each entry's place in that."""

    pattern: Any
    data: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def T(self) -> _Filled:
        return _Filled(self.pattern.T, self.data)

    def copy(self) -> _Filled:
        return _Filled(self.pattern, holding(asarray(self.data).cells.copy(), self.data.kind))

    def by_row(self) -> tuple[Any, np.ndarray, np.ndarray]:
        """As the arrays of CSR, but with no repeated entries summed."""
        order = np.argsort(self.pattern.row, kind="stable")
        starts = np.searchsorted(self.pattern.row[order], np.arange(self.shape[0] + 1))
        weights = holding(
            asarray(self.data).cells.ravel()[self.pattern.data[order] - 1], self.data.kind
        )
        return weights, self.pattern.col[order], starts

    @property
    def entries(self) -> tuple[np.ndarray, np.ndarray, Any]:
        """The row, the column and the value of each, which may share its place with others."""
        return self.pattern.row, self.pattern.col, self.data.ravel()[self.pattern.data - 1]

    def toarray(self) -> Array:
        rows, columns, values = self.entries
        dense = call(np.zeros, self.shape, dtype_of(self.data))
        call(np.add.at, dense, (rows, columns), values)
        return asarray(dense)


def _is_matrix(matrix: Any) -> bool:
    """Whether `*` means `@` for it, as it does not for a sparse array."""
    return isinstance(getattr(matrix, "pattern", matrix), sparse.spmatrix)


def _filled(like: Any, shape: Any, rows: np.ndarray, columns: np.ndarray, values: Any) -> _Filled:
    """A matrix with these entries, which is a sparse array if the other is."""
    make = sparse.coo_matrix if _is_matrix(like) else sparse.coo_array
    return _Filled(make((np.arange(1, len(rows) + 1), (rows, columns)), shape), asarray(values))


def _entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    if isinstance(matrix, _Filled):
        return matrix.entries
    listed = sparse.coo_array(matrix)
    return listed.row, listed.col, listed.data * 1.0


def _times(a: Any, b: Any) -> Any:
    """The product of two sparse matrices. Each term of a computed one stays an entry."""
    if _Filled not in (type(a), type(b)):
        return a @ b
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"a matrix of shape {a.shape} cannot multiply one of {b.shape}")
    (rows, inner, left), (outer, columns, right) = _entries(a), _entries(b)
    order = np.argsort(outer, kind="stable")
    starts = np.searchsorted(outer[order], np.arange(b.shape[0] + 1))
    counts = np.diff(starts)[inner]
    own = np.repeat(np.arange(len(rows)), counts)
    other = order[np.arange(len(own)) + (starts[inner] - np.cumsum(counts) + counts)[own]]
    values = call(np.multiply, left[own], right[other])
    return _filled(a, (a.shape[0], b.shape[1]), rows[own], columns[other], values)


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


def _refuse(what: str) -> NoReturn:
    refuse(
        f"{what} cannot be compiled for a sparse matrix of computed values",
        "Use the matrix in `@`, sums, `spsolve` or `toarray`",
    )


class Combination:
    """A sum of sparse matrices, each with a computed factor, as in `D * laplacian`."""

    __array_ufunc__ = None  # So that NumPy's operators defer to the reflected ones here.

    def __init__(self, terms: list[tuple[Any, Any]], view: str | None = None) -> None:
        """A view sees later writes to the matrix's `data`. `view` is then its format."""
        self.terms = [(f, m.copy() if type(m) is _Filled and not view else m) for f, m in terms]
        self.view = view
        self.shape = terms[0][1].shape

    @property
    def T(self) -> Combination:
        view = {"csr": "csc", "csc": "csr"}.get(self.view or "", self.view)
        return Combination([(f, matrix.T) for f, matrix in self.terms], view)

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        """SciPy's operators ask for one, and then defer to the reflected ones here."""
        caller = current().native_call
        if caller is not None and not sparse.issparse(getattr(caller, "__self__", None)):
            _refuse("this call")
        return np.empty((), object)

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and name in dir(sparse.csr_matrix((1, 1))):
            _refuse(f"`.{name}`")
        raise AttributeError(name)

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other := combination(other), Combination):
            return Combination(
                [(f * g, _times(a, b)) for f, a in self.terms for g, b in other.terms]
            )
        return reduce(operator.add, [f * _product(matrix, other) for f, matrix in self.terms])

    def __rmatmul__(self, other: Any) -> Any:
        if isinstance(other := combination(other), Combination):
            return other @ self
        return (self.T @ asarray(other).T).T

    def __mul__(self, other: Any) -> Any:
        if number_kind(other) is not None:
            return Combination([(factor * other, matrix) for factor, matrix in self.terms])
        self._require_matrix(other)
        return self @ other

    def __rmul__(self, other: Any) -> Any:
        if number_kind(other) is not None:
            return self * other
        self._require_matrix(other)
        return self.__rmatmul__(other)

    def _require_matrix(self, other: Any) -> None:
        """SciPy's rules for a mixture of sparse arrays and matrices depend on their formats."""
        others = other.terms if isinstance(other := combination(other), Combination) else []
        if not all(_is_matrix(matrix) for _, matrix in self.terms + others):
            refuse(
                "a sparse array is multiplied element by element with computed values",
                "Use `@` for a matrix product, or `.toarray()` outside the model",
            )

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / other)

    def __neg__(self) -> Any:
        return self * -1.0

    def __add__(self, other: Any) -> Any:
        other = combination(other)
        if isinstance(other, Combination):
            if other.shape != self.shape:
                raise ValueError(f"matrices of shapes {self.shape} and {other.shape} are added")
            return Combination(self.terms + other.terms)
        if number_kind(other) is not None:  # As `sum` starts.
            if concrete(other, "a number that is added to a sparse matrix"):
                raise ValueError("only zero can be added to a sparse matrix")
            return self.copy()
        total = self.toarray() + other
        return call(np.asmatrix, total) if _is_matrix(self.terms[0][1]) else total

    def __sub__(self, other: Any) -> Any:
        return self + -combination(other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def toarray(self) -> Any:
        return reduce(operator.add, [factor * matrix.toarray() for factor, matrix in self.terms])

    def transpose(self) -> Combination:
        return self.T

    def entries(self) -> tuple[np.ndarray, np.ndarray, Any]:
        rows, columns, values = zip(*(_entries(matrix) for _, matrix in self.terms), strict=True)
        scaled = [call(np.multiply, f, x) for (f, _), x in zip(self.terms, values, strict=True)]
        return np.concatenate(rows), np.concatenate(columns), call(np.concatenate, scaled)

    def multiply(self, other: Any) -> Any:
        if isinstance(combination(other), Combination):
            refuse(
                "two sparse matrices are multiplied element by element with computed values",
                "Scale the rows or columns with `@`, or make one an array",
            )
        rows, columns, values = self.entries()
        factors = call(np.broadcast_to, asarray(other), self.shape)[rows, columns]
        return Combination(
            [(1.0, _filled(self.terms[0][1], self.shape, rows, columns, values * factors))]
        )

    def diagonal(self) -> Any:
        rows, columns, values = self.entries()
        return summed_at(
            asarray(values[rows == columns]), rows[rows == columns], (min(self.shape),)
        )

    def sum(self, axis: Any = None) -> Any:
        rows, columns, values = self.entries()
        if (axis := concrete(axis, "the axis of a sum")) is None:
            return call(np.sum, values)
        kept = 1 - range(2)[axis]
        totals = summed_at(asarray(values), (rows, columns)[kept], (self.shape[kept],))
        if not _is_matrix(self.terms[0][1]):
            return totals
        return call(np.asmatrix, call(np.expand_dims, totals, axis))

    def copy(self) -> Combination:
        return Combination(self.terms)

    def asformat(self, format: str) -> Combination:
        return self if format == self.view else self.copy()

    def tocsr(self) -> Combination:
        return self.asformat("csr")

    def tocsc(self) -> Combination:
        return self.asformat("csc")

    dot, __radd__ = __matmul__, __add__


@method(sparse.spmatrix, "__written__")
@method(sparse.sparray, "__written__")
def _written(matrix: Any) -> Combination | None:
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
    return Combination([(1.0, filled)], None if matrix.format in ("dia", "bsr") else matrix.format)


def combination(value: Any) -> Any:
    if not sparse.issparse(value):
        return value
    written = _written(value) if any(differences(value)) else None
    return written or Combination([(1.0, live(value))])


@implements(sparse.issparse, always=True)
def _is_sparse(x: Any) -> bool:
    if type(x) is Choice:
        raise NotImplementedError("which object this is depends on computed values")
    return isinstance(x, Combination) or sparse.issparse(x)


def _register(owner: type, name: str) -> None:
    @method(owner, name)
    def run(self: Any, other: Any) -> Any:
        return getattr(combination(self), name)(other)


for _owner in (sparse.spmatrix, sparse.sparray, Combination):
    for _name in ("__matmul__", "__rmatmul__", "__mul__", "__rmul__", "__truediv__", "dot"):
        _register(_owner, _name)
    for _name in ("__add__", "__radd__", "__sub__", "__rsub__", "multiply"):
        _register(_owner, _name)


def _diagonals(make: Any, diagonals: Any, *args: Any, **options: Any) -> Combination:
    args, options = concrete((args, options), "the offsets and shape of a sparse matrix")
    if len(args) > 3 or options.pop("dtype", None) not in (None, float):
        raise NotImplementedError("a `dtype`")
    is_one = not np.ndim(args[0] if args else options.get("offsets", 0))
    is_flat = is_one and not np.ndim(diagonals[0])
    parts = [asarray(part) for part in ([diagonals] if is_flat else diagonals)]
    edges = np.cumsum([1, *(part.size for part in parts)])
    numbers = [np.arange(*ends, dtype=float) for ends in itertools.pairwise(edges)]
    pattern = make(numbers[0] if is_one and len(parts) == 1 else numbers, *args, **options).tocoo()
    pattern.data = pattern.data.astype(int)
    data = asarray(call(np.concatenate, [part.ravel() for part in parts]))
    return Combination([(1.0, _Filled(pattern, data))])


def _from_arrays(make: Any, arrays: Any, shape: Any = None) -> Combination:
    if type(arrays) is not tuple:
        raise NotImplementedError("which elements are zero depends on computed values")
    data, (places, shape) = arrays[0], concrete((arrays[1:], shape), "the pattern of a matrix")
    view = make.__name__[:3]
    if len(places) == 1:  # Any other format would sum the numbers of repeated entries.
        view = view if view == "coo" else None
        make = sparse.coo_matrix if issubclass(make, sparse.spmatrix) else sparse.coo_array
    pattern = make((np.arange(1, len(data) + 1), *copy.deepcopy(places)), shape).tocoo()
    return Combination([(1.0, _Filled(pattern, asarray(data)))], view)


for _make in (sparse.diags, sparse.diags_array):
    implements(_make, last_resort=True)(functools.partial(_diagonals, _make))
for _words in itertools.product(("csr", "csc", "coo"), ("matrix", "array")):
    _make = getattr(sparse, "_".join(_words))
    implements(_make, last_resort=True)(functools.partial(_from_arrays, _make))
