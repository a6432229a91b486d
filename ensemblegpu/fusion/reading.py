"""Reads a Python function of numbers into an IR function of its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .. import ir
from ..errors import ModelError
from ..frontend import ModelReader
from ..ir import Op
from ..precision.effects import Exact
from ..precision.items import check_items
from ..precision.magnitudes import has_long_integers
from ..support.device_arrays import to_numpy


class Reading(NamedTuple):
    """`function` gives the value and a failure flag, and `data` holds the buffers that it reads.

    Attributes:
        rounded: The constants that the dtype has lost, as the Python function has them.
    """

    function: ir.Function
    data: dict[str, np.ndarray]
    rounded: tuple[float, ...]


def read(f: Callable[..., Any], arrays: Sequence[Any], dtype: np.dtype[Any]) -> Reading:
    """Read `f` as it is now. While it stays the same, so does the `function` object."""
    _check_signature(f, len(arrays))
    kinds = [array.dtype.type if array.dtype.kind in "biu" else np.float64 for array in arrays]
    ones = tuple(kind(1) for kind in kinds)
    names = [f"args[{i}]" for i in range(len(arrays))]
    swept = dict(zip(names, map(np.asarray, ones), strict=True))
    reader = ModelReader(ir.Type.of(dtype), ones, [f], swept=swept)
    traced = reader.read(f, role="the function", states=None)
    if traced.shape != () or traced.is_complex:
        found = "a complex one" if traced.is_complex else f"an array of shape {traced.shape}"
        raise ModelError(
            f"{name_of(f)} must return one real number, not {found}. Fuse a function for each"
        )
    buffers = tuple(reader.locate(name).cells[0][0] for name in names)
    slot = _slot(ir.fingerprint(traced.function), buffers)
    if not slot:
        items = zip(names, kinds, arrays, strict=True)
        first = {name: np.asarray(_first_item(array), kind) for name, kind, array in items}
        reader.check(traced, [(None, None, first)])
        slot[:] = [_with_parameters(traced.function, buffers)]
    inputs = reader.inputs.items()
    data = {name: held.values for name, held in inputs if held.swept is None}
    return Reading(slot[0], data, tuple(traced.trace.builder.rounded))


def check_precision(
    f: Callable[..., Any], reading: Reading, arrays: Sequence[Any], dtype: np.dtype[Any]
) -> None:
    """Raise if the dtype has lost a number that matters."""
    real = ir.Type.of(dtype)
    if real is ir.F64 and not (reading.rounded or any(map(has_long_integers, arrays))):
        return

    def unrounded() -> tuple[ir.Function, dict[str, np.ndarray], Exact]:
        if real is ir.F64:
            return *reading[:2], {(Op.CONST, float(n)): int(n) for n in reading.rounded}
        return *(read(f, arrays, ir.F64.dtype) if reading.rounded else reading)[:2], {}

    key = (reading.function, reading.rounded)
    check_items(name_of(f), key, real, arrays, reading.data, unrounded)


def name_of(f: Callable[..., Any]) -> str:
    return getattr(f, "__name__", "the function")


def _check_signature(f: Callable[..., Any], count: int) -> None:
    try:
        signature = inspect.signature(f)
    except ValueError:  # Many built-in functions have none.
        return
    try:
        signature.bind(*range(count))
    except TypeError as error:
        raise TypeError(f"{name_of(f)} cannot take {count} arrays: {error}") from None


def _first_item(array: Any) -> Any:
    if not array.size:
        return 1
    return to_numpy(array[(slice(1),) * array.ndim] if array.ndim else array).item()


@lru_cache(maxsize=128)
def _slot(fingerprint: str, buffers: tuple[str, ...]) -> list[ir.Function]:
    """Empty until a function that reads this way has been checked."""
    return []


def _with_parameters(function: ir.Function, buffers: Sequence[str]) -> ir.Function:
    def body(*params: ir.Node) -> list[ir.Node]:
        return _WithParameters(dict(zip(buffers, params, strict=True))).inline(function, ())

    return ir.function("fused", [function.results[0].type] * len(buffers), body)


class _WithParameters(ir.Rewriter):
    """Turns each read of an argument's buffer into a parameter."""

    def __init__(self, params: dict[str, ir.Node]) -> None:
        super().__init__()
        self._params = params

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        if old.op is Op.READ and args[0].attr in self._params:
            return self._params[args[0].attr]
        return super().node(old, args)
