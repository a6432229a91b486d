"""Uncertainty bands for an epidemic, with and without a lockdown. No member is kept in memory."""

import os

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import ensemblegpu as eg

MEMBERS = 2**8 if os.environ.get("ENSEMBLEGPU_SMALL") else 2**15
LOCKDOWN = (50, 110)


def seir(t, y, r0, latent_days, infectious_days, reduction):
    susceptible, exposed, infectious = y
    # The solver sees this branch, and steps exactly on both of its times.
    contacts = 1 - reduction if LOCKDOWN[0] <= t < LOCKDOWN[1] else 1
    infections = contacts * r0 / infectious_days * susceptible * infectious
    onsets = exposed / latent_days
    return [-infections, infections - onsets, onsets - infectious / infectious_days]


uncertain = {
    "r0": stats.lognorm(0.1, scale=2.8),
    "latent_days": (2.5, 4),
    "infectious_days": stats.gamma(60, scale=0.1),
}
problem = eg.ODEProblem(
    seir,
    (0, 240),
    [1 - 1e-5, 1e-5, 0],
    sweep=eg.sample(MEMBERS, uncertain, seed=0),
    state_names=["susceptible", "exposed", "infectious"],
)

figure, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
for label, reduction in {"no lockdown": 0.0, "contacts halved": 0.5}.items():
    statistics = eg.ensemble_statistics(
        problem.replace(args=(2.8, 3.0, 6.0, reduction)),
        t_eval=np.arange(241),
        quantiles=(0.05, 0.25, 0.75, 0.95),
    )
    print(f"{label}: {1 - statistics.mean[-1, 0]:.0%} are infected in the end, on average")
    statistics.plot("infectious", ax=ax, label=label)
ax.axvspan(*LOCKDOWN, color="0.93", zorder=0, label="lockdown")
ax.set(xlabel="day", ylabel="share of people who are infectious")
ax.legend()
figure.savefig("epidemic.png", dpi=150)
