"""The `cpu` backend: SIMD lanes through LLVM, on threads."""

from __future__ import annotations

import ctypes
import os
import struct
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from .. import ir
from ..codegen.simd import Module, Target, print_module
from ..codegen.simd.memory import ALIGNMENT
from ..codegen.simd.support import Launch
from . import cpu_host
from .base import Device, Program, Runtime
from .cpu_jit import NativeCode, current_target
from .cpu_threads import Helper, pool, usable_cores

_SECONDS_PER_TICK = 0.05
_MOST_BEATS_PER_TICK = 1024
# A thread's share comes in about this many chunks, so that all threads end at about the same time.
_CHUNKS_PER_THREAD = 256
# In vector multiply-adds: the least work that repays waking a thread, and taking a chunk.
_WORTH_A_THREAD = 200_000
_WORTH_A_CHUNK = 10_000


@cache
def _device() -> Device:
    return Device("cpu", 0, cpu_host.name(), cpu_host.total_memory(), True)


def devices() -> list[Device]:
    return [_device()]


def open(device: Device) -> Runtime:
    return _Runtime(device)


def source(kernel: ir.Kernel) -> str:
    return _print(kernel, current_target()).text


def _print(kernel: ir.Kernel, target: Target) -> Module:
    registers = os.environ.get("ENSEMBLEGPU_CPU_REGISTERS")  # Of lanes, for tuning: 1, 2 or 4.
    return print_module(kernel, target, int(registers) if registers else None)


class _Runtime(Runtime):
    uses_host_memory = True

    def __init__(self, device: Device) -> None:
        self.device = device

    def compile(self, kernel: ir.Kernel) -> Program:
        return _Program(kernel, current_target())

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        return np.empty(shape, dtype)

    def to_device(self, array: Any, dtype: np.dtype[Any]) -> np.ndarray:
        return np.asarray(array, dtype, order="C")

    def to_host(self, array: np.ndarray, out: np.ndarray) -> None:
        np.copyto(out, array.reshape(out.shape))

    def free_memory(self) -> int:
        return min(self.device.memory, cpu_host.available_memory() or self.device.memory)


def _address(array: np.ndarray) -> int:
    # `PyArray_DATA`: the first field after the object's header. `array.ctypes` is far slower.
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def _slot_format(leaf: ir.Node) -> str:
    if leaf.op == "buffer":
        return "Q"
    return "d" if leaf.type.is_float else "?7x" if leaf.type is ir.BOOL else "q"


class _Program(Program):
    def __init__(self, kernel: ir.Kernel, target: Target) -> None:
        module = _print(kernel, target)
        self._code = NativeCode(module.text, target)
        self._lanes, self._workspace_bytes = module.lanes, module.workspace
        self._names = [leaf.attr for leaf in module.leaves]
        self._buffers = [
            (slot, leaf.type.dtype)
            for slot, leaf in enumerate(module.leaves)
            if leaf.op == "buffer"
        ]
        formats = "".join(map(_slot_format, module.leaves))
        self._layout = struct.Struct(f"={len(Launch)}q{formats}")
        self._launch_type = ctypes.c_int64 * (self._layout.size // 8)
        # In vectors of members. One whose cost is not known may well be worth a thread by itself.
        cost = module.cost or _WORTH_A_THREAD
        self._least_share = -(-_WORTH_A_THREAD // cost)
        self._least_chunk = -(-_WORTH_A_CHUNK // cost)

    def run(
        self,
        count: int,
        arguments: Mapping[str, Any],
        *,
        threads: int | None = None,
        on_progress: Callable[[int], None] | None = None,
    ) -> None:
        values = [arguments[name] for name in self._names]
        for slot, dtype in self._buffers:
            array = values[slot]
            if not (
                isinstance(array, np.ndarray) and array.dtype == dtype and array.flags.c_contiguous
            ):
                raise TypeError(f"{self._names[slot]} must be a contiguous array of {dtype}")
            values[slot] = _address(array)
        vectors = -(-count // self._lanes)
        shares = vectors // self._least_share
        threads = min(shares, threads or usable_cores()) if shares > 1 else 1
        chunk = self._lanes * max(self._least_chunk, vectors // (threads * _CHUNKS_PER_THREAD))

        launch = self._launch_type()
        tick = _Ticker(launch, on_progress)
        self._layout.pack_into(launch, 0, 0, 0, 0, count, chunk, id(tick), 1, *values)
        if threads > 1:
            self._run_with_helpers(launch, tick, threads - 1)
        else:
            self._code.lead(launch, self._new_workspace())

    def _new_workspace(self) -> Any:
        if not self._workspace_bytes:
            return None
        block = np.zeros(self._workspace_bytes + ALIGNMENT, np.uint8)
        return ctypes.byref(ctypes.c_char.from_buffer(block, -_address(block) % ALIGNMENT))

    def _run_with_helpers(self, launch: Any, tick: _Ticker, count: int) -> None:
        workspace = self._new_workspace()
        helpers = [
            Helper(partial(self._code.work, launch, self._new_workspace(), None))
            for _ in range(count)
        ]
        try:
            pool.offer(helpers)
            self._code.lead(launch, workspace)
            for helper in helpers:
                while not helper.dismiss(_SECONDS_PER_TICK):
                    tick()
        except BaseException:
            _cancel(launch, helpers)
            raise


def _cancel(launch: Any, helpers: list[Helper]) -> None:
    """Return only when no helper can write to the caller's arrays, whatever Ctrl-C does."""
    while True:
        try:
            launch[Launch.CANCELLED] = 1
            if all(helper.dismiss(_SECONDS_PER_TICK) for helper in helpers):
                return
        except KeyboardInterrupt:
            continue


class _Ticker:
    """Called from the kernel. Python handles pending signals on the way in."""

    __slots__ = ("_last", "_launch", "_on_progress")

    def __init__(self, launch: Any, on_progress: Callable[[int], None] | None) -> None:
        self._launch = launch
        self._on_progress = on_progress
        self._last = time.monotonic()

    def __call__(self) -> None:
        # A tick may have to wait for the GIL, so the heartbeats between ticks follow the clock.
        beats = self._launch[Launch.BEATS_PER_TICK]
        is_early = time.monotonic() - self._last < _SECONDS_PER_TICK
        beats = min(2 * beats, _MOST_BEATS_PER_TICK) if is_early else max(beats // 2, 1)
        self._launch[Launch.BEATS_PER_TICK] = beats
        if self._on_progress is not None:
            self._on_progress(self._launch[Launch.DONE])
        self._last = time.monotonic()
