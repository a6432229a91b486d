"""Differences, gradients and the trapezoidal rule."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...arrays.making import asarray, astype
from ...evaluator.calls import call
from ...evaluator.containers import get_item
from ...values.constants import concrete, plain
from ...values.registry import implements
from ...values.symbolic import BOOL, REAL, kind_of


def _part(a: Any, axis: int, start: Any, stop: Any) -> Any:
    return get_item(a, (*[slice(None)] * (axis % a.ndim), slice(start, stop)))


@implements(np.diff)
def _diff(a: Any, n: Any = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    array, n = asarray(a), concrete(n, "the order of a difference")
    if not n:
        return array
    edge = (*array.shape[: axis % array.ndim], 1, *array.shape[axis % array.ndim + 1 :])
    pieces = [asarray(x) for x in (prepend, array, append) if x is not None]
    array = call(
        np.concatenate, [x if x.ndim else call(np.broadcast_to, x, edge) for x in pieces], axis
    )
    for _ in range(n):
        difference = np.not_equal if kind_of(array) is BOOL else np.subtract
        array = call(difference, _part(array, axis, 1, None), _part(array, axis, None, -1))
    return array


@implements(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    pieces = (to_begin, _diff(call(np.ravel, ary)), to_end)
    return call(np.concatenate, [call(np.ravel, x) for x in pieces if x is not None])


@implements(getattr(np, "trapezoid", None) or np.trapz)  # type: ignore[attr-defined]
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    values = asarray(y)
    if x is not None:
        x = asarray(x)
        dx = _diff(x, 1, axis if x.ndim > 1 else 0)
        dx = (
            dx
            if x.ndim > 1
            else call(np.reshape, dx, (-1, *[1] * (values.ndim - 1 - axis % values.ndim)))
        )
    return call(
        np.sum, dx * (_part(values, axis, 1, None) + _part(values, axis, None, -1)) / 2.0, axis
    )


@implements(np.gradient)
def _gradient(f: Any, *spacing: Any, axis: Any = None, edge_order: int = 1) -> Any:
    array = asarray(f)
    array = astype(array, REAL) if array.kind < REAL else array
    axes = range(array.ndim) if axis is None else np.atleast_1d(axis).tolist()
    spacing = (spacing or (1.0,)) * (len(axes) if len(spacing) <= 1 else 1)
    results = []
    for along, step in zip(axes, spacing, strict=True):
        slopes = _slopes(call(np.moveaxis, array, along, 0), step, edge_order)
        results.append(call(np.moveaxis, call(np.concatenate, slopes), 0, along))
    return tuple(results) if len(results) > 1 else results[0]


def _slopes(f: Any, step: Any, edge_order: int) -> list[Any]:
    """Those in the first row, the inner rows and the last."""
    if edge_order not in (1, 2) or len(f) <= edge_order:
        raise ValueError(f"{len(f)} points have no gradient of order {edge_order}")
    if not asarray(step).ndim:
        inner = (f[2:] - f[:-2]) * 0.5 / step
        if edge_order == 1:
            return [(f[1:2] - f[:1]) / step, inner, (f[-1:] - f[-2:-1]) / step]
        first = -1.5 * f[:1] + 2.0 * f[1:2] - 0.5 * f[2:3]
        return [first / step, inner, (0.5 * f[-3:-2] - 2.0 * f[-2:-1] + 1.5 * f[-1:]) / step]
    if asarray(step).shape != f.shape[:1]:
        raise ValueError(f"{len(f)} values have points of shape {asarray(step).shape}")
    h = call(np.diff, call(np.multiply, step, 1.0))
    is_known, widths = plain(h)
    if is_known and (widths == widths[0]).all():
        return _slopes(f, widths[0], edge_order)
    h = h.reshape(-1, *[1] * (f.ndim - 1))

    def parabola(rows: Any, h: Any, at: int) -> Any:
        """Of that through each three rows, the slope at one of them."""
        a, b = h[:-1], h[1:]
        x = (-a, 0.0, b)[at]
        weights = (
            (2 * x - b) / (a * (a + b)),
            (b - a - 2 * x) / (a * b),
            (2 * x + a) / (b * (a + b)),
        )
        return weights[0] * rows[:-2] + weights[1] * rows[1:-1] + weights[2] * rows[2:]

    if edge_order == 1:
        return [(f[1:2] - f[:1]) / h[0], parabola(f, h, 1), (f[-1:] - f[-2:-1]) / h[-1]]
    return [parabola(f[:3], h[:2], 0), parabola(f, h, 1), parabola(f[-3:], h[-2:], 2)]
