"""Where a parachute lands after falling through a tabulated wind that turns with height."""

import os

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import ensemblegpu as eg

DROPS = 2**8 if os.environ.get("ENSEMBLEGPU_SMALL") else 2**16
GRAVITY, MASS = 9.81, 90.0

# A made-up sounding, in m and m/s. Tables may have two or three axes too.
HEIGHTS = np.array([0, 100, 300, 600, 1000, 1500, 2200, 3000, 4000])
eastward = eg.Table(HEIGHTS, [1, 4, 7, 9, 8, 5, 0, -5, -9])
northward = eg.Table(HEIGHTS, [-1, -3, -3, 0, 4, 8, 11, 12, 10])


def fall(t, y, drag_area, gustiness):
    height, velocity = y[2], y[3:]
    airflow = gustiness * np.array([eastward(height), northward(height), 0]) - velocity
    density = 1.225 * np.exp(-height / 8500)
    drag = 0.5 * density * drag_area * np.linalg.norm(airflow) * airflow
    return np.concatenate([velocity, drag / MASS - [0, 0, GRAVITY]])


uncertain = {
    "drag_area": stats.lognorm(0.15, scale=20),  # m²
    "gustiness": stats.norm(1, 0.1),
    "y0[2]": (1500, 4000),
}
problem = eg.ODEProblem(
    fall,
    (0, 3600),
    [0, 0, 3000, 0, 0, 0],
    sweep=eg.sample(DROPS, uncertain, seed=0),
    events=[eg.Event(lambda t, y, *args: y[2], terminal=True)],
)
solution = eg.solve_ensemble(problem)
print(solution)
print(f"The fall takes {solution.t_final.min():.0f} to {solution.t_final.max():.0f} s")

figure, (wind, ground) = plt.subplots(
    1, 2, figsize=(9, 4.5), width_ratios=[1, 2], layout="constrained"
)
wind.plot(eastward(HEIGHTS), HEIGHTS, ".-", label="eastward")
wind.plot(northward(HEIGHTS), HEIGHTS, ".-", label="northward")
wind.set(xlabel="wind (m/s)", ylabel="height (m)")
wind.legend()
dots = ground.scatter(*solution.y_final[:, :2].T, c=solution.sweep["y0[2]"], s=2, linewidths=0)
ground.plot(0, 0, "k+", markersize=12)
ground.set(xlabel="east (m)", ylabel="north (m)", title="Landings after a release at +")
ground.axis("equal")
figure.colorbar(dots, label="height of release (m)")
figure.savefig("falling_body.png", dpi=150)
