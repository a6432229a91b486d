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
