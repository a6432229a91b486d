"""The Jacobian that is found on a model's graph, against NumPy's complex step."""

import numpy as np
import pytest
from scipy import sparse, special

import ensemblegpu as eg
from ensemblegpu import ir
from ensemblegpu.ir.autodiff import elimination
from ensemblegpu.kernel.linear.mass import off_range
from ensemblegpu.kernel.linear.matrix import Matrix
from ensemblegpu.planning import plan as planning
from ensemblegpu.planning.options import Options


def tables(n):
    rng = np.random.default_rng(n)
    mixing = sparse.csr_array((rng.normal(size=3 * n), rng.integers(0, n, (2, 3 * n))), (n, n))
    return rng.integers(0, n, n), mixing


def network(y, partner, mixing):
    return mixing @ (y * y[partner]) - y


def network_by_loop(y, partner, mixing):
    change = 0 * y
    for i in range(len(y)):
        rate = y[i] * y[partner[i]]
        change[i] -= rate
        change[partner[partner[i]]] += 2 * rate
    return change


def recurrence(y, *_):
    flow, change = 0.0, []
    for level in y:
        flow = 0.5 * flow + level**2
        change.append(flow - level)
    return np.array(change)


def per_cell_iteration(y, *_):
    return special.lambertw(y).real * np.roll(y, 1)


CASES = {
    "stencil": lambda y, *_: np.roll(y, 1) * np.exp(y) - np.roll(y, -2) / (1 + y),
    "network": network,
    "network by loop": network_by_loop,
    "dense matrix of few entries": lambda y, _, mixing: mixing.toarray() @ np.sin(y),
    "mean field": lambda y, *_: y * (y.mean() - y) / np.sum(y**2),
    "running total": lambda y, *_: np.cumsum(y) * y,
    "recurrence": recurrence,
    "dense row": lambda y, *_: np.concatenate([[y @ y], y[0] * np.diff(y)]),
    "all pairs": lambda y, *_: np.sin(y[:, None] - y).sum(1),
    "transform": lambda y, *_: np.fft.irfft(np.fft.rfft(y * y) * np.arange(len(y) // 2 + 1)) * y,
    "extreme": lambda y, *_: y * y.max(),
    "untaken arm": lambda y, *_: np.where(y > 0, y * y, np.sqrt(-y).sum()),
    "iteration": per_cell_iteration,
}


def matrix_of(case, n, dtype="float64", **changes):
    constants = tables(n)
    problem = eg.ODEProblem(lambda t, y: case(y, *constants), (0, 1), np.ones(n), **changes)
    spec = planning.make_plan(
        problem, Options.parse(problem, "Rodas5P", {"dtype": dtype})
    ).translation.reading.spec
    return Matrix(spec.rhs, n, spec.mass_matrix, pivots=False)


def jacobian_of(matrix, y):
    """With the rows and columns of shared values eliminated."""
    function, n = matrix.entries.function, len(y)
    edges = np.cumsum([param.count for param in function.params])[:-1]
    operands = zip(np.split(np.r_[0.0, y, 0.0], edges), function.params, strict=True)
    *entries, _ = ir.interpret(function, [x if param.shape else x[0] for x, param in operands])
    rows, columns, _ = matrix.solver._pattern
    whole = sparse.coo_array((np.hstack(entries)[:-1], (rows, columns))).toarray()
    return whole[:n, n:] @ np.linalg.solve(whole[n:, n:], whole[n:, :n]) - whole[:n, :n]


@pytest.mark.parametrize("n, most_unrolled", [(12, 10**6), (12, 0), (70, 0)])
@pytest.mark.parametrize("name", CASES)
def test_against_finite_differences(name, n, most_unrolled, monkeypatch):
    monkeypatch.setattr(elimination, "_MOST_UNROLLED", most_unrolled)
    case, y = CASES[name], np.random.default_rng(0).uniform(0.5, 1.5, n)
    with np.errstate(invalid="ignore"):
        sides = [[case(y + h * unit, *tables(n)) for unit in np.eye(n)] for h in (1e-6, -1e-6)]
    expected = np.subtract(*sides).T / 2e-6
    found = jacobian_of(matrix_of(case, n), y)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8 * abs(expected).max())


@pytest.mark.parametrize("unit", [6e23, 1e-23])
def test_a_change_of_units_in_float32(unit):
    def crowded(y, *_):
        c = y * (1 / unit)
        return unit * (100 * c * (1 - c.sum() * c[0]))

    c = np.linspace(0.5, 1.5, 30)
    expected = np.diag(np.full(30, 1 - c.sum() * c[0])) - c[:, None] * c[0]
    expected[:, 0] -= c * c.sum()
    found = jacobian_of(matrix_of(crowded, 30, "float32"), unit * c)
    np.testing.assert_allclose(found, 100 * expected, rtol=1e-5)


@pytest.mark.parametrize(
    "name",
    ["stencil", "mean field", "running total", "recurrence", "dense row", "extreme", "iteration"],
)
def test_work_and_memory_follow_the_states(name):
    matrix = matrix_of(CASES[name], 1000)
    assert matrix.products < 150_000 and matrix.solver.lu.storage < 80_000


@pytest.mark.parametrize("n", [9, 900])
def test_the_constraints_of_a_sparse_mass_matrix(n):
    """A chain of capacitors that floats, a pair of tiny ones, a zero row and a unit row."""
    chain = sparse.diags([-1.0, 1.0], [0, 1], (n - 1, n))
    mass = sparse.block_diag([chain.T @ chain, 1e-12 * np.ones((2, 2)), [[0.0]], [[1.0]]])
    mass = sparse.csr_array(mass)
    mass.eliminate_zeros()
    basis = off_range(mass).toarray()
    assert basis.shape == (n + 4, 3)
    np.testing.assert_allclose(basis.T @ basis, np.eye(3), atol=1e-12)
    assert (abs(basis.T @ mass) <= 1e-12 * (abs(basis.T) @ abs(mass))).all()
