"""Checks some items of a fused function's result.

Searching a large array of floats would take as long as the kernel, so it is only sampled.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import ir
from ..support.device_arrays import is_device_array, to_numpy
from .effects import NEGLIGIBLE, Exact, Harm, Points, find_harm
from .evaluation import Buffer, TooLong
from .magnitudes import MARGIN, extreme_rows, passed_by, sizes_of

# Items that are judged, evenly spaced: few enough to cost little beside a kernel's compiling.
_SAMPLED = 4096
# A result may change by this share: far above float32's rounding, and far below a loss's effect.
_SHARE = 1e-3


def check_items(
    name: str,
    key: Hashable,
    real: ir.Type,
    arrays: Sequence[Any],
    data: Mapping[str, np.ndarray],
    unrounded: Callable[[], tuple[ir.Function, Mapping[str, np.ndarray], Exact]],
) -> None:
    """Raise if a lost number has changed an item.

    Args:
        key: Equal for functions that compute alike.
        unrounded: Gives the function with its constants whole, its data, and its `Points.exact`.
    """
    passed, sizes = passed_by(key), (*map(_sizes, arrays), *map(sizes_of, data.values()))
    if sizes in passed or any(0 in array.shape for array in arrays):
        return
    function, data, exact = unrounded()
    shape = np.broadcast_shapes((1,), *(array.shape for array in arrays))
    hosted = [to_numpy(x).reshape((1,) * (len(shape) - x.ndim) + x.shape) for x in arrays]
    places = [np.unravel_index(_spread(math.prod(shape)), shape)]
    places += [np.unravel_index(extreme_rows(x.reshape(-1, 1)), x.shape) for x in hosted]
    index = tuple(map(np.concatenate, zip(*places, strict=True)))
    operands = [np.broadcast_to(x, shape)[index] for x in hosted]
    buffers = {name: Buffer(values[None]) for name, values in data.items()}
    points = Points(function, real, operands, buffers, len(index[0]), exact=exact)
    with np.errstate(all="ignore"):
        try:
            if find_harm(points, _allowed, margin=MARGIN):
                if harm := find_harm(points, _allowed):
                    raise ValueError(_message(name, harm))
                return
        except TooLong:
            pass
    passed.remember(sizes)


def _spread(size: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, _SAMPLED)).astype(np.intp)


def _sizes(array: Any) -> Hashable:
    if (array.size <= _SAMPLED and not is_device_array(array)) or array.dtype.kind != "f":
        return sizes_of(array, by_item=False) if array.ndim else sizes_of(to_numpy(array))
    if is_device_array(array):
        return array.dtype
    return sizes_of(array.flat[:: array.size // 256 | 1])


def _allowed(right: np.ndarray) -> np.ndarray:
    largest = np.abs(right).max(where=np.isfinite(right), initial=0)
    return _SHARE * abs(right) + np.clip(_SHARE * largest, 1e-30, NEGLIGIBLE)


def _message(name: str, harm: Harm) -> str:
    call = ", ".join(str(x[harm.point]) for x in harm.points.operands)
    remedy = "subtract a reference from it while it is an integer"
    if harm.points.real is ir.F32:
        remedy = "scale or shift the numbers so that they are nearer 1, or pass float64 arrays"
    return f"{harm.cause({})}, so that {name}({call}) is {harm.contrast}: {remedy}"
