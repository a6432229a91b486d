import bisect

import numpy as np
import pytest
from scipy import interpolate as si

from ensemblegpu.errors import ModelError

from .reading import Compiled, assert_agrees

RNG = np.random.default_rng(1)
X = np.array([0.0, 0.3, 0.5, 1.1, 1.2, 1.9, 2.0, 2.4, 2.7, 2.9, 3.0])
EVEN = np.linspace(0, 3, 11)
Y, MANY = RNG.normal(size=11), RNG.normal(size=(2, 11, 3))
GRID = RNG.normal(size=(11, 11))
LOOP = np.append(Y[:-1], Y[0])
POINTS = np.concatenate([X, EVEN[1:4], [0.15, -0.4, 3.5], RNG.uniform(0, 3, 6)])[:, None]
PAIRS = RNG.uniform(-0.3, 3.3, (12, 2))
KINDS = ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "quadratic", 3]

CURVES = {
    "interp": lambda x: np.interp(x, X, Y),
    "interp even": lambda x: np.interp(x, EVEN, Y),
    "interp lists": lambda x: np.interp(x, [0, 1, 3], [2, 5, 4], left=-1, right=x),
    "interp steps": lambda x: np.interp(x, [0, 0, 1.1, 1.1, 3, 3], [7, 1, 2, 5, 4, 9]),
    "interp one": lambda x: np.interp(x, [1.0], [2.0]),
    "interp complex": lambda x: np.interp(x, X, Y + 1j * X),
    "interp period": lambda x: np.interp(5 * x, [4, 1, 2.5], [1, 2, 4], period=3.5),
    "interp computed": lambda x: np.interp([1, x], [-x * x, 1.5, 2 + x * x], [x, 2, x * x]),
    "searchsorted": lambda x: [
        np.searchsorted(a, x, s) for a in (X, EVEN) for s in ("left", "right")
    ],
    "searchsorted method": lambda x: Y[X[:4].searchsorted(x)],
    "digitize": lambda x: [np.digitize(x, X), np.digitize(x, X[::-1]), np.digitize(x, X, True)],
    "bisect": lambda x: [bisect.bisect([0.3, 1, 2], x), bisect.bisect_left([0.3, 1, 2], x)],
    "interp1d vector": si.interp1d(X, MANY, axis=1, bounds_error=False, fill_value=([1, 2, 3], 0)),
    "interp1d cubic vector": si.interp1d(X, MANY, "cubic", axis=1),
    "cubic": si.CubicSpline(X, Y),
    "cubic vector": lambda x: si.CubicSpline(X, MANY, axis=1)([x, 1.0]),
    "cubic derivatives": lambda x: [si.CubicSpline(EVEN, Y)(x, nu) for nu in range(5)],
    "cubic periodic": si.CubicSpline(X, LOOP, bc_type="periodic"),
    "antiderivative": si.CubicSpline(X, Y).antiderivative(),
    "pchip": si.PchipInterpolator(X, Y),
    "akima": si.Akima1DInterpolator(X, Y),
    "steps": si.PPoly(Y[None, 1:], EVEN),
    "bernstein": si.BPoly(GRID[:3, 1:], X),
    "quintic": si.make_interp_spline(X, MANY, 5, axis=1),
    "b-spline slope": lambda x: si.make_interp_spline(X, Y)(x, 1, extrapolate=False),
    "smoothing": lambda x: [si.UnivariateSpline(X, Y, s=2, ext=e)(x) for e in (0, 1, 3)],
    "smoothing slope": lambda x: [si.UnivariateSpline(X, Y, ext=e)(x, 1) for e in (0, 1, 3)],
    "smoothing raises": si.InterpolatedUnivariateSpline(X, Y, ext="raise"),
    "splev": lambda x: si.splev(x, si.splrep(X, Y), der=1),
    "parametric": lambda x: si.splev(x / 3, si.splprep([X, Y], s=0)[0]),
    "built inside": lambda x: [
        si.interp1d(X[::-1], x * Y, kind, fill_value="extrapolate")(x) for kind in KINDS
    ],
    "cubic built inside": lambda x: si.CubicSpline(X, x * Y, bc_type="natural")(x, 1),
}


@pytest.mark.parametrize("name", CURVES)
def test_curves_match_the_real_ones(name):
    curve = CURVES[name]
    assert_agrees(lambda t, y: curve(y[0]), POINTS, atol=1e-11)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options", [{}, {"fill_value": "extrapolate"}, {"bounds_error": False, "fill_value": (7, 8)}]
)
def test_every_kind_of_interp1d(kind, options):
    curve = si.interp1d(X, Y, kind, **options)
    assert_agrees(lambda t, y: curve(y[0]), POINTS, atol=1e-11)


def test_data_in_args():
    def model(t, y, times, values):
        return np.interp(y[0], times, values) + si.interp1d(times, values, "previous")(y[0])

    assert_agrees(model, POINTS, args=(X, Y))


@pytest.mark.parametrize("method", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize(
    "options", [{}, {"bounds_error": False}, {"bounds_error": False, "fill_value": None}]
)
def test_regular_grids(method, options):
    grid = si.RegularGridInterpolator(
        (X[::-1], EVEN), np.stack([GRID, GRID.T], -1), method, **options
    )
    assert_agrees(
        lambda t, y: [grid(y)[0], grid((y[1], y[0])), *grid([y, y / 2])], PAIRS, atol=1e-10
    )


def test_surfaces():
    spline = si.RectBivariateSpline(X, EVEN, GRID, ky=2)

    def model(t, y):
        linear = si.interpn((X, EVEN), GRID, y, bounds_error=False, fill_value=0)
        return [spline(*y)[0, 0], spline.ev(*y, dx=1), spline(*y, dy=1, grid=False), linear[0]]

    assert_agrees(model, PAIRS, atol=1e-10)


def test_steps_land_on_a_narrow_triangle_and_on_searched_steps():
    triangle = Compiled(lambda t, y: np.interp(t, [0, 5, 5.01, 5.02, 9], [0, 0, 1, 0, 0]), 1)
    assert triangle.stops(1, 8) == [5, 5.01, 5.02]
    searched = Compiled(lambda t, y, knots: Y[np.searchsorted(knots, t) - 1], 1, args=(X,))
    assert searched.stops(4, -1) == X[::-1].tolist()


def test_unsorted_knots_are_refused_or_fail():
    with pytest.raises(ModelError, match="not in increasing order"):
        Compiled(lambda t, y: np.interp(t, [0, 2, 1], [1, 2, 3]), 1)
    assert Compiled(lambda t, y: np.interp(t, y, [1, 2, 3]), 3)(0, [0, 2, 1]) is None
