"""NumPy's constructors, conversions and the attributes of arrays."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from ...arrays.making import Flat, asarray, astype, elementwise, pack, selection, unwrap
from ...arrays.narrow import result_type
from ...evaluator.calls import call
from ...evaluator.containers import elements, get_item, length, set_item
from ...values.constants import concrete
from ...values.conversions import convert
from ...values.dtypes import Held, IntegerWhere, Unsure, from_dtype, to_dtype
from ...values.numbering import holding
from ...values.paths import distribute, merge
from ...values.registry import implements
from ...values.storage import as_view, born, live
from ...values.symbolic import (
    COMPLEX,
    NUMBER_KINDS,
    REAL,
    Array,
    Choice,
    Masked,
    Scalar,
    Wrapper,
    dtype_of,
    held_as,
)
from ...values.trace import current, refuse, require_no_unit, require_room
from ..numba import numpy_dtype
from ..python.builtins import python_number


def named_type(dtype: Any) -> Held:
    """The type that a `dtype` argument names."""
    return from_dtype(np.dtype(numpy_dtype(dtype)))


@implements(np.asarray, np.asanyarray, np.asarray_chkfinite, aliases=True)
def _asarray(a: Any, dtype: Any = None, order: Any = None) -> Any:
    array = selection(a.contents if isinstance(a, Wrapper) else a)
    if isinstance(array, Masked):
        return Masked(_asarray(array.array, dtype), array.mask)
    if dtype is not None and dtype is not object:
        array = astype(array, named_type(dtype))
    if order in ("C", "F") and not array.layout.flags[order]:
        return holding(array.cells.copy(order), array.kind)
    return array


implements(np.ascontiguousarray, aliases=True)(functools.partial(_asarray, order="C"))
implements(np.asfortranarray, aliases=True)(functools.partial(_asarray, order="F"))


@implements(np.array, aliases=True)
def _array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = None, ndmin: int = 0
) -> Any:
    array = _asarray(object, dtype, order)
    if isinstance(array, Masked):
        return Masked(_array(array.array, copy=copy), array.mask)
    cells = array.cells.copy("K") if copy else array.cells
    return holding(cells.reshape((1,) * (ndmin - array.ndim) + array.shape), array.kind)


@implements(np.ndarray.astype, aliases=True)
def _astype(a: Any, dtype: Any, **options: Any) -> Any:
    array = _array(a, dtype, **options)
    return unwrap(array) if type(a) is Scalar else array


implements(np.copy, aliases=True)(lambda a, order="K", subok=False: _array(a, order=order))
implements(np.ndarray.copy, aliases=True)(lambda a, order="C": _astype(a, None, order=order))


def _as_type(dtype: Any, x: Any) -> Any:
    return convert(x, named_type(dtype)) if type(x) is Scalar else unwrap(_asarray(x, dtype))


for _type in NUMBER_KINDS:
    if issubclass(_type, np.generic):
        implements(_type)(functools.partial(_as_type, _type))


def _shape(x: Any) -> tuple[Any, ...]:
    array = selection(x)
    return (length(array), *array.array.shape[1:]) if isinstance(array, Masked) else array.shape


implements(np.shape, np.ndarray.shape, aliases=True)(_shape)
implements(np.ndim, np.ndarray.ndim, aliases=True)(lambda x: len(_shape(x)))


def _dtype(held: Held) -> Any:
    if isinstance(held, Unsure):
        refuse("the type of this integer depends on computed values", "Convert it with `int`")
    if isinstance(held, IntegerWhere):
        return merge(held.condition, np.dtype(int), np.dtype(float))
    return to_dtype(held)


implements(np.ndarray.dtype)(lambda x: _dtype(held_as(x)))
implements(np.result_type)(
    lambda *xs: _dtype(
        result_type(*(np.ones(1, x) if isinstance(x, type | np.dtype | str) else x for x in xs))
    )
)


implements(np.iterable)(lambda y: type(y) is not Scalar and getattr(y, "ndim", 1) > 0)


@implements(np.size, np.ndarray.size, aliases=True)
def _size(a: Any, axis: Any = None) -> Any:
    return functools.reduce(lambda n, m: n * m, _shape(a), 1) if axis is None else _shape(a)[axis]


implements(np.ndarray.flat)(lambda a: call(np.ravel, a) if type(a) is Masked else Flat(asarray(a)))


@implements(np.ndarray.item)
def _item(a: Any, *index: Any) -> Any:
    if len(index) == 1:
        a = call(np.ravel, a)
    return python_number(get_item(a, index) if index else a)


@implements(np.ndarray.tolist)
def _tolist(a: Any) -> Any:
    array = asarray(a)
    return born([_tolist(row) for row in elements(array)]) if array.ndim else python_number(array)


@implements(np.ndarray.view, aliases=True)
def _view(a: Any, dtype: Any = None) -> Array:
    array = asarray(a)
    if dtype is None or np.dtype(dtype) == dtype_of(array):
        return array
    if {np.dtype(dtype), dtype_of(array)} != {np.dtype(float), np.dtype(complex)}:
        raise TypeError("only views between float64 and complex128 are supported")
    if array.kind is COMPLEX:
        view = call(np.stack, [array.real, array.imag], axis=-1).reshape(*array.shape[:-1], -1)
    else:
        view = elementwise(lambda re, im: call(complex, re, im), array[..., ::2], array[..., 1::2])
    as_view(view, array)
    return view


def _new(make: Any, shape: Any, dtype: Any = float, *args: Any, **kwargs: Any) -> Any:
    if type(dtype) is Choice:
        return distribute(dtype, lambda option: _new(make, shape, option, *args, **kwargs))
    if isinstance(dtype, IntegerWhere | Unsure):
        return astype(asarray(_new(make, shape, float, *args, **kwargs)), dtype)
    shape, args, kwargs = concrete((shape, args, kwargs), "the shape of an array")
    require_room(size := math.prod(np.ravel(shape).tolist()))
    current().spend(min(size // 100, 100))
    return born(make(shape, numpy_dtype(dtype), *args, **kwargs))


def _type_like(x: Any) -> Any:
    held = held_as(live(x))
    return held if isinstance(held, IntegerWhere | Unsure) else to_dtype(held)


def _like(
    make: Any, prototype: Any, dtype: Any = None, shape: Any = None, order: str = "K", **_: Any
) -> Any:
    require_no_unit(prototype)
    if type(prototype) is Masked:
        return Masked(asarray(_like(make, prototype.array, dtype)), prototype.mask)
    array = prototype if isinstance(prototype, np.ndarray | Array) else asarray(prototype)
    dtype = _type_like(array) if dtype is None else dtype
    if order in ("K", "A"):
        order = "F" if np.isfortran(array.layout if isinstance(array, Array) else array) else "C"
    return _new(make, array.shape if shape is None else shape, dtype, order)


# What `np.empty` happens to hold must not reach a kernel, where it would defeat the cache.
for _name, _make in (("zeros", np.zeros), ("ones", np.ones), ("empty", np.zeros)):
    implements(getattr(np, _name), always=True)(functools.partial(_new, _make))
    implements(getattr(np, f"{_name}_like"), always=True)(functools.partial(_like, _make))


@implements(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    array = _new(np.zeros, shape, _type_like(fill_value) if dtype is None else dtype)
    set_item(array, ..., fill_value)
    return array


@implements(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Any:
    array = _like(np.zeros, a, dtype, shape)
    set_item(array, ..., fill_value)
    return array


@implements(np.ndarray.fill, always=True)
def _fill(a: Any, value: Any) -> None:
    set_item(a, ..., value)


@implements(np.copyto, always=True)
def _copy_to(dst: Any, src: Any, casting: Any = None, where: Any = True) -> None:
    set_item(dst, ..., src if where is True else call(np.where, where, src, dst))


@implements(np.putmask, always=True)
def _put_mask(a: Any, mask: Any, values: Any) -> None:
    _copy_to(a, call(np.resize, values, a.shape), where=mask)


@implements(np.put, np.ndarray.put, always=True)
def _put(a: Any, ind: Any, v: Any) -> None:
    indices = np.unravel_index(concrete(ind, "where to put") % np.int64(a.size), a.shape)
    set_item(a, indices, call(np.resize, v, indices[0].shape))


@implements(np.fill_diagonal, always=True)
def _fill_diagonal(a: Any, val: Any) -> None:
    count = min(a.shape)
    set_item(a, (np.arange(count),) * a.ndim, call(np.resize, val, count))


@implements(np.fromiter, always=True)
def _from_iterator(iter: Any, dtype: Any, count: Any = -1) -> Any:
    count = concrete(count, "a count")
    values = list(itertools.islice(elements(iter), None if count < 0 else count))
    if len(values) < count:
        raise ValueError("the iterator is too short")
    return call(np.array, values, dtype)


@implements(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
) -> Any:
    if dtype is not None and named_type(dtype) is not REAL:
        raise NotImplementedError(f"points of type {np.dtype(dtype)}")
    count = concrete(num, "the number of points")
    start, stop = (call(np.multiply, x, 1.0) for x in (start, stop))
    step = (stop - start) / max(count - 1 if endpoint else count, 1)
    points = pack(start + np.arange(count).reshape(-1, *[1] * np.ndim(step)) * step)
    if endpoint and count > 1:
        set_item(points, -1, stop + 0 * start)
    return (points, step) if retstep else points


@implements(np.logspace)
def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return call(np.power, base, _linspace(start, stop, num, endpoint))


@implements(np.geomspace)
def _geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    return start * call(np.power, stop / start, _linspace(0.0, 1.0, num, endpoint))


@implements(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    powers = np.arange(asarray(x).size if N is None else concrete(N, "the number of columns"))
    return asarray(x)[:, None] ** (powers if increasing else powers[::-1])
