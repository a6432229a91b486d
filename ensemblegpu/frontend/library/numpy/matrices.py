"""`np.matrix`, which keeps two axes and whose `*` is the matrix product."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...evaluator.calls import call
from ...evaluator.containers import get_item
from ...evaluator.operators import BINARY, binary
from ...values.constants import concrete, plain
from ...values.registry import find, implements, method
from ...values.symbolic import Bound, Wrapper, number_kind
from ..python.builtins import helper
from . import products, shapes  # noqa: F401 (their rules are extended here)


class Matrix(Wrapper):
    __slots__ = ()

    def real_type(self) -> type:
        return np.matrix

    def holding(self, contents: Any) -> Any:
        return _matrix(contents)

    def attribute(self, name: str) -> Any:
        array = self.contents
        if name in ("shape", "ndim", "size", "tolist", "item"):
            return getattr(array, name)
        if name in ("A", "A1"):
            return array if name == "A" else array.ravel()
        if name in ("T", "H", "I"):
            return _matrix(call(_DERIVED[name], array))
        if name in ("transpose", "reshape", "ravel", "flatten", "conj", "copy"):
            return helper(lambda *args: _matrix(getattr(array, name)(*args)))
        return Bound(np.dot, self) if name == "dot" else super().attribute(name)

    def item(self, key: Any) -> Any:
        part = get_item(self.contents, key)
        if number_kind(part) is not None:
            return part
        is_column = type(key) is tuple and len(key) == 2 and number_kind(key[1]) is not None
        return _matrix(part.reshape(-1, 1) if is_column and part.ndim == 1 else part)

    def entries(self) -> Iterable[Any]:
        return map(self.item, range(self.contents.shape[0]))


_DERIVED = {
    "T": np.transpose,
    "H": helper(lambda array: call(np.conj, array.T)),
    "I": np.linalg.inv,
}


def _is_matrix(x: Any) -> bool:
    return isinstance(x, Matrix | np.matrix)


def _bare(x: Any) -> Any:
    return call(np.asarray, x) if _is_matrix(x) else x


@implements(np.matrix)
def _matrix(data: Any, dtype: Any = None) -> Any:
    array = call(np.array, data, dtype, ndmin=2)
    known, value = plain(array)
    if array.ndim != 2:
        raise ValueError("a matrix has two axes")
    return np.matrix(value) if known else Matrix(array)


@implements(np.asmatrix)
def _as_matrix(data: Any) -> Matrix:
    return Matrix(call(np.atleast_2d, call(np.asarray, data)))


def _combined(name: str, order: int, matrix: Any, other: Any) -> Any:
    a, b = (_bare(matrix), _bare(other))[::order]
    if name == "pow":
        return _matrix(call(np.linalg.matrix_power, a, concrete(b, "the power of a matrix")))
    if name == "mul" and number_kind(other) is None:
        return _matrix(binary("matmul", call(np.atleast_2d, a), call(np.atleast_2d, b)))
    return _matrix(binary(name, a, b))


for _name, _rule in BINARY.items():
    for _owner in (Matrix, np.matrix):
        method(_owner, f"__{_name}__")(functools.partial(_combined, _name, 1))
        if not _rule.reflected:
            method(_owner, f"__r{_name}__")(functools.partial(_combined, _name, -1))


def _extend_to_matrices(function: Any, *, gives_matrix: bool = True) -> None:
    """Let a function that has a rule for arrays take matrices too."""
    handler = find(function, load=False)
    assert handler is not None

    def run(*args: Any, **kwargs: Any) -> Any:
        if not any(map(_is_matrix, args)):
            return handler.run(*args, **kwargs)
        result = call(function, *map(_bare, args), **kwargs)
        return _matrix(result) if gives_matrix else result

    implements(function, aliases=handler.aliases)(run)


for _function in (np.dot, np.matmul, np.transpose):
    _extend_to_matrices(_function)
_extend_to_matrices(np.ravel, gives_matrix=False)
