"""Arrays that never change, so that a converted or uploaded copy serves as long as they live."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

# By the identity of a frozen array. A read-only flag would not do: its owner can clear it again.
_copies: dict[int, dict[Hashable, Any]] = {}


def freeze(array: np.ndarray) -> np.ndarray:
    """Promise that the array, which nothing else may view yet, will never be written to."""
    if array.base is not None:
        array = array.copy()
    array.flags.writeable = False
    if id(array) not in _copies:
        _copies[id(array)] = {}
        weakref.finalize(array, _copies.pop, id(array), None)
    return array


def is_frozen(array: np.ndarray) -> bool:
    return id(array if array.base is None else array.base) in _copies


def copy_of(array: Any, purpose: Hashable, make: Callable[[], Any]) -> Any:
    """`make()`, called once for each purpose if the array is frozen or views one that is.

    The copy must not refer to the array, or neither would ever be freed.
    """
    if not isinstance(array, np.ndarray):
        return make()
    copies = _copies.get(id(array if array.base is None else array.base))
    if copies is None:
        return make()
    key = (purpose, array.ctypes.data, array.shape, array.strides, array.dtype)
    if key not in copies:
        copies[key] = make()
    return copies[key]
