"""NVIDIA GPUs, through CuPy and NVRTC."""

from __future__ import annotations

from .. import ir
from ..codegen.c_family import translate
from ..codegen.dialects import CUDA
from ..support.extras import install_command
from .base import Device, Runtime
from .cupy_runtime import CuPyRuntime, compiler_fault, find_devices

# The printer has fused all that may be fused. Subnormals, division and roots stay exact.
OPTIONS = ("--fmad=false",)


def devices() -> list[Device]:
    return find_devices("cuda")


def fault(device: Device) -> str | None:
    return compiler_fault(f"To install the toolkit: {install_command('cuda13')}, or [cuda12]")


def open(device: Device) -> Runtime:
    return CuPyRuntime(device, CUDA, OPTIONS)


def source(kernel: ir.Kernel) -> str:
    return translate(kernel, CUDA).text
