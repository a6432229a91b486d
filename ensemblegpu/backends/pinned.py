"""Host arrays in page-locked memory, which a GPU reads and writes at the full speed of its bus.

Locking pages takes longer than filling them, so a block is used again once its array is gone.
"""

from __future__ import annotations

import math
import threading
from collections import deque
from typing import Any

import numpy as np

from . import host
from .lending import aligned_block, lend

# A smaller array is copied in less time than it takes to lock its pages.
_SMALLEST = 256 << 10
_ALIGNMENT = 64 << 10  # A multiple of every page size, so that no two blocks share a page.
# It takes a millisecond to fill, beside which the wait for it is little.
STAGING_BYTES = 16 << 20
_PORTABLE = 1  # cudaHostRegisterPortable: locked for every device.


class PinnedPool:
    """Locks at most 2 GiB, and an eighth of the machine's memory, for results.

    The blocks are NumPy's own memory, registered with the driver. Unlike the driver's own
    allocations, they can still be read in a forked child. The driver is called only by those who
    ask for a block, and have a device current: the collector may run on any thread.
    """

    def __init__(self, api: Any) -> None:
        self._api = api
        self._most_bytes = min(host.total_memory() // 8, 2 << 30)
        # The size of each locked block, by its address.
        self._locked: dict[int, int] = {}
        self._idle: list[np.ndarray] = []
        # The collector may hand a block back at any moment, even while the lock is held.
        self._returned: deque[np.ndarray] = deque()
        self._staging: deque[np.ndarray] = deque()
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        """An unset array, in ordinary memory if it is small or the pool is spent."""
        size = math.prod(shape) * dtype.itemsize
        block = self._take(size) if _SMALLEST <= size <= self._most_bytes else None
        if block is None:
            return np.empty(shape, dtype)
        return lend(block, shape, dtype, self._returned.append)

    def holds(self, array: np.ndarray) -> bool:
        address = array.ctypes.data
        return any(0 <= address - start < size for start, size in self._locked.copy().items())

    def staging(self) -> np.ndarray:
        """A block through which other arrays are copied. There is one for each thread at work."""
        try:
            block = self._staging.pop()
        except IndexError:
            self._register(block := aligned_block(STAGING_BYTES, _ALIGNMENT))
        return lend(block, block.shape, block.dtype, self._staging.append)

    def _take(self, size: int) -> np.ndarray | None:
        step = max(1 << size.bit_length() - 4, _ALIGNMENT)  # Eight sizes to each power of two.
        size += -size % step
        with self._lock:
            while self._returned:
                self._idle.append(self._returned.popleft())
            for i in reversed(range(len(self._idle))):
                if len(self._idle[i]) == size:
                    return self._idle.pop(i)
            lacking = sum(self._locked.values()) + size - self._most_bytes
            if lacking > sum(map(len, self._idle)):
                return None
            while lacking > 0:
                oldest = self._idle.pop(0)
                lacking -= self._locked.pop(oldest.ctypes.data)
                self._api.hostUnregister(oldest.ctypes.data)
            if not self._register(block := aligned_block(size, _ALIGNMENT)):
                return None
            self._locked[block.ctypes.data] = size
            return block

    def _register(self, block: np.ndarray) -> bool:
        try:
            self._api.hostRegister(block.ctypes.data, len(block), _PORTABLE)
        except self._api.CUDARuntimeError:  # The system has its own limit, which may be zero.
            return False
        return True
