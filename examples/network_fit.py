"""Fit the rates of a stiff reaction network to noisy data, by the gradient that `vjp` gives."""

import os

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import ensemblegpu as eg

ITERATIONS = 10 if os.environ.get("ENSEMBLEGPU_SMALL") else 200
STEPS, NOISE = 5, 0.01
TIMES = np.geomspace(1e-4, 100, 40)


def pathway(t, y, k):
    """One enzyme binds each substrate quickly, lets it go, or slowly turns it into the next."""
    substrates, complexes = y[: STEPS + 1], y[STEPS + 1 :]
    enzyme = 1 - complexes.sum()
    binding = k[0] * enzyme * substrates[:-1] - k[1] * complexes
    turning = k[2] * complexes
    return np.concatenate([np.append(0, turning) - np.append(binding, 0), binding - turning])


random = np.random.default_rng(0)
guess = np.repeat([[1000.0], [300.0], [0.3]], STEPS, axis=1)
truth = guess * 4 ** random.uniform(-1, 1, guess.shape)

# A member is one experiment, which starts from a dose of one substrate. All share the rates.
doses = np.concatenate([amount * np.eye(STEPS, 2 * STEPS + 1) for amount in (0.5, 2)])
problem = eg.ODEProblem(pathway, (0, TIMES[-1]), doses[0], args=(truth,), sweep={"y0": doses})
options = {"method": "Rodas5P", "t_eval": TIMES, "rtol": 1e-6, "atol": 1e-9}
exact = eg.solve_ensemble(problem, **options).y
data = exact + random.normal(0, NOISE, exact.shape)


def loss(logarithms):
    """The mean squared misfit in units of the noise, and its gradient in the rates' logarithms."""
    k = np.exp(logarithms).reshape(guess.shape)
    solution, pullback = eg.vjp(problem.replace(args=(k,)), ["k"], **options)
    misfit = (solution.y - data) / NOISE
    gradient = pullback(y=2 * misfit / (NOISE * misfit.size))["k"]
    return np.mean(misfit**2), (gradient * k).ravel()


start = np.log(guess).ravel()
bounds = np.c_[start - 4, start + 4]
fit = minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": ITERATIONS})
rates = np.exp(fit.x).reshape(guess.shape)
print(
    f"{fit.nfev} gradients take the loss from {loss(start)[0]:.0f} to {fit.fun:.2f}; noise gives 1"
)
print(f"The worst of {rates.size} rates is off by {abs(rates / truth - 1).max():.0%}")

fitted = eg.solve_ensemble(problem.replace(args=(rates,)), **options).y
figure, (curves, found) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for i in range(STEPS + 1):
    curves.semilogx(TIMES, data[STEPS, :, i], ".", color=f"C{i}")
    curves.semilogx(TIMES, fitted[STEPS, :, i], color=f"C{i}", label=f"S{i}")
curves.set(xlabel="t", ylabel="free substrate", title="One of the experiments, and the fit")
curves.legend(ncols=2)
found.loglog(truth.ravel(), guess.ravel(), "x", color="0.6", label="first guess")
found.loglog(truth.ravel(), rates.ravel(), "o", color="firebrick", label="fit")
found.axline((1, 1), (10, 10), color="black", linewidth=0.5)
found.set(xlabel="true rate", ylabel="estimate", title="The rates")
found.legend()
figure.savefig("network_fit.png", dpi=150)
