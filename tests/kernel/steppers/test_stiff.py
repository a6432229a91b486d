"""The stiff families: their linear algebra, their failures, and every feature on top of them."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import ensemblegpu as eg

from .problems import robertson
from .test_tables import STIFF, over

families = pytest.mark.parametrize("method", ["Rodas5P", "Kvaerno5"])


def relaxing(t, y, k, amplitude):
    """From y = amplitude, the solution is amplitude * cos t at any stiffness k."""
    return -k * (y - amplitude * np.cos(t)) - amplitude * np.sin(t)


def on_the_cosine(k, **options):
    return eg.ODEProblem(
        relaxing, (0, 10), lambda k, amplitude: [amplitude], (1.0, 2.0), sweep={"k": k}, **options
    )


@over(STIFF)
def test_outputs_between_steps_are_accurate_at_any_stiffness(method):
    problem, times = on_the_cosine(np.logspace(2, 14, 7)), np.linspace(0, 10, 101)
    solution = eg.solve_ensemble(problem, method.name, t_eval=times, atol=1e-6, backend="cpu")
    assert abs(solution.y[..., 0] - 2 * np.cos(times)).max() < 3e-5


@families
def test_stiffness_that_fades_within_a_step_releases_the_state(method):
    def leaking(t, y, width):
        """Two tanks are level until the valve between them shuts, and the first is being filled."""
        flow = 1e12 * (y[0] - y[1]) / (1 + np.exp(np.minimum((t - 3) / width, 600)))
        return [1 - flow, flow]

    widths = np.array([0.1, 0.01, 0.001])
    problem = eg.ODEProblem(leaking, (0, 10), [0, 0], (1.0,), sweep={"width": widths})
    y = eg.solve_ensemble(problem, method, backend="cpu").y_final
    # The difference grows for as long as the valve has been shut, which Gumbel's mean gives.
    shut_at = 3 + widths * (np.log(2e12 * widths) + np.euler_gamma)
    assert_allclose(y[:, 0] - y[:, 1], 10 - shut_at, rtol=1e-4)


@pytest.mark.parametrize("method", ["Rodas5P", "Kvaerno3"])
def test_outputs_events_summaries_and_sensitivities_together(method, backend):
    falls_to_one = eg.Event(lambda t, y, k, amplitude: y[0] - 1, direction=-1)
    times = np.linspace(0, 10, 21)
    solution = eg.solve_ensemble(
        on_the_cosine([1.0, 1e3, 1e7], events=[falls_to_one]),
        method,
        t_eval=times,
        rtol=1e-9,
        summaries={"least": eg.Min(0), "energy": eg.Integral(lambda t, y, k, a: y[0] ** 2)},
        sensitivities=["amplitude"],
        backend=backend,
    )
    derivative, area = solution.sensitivities["amplitude"], 5 + np.sin(20) / 4
    for found, expected in [
        (solution.y[..., 0], 2 * np.cos(times)),
        (solution.t_events[0][:, :2], [np.pi / 3, 7 * np.pi / 3]),
        (solution.summaries["least"], -2),
        (solution.summaries["energy"], 4 * area),
        (derivative.y[..., 0], np.cos(times)),
        (derivative.t_events[0][:, :2], 1 / (2 * np.sqrt(3))),
        (derivative.summaries["least"], -1),
        (derivative.summaries["energy"], 4 * area),
    ]:
        assert abs(found - expected).max() < 1e-6


@families
def test_derivatives_of_moving_times_are_not_swamped_by_stiffness(method):
    def delayed(t, y, k, lag):
        return -k * (y - np.cos(t - lag)) - np.sin(t - lag)

    problem = eg.ODEProblem(
        delayed,
        (0, 5),
        lambda k, lag: [np.cos(lag)],
        (1.0, 0.3),
        sweep={"k": np.logspace(-1, 11, 7)},
        events=[eg.Event(lambda t, y, k, lag: y[0] - 0.5, direction=-1)],
    )
    solution = eg.solve_ensemble(
        problem,
        method,
        rtol=1e-9,
        summaries={"trough": eg.TimeOfMin(0)},
        sensitivities=["lag", "t_span[1]"],
        backend="cpu",
    )
    in_lag, in_end = solution.sensitivities["lag"], solution.sensitivities["t_span[1]"]
    assert_allclose(solution.summaries["trough"], np.pi + 0.3, rtol=1e-6)
    assert_allclose(in_lag.t_events[0][:, 0], 1, rtol=1e-5)
    assert_allclose(in_lag.summaries["trough"], 1, rtol=1e-3)
    assert_allclose(in_end.y_final, -np.sin(4.7), rtol=1e-5)


@families
def test_nonlinear_sensitivities_take_about_the_steps_of_a_plain_solve(method):
    def reaction(t, y, k):
        slow, fast = 0.04 * y[0] - k * y[1] * y[2], 3e7 * y[1] ** 2
        return [-slow, slow - fast, fast]

    problem = eg.ODEProblem(reaction, (0, 1e5), [1, 0, 0], (1e4,))
    options = {"rtol": 1e-8, "atol": 1e-14, "backend": "cpu"}
    plain = eg.solve_ensemble(problem.replace(sweep={"k": [9999, 10001]}), method, **options)
    solution = eg.solve_ensemble(problem, method, sensitivities=["k"], **options)
    difference = (plain.y_final[1] - plain.y_final[0]) / 2
    assert_allclose(solution.sensitivities["k"].y_final[0], difference, rtol=1e-4, atol=1e-15)
    assert solution.n_steps[0] < 1.5 * plain.n_steps[0]


def chain(t, y, diffusion):
    padded = np.concatenate([[0.0], y, [0.0]])
    return diffusion * (padded[:-2] - 2 * y + padded[2:])


def ring(t, y, diffusion):
    """Its band is narrow only after reordering, and its drift calls for pivoting."""
    left, right = np.roll(y, 1), np.roll(y, -1)
    return diffusion * (left - 2 * y + right) + 30 * (left - right)


def mean_field(t, y, diffusion):
    return diffusion * (np.mean(y) - y) - np.linspace(0, 1, len(y)) * y


def check_linear(fun, size, method, backend):
    y0, rates = np.sin(np.linspace(0, 3, size)) ** 2, np.array([0.1, 30, 3e3])
    problem = eg.ODEProblem(fun, (0, 1), y0, (1.0,), sweep={"diffusion": rates})
    solution = eg.solve_ensemble(problem, method, rtol=1e-8, backend=backend)
    for rate, y in zip(rates, solution.y_final, strict=True):
        matrix = np.stack([fun(0, unit, rate) for unit in np.eye(size)], axis=1)
        assert_allclose(y, expm(matrix) @ y0, rtol=0, atol=1e-6)
    assert solution.n_steps[-1] < 500


@pytest.mark.parametrize(
    ("fun", "size", "method"),
    [
        (chain, 100, "Kvaerno5"),
        (ring, 100, "Rodas5P"),
        (mean_field, 100, "Rodas4"),
        (ring, 9, "Rodas4"),
    ],
)
def test_large_systems(fun, size, method):
    check_linear(fun, size, method, "cpu")


def test_the_looped_factorisation_on_every_backend(backend):
    check_linear(ring, 26, "Rodas4", backend)


def test_sensitivities_and_integrals_of_a_large_system():
    size = 30
    mode = np.sin(np.pi * np.arange(1, size + 1) / (size + 1))
    rate = 2 * np.cos(np.pi / (size + 1)) - 2
    solution = eg.solve_ensemble(
        eg.ODEProblem(chain, (0, 1), mode, (100.0,)),
        "Rodas4",
        rtol=1e-9,
        atol=1e-12,
        summaries={"area": eg.Integral(3)},
        sensitivities=["diffusion"],
        backend="cpu",
    )
    derivative, decay = solution.sensitivities["diffusion"], np.exp(100 * rate)
    area = mode[3] * (decay - 1) / (100 * rate)
    assert_allclose(derivative.y_final[0], rate * decay * mode, rtol=1e-7)
    assert_allclose(solution.summaries["area"], area, rtol=1e-7)
    assert_allclose(derivative.summaries["area"], (mode[3] * decay - area) / 100, rtol=1e-7)


def test_complex_states():
    problem = eg.ODEProblem(lambda t, y: [1j * y[0], -1e6 * (y[1] - y[0] ** 2)], (0, 2), [1j, -1])
    solution = eg.solve_ensemble(problem, "Rodas4", rtol=1e-8, backend="cpu")
    assert_allclose(solution.y_final[0], [1j * np.exp(2j), -np.exp(4j) / (1 + 2e-6j)], rtol=1e-6)


@families
def test_float32(method):
    problem = eg.ODEProblem(robertson, (0, 40), [1, 0, 0])
    solution = eg.solve_ensemble(problem, method, dtype="float32", atol=1e-9, backend="cpu")
    assert_allclose(solution.y_final[0], [0.7158271, 9.185535e-6, 0.2841637], rtol=1e-3)


@families
def test_an_infinite_slope_of_the_model_does_not_freeze_the_state(method):
    # A tank that fills from empty, beside a term whose time derivative is infinite too.
    problem = eg.ODEProblem(lambda t, y: [1 - np.sqrt(y[0]), np.sqrt(t)], (0, 1), [0, 0])
    level, area = eg.solve_ensemble(problem, method, rtol=1e-8, backend="cpu").y_final[0]
    assert_allclose([-2 * (np.sqrt(level) + np.log1p(-np.sqrt(level))), area], [1, 2 / 3], 1e-5)


@pytest.mark.parametrize("dt", [None, 0.125])
def test_a_stage_beyond_the_end_does_not_ask_the_model_there(dt):
    def undefined_later(t, y):
        return [math.cos(t) + 0 * math.sqrt(1 - t)]

    problem = eg.ODEProblem(undefined_later, (0, 1), [0])
    solution = eg.solve_ensemble(problem, "Kvaerno5", dt=dt, rtol=1e-8, backend="cpu")
    assert_allclose(solution.y_final, np.sin(1), rtol=1e-7)


def test_a_singular_matrix_fails_a_fixed_step_and_only_shortens_an_adaptive_one():
    # gamma is 1/4, so the matrix is singular where rate * h = 4.
    problem = eg.ODEProblem(
        lambda t, y, rate: rate * y, (0, 1), [1], (0.0,), sweep={"rate": [1, 4]}
    )
    fixed = eg.solve_ensemble(problem, "Rodas4", dt=1, on_failure="ignore", backend="cpu")
    assert list(fixed.status) == [eg.Status.SUCCESS, eg.Status.NO_CONVERGENCE]
    assert (fixed.t_final[1], fixed.y_final[1, 0]) == (0, 1)
    adaptive = eg.solve_ensemble(problem, "Rodas4", first_step=1, backend="cpu")
    assert_allclose(adaptive.y_final[:, 0], np.exp([1, 4]), rtol=1e-5)


def test_a_stage_with_no_solution_fails_a_fixed_step_and_only_shortens_an_adaptive_one():
    problem = eg.ODEProblem(lambda t, y: y * y, (0, 0.9), [1], sweep={"y0[0]": [0.1, 1]})
    fixed = eg.solve_ensemble(problem, "Kvaerno3", dt=0.9, on_failure="ignore", backend="cpu")
    assert list(fixed.status) == [eg.Status.SUCCESS, eg.Status.NO_CONVERGENCE]
    adaptive = eg.solve_ensemble(problem, "Kvaerno3", first_step=0.9, rtol=1e-8, backend="cpu")
    assert_allclose(adaptive.y_final[:, 0], [1 / 9.1, 10], rtol=1e-4)


def test_fixed_newton_steps_cope_with_a_jacobian_that_changes_within_the_step():
    problem = eg.ODEProblem(robertson, (0, 40), [1, 0, 0])
    solution = eg.solve_ensemble(problem, "Kvaerno3", dt=0.01, backend="cpu")
    assert_allclose(solution.y_final[0], [0.7158271, 9.185535e-6, 0.2841637], rtol=1e-4)
