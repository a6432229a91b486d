"""The runtime that CUDA and ROCm share. Work is queued on the calling thread's current stream."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any, TypeVar

import numpy as np

from .. import ir
from ..codegen.c_family import Source
from ..codegen.dialects import THREADS_PER_BLOCK, Dialect
from ..errors import BackendError
from ..support.device_arrays import (
    DLPACK_GPUS,
    as_cupy,
    is_device_array,
    is_opencl_array,
    to_numpy,
    within,
)
from .accelerator import Accelerator, Launcher, Texture
from .base import Device, fork_error
from .cache import cached
from .pinned import PinnedPool
from .transfers import Transfers
from .waiting import interruptibly

# The runtime's and the driver's error codes, in CUDA and HIP alike.
_OUT_OF_MEMORY, _NOT_INITIALIZED = 2, 3
# Beside another library on the card, CuPy's pool keeps at most this share of it between runs.
_MOST_IDLE = 1 / 32

T = TypeVar("T")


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
        self.pinned = _pinned_pool(self._api)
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

    def here(self, function: Callable[..., T], *args: Any) -> T:
        """Call a function with this device current."""
        try:
            return within(self.device.index, function, *args)
        except (self._api.CUDARuntimeError, self._cupy.cuda.driver.CUDADriverError) as error:
            kind = MemoryError if error.status == _OUT_OF_MEMORY else BackendError
            raise kind(f"{self.device.name} has failed: {error}") from error

    @property
    def _stream(self) -> Any:
        return self._cupy.cuda.get_current_stream(self.device.index)

    def build(self, source: Source) -> Launcher:
        cuda = self._cupy.cuda
        version = cuda.nvrtc.getVersion()

        def compile() -> bytes:
            # `RawModule` would force subnormals to zero, and needs the toolkit's headers.
            try:
                return self.here(cuda.compiler.compile_using_nvrtc, source.text, self._options)[0]
            except cuda.compiler.CompileException as error:
                message = f"the kernel does not compile for {self.device.name}: {error}"
                raise BackendError(message) from error

        def load(binary: bytes) -> Any:
            module = cuda.Module()
            module.load(binary)
            return module.get_function(source.entry)

        target = [self._properties.get(key) for key in ("name", "major", "minor", "gcnArchName")]
        key = [self.device.backend, str(version), str(target), *self._options, source.text]
        function = self.here(load, cached(key, partial(interruptibly, compile)))

        def launch(count: int, values: Sequence[Any], alone: bool) -> None:
            blocks = math.ceil(count / THREADS_PER_BLOCK)
            self.here(function, (blocks,), (THREADS_PER_BLOCK,), tuple(values))

        return launch

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        try:
            return self.here(self._cupy.empty, shape, dtype)
        except MemoryError:
            if not self._idle_in_torch():
                raise
        self.here(sys.modules["torch"].cuda.empty_cache)
        return self.here(self._cupy.empty, shape, dtype)

    def _idle_in_torch(self) -> int:
        """The bytes of this device that PyTorch keeps for later."""
        gpus, index = getattr(sys.modules.get("torch"), "cuda", None), self.device.index
        if gpus is None or not gpus.is_initialized():
            return 0
        return int(gpus.memory_reserved(index) - gpus.memory_allocated(index))

    def share_memory(self) -> None:
        def trim() -> None:
            pool = self._cupy.get_default_memory_pool()
            if pool.free_bytes() > min(_MOST_IDLE * self.device.memory, self._api.memGetInfo()[0]):
                pool.free_all_blocks()

        if "torch" in sys.modules or "jax" in sys.modules:
            self.here(trim)

    def empty_on_host(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        return self.here(self.pinned.empty, shape, dtype)

    def adopt(self, array: Any, rows: range) -> Any:
        part = self.view(array)[rows.start : rows.stop]
        return part if self.owns(part) else to_numpy(part)

    def view(self, array: Any) -> Any:
        """The array as CuPy's, if it is on a GPU that CuPy can reach."""
        if not is_device_array(array) or is_opencl_array(array):
            return array
        kind = array.__dlpack_device__()[0] if hasattr(array, "__dlpack_device__") else 2
        if DLPACK_GPUS[kind] != self.device.backend:
            return array
        return self.here(as_cupy, self._cupy, array)

    def owns(self, array: Any) -> bool:
        return isinstance(array, self._cupy.ndarray) and array.device.id == self.device.index

    def transfers(self) -> Transfers:
        return _Transfers(self)

    def fill(self, array: Any, value: float) -> None:
        # Where `memset` will do, CuPy need not compile a kernel. All ones is a NaN.
        pattern = {0xFF} if value != value else set(array.dtype.type(value).tobytes())
        if len(pattern) > 1:
            self.here(array.fill, value)
        elif array.size:
            where = array.data.ptr, pattern.pop(), array.nbytes, self._stream.ptr
            self.here(self._api.memsetAsync, *where)

    def copy(self, array: Any, target: Any) -> None:
        self.copy_bytes(target.data.ptr, array.data.ptr, array.nbytes, "DeviceToDevice")

    def copy_bytes(self, target: int, source: int, count: int, way: str) -> None:
        if count:
            kind = getattr(self._api, f"memcpy{way}")
            self.here(self._api.memcpyAsync, target, source, count, kind, self._stream.ptr)

    def synchronize(self) -> None:
        self.here(self._stream.synchronize)

    @contextmanager
    def own_queue(self) -> Iterator[None]:
        """The thread stays on this device: to set its old one would open a context there."""
        self._cupy.cuda.Device(self.device.index).use()
        try:
            stream = self._idle_streams.pop()  # CuPy pools freed memory by stream.
        except IndexError:
            stream = self.here(partial(self._cupy.cuda.Stream, non_blocking=True))
        try:
            with stream:
                yield
        finally:
            self._idle_streams.append(stream)

    def free_memory(self) -> int:
        def count() -> int:
            pool = self._cupy.get_default_memory_pool()
            free = self._api.memGetInfo()[0] + pool.free_bytes() + self._idle_in_torch()
            limit = pool.get_limit()
            return int(min(free, limit - pool.used_bytes()) if limit else free)

        return self.here(count)

    def holds_texture(self, shape: tuple[int, ...]) -> bool:
        for length, side in zip(shape[::-1], ("Width", "Height", "Depth"), strict=False):
            attribute = getattr(self._api, f"cudaDevAttrMaxTexture{len(shape)}D{side}")
            if length > self._api.deviceGetAttribute(attribute, self.device.index):
                return False
        return True

    def make_texture(self, table: np.ndarray) -> Texture:
        api, texture = self._api, self._cupy.cuda.texture

        def make() -> Texture:
            channel = texture.ChannelFormatDescriptor(32, 0, 0, 0, api.cudaChannelFormatKindFloat)
            memory = texture.CUDAarray(channel, *table.shape[::-1])
            memory.copy_from(table, self._stream)
            self._stream.synchronize()
            resource = texture.ResourceDescriptor(api.cudaResourceTypeArray, cuArr=memory)
            sampling = texture.TextureDescriptor(
                addressModes=(api.cudaAddressModeClamp,) * table.ndim,
                filterMode=api.cudaFilterModeLinear,
                readMode=api.cudaReadModeElementType,
            )
            return Texture(texture.TextureObject(resource, sampling))

        return self.here(make)


