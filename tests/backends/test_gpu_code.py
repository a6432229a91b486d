"""The quality of the GPU code for the Lorenz system, which needs no GPU to judge."""

import pytest

import ensemblegpu as eg
from benchmarks.offline_compilers import compile_cuda, compile_hip

from ..common import lorenz_problem
from .test_toolchains import or_skip

PROBLEM = lorenz_problem(sweep={"rho": [1.0, 2.0]})


# The limits are 1.15 times (1.3 with adaptive steps) the count for CUDA written by hand.
@pytest.mark.parametrize(
    ("method", "options", "most_instructions"),
    [
        ("RK4", {"dt": 0.001}, 1.15 * 48),
        ("Tsit5", {"dt": 0.001}, 1.15 * 102),
        ("Tsit5", {"atol": 1e-6}, 1.3 * 183),
    ],
)
def test_float32_lorenz_is_as_lean_as_if_written_by_hand(method, options, most_instructions):
    options = {"dtype": "float32", **options}
    cuda = or_skip(compile_cuda, eg.kernel_source(PROBLEM, method, backend="cuda", **options))
    assert (cuda.spill_bytes, cuda.stack_bytes) == (0, 0)
    assert not or_skip(lambda: cuda.float64_instructions)
    assert 40 < len(cuda.step_loop) <= most_instructions
    hip = or_skip(compile_hip, eg.kernel_source(PROBLEM, method, backend="rocm", **options))
    assert (hip.spilled_vgprs, hip.scratch_bytes) == (0, 0)
