"""Fixed steps that are unstable, and those whose increments are small."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ensemblegpu as eg
from tests.common import affine, final, lorenz_problem, solved

UNSTABLE = eg.Status.UNSTABLE


def statuses(backend, problem, method, dt, **options):
    options |= {"backend": backend, "on_failure": "ignore"}
    return eg.solve_ensemble(problem, method, dt=dt, **options).status.tolist()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("method", "limit"), [("Euler", 2), ("RK4", 2.7853)])
def test_a_member_fails_just_beyond_the_limit_of_stability(backend, method, limit, dtype):
    rates = np.array([0.1, 0.99, 1.02, 1.3, 100]) * limit / 0.01
    problem = eg.ODEProblem(lambda t, y, k: -k * (y - np.cos(t)), (0, 5), [0], sweep={"k": rates})
    assert statuses(backend, problem, method, 0.01, dtype=dtype) == [0, 0, *[UNSTABLE] * 3]


def test_an_instability_that_sets_in_late_is_found_however_the_member_ends():
    def rhs(t, y, start):
        return -(1 + 320 / (1 + np.exp(50 * (start - t)))) * (y - np.cos(t))

    problem = eg.ODEProblem(rhs, (0, 20), [0], sweep={"start": np.linspace(1, 19, 37)})
    ended = problem.replace(events=[eg.Event(lambda t, y, start: abs(y[0]) - 3, terminal=True)])
    for each in (problem, ended):
        assert set(statuses("cpu", each, "RK4", 0.01)) == {UNSTABLE}


@pytest.mark.parametrize("size", [10, 40])
def test_diffusion_is_stable_up_to_its_limit(size):
    def heat(t, y, ratio):
        return ratio * np.diff(np.concatenate([[0], y, [0]]), 2)

    y0 = np.random.default_rng(0).random(size)
    problem = eg.ODEProblem(heat, (0, 600), y0, sweep={"ratio": [0.3, 0.5, 0.53, 0.6]})
    assert statuses("cpu", problem, "Euler", 1) == [0, 0, UNSTABLE, UNSTABLE]


def test_an_oscillation_is_unstable_in_any_units_but_its_slow_drift_is_not():
    def spring(t, y, w, unit):
        return [y[1] * unit, -w * w * y[0] / unit - 0.01 * y[1]]

    sweep = eg.grid(w=[1.0, 30], unit=[1e-9, 1, 1e9])
    problem = eg.ODEProblem(spring, (0, 100), [1, 0], (1.0, 1.0), sweep=sweep)
    for method in ("RK4", "Euler"):
        assert statuses("cpu", problem, method, 0.1) == [0] * 3 + [UNSTABLE] * 3


def test_what_really_grows_or_brushes_a_singularity_is_never_unstable():
    growth = eg.ODEProblem(affine, (0, 10), [1 + 0j], (1j, 0.0), sweep={"a": [5, 30, 1 + 30j]})
    assert statuses("cpu", growth, "RK4", 0.1) == [0, 0, 0]
    assert statuses("cpu", lorenz_problem(t_span=(0, 100)), "Euler", 0.01) == [0]
    rates = {"k": np.linspace(1, 2, 500)}
    tank = eg.ODEProblem(lambda t, y, k: -k * np.sqrt(np.maximum(y, 0)), (0, 1.5), 1, sweep=rates)
    assert set(statuses("cpu", tank, "RK4", 0.01)) == {0}


def test_the_drift_of_an_sde_is_tested_too(backend):
    rates = {"k": [1.0, 19, 21]}
    problem = eg.SDEProblem(lambda t, y, k: -k * y, lambda t, y, k: [1], (0, 10), 0, sweep=rates)
    got = statuses(backend, problem.replace(paths=50), None, 0.1, seed=1)
    assert got == [0] * 100 + [UNSTABLE] * 50


def test_a_burst_of_stiffness_is_found():
    def rhs(t, y, when):
        return -(0.1 + 200 * np.exp(-4 * (t - when) ** 2)) * (y - 1)

    problem = eg.ODEProblem(rhs, (0, 30), [0], sweep={"when": np.linspace(2, 6, 9)})
    got = eg.solve_ensemble(problem, "RK4", dt=0.03, backend="cpu", on_failure="ignore")
    assert ((got.status == UNSTABLE) | (abs(got.y_final[:, 0] - 1) < 1e-3)).all()
    assert not got.success.all()


def test_a_jitter_far_below_the_states_peak_is_no_instability():
    problem = eg.SDEProblem(lambda t, y: -np.cbrt(y), lambda t, y: [0.01], (0, 5), 1, paths=5000)
    assert set(statuses("cpu", problem, None, 0.01, seed=1)) == {0}


def cooling(t, y, k):
    return -k * (y - 293)


@pytest.mark.parametrize("method", ["RK4", "Rosenbrock23"])
def test_float32_keeps_small_increments(backend, method):
    problem = eg.ODEProblem(cooling, (0, 100), [300], (1e-3,))
    got = solved(backend, problem, method, dt=1e-3, dtype="float32", sensitivities=["y0"])
    assert_allclose(got.y_final, 293 + 7 * np.exp(-0.1), rtol=3e-7)
    assert_allclose(got.sensitivities["y0"].y_final, np.exp(-0.1), rtol=3e-6)


def test_float32_keeps_them_between_events_and_outputs_and_under_noise():
    options = {"dt": 1e-3, "dtype": "float32", "t_eval": np.arange(0, 100, 0.0025)}
    event = eg.Event(lambda t, y, k: y[0] - 299.5, terminal=True)
    problem = eg.ODEProblem(cooling, (0, 100), [300], (1e-3,), events=[event])
    assert_allclose(solved("cpu", problem, "RK4", **options).t_final, 74.108, rtol=1e-3)
    noisy = eg.SDEProblem(cooling, lambda t, y, k: [1e-6], (0, 100), [300], args=(1e-3,))
    got = solved("cpu", noisy, seed=0, summaries={"least": eg.Min(0)}, **options)
    assert_allclose(got.summaries["least"], 293 + 7 * np.exp(-0.1), rtol=3e-7)


def test_a_fast_decay_keeps_its_relative_accuracy_in_float32():
    got = final("cpu", affine, (0, 60), [1], (-1.0, 0.0), "RK4", dt=0.05, dtype="float32")
    assert_allclose(got, np.exp(-60), rtol=3e-5)
