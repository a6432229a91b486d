"""Each factorisation, on the interpreter, against NumPy."""

import numpy as np
import pytest
from scipy import sparse

from ensemblegpu import ir
from ensemblegpu.kernel.linear import ordering
from ensemblegpu.kernel.linear import sparse as sparse_lu
from ensemblegpu.kernel.linear.band import BandLU
from ensemblegpu.kernel.linear.solver import Pattern, Solver
from ensemblegpu.kernel.linear.unrolled import UnrolledLU


def unrolled(matrix, right, enough=np.inf):
    n = len(right)

    def body(*params):
        rows = [[params[i * n + j] if matrix[i, j] else None for j in range(n)] for i in range(n)]
        lu = UnrolledLU(rows, ir.F64, *[enough] * (enough < np.inf))
        return [lu.regular, *lu.solve(params[n * n :])]

    function = ir.function("solve", [ir.F64] * (n * n + n), body)
    regular, *x = ir.interpret(function, [*matrix.ravel(), *right])
    return regular, x


def solver_for(matrix, pivots=False):
    rows, columns = ((matrix != 0) | np.eye(len(matrix), dtype=bool)).nonzero()
    solver = Solver(Pattern(rows, columns, np.arange(len(matrix))), ir.F64, pivots=pivots)
    return solver, np.append(matrix[rows, columns], 0)


def looped(solver, entries, right, transposed=False):
    """Whether it is regular and has not broken down, and the solution."""
    factors, x = np.zeros(solver.lu.storage), np.zeros(len(right))
    regular, has_grown = ir.interpret(solver.factor, [entries, factors])
    solve = solver.solve_transposed if transposed else solver.solve
    (broke_down,) = ir.interpret(solve, [entries, factors, has_grown, right, x])
    return regular and not broke_down, x


def pivoting(matrix, right):
    return looped(*solver_for(matrix, pivots=True), right)


def pivoting_transposed(matrix, right):
    return looped(*solver_for(matrix.T, pivots=True), right, transposed=True)


def needing_pivots(count):
    rng = np.random.default_rng(0)
    while count:
        n = rng.integers(1, 9)
        matrix = rng.normal(size=(n, n)) * (rng.random((n, n)) < 0.7)
        matrix = np.triu(np.tril(matrix, rng.integers(n)), -rng.integers(n))
        matrix[np.diag_indices(n)] *= rng.choice([1, 1e-7, 1e-18], n)
        if matrix.any() and np.linalg.cond(matrix) < 1e4:
            count -= 1
            yield matrix, rng.normal(size=n)


def assert_solves(matrix, right, x):
    expected = np.linalg.solve(matrix, right)
    np.testing.assert_allclose(x, expected, rtol=0, atol=1e-11 * abs(expected).max())


@pytest.mark.parametrize("solve", [unrolled, pivoting, pivoting_transposed])
def test_sparse_and_banded_systems_that_need_pivoting(solve):
    for matrix, right in needing_pivots(40):
        regular, x = solve(matrix, right)
        assert regular
        assert_solves(matrix, right, x)


def test_fixed_pivots_are_right_or_break_down():
    outcomes = []
    for matrix, right in needing_pivots(60):
        is_sound, x = looped(*solver_for(matrix), right)
        outcomes.append(is_sound)
        if is_sound:
            scale = abs(matrix) @ abs(x) + abs(right)
            assert (abs(matrix @ x - right) <= 1e-11 * scale.max()).all()
    assert outcomes.count(True) > 15 and outcomes.count(False) > 15


def test_refinement_makes_up_for_growth():
    matrix = np.array([[1e-9, 1, 1], [1, 1, 0], [1, 0, 1]])
    for order in ([0, 1, 2], [2, 0, 1]):
        permuted = matrix[order][:, order]
        is_sound, x = looped(*solver_for(permuted), np.arange(3.0))
        assert is_sound
        assert_solves(permuted, np.arange(3.0), x)


def test_a_kept_diagonal_does_not_swamp_a_slow_mode():
    rotation = np.cross(np.eye(3), [0.3, 0.5, 0.7])
    regular, x = unrolled(np.eye(3) - 1e9 * rotation, [0.3, 0.5, 0.7], enough=0.5)
    assert regular
    np.testing.assert_allclose(x, [0.3, 0.5, 0.7], rtol=1e-6)


@pytest.mark.parametrize("solve", [unrolled, pivoting, lambda a, b: looped(*solver_for(a), b)])
@pytest.mark.parametrize("matrix", [[[1, 2], [2, 4]], [[0, 1], [0, 1]], [[np.nan, 0], [0, 1]]])
def test_a_singular_matrix_is_reported(solve, matrix):
    regular, _ = solve(np.array(matrix, float), np.ones(2))
    assert not regular


def dominant(seed, n, density):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(n, n)) * (rng.random((n, n)) < density)
    return matrix + np.diag(1 + abs(matrix).sum(1))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "most_unrolled, density, has_tail", [(10**6, 0.06, False), (0, 0.12, True), (0, 1, True)]
)
def test_sparse_factors_in_each_form(most_unrolled, density, has_tail, transposed, monkeypatch):
    monkeypatch.setattr(sparse_lu, "_MOST_UNROLLED_SOLVING", most_unrolled)
    monkeypatch.setattr(sparse_lu, "_MOST_UNROLLED_FACTORING", most_unrolled)
    matrix, right = dominant(1, 27, density), np.cos(np.arange(27))
    solver, entries = solver_for(matrix)
    assert bool(solver.lu.dense) == has_tail
    is_sound, x = looped(solver, entries, right, transposed)
    assert is_sound
    assert_solves(matrix.T if transposed else matrix, right, x)


def test_a_long_chain_is_a_band_in_any_order():
    n, order = 5000, np.random.default_rng(0).permutation(5000)
    chain = sparse.diags([1.0, 1, 1], [-1, 0, 1], (n, n)).tocsr()[order][:, order].tocoo()
    lu = Solver(Pattern(chain.row, chain.col, np.arange(n)), ir.F64, pivots=False).lu
    assert isinstance(lu, BandLU) and lu.storage < 3 * n


def test_the_fill_is_that_of_elimination():
    for seed in range(30):
        filled = dominant(seed, 25, 0.03 + seed / 200) != 0
        lower, upper = ordering.fill(sparse.csr_matrix(filled))
        for k in range(25):
            later = np.arange(k + 1, 25)
            below, beside = later[filled[later, k]], later[filled[k, later]]
            filled[np.ix_(below, beside)] = True
            found = (lower[k], upper[k]) if k < len(lower) else (later, later)
            assert list(map(list, found)) == [list(below), list(beside)]


def test_a_matching_finds_a_pivot_for_each_column_at_least_cost():
    rows, columns = np.array([[0, 0, 1, 2, 2, 2], [0, 1, 0, 1, 2, 2]])
    costs = np.array([1.0, 9, 9, 1, 9, 2])
    assert ordering.matching(rows, columns, costs, 3).tolist() == [1, 0, 2]
