"""A start at a steady state: the solve that finds it, which goes before the problem's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .. import ir
from ..arguments import checks as check
from ..frontend.inputs.names import part_of
from ..frontend.inputs.packing import flattened
from ..frontend.values.symbolic import MISSING
from ..kernel.clock import read_time
from ..kernel.model.model import Model
from ..kernel.spec import Spec
from ..kernel.steppers.methods import STIFF_METHOD, find_method
from ..kernel.vectors import Vector
from ..problem import Problem
from .derivatives import Cell, Located
from .reading import Reading
from .start import is_start_name


def with_settling_inputs(problem: Problem) -> Problem:
    """The problem with a buffer of its own for each input that differs until the start."""
    if problem._settles_with is None:
        return problem
    if problem._KIND not in ("ode", "sde"):
        raise ValueError(f"a {type(problem).__name__} cannot start from a SteadyState")
    if "y0" in (*problem.sweep, *problem._shared) and is_start_name("y0", problem):
        raise ValueError(
            '"y0" would take the place of the whole steady state. To vary the guess, make it a '
            'function of *args; to change one state afterwards, name it, as in "y0[0]"'
        )
    own = {}
    for name, before in problem._settles_with.items():
        if is_start_name(name, problem):
            raise ValueError(f"{name!r} is no input of the model's: put it in the guess")
        if _spelling(problem, name) is None:
            root, steps = problem._resolved(name)
            value = part_of(root.value, steps)
            if value is None or value is MISSING:
                raise ValueError(f"{name!r} has no value for the solve: give it in args or sweep")
            value = check.numeric_array(repr(name), value)
            own[name] = value.astype(np.result_type(value, before))
    return problem._with_shared(own) if own else problem


def _spelling(problem: Problem, name: str) -> str | None:
    """The name under which an input is swept or shared, if it is."""
    names, wanted = [*problem.sweep, *problem._shared], problem._identify(name)
    for other in (each for each in names if not is_start_name(each, problem)):
        if (key := problem._identify(other)) == wanted:
            return other
        if all(a == b for a, b in zip(key, wanted, strict=False)):
            raise ValueError(
                f"the steady state's input {name!r} overlaps {other!r}, which is swept: name the "
                "same parts in both"
            )
    return None


def settling_inputs(reading: Reading, problem: Problem) -> dict[str, np.ndarray]:
    """Their values until the start, by buffer."""
    found = {}
    for name, before in (problem._settles_with or {}).items():
        spelt = _spelling(problem, name) or name
        example = reading.example_rows[spelt]
        is_lost = not np.can_cast(before.dtype, example.dtype, "same_kind")
        if before.shape not in ((), example.shape) or (
            is_lost and (before.astype(example.dtype) != before).any()
        ):
            raise ValueError(
                f"the steady state's input {name!r} must have the shape {example.shape} and type "
                f"{example.dtype} that it has in the solve, and is {before}"
            )
        value = np.broadcast_to(
            before.astype(complex if example.dtype.kind == "c" else float), example.shape
        )
        for buffer, held in reading.reader.inputs.items():
            if held.swept == spelt:
                found[buffer] = flattened(held.derive(value[None]) if held.derive else value)
    return found


def settling_cells(located: Mapping[str, Located], changed: Sequence[str]) -> tuple[Cell, ...]:
    """Those in which the steady state has derivatives."""
    cells = {cell for each in located.values() for cell in each.cells}
    return tuple(
        sorted(x for x in cells if x[0] not in (*changed, "t1") and not x[0].startswith("y0"))
    )


def settling_spec(spec: Spec) -> Spec:
    def held(t: ir.Node, y: Vector) -> tuple[Vector, ir.Node]:
        return spec.rhs(read_time(spec.real, "t0", 0)[0], y)

    rhs = spec.rhs
    if rhs.reads_time:
        rhs = Model.define(rhs.name, spec.real, [spec.states], held)
    plain = Spec(find_method(STIFF_METHOD), rhs, adaptive=True, is_endless=True, settles=True)
    kept = ("mass_matrix", "initial", "follows_scale", "has_rtol_by_state")
    return replace(plain, locates_switches=True, **{name: getattr(spec, name) for name in kept})
