"""Train a small network with PyTorch to be the right-hand side of a damped pendulum."""

import os

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import nn

import ensemblegpu as eg

SMALL = bool(os.environ.get("ENSEMBLEGPU_SMALL"))
MEMBERS, HIDDEN, ITERATIONS = (16, 8, 30) if SMALL else (256, 32, 500)
SPAN, TIMES = (0, 2), np.linspace(0, 2, 9)


def pendulum(t, y):
    return [y[1], -np.sin(y[0]) - 0.2 * y[1]]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 2))

    def forward(self, t, y):
        return self.layers(y)


torch.manual_seed(0)
starts = 4 * torch.rand(MEMBERS, 2, dtype=torch.float64) - 2
truth = eg.ODEProblem(pendulum, SPAN, [0, 0])
observed = eg.torch.solve(truth, sweep={"y0": starts}, t_eval=TIMES).y

network = Network()
learned = eg.ODEProblem(network, SPAN, [0, 0])
optimizer = torch.optim.Adam(network.parameters(), lr=0.03)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, ITERATIONS)

losses = []
for _ in range(ITERATIONS):
    solution = eg.torch.solve(learned, sweep={"y0": starts}, t_eval=TIMES, rtol=1e-4)
    loss = (solution.y - observed).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    losses.append(loss.item())
print(f"mean squared error: {losses[0]:.3g} at first, {losses[-1]:.3g} after {ITERATIONS} steps")

# A new start, followed for ten times as long as in training.
longer = {"shared": {"y0": [2.0, 0.0], "t_span[1]": 20.0}, "t_eval": np.linspace(0, 20, 400)}
with torch.no_grad():
    exact = eg.torch.solve(truth, **longer)
    predicted = eg.torch.solve(learned, **longer)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
left.semilogy(losses)
left.set(xlabel="step", ylabel="mean squared error", title="Training")
right.plot(*exact.y[0].T, label="pendulum")
right.plot(*predicted.y[0].T, "--", label="network")
right.set(xlabel="angle", ylabel="angular velocity", title="From a new start")
right.legend()
figure.savefig("neural_ode.png", dpi=150)
