"""The default tolerance follows the size of each state, integral and sensitivity."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.stats import poisson

import ensemblegpu as eg
from tests.common import final, reference, solved


def test_a_picofarad_charges_and_a_trace_grows(backend):
    def rhs(t, y):
        return [(1 - y[0] / 1e-12) / 1e11, y[1] * (1 - y[1]) * math.log(1e12)]

    got = final(backend, rhs, (0, 1), [0, 1e-12])
    assert_allclose(got, [1e-12 * (1 - np.exp(-10)), 0.5], rtol=1e-4)


def test_picomolar_species_bind(backend):
    def bind(t, y):
        return np.array([-1, -1, 1]) * (1e7 * y[0] * y[1] - 1e-2 * y[2])

    y0 = [1e-12, 2e-12, 0]
    want = solve_ivp(bind, (0, 3600), y0, rtol=1e-10, atol=1e-30).y[:, -1]
    assert_allclose(final(backend, bind, (0, 3600), y0), want, rtol=1e-5)


def test_a_small_integral_is_accurate(backend):
    small = {"q": eg.Integral(lambda t, y: 1e-12 * np.sin(t) ** 2)}
    got = solved(backend, eg.ODEProblem(lambda t, y: [0], (0, 100), [1]), summaries=small)
    assert_allclose(got.summaries["q"], 1e-12 * (50 - np.sin(200) / 4), rtol=1e-4)


@pytest.mark.parametrize("atol", [None, 1e-9])
def test_the_derivative_in_a_large_input_is_accurate(backend, atol):
    factor = np.exp(-1e5 / (8.314 * 400))
    k = 1e13 * factor
    problem = eg.ODEProblem(lambda t, y, A: 1 - y - A * factor * y, (0, 30), 1 / (1 + k), (1e13,))
    got = solved(backend, problem, sensitivities=["A"], atol=atol).sensitivities["A"]
    assert_allclose(got.y_final, -factor / (1 + k) ** 2, rtol=1e-4)


def driven(t, u, gain):
    """A forced oscillator that feeds a chain. Three of its states start at zero."""
    return [u[1], gain * np.cos(2 * t) - u[0] ** 3 - 0.2 * u[1], u[0] ** 2 - u[2], u[2] - u[3]]


def rescaled(t, y, gain, units, second, unit_of_gain):
    return np.array(driven(t / second, y / units, gain / unit_of_gain)) * units / second


@pytest.mark.parametrize("method", ["Tsit5", "Rodas5P"])
def test_the_relative_accuracy_is_the_same_in_any_units(backend, method):
    generator = np.random.default_rng(16)
    units, (second, unit) = (10 ** generator.uniform(-15, 15, n) for n in ((100, 4), (2, 100)))
    sweep = {"gain": 0.7 * unit, "units": units, "second": second, "unit_of_gain": unit}
    sweep |= {"y0": units * [1, 0, 0, 0], "t_span[1]": 8 * second}
    problem = eg.ODEProblem(rescaled, (0, 1), np.ones(4), (1.0, np.ones(4), 1.0, 1.0), sweep=sweep)

    def exact(gain):
        return reference(driven, (0, 8), [1, 0, 0, 0], (gain,)).y[:, -1]

    plain = solved(backend, problem, method)
    assert abs(plain.y_final / units - exact(0.7)).max() < 2e-5
    assert plain.n_steps.max() < 5 * plain.n_steps.min()
    slopes = solved(backend, problem, method, sensitivities=["gain"]).sensitivities["gain"].y_final
    slope = (exact(0.70001) - exact(0.69999)) / 2e-5
    assert abs(slopes * unit[:, None] / units - slope).max() < 2e-5 * abs(slope).max()


@pytest.mark.parametrize("method", ["Tsit5", "Rodas5P"])
@pytest.mark.parametrize("length", [12, 60])
def test_a_long_chain_takes_few_steps_and_stays_positive(length, method):
    def chain(t, y):
        return np.concatenate([[0], y[:-1]]) - y

    problem = eg.ODEProblem(chain, (0, 20), 1e-14 * np.eye(length)[0])
    got = solved("cpu", problem, method, t_eval=np.linspace(0, 20, 41))
    assert_allclose(got.y[0] * 1e14, poisson.pmf(np.arange(length), got.t[:, None]), atol=1e-5)
    assert got.y.min() >= 0 and got.n_steps + got.n_rejected < 400


@pytest.mark.parametrize("method", ["Tsit5", "Rodas5P"])
@pytest.mark.parametrize(
    ("slope", "exact"),
    [
        (lambda t, y: np.sin(y[0]) ** 2 + np.cos(y[0]) ** 2 - 1, 0),
        (lambda t, y: (y[0] + 0.1) - 0.1 - y[0] - y[1], 0),
        (lambda t, y: 1 - np.cos(t), 5 - np.sin(5)),
        (lambda t, y: np.exp(t / 5) - 1 - t / 5, 5 * (np.e - 2.5)),
        (lambda t, y: 1 / (1 + np.exp(200 * (3 - t))), 2),
        (lambda t, y: t**12, 5**13 / 13),
        (lambda t, y: np.sqrt(t), 5**1.5 / 1.5),
        (lambda t, y: max(y[0] - 3, 0) ** 3, 81 / 4),
    ],
)
def test_a_state_that_is_noise_or_leaves_zero_slowly_does_not_stall(slope, exact, method):
    got = solved("cpu", eg.ODEProblem(lambda t, y: [1, slope(t, y)], (0, 5), [1, 0]), method)
    assert_allclose(got.y_final[0, 1], exact, rtol=2e-5, atol=1e-12)
    assert got.n_steps + got.n_rejected < 500


def e5(t, y):
    a, b, c, d = 7.89e-10 * y[0], 1.1e7 * y[0] * y[2], 1.13e9 * y[1] * y[2], 1.13e3 * y[3]
    return [-a - b, a - c, (a - c) - (b - d), b - d]


def test_the_pyrolysis_e5_keeps_its_conservation_law(backend):
    got = final(backend, e5, (0, 1e13), [1.76e-3, 0, 0, 0], (), "Rodas5P", rtol=1e-8, atol=1e-30)
    assert_allclose(got[1:3], [8.868e-23, 8.855e-23], rtol=1e-2)


@pytest.mark.parametrize("unit", [1, 1e-12])
def test_an_item_that_holds_only_the_errors_of_others_does_not_stall(unit):
    def rhs(t, y, unit):
        return [y[1], -y[0], unit * (y[0] ** 2 + y[1] ** 2 - 1)]

    squared_error = {"e": eg.Integral(lambda t, y, unit: unit * (y[0] - np.cos(t)) ** 2)}
    problem = eg.ODEProblem(rhs, (0, 100), [1, 0, 0], (float(unit),))
    got, plain = (solved("cpu", problem, summaries=squared_error, atol=x) for x in (None, 1e-9))
    assert_allclose(got.y_final[0, :2], [np.cos(100), -np.sin(100)], atol=1e-5)
    assert got.n_steps < (3 if unit == 1 else 15) * plain.n_steps


def test_a_population_that_crashes_grows_again_at_the_right_time(backend):
    def rhs(t, y):
        return [(t - 10) * y[0], y[1] * (1 - y[1])]

    dilution = eg.TimedEvent([20 - np.log(1e6)], lambda t, y: y * [1, 1e-6])
    got = solved(backend, eg.ODEProblem(rhs, (0, 20), [1, 1], events=[dilution]))
    assert_allclose(got.y_final[0], [1, 0.5], rtol=1e-4)


def lockdown(t, y):
    susceptible, exposed, infectious = y.reshape(3, -1)
    infections = (0.1 if 30 < t < 330 else 1) * susceptible * infectious.mean()
    return np.concatenate([-infections, infections - exposed / 3, exposed / 3 - infectious / 4])


def slow_hopf(t, y):
    growth = t / 100 - 1 - y @ y
    return [growth * y[0] - y[1], y[0] + growth * y[1]]


def harvested_adults(t, y):
    young, adults = y
    return [2 * adults * (1 - adults) - young, young / 2 - (3.2 if 5 < t < 60 else 0.2) * adults]


@pytest.mark.parametrize("method", [None, "Rodas5P"])
@pytest.mark.parametrize(
    ("rhs", "end", "y0"),
    [
        (lockdown, 520, [1, 0, 1e-6]),
        (lockdown, 520, np.repeat([1, 0, 1e-6], 9)),
        (slow_hopf, 200, [0.5, 0]),
        (harvested_adults, 130, [0.1, 0.1]),
    ],
)
def test_states_that_feed_each_other_come_out_of_a_deep_trough(rhs, end, y0, method):
    exact = solve_ivp(rhs, (0, end), y0, "DOP853", rtol=1e-11, atol=1e-100).y[:, -1]
    got = solved("cpu", eg.ODEProblem(rhs, (0, end), y0), method)
    assert_allclose(got.y_final[0], exact, rtol=2e-4)


def test_a_state_that_an_event_thins_out_keeps_its_accuracy(backend):
    kill = eg.TimedEvent([1], lambda t, y: y * 1e-15)
    got = solved(backend, eg.ODEProblem(lambda t, y: y, (0, np.log(1e15)), [1], events=[kill]))
    assert_allclose(got.y_final, 1, rtol=1e-4)


def test_a_tiny_state_that_starts_at_zero_is_not_aliased_by_a_long_first_step():
    w = np.linspace(3, 60, 2000)
    problem = eg.ODEProblem(
        lambda t, y, w: [1e-20 * np.sin(w * t) ** 2, 1], (0, 2), [0, 1000], sweep={"w": w}
    )
    found = eg.solve_ensemble(problem, dtype="float32", backend="cpu").y_final[:, 0]
    # Any step may pass its test by luck. With SciPy's RK45, 1% of members are this far off.
    assert np.mean(abs(found / 1e-20 / (1 - np.sin(4 * w) / (4 * w)) - 1) > 0.01) < 0.002
