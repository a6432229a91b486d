"""Python, the interpreter and each backend must agree on seeded random programs."""

import functools

import numpy as np
import pytest

import ensemblegpu as eg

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
