"""Explains a model that cannot be read because its inputs were given in the wrong place.

The model's own error then speaks only of shapes. Each guess at the cause is tested, by reading the
problem as it was probably meant, so that no advice is given for a mistake in the model itself.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterator
from numbers import Number
from typing import TypeVar

import numpy as np

from ..problem import Problem
from ..support.device_arrays import to_numpy
from .start import is_start_name

# Each guess costs a reading.
_MOST_TRIED_ALONE = 4

# Problems as they may have been meant, each with the advice that leads to it.
Guesses = Iterator[tuple[Problem, str]]
_T = TypeVar("_T")


def remedy(problem: Problem, read: Callable[[Problem], object]) -> str | None:
    """What to change so that `read` takes the problem, if a common mix-up is the cause."""
    if not problem.sweep.rows:
        return None
    for guesses in (_states_by_name, _rows_that_are_arrays, _arrays_in_args, _unpacked_args):
        for meant, advice in guesses(problem):
            try:
                with warnings.catch_warnings(action="ignore"):
                    read(meant)
            except Exception:  # A wrong guess must not hide the model's own error.
                continue
            return advice
    return None


def _states_by_name(problem: Problem) -> Guesses:
    items = {name: f"y0[{i}]" for i, name in enumerate(problem.state_names or ())}
    if names := [name for name in problem.sweep if name in items]:
        sweep = {items.get(name, name): row for name, row in _first_row(problem).items()}
        advice = f"{names[0]!r} is a state: to vary where it starts, sweep {items[names[0]]!r}"
        yield problem.replace(sweep=sweep), advice


def _rows_that_are_arrays(problem: Problem) -> Guesses:
    first = _first_row(problem)
    suspects = [
        name for name, row in first.items() if row.ndim > 1 and not is_start_name(name, problem)
    ]
    for names in _alone_and_together(suspects):
        sweep = first | {name: np.resize(first[name], 1) for name in names}
        shape = tuple(problem.sweep._columns[names[0]].values.shape)
        advice = (
            f"sweep[{names[0]!r}] has shape {shape}, which gives each member an array of shape "
            f"{shape[1:]}. For one number each, flatten it with np.ravel; for every combination "
            "of one-dimensional axes, use grid in place of np.meshgrid"
        )
        yield problem.replace(sweep=sweep), advice


def _arrays_in_args(problem: Problem) -> Guesses:
    arrays = {i: array for i, arg in enumerate(problem.args) if (array := _numbers(arg)).size > 1}
    for places in _alone_and_together(list(arrays)):
        args = [arrays[i].item(0) if i in places else arg for i, arg in enumerate(problem.args)]
        names = [_name_of_argument(problem, i) for i in places]
        swept = ", ".join(f'"{name}": ...' for name in names)
        advice = (
            f"args gives every member all {arrays[places[0]].size:,} values of {names[0]}. "
            f"For a member with each value, put one number in args and add sweep={{{swept}}}"
        )
        yield problem.replace(args=args), advice


def _unpacked_args(problem: Problem) -> Guesses:
    if len(problem.args) > 1:
        vector = _numbers(problem.args)
        advice = "Each item of args is one argument: to pass them together as p, write args=(p,)"
        yield problem.replace(args=(vector if vector.size else problem.args,)), advice


def _alone_and_together(suspects: list[_T]) -> list[list[_T]]:
    alone = [[each] for each in suspects[:_MOST_TRIED_ALONE]]
    return [*alone, suspects] if len(suspects) > 1 else alone


def _first_row(problem: Problem) -> dict[str, np.ndarray]:
    return {name: to_numpy(column.values[:1]) for name, column in problem.sweep._columns.items()}


def _numbers(value: object) -> np.ndarray:
    """Empty unless the value is an array, a Series or a flat sequence of numbers."""
    if isinstance(value, list | tuple | range):
        is_numeric = all(isinstance(item, Number) for item in value)
    else:
        is_numeric = getattr(getattr(value, "dtype", None), "kind", "O") in "iufc"
    return to_numpy(value) if is_numeric else np.empty(0)


def _name_of_argument(problem: Problem, index: int) -> str:
    try:
        parameter = list(inspect.signature(problem._model).parameters.values())[2 + index]
    except (IndexError, TypeError, ValueError):
        return f"args[{index}]"
    return parameter.name if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else f"args[{index}]"
