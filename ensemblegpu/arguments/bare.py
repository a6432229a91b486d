"""Refuses numbers that would lose their unit, or the mark of being missing, in a plain array."""

from __future__ import annotations

import datetime
import sys
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

_NUMBERS = frozenset({float, int, bool, complex, np.float64, np.float32, np.int64})
# By library: the attribute that holds the unit, and how to get the numbers in a chosen one.
_UNIT_LIBRARIES = {
    "astropy": ("unit", 'x.to_value("{}")'),
    "pint": ("units", 'x.m_as("{}")'),
    "unyt": ("units", 'x.to_value("{}")'),
}
_DEEPEST = 32  # NumPy refuses a list that holds itself.


def lost_unit(value: Any) -> str | None:
    """If a plain array of the value would drop a unit: the end of a sentence, with the remedy."""
    library, kind = _library(value.__class__), getattr(getattr(value, "dtype", None), "kind", None)
    if kind == "m" or isinstance(value, datetime.timedelta):
        return (
            "holds durations, whose unit would be lost. Divide by the model's unit of time, as in "
            'x / np.timedelta64(1, "h")'
        )
    if kind == "M" or isinstance(value, datetime.date):
        return (
            "holds dates, and a model's times are plain numbers. Measure them from a start in the "
            'model\'s unit of time, as in (x - start) / np.timedelta64(1, "h")'
        )
    if library == "xarray":
        return lost_unit(getattr(value, "data", None))
    if library == "pandas" and hasattr(getattr(value, "dtype", None), "units"):  # pint-pandas
        unit, how = value.dtype.units, 'x.pint.m_as("{}")'
    elif library in _UNIT_LIBRARIES:
        attribute, how = _UNIT_LIBRARIES[library]
        unit = getattr(value, attribute, None)
        if hasattr(type(value), "quantity"):  # A column of an astropy Table.
            how = how.replace("x.", "x.quantity.", 1)
    else:
        return None
    if unit is None or str(unit) in ("", "dimensionless"):
        return None
    return (
        f"has the unit {unit}, which would be lost. Give plain numbers in the unit that the model "
        f"expects: {how.format(unit)} gives them in {unit}"
    )


def require_bare(name: str, value: Any) -> None:
    """Raise if the value, or an item of nested lists of them, has a unit or a missing entry."""
    for each in _parts(value):
        if loss := lost_unit(each):
            raise TypeError(f"{name} {loss}")
        if _has_missing(each):
            raise ValueError(
                f"{name} has missing or masked items, whose mask would be lost: drop them, or fill "
                "them with a number or NaN"
            )


def _parts(value: Any) -> Iterator[Any]:
    """What is no plain number, array or list. It takes a level at a time, as lists may be long."""
    level = [value]
    for _ in range(_DEEPEST):
        kinds = set(map(type, level))
        if kinds <= _NUMBERS:
            return
        if not kinds <= {list, tuple}:
            nested = []
            for each in level:
                if isinstance(each, list | tuple | deque):
                    nested.append(each)
                elif type(each) is np.ndarray and each.dtype.kind in "biufc":
                    continue
                elif type(each) not in _NUMBERS:
                    yield each
                    if isinstance(each, np.ndarray) and each.dtype == object:
                        nested.append(each.ravel().tolist())
            level = nested
        level = list(chain.from_iterable(level))


@lru_cache(maxsize=256)
def _library(kind: type) -> str | None:
    """The library that a class, or one that it derives from, belongs to."""
    found = (str(base.__module__).partition(".")[0] for base in kind.__mro__)
    known = (*_UNIT_LIBRARIES, "pandas", "xarray", "pyarrow", "polars")
    return next((name for name in found if name in known), None)


def _has_missing(value: Any) -> bool:
    library = _library(value.__class__)
    if isinstance(value, np.ma.MaskedArray) or library == "astropy":
        return bool(np.any(getattr(value, "mask", False)))
    if library == "pandas":
        pandas = sys.modules["pandas"]
        if isinstance(value, pandas.DataFrame):
            return any(_has_missing(column) for _, column in value.items())
        if isinstance(dtype := getattr(value, "dtype", None), pandas.ArrowDtype):
            return _has_nulls(sys.modules["pyarrow"].array(value))
        is_nullable = getattr(dtype, "na_value", None) is pandas.NA
        return value is pandas.NA or (is_nullable and bool(value.isna().any()))
    if library == "polars":
        return _has_polars_nulls(value)
    return library == "pyarrow" and any(map(_has_nulls, getattr(value, "columns", [value])))


def _has_polars_nulls(value: Any) -> bool:
    polars = sys.modules["polars"]
    if not isinstance(value, polars.Series):
        return isinstance(value, polars.DataFrame) and any(map(_has_polars_nulls, value))
    if value.null_count():
        return True
    if value.dtype == polars.Struct:
        return _has_polars_nulls(value.struct.unnest())
    return value.dtype.is_nested() and _has_polars_nulls(value.explode())


def _has_nulls(array: Any) -> bool:
    if getattr(array, "null_count", 0):
        return True
    if hasattr(array, "chunks"):
        return any(map(_has_nulls, array.chunks))
    return hasattr(getattr(array, "type", None), "value_field") and _has_nulls(array.flatten())
