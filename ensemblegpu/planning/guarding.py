"""Decides whether a solve may lose numbers, and gives its guard the model."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import ir
from ..ir import Op
from ..precision.magnitudes import has_long_integers, is_int64
from ..precision.members import Guard, Model
from ..problem import Problem
from .derivatives import Cell
from .options import Options
from .reading import Reading
from .values import Values

# How deep containers in args are searched for long integers. A list that holds itself needs a
# bound.
_DEEPEST = 4


def guard_of_float32(reading: Reading, options: Options, differentiated: Sequence[str]) -> Guard:
    """It serves every problem that the reading does."""
    model = partial(_in_float32, reading, options, differentiated)
    return Guard(_key(reading, options), _inputs(reading), model)


def integers_of(reading: Reading) -> list[Cell]:
    """The cells that may hold integers past 2**53, which are all that float64 loses."""
    columns = reading.problem.sweep._columns
    swept = [
        (buffer, -1)
        for buffer, each in reading.reader.inputs.items()
        if each.swept in columns and is_int64(columns[each.swept].values.dtype)
    ]
    return [*reading.reader._inputs.integers, *swept]


def guard_of_integers(
    reading: Reading, options: Options, problem: Problem, values: Values, cells: Sequence[Cell]
) -> Guard | None:
    """One for a problem in float64, if it needs any."""

    def is_long(buffer: str, index: int) -> bool:
        held = (values.shared if buffer in values.shared else values.per_member)[buffer]
        if index >= 0:
            return bool(abs(held[index]) >= 2**53)
        is_swept = reading.reader.inputs[buffer].swept in problem.sweep
        return has_long_integers(held) if is_swept else bool(abs(held).max() >= 2**53)

    if not (reading.rounded or any(is_long(*cell) for cell in cells)):
        return None
    exact = {(Op.CONST, float(n)): int(n) for n in reading.rounded}
    for n in _long_integers(problem.args, _DEEPEST):
        if (other := exact.setdefault((Op.READ, float(n)), n)) != n:
            raise ValueError(
                f"args holds {other} and {n}, which float64 cannot tell apart: subtract a "
                "reference from them while they are integers"
            )
    model = Model(reading.spec, ir.F64, {}, _names(reading), exact)
    return Guard((_key(reading, options), *exact.items()), _inputs(reading), model)


def _key(reading: Reading, options: Options) -> Hashable:
    return reading.key, reading.rounded, options.rtol, options.atol.tobytes()


def _inputs(reading: Reading) -> tuple[str, ...]:
    return *_names(reading), *reading.reader.textures, "t0", "t1"


def _names(reading: Reading) -> dict[str, str]:
    names = {
        buffer: "args or the model's data" if each.swept is None else f"sweep[{each.swept!r}]"
        for buffer, each in reading.reader.inputs.items()
    }
    return names | {"y0": "y0"} | {f"y0_{i}": "y0" for i in reading.spec.swept_states}


def _in_float32(reading: Reading, options: Options, differentiated: Sequence[str]) -> Model:
    """The model is read again in float64 if its constants are lost, or its tables are textures."""
    if not reading.rounded and not reading.reader.textures:
        return Model(reading.spec, ir.F32, {}, _names(reading), {})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The first reading has given them.
        in_double = replace(options, dtype="float64")
        wide = Reading(reading.problem, in_double, differentiated, textures=False)
    data = {n: x.values for n, x in wide.reader.inputs.items() if n.startswith("input_data")}
    return Model(wide.spec, ir.F32, data, _names(wide), {})


def _long_integers(value: Any, depth: int) -> Iterator[int]:
    if isinstance(value, int | np.integer | np.ndarray):
        if has_long_integers(value):
            yield from filter(has_long_integers, np.ravel(value).tolist())
    elif depth:
        held = (
            value if isinstance(value, Mapping | list | tuple) else getattr(value, "__dict__", ())
        )
        for item in held.values() if isinstance(held, Mapping) else held:
            yield from _long_integers(item, depth - 1)
