"""Device arrays. NumPy does the work, once the current stream has caught up."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from . import counts, machine

_DESCRIPTIONS = {"shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags"}
_VIEWS = {"T", "real", "imag"}
_METHODS = {
    *("all", "any", "argmax", "argmin", "clip", "conj", "cumsum", "flatten", "max", "mean"),
    *("min", "nonzero", "prod", "ravel", "repeat", "reshape", "squeeze", "std", "sum", "swapaxes"),
    *("take", "transpose", "var", "view"),
}
# These launch nothing where they can give a view, and so work on any device.
_RESHAPING = {"ravel", "reshape", "squeeze", "swapaxes", "transpose", "view"}
_LACKING = {
    *("False_", "ScalarType", "True_", "asmatrix", "block", "bmat", "busday_count"),
    *("busday_offset", "busdaycalendar", "bytes_", "char", "character", "clongdouble"),
    *("complex256", "core", "ctypeslib", "datetime64", "datetime_as_string", "datetime_data"),
    *("dtypes", "einsum_path", "emath", "errstate", "f2py", "flexible", "float128", "frompyfunc"),
    *("fromregex", "geomspace", "get_include", "getbufsize", "geterr", "geterrcall"),
    *("histogram_bin_edges", "info", "insert", "is_busday", "isnat", "little_endian"),
    *("longdouble", "ma", "matrix", "matvec", "memmap", "nanpercentile", "nanquantile"),
    *("ndenumerate", "nditer", "nested_iters", "object_", "polyder", "polydiv", "polyint", "rec"),
    *("recarray", "record", "sctypeDict", "setbufsize", "seterr", "seterrcall", "show_runtime"),
    *("spacing", "str_", "strings", "test", "timedelta64", "typecodes", "unstack", "vecdot"),
    *("vecmat", "void"),
}
# The host must learn the size of their results.
_SIZED_BY_DATA = {"argwhere", "bincount", "compress", "extract", "flatnonzero", "nonzero", "unique"}
# Their first argument is a sequence of arrays.
_JOINING = {
    *("column_stack", "concatenate", "dstack", "hstack", "ravel_multi_index", "stack", "vstack"),
}
# Theirs is a shape, or anything that they can upload.
_TAKING_LISTS = {
    *("asanyarray", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_shapes", "full"),
    *("indices", "ndim", "ones", "shape", "zeros"),
}


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, items, allocation):
        self._items = items
        self._allocation = allocation

    @property
    def device(self):
        return machine.Device(self._allocation.device)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._items.ctypes.data)

    def get(self, stream=None, order="C", out=None, blocking=True):
        with self.device:  # As CuPy does, which opens a context on the current device too.
            (stream or machine.get_current_stream())._catch_up()
        if self.size:
            counts.note("get", downloaded_bytes=self.nbytes)
        if out is None:
            return np.array(self._items, order=order)
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self._items
        return out

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if not copy and dtype == self.dtype and (order == "K" or self.flags[order]):
            return self
        return _call(np.ndarray.astype, self, dtype, order)

    def copy(self, order="C"):
        """The one operation that takes an array from another device to the current one."""
        with self.device:
            machine.get_current_stream()._catch_up()
        return _holding(self._items, order)

    def fill(self, value):
        _require_current(self)
        machine.get_current_stream()._enqueue(lambda: self._items.fill(value))

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __getattr__(self, name):
        if name in _DESCRIPTIONS:
            return getattr(self._items, name)
        if name in _VIEWS:
            return _view_or_call(getattr, self, name)
        if name in _RESHAPING:
            return partial(_view_or_call, getattr(np.ndarray, name), self)
        if name in _METHODS:
            return partial(_call, getattr(np.ndarray, name), self)
        raise AttributeError(f"'ndarray' object has no attribute {name!r}")

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        if all(map(_is_basic_index, parts)):
            parts += () if ... in parts else (...,)  # One item is a view too.
            return ndarray(self._items[parts], self._allocation)
        if any(getattr(part, "dtype", None) == np.bool_ for part in parts):
            counts.note("size of a result")
        return _call(lambda items, key: items[key], self, _upload_indices(key))

    def __setitem__(self, key, value):
        _call(np.ndarray.__setitem__, self, _upload_indices(key), value)

    def __len__(self):
        return len(self._items)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __repr__(self):
        return repr(self.get())

    def __reduce__(self):
        return asarray, (self.get(),)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if ufunc.__name__ in _LACKING:
            return NotImplemented
        _refuse_lists(inputs)
        return _call(getattr(ufunc, method), *inputs, **kwargs)

    def __array_function__(self, func, types, args, kwargs):
        if func.__name__ in _LACKING:
            return NotImplemented
        return _call_by_name(func.__name__, func, *args, **kwargs)

    def __dlpack_device__(self):
        return 10 if machine.is_hip() else 2, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        machine.get_current_stream(self.device.id)._catch_up()
        return SimpleNamespace(exported=self)

    @property
    def __cuda_array_interface__(self):
        return {**self._items.__array_interface__, "stream": None, "exported": self}


def _require_current(array):
    """With peer access CuPy would only warn, and read over the bus on the wrong stream."""
    if (home := array._allocation.device) != (current := machine.current_device()):
        raise ValueError(
            f"The device where the array resides ({home}) is different from the current device "
            f"({current})"
        )


def _refuse_lists(operands):
    for x in operands:
        if isinstance(x, list | tuple | range):
            raise TypeError(f"Unsupported type {type(x)}")


def _is_basic_index(x):
    return x is None or x is ... or type(x) in (int, slice) or isinstance(x, np.integer)


def _upload_indices(key):
    if isinstance(key, tuple):
        return tuple(map(_upload_indices, key))
    return asarray(key) if isinstance(key, np.ndarray) else key


def _view_or_call(function, array, *args, **kwargs):
    items = function(array._items, *args, **kwargs)
    if isinstance(items, np.ndarray) and (
        not items.size or np.may_share_memory(items, array._items)
    ):
        return ndarray(items, array._allocation)
    return _call(function, array, *args, **kwargs)


def _call_by_name(name, function, /, *args, **kwargs):
    if isinstance(function, np.ufunc) or name == "where":
        _refuse_lists(args)
    elif name in _JOINING:
        _refuse_lists(args[0])
    elif name not in _TAKING_LISTS:
        _refuse_lists(args[:1])
    return _call(function, *args, **kwargs)


def _call(function, *args, **kwargs):
    operands = []

    def unwrap(x):
        if isinstance(x, np.ndarray) and x.ndim:
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        if isinstance(x, ndarray):
            _require_current(x)
            operands.append(x)
            return x._items
        return type(x)(map(unwrap, x)) if type(x) in (list, tuple) else x

    def wrap(x):
        if isinstance(x, np.ndarray | np.generic):
            for operand in operands:
                if np.may_share_memory(x, operand._items):
                    return ndarray(x, operand._allocation)
            return _holding(x)
        return type(x)(map(wrap, x)) if type(x) in (list, tuple) else x

    args, kwargs = unwrap(args), {name: unwrap(value) for name, value in kwargs.items()}
    if getattr(function, "__name__", None) in _SIZED_BY_DATA:
        counts.note("size of a result")
    if operands:
        machine.get_current_stream(machine.open_context())._catch_up()
    with np.errstate(all="ignore"):
        found = wrap(function(*args, **kwargs))
    operands.clear()  # The recursive functions above would keep them until a collection.
    return found


def empty(shape, dtype=float, order="C"):
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {dtype}")
    allocation = machine.Allocation(int(np.prod(shape)) * dtype.itemsize)
    return ndarray(allocation.bytes.view(dtype).reshape(shape, order=order), allocation)


def _holding(items, order="C"):
    array = empty(items.shape, items.dtype, "F" if order == "F" else "C")
    array._items[...] = items
    return array


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    if not isinstance(a, ndarray) and hasattr(a, "__cuda_array_interface__"):
        a = a.__cuda_array_interface__["exported"]
    if isinstance(a, ndarray):
        if a._allocation.device != machine.current_device():
            a = a.copy()
        return a.astype(dtype or a.dtype, order or "K", copy=bool(copy))
    a = np.asarray(a, dtype)
    # CuPy stages it in pinned memory of its own, and so need not wait.
    counts.note("blocking upload" if blocking else None, uploaded_bytes=a.nbytes)
    return _holding(a)


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(stream, order, out) if isinstance(a, ndarray) else np.asarray(a, order=order)


def from_dlpack(array, *, device=None, copy=None):
    return array.__dlpack__(stream=machine.get_current_stream().ptr or 1).exported


def numpy_function(name):
    """The rest of CuPy's namespace, which mirrors most of NumPy's."""
    if name.startswith("_") or name in _LACKING:
        raise AttributeError(f"module 'cupy' has no attribute {name!r}")
    found = getattr(np, name)
    is_function = callable(found) and not isinstance(found, type)
    return partial(_call_by_name, name, found) if is_function else found
