"""Write a sweep to HDF5 a batch at a time. Interrupt it and run it again: it carries on.

The sweep is the basins of attraction of a pendulum over three magnets. If you change the model or
the grid, delete the file.
"""

import os
from itertools import islice

import h5py
import matplotlib.pyplot as plt
import numpy as np

import ensemblegpu as eg

POINTS = 24 if os.environ.get("ENSEMBLEGPU_SMALL") else 400
PATH, MEMBERS = f"magnets_{POINTS}.h5", POINTS**2
MAGNETS = np.array([[np.cos(a), np.sin(a)] for a in np.radians([90, 210, 330])])


def pendulum(t, y):
    position, velocity = y[:2], y[2:]
    force = -0.5 * position - 0.2 * velocity
    for magnet in MAGNETS:
        gap = magnet - position
        squared = gap @ gap + 0.25**2
        force = force + gap / (squared * np.sqrt(squared))
    return np.concatenate([velocity, force])


axis = np.linspace(-3, 3, POINTS)
problem = eg.ODEProblem(
    pendulum, (0, 50), [0, 0, 0, 0], sweep=eg.grid({"y0[1]": axis, "y0[0]": axis})
)


def write(most_batches=None):
    with h5py.File(PATH, "a") as file:
        states = file.require_dataset("y_final", (MEMBERS, 4), "f8")
        status = file.require_dataset("status", (MEMBERS,), "i1")
        done = int(file.attrs.get("done", 0))
        print(f"Starting at member {done:,} of {MEMBERS:,}")
        # An SDE would need a fixed `seed` here, so that each run draws the same noise.
        batches = eg.solve_batches(problem, start=done, batch_size=MEMBERS // 16)
        for batch in islice(batches, most_batches):
            rows = slice(done, done + len(batch))
            states[rows], status[rows] = batch.y_final, batch.status
            file.flush()  # The rows reach the file before the count that vouches for them.
            file.attrs["done"] = done = rows.stop
            file.flush()


write(most_batches=5)  # As if interrupted.
write()

with h5py.File(PATH) as file:
    ends = file["y_final"][:, :2]
nearest = np.linalg.norm(ends[:, None] - MAGNETS, axis=2).argmin(axis=1)

figure, ax = plt.subplots(figsize=(6, 6), layout="constrained")
ax.pcolormesh(axis, axis, nearest.reshape(POINTS, POINTS), cmap="cividis")
ax.plot(*MAGNETS.T, "o", color="white", markeredgecolor="black")
ax.set(xlabel="x at release", ylabel="y at release", title="Which magnet wins", aspect="equal")
figure.savefig("resume_hdf5.png", dpi=150)
