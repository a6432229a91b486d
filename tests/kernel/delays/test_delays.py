"""Delay equations, against the method of steps, exact solutions and finite differences."""

import itertools
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import ensemblegpu as eg

TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def solve(fun, span, history, method=None, *, problem=None, **options):
    options = {"backend": "cpu", "on_failure": "raise"} | options
    return eg.solve_ensemble(eg.DDEProblem(fun, span, history, **problem or {}), method, **options)


def lagging(t, y, past, tau=1.0):
    return -past(t - tau)


def impulse(t, tau=1.0):
    """The solution of `lagging` that is 0 before the start, and 1 there."""
    count = int(t / tau) + 1 if t >= 0 else 0
    return sum((-(t - k * tau)) ** k / math.factorial(k) for k in range(min(count, 60)))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_swept_delays_down_to_zero(backend, dtype):
    taus, times = [0, 1e-3, 0.1, 0.7, 1, 5], [0.5, 2, 3]
    options = {"problem": {"sweep": {"tau": taus}}, "t_eval": times, "dtype": dtype}
    found = solve(lagging, (0, 3), [1], backend=backend, **options)
    expected = [[impulse(t + tau, tau) if tau else np.exp(-t) for t in times] for tau in taus]
    assert_allclose(found.y[..., 0], expected, atol=2e-6 if dtype == "float64" else 2e-4)


@pytest.mark.parametrize("method", ["Tsit5", "Vern9", "Rodas5P", "Kvaerno5"])
def test_jumps_at_the_start_and_at_an_event(method):
    dose = eg.TimedEvent([0.3], lambda t, y: y + 2)
    found = solve(lagging, (0, 7.5), [0], method, problem={"y0": [1], "events": dose}, **TIGHT)
    assert_allclose(found.y_final, impulse(7.5) + 2 * impulse(7.2), atol=2e-9)
    assert found.n_rejected[0] < 25


def by_steps(fun, history, y0, tau, intervals):
    pieces = [history]
    for k in range(intervals):
        span, last = (k * tau, (k + 1) * tau), pieces[-1]
        how = {"method": "DOP853", "rtol": 1e-13, "atol": 1e-14, "dense_output": True}
        found = solve_ivp(lambda t, y, last=last: fun(t, y, last), span, y0, **how)
        pieces.append(found.sol)
        y0 = found.y[:, -1]
    return y0


@pytest.mark.parametrize(("method", "order"), [("RK4", 4), ("Tsit5", 5), ("Rodas5P", 5)])
def test_fixed_steps_keep_their_order_across_breaking_points(method, order):
    def fun(t, y, past):
        return y * (1 - past(t - 1) ** 2)

    exact = by_steps(fun, lambda t: np.array([np.cos(t)]), [0.5], 1, 5)

    def error(dt):
        found = solve(fun, (0, 5), np.cos, method, problem={"y0": [0.5]}, dt=dt)
        return abs(found.y_final - exact).item()

    # The error's constant depends on where in its cell each breaking point lies.
    assert error(1 / 8.2) / error(1 / 33.2) > 4 ** (order - 0.5)


@pytest.mark.parametrize(("method", "order"), [("RK4", 4), ("Rodas5P", 5)])
def test_and_where_the_delay_is_shorter_than_a_step(method, order):
    def fun(t, y, past):
        return -np.exp(-0.01) * past(t - 0.01)

    def error(dt):
        return abs(
            solve(fun, (0, 2), lambda t: np.exp(-t), method, dt=dt).y_final - np.exp(-2)
        ).item()

    assert error(0.2) / error(0.05) > 4 ** (order - 0.5)


