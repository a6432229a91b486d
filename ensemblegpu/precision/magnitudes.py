"""The rough sizes of an input's numbers, and the rows in which they are extreme.

Inputs of sizes that have been found safe, with a margin, are not looked at again.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from ..support.device_arrays import beside, to_numpy

# What a check of some sizes must leave to spare, to stand for all numbers of those sizes.
MARGIN = 2.0**8
# Up to this many items are each looked at alone. More are data, of which the extremes are taken.
_FEW = 24
# Rows that are looked at for large whole numbers, such as dates, which fill a column if they occur.
_SAMPLED = 64
# Half a megabyte of float64, so that a temporary stays in the cache.
_CHUNK = 1 << 16
# Bounds the memory of a long run of solves. Forgetting only costs another check.
_MOST_REMEMBERED = 4096
_ONE = np.uint64(1)


class Passed(set[Hashable]):
    """The sizes that have been found safe for one model."""

    def remember(self, sizes: Hashable) -> None:
        if len(self) >= _MOST_REMEMBERED:
            self.clear()
        self.add(sizes)


@lru_cache(maxsize=256)
def passed_by(model: Hashable) -> Passed:
    return Passed()


def has_long_integers(x: Any) -> bool:
    """Whether this is an integer, or an array with one, where float64 holds only some."""
    if isinstance(x, int | np.integer):
        return abs(int(x)) >= 2**53
    if not is_int64(getattr(x, "dtype", None)) or 0 in x.shape:
        return False
    x = x if hasattr(x, "min") else to_numpy(x)
    return beside(x, lambda: max(-int(x.min()), int(x.max()))) >= 2**53


def is_int64(dtype: Any) -> bool:
    """Signed or not, and of any library."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iu" and dtype.itemsize == 8
    return dtype is not None and "int64" in str(dtype)


def sizes_of(array: Any, *, by_item: bool = True) -> Hashable:
    """Equal for arrays whose numbers are alike to a check.

    Args:
        by_item: Each of a few items has its own meaning, as the rows of a sweep do not.
    """
    if type(array) is np.ndarray and array.size <= _FEW and (by_item or len(array) < 2):
        return tuple(map(_size, array.ravel().tolist()))
    if type(array) is not np.ndarray and not hasattr(array, "min"):
        array = to_numpy(array)
    low, high = _bounds(array)
    if not math.isfinite(high - low):
        return _sizes_of_many(*_finite(to_numpy(array)))
    return _sizes_of_many(array, low, high)


def reach_of(states: np.ndarray) -> Hashable:
    """The size of the largest finite item, which is all that results are searched for."""
    low, high = _bounds(states)
    if not math.isfinite(high - low):
        _, low, high = _finite(states)
    return math.frexp(max(-low, high, 1))[1]


def _size(x: float) -> Hashable:
    """A large whole number stands for itself, since its last digits may be what counts."""
    fraction, exponent = math.frexp(x)
    if 24 < exponent <= 64 and x % 1 == 0:
        return (x,)
    if not 0 < abs(fraction) < 1:
        return repr(x)
    return 2 * (exponent if exponent > 0 else exponent >> 2) + (x < 0)


def _bounds(array: Any) -> tuple[float, float]:
    if type(array) is np.ndarray and 0 < array.size <= _CHUNK:
        return array.item(array.argmin()), array.item(array.argmax())  # Quicker to start.
    if 0 in array.shape:
        return 0.0, 0.0
    return beside(array, lambda: (array.min().item(), array.max().item()))


def _finite(array: np.ndarray) -> tuple[np.ndarray, float, float]:
    finite = array[np.isfinite(array)]
    return finite, *_bounds(finite)


def _sizes_of_many(array: Any, low: float, high: float) -> Hashable:
    least, most = max(low, -high), max(-low, high)
    if least <= 0 < most:
        least = _least_but_zero(array) if type(low) is float else 1
    # Random numbers come near zero by chance, and should not look new for it.
    sizes = (
        _size(low) if abs(low) > 1 else low < 0,
        _size(high) if abs(high) > 1 else high < 0,
        most < 1 and (_size(most),),
        least < 1e-6 and (_size(least),),
    )
    if most <= 2**24:
        return sizes
    some = to_numpy(array[:: -(-len(array) // _SAMPLED)]).ravel()[: _SAMPLED**2]
    return sizes, some[(abs(some) > 2**24) & (abs(some) < 2.0**64) & (some % 1 == 0)].tobytes()


def _least_but_zero(array: Any) -> float:
    if type(array) is not np.ndarray:
        return beside(array, lambda: abs(array[array != 0]).min().item())
    flat, least = array.ravel("K"), math.inf
    for first in range(0, flat.size, _CHUNK):
        sizes = np.abs(flat[first : first + _CHUNK], dtype=float)
        # Floats are ordered as their bits are, and one less than zero wraps around to the top.
        least = min(least, sizes.item((sizes.view(np.uint64) - _ONE).argmin()) or math.inf)
    return least


def extreme_rows(values: np.ndarray) -> np.ndarray:
    """The rows that hold the least, the greatest and the nearest to zero, of each item if few."""
    items = values.shape[1]
    found = []
    for column in values.T if items <= _FEW else [values.ravel()]:
        column = column.astype(float, copy=False)
        if not np.isfinite(column).all():
            column = np.where(np.isfinite(column), column, 0)
        sizes = np.abs(column)
        sizes[sizes == 0] = np.inf
        found += [column.argmin(), column.argmax(), sizes.argmin()]
    return np.unique(np.array(found, int) // (1 if items <= _FEW else items))


def rows_near(values: np.ndarray, numbers: Iterable[float]) -> np.ndarray:
    """Some rows that hardly differ from one of the numbers, as a date does from another."""
    flat = values.ravel()
    found = [np.flatnonzero(abs(flat - x) <= abs(x) * 2.0**-21)[:_SAMPLED] for x in numbers]
    return np.concatenate([np.zeros(0, int), *found]) // values.shape[1]
