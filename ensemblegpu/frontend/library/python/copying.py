"""The functions of `copy` and `dataclasses` that copy an object."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ...evaluator.calls import call
from ...evaluator.objects import get_attribute, is_foreign, new_instance, store_attribute
from ...values.reach import is_opaque
from ...values.storage import born, live
from ...values.symbolic import Array, Masked, Scalar, Wrapper
from ...values.trace import current, refuse
from .builtins import always


def _is_routine(value: Any) -> bool:
    """A library's callable object, such as a spline, has data of its own and is not one."""
    return is_foreign(type(value).__module__) and not is_opaque(type(value))


def _copied(value: Any, inner: Callable[[Any], Any]) -> Any:
    contents = live(value)
    if isinstance(value, Wrapper):
        return value.holding(call(np.copy, value.contents))
    if isinstance(contents, np.ndarray) and type(contents) is not np.ndarray:
        return born(copy.deepcopy(contents))
    if isinstance(contents, Array | np.ndarray | Masked):
        return call(np.copy, contents)
    if type(value) is list:
        return born([inner(item) for item in contents])
    if type(value) is dict:
        return born({key: inner(item) for key, item in contents.items()})
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(inner, value))
    if type(value) is Scalar or (callable(value) and _is_routine(value)):
        return value
    if is_foreign(type(value).__module__) or not hasattr(value, "__dict__"):
        if (
            id(value) in current().side_tables
            or id(getattr(value, "__dict__", 0)) in current().stand_ins
            or contents is not value
        ):
            refuse(f"a `{type(value).__name__}` cannot be copied here", "Make a new one")
        return born(copy.deepcopy(value) if inner is _deep_copy else copy.copy(value))
    duplicate = new_instance(type(value))
    for name, item in live(vars(value)).items():
        store_attribute(duplicate, name, inner(item))
    return duplicate


always(copy.copy)(lambda value: _copied(value, lambda item: item))


@always(copy.deepcopy)
def _deep_copy(value: Any) -> Any:
    return _copied(value, _deep_copy)


@always(dataclasses.asdict)
def _asdict(instance: Any) -> dict[str, Any]:
    values = {f.name: get_attribute(instance, f.name) for f in dataclasses.fields(instance)}
    nested = dataclasses.is_dataclass
    return born({k: _asdict(v) if nested(v) else _deep_copy(v) for k, v in values.items()})


@always(dataclasses.astuple)
def _astuple(instance: Any) -> tuple[Any, ...]:
    values = (get_attribute(instance, field.name) for field in dataclasses.fields(instance))
    return tuple(_astuple(v) if dataclasses.is_dataclass(v) else _deep_copy(v) for v in values)


@always(dataclasses.replace)
def _replace(instance: Any, **changes: Any) -> Any:
    kept = {f.name: get_attribute(instance, f.name) for f in dataclasses.fields(instance) if f.init}
    return call(type(instance), **{**kept, **changes})
