"""The library's functions agree with the real ones on long arrays, and keep those whole."""

import math
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import fft, fftpack, integrate, interpolate, linalg, ndimage, signal, sparse
from scipy.sparse.linalg import splu, spsolve

import ensemblegpu as eg
from ensemblegpu import ir
from ensemblegpu.kernel.model.model import Model as KernelModel

from ..harness import Model, random_points

K = np.random.default_rng(0).random((7, 6))


@cache
def constants(side):
    n, random = side * side, np.random.default_rng(side)
    x, dense = np.linspace(0, 1.1, n) ** 1.2, random.random((side, side))
    band = sparse.diags([-1.0, 3.0, -1.5], [-1, 0, 2], shape=(n, n), format="csr")
    return SimpleNamespace(
        n=n,
        x=x,
        axis=np.linspace(0, 1.1, side),
        picks=random.permutation(n) // 3,
        dense=dense @ dense.T + np.eye(side),
        band=band,
        factors=splu((band + 4j * sparse.eye(n, k=-3)).tocsc()),
        curves=interpolate.interp1d(x, [x, x * x]),
    )


def with_gaps(y):
    """It has ties, and NaN."""
    return np.where(y > 0.9, np.nan, np.round(y, 1))


def updated(function, y, places):
    result = np.zeros(len(y))
    function.at(result, places, y)
    return result


def doubled_at(u, places):
    result = u.copy()
    result[places] = 2 * u[places]
    return result


def refilled(y, like):
    data = y[like.indices]
    matrix = sparse.csr_matrix((data, like.indices, like.indptr), shape=like.shape)
    copy = matrix.tocsc()
    data[::2] = 1
    return (matrix @ matrix + copy) @ y


