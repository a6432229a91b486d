"""Tau-leaping, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ensemblegpu as eg

from .common import BIRTH_AND_DEATH, assert_distributed, assert_poisson, immigration, solve


def leap(*problem, **options):
    return solve(*problem, "TauLeaping", **options)


def test_it_leaps_at_high_counts_and_is_exact_at_low_ones(backend):
    times = np.array([0.01, 3, 8, 13])
    found = leap(
        lambda t, y: [y[0]], [[-1]], 13, [10**6], t_eval=times, paths=1000, backend=backend
    )
    assert found.n_steps.max() < 1000
    assert_allclose(found.y[:, 0].std(), 99.2, rtol=0.1)
    assert_allclose(found.y[:, :2, 0].mean(axis=0), 1e6 * np.exp(-times[:2]), rtol=1e-3)
    for k in 2, 3:
        assert_distributed(found.y[:, k, 0], stats.binom(10**6, np.exp(-times[k])).cdf)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_variance_at_an_equilibrium_is_not_inflated(dtype):
    sweep = {"sweep": {"arrival": [1e4]}}
    found = leap(immigration, BIRTH_AND_DEATH, 8, [0], problem=sweep, dtype=dtype)
    assert_poisson(found.y_final[:, 0], -1e4 * np.expm1(-8))
    assert found.n_steps.max() < 1000


def test_outputs_within_one_leap_have_independent_increments():
    times = [1e-3, 0.02, 0.5, 0.999, 1]
    found = leap(lambda t, y: [1000.0], [[1]], 1, [10**6], t_eval=times)
    assert (found.n_steps == 1).all()
    increments = np.diff(found.y[..., 0], prepend=10**6)
    for counts, mean in zip(increments.T, 1000 * np.diff(times, prepend=0), strict=True):
        assert_poisson(counts, mean)
    assert abs(np.corrcoef(increments.T) - np.eye(5)).max() < 0.03
    assert_array_equal(leap(lambda t, y: [1000.0], [[1]], 1, [10**6]).y_final, found.y_final)


def test_fixed_leaps_have_second_order():
    errors = []
    for dt in 0.1, 0.05:
        found = leap(lambda t, y: [y[0]], [[-1]], 2, [10**12], dt=dt, paths=8)
        assert (found.n_steps == round(2 / dt)).all()
        errors.append(found.y_final.mean() / 1e12 - np.exp(-2))
    assert_allclose(errors[0] / errors[1], 4, rtol=0.1)


def test_no_count_is_negative_however_long_dt_is():
    def rates(t, y):
        return [y[0] * y[1] * 0.1, 5 * y[2]]

    times = np.geomspace(1e-3, 5, 30)
    found = leap(rates, [[-1, -1, 1], [0, 0, -1]], 5, [1000, 900, 0], dt=1, t_eval=times, paths=500)
    assert found.y.min() == 0
    assert (found.y[..., 0] - found.y[..., 1] == 100).all()


def test_a_rate_that_is_steep_in_a_high_count_shortens_the_leaps():
    def rates(t, y):
        return [1e4 * (10**5 - y[0]), y[0]]

    found = leap(rates, BIRTH_AND_DEATH, 2e-3, [10**5], paths=5000)
    assert_distributed(found.y_final[:, 0], stats.binom(10**5, 1e4 / 10001).cdf)


def test_a_rare_reaction_follows_a_count_that_leaps():
    summaries = {"area": eg.Integral(0)}
    found = leap(
        lambda t, y: [y[0], 3e-6 * y[0]], [[-1, 0], [0, 1]], 4, [10**6, 0], summaries=summaries
    )
    assert_poisson(found.y_final[:, 1], -3 * np.expm1(-4))
    assert_allclose(found.summaries["area"].mean(), -1e6 * np.expm1(-4), rtol=5e-4)


def test_rates_that_vary_in_time():
    def rates(t, y):
        return [1e4 * (1 + np.sin(t)), 30 * np.exp(-(((t - 7) / 0.1) ** 2))]

    found = leap(rates, np.eye(2), 10, [0, 0], paths=2000)
    assert_poisson(found.y_final[:, 0], 1e4 * (11 - np.cos(10)))
    assert_poisson(found.y_final[:, 1], 3 * np.sqrt(np.pi))
    assert found.n_steps.max() < 5000


def test_an_explosion_ends_where_counts_would_be_inexact():
    found = leap(lambda t, y: [y[0]], [[1]], 100, [1], paths=4, on_failure="ignore")
    assert (found.status == eg.Status.MODEL_ERROR).all()


@pytest.mark.parametrize("options", [{}, {"dt": 0.05}])
@pytest.mark.parametrize("total", [1, 200])
def test_leaps_keep_within_a_capacity(total, options):
    def rates(t, y, total):
        return [5 * (total - y[0]), 0.05 * y[0], 4000]

    changes, problem = [[1, 0], [-1, 0], [0, 1]], {"args": (float(total),)}
    found = solve(rates, changes, 1, [0, 1e5], "TauLeaping", paths=1000, problem=problem, **options)
    assert_distributed(found.y_final[:, 0], stats.binom(total, -np.expm1(-5.05) * 5 / 5.05).cdf)
