"""Reductions, running totals and differences, and the methods of ufuncs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import ir
from ...arrays import folding
from ...arrays.making import asarray, astype, from_elements, selection, unwrap
from ...arrays.narrow import as_result, in_default_type
from ...evaluator.calls import call
from ...evaluator.containers import get_item, truth
from ...values.constants import concrete
from ...values.dtypes import Held, IntegerWhere, Narrow, Unsure, kind_held, limits
from ...values.failing import raise_if_caught
from ...values.numbering import Flags, holding, is_long
from ...values.paths import maybe, merge, presence, require
from ...values.registry import implements
from ...values.scalars import convert
from ...values.symbolic import (
    BOOL,
    COMPLEX,
    INT,
    MISSING,
    REAL,
    Array,
    Masked,
    bool_node,
    boolean,
    held_as,
    real_node,
)
from ...values.trace import current
from ..numerics.batches import is_whole
from ..python.iteration import fold
from .creation import named_type
from .elementary import on_numbers

_UNSIGNED = named_type(np.uint64)
# What changes no extreme of floats.
_NEUTRAL = {np.maximum: -np.inf, np.minimum: np.inf, np.fmax: np.nan, np.fmin: np.nan}


def _accumulator(function: Any, held: Held, dtype: Any) -> Held:
    if dtype is not None:
        return named_type(dtype)
    if function.__name__.startswith("logical"):
        return BOOL
    if function in (np.add, np.multiply) and kind_held(held) <= INT:
        low = -1 if held is BOOL else limits(held)[0]
        return INT if low else Unsure(0, limits(INT)[1]) if type(held) is Unsure else _UNSIGNED
    return held


def _cast(array: Array | Masked, held: Held) -> Any:
    if isinstance(array, Masked):
        return Masked(astype(array.array, held), array.mask)
    return astype(array, held)


def _keeps_rows(array: Array, axis: Any) -> bool:
    """Whether a reduction leaves the first axis alone."""
    axis = concrete(axis, "an axis")
    return axis is not None and bool(np.arange(array.ndim)[np.atleast_1d(axis)].all())


def _along(a: Any, axis: Any, keepdims: bool, where: Any, reduce: Callable[[Any], Any]) -> Any:
    """Apply `reduce` to each run of entries along the axes."""
    array = selection(a)
    present = np.array(ir.TRUE)
    if isinstance(array, Masked):
        if _keeps_rows(array.array, axis):
            return Masked(_along(array.array, axis, keepdims, where, reduce), array.mask)
        present = np.array(array.mask, object).reshape(-1, *[1] * (array.array.ndim - 1))
        if type(where) is Masked and where.mask == array.mask:
            where = where.array
        array = array.array
    axis = concrete(axis, "an axis")
    axes = range(array.ndim) if axis is None else np.atleast_1d(axis).tolist() if array.ndim else ()
    items = array.items
    if where is not True or present.ndim:
        entry = np.frompyfunc(lambda x, on, kept: maybe(on & bool_node(kept), x), 3, 1)
        items = entry(items, present, asarray(where).items)
    moved = np.moveaxis(items, list(axes), range(-len(axes), 0))
    shape = moved.shape[: moved.ndim - len(axes)]
    rows = moved.reshape(math.prod(shape), math.prod(moved.shape[len(shape) :]))
    result = from_elements(
        (reduce(tuple(x for x in row if x is not MISSING)) for row in rows), shape
    )
    return unwrap(
        Array(np.expand_dims(result.items, tuple(axes)), result.kind) if keepdims else result
    )


def _in_pairs(combine: Any, values: tuple[Any, ...]) -> Any:
    """A long sum as a tree: it is more accurate, as NumPy's is, and the additions can overlap."""
    if len(values) <= 8:
        return fold(combine, values)
    halves = (values[: len(values) // 2], values[len(values) // 2 :])
    return fold(combine, tuple(_in_pairs(combine, half) for half in halves))


@implements(np.ufunc.reduce)
def _reduce(
    function: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = MISSING,
    where: Any = True,
) -> Any:
    array, combine = selection(array), on_numbers(function)
    held = kind = _accumulator(function, held_as(array), dtype)
    if function is np.add and kind_held(held) >= INT and not isinstance(held, IntegerWhere):
        # Wrapping once is the same, and the rounding of a sum depends on its order anyway.
        array, kind = array if dtype is None else _cast(array, held), kind_held(held)
    empty = MISSING if function.identity is None else convert(function.identity, kind)
    start = None if initial is MISSING else convert(initial, kind)
    found = _reduce_whole(function, _cast(array, kind), axis, keepdims, where, start is not None)
    if found is not None:
        return as_result(found if start is None else call(function, start, found), held)

    def reduce(row: tuple[Any, ...]) -> Any:
        row = row if initial is MISSING else (convert(initial, kind), *row)
        if empty is not MISSING:
            row = tuple(merge(*presence(entry), empty) for entry in row) or (empty,)
        total = _in_pairs(combine, row) if function is np.add else fold(combine, row)
        return require(total, ValueError(f"{function.__name__} of no values"))

    return as_result(_along(_cast(array, kind), axis, keepdims, where, reduce), held)


def _reduce_whole(
    function: Any, array: Any, axis: Any, keepdims: bool, where: Any, has_start: bool
) -> Any:
    """That of a long array, or None if it is better or only done element by element."""
    axis, rows = concrete(axis, "an axis"), array.array if type(array) is Masked else array
    if type(where) is Masked and type(array) is Masked and where.mask == array.mask:
        where = where.array
    if type(where) is Masked or not is_long(rows.size):
        return None
    if type(array) is Masked:
        if _keeps_rows(rows, axis):
            found = _reduce_whole(function, rows, axis, keepdims, where, has_start)
            return None if found is None else Masked(found, array.mask)
        mask = array.mask
        flags = mask.array if type(mask) is Flags else asarray([boolean(x) for x in mask])
        where = get_item(flags, (..., *[None] * (rows.ndim - 1))) & where
    if where is not True:
        neutral = _NEUTRAL.get(function, function.identity)
        if neutral is None or (function.identity is None and rows.kind is not REAL):
            return None
        rows = asarray(call(np.where, where, rows, convert(neutral, rows.held)))
    if not folding.applies(function, rows):
        return None
    if where is not True and function.identity is None and not has_start:
        is_met = call(np.any, call(np.broadcast_to, where, rows.shape), axis)
        current().fail(~truth(call(np.all, is_met)), ValueError)
    axes = tuple(np.arange(rows.ndim)[... if axis is None else np.atleast_1d(axis)].tolist())
    total = folding.reduced(function, on_numbers(function), rows, axes)
    return holding(np.expand_dims(total.cells, axes), total.kind) if keepdims else unwrap(total)


def _reduction(function: Any, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    if type(a) is tuple and len(a) == 1 and type(a[0]) is Masked and axis is None and not options:
        a = a[0]  # What np.where(mask) gives.
    return _reduce(function, a, axis, *args, **options)


def _without_nan(function: Any, a: Any, axis: Any = None, **options: Any) -> Any:
    return call(function, a, axis, where=~call(np.isnan, a), **options)


for _name, _function in (
    *(("sum", np.add), ("prod", np.multiply), ("any", np.logical_or), ("all", np.logical_and)),
    *(("max", np.maximum), ("min", np.minimum)),
):
    implements(getattr(np, _name), getattr(np.ndarray, _name))(
        functools.partial(_reduction, _function)
    )
implements(np.amax)(functools.partial(_reduction, np.maximum))
implements(np.amin)(functools.partial(_reduction, np.minimum))
implements(np.nanmax)(functools.partial(_reduction, np.fmax))
implements(np.nanmin)(functools.partial(_reduction, np.fmin))
for _name in ("sum", "prod", "mean"):
    implements(getattr(np, f"nan{_name}"))(functools.partial(_without_nan, getattr(np, _name)))


def _place_without_nan(function: Any, filler: float, a: Any, axis: Any = None) -> Any:
    is_nan = call(np.isnan, a)
    current().fail(truth(call(np.any, call(np.all, is_nan, axis))), ValueError)
    return call(function, call(np.where, is_nan, filler, a), axis)


implements(np.nanargmin)(functools.partial(_place_without_nan, np.argmin, np.inf))
implements(np.nanargmax)(functools.partial(_place_without_nan, np.argmax, -np.inf))


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, **options: Any) -> Any:
    return _reduce(np.add, call(np.not_equal, a, 0), axis, **options)


@implements(np.mean, np.ndarray.mean)
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, **options: Any) -> Any:
    count = call(np.sum, call(np.ones_like, selection(a), float), axis, **options)
    held = held_as(selection(a)) if dtype is None else named_type(dtype)
    mean = call(np.divide, call(np.sum, in_default_type(a), axis, dtype, **options), count - ddof)
    if dtype is not None and kind_held(held) is INT:
        return call(np.array, mean, dtype)[()]
    return as_result(mean, held) if kind_held(held) >= REAL and type(held) is Narrow else mean


@implements(np.var, np.ndarray.var)
def _variance(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    deviation = abs(call(np.subtract, a, _mean(a, axis, keepdims=True)))
    return _mean(deviation * deviation, axis, ddof=ddof, keepdims=keepdims)


implements(np.std, np.ndarray.std)(
    lambda *args, **kwargs: call(np.sqrt, _variance(*args, **kwargs))
)
implements(np.ptp)(lambda a, axis=None: call(np.max, a, axis) - call(np.min, a, axis))


@implements(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return _mean(a, axis)
    a, weights = in_default_type(asarray(a)), asarray(weights)
    if weights.shape != a.shape:
        weights = weights.reshape(-1, *[1] * (a.ndim - 1 - axis % a.ndim))
    total = call(np.sum, a * weights, axis)
    scale = call(np.sum, call(np.broadcast_to, weights, a.shape), axis)
    raise_if_caught(ZeroDivisionError, lambda: ~bool_node(call(np.all, scale)))
    return total / scale


def _position_of(is_greater: bool, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    def better(best: Any, other: Any) -> Any:
        x, y = real_node(best[0]), real_node(other[0])
        # The first NaN wins.
        return merge(ir.equal(x, x) & ~(y <= x if is_greater else y >= x), other, best)

    def reduce(row: tuple[Any, ...]) -> Any:
        return require(fold(better, tuple((x, i) for i, x in enumerate(row))), ValueError())[1]

    array = asarray(a)
    if not is_whole(array) or array.kind is COMPLEX:
        return _along(array, axis, keepdims, True, reduce)
    best = call(np.max if is_greater else np.min, array, axis, keepdims=True)
    if axis is None:
        places = np.arange(array.size).reshape(array.shape)
    else:
        places = np.indices(array.shape, sparse=True)[concrete(axis, "an axis")]
    hits = call(np.where, (array == best) | (array != array), places, places.size - 1)
    return call(np.min, hits, axis, keepdims=keepdims)


implements(np.argmax, np.ndarray.argmax)(functools.partial(_position_of, True))
implements(np.argmin, np.ndarray.argmin)(functools.partial(_position_of, False))


@implements(np.ufunc.accumulate)
def _accumulate(function: Any, array: Any, axis: Any = 0, dtype: Any = None) -> Array:
    array = asarray(call(np.ravel, array) if axis is None else array)
    array = astype(array, _accumulator(function, array.held, dtype))
    if folding.applies(function, array):
        return folding.accumulated(on_numbers(function), array, axis or 0)
    running = np.frompyfunc(on_numbers(function), 2, 1).accumulate(array.items, axis or 0)
    return from_elements(running.flat, running.shape)


for _name, _function in (("cumsum", np.add), ("cumprod", np.multiply)):
    implements(getattr(np, _name), getattr(np.ndarray, _name))(
        lambda a, axis=None, dtype=None, function=_function: _accumulate(function, a, axis, dtype)
    )


@implements(np.ufunc.outer)
def _outer(function: Any, a: Any, b: Any) -> Any:
    a, b = asarray(a), asarray(b)
    return call(function, a.reshape(a.shape + (1,) * b.ndim), b)