# From the collections of Paul (1994) and of Enright and Hayashi (1997).
PUBLISHED = {
    "vanishing": (
        lambda t, y, past: 1 - past(np.exp(1 - 1 / t)), (0.1, 10), np.log, np.log(10)
    ),
    "state-dependent": (
        lambda t, y, past: y * past(np.log(y[0])) / t,
        (1, 10),
        [1],
        (np.e / (3 - np.log(10))) ** np.e,
    ),
    "vanishing with the state": (
        lambda t, y, past: past(y[0]) + 3 * t**2 - t**9, (0, 1), [0], 1
    ),
    "pantograph": (
        lambda t, y, past: np.exp(t / 2) * past(t / 2) / 2 + y / 2, (0, 3), [1], np.exp(3)
    ),
    "history with a jump": (
        lambda t, y, past: past(t - 1), (0, 2), lambda t: [float(t > -0.25)], 2.28125
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", PUBLISHED)
def test_exact_solutions(case):
    *problem, exact = PUBLISHED[case]
    assert_allclose(solve(*problem, **TIGHT).y_final, exact, rtol=3e-9)


def test_a_stiff_member_is_handed_over():
    def fun(t, y, past, k):
        return -k * (y + past(t - np.pi / 2) * 0.5 - np.sin(t) + np.cos(t) * 0.5) + np.cos(t)

    found = solve(
        fun, (0, 10), lambda t, k: np.sin(t), problem={"args": (1,), "sweep": {"k": [1, 1e7]}}
    )
    assert_allclose(found.y_final, np.sin(10), atol=1e-5)
    assert found.n_steps.max() < 500


def test_a_pulse_of_the_past_is_not_stepped_over():
    def fun(t, y, past):
        u = (t - 1) / 0.01
        return [-200 * u * np.exp(-u * u), past(t - 50)[0]]

    found = solve(fun, (0, 100), [0, 0], **TIGHT)
    assert_allclose(found.y_final[0, 1], 0.01 * np.sqrt(np.pi), rtol=1e-6)


def test_a_past_that_outgrows_the_ring_gets_a_larger_one(backend):
    taus = [0.01, 0.7, 2.5]
    found = solve(
        lagging, (0, 3), [1], problem={"sweep": {"tau": taus}}, max_step=2e-3, backend=backend
    )
    assert_allclose(found.y_final[:, 0], [impulse(3 + tau, tau) for tau in taus], atol=1e-9)


def test_the_future_fails_the_member():
    with pytest.warns(eg.SolverWarning, match="future"):
        options = {"problem": {"sweep": {"tau": [1, -1e-6]}}, "on_failure": "warn"}
        found = solve(lagging, (0, 3), [1], **options)
    assert found.status.tolist() == [0, eg.Status.MODEL_ERROR]


def test_a_delay_on_the_state_may_not_reach_ahead_however_late_the_span():
    options = {"problem": {"sweep": {"t_span": [(0, 1), (2020, 2021)]}}, "on_failure": "ignore"}
    found = solve(lambda t, y, past: -0.1 * past(t + y / 2), (0, 1), [1], rtol=1e-3, **options)
    assert (found.status == eg.Status.MODEL_ERROR).all()


def test_only_the_arm_that_is_taken_asks_for_the_past():
    def fun(t, y, past):
        if t > 2.5:
            return -past(2.5) - past(2) / 2
        return -past(2) if t > 2 else past(t - 1)

    assert_allclose(solve(fun, (0, 3), [1]).y_final, 0, atol=1e-9)


def test_a_long_loop_may_ask_within_a_branch():
    def fun(t, y, past):
        slopes = np.zeros(len(y))
        for i in range(len(y)):
            if y[i] > -5:
                slopes[i] = -past(t - 1)[i]
        return slopes

    assert_allclose(solve(fun, (0, 1.5), np.ones(70)).y_final, impulse(2.5), atol=1e-9)


def test_a_far_end_does_not_blur_the_breaking_points():
    problem = {"y0": [1], "events": eg.TimedEvent([3.5], terminal=True)}
    found = solve(lagging, (0, 1e12), [0], problem=problem, dtype="float32")
    assert_allclose(found.y_final, impulse(3.5), atol=1e-4)


def test_short_steps_do_not_multiply_with_a_distributed_delay():
    nodes, weights = np.polynomial.legendre.leggauss(6)

    def fun(t, y, past):
        terms = (w * past(t - (1 + x) / 2) for x, w in zip(nodes, weights, strict=True))
        return sum(terms) / (2 - 2 / np.e)

    found = solve(fun, (0, 5), np.exp, rtol=1e-8)
    assert_allclose(found.y_final, np.exp(5), rtol=1e-7)
    assert found.n_steps[0] < 2000


def test_derivatives_where_doses_and_delays_coincide():
    def fun(t, y, past, a, b, every):
        return 0.3 * np.sin(past(t - b)) - past(t - a)

    doses = eg.TimedEvent(lambda a, b, every: [every - 1, 2 * every - 1], lambda t, y, *args: y + 1)
    names = ["a", "b", "every"]
    rows = np.array(list(itertools.product([0.3, 0.5, 1], repeat=3)))

    def solved(rows, **options):
        sweep = dict(zip(names, rows.T, strict=True))
        problem = {"args": (1.0, 1.0, 1.0), "y0": [0.2], "events": doses, "sweep": sweep}
        return solve(fun, (-1, 1.93), [1], problem=problem, **TIGHT, **options)

    found = solved(rows, sensitivities=names).sensitivities
    for name, step in zip(names, 1e-5 * np.eye(3), strict=True):
        expected = (solved(rows + step).y_final - solved(rows - step).y_final) / 2e-5
        assert_allclose(found[name].y_final, expected, atol=1e-4)


def test_a_switch_that_rounds_to_just_after_the_start_hides_no_breaking_point():
    def fun(t, y, past, end, lag):
        return past(t - 0.2) + (1 if t < end else 0) + (1 if t - lag > -lag else 0)

    problem = {"args": (0.2, 0.3), "y0": [1]}
    found = solve(fun, (0, 0.3), [0], problem=problem, sensitivities=["end"])
    assert_allclose(found.sensitivities["end"].y_final, 1)


@pytest.mark.parametrize("options", [{}, {"dt": 0.05}, {"dtype": "float32"}], ids=str)
@pytest.mark.parametrize("start", [0, 4, -1])
def test_derivatives_in_delays_of_zero_include_the_jump_at_the_start(start, options):
    def model(t, y, past, a, b):
        return -past(t - a) - 0.5 * past(t - b)

    problem = {"y0": [1], "args": (0.0, 0.0)}
    found = solve(
        model, (start, start + 2), [0.2], problem=problem, sensitivities=["a", "b"], **options
    )
    # To first order, a delay speeds up the decay, and has the term read 0.2 for 1 while it lasts.
    slope = (0.8 - 1.5 * 2) * np.exp(-1.5 * 2)
    assert_allclose(found.sensitivities["a"].y_final, slope, rtol=2e-4)
    assert_allclose(found.sensitivities["b"].y_final, slope / 2, rtol=2e-4)


def test_a_delay_of_zero_meets_a_jump_just_after_a_switch():
    def model(t, y, past, delay, when):
        return [-past(t - delay)[0], 1 if t > 0.5 else 0]

    dose = eg.TimedEvent(lambda delay, when: [when], lambda t, y, *_: y + 2)
    sweep = {"when": 0.5 + np.array([0, 1e-14, 1e-12])}
    problem = {"args": (0.0, 0.5), "events": dose, "sweep": sweep}
    found = solve(model, (0, 2), [0, 0], problem=problem, sensitivities=["delay"])
    slopes = found.sensitivities["delay"].y_final[:, 0]
    assert_allclose(slopes, 2 * (1 - 1.5) * np.exp(-1.5), rtol=1e-4)


def test_two_jumps_that_an_input_moves_apart_have_no_derivative():
    def fun(t, y, past, when):
        return [-past(t - 1)[0], 0]

    moving = eg.TimedEvent(lambda when: [when], lambda t, y, when: [y[0] + 1, y[1]])
    fixed = eg.TimedEvent([0.5, 0.7], lambda t, y, when: [y[0] + (t < 0.6), y[1] + 1])
    problem = {"args": (1.0,), "events": [moving, fixed], "sweep": {"when": [0.5, 0.7]}}
    found = solve(fun, (0, 2), [0, 0], problem=problem, sensitivities=["when"], on_failure="ignore")
    assert found.status.tolist() == [eg.Status.NOT_FINITE, eg.Status.SUCCESS]
    assert_allclose(found.sensitivities["when"].y_final[1], [1, 0], atol=1e-9)


def test_events_outputs_and_summaries_may_ask_for_the_past():
    def earlier(t, y, *, past):
        return past(t - 1)[0]

    event = eg.Event(earlier, lambda t, y, *, past: past(t - 1.5), terminal=True)
    summaries = {"area": eg.Integral(earlier), "least": eg.Min(earlier, window=(0, 1.5))}
    options = {"t_eval": [0.5, 1.25], "outputs": {"g": earlier}, "summaries": summaries}
    found = solve(lagging, (0, 9), [1], problem={"events": event}, **options)
    assert_allclose([found.t_final[0], found.y_final[0, 0]], [2, 0.5])
    assert_allclose(found.outputs["g"], [[1, 0.75]])
    assert_allclose([found.summaries[name][0] for name in summaries], [1.5, 0.5])


def test_many_delays_complex_states_and_long_ones():
    nodes, weights = np.polynomial.legendre.leggauss(4)

    def spread(t, y, past):
        lags = 0.5 + nodes / 2
        return (
            sum(w * np.exp(1j * lag) * past(t - lag) for lag, w in zip(lags, weights, strict=True))
            * 0.5j
        )

    found = solve(spread, (0, 3), lambda t: np.exp(1j * t), rtol=1e-8)
    assert_allclose(found.y_final, np.exp(3j), rtol=1e-6)
    start = np.arange(100.0)
    found = solve(lambda t, y, past: -past(t - 1), (0, 3), start)
    assert_allclose(found.y_final[0], impulse(4) * start, atol=1e-9)


@pytest.mark.parametrize("method", ["Tsit5", "Rodas5P"])
def test_derivatives_agree_with_finite_differences(method):
    def fun(t, y, past, p):
        return [-p[0] * past(t - p[1] - 0.1 * np.sin(y[1]))[0], y[0] - past(t - p[2])[1] ** 2]

    def problem(p):
        kick = eg.Event(
            lambda t, y, p: y[0] - p[4], lambda t, y, p: [y[0], y[1] + 0.3], direction=-1
        )
        history = lambda t, p: [p[3] * np.cos(t), 0.2]  # noqa: E731
        return eg.DDEProblem(fun, (0, 4), history, (p,), y0=[1.5, 0], events=kick)

    p, options = np.array([0.9, 0.8, 0.05, 0.7, 0.4]), {"backend": "cpu", "rtol": 1e-8}
    solver = eg.compile_solver(problem(p), "Vern7", backend="cpu", **TIGHT)
    shifted = [[solver(args=(p + s * by,)).y_final[0] for by in np.eye(5)] for s in (1e-4, -1e-4)]
    expected = np.subtract(*shifted) / 2e-4
    _, pullback = eg.vjp(problem(p), ["p"], method, **options)
    assert_allclose(pullback(y_final=[[1, 2]])["p"], expected @ [1, 2], rtol=2e-5)


def test_a_loop_of_unknown_length_is_solved_but_not_differentiated():
    def fun(t, y, past, n, k=1.0):
        return -sum(k * past(t - 1 - 10 * i)[0] for i in range(n))

    options = {"problem": {"y0": [1], "sweep": {"n": [1, 3]}}}
    assert_allclose(solve(fun, (0, 3), [0], **options).y_final, impulse(3), atol=1e-4)
    with pytest.raises(ValueError, match="loop of unknown length"):
        solve(fun, (0, 3), [0], sensitivities="k", **options)


def test_a_compiled_solver_travels_and_takes_a_new_start():
    problem = eg.DDEProblem(lagging, (0, 2.5), [0], args=(1.0,), y0=[1])
    solver = pickle.loads(pickle.dumps(eg.compile_solver(problem, backend="cpu")))
    assert_allclose(solver(y0=[2], args=(0.9,)).y_final, 2 * impulse(2.5, 0.9))
    assert problem.replace(history=[3], y0=None).y0 == 3


def integrated(t, y, past):
    from scipy.integrate import quad

    return quad(lambda s: past(s)[0], t - 1, t)[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fun": lambda t, y: -y}, "third parameter for past"),
        ({"y0": [1, 2]}, "history has 1 states, but y0 has 2"),
        ({"history": np.ones((5, 1))}, "give a function history"),
        ({"t_span": (1, 0)}, "must run forward"),
        (
            {"fun": lambda t, y, past: past(t - np.arange(2))},
            "test_delays.py, line .* takes one time",
        ),
        ({"fun": integrated}, "distributed delay"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises((ValueError, TypeError, eg.ModelError), match=message):
        eg.solve_ensemble(eg.DDEProblem(lagging, (0, 1), [1]).replace(**changes), backend="cpu")
