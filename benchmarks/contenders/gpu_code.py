"""What the GPU compilers make of our kernels and of the hand-written one. It needs no GPU.

With `counted`, it is instead what the tests' CuPy double counts in one call of so many members.
"""

import contextlib
import os
import re
import shutil
import sys
import tempfile

import numpy as np

import ensemblegpu as eg

from ..cases import Case
from ..offline_compilers import CompilerMissing, compile_cuda, compile_hip
from ..plan import CARD_THREADS
from . import OURS, Trial, Unavailable, cuda_by_hand, ours


def _source(case, backend, author, inputs):
    if author != OURS:
        return cuda_by_hand.source(case)
    options = case.options | {"sensitivities": ours.sensitivity_names(case, inputs)}
    return eg.kernel_source(ours.problem_of(case, 64), backend=backend, **options)


def _instructions_per_step(loop):
    """NVRTC unrolls short loops, which shows in the stride of the counter that the loop tests."""
    tests = " ".join(each.text for each in loop if "ISETP" in each.opcode)
    for each in loop:
        counter = re.match(r"(?:U?IADD3|VIADD) (U?R\d+), (?:U?P\d, )?\1, -?0x([248])\b", each.text)
        if counter and re.search(rf"\b{counter[1]}\b", tests):
            return -(-len(loop) // int(counter[2]))
    return len(loop)


def _counts(case: Case, members: int, outputs: int) -> dict[str, float]:
    """The double takes CuPy's place for good, so this needs a process of its own."""
    from tests import cupy_double

    if shutil.which("g++") is None:
        raise Unavailable("the counts need g++")
    cupy_double.machine.PROCESSORS, cupy_double.machine.THREADS_PER_PROCESSOR = 1, CARD_THREADS
    sys.modules["cupy"] = cupy_double.build("cuda")
    options = case.options | {"backend": "cuda", "progress": False, "on_failure": "raise"}
    if outputs:
        options["t_eval"] = np.linspace(*case.t_span, outputs)
    with tempfile.TemporaryDirectory() as folder, cupy_double.counting() as counts:
        os.environ["ENSEMBLEGPU_TEST_FOLDER"] = folder
        eg.solve_ensemble(ours.problem_of(case, members), **options)
    return {
        "uploaded_bytes": counts.uploaded_bytes,
        "downloaded_bytes": counts.downloaded_bytes,
        "waits": counts.waits.total(),
        "sectors": counts.sectors.total(),
        "least_sectors": counts.least_sectors.total(),
        "steps": counts.steps,
        "warp_steps": counts.warp_steps,
        "threads": counts.stepping_threads,
    }


def prepare(case, n, backend, author=OURS, inputs=0, counted=0, outputs=0):
    if counted:
        return Trial(lambda: _counts(case, counted, outputs), None, dict, repeats=0)
    # The hand-written kernel gets CuPy's own options, as when it is timed.
    cuda_options, hip_options = (None, None) if author == OURS else (["-ftz=true"], [])

    def report():
        try:
            kernel = compile_cuda(_source(case, "cuda", author, inputs), options=cuda_options)
            figures = {
                "registers": kernel.registers,
                "spill": kernel.spill_bytes,
                "stack": kernel.stack_bytes,
                "loop_instructions": _instructions_per_step(kernel.step_loop),
                "float64_instructions": len(kernel.float64_instructions),
            }
        except CompilerMissing as error:
            raise Unavailable(str(error)) from error
        with contextlib.suppress(CompilerMissing):
            amd = compile_hip(_source(case, "rocm", author, inputs), options=hip_options)
            figures |= {"vgprs": amd.vgprs, "scratch": amd.scratch_bytes}
        return figures

    return Trial(report, None, lambda figures: figures, repeats=0)
