"""The cotangents that a pullback is given, and the side on which it works with them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import add
from typing import Any, TypeVar

import numpy as np

from ..arguments import checks as check
from ..arguments.labels import axis_labels, axis_names, is_from, order_of, positions
from ..backends import Runtime
from ..planning.reading import Reading
from ..problem import Problem
from ..results.common import state_labels
from ..solution import Solution
from ..support.device_arrays import as_cupy, is_device_array, to_numpy, within
from ..support.extras import optional

T = TypeVar("T")

# Real arrays with a row for each member, by the name of the kernel's output.
Cotangents = dict[str, Any]


class Side:
    """Where members' gradients are added up: on the GPU if CuPy drives just one, else the host.

    Attributes:
        xp: NumPy or CuPy. All work on its arrays goes through `call`.
    """

    def __init__(self, runtimes: Sequence[Runtime]) -> None:
        self._device = runtimes[0].device
        self.is_device = len(runtimes) == 1 and self._device.backend in ("cuda", "rocm")
        self.xp: Any = np
        if self.is_device:
            import cupy

            self.xp = cupy

    def call(self, function: Callable[..., T], *args: Any) -> T:
        """It may run on another thread, which Ctrl-C does not reach: so it must not solve."""
        return within(self._device.index, function, *args) if self.is_device else function(*args)

    def adopt(self, array: Any) -> Any:
        if not self.is_device:
            return to_numpy(array)
        array = as_cupy(self.xp, array) if is_device_array(array) else array
        return self.call(self.xp.asarray, array)


def parse_cotangents(
    given: Mapping[str, Any], summaries: Any, solution: Solution, reading: Reading, side: Side
) -> Cotangents:
    """Check each against its result. None stands for zero, and is left out."""
    if not isinstance(summaries, Mapping | None):
        raise TypeError('summaries must map names to cotangents, as in summaries={"peak": ...}')
    if given["y"] is not None and solution.y is None:
        raise ValueError("y has a cotangent, but the solution has no y: give vjp a t_eval")
    entries = [(name, name, each, getattr(solution, name)) for name, each in given.items()]
    for name, each in (summaries or {}).items():
        if name not in reading.summaries:
            raise ValueError(f"there is no summary {name!r}; there are {list(reading.summaries)}")
        k, is_time = reading.summaries[name]
        output = f"summary_time{k}" if is_time else f"summary{k}"
        entries.append((output, f"summaries[{name!r}]", each, solution.summaries[name]))
    entries = [entry for entry in entries if entry[2] is not None]
    if not entries:
        raise TypeError("pullback needs a cotangent of y, y_final, t_final or summaries")

    found: Cotangents = {}
    for output, label, each, result in entries:
        label = f"the cotangent of {label}"
        if is_from(each, "pandas", "Series", "DataFrame") or is_from(each, "xarray", "DataArray"):
            each = _by_label(label, each, result.shape, solution, reading.problem)
        array = _as_reals(label, each, result, side)
        if array.size:
            # Two names can stand for one summary.
            found[output] = side.call(add, found[output], array) if output in found else array
    return found


def _by_label(
    label: str, given: Any, shape: tuple[int, ...], solution: Solution, problem: Problem
) -> np.ndarray:
    """A labelled cotangent with its members, times and states in the solution's order."""
    if is_from(given, "xarray", "DataArray"):
        given = given.transpose(..., *(dim for dim in ("t", "state") if dim in given.dims))
    array = check.numeric_array(label, given)
    if array.shape != shape:
        return array
    orders: list[Any] = [solution._order_of_rows(label, given)]
    if array.ndim == 3:
        times, pandas = axis_labels(given, 1), optional("pandas", "data")
        orders.append(None if times is None else positions(pandas.Index(solution.t), times))
    if array.ndim > 1 and (names := axis_names(given, array.ndim - 1)):
        columns = state_labels(None, len(names), "y_final")  # As `to_dataframe` calls them.
        if set(names) == set(columns):
            orders.append(order_of(label, names, columns, "the states"))
        else:
            orders.append(problem._order(label, names))
    for axis, order in enumerate(orders):
        array = array if order is None else array.take(order, axis)
    return array


def _as_reals(label: str, given: Any, result: Any, side: Side) -> Any:
    """A complex cotangent holds those of the real and the imaginary part, as in PyTorch."""
    array = side.adopt(given if is_device_array(given) else check.numeric_array(label, given))
    if array.shape != result.shape:
        raise ValueError(f"{label} must have its shape, {result.shape}, not {array.shape}")
    if result.dtype.kind == "c":
        array = side.call(side.xp.ascontiguousarray, array, result.dtype)
        return array.view(np.finfo(result.dtype).dtype)
    if array.dtype.kind == "c":
        raise TypeError(f"{label} must be real, as the result is")
    return array if array.dtype.kind == "f" else side.call(array.astype, result.dtype)
