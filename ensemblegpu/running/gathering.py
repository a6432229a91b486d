"""Makes a solution of the buffers that the kernels wrote."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backends import Device
from ..kernel.steppers.methods import AUTOMATIC
from ..planning.plan import Plan, Translation
from ..solution import Sensitivities, Solution
from ..support.device_arrays import is_opencl_array, to_numpy
from ..support.warning import warn
from .runner import Buffers


def gather(
    plan: Plan, results: Sequence[Buffers], members: range, devices: Sequence[Device]
) -> Solution:
    translation, options, buffers = plan.translation, plan.options, results[0]
    reading, spec = translation.reading, translation.reading.spec
    home = _Home(len(members), buffers["y_final"])

    def states(array: Any) -> Any:
        if not reading.is_complex:
            return array
        return array.view(np.result_type(array.dtype, np.complex64))

    def recorded(name: str, k: int, shape: tuple[int, ...], dtype: Any) -> Any:
        return buffers[f"{name}{k}"] if spec.events[k].record else home.empty(shape, dtype)

    y, events, dtype = None, range(len(spec.events)), spec.real.dtype
    if options.t_eval is not None:
        y = states(buffers["y"] if spec.has_t_eval else home.empty((0, spec.states), dtype))
    return Solution(
        t=None if options.t_eval is None else options.t_eval.copy(),
        y=y,
        t_final=_times(buffers["t_final"]),
        y_final=states(buffers["y_final"]),
        status=buffers["status"],
        n_steps=buffers["n_steps"],
        n_rejected=buffers["n_rejected"],
        n_events=[buffers[f"n_events{k}"] for k in events],
        summaries={
            name: _times(buffers[f"summary_time{k}"]) if is_time else buffers[f"summary{k}"]
            for name, (k, is_time) in reading.summaries.items()
        },
        sensitivities=_sensitivities(translation, results, home) if options.sensitivities else {},
        seed=plan.seed,
        stiff=home.place(buffers["stiff"] | options.method.capabilities.stiff),
        _method=AUTOMATIC if options.detects_stiffness else options.method.name,
        backend=devices[0].backend,
        device=devices[0] if len(devices) == 1 else tuple(devices),
        _t_events=[_times(recorded("t_events", k, (0,), np.float64)) for k in events],
        _y_events=[states(recorded("y_events", k, (0, spec.states), dtype)) for k in events],
        _members=members,
        _sweep=plan.problem.sweep,
        _paths=plan.problem.paths,
        _state_names=plan.problem.state_names,
    )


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

        with self._like.device:
            return cupy.asarray(array)


def _sensitivities(
    translation: Translation, results: Sequence[Buffers], home: _Home
) -> dict[str, Sensitivities]:
    reading, spec, options = translation.reading, translation.reading.spec, translation.options
    if not translation.groups[0].cells:
        raise ValueError(f"sensitivities {options.sensitivities} name only empty arrays")
    if is_opencl_array(results[0]["status"]):  # PyOpenCL cannot gather along an axis.
        results = [{name: to_numpy(array) for name, array in each.items()} for each in results]
    _blank_disagreements(translation, results)
    columns = {
        cell: (buffers, d)
        for group, buffers in zip(translation.groups, results, strict=True)
        for d, cell in enumerate(group.cells)
    }

    def derivative(output: str, name: str, of_states: bool = False) -> Any:
        shape, cells = translation.located[name]
        parts = [buffers[f"d_{output}"][..., d] for buffers, d in map(columns.__getitem__, cells)]
        array = parts[0] if shape == () else np.stack(parts, axis=-1)
        if of_states and reading.is_complex:
            lead = (slice(None),) * (parts[0].ndim - 1)
            array = array[(*lead, slice(0, None, 2))] + 1j * array[(*lead, slice(1, None, 2))]
        return home.place(array.reshape(array.shape[: parts[0].ndim] + shape))

    def of(name: str) -> Sensitivities:
        shape, dtype = translation.located[name].shape, spec.real.dtype
        y = None if options.t_eval is None else home.empty((0, reading.states, *shape), dtype)
        return Sensitivities(
            y=derivative("y", name, True) if spec.has_t_eval else y,
            y_final=derivative("y_final", name, True),
            t_final=derivative("t_final", name),
            t_events=[
                derivative(f"t_events{k}", name) if event.record else home.empty((0, *shape), dtype)
                for k, event in enumerate(spec.events)
            ],
            summaries={
                key: derivative(f"summary_time{k}" if is_time else f"summary{k}", name)
                for key, (k, is_time) in reading.summaries.items()
            },
        )

    return {name: of(name) for name in options.sensitivities}


def _blank_disagreements(translation: Translation, results: Sequence[Buffers]) -> None:
    """Groups take different steps. Where one meets other events than the first, it is no guide."""
    names = ["status", *(f"n_events{k}" for k in range(len(translation.reading.spec.events)))]
    affected = np.zeros(len(results[0]["status"]), bool)
    for buffers in results[1:]:
        differs = np.any([to_numpy(buffers[n]) != to_numpy(results[0][n]) for n in names], axis=0)
        differs &= to_numpy(results[0]["status"]) >= 0
        affected |= differs
        if differs.any():
            for name, array in buffers.items():
                if name.startswith("d_"):
                    array[np.flatnonzero(differs)] = np.nan
    if affected.any():
        warn(
            f"some sensitivities of {affected.sum():,} members, such as row {affected.argmax()} of "
            "the result, are NaN: solved with other inputs' sensitivities, these members met other "
            "events or failed. They may graze an event; tighten rtol, or raise max_steps"
        )
