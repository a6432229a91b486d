"""The order that each ODE method and interpolant shows when it runs.

Only lower bounds are tested: a method whose leading error term was made small shows more than its
order until rounding takes over. The tables' tests pin each order from above.
"""

import numpy as np
import pytest

import ensemblegpu as eg

from .test_tables import METHODS, STIFF, over


def exact(t):
    return np.stack([np.exp(np.sin(t)), 1 / (2 + np.cos(t))], axis=-1)


def coupled(t, y):
    """Nonlinear in every way, and with the time in it, so that no error term vanishes."""
    u, v = y
    return [u * (1 / v - 2), v * v * (np.log(u) + np.sin(t)) / 2]


def error(fun, method, span, steps, mass_matrix=None):
    """The largest error at the end, and inside the span."""
    times = np.linspace(*span, 8)
    problem = eg.ODEProblem(fun, span, exact(span[0]), mass_matrix=mass_matrix)
    dt = abs(span[1] - span[0]) / steps
    solution = eg.solve_ensemble(problem, method.name, dt=dt, t_eval=times, backend="cpu")
    errors = abs(solution.y[0] - exact(times))
    return errors[-1].max(), errors[1:-1].max()


def slope(sizes, errors):
    return np.polyfit(np.log(sizes), np.log(errors), 1)[0]


@over(METHODS)
@pytest.mark.parametrize("span", [(0.3, 2.3), (2.3, 0.3)], ids=["forward", "backward"])
def test_global_order(method, span):
    steps = np.array([2, 3, 4, 6] if method.order > 5 else [8, 16, 32, 64]) * 2
    errors = [error(coupled, method, span, count)[0] for count in steps]
    assert slope(1 / steps, errors) > method.order - 0.4


@over(METHODS)
def test_local_order_of_the_interpolant(method):
    sizes = np.array([2, 3, 4]) * (0.1 if method.order > 5 else 0.015)
    errors = [error(coupled, method, (0.3, 0.3 + h), 1)[1] for h in sizes]
    assert slope(sizes, errors) > method.interpolant["order"] + 1 - 0.4


def constrained(t, y):
    u, v = y
    return [u * (1 / v - 2), v * (2 + np.cos(t)) - 1 + (np.log(u) - np.sin(t)) * v**2 / 4]


@over([method for method in STIFF if method.order > 3])
def test_order_on_a_dae(method):
    steps = np.array([24, 36, 48, 72])
    errors = [error(constrained, method, (0.3, 2.3), n, np.diag([1, 0]))[0] for n in steps]
    assert slope(1 / steps, errors) > method.order - 0.4
