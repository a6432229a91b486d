"""Giving a result the order in memory, and the aliasing, that the real function gives its own.

Both decide what a later write is seen through. The real function is asked, on made-up numbers.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from ..values.numbering import holding
from ..values.storage import OWNERS, Stored, ordered_as, root_of, view_through
from ..values.symbolic import Array, Scalar, Symbolic, dtype_of, number_kind


class _Unknown(Exception):
    """An argument has nothing that could stand for it."""


def _made_up(value: Any, made: list[tuple[np.ndarray, Array]]) -> Any:
    if type(value) in (*OWNERS, Stored):
        numbers = np.ones_like(value.layout, dtype_of(value))
        if value.ndim > 1 and value.shape[-1] == value.shape[-2]:
            # Positive definite, so that it can be inverted or factorised.
            numbers += np.eye(value.shape[-1], dtype=numbers.dtype)
        made.append((numbers, value))
        return numbers
    if type(value) is Scalar:
        return dtype_of(value).type(1)
    if type(value) in (list, tuple):
        return type(value)(_made_up(part, made) for part in value)
    if isinstance(value, np.ndarray):
        return value.copy("K")
    if isinstance(value, Symbolic) or (callable(value) and not isinstance(value, type)):
        raise _Unknown
    return value


def _is_matrix(value: Any) -> bool:
    return isinstance(value, Array) and sum(length > 1 for length in value.shape) > 1


def laid_out(result: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    parts = result if type(result) is tuple else (result,)
    if not any(type(x) in OWNERS for x in parts) or not any(map(_is_matrix, (*parts, *args))):
        return result
    made: list[tuple[np.ndarray, Array]] = []
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            options = {name: _made_up(value, made) for name, value in kwargs.items()}
            real = function(*_made_up(args, made), **options)
    except Exception:
        # The made-up numbers are outside its domain.
        return result
    if type(result) is not tuple:
        return _like(result, real, made)
    return tuple(_like(x, each, made) for x, each in zip(result, real, strict=True))


def _like(result: Any, real: Any, made: list[tuple[np.ndarray, Array]]) -> Any:
    if (
        type(result) not in OWNERS
        or number_kind(real) is not None
        or np.shape(real) != result.shape
    ):
        return result
    real, items = np.asarray(real), result.cells
    if not items.flags.writeable or any(root_of(items) is root_of(x.layout) for _, x in made):
        return result
    for numbers, source in made:
        if real.dtype == numbers.dtype and np.may_share_memory(real, numbers):
            return view_through(real, numbers, source)
    if real.flags.c_contiguous and items.flags.c_contiguous:
        return result
    return holding(ordered_as(items.copy(), real), result.kind)
