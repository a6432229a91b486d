"""Steady states, starts at them, and other spans that have no end."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import ensemblegpu as eg


def settled(fun, y0, args=(), sweep=None, backend="cpu", events=(), **options):
    problem = eg.ODEProblem(fun, (0, 1e-3), y0, args, sweep=sweep, events=events)
    return eg.steady_state(problem, backend=backend, on_failure="ignore", **options)


def binding(t, y, on, off=1.0):
    rate = on * y[0] * y[1] - off * y[2]
    return [-rate, -rate, rate]


def bound(on, a=2.0, b=1.0):
    total = a + b + 1 / on
    return 2 * a * b / (total + np.sqrt(total**2 - 4 * a * b))


def test_totals_are_kept_and_have_their_share_in_the_derivatives(backend):
    on = np.array([1e-6, 1, 1e6])
    found = settled(binding, [2, 1, 0], sweep={"on": on}, sensitivities=["y0[0]"], backend=backend)
    c = bound(on)
    assert_allclose(found.y_final, np.c_[2 - c, 1 - c, c], rtol=1e-6)
    slope = bound(on, 2 + 1e-30j).imag / 1e-30
    assert_allclose(found.sensitivities["y0[0]"].y_final[:, 2], slope, rtol=1e-5, atol=1e-10)


def test_each_member_ends_in_its_own_basin():
    starts = np.array([-3, -1e-9, 0, 1e-9, 0.2, 40])
    found = settled(
        lambda t, y: 1e3 * (y - 5) * (1 - (y - 5) ** 2), [0], sweep={"y0[0]": 5 + starts}
    )
    assert_allclose(found.y_final[:, 0], 5 + np.sign(starts), rtol=1e-7)


def test_an_epidemic_ends_where_its_path_takes_it():
    def sir(t, y, r):
        return [-r * y[0] * y[1], r * y[0] * y[1] - y[1], y[1]]

    seeds = [1e-2, 1e-14, 0]
    found = settled(sir, [1, 0, 0], (2.0,), {"y0[1]": seeds}, rtol=1e-9)
    left = [brentq(lambda s, i=i: np.log(s) - 2 * (s - 1 - i), 1e-3, 0.5) for i in seeds[:2]]
    assert_allclose(found.y_final[:, 0], [*left, 1], rtol=1e-6)


def test_a_limit_cycle_fails_even_from_beside_its_focus():
    def brusselator(t, y, b):
        return [1 + y[0] ** 2 * y[1] - (b + 1) * y[0], b * y[0] - y[0] ** 2 * y[1]]

    sweep = eg.grid(b=[1.0, 1.95, 2.05, 3.0], off=[0.5, 1e-11])
    start = lambda b, off: [1 + off, b]  # noqa: E731
    found = settled(lambda t, y, b, off: brusselator(t, y, b), start, sweep=sweep, max_steps=9999)
    assert list(found.status) == [0] * 4 + [eg.Status.NO_CONVERGENCE] * 4
    assert_allclose(found.y_final[:4], np.c_[np.ones(4), sweep["b"][:4]], rtol=1e-6)


def test_slow_modes_are_waited_for_and_drift_is_no_steady_state():
    def model(t, y, slow, drift):
        return [1e6 * (1 - y[0]), slow * (2 - y[1]) + drift]

    found = settled(model, [0, 1], sweep={"slow": [1e-14, 0.0, 0.0], "drift": [0, 0, 1e-20]})
    assert list(found.success) == [True, True, False]
    assert_allclose(found.y_final[:2], [[1, 2], [1, 1]], rtol=1e-6)


def leaking(t, y, fast, leak):
    rate = fast * (y[0] - y[1])
    return [leak * (3 - y[0]) - rate, rate]


def test_float32_takes_no_slow_process_for_a_conserved_total(backend):
    options = {"dtype": "float32", "sensitivities": ["y0[0]"], "t_eval": [0], "backend": backend}
    found = settled(leaking, [1, 0], (1e6, 0.0), {"leak": [0, 1e-4, 1]}, **options)
    slopes = found.sensitivities["y0[0]"].y_final
    assert_allclose(found.y_final[:, 1], [0.5, 3, 3], rtol=1e-4)
    assert_allclose(slopes[:, 1], [0.5, 0, 0], atol=1e-4)
    assert found.y.dtype == found.y_final.dtype == slopes.dtype == np.float32
    assert found.t_final.dtype == np.float64 and found.t_final[1] > 1e5


def test_a_solve_in_float32_starts_from_the_true_steady_state():
    def model(t, y, fast, leak, top):
        return np.add(leaking(t, y, fast, leak), [leak * (top - 3), 0])

    problem = eg.ODEProblem(model, (0, 0), eg.SteadyState([1, 0]), (1e6, 1e-4, 3.0))
    options = {"dtype": "float32", "backend": "cpu"}
    solver = eg.compile_solver(problem, sensitivities=["top"], **options)
    for each in solver, pickle.loads(cloudpickle.dumps(solver)):
        found = each(args=(1e7, 1e-3, 5.0))
        assert found.y_final.dtype == np.float32
        assert_allclose(found.y_final, 5, rtol=1e-4)
        assert_allclose(found.sensitivities["top"].y_final, 1, rtol=1e-3)
    assert_allclose(eg.vjp(problem, ["top"], **options)[1](y_final=[[1, 1]])["top"], 2, rtol=1e-3)


def test_robertson_runs_to_its_end():
    def robertson(t, y):
        first, second = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [-first, first - second, second]

    found = settled(robertson, [1, 0, 0])
    assert found.success.all()
    assert_allclose(found.y_final, [[0, 0, 1]], atol=1e-8)


def test_what_comes_later_is_waited_for():
    def switch(t, y, height):
        return y * (1 - y) * (y - 0.5) + height * np.exp(-((t - 500) ** 2))

    assert_allclose(settled(switch, [0], sweep={"height": [0.1, 1]}).y_final, [[0], [1]], atol=1e-8)
    dose = eg.TimedEvent([1e4], lambda t, y, height: y + 0.6)
    assert_allclose(settled(switch, [0], (0.0,), events=dose).y_final, 1)
    assert not settled(lambda t, y: np.sin(t) - y, [0], max_steps=999).success.any()


def test_a_large_network_and_a_dae():
    n, rates = 80, np.random.default_rng(0).uniform(0.5, 2, 80)
    found = settled(lambda t, y: np.roll(rates * y, 1) - rates * y, np.eye(n)[0])
    assert_allclose(found.y_final[0], 1 / rates / (1 / rates).sum(), rtol=1e-6)
    circuit = eg.ODEProblem(
        lambda t, y: [2 - y[1], y[1] - y[0] ** 3], (0, 1), [1, 0], mass_matrix=np.diag([1e-9, 0])
    )
    assert_allclose(eg.steady_state(circuit, backend="cpu").y_final, [[2 ** (1 / 3), 2]], rtol=1e-6)


def turnover(t, y, made, lost, dose, gain):
    return made + gain * dose - lost * y


def response(made, lost, dose, gain, before=0):
    return (made + gain * before) / lost + gain * (dose - before) / lost * (1 - np.exp(-lost))


@pytest.mark.parametrize("swept", ["dose", "lost"])
def test_derivatives_pass_through_a_start_at_a_steady_state(swept):
    given = {"made": 2.0, "lost": 0.5, "dose": 3, "gain": 1.5}
    start = eg.SteadyState(lambda made, *_: made, {"dose": 0.25})
    sweep = {swept: given[swept] * np.array([1, 2, 3.0])}
    problem = eg.ODEProblem(turnover, (0, 1), start, tuple(given.values()), sweep=sweep)
    options, given = {"backend": "cpu", "rtol": 1e-9}, given | sweep
    forward = eg.solve_ensemble(problem, sensitivities=list(given), **options)
    assert_allclose(forward.y_final[:, 0], response(**given, before=0.25))
    backward = eg.vjp(problem, list(given), **options)[1](y_final=np.ones((3, 1)))
    for name, value in given.items():
        exact = response(**given | {name: value + 1e-30j}, before=0.25).imag / 1e-30
        assert_allclose(forward.sensitivities[name].y_final[:, 0], exact, rtol=1e-6)
        assert_allclose(backward[name], exact if name == swept else exact.sum(), rtol=1e-6)


def test_a_steady_start_in_parts_with_noise_and_where_there_is_none():
    lost, start = np.array([1, 2, 0, 4, 5.0]), eg.SteadyState([0], {"dose": 0})
    given = {"args": (2.0, 1.0, 3.0, 1.0), "sweep": {"lost": lost}}
    plain = eg.ODEProblem(turnover, (0, 0), start, **given)
    noisy = eg.SDEProblem(turnover, lambda t, y, *_: 1, (0, 0), start, paths=3, **given)
    expected = 2 / np.where(lost, lost, np.nan)
    with ThreadPoolExecutor(1) as pool:
        for problem, more in (plain, {}), (noisy, {"dt": 1}):
            options = {"executor": pool, "batch_size": 2, "on_failure": "ignore", "backend": "cpu"}
            found = eg.solve_ensemble(problem, **options, **more)
            assert_allclose(found.y_final[:, 0], expected.repeat(problem.paths))
            assert found.status[2 * problem.paths] == eg.Status.NO_CONVERGENCE
    solver = eg.compile_solver(plain.replace(t_span=(0, 1), sweep=None), backend="cpu")
    assert_allclose(solver(args=(4.0, 2.0, 5.0, 1.0)).y_final, response(4, 2, 5, 1), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_span_with_no_end_needs_a_terminal_event(dtype):
    level = eg.Event(lambda t, y, top: y[0] - top, terminal=True)
    problem = eg.ODEProblem(lambda t, y, top: 1 + 0 * y, (5, np.inf), [0], sweep={"top": [1e4, -1]})
    found = eg.solve_ensemble(problem.replace(events=level), dtype=dtype, on_failure="ignore")
    assert list(found.status) == [eg.Status.TERMINATED, eg.Status.MAX_STEPS]
    assert_allclose(found.t_final[0], 10_005, rtol=1e-6)
    with pytest.raises(ValueError, match="terminal event"):
        eg.solve_ensemble(problem)


def test_each_state_may_have_its_own_rtol():
    problem = eg.ODEProblem(lambda t, y: np.cos([t, 9 * t]) * y, (0, 9), [1, 1])
    each, least = (eg.solve_ensemble(problem, rtol=x, backend="cpu") for x in ([1e-9, 1e-3], 1e-9))
    assert each.n_steps < least.n_steps / 2
    assert_allclose(each.y_final[0, 0], np.exp(np.sin(9)), rtol=1e-8)
