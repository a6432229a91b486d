"""Reductions and running totals of long arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ir
from ...ir import Op
from ..values.constants import plain
from ..values.numbering import Numbered, from_whole, is_long, numbering, numbers_of, whole_nodes
from ..values.sources import Constant, from_nodes, in_lanes, lanes_of
from ..values.symbolic import BOOL, COMPLEX, INT, Array
from .making import SPARSE_SHARE, asarray, astype, elementwise

# The order in which these combine elements changes nothing but the rounding.
_ASSOCIATIVE = frozenset(
    {np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2}
    | {np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor}
)
_OF_FLAGS = {np.logical_or: Op.OR, np.maximum: Op.OR, np.logical_and: Op.AND, np.minimum: Op.AND}
_OF_NUMBERS = {np.add: Op.ADD, np.maximum: Op.MAX, np.minimum: Op.MIN}


def applies(function: Any, array: Array) -> bool:
    if function not in _ASSOCIATIVE or not is_long(array.size):
        return False
    return not plain(array)[0] and not numbering().is_unrolled(numbers_of(array))


def reduced(
    function: Any, combine: Callable[..., Any], array: Array, axes: tuple[int, ...]
) -> Array:
    """The ufunc's reduction along the axes. `combine` applies it to two numbers."""
    moved = np.moveaxis(numbers_of(array), axes, range(len(axes)))
    shape = moved.shape[len(axes) :]
    dense = _without_neutral(moved.reshape(-1, *shape), function.identity) if shape else None
    rows: Array = Numbered(moved if dense is None else dense, array.kind)
    name = (_OF_FLAGS if array.kind is BOOL else _OF_NUMBERS).get(function)
    if name is None or (array.kind is COMPLEX and name is not Op.ADD):
        return _by_halves(combine, Numbered(rows.cells.reshape(-1, *shape), array.kind))
    if dense is None:
        rows, kept = array, tuple(1 if k in axes else n for k, n in enumerate(array.shape))
    else:
        kept = (1, *shape)
    parts = []
    for node in whole_nodes(rows):
        lanes = lanes_of(node)
        total = ir.reduce(name, node, kept + lanes)
        if name in ir.EXTREMES:
            is_nan = ir.reduce(
                Op.OR, ir.broadcast_to(ir.unequal(node, node), node.shape), kept + lanes
            )
            total = ir.select(is_nan, math.nan, total)
        own = shape + lanes if shape or math.prod(lanes) > 1 else ()
        parts.append(ir.reshape(ir.broadcast_to(total, kept + lanes), own))
    return from_whole(from_nodes(parts, array.held), shape)


def _without_neutral(rows: np.ndarray, neutral: Any) -> np.ndarray | None:
    """Fewer rows with the same totals, if most elements are the constant that changes none."""
    counts: np.ndarray = np.ones(rows.size, bool)
    for source, places, items in numbering().groups(rows):
        if type(source) is Constant and places is not None:
            counts[places] = source.values.flat[items] != neutral
    counts = counts.reshape(rows.shape)
    needed = max(counts.sum(0).max(), 1)
    if needed > 2 * SPARSE_SHARE * len(rows):
        return None
    return np.take_along_axis(rows, np.argsort(~counts, 0, kind="stable")[:needed], 0)


def _by_halves(combine: Callable[..., Any], rows: Array) -> Array:
    while (n := rows.shape[0]) > 1:
        cells = numbers_of(rows)
        pairs = _combined(combine, cells[: n // 2], cells[n // 2 : n - n % 2], rows)
        rows = Numbered(np.concatenate([pairs, cells[n - n % 2 :]]), rows.kind)
    return Numbered(numbers_of(rows)[0, ...].copy(), rows.kind)


def _combined(combine: Callable[..., Any], a: np.ndarray, b: np.ndarray, like: Array) -> np.ndarray:
    operands = Numbered(a, like.kind), Numbered(b, like.kind)
    return numbers_of(asarray(elementwise(combine, *operands, kind=like.held)))


def accumulated(combine: Callable[..., Any], array: Array, axis: int) -> Array:
    """The running totals along an axis, from those of the pairs of neighbours."""

    def totals(rows: np.ndarray) -> np.ndarray:
        found = rows.copy()
        if len(rows) > 1:
            found[1::2] = totals(_combined(combine, rows[:-1:2], rows[1::2], array))
        if len(rows) > 2:
            found[2::2] = _combined(combine, found[1:-1:2], rows[2::2], array)
        return found

    found = totals(np.moveaxis(numbers_of(array), axis, 0))
    return Numbered(np.moveaxis(found, 0, axis).copy(), array.kind)


def summed_at(values: Array, places: np.ndarray, shape: tuple[int, ...]) -> Array:
    """Zeros, to which each value is added at its place, counted through the whole array."""
    values = astype(values, max(values.kind, INT))
    if not np.size(places):
        return asarray(np.zeros(shape, int))
    at = ir.Table.of(places)
    nodes = whole_nodes(Numbered(np.broadcast_to(numbers_of(values), at.shape), values.kind))
    lanes = lanes_of(*nodes)
    sums = (ir.scatter_add([(node, in_lanes(at, lanes))], shape + lanes) for node in nodes)
    return from_whole(from_nodes(sums, values.kind), shape)
