"""Gillespie's method, against closed forms and the master equation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.integrate import solve_ivp

import ensemblegpu as eg

from .common import BIRTH_AND_DEATH, assert_distributed, assert_poisson, immigration, solve


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_immigration_and_death_is_poisson_at_every_time(backend, dtype):
    times = np.array([0, 0.2, 1, 3])
    options = {"t_eval": times, "backend": backend, "dtype": dtype, "paths": 4000}
    found = solve(immigration, BIRTH_AND_DEATH, 3, [0], **options)
    assert not found.y[:, 0].any()
    for counts, t in zip(found.y[:, 1:, 0].T, times[1:], strict=True):
        assert_poisson(counts, -10 * np.expm1(-t))
    assert_array_equal(found.y[:, -1], found.y_final)


def test_a_network_with_a_varying_rate_follows_its_master_equation():
    def rates(t, y):
        return [0.05 * (1 + np.sin(3 * t)) * y[0] * (y[0] - 1), 0.7 * y[1] if y[1] > 2 else 0]

    def master(t, p):
        up, down = np.array([rates(t, [20 - 2 * k, k]) for k in range(11)]).T * p
        return np.roll(up, 1) + np.roll(down, -1) - up - down

    exact = solve_ivp(master, (0, 2), np.eye(11)[0], rtol=1e-9, atol=1e-12).y[:, -1]
    found = solve(rates, [[-2, 1], [2, -1]], 2, [20, 0]).y_final
    assert (found @ [1, 2] == 20).all()
    assert_distributed(found[:, 1], lambda k: np.r_[0, exact.cumsum()][k.astype(int) + 1])


VARYING = {
    "from zero": (lambda t: t**2, 1000 / 3),
    "late": (lambda t: 2.0 if t > 9 else 0, 2),
    "periodic": (lambda t: 3.0 * (t % 2 < 0.5), 7.5),
    "narrow windows": (lambda t: 50.0 * (np.sin(t) > 0.999), 200 * np.arccos(0.999)),
    "pulse": (lambda t: 300 * np.exp(-(((t - 7) / 0.01) ** 2)), 3 * np.sqrt(np.pi)),
    "rectified": (lambda t: max(0, np.sin(t)), 4),
    "table": (lambda t: np.interp(t, [0, 4, 4.1, 4.2, 10], [0, 0, 50, 0, 0]), 5),
}


@pytest.mark.parametrize("case", VARYING)
def test_a_rate_that_varies_gives_a_poisson_count_of_its_integral(case):
    rate, integral = VARYING[case]
    assert_poisson(
        solve(lambda t, y: [rate(t)], [[1]], 10, [0], paths=5000).y_final[:, 0], integral
    )


def test_a_path_depends_on_the_seed_and_the_member_alone(backend):
    plain = solve(immigration, BIRTH_AND_DEATH, 3, [0], paths=100)
    watched = solve(
        immigration,
        BIRTH_AND_DEATH,
        4,
        [0],
        paths=70,
        problem={"events": eg.TimedEvent([0.5, 1.5])},
        summaries={"area": eg.Integral(lambda t, y: y[0] * np.cos(t))},
        t_eval=[1, 3],
        batch_size=33,
        backend=backend,
    )
    assert_array_equal(watched.y[:, 1], plain.y_final[:70])
    assert (
        solve(immigration, BIRTH_AND_DEATH, 3, [0], paths=100, seed=2).y_final != plain.y_final
    ).any()


def test_with_no_reaction_left_it_goes_straight_to_each_stop():
    dose = eg.TimedEvent([1e6, 2e6], lambda t, y, n: y + n, values=[2, 3])
    found = solve(lambda t, y: [y[0]], [[-1]], 1e9, [0], paths=9, problem={"events": dose})
    assert (found.n_steps == 8).all()
    assert not found.y_final.any()


def test_events_fire_at_the_reaction_that_carries_their_conditions_over():
    events = [
        eg.Event(lambda t, y: y[0] - 2.5),
        eg.StepEvent(lambda t, y: y[0] == 1),
        eg.Event(lambda t, y: y[0], terminal=True),
    ]
    found = solve(lambda t, y: [y[0]], [[-1]], np.inf, [5], problem={"events": events})
    assert (found.status == eg.Status.TERMINATED).all()
    for k, left in enumerate([2, 1, 0]):
        assert (found.n_events[k] == 1).all()
        assert (found.y_events[k][:, 0] == left).all()
        cdf = lambda t, left=left: stats.binom(5, np.exp(-t)).cdf(left)  # noqa: E731
        assert stats.kstest(found.t_events[k][:, 0], cdf).pvalue > 1e-4


def test_an_affect_resets_a_count_each_time_that_it_is_reached():
    divide = eg.Event(lambda t, y: y[0] - 10, lambda t, y: [5, y[1] + 1], direction=1, record=0)
    found = solve(lambda t, y: [8.0], [[1, 0]], 5, [5, 0], problem={"events": divide})
    assert found.y_final[:, 0].max() == 9
    assert_poisson(found.y_final @ [1, 5] - 5, 40)


def test_summaries_are_those_of_the_staircase():
    summaries = {
        "area": eg.Integral(0),
        "late": eg.Mean(0, window=(1, 2)),
        "peak": eg.Max(0),
        "when": eg.TimeOfMax(0),
        "sum": eg.Sum(0, [1, 2]),
    }
    each = eg.StepEvent(lambda t, y: True, record=200)
    options = {"problem": {"events": each}, "summaries": summaries, "paths": 20}
    found = solve(immigration, BIRTH_AND_DEATH, 3, [0], **options)
    for i, n in enumerate(found.n_events[0]):
        t, y = np.r_[0, found.t_events[0][i, :n]], np.r_[0, found.y_events[0][i, :n, 0]]
        expected = [
            y[:-1] @ np.diff(t),
            y[:-1] @ np.diff(t.clip(1, 2)),
            y.max(),
            t[y.argmax()],
            y[t.searchsorted([1, 2], "right") - 1].sum(),
        ]
        assert_allclose([found.summaries[name][i] for name in summaries], expected, rtol=1e-12)


def test_statistics_and_outputs_of_a_sweep():
    problem = eg.JumpProblem(
        immigration, BIRTH_AND_DEATH, (0, 20), [0], sweep={"arrival": [4.0]}, paths=20_000
    )
    outputs = {"empty": lambda t, y: y[0] == 0}
    found = eg.ensemble_statistics(problem, t_eval=[20], outputs=outputs, seed=1, backend="cpu")
    assert_allclose([found.mean.item(), found.var.item()], 4, rtol=0.04)
    assert_allclose(found.outputs["empty"].mean, np.exp(-4), atol=0.004)


@pytest.mark.parametrize("n", [10, 150])
def test_a_large_network(backend, n):
    """Particles hop around a ring, each by itself."""
    hops = [sparse.csr_array(np.roll(np.eye(n), k, 1) - np.eye(n)) for k in (1, -1, 1)]
    options = {"paths": 100, "backend": backend}
    found = solve(
        lambda t, y: np.concatenate([y / 2, y, y / 2]),
        sparse.vstack(hops),
        1,
        50 * np.eye(n)[0],
        **options,
    ).y_final
    assert (found.sum(axis=1) == 50).all()
    distances = np.repeat((np.arange(n) + n // 2) % n - n // 2, found.sum(axis=0).astype(int))
    assert_distributed(distances, stats.skellam(1, 1).cdf)


def test_float32_keeps_short_waits_and_rare_reactions():
    late = eg.JumpProblem(
        lambda t, y: [1e6 * (t > 1023)], [[1]], (0, 1023 + 2**-10), [0], paths=2000
    )
    found = eg.solve_ensemble(late, dtype="float32", seed=1, backend="cpu")
    assert_poisson(found.y_final[:, 0], 1e6 / 1024)
    rare = solve(lambda t, y: [1e5, 3e-3], np.eye(2), 10, [0, 0], paths=320, dtype="float32")
    assert 1 < rare.y_final[:, 1].sum() < 24


@pytest.mark.parametrize(
    ("rate", "y0", "dtype", "status"),
    [
        (lambda t, y: 2.5 - y, 0, "float64", eg.Status.MODEL_ERROR),
        (lambda t, y: 1 - t, 0, "float64", eg.Status.MODEL_ERROR),
        (lambda t, y: np.sqrt(2.5 - y), 0, "float64", eg.Status.NOT_FINITE),
        (lambda t, y: 1.0, 2**53 - 20, "float64", eg.Status.MODEL_ERROR),
        (lambda t, y: 1.0, 2**24 - 20, "float32", eg.Status.MODEL_ERROR),
    ],
)
def test_bad_rates_and_inexact_counts_fail(rate, y0, dtype, status):
    options = {"paths": 8, "dtype": dtype, "on_failure": "ignore"}
    assert (solve(lambda t, y: [rate(t, y[0])], [[1]], 99, [y0], **options).status == status).all()


def test_an_explosion_is_given_up_early():
    with pytest.warns(eg.SolverWarning, match="explodes"):
        options = {"paths": 4, "on_failure": "warn", "max_steps": 10**7}
        found = solve(lambda t, y: [y[0]], [[1]], 100, [1], **options)
    assert (found.n_steps < 2 * 10**6).all()


def test_a_labelled_table_is_matched_to_the_states():
    table = pd.DataFrame({"b": [1], "a": [-1]})
    found = solve(lambda t, y: [y[0]], table, 99, [3, 0], problem={"state_names": ["a", "b"]})
    assert (found.y_final == [0, 3]).all()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"changes": [1, -1]}, {}, "a row for each reaction"),
        ({"changes": [[1], [-0.5]]}, {}, r"changes\[1, 0\] is -0.5"),
        ({"changes": [[1, -1]]}, {}, "transpose it"),
        ({"changes": [[1]]}, {}, "rates must return 1 real number"),
        ({"y0": [0.5]}, {}, "whole number"),
        ({"t_span": (1, 0)}, {}, "must run forward"),
        ({}, {"sensitivities": "death"}, "no derivatives"),
        ({}, {"dt": 0.1}, "TauLeaping"),
        ({}, {"method": "Tsit5"}, "Gillespie, TauLeaping"),
    ],
)
def test_bad_input_names_its_cause(changes, options, message):
    problem = eg.JumpProblem(immigration, BIRTH_AND_DEATH, (0, 1), [0])
    with pytest.raises(ValueError, match=message):
        eg.solve_ensemble(problem.replace(**changes), backend="cpu", **options)


def test_a_spline_that_touches_zero_is_not_a_negative_rate():
    from scipy.interpolate import PchipInterpolator

    rate = PchipInterpolator([0, 0.3, 1.7, 2.9, 5.1, 7], [0, 7.7, 0, 0, 3.3, 0])
    found = solve(lambda t, y: [rate(t)], [[1]], 7, [0], paths=2000)
    assert_poisson(found.y_final[:, 0], rate.integrate(0, 7))


def test_a_reaction_before_a_switch_is_not_put_off_to_it():
    def rates(t, y):
        return [max(0, 8 * np.cos(t) ** 2 - y[0]), y[0] * abs(t - y[0]) / 2]

    long, short = (
        solve(rates, BIRTH_AND_DEATH, 2.4, [2], paths=500, t_eval=[1.9, 2.4], max_step=most).y
        for most in (np.inf, 0.01)
    )
    assert (long == short).all()
