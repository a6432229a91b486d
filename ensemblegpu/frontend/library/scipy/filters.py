"""Filters, transforms, quadratures, distances and means, from SciPy and `statistics`."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from ...arrays.making import asarray, from_elements, unwrap
from ...evaluator.calls import call
from ...values.constants import concrete, is_concrete
from ...values.registry import implements, method, on_import
from ...values.symbolic import INT, REAL
from ...values.trace import current
from ..numpy.differences import trapezoid

# Each function is affine in one argument: the first, unless its position follows the name.
_LINEAR = {
    "scipy.constants": ("convert_temperature",),
    "scipy.integrate": ("simpson", "cumulative_trapezoid", "cumulative_simpson", "romb"),
    "scipy.signal": ("savgol_filter",),
    "scipy.ndimage": (
        *("convolve", "convolve1d", "correlate", "correlate1d", "laplace", "sobel"),
        *("gaussian_filter", "gaussian_filter1d", "uniform_filter", "uniform_filter1d"),
        "gaussian_laplace",
    ),
}
# The same, where each result depends on most of the data.
_DENSE = {
    "scipy.fft": ("dct", "idct", "dst", "idst", "dctn", "idctn", "dstn", "idstn"),
    "scipy.fftpack": (
        *("diff", "hilbert", "ihilbert", "shift", "fft", "ifft", "fft2", "ifft2", "rfft", "irfft"),
        *("dct", "idct", "dst", "idst"),
    ),
    "scipy.signal": ("detrend", "hilbert", "lfilter:2"),
    "scipy.sparse.linalg": ("spsolve:1",),
}
_CONVOLUTIONS = ("convolve", "correlate", "fftconvolve", "convolve2d", "correlate2d")
# With more weights than this, mostly not zero, a matrix product makes a loop of them.
_MOST_UNROLLED = 4096


def _by_probing(function: Any, position: int, *args: Any, **kwargs: Any) -> Any:
    """An affine function of one argument, whose weights SciPy itself supplies."""
    if len(args) <= position:
        raise TypeError("the computed values must be given by position")
    array = asarray(args[position])
    # These give their result the type of the data, and so truncate it to integers.
    if array.kind < REAL and function.__module__.startswith("scipy.ndimage"):
        raise NotImplementedError("the data are integers: convert them with `astype(float)`")
    if function.__name__ in _CONVOLUTIONS and array.kind < REAL and array.held is not INT:
        raise NotImplementedError(
            "the data are booleans or narrow integers: convert them to floats"
        )
    before, after, kwargs = concrete(
        (args[:position], args[position + 1 :], kwargs), "every argument but the data"
    )

    def response(*ones: int) -> Any:
        probe = np.zeros(array.shape)
        probe.flat[list(ones)] = 1
        current().spend()
        return function(*before, probe, *after, **kwargs)

    if isinstance(offset := response(), tuple):
        raise NotImplementedError("it has several results")
    offset = np.asarray(offset)
    if offset.dtype.kind not in "fc":
        raise NotImplementedError("its results are truncated to integers")
    # By column, and without the zeros: a stencil on a large grid has little else.
    terms: list[list[tuple[Any, int]]] = [[] for _ in offset.flat]
    for i in range(array.size):
        column = np.ravel(response(i) - offset)
        for k in np.flatnonzero(column):
            terms[k].append((column[k], i))
    if sum(map(len, terms)) > max(_MOST_UNROLLED, array.size * offset.size / 2):
        weights = np.array([np.ravel(response(i) - offset) for i in range(array.size)])
        return (array.ravel() @ weights).reshape(offset.shape) + offset
    values = array.items.ravel()
    totals = (
        sum((weight * values[i] for weight, i in row), constant or 0.0)
        for row, constant in zip(terms, offset.flat, strict=True)
    )
    return unwrap(from_elements(totals, offset.shape))


def _convolved(function: Any, first: Any, *args: Any, **kwargs: Any) -> Any:
    """Either operand may be the computed one."""
    return _by_probing(function, int(is_concrete(first)), first, *args, **kwargs)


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


@on_import(*{**_LINEAR, **_DENSE}, "scipy.spatial.distance", "statistics")
def _register(library: str) -> None:
    module = sys.modules[library]
    for table in (_LINEAR, _DENSE):
        for name, _, position in (entry.partition(":") for entry in table.get(library, ())):
            function = getattr(module, name)
            rule = functools.partial(_by_probing, function, int(position or 0))
            implements(function, last_resort=table is _DENSE)(rule)
    if library == "scipy.integrate":
        implements(module.trapezoid)(trapezoid)
        implements(module.fixed_quad, always=True)(_fixed_quad)
    elif library == "scipy.signal":
        for function in (getattr(module, name) for name in _CONVOLUTIONS):
            implements(function)(functools.partial(_convolved, function))
    elif library == "scipy.sparse.linalg":
        method(module.SuperLU, "solve", last_resort=True)(
            lambda lu, *args: _by_probing(lu.solve, 0, *args)
        )
    elif library == "scipy.spatial.distance":
        implements(module.cdist)(_pairwise)
        implements(module.pdist)(_condensed)
        implements(module.squareform)(_square_form)
        implements(module.euclidean)(lambda u, v: np.linalg.norm(asarray(u) - v))
    elif library == "statistics":
        implements(module.mean, module.fmean)(lambda values: np.mean(asarray(values)))
