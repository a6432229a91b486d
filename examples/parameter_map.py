"""A map over two parameters: how far a driven pendulum swings, by the drive's rate and force."""

import os

import numpy as np

import ensemblegpu as eg

POINTS = 20 if os.environ.get("ENSEMBLEGPU_SMALL") else 250


def pendulum(t, y, frequency, force, damping):
    angle, velocity = y
    return [velocity, force * np.cos(frequency * t) - damping * velocity - np.sin(angle)]


problem = eg.ODEProblem(
    pendulum,
    (0, 200),
    [0, 0],
    args=(1.0, 0.1, 0.1),
    sweep=eg.grid(frequency=np.linspace(0.2, 1.4, POINTS), force=np.linspace(0, 0.6, POINTS)),
    state_names=["angle", "velocity"],
)
# The window leaves out the transient. No trajectory is stored.
solution = eg.solve_ensemble(problem, summaries={"top speed": eg.Max(1, window=(150, 200))})
print(solution)

# In xarray the grid's axes are dimensions. `results.to_netcdf(path)` would save everything.
results = solution.to_xarray()
resonance = results["top speed"].sel(force=0.1, method="nearest").idxmax("frequency")
print(f"With a force near 0.1, resonance is at a frequency of {resonance.item():.2f}")

ax = solution.plot("top speed", cmap="magma")
ax.set_title("A driven pendulum's resonance bends to lower frequencies")
ax.figure.savefig("parameter_map.png", dpi=150)
