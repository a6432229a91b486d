"""Code that follows tables of indices, written once for its looped and its unrolled form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from . import builder as build
from .leaves import const, table
from .nodes import I32, Memory, Node, Type
from .structure import gather


def edges_of(keys: np.ndarray, size: int = 0) -> np.ndarray:
    """Where the segment of each key begins once they are sorted, and where the last one ends."""
    return np.r_[0, np.cumsum(np.bincount(keys, minlength=size))]


class Tabled:
    """Gives indices that are Python's if the code is unrolled, and nodes if it is not."""

    def __init__(self, *, is_unrolled: bool) -> None:
        self.is_unrolled = is_unrolled

    def each(self, start: Any, stop: Any, *, trips: int = 4) -> Iterator[Any]:
        if self.is_unrolled:
            yield from range(start, stop)
        elif isinstance(start, Node) or isinstance(stop, Node) or start < stop:
            with build.loop(start, stop, trips=trips) as index:
                yield index

    def segment(self, edges: np.ndarray, k: Any) -> Iterator[Any]:
        """The indices from `edges[k]` up to the next edge."""
        if edges[-1] > edges[0]:
            trips = 0 if self.is_unrolled else int(edges[-1] - edges[0]) // (len(edges) - 1) + 1
            yield from self.each(self.index(edges, k), self.index(edges, k + 1), trips=trips)

    def index(self, values: np.ndarray, k: Any) -> Any:
        return int(values[k]) if self.is_unrolled else gather(table(values, I32), k)

    def number(self, values: np.ndarray, k: Any, type: Type) -> Node:
        return const(values[k], type) if self.is_unrolled else gather(table(values, type), k)

    def over(self, memory: Memory) -> Cached:
        return Cached(memory, self.is_unrolled)


class Cached:
    """Memory whose items, in unrolled code, stay in registers until they are flushed."""

    def __init__(self, memory: Memory, is_on: bool) -> None:
        self._memory, self._is_on = memory, is_on
        self._written: dict[int, Node] = {}

    def __getitem__(self, index: Any) -> Node:
        return self._written[index] if index in self._written else self._memory[index]

    def __setitem__(self, index: Any, value: Node) -> None:
        (self._written if self._is_on else self._memory)[index] = value

    def flush(self) -> None:
        for index, value in self._written.items():
            self._memory[index] = value
        self._written.clear()
