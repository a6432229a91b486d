"""One case arrives in a town of a thousand: does the outbreak die out, or how large does it get?"""

import os

import matplotlib.pyplot as plt
import numpy as np

import ensemblegpu as eg

PATHS = 200 if os.environ.get("ENSEMBLEGPU_SMALL") else 5000
PEOPLE, DAYS_ILL, LAST_DAY = 1000, 5, 1000
R0 = np.linspace(0.5, 4, 15)  # how many people a first case infects, on average


def rates(t, y, r0):
    susceptible, ill, _ = y
    return [r0 / DAYS_ILL * susceptible * ill / PEOPLE, ill / DAYS_ILL]


infection, recovery = [-1, 1, 0], [0, -1, 1]
problem = eg.JumpProblem(
    rates,
    [infection, recovery],
    (0, LAST_DAY),
    [PEOPLE - 1, 1, 0],
    sweep={"r0": R0},
    paths=PATHS,
    state_names=["susceptible", "ill", "recovered"],
)
sizes = eg.solve_ensemble(problem, seed=0).y_final[:, 2].reshape(len(R0), PATHS)
few = problem.replace(sweep={"r0": [2.0]}, paths=20)
courses = eg.solve_ensemble(few, t_eval=np.linspace(0, 100, 501), seed=0)

figure, (paths, spread, chance) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
courses.plot("ill", ax=paths, drawstyle="steps-post")
paths.set(xlabel="days", title="20 outbreaks with R0 = 2", yscale="symlog", ylim=(0, None))
for r0 in (1.25, 2, 3):
    (row,) = sizes[np.isclose(R0, r0)]
    spread.hist(row, np.arange(0, PEOPLE + 1, 20), histtype="step", log=True, label=f"R0 = {r0}")
spread.set(xlabel="people infected in all", ylabel="outbreaks")
spread.legend(loc="upper center")

# While cases are few they form a branching process, which dies out with the probability 1 / R0.
fine = np.linspace(R0[0], R0[-1], 200)
chance.plot(fine, np.minimum(1 / fine, 1), color="black", linewidth=0.8, label="branching process")
chance.plot(R0, (sizes < PEOPLE / 10).mean(axis=1), "o", label="simulated")
chance.set(xlabel="R0", ylabel="share that infects under 10%", ylim=(0, 1.05))
chance.legend()
figure.savefig("outbreaks.png", dpi=150)
