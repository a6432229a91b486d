"""What a plot can show of a solution, found by its name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from .common import elements, is_of_roots, on_host, state_labels
from .drawing import Series

if TYPE_CHECKING:
    from ..solution import Solution

# A state is known by its index, and anything else by its label.
Key = int | str
# These tell of failed members too.
DIAGNOSTICS = ("t_final", "status", "n_steps", "n_rejected")


class Quantities:
    def __init__(self, solution: Solution) -> None:
        self.solution = solution
        self.success = on_host(solution.status) >= 0
        self.states = state_labels(solution._state_names, solution.y_final.shape[1])
        self.outputs = {
            name: item_labels(name, x.shape[2:]) for name, x in solution.outputs.items()
        }
        self._items = {
            label: (name, index)
            for name, labels in self.outputs.items()
            for label, index in labels.items()
        }
        events = range(len(solution.n_events))
        self.counts = {f"n_events[{k}]": k for k in events}
        self.records = {f"t_events[{k}]": k for k in events}

    def keys(self, what: Any) -> list[Key]:
        others = [*self.solution.summaries, *DIAGNOSTICS, *self.counts, *self.records]
        return chosen(what, self.states, self.outputs, others)

    def has_times(self, key: Key) -> bool:
        is_saved = self.solution.y is not None if isinstance(key, int) else key in self._items
        return is_saved and self.solution.t.shape[-1] > 1

    def is_diagnostic(self, key: Key) -> bool:
        return key in DIAGNOSTICS and key not in self.solution.summaries and key not in self._items

    def over_time(self, key: Key) -> Series:
        if isinstance(key, int):
            return Series(self.states[key], self._y[:, :, key])
        name, index = self._items[key]
        item: tuple[Any, ...] = (..., *index)
        return Series(key, on_host(self.solution.outputs[name])[item])

    def of_members(self, key: Key) -> Series:
        """One number for each member. That of a failed member is NaN, unless it is a diagnostic."""
        solution = self.solution
        if isinstance(key, int):
            label = self.states[key] if is_of_roots(solution) else f"final {self.states[key]}"
            values = self._y_final[:, key]
        elif key in solution.summaries:
            label, values = key, on_host(solution.summaries[key])
        elif key in self._items:
            label, values = self._at_last_time(key)
        elif key in self.counts:
            label, values = key, on_host(solution.n_events[self.counts[key]])
        elif key in DIAGNOSTICS:
            return Series(key, on_host(getattr(solution, key)).astype(float))
        else:
            raise ValueError(f"{key!r} is drawn as a raster, which shows only the times of events")
        return Series(label, np.where(self.success, values, np.nan))

    def axis(self, x: Any) -> Key | Series:
        """What `x=` names: a swept number, or anything that can be plotted."""
        swept = {
            spelling: Series(self._named(label), values.astype(float))
            for label, values in real_parts(self._swept)
            for spelling in (label, self._named(label))
        }
        if isinstance(x, str) and x in swept:
            return swept[x]
        try:
            (key,) = self.keys(x)
        except ValueError:
            raise ValueError(
                f"x={x!r} is not one number to draw against: give a state, an output, a summary or "
                f"a swept number. The swept numbers are {list(swept)[:20]}"
            ) from None
        return key

    @cached_property
    def inputs(self) -> list[Series]:
        """The swept numbers that differ among these members."""
        return self._varying(self._swept)

    def grid_axes(self) -> list[Series]:
        """The same with a series for each axis of a grid: the index, if several numbers differ."""
        solution = self.solution
        axes, rows = [], solution.members // solution._paths
        for name, (values, repeat) in solution._sweep._columns.items():
            numbers = self._varying(self._numbers(name))
            index = Series(f"index of {name}", (rows // repeat % len(values)).astype(float))
            axes += numbers if len(numbers) < 2 else [index]
        return axes

    def member_labels(self) -> list[str]:
        solution = self.solution
        if solution._paths == 1 and (labels := solution._row_labels) is not None:
            return [f"{labels.name} = {x}" if labels.name else str(x) for x in labels]
        if not 1 <= len(self.inputs) <= 3:
            return [f"member {member}" for member in solution.members]
        return [
            ", ".join(f"{label} = {values[row]:.4g}" for label, values in self.inputs)
            for row in range(len(solution))
        ]

    @cached_property
    def _y(self) -> np.ndarray:
        return on_host(self.solution.y)

    @cached_property
    def _y_final(self) -> np.ndarray:
        return on_host(self.solution.y_final)

    @cached_property
    def _swept(self) -> list[Series]:
        return [each for name in self.solution.sweep for each in self._numbers(name)]

    def _numbers(self, name: str) -> list[Series]:
        return [Series(*each) for each in elements(name, on_host(self.solution.sweep[name]))]

    def _varying(self, numbers: Sequence[Series]) -> list[Series]:
        return [
            Series(self._named(label), values.astype(float))
            for label, values in real_parts(numbers)
            if (values != values[0]).any()
        ]

    @cached_property
    def _starts(self) -> dict[str, str]:
        return {f"y0[{i}]": f"y0[{x}]" for i, x in enumerate(self.solution._state_names or ())}

    def _named(self, label: str) -> str:
        return self._starts.get(label, label)

    def _at_last_time(self, key: str) -> Series:
        values = self.over_time(key).values
        if not values.shape[1]:
            raise ValueError(f"the output {key!r} has no values, since t_eval is empty")
        t = np.broadcast_to(on_host(self.solution.t), values.shape)
        last = np.arange(len(t)), t.shape[1] - 1 - np.isfinite(t[:, ::-1]).argmax(axis=1)
        is_shared = (t[last] == t[last][0]).all()
        return Series(f"{key} at t = {t[last][0]:g}" if is_shared else f"last {key}", values[last])


def item_labels(name: str, shape: Sequence[int]) -> dict[str, tuple[int, ...]]:
    """The index of each number in an output, by its label."""
    labels = (label for label, _ in elements(name, np.empty((0, *shape))))
    return dict(zip(labels, np.ndindex(*shape), strict=True))


def chosen(
    what: Any, states: list[str], outputs: Mapping[str, Any], others: Sequence[str]
) -> list[Key]:
    """An output stands for all its numbers, and hides a state of the same name."""
    keys: list[Key] = []
    items = {label for labels in outputs.values() for label in labels}
    for each in [what] if isinstance(what, str) or not np.iterable(what) else what:
        if isinstance(each, Integral) and -len(states) <= int(each) < len(states):
            keys.append(int(each) % len(states))
        elif isinstance(each, str) and (each in outputs or each in items):
            keys += outputs.get(each, [each])
        elif isinstance(each, str) and each in (*states, *others):
            keys.append(states.index(each) if each in states else each)
        else:
            index = f"a state's index below {len(states)}, or " if states else ""
            raise ValueError(
                f"cannot plot {each!r}: give {index}one of "
                f"{', '.join(map(repr, [*states[:20], *outputs, *others]))}. Axes go in ax="
            )
    if not keys:
        raise ValueError("there is nothing to plot: name a state, or leave the list out")
    return keys


def real_parts(series: Sequence[Series]) -> list[Series]:
    parts = []
    for label, values in series:
        if np.iscomplexobj(values):
            imaginary = np.where(np.isnan(values), np.nan, values.imag)
            parts += [Series(f"Re {label}", values.real), Series(f"Im {label}", imaginary)]
        else:
            parts.append(Series(label, values))
    return parts
