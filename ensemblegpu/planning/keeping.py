"""A translation that outlives its call: it keeps the numbers that it read, and can be pickled."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import ModelError
from ..frontend.inputs.buffers import Inputs
from ..support.frozen import freeze, is_frozen
from .plan import Translation, has_textures
from .reading import functions_of
from .values import Values

Numbers = Mapping[str, np.ndarray]


def keep_inputs(translation: Translation) -> Translation:
    """Copy the arrays that it still shares with the model, as one solve has no need to."""
    for inputs in (reading.reader.inputs for reading in translation.readings):
        for name, held in inputs.items():
            if held.swept is None and not is_frozen(held.values):
                inputs[name] = held._replace(values=freeze(held.values.copy()))
    if translation.guard is not None:
        translation.guard.model()  # It may read the model again, which must be as it is now.
    return translation


def for_travel(translation: Translation) -> Translation:
    """A copy with the IR and its numbers, but none of the reader's ties to this process."""
    if isinstance(translation.reading.reader, _Remains):
        return translation
    packed = copy.copy(translation)
    packed.reading = reading = copy.copy(translation.reading)
    vars(reading).update(reader=_Remains(translation), _traced=[], _example_values={})
    packed.values = Values(reading, translation.options)
    packed.wide = translation.wide and for_travel(translation.wide)
    return packed


def require_same_model(translation: Translation) -> None:
    """Raise if one that has travelled is not what this process reads from the same problem."""
    there, options = translation.reading, translation.options
    if not isinstance(there.reader, _Remains):
        return
    with warnings.catch_warnings(action="ignore"):
        here = Translation(there.problem, options, textures=has_textures(options)).reading
    if here.key != there.key or not _are_equal(_numbers(here.reader), _numbers(there.reader)):
        raise ModelError(
            "this call needs the model to be read again, but the solver came from a pickle, and a "
            "global or an attribute that the model reads has another value here than when it was "
            "compiled. Compile it for a problem with the same swept names, types and args as this "
            "call, or make the same call once before pickling it"
        )


class _Remains:
    """What a solve needs of a `ModelReader` once the model has been read."""

    def __init__(self, translation: Translation) -> None:
        reading, options = translation.reading, translation.options
        reader, problem = reading.reader, reading.problem
        self.inputs, self.textures = reader.inputs, reader.textures
        self._relied = reader._inputs.relied
        self._recipe = problem, options, reader._inputs.swept
        self._at_home = reader.rebind(problem.args)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_packing"}

    def rebind(self, args: tuple[Any, ...]) -> Numbers | None:
        return None if self._packing is None else self._packing.rebind(args)

    @cached_property
    def _packing(self) -> Inputs | None:
        """None unless the args, and the variables that are named, are here as they were there."""
        if self._at_home is None:
            return None
        problem, options, swept = self._recipe
        functions = functions_of(problem, options)
        packing = Inputs(problem.args, functions, swept, options.sensitivities)
        packing.buffers, packing.relied = self.inputs, self._relied
        here = packing.rebind(problem.args)
        return packing if here is not None and _are_equal(here, self._at_home) else None


def _numbers(reader: Any) -> Numbers:
    unswept = {name: held.values for name, held in reader.inputs.items() if held.swept is None}
    return unswept | reader.textures


def _are_equal(one: Numbers, other: Numbers) -> bool:
    return one.keys() == other.keys() and all(
        np.array_equal(one[name], other[name], equal_nan=True) for name in one
    )
