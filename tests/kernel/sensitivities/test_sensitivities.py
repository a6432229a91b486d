"""Forward sensitivities, against closed forms and finite differences."""

import math

import numpy as np
import pytest

import ensemblegpu as eg
from tests.common import TIGHT, affine, ball, bounce, close, height, lorenz_problem


def results(solution):
    """All that has a derivative, of a solution or of its sensitivities."""
    found = {"y_final": solution.y_final, "t_final": solution.t_final, **solution.summaries}
    found |= {f"t_events{k}": times for k, times in enumerate(solution.t_events)}
    return found if solution.y is None else found | {"y": solution.y}


def check_by_differences(problem, values, tolerance=1e-6, step=1e-5, **options):
    """`values` gives each scalar input's value. One sweep holds it and every displacement."""
    shifts = np.vstack([np.zeros(len(values)), np.eye(len(values)), -np.eye(len(values))]) * step
    sweep = {name: value + shifts[:, k] for k, (name, value) in enumerate(values.items())}
    solution = eg.solve_ensemble(
        problem.replace(sweep=sweep), sensitivities=list(values), **options
    )
    assert solution.success.all()
    for k, name in enumerate(values):
        derivatives = results(solution.sensitivities[name])
        for key, array in results(solution).items():
            difference = (array[1 + k] - array[1 + k + len(values)]) / (2 * step)
            # Only the slots of events that did not fire may be NaN.
            assert np.isfinite(difference[:1] if "events" in key else difference).all()
            np.testing.assert_allclose(
                derivatives[key][0], difference, tolerance, tolerance, err_msg=f"d {key} / d {name}"
            )


def test_every_kind_of_input_of_a_linear_model(backend):
    problem = eg.ODEProblem(affine, (0.5, 2), [1, 3], args=(-0.7, 0), sweep={"b": [0.0, 0.0]})
    names = ["a", "y0", "t_span[0]"]
    solution = eg.solve_ensemble(problem, backend=backend, sensitivities=names, t_eval=[1], **TIGHT)
    found, y0, decay = solution.sensitivities, np.array([1, 3]), math.exp(-0.7 * 1.5)
    close(found["a"].y_final, [1.5 * y0 * decay] * 2, 1e-9)
    close(found["a"].y[:, 0], [0.5 * y0 * math.exp(-0.35)] * 2, 1e-9)
    close(found["y0"].y_final, [np.eye(2) * decay] * 2, 1e-9)
    close(found["t_span[0]"].y_final, [0.7 * y0 * decay] * 2, 1e-9)
    assert (found["y0"].y.shape, found["y0"].t_final.shape) == ((2, 1, 2, 2), (2, 2))


@pytest.mark.parametrize("options", [TIGHT, {"dt": 0.002}])
def test_lorenz_in_several_groups(options):
    values = {"sigma": 10, "rho": 21, "beta": 2.5, "y0[0]": 1, "y0[2]": 0.2, "t_span[1]": 0.9}
    check_by_differences(lorenz_problem(), values, backend="cpu", t_eval=[0.3, 0.8], **options)


def test_an_array_of_many_inputs_shares_one_kernel(backend):
    from scipy.linalg import expm, expm_frechet

    matrix, y0 = np.random.default_rng(0).normal(size=(5, 5)), np.arange(5.0)
    problem = eg.ODEProblem(lambda t, y, matrix: matrix @ y, (0, 1), y0, args=(matrix,))
    found = eg.solve_ensemble(problem, backend=backend, sensitivities=["matrix", "y0"], **TIGHT)
    units = np.eye(25).reshape(25, 5, 5)
    exact = np.stack([expm_frechet(matrix, unit)[1] @ y0 for unit in units], axis=-1)
    close(found.sensitivities["matrix"].y_final[0], exact.reshape(5, 5, 5), 1e-8)
    close(found.sensitivities["y0"].y_final[0], expm(matrix), 1e-8)


def test_the_time_of_a_reset_moves(backend):
    reset = eg.Event(lambda t, u, p: u[0] - p, lambda t, u, p: 0)
    problem = eg.ODEProblem(lambda t, u, p: 1, (0, 1), 0, args=(0.7,), events=reset)
    found = eg.solve_ensemble(problem, backend=backend, sensitivities=["p"]).sensitivities["p"]
    close(found.y_final, -1, 1e-12)
    close(found.t_events[0][0, :2], [1, np.nan], 1e-12)


@pytest.mark.parametrize("options", [{}, {"method": "RK4", "dt": 0.3}])
def test_a_switch_in_time_moves(backend, options):
    problem = eg.ODEProblem(lambda t, y, T: 1 if t < T else 0, (0, 1), 0, args=(0.4,))
    solution = eg.solve_ensemble(problem, backend=backend, sensitivities=["T"], **options)
    close(solution.sensitivities["T"].y_final, 1, 1e-12)


def test_sensitivities_are_under_error_control(backend):
    problem = eg.ODEProblem(affine, (0, 4), 1, args=(-5, 5))
    solution = eg.solve_ensemble(problem, backend=backend, atol=1e-14, sensitivities=["y0"])
    assert solution.sensitivities["y0"].y_final[0, 0, 0] == pytest.approx(math.exp(-20), rel=0.01)


def test_no_nan_comes_from_a_norm_at_zero_or_an_arm_not_taken(backend):
    def model(t, y, c, k):
        drag = c * np.linalg.norm(y[:2]) * y[:2]
        return [-drag[0], -9.81 - drag[1], math.sqrt(y[2]) if y[2] > 0 else k]

    problem = eg.ODEProblem(model, (0, 1), [0, 0, -2], args=(0.1, 1))
    close(eg.solve_ensemble(problem, backend="cpu").y_final[0], [0, -7.503247, -1], 1e-6)
    check_by_differences(problem, {"c": 0.1, "k": 1, "y0[0]": 0}, backend=backend, **TIGHT)


