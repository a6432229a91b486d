"""Arrays over blocks of memory that return to their pool when the last view of them is gone."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np


class _Lease:
    """The base of an array and of all its views, which therefore outlives them."""

    def __init__(self, block: np.ndarray) -> None:
        self._block = block
        self.__array_interface__ = block.__array_interface__


def aligned_block(size: int, alignment: int) -> np.ndarray:
    memory = np.empty(size + alignment, np.uint8)
    return memory[-memory.ctypes.data % alignment :][:size]


def lend(
    block: np.ndarray,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    give_back: Callable[[np.ndarray], None],
) -> np.ndarray:
    """An array at the start of the block. `give_back` may be called on any thread."""
    lease = _Lease(block[: math.prod(shape) * dtype.itemsize])
    weakref.finalize(lease, give_back, block).atexit = False
    return np.asarray(lease).view(dtype).reshape(shape)
