"""The linear filters of `scipy.ndimage`, as stencils on padded arrays."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from ...arrays.making import asarray, pack
from ...values.constants import concrete
from ...values.registry import implements
from ...values.symbolic import COMPLEX, REAL, kind_of
from ..numerics.stencils import correlated
from .probing import affine

# What `np.pad` calls each mode.
_PADDINGS = {
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    **{"nearest": "edge", "mirror": "reflect"},
}


def _filtered(
    is_flipped: bool,
    input: Any,
    weights: Any,
    *,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    weights = asarray(weights)
    sizes = np.array(weights.shape)
    before = sizes // 2 + concrete(origin, "the origin of a filter")
    widths = np.transpose([before, sizes - 1 - before])
    if mode not in _PADDINGS or (widths < 0).any():
        raise NotImplementedError("this mode or origin")
    if is_flipped:
        return correlated(input, np.flip(weights), widths[:, ::-1], _PADDINGS[mode], cval)
    weights = np.conj(weights) if weights.kind is COMPLEX else weights
    return correlated(input, weights, widths, _PADDINGS[mode], cval)


def _along(
    is_flipped: bool, input: Any, weights: Any, axis: int = -1, *, origin: Any = 0, **options: Any
) -> Any:
    is_own = np.arange(np.ndim(input)) == range(np.ndim(input))[axis]
    weights = np.reshape(asarray(weights), np.where(is_own, -1, 1))
    return _filtered(is_flipped, input, weights, origin=is_own * origin, **options)


def _uniform_1d(input: Any, size: Any, axis: int = -1, **options: Any) -> Any:
    size = concrete(size, "the size of a filter")
    return _along(False, input, np.ones(size), axis, **options) / size


def _gaussian_1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: Any = 0,
    *,
    truncate: Any = 4.0,
    radius: Any = None,
    **options: Any,
) -> Any:
    sigma, order, truncate, radius = concrete((sigma, order, truncate, radius), "a filter's shape")
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    impulse = np.pad([1.0], radius)
    weights = ndimage.gaussian_filter1d(impulse, sigma, 0, order, mode="constant", radius=radius)
    return _along(True, input, weights, axis, **options)


def _by_axis(input: Any, axes: Any, **options: Any) -> list[dict[str, Any]]:
    """The options of the filter along each axis. They are given for each, or once for all."""
    axes = range(np.ndim(input)) if axes is None else np.atleast_1d(axes).tolist()
    found: list[dict[str, Any]] = [{"axis": axis} for axis in axes]
    for name, given in options.items():
        is_shared = isinstance(given, str) or not np.iterable(given)
        for own, value in zip(found, [given] * len(found) if is_shared else given, strict=True):
            own[name] = value
    return found


def _uniform(input: Any, size: Any = 3, *, axes: Any = None, **options: Any) -> Any:
    for own in _by_axis(input, axes, size=size, **options):
        input = _uniform_1d(input, **own) if concrete(own["size"], "a size") > 1 else input
    return pack(input)


def _gaussian(input: Any, sigma: Any, order: Any = 0, *, axes: Any = None, **options: Any) -> Any:
    for own in _by_axis(input, axes, sigma=sigma, order=order, **options):
        input = _gaussian_1d(input, **own) if concrete(own["sigma"], "a width") > 1e-15 else input
    return pack(input)


def _laplace(input: Any, *, mode: Any = "reflect", cval: Any = 0.0, axes: Any = None) -> Any:
    each = _by_axis(input, axes, mode=mode, cval=cval)
    return functools.reduce(operator.add, (_along(False, input, [1, -2, 1], **x) for x in each))


_RULES: dict[str, Callable[..., Any] | None] = {
    "correlate": functools.partial(_filtered, False),
    "convolve": functools.partial(_filtered, True),
    "correlate1d": functools.partial(_along, False),
    "convolve1d": functools.partial(_along, True),
    "uniform_filter1d": _uniform_1d,
    "uniform_filter": _uniform,
    "gaussian_filter1d": _gaussian_1d,
    "gaussian_filter": _gaussian,
    "laplace": _laplace,
    "gaussian_laplace": None,
    "sobel": None,
}


def _of_floats(run: Callable[..., Any], input: Any, *args: Any, **kwargs: Any) -> Any:
    """The filters give their result the type of the data, and so truncate it to integers."""
    if kind_of(input) < REAL:
        raise NotImplementedError("the data are integers: convert them with `astype(float)`")
    return run(input, *args, **kwargs)


for _name, _rule in _RULES.items():
    _function = getattr(ndimage, _name)
    implements(_function)(functools.partial(_of_floats, affine(_function, _rule)))
