"""Schedules: times that are shared, differ by row or are computed, and the values at them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from . import checks as check
from .labels import is_made_up
from .ragged import as_rows, is_resorted

# A kernel counts the three floats of each time with an int32.
_MOST_NUMBERS = 2**29


class _Rows(NamedTuple):
    """Sequences end to end. Rows that repeat one sequence all have the same start."""

    items: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    labels: Any

    def spread(self, of_rows: np.ndarray) -> np.ndarray:
        """For each item, that of its row."""
        stored = 1 if self.are_repeats else len(self.starts)
        return np.repeat(of_rows[:stored], self.lengths[:stored])

    @property
    def are_repeats(self) -> bool:
        return len(self.items) < self.lengths.sum()

    def until_last(self, flags: np.ndarray) -> np.ndarray:
        """For each row, how many items there are up to its last flagged one."""
        ends = np.r_[0, np.maximum.accumulate(np.where(flags, np.arange(len(flags)) + 1, 0))]
        return np.maximum(ends[self.starts + self.lengths] - self.starts, 0)

    def how_many(self, flags: np.ndarray) -> np.ndarray:
        totals = np.r_[0, np.cumsum(flags)]
        return np.asarray(totals[self.starts + self.lengths] - totals[self.starts])


class Schedule:
    """Checked and copied. A shared sequence is held as one row.

    Args:
        is_ordered: Each row must rise or fall, since results come in its order.

    Attributes:
        times_of, values_of: The functions of `*args` that give them, if any.
        times, places: Each row's in rising order, and where in the row each was given.
        counts: For each row, how many of its times will come, or -1 if one of them is NaN.
        values: Their items along the first axis, in the order in which they were given.
        width: The length of the longest row, with any padding.
    """

    def __init__(
        self, name: str, times: Any, values: Any = None, *, is_ordered: bool = False
    ) -> None:
        self.name = name
        self.times_of: Callable[..., Any] | None = times if callable(times) else None
        self.values_of: Callable[..., Any] | None = values if callable(values) else None
        self.values: np.ndarray | None = None
        times, values = (list(x) if hasattr(x, "__next__") else x for x in (times, values))
        rows = None if self.times_of else _read_rows(name, times)
        self.by_row, self._is_resorted = rows is not None, is_resorted(times)
        self._rows = rows or _one_row(name, () if self.times_of else times)
        if self._rows.items.ndim > 1:
            raise ValueError(f"{name} must be one sequence of times, or one for each row")
        self.width = int(self._rows.lengths.max(initial=0))
        self._value_starts = np.zeros_like(self._rows.starts)
        self._sort(is_ordered)
        if values is not None and not self.values_of:
            self._add_values(values)

    @property
    def functions(self) -> list[Callable[..., Any]]:
        return [each for each in (self.times_of, self.values_of) if each]

    @property
    def longest(self) -> int:
        """The length of the longest row, without padding."""
        return int(self._unpadded.max(initial=0))

    def named(self, name: str) -> Schedule:
        other = copy.copy(self)
        other.name = name
        return other

    @property
    def given(self) -> np.ndarray:
        """A shared sequence."""
        return self._rows.items

    def _sort(self, is_ordered: bool) -> None:
        rows, times = self._rows, self._rows.items
        is_number = times == times
        self._unpadded = rows.until_last(is_number)
        has_gap = rows.how_many(is_number) < self._unpadded
        if has_gap.any() and not self.by_row:
            raise ValueError(
                f"{self.name} must be finite, but holds nan before its end. Leave that time out, "
                "or write inf for never"
            )
        self.counts = np.where(has_gap, -1, rows.how_many(times < np.inf))
        numbers = rows.spread(np.arange(len(rows.starts)))
        self.times, self.places = times, np.arange(len(times)) - rows.spread(rows.starts)
        is_inner = self.places[1:] > 0
        falls, rises = is_inner & (times[1:] < times[:-1]), is_inner & (times[1:] > times[:-1])
        self.falls = rows.how_many(np.r_[False, falls][: len(times)]) > 0
        self.rises = rows.how_many(np.r_[False, rises][: len(times)]) > 0
        if is_ordered and (is_mixed := self.falls & self.rises).any():
            raise ValueError(
                f"{self.label(int(is_mixed.argmax()))} must be sorted in the direction of t_span"
            )
        if falls.any():
            order = np.lexsort((times, numbers))
            self.times, self.places = times[order], self.places[order]

    def _add_values(self, given: Any) -> None:
        times, name = self._rows, f"the values of {self.name}"
        if not self.by_row:
            if as_rows(given) is not None and len(set(map(np.shape, given))) > 1:
                raise ValueError(f"{name} differ by row, so the times must too: {_BROADCAST}")
            rows = _one_row(name, given)
        elif (found := _read_rows(name, given)) is None:
            raise ValueError(f"{self.name} differ by row, so values needs a sequence for each row")
        else:
            rows = found
        if rows.items.ndim > 2:
            raise ValueError(f"{name} must be a number or a vector for each time")
        starts, lengths = rows.starts, rows.lengths
        needed = rows.until_last((rows.items == rows.items).any(tuple(range(1, rows.items.ndim))))
        if times.labels is not None and rows.labels is not None:
            order = _order(name, rows.labels, times.labels, f"the rows of {self.name}")
            starts, lengths, needed = (np.r_[x, 0][order] for x in (starts, lengths, needed))
        elif len(starts) != len(times.starts):
            raise ValueError(
                f"{name} have {len(starts):,} rows, but the times have {len(times.starts):,}"
            )
        is_wrong = (lengths != times.lengths) & (
            (lengths < self._unpadded) | (needed > self._unpadded)
        )
        if is_wrong.any() and not self.times_of:
            row = int(is_wrong.argmax())
            hint = f". For values by row, {_BROADCAST}" * (not self.by_row and rows.items.ndim > 1)
            raise ValueError(
                f"{self.label(row)} has {self._unpadded[row]:,} times, but {lengths[row]:,} "
                f"values: give one for each time{hint}"
            )
        self.values, self._value_starts = rows.items, starts

    def label(self, row: int) -> str:
        if not self.by_row:
            return self.name
        labels = self._rows.labels
        return f"row {row}{'' if labels is None else f' ({labels[row]})'} of {self.name}"

    def order_for(self, rows: int, index: Any) -> np.ndarray:
        """Its own row for each of a sweep's, which has this pandas index or None. -1 is none."""
        labels = self._rows.labels
        if not rows:
            return np.arange(0)
        if labels is not None and index is not None and not is_made_up(index):
            return _order(self.name, labels, index, "the sweep's rows")
        if len(self.counts) != rows:
            raise ValueError(
                f"{self.name} has {len(self.counts):,} rows, but the sweep has {rows:,}. Give one "
                "sequence for each row, which may be empty, or one for all. To match them by "
                "label, give the sweep an index, as with set_index"
            )
        if labels is not None and self._is_order_in_doubt(labels):
            raise ValueError(
                f"{self.name} has rows in the order {_first(labels)}, and the sweep has no index "
                f"to show that its own are in that order too. {_TO_MATCH}"
            )
        return np.arange(rows)

    def _is_order_in_doubt(self, labels: Any) -> bool:
        """Labels that number the rows tell their order. `groupby` sorts any others as text."""
        if labels.dtype.kind in "iu" and labels.max() - labels.min() == len(labels) - 1:
            return not labels.is_monotonic_increasing
        return self._is_resorted

    def spans(self, order: np.ndarray) -> np.ndarray:
        """For those rows: where the times begin, how many there are, and where the values begin."""
        columns = self._rows.starts, self.counts, self._value_starts
        return np.stack([np.r_[each, 0].astype(np.int32)[order] for each in columns], axis=1)

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest time of each row that will come, or NaN."""
        times, first = np.r_[self.times, np.nan], self._rows.starts
        ends = (first, first + self.counts - 1)
        low, high = (times[np.where(self.counts > 0, each, -1)] for each in ends)
        return low, high

    def padded(self, order: np.ndarray) -> np.ndarray:
        """Those rows' times as they were given, with NaN up to the `width`."""
        rows = self._rows
        if rows.are_repeats and (order >= 0).all():
            return np.broadcast_to(rows.items, (len(order), self.width))
        starts, lengths = (np.r_[each, 0][order, None] for each in (rows.starts, rows.lengths))
        columns = np.arange(self.width)
        return np.r_[rows.items, np.nan][np.where(columns < lengths, starts + columns, -1)]


