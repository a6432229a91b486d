"""Whole solves against closed forms: geometric Brownian motion and Ornstein-Uhlenbeck processes."""

import numpy as np
import pytest
from scipy.linalg import expm

import ensemblegpu as eg

from .noisy import METHODS, assert_covariance, geometric, solve, wiener

STRONG_ORDERS = {"EulerMaruyama": 0.5, "Milstein": 1, "Heun": 1, "SIEA": 1}
over_methods = pytest.mark.parametrize("method", METHODS)
over_interpretations = pytest.mark.parametrize("interpretation", ["ito", "stratonovich"])


def errors(problem, method, dt):
    """Each member's error, against the exact solution along its own noise."""
    rate, volatility = problem.args
    w = solve(wiener(problem), dt=dt).y_final
    span = problem.t_span[1] - problem.t_span[0]
    exponent = rate * span - (problem.interpretation == "ito") * volatility**2 * abs(span) / 2
    return solve(problem, method, dt=dt).y_final - np.exp(exponent + volatility * w)


@over_methods
@over_interpretations
@pytest.mark.parametrize("span", [(0, 1), (1, 0)], ids=["forward", "backward"])
def test_strong_order(method, interpretation, span):
    problem = geometric(0.3, 0.8, t_span=span, interpretation=interpretation, paths=4000)
    coarse, fine = (abs(errors(problem, method, dt)).mean() for dt in (2**-6, 2**-10))
    assert np.log2(coarse / fine) / 4 == pytest.approx(STRONG_ORDERS[method], abs=0.06)


@over_methods
@over_interpretations
def test_weak_order(method, interpretation):
    # Heun's drift has order 2, so its first-order error shows only where the noise dominates.
    args = (0.0, 1.0) if method == "Heun" else (1.0, 0.3)
    problem = geometric(*args, interpretation=interpretation, paths=200_000)
    coarse, fine = (errors(problem, method, dt).mean() for dt in (2**-3, 2**-5))
    assert np.log2(coarse / fine) / 2 == pytest.approx(2 if method == "SIEA" else 1, abs=0.15)


@pytest.mark.parametrize(
    ("method", "order"), [("EM", 1), ("Milstein", 1), ("Heun", 2), ("SIEA", 2)]
)
def test_weak_order_of_the_variance_with_additive_noise(method, order):
    problem = eg.SDEProblem(lambda t, y: -y, lambda t, y: [1.0], (0, 1), [0.0], paths=2_000_000)
    exact = (1 - np.exp(-2)) / 2
    coarse, fine = (solve(problem, method, dt=dt).y_final.var() - exact for dt in (0.5, 0.25))
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.35)


@pytest.mark.parametrize("method", ["EM", "Heun"])
def test_general_noise_has_the_covariance_of_its_matrix(method):
    g = np.array([[1.0, 0.5, 0, 0, -0.3], [0, 0, 0, 0, 0], [-0.4, 0, 0, 0.7, 0.2]])
    problem = eg.SDEProblem(
        lambda t, y: 0 * y, lambda t, y: g, (0, 1.5), np.zeros(3), paths=100_000
    )
    assert_covariance(solve(problem, method, dt=0.4).y_final, 1.5 * g @ g.T)


@pytest.mark.parametrize("method", ["EM", "Heun"])
@over_interpretations
def test_noise_that_does_not_commute_has_the_mean_of_its_interpretation(method, interpretation):
    a, b = np.array([[0.3, 0.6], [0, -0.2]]), np.array([[0, -0.5], [0.7, 0.4]])
    problem = eg.SDEProblem(
        lambda t, y: 0 * y,
        lambda t, y: np.column_stack([a @ y, b @ y]),
        (0, 1),
        [1.0, 2.0],
        interpretation=interpretation,
        paths=100_000,
    )
    growth = (interpretation == "stratonovich") * (a @ a + b @ b) / 2
    mean = solve(problem, method, dt=0.01).y_final.mean(axis=0)
    np.testing.assert_allclose(mean, expm(growth) @ [1, 2], atol=0.025)


def test_complex_states_share_a_real_process_between_their_parts():
    problem = eg.SDEProblem(
        lambda t, y: 0 * y,
        lambda t, y: 1j * y,
        (0, 1),
        [1 + 0j, 1j],
        interpretation="stratonovich",
        paths=100,
    )
    w = solve(wiener(problem), dt=1e-3).y_final
    y = solve(problem, "Milstein", dt=1e-3).y_final
    np.testing.assert_allclose(y, [1, 1j] * np.exp(1j * w), atol=5e-3)


def test_a_large_system_gives_its_first_states_the_paths_of_a_small_one():
    small = geometric(0.3, 0.5, interpretation="stratonovich", paths=200)
    options = {"dt": 0.1, "t_eval": [0.5, 0.55]}
    few = solve(small, "SIEA", **options)
    many = solve(small.replace(y0=np.ones(101)), "SIEA", **options)
    np.testing.assert_allclose(many.y_final[:, :2], few.y_final, rtol=1e-13)
    exponents = np.log(many.y).reshape(200, 2, 101).transpose(0, 2, 1).reshape(-1, 2)
    times = np.array(options["t_eval"])
    assert_covariance(exponents - 0.3 * times, 0.25 * np.minimum.outer(times, times))