def test_through_bounces_and_summaries_to_a_terminal_event(backend):
    summaries = {
        "apex": eg.Max(0, window=(1.2, 9)),
        "when": eg.TimeOfMax(0, window=(1.2, 9)),
        "fastest": eg.Max(1),
        "hardest": eg.TimeOfMin(1),
        "mean": eg.Mean(lambda t, y, g, e: y[0] + y[1] ** 2),
    }
    problem = eg.ODEProblem(
        ball, (0, 9), [1, 0], events=eg.Event(height, bounce, terminal=3, record=3)
    )
    options = {"backend": backend, "summaries": summaries, "t_eval": [0.5, 1.7], **TIGHT}
    check_by_differences(problem, {"g": 2, "e": 0.6}, **options)


@pytest.mark.parametrize("method", ["Tsit5", "Rodas5P"])
def test_through_doses_infusions_and_the_ends_of_the_span(method):
    def infusion(t, y, gap, stop, size):
        return [-y[0], y[0] - 0.5 * y[1] + (size if t % 2 < stop else 0)]

    dose = eg.TimedEvent(
        lambda gap, stop, size: [2 * gap, gap],
        lambda t, y, gap, stop, size: [y[0] + size * t, y[1]],
        record=2,
    )
    summaries = {
        "peak": eg.Max(1),
        "when": eg.TimeOfMax(1),
        "gut": eg.Max(0),
        "least": eg.Min(1),
        "last": eg.TimeOfMax(lambda t, y, *_: t),
        "mean": eg.Mean(1),
        "area": eg.Integral(0, window=(1, 2.5)),
    }
    problem = eg.ODEProblem(infusion, (0, 3), lambda gap, stop, size: [size**2, 0.1], events=dose)
    values = {"gap": 0.8, "stop": 0.5, "size": 1.2, "t_span[0]": 0.1, "t_span[1]": 3.1}
    check_by_differences(
        problem, values, method=method, backend="cpu", summaries=summaries, **TIGHT
    )


def test_backward_through_an_event():
    problem = eg.ODEProblem(ball, (0, -2), [1, 0.3], events=eg.Event(height, bounce, record=1))
    summaries = {"mean": eg.Mean(0), "area": eg.Integral(0), "when": eg.TimeOfMax(0, (-2, -1.3))}
    values = {"g": 2, "e": 0.7, "t_span[1]": -2}
    check_by_differences(problem, values, backend="cpu", summaries=summaries, **TIGHT)


def test_complex_states_in_a_real_input():
    problem = eg.ODEProblem(lambda t, y, w: 1j * w * y, (0, 2), [1 + 0j, 2j], args=(1.5,))
    solution = eg.solve_ensemble(problem, backend="cpu", sensitivities=["w"], **TIGHT)
    close(solution.sensitivities["w"].y_final[0], 2j * np.exp(3j) * np.array([1, 2j]), 1e-8)
    with pytest.raises(ValueError, match="real inputs only"):
        eg.solve_ensemble(problem, backend="cpu", sensitivities=["y0"])


def test_a_jump_on_the_state_and_a_corner_are_differentiated():
    def model(t, y, k, step):
        if y[0] > 1:
            return k * y[0] + step
        return k + abs(t - 0.2) * max(0, 1 - y[0])

    problem = eg.ODEProblem(model, (0, 1), 0, args=(2, 0))
    check_by_differences(problem, {"k": 2}, 1e-4, 1e-3, backend="cpu", **TIGHT)
    check_by_differences(problem, {"k": 2, "step": 1}, 1e-4, 1e-3, backend="cpu", **TIGHT)


def noisy(t, y, at):
    return y


@pytest.mark.parametrize(
    ("problem", "name", "reason"),
    [
        (lorenz_problem(events=eg.StepEvent(lambda t, y, *_: y[0] > 1)), "rho", "StepEvent"),
        (eg.SDEProblem(noisy, noisy, (0, 1), 1, (1,), events=noisy), "y0", "crossing time"),
        (eg.SDEProblem(noisy, noisy, (0, 1), 1, (1,)), "t_span[1]", "in time"),
        (
            eg.SDEProblem(noisy, noisy, (0, 1), 1, (1,), events=eg.TimedEvent(lambda at: at)),
            "at",
            "time",
        ),
        (eg.SDEProblem(noisy, lambda t, y, at: y * (t < at), (0, 1), 1, (1,)), "at", "switch"),
        (eg.ODEProblem(lambda t, y, n: sum(y for _ in range(n)), (0, 1), 1, (2,)), "n", "n"),
        (eg.ODEProblem(lambda t, y, mode: y, (0, 1), 1, ("fast",)), "mode", "mode"),
    ],
)
def test_a_derivative_that_does_not_exist_is_refused(problem, name, reason):
    with pytest.raises(ValueError, match=reason):
        eg.solve_ensemble(problem, backend="cpu", dt=0.1, sensitivities=[name])


@pytest.mark.parametrize(
    ("flag", "slope"),
    [(lambda t, y, a: np.sign(y[0] - 1), -0.25), (lambda t, y, a: 1 if t < a else -1, 1)],
)
def test_a_condition_that_only_jumps_moves_with_its_switch(flag, slope):
    problem = eg.ODEProblem(lambda t, y, a: a, (0, 3), 0, args=(2,), events=flag)
    solution = eg.solve_ensemble(problem, backend="cpu", sensitivities="a")
    close(solution.sensitivities["a"].t_events[0][0, 0], slope, 1e-9)
