"""Checks of single arguments. Each error names the argument and says what it should be."""

from __future__ import annotations

import decimal
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..support.device_arrays import is_device_array, to_numpy
from .bare import require_bare


def whole_number(name: str, value: Any, least: int) -> int:
    """An int. A float such as `1e6` is taken too."""
    if type(value) is not int:
        require_bare(name, value)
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
    if type(value) is np.ndarray and value.dtype.kind in "biufc":
        return value
    value = list(value) if _is_iterator(value) else value
    require_bare(name, value)
    array = _converted(name, _as_array, value)
    # A variable of a NetCDF file, or a column of objects, shows its mask or units only now.
    if array is not value:
        require_bare(name, array)
    array = to_numpy(array)
    if array.dtype.kind == "O":
        array = _converted(name, _unboxed, array)
    if array.dtype.kind not in "biufc":
        is_short = array.size == 0 or (array.size <= 3 and not hasattr(value, "__array__"))
        odd = (x for x in array.flat if not isinstance(x, numbers.Number))
        example = next(odd, None) if array.dtype.kind == "O" or is_short else array.item(0)
        shown = repr(value) if is_short else f"items such as {example!r}"
        is_text = array.dtype.kind in "SUT" and name.startswith("sweep")
        hint = ". Convert the text to numbers; if it labels rows, make it a DataFrame's index"
        raise TypeError(f"{name} must be numeric, not {shown}{hint if is_text else ''}")
    return array


def _as_array(value: Any) -> np.ndarray:
    is_tensor = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
    return to_numpy(value) if is_tensor or is_device_array(value) else np.asanyarray(value)


def _unboxed(array: np.ndarray) -> np.ndarray:
    if not array.size:
        return array.astype(float)
    items = np.array([_plain(item) for item in array.flat])
    return items.reshape(array.shape + items.shape[1:])


def _converted(name: str, convert: Callable[[Any], np.ndarray], value: Any) -> np.ndarray:
    try:
        return convert(value)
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
    """A Fraction, a Decimal or the like as a float, and an array of objects as one of numbers."""
    if isinstance(item, np.ndarray) and item.dtype == object:
        return _unboxed(item)
    if isinstance(item, int | np.integer) and -(2**63) <= item < 2**63:
        return item
    return float(item) if isinstance(item, numbers.Real | decimal.Decimal) else item
