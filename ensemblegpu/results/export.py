"""A solution as a pandas DataFrame or an xarray Dataset."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments.indices import plain_levels
from ..status import Status
from ..support.extras import optional
from .common import as_tuple, elements, on_host, state_labels

if TYPE_CHECKING:
    from ..solution import Sensitivities, Solution

_COUNTS = ("status", "success", "n_steps", "n_rejected")
_NEAREST = {"e": "f", "g": "d", "G": "D"}  # For half and extended precision.
_NOT_IN_NETCDF = re.compile(r"[/\x00-\x1f\x7f]|^\W|\s$|^$")


def _free(name: str, taken: Container[str]) -> str:
    """The user's names may be anything, so they give way to ours and to each other."""
    while name in taken:
        name += "_"
    return name


def _usable(column: Any) -> np.ndarray:
    """A swept column in a type that pandas can group by and that NetCDF can store."""
    values = on_host(column)
    dtype = _NEAREST.get(values.dtype.char) or values.dtype.newbyteorder("=")
    return values.astype(dtype, copy=False)


def to_dataframe(solution: Solution) -> Any:
    pandas = optional("pandas", "data")
    solution = solution._mapped(on_host)
    own = {"t_final": solution.t_final} | {name: getattr(solution, name) for name in _COUNTS}
    own |= {f"n_events[{k}]": counts for k, counts in enumerate(solution.n_events)}
    path = {"path": solution.members % solution._paths} if solution._paths > 1 else {}
    columns: dict[str, np.ndarray] = {}
    reserved = {"member", *own, *path}

    def add(name: str, array: np.ndarray) -> None:
        for label, column in elements(name, array):
            label = _free(label, reserved)
            reserved.add(label)
            columns[label] = column

    def outputs(of: Solution | Sensitivities) -> Iterator[tuple[str, np.ndarray]]:
        labels = state_labels(solution._state_names, of.y_final.shape[1], "y_final")
        yield from zip(labels, np.moveaxis(of.y_final, 1, 0), strict=True)
        yield from of.summaries.items()

    for name, values in solution.sweep.items():
        add(name, _usable(values))
    columns |= path
    for name, values in outputs(solution):
        add(name, values)
    columns |= own
    for wrt, derivatives in solution.sensitivities.items():
        for name, values in [*outputs(derivatives), ("t_final", derivatives.t_final)]:
            add(f"d {name} / d {wrt}", values)
    add("stiff", solution.stiff)
    labels = solution._row_labels
    index = pandas.Index(solution.members, name="member") if labels is None else labels.copy()
    frame = pandas.DataFrame(columns, index=index)
    frame.attrs = _provenance(solution)
    return frame


def to_xarray(solution: Solution) -> Any:
    xarray = optional("xarray", "data")
    solution._check_records()
    built = _Dataset(solution._mapped(on_host))
    return xarray.Dataset(built.variables, built.coordinates, _provenance(solution))


def _provenance(solution: Solution) -> dict[str, str]:
    """All strings: a seed may be too large for an integer of NetCDF or Parquet."""
    devices = ", ".join(device.name for device in as_tuple(solution.device))
    seed = {} if solution.seed is None else {"seed": str(solution.seed)}
    return {"method": solution.method, "backend": solution.backend, "device": devices} | seed


