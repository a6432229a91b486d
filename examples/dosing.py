"""A virtual population takes a drug twice a day: its exposure (AUC) and peak on the last day."""

import os

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import ensemblegpu as eg

PATIENTS = 2**8 if os.environ.get("ENSEMBLEGPU_SMALL") else 2**15
DOSE, HOURS, TOXIC = 200, 96, 12  # mg, h, mg/L


def oral(t, y, absorption, clearance, volume):
    gut, concentration = y
    return [-absorption * gut, (absorption * gut - clearance * concentration) / volume]


def swallow(t, y, *patient):
    return [y[0] + DOSE, y[1]]


population = {
    "absorption": stats.lognorm(0.4, scale=1.0),  # 1/h
    "clearance": stats.lognorm(0.3, scale=2.5),  # L/h
    "volume": stats.lognorm(0.2, scale=35),  # L
}
problem = eg.ODEProblem(
    oral,
    (0, HOURS),
    [0, 0],
    sweep=eg.sample(PATIENTS, population, seed=0),
    events=[eg.TimedEvent(np.arange(0, HOURS, 12), swallow)],
    state_names=["gut", "concentration"],
)
last_day = (HOURS - 24, HOURS)
solution = eg.solve_ensemble(
    problem,
    t_eval=np.linspace(0, HOURS, 4 * HOURS + 1),  # For the figure only: summaries need none.
    summaries={"AUC": eg.Integral(1, window=last_day), "peak": eg.Max(1, window=last_day)},
)

patients = solution.to_dataframe()
print(patients[["AUC", "peak"]].quantile([0.05, 0.5, 0.95]).round(1))
print(f"{(patients['peak'] > TOXIC).mean():.1%} of patients exceed {TOXIC} mg/L")

figure, (course, exposure, peak) = plt.subplots(
    1, 3, figsize=(11, 3.8), width_ratios=[2, 1, 1], layout="constrained"
)
solution.plot("concentration", ax=course).set(xlabel="hours", ylabel="concentration (mg/L)")
solution.plot("AUC", ax=exposure).set(xlabel="AUC on the last day (mg h/L)", ylabel="patients")
solution.plot("peak", ax=peak).set(xlabel="peak on the last day (mg/L)", ylabel="patients")
peak.axvline(TOXIC, color="firebrick", linestyle="--", label="toxic")
peak.legend()
figure.savefig("dosing.png", dpi=150)
