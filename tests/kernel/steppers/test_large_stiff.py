"""Stiff models whose matrices are sparse, banded or dense, and those that need pivoting."""

import itertools
import tracemalloc

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import ensemblegpu as eg
from ensemblegpu.kernel.linear import matrix as matrices
from tests.common import TIGHT, close, solved
from tests.differentiation.common import check_against_sensitivities


@pytest.fixture
def solvers(monkeypatch):
    """Whether each matrix of the kernels that a test builds is factored with pivoting."""
    found, original = [], matrices.Solver

    def noting(*args, pivots):
        found.append(pivots)
        return original(*args, pivots=pivots)

    monkeypatch.setattr(matrices, "Solver", noting)
    return found


def network(n, decades=5, seed=0):
    """Species that bind in pairs, near or far, and are diluted by their total."""
    rng = np.random.default_rng(seed)
    a, b, c = np.arange(n), rng.permutation(n), np.roll(np.arange(n), 3)
    changes = sparse.csr_array((np.repeat([-1.0, -1, 1], n), (np.r_[a, b, c], np.tile(a, 3))))

    def rhs(t, y, k):
        return changes @ (k[0] * y * y[b] - k[1] * y[c]) + 0.1 - y * y.mean()

    rates = 10 ** rng.uniform(-decades / 2, decades / 2, (2, n))
    return eg.ODEProblem(rhs, (0, 5), rng.uniform(0.1, 1, n), (rates,))


def radau(problem, **options):
    options = {"rtol": 1e-10, "atol": 1e-13} | options
    return solve_ivp(problem.fun, problem.t_span, problem.y0, "Radau", args=problem.args, **options)


def test_a_network_with_a_total_that_all_read(backend):
    problem = network(150)
    found = solved(backend, problem, "Rodas5P", rtol=1e-8, atol=1e-11)
    assert_allclose(found.y_final[0], radau(problem).y[:, -1], rtol=1e-6)


@pytest.mark.parametrize("method", ["Rodas4", "Rosenbrock23", "Kvaerno5"])
def test_each_family_takes_a_sparse_matrix(method):
    problem = network(40)
    found = solved("cpu", problem, method, rtol=1e-7, atol=1e-10)
    assert_allclose(found.y_final[0], radau(problem).y[:, -1], rtol=1e-4)


def test_rates_over_twenty_orders_of_magnitude():
    """Each link of a chain of decays has a rate of its own, as in Bateman's formula."""
    rates = 10.0 ** np.random.default_rng(1).permutation(np.linspace(-10, 10, 21))

    def rhs(t, y):
        return np.append(0, (rates * y)[:-1]) - rates * y

    times, exact = [1e-3, 1e4, 1e11], []
    with mpmath.workdps(400):
        k = list(map(mpmath.mpf, rates))
        for t, i in itertools.product(times, range(21)):
            gaps = (mpmath.fprod(b - a for b in k[: i + 1] if b != a) for a in k)
            terms = (mpmath.exp(-a * t) / gap for a, gap in zip(k[: i + 1], gaps, strict=False))
            exact.append(float(mpmath.fprod(k[:i]) * mpmath.fsum(terms)))
    problem = eg.ODEProblem(rhs, (0, 1e11), np.eye(21)[0])
    found = solved("cpu", problem, "Rodas5P", rtol=1e-8, atol=1e-40, t_eval=times)
    assert_allclose(found.y.ravel(), exact, rtol=1e-5, atol=1e-36)


def test_a_network_whose_rates_span_twenty_orders_of_magnitude():
    problem = network(20, decades=20)
    found = solved("cpu", problem, "Rodas5P", rtol=1e-8, atol=1e-18)
    assert_allclose(found.y_final[0], radau(problem, rtol=1e-8, atol=1e-18).y[:, -1], rtol=1e-5)


def test_many_copies_of_a_pyrolysis_keep_their_conservation_laws():
    def rhs(t, y):
        u, v, w, x = y.reshape(4, -1)
        a, b, c, d = 7.89e-10 * u, 1.1e7 * u * w, 1.13e9 * v * w, 1.13e3 * x
        return np.concatenate([-a - b, a - c, (a - c) - (b - d), b - d])

    problem = eg.ODEProblem(rhs, (0, 1e13), np.repeat([1.76e-3, 0, 0, 0], 70))
    found = solved("cpu", problem, "Rodas5P", rtol=1e-8, atol=1e-30).y_final.reshape(4, -1)
    assert_allclose(found[1:3], np.repeat([[8.868e-23], [8.855e-23]], 70, 1), rtol=1e-2)


