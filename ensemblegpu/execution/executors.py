"""Tasks on a `concurrent.futures` executor or a Dask client."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")


def worker_count(executor: Any) -> int:
    """A guess, for sizing tasks. A cluster may still be growing."""
    if _is_dask(executor):
        return max(sum(executor.nthreads().values()), 2)
    return getattr(executor, "_max_workers", None) or os.cpu_count() or 1


def map_in_order(
    executor: Any, function: Callable[..., T], tasks: Iterable[tuple[Any, ...]]
) -> Generator[T, None, None]:
    """The results, with only a few tasks ahead of the consumer, so that memory stays bounded."""
    # Dask would hash each task's arguments, to find those that it has run before.
    keywords = {"pure": False} if _is_dask(executor) else {}
    waiting, running = iter(tasks), deque[Any]()
    try:
        while True:
            room = max(3 * worker_count(executor) - len(running), 0)
            running.extend(executor.submit(function, *t, **keywords) for t in islice(waiting, room))
            if not running:
                return
            yield running[0].result()
            running.popleft()
    finally:
        for future in running:
            future.cancel()


def _is_dask(executor: Any) -> bool:
    return hasattr(executor, "scheduler_info")
