"""Functions that only move elements about. NumPy itself does that, on the arrays of objects."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from ...arrays.deferred import View, is_pending
from ...arrays.making import asarray, astype, from_elements
from ...arrays.narrow import result_type
from ...evaluator.calls import call
from ...evaluator.containers import elements, get_item
from ...values.constants import concrete, specialised
from ...values.dtypes import kind_held, promoted
from ...values.registry import implements, method, on_import
from ...values.storage import Stored, born, depends_on_order, root_of
from ...values.symbolic import Array, Kind, Scalar, bool_node
from ...values.trace import current


def _wrapped(result: Any, kind: Kind) -> Any:
    if isinstance(result, list | tuple):
        parts = [_wrapped(part, kind) for part in result]
        return born(parts) if isinstance(result, list) else tuple(parts)
    return Array(result, kind) if isinstance(result, np.ndarray) else result


def _options(args: Any, kwargs: Any) -> Any:
    return concrete((args, kwargs), "a shape, an axis or a count")


def _rearranged(function: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    array, (args, kwargs) = asarray(a), _options(args, kwargs)
    if function is np.transpose and is_pending(array) and not (args or kwargs):
        return View(array, np.transpose, range(array.ndim)[::-1])
    if type(array) is Stored:
        view = function(array.example, *args, **kwargs)
        if isinstance(view, np.ndarray) and root_of(view) is root_of(array.example):
            return Stored(view, array.kind, array.buffer)
    return _wrapped(function(array.items, *args, **kwargs), array.kind)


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
    results = function(*(array.items for array in arrays), **kwargs)
    return tuple(Array(items, array.kind) for items, array in zip(results, arrays, strict=True))


for _function in (np.meshgrid, np.broadcast_arrays):
    implements(_function)(functools.partial(_together, _function))


def _padded_with_zeros(function: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    result = _rearranged(function, a, *args, **kwargs)
    return from_elements(result.items.flat, result.shape, asarray(a).held)


for _function in (np.diag, np.diagflat, np.tril, np.triu):
    implements(_function)(functools.partial(_padded_with_zeros, _function))


def _promoted(values: Any) -> tuple[list[np.ndarray], Kind]:
    arrays = [asarray(value) for value in values]
    held = promoted(array.held for array in arrays)
    return [astype(array, held).items for array in arrays], kind_held(held)


def _joined(function: Any, values: Any, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    (items, kind), (args, kwargs) = _promoted(elements(values)), _options(args, kwargs)
    return call(np.asarray, Array(function(items, *args, **kwargs), kind), dtype)


for _function in (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack):
    implements(_function)(functools.partial(_joined, _function))


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return _joined(np.concatenate, (arr, values), axis=axis)


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Array:
    array = asarray(arr)
    added = astype(asarray(values), array.held).items
    result = np.insert(array.items, concrete(obj, "where to insert"), added, axis)
    return from_elements(result.flat, result.shape, array.held)


@on_import("scipy.linalg")
def _register_special_matrices(library: str) -> None:
    def assembled(function: Any, *parts: Any) -> Array:
        """Find where each element goes by numbering them. Number 0 is the padding."""
        pool, numberings = [0], []
        for array in map(asarray, parts):
            numberings.append(len(pool) + np.arange(array.size).reshape(array.shape))
            pool += list(array.items.flat)
        if function.__name__ == "toeplitz" and len(parts) == 1:
            return assembled(function, parts[0], call(np.conj, parts[0]))
        picked = function(*numberings)
        return from_elements((pool[i] for i in picked.flat), picked.shape)

    for name in ("block_diag", "toeplitz", "circulant", "hankel"):
        function = getattr(sys.modules[library], name)
        implements(function)(functools.partial(assembled, function))


@implements(np.block)
def _block(arrays: Any) -> Array:
    def nested(x: Any) -> Any:
        return [nested(part) for part in x] if isinstance(x, list) else asarray(x).items

    result = np.block(nested(arrays))
    return from_elements(result.flat, result.shape)


@method(type(np.r_).__mro__[1], "__getitem__")
def _concatenated(joiner: Any, key: Any) -> Array:
    def piece(x: Any) -> Any:
        if isinstance(x, str):
            return x
        return asarray(np.r_[concrete(x, "a range")] if isinstance(x, slice) else x).items

    parts = key if type(key) is tuple else (key,)
    result = joiner[tuple(map(piece, parts))]
    typed = [x for x in parts if not isinstance(x, str)]
    held = None if slice in map(type, typed) else result_type(*typed)
    return from_elements(result.flat, result.shape, held)


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Array:
    source, widths = asarray(array), concrete(pad_width, "the width of padding")
    pool, numbering = list(source.items.flat), np.arange(source.size).reshape(source.shape)
    if mode == "constant":
        fill = asarray(options.pop("constant_values", 0))
        options["constant_values"] = source.size + np.arange(fill.size).reshape(fill.shape)
        pool += list(fill.items.flat)
    elif mode not in ("edge", "wrap", "reflect", "symmetric") or options:
        raise NotImplementedError(f"padding by {mode!r}")
    picked = np.pad(numbering, widths, mode, **options)  # type: ignore[call-overload]
    return from_elements((pool[i] for i in picked.flat), picked.shape, source.held)


@implements(np.take, np.ndarray.take)
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    a = call(np.asarray, a) if axis is not None else call(np.ravel, a)
    axis, indices = (axis or 0) % a.ndim, call(np.asarray, indices)
    if mode != "raise":
        size = a.shape[axis]
        indices = indices % size if mode == "wrap" else call(np.clip, indices, 0, size - 1)
    return get_item(a, (*(slice(None),) * axis, indices))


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
