"""Narrow features that are smooth: pulses, barriers, tables and poles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.special import erf, expit

import ensemblegpu as eg
from tests.common import final, solved


def gaussian(t, y, centre):
    return [np.exp(-((t - centre) ** 2) / 2) / np.sqrt(2 * np.pi)]


@pytest.mark.parametrize(
    ("method", "dtype", "tolerance"),
    [(None, "float64", 1e-4), (None, "float32", 3e-3), ("Rodas5P", "float64", 1e-4)],
)
def test_no_member_misses_a_pulse(backend, method, dtype, tolerance):
    problem = eg.ODEProblem(gaussian, (0, 100), [0], sweep={"centre": np.linspace(30, 70, 200)})
    got = solved(backend, problem, method, dtype=dtype)
    assert_allclose(got.y_final, 1, rtol=tolerance)
    assert got.n_steps.max() < 300


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        (lambda x: (np.tanh(x / 0.1) - np.tanh((x - 5) / 0.1)) / 2, 5),
        (lambda x: expit(10 * x) * expit(10 * (5 - x)), 5),
        (lambda x: 1 / (1 + np.exp(-x)) - 1 / (1 + np.exp(1 - x)), 1),
        (lambda x: erf(x) - erf(x - 1), 2),
        (lambda x: np.cosh(x) ** -2, 2),
        (lambda x: np.exp(-abs(x)), 2),
        (lambda x: np.exp(-(x**8)), 1.8834853997),
        (lambda x: 2.0 ** -(x * x), np.sqrt(np.pi / np.log(2))),
        (lambda x: np.arctan(100 * x) - np.arctan(100 * x - 1), np.pi / 100),
        (lambda x: 1 - np.tanh((np.hypot(x, 1e-9) - 0.3) / 0.01), 1.2),
        (lambda x: 1 / (1 + x**8), np.pi / 4 / np.sin(np.pi / 8)),
    ],
)
def test_a_pulse_of_any_shape_is_seen_in_time_and_in_a_state(pulse, area):
    def rhs(t, y, centre):
        return [1, 1e-3 + pulse(t - centre), 1e-3 + pulse(y[0] - centre - 100)]

    problem = eg.ODEProblem(rhs, (0, 600), [0, 1, 1], sweep={"centre": np.linspace(100, 400, 31)})
    assert_allclose(solved("cpu", problem).y_final[:, 1:], 1.6 + area, rtol=2e-4)


def test_a_state_that_waits_at_zero_for_a_pulse_with_flat_tails_gets_it(backend):
    def rhs(t, y):
        return [(np.tanh((t - 40) / 0.1) - np.tanh((t - 45) / 0.1)) / 2]

    assert_allclose(final(backend, rhs, (0, 60), [0]), 5, rtol=1e-4)


def test_a_distant_barrier_turns_a_particle_back(backend):
    def rhs(t, y):
        return [y[1], 4 * (y[0] - 50) * np.exp(-((y[0] - 50) ** 2))]

    assert_allclose(final(backend, rhs, (0, 100), [0, 1])[1], -1, rtol=1e-4)


def test_a_bump_in_a_condition_or_a_summary_is_seen(backend):
    event = eg.Event(lambda t, y: np.exp(-((y[0] - 50) ** 2)) - 0.5)
    top = eg.Max(lambda t, y: np.exp(-((y[0] - 80) ** 2)))
    problem = eg.ODEProblem(lambda t, y: [1], (0, 100), [0], events=[event])
    got = solved(backend, problem, summaries={"top": top})
    assert_allclose(got.t_events[0][0, :3], 50 + np.array([-1, 1, np.nan]) * np.log(2) ** 0.5)
    assert_allclose(got.summaries["top"], 1)


HOURS, RAIN = np.arange(8760.0), np.zeros(8760)
RAIN[np.random.default_rng(0).choice(8700, 175, replace=False) + 30] = 5


def test_a_year_of_hourly_rain_adds_up(backend):
    got = final(backend, lambda t, y: [np.interp(t, HOURS, RAIN)], (0, 8759), [0])
    assert_allclose(got, 875, rtol=1e-5)


@pytest.mark.parametrize("kind", [CubicSpline, PchipInterpolator, eg.Table])
def test_a_long_spline_of_a_state_adds_up(kind):
    table = kind(HOURS, RAIN)
    area = 875 if kind is eg.Table else table.integrate(0, 8759)
    got = final("cpu", lambda t, y: [1, table(y[0])], (0, 8759), [0, 0])
    assert_allclose(got[1], area, rtol=1e-3)


def test_a_million_smooth_knots_cost_few_steps_and_one_spike_among_them_is_seen():
    times = np.linspace(0, 10, 1_000_001)
    values = np.sin(times)
    values[654_321] += 1e5
    problem = eg.ODEProblem(lambda t, y: [np.interp(t, times, values)], (0, 10), [0])
    got = solved("cpu", problem)
    assert_allclose(got.y_final, 2 - np.cos(10), rtol=1e-4)
    assert got.n_steps < 500


@pytest.mark.parametrize("method", ["Tsit5", "Rodas5P"])
def test_no_step_passes_through_a_pole(method):
    def rhs(t, y, pole):
        return [1, 1e-9 / (y[0] - pole) ** 2]

    poles = np.linspace(3, 7, 9)
    problem = eg.ODEProblem(rhs, (0, 10), [0, 1], sweep={"pole": poles})
    got = eg.solve_ensemble(problem, method, backend="cpu", on_failure="ignore")
    assert not got.success.any()
    assert_allclose(got.t_final, poles, rtol=1e-6)


def test_no_step_passes_through_a_weak_pole_in_time():
    problem = eg.ODEProblem(lambda t, y: [1e-6 / (t - 1.1)], (0, 2), [1])
    got = eg.solve_ensemble(problem, backend="cpu", on_failure="ignore")
    assert not got.success and abs(got.t_final - 1.1) < 1e-9


@pytest.mark.parametrize(
    "train",
    [
        lambda x: np.sin(x) ** 50,
        lambda x: np.cos(x) ** 1000,
        lambda x: 1 + np.tanh(2000 * (np.sin(x) - 0.99)),
        lambda x: np.exp(-1000 * np.cos(x) ** 2),
    ],
)
def test_every_pulse_of_a_train_is_seen(train):
    rates, angles = np.linspace(0.5, 2, 21), np.linspace(0, 2 * np.pi, 100_000, endpoint=False)
    sweep = {"w": rates, "t_span[1]": 20 * np.pi / rates}
    problem = eg.ODEProblem(lambda t, y, w: [train(w * t)], (0, 1), [1], sweep=sweep)
    want = 1 + train(angles).mean() * sweep["t_span[1]"]
    assert_allclose(solved("cpu", problem).y_final[:, 0], want, rtol=3e-4)


def test_an_integral_goes_with_a_model_that_has_features():
    problem = eg.ODEProblem(lambda t, y: -y / (1 + y), (0, 100), [1])
    got = solved("cpu", problem, summaries={"area": eg.Integral(0)})
    assert_allclose(got.summaries["area"], 1.5, rtol=1e-5)
