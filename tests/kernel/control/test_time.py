"""Spans, fixed grids, output times and stops."""

import math

import numpy as np
import pytest

import ensemblegpu as eg
from tests.common import TIGHT, affine, close, lorenz, lorenz_problem, reference


def line(t_span, y0, a=1.0, b=0.0, **more):
    return eg.ODEProblem(affine, t_span, y0, args=(a, b), **more)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 2e-5), ("float32", 2e-3)])
def test_a_lorenz_sweep_matches_scipy(backend, dtype, tolerance):
    rho, t_eval = np.linspace(0, 21, 37), np.linspace(0, 1, 6)
    problem = lorenz_problem(sweep={"rho": rho})
    solution = eg.solve_ensemble(problem, backend=backend, dtype=dtype, t_eval=t_eval)
    assert solution.y.shape == (37, 6, 3)
    assert solution.y.dtype == solution.y_final.dtype == dtype
    assert solution.t_final.dtype == np.float64
    assert (solution.t_final == 1).all()
    assert solution.success.all()
    assert (solution.y[:, -1] == solution.y_final).all()
    for i in (0, 17, 36):
        exact = reference(lorenz, (0, 1), [1, 0, 0], (10, rho[i], 8 / 3), t_eval=t_eval)
        close(solution.y[i], exact.y.T, tolerance)


