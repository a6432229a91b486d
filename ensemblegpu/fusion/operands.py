"""The arrays of one call: their common shape and dtype, and the device that is to work on them."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from .. import backends
from ..arguments.bare import require_bare
from ..arguments.labels import require_same_labels
from ..backends import Runtime
from ..support.device_arrays import DLPACK_GPUS, as_cupy, is_device_array, is_opencl_array, to_numpy
from .broadcast import Shape


class Operands(NamedTuple):
    """The checked arguments of a call.

    Attributes:
        arrays: NumPy's, CuPy's or PyOpenCL's.
        on_device: Some came from a device, so results stay on it.
    """

    arrays: list[Any]
    shape: Shape
    dtype: np.dtype[Any]
    runtime: Runtime
    on_device: bool


def gather(given: Sequence[Any], backend: str) -> Operands:
    if not given:
        raise TypeError("a fused function needs at least one array")
    arrays = [as_array(x, f"argument {i}", backend) for i, x in enumerate(given)]
    require_same_labels(given)
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    typed = [array for array, x in zip(arrays, given, strict=True) if type(x) is not float]
    dtype = working_dtype([array.dtype for array in typed])
    # Moving an array takes longer than computing on it, so "auto" stays where the arrays are.
    resident = next(filter(is_device_array, arrays), None)
    home, device = ("cpu", None) if resident is None else _home_of(resident)
    if backend not in ("auto", home):
        home, device = backend, None
    (runtime,) = backends.select(home, device, dtype)
    return Operands(arrays, shape, dtype, runtime, resident is not None)


def working_dtype(dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
    """float32 if there are floats and none is wider. Integers and booleans have no say."""
    widest = max((dtype.itemsize for dtype in dtypes if dtype.kind not in "biu"), default=8)
    return np.dtype(np.float32 if widest <= 4 else np.float64)


def as_array(x: Any, name: str, backend: str) -> Any:
    if np.ma.isMaskedArray(x):
        raise TypeError(f"{name} is a masked array, whose mask would be lost: use its `filled`")
    if type(x) not in (np.ndarray, float, int):
        require_bare(name, x)
    if backend == "cpu" or not is_device_array(x):
        array = to_numpy(x)
    elif is_opencl_array(x):
        array = x
    else:
        backends.select(*_home_of(x), np.float32)  # If CuPy is missing, this says how to get it.
        array = as_cupy(import_module("cupy"), x)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def _home_of(array: Any) -> tuple[str, int | str | None]:
    if is_opencl_array(array):
        return "opencl", array.context.devices[0].name.strip()
    if not hasattr(array, "__dlpack_device__"):
        return "cuda", None
    kind, index = array.__dlpack_device__()
    return DLPACK_GPUS[kind], index
