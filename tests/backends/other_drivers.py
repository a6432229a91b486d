"""Checks for an OpenCL driver that must be chosen before the process starts.

`test_toolchains.py` runs this file under pytest, in a process that finds that driver first.
"""

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu import backends
from ensemblegpu.errors import BackendError

from .jobs import UNFINISHED, check_counting, counting_job, run
from .kernel_kinds import KINDS, RATES, decay, solve

# rusticl emulates fused multiply-adds, and takes a minute or more to compile most other kinds.
LIGHT = (
    *("operations", "structure", "textures", "resuming", "elementwise with its gradient"),
    "general noise with outputs inside steps",
    *("statistics reduced on the device", "quantiles sorted on the device"),
)


@pytest.fixture(autouse=True)
def on_the_other_driver():
    (runtime,) = backends.select("opencl", None, "float32")
    assert runtime.device.name.startswith(("llvmpipe", "Oclgrind"))


@pytest.mark.parametrize("name", [name for name in KINDS if "float64" not in name])
def test_every_kind(name):
    KINDS[name]("opencl")


@pytest.mark.parametrize("name", LIGHT)
def test_each_light_kind(name):
    KINDS[name]("opencl")


def test_rusticl_adapts_its_steps_and_gives_float64_times():
    problem = eg.ODEProblem(decay, (0.1, 1.1), 1, sweep={"k": RATES})
    solution = solve(problem, "Tsit5", "opencl")
    assert (solution.t_final == 1.1).all()
    np.testing.assert_allclose(solution.y_final[:, 0], np.exp(-RATES), rtol=1e-4)


def test_rusticl_has_no_float64():
    with pytest.raises(BackendError, match='dtype="float32"'):
        backends.select("opencl", "llvmpipe", "float64")


@pytest.mark.parametrize(("steps", "inner"), [(200_000, 1), (300, 1000)])
def test_rusticl_gets_past_its_loop_limit(steps, inner):
    steps = np.array([steps, 3, steps + 1])
    check_counting(run(counting_job(steps, inner), "opencl", 3), steps, inner=inner)


def test_rusticl_leaves_unfinished_only_the_member_that_no_budget_helps():
    steps, inner = np.array([3, 3, 50, 4]), np.array([100_000, 1, 1, 1])
    results = run(counting_job(steps, inner), "opencl", 4)
    assert results["status"][0] == UNFINISHED and np.isnan(results["totals"][0]).all()
    check_counting({name: array[1:] for name, array in results.items()}, steps[1:], first=1)