@pytest.mark.parametrize("method, dt", [("Rodas5P", 0.25), ("Kvaerno3", 0.25), ("Rodas5P", None)])
@pytest.mark.parametrize("n", [3, 15])
def test_fast_rotations_leave_a_slow_mode_alone(method, dt, n):
    """The diagonal is never cancelled, yet as pivots its entries lose every digit."""
    rng = np.random.default_rng(n)
    turning = (upper := np.triu(rng.normal(size=(n, n)), 1)) - upper.T
    axis = np.linalg.svd(turning)[2][-1]
    problem = eg.ODEProblem(lambda t, y, w: w * (turning @ y) - y, (0, 1), axis, sweep={"w": [1e9]})
    found = solved("cpu", problem, method, dt=dt)
    close(found.y_final[0], axis / np.e, 1e-3 if method == "Kvaerno3" else 1e-5)


def shuffled_constraints(n):
    """x' = -z with 0 = A z - x, where the constraints are listed in no useful order."""
    coupling = sparse.diags([-1.0, 3, -1], [-1, 0, 1], (n, n)).tocsr()
    order = np.random.default_rng(0).permutation(n)

    def rhs(t, y, k):
        return np.concatenate([-k * y[n:], (coupling @ y[n:] - y[:n])[order]])

    mass = sparse.diags(np.repeat([1.0, 0], n))
    y0 = np.r_[np.linspace(1, 2, n), np.zeros(n)]
    exact = expm(-np.linalg.inv(coupling.toarray())) @ y0[:n]
    return eg.ODEProblem(rhs, (0, 1), y0, (1.0,), mass_matrix=mass), exact


def test_zeros_on_a_daes_diagonal_need_no_pivoting(backend, solvers):
    problem, exact = shuffled_constraints(40)
    close(solved(backend, problem, **TIGHT).y_final[0, :40], exact, 1e-8)
    assert not any(solvers)


def test_only_a_member_whose_fixed_pivot_vanishes_is_solved_with_pivoting(backend, solvers):
    def rhs(t, y, c):
        x, u, v = y.reshape(3, -1)
        return np.concatenate([-u - v, c * u + v - x, u + c * v - x])

    c, mass = np.array([3, 0, 1e-30, 1e-9]), np.diag(np.repeat([1.0, 0, 0], 5))
    problem = eg.ODEProblem(rhs, (0, 1), np.ones(15), sweep={"c": c}, mass_matrix=mass)
    found = solved(backend, problem, **TIGHT)
    close(found.y_final[:, 0], np.exp(-2 / (1 + c)), 1e-8)
    alone = solved(backend, problem.replace(sweep={"c": c[:1]}), **TIGHT)
    assert (alone.y_final == found.y_final[0]).all()
    assert any(solvers) or backend != "cpu"  # Another backend may have built the kernels before.


def test_a_singular_dae_fails_with_a_public_status():
    def rhs(t, y):
        return np.concatenate([-y[:10], [y[10] + y[11] - 1, y[10] + y[11] - 2]])

    problem = eg.ODEProblem(rhs, (0, 1), np.ones(12), mass_matrix=np.diag([1.0] * 10 + [0, 0]))
    found = eg.solve_ensemble(problem, backend="cpu", on_failure="ignore")
    assert found.status.tolist() == [eg.Status.NO_CONVERGENCE]


def test_a_regular_mass_matrix_that_needs_pivoting():
    mass = np.kron(np.eye(4), [[1.0, 1, 0], [1, 1, 1], [0, 1, 1]])
    reaches = eg.Event(lambda t, y, k: y[0] - 0.5, terminal=True)
    problem = eg.ODEProblem(
        lambda t, y, k: -k * (mass @ y), (0, 9), np.ones(12), (2.0,), events=reaches
    ).replace(mass_matrix=mass)
    found = solved("cpu", problem, sensitivities="k", **TIGHT)
    close(found.t_final, np.log(2) / 2, 1e-8)
    close(found.sensitivities["k"].t_final, -np.log(2) / 4, 1e-6)


