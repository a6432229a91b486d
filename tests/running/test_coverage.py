"""A member counts in statistics at the times that it covered, however it ended."""

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu.aggregation.moments import Moments
from ensemblegpu.backends import select

from ..common import close

SHARES = (0, 0.1, 0.5, 0.97, 1)
TIMES = np.array([0, 0.25, 0.5, 0.75])
# No member ends within a step of one of the times.
ENDS = np.repeat([0.125, 0.375, 0.625, 2], [10, 20, 30, 40]) + np.linspace(0, 0.01, 100)


def growth(t, y, end):
    return end * y


def raising(t, y, end):
    if y[0] > np.exp(end * end):
        raise ValueError
    return end * y


def ending(how):
    problem = eg.ODEProblem(growth, (0, 1), [1, 2], sweep={"end": ENDS})
    if how == "exception":
        return problem.replace(fun=raising)
    if how == "nan":
        return problem.replace(fun=lambda t, y, end: end * y + 0 * np.sqrt(end - t))
    if how == "event":
        return problem.replace(events=eg.Event(lambda t, y, end: t - end, terminal=True))
    return problem.replace(sweep={"end": ENDS, "t_span[1]": ENDS})


@pytest.mark.parametrize("dt", [None, 1 / 64])
@pytest.mark.parametrize("how", ["exception", "nan", "event", "span"])
def test_a_member_counts_until_it_ends(backend, how, dt):
    options = {"backend": backend, "dt": dt, "on_failure": "ignore", "batch_size": 37}
    found = eg.ensemble_statistics(ending(how), t_eval=TIMES, quantiles=SHARES, **options)
    exact = np.where(ENDS[:, None] > TIMES, np.exp(ENDS[:, None] * TIMES), np.nan)
    exact = exact[..., None] * [1, 2]
    assert found.count.tolist() == [100, 90, 70, 40]
    assert found.n_failed == (60 if how in ("exception", "nan") else 0)
    for name in ("mean", "var", "min", "max"):
        close(getattr(found, name), getattr(np, f"nan{name}")(exact, axis=0), 1e-4)
    close(found.quantiles, np.nanquantile(exact, SHARES, axis=0), 1e-5)


def unstartable(a):
    if a > 2:
        raise ValueError
    return [a, 1]


@pytest.mark.parametrize("cause", ["exception", "infinity", "constraint"])
def test_a_member_with_no_start_counts_nowhere(backend, cause):
    problem = eg.ODEProblem(lambda t, y, a: 0 * y, (0, 1), unstartable, sweep={"a": [1, 2, 9.0]})
    if cause == "infinity":
        problem = problem.replace(y0=[0, 1], args=(0,), sweep={"y0[0]": [1, 2, np.inf]})
    if cause == "constraint":
        problem = problem.replace(
            fun=lambda t, y, a: [0, y[1] ** 2 + (1 if a > 2 else -1)],
            y0=lambda a: [a, 0.7],
            mass_matrix=np.diag([1, 0]),
        )
    found = eg.ensemble_statistics(
        problem, "Rodas5P", t_eval=[0, 1], quantiles=0.5, backend=backend, on_failure="ignore"
    )
    assert (found.count.tolist(), found.n_failed) == ([2, 2], 1)
    close([found.mean, found.quantiles[0]], np.tile([1.5, 1], (2, 2, 1)), 1e-6)


def test_a_variance_that_overflows_is_infinite(backend):
    problem = eg.ODEProblem(growth, (0, 1), 0, (0,), sweep={"y0": [1, 1e200, 2, 3, -1e300, 4]})
    found = eg.ensemble_statistics(
        problem, t_eval=[1], dt=1, quantiles=0.5, backend=backend, batch_size=2
    )
    assert (found.var.item(), found.quantiles.item()) == (np.inf, 2.5)


def test_a_member_that_the_driver_cut_short_counts_nowhere(backend):
    status = np.array([0, eg.Status.NOT_FINISHED, eg.Status.MAX_STEPS], np.int8)
    (runtime,) = select(backend, None, "float64")
    moments = Moments.of(np.array([[1.0], [100], [3]]), status, runtime, None)
    assert (moments.count.item(), moments.mean.item(), moments.high.item()) == (2, 2, 3)
