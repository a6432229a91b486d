"""Any OpenCL 1.2 device, through PyOpenCL."""

from __future__ import annotations

import ctypes
import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import numpy as np

from .. import ir
from ..codegen.c_family import Source, translate
from ..codegen.dialects import OPENCL
from ..errors import BackendError
from ..support.device_arrays import is_opencl_array, to_numpy
from . import host
from .accelerator import Accelerator, Launcher, Texture
from .base import Device, Runtime
from .cache import cached
from .transfers import Transfers
from .waiting import interruptibly

# Mesa's LP_MAX_TGSI_LOOP_ITERATIONS: after so many passes in all, llvmpipe leaves every loop.
_LLVMPIPE_LOOP_LIMIT = 65_535
_TRIVIAL_KERNEL = "__kernel void trivial(__global float* x) { x[get_global_id(0)] = 1.0f; }"


@cache
def _handles() -> list[Any]:
    try:
        import pyopencl as cl
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "pyopencl"
        reason = "PyOpenCL is not installed" if missing else f"PyOpenCL fails to load ({error})"
        raise BackendError(reason) from error
    found = []
    with suppress(cl.Error):  # Finding no platform is an error, as is a platform with no device.
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += [d for d in platform.get_devices() if d.available and d.compiler_available]
    if not found:
        raise BackendError(
            "no OpenCL driver offers a device (install your GPU's driver, or PoCL for a CPU)"
        )
    return found


def devices() -> list[Device]:
    return [
        Device("opencl", i, d.name.strip(), d.global_mem_size, "cl_khr_fp64" in d.extensions)
        for i, d in enumerate(_handles())
    ]


def is_gpu(device: Device) -> bool:
    import pyopencl as cl

    handle = _handles()[device.index]
    kind = handle.type & (cl.device_type.GPU | cl.device_type.CPU)  # A simulator claims both.
    return kind == cl.device_type.GPU and "llvmpipe" not in handle.name


def fault(device: Device) -> str | None:
    """Why a trivial kernel does not build, as with a PoCL that is older than the processor."""
    import pyopencl as cl

    try:
        context = cl.Context([_handles()[device.index]])
        cl.Kernel(_built(cl.Program(context, _TRIVIAL_KERNEL), []), "trivial")
    except cl.Error as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        return next((line for line in lines if "error:" in line), lines[0]).strip()
    return None


def _built(program: Any, options: list[str]) -> Any:
    import pyopencl as cl

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)  # Some drivers always chat.
        return interruptibly(partial(program.build, options, cache_dir=False))


def _binary(program: Any) -> bytes:
    import pyopencl as cl

    # PoCL generates code when asked for its size, and PyOpenCL would ask while holding the GIL.
    with suppress(OSError, AttributeError):
        ask, size = ctypes.CDLL(cl._cl.__file__).clGetProgramInfo, ctypes.c_size_t()
        handle, room = ctypes.c_void_p(program.int_ptr), ctypes.c_size_t(ctypes.sizeof(size))
        ask(handle, cl.program_info.BINARY_SIZES, room, ctypes.byref(size), None)
    return bytes(program.binaries[0])


def open(device: Device) -> Runtime:
    return OpenCLRuntime(device)


def source(kernel: ir.Kernel) -> str:
    return translate(kernel, OPENCL).text


