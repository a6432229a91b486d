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
    given: Mapping[str, Any],
    outputs: Any,
    summaries: Any,
    solution: Solution,
    reading: Reading,
    side: Side,
) -> Cotangents:
    """Check each against its result. None stands for zero, and is left out."""
    if given["y"] is not None and solution.y is None:
        raise ValueError(
            "y has a cotangent, but the solution has no y: give vjp a t_eval, and save its states"
        )
    entries = [(name, name, each, getattr(solution, name)) for name, each in given.items()]
    of_outputs = {name: f"output{k}" for k, name in enumerate(reading.outputs)}
    for field, noun, named, buffers in (
        ("outputs", "output", outputs, of_outputs),
        ("summaries", "summary", summaries, reading.summaries),
    ):
        if not isinstance(named, Mapping | None):
            raise TypeError(f'{field} must map names to cotangents, as in {field}={{"c": ...}}')
        for name, each in (named or {}).items():
            if name not in buffers:
                raise ValueError(f"there is no {noun} {name!r}; there are {list(buffers)}")
            entries.append(
                (buffers[name], f"{field}[{name!r}]", each, getattr(solution, field)[name])
            )
    entries = [entry for entry in entries if entry[2] is not None]
    if not entries:
        raise TypeError("pullback needs a cotangent of y, y_final, t_final, outputs or summaries")

    found: Cotangents = {}
    for output, label, each, result in entries:
        label = f"the cotangent of {label}"
        if is_from(each, "pandas", "Series", "DataFrame") or is_from(each, "xarray", "DataArray"):
            each = _by_label(label, each, result.shape, solution, reading.problem, output)
        array = _as_reals(label, each, result, side)
        is_timed = (output == "y" or output.startswith("output")) and array.size
        if is_timed and (is_absent := ~np.isfinite(solution.t)).any():
            # Padding has no result, so whatever stands there counts for nothing.
            is_absent = side.adopt(is_absent.reshape(-1, is_absent.shape[-1], 1))
            array = side.call(_without, array, is_absent, side.xp)
        if array.size:
            # Two names can stand for one summary.
            found[output] = side.call(add, found[output], array) if output in found else array
    return found


def _without(array: Any, is_absent: Any, xp: Any) -> Any:
    return xp.where(is_absent, 0, array.reshape(len(array), is_absent.shape[1], -1))


def _by_label(
    label: str,
    given: Any,
    shape: tuple[int, ...],
    solution: Solution,
    problem: Problem,
    output: str,
) -> np.ndarray:
    """A labelled cotangent with its members, times and states in the solution's order."""
    if is_from(given, "xarray", "DataArray"):
        given = given.transpose(..., *(dim for dim in ("t", "state") if dim in given.dims))
    array = check.numeric_array(label, given)
    if array.shape != shape:
        return array
    orders: list[Any] = [solution._order_of_rows(label, given)]
    if output == "y" or output.startswith("output"):
        times, pandas = axis_labels(given, 1), optional("pandas", "data")
        is_plain = times is None or solution._has_own_times
        orders.append(None if is_plain else positions(pandas.Index(solution.t), times))
    if output in ("y", "y_final") and (names := axis_names(given, array.ndim - 1)):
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
