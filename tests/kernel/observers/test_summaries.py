import math

import numpy as np
import pytest

import ensemblegpu as eg
from tests.common import TIGHT, ball, bounce, close, height


def oscillator(t, y, w):
    return [w * y[1], -w * y[0]]


@pytest.mark.parametrize("options", [TIGHT, {"dt": 0.01}])
def test_summaries_of_a_sine(backend, options):
    w = np.array([1.0, 1.1, 1.3])
    summaries = {
        "max": eg.Max(0),
        "when": eg.TimeOfMax(0),
        "min": eg.Min(0, window=(0.5, 2)),
        "trough": eg.TimeOfMin(lambda t, y, w: y[0] + y[1]),
        "area": eg.Integral(0, window=(1, 9)),
        "power": eg.Mean(lambda t, y, w: y[0] ** 2),
        "never": eg.Max(0, window=(7, 8)),
        "nothing": eg.Integral(0, window=(7, 8)),
    }
    problem = eg.ODEProblem(oscillator, (0, 5), [0, 1], sweep={"w": w})
    found = eg.solve_ensemble(problem, backend=backend, summaries=summaries, **options).summaries
    expected = {
        "max": 1,
        "when": math.pi / 2 / w,
        "min": np.minimum(np.sin(0.5 * w), np.sin(2 * w)),
        "trough": 1.25 * math.pi / w,
        "area": (np.cos(w) - np.cos(5 * w)) / w,
        "power": 0.5 - np.sin(10 * w) / (20 * w),
        "never": np.nan,
        "nothing": np.nan,
    }
    for name, value in expected.items():
        close(found[name], value, 2e-9)


def test_summaries_backward_in_time():
    summaries = {"area": eg.Integral(0), "mean": eg.Mean(0, (1, 9)), "when": eg.TimeOfMax(0)}
    problem = eg.ODEProblem(oscillator, (3, 0), [math.sin(3), math.cos(3)], args=(1,))
    found = eg.solve_ensemble(problem, backend="cpu", summaries=summaries, **TIGHT).summaries
    close(found["area"], 1 - math.cos(3), 1e-9)
    close(found["mean"], (math.cos(1) - math.cos(3)) / 2, 1e-9)
    close(found["when"], math.pi / 2, 1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-5)])
def test_summaries_across_resets_and_to_a_terminal_event(backend, dtype, tolerance):
    summaries = {
        "apex": eg.Max(0, window=(1, 9)),
        "when": eg.TimeOfMax(0, window=(1, 9)),
        "fastest": eg.Max(1),
        "lowest": eg.Min(1),
        "mean": eg.Mean(0),
    }
    event = eg.Event(height, bounce, terminal=2)
    problem = eg.ODEProblem(ball, (0, 9), [1, 0], args=(2, 0.5), events=event)
    found = eg.solve_ensemble(problem, backend=backend, dtype=dtype, summaries=summaries).summaries
    close(
        [found[name][0] for name in summaries], [0.25, 1.5, 1, -2, (2 / 3 + 1 / 6) / 2], tolerance
    )
    assert found["when"].dtype == np.float64


def test_a_window_opens_after_the_events_at_its_start():
    dose = eg.TimedEvent([0, 1, 2], lambda t, y: y + 1)
    summaries = {"trough": eg.Min(0, window=(1, 1.2)), "first": eg.Min(0, window=(0, 0.5))}
    problem = eg.ODEProblem(lambda t, y: -y, (0, 3), 0, events=dose)
    found = eg.solve_ensemble(problem, backend="cpu", summaries=summaries, **TIGHT).summaries
    close(found["trough"], (1 + math.exp(-1)) * math.exp(-0.2), 1e-9)
    close(found["first"], math.exp(-0.5), 1e-9)


def test_summaries_are_accurate_where_the_states_alone_would_take_long_steps():
    summaries = {
        "area": eg.Integral(lambda t, y: np.sin(5 * t) ** 2),
        "max": eg.Max(lambda t, y: np.sin(5 * t) * t * (10 - t)),
    }
    problem = eg.ODEProblem(lambda t, y: 0, (0, 10), 0)
    t = np.linspace(0, 10, 2_000_001)
    exact = {"area": 5 - math.sin(100) / 20, "max": (np.sin(5 * t) * t * (10 - t)).max()}
    for name, summary in summaries.items():
        solution = eg.solve_ensemble(problem, backend="cpu", summaries={name: summary})
        close(solution.summaries[name], exact[name], 1e-5)


def test_a_failed_member_has_no_summaries():
    problem = eg.ODEProblem(lambda t, y: y**2, (0, 2), 1, sweep={"y0": [1, 0.25]})
    summaries = {"max": eg.Max(0), "when": eg.TimeOfMax(0), "area": eg.Integral(0)}
    solution = eg.solve_ensemble(problem, backend="cpu", summaries=summaries, on_failure="ignore")
    close(
        list(solution.summaries.values()), [[np.nan, 0.5], [np.nan, 2], [np.nan, math.log(2)]], 1e-6
    )


@pytest.mark.parametrize("span", [(0, 10), (10, 0)])
def test_extremes_see_both_sides_of_their_functions_own_switches(span):
    summaries = {
        "before": eg.Max(lambda t, y, a: y[0] if t < a else 0),
        "after": eg.Min(lambda t, y, a: y[0] if t > a else 99),
        "pulse": eg.Max(lambda t, y, a: 1 if 7 < t < 7.01 else 0),
        "saw": eg.Max(lambda t, y, a: t % 3),
        "corner": eg.TimeOfMin(lambda t, y, a: abs(t - a)),
        "last": eg.Max(0, window=(span[1], span[1])),
    }
    problem = eg.ODEProblem(lambda t, y, a: 1, span, span[0], args=(5.3,))
    solution = eg.solve_ensemble(problem, backend="cpu", summaries=summaries, sensitivities="a")
    close(np.ravel(list(solution.summaries.values())), [5.3, 5.3, 1, 3, 5.3, span[1]], 1e-9)
    close(np.ravel(list(solution.sensitivities["a"].summaries.values())), [1, 1, 0, 0, 1, 0], 1e-9)


@pytest.mark.parametrize(("span", "method"), [((0, 3), "Tsit5"), ((3, 0), "Rodas4")])
def test_a_peak_at_a_corner_moves_with_both_of_its_sides(span, method):
    def roof(t, y, a, b):
        return min(a * y[0], b - y[0])

    problem = eg.ODEProblem(lambda t, y, a, b: 1, span, span[0], args=(2, 4))
    summaries = {"peak": eg.Max(roof), "when": eg.TimeOfMax(roof)}
    options = {"backend": "cpu", "summaries": summaries, "sensitivities": ["a", "b"]}
    found = eg.solve_ensemble(problem, method, **options).sensitivities
    # The sides meet at t = b / (1 + a).
    close(np.ravel(list(found["a"].summaries.values())), [4 / 9, -4 / 9], 1e-6)
    close(np.ravel(list(found["b"].summaries.values())), [2 / 3, 1 / 3], 1e-6)
