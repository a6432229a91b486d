"""Checks of single arguments. Each error names the argument and says what it should be."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .backends import to_numpy


def whole_number(name: str, value: Any, least: int) -> int:
    """An int. A float such as `1e6` is taken too."""
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a whole number, not {value!r}")
        if not float(value).is_integer():
            raise ValueError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}")
    return int(value)


def real_number(name: str, value: Any) -> float:
    if type(value) is float or type(value) is int:
        return float(value)
    array = real_array(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be one number, not an array of shape {array.shape}")
    return float(array)


def positive(name: str, value: Any, *, finite: bool = True, hint: str = "") -> float:
    number = real_number(name, value)
    if not number > 0 or (finite and number == math.inf):
        kind = "positive and finite" if finite else "positive"
        raise ValueError(f"{name} must be {kind}, not {value!r}{hint}")
    return number


def numeric_array(name: str, value: Any) -> np.ndarray:
    """A host array of booleans, integers, floats or complex numbers."""
    if hasattr(value, "recordmask") and np.any(value.mask):
        raise ValueError(f"{name} has masked items, whose mask would be lost: fill or drop them")
    try:
        array = to_numpy(list(value) if _is_iterator(value) else value)
        if array.dtype.kind == "O" and array.size:
            array = np.array([_plain(item) for item in array.flat]).reshape(
                array.shape + np.shape(array.flat[0])
            )
    except ValueError as error:
        raise ValueError(f"{name} must be an array, but its rows differ in length") from error
    except (RuntimeError, TypeError) as error:
        # The frameworks' own advice, to detach the value, would lose its gradient.
        if "requires grad" not in str(error) and "Tracer" not in type(error).__name__:
            raise
        raise TypeError(
            f"{name} must hold plain numbers, not values that PyTorch or JAX is tracking. To "
            "differentiate in an input, give it by name in the sweep or shared of "
            'ensemblegpu.torch.solve or ensemblegpu.jax.solve, as in shared={"y0": ...}'
        ) from error
    if array.dtype.kind not in "biufc":
        shown = repr(value) if array.size <= 3 else f"items such as {array.item(0)!r}"
        raise TypeError(f"{name} must be numeric, not {shown}")
    return array


def real_array(name: str, value: Any) -> np.ndarray:
    array = numeric_array(name, value)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must be real, not complex")
    return array.astype(np.float64, copy=False)


def times(name: str, value: Any) -> np.ndarray:
    """A one-dimensional copy. One number is a list of one."""
    array = np.array(real_array(name, value), ndmin=1)
    if array.ndim > 1:
        raise ValueError(f"{name} must be a one-dimensional sequence, not of shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds {array[~np.isfinite(array)][0]}")
    return array


def one_of(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if not isinstance(value, str | bool) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def function(name: str, value: Any, signature: str = "(t, y, *args)") -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{name} must be a function of {signature}, not {value!r}")
    return value


def _is_iterator(value: Any) -> bool:
    return hasattr(value, "__next__")


def _plain(item: Any) -> Any:
    """A Fraction, or the like, as a float."""
    return float(item) if isinstance(item, numbers.Real) else item
