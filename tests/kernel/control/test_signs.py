"""A state crosses zero only if the model carries it across."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ensemblegpu as eg
from tests.common import final, solved


@pytest.mark.parametrize("direction", [1, -1])
def test_a_decay_never_reaches_zero(backend, direction):
    gone, rates = eg.Event(lambda t, y, k: y[0], terminal=True), direction * np.linspace(0.5, 5, 40)
    span = (0, direction * 100)
    problem = eg.ODEProblem(lambda t, y, k: -k * y, span, [1], sweep={"k": rates}, events=[gone])
    got = solved(backend, problem, t_eval=np.linspace(*span, 201))
    assert got.y.min() >= 0 and not got.n_events[0].any()


@pytest.mark.parametrize(("method", "half"), [(None, 1e-5), ("Rodas5P", 1e-6)])
def test_a_substrate_runs_out_and_stays_so(backend, method, half):
    def growth(t, y, half):
        return np.array([-2, 1]) * y[1] * y[0] / (half + y[0])

    assert_allclose(
        final(backend, growth, (0, 8), [10, 0.01], (half,), method), [0, 5.01], atol=1e-6
    )


def test_a_solid_dissolves_and_no_more(backend):
    def rhs(t, y, k):
        return [-k * (1 - y[1]) * y[0], k * (1 - y[1]) * y[0] - y[1]]

    problem = eg.ODEProblem(rhs, (0, 12), [10, 0], sweep={"k": np.geomspace(1e5, 1e10, 11)})
    assert_allclose(solved(backend, problem, "Rodas5P").y_final, [[0, np.exp(-3)]] * 11, atol=1e-4)


@pytest.mark.parametrize("method", [None, "Rodas5P"])
def test_a_terminal_event_fires_at_the_edge_of_the_domain(backend, method):
    k, empty = np.linspace(0.5, 2, 16), eg.Event(lambda t, y, k: y[0], terminal=True)
    problem = eg.ODEProblem(lambda t, y, k: -k * np.sqrt(y), (0, 10), 2.25, sweep={"k": k})
    got = solved(backend, problem.replace(events=[empty]), method)
    assert (got.status == eg.Status.TERMINATED).all()
    assert_allclose(got.t_final, 3 / k, rtol=1e-3)


def test_a_terminal_step_event_fires_at_the_edge_of_the_domain():
    empty = eg.StepEvent(lambda t, y: y[0] <= 0, terminal=True)
    got = solved("cpu", eg.ODEProblem(lambda t, y: -np.sqrt(y), (0, 100), 1, events=[empty]))
    assert_allclose(got.t_final, 2, rtol=1e-4)


def test_a_state_that_is_carried_across_zero_goes_on():
    def rhs(t, y):
        return [-1e-3 - y[0] ** 2, y[0] * y[2], 0]

    root = 1e-3**0.5
    angle = np.arctan(0.01 / root)
    want = [root * np.tan(angle - 30 * root), np.log(np.cos(angle - 30 * root) / np.cos(angle)), 1]
    assert_allclose(final("cpu", rhs, (0, 30), [0.01, 0, 1]), want, rtol=1e-5)


def test_a_clamp_by_a_step_event_holds():
    clamp = eg.StepEvent(lambda t, y: y[0] < 0, lambda t, y: [0])
    problem = eg.ODEProblem(lambda t, y: [t - 2], (0, 4), [1], events=[clamp])
    assert_allclose(solved("cpu", problem, max_step=1e-3).y_final, 2, rtol=1e-5)


RATES = np.linspace(0.3, 1.5, 12)


def uptake(t, y, rate, half):
    substrate = max(y[0], 0)
    return np.array([-1, 1]) * rate * substrate / (half + substrate)


@pytest.mark.parametrize("method", [None, "Tsit5", "Rodas5P"])
@pytest.mark.parametrize(
    ("dtype", "half"), [("float64", 1e-8), ("float64", 1e-15), ("float32", 1e-3), ("float32", 1e-6)]
)
def test_a_clamped_substrate_runs_out_in_few_steps(dtype, half, method):
    problem = eg.ODEProblem(uptake, (0, 100), [10, 0], (1.0, half), sweep={"rate": RATES})
    got = solved("cpu", problem, method, dtype=dtype)
    assert_allclose(got.y_final, np.tile([0, 10], (len(RATES), 1)), atol=1e-3)
    assert (got.y_final >= 0).all() and got.n_steps.max() < 1000


@pytest.mark.parametrize("method", [None, "Rodas5P"])
@pytest.mark.parametrize("power", [1 / 3, 0.5])
def test_a_tank_runs_dry_and_fills_again(power, method):
    def tank(t, y, rate, power):
        outflow = 3 * rate * max(y[0], 0) ** power
        return [max(np.sin(t), 0) - outflow, outflow]

    problem = eg.ODEProblem(tank, (0, 18), [1, 0], (1.0, power), sweep={"rate": RATES + 0.3})
    assert_allclose(solved("cpu", problem, method).y_final, [[0, 7]] * len(RATES), atol=1e-4)


def test_tanks_that_begin_empty_have_sensitivities():
    def cascade(t, y, supply):
        flows = np.sqrt(np.maximum(y, 0))
        return np.concatenate([[supply], flows[:-1]]) - flows

    problem = eg.ODEProblem(cascade, (0, 100), np.zeros(8), sweep={"supply": RATES})
    slopes = solved("cpu", problem, sensitivities=["supply"]).sensitivities["supply"].y_final
    assert_allclose(slopes, np.outer(2 * RATES, np.ones(8)), rtol=1e-4)


def test_the_sensitivity_of_a_spent_clamped_state_is_found_to_be_stiff():
    def culture(t, y, rate):
        food, cells = np.maximum(y, 0)
        growth = rate * cells * food / (1e-3 + food)
        return [-2 * growth, growth]

    problem = eg.ODEProblem(culture, (0, 100), [10, 0.1], sweep={"rate": RATES})
    got = solved("cpu", problem, sensitivities=["rate"])
    assert_allclose(got.y_final[:, 1], 5.1, rtol=1e-5)
    assert_allclose(got.sensitivities["rate"].y_final, 0, atol=1e-4)


@pytest.mark.parametrize(
    ("method", "dtype"), [(None, "float32"), (None, "float64"), ("Vern9", "float64")]
)
def test_a_remnant_keeps_its_sign_between_very_long_steps(method, dtype):
    def rhs(t, y, k):
        return [-k * y[0], -k * max(y[1], 0)]

    gone = eg.Event(lambda t, y, k: min(y), terminal=True)
    sweep = {"k": np.geomspace(0.5, 300, 200)}
    problem = eg.ODEProblem(rhs, (0, 100), [1, 1], sweep=sweep, events=[gone])
    assert (solved("cpu", problem, method, dtype=dtype).t_final == 100).all()
