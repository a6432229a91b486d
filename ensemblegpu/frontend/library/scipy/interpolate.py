"""The interpolators of `scipy.interpolate`, read from the objects that SciPy has fitted."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import interpolate

from .... import ir
from ....ir import Node
from ....ir.core.continuity import marked
from ...arrays.making import asarray, elementwise, pack
from ...evaluator.calls import call
from ...values.constants import concrete, specialised
from ...values.registry import implements, method
from ...values.scalars import choose
from ...values.symbolic import Array
from ...values.trace import current, refuse
from ..numerics import sparse_solving
from ..numerics.lookup import Axis, Pieces, at_each, data_of, gather, linear, step, tensor_spline
from ..python.builtins import helper

# Up to this many computed values, a spline through them is a dense matrix times them.
_MOST_COMPUTED_VALUES = 64


def _filled(condition: Node, fill: Any, value: Any) -> Any:
    return elementwise(partial(choose, condition), fill, value)


@dataclass(frozen=True)
class _Curve:
    """A function of one variable, and what becomes of it beyond its knots.

    Attributes:
        outside: "extrapolate", "clamp", "periodic", "error", or the values below and above.
        position: Where the argument's axes go among those of `shape`.
    """

    axis: Axis
    inside: Callable[[Node], Any]
    shape: tuple[int, ...]
    outside: Any
    position: int = 0

    def __call__(self, x: Any) -> Any:
        return at_each(self._at, [x], self.shape, self.position)

    def _at(self, x: Node) -> Any:
        if isinstance(self.outside, tuple):
            (low, high), (below, above) = self.axis.ends, self.outside
            return _filled(x < low, below, _filled(x > high, above, self.inside(x)))
        if self.outside == "error":
            current().fail(self.axis.outside(x), ValueError)
        elif self.outside == "periodic":
            x = self.axis.wrapped(x)
        elif self.outside == "clamp":
            with marked(self.axis.continuity):
                x = self.axis.clamped(x)
        return self.inside(x)


def _curve(pieces: Pieces, outside: Any, position: int = 0) -> _Curve:
    return _Curve(pieces.axis, pieces.at, pieces.shape, outside, position)


def _extension(own: Any, override: Any) -> Any:
    extrapolate = own if override is None else concrete(override, "`extrapolate`")
    if extrapolate == "periodic":
        return extrapolate
    return "extrapolate" if extrapolate else (math.nan, math.nan)


def _order(nu: Any) -> int:
    return int(concrete(nu, "the order of a derivative"))


def _pieces(polynomial: Any) -> Pieces:
    return Pieces(Axis(polynomial.x), polynomial.c)


@method(interpolate.PPoly, "__call__")
def _piecewise(self: Any, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
    pieces = _pieces(self).derivative(_order(nu))
    return _curve(pieces, _extension(self.extrapolate, extrapolate), self.axis)(x)


@method(interpolate.BPoly, "__call__")
def _bernstein(self: Any, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
    return _piecewise(interpolate.PPoly.from_bernstein_basis(self), x, nu, extrapolate)


def _spline_pieces(knots: Any, coefficients: Any, degree: int, nu: Any) -> Pieces:
    spline = interpolate.BSpline(knots, coefficients, degree)
    return Pieces.of_spline(spline).derivative(_order(nu))


@method(interpolate.BSpline, "__call__")
def _b_spline(self: Any, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
    pieces = _spline_pieces(self.t, self.c, self.k, nu)
    return _curve(pieces, _extension(self.extrapolate, extrapolate), self.axis)(x)


@implements(interpolate.splev)
def _splev(x: Any, tck: Any, der: Any = 0, ext: Any = 0) -> Any:
    if isinstance(tck, interpolate.BSpline):
        return _b_spline(tck, x, der, True)
    knots, coefficients, degree = concrete(tck, "a spline's knots and coefficients")
    if np.ndim(coefficients[0]):
        return [_splev(x, (knots, c, degree), der, ext) for c in coefficients]
    rules = {0: "extrapolate", 1: (0.0, 0.0), 2: "error", 3: "clamp"}
    ext = concrete(ext, "`ext`")
    ext = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}.get(ext, ext)
    if ext not in rules:
        raise ValueError(f"there is no rule ext={ext!r}")
    # For a derivative, FITPACK extrapolates where it is asked to hold the end value.
    outside = rules[0 if ext == 3 and _order(der) else ext]
    return _curve(_spline_pieces(knots, coefficients, degree, der), outside)(x)


@method(interpolate.UnivariateSpline, "__call__")
def _univariate(self: Any, x: Any, nu: Any = 0, ext: Any = None) -> Any:
    return _splev(x, self._eval_args, nu, self.ext if ext is None else ext)


def _through_points(x: Any, y: Any, kind: str) -> tuple[Axis, Callable[[Node], Any]]:
    """The kinds of `interp1d` that need no fitting. `y` has the interpolated axis first."""
    axis = Axis(x)
    if kind == "linear":
        return axis, lambda at: gather([linear(axis, at, clamp=False)], y)
    if kind.startswith("nearest"):
        edges, side = x[:-1] / 2 + x[1:] / 2, "left" if kind == "nearest" else "right"
    else:
        edges, side = (x[1:], "right") if kind == "previous" else (x[:-1], "left")
    among = Axis(data_of(edges))
    return axis, lambda at: gather([step(among.count(at, side), at)], y)


def _bounds_rule(fitted: Any) -> Any:
    if fitted._extrapolate:
        return "extrapolate"
    if fitted.bounds_error:
        return "error"
    shape = np.delete(fitted.y.shape, fitted.axis)
    fills = (fitted._fill_value_below, fitted._fill_value_above)
    return tuple(np.reshape(fill, shape if np.size(fill) > 1 else ())[()] for fill in fills)


@method(interpolate.interp1d, "__call__")
def _interp1d(self: Any, x: Any) -> Any:
    y = np.moveaxis(self.y, self.axis, 0)
    if self._kind == "spline":
        knots, c, degree = self._spline.tck
        c = c * math.nan if degree > 1 and np.isnan(y).any() else c
        pieces = _spline_pieces(knots, c.reshape(-1, *y.shape[1:]), degree, 0)
        return _curve(pieces, _bounds_rule(self), self.axis)(x)
    curve = _through_points(self.x, y, self._kind)
    return _Curve(*curve, y.shape[1:], _bounds_rule(self), self.axis)(x)


def _superposed(pieces: Pieces, y: Any) -> Pieces:
    """The spline through computed values, from the splines through each unit vector."""
    coefficients = np.tensordot(pieces.coefficients, y, 1)
    return Pieces(pieces.axis, data_of(coefficients), continuous=pieces.continuous)


def _unit_vectors(y: Any) -> np.ndarray | None:
    return (
        np.eye(y.shape[0]) if isinstance(y, Array) and y.shape[0] <= _MOST_COMPUTED_VALUES else None
    )


@implements(interpolate.interp1d)
def _interp1d_in_model(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: Any = None,
    fill_value: Any = math.nan,
    assume_sorted: bool = False,
) -> Any:
    x, y = np.asarray(concrete(x, "the knots of `interp1d`")), data_of(y)
    position, rows = axis % y.ndim, data_of(np.moveaxis(y, axis, 0))
    if rows.shape[0] != len(x):
        raise ValueError("x and y arrays must be equal in length along the interpolation axis")
    if not (np.diff(x) >= 0).all():
        order = np.argsort(x, kind="stable")
        x, rows = x[order], data_of(rows[order])
    if isinstance(fill_value, str):
        ends = {"previous": (math.nan, rows[-1]), "next": (rows[0], math.nan)}
        outside = ends.get(kind, "extrapolate")
    elif bounds_error or bounds_error is None:
        outside = "error"
    else:
        pair = isinstance(fill_value, tuple) and len(fill_value) == 2
        outside = fill_value if pair else (fill_value, fill_value)
    if kind in ("linear", "nearest", "nearest-up", "previous", "next"):
        curve = _Curve(*_through_points(x, rows, kind), rows.shape[1:], outside, position)
        return helper(curve)
    degree = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}.get(kind, kind)
    fit = partial(interpolate.make_interp_spline, x, k=degree)
    pieces = _collocated(x, rows, degree) or _fitted(lambda v: Pieces.of_spline(fit(v)), rows)
    return helper(_curve(pieces, outside, position))


def _collocated(x: Any, y: Any, degree: int, ends: str = "not-a-knot") -> Pieces | None:
    """The spline through many computed values, from the banded system for its B-splines."""
    if not isinstance(y, Array) or len(y) <= _MOST_COMPUTED_VALUES or specialised(y)[0]:
        return None
    x, order = np.asarray(x, float), {"natural": 2, "clamped": 1}.get(ends)
    knots = interpolate.make_interp_spline(x, np.zeros(len(y)), degree, bc_type=ends).t
    count, width = len(knots) - degree - 1, degree + 1
    # No two B-splines that overlap are in the same one of these sums.
    sums = interpolate.BSpline(knots, np.eye(width)[np.arange(count) % width], degree)

    def basis(points: np.ndarray, nu: int) -> tuple[np.ndarray, np.ndarray]:
        """Which B-splines are not zero at each point, and their derivatives there."""
        last = np.minimum(np.searchsorted(knots, points, "right"), count)
        which = last[:, None] + np.arange(-width, 0)
        return which, np.take_along_axis(sums(points, nu), which % width, 1)

    equations = [basis(x, 0), *([basis(x[[0, -1]], order)] if order else [])]
    columns, weights = (np.concatenate(part).ravel() for part in zip(*equations, strict=True))
    values = np.pad(y, [(0, count - len(y))] + [(0, 0)] * (y.ndim - 1))
    solved = sparse_solving.solve(np.arange(count).repeat(width), columns, weights, values)
    breaks, powers = knots[degree : count + 1], []
    for nu in range(degree, -1, -1):
        which, slopes = basis(breaks[:-1], nu)
        powers.append(np.einsum("ij,ij...->i...", slopes / math.factorial(nu), solved[which]))
    return Pieces(Axis(breaks), asarray(powers), continuous=degree > 0)


def _fitted(fit: Callable[[np.ndarray], Pieces], y: Any) -> Pieces:
    units = _unit_vectors(y)
    if units is None:
        return fit(concrete(y, "the values of a spline"))
    return _superposed(fit(units), y)


@implements(interpolate.CubicSpline)
def _cubic_in_model(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Any:
    x, bc_type = concrete((x, bc_type), "the knots and end conditions of a spline")
    if bc_type not in ("not-a-knot", "natural", "clamped"):
        values = concrete(y, "a spline with these end conditions")
        return interpolate.CubicSpline(x, values, axis, bc_type, extrapolate)
    rows = data_of(np.moveaxis(data_of(y), axis, 0))
    fit = partial(interpolate.CubicSpline, x, bc_type=bc_type)
    pieces = _collocated(x, rows, 3, bc_type) or _fitted(lambda v: _pieces(fit(v)), rows)
    outside = _extension(True, extrapolate)

    def spline(x: Any, nu: Any = 0) -> Any:
        return _curve(pieces.derivative(_order(nu)), outside, axis % rows.ndim)(x)

    return helper(spline)


@method(interpolate.RegularGridInterpolator, "__call__")
def _regular_grid(self: Any, xi: Any, method: str | None = None) -> Any:
    axes, values, method = [Axis(axis) for axis in self.grid], self.values, method or self.method
    if isinstance(xi, tuple) and len(xi) == 1:
        xi = xi[0]
    if not isinstance(xi, tuple):
        points = asarray(xi)
        points = points.reshape(-1, len(axes)) if points.ndim == 1 else points
        xi = tuple(points[..., i] for i in range(points.shape[-1]))
    if len(xi) != len(axes):
        raise ValueError(
            f"the points have {len(xi)} coordinates, but the grid has {len(axes)} axes"
        )
    inside = _on_grid(self, axes, method)

    def at(*point: Node) -> Any:
        beyond = ir.FALSE
        for axis, x in zip(axes, point, strict=True):
            beyond = beyond | axis.outside(x)
        if self.bounds_error:
            current().fail(beyond, ValueError)
        value = inside(*point)
        filled = not self.bounds_error and self.fill_value is not None
        return _filled(beyond, self.fill_value, value) if filled else value

    return at_each(at, xi, values.shape[len(axes) :])


def _on_grid(grid: Any, axes: list[Axis], method: str) -> Callable[..., Any]:
    spline = getattr(grid, "_spline", None)
    if method == grid.method and method in ("cubic", "quintic") and spline is not None:
        return tensor_spline(spline.t, spline.c, spline.k, clamp=False)
    degree = {"cubic": 3, "quintic": 5}.get(method.removesuffix("_legacy"))
    # SciPy 1.12, and later ones with "_legacy", keep no spline but fit each axis at each call.
    if degree and (method.endswith("_legacy") or not hasattr(grid, "_construct_spline")):
        knots, coefficients = [], grid.values
        for i, points in enumerate(grid.grid):
            spline = interpolate.make_interp_spline(points, coefficients, degree, axis=i)
            coefficients = np.moveaxis(spline.c, 0, i)
            knots.append(spline.t)
        return tensor_spline(knots, data_of(coefficients), [degree] * len(axes), clamp=False)
    if method not in ("linear", "slinear", "nearest"):
        refuse(
            f"`RegularGridInterpolator` cannot be compiled with method={method!r} here",
            'Build it with method="linear", "nearest" or "cubic", or use a `Table`',
        )

    def stencil(axis: Axis, x: Node) -> Any:
        if method == "nearest" or axis.size == 1:
            return step(Axis(axis.knots[:-1] / 2 + axis.knots[1:] / 2).count(x, "left"), x)
        return linear(axis, x, clamp=False)

    return lambda *point: gather(list(map(stencil, axes, point)), grid.values)


@implements(interpolate.RegularGridInterpolator)
def _regular_grid_in_model(
    points: Any,
    values: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = math.nan,
) -> Any:
    make = partial(
        interpolate.RegularGridInterpolator,
        points := concrete(points, "the points of a grid"),
        method=method,
        bounds_error=bounds_error,
        fill_value=fill_value,
    )
    if method not in ("linear", "nearest") or specialised(values)[0]:
        return make(concrete(values, "the data of a grid"))
    falling = [i for i, axis in enumerate(points) if axis[-1] < axis[0]]
    grid = SimpleNamespace(
        grid=make(np.zeros(np.shape(values))).grid,
        values=call(np.flip, asarray(values), falling),
        **make.keywords,
    )
    return helper(partial(_regular_grid, grid))


@implements(interpolate.interpn)
def _interpn(points: Any, values: Any, xi: Any, *args: Any, **kwargs: Any) -> Any:
    return np.atleast_1d(call(_regular_grid_in_model(points, values, *args, **kwargs), xi))


@method(interpolate.BivariateSpline, "__call__")
def _bivariate(self: Any, x: Any, y: Any, dx: Any = 0, dy: Any = 0, grid: bool = True) -> Any:
    orders = _order(dx), _order(dy)
    spline = self.partial_derivative(*orders) if any(orders) else self
    *knots, coefficients = spline.tck
    shape = [len(t) - k - 1 for t, k in zip(knots, spline.degrees, strict=True)]
    coefficients = coefficients[: math.prod(shape)].reshape(shape)
    point = (np.reshape(pack(x), (-1, 1)), np.reshape(pack(y), (1, -1))) if grid else (x, y)
    return at_each(tensor_spline(knots, coefficients, spline.degrees, clamp=True), point)


@method(interpolate.BivariateSpline, "ev")
def _bivariate_at(self: Any, xi: Any, yi: Any, dx: Any = 0, dy: Any = 0) -> Any:
    return _bivariate(self, xi, yi, dx, dy, grid=False)
