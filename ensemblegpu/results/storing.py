"""What a pickle of a result holds.

A pickle is stored data, and must open in every later release. So it names no class of ours but the
result's own, and its state is spelled out here in built-in types and NumPy arrays. To change a
state, raise `_VERSION` and go on reading the older ones.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments.labels import RowLabels
from ..backends import Device
from ..kernel.steppers.methods import find_method
from ..sweep import Column, Sweep
from .common import as_tuple, on_host

if TYPE_CHECKING:
    from ..solution import Solution
    from ..statistics import Statistics

State = dict[str, Any]

# Version 1 has no `stiff`, no `outputs`, no derivatives of `y_events`, and no labels of rows.
_VERSION = 2
# A key is stored without the underscore of its field.
_SOLUTION = (
    *("y", "t_final", "y_final", "status", "n_steps", "n_rejected", "n_events", "summaries"),
    *("seed", "backend", "_t_events", "_y_events", "_members", "_paths", "_state_names"),
    *("stiff", "_method", "outputs", "_keeps_last"),
)
_SENSITIVITIES = ("y", "y_final", "t_final", "t_events", "y_events", "outputs", "summaries")
_DEVICE = ("backend", "index", "name", "memory", "float64")
_STATISTICS = (
    *("t", "mean", "var", "min", "max", "quantiles", "count", "n_failed", "seed"),
    *("_shares", "_size", "_state_names"),
)


def solution_state(solution: Solution) -> State:
    solution = solution._mapped(on_host)
    return _stored(solution, _SOLUTION) | {
        "version": _VERSION,
        "t": None if solution.t is None else on_host(solution.t),
        "sensitivities": {
            name: _stored(each, _SENSITIVITIES) for name, each in solution.sensitivities.items()
        },
        "devices": [_stored(device, _DEVICE) for device in as_tuple(solution.device)],
        "sweep": _sweep_state(solution),
    }


def solution_fields(state: State) -> State:
    _check_version(state)
    if "stiff" not in state:
        is_stiff = find_method(state["method"]).capabilities.stiff
        state = state | {"stiff": np.full(len(state["status"]), is_stiff)}
    state = {"outputs": {}, "keeps_last": ()} | state
    devices = tuple(Device(**_fields(each, _DEVICE)) for each in state["devices"])
    sweep = state["sweep"]
    columns = {name: Column(*column) for name, column in sweep["columns"].items()}
    labels = RowLabels(sweep["labels"]) if sweep.get("labels") else None
    return _fields(state, _SOLUTION) | {
        "t": state["t"],
        "_has_own_times": np.ndim(state["t"]) == 2,
        "sensitivities": {
            name: _fields({"y_events": [], "outputs": {}} | each, _SENSITIVITIES)
            for name, each in state["sensitivities"].items()
        },
        "device": devices[0] if len(devices) == 1 else devices,
        "_sweep": Sweep(columns, sweep["rows"], is_grid=sweep["is_grid"], labels=labels),
        "_kept_rows": sweep["kept_rows"],
    }


def statistics_state(statistics: Statistics) -> State:
    outputs = {name: statistics_state(each) for name, each in statistics.outputs.items()}
    return _stored(statistics, _STATISTICS) | {"version": _VERSION, "outputs": outputs}


def statistics_fields(state: State) -> State:
    _check_version(state)
    outputs = {name: statistics_fields(each) for name, each in state.get("outputs", {}).items()}
    return _fields(state, _STATISTICS) | {"outputs": outputs}


def _sweep_state(solution: Solution) -> State:
    """The whole sweep, or only the members' rows of it if those are less to keep."""
    sweep, kept = solution._sweep, solution._kept_rows
    columns, labels = sweep._columns, sweep.labels
    if not solution._is_whole and columns:
        rows, first = np.unique(solution.members // solution._paths, return_index=True)
        if len(rows) * len(columns) < sum(len(values) for values, _ in columns.values()):
            kept = rows
            if labels is not None:
                own = solution._row_labels
                labels = None if own is None else RowLabels(own.take(first))
            columns = {name: Column(on_host(each)[first]) for name, each in solution.sweep.items()}
    return {
        "columns": {name: (on_host(values), repeat) for name, (values, repeat) in columns.items()},
        "rows": sweep.rows if kept is None else len(kept),
        "is_grid": sweep.axes is not None and kept is None,
        "kept_rows": kept,
        "labels": None if labels is None else labels.state,
    }


def _stored(source: Any, names: tuple[str, ...]) -> State:
    return {name.lstrip("_"): getattr(source, name) for name in names}


def _fields(state: State, names: tuple[str, ...]) -> State:
    return {name: state[name.lstrip("_")] for name in names}


def _check_version(state: State) -> None:
    if state["version"] > _VERSION:
        raise ValueError(
            f"this result was pickled by a later release (format {state['version']}, where this "
            f"one reads up to {_VERSION}). To open it, update your clone of ensemblegpu and "
            "install it again"
        )
