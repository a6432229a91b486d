"""The type that Python holds a number as, and the type that several are promoted to."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import ir


class Kind(enum.IntEnum):
    BOOL = 0
    INT = 1
    REAL = 2
    COMPLEX = 3


BOOL, INT, REAL, COMPLEX = Kind
NUMPY_TYPES: tuple[Any, ...] = (np.bool_, np.int64, np.float64, np.complex128)
PYTHON_TYPES: tuple[Any, ...] = (bool, int, float, complex)
DTYPE_KINDS = {"b": BOOL, "i": INT, "u": INT, "f": REAL, "c": COMPLEX}


@dataclass(frozen=True)
class Narrow:
    """One of NumPy's types that wraps or rounds where the default of its kind does not."""

    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Unsure:
    """An integer type that differs from path to path. All of them hold `low` to `high`."""

    low: int
    high: int


@dataclass(frozen=True)
class IntegerWhere:
    """A default integer where the condition holds, and a float elsewhere."""

    condition: ir.Node


Held = Kind | Narrow | Unsure | IntegerWhere


def from_dtype(dtype: np.dtype[Any]) -> Kind | Narrow:
    if dtype.kind not in DTYPE_KINDS:
        raise TypeError(f"an array of {dtype} cannot hold computed numbers")
    kind = DTYPE_KINDS[dtype.kind]
    is_narrow = dtype.kind == "u" or dtype.itemsize < np.dtype(NUMPY_TYPES[kind]).itemsize
    return Narrow(dtype.newbyteorder("=")) if is_narrow else kind


def kind_held(held: Held) -> Kind:
    if isinstance(held, Kind):
        return held
    if isinstance(held, Narrow):
        return DTYPE_KINDS[held.dtype.kind]
    return INT if isinstance(held, Unsure) else REAL


def to_dtype(held: Held) -> np.dtype[Any]:
    return held.dtype if isinstance(held, Narrow) else np.dtype(NUMPY_TYPES[kind_held(held)])


def limits(held: Held) -> tuple[int, int]:
    """The least and the greatest integer of a type."""
    if isinstance(held, Unsure):
        return held.low, held.high
    info = np.iinfo(to_dtype(held))
    return info.min, info.max


def either(*types: Held) -> Held:
    """The type of a number that has one of these, depending on the path."""
    first, kind = types[0], max(map(kind_held, types))
    if all(held == first for held in types):
        return first
    if kind is not INT or all(isinstance(held, Kind) for held in types):
        return kind
    lows, highs = zip(*(limits(held) for held in types if held is not BOOL), strict=True)
    return Unsure(max(lows), min(highs))


def promoted(types: Iterable[Held]) -> Held:
    """The type of an array that is made of arrays of these."""
    types = list(dict.fromkeys(types))
    kind = max(map(kind_held, types), default=REAL)
    if all(isinstance(held, Kind) for held in types):
        return kind
    if kind is REAL and all(kind_held(x) <= INT or type(x) is IntegerWhere for x in types):
        condition = ir.TRUE
        for held in types:
            condition = condition & held.condition if isinstance(held, IntegerWhere) else condition
        return REAL if condition is ir.FALSE else IntegerWhere(condition)
    if kind is INT and INT not in types and Unsure in map(type, types):
        return either(*types)
    return from_dtype(np.result_type(*map(to_dtype, types)))