class _Dataset:
    """The variables and coordinates of a solution on the host, as xarray takes them."""

    def __init__(self, solution: Solution) -> None:
        self.variables: dict[str, Any] = {}
        self.coordinates: dict[str, Any] = {}
        self._solution = solution
        self._member_dims: dict[str, int] = {}
        self._input_dims: dict[tuple[str, int], str] = {}
        self._taken = {"member", "row", "path", "t", "state", "y", "y_final", "t_final", *_COUNTS}
        for k in range(len(solution.n_events)):
            self._taken |= {
                f"{stem}_{k}" for stem in ("n_events", "t_events", "y_events", "firing")
            }

        # Times that differ by member cannot label a dimension.
        self._time = self._claim("sample") if solution._has_own_times else "t"

        self._lay_out_members()
        if solution._has_own_times:
            self.coordinates[self._time] = np.arange(solution.t.shape[1])
            self.coordinates["t"] = self._laid_out(np.array(solution.t), (self._time,))
        elif solution.t is not None:
            self.coordinates["t"] = np.array(on_host(solution.t))
        self.coordinates["state"] = list(solution._state_names or range(solution.y_final.shape[1]))
        self._summaries = {name: self._claim(name) for name in solution.summaries}
        self._outputs = {name: self._name_output(name, x) for name, x in solution.outputs.items()}
        for name, array, dims in self._results(solution, solution._t_events, solution._y_events):
            self._add(name, array, dims)
        self._add_counts()
        for wrt, derivatives in solution.sensitivities.items():
            extra = self._dims_of(wrt, derivatives.t_final)
            records = derivatives.t_events, derivatives.y_events
            for name, array, dims in self._results(derivatives, *records):
                self._add(self._claim(f"d_{name}_d_{wrt}"), array, dims + extra)
        self._add_labels()
        self._add(self._claim("stiff"), solution.stiff, ())

    def _name_output(self, name: str, array: np.ndarray) -> tuple[str, tuple[str, ...]]:
        label = self._claim(name)
        own = (self._claim(f"{label}_dim{i}") for i in range(array.ndim - 2))
        return label, (self._time, *own)

    def _results(
        self, of: Solution | Sensitivities, t_events: list[Any], y_events: list[Any]
    ) -> Iterator[tuple[str, np.ndarray, tuple[str, ...]]]:
        """What has derivatives: each one's name, array, and dimensions after the members'."""
        if of.y is not None:
            yield "y", of.y, (self._time, "state")
        for name, (label, dims) in self._outputs.items():
            yield label, of.outputs[name], dims
        yield "y_final", of.y_final, ("state",)
        yield "t_final", of.t_final, ()
        for name, label in self._summaries.items():
            yield label, of.summaries[name], ()
        for stem, records, own in ("t_events", t_events, ()), ("y_events", y_events, ("state",)):
            for k, array in enumerate(records):
                if array.shape[1]:
                    yield f"{stem}_{k}", array, (f"firing_{k}", *own)

    def _add_labels(self) -> None:
        if (labels := self._solution._row_labels) is None:
            return
        dim = "row" if "row" in self._member_dims else "member"
        for name, values in plain_levels(labels[:: self._solution._paths if dim == "row" else 1]):
            self.coordinates[self._claim(name)] = (dim, values)

    def _lay_out_members(self) -> None:
        solution, dims = self._solution, self._member_dims
        sweep, paths = solution._sweep, solution._paths
        if solution._is_whole and sweep.axes is not None:
            for name, axis in sweep.axes.items():
                values = _usable(axis)
                label = self._claim(name)
                dim = label if values.ndim == 1 else self._claim(f"{name}_index")
                dims[dim] = len(values)
                self.coordinates[label] = ((dim, *self._dims_of(name, values)), values)
        elif solution._is_whole and paths > 1:
            if sweep:
                dims["row"] = sweep.rows
            self._add_inputs("row", sweep)
        else:
            dims["member"] = len(solution)
            self._add_inputs("member", solution.sweep)
        if solution._is_whole and paths > 1:
            dims["path"] = paths
            self.coordinates["path"] = np.arange(paths)
        elif paths > 1:
            self.coordinates["path"] = ("member", solution.members % paths)
        self.coordinates["member"] = (tuple(dims), solution.members.reshape(*dims.values()))

    def _add_inputs(self, dim: str, sweep: Any) -> None:
        for name, column in sweep.items():
            values = _usable(column)
            self.coordinates[self._claim(name)] = ((dim, *self._dims_of(name, values)), values)

    def _add_counts(self) -> None:
        solution = self._solution
        for name in _COUNTS:
            self._add(name, getattr(solution, name), ())
        self.variables["status"] += (
            {
                "flag_values": np.array(list(Status), solution.status.dtype),
                "flag_meanings": " ".join(code.name for code in Status),
            },
        )
        for k, counts in enumerate(solution.n_events):
            self._add(f"n_events_{k}", counts, ())

    def _add(self, name: str, array: np.ndarray, dims: tuple[str, ...]) -> None:
        self.variables[name] = self._laid_out(array, dims)

    def _laid_out(self, array: np.ndarray, dims: tuple[str, ...]) -> tuple[Any, np.ndarray]:
        shape = (*self._member_dims.values(), *array.shape[1:])
        return (*self._member_dims, *dims), array.reshape(shape)

    def _dims_of(self, name: str, array: np.ndarray) -> tuple[str, ...]:
        """The dimensions of an input that is an array, which follow the first of `array`."""
        for i in range(array.ndim - 1):
            if (name, i) not in self._input_dims:
                self._input_dims[name, i] = dim = self._claim(f"{name}_dim{i}")
                if name == "y0" and self._solution._state_names:
                    self.coordinates[dim] = list(self._solution._state_names)
        return tuple(self._input_dims[name, i] for i in range(array.ndim - 1))

    def _claim(self, name: str) -> str:
        name = _free(_NOT_IN_NETCDF.sub("_", name), self._taken)
        self._taken.add(name)
        return name
