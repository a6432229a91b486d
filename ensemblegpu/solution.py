"""The result of a solve."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .arguments.bare import require_bare
from .arguments.hints import unknown_attribute
from .arguments.inputs import ByInput
from .arguments.labels import axis_labels, is_made_up, paired, positions
from .backends import Device
from .kernel.steppers.methods import AUTOMATIC, EXPLICIT_METHOD, STIFF_METHOD
from .support.device_arrays import beside, is_opencl_array, to_numpy
from .support.dynamo import untraced
from .support.extras import optional
from .support.warning import warn
from .sweep import Sweep


@dataclass(eq=False)
class Sensitivities:
    """The derivatives of a solution in one input, whose shape is appended to each array's."""

    y: Any
    y_final: Any
    t_final: Any
    t_events: list[Any]
    y_events: list[Any]
    outputs: dict[str, Any]
    summaries: dict[str, Any]


@dataclass(eq=False, repr=False, kw_only=True)
class Solution:
    """The results of N members with n states. Index it to select members.

    Attributes:
        t: `(T,)`, the times of `t_eval`, or None. If they differ by row or are computed, it is
            `(N, T)`, padded with NaN.
        y: `(N, T, n)`, the states at those times, NaN outside what a member covered; or None.
        outputs: For each name, `(N, T, ...)`.
        t_final: `(N,)`, the last good time, after a failure too.
        y_final: `(N, n)`, the state then.
        status: `(N,)`, `Status` codes.
        n_steps: `(N,)`, accepted steps.
        n_rejected: `(N,)`, rejected steps.
        stiff: `(N,)`, whether each member was solved by a stiff method.
        n_events: For each event, `(N,)`: how often it fired, past its `record` too.
        summaries: For each name, `(N,)`.
        sensitivities: For each input, the derivatives of `y`, `y_final`, `t_final`, `t_events`,
            `y_events`, `outputs` and `summaries`, with the input's shape appended.
        seed: The seed of the noise.
        backend: The backend's name.
        device: The entry of `devices()` that it ran on, or a tuple of several.
    """

    t: Any
    y: Any
    outputs: dict[str, Any]
    t_final: Any
    y_final: Any
    status: Any
    n_steps: Any
    n_rejected: Any
    stiff: Any
    n_events: list[Any]
    summaries: dict[str, Any]
    sensitivities: dict[str, Sensitivities]
    seed: int | None
    backend: str
    device: Device | tuple[Device, ...]
    _method: str
    _t_events: list[Any]
    _y_events: list[Any]
    _members: range | np.ndarray
    _sweep: Sweep
    _paths: int
    _state_names: tuple[str, ...] | None
    # After a selection was pickled, `_sweep` holds only these rows of the sweep, in rising order.
    _kept_rows: np.ndarray | None = None
    _has_checked_records: bool = False
    _has_own_times: bool = False
    # The events whose records are meant to leave out earlier firings.
    _keeps_last: tuple[bool, ...] = ()
    _dense: Callable[[np.ndarray, Any], np.ndarray] | None = None

    @property
    def success(self) -> Any:
        """`(N,)`, whether each member reached the end of its span or a terminal event."""
        if is_opencl_array(self.status):
            return (self.status >= 0).view(np.bool_)
        return beside(self.status, lambda: self.status >= 0)

    @property
    def method(self) -> str:
        """The method's name. It is `"Tsit5+Rodas5P"` if only some members proved stiff."""
        if self._method != AUTOMATIC:
            return self._method
        try:
            stiff = to_numpy(self.stiff)
        except TypeError:  # JAX is tracing it, so either may come.
            stiff = np.array([False, True])
        names = [EXPLICIT_METHOD] if not (stiff.size and stiff.all()) else []
        return "+".join(names + [STIFF_METHOD] * bool(stiff.any()))

    @property
    def sol(self) -> Callable[[Any], np.ndarray] | None:
        """With `dense_output=True`, a function of times in any order that gives `(N, T, n)` states.

        Each call solves the members again. It is None without that option, and after pickling.
        """
        return None if self._dense is None else untraced(partial(self._dense, self.members))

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
        """For each event, `(N, record)`: the times of the firings it keeps, padded with NaN."""
        self._check_records()
        return self._t_events

    @property
    def y_events(self) -> list[Any]:
        """For each event, `(N, record, n)`: the states just before those firings."""
        self._check_records()
        return self._y_events

    if not TYPE_CHECKING:  # A checker would take it to mean that every attribute exists.

        def __getattr__(self, name: str) -> Any:
            if message := unknown_attribute(name):
                raise AttributeError(message)
            return object.__getattribute__(self, name)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        # NumPy would otherwise select members of members, without end.
        raise TypeError("a Solution is no array: use its y_final or y, or to_dataframe()")

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Solution]:
        return (self[row] for row in range(len(self)))

    @untraced
    def __getitem__(self, selection: Any) -> Solution:
        """Some of the members, by index, slice, list of indices or mask. The member axis stays."""
        rows = self._rows(selection)
        members = self._members[rows] if isinstance(rows, slice) else self._members_at(rows)
        return replace(self._mapped(lambda array: _select(array, rows)), _members=members)

    @untraced
    def __repr__(self) -> str:
        from .results.text import describe_solution

        return describe_solution(self)

    def __copy__(self) -> Solution:
        return replace(self)  # Unlike a pickle, it leaves the arrays where they are.

    def __getstate__(self) -> dict[str, Any]:
        from .results.storing import solution_state

        return solution_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from .results.storing import solution_fields

        vars(self).update(solution_fields(state))
        self.sensitivities = ByInput(
            {name: Sensitivities(**each) for name, each in vars(self)["sensitivities"].items()}
        )

    @untraced
    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for each member.

        Its index is that of the sweep, if that was a DataFrame or Series, and otherwise `members`.
        It holds the swept inputs, the final states, the summaries, the status, the counts and the
        sensitivities. For `y` and the records of events, use `to_xarray`.
        """
        from .results.export import to_dataframe

        return to_dataframe(self)

    @untraced
    def to_xarray(self) -> Any:
        """An xarray Dataset of everything, which can be saved to NetCDF.

        A grid's axes and an SDE's paths become dimensions. A selection, a batch, or a sweep that
        is no grid has the dimension `member`, with the swept inputs as coordinates along it.
        """
        from .results.export import to_xarray

        return to_xarray(self)

    @untraced
    def plot(
        self, what: Any = None, *, x: Any = None, final: bool = False, ax: Any = None, **style: Any
    ) -> Any:
        """Draw the solution with Matplotlib, and return the axes, or the first of several.

        States and outputs at `t_eval` are drawn against time: as lines for up to 20 members, and as
        quantile bands for more. The times of events make a raster. Anything else is drawn against
        the swept inputs that vary: as a curve for one, a map for two, and otherwise a histogram.

        Args:
            what: A state's index or name, an output's or a summary's name, `"n_events[k]"`,
                `"t_events[k]"`, `"t_final"`, `"status"`, `"n_steps"` or `"n_rejected"`; or a list
                of those. By default all states, or the outputs if only those were kept.
            x: What to draw against: a swept number, or any one of the above.
            final: Draw the final states, even if there are states at `t_eval`.
            ax: The axes to draw on, or a list with one for each thing drawn. By default there is a
                new figure, in which things of very different sizes get axes of their own.
            **style: Passed to Matplotlib's `plot`, `pcolormesh`, `scatter` or `hist`.
        """
        from .results.plotting import plot_solution

        return plot_solution(self, what, x, final, ax, style)

    @property
    def _is_whole(self) -> bool:
        """Whether it has every member of the ensemble, in order."""
        members, everyone = self._members, range(self._sweep.rows * self._paths)
        if self._kept_rows is not None or len(members) != len(everyone):
            return False
        if isinstance(members, range):
            return members == everyone
        return bool((members == np.arange(len(members))).all())

    @property
    def _sweep_rows(self) -> range | np.ndarray:
        """Each member's row of `_sweep`."""
        rows = self._members if self._paths == 1 else self.members // self._paths
        return rows if self._kept_rows is None else np.searchsorted(self._kept_rows, rows)

    @property
    def _row_labels(self) -> Any:
        """A pandas index with the label of each member's row, if that says more than `members`."""
        labels, is_one_each = self._sweep.labels, self._paths == 1 and self._kept_rows is None
        if labels is None or (is_one_each and is_made_up(labels.index)):
            return None
        rows = self._sweep_rows
        if isinstance(rows, range) and rows.step == 1:
            return labels.index[rows.start : rows.stop]
        return labels.index.take(np.asarray(rows, np.intp))

    def _mapped(self, change: Callable[[Any], Any]) -> Solution:
        """A copy with `change` applied to each array that has a row for each member."""
        names = (*_PER_MEMBER, "t") if self._has_own_times else _PER_MEMBER
        return replace(self, **{name: _nested(change, getattr(self, name)) for name in names})

    def _rows(self, selection: Any) -> slice | np.ndarray:
        if isinstance(selection, slice):
            return selection
        if isinstance(selection, str):
            raise TypeError(
                "a solution selects members by an index, slice, list or mask; for values by name, "
                "use solution.sweep, solution.summaries or solution.to_dataframe()"
            )
        require_bare("the selection", selection)
        rows, count = to_numpy(selection), len(self)
        if rows.dtype == bool:
            if rows.shape != (count,):
                raise IndexError(f"a mask must have shape ({count},), not {rows.shape}")
            if (order := self._order_of_rows("the mask", selection)) is not None:
                rows = rows[order]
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

    def _order_of_rows(self, name: str, given: Any) -> np.ndarray | None:
        """Where each member is in a labelled array. None means that it goes by position."""
        index = axis_labels(given, 0)
        if index is None:
            return None
        own, is_numbered = self._row_labels, index.names == ["member"]
        if own is None and self._sweep.labels is None and not is_numbered:
            return None
        if own is None or (is_numbered and own.names != index.names):
            own = optional("pandas", "data").Index(self.members)
            if not is_numbered and positions(own, index) is None:
                return None  # The labels are those of other data.
        order = paired(name, own, index)
        if order is None and not is_made_up(index):
            raise ValueError(
                f"{name} has labels such as {index[:3].tolist()}, and the solution's rows have "
                f"{own[:3].tolist()}: give it the same labels in the same order, or none, as with "
                ".to_numpy()"
            )
        return order

    def _members_at(self, rows: np.ndarray) -> np.ndarray:
        each = self._members
        return each.start + each.step * rows if isinstance(each, range) else each[rows]

    @untraced
    def _check_records(self) -> None:
        if self._has_checked_records:
            return
        self._has_checked_records = True
        lost = []
        for k, (counts, times) in enumerate(zip(self.n_events, self._t_events, strict=True)):
            most, record = int(to_numpy(counts).max(initial=0)), times.shape[1]
            if 0 < record < most and not any(self._keeps_last[k : k + 1]):
                lost.append(f"events[{k}] fired up to {most} times, and record={record}")
        if lost:
            warn(
                f"t_events and y_events hold the first firings: {'; '.join(lost)}. "
                'Raise record, as in Event(condition, record=100), or set keep="last"'
            )


