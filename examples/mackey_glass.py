"""Blood cells are made in response to an earlier count. Longer delays bring cycles, then chaos."""

import os

import matplotlib.pyplot as plt
import numpy as np

import ensemblegpu as eg

MEMBERS, DAYS = (40, 1000) if os.environ.get("ENSEMBLEGPU_SMALL") else (2000, 6000)
PEAKS = 60


def blood(t, y, past, delay):
    before = past(t - delay)
    return 0.2 * before / (1 + before**10) - 0.1 * y


def growth(t, y, delay, *, past):
    return blood(t, y, past, delay)[0]


def earlier(t, y, delay, *, past):
    return past(t - delay)[0]


problem = eg.DDEProblem(blood, (0, DAYS), [1.2], sweep={"delay": [4.0, 10.0, 17.0]})
times = np.linspace(20, 1000, 4000)
orbits = eg.solve_ensemble(problem, t_eval=times, outputs={"cells": 0, "earlier": earlier})

# The count peaks where its growth falls through zero. The last peaks lie on the attractor.
delays = np.linspace(5, 22, MEMBERS)
peak = eg.Event(growth, direction=-1, record=PEAKS, keep="last")
peaks = eg.solve_ensemble(problem.replace(sweep={"delay": delays}, events=peak)).y_events[0]

figure, (course, orbit, diagram) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
orbits.plot("cells", ax=course, linewidth=1).set(xlabel="days", xlim=(20, 320))
orbits[2].plot("cells", x="earlier", ax=orbit, color="C2", linewidth=0.6)
orbit.set(xlabel="cells, 17 days earlier", title="delay = 17")
diagram.plot(np.repeat(delays, PEAKS), peaks.ravel(), ",", color="black", alpha=0.3)
diagram.set(xlabel="delay (days)", ylabel="peaks of the count")
figure.savefig("mackey_glass.png", dpi=150)
