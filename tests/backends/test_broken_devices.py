"""A device that its driver lists, but builds no kernel for."""

import os
import shlex
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu import backends
from ensemblegpu.backends import opencl, registry
from ensemblegpu.commands import main

from ..conftest import available, simulated, why_missing
from ..project.processes import ROOT, run

LOG = "clBuildProgram failed\n\nBuild on a device:\n\nerror: unknown target CPU 'generic'\n"
PROBLEM = eg.ODEProblem(lambda t, y, k: -k * y, (0, 1), [1.0], args=(1.0,), sweep={"k": [1, 2]})


@pytest.fixture
def machine(monkeypatch):
    """Lists a working OpenCL device once for each name. Those that start with "Bad" build nothing.

    Returns the devices, and the list of those that a compiler has been started for.
    """
    with available("opencl"):
        import pyopencl as cl
    real = backends.select("opencl", None, "float64")[0].device
    handle, fault, tried = opencl._handles()[real.index], opencl.fault, []

    def refuse(*arguments, **options):
        raise cl.RuntimeError(cl._cl._ErrorRecord(msg=LOG, code=-11, routine="clBuildProgram"))

    def try_out(device):
        tried.append(device)
        with pytest.MonkeyPatch.context() as patch:
            if device.name.startswith("Bad"):
                patch.setattr(cl.Program, "build", refuse)
            return fault(device)

    def install(*names):
        devices = [replace(real, index=i, name=name) for i, name in enumerate(names)]
        monkeypatch.setattr(opencl, "_handles", lambda: [handle] * len(names))
        monkeypatch.setattr(opencl, "devices", lambda: devices)
        monkeypatch.setattr(opencl, "is_gpu", lambda device: device.name.endswith("GPU"))
        monkeypatch.setattr(opencl, "fault", try_out)
        monkeypatch.setitem(sys.modules, "cupy", None)
        for name in ("_found", "_faults", "_opened", "_chosen"):
            monkeypatch.setattr(registry, name, {})
        return devices, tried

    return install


def solved_on(**options):
    solution = eg.solve_ensemble(PROBLEM, rtol=1e-6, atol=1e-8, **options)
    np.testing.assert_allclose(solution.y_final[:, 0], np.exp([-1, -2]), rtol=1e-5)
    return solution.device


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("device", [None, "all", "PoCL"])
def test_the_working_device_beside_it_is_chosen(machine, device):
    (_, good), _ = machine("Bad PoCL", "Good PoCL")
    assert solved_on(backend="opencl", device=device) == good
    assert [each for each in eg.devices() if each.backend == "opencl"] == [good]


@pytest.mark.parametrize("options", [{"backend": "opencl"}, {"device": "bad"}])
def test_asking_for_it_gives_the_compilers_reason(machine, options):
    machine("Bad PoCL")
    with pytest.raises(eg.BackendError, match=r"Bad PoCL.*cannot build.*unknown target CPU"):
        solved_on(**options)


def test_its_index_never_falls_back(machine):
    machine("Bad PoCL", "Good PoCL")
    with pytest.raises(eg.BackendError, match="cannot build a kernel"):
        solved_on(backend="opencl", device=0)


@pytest.mark.parametrize(("others", "backend"), [([], "cpu"), (["Good GPU"], "opencl")])
def test_passing_over_a_gpu_warns(machine, others, backend):
    machine("Bad GPU", *others)
    with pytest.warns(eg.SolverWarning, match="Bad GPU was passed over.*unknown target CPU"):
        assert solved_on().backend == backend


def test_only_a_device_that_would_be_used_is_tried(machine):
    (first, _), tried = machine("Good PoCL", "Bad PoCL")
    assert solved_on().backend == "cpu" and tried == []
    assert solved_on(backend="opencl") == solved_on(backend="opencl", dtype="float32") == first
    assert tried == [first]


def test_the_commands_report_it_and_the_suite_skips_it(machine, capsys):
    machine("Bad PoCL")
    assert main(["devices"]) == 0
    assert main(["selftest", "--backend", "opencl"]) == 1
    report = "\n     not used, as it cannot build a kernel: error: unknown target CPU 'generic'\n"
    assert capsys.readouterr().out.count(report) == 2
    assert "unknown target CPU" in why_missing.__wrapped__("opencl")


def test_a_gpu_whose_compiler_is_missing_is_passed_over(monkeypatch):
    def missing():
        raise RuntimeError("libnvrtc.so.13: cannot open shared object file")

    with simulated("cuda") as cupy:
        monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", missing)
        with pytest.warns(eg.SolverWarning, match=r'libnvrtc.*pip install "\.\[cuda13\]"'):
            assert solved_on().backend != "cuda"
        with pytest.raises(eg.BackendError, match="cannot load its compiler"):
            solved_on(backend="cuda")


@pytest.mark.parametrize(
    ("works", "micromamba", "fetches", "skips"),
    [
        (True, "true", False, False),
        (False, "true", True, False),
        (False, "false", True, True),
        (False, None, False, True),
    ],
)
def test_make_fetches_a_runtime_only_if_none_works(tmp_path, works, micromamba, fetches, skips):
    if (make := shutil.which("make")) is None:
        pytest.skip("needs make")
    called, mended = tmp_path / "called", tmp_path / "mended"
    if works:
        mended.touch()
    if micromamba:
        called_at, mended_at = shlex.quote(str(called)), shlex.quote(str(mended))
        script = tmp_path / "micromamba"
        script.write_text(f"#!/bin/sh\n: >{called_at}\n{micromamba} && : >{mended_at}\n")
        script.chmod(0o700)
    settings = [f"VENV={tmp_path}", f"HAS_OPENCL=test -e {mended}", "MAKEFLAGS="]
    command = make, f"--old-file={tmp_path}/.ready-test", *settings, "opencl"
    output = run(*command, cwd=ROOT, PATH=os.fspath(tmp_path), MAKEFLAGS="")
    assert (called.exists(), "will skip" in output) == (fetches, skips)
