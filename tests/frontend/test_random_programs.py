"""Python, the interpreter and each backend must agree on seeded random programs."""

import functools

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu.ir.autodiff.sparsity import sparsity

from .array_programs import random_array_model
from .harness import Model, random_points
from .programs import STATES, random_model

ARGS = (0.7,)


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_the_interpreter_agrees_with_python(first):
    compared = 0
    for seed in range(first, first + 20):
        model = Model(random_model(seed)[0], STATES, ARGS)
        compared += model.assert_matches(random_points(STATES, 5, seed=seed), rtol=1e-8)
    assert compared > 80


@functools.cache
def batch():
    """Several programs as one model whose state holds their arguments and then their results."""
    programs = [random_model(seed)[0] for seed in range(100, 106)]

    def model(t, y, k):
        results = [program(y[0], y[1 : 1 + STATES].copy(), k) for program in programs]
        return np.concatenate([np.zeros(1 + STATES), *results])

    starts = np.zeros((70, 1 + STATES + 3 * len(programs)))
    starts[:, : 1 + STATES] = [[t, *y] for t, y in random_points(STATES, len(starts))]
    return model, starts


def test_backends_agree_with_python(backend):
    model, starts = batch()
    expected = np.full_like(starts, np.nan)
    for row, start in zip(expected, starts, strict=True):
        try:
            row[:] = start + model(0.0, start, *ARGS)
        except ValueError:
            continue
    problem = eg.ODEProblem(model, (0, 1), starts[0], ARGS, sweep={"y0": starts})
    solution = eg.solve_ensemble(problem, "Euler", dt=1.0, backend=backend, on_failure="ignore")
    succeeds = ~np.isnan(expected[:, 0])
    assert succeeds.sum() > 35
    np.testing.assert_array_equal(solution.status[~succeeds], eg.Status.MODEL_ERROR)
    np.testing.assert_allclose(solution.y_final[succeeds], expected[succeeds], 1e-8, 1e-10)


# Arrays of up to 64 elements are unrolled.
GRIDS = [(3, 4), (9, 8), (8, 8), (7, 11), (5, 13), (6, 14)]


def array_program(seed):
    rows, columns = GRIDS[seed % len(GRIDS)]
    args = (0.7, np.random.default_rng(seed).random(rows * columns))
    return random_array_model(seed, rows, columns)[0], rows * columns, args


@pytest.mark.parametrize("first", range(0, 60, 12))
def test_arrays_agree_with_numpy_and_keep_their_sparsity(first):
    for seed in range(first, first + 12):
        function, states, args = array_program(seed)
        model, ((t, y),) = Model(function, states, args), random_points(states, 1, seed=seed)
        assert model.assert_matches([(t, y)], rtol=1e-8) == 1
        change = function(t, y + 1e-7 * np.eye(states)[seed % 12], *args) - function(t, y, *args)
        rows = sparsity(model.traced.function)
        assert all(1 + seed % 12 in rows[i] for i in np.flatnonzero(abs(change) > 1e-10))


@pytest.mark.parametrize("seed", [201, 207, 213])
def test_backends_agree_with_numpy_on_arrays_and_their_derivatives(backend, seed):
    program, states, args = array_program(seed)
    (_, y), weights = random_points(states, 1, seed=seed)[0], np.cos(np.arange(states))

    def model(t, z, k, p):
        return program(1.0, y + z, k, p)

    def step(k=args[0], p=args[1]):
        return 1e-7 * model(0, np.zeros(states), k, p)

    # So short a step crosses no switch.
    problem = eg.ODEProblem(model, (0, 1e-7), np.zeros(states), args)
    options = {"method": "Euler", "dt": 1e-7, "backend": backend}
    solution, pullback = eg.vjp(problem, ["k", "p"], **options)
    gradient = pullback(y_final=weights[None])
    np.testing.assert_allclose(solution.y_final[0], step(), 1e-8, 1e-16)
    in_k = (step(k=args[0] + 1e-6) - step(k=args[0] - 1e-6)) / 2e-6
    in_p = (step(p=args[1] + 1e-6 * y) - step(p=args[1] - 1e-6 * y)) / 2e-6
    np.testing.assert_allclose(gradient["k"], weights @ in_k, 1e-5, 1e-13)
    np.testing.assert_allclose(np.squeeze(gradient["p"]) @ y, weights @ in_p, 1e-5, 1e-13)