class _Transfers(Transfers):
    """What is not in pinned memory passes through one block that is, a part at a time.

    The driver would otherwise stage it too, but in a call that blocks.
    """

    def __init__(self, runtime: CuPyRuntime) -> None:
        super().__init__()
        self._runtime, self._used = runtime, 0
        # For each part on its way to the host: its place in the block, and where it belongs.
        self._arriving: list[tuple[np.ndarray, np.ndarray]] = []

    @cached_property
    def _block(self) -> np.ndarray:
        return self._runtime.here(self._runtime.pinned.staging)

    def upload(self, array: Any, dtype: np.dtype[Any]) -> Any:
        runtime = self._runtime
        if runtime.owns(array := runtime.view(array)):
            return runtime.here(partial(array.astype, dtype, order="C", copy=False))
        array = to_numpy(array)
        uploaded, items = runtime.empty(array.shape, dtype), array.reshape(-1)
        for first, staged in self._parts(items.size, dtype):
            with np.errstate(over="ignore"):
                np.copyto(staged, items[first : first + staged.size], casting="unsafe")
            target = uploaded.data.ptr + first * dtype.itemsize
            runtime.copy_bytes(target, staged.ctypes.data, staged.nbytes, "HostToDevice")
        return uploaded

    def download(self, array: Any, target: np.ndarray) -> None:
        runtime, self.is_busy = self._runtime, True
        if runtime.pinned.holds(target):
            runtime.copy_bytes(target.ctypes.data, array.data.ptr, array.nbytes, "DeviceToHost")
            return
        for first, staged in self._parts(target.size, target.dtype):
            source = array.data.ptr + first * target.itemsize
            runtime.copy_bytes(staged.ctypes.data, source, staged.nbytes, "DeviceToHost")
            self._arriving.append((staged, target.reshape(-1)[first : first + staged.size]))

    def _parts(self, count: int, dtype: np.dtype[Any]) -> Iterator[tuple[int, np.ndarray]]:
        """The number of each part's first item, and room for it in the block."""
        first = 0
        while first < count:
            if self._used + dtype.itemsize > len(self._block):
                self.wait()
            size = min(count - first, (len(self._block) - self._used) // dtype.itemsize)
            staged = self._block[self._used :][: size * dtype.itemsize].view(dtype)
            self._used, self.is_busy = self._used + staged.nbytes + -staged.nbytes % 64, True
            yield first, staged
            first += size

    def wait(self) -> None:
        self._runtime.synchronize()
        for staged, target in self._arriving:
            np.copyto(target, staged)
        self._arriving, self._used, self.is_busy = [], 0, False
