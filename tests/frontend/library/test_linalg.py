import numpy as np
import pytest
import scipy.fft
import scipy.linalg as sl
from numpy import linalg as nl
from numpy import polynomial as P
from scipy import sparse

from ensemblegpu.errors import ModelError

from .reading import Compiled, assert_agrees

RNG = np.random.default_rng(2)
A = RNG.normal(size=(3, 3))
POSITIVE = A @ A.T + np.eye(3)
LAPLACIAN = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(9, 9), format="csr")
DRIFT = sparse.csc_array(np.eye(9, k=1))


@pytest.mark.parametrize("n", [1, 2, 3, 5, 9])
@pytest.mark.parametrize("unit", [1, 1 + 2j])
def test_factorisations_unrolled_and_looped(n, unit):
    def model(t, y):
        a = y.reshape(n, n) + (unit - 1) * y[::-1].reshape(n, n)
        positive = a @ a.conj().T + np.eye(n)
        parts = [nl.solve(a, y[:n]), nl.inv(a), nl.det(a), *nl.slogdet(a), nl.cholesky(positive)]
        return np.concatenate([np.ravel(part) for part in parts])

    points = RNG.normal(size=(1, n * n))
    points[0, 0] *= n == 1  # Elimination without pivoting would divide by this.
    points[0, -1] += 1
    assert_agrees(model, points, rtol=1e-10)


def test_singular_and_indefinite_matrices_fail_as_in_python():
    points = [[1, 2, 2, 4], [0, 0, 0, 1], [1, 2, 2, 1], [2, 1, 1, 2]]
    assert_agrees(lambda t, y: nl.solve(y.reshape(2, 2), [1, 2]), points)
    assert_agrees(lambda t, y: nl.cholesky(y.reshape(2, 2)), points)
    assert_agrees(lambda t, y: nl.det(np.outer(y, [1, 0, 2, 4])), points)


def test_pivoting_is_not_taken_for_a_jump():
    assert Compiled(lambda t, y: nl.solve(y.reshape(2, 2), [1, 2]), 4).jumps() == []


CASES = {
    "constant": lambda y, m: [nl.solve(A, m), sl.lu_solve(sl.lu_factor(A), m, 1)],
    "stack": lambda y, m: nl.inv(np.stack([m, m.T + A])),
    "powers": lambda y, m: [nl.matrix_power(m, k) for k in (0, 1, 5, -2)],
    "multi_dot": lambda y, m: nl.multi_dot([A, m, m, y[:3]]),
    "vector norms": lambda y, m: [nl.norm(y, p) for p in (None, 0, 1, 2, 3.5, np.inf, -np.inf)],
    "matrix norms": lambda y, m: [sl.norm(m + 1j, p) for p in (None, "fro", 1, -1, np.inf)],
    "row norms": lambda y, m: m / nl.norm(m, axis=1, keepdims=True),
    "least squares": lambda y, m: np.concatenate(nl.lstsq(A[:, :2], y[:3], rcond=None)[:2]),
    "symmetric": lambda y, m: [sl.solve(m, A, assume_a="sym"), sl.solve(m, A, transposed=True)],
    "triangular": lambda y, m: sl.solve_triangular(m, y[:3], "T", True, unit_diagonal=True),
    "banded": lambda y, m: [sl.solve_banded((1, 1), ab, y[:3]) for ab in (m, A)],
    "cho_solve": lambda y, m: [sl.cho_solve(sl.cho_factor(a), m) for a in (POSITIVE, m @ m.T)],
    "expm": lambda y, m: [sl.expm(3 * m), sl.expm(1j * m), sl.expm(0 * m)],
    "polyval": lambda y, m: [np.polyval([1, 2, 3], y), np.polyval(y[:4], y), np.poly1d([2, 1])(y)],
    "poly1d": lambda y, m: [np.poly1d(y[:3])(y[4]), np.polyval(np.polyder(y), 0.5)],
    "series": lambda y, m: [
        kind([1, 2, 3, 4], domain=[0, 3])(y)
        for kind in (P.Polynomial, P.Chebyshev, P.Legendre, P.Laguerre, P.Hermite, P.HermiteE)
    ],
    "series functions": lambda y, m: [P.polynomial.polyval(y, m), P.chebyshev.chebval(y, m)],
    "sparse": lambda y, m: [LAPLACIAN @ y, LAPLACIAN * y, DRIFT.dot(y), y @ DRIFT],
    "sparse sums": lambda y, m: [y[0] * LAPLACIAN @ y, (DRIFT - y[1] * LAPLACIAN / 2).dot(y)],
    "fft": lambda y, m: np.concatenate([np.fft.fft(y, n) for n in (1, 7, 8, 9, 12)]),
    "ifft": lambda y, m: [np.fft.ifft(y * 1j + 1), scipy.fft.fft(y, norm="ortho")],
    "real fft": lambda y, m: np.concatenate([np.fft.irfft(np.fft.rfft(y), n) for n in (None, 9)]),
    "fft2": lambda y, m: [np.fft.fftshift(np.fft.fft2(m)), np.fft.ifftn(m), np.fft.fft(m, axis=0)],
}


@pytest.mark.parametrize("name", CASES)
def test_routines_match_the_real_ones(name):
    case = CASES[name]
    assert_agrees(lambda t, y: case(y, y.reshape(3, 3)), RNG.normal(size=(2, 9)), rtol=1e-10)


def test_a_norm_that_needs_singular_values_is_refused():
    with pytest.raises(ModelError, match="singular values"):
        Compiled(lambda t, y: nl.norm(y.reshape(2, 2), 2), 4)


@pytest.mark.parametrize(("n", "unit"), [(1, 1), (2, 1), (3, 1), (7, 1), (3, 1j)])
def test_eigenvalues_of_hermitian_matrices(n, unit):
    def model(t, y):
        a = y.reshape(n, n) + (unit - 1) * y[::-1].reshape(n, n)
        return [nl.eigvalsh(a), sl.eigvalsh(a, lower=False)]

    special = [np.zeros(n * n), np.ones(n * n), np.eye(n).ravel()]
    assert_agrees(model, [*RNG.normal(size=(2, n * n)), *special])


def test_eigenvalues_have_slopes_where_they_coincide():
    compiled = Compiled(lambda t, y: np.sum(np.log(nl.eigvalsh(y.reshape(3, 3)))), 9)
    for a in (np.eye(3), np.eye(3) + 1, POSITIVE):
        slope = compiled.slope(0, a.ravel(), (A + A.T).ravel())
        assert slope == pytest.approx(np.trace(nl.solve(a, A + A.T)), rel=1e-12)
    assert compiled.jumps() == []


@pytest.mark.parametrize("shape", [(2, 3), (3, 2), (6, 1)])
def test_pseudoinverses(shape):
    def model(t, y):
        a = y.reshape(shape)
        fit = nl.lstsq(a, np.arange(len(a)), rcond=None)[:3]
        return np.concatenate([nl.pinv(a + 1j * a**2), sl.pinv(a), *fit], axis=None)

    compiled = assert_agrees(model, RNG.normal(size=(2, 6)), rtol=1e-11)
    assert compiled(0, np.zeros(6)) is None
    assert (compiled(0, np.ones(6)) is None) == (min(shape) > 1)
