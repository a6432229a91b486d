import numpy as np
from scipy.integrate import solve_ivp

import ensemblegpu as eg

TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def lorenz(t, y, sigma, rho, beta):
    x, v, z = y
    return [sigma * (v - x), x * (rho - z) - v, x * v - beta * z]


def lorenz_problem(**changes):
    return eg.ODEProblem(lorenz, (0, 1), [1, 0, 0], args=(10, 28, 8 / 3)).replace(**changes)


def affine(t, y, a, b):
    """With its numbers in args, one kernel serves many cases."""
    return a * y + b


def ball(t, y, g, e):
    return [y[1], -g]


def height(t, y, g, e):
    return y[0]


def bounce(t, y, g, e):
    return [y[0], -e * y[1]]


def reference(fun, t_span, y0, args=(), **options):
    return solve_ivp(fun, t_span, y0, "DOP853", args=args, rtol=1e-12, atol=1e-14, **options)


def close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def solved(backend, problem, method=None, **options):
    """A solve in which no member may fail."""
    return eg.solve_ensemble(problem, method, backend=backend, on_failure="raise", **options)


def final(backend, fun, t_span, y0, args=(), method=None, **options):
    return solved(backend, eg.ODEProblem(fun, t_span, y0, args), method, **options).y_final[0]
