"""Devices, their memory and their streams."""

import ctypes
import itertools
import sys
import threading
import weakref

import numpy as np

DEVICES = 2
MEMORY = 4 << 30
TEXTURE_LIMITS = (131072,), (131072, 65536), (16384, 16384, 16384)

_thread = threading.local()
_lock = threading.RLock()
_allocations = weakref.WeakSet()
_streams = weakref.WeakValueDictionary()
_stream_handles = itertools.count(16)
_registered = {}


def is_hip():
    return sys.modules["cupy"].cuda.runtime.is_hip


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"error {status}")
        self.status = status


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"error {status}")
        self.status = status


class OutOfMemoryError(MemoryError):
    pass


def current_device():
    return getattr(_thread, "device", 0)


class Device:
    def __init__(self, device=None):
        self.id = current_device() if device is None else device

    def __enter__(self):
        if not 0 <= self.id < DEVICES:
            raise CUDARuntimeError(101)
        self._previous, _thread.device = current_device(), self.id
        return self

    def __exit__(self, *args):
        _thread.device = self._previous

    def use(self):
        self.__enter__()


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self.ptr = 0 if null else next(_stream_handles)
        self.device_id = -1 if null else current_device()
        self._queued = []
        self._running = threading.RLock()
        _streams[self.ptr] = self

    def __enter__(self):
        assert self.device_id in (-1, current_device()), "the stream is another device's"
        vars(_thread).setdefault("streams", []).append(self)
        return self

    def __exit__(self, *args):
        _thread.streams.pop()

    def synchronize(self):
        with self._running:
            while self._queued:
                self._queued.pop(0)()

    def _enqueue(self, work):
        self._queued.append(work)


_null_streams = [Stream(null=True) for _ in range(DEVICES)]


def get_current_stream(device_id=-1):
    device = current_device() if device_id == -1 else device_id
    entered = [each for each in getattr(_thread, "streams", ()) if each.device_id == device]
    return entered[-1] if entered else _null_streams[device]


def _stream_at(pointer):
    stream = _streams[pointer] if pointer else _null_streams[current_device()]
    assert not pointer or stream.device_id == current_device(), "the stream is another device's"
    return stream


class Allocation:
    """A block of the current device's memory."""

    def __init__(self, size):
        pool = get_default_memory_pool()
        with _lock:
            if pool.used_bytes() + size > (pool.get_limit() or MEMORY):
                raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
            self.device = current_device()
            self.bytes = np.full(size, 0x7B, np.uint8)
            _allocations.add(self)


def _allocation_at(address, size):
    with _lock:
        for each in list(_allocations):
            offset = address - each.bytes.ctypes.data
            if 0 <= offset < each.bytes.size:
                assert offset + size <= each.bytes.size, "the access overruns its allocation"
                assert each.device == current_device(), "the memory is another device's"
                return each
    return None


def _is_pinned(address):
    return any(0 <= address - start < size for start, size in list(_registered.items()))


class MemoryPool:
    """Keeps no free blocks. The limit and the counts are the current device's."""

    def __init__(self):
        self._limits = [0] * DEVICES

    def used_bytes(self):
        with _lock:
            mine = [each for each in list(_allocations) if each.device == current_device()]
        return sum(each.bytes.size for each in mine)

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass

    def get_limit(self):
        return self._limits[current_device()]

    def set_limit(self, size=None, fraction=None):
        self._limits[current_device()] = int(MEMORY * fraction) if size is None else size


_pool = MemoryPool()


def get_default_memory_pool():
    return _pool


class Api:
    """`cupy.cuda.runtime`."""

    CUDARuntimeError = CUDARuntimeError
    memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice = 1, 2, 3
    cudaChannelFormatKindFloat = 2
    cudaResourceTypeArray = 0
    cudaAddressModeClamp = 1
    cudaFilterModeLinear = 1
    cudaReadModeElementType = 0
    cudaDevAttrMaxTexture1DWidth = 21
    cudaDevAttrMaxTexture2DWidth = 22
    cudaDevAttrMaxTexture2DHeight = 23
    cudaDevAttrMaxTexture3DWidth = 24
    cudaDevAttrMaxTexture3DHeight = 25
    cudaDevAttrMaxTexture3DDepth = 26

    def __init__(self, is_hip):
        self.is_hip = is_hip

    def getDeviceCount(self):
        return DEVICES

    def getDeviceProperties(self, device):
        return {
            "name": f"Simulated {'AMD' if self.is_hip else 'NVIDIA'} GPU {'AB'[device]}".encode(),
            "totalGlobalMem": MEMORY,
            "multiProcessorCount": 4,
            "maxThreadsPerMultiProcessor": 2048,
            "major": 9,
            "minor": 0,
        } | ({"gcnArchName": b"gfx90a"} if self.is_hip else {})

    def deviceGetAttribute(self, attrib, device):
        return sum(TEXTURE_LIMITS, ())[attrib - self.cudaDevAttrMaxTexture1DWidth]

    def memGetInfo(self):
        return MEMORY - _pool.used_bytes(), MEMORY

    def hostRegister(self, ptr, size, flags):
        if _is_pinned(ptr) or _is_pinned(ptr + size - 1):
            raise CUDARuntimeError(712)
        _registered[ptr] = size

    def hostUnregister(self, ptr):
        del _registered[ptr]

    def memsetAsync(self, ptr, value, size, stream):
        target = _allocation_at(ptr, size)
        assert target is not None and 0 <= value < 256
        _stream_at(stream)._enqueue(lambda keep=target: ctypes.memset(ptr, value, size))

    def memcpyAsync(self, dst, src, size, kind, stream):
        ends = _allocation_at(src, size), _allocation_at(dst, size)
        on_device = {1: (False, True), 2: (True, False), 3: (True, True)}[kind]
        assert tuple(end is not None for end in ends) == on_device, "the wrong kind of copy"
        if kind == self.memcpyHostToDevice and not _is_pinned(src):
            src = ctypes.string_at(src, size)  # Pageable memory is read before the call returns.
        _stream_at(stream)._enqueue(lambda keep=ends: ctypes.memmove(dst, src, size))
        if kind == self.memcpyDeviceToHost and not _is_pinned(dst):
            _stream_at(stream).synchronize()
