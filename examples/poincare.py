"""A driven, damped pendulum: its Poincaré section, and a map of its largest Lyapunov exponent."""

import os

import matplotlib.pyplot as plt
import numpy as np

import ensemblegpu as eg

SIDE, PERIODS = (6, 40) if os.environ.get("ENSEMBLEGPU_SMALL") else (96, 200)
FREQUENCY = 2 / 3
PERIOD = 2 * np.pi / FREQUENCY
STROBE = PERIOD * np.arange(1, PERIODS + 1)
SETTLED = STROBE[PERIODS // 4]


def pendulum(t, y, drive, damping):
    angle, speed = y[:2]
    return [speed, drive * np.cos(FREQUENCY * t) - damping * speed - np.sin(angle)]


def with_tangents(t, y, drive, damping):
    """After the pendulum come two small disturbances of it, and the logarithms of their growth."""
    jacobian = np.array([[0, 1], [-np.cos(y[0]), -damping]])
    tangents = jacobian @ y[2:6].reshape(2, 2)
    return [*pendulum(t, y, drive, damping), *tangents.ravel(), 0, 0]


def orthonormalise(t, y, drive, damping):
    q, r = np.linalg.qr(y[2:6].reshape(2, 2))
    growth = np.log(np.abs(np.diag(r))) if t > SETTLED else np.zeros(2)
    return [*y[:2], *q.ravel(), *(y[6:] + growth)]


# Once in each period of the drive, for many starts. Only the last firings lie on the attractor.
strobe = eg.TimedEvent(STROBE, record=3 * PERIODS // 4, keep="last")
starts = eg.sample(4 * SIDE, {"y0[angle]": (-np.pi, np.pi), "y0[speed]": (-1, 1)}, seed=0)
problem = eg.ODEProblem(
    pendulum,
    (0, STROBE[-1]),
    [0, 0],
    args=(1.5, 0.25),
    sweep=starts,
    events=strobe,
    state_names=["angle", "speed"],
)
angle, speed = eg.solve_ensemble(problem).y_events[0].reshape(-1, 2).T

problem = eg.ODEProblem(
    with_tangents,
    (0, STROBE[-1]),
    [0.2, 0, 1, 0, 0, 1, 0, 0],
    sweep=eg.grid(drive=np.linspace(0.8, 2, SIDE), damping=np.linspace(0.15, 0.7, SIDE)),
    events=eg.TimedEvent(STROBE, orthonormalise),
)
exponents = {
    name: eg.Sum(lambda t, y, *args, i=i: y[i] / (STROBE[-1] - SETTLED), STROBE[-1:])
    for name, i in {"largest exponent": 6, "other exponent": 7}.items()
}
solution = eg.solve_ensemble(problem, summaries=exponents, atol=1e-7)
largest, other = solution.summaries.values()
# Areas shrink at the rate of the damping, which checks the sum of the exponents.
error = abs(largest + other + solution.sweep["damping"]).max()
print(f"{(largest > 0.01).mean():.0%} are chaotic; the exponents' sum is right within {error:.0e}")

figure, (section, chaos) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
section.plot((angle + np.pi) % (2 * np.pi) - np.pi, speed, ",", color="black")
section.set(xlabel="angle", ylabel="speed", title="drive 1.5, damping 0.25")
solution.plot("largest exponent", ax=chaos, cmap="RdBu_r", vmin=-0.2, vmax=0.2)
figure.savefig("poincare.png", dpi=150)
