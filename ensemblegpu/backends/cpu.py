"""The `cpu` backend: SIMD lanes through LLVM, on threads."""

from __future__ import annotations

import ctypes
import os
import platform
import struct
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .. import ir
from ..codegen.simd import Module, Target, print_module
from ..codegen.simd.support import FIRST_ARGUMENT
from ..ir import Op
from . import host
from .base import Device, Program, Runtime
from .cpu_jit import NativeCode, current_target
from .cpu_threads import Team, address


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

    def free_memory(self) -> int:
        return host.available_memory()


def _slot_format(leaf: ir.Node) -> str:
    if leaf.op is Op.BUFFER:
        return "Q"
    return "d" if leaf.type.is_float else "?7x" if leaf.type is ir.BOOL else "q"


class _Program(Program):
    def __init__(self, kernel: ir.Kernel, target: Target) -> None:
        module = _print(kernel, target)
        leaves = module.leaves
        self._code = NativeCode(module.text, target)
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
        chunk = self._lanes * (count // (self._lanes * threads * self._chunks_per_thread) or 1)
        launch = self._launch_type.from_buffer_copy(self._layout.pack(*values))
        Team(self._code, launch, self._workspace, threads, on_progress).run(count, chunk)
