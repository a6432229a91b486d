"""Counts of what would cost time on a card. They are not times, and need no card."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Counts:
    """Only kernels from source have their stores and lanes counted, not CuPy's own operations.

    Attributes:
        waits: The calls that block the host until the device has caught up, by their kind.
        sectors: By a store's array: the 32-byte sectors that each warp's store touched, added up.
        least_sectors: The same, had each of those stores written its bytes side by side.
        steps: The passes of a step loop that lanes made.
        warp_steps: Those that warps made, with any of their lanes.
        stepping_threads: The threads of all launches of kernels that have a step loop.
    """

    uploaded_bytes: int = 0
    downloaded_bytes: int = 0
    waits: Counter[str] = field(default_factory=Counter)
    sectors: Counter[str] = field(default_factory=Counter)
    least_sectors: Counter[str] = field(default_factory=Counter)
    steps: int = 0
    warp_steps: int = 0
    stepping_threads: int = 0

    @property
    def sectors_over_least(self) -> float:
        return self.sectors.total() / self.least_sectors.total()

    @property
    def busy_share(self) -> float:
        return self.steps / (32 * self.warp_steps)


_lock = threading.Lock()
_open: list[Counts] = []


@contextmanager
def counting() -> Iterator[Counts]:
    """Count the calls of all threads. Kernels run in lockstep meanwhile, which is slow."""
    _open.append(counts := Counts())
    try:
        yield counts
    finally:
        _open.pop()


def active() -> list[Counts]:
    return _open.copy()


def add(to: list[Counts], **amounts: int | Counter[str]) -> None:
    with _lock:
        for counts in to:
            for name, amount in amounts.items():
                setattr(counts, name, getattr(counts, name) + amount)


def note(wait: str | None = None, **amounts: int) -> None:
    if _open:
        add(active(), waits=Counter([wait] if wait else []), **amounts)
