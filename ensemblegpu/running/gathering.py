"""Makes a solution of the buffers that the kernels wrote."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..arguments.inputs import ByInput
from ..backends import Device
from ..kernel.events.grouping import grouped
from ..kernel.events.records import Place, places
from ..kernel.steppers.methods import AUTOMATIC
from ..planning.plan import Plan, Translation
from ..planning.values import rows_of
from ..solution import Sensitivities, Solution
from ..support.device_arrays import beside, is_opencl_array, to_numpy
from ..support.warning import warn
from .dense_output import DenseOutput
from .runner import Buffers


def gather(
    plan: Plan, results: Sequence[Buffers], members: range, devices: Sequence[Device]
) -> Solution:
    translation, options = plan.translation, plan.options
    reading, spec, dtype = translation.reading, translation.reading.spec, np.dtype(options.dtype)
    if spec.real.dtype != dtype:
        results = [_narrowed(each, dtype) for each in results]
    buffers = results[0]
    home = _Home(len(members), buffers["y_final"])

    events, parts = places(spec.events), _Parts(home, buffers.__getitem__)

    def recorded(name: str, shape: tuple[int, ...], dtype: Any) -> list[Any]:
        return [parts.records(name, place, shape, dtype) for place in events]

    def at_times(name: str, shape: tuple[int, ...], is_complex: bool) -> Any:
        size = math.prod(shape) * (2 if is_complex else 1)
        array = buffers[name] if spec.t_eval else home.empty((0, size), dtype)
        return _as_complex(array, is_complex).reshape(len(members), reading.times, *shape)

    has_y = options.t_eval is not None and options.save_states
    t = _output_times(plan, buffers, members)
    return Solution(
        t=t,
        _has_own_times=t is not None and t.ndim == 2,
        y=at_times("y", (reading.states,), reading.is_complex) if has_y else None,
        outputs={
            name: at_times(f"output{k}", *form)
            for k, (name, form) in enumerate(reading.outputs.items())
        },
        _dense=DenseOutput(plan) if options.dense_output else None,
        t_final=_times(buffers["t_final"]),
        y_final=_as_complex(buffers["y_final"], reading.is_complex),
        status=buffers["status"],
        n_steps=buffers["n_steps"],
        n_rejected=buffers["n_rejected"],
        n_events=[parts.counts(place) for place in events],
        summaries={
            name: _times(buffers[own]) if "time" in own else buffers[own]
            for name, own in reading.summaries.items()
        },
        sensitivities=_sensitivities(translation, results, home) if options.sensitivities else {},
        seed=plan.seed,
        stiff=home.place(
            buffers["stiff"] | (options.method.capabilities.stiff and plan.problem._KIND != "root")
        ),
        _method=AUTOMATIC if options.detects_stiffness else options.method.name,
        backend=devices[0].backend,
        device=devices[0] if len(devices) == 1 else tuple(devices),
        _t_events=[_times(each) for each in recorded("t_events", (), np.float64)],
        _y_events=[
            _as_complex(each, reading.is_complex)
            for each in recorded("y_events", (spec.states,), dtype)
        ],
        _keeps_last=tuple(event.keeps_last for event in spec.events),
        _members=members,
        _sweep=plan.problem.sweep,
        _paths=plan.problem.paths,
        _state_names=plan.problem.state_names,
    )


def counts_by_buffer(plan: Plan, solution: Solution, block: slice) -> dict[str, np.ndarray]:
    """Some rows of a solution's `n_events`, on the host and as a kernel writes them."""
    return {
        f"n_events{name}": np.stack([to_numpy(solution.n_events[k][block]) for k in numbers], 1)
        for name, numbers in grouped(plan.translation.reading.spec.events).items()
    }


def _output_times(plan: Plan, buffers: Buffers, members: range) -> Any:
    """They stay on the host."""
    t_eval, paths = plan.options.t_eval, plan.problem.paths
    if t_eval is None:
        return None
    if t_eval.times_of:
        return (
            to_numpy(buffers["t"]).astype(float) if "t" in buffers else np.empty((len(members), 0))
        )
    if not t_eval.by_row:
        return t_eval.given.copy()
    rows = np.arange(members.start, members.stop) // paths
    return t_eval.padded(rows_of(t_eval, plan.problem)[rows])


def _narrowed(buffers: Buffers, dtype: np.dtype) -> Buffers:
    """Times stay as they are."""
    times = ("t_final", "t_events", "summary_time")
    return buffers | {
        name: beside(array, array.astype, dtype)
        for name, array in buffers.items()
        if array.dtype == np.float64 and name != "t" and not name.startswith(times)
    }


def _as_complex(array: Any, is_complex: bool) -> Any:
    return array.view(np.result_type(array.dtype, np.complex64)) if is_complex else array


def _times(array: Any) -> Any:
    """A float32 kernel stores the bits of its float64 times as integers."""
    return array if array.dtype == np.float64 else array.view(np.float64)


