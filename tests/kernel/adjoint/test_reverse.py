"""The adjoint kernel, against forward sensitivities, closed forms and finite differences."""

import math

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu.differentiation import reverse_mode
from tests.common import TIGHT, affine, ball, bounce, close, height, lorenz_problem
from tests.differentiation.common import check_against_sensitivities, network_problem, vjp_by
from tests.models import CASES


def test_every_kind_of_input(backend):
    problem = lorenz_problem(sweep={"rho": np.linspace(1, 21, 11)})
    wrt = ["sigma", "rho", "y0[1]", "t_span[0]"]
    check_against_sensitivities(problem, wrt, backend=backend, t_eval=[0, 0.3, 0.301, 1], **TIGHT)


@pytest.mark.parametrize("method", ["RK4", "Vern7"])
def test_fixed_steps_give_the_exact_derivative_of_the_steps(method):
    problem = lorenz_problem(tstops=[0.123], sweep={"t_span[1]": [0, 0.5, 0.777]})
    options = {"method": method, "dt": 0.01, "t_eval": [0, 0.205, 0.5]}
    check_against_sensitivities(problem, ["rho", "t_span[1]"], 1e-12, **options)


@pytest.mark.parametrize(("states", "hidden"), [(2, 8), (13, 3)])
def test_a_networks_weights_against_finite_differences(states, hidden, monkeypatch):
    monkeypatch.setattr(reverse_mode, "_ON_HOST", reverse_mode._ON_HOST._replace(inlined=0))
    problem, random = network_problem(states, hidden), np.random.default_rng(2)
    names, options = ["w1", "b1", "w2", "b2"], {"backend": "cpu", "t_eval": [0.4, 1], **TIGHT}
    solution, pullback = vjp_by("reverse", problem, names, **options)
    weights = random.normal(size=solution.y.shape)
    gradients = pullback(y=weights)
    for k, name in enumerate(names):
        change, losses = 1e-5 * random.normal(size=problem.args[k].shape), []
        for sign in (1, -1):
            args = [x + sign * change if i == k else x for i, x in enumerate(problem.args)]
            losses.append(
                (eg.vjp(problem.replace(args=args), names, **options)[0].y * weights).sum()
            )
        assert (gradients[name] * change).sum() == pytest.approx(
            (losses[0] - losses[1]) / 2, rel=1e-5
        )


def test_the_time_of_a_reset_moves():
    reset = eg.Event(lambda t, u, p: u[0] - p, lambda t, u, p: 0)
    problem = eg.ODEProblem(lambda t, u, p: 1, (0, 1), 0, args=(0.7,), events=reset)
    close(vjp_by("reverse", problem, "p")[1](y_final=[[1]])["p"], -1, 1e-12)


def test_the_adjoint_is_under_error_control_where_the_state_never_moves():
    problem = eg.ODEProblem(affine, (0, 4), 1, args=(-5, 5))
    _, pullback = vjp_by("reverse", problem, "y0", atol=1e-14)
    assert pullback(y_final=[[1]])["y0"] == pytest.approx([math.exp(-20)], rel=0.01)


@pytest.mark.parametrize("most_inlined", [0, 10**6])
def test_no_nan_comes_from_a_norm_at_zero_or_an_arm_not_taken(most_inlined, monkeypatch):
    monkeypatch.setattr(
        reverse_mode, "_ON_HOST", reverse_mode._ON_HOST._replace(inlined=most_inlined)
    )

    def model(t, y, c, k):
        drag = c * np.linalg.norm(y[:2]) * y[:2]
        return [-drag[0], -9.81 - drag[1], math.sqrt(y[2]) if y[2] > 0 else k]

    problem = eg.ODEProblem(model, (0, 1), [0, 0, -2], args=(0.1, 1))
    # A kernel is cached by its inputs, so each case has its own.
    check_against_sensitivities(problem, ["c", "k", "y0[0]" if most_inlined else "y0[1]"], **TIGHT)


def test_through_bounces_and_summaries_to_a_terminal_event():
    summaries = {
        "apex": eg.Max(0, window=(1.2, 9)),
        "when": eg.TimeOfMax(0, window=(1.2, 9)),
        "fastest": eg.Max(1),
        "hardest": eg.TimeOfMin(1),
        "mean": eg.Mean(lambda t, y, g, e: y[0] + y[1] ** 2),
    }
    events = eg.Event(height, bounce, terminal=3)
    problem = eg.ODEProblem(ball, (0, 4), [1, 0], (2, 0.6), events=events, sweep={"e": [0.6, 0.9]})
    options = {"summaries": summaries, "t_eval": [0.5, 1.7, 3.9], **TIGHT}
    check_against_sensitivities(problem, ["g", "e", "t_span[1]"], **options)