class OpenCLRuntime(Accelerator):
    dialect = OPENCL

    def __init__(self, device: Device) -> None:
        import pyopencl
        import pyopencl.array

        super().__init__()
        self.device = device
        self._cl: Any = pyopencl
        cl = self._cl
        handle = self._handle = _handles()[device.index]
        self._is_gpu = is_gpu(device)
        self._local = threading.local()
        with self._checked():
            self._context = cl.Context([handle])
            self._main_queue = cl.CommandQueue(self._context)
            self._format = cl.ImageFormat(cl.channel_order.R, cl.channel_type.FLOAT)
            self.has_textures = bool(handle.image_support) and all(
                self._format
                in cl.get_supported_image_formats(self._context, cl.mem_flags.READ_ONLY, kind)
                for kind in self._image_kinds
            )
        units = handle.max_compute_units
        self.largest_allocation = handle.max_mem_alloc_size
        self.queues = 3 if self._is_gpu else 1
        self.full_load = max(units * 2048, 1 << 15)
        # Vendors count units differently: this suits the smallest, and measurement corrects it.
        rate = units * (1.6e10 if self._is_gpu else 5e8)
        self.rates = {ir.F32: rate, ir.F64: rate / (8 if self._is_gpu else 1)}
        if "llvmpipe" in handle.name:
            self.loop_limit = _LLVMPIPE_LOOP_LIMIT
        # No -cl-std: OpenCL C 1.2 is the default, and PoCL 7 has no `read_imagef` if it is named.
        self._options: list[str] = []
        if handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")

    @property
    def _image_kinds(self) -> tuple[int, int, int]:
        kinds = self._cl.mem_object_type
        return kinds.IMAGE1D, kinds.IMAGE2D, kinds.IMAGE3D

    @property
    def _queue(self) -> Any:
        return getattr(self._local, "queue", self._main_queue)

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except self._cl.Error as error:
            status = self._cl.status_code
            no_room = error.code in (
                status.MEM_OBJECT_ALLOCATION_FAILURE,
                status.OUT_OF_RESOURCES,
                status.OUT_OF_HOST_MEMORY,
                status.INVALID_BUFFER_SIZE,
            )
            kind = MemoryError if no_room else BackendError
            raise kind(f"{self.device.name} has failed: {error}") from error

    def build(self, source: Source) -> Launcher:
        cl, handle = self._cl, self._handle
        with self._checked():
            kernel = cl.Kernel(self._program(source.text), source.entry)
            allowed = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, handle)
        group = min(64 if self._is_gpu else 16, allowed)
        lock = threading.Lock()  # Arguments are set on the kernel, which all threads share.
        launched: set[int] = set()

        def launch(count: int, values: Sequence[Any], alone: bool) -> None:
            size = 1 if alone else group
            with self._checked(), lock:
                for i, value in enumerate(values):
                    kernel.set_arg(i, value.base_data if is_opencl_array(value) else value)
                threads = math.ceil(count / size) * size
                event = cl.enqueue_nd_range_kernel(self._queue, kernel, (threads,), (size,))
            if size not in launched:  # A driver may compile once it knows the size of a group.
                launched.add(size)
                with self._checked():
                    interruptibly(event.wait)

        return launch

    def _program(self, text: str) -> Any:
        cl, handle = self._cl, self._handle
        fresh = []

        def built(*contents: Any) -> Any:
            return _built(cl.Program(self._context, *contents), self._options)

        def compile() -> bytes:
            fresh.append(built(text))
            return interruptibly(partial(_binary, fresh[0]))

        driver = [handle.platform.version, handle.name, handle.version, handle.driver_version]
        binary = cached(["opencl", *driver, *self._options, text], compile)
        if fresh:
            return fresh[0]
        try:
            return built([handle], [binary])
        except cl.Error:  # A driver may change, and refuse its old binaries, under one version.
            return built(text)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        with self._checked():
            return self._cl.array.empty(self._main_queue, shape, dtype)

    def adopt(self, array: Any, rows: range) -> Any:
        part = array[rows.start : rows.stop]
        return part if self.can_read(part) else to_numpy(part)

    def can_read(self, array: Any) -> bool:
        """Whether kernels here can read the array's memory, once this has waited for it."""
        if not is_opencl_array(array) or array.context != self._context:
            return False
        array.finish()
        if array.queue is not None:
            array.queue.finish()
        return array.flags.c_contiguous

    def transfers(self) -> Transfers:
        return _Transfers(self)

    def fill(self, array: Any, value: float) -> None:
        if array.size:
            with self._checked():
                self._cl.enqueue_fill_buffer(
                    self._queue,
                    array.base_data,
                    array.dtype.type(value),
                    array.offset,
                    array.nbytes,
                )

    def copy(self, array: Any, target: Any) -> None:
        if array.size:
            where = {"src_offset": array.offset, "dst_offset": target.offset}
            with self._checked():
                ends = target.base_data, array.base_data
                self._cl.enqueue_copy(self._queue, *ends, byte_count=array.nbytes, **where)

    def copy_across(self, target: Any, source: Any, **where: int) -> Any:
        """Queue a copy to or from the host. Its event keeps the array, and waits if dropped."""
        with self._checked():
            return self._cl.enqueue_copy(self._queue, target, source, is_blocking=False, **where)

    def synchronize(self) -> None:
        with self._checked():
            self._queue.finish()

    @contextmanager
    def own_queue(self) -> Iterator[None]:
        with self._checked():
            self._local.queue = self._cl.CommandQueue(self._context)
        try:
            yield
        finally:
            del self._local.queue

    def free_memory(self) -> int:
        # OpenCL does not tell. If others hold much of it, allocations fail and batches shrink.
        if self._is_gpu:
            return self.device.memory
        return min(self.device.memory, host.available_memory() // 2)

    def holds_texture(self, shape: tuple[int, ...]) -> bool:
        handle = self._handle
        limits = (handle.image2d_max_width, handle.image2d_max_height, 1)
        if len(shape) == 3:
            limits = (handle.image3d_max_width, handle.image3d_max_height, handle.image3d_max_depth)
        return all(length <= most for length, most in zip(shape[::-1], limits, strict=False))

    def make_texture(self, table: np.ndarray) -> Texture:
        cl = self._cl
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        with self._checked():
            return Texture(
                cl.create_image(
                    self._context, flags, self._format, table.shape[::-1], hostbuf=table
                )
            )


class _Transfers(Transfers):
    def __init__(self, runtime: OpenCLRuntime) -> None:
        super().__init__()
        self._runtime, self._events = runtime, list[Any]()

    def upload(self, array: Any, dtype: np.dtype[Any]) -> Any:
        runtime = self._runtime
        if runtime.can_read(array) and array.dtype == dtype:
            if array.offset == 0:
                return array
            moved = runtime.empty(array.shape, dtype)  # A kernel cannot be given an offset.
            runtime.copy(array, moved)
            return moved
        with np.errstate(over="ignore"):
            converted = np.asarray(to_numpy(array), dtype, order="C")
        uploaded = runtime.empty(converted.shape, dtype)
        if converted.size:
            self._copy(uploaded.base_data, converted)
        return uploaded

    def download(self, array: Any, target: np.ndarray) -> None:
        if array.size:
            self._copy(target, array.base_data, src_offset=array.offset)

    def _copy(self, target: Any, source: Any, **where: int) -> None:
        self.is_busy = True
        self._events.append(self._runtime.copy_across(target, source, **where))

    def wait(self) -> None:
        self._runtime.synchronize()
        self._events.clear()
        self.is_busy = False
