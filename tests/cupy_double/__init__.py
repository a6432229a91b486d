"""A strict stand-in for CuPy, with two GPUs, that runs kernels as host C++.

It is as unforgiving as a GPU can be: new memory holds junk, queued work runs only when its stream
is waited for, host and device arrays do not mix, and every copy and launch is checked.
An array is worked on only while its device is current, and a kernel must keep within its arrays and
within a card's stack.
"""

from functools import cache
from types import ModuleType, SimpleNamespace

from . import arrays, kernels, machine
from .counts import counting
from .machine import new_contexts

__all__ = ["build", "counting", "new_contexts"]


@cache
def build(backend):
    """The module to put in `sys.modules["cupy"]`, for "cuda" or "rocm"."""
    api = machine.Api(is_hip=backend == "rocm")
    cupy = ModuleType("cupy")
    cupy.ndarray = arrays.ndarray
    cupy.empty = arrays.empty
    cupy.asarray = arrays.asarray
    cupy.asnumpy = arrays.asnumpy
    cupy.from_dlpack = arrays.from_dlpack
    cupy.RawKernel = kernels.RawKernel
    cupy.get_default_memory_pool = machine.get_default_memory_pool
    cupy.__getattr__ = arrays.numpy_function
    cupy.cuda = SimpleNamespace(
        Device=machine.Device,
        Stream=machine.Stream,
        get_current_stream=machine.get_current_stream,
        Module=kernels.Module,
        runtime=api,
        driver=SimpleNamespace(CUDADriverError=machine.CUDADriverError),
        memory=SimpleNamespace(OutOfMemoryError=machine.OutOfMemoryError),
        nvrtc=SimpleNamespace(getVersion=kernels.getVersion),
        compiler=SimpleNamespace(
            compile_using_nvrtc=kernels.compile_using_nvrtc,
            CompileException=kernels.CompileException,
        ),
        texture=SimpleNamespace(
            ChannelFormatDescriptor=kernels.ChannelFormatDescriptor,
            CUDAarray=kernels.CUDAarray,
            ResourceDescriptor=kernels.ResourceDescriptor,
            TextureDescriptor=kernels.TextureDescriptor,
            TextureObject=kernels.TextureObject,
        ),
    )
    return cupy
