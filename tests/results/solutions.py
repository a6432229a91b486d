"""A few solutions with closed forms, solved once for all these tests."""

from functools import cache

import numpy as np

import ensemblegpu as eg

TIMES = np.linspace(0, 1, 5)
RATES, LEVELS = np.array([1.0, 2, 3, 4]), np.array([0.0, 0.25, 0.5])


def relax(t, y, rate, level):
    return -rate * (y - level)


PROBLEM = eg.ODEProblem(
    relax, (0, 1), [1, 2], sweep=eg.grid(rate=RATES, level=LEVELS), state_names=["a", "b"]
)


def relaxed(rate, level, start=1, t=1):
    return level + (start - level) * np.exp(-rate * t)


def plain(sweep=PROBLEM.sweep, backend="cpu", **options):
    options = {"t_eval": TIMES, "summaries": {"low": eg.Min(0)}, "on_failure": "ignore"} | options
    return eg.solve_ensemble(PROBLEM.replace(sweep=sweep), backend=backend, **options)


def failing():
    """Members 3 to 5 fail."""
    return plain(eg.grid(rate=[1, np.nan, 3, 4], level=LEVELS))


@cache
def rich():
    """An axis of arrays, awkward names, events and sensitivities."""
    problem = eg.ODEProblem(
        lambda t, y, state, p: -state * p[0] * y,
        (0, 1),
        [1, 2],
        args=(1.0, [1.0]),
        sweep=eg.grid({"state": RATES, "y0": [[1, 2], [3, 4], [5, 6]], "p[0]": [1.0]}),
        events=[eg.TimedEvent([0.5], record=2), eg.TimedEvent([0.25, 0.75])],
        state_names=["status", "θ"],
    )
    return eg.solve_ensemble(
        problem,
        backend="cpu",
        t_eval=TIMES,
        summaries={"mg/L": eg.Integral(0), "y": eg.Integral(1)},
        sensitivities=["state", "y0"],
    )


SAMPLED = [[0.5, 1], [0.25], [0.1, 0.2, 0.9], []]
PADDED = np.array([[*row, *[np.nan] * (3 - len(row))] for row in SAMPLED])
STUDY = PROBLEM.replace(
    sweep={"rate": RATES},
    args=(1.0, 0.0),
    events=eg.Event(lambda t, y, rate, level: y[0] - 0.5, record=1, keep="last"),
)
OUTPUTS = {"total": lambda t, y, *p: y.sum(), "rate": lambda t, y, k, level: [k * y[0], 1e-3 * t]}


@cache
def study(save_states=False):
    """Times that differ by row, outputs, and the derivatives of those and of an event's records."""
    options = {"t_eval": SAMPLED, "outputs": OUTPUTS, "sensitivities": ["rate", "y0"]}
    return eg.solve_ensemble(STUDY, backend="cpu", save_states=save_states, **options)


@cache
def roots():
    problem = eg.RootProblem(lambda y, c: y * y - c, 1, sweep={"c": RATES}, state_names=["side"])
    return eg.solve_ensemble(problem, backend="cpu", sensitivities=["c"])


@cache
def settled():
    return eg.steady_state(PROBLEM, backend="cpu")


def noisy(sweep, paths=5):
    problem = eg.SDEProblem(
        lambda t, y, speed: [speed], lambda *_: [0.1], (0, 1), 0, (1.0,), sweep=sweep, paths=paths
    )
    return eg.solve_ensemble(problem, backend="cpu", dt=0.5, seed=2**63 - 1)


@cache
def rotating():
    problem = eg.ODEProblem(lambda t, y, w: 1j * w * y, (0, 1), [1 + 0j], sweep={"w": RATES})
    return eg.solve_ensemble(problem, backend="cpu", t_eval=TIMES)


@cache
def statistics(quantiles=()):
    return eg.ensemble_statistics(PROBLEM, backend="cpu", t_eval=TIMES, quantiles=quantiles)
