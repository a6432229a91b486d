"""The threads of a launch: the caller's own, and helpers once it proves long enough for them."""

from __future__ import annotations

import ctypes
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np

from ..codegen.simd.memory import ALIGNMENT
from ..codegen.simd.support import Launch
from .cpu_jit import NativeCode

# Ctrl-C and the progress bar are served this often, which a person takes for at once.
_SECONDS_PER_TICK = 0.05
# Under a second of work, so that Ctrl-C still comes through if the members grow slower.
_MOST_BEATS_PER_TICK = 4096
# Waking a thread takes tens of microseconds, so it must get more work than that.
_SECONDS_WORTH_A_THREAD = 1e-4
_COUNT, _CHUNK, _TICK = map(int, (Launch.COUNT, Launch.CHUNK, Launch.TICK))


def address(array: np.ndarray) -> int:
    # The buffer takes 0.3 µs and `array.ctypes` 1 µs, and a small solve needs a dozen.
    if array.size and array.flags.writeable:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


class _Helper:
    """An offer of work. Whoever takes its lock first decides whether the work is done at all."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        # Reentrant, so that `dismiss` can be repeated wherever an interrupt has cut it short.
        self._turn = threading.RLock()

    def run(self) -> None:
        if self._turn.acquire(blocking=False):
            try:
                if self._work is not None:
                    self._work()
            finally:
                self._turn.release()

    def dismiss(self, timeout: float) -> bool:
        """Wait for the work to end, or withdraw it if it has not begun. False if time ran out."""
        if not self._turn.acquire(timeout=timeout):
            return False
        self._work = None
        return True


class _Pool:
    """Threads that outlive launches. They are daemons, and idle whenever no launch is under way."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._offers: queue.SimpleQueue[_Helper] = queue.SimpleQueue()
        self._size = 0

    def offer(self, helper: _Helper, threads: int) -> None:
        """Queue the helper, with at least this many threads to serve the queue."""
        if self._size < threads:
            threading.Thread(target=self._serve, name="ensemblegpu", daemon=True).start()
            self._size += 1
        self._offers.put(helper)

    def _serve(self) -> None:
        while True:
            self._offers.get().run()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


class Team:
    """Runs one launch. The kernel calls it now and then, and signal handlers run on the way in."""

    def __init__(
        self,
        code: NativeCode,
        launch: Any,
        workspace_bytes: int,
        threads: int,
        on_progress: Callable[[int], None] | None,
    ) -> None:
        self._code = code
        self._launch = launch
        self._workspace_bytes = workspace_bytes
        self._most_helpers = threads - 1
        self._on_progress = on_progress
        self._helpers: list[_Helper] = []
        self._started = self._ticked = self._reported = perf_counter()

    def run(self, count: int, chunk: int) -> None:
        launch = self._launch
        launch[_COUNT], launch[_CHUNK], launch[_TICK] = count, chunk, id(self)
        try:
            self._code.lead(launch, self._new_workspace())
            for helper in self._helpers:
                while not helper.dismiss(_SECONDS_PER_TICK):
                    self._report(perf_counter())
        except BaseException:
            self._cancel()
            raise

    def __call__(self) -> None:
        launch, now = self._launch, perf_counter()
        self._recruit(now - self._started)
        self._report(now)
        # A tick may have to wait for the GIL, so the heartbeats between ticks follow the clock.
        beats = launch[Launch.BEATS_PER_TICK]
        beats = 2 * beats + 1 if now - self._ticked < _SECONDS_PER_TICK else beats // 4
        launch[Launch.BEATS_PER_TICK] = min(beats, _MOST_BEATS_PER_TICK)
        self._ticked = perf_counter()

    def _recruit(self, elapsed: float) -> None:
        claimed = max(self._launch[Launch.UNCLAIMED], 1)
        unclaimed = self._launch[_COUNT] - claimed
        worthwhile = int(elapsed * unclaimed / claimed / _SECONDS_WORTH_A_THREAD)
        wanted = min(worthwhile, -(-unclaimed // self._launch[_CHUNK]))
        # If the system has no more threads to give, those at work carry on.
        with suppress(RuntimeError):
            for _ in range(min(wanted, self._most_helpers - len(self._helpers))):
                self._helpers.append(_Helper(self._help))
                _pool.offer(self._helpers[-1], len(self._helpers))

    def _help(self) -> None:
        # The others may have taken all the members since this thread was asked.
        if self._launch[Launch.UNCLAIMED] < self._launch[_COUNT]:
            with suppress(MemoryError):
                self._code.work(self._launch, self._new_workspace(), None)

    def _report(self, now: float) -> None:
        if self._on_progress is not None and now - self._reported >= _SECONDS_PER_TICK:
            self._reported = now
            self._on_progress(self._launch[Launch.DONE])

    def _new_workspace(self) -> Any:
        if not self._workspace_bytes:
            return None
        block = np.zeros(self._workspace_bytes + ALIGNMENT, np.uint8)
        return ctypes.byref(ctypes.c_char.from_buffer(block.data, -address(block) % ALIGNMENT))

    def _cancel(self) -> None:
        """Return only when no helper can write to the caller's arrays, whatever Ctrl-C does."""
        while True:
            try:
                self._launch[Launch.CANCELLED] = 1
                if all(helper.dismiss(_SECONDS_PER_TICK) for helper in self._helpers):
                    return
            except KeyboardInterrupt:
                continue
