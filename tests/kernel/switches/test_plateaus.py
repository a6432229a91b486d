"""A clamped value reaches its bound and stays there. It never crosses, yet it switches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ensemblegpu as eg
from tests.common import final, solved

# Each holds while x is below `level`.
BELOW = {
    "max": lambda x, level: max(level - x, 0) > 0,
    "min": lambda x, level: not min(x, level) >= level,
    "clip": lambda x, level: np.clip(x, -1, level) < level,
    "equal": lambda x, level: np.minimum(x, level) == x,
    "unequal": lambda x, level: max(level - x, 0) != 0,
    "scaled": lambda x, level: 3 * max(level - x, 0) > 0,
    "sign": lambda x, level: np.sign(max(level - x, 0)),
    "table": lambda x, level: np.interp(x - level, [-3, 0, 9], [1, 0, 0]) > 0,
    "table's truth": lambda x, level: np.interp(x - level, [-3, 0, 9], [1, 0, 0]),
    "scaled, unequal": lambda x, level: max(level - x, 0) / 3 != 0,
}


@pytest.mark.parametrize("form", BELOW)
def test_a_value_that_levels_off_at_a_threshold_switches(form):
    is_below = BELOW[form]

    def rhs(t, y, level):
        return [1, 2 if is_below(y[0], level) else 0]

    problem = eg.ODEProblem(rhs, (0, 10), [0, 0], sweep={"level": [1.5, 3]})
    assert_allclose(solved("cpu", problem).y_final[:, 1], [3, 6], rtol=1e-6)
    slopes = solved("cpu", problem, sensitivities=["level"]).sensitivities["level"].y_final
    assert_allclose(slopes[:, 1], 2, rtol=1e-6)


def test_a_clamped_depot_empties_and_then_passes_on_its_inflow(backend):
    def rhs(t, y):
        outflow = 30 if max(y[0], 0) > 0 else 0
        return [5 - outflow, outflow]

    assert_allclose(final(backend, rhs, (0, 10), [100, 0]), [0, 150], atol=1e-6)


def test_a_guarded_division_by_a_clamped_value():
    def tank(t, y):
        volume = max(y[0], 0)
        return [-1, -y[1] / volume] if volume > 0 else [0, 0]

    assert_allclose(final("cpu", tank, (0, 5), [2, 1]), [0, 0], atol=1e-6)


def test_a_plateau_switches_in_a_summary_and_in_a_step_event():
    time_above = {"above": eg.Integral(lambda t, y: max(y[0] - 1, 0) > 0)}
    got = solved(
        "cpu", eg.ODEProblem(lambda t, y: [y[1], -y[0]], (0, 30), [0, 2]), summaries=time_above
    )
    assert_allclose(got.summaries["above"], 10 * np.pi / 3, rtol=1e-5)
    stop = eg.StepEvent(lambda t, y: max(3 - y[0], 0) <= 0, terminal=True)
    got = solved("cpu", eg.ODEProblem(lambda t, y: [2], (0, 10), [0], events=[stop]))
    assert_allclose(got.t_final, 1.5)


def test_an_integrator_that_stops_while_its_output_is_clipped():
    def controller(is_free):
        def rhs(t, y):
            wanted = 2 * (1 - y[0]) + y[1]
            given = np.clip(wanted, -1.2, 1.2)
            return [(given - y[0]) / 5, 3 * (1 - y[0]) if is_free(wanted, given) else 0]

        return final("cpu", rhs, (0, 10), [0, 0])

    assert_allclose(controller(lambda a, b: a == b), controller(lambda a, b: abs(a) < 1.2), 1e-5)


@pytest.mark.parametrize(
    ("rhs", "y0", "summary", "time", "slope"),
    [
        (lambda t, y, a: [0.3 if y[0] < a else 0], 0.2, eg.TimeOfMax(0), 8 / 3, 10 / 3),
        (lambda t, y, a: [(2 if y[0] < a else 0) - y[0]], 0, eg.TimeOfMax(0), np.log(2), 1),
        (lambda t, y, a: [-a * np.sign(y[0])], 2, eg.TimeOfMin(lambda t, y, a: abs(y[0])), 2, -2),
    ],
)
def test_an_extreme_that_lasts_has_the_time_at_which_it_begins(rhs, y0, summary, time, slope):
    problem = eg.ODEProblem(rhs, (0, 24), [y0], (1.0,))
    got = solved("cpu", problem, summaries={"when": summary}, sensitivities=["a"])
    assert_allclose(got.summaries["when"], time, rtol=1e-5)
    assert_allclose(got.sensitivities["a"].summaries["when"], slope, rtol=1e-4)


def test_a_decision_that_stands_still_is_on_no_surface():
    """The second queue is busy from sin t = c - 1 on. Its inflow is steady while the first is."""

    def queues(t, y, c):
        inflow = 1 + np.sin(t)
        first = 1.5 if y[0] > 0 else min(inflow, 1.5)
        second = c if y[1] > 0 else min(first, c)
        return [inflow - first, first - second]

    got = solved("cpu", eg.ODEProblem(queues, (0, 4), [0, 0], (1.3,)), sensitivities=["c"])
    assert_allclose(got.sensitivities["c"].y_final[0], [0, np.arcsin(0.3) - 4], atol=1e-4)


@pytest.mark.parametrize("method", [None, "Rodas5P"])
def test_a_body_that_begins_stuck_has_derivatives(method):
    def rhs(t, y, force):
        return [y[1], force * t - np.sign(y[1])]

    forces = np.linspace(0.6, 2, 16)
    problem = eg.ODEProblem(rhs, (0, 2), [0, 0], sweep={"force": forces})
    slopes = solved("cpu", problem, method, sensitivities=["force"]).sensitivities["force"].y_final
    assert_allclose(slopes[:, 1], 2 - 0.5 / forces**2, rtol=1e-5)
