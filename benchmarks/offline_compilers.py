"""NVIDIA's and AMD's compilers, run with no GPU, and what they report of a kernel."""

from __future__ import annotations

import ctypes
import ctypes.util
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

CUDA_TARGETS = ("sm_75", "sm_90")
HIP_TARGETS = ("gfx90a", "gfx1100")


class CompilerMissing(Exception):
    """The message says how to install it."""


class CompileError(Exception):
    """The message is the compiler's log."""


@dataclass(frozen=True)
class Instruction:
    address: int
    opcode: str  # Without its modifiers: "FFMA".
    text: str


@dataclass(frozen=True)
class CudaKernel:
    registers: int
    spill_bytes: int
    stack_bytes: int
    cubin: bytes

    @cached_property
    def sass(self) -> list[Instruction]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.cubin")
            path.write_bytes(self.cubin)
            listing = subprocess.check_output([_nvdisasm(), "-c", path], text=True)
        instructions = []
        labels = {
            label: int(address, 16)
            for label, address in re.findall(r"^(\.L_\w+):(?=[^/]*/\*(\w+)\*/)", listing, re.M)
        }
        for address, text in re.findall(r"^\s+/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", listing, re.M):
            text = re.sub(r"`\((\.L_\w+)\)", lambda found: hex(labels.get(found[1], 0)), text)
            opcode = re.match(r"(?:@\S+\s+)?(\w+)", text)[1]
            instructions.append(Instruction(int(address, 16), opcode, text))
        return instructions

    @property
    def loops(self) -> list[list[Instruction]]:
        """Each stretch from the target of a backward branch to the last branch to that target."""
        ends = {}
        for each in self.sass:
            if each.opcode == "BRA" and (target := int(each.text.split()[-1], 16)) < each.address:
                ends[target] = each.address
        return [
            [i for i in self.sass if first <= i.address <= last] for first, last in ends.items()
        ]

    @property
    def step_loop(self) -> list[Instruction]:
        """The usual path of the loop that is densest in arithmetic, of those that have much."""
        paths = [_usual_path(loop) for loop in self.loops]
        most = max(map(_arithmetic, paths), default=0)
        busy = (path for path in paths if 5 * _arithmetic(path) >= most)
        return max(busy, key=lambda path: _arithmetic(path) / len(path), default=[])

    @property
    def float64_instructions(self) -> list[Instruction]:
        pattern = re.compile(r"\bD(ADD|MUL|FMA|SETP|MNMX)\b|\.F64|64H\b")
        return [each for each in self.sass if pattern.search(each.text)]


def _arithmetic(code: list[Instruction]) -> int:
    return sum(re.fullmatch("[FD](FMA|MUL|ADD)", i.opcode) is not None for i in code)


def _usual_path(loop: list[Instruction]) -> list[Instruction]:
    """Without the side branches: what is jumped over, if it holds under half of the arithmetic."""
    path, resume = [], 0
    for each in loop:
        if each.address < resume:
            continue
        path.append(each)
        if each.opcode == "BRA" and (target := int(each.text.split()[-1], 16)) <= loop[-1].address:
            passed = [x for x in loop if each.address < x.address < target]
            resume = target if 2 * _arithmetic(passed) < _arithmetic(loop) else resume
    return path


@dataclass(frozen=True)
class HipKernel:
    vgprs: int
    sgprs: int
    spilled_vgprs: int
    scratch_bytes: int


def compile_cuda(source: str, target: str = "sm_90", options=None) -> CudaKernel:
    """Compile with NVRTC; unless `options` are given, with those of the `cuda` backend."""
    from ensemblegpu.backends.cuda import OPTIONS

    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise CompilerMissing("no NVRTC: pip install cuda-bindings nvidia-cuda-nvrtc") from error

    def fetch(get_size, get) -> bytes:
        content = bytes(get_size(program)[1])
        get(program, content)
        return content

    flags = [f"-arch={target}", "--ptxas-options=-v", *(OPTIONS if options is None else options)]
    if nvrtc.nvrtcVersion()[1:] >= (12, 9):
        flags.append("--no-cache")  # Where there is a driver, a cached kernel has an empty log.
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
        log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode()
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(log)
        cubin = fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return CudaKernel(
        registers=_most(r"Used (\d+) registers", log),
        spill_bytes=_most(r"(\d+) bytes spill stores", log),
        stack_bytes=_most(r"(\d+) bytes (?:stack frame|cumulative stack)", log),
        cubin=cubin,
    )


def compile_hip(source: str, target: str = "gfx90a", options=None) -> HipKernel:
    """Compile with hipRTC; unless `options` are given, with those of the `rocm` backend.

    It runs in a process of its own, since its LLVM does not get on with llvmlite's or PoCL's.
    """
    from ensemblegpu.backends.rocm import OPTIONS

    flags = [f"--offload-arch={target}", "-Rpass-analysis=kernel-resource-usage"]
    flags += OPTIONS if options is None else options
    command = [sys.executable, "-I", __file__, _hiprtc(), *flags]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    log = result.stdout + result.stderr
    if result.returncode:
        raise CompileError(log)
    return HipKernel(
        vgprs=_most(r" VGPRs: (\d+)", log),
        sgprs=_most(r"SGPRs: (\d+)", log),
        spilled_vgprs=_most(r"VGPRs Spill: (\d+)", log),
        scratch_bytes=_most(r"ScratchSize \[bytes/lane\]: (\d+)", log),
    )


def _most(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)))


def _nvdisasm() -> str:
    wheels = importlib.util.find_spec("nvidia")
    for root in wheels.submodule_search_locations if wheels else ():
        for found in Path(root).glob("*/bin/nvdisasm"):
            return str(found)
    if found := shutil.which("nvdisasm"):
        return found
    raise CompilerMissing("no nvdisasm: pip install nvidia-cuda-nvdisasm")


def _hiprtc() -> str:
    if chosen := os.environ.get("ENSEMBLEGPU_HIPRTC"):
        return chosen
    roots = [os.environ.get(name) for name in ("ROCM_HOME", "ROCM_PATH", "CONDA_PREFIX")]
    for root in filter(None, [*roots, "/opt/rocm"]):
        if (path := Path(root, "lib", "libhiprtc.so")).exists():
            return str(path)
    if found := ctypes.util.find_library("hiprtc"):
        return found
    raise CompilerMissing(
        "no hipRTC: install ROCm, or conda-forge's hip-runtime-amd, and set ENSEMBLEGPU_HIPRTC "
        "to the path of libhiprtc.so"
    )


def _run_hiprtc(library: str, *flags: str) -> int:
    hiprtc = ctypes.CDLL(library)
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    source = sys.stdin.buffer.read()
    hiprtc.hiprtcCreateProgram(ctypes.byref(program), source, b"kernel.hip", 0, None, None)
    options = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
    status = hiprtc.hiprtcCompileProgram(program, len(flags), options)
    hiprtc.hiprtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value + 1)
    hiprtc.hiprtcGetProgramLog(program, log)
    print(log.value.decode())
    return status


if __name__ == "__main__":
    sys.exit(_run_hiprtc(*sys.argv[1:]))
