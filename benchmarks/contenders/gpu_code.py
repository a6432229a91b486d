"""What the GPU compilers make of our kernels and of the hand-written one. It needs no GPU."""

import contextlib
import re

import ensemblegpu as eg

from ..offline_compilers import CompilerMissing, compile_cuda, compile_hip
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


def prepare(case, n, backend, author=OURS, inputs=0):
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