# Each takes a vector, the same as a square grid, and constants of that size.
STENCILS = {
    "convolve": lambda y, u, c: np.convolve(y, [1, -2, 1], "same"),
    "convolve with itself": lambda y, u, c: np.convolve(y, y),
    "correlate": lambda y, u, c: np.correlate(y[:40] * 1j, y, "same"),
    "gradient": lambda y, u, c: np.gradient(u, 0.1, c.axis**2),
    "gradient at computed points": lambda y, u, c: np.gradient(y, y.cumsum(), edge_order=2),
    "laplace": lambda y, u, c: ndimage.laplace(u, mode=["wrap", "mirror"]),
    "filter": lambda y, u, c: ndimage.convolve(u, K[:2, :4], mode="constant", cval=2, origin=-1),
    "computed filter": lambda y, u, c: ndimage.correlate(u, u[:7, :6], mode="nearest"),
    "gaussian": lambda y, u, c: ndimage.gaussian_filter(u, (1, 0.6), (1, 0)),
    "gaussian_laplace": lambda y, u, c: ndimage.gaussian_laplace(u, 0.7),
    "uniform": lambda y, u, c: ndimage.uniform_filter(u, (4, 1)) + ndimage.sobel(u, 0),
    "convolve2d": lambda y, u, c: signal.convolve2d(u, K, "same", "wrap"),
    "correlate2d": lambda y, u, c: signal.correlate2d(u, K[:2, :4], "same", "symm"),
    "valid": lambda y, u, c: signal.correlate(K[:2, :3], u, "valid"),
    "fftconvolve": lambda y, u, c: signal.fftconvolve(np.tile(y, 2), np.tile(c.x, 3), "same"),
    "savgol_filter": lambda y, u, c: signal.savgol_filter(u, 5, 2, 1, axis=0),
    "lfilter": lambda y, u, c: signal.lfilter([1, 2], [2, -0.5], y),
    "detrend": lambda y, u, c: signal.detrend(y),
    "simpson": lambda y, u, c: integrate.simpson(y, x=c.x) + integrate.simpson(y[1:], dx=0.1),
    "cumulative_trapezoid": lambda y, u, c: integrate.cumulative_trapezoid(y, c.x, initial=0),
}
TRANSFORMS = {
    "rfft2": lambda y, u, c: np.fft.irfft2(np.fft.rfft2(u) * c.axis[:, None], u.shape),
    "dct": lambda y, u, c: [fft.dct(y, k, norm="ortho") for k in (2, 3, 4)],
    "dstn": lambda y, u, c: fft.idstn(u, 1) + fft.dstn(u) + fft.dctn(u, 1, norm="ortho"),
    "fftpack": lambda y, u, c: fftpack.irfft(fftpack.rfft(y) * c.x) + fftpack.idst(y),
    "diff": lambda y, u, c: fftpack.diff(y, 2, period=3.0),
    "hilbert": lambda y, u, c: signal.hilbert(y),
}
SOLVES = {
    "solve": lambda y, u, c: np.linalg.solve(c.dense + u, u[0]),
    "cholesky": lambda y, u, c: np.linalg.cholesky(c.dense + u @ u.T),
    "slogdet": lambda y, u, c: np.linalg.slogdet(c.dense + u)[1],
    "stack": lambda y, u, c: np.linalg.inv(y.reshape(-1, 2, 2) + 2 * np.eye(2)),
    "banded": lambda y, u, c: linalg.solve_banded((1, 1), [c.x, c.x + 3, -c.x], y),
    "pivots": lambda y, u, c: linalg.solve_banded((2, 1), [y + 3, y - 0.5, c.x - 3, y / 9], y),
    "splu": lambda y, u, c: c.factors.solve(np.c_[y, c.x], "H"),
    "spsolve": lambda y, u, c: spsolve(c.band + sparse.diags(y), c.x),
    "spline": lambda y, u, c: interpolate.CubicSpline(c.x, y, bc_type="natural")(y, 1),
    "sort": lambda y, u, c: np.sort(y),
    "bincount": lambda y, u, c: np.bincount((abs(y) * 7).astype(int), y, 20),
    "deposit": lambda y, u, c: updated(np.add, y, (y * 7).astype(int)),
}
OTHERS = {
    "diags": lambda y, u, c: (c.band @ sparse.diags([y[1:], -y], [-1, 0]) @ c.band.T) @ y,
    "multiply": lambda y, u, c: c.band.multiply(y[:, None]) @ y,
    "data": lambda y, u, c: refilled(y, c.band),
    "coo": lambda y, u, c: sparse.coo_array((y, (c.picks, c.picks))).tocsr().diagonal(),
    "masked": lambda y, u, c: np.std(y[y > 0.5]) + np.c_[y, -c.x][y > 0.3].sum(-1).max(),
    "nanmax": lambda y, u, c: np.nanmax(with_gaps(u), 0),
    "initial": lambda y, u, c: np.max(y, where=y > 2, initial=0.5),
    "argmax": lambda y, u, c: np.argmax(with_gaps(u), 1) + np.argmin(y),
    "argsort": lambda y, u, c: np.argsort(with_gaps(u), 0, kind="stable"),
    "median": lambda y, u, c: np.median(y.reshape(-1, 4), 1) + np.percentile(y, 30),
    "builtins": lambda y, u, c: sum(u) + max(with_gaps(y)) + any(y > 0.9) + math.prod(y + 0.5),
    "reduceat": lambda y, u, c: np.add.reduceat(y, np.arange(0, c.n, 5)),
    "maximum.at": lambda y, u, c: updated(np.maximum, y, c.picks),
    "nonzero": lambda y, u, c: doubled_at(u, np.nonzero(u > 0.5)) + np.flatnonzero(y > 0.5)[-1],
    "computed slice": lambda y, u, c: y[: int(50 * y[0])].sum(),
    "choose": lambda y, u, c: np.choose((y > 0.5).astype(int), [y, -y]),
    "piecewise": lambda y, u, c: np.piecewise(y, [y < 0.3, y > 0.6], [np.sin, lambda v: -v, 2]),
    "vectorize": lambda y, u, c: np.vectorize(lambda v: (v, math.exp(v) if v > 0.5 else -v))(u),
    "apply_along_axis": lambda y, u, c: np.apply_along_axis(
        lambda row: row / row.sum(), 0, y.reshape(4, -1)
    ),
    "computed knots": lambda y, u, c: np.interp(9 * c.x, y.cumsum(), y),
    "vector values": lambda y, u, c: c.curves(y),
    "computed grid": lambda y, u, c: interpolate.interpn((c.axis, c.axis[::-1]), u, np.c_[y, y]),
    "chebval": lambda y, u, c: np.polynomial.chebyshev.chebval(0.3, y),
    "polyfit": lambda y, u, c: np.polyfit(c.x, y, 2),
}
CASES = STENCILS | TRANSFORMS | SOLVES | OTHERS


def read(case, side):
    known = constants(side)
    return Model(lambda t, y: np.ravel(case(y, y.reshape(side, side), known)) * 1.0, side * side)


@pytest.mark.parametrize("name", CASES)
def test_a_function_keeps_arrays_whole(name):
    small, large = read(CASES[name], 12), read(CASES[name], 36)
    assert small.assert_matches(random_points(144, 1, 0.1, 1.0), 1e-8)
    assert large.size < 1.5 * small.size + 30


