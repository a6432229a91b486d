"""Statistics of a large grid of Lorenz systems, shared among the ranks of an MPI job.

Run it with `python mpi_sweep.py`, `mpiexec -n 4 python mpi_sweep.py` or `sbatch mpi_sweep.slurm`.
Each rank takes one of its node's GPUs, or its share of the cores.
"""

import os

import numpy as np
from mpi4py import MPI

import ensemblegpu as eg

POINTS = 8 if os.environ.get("ENSEMBLEGPU_SMALL") else 64  # 1024 makes a billion members.


def lorenz(t, y, sigma, rho, beta):
    x, v, z = y
    return [sigma * (v - x), x * (rho - z) - v, x * v - beta * z]


# Every rank makes the same call. A grid holds only its axes, so it costs nothing to repeat.
sweep = eg.grid(
    sigma=np.linspace(9.5, 10.5, POINTS),
    rho=np.linspace(27.5, 28.5, POINTS),
    beta=np.linspace(2.6, 2.7, POINTS),
)
problem = eg.ODEProblem(lorenz, (0, 5), [-5, -7, 20], sweep=sweep, state_names=["x", "v", "z"])
statistics = eg.ensemble_statistics(problem, t_eval=np.linspace(0, 5, 201), comm=MPI.COMM_WORLD)

if MPI.COMM_WORLD.rank == 0:
    print(f"{statistics}, on {MPI.COMM_WORLD.size} rank(s)")
    statistics.plot(["x", "z"]).figure.savefig("mpi_sweep.png", dpi=150)