def test_spans_run_either_way_or_not_at_all(backend):
    t_eval = np.linspace(1, 0, 5)
    back = eg.solve_ensemble(line((1, 0), 1), backend=backend, t_eval=t_eval, **TIGHT)
    close(back.y[0, :, 0], np.exp(t_eval - 1), 1e-9)
    assert back.t_final[0] == 0
    still = eg.solve_ensemble(line((0, 0), 1), backend=backend, t_eval=[0])
    assert (still.y_final[0, 0], still.y[0, 0, 0], still.n_steps[0]) == (1, 1, 0)
    assert still.status[0] == eg.Status.SUCCESS


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_fixed_steps_end_on_the_span(backend, dtype):
    def solve(problem, dt):
        return eg.solve_ensemble(problem, "RK4", backend=backend, dtype=dtype, dt=dt)

    short = solve(line((0, 1), 0, 0, 1), 0.3)
    assert (short.t_final[0], short.n_steps[0], short.n_rejected[0]) == (1, 4, 0)
    close(short.y_final, 1, 2e-7)
    long = solve(line((0, 5.9), 1), 1e-4)
    assert (long.t_final[0], long.n_steps[0]) == (5.9, 59_000)
    assert long.y_final[0, 0] == pytest.approx(math.exp(5.9), rel=1e-5)
    far = solve(line((1e6, 1e6 + 1), 0, 0, 1), 0.01)
    assert (far.t_final[0], far.n_steps[0]) == (1e6 + 1, 100)
    close(far.y_final, 1, 2e-6)
    back = solve(line((0.7, 0.1), 1), 0.1)
    assert (back.t_final[0], back.n_steps[0]) == (0.1, 6)
    close(back.y_final, math.exp(-0.6), 1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_any_span_has_the_steps_and_the_end_that_it_should(dtype):
    rng = np.random.default_rng(0)
    starts = np.round(rng.choice([0, 1, -3, 1e3, 1e6], 400) * rng.random(400), 2)
    counts = rng.integers(1, 3000, 400)
    ends = starts + rng.choice([-1, 1], 400) * counts * 0.01
    ends[:3] = np.nextafter([1.0, 2.0, -4.0], 0)
    starts[:3], counts[:3] = 0, [100, 200, 400]
    problem = line((0, 1), 0, 0, 1, sweep={"t_span[0]": starts, "t_span[1]": ends})
    solution = eg.solve_ensemble(problem, "Euler", backend="cpu", dtype=dtype, dt=0.01)
    assert (solution.t_final == ends).all()
    assert (solution.n_steps == counts).all()


def test_the_model_is_never_asked_outside_the_span(backend):
    def guarded(t, y):
        return 2 * y + 0 * np.sqrt(1e-4 - t) + 0 * np.sqrt(t)

    solution = eg.solve_ensemble(eg.ODEProblem(guarded, (0, 1e-4), 1), backend=backend)
    close(solution.y_final, math.exp(2e-4), 1e-12)
    assert solution.n_rejected[0] == 0


@pytest.mark.parametrize("options", [{}, {"dt": 0.013}, {"dt": 0.013, "method": "RK4"}])
def test_outputs_do_not_change_the_steps(options):
    problem = lorenz_problem(sweep={"rho": np.linspace(0, 28, 40)})
    plain = eg.solve_ensemble(problem, backend="cpu", **options)
    t_eval = np.sort(np.random.default_rng(1).random(30))
    saved = eg.solve_ensemble(problem, backend="cpu", t_eval=t_eval, **options)
    assert (saved.n_steps == plain.n_steps).all()
    assert (saved.y_final == plain.y_final).all()
    close(
        saved.y[-1], reference(lorenz, (0, 1), [1, 0, 0], (10, 28, 8 / 3), t_eval=t_eval).y.T, 2e-3
    )


def test_outputs_outside_a_members_span_are_nan(backend):
    spans = np.array([[0, 1], [0.4, 0.6], [1, 0.25], [2, 3]])
    t_eval = np.linspace(0, 1, 5)
    problem = line((0, 1), 1, sweep={"t_span": spans})
    solution = eg.solve_ensemble(problem, backend=backend, t_eval=t_eval, **TIGHT)
    inside = (t_eval >= spans.min(1)[:, None]) & (t_eval <= spans.max(1)[:, None])
    close(solution.y[..., 0], np.where(inside, np.exp(t_eval - spans[:, :1]), np.nan), 1e-9)


def test_an_empty_t_eval_gives_no_outputs():
    solution = eg.solve_ensemble(lorenz_problem(), backend="cpu", t_eval=[])
    assert solution.y.shape == (1, 0, 3)


def test_steps_land_on_stops_and_leave_the_grid_where_it_is(backend):
    problem = line((0, 1), 1, tstops=[0.7, 0.25, 0.5, 0.5, 9])
    solution = eg.solve_ensemble(problem, "Euler", backend=backend, dt=0.5)
    assert solution.n_steps[0] == 4
    close(solution.y_final, 1.25 * 1.25 * 1.2 * 1.3, 1e-14)
    back = eg.solve_ensemble(problem.replace(t_span=(1, 0)), "Euler", backend=backend, dt=0.5)
    close(back.y_final, 0.75 * 0.75 * 0.8 * 0.7, 1e-14)


def test_stops_show_the_solver_a_pulse_that_it_cannot_see(backend):
    def bump(t, y):
        return np.exp(-(((t - 70) / 0.01) ** 2))

    problem = eg.ODEProblem(bump, (0, 100), 0, tstops=[69.9, 70, 70.1])
    close(eg.solve_ensemble(problem, backend=backend).y_final, 0.01 * math.sqrt(math.pi), 1e-7)


def test_first_step_and_max_step_hold(backend):
    def steps(**options):
        return eg.solve_ensemble(line((0, 1), 0, 0, 1), backend=backend, **options).n_steps[0]

    assert steps(first_step=1) == 1
    assert steps(first_step=0.125, max_step=0.125) == 8


@pytest.mark.parametrize("scale", [1e-15, 1e15])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_no_scale_of_time_is_special(scale, dtype):
    solution = eg.solve_ensemble(line((0, 3 * scale), 1, -1 / scale), backend="cpu", dtype=dtype)
    close(solution.y_final, math.exp(-3), 1e-5)
    assert solution.n_steps[0] < 45


def test_a_state_that_starts_at_zero_with_no_atol_costs_few_steps():
    usual, relative = (
        eg.solve_ensemble(lorenz_problem(), backend="cpu", atol=atol) for atol in (1e-9, 0)
    )
    close(relative.y_final, usual.y_final, 1e-4)
    assert relative.n_steps[0] <= usual.n_steps[0] + 20


def test_each_state_may_have_its_own_atol():
    problem = eg.ODEProblem(lambda t, y: [0, -30 * y[1]], (0, 1), [1, 1e-6])
    loose, tight = (eg.solve_ensemble(problem, backend="cpu", atol=[1e-9, a]) for a in (1, 1e-30))
    assert tight.y_final[0, 1] == pytest.approx(1e-6 * math.exp(-30), rel=1e-4)
    assert loose.n_steps[0] < tight.n_steps[0] / 5


def test_float32_warns_when_it_cannot_tell_the_times_apart():
    problem = eg.ODEProblem(lambda t, y: np.cos(t), (1e6, 1e6 + 1), 0)
    with pytest.warns(eg.SolverWarning, match="float32 rounds"):
        eg.solve_ensemble(problem, "Euler", backend="cpu", dtype="float32", dt=0.1)


def test_a_long_state_is_looped_over(backend):
    rates = np.linspace(0.5, 2, 60)
    problem = eg.ODEProblem(
        lambda t, y, k: -k * rates * y, (0, 1), np.ones(60), sweep={"k": [1, 2]}
    )
    solution = eg.solve_ensemble(problem, backend=backend, t_eval=[0.5], **TIGHT)
    close(solution.y[:, 0], np.exp(-0.5 * np.outer([1, 2], rates)), 1e-9)
    close(solution.y_final, np.exp(-np.outer([1, 2], rates)), 1e-9)


def test_float32_warns_of_windows_and_schedules_that_it_cannot_place():
    problem = eg.ODEProblem(lambda t, y: 1, (1e9, 1e9 + 10), 0)
    area = {"area": eg.Integral(0, window=(1e9 + 1, 1e9 + 2))}
    with pytest.warns(eg.SolverWarning, match="float32 rounds to 64"):
        eg.kernel_source(problem, dtype="float32", summaries=area)
    with pytest.warns(eg.SolverWarning, match="float32 rounds to 64"):
        eg.kernel_source(problem.replace(events=eg.TimedEvent(lambda: [1e9 + 1])), dtype="float32")
