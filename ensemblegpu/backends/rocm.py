"""AMD GPUs, through CuPy and hipRTC."""

from __future__ import annotations

from .. import ir
from ..codegen.c_family import translate
from ..codegen.dialects import HIP
from .base import Device, Runtime
from .cupy_runtime import CuPyRuntime, compiler_fault, find_devices

# The printer has fused all that may be fused. Subnormals, division and roots stay exact.
OPTIONS = ("-ffp-contract=off",)


def devices() -> list[Device]:
    return find_devices("rocm")


def fault(device: Device) -> str | None:
    return compiler_fault("Install ROCm, and set ROCM_HOME")


def open(device: Device) -> Runtime:
    return CuPyRuntime(device, HIP, OPTIONS)


def source(kernel: ir.Kernel) -> str:
    return translate(kernel, HIP).text
