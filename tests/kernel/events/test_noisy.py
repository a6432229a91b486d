"""What a noisy path does between steps counts for its events and its extremes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import erfc
from scipy.stats import norm

import ensemblegpu as eg
from tests.common import solved

WALK = eg.SDEProblem(lambda t, y, s: [0], lambda t, y, s: [s], (0, 1), 0, args=(1.0,), paths=40_000)
# Four standard errors, for a spread of a half.
SLACK = 2 / np.sqrt(WALK.paths)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_first_passages_and_extremes_have_no_bias_and_agree(backend, dtype):
    options = {"dt": 0.1, "seed": 1, "dtype": dtype}
    stopped = WALK.replace(events=[eg.Event(lambda t, y, s: 1 - y[0], terminal=True)])
    hit = solved(backend, stopped, **options)
    has_hit = hit.status == eg.Status.TERMINATED
    assert_allclose(has_hit.mean(), erfc(0.5**0.5), atol=SLACK)
    assert_allclose(hit.y_final[has_hit], 1, rtol=1e-5)
    free = solved(backend, WALK, summaries={"top": eg.Max(0), "low": eg.Min(0)}, **options)
    for name, sign in (("top", 1), ("low", -1)):
        assert_allclose(free.summaries[name].mean(), sign * np.sqrt(2 / np.pi), atol=1.2 * SLACK)
    assert ((free.summaries["top"] > 1) != has_hit).sum() <= 1
    assert_allclose(hit.y_final[~has_hit], free.y_final[~has_hit], atol=1e-5)


def test_the_exit_from_a_disc_by_a_curved_condition_has_its_mean_time():
    edge = eg.Event(lambda t, y: y[0] ** 2 + y[1] ** 2 - 1, terminal=True)
    noise = [[0.6, 0.8], [0.8, -0.6]]
    problem = eg.SDEProblem(lambda t, y: [0, 0], lambda t, y: noise, (0, 20), [0, 0], paths=40_000)
    got = solved("cpu", problem.replace(events=[edge]), dt=0.005, seed=2)
    assert_allclose(got.t_final.mean(), 0.5, atol=0.01)


def test_an_event_with_no_affect_leaves_the_path_on_its_grid():
    few = WALK.replace(paths=2000)
    watched = few.replace(events=[eg.Event(lambda t, y, s: y[0] - 0.3, record=0)])
    options = {"dt": 0.1, "seed": 3, "t_eval": np.linspace(0, 1, 11)}
    assert_allclose(
        solved("cpu", watched, **options).y, solved("cpu", few, **options).y, atol=1e-12
    )


def test_no_output_lies_beyond_its_own_extremes(backend):
    summaries = {"top": eg.Max(0), "low": eg.Min(0)}
    got = solved(backend, WALK, dt=0.25, seed=4, t_eval=np.linspace(0, 1, 24), summaries=summaries)
    assert (got.y.max((1, 2)) <= got.summaries["top"]).all()
    assert (got.y.min((1, 2)) >= got.summaries["low"]).all()
    assert_allclose(got.summaries["top"].mean(), np.sqrt(2 / np.pi), atol=1.2 * SLACK)


def test_the_extremes_of_independent_states_are_independent():
    pair = eg.SDEProblem(lambda t, y: [0, 0], lambda t, y: [1, 2], (0, 1), [0, 0], paths=40_000)
    got = solved("cpu", pair, dt=1, seed=5, summaries={"a": eg.Max(0), "b": eg.Max(1)}).summaries
    assert abs(np.corrcoef(got["a"], got["b"])[0, 1]) < 2 * SLACK


def test_an_extreme_between_steps_has_its_derivative():
    """The maximum is y0 plus s times that of the Wiener process."""
    problem = eg.SDEProblem(
        lambda t, y, s, m: [m], lambda t, y, s, m: [s], (0, 1), 0, args=(2.0, 0.0), paths=50
    )
    options = {"dt": 0.25, "seed": 6, "t_eval": [0.3, 0.4], "summaries": {"top": eg.Max(0)}}
    got = solved("cpu", problem, sensitivities=["s"], **options)
    assert_allclose(got.sensitivities["s"].summaries["top"], got.summaries["top"] / 2)
    pullback = eg.vjp(problem, ["s", "m", "y0"], backend="cpu", **options)[1]
    gradient = pullback(summaries={"top": np.ones(50)})
    assert_allclose([gradient["s"], gradient["y0"][0]], [got.summaries["top"].sum() / 2, 50])


@pytest.mark.parametrize(
    "condition", [lambda y: y * y - 1, lambda y: np.exp(5 * y * y) - np.exp(5)]
)
def test_the_mean_exit_time_does_not_depend_on_how_the_condition_is_written(condition):
    edge = eg.Event(lambda t, y, s: condition(y[0]), terminal=True)
    got = solved("cpu", WALK.replace(t_span=(0, 30), events=[edge]), dt=0.05, seed=7)
    assert_allclose(got.t_final.mean(), 1, atol=0.02)


def test_nothing_lies_beyond_a_barrier_that_ends_the_path():
    stopped = WALK.replace(events=[eg.Event(lambda t, y, s: y[0] - 1, terminal=True)], paths=4000)
    options = {"t_eval": np.linspace(0, 1, 101), "summaries": {"top": eg.Max(0)}}
    got = solved("cpu", stopped, dt=0.05, seed=8, **options)
    assert np.nanmax(got.y) <= got.summaries["top"].max() < 1 + 1e-12


def test_noise_that_dies_away_at_a_level_does_not_reach_it():
    gone = eg.Event(lambda t, y: y[0], terminal=True)
    growth = eg.SDEProblem(lambda t, y: [0], lambda t, y: y, (0, 5), 1, events=[gone], paths=40_000)
    got = solved("cpu", growth, "Milstein", dt=0.1, seed=1, summaries={"low": eg.Min(0)})
    assert not got.n_events[0].any() and got.summaries["low"].min() > 0


def test_the_maximum_in_a_window_off_the_grid_and_that_of_a_clamped_value_have_no_bias():
    walk = eg.SDEProblem(lambda t, y: [0], lambda t, y: [1], (0, 1), [0], paths=200_000)
    summaries = {
        "window": eg.Max(0, window=(0.25, 0.75)),
        "excess": eg.Max(lambda t, y: max(y[0] - 0.5, 0)),
    }
    got = eg.solve_ensemble(walk, backend="cpu", dt=0.1, seed=1, summaries=summaries).summaries
    assert abs(got["window"].mean() - np.sqrt(1 / np.pi)) < 0.006
    assert abs(got["excess"].mean() - 2 * (norm.pdf(0.5) - 0.5 * norm.sf(0.5))) < 0.005