@pytest.mark.parametrize("name", ["convolve with itself", *SOLVES])
def test_a_loop_has_its_derivatives(name):
    model, random = read(lambda *given: np.real(CASES[name](*given)), 10), np.random.default_rng(0)
    y, direction = random.uniform(0.1, 1, 100), random.normal(size=100)
    ahead, behind = (model.in_python(0, y + step * direction) for step in (1e-7, -1e-7))
    weights, own = random.normal(size=ahead.size), KernelModel(model.traced.function)

    def weighted(t, y):
        return [ir.contract(own(t, y).values.whole(), ir.table(weights, ir.F64))], ir.FALSE

    def both(t, y, v):
        return [*total.along((t, y), (None, v))[1], *total.gradient(t, y)[:100]], ir.FALSE

    total = KernelModel.define("total", ir.F64, [100], weighted)
    slopes = KernelModel.define("slopes", ir.F64, [100, 100], both).function
    forward, *reverse, _ = ir.interpret_items(slopes, np.r_[0, y, direction], model.buffers())
    expected = weights @ (ahead - behind) / 2e-7
    np.testing.assert_allclose([forward, reverse @ direction], expected, 1e-5)


def test_a_function_with_effects_is_applied_in_turn():
    def model(t, y):
        seen = []
        return np.apply_along_axis(
            lambda row: seen.append(row[0]) or row * len(seen), 1, y.reshape(10, 10)
        ).ravel()

    assert Model(model, 100).assert_matches(random_points(100, 1))


def test_a_singular_band_fails_the_member():
    model = Model(lambda t, y: linalg.solve_banded((1, 1), [0 * y, y * (y > 0), 0 * y], y), 100)
    assert model.assert_matches([(0, np.arange(100.0)), (0, np.arange(1.0, 101))]) == 1


@pytest.mark.parametrize("use", [splu, sparse.tril, lambda matrix: matrix.data])
def test_a_computed_sparse_matrix_is_not_handed_to_scipy(use):
    with pytest.raises(eg.ModelError, match="sparse matrix of computed values"):
        Model(lambda t, y: use(sparse.diags(y)), 100)


@pytest.mark.parametrize("side", [4, 10])
@pytest.mark.parametrize(
    "case",
    [
        lambda y, u, c: signal.correlate(c.x, y + 1j * y[::-1]),
        lambda y, u, c: fft.dct(y * (1 + 2j), orthogonalize=True),
        lambda y, u, c: sparse.issparse(sparse.diags(y)) * y + sparse.issparse(y),
        lambda y, u, c: sum([sparse.diags(y), y[0] * c.band]) * y,
    ],
    ids=["conjugate", "orthogonalize", "issparse", "sum of matrices"],
)
def test_short_and_long_arrays_agree_with_scipy(case, side):
    assert read(case, side).assert_matches(random_points(side * side, 1)) == 1


def test_a_product_whose_meaning_depends_on_the_class_is_refused():
    with pytest.raises(eg.ModelError, match="element by element"):
        read(lambda y, u, c: (sparse.csr_array(c.band) * sparse.diags(y)) @ y, 10)


def test_a_sparse_matrix_plus_an_array_is_a_matrix():
    model = read(lambda y, u, c: np.asarray((y[0] * c.band + np.eye(c.n)) * y[:, None]), 10)
    assert model.assert_matches(random_points(100, 1)) == 1


@pytest.mark.parametrize("size", [4, 100])
def test_computed_bins_must_lie_within_minlength(size):
    model = Model(lambda t, y: np.bincount(np.floor(y).astype(int), minlength=3), size)
    inside = np.linspace(0, 2.9, size)
    assert model.assert_matches([(0, inside), (0, inside - 0.5)]) == 1
    assert model(0, inside + 0.5) is None
    with pytest.raises(eg.ModelError, match="minlength"):
        Model(lambda t, y: np.bincount(y.astype(int)), size)


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("make", [sparse.csr_matrix, sparse.csr_array])
def test_a_computed_sparse_matrix_is_summed(make, axis):
    links = make(constants(10).band[:70])
    model = Model(lambda t, y: np.asarray(links.multiply(np.sin(y - y[:70, None])).sum(axis)), 100)
    assert model.assert_matches(random_points(100, 1)) == 1


@pytest.mark.parametrize("n", [131, 2 * 3 * 131, 9973])
def test_a_transform_may_have_a_large_prime_factor(n):
    def model(t, y):
        return np.fft.ifft([y, 1j * y * y]) + np.fft.irfft(np.fft.rfft(y) * 1j, n)

    assert Model(model, n).assert_matches(random_points(n, 1)) == 1


@pytest.mark.filterwarnings("error")
def test_broadcast_arrays_is_read_without_a_warning():
    model = read(lambda y, u, c: np.add(*np.broadcast_arrays(u, y[:10])), 10)
    assert model.assert_matches(random_points(100, 1)) == 1
