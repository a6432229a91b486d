"""Recognising other libraries' device arrays, without importing those libraries."""

from __future__ import annotations

import contextvars
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")

DLPACK_GPUS = {2: "cuda", 13: "cuda", 10: "rocm"}  # By DLPack's device type; 13 is managed memory.


def is_opencl_array(x: Any) -> bool:
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(x, module.Array)


def is_cupy_array(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_device_array(x: Any) -> bool:
    """Whether `x` is a PyOpenCL array, or any library's array in a GPU's memory."""
    if isinstance(x, np.ndarray | float | int | type):
        return False
    if hasattr(x, "__dlpack_device__"):
        try:
            return x.__dlpack_device__()[0] in DLPACK_GPUS
        except (BufferError, TypeError, ValueError):  # DLPack cannot describe it.
            return False
    return is_opencl_array(x) or hasattr(x, "__cuda_array_interface__")


def to_numpy(x: Any) -> np.ndarray:
    """A host array with the contents of `x`, copied only if `x` is on a device."""
    if not is_device_array(x):
        return _on_host(x)
    if is_opencl_array(x):
        return _download_opencl(x)
    if hasattr(x, "get"):
        return beside(x, x.get)  # It would set the current device again, and so open a context.
    if cupy := sys.modules.get("cupy"):
        return to_numpy(as_cupy(cupy, x))
    if hasattr(x, "copy_to_host"):  # Numba
        return x.copy_to_host()
    return _on_host(x.detach() if hasattr(x, "detach") else x)  # PyTorch, JAX


def _on_host(x: Any) -> np.ndarray:
    """Floats that NumPy lacks, such as bfloat16, become float32, which holds them exactly."""
    if hasattr(type(x), "resolve_conj"):  # PyTorch
        x = x.cpu().resolve_conj().resolve_neg()
        x = x.float() if x.is_floating_point() and x.element_size() < 4 else x
    has_only_dlpack = hasattr(x, "__dlpack__") and not hasattr(x, "__array__")
    array = np.from_dlpack(x) if has_only_dlpack else np.asarray(x)
    is_narrow = array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32)
    return array.astype(np.float32) if is_narrow else array


def as_cupy(cupy: Any, x: Any) -> Any:
    """A CuPy view of an array on a GPU, ready to be read on the current stream."""
    if isinstance(x, cupy.ndarray):
        return x
    return cupy.from_dlpack(x) if hasattr(x, "__dlpack__") else cupy.asarray(x)


def within(index: int, function: Callable[..., T], *args: Any) -> T:
    """Call a function with CuPy's GPU of this index current, and the caller's stream for it.

    To leave `with Device(k)` is to set the old device again, which opens a context on it. So if
    another one is current, a thread that belongs to this GPU makes the call.
    """
    cuda = sys.modules["cupy"].cuda
    if cuda.Device().id == index:
        return function(*args)
    stream, context = cuda.get_current_stream(index), contextvars.copy_context()

    def call() -> T:
        cuda.Device(index).use()
        with stream:
            return function(*args)

    return _threads_of(os.getpid(), index).submit(context.run, call).result()


def beside(x: Any, function: Callable[..., T], *args: Any) -> T:
    """Call a function that works on `x`: `within` its GPU, if it is CuPy's."""
    return within(x.device.id, function, *args) if is_cupy_array(x) else function(*args)


def least(x: Any) -> Any:
    """The least item as a number, found on the device if the array's library can do that."""
    if type(x) is np.ndarray:
        return x.min().item()
    return beside(x, lambda: x.min().item()) if hasattr(x, "min") else least(to_numpy(x))


@cache
def _threads_of(process: int, index: int) -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max_workers=256, thread_name_prefix=f"ensemblegpu-{index}")


def take_rows(x: Any, rows: np.ndarray) -> Any:
    """A copy of some rows. It stays on the device if CuPy reaches that."""
    return beside(x, x.__getitem__, rows) if is_cupy_array(x) else to_numpy(x)[rows]


def put_rows(x: Any, rows: np.ndarray, values: Any) -> None:
    """Overwrite some rows of a contiguous array of NumPy, CuPy or PyOpenCL."""
    if isinstance(x, np.ndarray):
        x[rows] = to_numpy(values)
    elif not is_opencl_array(x):
        cupy = sys.modules["cupy"]
        beside(x, lambda: x.__setitem__(rows, cupy.asarray(values)))
    elif x.size:  # PyOpenCL cannot scatter along an axis.
        whole = to_numpy(x)
        whole[rows] = to_numpy(values)
        x.set(whole)


def _download_opencl(x: Any) -> np.ndarray:
    """As `x.get()`, which refuses strided views and arrays that have no queue."""
    if x.size == 0:
        return np.empty(x.shape, x.dtype)
    cl = sys.modules["pyopencl"]
    reaches = [(length - 1) * stride for length, stride in zip(x.shape, x.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    span = np.empty(sum(map(abs, reaches)) + x.dtype.itemsize, np.uint8)
    queue = x.queue or cl.CommandQueue(x.context)
    cl.enqueue_copy(queue, span, x.base_data, src_offset=x.offset - before, wait_for=x.events)
    return np.ndarray(x.shape, x.dtype, span, before, x.strides)
