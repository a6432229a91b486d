"""Which items of which inputs are differentiated, and in what groups."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import ir
from ..frontend.inputs.names import Names, part_of
from ..kernel.analysis.obstacles import (
    find_bisection,
    find_moving_jump,
    find_untracked_recall,
    place_of,
)
from ..kernel.model.directions import ChosenDirections, Directions
from ..problem import Problem
from ..support.warning import warn
from .reading import Reading
from .start import is_start_name, items_named

Cell = tuple[str, int]

# A GPU thread's registers hold the stages of about this many float64 states.
_STATES_IN_REGISTERS, _LARGEST_GROUP = 15, 4
# Past this many groups, one kernel that picks its inputs at launch serves them all.
_MOST_KERNELS = 10


class Located(NamedTuple):
    """An input's shape, and the buffer and index of each of its items."""

    shape: tuple[int, ...]
    cells: Sequence[Cell]


class Group(NamedTuple):
    """One solve's share of the cells, and the launch arguments that choose them."""

    cells: Sequence[Cell]
    directions: Directions
    arguments: dict[str, int]


def parts_of(problem: Problem, functions: Sequence[Any], names: Sequence[str]) -> tuple[str, ...]:
    """The names, with those of its numbers in the place of each dict or dataclass."""

    def parts(name: str, value: Any) -> list[str]:
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        if not isinstance(value, dict):
            return [name] if _is_real(value) else []
        steps = (f".{k}" if str(k).isidentifier() else f"[{k!r}]" for k in value)
        return [
            x
            for step, part in zip(steps, value.values(), strict=True)
            for x in parts(name + step, part)
        ]

    found, inputs = [], Names(functions, problem.args) if names else None
    for name in names:
        value = None
        if inputs and not is_start_name(name, problem) and name not in problem.sweep:
            root, steps = inputs.resolve(name)
            value = part_of(root.value, steps)
        is_whole = isinstance(value, dict) or dataclasses.is_dataclass(value)
        found += (is_whole and parts(name, value)) or [name]
    return tuple(dict.fromkeys(found))


def _is_real(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_real, value))
    return (
        isinstance(value, int | float | np.number | np.ndarray)
        and np.asarray(value).dtype.kind in "iuf"
    )


def locate(reading: Reading, names: Sequence[str]) -> dict[str, Located]:
    """Find the inputs, refusing those in which the solution has no derivative."""
    found = {name: _locate(reading, name) for name in names}
    for name, (_, cells) in found.items():
        _refuse_if_undefined(reading, name, cells)
    if found:
        _refuse_if_hidden(reading, found)
    method, is_timed = reading.spec.method, any(each.timed for each in reading.spec.summaries)
    if found and is_timed and method.capabilities.stiff and method.order < 3:
        warn(
            f"{method.name}'s interpolant has no accurate curvature on a very stiff state, and the "
            'derivative of TimeOfMax or TimeOfMin rests on it: use method="Rodas5P"',
            UserWarning,
        )
    return found


def group(reading: Reading, cells: Sequence[Cell]) -> list[Group]:
    if not cells:
        return [Group((), Directions(), {})]
    largest = _STATES_IN_REGISTERS // reading.spec.states - 1
    if largest < 2:  # Even a small group would spill, so sharing the solution's cost matters more.
        largest = _LARGEST_GROUP
    count = math.ceil(len(cells) / min(largest, _LARGEST_GROUP))
    size = math.ceil(len(cells) / count)
    parts = [tuple(cells[first : first + size]) for first in range(0, len(cells), size)]
    if count <= _MOST_KERNELS:
        return [Group(part, Directions(part), {}) for part in parts]
    extents: dict[str, int] = {}
    for buffer, index in cells:
        size_of = (
            reading.reader.inputs[buffer].values.size if buffer in reading.reader.inputs else 0
        )
        extents[buffer] = max(extents.get(buffer, 0), index + 1, size_of, reading.spec.states)
    firsts = {buffer: sum(list(extents.values())[:i]) for i, buffer in enumerate(extents)}
    chosen = ChosenDirections(tuple(firsts.items()), size)
    numbers = [[firsts[buffer] + index for buffer, index in part] + [-1] * size for part in parts]
    return [
        Group(part, chosen, {f"seed{d}": each[d] for d in range(size)})
        for part, each in zip(parts, numbers, strict=True)
    ]


