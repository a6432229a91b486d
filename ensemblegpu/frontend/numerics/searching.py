"""NumPy's lookups: `interp`, `searchsorted` and `digitize`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import ir
from ...ir import Node
from ..arrays import asarray, pack
from ..constants import concrete
from ..registry import implements
from ..scalars import choose
from ..values import INT, Scalar
from .lookup import Axis, at_each, data_of, gather, linear


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    xp, fp = data_of(xp), data_of(fp)
    if xp.shape != fp.shape or xp.ndim != 1 or xp.size == 0:
        raise ValueError(f"xp and fp must be vectors of one length, not {xp.shape} and {fp.shape}")
    if period is not None:
        x, xp, fp = _periodic(x, concrete(xp, "periodic knots"), fp, concrete(period, "the period"))
        left = right = None
    axis, last = Axis(xp), fp[-1]

    def at(x: Node) -> Any:
        if axis.strict and axis.size > 1 and left is None and right is None:
            return gather([linear(axis, x, clamp=True)], fp)
        low, high = axis.ends
        value = gather([linear(axis, x, clamp=False)], fp) if axis.size > 1 else last * 1.0
        value = choose(x >= high, last, value)
        value = value if right is None else choose(x > high, right, value)
        return choose(x < low, fp[0] if left is None else left, value)

    return at_each(at, [x])


def _periodic(x: Any, xp: np.ndarray, fp: Any, period: float) -> tuple[Any, np.ndarray, Any]:
    if period == 0:
        raise ValueError("period must be a non-zero value")
    period = abs(period)
    order = np.argsort(xp % period)
    order = np.concatenate([order[-1:], order, order[:1]])
    knots = (xp % period)[order].astype(float)
    knots[[0, -1]] += [-period, period]
    return pack(x) % period, knots, data_of(fp[order])


def _counts(knots: Any, values: Any, side: str) -> Any:
    axis = Axis(knots)
    return at_each(lambda x: Scalar(ir.cast(axis.count(x, side), x.type), INT), [values])


@implements(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    return _counts(data_of(a if sorter is None else asarray(a)[sorter]), v, side)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    bins, side = data_of(bins), "left" if concrete(right, "`right`") else "right"
    if isinstance(bins, np.ndarray) and bins.size and bins[-1] < bins[0]:
        return bins.size - _counts(bins[::-1].copy(), x, side)
    return _counts(bins, x, side)
