"""The firing rate of Izhikevich's spiking neuron, by its input current and its adaptation."""

import os

import matplotlib.pyplot as plt
import numpy as np

import ensemblegpu as eg

POINTS = 12 if os.environ.get("ENSEMBLEGPU_SMALL") else 120
CURRENTS, ADAPTATIONS = np.linspace(0, 20, POINTS), np.linspace(2, 10, POINTS)
DURATION = 2000  # ms


def neuron(t, y, current, adaptation):
    voltage, recovery = y
    return [
        0.04 * voltage**2 + 5 * voltage + 140 - recovery + current,
        0.02 * (0.2 * voltage - recovery),
    ]


spike = eg.Event(
    lambda t, y, current, adaptation: y[0] - 30,
    lambda t, y, current, adaptation: [-65, y[1] + adaptation],
    direction=1,
    record=0,  # Spikes are counted all the same.
)
problem = eg.ODEProblem(
    neuron,
    (0, DURATION),
    [-70, -14],
    sweep=eg.grid(current=CURRENTS, adaptation=ADAPTATIONS),
    events=[spike],
    state_names=["voltage", "recovery"],
)
solution = eg.solve_ensemble(problem)
print(solution)
rates = solution.n_events[0].reshape(POINTS, POINTS) / (DURATION / 1000)

one = problem.replace(sweep={"current": [10], "adaptation": [8]}, t_span=(0, 200))
trace = eg.solve_ensemble(one, t_eval=np.linspace(0, 200, 20_001))

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
trace.plot("voltage", ax=left)
left.set(xlabel="t (ms)", ylabel="voltage (mV)", title="Current 10, adaptation 8")
mesh = right.pcolormesh(CURRENTS, ADAPTATIONS, rates.T)
right.set(xlabel="current", ylabel="adaptation")
figure.colorbar(mesh, label="spikes a second")
figure.savefig("neuron.png", dpi=150)
