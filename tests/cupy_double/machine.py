"""Devices, their memory and their streams."""

import ctypes
import itertools
import sys
import threading
import weakref
from contextlib import contextmanager

import numpy as np

from . import counts

DEVICES = 2
MEMORY = 4 << 30
PROCESSORS, THREADS_PER_PROCESSOR = 4, 2048
TEXTURE_LIMITS = (131072,), (131072, 65536), (16384, 16384, 16384)

_ALIGNMENT = 256
_GUARD = b"\xa5" * 1024

_thread = threading.local()
_lock = threading.RLock()
_allocations = weakref.WeakSet()
_streams = weakref.WeakValueDictionary()
_stream_handles = itertools.count(16)
_registered = {}
_contexts = set()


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


def open_context():
    """Nearly every call opens one on the current device. It takes hundreds of megabytes there."""
    _contexts.add(device := current_device())
    return device


def set_device(device):
    if not 0 <= device < DEVICES:
        raise CUDARuntimeError(101)
    _thread.device = device
    _contexts.add(device)


def _use_any_context(name):
    """For calls that concern no device in particular, and yet need a context."""
    is_stray = not hasattr(_thread, "device") and _contexts and current_device() not in _contexts
    assert not is_stray, f"{name} on a thread with no device set would open a context on GPU 0"
    open_context()


@contextmanager
def new_contexts():
    """Yields the set of devices that get a context, as if the process had only now begun."""
    before, device = set(_contexts), vars(_thread).pop("device", None)
    opened = set()
    _contexts.clear()
    try:
        yield opened
    finally:
        opened |= _contexts
        _contexts.update(before)
        if device is not None:
            _thread.device = device


class Device:
    def __init__(self, device=None):
        self.id = current_device() if device is None else device

    def __enter__(self):
        previous = current_device()
        set_device(self.id)
        vars(_thread).setdefault("devices", []).append(previous)
        return self

    def __exit__(self, *args):
        set_device(_thread.devices.pop())

    def use(self):
        set_device(self.id)
        return self

    def synchronize(self):
        counts.note("synchronize")
        with self:
            streams = [each for each in list(_streams.values()) if each.device_id == self.id]
            for stream in (_null_streams[self.id], *streams):
                stream._catch_up()


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self.ptr = 0 if null else next(_stream_handles)
        self.device_id = -1 if null else open_context()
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
        counts.note("synchronize")
        if not self.ptr:
            open_context()
        self._catch_up()

    def _catch_up(self):
        """Do the queued work. The double needs that at times when a GPU's host would not wait."""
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
    stream = _streams[pointer] if pointer else _null_streams[open_context()]
    assert not pointer or stream.device_id == current_device(), "the stream is another device's"
    return stream


class Allocation:
    """A block of the current device's memory, between two guard zones."""

    def __init__(self, size):
        pool = get_default_memory_pool()
        with _lock:
            if pool.used_bytes() + size > (pool.get_limit() or MEMORY):
                raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
            self.device = open_context()
            whole = np.full(size + 2 * len(_GUARD) + _ALIGNMENT, 0x7B, np.uint8)
            start = len(_GUARD) + -whole.ctypes.data % _ALIGNMENT
            self.bytes = whole[start : start + size]
            self.address = whole.ctypes.data + start
            self._guards = {
                "before the start": whole.data[start - len(_GUARD) : start],
                "past the end": whole.data[start + size : start + size + len(_GUARD)],
            }
            for guard in self._guards.values():
                guard[:] = _GUARD
            _allocations.add(self)

    def check_guards(self, name):
        for where, guard in self._guards.items():
            if guard.tobytes() != _GUARD:
                guard[:] = _GUARD
                raise AssertionError(f"the kernel wrote {where} of {name}")


def _allocation_at(address, size):
    with _lock:
        for each in list(_allocations):
            offset = address - each.address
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

    def getDevice(self):
        return current_device()

    def setDevice(self, device):
        set_device(device)

    def getDeviceProperties(self, device):
        return {
            "name": f"Simulated {'AMD' if self.is_hip else 'NVIDIA'} GPU {'AB'[device]}".encode(),
            "totalGlobalMem": MEMORY,
            "multiProcessorCount": PROCESSORS,
            "maxThreadsPerMultiProcessor": THREADS_PER_PROCESSOR,
            "major": 9,
            "minor": 0,
        } | ({"gcnArchName": b"gfx90a"} if self.is_hip else {})

    def deviceGetAttribute(self, attrib, device):
        return sum(TEXTURE_LIMITS, ())[attrib - self.cudaDevAttrMaxTexture1DWidth]

    def memGetInfo(self):
        open_context()
        return MEMORY - _pool.used_bytes(), MEMORY

    def hostRegister(self, ptr, size, flags):
        _use_any_context("hostRegister")
        if _is_pinned(ptr) or _is_pinned(ptr + size - 1):
            raise CUDARuntimeError(712)
        _registered[ptr] = size

    def hostUnregister(self, ptr):
        _use_any_context("hostUnregister")
        del _registered[ptr]

    def memsetAsync(self, ptr, value, size, stream):
        target = _allocation_at(ptr, size)
        assert target is not None and 0 <= value < 256
        _stream_at(stream)._enqueue(lambda keep=target: ctypes.memset(ptr, value, size))

    def memcpyAsync(self, dst, src, size, kind, stream):
        ends = _allocation_at(src, size), _allocation_at(dst, size)
        on_device = {1: (False, True), 2: (True, False), 3: (True, True)}[kind]
        assert tuple(end is not None for end in ends) == on_device, "the wrong kind of copy"
        if kind == self.memcpyHostToDevice:
            counts.note(None if _is_pinned(src) else "pageable upload", uploaded_bytes=size)
            if not _is_pinned(src):
                src = ctypes.string_at(src, size)  # It is read before the call returns.
        _stream_at(stream)._enqueue(lambda keep=ends: ctypes.memmove(dst, src, size))
        if kind == self.memcpyDeviceToHost:
            counts.note(None if _is_pinned(dst) else "pageable download", downloaded_bytes=size)
            if not _is_pinned(dst):
                _stream_at(stream)._catch_up()
