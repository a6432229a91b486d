"""Fit an oscillator to noisy data from many starting points at once, then polish with SciPy."""

import os

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares

import ensemblegpu as eg

STARTS = 32 if os.environ.get("ENSEMBLEGPU_SMALL") else 2048
NAMES, TRUTH = ["frequency", "damping"], np.array([2.3, 0.25])
LOW, HIGH = [0.5, 0.01], [6.0, 1.5]
TIMES = np.linspace(0, 15, 120)


def pendulum(t, y, frequency, damping):
    return [y[1], -(frequency**2) * np.sin(y[0]) - damping * y[1]]


problem = eg.ODEProblem(pendulum, (0, 15), [1.5, 0], args=tuple(TRUTH))
solver = eg.compile_solver(
    problem.replace(sweep=dict(zip(NAMES, TRUTH[:, None], strict=True))),
    t_eval=TIMES,
    sensitivities=NAMES,
)


def predict(points):
    """For points of shape (N, 2): the angles, (N, T), and their exact Jacobians, (N, T, 2)."""
    solution = solver(sweep=dict(zip(NAMES, np.atleast_2d(points).T, strict=True)))
    columns = [solution.sensitivities[name].y[:, :, 0] for name in NAMES]
    return solution.y[:, :, 0], np.stack(columns, axis=-1)


random = np.random.default_rng(0)
data = predict(TRUTH)[0][0] + random.normal(0, 0.1, len(TIMES))

# Levenberg-Marquardt for all the starts together: each iteration is one solve.
starts = random.uniform(LOW, HIGH, (STARTS, 2))
points, caution = starts.copy(), np.ones(STARTS)
angles, jacobians = predict(points)
for _ in range(30):
    normal = jacobians.swapaxes(1, 2) @ jacobians + caution[:, None, None] * np.eye(2)
    steps = np.linalg.solve(normal, jacobians.swapaxes(1, 2) @ (data - angles)[..., None])
    trials = np.clip(points + steps[..., 0], LOW, HIGH)
    new_angles, new_jacobians = predict(trials)
    better = np.square(new_angles - data).sum(axis=1) < np.square(angles - data).sum(axis=1)
    points[better], angles[better] = trials[better], new_angles[better]
    jacobians[better] = new_jacobians[better]
    caution *= np.where(better, 1 / 3, 4)
costs = np.square(angles - data).sum(axis=1)
found = costs < 1.01 * costs.min()
print(f"{found.sum():,} of {STARTS:,} starts reach the best fit")

fit = least_squares(
    lambda p: predict(p)[0][0] - data, points[costs.argmin()], jac=lambda p: predict(p)[1][0]
)
variance = 2 * fit.cost / (len(TIMES) - len(NAMES))
errors = np.sqrt(variance * np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
for name, value, error, truth in zip(NAMES, fit.x, errors, TRUTH, strict=True):
    print(f"{name} = {value:.3f} ± {error:.3f} (truly {truth})")

figure, (basin, curve) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
basin.plot(*starts[found].T, ".", markersize=3, label="reaches the best fit")
basin.plot(*starts[~found].T, ".", markersize=3, color="0.7", label="does not")
basin.plot(*fit.x, "*", markersize=14, color="firebrick", label="best fit")
basin.set(xlabel=NAMES[0], ylabel=NAMES[1], title="Starting points")
basin.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3, frameon=False)
curve.plot(TIMES, data, ".", color="black", label="data")
curve.plot(TIMES, data + fit.fun, color="firebrick", label="best fit")
curve.set(xlabel="t", ylabel="angle")
curve.legend()
figure.savefig("fitting.png", dpi=150)
