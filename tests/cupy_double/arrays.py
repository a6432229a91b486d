"""Device arrays. NumPy does the work, once the current stream has caught up."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from . import machine

_DESCRIPTIONS = {"shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags"}
_VIEWS = {"T", "real", "imag"}
_METHODS = {
    *("all", "any", "argmax", "argmin", "clip", "conj", "copy", "cumsum", "flatten", "max", "mean"),
    *("min", "nonzero", "prod", "ravel", "repeat", "reshape", "squeeze", "std", "sum", "swapaxes"),
    *("take", "transpose", "var", "view"),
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
        (stream or machine.get_current_stream(self.device.id)).synchronize()
        if out is None:
            return np.array(self._items, order=order)
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self._items
        return out

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if not copy and dtype == self.dtype and (order == "K" or self.flags[order]):
            return self
        return _call(np.ndarray.astype, self, dtype, order)

    def fill(self, value):
        machine.get_current_stream()._enqueue(lambda: self._items.fill(value))

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __getattr__(self, name):
        if name in _DESCRIPTIONS:
            return getattr(self._items, name)
        if name in _VIEWS:
            return _call(getattr, self, name)
        if name in _METHODS:
            return partial(_call, getattr(np.ndarray, name), self)
        raise AttributeError(f"'ndarray' object has no attribute {name!r}")

    def __getitem__(self, key):
        if isinstance(key, slice):
            return ndarray(self._items[key], self._allocation)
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
        return _call(getattr(ufunc, method), *inputs, **kwargs)

    def __array_function__(self, func, types, args, kwargs):
        return _call(func, *args, **kwargs)

    def __dlpack_device__(self):
        return 10 if machine.is_hip() else 2, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        machine.get_current_stream(self.device.id).synchronize()
        return SimpleNamespace(exported=self)

    @property
    def __cuda_array_interface__(self):
        return {**self._items.__array_interface__, "stream": None, "exported": self}


def _upload_indices(key):
    if isinstance(key, tuple):
        return tuple(map(_upload_indices, key))
    return asarray(key) if isinstance(key, np.ndarray) else key


def _call(function, *args, **kwargs):
    operands = []

    def unwrap(x):
        if isinstance(x, np.ndarray) and x.ndim:
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        if isinstance(x, ndarray):
            operands.append(x)
            return x._items
        return type(x)(map(unwrap, x)) if type(x) in (list, tuple) else x

    def wrap(x):
        if isinstance(x, np.ndarray | np.generic):
            for operand in operands:
                if np.may_share_memory(x, operand._items):
                    return ndarray(x, operand._allocation)
            with operands[0].device if operands else machine.Device():
                return asarray(x)
        return type(x)(map(wrap, x)) if type(x) in (list, tuple) else x

    args, kwargs = unwrap(args), {name: unwrap(value) for name, value in kwargs.items()}
    for operand in operands:
        machine.get_current_stream(operand.device.id).synchronize()
    with np.errstate(all="ignore"):
        return wrap(function(*args, **kwargs))


def empty(shape, dtype=float, order="C"):
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {dtype}")
    allocation = machine.Allocation(int(np.prod(shape)) * dtype.itemsize)
    return ndarray(allocation.bytes.view(dtype).reshape(shape, order=order), allocation)


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    if not isinstance(a, ndarray) and hasattr(a, "__cuda_array_interface__"):
        a = a.__cuda_array_interface__["exported"]
    if isinstance(a, ndarray):
        return a.astype(dtype or a.dtype, order or "K", copy=bool(copy))
    a = np.asarray(a, dtype)
    uploaded = empty(a.shape, a.dtype)
    uploaded._items[...] = a
    return uploaded


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(stream, order, out) if isinstance(a, ndarray) else np.asarray(a, order=order)


def from_dlpack(array, *, device=None, copy=None):
    return array.__dlpack__(stream=machine.get_current_stream().ptr or 1).exported


def numpy_function(name):
    """The rest of CuPy's namespace, which mirrors NumPy's."""
    if name.startswith("_"):
        raise AttributeError(name)
    found = getattr(np, name)
    return partial(_call, found) if callable(found) and not isinstance(found, type) else found
