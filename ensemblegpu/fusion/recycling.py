"""Host arrays whose memory is used again once they are gone.

A fused kernel is bound by memory, and the system takes as long to hand out and clear fresh pages as
the kernel takes to fill them.
"""

from __future__ import annotations

import math
import weakref
from collections import deque
from functools import partial
from typing import Any

import numpy as np

from ..backends.lending import aligned_block, lend

# Below this the allocator keeps freed memory by itself.
_SMALLEST = 1 << 20
# In bytes, on x86 and most ARM processors.
_CACHE_LINE = 64


class Recycler:
    """Keeps up to `most` idle blocks, of the size that was last asked for."""

    def __init__(self) -> None:
        self.most = 0
        self._idle: dict[int, deque[np.ndarray]] = {}

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST:
            return np.empty(shape, dtype)
        idle = self._idle.get(size)
        if idle is None or idle.maxlen != self.most:
            idle = deque(maxlen=self.most)
            self._idle = {size: idle}
        try:
            block = idle.pop()
        except IndexError:
            block = aligned_block(size, _CACHE_LINE)
        return lend(block, shape, dtype, partial(_give_back, weakref.ref(idle)))


def _give_back(owner: weakref.ref[deque[np.ndarray]], block: np.ndarray) -> None:
    if (idle := owner()) is not None:
        idle.append(block)