def _locate(reading: Reading, name: str) -> Located:
    if not is_start_name(name, reading.problem):
        location = reading.reader.locate(name)
        return Located(location.shape, location.cells)
    if ends := items_named(name, "t_span", 2):
        return Located((2,) if name == "t_span" else (), [(f"t{i}", 0) for i in ends])
    if reading.is_complex:
        raise ValueError(
            f"{name!r} is complex, and derivatives are taken in real inputs only: build it from "
            "real parameters with a function y0(*args)"
        )
    items = items_named(name, "y0", reading.states, reading.problem.state_names) or range(0)
    cells = [(f"y0_{i}", 0) if i in reading.spec.swept_states else ("y0", i) for i in items]
    return Located((reading.states,) if name == "y0" else (), cells)


def _refuse_if_undefined(reading: Reading, name: str, cells: Sequence[Cell]) -> None:
    def refuse(reason: str) -> None:
        raise ValueError(f"the derivative in {name!r} does not exist: {reason}")

    spec = reading.spec
    for k, event in enumerate(spec.events):
        if event.kind == "step":
            refuse(f"events[{k}] is a StepEvent, whose condition has no root to move. Use an Event")
        if spec.diffusion and event.kind != "timed":
            kind = "a TriggeredEvent" if event.trigger else "an Event"
            refuse(f"events[{k}] is {kind}, and a noisy path's crossing time has no derivative")
    if spec.diffusion:
        for schedule in spec.schedules.values():
            if schedule.times and _depends(schedule.times.function, cells):
                refuse("it moves a scheduled time, and a noisy path has no derivative in time")
        if any(buffer in ("t0", "t1") for buffer, _ in cells):
            refuse("a noisy path has no derivative in time")
        if (switch := spec.diffusion.next_switch) and _depends(switch, cells):
            refuse("it moves a switch in the diffusion, and a noisy path has no derivative in time")


def _refuse_if_hidden(reading: Reading, inputs: Mapping[str, Located]) -> None:
    """Refuse the decisions by which an input acts with no slope to show it."""
    spec, buffers = reading.spec, {buffer for each in inputs.values() for buffer, _ in each.cells}
    for model in spec.models:
        if (node := find_bisection(model.function, buffers)) is not None:
            raise ValueError(
                f"the derivatives are not known: {place_of(node)} narrows a bracket, as "
                "a bisection does, and what that finds has no slope. End the iteration with a step "
                "of Newton's method, or make the unknown an algebraic state with a mass_matrix"
            )
        if spec.history and (node := find_untracked_recall(model.function)) is not None:
            raise ValueError(
                f"the derivatives are not known: {place_of(node)} calls past in a loop of unknown "
                "length, whose breaking points are not followed. Give the loop a fixed length"
            )
        if spec.diffusion and (node := find_moving_jump(model.function, buffers)) is not None:
            raise ValueError(
                f"the derivatives do not exist: {place_of(node)} may make a function "
                "jump, and the time at which a noisy path gets there has no derivative. Smooth the "
                "jump, as with tanh, or write a mere corner with max, min or abs"
            )


def _depends(function: ir.Function, cells: Sequence[Cell]) -> bool:
    directions = Directions(tuple(cells))

    def tangents(*params: ir.Node) -> list[ir.Node]:
        _, pushed = directions.push(function, params, [[None] * len(params)] * len(cells))
        return [tangent for each in pushed for tangent in each]

    found = map(ir.table_of, ir.function("d", function.signature, tangents).results)
    return any(known is None or known.compact.any() for known in found)