def require_one_order(schedules: Iterable[Schedule], index: Any) -> None:
    """With no index, all go by position, so those that have labels must agree in them."""
    if index is not None and not is_made_up(index):
        return
    labelled = [(x.name, x._rows.labels) for x in schedules if x._rows.labels is not None]
    for (name, labels), (other, own) in pairwise(labelled):
        if len(labels) == len(own) and not labels.equals(own):
            raise ValueError(
                f"{name} has the rows {_first(labels)}, and {other} {_first(own)}. {_TO_MATCH}"
            )


def _first(labels: Any) -> str:
    return ", ".join(map(str, labels[:3])) + ", ..." * (len(labels) > 3)


_TO_MATCH = (
    "To match them by label, give the sweep an index, as with set_index. To go by position, give "
    "plain lists"
)
_BROADCAST = "repeat the times with np.broadcast_to(times, (rows, len(times)))"


def _one_row(name: str, given: Any) -> _Rows:
    items = np.array(check.real_array(name, given), ndmin=1)
    return _Rows(items, np.zeros(1, np.int64), np.array([len(items)]), None)


def _read_rows(name: str, given: Any) -> _Rows | None:
    """None if it is one sequence of numbers."""
    if (found := as_rows(given)) is None:
        return None
    rows, labels = found
    if isinstance(rows, list):
        parts = [check.real_array(f"row {i} of {name}", row) for i, row in enumerate(rows)]
        shape = next((part.shape[1:] for part in parts if part.size), ())
        for i, part in enumerate(parts):
            if part.ndim == 0 or (part.size and part.shape[1:] != shape):
                raise ValueError(
                    f"row {i} of {name} must be a sequence, with items like the others'"
                )
        lengths = np.array([len(part) for part in parts], np.int64)
        items = np.concatenate([np.empty((0, *shape)), *(part for part in parts if part.size)])
        starts = np.cumsum(lengths) - lengths
    else:
        count, width = rows.shape[:2]
        are_repeats = type(rows) is np.ndarray and rows.strides[0] == 0
        array = check.real_array(name, rows[:1] if are_repeats else rows)
        items = np.array(array, order="C").reshape(len(array) * width, *array.shape[2:])
        starts, lengths = np.arange(count) * (0 if are_repeats else width), np.full(count, width)
    if items.size > _MOST_NUMBERS:
        raise ValueError(
            f"{name} hold {items.size:,} numbers, and at most {_MOST_NUMBERS:,} are taken: solve "
            "some of the rows at a time"
        )
    return _Rows(items, starts, lengths, labels)


def _order(name: str, labels: Any, wanted: Any, whose: str) -> np.ndarray:
    """Where each wanted label is, or -1: a long table has no group for one with no times."""
    if labels.equals(wanted):
        return np.arange(len(labels))
    if not labels.is_unique:
        raise ValueError(f"{name} has two rows labelled {labels[labels.duplicated()][0]!r}")
    if len(unknown := labels.difference(wanted, sort=False)):
        raise ValueError(
            f"{name} has a row labelled {unknown.tolist()[0]!r}, but {whose} have no such label. "
            "Select the same ones of both, or give a plain list to go by position"
        )
    return np.asarray(labels.get_indexer(wanted))
