"""Every kind of kernel through the vendors' compilers, a memory checker and a second driver."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from benchmarks.offline_compilers import (
    CUDA_TARGETS,
    HIP_TARGETS,
    CompilerMissing,
    compile_cuda,
    compile_hip,
)
from ensemblegpu import backends
from ensemblegpu.backends.accelerator import Accelerator
from ensemblegpu.execution import programs

from ..conftest import simulated
from .kernel_kinds import KINDS

RUSTICL = Path("/etc/OpenCL/vendors/rusticl.icd")
COMPILED = [name for name in KINDS if name != "operations"]  # The float64 kernel has them all.
# ptxas trades a few words for a round number of registers. More means that they have run out.
MOST_SPILLED_BYTES = 128
# A longer text takes many seconds, and is compiled for each vendor's newest target alone.
LONGEST_FOR_ALL_TARGETS = 1 << 19


@cache
def kernels_of(name):
    """What the kind compiles, found by running it on the double."""
    kernels = []
    original = Accelerator.compile

    def record(runtime, kernel):
        kernels.append(kernel)
        return original(runtime, kernel)

    with simulated("cuda"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Accelerator, "compile", record)
        patch.setattr(programs, "_slot", cache(programs._slot.__wrapped__))
        KINDS[name]("cuda")
    assert kernels
    return kernels


def most_stack_bytes(name):
    """A small model's vectors belong in registers. A large one's are in the workspace."""
    return 4096 if "large" in name or "arrays" in name else 2048


def or_skip(action, *arguments):
    try:
        return action(*arguments)
    except CompilerMissing as missing:
        pytest.skip(str(missing))


@cache
def compiled(compile, source, targets):
    """Many kinds share their small kernels, such as the one that transposes results."""
    targets = targets if len(source) <= LONGEST_FOR_ALL_TARGETS else targets[-1:]
    return [or_skip(compile, source, target) for target in targets]


@pytest.mark.parametrize("name", COMPILED)
def test_nvrtc_compiles(name):
    for kernel in kernels_of(name):
        for each in compiled(compile_cuda, backends.source("cuda", kernel), CUDA_TARGETS):
            assert each.spill_bytes <= MOST_SPILLED_BYTES
            assert each.stack_bytes <= most_stack_bytes(name)


@pytest.mark.parametrize("name", COMPILED)
def test_hiprtc_compiles(name):
    for kernel in kernels_of(name):
        source = backends.source("rocm", kernel)
        # That is why most tests leave out the ROCm double.
        assert "texture" in name or source == backends.source("cuda", kernel)
        for each in compiled(compile_hip, source, HIP_TARGETS):
            assert 4 * each.spilled_vgprs <= MOST_SPILLED_BYTES
            assert each.scratch_bytes <= most_stack_bytes(name)


def run_with(vendors, selection, wrapper=(), **environment):
    """Run `other_drivers.py` where OpenCL's loader finds the drivers in that folder first."""
    pytest.importorskip("pyopencl")
    tests = Path(__file__).with_name("other_drivers.py")
    command = [*wrapper, sys.executable, "-m", "pytest", "-q", "-k", selection, str(tests)]
    environment.update(
        OCL_ICD_VENDORS=str(vendors),
        OCL_ICD_PLATFORM_SORT="none",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


# Optimised, the generator of reactions has a rotation that Oclgrind cannot run.
@pytest.mark.parametrize(
    ("kinds", "options"),
    [("not reactions", []), ("reactions", ["--build-options", "-cl-opt-disable"])],
    ids=["optimised", "not optimised"],
)
def test_oclgrind_finds_no_bad_access_or_race(kinds, options, tmp_path):
    if shutil.which("oclgrind") is None:
        pytest.skip("no Oclgrind: apt-get install oclgrind")
    log = tmp_path / "log"
    wrapper = ["oclgrind", "--data-races", "--log", str(log), *options]
    run_with(tmp_path, f"every_kind and {kinds}", wrapper)
    assert log.read_text() == ""


def test_rusticl_runs_float32_and_its_loop_limit_does_no_harm(tmp_path):
    if not RUSTICL.exists():
        pytest.skip("no rusticl: apt-get install mesa-opencl-icd")
    shutil.copy(RUSTICL, tmp_path)
    run_with(tmp_path, "light_kind or rusticl", RUSTICL_ENABLE="llvmpipe")
