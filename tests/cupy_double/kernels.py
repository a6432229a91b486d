"""Compiling kernels with the host's C++ compiler, launching them, and textures."""

import ctypes
import hashlib
import os
import platform
import re
import subprocess
import tempfile
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np

from . import counts, lockstep, machine
from .arrays import ndarray

_SHIM = Path(__file__).with_name("shim.h")
_WARPS, _SITES = _SHIM.with_name("warps.cpp"), _SHIM.with_name("sites.h")
_WARPS_COMMAND = ["g++", "-O2", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-x", "c++", "-"]
_COMMAND = [
    *("g++", "-std=c++17", "-Og", "-pipe", "-shared", "-fPIC", "-nostdlib", "-fno-exceptions"),
    *("-fno-math-errno", "-ffp-contract=off", "-include", str(_SHIM), "-x", "c++", "-", "-lm"),
    *(["-march=native"] if platform.machine() == "x86_64" else []),
]
# The bytes of stack that a thread may have, on CUDA and on gfx90a; and those that it has anyway.
_MOST_STACK, _MOST_STACK_ON_HIP, _USUAL_STACK = 512 << 10, 128 << 10, 1 << 10
_MAGIC = b"simulated binary\n"
_ENTRY = re.compile(
    r'"C" __global__ void (?:__launch_bounds__\((\d+)(?:, \d+)?\) )?(\w+)\((.*?)\)', re.S
)
_DTYPES = {
    "float": "float32",
    "double": "float64",
    "int": "int32",
    "unsigned": "uint32",
    "long long": "int64",
    "signed char": "int8",
    "unsigned char": "bool",
}


class CompileException(Exception):
    pass


def getVersion():
    return 13, 0


def compile_using_nvrtc(source, options=(), arch=None):
    assert isinstance(options, tuple)
    if machine.is_hip() and "cudaTextureObject_t" in source:
        raise CompileException("unknown type name 'cudaTextureObject_t'")
    stack = _stack_bytes(_library(source))
    if machine.is_hip() and stack > _MOST_STACK_ON_HIP:
        raise CompileException(f"stack frame size ({stack}) exceeds limit ({_MOST_STACK_ON_HIP})")
    return _MAGIC + source.encode(), None


def _signature(source):
    """The most threads in a block, the entry's name, and each parameter's type and name."""
    threads, name, parameters = _ENTRY.search(source).groups()
    for meaning, alias in re.findall(r"^typedef (\w+) (\w+);", source, re.M):
        parameters = re.sub(rf"\b{alias}\b", meaning, parameters)
    parameters = parameters.replace("const ", "").replace(" __restrict__", "").replace(" *", "* ")
    return int(threads or 1024), name, [x.strip().rsplit(" ", 1) for x in parameters.split(",")]


def _call_of_entry(source):
    _, entry, parameters = _signature(source)
    arguments = ", ".join(f"*({type}*)values[{i}]" for i, (type, _) in enumerate(parameters))
    return f"{entry}({arguments})"


def _library(source):
    grid = f"""
        extern "C" void launch(unsigned blocks, unsigned threads, void** values) {{
          gridDim.x = blocks, blockDim.x = threads;
          for (blockIdx.x = blocks; blockIdx.x--;)
            for (threadIdx.x = threads; threadIdx.x--;) {_call_of_entry(source)};
        }}"""
    return _compiled(source + grid, _COMMAND)


def _compiled(text, command):
    """The path of a library, which both vendors and all processes share."""
    name = hashlib.sha256(text.encode()).hexdigest()
    path = Path(os.environ["ENSEMBLEGPU_TEST_FOLDER"], f"{name}.so")
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            built = Path(folder, "built.so")
            command = [*command, "-fcallgraph-info=su", "-o", str(built)]
            result = subprocess.run(command, input=text, capture_output=True, text=True)
            if result.returncode:
                raise CompileException(result.stderr)
            next(Path(folder).glob("*.ci")).replace(path.with_suffix(".ci"))
            built.replace(path)
    return path


@cache
def _stack_bytes(library):
    """The frames of the deepest chain of calls, from the graph that g++ wrote."""
    graph = library.with_suffix(".ci").read_text()
    frames = dict(re.findall(r'^node: { title: "(.*?)".*\\n(\d+) bytes', graph, re.M))
    calls = set(re.findall(r'sourcename: "(.*?)" targetname: "(.*?)"', graph))

    @cache
    def depth(name):
        callees = (callee for caller, callee in calls if caller == name != callee)
        return int(frames.get(name, 0)) + max(map(depth, callees), default=0)

    return max(map(depth, frames))


class _InLockstep:
    """A second build of a kernel, whose launches are counted."""

    def __init__(self, source):
        self._marked = lockstep.mark(source)
        body = f"""
            extern "C" void shape(unsigned blocks, unsigned threads) {{
              gridDim.x = blocks, blockDim.x = threads;
            }}
            extern "C" void body(void** values, unsigned block, unsigned thread) {{
              blockIdx.x = block, threadIdx.x = thread;
              {_call_of_entry(source)};
            }}"""
        library = _compiled(_SITES.read_text() + self._marked.text + body, _COMMAND)
        self._stack = ctypes.c_size_t((_stack_bytes(library) | 0xFFF) + 1 + (32 << 10))
        self._kernel = ctypes.CDLL(library)
        self._warps = ctypes.CDLL(_compiled(_WARPS.read_text(), _WARPS_COMMAND))
        self._warps.run.restype = ctypes.c_bool
        meet = ctypes.cast(self._warps.meet, ctypes.c_void_p)
        ctypes.c_void_p.in_dll(self._kernel, "meet").value = meet.value

    def launch(self, counters, blocks, threads, addresses):
        marked = self._marked
        sites = np.zeros((marked.sites, 4), np.int64)
        self._kernel.shape(blocks, threads)
        how = self._stack, ctypes.c_bool(marked.has_atomics), ctypes.c_void_p(sites.ctypes.data)
        if not self._warps.run(self._kernel.body, addresses, blocks, threads, *how):
            raise RuntimeError(f"there is no room for the stacks of {blocks * threads:,} lanes")
        instructions, lanes, touched, least = sites.T
        sectors, least_sectors = Counter(), Counter()
        for site, name in marked.stores.items():
            sectors[name] += int(touched[site])
            least_sectors[name] += int(least[site])
        counts.add(
            counters,
            sectors=sectors,
            least_sectors=least_sectors,
            steps=int(lanes[marked.steps].sum()),
            warp_steps=int(instructions[marked.steps].sum()),
            stepping_threads=blocks * threads if marked.steps else 0,
        )


_in_lockstep = cache(_InLockstep)


class Module:
    def load(self, cubin):
        if not isinstance(cubin, bytes) or not cubin.startswith(_MAGIC):
            raise machine.CUDADriverError(200)
        self._source = cubin.removeprefix(_MAGIC).decode()
        self._device = machine.open_context()

    def get_function(self, name):
        return Function(self, name)


def RawKernel(code, name):
    module = Module()
    module.load(compile_using_nvrtc(code)[0])
    return module.get_function(name)


class Function:
    def __init__(self, module, funcname):
        self._most_threads, name, self._parameters = _signature(module._source)
        if funcname != name:
            raise machine.CUDADriverError(500)
        self._device = module._device
        self._source = module._source
        library = _library(module._source)
        self._launch = ctypes.CDLL(library).launch
        self.local_size_bytes = _stack_bytes(library)

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        assert type(grid) is tuple and type(block) is tuple
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31 and 0 < threads <= self._most_threads
        assert machine.open_context() == self._device, "the module is another device's"
        given = zip(args, self._parameters, strict=True)
        values = [self._checked(value, type) for value, (type, _) in given]
        assert sum(value.nbytes for value in values) <= 4096, "too many parameters"
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        self._reserve_stack()
        launch = self._launch
        if counters := counts.active():
            launch = partial(_in_lockstep(self._source).launch, counters)

        def run(keep=values):
            launch(blocks, threads, addresses)
            for value, (_, name) in zip(args, self._parameters, strict=True):
                if isinstance(value, ndarray):
                    value._allocation.check_guards(name)

        (stream or machine.get_current_stream())._enqueue(run)

    def _reserve_stack(self):
        """The driver does so for every thread that the card can hold, however few are launched."""
        if self.local_size_bytes > _MOST_STACK:
            raise machine.CUDADriverError(1)
        if self.local_size_bytes > _USUAL_STACK:
            reserved = self.local_size_bytes * machine.PROCESSORS * machine.THREADS_PER_PROCESSOR
            if reserved > machine.MEMORY - machine.get_default_memory_pool().used_bytes():
                raise machine.CUDADriverError(2)

    def _checked(self, value, type):
        """CuPy passes the bytes of whatever it is given, and the kernel would read nonsense."""
        if type == "cudaTextureObject_t":
            assert isinstance(value, TextureObject) and value._device == self._device
            return np.array(value.ptr, np.uint64)
        assert value.dtype == _DTYPES[type.rstrip("*")], f"{value.dtype} passed as {type}"
        if not type.endswith("*"):
            assert isinstance(value, np.generic), f"an array passed as {type}"
            return np.array(value)
        assert isinstance(value, ndarray), f"host memory passed as {type}"
        assert value.flags.c_contiguous and value.device.id == self._device
        return np.array(value.data.ptr, np.uint64)


class ChannelFormatDescriptor:
    def __init__(self, x, y, z, w, f):
        assert (x, y, z, w, f) == (32, 0, 0, 0, machine.Api.cudaChannelFormatKindFloat)


class CUDAarray:
    def __init__(self, desc, width, height=0, depth=0, flags=0):
        assert isinstance(desc, ChannelFormatDescriptor)
        shape = tuple(length for length in (depth, height, width) if length)
        if np.greater(shape[::-1], machine.TEXTURE_LIMITS[len(shape) - 1]).any():
            raise machine.CUDARuntimeError(1)
        machine.open_context()
        self._items = np.full(shape, np.nan, np.float32)

    def copy_from(self, in_arr, stream=None):
        assert (in_arr.shape, in_arr.dtype) == (self._items.shape, np.float32)
        assert in_arr.flags.c_contiguous
        counts.note("pageable upload", uploaded_bytes=in_arr.nbytes)
        (stream or machine.get_current_stream())._enqueue(lambda: np.copyto(self._items, in_arr))


class ResourceDescriptor:
    def __init__(self, restype, cuArr=None):
        assert restype == machine.Api.cudaResourceTypeArray and isinstance(cuArr, CUDAarray)
        self.cuArr = cuArr


class TextureDescriptor:
    def __init__(self, addressModes=None, filterMode=0, readMode=0):
        assert set(addressModes) == {machine.Api.cudaAddressModeClamp}
        assert filterMode == machine.Api.cudaFilterModeLinear
        assert readMode == machine.Api.cudaReadModeElementType


class TextureObject:
    def __init__(self, ResDesc, TexDesc):
        assert not machine.is_hip(), "on ROCm this reports success, and does not work"
        assert isinstance(TexDesc, TextureDescriptor)
        self.ResDesc = ResDesc
        items = ResDesc.cuArr._items
        self._struct = np.array([items.ctypes.data, *(*items.shape[::-1], 1, 1)[:3]], np.int64)
        self._device = machine.open_context()
        self.ptr = self._struct.ctypes.data
