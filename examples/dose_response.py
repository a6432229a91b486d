"""Cells settle with no ligand and are then given some: the dose-response curve of their signal."""

import os

import matplotlib.pyplot as plt
import numpy as np

import ensemblegpu as eg

DOSES = 12 if os.environ.get("ENSEMBLEGPU_SMALL") else 100
MINUTES = 120


def cell(t, y, ligand, synthesis):
    """Bound receptors activate a kinase, and are taken into the cell. The kinase is conserved."""
    free, bound, inactive, active = y
    binding = 0.1 * ligand * free - 0.2 * bound
    activation = (0.002 + 5e-5 * (bound + 0.01 * free)) * inactive - 0.3 * active
    return [synthesis - 0.01 * free - binding, binding - 0.08 * bound, -activation, activation]


problem = eg.ODEProblem(
    cell,
    (0, MINUTES),
    eg.SteadyState([0, 0, 1, 0], inputs={"ligand": 0}),
    sweep=eg.grid(synthesis=[30, 100, 300], ligand=np.geomspace(1e-3, 100, DOSES)),
    state_names=["free", "bound", "inactive", "active"],
)
solution = eg.solve_ensemble(
    problem,
    t_eval=np.linspace(0, MINUTES, 481),
    summaries={"peak": eg.Max("active")},
    sensitivities=["synthesis"],
)
adapted = eg.steady_state(problem)

figure, (course, response, control) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
solution[solution.sweep["synthesis"] == 100][:: DOSES // 5].plot("active", ax=course)
course.set(xlabel="minutes", ylabel="active kinase")
solution.plot("peak", x="ligand", ax=response)
response.set_prop_cycle(None)
adapted.plot("active", x="ligand", ax=response, linestyle="--", label="_")
response.set(xlabel="ligand (nM)", ylabel="peak (solid) and steady (dashed) activity")

# Synthesis acts mostly through the receptors that were there before the dose.
data = solution.to_xarray()
(data["d_peak_d_synthesis"] * data["synthesis"] / data["peak"]).plot.line(x="ligand", ax=control)
control.set(xscale="log", xlabel="ligand (nM)", ylabel="d log peak / d log synthesis")
figure.savefig("dose_response.png", dpi=150)
