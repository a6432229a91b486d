"""The library inside real kernels."""

import numpy as np
import pytest
from scipy import special
from scipy.integrate import quad, solve_ivp
from scipy.interpolate import CubicSpline

import ensemblegpu as eg

RNG = np.random.default_rng(4)
UNEVEN = np.sort(RNG.uniform(0, 4, 40))
PLANE = (np.linspace(0, 4, 9), np.array([-1, 0, 0.3, 1, 2.5]))


def test_lookups_and_routines_on_every_backend(backend):
    steps = eg.Table(UNEVEN, RNG.normal(size=40), method="previous")
    surface = eg.Table(PLANE, RNG.normal(size=(9, 5)), method="cubic", outside="wrap")
    guarded = eg.Table([-1, 4], [0, 1], outside="error")
    matrix = RNG.normal(size=(9, 9))

    def values(x):
        solution = np.linalg.solve(matrix + x * np.eye(9), np.ones(9))
        return [steps(x), surface(x, x), guarded(x), solution[0], special.gammainc(2.5, abs(x))]

    x = np.linspace(-0.9, 4.2, 20)
    problem = eg.ODEProblem(lambda t, y, x: values(x), (0, 1), np.zeros(5), (0.0,), sweep={"x": x})
    solution = eg.solve_ensemble(problem, "Euler", dt=1, backend=backend, on_failure="ignore")
    assert solution.status.tolist() == [eg.Status.SUCCESS] * 19 + [eg.Status.MODEL_ERROR]
    np.testing.assert_allclose(solution.y_final[:19], [values(v) for v in x[:19]], rtol=1e-9)


def test_textures_keep_to_their_stated_precision(backend):
    line = eg.Table(UNEVEN, RNG.uniform(size=40), texture=True)
    plane = eg.Table(PLANE, RNG.uniform(size=(9, 5)), texture=True, outside="wrap")
    box = eg.Table((*PLANE, [0, 1, 2]), RNG.uniform(size=(9, 5, 3)), texture=True)

    def model(t, y, x):
        return [line(x), plane(x, 1 - x), box(x, x - 1, x / 2)]

    x = np.linspace(-0.5, 4.5, 37)
    problem = eg.ODEProblem(model, (0, 1), np.zeros(3), (0.0,), sweep={"x": x})
    solution = eg.solve_ensemble(problem, "Euler", dt=1, backend=backend, dtype="float32")
    np.testing.assert_allclose(solution.y_final.T, model(0, None, x), atol=3 / 256)


@pytest.mark.parametrize("span", [(0, 9), (9, 0)])
def test_no_feature_of_a_table_of_time_is_stepped_over(span):
    heights = RNG.normal(size=40)
    steps = eg.Table(UNEVEN, heights, method="previous", outside="wrap")

    def model(t, y):
        return [np.interp(t, [0, 5, 5.001, 5.002, 9], [0, 0, 1000, 0, 0]), steps(t)]

    period = UNEVEN[-1] - UNEVEN[0]
    jumps = np.add.outer(period * np.arange(-1, 3), UNEVEN).ravel()
    edges = np.unique(np.clip(jumps, 0, 9))
    area = np.diff(edges) @ steps(edges[:-1] / 2 + edges[1:] / 2)
    solution = eg.solve_ensemble(eg.ODEProblem(model, span, [0, 0]), backend="cpu")
    np.testing.assert_allclose(solution.y_final[0], np.sign(np.diff(span)) * [1, area], rtol=1e-9)


def test_sensitivities_pass_through_tables_and_special_functions():
    curve = eg.Table(PLANE[0], np.sin(PLANE[0]), method="cubic", texture=True)

    def model(t, y, rate):
        return [curve(rate * y[0]) + special.j0(rate * t) * special.gamma(1 + y[0])]

    def final(rate):
        options = {"args": (rate,), "rtol": 1e-12, "atol": 1e-12, "max_step": 0.005}
        return solve_ivp(model, (0, 1), [0.5], **options).y[0, -1]

    problem = eg.ODEProblem(model, (0, 1), [0.5], (1.2,))
    solution = eg.solve_ensemble(problem, backend="cpu", sensitivities=["rate"], rtol=1e-10)
    slope = (final(1.2001) - final(1.1999)) / 2e-4
    assert solution.sensitivities["rate"].y_final[0, 0] == pytest.approx(slope, rel=1e-6)


def test_the_values_of_a_spline_can_be_swept():
    times, controls = [0, 1, 2.5, 4], RNG.normal(size=(3, 4))

    def model(t, y, u):
        return [CubicSpline(times, u)(t) ** 2]

    problem = eg.ODEProblem(model, (0, 4), [0], (controls[0],), sweep={"u": controls})
    expected = [quad(lambda t, u=u: model(t, None, u)[0], 0, 4)[0] for u in controls]
    solution = eg.solve_ensemble(problem, backend="cpu", rtol=1e-9)
    np.testing.assert_allclose(solution.y_final[:, 0], expected, rtol=1e-7)
