"""Distances, temperatures and means, from SciPy and `statistics`."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ...arrays.making import asarray
from ...values.registry import implements, on_import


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


def _temperature(val: Any, old_scale: str, new_scale: str) -> Any:
    convert = sys.modules["scipy.constants"].convert_temperature
    # So large a power of two leaves no rounding in the slope.
    zero, far = convert(np.array([0.0, 2.0**100]), old_scale, new_scale)
    return asarray(val) * (far / 2.0**100) + zero


@on_import("scipy.constants", "scipy.spatial.distance", "statistics")
def _register(library: str) -> None:
    module = sys.modules[library]
    if library == "scipy.constants":
        implements(module.convert_temperature)(_temperature)
    elif library == "scipy.spatial.distance":
        implements(module.cdist)(_pairwise)
        implements(module.pdist)(_condensed)
        implements(module.squareform)(_square_form)
        implements(module.euclidean)(lambda u, v: np.linalg.norm(asarray(u) - v))
    elif library == "statistics":
        implements(module.mean, module.fmean)(lambda values: np.mean(asarray(values)))
