"""The scratch arrays and the number types of Numba's functions."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..evaluator.calls import call
from ..values.registry import implements, method, on_import


def numpy_dtype(dtype: Any) -> Any:
    """NumPy's equal of one of Numba's number types. Anything else is left as it is."""
    if type(dtype).__module__.startswith("numba") and hasattr(dtype, "cast_python_value"):
        return np.dtype(dtype.name)
    return dtype


def _local_array(shape: Any, dtype: Any, alignment: Any = None) -> Any:
    return call(np.zeros, shape, dtype)


@on_import("numba")
def _register_casts(library: str) -> None:
    cast = method(sys.modules[library].types.Number, "__call__")
    cast(lambda dtype, x: call(numpy_dtype(dtype).type, x))


@on_import("numba.cuda")
def _register_local_arrays(library: str) -> None:
    implements(sys.modules[library].local.array, always=True)(_local_array)
