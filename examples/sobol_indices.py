"""Sobol indices with SciPy: which rates decide the numbers of prey, and when."""

import os

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import ensemblegpu as eg

SAMPLES = 2**8 if os.environ.get("ENSEMBLEGPU_SMALL") else 2**14
TIMES = np.linspace(0.1, 10, 100)
NOMINAL = {"growth": 1.0, "predation": 0.5, "conversion": 0.2, "death": 0.6}


def lotka_volterra(t, y, growth, predation, conversion, death):
    prey, predators = y
    return [prey * (growth - predation * predators), predators * (conversion * prey - death)]


problem = eg.ODEProblem(lotka_volterra, (0, 10), [4, 1], args=tuple(NOMINAL.values()))


def prey(points):
    """SciPy passes all its points at once, a row for each input, and wants a row an output."""
    sweep = dict(zip(NOMINAL, points, strict=True))
    return eg.solve_ensemble(problem.replace(sweep=sweep), t_eval=TIMES).y[:, :, 0].T


within_a_tenth = [stats.uniform(0.9 * value, 0.2 * value) for value in NOMINAL.values()]
indices = stats.sobol_indices(func=prey, n=SAMPLES, dists=within_a_tenth)

figure, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
for name, total, first in zip(NOMINAL, indices.total_order.T, indices.first_order.T, strict=True):
    print(f"{name:10} total index {total.mean():.2f}, averaged over time")
    (line,) = ax.plot(TIMES, total, label=name)
    ax.plot(TIMES, first, ":", color=line.get_color())
ax.set(xlabel="t", ylabel="share of the variance in prey")
ax.set_title("Sobol indices: total (solid) and first-order (dotted)")
ax.legend()
figure.savefig("sobol_indices.png", dpi=150)
