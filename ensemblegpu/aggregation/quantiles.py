"""A deterministic, mergeable sketch of each column's quantiles, leaving out NaN.

It is Zhang and Wang's scheme for biased quantiles (An efficient algorithm for approximate biased
quantile computation in data streams, 2007), turned towards both tails. A block of values is sorted
and summarised by cells that narrow towards its ends. Only summaries of like age are merged, as in
a binary counter, so with b blocks a value passes through about log2(b) merges. Each moves a rank
by less than a cell, whatever the values and their order.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ..backends import Runtime, host
from . import sorting, summaries
from .summaries import Scale, Summary, cells_of

# At least so many values are kept as they are, and give NumPy's quantiles.
EXACT = 2048
# A cell's width: as a share of the values between it and the nearer end, and at most of all. These
# trade memory for error, and docs/scale.md gives both.
_RELATIVE_WIDTH, _WIDEST = 1 / 64, 1 / 512
# Fewer columns than these can afford finer cells, up to a factor.
_MANY_COLUMNS, _FINEST = 2048, 4
# Columns are turned and sorted a few at a time, within the processor's cache.
_ITEMS_AT_ONCE = 1 << 17


def scale_for(shares: np.ndarray, most: int, columns: int) -> Scale:
    """Cells that narrow as far out as the outermost of these shares of at `most` so many values."""
    fineness = min(max(_MANY_COLUMNS / columns, 1), _FINEST)
    relative, widest = _RELATIVE_WIDTH / fineness, _WIDEST / fineness
    tails = np.minimum(shares, 1 - shares)
    narrowest = max(relative * tails[tails > 0].min(initial=0.5), 1 / max(most, 1))
    edges = [0.0]
    while edges[-1] < 0.5:
        edges.append(edges[-1] + min(max(relative * edges[-1], narrowest), widest))
    return np.array(edges) / (2 * edges[-1])


def peak_bytes(scale: Scale, rows: int, at_once: int, itemsize: int) -> int:
    """The most that a column takes, if its `rows` values are added `at_once` at a time."""
    block = block_rows(scale)
    if rows <= block:
        return rows * itemsize
    levels = math.ceil(rows / max(block, at_once)).bit_length()
    return (min(block + at_once, rows) + (levels + 2) * cells_of(scale)) * itemsize


def block_rows(scale: Scale) -> int:
    """The most values that are kept whole. With a few a cell, merging costs less than sorting."""
    return max(EXACT, 3 * cells_of(scale))


class QuantileSketch:
    """Its methods use at most `threads` threads, or else every core."""

    def __init__(self, scale: Scale) -> None:
        self._scale = scale
        self._waiting: list[np.ndarray] = []
        self._rows = 0
        self._levels: dict[int, Summary] = {}

    def add(self, values: np.ndarray, threads: int | None = None) -> None:
        """Take in `(rows, columns)` values, which must not change afterwards."""
        if len(values):
            self._waiting.append(values)
            self._rows += len(values)
        if self._rows > block_rows(self._scale):
            self._summarise(threads)

    def add_sorted(self, ordered: Any, runtime: Runtime, threads: int | None = None) -> None:
        """Take in columns that are sorted on an accelerator, downloading only their summary."""
        self._carry(0, summaries.thinned_on_device(ordered, self._scale, runtime), threads)

    def merge(self, other: QuantileSketch, threads: int | None = None) -> None:
        """Take in all that `other` holds, and leave it empty."""
        while other._waiting:
            self.add(other._waiting.pop(0), threads)
        while other._levels:
            self._carry(*other._levels.popitem(), threads)
        other._rows = 0

    def quantiles(
        self, shares: np.ndarray, low: np.ndarray, high: np.ndarray, threads: int | None = None
    ) -> np.ndarray:
        """`(shares, columns)`, defined as NumPy's are, given each column's exact extremes."""
        rising, places = np.unique(shares, return_inverse=True)
        if self._waiting and not self._levels:
            found = np.concatenate(self._sorted(lambda x: _exact_quantiles(x, rising), threads))
        elif self._levels:
            if self._waiting:
                self._summarise(threads)
            *younger, oldest = (self._levels[level] for level in sorted(self._levels))
            rest = Summary(oldest.points, 0 * oldest.counts)
            if younger:
                rest = reduce(lambda a, b: summaries.merged(a, b, self._scale, threads), younger)
            found = summaries.quantiles(oldest, rest, self._scale, rising, threads)
        else:
            found = np.full((len(low), len(rising)), np.nan)
        found = found.T[places]
        found[shares == 0], found[shares == 1] = low, high
        return found

    def _summarise(self, threads: int | None) -> None:
        parts = self._sorted(lambda ordered: summaries.thinned(ordered, self._scale), threads)
        self._waiting, self._rows = [], 0
        summary = Summary(*map(np.concatenate, zip(*parts, strict=True)))
        parts.clear()
        self._carry(0, summary, threads)

    def _carry(self, level: int, summary: Summary, threads: int | None) -> None:
        while level in self._levels:
            summary = summaries.merged(self._levels.pop(level), summary, self._scale, threads)
            level += 1
        self._levels[level] = summary

    def _sorted(self, then: Callable[[np.ndarray], Any], threads: int | None) -> list[Any]:
        """What `then` makes of the waiting values, sorted, for each group of columns."""
        from concurrent.futures import ThreadPoolExecutor

        # Whole cache lines are read, and whole registers of lanes filled.
        step = 16 * max(_ITEMS_AT_ONCE // (16 * self._rows), 1)

        def group(first: int) -> Any:
            parts = [values[:, first : first + step].T for values in self._waiting]
            ordered = np.empty((len(parts[0]), self._rows), parts[0].dtype)
            np.concatenate(parts, axis=1, out=ordered)
            ordered.sort()
            return then(ordered)

        firsts = range(0, self._waiting[0].shape[1], step)
        found = [group(0)]  # Any kernel is then compiled once, and not by each thread.
        with ThreadPoolExecutor(threads or len(host.allowed_cores())) as pool:
            return found + list(pool.map(group, firsts[1:]))


def quantiles_of_sorted(
    ordered: Any, counts: np.ndarray, shares: np.ndarray, runtime: Runtime
) -> np.ndarray:
    """`(shares, columns)`, exactly, of columns that are sorted on an accelerator."""
    return _interpolated(lambda rows: sorting.take(ordered, rows.T, runtime).T, counts, shares).T


def _exact_quantiles(ordered: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`np.nanquantile` of rows that are sorted, with NaN last. That would take them one by one."""
    counts = np.count_nonzero(ordered == ordered, axis=1)
    return _interpolated(partial(np.take_along_axis, ordered, axis=1), counts, shares)


def _interpolated(
    take: Callable[[np.ndarray], np.ndarray], counts: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """`(columns, shares)`, given each column's count and a way to its values at some ranks."""
    ranks = shares * np.maximum(counts[:, None] - 1, 0)
    below, above = (
        take(rounded(ranks).astype(np.intp)).astype(np.float64) for rounded in (np.floor, np.ceil)
    )
    with np.errstate(over="ignore", invalid="ignore"):
        return np.where(below == above, below, below + ranks % 1 * (above - below))
