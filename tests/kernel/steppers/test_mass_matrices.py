"""Constant mass matrices, and the index-1 DAEs that singular ones make."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import ensemblegpu as eg

from .problems import STIFF as PROBLEMS
from .problems import robertson
from .test_stiff import chain, families
from .test_tables import STIFF, over

ALGEBRAIC_SECOND = np.diag([1, 0])


@over(STIFF)
def test_twice_the_identity(method, backend):
    problem = eg.ODEProblem(lambda t, y: -y, (0, 1), [1], mass_matrix=2 * np.eye(1))
    solution = eg.solve_ensemble(problem, method.name, rtol=1e-9, atol=1e-12, backend=backend)
    assert_allclose(solution.y_final, 0.606531, atol=1e-6)


def test_finite_elements():
    size = 30
    mass = (4 * np.eye(size) + np.eye(size, k=1) + np.eye(size, k=-1)) / 6
    stiffness = np.stack([chain(0, unit, 100) for unit in np.eye(size)])
    problem = eg.ODEProblem(chain, (0, 1), np.ones(size), (100.0,), mass_matrix=mass)
    solution = eg.solve_ensemble(problem, "Kvaerno3", rtol=1e-8, backend="cpu")
    assert_allclose(solution.y_final[0], expm(np.linalg.solve(mass, stiffness)).sum(1), rtol=1e-6)


@over(STIFF)
def test_robertson_with_its_conservation_law_from_a_wrong_start(method):
    def conserving(t, y):
        return [*robertson(t, y)[:2], y[0] + y[1] + y[2] - 1]

    problem = eg.ODEProblem(conserving, (0, 1e11), [1, 0, 0.3], mass_matrix=np.diag([1, 1, 0]))
    solution = eg.solve_ensemble(
        problem, method.name, t_eval=[0], rtol=1e-7, atol=[1e-15, 1e-15, 1e-12], backend="cpu"
    )
    assert_allclose(solution.y[0, 0], [1, 0, 0], atol=1e-15)
    assert_allclose(solution.y_final[0], PROBLEMS["Robertson"].y_final, rtol=1e-3)


@families
def test_a_constraint_hidden_in_a_full_matrix_of_small_entries(method):
    # Two nodes joined by a capacitor: their difference decays, and their sum follows sin t.
    def circuit(t, y):
        leak, imbalance = 1e-12 * (y[1] - y[0]), 1e-3 * (np.sin(t) - y[0] - y[1])
        return [leak + 1e-9 * imbalance, -leak + 1e-9 * imbalance]

    mass, times = 1e-12 * np.array([[1, -1], [-1, 1]]), np.linspace(0, 6, 25)
    problem = eg.ODEProblem(circuit, (0, 6), [1, 0], mass_matrix=mass)
    y = eg.solve_ensemble(problem, method, t_eval=times, rtol=1e-8, backend="cpu").y[0]
    assert_allclose(y[:, 0] - y[:, 1], np.exp(-times), atol=1e-5)
    assert_allclose(y[:, 0] + y[:, 1], np.sin(times), atol=1e-6)


def test_a_start_is_corrected_from_afar_or_reported():
    def saturating(t, y, target):
        return [-y[0], np.arctan(y[1]) - target * y[0]]

    # Undamped Newton steps diverge from 30, and no arctangent is 2.
    sweep = {"y0[1]": [0, 30, 0], "target": [1, 1, 2]}
    problem = eg.ODEProblem(
        saturating, (0, 1), [1, 0], (1.0,), sweep=sweep, mass_matrix=ALGEBRAIC_SECOND
    )
    solution = eg.solve_ensemble(problem, "Rodas4", on_failure="ignore", backend="cpu")
    assert list(solution.status) == [eg.Status.SUCCESS] * 2 + [eg.Status.NO_CONVERGENCE]
    assert_allclose(solution.y_final[:2, 1], np.tan(np.exp(-1)), rtol=1e-5)
    assert list(solution.y_final[2]) == [1, 0]


def test_a_higher_index_is_reported():
    problem = eg.ODEProblem(
        lambda t, y: [y[1], y[0] - np.sin(t)], (0, 1), [0, 5], mass_matrix=ALGEBRAIC_SECOND
    )
    with pytest.warns(eg.SolverWarning, match="NO_CONVERGENCE"):
        assert not eg.solve_ensemble(problem, "Rodas4", backend="cpu").success.any()


def test_a_reset_is_made_consistent_and_differentiated(backend):
    # x decays as exp(-rate t / 2) and z = x^2. When z falls to 1/4, x is put back to 1.
    def decay(t, y, rate):
        return [-rate * y[0], y[1] - y[0] ** 2]

    refill = eg.Event(lambda t, y, rate: y[1] - 0.25, lambda t, y, rate: [1.0, y[1]], direction=-1)
    problem = eg.ODEProblem(
        decay, (0, 2), [1, 7], (1.0,), events=[refill], mass_matrix=np.diag([2, 0])
    )
    solution = eg.solve_ensemble(
        problem, "Rodas4", rtol=1e-9, sensitivities=["rate", "y0"], backend=backend
    )
    x, in_rate, in_y0 = 2 / np.e, solution.sensitivities["rate"], solution.sensitivities["y0"]
    assert_allclose(solution.y_final[0], [x, x * x], rtol=1e-6)
    assert_allclose(in_rate.t_events[0][0, 0], -2 * np.log(2), rtol=1e-6)
    assert_allclose(in_rate.y_final[0], [-x, -2 * x * x], rtol=1e-6)
    assert_allclose(in_y0.y_final[0], [[x, 0], [2 * x * x, 0]], rtol=1e-6, atol=1e-9)


@families
def test_a_constraint_that_jumps(method):
    def switched(t, y):
        return [y[1], y[1] - (1 if t < 1 else 3) - (2 if y[0] > 4 else 0)]

    problem = eg.ODEProblem(switched, (0, 3), [0, 1], mass_matrix=ALGEBRAIC_SECOND)
    solution = eg.solve_ensemble(problem, method, backend="cpu")
    assert_allclose(solution.y_final[0], [9, 5], rtol=1e-5)
