"""The `cpu` backend: SIMD lanes through LLVM, on threads."""

from __future__ import annotations

import copy
import ctypes
import os
import platform
import struct
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .. import ir
from ..codegen.simd import Lanes, Target, bytes_per_lane, choose_lanes, print_module
from ..codegen.simd.support import FIRST_ARGUMENT
from ..ir import Op
from . import host
from .base import Device, Program, Runtime
from .cpu_jit import NativeCode, current_target
from .cpu_threads import Team, address

# That is some hundreds of states. Up to here, idle lanes cost less than compiling for fewer would.
_MOST_BYTES_OF_A_SMALL_MEMBER = 64 << 10
# A core's second level. A large model runs at the speed of the cache that holds its stages.
_CACHE_BYTES = 1 << 20


def _processor_name() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@cache
def _device() -> Device:
    return Device("cpu", 0, _processor_name(), host.total_memory(), float64=True)


def devices() -> list[Device]:
    return [_device()]


def open(device: Device) -> Runtime:
    return _Runtime(device)


def source(kernel: ir.Kernel) -> str:
    target = current_target()
    return print_module(kernel, target, _full_lanes(kernel, target)).text


def _full_lanes(kernel: ir.Kernel, target: Target) -> Lanes:
    registers = os.environ.get("ENSEMBLEGPU_CPU_REGISTERS")  # Of lanes, for tuning: 1, 2 or 4.
    return choose_lanes(kernel, target, int(registers) if registers else None)


class _Runtime(Runtime):
    uses_host_memory = True

    def __init__(self, device: Device) -> None:
        self.device = device

    def compile(self, kernel: ir.Kernel) -> Program:
        lanes = _full_lanes(kernel, current_target())
        if (size := bytes_per_lane(kernel)) > _MOST_BYTES_OF_A_SMALL_MEMBER:
            return _LargeProgram(kernel, lanes, size)
        return _Program(kernel, lanes)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        return np.empty(shape, dtype)

    def to_device(self, array: Any, dtype: np.dtype[Any]) -> np.ndarray:
        return np.asarray(array, dtype, order="C")

    def free_memory(self) -> int:
        return host.available_memory()


def _slot_format(leaf: ir.Node) -> str:
    if leaf.op is Op.BUFFER:
        return "Q"
    return "d" if leaf.type.is_float else "?7x" if leaf.type is ir.BOOL else "q"


class _LargeProgram(Program):
    """Has as many lanes as its members can fill and memory can hold, each form compiled on need."""

    is_ready = False

    def __init__(self, kernel: ir.Kernel, lanes: Lanes, member_bytes: int) -> None:
        self._kernel = kernel
        self._lanes = lanes
        self._member_bytes = member_bytes
        self._forms: dict[int, _Program] = {}

    def fitted(self, count: int | None, threads: int | None, reserved: int = 0) -> Program:
        threads, lanes = threads or len(host.allowed_cores()), self._lanes.count
        if self._lanes.target.has_half_width_units and lanes * self._member_bytes > _CACHE_BYTES:
            lanes //= 2
        if count is not None:
            threads = min(threads, max(count, 1))
            while lanes > 1 and lanes // 2 * threads >= count:
                lanes //= 2
        if lanes * threads * self._member_bytes > host.SURELY_FITS:
            room = self._members_that_fit(reserved)
            while lanes > 1 and lanes * threads > room:
                lanes //= 2
            threads = min(threads, room)
        if lanes not in self._forms:
            self._forms[lanes] = _Program(self._kernel, self._lanes.narrowed(lanes))
        form = copy.copy(self._forms[lanes])
        form.most_threads = threads
        return form

    def _members_that_fit(self, reserved: int) -> int:
        free = max(host.available_memory() - reserved, 0)
        if free < self._member_bytes:
            raise MemoryError(
                f"one member needs {host.describe(self._member_bytes)} to work in, and this "
                f"machine has {host.describe(free)} free beside the results. Free some memory, or "
                "make the member smaller: fewer states or sensitivities, an explicit method, which "
                'keeps no matrix, or dtype="float32"'
            )
        return free // self._member_bytes

    def run(
        self,
        count: int,
        arguments: Mapping[str, Any],
        *,
        threads: int | None = None,
        on_progress: Callable[[int], None] | None = None,
    ) -> None:
        self.fitted(count, threads).run(count, arguments, threads=threads, on_progress=on_progress)


class _Program(Program):
    most_threads = sys.maxsize

    def __init__(self, kernel: ir.Kernel, lanes: Lanes) -> None:
        module = print_module(kernel, lanes.target, lanes)
        leaves = module.leaves
        self._code = NativeCode(module.text, lanes.target)
        self._lanes, self._workspace = module.lanes, module.workspace
        self._names = [leaf.attr for leaf in leaves]
        self._buffers = [
            (i, leaf.type.dtype) for i, leaf in enumerate(leaves) if leaf.op is Op.BUFFER
        ]
        self._layout = struct.Struct(f"={8 * FIRST_ARGUMENT}x{''.join(map(_slot_format, leaves))}")
        self._launch_type = ctypes.c_int64 * (self._layout.size // 8)
        # Small chunks let threads end together though members differ in length. Members that do
        # not loop are alike, and stream through memory better in large ones.
        self._chunks_per_thread = 16 if kernel.running is None else 256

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
            if (
                not isinstance(array, np.ndarray)
                or array.dtype != dtype
                or not array.flags.c_contiguous
            ):
                raise TypeError(f"{self._names[slot]} must be a contiguous array of {dtype}")
            values[slot] = address(array)
        threads = 1 if count <= self._lanes else threads or len(host.allowed_cores())
        threads = min(threads, self.most_threads, -(-count // self._lanes) or 1)
        chunk = self._lanes * (count // (self._lanes * threads * self._chunks_per_thread) or 1)
        launch = self._launch_type.from_buffer_copy(self._layout.pack(*values))
        Team(self._code, launch, self._workspace, threads, on_progress).run(count, chunk)
