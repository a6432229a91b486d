"""MPI ranks, a process pool and a Dask cluster, all real and on this machine."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ensemblegpu as eg

from ..common import lorenz_problem
from ..project.processes import ROOT, python, run, skip_without

SCRIPT = Path(__file__).with_name("programs.py")


def test_mpi_ranks(tmp_path):
    skip_without("mpi4py")
    skip_without("pandas")
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if mpiexec is None:
        pytest.skip("needs mpiexec: pip install mpich")
    command = [mpiexec, "-n", 3, sys.executable, "-m", "mpi4py", SCRIPT, "ranks"]
    assert run(*command, cwd=tmp_path, PYTHONPATH=str(ROOT)).count("all held") == 3


def test_a_process_pool(tmp_path):
    assert "all held" in python(SCRIPT, "pool", cwd=tmp_path)


def test_a_dask_cluster_that_loses_a_worker(tmp_path):
    skip_without("distributed")
    assert "all held" in python(SCRIPT, "dask", cwd=tmp_path)


def test_a_thread_pool_on_every_backend(backend):
    problem = lorenz_problem(sweep={"rho": range(200)})
    with ThreadPoolExecutor(2) as executor:
        found = eg.solve_ensemble(problem, backend=backend, executor=executor)
    assert found.backend == backend
    assert (found.y_final == eg.solve_ensemble(problem, backend=backend).y_final).all()


@pytest.mark.parametrize("name", ["comm", "executor"])
def test_what_is_no_communicator_or_executor_is_refused(name):
    with pytest.raises(TypeError, match=f"{name} must be"):
        eg.solve_ensemble(lorenz_problem(), **{name: 4})
