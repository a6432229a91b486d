import numpy as np
from scipy import stats

import ensemblegpu as eg

BIRTH_AND_DEATH = [[1], [-1]]


def immigration(t, y, arrival=10.0, death=1.0):
    return [arrival, death * y[0]]


def solve(rates, changes, end, y0, method=None, *, paths=20_000, problem=None, **options):
    options = {"backend": "cpu", "seed": 1, "on_failure": "raise"} | options
    made = eg.JumpProblem(rates, changes, (0, end), y0, paths=paths, **problem or {})
    return eg.solve_ensemble(made, method, **options)


def assert_distributed(counts, cdf):
    """Kolmogorov and Smirnov's test, at a level of 1e-4 or less."""
    assert (counts == np.rint(counts)).all()
    values = np.arange(counts.min() - 1, counts.max() + 1)
    found = np.searchsorted(np.sort(counts), values, "right") / len(counts)
    assert abs(found - cdf(values)).max() < 2.23 / np.sqrt(len(counts))


def assert_poisson(counts, mean):
    assert_distributed(counts, stats.poisson(mean).cdf)
