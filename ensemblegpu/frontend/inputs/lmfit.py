"""A `Parameter` of lmfit whose value is an input."""

from __future__ import annotations

import copy
import functools
import re
import sys
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from ..evaluator.calls import call
from ..evaluator.containers import elements, get_item
from ..evaluator.objects import get_attribute
from ..evaluator.operators import BINARY, binary
from ..values.registry import implements, method, on_import
from ..values.storage import born
from ..values.symbolic import Wrapper
from .parts import Cell, Part


def is_parameter(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("lmfit"), "Parameter", ()))


def require_free(parameters: Iterable[Any], varied: Any, name: str) -> None:
    """lmfit's own interpreter works out a constraint, and would not see the input."""
    for each in filter(is_parameter, parameters):
        if each.expr and (each is varied or varied.name in re.findall(r"\w+", each.expr)):
            raise ValueError(
                f"{name!r} is part of the constraint {each.name} = {each.expr}, which cannot be"
                " compiled: remove the constraint, and compute it in the model"
            )


class Parameter(Wrapper):
    __slots__ = ("original",)

    def __init__(self, contents: Any, original: Any) -> None:
        self.contents, self.original = contents, original

    def real_type(self) -> type:
        return type(self.original)

    def as_array(self) -> Any:
        return self.contents

    def holding(self, contents: Any) -> Any:
        return contents

    def attribute(self, name: str) -> Any:
        if name in ("name", "min", "max", "vary", "expr", "stderr", "init_value", "user_data"):
            return getattr(self.original, name)
        return self.contents if name == "value" else super().attribute(name)


class ParameterPart(Part):
    """Its value is kept within its bounds, as one that is assigned is."""

    def __init__(self, value: Any, number: Part) -> None:
        self.value, self.parts = value, [number]

    def symbolic(self, fixed: Container[Cell], made: dict[int, Any]) -> Any:
        number, own = self.parts[0].symbolic(fixed, made), self.value
        for bound, keep in ((own.min, max), (own.max, min)):
            number = call(keep, number, float(bound)) if np.isfinite(bound) else number
        return Parameter(number, own)

    def example(self, buffers: Mapping[str, np.ndarray]) -> Any:
        duplicate = copy.copy(self.value)
        duplicate._expr_eval = None  # Or the new value would reach the user's own constraints.
        duplicate.value = self.parts[0].example(buffers)
        return duplicate

    def cells(self) -> np.ndarray | None:
        return self.parts[0].cells()


def _number(x: Any) -> Any:
    return x.contents if type(x) is Parameter else x.value if is_parameter(x) else x


def _combined(name: str, order: int, parameter: Any, other: Any) -> Any:
    return binary(name, *(_number(parameter), _number(other))[::order])


@on_import("lmfit")
def _register(library: str) -> None:
    lmfit = sys.modules[library]
    implements(lmfit.Parameters.valuesdict, always=True)(
        lambda own: born({key: get_attribute(get_item(own, key), "value") for key in elements(own)})
    )
    for owner in (Parameter, lmfit.Parameter):
        method(owner, "__array_function__")(
            lambda function, args, kwargs: call(function, *map(_number, args), **kwargs)
        )
        for name, rule in BINARY.items():
            method(owner, f"__{name}__")(functools.partial(_combined, name, 1))
            if not rule.reflected:
                method(owner, f"__r{name}__")(functools.partial(_combined, name, -1))
