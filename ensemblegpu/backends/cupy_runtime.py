"""The runtime that CUDA and ROCm share. Work is queued on the calling thread's current stream."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from .. import ir
from ..codegen.c_family import Source
from ..codegen.dialects import THREADS_PER_BLOCK, Dialect
from ..errors import BackendError
from ..support.device_arrays import DLPACK_GPUS, as_cupy, is_device_array, is_opencl_array, to_numpy
from .accelerator import Accelerator, Launcher, Texture
from .base import Device, fork_error
from .cache import cached
from .pinned import PinnedPool
from .waiting import interruptibly

# The runtime's and the driver's error codes, in CUDA and HIP alike.
_OUT_OF_MEMORY, _NOT_INITIALIZED = 2, 3


def find_devices(backend: str) -> list[Device]:
    try:
        import cupy
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        reason = "CuPy is not installed" if missing else f"CuPy fails to load ({_brief(error)})"
        raise BackendError(reason) from error
    api = cupy.cuda.runtime
    if api.is_hip != (backend == "rocm"):
        raise BackendError(f"the installed CuPy is built for {'ROCm' if api.is_hip else 'CUDA'}")
    try:
        found = [api.getDeviceProperties(index) for index in range(api.getDeviceCount())]
    except RuntimeError as error:
        if getattr(error, "status", None) == _NOT_INITIALIZED:
            raise fork_error(backend) from error
        raise BackendError(f"CuPy finds no GPU with a working driver ({_brief(error)})") from error
    return [
        Device(backend, index, each["name"].decode(), each["totalGlobalMem"], float64=True)
        for index, each in enumerate(found)
    ]


def compiler_fault(remedy: str) -> str | None:
    """Builds nothing, since that would take memory for a context on each GPU that is listed."""
    import cupy

    try:
        cupy.cuda.nvrtc.getVersion()
    except RuntimeError as error:
        return f"CuPy cannot load its compiler ({_brief(error)}). {remedy}"
    return None


def _brief(error: Exception) -> str:
    return " ".join(str(error).replace("=", "").split())[:300]


_pinned_pool = cache(PinnedPool)


class CuPyRuntime(Accelerator):
    # One batch computes, one uploads, one downloads, and one waits so that the device never does.
    queues = 4
    takes_slices = True

    def __init__(self, device: Device, dialect: Dialect, options: tuple[str, ...]) -> None:
        import cupy

        super().__init__()
        self.device = device
        self.dialect = dialect
        self._options = options
        self._cupy = cupy
        self._api = cupy.cuda.runtime
        self._pinned = _pinned_pool(self._api)
        self._idle_streams: list[Any] = []
        about = self._properties = self._api.getDeviceProperties(device.index)
        processors = about["multiProcessorCount"]
        self.has_textures = bool(dialect.textures)
        self.largest_allocation = device.memory
        self.full_load = processors * about["maxThreadsPerMultiProcessor"]
        # Of NVIDIA's chips since 2016, those for computing centres have a minor version of 0.
        fast_float64 = device.backend == "cuda" and about["minor"] == 0 and about["major"] < 12
        rate = processors * 1e11
        self.rates = {ir.F32: rate, ir.F64: rate / (2 if fast_float64 else 32)}

    @contextmanager
    def _current(self) -> Iterator[Any]:
        """Make this the current device, and yield its current stream."""
        cuda = self._cupy.cuda
        try:
            with cuda.Device(self.device.index):
                yield cuda.get_current_stream()
        except (self._api.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
            kind = MemoryError if error.status == _OUT_OF_MEMORY else BackendError
            raise kind(f"{self.device.name} has failed: {error}") from error

    def build(self, source: Source) -> Launcher:
        cuda = self._cupy.cuda
        version = cuda.nvrtc.getVersion()

        def compile() -> bytes:
            # `RawModule` would force subnormals to zero, and needs the toolkit's headers.
            try:
                with self._current():
                    return cuda.compiler.compile_using_nvrtc(source.text, self._options)[0]
            except cuda.compiler.CompileException as error:
                message = f"the kernel does not compile for {self.device.name}: {error}"
                raise BackendError(message) from error

        target = [self._properties.get(key) for key in ("name", "major", "minor", "gcnArchName")]
        key = [self.device.backend, str(version), str(target), *self._options, source.text]
        with self._current():
            module = cuda.Module()
            module.load(cached(key, partial(interruptibly, compile)))
            function = module.get_function(source.entry)

        def launch(count: int, values: Sequence[Any], alone: bool) -> None:
            with self._current():
                blocks = math.ceil(count / THREADS_PER_BLOCK)
                function((blocks,), (THREADS_PER_BLOCK,), tuple(values))

        return launch

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        with self._current():
            return self._cupy.empty(shape, dtype)

    def empty_on_host(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        with self._current():
            return self._pinned.empty(shape, dtype)

    def adopt(self, array: Any, rows: range) -> Any:
        part = self._view(array)[rows.start : rows.stop]
        return part if self._owns(part) else to_numpy(part)

    def _view(self, array: Any) -> Any:
        """The array as CuPy's, if it is on a GPU that CuPy can reach."""
        if not is_device_array(array) or is_opencl_array(array):
            return array
        kind = array.__dlpack_device__()[0] if hasattr(array, "__dlpack_device__") else 2
        if DLPACK_GPUS[kind] != self.device.backend:
            return array
        with self._current():
            return as_cupy(self._cupy, array)

    def _owns(self, array: Any) -> bool:
        return isinstance(array, self._cupy.ndarray) and array.device.id == self.device.index

    def to_device(self, array: Any, dtype: np.dtype[Any]) -> Any:
        array = self._view(array)
        if self._owns(array):
            with self._current():
                return array.astype(dtype, order="C", copy=False)
        array = to_numpy(array)
        with self._current() as stream:
            staged = self._pinned.empty(array.shape, dtype)
            with np.errstate(over="ignore"):
                np.copyto(staged, array, casting="unsafe")
            uploaded = self._cupy.empty(array.shape, dtype)
            if staged.size:
                addresses = uploaded.data.ptr, staged.ctypes.data
                kind = self._api.memcpyHostToDevice
                self._api.memcpyAsync(*addresses, staged.nbytes, kind, stream.ptr)
                stream.synchronize()  # Only then can the staging memory be used again.
            return uploaded

    def fill(self, array: Any, value: float) -> None:
        # Where `memset` will do, CuPy need not compile a kernel. All ones is a NaN.
        pattern = {0xFF} if value != value else set(array.dtype.type(value).tobytes())
        with self._current() as stream:
            if len(pattern) > 1:
                array.fill(value)
            elif array.size:
                self._api.memsetAsync(array.data.ptr, pattern.pop(), array.nbytes, stream.ptr)

    def copy(self, array: Any, target: Any) -> None:
        if isinstance(target, np.ndarray):
            address, kind = target.ctypes.data, self._api.memcpyDeviceToHost
        else:
            address, kind = target.data.ptr, self._api.memcpyDeviceToDevice
        if array.size:
            with self._current() as stream:
                self._api.memcpyAsync(address, array.data.ptr, array.nbytes, kind, stream.ptr)

    def synchronize(self) -> None:
        with self._current() as stream:
            stream.synchronize()

    @contextmanager
    def own_queue(self) -> Iterator[None]:
        with self._current():
            try:
                stream = self._idle_streams.pop()  # CuPy pools freed memory by stream.
            except IndexError:
                stream = self._cupy.cuda.Stream(non_blocking=True)
            try:
                with stream:
                    yield
            finally:
                self._idle_streams.append(stream)

    def free_memory(self) -> int:
        with self._current():
            pool = self._cupy.get_default_memory_pool()
            free = self._api.memGetInfo()[0] + pool.free_bytes()
            limit = pool.get_limit()
            return min(free, limit - pool.used_bytes()) if limit else free

    def holds_texture(self, shape: tuple[int, ...]) -> bool:
        for length, side in zip(shape[::-1], ("Width", "Height", "Depth"), strict=False):
            attribute = getattr(self._api, f"cudaDevAttrMaxTexture{len(shape)}D{side}")
            if length > self._api.deviceGetAttribute(attribute, self.device.index):
                return False
        return True

    def make_texture(self, table: np.ndarray) -> Texture:
        api, texture = self._api, self._cupy.cuda.texture
        with self._current() as stream:
            channel = texture.ChannelFormatDescriptor(32, 0, 0, 0, api.cudaChannelFormatKindFloat)
            memory = texture.CUDAarray(channel, *table.shape[::-1])
            memory.copy_from(table, stream)
            stream.synchronize()
            resource = texture.ResourceDescriptor(api.cudaResourceTypeArray, cuArr=memory)
            sampling = texture.TextureDescriptor(
                addressModes=(api.cudaAddressModeClamp,) * table.ndim,
                filterMode=api.cudaFilterModeLinear,
                readMode=api.cudaReadModeElementType,
            )
            return Texture(texture.TextureObject(resource, sampling))
