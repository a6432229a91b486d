"""A mergeable sketch of each column's quantiles, leaving out NaN.

A column is kept as at most `POINTS` sorted values of equal weight. Two such digests merge into one,
and only digests of like age are merged, as in a binary counter. Each merge moves a rank by at most
1 / `POINTS` of the values, so after b batches a quantile's rank is off by at most
(log2(b) + 2) / `POINTS`, whatever the values and their order. Up to `POINTS` values it is exact.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

POINTS = 2048


class _Digest(NamedTuple):
    """For each column, its sorted points and how many values they stand for."""

    points: list[np.ndarray]
    counts: list[int]


class QuantileSketch:
    def __init__(self) -> None:
        self._levels: dict[int, _Digest] = {}

    def add(self, values: np.ndarray) -> None:
        """Take in `(rows, columns)` values."""
        columns = np.array(values.T, order="C")
        columns.sort()
        counts = [int(np.searchsorted(column, np.nan)) for column in columns]
        points = [_thinned(column[:count]) for column, count in zip(columns, counts, strict=True)]
        self._carry(0, _Digest(points, counts))

    def merge(self, other: QuantileSketch) -> None:
        for level, digest in other._levels.items():
            self._carry(level, digest)

    def quantiles(self, shares: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """`(shares, columns)`, defined as NumPy's are, given each column's exact extremes."""
        found = np.full((len(shares), len(low)), np.nan)
        for column in range(len(low)):
            points, ranks, count = _pooled(list(self._levels.values()), column)
            if count:
                ranks = np.concatenate([[0], ranks, [count - 1]])
                points = np.concatenate([[low[column]], points, [high[column]]])
                found[:, column] = np.interp(shares * (count - 1), ranks, points)
        return found

    def _carry(self, level: int, digest: _Digest) -> None:
        while level in self._levels:
            pair = [self._levels.pop(level), digest]
            digest, level = _Digest([], []), level + 1
            for column in range(len(pair[0].counts)):
                points, ranks, count = _pooled(pair, column)
                digest.points.append(np.interp(_ranks(count), ranks, points) if count else points)
                digest.counts.append(count)
        self._levels[level] = digest


def _ranks(count: int) -> np.ndarray:
    """Where a digest's points lie among `count` values that are ranked from 0."""
    size = min(count, POINTS)
    return (np.arange(size) + 0.5) * (count / max(size, 1)) - 0.5


def _thinned(ordered: np.ndarray) -> np.ndarray:
    ranks = _ranks(len(ordered))
    below = ranks.astype(np.intp)
    lower = ordered[below].astype(np.float64)
    return lower + (ranks - below) * (ordered[np.minimum(below + 1, len(ordered) - 1)] - lower)


def _pooled(digests: Sequence[_Digest], column: int) -> tuple[np.ndarray, np.ndarray, int]:
    """One column's points in order, their ranks, and how many values they stand for."""
    held = [(d.points[column], d.counts[column]) for d in digests if d.counts[column]]
    if not held:
        return np.empty(0), np.empty(0), 0
    points = np.concatenate([each for each, _ in held])
    order = np.argsort(points, kind="stable")
    weights = np.concatenate([np.full(len(each), count / len(each)) for each, count in held])[order]
    return points[order], np.cumsum(weights) - 0.5 * (weights + 1), sum(count for _, count in held)
