"""Small ensembles whose answers are known in closed form.

Each check takes options of `solve_ensemble`, and yields `(what, error, limit)`. The number of
members fills no whole number of lanes or blocks, and they take different steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..events import Event
from ..gradients import vjp
from ..problem import DDEProblem, JumpProblem, ODEProblem, SDEProblem
from ..solving import solve_ensemble
from ..summaries import Integral, Min
from ..table import Table

Findings = Iterator[tuple[str, float, float]]

# An odd number of members, so that the last vector of lanes or block of threads is part empty.
_RATES = np.linspace(1, 3, 301)


def _error(found: Any, exact: Any) -> float:
    """The largest, as a share of the largest exact value. It is NaN if any value is."""
    return float(np.abs(found - exact).max() / np.abs(exact).max())


def _limit(options: dict[str, Any]) -> float:
    return 2e-5 if options["dtype"] == "float64" else 2e-3


def _spring(t: Any, y: Any, w: Any) -> Any:
    return [y[1], -w * w * y[0]]


def adaptive_steps(**options: Any) -> Findings:
    times, limit = np.linspace(0, 4, 9), _limit(options)
    problem = ODEProblem(_spring, (0, 4), [1, 0], sweep={"w": _RATES})
    summaries = {"least": Min(0), "area": Integral(0)}
    solution = solve_ensemble(problem, t_eval=times, summaries=summaries, **options)
    yield "states at t_eval", _error(solution.y[..., 0], np.cos(np.outer(_RATES, times))), limit
    yield "least value", _error(solution.summaries["least"], -1), limit
    yield "integral", _error(solution.summaries["area"], np.sin(4 * _RATES) / _RATES), limit


def fixed_steps(**options: Any) -> Findings:
    ramp = Table([0.0, 2.0, 4.0], [0.0, 2.0, 4.0], texture=True)
    problem = ODEProblem(
        lambda t, y, k: [np.exp(-k * y[0]), ramp(k)], (0, 1), [0, 0], sweep={"k": _RATES}
    )
    options["dtype"] = "float32"
    final = solve_ensemble(problem, "RK4", dt=0.01, **options).y_final
    yield "fixed steps in float32", _error(final[:, 0], np.log1p(_RATES) / _RATES), 1e-5
    # A texture unit keeps the position within a cell to 1/256.
    yield "table in a texture", _error(final[:, 1], _RATES), 2 / 256 / _RATES.max()


def stiff_steps(**options: Any) -> Findings:
    def follower(t: Any, y: Any, k: Any) -> Any:
        return [-k * (y[0] - y[1]) - y[1], -y[1]]

    problem = ODEProblem(follower, (0, 1), [2, 1], sweep={"k": 100**_RATES})
    solution = solve_ensemble(problem, "Rodas5P", **options)
    yield "stiff solve", _error(solution.y_final, np.exp(-1)), _limit(options)


def noise(**options: Any) -> Findings:
    paths = 20_001
    problem = SDEProblem(lambda t, y: [1, 1], lambda t, y: [1, 1], (0, 1), [0, 0], paths=paths)
    options |= {"dt": 1 / 8, "seed": 1}
    walks = solve_ensemble(problem, **options).y_final.astype(float) - 1
    # Each limit is five standard errors.
    spread = 5 / paths**0.5
    yield "mean of noise", np.abs(walks.mean(axis=0)).max(), spread
    yield "covariance of noise", _error(np.cov(walks.T), np.eye(2)), 2**0.5 * spread
    yield "kurtosis of noise", _error((walks**4).mean(axis=0), 3), 96**0.5 / 3 * spread
    options |= {"backend": "cpu", "device": None, "batch_size": 7000}
    again = solve_ensemble(problem, **options).y_final - 1
    yield "same paths in batches on the CPU", _error(walks, again), _limit(options)


def jumps(**options: Any) -> Findings:
    paths, mean = 20_001, -10 * np.expm1(-1)
    problem = JumpProblem(lambda t, y: [10, y[0]], [[1], [-1]], (0, 1), [0], paths=paths)
    counts = solve_ensemble(problem, seed=1, **options).y_final.astype(float)
    # They are Poisson's, and each limit is five standard errors.
    yield "mean of a jump process", _error(counts.mean(), mean), 5 / (mean * paths) ** 0.5
    yield "variance of a jump process", _error(counts.var(), mean), 5 * (2.2 / paths) ** 0.5


def delays(**options: Any) -> Findings:
    problem = DDEProblem(lambda t, y, past, k: k * past(t - 1), (0, 3), [1], sweep={"k": _RATES})
    exact = 1 + 3 * _RATES + 2 * _RATES**2 + _RATES**3 / 6
    yield (
        "delayed solve",
        _error(solve_ensemble(problem, **options).y_final[:, 0], exact),
        _limit(options),
    )


def events(**options: Any) -> Findings:
    bounce = Event(lambda t, y, g: y[0], lambda t, y, g: [y[0], -0.5 * y[1]], terminal=2)
    problem = ODEProblem(
        lambda t, y, g: [y[1], -g], (0, 10), [1, 0], sweep={"g": _RATES}, events=[bounce]
    )
    solution = solve_ensemble(problem, sensitivities=["g"], **options)
    impacts, limit = np.outer(np.sqrt(2 / _RATES), [1, 2]), _limit(options)
    yield "times of events", _error(solution.t_events[0][:, :2], impacts), limit
    shifts = solution.sensitivities["g"].t_events[0][:, :2]
    yield "sensitivities through events", _error(shifts, -impacts / (2 * _RATES[:, None])), limit


def gradients(**options: Any) -> Findings:
    """With this many inputs the derivative is taken in reverse."""
    weights = np.array([0.1, 0.2, 0.3])
    problem = ODEProblem(
        lambda t, y, k, c: -k * c.sum() * y, (0, 1), [1], args=(1.0, weights), sweep={"k": _RATES}
    )
    solution, pullback = vjp(problem, ["k", "c"], "RK4", dt=0.02, **options)
    found = pullback(y_final=np.ones_like(solution.y_final))
    final, limit = np.exp(-_RATES * weights.sum()), _limit(options)
    yield "gradient in a swept input", _error(found["k"], -weights.sum() * final), limit
    yield "gradient in a shared input", _error(found["c"], -(_RATES * final).sum()), limit


CHECKS: tuple[Callable[..., Findings], ...] = (
    adaptive_steps,
    fixed_steps,
    stiff_steps,
    noise,
    jumps,
    delays,
    events,
    gradients,
)
