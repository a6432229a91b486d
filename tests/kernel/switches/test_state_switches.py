"""Branches on the state, and on any function of time, are located with nothing declared."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import ensemblegpu as eg
from tests.common import final, reference, solved


def sand(t, y):
    return [y[1], -5 * y[1] if 50 < y[0] < 51 else 0]


def relay(t, y, a, b, c):
    return [a if y[0] < c else b]


@pytest.mark.parametrize("method", [None, "Rodas5P"])
def test_a_window_in_the_state_is_not_stepped_over(backend, method):
    got = final(backend, sand, (0, 10), [0, 10], method=method)
    assert_allclose(got, [76 - np.log(2), 5], rtol=1e-5)


def test_a_remainder_of_a_state_and_any_function_of_time_are_switches(backend):
    def rhs(t, y):
        return [1, 1 if y[0] % np.pi < 0.05 else 0, 1 if np.sin(t) ** 2 > 0.99 else 0]

    got = final(backend, rhs, (0, 31.9 * np.pi), [0, 0, 0])
    assert_allclose(got[1:], [32 * 0.05, 64 * np.arccos(0.99**0.5)], rtol=1e-5)


def in_a_loop(t, y):
    total = 0.0
    for start in np.arange(3, 100, 7.0):
        if start < y[0] < start + 0.01:
            total += 1
    return [1, total]


def wrapped_by_a_loop(t, y):
    phase = y[0]
    while phase > 7:
        phase -= 7
    return [1, 1 if 3 < phase < 3.01 else 0]


@pytest.mark.parametrize(
    ("rhs", "area"),
    [
        (in_a_loop, 0.14),
        (wrapped_by_a_loop, 0.14),
        (lambda t, y: [1, np.heaviside(0.01 - abs(y[0] - 40), 0)], 0.02),
        (lambda t, y: [1, max(0, 1 - abs(y[0] - 40))], 1),
        (lambda t, y: [1, np.maximum(0, 1 - (y[0] - 40) ** 2)], 4 / 3),
        (lambda t, y: [1, [0, 3, 0][min(max(int(100 * (y[0] - 39.99)), 0), 2)]], 0.03),
        (lambda t, y: [1, math.floor(y[0] / 30)], 120),
        (lambda t, y: [1, float(abs(t**3 - 64000) < 48)], 64048 ** (1 / 3) - 63952 ** (1 / 3)),
        (lambda t, y: [1, math.sqrt(41 - y[0]) if 40 < y[0] < 41 else 0], 2 / 3),
    ],
)
def test_every_way_to_write_a_window_is_seen(rhs, area):
    assert_allclose(final("cpu", rhs, (0, 100), [0, 0])[1], area, rtol=3e-5)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_refractory_period_is_kept(backend, dtype):
    drive = np.linspace(1.5, 20, 12)
    spike = eg.Event(lambda t, y, mu: y[0] - 1, lambda t, y, mu: [0, t], direction=1, record=50)

    def neuron(t, y, mu):
        return [(mu - y[0]) / 10 if t >= y[1] + 2 else 0, 0]

    problem = eg.ODEProblem(neuron, (0, 100), [0, -100], sweep={"mu": drive}, events=[spike])
    intervals = np.diff(solved(backend, problem, dtype=dtype).t_events[0])
    off = intervals - 10 * np.log(drive / (drive - 1))[:, None] - 2
    assert np.nanmax(abs(off)) < (1e-4 if dtype == "float64" else 1e-2)


@pytest.mark.parametrize("options", [{}, {"method": "RK4", "dt": 0.3}, {"method": "Rodas5P"}])
def test_derivatives_include_the_movement_of_a_switch(backend, options):
    problem = eg.ODEProblem(relay, (0, 2), [0], (1.0, 3.0, 1.0))
    forward = solved(backend, problem, sensitivities=list("abc"), **options).sensitivities
    solution, pullback = eg.vjp(problem, list("abc"), backend=backend, **options)
    reverse = pullback(y_final=np.ones((1, 1)))
    assert_allclose(solution.y_final, 4, rtol=1e-9)
    got = [[forward[k].y_final.item(), reverse[k]] for k in "abc"]
    assert_allclose(got, [[3, 3], [1, 1], [-2, -2]], rtol=1e-6)


def test_fixed_steps_keep_to_their_grid_unless_derivatives_are_asked_for():
    got = solved("cpu", eg.ODEProblem(relay, (0, 2), [0], (1.0, 3.0, 1.1)), "Euler", dt=0.5)
    assert got.n_steps == 4 and got.y_final == 3


def test_switches_in_summaries_are_located(backend):
    summaries = {
        "above": eg.Integral(lambda t, y, k: 1.0 if y[0] > 2 else 0.0),
        "cut": eg.Max(lambda t, y, k: t if y[0] > 5 else 0),
    }
    problem = eg.ODEProblem(lambda t, y, k: -k * y, (0, 24), [10], (0.2,))
    got = solved(backend, problem, summaries=summaries, sensitivities=["k"])
    for name, log in (("above", np.log(5)), ("cut", np.log(2))):
        assert_allclose(got.summaries[name], log / 0.2, rtol=1e-5)
        assert_allclose(got.sensitivities["k"].summaries[name], -log / 0.04, rtol=1e-4)


@pytest.mark.parametrize(
    "condition",
    [lambda t, y, v: y[1] - (3 if y[0] > 5 else 0), lambda t, y, v: np.sign(y[0] - 5)],
)
def test_a_condition_that_jumps_has_a_derivative(backend, condition):
    wall = eg.Event(condition, terminal=True)
    problem = eg.ODEProblem(lambda t, y, v: [v, -1], (0, 5), [0, 4], (2.0,), events=[wall])
    got = solved(backend, problem, sensitivities=["v"])
    assert_allclose([got.t_final, got.sensitivities["v"].t_final], [[2.5], [-1.25]], rtol=1e-6)


def test_a_terminal_step_event_fires_where_it_becomes_true(backend):
    landed = eg.StepEvent(lambda t, y: y[0] < 0, terminal=True)
    problem = eg.ODEProblem(lambda t, y: [y[1], -9.8], (0, 60), [100, 0], events=[landed])
    assert_allclose(solved(backend, problem).t_final, np.sqrt(200 / 9.8), rtol=1e-9)


@pytest.mark.parametrize("method", ["Rosenbrock23", "Kvaerno3", "Rodas5P"])
def test_a_constraint_may_jump(backend, method):
    def rhs(t, y):
        return [y[1], y[1] - (1 if y[0] < 1 else 3)]

    problem = eg.ODEProblem(rhs, (0, 2), [0, 1], mass_matrix=np.diag([1, 0]))
    assert_allclose(solved(backend, problem, method).y_final[0], [4, 3], rtol=1e-6)


def bisected_root(x):
    low, high = 0.0, 10.0
    for _ in range(50):
        middle = (low + high) / 2
        if middle**3 + middle > x:
            high = middle
        else:
            low = middle
    return middle


def newtons_root(x):
    root, step = 1.0, 1.0
    while abs(step) > 1e-12:
        step = (root**3 + root - x) / (3 * root**2 + 1)
        root -= step
    return root


def gate(v):
    return 1 - v / 2 if abs(v) < 1e-6 else v / (math.exp(v) - 1)


@pytest.mark.parametrize(
    "rhs",
    [
        lambda t, y: [-bisected_root(y[0])],
        lambda t, y: [-newtons_root(y[0])],
        lambda t, y: [-gate(y[0])],
        lambda t, y: [-y[0] / (math.exp(y[0]) - 1)],
        lambda t, y: [-1 - np.sin(y[0] - 1) / (y[0] - 1)],
        lambda t, y: [-round(y[0], 10)],
        lambda t, y: [0 if y[0] == 0.5 else -1],
    ],
)
def test_iterations_removable_singularities_and_fine_stairs_cost_few_steps(rhs):
    got = solved("cpu", eg.ODEProblem(rhs, (0, 3), [2.0]))
    assert_allclose(got.y_final[0], reference(rhs, (0, 3), [2.0]).y[:, -1], rtol=2e-5)
    assert got.n_steps < 200


def test_a_derivative_through_a_bisection_is_refused():
    problem = eg.ODEProblem(lambda t, y, k: [-bisected_root(k) * y[0]], (0, 1), [1], (2.0,))
    with pytest.raises(ValueError, match=r"line \d+ of test_state_switches.py narrows a bracket"):
        eg.solve_ensemble(problem, backend="cpu", sensitivities=["k"])


def test_the_derivative_of_a_noisy_path_is_refused_at_a_jump_and_taken_at_a_corner():
    def noisy(drift):
        problem = eg.SDEProblem(drift, lambda t, y, k: [0.1], (0, 1), [1], args=(2.0,), paths=3)
        return solved("cpu", problem, dt=0.01, seed=0, sensitivities=["k"])

    with pytest.raises(ValueError, match=r"line \d+ of test_state_switches.py may make"):
        noisy(lambda t, y, k: [k if y[0] < 1.5 else 0])
    got = noisy(lambda t, y, k: [k + (y[0] if y[0] < 0 else 0)])
    assert_allclose(got.sensitivities["k"].y_final, 1)


def test_a_close_passage_is_seen_by_a_branch_and_by_an_event():
    def rhs(t, y, x):
        return [1, 1 if np.hypot(y[0] - x, 0.006) < 0.01 else 0]

    near = eg.Event(lambda t, y, x: np.sqrt((y[0] - x - 0.5) ** 2 + 1e-5) - 0.01)
    places = {"x": np.linspace(1, 99, 500)}
    got = solved("cpu", eg.ODEProblem(rhs, (0, 100), [0, 0], sweep=places, events=[near]))
    assert_allclose(got.y_final[:, 1], 0.016, rtol=1e-6)
    assert (got.n_events[0] == 2).all()


def test_a_long_state_crosses_a_switch(backend):
    problem = eg.ODEProblem(lambda t, y: np.full(30, 1 if y[0] < 1 else 3), (0, 2), np.zeros(30))
    assert_allclose(solved(backend, problem).y_final, 4)


def limited_advection(t, u):
    a, b = u - np.roll(u, 1), np.roll(u, -1) - u
    flux = u + np.where(a * b > 0, np.where(abs(a) < abs(b), a, b), 0) / 2
    return -len(u) * (flux - np.roll(flux, 1))


def beads(t, y):
    overlap = -np.diff(y[:10])
    force = np.where(overlap > 0, abs(overlap) ** 1.5, 0)
    return np.concatenate([y[10:], -np.diff(np.concatenate([[0], force, [0]]))])


@pytest.mark.parametrize(
    ("rhs", "y0"),
    [(limited_advection, 1.0 * (abs(np.arange(40) - 12) < 5)), (beads, np.eye(20)[10])],
)
def test_the_limiters_and_contacts_of_a_large_model_are_left_to_the_error_control(rhs, y0):
    got = solved("cpu", eg.ODEProblem(rhs, (0, 1), y0))
    want = reference(rhs, (0, 1), y0).y[:, -1]
    scipys = solve_ivp(rhs, (0, 1), y0, rtol=1e-6, atol=1e-9).y[:, -1]
    assert abs(got.y_final[0] - want).max() < 5 * abs(scipys - want).max()
    assert got.n_steps < 400


def test_the_jumps_of_a_large_model_are_located_beside_its_corners():
    def rhs(t, y):
        return np.concatenate([np.ones(12), np.where(abs(y[:12] - 50) < 0.01, 1 + y[12:] * 0, 0)])

    y0 = np.concatenate([np.arange(12.0), np.zeros(12)])
    assert_allclose(final("cpu", rhs, (0, 100), y0)[12:], 0.02, rtol=1e-6)


def test_many_hats_on_one_state_are_seen():
    def rhs(t, y):
        return [1, np.maximum(0, 1 - 100 * abs(y[0] - np.arange(1.0, 71))).sum()]

    assert_allclose(final("cpu", rhs, (0, 80), [0, 0])[1], 0.7, rtol=1e-6)


def test_the_tip_of_a_hat_is_located_at_a_loose_tolerance():
    def rhs(t, y):
        return [1, max(0, 1 - 100 * abs(y[0] - 1))]

    assert_allclose(final("cpu", rhs, (0, 11), [0, 0], rtol=1e-3)[1], 0.01, rtol=1e-3)


def test_stairs_do_not_count_against_max_steps():
    def rhs(t, y):
        return [1, int(100 * y[0]) % 2]

    assert_allclose(final("cpu", rhs, (0, 10), [0, 0], max_steps=100)[1], 5)


def test_an_angle_that_rests_on_its_cut_is_no_switch():
    def rhs(t, y):
        angle = np.arctan2(y[1], y[0])
        return [y[2], y[3], -np.cos(angle), -np.sin(angle)]

    assert_allclose(final("cpu", rhs, (0, 1), [-3, 0, 0, 0]), [-2.5, 0, 1, 0], atol=1e-12)


def test_a_branch_on_what_a_bisection_finds_is_located():
    def rhs(t, y):
        return [1, 1 if 3 < bisected_root(y[0]) < 3.01 else 0]

    assert_allclose(final("cpu", rhs, (0, 99), [1, 0])[1], 3.01**3 + 3.01 - 30, rtol=1e-8)


def cascade(t, y, a):
    q = y[0]
    for _ in range(20):
        q = q * 0.99 if q > 0.5 else 0
    return [a, q]


def sawtooth(t, y, a):
    phase = y[0]
    while phase > 0.01:
        phase -= 0.01
    return [a, phase]


@pytest.mark.parametrize(
    ("rhs", "a", "slope"),
    [
        (cascade, 1.0, 0.99**20 * (2 + (0.5 / 0.99**19) ** 2 / 2)),
        (sawtooth, 1.002, (2 * 0.004 - (200 * 0.01**2 + 0.004**2) / 2 / 1.002) / 1.002),
    ],
)
def test_derivatives_pass_a_long_cascade_and_a_loop_of_hundreds_of_passes(rhs, a, slope):
    got = solved("cpu", eg.ODEProblem(rhs, (0, 2), [0, 0], (a,)), sensitivities=["a"])
    assert_allclose(got.sensitivities["a"].y_final[0], [2, slope], rtol=1e-6)
