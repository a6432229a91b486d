"""Roots, on the problems of Moré, Garbow and Hillstrom (ACM TOMS 7, 1981) and on traps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ensemblegpu as eg


def helical_valley(x):
    theta = np.arctan(x[1] / x[0]) / (2 * np.pi) + (0.5 if x[0] < 0 else 0)
    return [10 * (x[2] - 10 * theta), 10 * (np.hypot(x[0], x[1]) - 1), x[2]]


def wood(x):
    a, b = x[1] - x[0] ** 2, x[3] - x[2] ** 2
    first = [-200 * x[0] * a - (1 - x[0]), 200 * a + 20.2 * (x[1] - 1) + 19.8 * (x[3] - 1)]
    return [*first, -180 * x[2] * b - (1 - x[2]), 180 * b + 20.2 * (x[3] - 1) + 19.8 * (x[1] - 1)]


def chebyquad(x):
    older, old, found = np.ones(len(x)), 2 * x - 1, []
    for i in range(1, len(x) + 1):
        found.append(old.mean() + (1 / (i * i - 1) if i % 2 == 0 else 0))
        older, old = old, 2 * (2 * x - 1) * old - older
    return found


def boundary_value(x):
    h, padded = 1 / (len(x) + 1), np.concatenate([[0], x, [0]])
    return (
        2 * x - padded[:-2] - padded[2:] + h * h * (x + h * np.arange(1, len(x) + 1) + 1) ** 3 / 2
    )


def varying_dimension(x):
    j = np.arange(1, len(x) + 1)
    s = j @ (x - 1)
    return x - 1 + j * s * (1 + 2 * s * s)


def tridiagonal(x):
    padded = np.concatenate([[0], x, [0]])
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


GRID = np.arange(1, 31) / 31
HARD = {
    "rosenbrock": (lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], [-1.2, 1]),
    "freudenstein": (
        lambda x: [
            -13 + x[0] + ((5 - x[1]) * x[1] - 2) * x[1],
            -29 + x[0] + ((x[1] + 1) * x[1] - 14) * x[1],
        ],
        [0.5, -2],
    ),
    "powell singular": (
        lambda x: [x[0] + 10 * x[1], x[2] - x[3], (x[1] - 2 * x[2]) ** 2, (x[0] - x[3]) ** 2],
        [3, -1, 0, 1],
    ),
    "powell badly scaled": (lambda x: [1e4 * x[0] * x[1] - 1, np.exp(-x).sum() - 1.0001], [0, 1]),
    "wood": (wood, [-3, -1, -3, -1]),
    "helical valley": (helical_valley, [-1, 0, 0]),
    "chebyquad": (chebyquad, np.arange(1, 6) / 6),
    "brown": (lambda x: np.r_[x[:-1] + x.sum() - 11, x.prod() - 1], [0.5] * 10),
    "boundary value": (boundary_value, GRID * (GRID - 1)),
    "trigonometric": (
        lambda x: 10 - np.cos(x).sum() + np.arange(1, 11) * (1 - np.cos(x)) - np.sin(x),
        [0.1] * 10,
    ),
    "varying dimension": (varying_dimension, 1 - np.arange(1, 11) / 10),
    "tridiagonal": (tridiagonal, [-1.0] * 100),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_problems_from_near_and_far(name):
    fun, y0 = HARD[name]
    problem = eg.RootProblem(fun, y0, sweep={"y0": np.outer([1, 10, 100], y0)})
    solution = eg.solve_ensemble(problem, backend="cpu", on_failure="ignore")
    assert solution.success[:2].all()
    assert max(np.abs(fun(y)).max() for y in solution.y_final[solution.success]) < 1e-8


def test_keplers_equation_and_its_derivatives(backend):
    sweep = eg.grid(mean=np.linspace(-7, 7, 9), e=[0, 0.5, 0.999])
    problem = eg.RootProblem(
        lambda y, mean, e: y - e * np.sin(y) - mean, lambda m, e: m, sweep=sweep
    )
    solution, pullback = eg.vjp(problem, ["mean", "e"], backend=backend)
    y, e = solution.y_final[:, 0], sweep["e"]
    assert_allclose(y - e * np.sin(y), sweep["mean"], atol=1e-11)
    found = pullback(y_final=np.ones((27, 1)))
    assert_allclose([found["mean"], found["e"]], [y * 0 + 1, np.sin(y)] / (1 - e * np.cos(y)))


def test_what_only_looks_like_a_root_is_none():
    def traps(y, which):
        x = y[0]
        options = [1 / x, x * x + 1, np.exp(-x), np.sqrt(abs(x)) + 1, np.exp(1e12 * x)]
        return np.array([*options, 1 - np.tanh(x), x + np.copysign(1, x)])[which]

    sweep = eg.grid({"which": range(7), "y0[0]": [1e-30, 1e-12, 1.0]})
    solution = eg.solve_ensemble(eg.RootProblem(traps, 1, sweep=sweep), on_failure="ignore")
    assert (solution.status == eg.Status.NO_CONVERGENCE).all()


def test_a_trap_does_not_hide_behind_an_equation_that_has_a_root():
    def pair(y, which):
        x = y[0]
        options = [1 / (x - 1), np.tan(x) ** 2 + 1, np.exp(1e12 * x), 1 - np.tanh(x)]
        return [np.array(options)[which], y[1] ** 2 - 4]

    starts = {"y0[0]": [1e-12, 1 + 1e-9, np.pi / 2], "y0[1]": [1, 2 + 1e-7]}
    problem = eg.RootProblem(pair, [1, 1], sweep=eg.grid({"which": range(4), **starts}))
    assert not eg.solve_ensemble(problem, backend="cpu", on_failure="ignore").success.any()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_step_that_is_small_only_beside_a_large_iterate_is_no_root(dtype):
    sweep = eg.grid({"a": [0.5, 1.01, 1.5, 3], "y0[0]": [1e-9, 1e-5, 1, 1e4]})
    problem = eg.RootProblem(lambda y, a: np.cos(y) + a, 1, sweep=sweep)
    found = eg.solve_ensemble(problem, backend="cpu", dtype=dtype, on_failure="ignore")
    assert list(found.success) == list(sweep["a"] < 1)


def test_a_multiple_root_is_within_the_tolerance_and_a_near_miss_is_none():
    sweep = eg.grid(power=[2, 4, 6], gap=[0, 1e-2])
    problem = eg.RootProblem(lambda y, power, gap: (y - 1e6) ** power + gap, 1, sweep=sweep)
    found = eg.solve_ensemble(problem, backend="cpu", on_failure="ignore")
    assert_allclose(found.y_final[:, 0], np.where(sweep["gap"], np.nan, 1e6), rtol=1e-6)


def test_a_root_at_a_corner():
    c = np.linspace(0.1, 30, 20)
    problem = eg.RootProblem(
        lambda y, c: max(y[0] ** 2 - c, 10 * (y[0] ** 2 - c)), 1, sweep={"c": c}
    )
    assert_allclose(eg.solve_ensemble(problem, backend="cpu").y_final[:, 0] ** 2, c)


def test_roots_that_are_tiny_multiple_complex_or_behind_a_singular_start():
    sweep = {"c": [1e-24, 0, 2, 0], "y0[0]": [1, 1, 0, 0]}
    found = eg.solve_ensemble(eg.RootProblem(lambda y, c: y * y - c, 1, sweep=sweep)).y_final
    assert_allclose(abs(found[:, 0]), np.sqrt(sweep["c"]), atol=1e-30)
    found = eg.solve_ensemble(eg.RootProblem(lambda z: z * z + 4, 1 + 1j)).y_final
    assert_allclose(found, [[2j]], atol=1e-12)


def test_options_of_time_are_refused():
    with pytest.raises(ValueError, match="leave out t_eval"):
        eg.solve_ensemble(eg.RootProblem(np.sin, 1), t_eval=[0])
    with pytest.raises(ValueError, match="use one of Newton"):
        eg.solve_ensemble(eg.RootProblem(np.sin, 1), "Tsit5")
