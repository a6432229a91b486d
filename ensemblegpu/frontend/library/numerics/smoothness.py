"""Divides a table into stretches in which nothing can hide from a step's samples."""

from __future__ import annotations

import numpy as np

# A stretch is compared with the polynomial through the knots that are nearest these points.
_POINTS = (1 - np.cos(np.linspace(0, np.pi, 6))) / 2
# With fewer cells, the polynomial would pass through most of the knots.
_FEWEST_CELLS = 12
# It is smooth if it departs from that by less than this share of its size or of the table's range,
# or by this share of the range in any case.
_DEPARTURE, _NEGLIGIBLE = 1e-5, 1e-12
# Rounded or measured data may depart by this share, if no knot stands out by more than this many
# times the mean. Samples see such noise wherever they fall.
_NOISE, _OUTLIER = 2e-3, 8


def smooth_stretches(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The knots that end the stretches, found by halving. `values` has a row for each knot."""
    rows = values.reshape(len(knots), -1)
    rows = np.hstack([rows.real, rows.imag]) if rows.dtype.kind == "c" else rows.astype(float)
    is_end = np.zeros(len(knots), bool)
    first, last = np.array([0]), np.array([len(knots) - 1])
    with np.errstate(all="ignore"):
        whole = np.ptp(rows, axis=0)
        while len(first):
            is_end[first] = is_end[last] = True
            is_short = last - first < _FEWEST_CELLS
            is_end[_ranges(first[is_short], last[is_short])[0]] = True
            first, last = first[~is_short], last[~is_short]
            is_rough = ~_are_smooth(knots, rows, whole, first, last)
            first, last = first[is_rough], last[is_rough]
            middle = (first + last) // 2
            first, last = np.concatenate([first, middle]), np.concatenate([middle, last])
    return knots[is_end]


def _ranges(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All the indices from each first to its last, and where each run of them begins."""
    counts = last - first + 1
    starts = np.cumsum(counts) - counts
    return np.arange(counts.sum()) + np.repeat(first - starts, counts), starts


def _are_smooth(
    knots: np.ndarray, rows: np.ndarray, whole: np.ndarray, first: np.ndarray, last: np.ndarray
) -> np.ndarray:
    nodes = first + np.rint(np.outer(_POINTS, last - first)).astype(int)
    x = knots[nodes].astype(float)
    differences = rows[nodes]
    for k in range(1, len(x)):  # Newton's divided differences.
        differences[k:] = (differences[k:] - differences[k - 1 : -1]) / (x[k:] - x[:-k])[..., None]

    def departure(at: np.ndarray, stretch: np.ndarray) -> np.ndarray:
        fitted, where = differences[-1, stretch], knots[at]
        for k in reversed(range(len(x) - 1)):
            fitted = fitted * (where - x[k, stretch])[:, None] + differences[k, stretch]
        return abs(rows[at] - fitted)

    size = np.minimum(abs(rows[nodes]).max(axis=0), whole)
    floor = _NEGLIGIBLE * whole + 64 * np.finfo(float).eps * abs(rows[first])
    # One knot gives most rough stretches away, and spares looking at the rest.
    middle = departure((first + last) // 2, np.arange(len(first)))
    found = (middle <= _NOISE * size + floor).all(axis=1)
    if (some := np.flatnonzero(found)).size:
        at, starts = _ranges(first[some], last[some])
        counts = last[some] - first[some] + 1
        off = departure(at, np.repeat(some, counts))
        most = np.maximum.reduceat(off, starts)
        usual = np.add.reduceat(off, starts) / counts[:, None]
        is_noise = (most <= _NOISE * size[some]) & (most <= _OUTLIER * usual)
        found[some] = (is_noise | (most <= _DEPARTURE * size[some] + floor[some])).all(axis=1)
    return found
