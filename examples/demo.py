"""Solve the Lorenz system a million times, on the fastest device here, and check it with SciPy."""

import os
import time

import numpy as np
from scipy.integrate import solve_ivp

import ensemblegpu as eg

MEMBERS = 1_000 if os.environ.get("ENSEMBLEGPU_SMALL") else 1_000_000
SPAN, START = (0, 1), [1, 0, 0]
TOLERANCES = {"rtol": 1e-8, "atol": 1e-8}


def lorenz(t, y, sigma, rho, beta):
    x, v, z = y
    return [sigma * (v - x), x * (rho - z) - v, x * v - beta * z]


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def with_scipy(rhos, **options):
    return [solve_ivp(lorenz, SPAN, START, args=(10, r, 8 / 3), **options).y[:, -1] for r in rhos]


rho = np.linspace(0, 21, MEMBERS)
problem = eg.ODEProblem(lorenz, SPAN, START, args=(10, 28, 8 / 3), sweep={"rho": rho})
_, first_seconds = timed(lambda: eg.solve_ensemble(problem, **TOLERANCES))
solution, seconds = timed(lambda: eg.solve_ensemble(problem, **TOLERANCES))

checked = np.linspace(0, MEMBERS - 1, 20, dtype=int)
reference = with_scipy(rho[checked], method="DOP853", rtol=1e-13, atol=1e-13)
error = np.abs(solution.y_final[checked] - reference).max()
_, scipy_seconds = timed(lambda: with_scipy(rho[checked], **TOLERANCES))

print(f"Lorenz, {MEMBERS:,} values of rho; {solution.method} in float64, rtol = atol = 1e-8")
print(f"  device      {solution.device.name} ({solution.backend})")
print(f"  time        {seconds:.3g} s ({first_seconds:.3g} s for the first call, which compiles)")
print(f"  speed       {MEMBERS / seconds:,.0f} members per second")
print(f"  SciPy loop  {len(checked) / scipy_seconds:,.0f} members per second, on one core")
print(f"  error       {error:.1e} at most, on {len(checked)} members, against SciPy at 1e-13")
print(f"  succeeded   {solution.success.sum():,} of {MEMBERS:,}")