def test_through_doses_switches_and_a_computed_start():
    def infusion(t, y, gap, size):
        return [-y[0], y[0] - 0.5 * y[1] + (size if t % 2 < 0.5 else 0)]

    dose = eg.TimedEvent(
        lambda gap, size: [2 * gap, gap], lambda t, y, gap, size: [y[0] + size * t, y[1]]
    )
    summaries = {
        "gut": eg.Max(0),
        "last": eg.TimeOfMax(lambda t, y, *_: t),
        "mean": eg.Mean(1),
        "area": eg.Integral(0, window=(1, 2.5)),
    }
    problem = eg.ODEProblem(
        infusion, (0.1, 3.1), lambda gap, size: [size**2, 0.1], (0.8, 1.2), events=dose
    )
    check_against_sensitivities(problem, ["gap", "size", "t_span"], summaries=summaries, **TIGHT)


def test_backward_in_time_through_an_event_with_fixed_steps():
    problem = eg.ODEProblem(ball, (0, -2), [1, 0.3], (2, 0.7), events=eg.Event(height, bounce))
    options = {"summaries": {"area": eg.Integral(0)}, "t_eval": [-0.5, -1.9], "dt": 0.3}
    check_against_sensitivities(problem, ["g", "e", "t_span[1]"], 1e-12, method="RK4", **options)


def test_a_long_state_through_an_event():
    def chain(t, y, k):
        return k * (np.concatenate([[0], y[:-1]]) - y**2)

    refill = eg.Event(lambda t, y, k: y[0] - 0.5, lambda t, y, k: y * 1.5)
    problem = eg.ODEProblem(chain, (0, 1), np.linspace(1, 2, 13), (1.5,), events=refill)
    check_against_sensitivities(problem, ["k", "y0[7]"], **TIGHT)


def test_complex_states_in_real_inputs():
    problem = eg.ODEProblem(lambda t, y, w, c: (1j * w - c) * y, (0, 2), [1 + 0j, 2j], (1.5, 0.2))
    check_against_sensitivities(problem, ["w", "c"], t_eval=[0.7], **TIGHT)


def test_parts_of_an_array_that_is_read_at_a_computed_index():
    def model(t, y, rates):
        place = min(y[0], 4.9)
        i = int(place)
        return rates[i] + (place - i) * (rates[i + 1] - rates[i])

    problem = eg.ODEProblem(model, (0, 2), 0.2, args=(np.linspace(1, 2, 6) ** 2,))
    check_against_sensitivities(problem, ["rates[0]", "rates[2]", "rates[3]"], 1e-12, dt=0.1)


@pytest.mark.parametrize(("method", "summaries"), [("EM", {"top": eg.Max(0)}), ("Milstein", {})])
def test_noisy_paths_through_doses_and_outputs_inside_steps(method, summaries):
    problem = eg.SDEProblem(
        lambda t, y, a, b: a * np.sin(y),
        lambda t, y, a, b: b * y,
        (0, 1),
        [0.5, 1],
        (1.5, 0.3),
        sweep={"a": [1, 2]},
        paths=3,
        events=eg.TimedEvent([0.33], lambda t, y, a, b: y + b),
    )
    options = {"method": method, "dt": 0.1, "seed": 4, "t_eval": [0.2, 0.31, 0.35, 0.37, 1]}
    check_against_sensitivities(problem, ["a", "b", "y0"], 1e-12, summaries=summaries, **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_textbook_model(case):
    """In the size of the initial state and the pace of time, against finite differences."""
    y0, f, args, (t0, t1) = np.array(case["y0"]) + 0.01, case["f"], case["args"], case["t_span"]
    length, step = (t1 - t0) * (1e-6 if case["stiff"] else 1e-2), 1e-6
    problem = eg.ODEProblem(
        lambda t, y, size, pace: pace * np.asarray(f(t, y, *args)),
        (t0, t0 + length),
        lambda size, pace: size * y0,
        sweep={
            "size": 1 + step * np.array([0, 1, -1, 0, 0]),
            "pace": 1 + step * np.array([0, 0, 0, 1, -1]),
        },
    )
    # The movement of a switch is that of the true solution, which Euler's method is far from.
    method = "Tsit5" if case["name"] in ("mitchell_schaeffer", "fenton_karma") else "Euler"
    solution, pullback = vjp_by(
        "reverse", problem, ["size", "pace"], method=method, dt=abs(length) / 200
    )
    weights = np.cos(np.arange(y0.size)) / np.abs(solution.y_final).max()
    gradients, losses = (
        pullback(y_final=np.tile(weights, (5, 1))),
        (solution.y_final @ weights).real,
    )
    close(
        [gradients["size"][0], gradients["pace"][0]],
        (losses[1::2] - losses[2::2]) / (2 * step),
        1e-7,
    )
