"""The threads that help a caller through a launch."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Helper:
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
        self._offers: queue.SimpleQueue[Helper] = queue.SimpleQueue()
        self._size = 0

    def offer(self, helpers: list[Helper]) -> None:
        # If the system has no more threads to give, those that there are do the work.
        with suppress(RuntimeError):
            while self._size < len(helpers):
                threading.Thread(target=self._serve, name="ensemblegpu", daemon=True).start()
                self._size += 1
        for helper in helpers[: self._size]:
            self._offers.put(helper)

    def _serve(self) -> None:
        while True:
            self._offers.get().run()


pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.reset)
