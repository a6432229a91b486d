"""Stochastic solves with everything else: backends, batches, outputs, events and derivatives."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

import ensemblegpu as eg

from .noisy import METHODS, assert_covariance, geometric, solve, wiener

over_methods = pytest.mark.parametrize("method", METHODS)
FLOAT32 = {"dtype": "float32", "t_eval": [0.505, 0.75, 1.0]}


def drifting(**changes):
    problem = eg.SDEProblem(lambda t, y: [1.0], lambda t, y: [0.2], (0.5, 1), [1.0], paths=20_000)
    return problem.replace(**changes)


def test_a_span_that_starts_late_has_the_right_law_and_no_two_paths_alike(backend):
    solution = solve(drifting(), dt=0.01, backend=backend, batch_size=7000, **FLOAT32)
    elapsed = solution.t - 0.5
    y = solution.y[..., 0]
    assert_covariance(y.astype(float) - 1 - elapsed, 0.04 * np.minimum.outer(elapsed, elapsed))
    assert len(np.unique(y, axis=0)) == len(y)


@pytest.mark.parametrize(("dt", "steps"), [(0.001, 1000), (0.01, 100)])
def test_float32_takes_the_exact_number_of_steps_and_writes_the_last_output(backend, dt, steps):
    solution = solve(drifting(t_span=(0, 1), paths=5), dt=dt, backend=backend, **FLOAT32)
    assert np.all(solution.n_steps == steps)
    assert np.all(solution.t_final == 1)
    assert np.array_equal(solution.y[:, -1], solution.y_final)


def eventful(**options):
    problem = geometric(0.3, 0.5, interpretation="stratonovich", tstops=[0.31, 0.33], paths=101)
    times = [0.05, 0.32, 0.325, 0.7, 0.93]
    return solve(problem.replace(t_span=(0, 0.95)), "SIEA", dt=0.1, t_eval=times, **options).y


def test_paths_are_the_same_on_every_backend_and_in_any_batches(backend):
    y = eventful(backend=backend)
    np.testing.assert_allclose(y, eventful(), rtol=1e-13)
    assert np.array_equal(eventful(backend=backend, batch_size=17), y)


def test_paths_depend_on_the_seed_but_not_on_the_dtype_or_threads():
    np.testing.assert_allclose(eventful(dtype="float32"), eventful(), rtol=2e-5)
    assert not np.isin(eventful(seed=1 + 2**32), eventful(seed=1)).any()
    problem = geometric(0.3, 0.5, paths=20_000)
    one, three = (solve(problem, dt=0.01, threads=threads) for threads in (1, 3))
    assert np.array_equal(one.y_final, three.y_final)
    drawn = solve(problem, dt=0.01, seed=None)
    assert np.array_equal(solve(problem, dt=0.01, seed=drawn.seed).y_final, drawn.y_final)


def test_members_past_two_to_the_32_have_noise_of_their_own():
    problem = geometric(0.3, 0.5, paths=2**33)

    def batch(start):
        options = {"dt": 0.1, "seed": 1, "backend": "cpu", "batch_size": 20}
        return next(eg.solve_batches(problem, start=start, **options)).y_final

    assert np.array_equal(batch(2**32 - 10)[10:], batch(2**32)[:10])
    assert not np.isin(batch(2**32), batch(0)).any()


@over_methods
def test_outputs_change_neither_the_steps_nor_the_result(method):
    problem = geometric(0.3, 0.5, paths=50)
    plain = solve(problem, method, dt=0.1)
    saved = solve(problem, method, dt=0.1, t_eval=np.linspace(0, 1, 31))
    assert np.array_equal(saved.y_final, plain.y_final)
    assert np.array_equal(saved.n_steps, plain.n_steps)
    earlier = solve(problem.replace(t_span=(0, 0.7)), method, dt=0.1)
    assert np.array_equal(saved.y[:, 21], earlier.y_final)


@pytest.mark.parametrize("sign", [1, -1], ids=["forward", "backward"])
def test_outputs_and_stops_sample_one_wiener_process_and_leave_the_grid_alone(sign):
    problem = wiener(geometric(0, 0, t_span=(0, sign * 2.5), paths=50_000))
    times = np.array([0.1, 0.2, 0.3, 0.45, 0.8, 1, 1.25, 1.5, 2, 2.1, 2.5])
    stopped = problem.replace(tstops=sign * np.array([0.2, 0.5, 0.6, 1.5, 2.2]))
    plain, split = (solve(each, dt=1, t_eval=sign * times).y for each in (problem, stopped))
    for w in (plain, split):
        assert_covariance(w.reshape(len(w), -1), np.kron(np.minimum.outer(times, times), np.eye(2)))
    np.testing.assert_allclose(split[:, times % 1 == 0], plain[:, times % 1 == 0], atol=1e-14)


@over_methods
def test_resets_leave_the_noise_on_the_grid_alone(method):
    def fall(t, y):
        return [y[0] - 0.25, y[1]]

    events = [eg.Event(lambda t, y: y[0] - 0.25, fall, record=32), eg.TimedEvent([0.35], fall)]
    problem = wiener(geometric(0, 0, paths=500))
    w = solve(problem, dt=0.1).y_final
    solution = solve(problem.replace(events=events), method, dt=0.1)
    fired = solution.n_events[0]
    assert solution.success.all()
    assert fired.max() > 4
    np.testing.assert_allclose(solution.y_events[0][fired > 0, 0, 0], 0.25, rtol=1e-12)
    np.testing.assert_allclose(solution.y_final + np.outer(fired + 1, [0.25, 0]), w, atol=1e-12)


def test_first_passage_times_follow_the_inverse_gaussian_law():
    arrival = eg.Event(lambda t, y: y[0] - 2, terminal=True)
    solution = solve(drifting(t_span=(0, 10), events=[arrival], paths=2000), dt=1e-3)
    assert np.all(solution.status == eg.Status.TERMINATED)
    assert stats.kstest(solution.t_final, stats.invgauss(0.04, scale=25).cdf).pvalue > 1e-3


@cache
def summarised(method):
    options = {
        "dt": 0.05,
        "seed": 1,
        "backend": "cpu",
        "t_eval": np.linspace(0, 1, 41),
        "summaries": {"peak": eg.Max(0), "area": eg.Integral(1)},
    }
    problem = eg.SDEProblem(
        lambda t, y, rate, volatility: [rate * y[1] - y[0], -np.sin(y[0])],
        lambda t, y, rate, volatility: [volatility * np.cos(y[0]), volatility**2 * y[1]],
        (0, 1),
        [1.0, 0.5],
        args=(2.0, 0.5),
        interpretation="ito" if method == "Heun" else "stratonovich",
        events=[eg.TimedEvent([0.42], lambda t, y, rate, volatility: y * volatility)],
        paths=20,
    )
    return eg.compile_solver(problem, method, sensitivities=["volatility"], **options)


@over_methods
def test_summaries_follow_the_path(method):
    solution = summarised(method)(args=(2.0, 1.0))
    on_grid = solution.y[:, ::2]
    excess = solution.summaries["peak"] - solution.y[..., 0].max(axis=1)
    assert np.all(excess >= 0)
    # Outputs h apart fall short of the peak by about 0.58 σ √h, and σ is under 1 here.
    assert 0 < excess.mean() < 0.58 * 0.025**0.5
    area = 0.05 * (on_grid[:, 1:, 1] + on_grid[:, :-1, 1]).sum(axis=1) / 2
    np.testing.assert_allclose(solution.summaries["area"], area, atol=0.05)


@over_methods
def test_sensitivities_are_the_derivative_of_each_path(method):
    solver, step = summarised(method), 1e-6
    derivative = solver(args=(2.0, 0.5)).sensitivities["volatility"]
    above, below = (solver(args=(2.0, 0.5 + shift)) for shift in (step, -step))
    for part in (
        lambda s: s.y,
        lambda s: s.y_final,
        lambda s: s.summaries["peak"],
        lambda s: s.summaries["area"],
    ):
        quotient = (part(above) - part(below)) / (2 * step)
        np.testing.assert_allclose(part(derivative), quotient, atol=1e-7)


def test_a_path_that_leaves_the_domain_fails_alone_with_its_last_good_state():
    problem = eg.SDEProblem(lambda t, y: -y, lambda t, y: np.sqrt(y), (0, 1), [0.5], paths=200)
    solution = solve(problem, dt=0.05, on_failure="ignore")
    failed = solution.status == eg.Status.NOT_FINITE
    assert 0 < failed.sum() < 200
    assert np.array_equal(solution.success, ~failed)
    assert np.all((solution.y_final[failed, 0] < 0) & (solution.t_final[failed] < 1))
    floored = solve(problem.replace(diffusion=lambda t, y: np.sqrt(np.maximum(y, 0))), dt=0.05)
    assert np.array_equal(solution.y_final[~failed], floored.y_final[~failed])


def test_a_solve_refuses_noise_that_its_method_cannot_take():
    problem = geometric(0.3, 0.5).replace(diffusion=lambda t, y, *_: y[::-1])
    with pytest.raises(ValueError, match=r"Milstein.*state 0 depends on state 1"):
        solve(problem, "Milstein", dt=0.1)
