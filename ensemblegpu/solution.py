"""The result of a solve."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ._warn import warn
from .backends import Device, to_numpy
from .backends.arrays import is_opencl_array
from .status import Status
from .sweep import Sweep


@dataclass(eq=False)
class Sensitivities:
    """The derivatives of a solution in one input, whose shape is appended to each array's."""

    y: Any
    y_final: Any
    t_final: Any
    t_events: list[Any]
    summaries: dict[str, Any]


@dataclass(eq=False, repr=False, kw_only=True)
class Solution:
    """The results of N members with n states. Index it to select members.

    Attributes:
        t: `(T,)`, the times of `t_eval`, or None.
        y: `(N, T, n)`, the states at those times, NaN outside what a member covered; or None.
        t_final: `(N,)`, the last good time, after a failure too.
        y_final: `(N, n)`, the state then.
        status: `(N,)`, `Status` codes.
        n_steps: `(N,)`, accepted steps.
        n_rejected: `(N,)`, rejected steps.
        n_events: For each event, `(N,)`: how often it fired, past its `record` too.
        summaries: For each name, `(N,)`.
        sensitivities: For each input, the derivatives of `y`, `y_final`, `t_final`, `t_events`
            and `summaries`, with the input's shape appended.
        seed: The seed of the noise.
        method: The method's name.
        backend: The backend's name.
        device: The entry of `devices()` that it ran on, or a tuple of several.
    """

    t: np.ndarray | None
    y: Any
    t_final: Any
    y_final: Any
    status: Any
    n_steps: Any
    n_rejected: Any
    n_events: list[Any]
    summaries: dict[str, Any]
    sensitivities: dict[str, Sensitivities]
    seed: int | None
    method: str
    backend: str
    device: Device | tuple[Device, ...]
    _t_events: list[Any]
    _y_events: list[Any]
    _members: range | np.ndarray
    _sweep: Sweep
    _paths: int
    _state_names: tuple[str, ...] | None
    _has_checked_records: bool = False

    @property
    def success(self) -> Any:
        """`(N,)`, whether each member reached the end of its span or a terminal event."""
        if is_opencl_array(self.status):
            return (self.status >= 0).view(np.bool_)
        return self.status >= 0

    @property
    def members(self) -> np.ndarray:
        """`(N,)`, the members' indices in the whole ensemble."""
        each = self._members
        return np.arange(each.start, each.stop, each.step) if isinstance(each, range) else each

    @property
    def sweep(self) -> Mapping[str, Any]:
        """For each swept name, the members' values, with leading length N."""
        return _MemberValues(self)

    @property
    def t_events(self) -> list[Any]:
        """For each event, `(N, record)`: the times of its first firings, padded with NaN."""
        self._check_records()
        return self._t_events

    @property
    def y_events(self) -> list[Any]:
        """For each event, `(N, record, n)`: the states just before those firings."""
        self._check_records()
        return self._y_events

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Solution]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, selection: Any) -> Solution:
        """Some of the members, by index, slice, list of indices or mask. The member axis stays."""
        rows = self._rows(selection)
        members = self._members[rows] if isinstance(rows, slice) else self._members_at(rows)
        return replace(self._mapped(lambda array: _select(array, rows)), _members=members)

    def __repr__(self) -> str:
        codes, counts = np.unique(to_numpy(self.status), return_counts=True)
        ends = ", ".join(f"{n:,} {Status(c).name}" for c, n in zip(codes, counts, strict=True))
        return f"<Solution of {len(self):,} members by {self.method} on {self.backend}: {ends}>"

    def _mapped(self, change: Callable[[Any], Any]) -> Solution:
        """A copy with `change` applied to each array that has a row for each member."""
        return replace(self, **{name: _nested(change, getattr(self, name)) for name in _PER_MEMBER})

    def _rows(self, selection: Any) -> slice | np.ndarray:
        if isinstance(selection, slice):
            return selection
        rows, count = to_numpy(selection), len(self)
        if rows.dtype == bool:
            if rows.shape != (count,):
                raise IndexError(f"a mask must have shape ({count},), not {rows.shape}")
            return np.flatnonzero(rows)
        if (
            isinstance(selection, tuple)
            or rows.ndim > 1
            or (rows.size and rows.dtype.kind not in "iu")
        ):
            raise TypeError(
                "a solution selects members by an index, slice, list or mask; for states or times, "
                "index solution.y or solution.y_final"
            )
        rows = np.atleast_1d(rows).astype(np.int64)
        if (outside := (rows < -count) | (rows >= count)).any():
            raise IndexError(f"member {rows[outside][0]} is out of range: there are {count}")
        return rows % max(count, 1)

    def _members_at(self, rows: np.ndarray) -> np.ndarray:
        each = self._members
        return each.start + each.step * rows if isinstance(each, range) else each[rows]

    def _check_records(self) -> None:
        if self._has_checked_records:
            return
        self._has_checked_records = True
        lost = []
        for k, (counts, times) in enumerate(zip(self.n_events, self._t_events, strict=True)):
            most, record = int(to_numpy(counts).max(initial=0)), times.shape[1]
            if 0 < record < most:
                lost.append(f"events[{k}] fired up to {most} times, and record={record}")
        if lost:
            warn(f"t_events and y_events hold the first firings: {'; '.join(lost)}. Raise record")


_PER_MEMBER: tuple[str, ...] = (
    "y",
    "t_final",
    "y_final",
    "status",
    "n_steps",
    "n_rejected",
    "n_events",
)
_PER_MEMBER += ("summaries", "sensitivities", "_t_events", "_y_events")


def _nested(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        return [_nested(change, each) for each in value]
    if isinstance(value, dict):
        return {name: _nested(change, each) for name, each in value.items()}
    if isinstance(value, Sensitivities):
        return Sensitivities(*(_nested(change, getattr(value, f.name)) for f in fields(value)))
    return None if value is None else change(value)


def _select(array: Any, rows: slice | np.ndarray) -> Any:
    if not is_opencl_array(array):
        return array[rows]
    from pyopencl.array import to_device

    return to_device(array.queue, np.ascontiguousarray(to_numpy(array)[rows]))


class _MemberValues(Mapping[str, Any]):
    """A solution's sweep, made a name at a time: a grid holds only its axes."""

    def __init__(self, solution: Solution) -> None:
        self._solution = solution

    def __getitem__(self, name: str) -> Any:
        solution = self._solution
        rows = solution._members if solution._paths == 1 else solution.members // solution._paths
        return solution._sweep._take(name, rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self._solution._sweep)

    def __len__(self) -> int:
        return len(self._solution._sweep)

    def __repr__(self) -> str:
        return repr(dict(self))
