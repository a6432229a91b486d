"""A loop of large solves must not wait for the garbage collector, which does not see their size."""

import gc
import weakref

import numpy as np
import pytest

import ensemblegpu as eg


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("output", ["numpy", "device"])
@pytest.mark.parametrize("sensitivities", [[], ["k"]])
def test_results_are_freed_with_their_solution(backend, output, sensitivities, no_collector):
    half = eg.Event(lambda t, y, k: y[0] - 0.5)
    sweep = {"k": [1, 1e6, np.nan]}
    problem = eg.ODEProblem(lambda t, y, k: -k * y, (0, 1), [1], sweep=sweep, events=half)
    options = {"backend": backend, "output": output, "sensitivities": sensitivities}
    solution = eg.solve_ensemble(problem, on_failure="ignore", **options)
    results = [weakref.ref(solution.y_final), weakref.ref(solution.status)]
    del solution
    assert [each() for each in results] == [None, None]
