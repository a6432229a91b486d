"""Robertson's stiff reactions over eleven decades of time, as one rate runs over four."""

import os

import matplotlib.pyplot as plt
import numpy as np

import ensemblegpu as eg

MEMBERS = 41 if os.environ.get("ENSEMBLEGPU_SMALL") else 10_001


def robertson(t, y, k1, k2, k3):
    a, b, c = y
    slow, fast = k1 * a - k3 * b * c, k2 * b**2
    return [-slow, slow - fast, fast]


problem = eg.ODEProblem(
    robertson,
    (0, 1e6),
    [1, 0, 0],
    args=(0.04, 3e7, 1e4),
    sweep={"k3": np.geomspace(1e1, 1e5, MEMBERS)},
    state_names=["A", "B", "C"],
)
# Stiff members get a stiff method, whose Jacobian is derived from the model. B stays under 4e-5,
# and the default atol follows that.
solution = eg.solve_ensemble(problem, t_eval=np.geomspace(1e-5, 1e6, 200))
print(solution)
print(f"Mass is conserved to {np.abs(solution.y.sum(axis=2) - 1).max():.0e}")

figure, (product, intermediate, left) = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
decades = solution[:: MEMBERS // 4]
decades.plot("C", ax=product)
decades.plot("B", ax=intermediate).get_legend().remove()
solution.plot("A", final=True, ax=left).set(yscale="log")
figure.savefig("stiff_kinetics.png", dpi=150)
