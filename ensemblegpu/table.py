"""Data on a grid, which a model calls like a function."""

from __future__ import annotations

import itertools
import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .arguments.bare import lost_unit, require_bare
from .arguments.labels import axis_labels, paired
from .support.dynamo import untraced
from .support.frozen import freeze

_METHODS = ("linear", "previous", "nearest", "cubic")
_OUTSIDE = ("clamp", "extrapolate", "wrap", "error")


class Table:
    """Data on a grid of one to three axes, called as `table(x)`, `table(x, y)` or `table(x, y, z)`.

    It works in a model and in plain Python, on numbers and on arrays that broadcast together.
    The table keeps a copy of the data and never changes.

    Args:
        axes: One increasing array of coordinates, or a tuple of them. They need not be even.
        values: An array with one value for each point of the grid.
        method: `"linear"`; `"previous"`, the value at the last knot at or before the point;
            `"nearest"`, the lower knot in a tie; or `"cubic"`, a not-a-knot spline.
        outside: `"clamp"` to the edge; `"extrapolate"` the last piece; `"wrap"`, with the length
            of the axis as the period; or `"error"`, which fails the member with `MODEL_ERROR` and
            raises `ValueError` in plain Python.
        texture: Let the GPU's texture units do a linear lookup, where they exist. They hold
            float32 and weigh neighbours to 1/256 of a cell.
    """

    _axes: tuple[np.ndarray, ...]
    _values: np.ndarray
    _method: str
    _outside: str
    _texture: bool

    @untraced
    def __init__(
        self,
        axes: ArrayLike | tuple[ArrayLike, ...],
        values: ArrayLike,
        *,
        method: str = "linear",
        outside: str = "clamp",
        texture: bool = False,
    ) -> None:
        for name, given, choices in (("method", method, _METHODS), ("outside", outside, _OUTSIDE)):
            if given not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {given!r}")
        grid, data = _checked_axes(axes), _frozen_copy(values, "values")
        shape = tuple(len(axis) for axis in grid)
        if data.shape != shape:
            hint = " Transpose them." if data.shape[::-1] == shape else ""
            raise ValueError(
                f"a table needs one value for each point of its grid: the axes have lengths "
                f"{shape}, but the values have shape {data.shape}.{hint}"
            )
        data = _in_order_of_axes(data, values, axes, grid)
        if method == "cubic" and not np.isfinite(data).all():
            raise ValueError(
                "a cubic table's values must be finite, as each one affects the whole spline: "
                'fill the gaps, or use method="linear"'
            )
        vars(self).update(
            _axes=grid, _values=data, _method=method, _outside=outside, _texture=bool(texture)
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a Table cannot be changed: make a new one")

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._axes, self._values, self._method, self._outside, self._texture)

    def __deepcopy__(self, memo: dict[int, Any]) -> Table:
        return self

    def __repr__(self) -> str:
        axes = " x ".join(f"{len(axis)} on [{axis[0]:g}, {axis[-1]:g}]" for axis in self._axes)
        texture = ", texture=True" if self._texture else ""
        return f"Table({axes}, method={self._method!r}, outside={self._outside!r}{texture})"

    def __call__(self, *point: Any) -> Any:
        self._check_call(point)
        for x in point:
            if hasattr(type(x), "_passed_to"):  # A computed value, in a model that has no source.
                return x._passed_to(self, point)
        require_bare("a table's coordinate", point)
        if any(np.iscomplexobj(x) for x in point):
            raise TypeError("a table's coordinates must be real")
        given = np.broadcast_arrays(*(np.asarray(x, float) for x in point))
        with np.errstate(invalid="ignore"):
            inside = [self._inside(axis, x) for axis, x in zip(self._axes, given, strict=True)]
            if self._method == "cubic":
                result = self._spline(np.stack(inside, axis=-1)).reshape(inside[0].shape)
            else:
                result = self._linear(inside) if self._method == "linear" else self._steps(inside)
        return np.where(np.isnan(inside).any(axis=0), np.nan, result)[()]

    def _check_call(self, point: tuple[Any, ...]) -> None:
        if len(point) != len(self._axes):
            raise TypeError(
                f"this table takes one argument for each of its {len(self._axes)} axes, "
                f"not {len(point)}"
            )

    def _inside(self, axis: np.ndarray, x: np.ndarray) -> np.ndarray:
        low, high = axis[0], axis[-1]
        if self._outside == "error" and (beyond := (x < low) | (x > high)).any():
            raise ValueError(f"{x[beyond][0]:g} is outside the table's axis, [{low:g}, {high:g}]")
        if self._outside == "wrap":
            return np.where((low <= x) & (x < high), x, low + (x - low) % (high - low))
        return np.clip(x, low, high) if self._outside == "clamp" else x

    def _steps(self, point: list[np.ndarray]) -> Any:
        side: Any = "right" if self._method == "previous" else "left"
        cells = (np.searchsorted(e, x, side) for e, x in zip(self._edges, point, strict=True))
        return self._values[tuple(cells)]

    def _linear(self, point: list[np.ndarray]) -> Any:
        cells = [
            np.searchsorted(a[1:-1], x, "right") for a, x in zip(self._axes, point, strict=True)
        ]
        corners = [self._values[at] for at in itertools.product(*((i, i + 1) for i in cells))]
        for axis, i, x in reversed(list(zip(self._axes, cells, point, strict=True))):
            fraction = (x - axis[i]) / (axis[i + 1] - axis[i])
            pairs = zip(corners[::2], corners[1::2], strict=True)
            corners = [a + fraction * (b - a) for a, b in pairs]
        return corners[0]

    @cached_property
    def _edges(self) -> list[np.ndarray]:
        """Where a step table's value changes."""
        if self._method == "previous":
            return [axis[1:] for axis in self._axes]
        return [freeze(axis[:-1] / 2 + axis[1:] / 2) for axis in self._axes]

    @cached_property
    def _spline(self) -> Any:
        from scipy.interpolate import NdBSpline, make_interp_spline

        knots, degrees, coefficients = [], [], self._values
        for i, axis in enumerate(self._axes):
            spline = make_interp_spline(axis, coefficients, min(3, len(axis) - 1), axis=i)
            coefficients = np.moveaxis(spline.c, 0, i)
            knots.append(spline.t)
            degrees.append(spline.k)
        return NdBSpline(tuple(knots), coefficients, tuple(degrees))


