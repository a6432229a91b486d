"""The published solutions of the standard test problems."""

import pytest

import ensemblegpu as eg

from .problems import NONSTIFF, STIFF, relative_error


def solve(standard, method, tolerance):
    problem = eg.ODEProblem(standard.fun, standard.t_span, standard.y0)
    atol = tolerance * standard.floor
    return eg.solve_ensemble(problem, method, rtol=tolerance, atol=atol, backend="cpu")


@pytest.mark.parametrize(
    ("method", "names", "most_error", "most_steps"),
    [
        ("Rosenbrock23", ["HIRES", "Van der Pol"], 1e-4, 60_000),
        ("Rodas4", ["Robertson", "Oregonator"], 1e-7, 11_000),
        ("Rodas5P", list(STIFF), 1e-7, 4_000),
        ("Kvaerno3", ["Robertson", "HIRES"], 1e-6, 25_000),
        ("Kvaerno5", ["Van der Pol", "Oregonator", "Pollution"], 1e-6, 3_000),
    ],
)
def test_stiff(method, names, most_error, most_steps):
    for name in names:
        solution = solve(STIFF[name], method, 1e-8)
        assert relative_error(STIFF[name], solution.y_final) < most_error, name
        assert solution.n_steps + solution.n_rejected < most_steps, name


@pytest.mark.parametrize("name", NONSTIFF)
@pytest.mark.parametrize("method", ["Tsit5", "RK45", "Vern7", "Vern9"])
def test_orbits(name, method):
    solution = solve(NONSTIFF[name], method, 1e-12)
    assert relative_error(NONSTIFF[name], solution.y_final) < 1e-7
