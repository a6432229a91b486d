"""Filters, quadratures, distances and means, from SciPy and `statistics`."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from ..arrays import asarray, from_elements, unwrap
from ..calls import call
from ..constants import concrete, is_concrete
from ..registry import implements, on_import
from ..trace import current
from .reductions import trapezoid

_LINEAR = {
    "scipy.constants": ("convert_temperature",),
    "scipy.integrate": ("simpson", "cumulative_trapezoid", "cumulative_simpson", "romb"),
    "scipy.signal": ("convolve", "correlate", "convolve2d", "correlate2d", "fftconvolve"),
    "scipy.ndimage": (
        *("convolve", "convolve1d", "correlate", "correlate1d", "laplace", "sobel"),
        *("gaussian_filter", "gaussian_filter1d", "uniform_filter", "uniform_filter1d"),
    ),
}


def _by_probing(function: Any, first: Any, *args: Any, **kwargs: Any) -> Any:
    """An affine function of its first argument, whose weights SciPy itself supplies."""
    array = asarray(first)
    if is_concrete(array) and args and function.__module__.startswith("scipy.signal"):
        return _by_probing(functools.partial(function, first), *args, **kwargs)
    args, kwargs = concrete((args, kwargs), "every argument but the first")
    probe = np.zeros(array.shape)
    offset = np.asarray(function(probe, *args, **kwargs))
    terms: list[list[Any]] = [[constant] if constant else [] for constant in offset.flat]
    for i, value in enumerate(array.items.flat):
        probe.flat[i] = 1
        weights = np.ravel(function(probe, *args, **kwargs) - offset)
        probe.flat[i] = 0
        for k in np.flatnonzero(weights):
            terms[k].append(weights[k] * value)
        current().spend()
    return unwrap(from_elements((sum(row, 0.0) for row in terms), offset.shape))


def _pairwise(first: Any, second: Any, metric: str = "euclidean") -> Any:
    offsets = asarray(first)[:, None] - asarray(second)[None]
    if metric == "cityblock":
        return abs(offsets).sum(axis=-1)
    if metric not in ("euclidean", "sqeuclidean"):
        raise NotImplementedError(f"the metric {metric!r}")
    squares = (offsets * offsets).sum(axis=-1)
    return np.sqrt(squares) if metric == "euclidean" else squares


def _condensed(points: Any, metric: str = "euclidean") -> Any:
    return _pairwise(points, points, metric)[np.triu_indices(len(points), 1)]


def _square_form(distances: Any) -> Any:
    array = asarray(distances)
    if array.ndim == 2:
        return array[np.triu_indices(len(array), 1)]
    numbers = sys.modules["scipy.spatial.distance"].squareform(np.arange(1, array.size + 1))
    return np.append(0.0, array)[numbers]


def _fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: Any = 5) -> tuple[Any, None]:
    points, weights = np.polynomial.legendre.leggauss(concrete(n, "the order of a quadrature"))
    values = call(func, (b - a) * asarray((points + 1) / 2) + a, *args)
    return (b - a) / 2 * np.sum(weights * asarray(values), axis=-1), None


@on_import(*_LINEAR, "scipy.spatial.distance", "statistics")
def _register(library: str) -> None:
    module = sys.modules[library]
    for name in _LINEAR.get(library, ()):
        function = getattr(module, name)
        implements(function)(functools.partial(_by_probing, function))
    if library == "scipy.integrate":
        implements(module.trapezoid)(trapezoid)
        implements(module.fixed_quad, always=True)(_fixed_quad)
    elif library == "scipy.spatial.distance":
        implements(module.cdist)(_pairwise)
        implements(module.pdist)(_condensed)
        implements(module.squareform)(_square_form)
        implements(module.euclidean)(lambda u, v: np.linalg.norm(asarray(u) - v))
    elif library == "statistics":
        implements(module.mean, module.fmean)(lambda values: np.mean(asarray(values)))