def _restore(axes: Any, values: Any, method: str, outside: str, texture: bool) -> Table:
    return Table(axes, values, method=method, outside=outside, texture=texture)


def _frozen_copy(given: Any, name: str) -> np.ndarray:
    """A masked array's gaps become NaN."""
    if loss := lost_unit(given):
        raise TypeError(f"the table's {name} {loss}")
    require_bare(
        f"the table's {name}", given.data if isinstance(given, np.ma.MaskedArray) else given
    )
    try:
        array = np.asanyarray(given)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"got {array.dtype}")
        if np.ma.isMaskedArray(array):
            array = np.ma.filled(array.astype(float), math.nan)
        return freeze(np.array(array, float, order="C"))
    except (TypeError, ValueError) as error:
        raise TypeError(f"a table's {name} must be an array of real numbers: {error}") from None


def _in_order_of_axes(data: np.ndarray, values: Any, axes: Any, grid: Any) -> np.ndarray:
    """Labelled values follow the labels of their axes, or else the axes' own numbers."""
    for i, axis in enumerate(_listed(axes)):
        if (labels := axis_labels(values, i)) is None:
            continue
        wanted = axis_labels(axis, 0)
        if wanted is None and labels.dtype.kind == "f":
            wanted = type(labels)(grid[i])
        order = None if wanted is None else paired("the table's array of values", wanted, labels)
        if order is not None:
            data = freeze(data.take(order, i))
    return data


def _listed(axes: Any) -> Any:
    several = isinstance(axes, tuple | list) and len(axes) > 0 and np.ndim(axes[0]) > 0
    return axes if several else [axes]


def _checked_axes(axes: Any) -> tuple[np.ndarray, ...]:
    listed = _listed(axes)
    several, grid = listed is axes, tuple(_frozen_copy(axis, "axis") for axis in listed)
    if len(grid) > 3:
        raise ValueError(
            f"a table has one to three axes, not {len(grid)}: "
            "use scipy.interpolate.RegularGridInterpolator for more"
        )
    for i, axis in enumerate(grid):
        name = f"axis {i} of the table" if several else "the table's axis"
        if axis.ndim != 1 or len(axis) < 2:
            raise ValueError(
                f"{name} must be one-dimensional with two points or more, not of shape "
                f"{axis.shape}; give several axes as a tuple"
            )
        if not np.isfinite(axis).all():
            raise ValueError(f"{name} must be finite")
        if (unsorted := axis[1:] <= axis[:-1]).any():
            at = int(unsorted.argmax())
            raise ValueError(
                f"{name} must be strictly increasing, but {axis[at]:g} at index {at} is followed "
                f"by {axis[at + 1]:g}: sort it, and the values with it, and drop repeated points"
            )
    return grid
