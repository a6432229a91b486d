"""Derivatives where several switches, or a switch and an event, fall at the same time."""

import math

import numpy as np
import pytest

import ensemblegpu as eg
from tests.common import TIGHT, close


def two_infusions(t, y, first, second):
    return [2.0 * (t < first) + 3.0 * (t < second) + 7.0 * (t < 5) - y[0]]


def test_each_switch_moves_its_own_share_of_the_jump(backend):
    problem = eg.ODEProblem(two_infusions, (0, 6), [0], (5.0, 5.0))
    names = ["first", "second"]
    found = eg.solve_ensemble(problem, backend=backend, sensitivities=names, **TIGHT).sensitivities
    close([found[name].y_final[0, 0] for name in names], np.array([2, 3]) / math.e, 1e-7)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"dtype": "float32"}, 1e-3), ({"method": "RK4", "dt": 0.013}, 1e-7)],
)
@pytest.mark.parametrize("span", [(0, 6), (6, 4)])
def test_pulses_of_no_width_and_switches_that_rounding_parts(span, options, tolerance):
    year = 0 if "dtype" in options else 1850

    def model(t, y, width, stop):
        pulses = [abs(t - 5) < width, 5 <= t < 5 + 2 * width, t % 5 < width]
        return [*pulses, (t < stop) + 2.0 * (t < 5), (year + t < year + stop) + 2.0 * (t < 5)]

    problem = eg.ODEProblem(model, span, np.zeros(5), (0.0, 5.0))
    solution = eg.solve_ensemble(problem, backend="cpu", sensitivities=["width", "stop"], **options)
    sign, found = np.sign(span[1] - span[0]), solution.sensitivities
    close(found["width"].y_final[0], sign * np.array([2, 2, 1, 0, 0]), tolerance)
    close(found["stop"].y_final[0], sign * np.array([0, 0, 0, 1, 1]), tolerance)


@pytest.mark.parametrize("method", ["Tsit5", "Rodas5P"])
def test_each_peak_follows_its_own_switch_beside_a_window(method):
    def model(t, y, stops):
        return (t < stops) - 0.1 * y

    summaries = {"peak": eg.Max(0), "when": eg.TimeOfMax(0), "area": eg.Integral(1, (0, 24))}
    problem = eg.ODEProblem(model, (0, 30), [0, 0], (np.array([24.0, 24.0]),))
    found = eg.solve_ensemble(
        problem, method, backend="cpu", sensitivities=["stops"], summaries=summaries, **TIGHT
    ).sensitivities["stops"]
    close(found.y_final[0], math.exp(-0.6) * np.eye(2), 1e-7)
    close(found.summaries["peak"][0], [math.exp(-2.4), 0], 1e-7)
    close(found.summaries["when"][0], [1, 0], 1e-7)
    close(found.summaries["area"][0], [0, 0], 1e-7)


def test_an_event_among_switches_gives_a_one_sided_derivative():
    def model(t, y, moment, other):
        return [(1 + (t < moment)) * (2 + (t < 5)) * (3 + (t > other)) * 0.01 * y[0] ** 2]

    event = eg.TimedEvent(lambda moment, other: [moment], lambda t, y, *_: 0.5 * y + 0.3)
    step, names = 1e-6, ["moment", "other"]
    rows = 5 + step * np.array([[0, 1, -1, 0, 0], [0, 0, 0, 1, -1]])
    problem = eg.ODEProblem(
        model, (0, 6), [0.5], events=event, sweep=dict(zip(names, rows, strict=True))
    )
    solution = eg.solve_ensemble(problem, backend="cpu", sensitivities=names, **TIGHT)
    y = solution.y_final[:, 0]
    close(solution.sensitivities["moment"].y_final[0], (y[0] - y[2]) / step, 1e-4)
    close(solution.sensitivities["other"].y_final[0], (y[3] - y[0]) / step, 1e-4)


def test_a_constraint_that_jumps_among_parting_switches_fails_the_member():
    def model(t, y, stop):
        return [y[1] + (t < stop), y[1] - (t < 5)]

    sweep = {"stop": [4.0, 5.0]}
    problem = eg.ODEProblem(model, (0, 6), [0, 1], sweep=sweep, mass_matrix=np.diag([1.0, 0]))
    with pytest.warns(match="NOT_FINITE"):
        solution = eg.solve_ensemble(problem, "Rodas5P", backend="cpu", sensitivities=["stop"])
    assert solution.success.tolist() == [True, False]
    close(solution.sensitivities["stop"].y_final[0, 0], 1, 1e-9)