class _Home:
    """Where the results are, on the host or a device, and so where further arrays belong."""

    def __init__(self, count: int, like: Any) -> None:
        self._count = count
        self._like = like

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return self.place(np.empty((self._count, *shape), dtype))

    def place(self, array: Any) -> Any:
        if type(array) is type(self._like):
            return array
        if is_opencl_array(self._like):
            from pyopencl.array import to_device

            return to_device(self._like.queue, np.ascontiguousarray(array))
        import cupy

        return beside(self._like, cupy.asarray, array)


class _Parts:
    """Each event's results as arrays of its own, out of those of its group."""

    def __init__(self, home: _Home, of_group: Callable[[str], Any]) -> None:
        # A closure over `self` would keep the results until the next garbage collection.
        kept = cache(of_group)
        self._home, self._of_group = home, kept
        self._on_host = cache(lambda name: to_numpy(kept(name)))

    def counts(self, place: Place) -> Any:
        return self._part(f"n_events{place.group}", place.column, place.column + 1).reshape(-1)

    def records(self, name: str, place: Place, shape: tuple[int, ...], dtype: Any) -> Any:
        first, stop = place.records.start, place.records.stop
        if first == stop:
            return self._home.empty((0, *shape), dtype)
        return self._part(f"{name}{place.group}", first, stop)

    def _part(self, name: str, first: int, stop: int) -> Any:
        array = self._of_group(name)
        if stop - first == array.shape[1]:
            return array
        if is_opencl_array(array):  # PyOpenCL cannot copy a strided view.
            array = self._on_host(name)
        return self._home.place(beside(array, array[:, first:stop].copy))


def _sensitivities(
    translation: Translation, results: Sequence[Buffers], home: _Home
) -> dict[str, Sensitivities]:
    reading, spec, options = translation.reading, translation.reading.spec, translation.options
    if not translation.groups[0].cells:
        raise ValueError(f"sensitivities {options.sensitivities} name only empty arrays")
    if is_opencl_array(results[0]["status"]):  # PyOpenCL cannot gather along an axis.
        results = [{name: to_numpy(array) for name, array in each.items()} for each in results]
    _blank_disagreements(results)
    columns = {
        cell: (buffers, d)
        for group, buffers in zip(translation.groups, results, strict=True)
        for d, cell in enumerate(group.cells)
    }

    def derivative(output: str, name: str, is_complex: bool = False) -> Any:
        return home.place(beside(results[0]["status"], joined, output, name, is_complex))

    def joined(output: str, name: str, is_complex: bool) -> Any:
        shape, cells = translation.located[name]
        parts = [buffers[f"d_{output}"][..., d] for buffers, d in map(columns.__getitem__, cells)]
        if is_complex:
            parts = [part[..., ::2] + 1j * part[..., 1::2] for part in parts]
        array = parts[0] if shape == () else np.stack(parts, axis=-1)
        return array.reshape(parts[0].shape + shape)

    def of(name: str) -> Sensitivities:
        shape, dtype, n = translation.located[name].shape, options.dtype, reading.states

        def at_times(output: str, own: tuple[int, ...], is_complex: bool) -> Any:
            if not spec.t_eval:
                return home.empty((0, *own, *shape), dtype)
            array = derivative(output, name, is_complex)
            return beside(array, array.reshape, (*array.shape[:2], *own, *shape))

        parts = _Parts(home, lambda x: derivative(x, name, reading.is_complex and x[0] == "y"))
        has_y = options.t_eval is not None and options.save_states
        return Sensitivities(
            y=at_times("y", (n,), reading.is_complex) if has_y else None,
            y_final=derivative("y_final", name, reading.is_complex),
            t_final=derivative("t_final", name),
            t_events=[parts.records("t_events", x, shape, dtype) for x in places(spec.events)],
            y_events=[
                parts.records("y_events", x, (n, *shape), dtype) for x in places(spec.events)
            ],
            outputs={
                key: at_times(f"output{k}", *form)
                for k, (key, form) in enumerate(reading.outputs.items())
            },
            summaries={key: derivative(own, name) for key, own in reading.summaries.items()},
        )

    return ByInput({name: of(name) for name in options.sensitivities})


def _blank_disagreements(results: Sequence[Buffers]) -> None:
    """Groups take different steps. Where one meets other events than the first, it is no guide."""
    affected = np.zeros(len(results[0]["status"]), bool)
    for buffers in results[1:]:
        differs = to_numpy(buffers["status"]) != to_numpy(results[0]["status"])
        for name in (each for each in buffers if each.startswith("n_events")):
            differs |= (to_numpy(buffers[name]) != to_numpy(results[0][name])).any(axis=1)
        differs &= to_numpy(results[0]["status"]) >= 0
        affected |= differs
        if differs.any():
            for name, array in buffers.items():
                if name.startswith("d_"):
                    beside(array, array.__setitem__, np.flatnonzero(differs), np.nan)
    if affected.any():
        warn(
            f"some sensitivities of {affected.sum():,} members, such as row {affected.argmax()} of "
            "the result, are NaN: solved with other inputs' sensitivities, these members met other "
            "events or failed. They may graze an event; tighten rtol, or raise max_steps"
        )