_PER_MEMBER: tuple[str, ...] = (
    "y",
    "outputs",
    "t_final",
    "y_final",
    "status",
    "n_steps",
    "n_rejected",
    "stiff",
    "n_events",
    "summaries",
    "sensitivities",
    "_t_events",
    "_y_events",
)


def _nested(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        return [_nested(change, each) for each in value]
    if isinstance(value, dict):
        return type(value)({name: _nested(change, each) for name, each in value.items()})
    if isinstance(value, Sensitivities):
        return Sensitivities(*(_nested(change, getattr(value, f.name)) for f in fields(value)))
    return None if value is None else change(value)


def _select(array: Any, rows: slice | np.ndarray) -> Any:
    if not is_opencl_array(array):
        return beside(array, lambda: array[rows])
    from pyopencl.array import to_device

    return to_device(array.queue, np.ascontiguousarray(to_numpy(array)[rows]))


class _MemberValues(Mapping[str, Any]):
    """A solution's sweep, made a name at a time: a grid holds only its axes."""

    def __init__(self, solution: Solution) -> None:
        self._solution = solution

    def __getitem__(self, name: str) -> Any:
        return self._solution._sweep._take(name, self._solution._sweep_rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self._solution._sweep)

    def __len__(self) -> int:
        return len(self._solution._sweep)

    def __repr__(self) -> str:
        return repr(dict(self))
