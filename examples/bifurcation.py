"""A bifurcation diagram: the Rössler system's route to chaos, from the peaks of each orbit."""

import os

import matplotlib.pyplot as plt
import numpy as np

import ensemblegpu as eg

MEMBERS = 100 if os.environ.get("ENSEMBLEGPU_SMALL") else 4000
TRANSIENT, PEAKS = 150, 100


def rossler(t, state, a, b, c):
    x, y, z = state
    return [-y - z, x + a * y, b + z * (x - c)]


# x peaks where its derivative falls through zero. Only the peaks are kept, not the orbits.
peak = eg.Event(
    lambda t, state, a, b, c: rossler(t, state, a, b, c)[0],
    direction=-1,
    terminal=TRANSIENT + PEAKS,
    record=PEAKS,
    keep="last",
)
c = np.linspace(2.5, 6.2, MEMBERS)
problem = eg.ODEProblem(
    rossler, (0, np.inf), [1, 1, 0], args=(0.2, 0.2, 5.7), sweep={"c": c}, events=[peak]
)
solution = eg.solve_ensemble(problem)
print(solution)

peaks = solution.y_events[0][..., 0]
figure, ax = plt.subplots(figsize=(8, 5), layout="constrained")
ax.plot(np.repeat(c, PEAKS), peaks.ravel(), ",", color="black", alpha=0.3)
ax.set(xlabel="c", ylabel="peaks of x", title="The Rössler system")
figure.savefig("bifurcation.png", dpi=150)
