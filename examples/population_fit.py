"""Fit each of 2,000 subjects' pharmacokinetics, from one long table of doses and samples."""

import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ensemblegpu as eg

SUBJECTS = 40 if os.environ.get("ENSEMBLEGPU_SMALL") else 2000
NAMES = ["absorption", "clearance", "volume"]  # 1/h; L/h and L, at 70 kg
TYPICAL, SPREAD = np.array([1.0, 3.0, 35.0]), np.array([0.4, 0.3, 0.25])  # log-normal
NOISE = 0.1  # of the logarithm of a measured concentration


def made_up_study(random):
    """A table with a row for each dose or sample, and the truth behind it, from a closed form."""
    truth, rows = TYPICAL * random.lognormal(0, SPREAD, (SUBJECTS, 3)), []
    for i, (ka, clearance, volume) in enumerate(truth):
        weight, amount = random.uniform(50, 100), random.choice([100, 200, 400])
        doses = 12.0 * np.arange(random.integers(1, 6))
        samples = np.sort(random.uniform(0.25, doses[-1] + 24, random.integers(4, 13)))
        volume *= weight / 70
        ke = clearance * (weight / 70) ** 0.75 / volume
        ages = np.maximum(samples[:, None] - doses, 0)
        exact = amount / volume * ka / (ka - ke) * (np.exp(-ke * ages) - np.exp(-ka * ages)).sum(1)
        measured = exact * random.lognormal(0, NOISE, len(samples))
        rows += [(1001 + i, weight, t, amount, np.nan) for t in doses]
        rows += [(1001 + i, weight, t, np.nan, c) for t, c in zip(samples, measured, strict=True)]
    return pd.DataFrame(rows, columns=["id", "weight", "time", "amount", "measured"]), truth


def oral(t, y, absorption, clearance, volume, weight):
    gut, body = y
    elimination = clearance / volume * (weight / 70) ** -0.25
    return [-absorption * gut, absorption * gut - elimination * body]


def swallow(t, y, absorption, clearance, volume, weight, amount):
    return [y[0] + amount, y[1]]


def concentration(t, y, absorption, clearance, volume, weight):
    return y[1] / (volume * weight / 70)


table, truth = made_up_study(np.random.default_rng(0))
doses = table.dropna(subset="amount").groupby("id")
samples = table.dropna(subset="measured").groupby("id")
subjects = table.groupby("id")[["weight"]].first().assign(**dict(zip(NAMES, TYPICAL, strict=True)))
problem = eg.ODEProblem(
    oral,
    (0, table["time"].max()),
    [0, 0],
    sweep=subjects,
    events=eg.TimedEvent(doses["time"], swallow, values=doses["amount"]),
)
results = {"outputs": {"concentration": concentration}, "save_states": False}
solver = eg.compile_solver(problem, t_eval=samples["time"], sensitivities=NAMES, **results)
# Laid out as the outputs are: a row for each subject, padded with NaN.
is_sample = ~np.isnan(solver().t)
measured = np.full(is_sample.shape, np.nan)
measured[is_sample] = table["measured"].dropna()  # The table is in order of subject.

# Gauss-Newton for all subjects at once, in the logarithms, with the population as the prior.
fitted = np.tile(TYPICAL, (SUBJECTS, 1))
for _ in range(15):
    solution = solver(sweep=dict(zip(NAMES, fitted.T, strict=True)))
    predicted = solution.outputs["concentration"]
    slopes = np.stack([solution.sensitivities[k].outputs["concentration"] for k in NAMES], axis=-1)
    jacobian = np.nan_to_num(slopes * fitted[:, None] / predicted[..., None]) / NOISE
    residuals = np.nan_to_num(np.log(measured / predicted)) / NOISE
    downhill = np.einsum("ntk,nt->nk", jacobian, residuals) - np.log(fitted / TYPICAL) / SPREAD**2
    normal = jacobian.swapaxes(1, 2) @ jacobian + np.diag(SPREAD**-2)
    fitted *= np.exp(np.linalg.solve(normal, downhill[..., None])[..., 0].clip(-0.5, 0.5))
subjects[NAMES] = fitted
for name, error in zip(NAMES, np.median(abs(fitted / truth - 1), axis=0), strict=True):
    print(f"{name}: the median subject's estimate is {error:.1%} from the truth")

figure, (courses, recovery) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
times = np.linspace(*problem.t_span, 600)
curves = eg.solve_ensemble(problem.replace(sweep=subjects), t_eval=times, **results)
curves[:4].plot(ax=courses).set(xlabel="hours", ylabel="concentration (mg/L)")
for row in range(4):
    courses.plot(solution.t[row], measured[row], "o", color=f"C{row}", markersize=4)
recovery.plot(truth[:, 1], subjects["clearance"], ".", markersize=2)
recovery.axline((3, 3), slope=1, color="black", linewidth=0.8)
recovery.set(xlabel="true clearance (L/h)", ylabel="fitted clearance (L/h)")
figure.savefig("population_fit.png", dpi=150)
