"""NumPy's lookups: `interp`, `searchsorted` and `digitize`."""

from __future__ import annotations

import math
from functools import reduce
from itertools import accumulate
from operator import or_
from typing import Any

import numpy as np

from .... import ir
from ....ir import Node, Op
from ...arrays.making import asarray, pack
from ...values.constants import concrete
from ...values.failing import give_up
from ...values.registry import implements
from ...values.scalars import choose, convert
from ...values.symbolic import INT, REAL, Masked, Scalar, boolean, kind_of, real_node
from ...values.trace import current
from ..numerics.lookup import Axis, at_each, data_of, gather, linear, step


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if type(xp) is type(fp) is Masked and xp.mask == fp.mask:
        current().fail(~reduce(or_, xp.mask, ir.FALSE), ValueError)
        xp, fp = _filled(xp), _filled(fp)
    xp, fp = data_of(xp), data_of(fp)
    if xp.shape != fp.shape or xp.ndim != 1 or xp.size == 0:
        raise ValueError(f"xp and fp must be vectors of one length, not {xp.shape} and {fp.shape}")
    if period is not None:
        x, xp, fp = _periodic(x, concrete(xp, "periodic knots"), fp, concrete(period, "the period"))
        left = right = None
    axis = Axis(xp, may_pad=True)
    if not axis.size:
        raise ValueError("xp holds nothing but NaN")
    if axis.padded:
        give_up(ir.unequal(axis.knot(0), axis.knot(0)))
    last = gather([step(axis.last)], fp) if axis.padded else fp[axis.last]

    def at(x: Node) -> Any:
        if axis.strict and axis.size > 1 and left is None and right is None:
            return gather([linear(axis, x, clamp=True)], fp)
        low, high = axis.ends
        value = gather([linear(axis, x, clamp=False)], fp) if axis.size > 1 else last * 1.0
        value = choose(x >= high, last, value)
        value = value if right is None else choose(x > high, right, value)
        value = choose(x < low, fp[0] if left is None else left, value)
        return convert(value, max(kind_of(value), REAL))

    return at_each(at, [x])


def _filled(selection: Masked) -> Any:
    """The whole array, with each item that is left out a repeat of a selected neighbour."""
    if selection.array.ndim != 1 or not selection.mask:
        raise ValueError(f"knots must be a vector, not of shape {selection.array.shape}")
    pairs = list(zip(selection.mask, selection.array.items, strict=True))
    first = reduce(_item_or, reversed(pairs), 0.0)
    items = accumulate(pairs, _item_or, initial=first)
    return asarray(list(items)[1:])


def _item_or(other: Any, pair: tuple[Node, Any]) -> Any:
    return choose(pair[0], pair[1], other)


def _periodic(x: Any, xp: np.ndarray, fp: Any, period: float) -> tuple[Any, np.ndarray, Any]:
    if period == 0:
        raise ValueError("period must be a non-zero value")
    period, xp = abs(period), xp[: len(np.trim_zeros(~np.isnan(xp), "b"))]
    order = np.argsort(xp % period)
    order = np.concatenate([order[-1:], order, order[:1]])
    knots = (xp % period)[order].astype(float)
    knots[[0, -1]] += [-period, period]
    return pack(x) % period, knots, data_of(fp[order])


def _counts(axis: Axis, values: Any, side: str) -> Any:
    return at_each(lambda x: Scalar(ir.cast(axis.count(x, side), x.type), INT), [values])


@implements(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    if type(a) is Masked and sorter is None:
        counts = searchsorted(_filled(a), v, side)
        return asarray(np.cumsum(asarray([0, *map(boolean, a.mask)])))[counts]
    return _counts(
        Axis(data_of(a if sorter is None else asarray(a)[sorter]), may_pad=True), v, side
    )


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    bins, side = data_of(bins), "left" if concrete(right, "`right`") else "right"
    if isinstance(bins, np.ndarray) and bins.size and bins[-1] < bins[0]:
        return bins.size - _counts(Axis(bins[::-1].copy()), x, side)
    axis = Axis(bins, may_pad=True)
    if axis.padded or axis.size < bins.size:
        # NumPy takes bins that do not rise before their first NaN to be falling.
        rises = axis.knot(0) < axis.knot(axis.last) if axis.size else ir.FALSE
        give_up(~rises & ir.unequal(end := real_node(bins[-1]), end))
    return _counts(axis, x, side)


def bisection(a: Any, x: Any, side: str) -> Node:
    """As `bisect`, whose search to the right goes on past a NaN."""
    knots = data_of(a)
    axis, point = Axis(knots, may_pad=True), real_node(x)
    count = axis.count(point, side)
    if side == "right" and (axis.padded or axis.size < knots.size):
        real = axis.count(ir.const(math.inf, point.type), side)
        low, high = ir.const(0, ir.I32), ir.const(knots.size, ir.I32)
        for _ in range(knots.size.bit_length()):
            middle = ir.op(Op.SHR, low + high, 1)
            is_beyond = (low < high) & ((middle < count) | (middle >= real))
            low, high = ir.select(is_beyond, middle + 1, low), ir.select(is_beyond, high, middle)
        count = low
    if side == "left":
        count = ir.select(ir.equal(point, point), count, 0)
    return ir.cast(count, point.type)
