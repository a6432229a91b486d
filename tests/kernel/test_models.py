"""Textbook models, unchanged, against SciPy."""

import copy

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import ensemblegpu as eg

from ..models import CASES

each_model = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])


def problem_of(case):
    return eg.ODEProblem(case["f"], case["t_span"], case["y0"], case["args"])


@each_model
def test_a_model_matches_scipy(backend, case):
    solution = eg.solve_ensemble(
        problem_of(case), backend=backend, rtol=1e-9, atol=1e-12, max_steps=10**6
    )
    if "truth" not in case:
        span, method = case["t_span"], "LSODA" if case["stiff"] else "DOP853"
        options = {"rtol": 1e-10, "atol": 1e-13, "max_step": (span[1] - span[0]) / 200}
        y0, args = np.array(case["y0"]) * 1.0, copy.deepcopy(case["args"])
        case["truth"] = solve_ivp(case["f"], span, y0, method, args=args, **options).y[:, -1]
    truth = case["truth"]
    np.testing.assert_allclose(solution.y_final[0], truth, 2e-6, 1e-7 * np.abs(truth).max())


@each_model
def test_a_models_sensitivities_match_finite_differences(case):
    """In the size of the whole initial state, and of the first argument if that is a float."""
    y0, f, args = np.array(case["y0"]) + 0.0, case["f"], case["args"]
    y0 = y0 if y0.any() else y0 + 0.01
    scalable = bool(args) and isinstance(args[0], float)

    def model(t, y, size, factor):
        return f(t, y, args[0] * factor, *args[1:]) if scalable else f(t, y, *args)

    step, names = 1e-4, ["size", "factor"][: 1 + scalable]
    changes = {"size": [0, 1, -1, 0, 0], "factor": [0, 0, 0, 1, -1]}
    sweep = {name: 1 + step * np.array(changes[name]) for name in names}
    problem = eg.ODEProblem(model, case["t_span"], lambda size, _: size * y0, (1, 1), sweep=sweep)
    options = {"rtol": 1e-11, "atol": 1e-13, "max_steps": 10**6, "backend": "cpu"}
    solution = eg.solve_ensemble(problem, sensitivities=names, **options)
    for k, name in enumerate(names):
        difference = (solution.y_final[1 + 2 * k] - solution.y_final[2 + 2 * k]) / (2 * step)
        scale = np.abs(difference).max() + 1e-2 * np.abs(solution.y_final).max()
        np.testing.assert_allclose(
            solution.sensitivities[name].y_final[0], difference, 0, 1e-4 * scale
        )
