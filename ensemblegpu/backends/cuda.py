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
_OLDEST_IN_CUDA_13 = (7, 5)


def devices() -> list[Device]:
    return find_devices("cuda")


def fault(device: Device) -> str | None:
    if found := compiler_fault(f"To install the toolkit: {install_command('cuda13')}, or [cuda12]"):
        return found
    import cupy

    about = cupy.cuda.runtime.getDeviceProperties(device.index)
    capability, version = (about["major"], about["minor"]), cupy.cuda.nvrtc.getVersion()[0]
    if version < 13 or capability >= _OLDEST_IN_CUDA_13:
        return None
    return (
        f"CUDA {version} does not compile for sm_{about['major']}{about['minor']}. Uninstall "
        f"cupy-cuda{version}x, and use CUDA 12: {install_command('cuda12')}"
    )


def open(device: Device) -> Runtime:
    return CuPyRuntime(device, CUDA, OPTIONS)


def source(kernel: ir.Kernel) -> str:
    return translate(kernel, CUDA).text
