"""Host arrays in page-locked memory, which a GPU reads and writes at the full speed of its bus.

Locking pages takes longer than filling them, so a block is used again once its array is gone.
"""

from __future__ import annotations

import math
import os
import threading
from collections import deque
from typing import Any

import numpy as np

from . import host
from .lending import aligned_block, lend

# A smaller array is copied in less time than it takes to lock its pages.
_SMALLEST = 256 << 10
_ALIGNMENT = 64 << 10  # A multiple of every page size, so that no two blocks share a page.
_PORTABLE = 1  # cudaHostRegisterPortable: locked for every device.


class PinnedPool:
    """Locks at most an eighth of the machine's memory, and keeps a quarter of that when idle.

    The blocks are NumPy's own memory, registered with the driver. Unlike the driver's own
    allocations, they can still be read in a forked child.
    """

    def __init__(self, api: Any) -> None:
        self._api = api
        self._process = os.getpid()
        self._most_bytes = min(host.total_memory() // 8, 8 << 30)
        self._locked_bytes = 0
        self._idle: list[np.ndarray] = []
        # The collector may hand a block back at any moment, even while the lock is held.
        self._returned: deque[np.ndarray] = deque()
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        """An unset array, in ordinary memory if it is small or the pool is spent."""
        size = math.prod(shape) * dtype.itemsize
        block = self._take(size) if _SMALLEST <= size <= self._most_bytes else None
        if block is None:
            return np.empty(shape, dtype)
        return lend(block, shape, dtype, self._give_back)

    def _take(self, size: int) -> np.ndarray | None:
        step = max(1 << size.bit_length() - 4, _ALIGNMENT)  # Eight sizes to each power of two.
        size += -size % step
        with self._lock:
            self._collect()
            for i in reversed(range(len(self._idle))):
                if len(self._idle[i]) == size:
                    return self._idle.pop(i)
            while self._idle and self._locked_bytes + size > self._most_bytes:
                self._release_oldest()
            if self._locked_bytes + size > self._most_bytes:
                return None
            block = aligned_block(size, _ALIGNMENT)
            try:
                self._api.hostRegister(block.ctypes.data, size, _PORTABLE)
            except self._api.CUDARuntimeError:  # The system has its own limit, which may be zero.
                return None
            self._locked_bytes += size
            return block

    def _give_back(self, block: np.ndarray) -> None:
        self._returned.append(block)
        if os.getpid() == self._process and self._lock.acquire(blocking=False):
            try:
                self._collect()
            finally:
                self._lock.release()

    def _collect(self) -> None:
        while self._returned:
            self._idle.append(self._returned.popleft())
        while sum(map(len, self._idle)) > self._most_bytes // 4:
            self._release_oldest()

    def _release_oldest(self) -> None:
        block = self._idle.pop(0)
        self._locked_bytes -= len(block)
        self._api.hostUnregister(block.ctypes.data)
