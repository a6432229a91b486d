"""Both factorisations, on the interpreter, against NumPy."""

import numpy as np
import pytest

from ensemblegpu import ir
from ensemblegpu.kernel.linear.lu import Band, BandLU, UnrolledLU


def unrolled(matrix, right):
    n = len(right)

    def body(*params):
        rows = [[params[i * n + j] if matrix[i, j] else None for j in range(n)] for i in range(n)]
        lu = UnrolledLU(rows, ir.F64)
        return [lu.regular, *lu.solve(params[n * n :])]

    function = ir.function("solve", [ir.F64] * (n * n + n), body)
    regular, *x = ir.interpret(function, [*matrix.ravel(), *right])
    return regular, x


def looped(matrix, right):
    n, (rows, columns) = len(right), matrix.nonzero()
    band = Band.around(len(matrix), np.subtract(*matrix.nonzero()))

    def body(storage, x):
        for i, j in zip(rows, columns, strict=True):
            storage[band.row(ir.const(i, ir.I32)) + j] = matrix[i, j]
        lu = BandLU(storage, band)
        lu.solve(x)
        return [lu.regular]

    signature = [ir.ArrayOf(ir.F64, band.storage), ir.ArrayOf(ir.F64, n)]
    x = right.copy()
    (regular,) = ir.interpret(ir.function("solve", signature, body), [np.zeros(band.storage), x])
    return regular, x


@pytest.mark.parametrize("solve", [unrolled, looped])
def test_sparse_and_banded_systems_that_need_pivoting(solve):
    rng = np.random.default_rng(0)
    solved = 0
    while solved < 60:
        n = rng.integers(1, 9)
        matrix = rng.normal(size=(n, n)) * (rng.random((n, n)) < 0.7)
        matrix = np.triu(np.tril(matrix, rng.integers(n)), -rng.integers(n))
        matrix[np.diag_indices(n)] *= rng.choice([1, 1e-18], n)
        if not matrix.any() or np.linalg.cond(matrix) > 1e4:
            continue
        right = rng.normal(size=n)
        regular, x = solve(matrix, right)
        expected = np.linalg.solve(matrix, right)
        assert regular
        np.testing.assert_allclose(x, expected, rtol=0, atol=1e-11 * abs(expected).max())
        solved += 1


@pytest.mark.parametrize("solve", [unrolled, looped])
@pytest.mark.parametrize("matrix", [[[1, 2], [2, 4]], [[0, 1], [0, 1]], [[np.nan, 0], [0, 1]]])
def test_a_singular_matrix_is_reported(solve, matrix):
    regular, _ = solve(np.array(matrix, float), np.ones(2))
    assert not regular