@pytest.mark.parametrize("dt", [None, 0.004])
def test_finite_elements_with_a_sparse_mass_matrix_take_linear_memory(dt):
    n = 5000
    x, h = np.linspace(0, 1, n + 2)[1:-1], 1 / (n + 1)
    mass = sparse.diags([h / 6, 4 * h / 6, h / 6], [-1, 0, 1], (n, n))
    stiffness = sparse.diags([1 / h, -2 / h, 1 / h], [-1, 0, 1], (n, n)).tocsr()
    problem = eg.ODEProblem(lambda t, y: stiffness @ y, (0, 0.1), np.sin(np.pi * x))
    tracemalloc.start()
    try:
        found = solved("cpu", problem.replace(mass_matrix=mass), dt=dt)
        assert tracemalloc.get_traced_memory()[1] < n * n * 3
    finally:
        tracemalloc.stop()
    close(found.y_final[0], np.exp(-0.1 * np.pi**2) * problem.y0, 1e-6)


def test_a_periodic_grid_is_handed_to_the_stiff_method():
    def laplacian(u):
        return sum(np.roll(u, by, axis) for by in (1, -1) for axis in (0, 1)) - 4 * u

    def rhs(t, y, d):
        u, v = y.reshape(2, 32, 32)
        return np.ravel([d * laplacian(u) - u * v, d * laplacian(v) + u * v])

    start = np.random.default_rng(0).uniform(0, 1, (2, 32, 32))
    found = solved("cpu", eg.ODEProblem(rhs, (0, 2), start.ravel(), (1e9,)))
    u, v = start.mean((1, 2))
    mixed = (u + v) / (1 + u / v * np.exp(-2 * (u + v)))
    assert found.stiff.all() and found.n_steps < 300
    close(found.y_final[0, 1024:], mixed, 1e-5)


def test_the_gradient_in_every_rate_against_finite_differences():
    problem = network(30)
    _, pullback = eg.vjp(problem, "k", method="Rodas5P", backend="cpu", rtol=1e-8, atol=1e-11)
    weights, (k,) = np.cos(np.arange(30.0)), problem.args
    change = 1e-5 * k * np.random.default_rng(1).normal(size=k.shape)
    a, b = (radau(problem.replace(args=(k + x,)), rtol=1e-12).y[:, -1] for x in (change, -change))
    slope = (pullback(y_final=weights[None])["k"] * change).sum()
    assert slope == pytest.approx(weights @ (a - b) / 2, rel=1e-5)


def valve(t, y, p):
    outflow = p[0] * y * (1 if y[0] > 0.5 else 2)
    return np.append(0.1 * p[1] * np.cos(t), outflow[:-1]) - outflow + p[2] * (y.mean() - y) * y


@pytest.mark.parametrize(
    "n, method, has_constraint",
    [(3, "Rodas5P", True), (70, "Kvaerno3", True)],
)
def test_reverse_mode_through_events_switches_and_constraints(n, method, has_constraint):
    def rhs(t, y, p):
        own = valve(t, y[:-1], p)
        return np.append(own, p[0] * y[0] ** 2 - y[-1] - y[-1] ** 3) - 0.1 * y[-1]

    refill = eg.Event(lambda t, y, p: y[0] - 0.3 * p[2], lambda t, y, p: 3 * p[2] * y)
    mass = np.diag([1.0] * (n - 1) + [0]) if has_constraint else None
    problem = eg.ODEProblem(
        rhs, (0, 3), np.ones(n), (np.array([0.5 * n, 0.1, 0.9]),), events=refill, mass_matrix=mass
    )
    options = {"t_eval": [0.7], "summaries": {"area": eg.Integral(1)}, "rtol": 1e-9, "atol": 1e-11}
    assert solved("cpu", problem, method, **options).n_events[0].min() > 0
    check_against_sensitivities(problem, ["p"], 1e-5, method=method, **options)


def test_reverse_mode_of_members_that_are_handed_over():
    def rhs(t, y, c, k):
        x, u, v = y.reshape(3, -1)
        return np.concatenate([-k * (u + v), c * u + v - x, u + c * v - x])

    c, mass = np.array([3.0, 0]), np.diag(np.repeat([1.0, 0, 0], 25))
    problem = eg.ODEProblem(rhs, (0, 1), np.ones(75), (0, np.ones(25)), sweep={"c": c})
    _, pullback = eg.vjp(problem.replace(mass_matrix=mass), ["k", "c"], backend="cpu", **TIGHT)
    found, ends = pullback(y_final=np.tile(np.eye(75)[0], (2, 1))), np.exp(-2 / (1 + c))
    close(found["c"], 2 * ends / (1 + c) ** 2, 1e-7)
    close(found["k"], np.eye(25)[0] * (-2 * ends / (1 + c)).sum(), 1e-7)
