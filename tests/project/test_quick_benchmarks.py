"""`python -m benchmarks --backend cuda --quick`, from a bare checkout and on the CuPy double."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks import plan, references, runner, store_references, tables
from benchmarks.cases import CASES
from benchmarks.contenders import CONTENDERS, OURS
from benchmarks.results import Results

from .processes import ROOT, python, skip_without

# No peer, and of the library's own requirements only NumPy and SciPy.
MISSING = "cantera", "diffrax", "jax", "torch", "numba", "llvmlite", "platformdirs", "tqdm"
STAND_INS = {
    "cupy": "import sys, cupy_double; sys.modules['cupy'] = cupy_double.build('cuda')",
    "cupyx": "from numpy import empty as empty_pinned",
    **{name: f"raise ModuleNotFoundError('No module named {name}')" for name in MISSING},
}


def test_the_headline_rows_come_first_and_only_once():
    tasks = plan.tasks(list(plan.WORKLOADS), "cuda", list(CONTENDERS), "quick")
    order = [task for group in runner.by_process(tasks) for task in group]
    entries = [plan.Entry(task["case"], task["contender"], task["variant"]) for task in order]
    headline = [entry for turn in plan.HEADLINE for entry in turn]
    assert entries[: len(headline)] == headline and len(order) == len(tasks)
    assert not any(entry in headline for entry in entries[len(headline) :])


@pytest.mark.parametrize("name", plan.HEADLINE_CASES)
def test_the_stored_references_are_those_of_their_cases(name):
    if name.startswith("ignition"):
        skip_without("cantera")
    key, computed = store_references.computed(name)
    with np.load(references.STORED) as stored:
        remedy = "run python -m benchmarks.store_references"
        assert_allclose(stored[key], computed, 1e-6, 1e-7 * CASES[name].scale, err_msg=remedy)


def test_a_run_that_is_killed_leaves_figures_to_publish(tmp_path):
    if shutil.which("g++") is None:
        pytest.skip("the CuPy double needs g++")
    skip_without("matplotlib")
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    for name in ("ensemblegpu", "solvers", "benchmarks"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("cpu-*.json"))
    shutil.copytree(ROOT / "tests" / "cupy_double", site / "cupy_double")
    for name, text in STAND_INS.items():
        (site / f"{name}.py").write_text(text)
    environment = os.environ | {"PYTHONPATH": str(site)}
    del environment["ENSEMBLEGPU_CACHE_DIR"]

    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks", "--backend", "cuda", "--quick", "--sizes", "32"],
        cwd=checkout,
        env=environment | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            assert any(line.startswith("binding-100") for line in process.stdout)
        finally:
            os.killpg(process.pid, signal.SIGKILL)

    (path,) = (checkout / "build" / "benchmarks").glob("*.json")
    results = Results.load(path)
    assert [(r["case"], r["contender"], r["status"]) for r in results.records[:10]] == [
        *[("lorenz-fixed", OURS, "ok")] * 2,
        ("linear-sde", OURS, "ok"),
        *[("lorenz-gradient", OURS, "ok")] * 2,
        *[("lorenz-fixed", "cuda", "ok")] * 2,
        ("lorenz-fixed", "diffrax", "missing"),
        ("ignition-methane", OURS, "missing"),
        ("binding-100", OURS, "ok"),
    ]
    assert not (checkout / "build" / "references").exists()
    for count in range(1, len(results.records)):
        shorter = Results(results.machine, records=results.records[:count])
        assert "lorenz-fixed" in tables.sections(shorter, "##")

    (checkout / "docs").mkdir()
    python("-m", "benchmarks.publish", path, cwd=checkout, path=checkout)
    page = (checkout / "docs" / "performance.md").read_text(encoding="utf-8")
    assert "time over hand-written CUDA, whole call" in page
    assert "| binding-100 " in page.split("### Beside the peers")[1].split("###")[0]
