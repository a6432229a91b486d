"""First-passage times of a drifting Brownian particle, against the inverse Gaussian law."""

import os

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import ensemblegpu as eg

PATHS = 500 if os.environ.get("ENSEMBLEGPU_SMALL") else 20_000
SPEEDS, NOISE, BARRIER, DT = [0.6, 1.0, 2.0], 0.5, 1.0, 1e-3

# It also fires for a path that crosses the barrier and returns within one step.
arrival = eg.Event(lambda t, y, speed: y[0] - BARRIER, terminal=True)
problem = eg.SDEProblem(
    drift=lambda t, y, speed: [speed],
    diffusion=lambda t, y, speed: [NOISE],
    t_span=(0, 30),
    y0=[0],
    sweep={"speed": SPEEDS},
    paths=PATHS,
    events=[arrival],
)
solution = eg.solve_ensemble(problem, dt=DT, seed=0)
print(solution)

arrived = solution.status == eg.Status.TERMINATED
passages = np.where(arrived, solution.t_final, np.inf).reshape(len(SPEEDS), PATHS)

figure, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
edges, shape = np.linspace(0, 4, 161), (BARRIER / NOISE) ** 2
for speed, times in zip(SPEEDS, passages, strict=True):
    law = stats.invgauss(BARRIER / speed / shape, scale=shape)
    print(f"speed {speed}: median time {np.median(times):.3f}, in theory {law.median():.3f}")
    density = np.histogram(times, edges)[0] / PATHS / np.diff(edges)
    ax.stairs(density, edges, fill=True, alpha=0.5, label=f"speed {speed}")
    ax.plot(edges, law.pdf(edges), color="black", linewidth=0.8)
ax.set(xlabel="time of first passage", ylabel="density", title="Simulated, and exact (lines)")
ax.legend()
figure.savefig("first_passage.png", dpi=150)
