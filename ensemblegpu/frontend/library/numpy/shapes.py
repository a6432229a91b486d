"""Functions that only move elements about. NumPy itself does that, on the arrays of objects."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...arrays.making import asarray, astype, common_cells, spreading_cells
from ...arrays.narrow import result_type
from ...evaluator.calls import call
from ...evaluator.containers import elements, get_item
from ...evaluator.objects import reshape_in_place
from ...values.constants import concrete, specialised
from ...values.dtypes import Held, kind_held, promoted
from ...values.numbering import holding, numbering
from ...values.registry import implements, method, on_import
from ...values.storage import Stored, born, depends_on_order, root_of
from ...values.symbolic import Array, Kind, Scalar, bool_node, dtype_of
from ...values.trace import current, refuse


def _wrapped(result: Any, kind: Kind, cells: np.ndarray) -> Any:
    if isinstance(result, list | tuple):
        parts = [_wrapped(part, kind, cells) for part in result]
        return born(parts) if isinstance(result, list) else tuple(parts)
    if isinstance(result, np.ndarray):
        return holding(result, kind)
    return result if cells.dtype == object else numbering().element(result)


def _picked(arrays: Sequence[Any], held: Held, pick: Callable[..., Any]) -> Array:
    """What `pick` makes of the arrays, given numbers for their elements. Number 0 is a zero."""
    parts = [asarray(0), *map(asarray, arrays)]
    edges = np.cumsum([part.size for part in parts])
    picked = pick(*(edges[k] + np.arange(x.size).reshape(x.shape) for k, x in enumerate(parts[1:])))
    cells = common_cells([astype(part, held) for part in parts])
    pool = holding(np.concatenate([each.ravel() for each in cells]), kind_held(held))
    return holding(spreading_cells(pool, picked.size)[picked], pool.kind)


def _type_of(values: Sequence[Any]) -> Held:
    return promoted(asarray(value).held for value in values)


def _options(args: Any, kwargs: Any) -> Any:
    return concrete((args, kwargs), "a shape, an axis or a count")


def _rearranged(function: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    array, (args, kwargs) = asarray(a), _options(args, kwargs)
    if type(array) is Stored:
        view = function(array.example, *args, **kwargs)
        if isinstance(view, np.ndarray) and root_of(view) is root_of(array.example):
            return Stored(view, array.kind, array.buffer)
    cells = array.cells
    result = function(cells, *args, **kwargs)
    is_copy = isinstance(result, np.ndarray) and root_of(result) is not root_of(cells)
    if is_copy and (spread := spreading_cells(array, result.size)).dtype != cells.dtype:
        result = function(cells := spread, *args, **kwargs)
    return _wrapped(result, array.kind, cells)


for _name in (
    *("transpose", "swapaxes", "moveaxis", "rollaxis", "squeeze"),
    *("expand_dims", "flip", "fliplr", "flipud", "rot90", "tile", "repeat", "diagonal"),
    *("split", "array_split", "hsplit", "vsplit", "dsplit", "delete", "broadcast_to", "unstack"),
    *("matrix_transpose",),
):
    for _function in (getattr(np, _name, None), getattr(np.ndarray, _name, None)):
        if _function is not None:
            implements(_function, aliases=True)(functools.partial(_rearranged, _function))
for _function in (np.resize, np.lib.stride_tricks.sliding_window_view):
    implements(_function, aliases=True)(functools.partial(_rearranged, _function))


def _reshaped(function: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    array = asarray(a)
    result = _rearranged(function, array, *args, **kwargs)
    if array.ndim > 1:
        orders = [x for x in (*args, *kwargs.values()) if isinstance(x, str)]
        depends_on_order(array, result, now=not {"K", "A"}.isdisjoint(orders))
    return result


for _function in (np.reshape, np.ravel, np.ndarray.reshape, np.ndarray.ravel, np.ndarray.flatten):
    implements(_function, aliases=True)(functools.partial(_reshaped, _function))
implements(np.ndarray.T)(functools.partial(_rearranged, np.transpose))


def _each(function: Any, *arrays: Any) -> Any:
    results = tuple(_rearranged(function, array) for array in arrays)
    return results if len(results) > 1 else results[0]


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    implements(_function, aliases=True)(functools.partial(_each, _function))


def _together(function: Any, *values: Any, **kwargs: Any) -> Any:
    arrays = [asarray(value) for value in values]
    results = function(*(array.cells for array in arrays), **kwargs)
    for cells, array in zip(results, arrays, strict=True):
        if array.cells.flags.writeable:
            cells.flags.writeable = True  # Or NumPy warns at each look at a broadcast one's flag.
    return tuple(holding(cells, array.kind) for cells, array in zip(results, arrays, strict=True))


for _function in (np.meshgrid, np.broadcast_arrays):
    implements(_function)(functools.partial(_together, _function))


def _padded_with_zeros(function: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = _options(args, kwargs)
    return _picked([a], asarray(a).held, lambda numbers: function(numbers, *args, **kwargs))


for _function in (np.diag, np.diagflat, np.tril, np.triu):
    implements(_function)(functools.partial(_padded_with_zeros, _function))


def _promoted(values: Any) -> tuple[list[np.ndarray], Kind]:
    arrays = [asarray(value) for value in values]
    held = promoted(array.held for array in arrays)
    return common_cells([astype(array, held) for array in arrays]), kind_held(held)


def _joined(function: Any, values: Any, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    (items, kind), (args, kwargs) = _promoted(elements(values)), _options(args, kwargs)
    return call(np.asarray, holding(function(items, *args, **kwargs), kind), dtype)


for _function in (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack):
    implements(_function)(functools.partial(_joined, _function))


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return _joined(np.concatenate, (arr, values), axis=axis)


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Array:
    where = concrete(obj, "where to insert")
    return _picked([arr, values], asarray(arr).held, lambda a, b: np.insert(a, where, b, axis))


@on_import("scipy.linalg")
def _register_special_matrices(library: str) -> None:
    def assembled(function: Any, *parts: Any) -> Array:
        if function.__name__ == "toeplitz" and len(parts) == 1:
            return assembled(function, parts[0], call(np.conj, parts[0]))
        return _picked(parts, _type_of(parts), function)

    for name in ("block_diag", "toeplitz", "circulant", "hankel"):
        function = getattr(sys.modules[library], name)
        implements(function)(functools.partial(assembled, function))


@implements(np.block)
def _block(arrays: Any) -> Array:
    def leaves(x: Any) -> list[Any]:
        return [leaf for part in x for leaf in leaves(part)] if isinstance(x, list) else [x]

    def nested(x: Any, numbers: Iterator[np.ndarray]) -> Any:
        return [nested(part, numbers) for part in x] if isinstance(x, list) else next(numbers)

    parts = leaves(arrays)
    return _picked(parts, _type_of(parts), lambda *numbers: np.block(nested(arrays, iter(numbers))))


@method(type(np.r_).__mro__[1], "__getitem__")
def _concatenated(joiner: Any, key: Any) -> Array:
    parts = key if type(key) is tuple else (key,)
    typed = [x for x in parts if not isinstance(x, str)]
    arrays = [np.r_[concrete(x, "a range")] if isinstance(x, slice) else x for x in typed]

    def joined(*numbers: np.ndarray) -> np.ndarray:
        given = iter(numbers)
        return joiner[tuple(x if isinstance(x, str) else next(given) for x in parts)]

    held = _type_of(arrays) if slice in map(type, typed) else result_type(*typed)
    return _picked(arrays, held, joined)


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Array:
    source, widths = asarray(array), concrete(pad_width, "the width of padding")
    fill = options.pop("constant_values", 0) if mode == "constant" else 0
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or options:
        raise NotImplementedError(f"padding by {mode!r}")

    def padded(numbers: np.ndarray, filling: np.ndarray) -> np.ndarray:
        given = {"constant_values": filling} if mode == "constant" else {}
        return np.pad(numbers, widths, mode, **given)  # type: ignore[call-overload]

    return _picked([source, fill], source.held, padded)


@implements(np.take, np.ndarray.take)
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    a = call(np.asarray, a) if axis is not None else call(np.ravel, a)
    axis, indices = (axis or 0) % a.ndim, call(np.asarray, indices)
    if mode != "raise":
        size = a.shape[axis]
        indices = indices % size if mode == "wrap" else call(np.clip, indices, 0, size - 1)
    return get_item(a, (*(slice(None),) * axis, indices))


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None) -> Any:
    a = call(np.asarray, a) if axis is not None else call(np.ravel, a)
    before, flags = (slice(None),) * ((axis or 0) % a.ndim), call(np.asarray, condition, bool)
    return get_item(get_item(a, (*before, slice(len(flags)))), (*before, flags))


implements(np.ndarray.compress)(lambda a, condition, axis=None: _compress(condition, a, axis))
implements(np.ndarray.itemsize)(lambda a: dtype_of(a).itemsize)
implements(np.ndarray.nbytes)(lambda a: dtype_of(a).itemsize * a.size)
implements(np.ndarray.setflags, always=True)(lambda a, write=None: None)
# NumPy leaves the order within each part undefined.
implements(np.partition)(lambda a, kth, axis=-1: call(np.sort, a, axis))
implements(np.argpartition, np.ndarray.argpartition)(
    lambda a, kth, axis=-1: call(np.argsort, a, axis)
)
implements(np.ndarray.partition, always=True)(
    lambda a, kth, axis=-1: call(np.ndarray.sort, a, axis)
)


@implements(np.ndarray.resize, always=True)
def _resize(a: Any, *shape: Any, refcheck: bool = True) -> None:
    shape = concrete(shape if np.ndim(shape) == 1 else shape[0], "the shape of an array")
    if np.prod(shape) != a.size or not asarray(a).layout.flags.c_contiguous:
        refuse("`resize` would move the array's elements in place", "Write `x = np.resize(x, ...)`")
    reshape_in_place(a, shape)


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if type(shift) is not Scalar or specialised(shift, "a shape, an axis or a count")[0]:
        return _rearranged(np.roll, a, shift, axis)
    a = asarray(a)
    size = a.size if axis is None else a.shape[axis]
    return _take(a, np.arange(size) - call(int, shift), axis, mode="wrap").reshape(a.shape)


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    grids = np.indices(np.atleast_1d(concrete(shape, "the shape of an array")).tolist())
    current().fail(bool_node(call(np.any, asarray(indices) < 0)), ValueError)
    return tuple(get_item(grid.ravel(), indices) for grid in grids)


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    key = list(np.indices(arr.shape, sparse=True))
    key[axis] = indices
    return get_item(arr, tuple(key))
