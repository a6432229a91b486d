"""Choosing backends and devices, on imagined machines and on this one."""

import os
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

from ensemblegpu import backends, execution
from ensemblegpu.backends import Device, registry
from ensemblegpu.errors import BackendError, SolverWarning

from .jobs import check_counting, counting_job, run

CPU = Device("cpu", 0, "Host", 1, True)
GEFORCE, TESLA = Device("cuda", 0, "GeForce", 1, True), Device("cuda", 1, "Tesla", 1, True)
RADEON = Device("rocm", 0, "Radeon", 1, True)
POCL, IRIS = Device("opencl", 0, "PoCL", 1, True), Device("opencl", 1, "Iris", 1, False)
ARC = Device("opencl", 2, "Arc", 1, True)


@pytest.fixture
def machine(monkeypatch):
    """Installs the given devices, and returns a `select` that gives devices."""

    def install(*present):
        def module(backend):
            return SimpleNamespace(
                devices=lambda: [each for each in (*present, CPU) if each.backend == backend],
                open=lambda device: SimpleNamespace(device=device),
                is_gpu=lambda device: device != POCL,
            )

        monkeypatch.setattr(registry, "_module", module)
        monkeypatch.setattr(registry, "_may_have_gpu", lambda: True)
        for name in ("_found", "_faults", "_opened", "_chosen"):
            monkeypatch.setattr(registry, name, {})
        return lambda backend="auto", device=None, dtype="float64": [
            runtime.device for runtime in backends.select(backend, device, dtype)
        ]

    return install


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("present", "options", "expected"),
    [
        ([], {}, [CPU]),
        ([POCL], {}, [CPU]),
        ([POCL, IRIS], {"dtype": "float32"}, [IRIS]),
        ([POCL, IRIS], {"backend": "opencl", "dtype": "float32"}, [IRIS]),
        ([POCL], {"backend": "opencl"}, [POCL]),
        ([RADEON, ARC], {}, [RADEON]),
        ([GEFORCE, TESLA, RADEON, IRIS], {}, [GEFORCE]),
        ([GEFORCE, TESLA], {"device": np.int64(1)}, [TESLA]),
        ([GEFORCE, TESLA], {"device": "all"}, [GEFORCE, TESLA]),
        ([GEFORCE, TESLA], {"device": ["tes", 0, TESLA]}, [TESLA, GEFORCE]),
        ([GEFORCE, POCL], {"device": "pocl"}, [POCL]),
        ([GEFORCE, POCL], {"device": POCL}, [POCL]),
        ([GEFORCE], {"backend": "cpu", "device": "all"}, [CPU]),
        ([POCL, ARC], {"device": "all"}, [ARC]),
    ],
)
def test_which_devices_are_chosen(machine, present, options, expected):
    assert machine(*present)(**options) == expected


@pytest.mark.parametrize(
    ("present", "options", "expected"),
    [
        ([POCL, IRIS], {}, [CPU]),
        ([IRIS, ARC], {}, [ARC]),
        ([POCL, IRIS], {"backend": "opencl"}, [POCL]),
        ([POCL, IRIS, ARC], {"backend": "opencl", "device": "all"}, [ARC, POCL]),
    ],
)
def test_passing_over_a_gpu_for_want_of_float64_warns(machine, present, options, expected):
    select = machine(*present)
    for _ in range(2):
        with pytest.warns(SolverWarning, match='Iris.*dtype="float32"'):
            assert select(**options) == expected


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"backend": "metal"}, ValueError, "backend must be one of .*'cuda'"),
        ({"backend": ["cpu"]}, ValueError, "backend must be one of"),
        ({"backend": "rocm"}, BackendError, r'pip install "\.\[rocm\]" in your clone'),
        ({"backend": "opencl"}, BackendError, 'no float64: pass dtype="float32"'),
        ({"device": "iris"}, BackendError, 'no float64: pass dtype="float32"'),
        ({"device": 5}, ValueError, "device 5 matches none of these: cuda 0: GeForce"),
        ({"device": -1}, ValueError, "matches none"),
        ({"device": "voodoo"}, ValueError, "'voodoo' matches none.*GeForce.*Iris.*Host"),
        ({"device": "cpu"}, ValueError, 'Write backend="cpu"$'),
        ({"device": "cuda:1"}, ValueError, 'Write backend="cuda", device=1$'),
        ({"backend": "GPU"}, ValueError, '"auto" takes a GPU'),
        ({"backend": "cpu", "device": "geforce"}, ValueError, "matches none"),
        ({"backend": "cpu", "device": GEFORCE}, ValueError, "cpu and cuda"),
        ({"device": [GEFORCE, IRIS]}, ValueError, "cuda and opencl"),
        ({"device": []}, ValueError, "empty"),
        ({"device": 0.0}, TypeError, "device must be"),
        ({"device": True}, TypeError, "device must be"),
    ],
)
def test_bad_choices_are_explained(machine, options, error, message):
    with pytest.raises(error, match=message):
        machine(GEFORCE, IRIS)(**options)


def test_a_backend_lists_its_devices(backend):
    (runtime,) = backends.select(backend, None, "float32")
    device = runtime.device
    assert device in backends.devices()
    assert device.backend == backend and device.name and device.memory > 0
    assert backends.select("auto", device, "float32") == [runtime]
    assert 0 < runtime.free_memory() <= device.memory


def test_a_bare_installation_prints_every_backend_and_says_what_is_missing():
    script = """
import sys
sys.modules.update(cupy=None, pyopencl=None)
import numpy as np
from ensemblegpu import backends
from tests.backends.jobs import counting_job
for found in backends.survey():
    print(found.reason, len(backends.source(found.backend, counting_job(np.ones(1)).build())) > 0)
print(backends.select("auto", None, "float64")[0].device.backend)
"""
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=root) == (
        "CuPy is not installed True\n" * 2 + "PyOpenCL is not installed True\nNone True\ncpu\n"
    )


@pytest.mark.parametrize("backend", ["opencl", "cuda", "rocm"], indirect=True)
def test_a_forked_child_keeps_the_cpu_and_the_results_but_not_the_gpu(backend):
    steps = np.arange(50_000) % 3
    job, runtimes = counting_job(steps), backends.select(backend, None, "float32")
    results = execution.run(job, runtimes, range(len(steps)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of forking while there are threads.
        child = os.fork()
    if child == 0:
        code = 1
        try:
            with pytest.raises(BackendError, match="spawn"):
                run(job, backend, 10)
            with pytest.raises(BackendError, match="spawn"):
                execution.run(job, runtimes, range(10))
            check_counting(results, steps)
            check_counting(run(job, "cpu", 10), steps[:10])
            code = 0
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0
