"""Reductions over groups of elements: `reduceat`, `at` and `bincount`."""

from __future__ import annotations

from typing import Any

import numpy as np

from .... import ir
from ...arrays import folding
from ...arrays.keys import checked_index
from ...arrays.lanes import more_lanes
from ...arrays.making import asarray, astype
from ...evaluator.calls import call
from ...evaluator.containers import get_item, set_item
from ...values.constants import concrete, specialised
from ...values.failing import give_up
from ...values.numbering import (
    Numbered,
    from_whole,
    is_long,
    numbering,
    numbers_of,
    whole,
    whole_nodes,
)
from ...values.registry import implements
from ...values.scalars import convert
from ...values.sources import from_nodes
from ...values.symbolic import BOOL, INT, Array, bool_node, kind_of
from ...values.trace import current, refuse


def _by_group(function: Any, rows: Array, starts: np.ndarray, lengths: np.ndarray) -> Array:
    """The reduction of each run of rows. Runs of about equal length are padded to the same."""
    if function.identity is not None:
        neutral = numbering().number(convert(function.identity, rows.held))
        rows = Numbered(np.insert(numbers_of(rows), len(rows), neutral, 0), rows.kind)
    classes, totals = np.ceil(np.log2(lengths)), []
    for each in np.unique(classes):
        first, count = starts[classes == each], lengths[classes == each]
        steps = np.arange(count.max())[:, None]
        # An extreme is not changed by a repeat.
        places = np.where(steps < count, first + steps, first if function.identity is None else -1)
        totals.append(call(function.reduce, rows[places], 0))
    return asarray(call(np.concatenate, totals))[np.argsort(np.argsort(classes, kind="stable"))]


@implements(np.ufunc.reduceat)
def _reduce_at(function: Any, array: Any, indices: Any, axis: int = 0) -> Array:
    rows = asarray(call(np.moveaxis, asarray(array), axis, 0))
    starts = np.asarray(concrete(indices, "where each reduction starts"))
    if ((starts < 0) | (starts >= len(rows))).any():
        raise IndexError(f"a reduction starts outside the {len(rows)} rows")
    lengths = np.maximum(np.diff(starts, append=len(rows)), 1)
    if starts.size and folding.applies(function, rows):
        totals = _by_group(function, rows, starts, lengths)
    else:
        spans = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        totals = asarray([call(function.reduce, rows[start:stop]) for start, stop in spans])
    return call(np.moveaxis, totals, 0, axis)


def _at_known(function: Any, a: Any, key: Any, values: Array) -> bool:
    """`function.at` for all places at once, if that can be done."""
    places = np.asarray(np.arange(a.size).reshape(a.shape)[key])
    if function in (np.add, np.subtract):
        set_item(a, ..., call(function, a, folding.summed_at(values, places, a.shape)))
        return True
    order = np.argsort(places, axis=None, kind="stable")
    rows = asarray(call(np.broadcast_to, values, places.shape)).ravel()[order]
    if not folding.applies(function, asarray(rows)):
        return False
    targets, starts, lengths = np.unique(places.flat[order], return_index=True, return_counts=True)
    key, totals = np.unravel_index(targets, a.shape), _by_group(function, rows, starts, lengths)
    set_item(a, key, call(function, get_item(a, key), totals))
    return True


def _summed_at_computed(values: Array, parts: Any, shape: tuple[int, ...]) -> Array:
    """Zeros, to which each value is added at its indices, of which there is one for each axis."""
    *parts, values = call(np.broadcast_arrays, *parts, astype(values, max(values.kind, INT)))
    indices, place = list(map(whole, parts)), ir.const(0, ir.I32)
    with more_lanes(values.shape):
        for index, length in zip(indices, shape, strict=True):
            place = place * length + checked_index(index, length)
    sums = []
    for node in whole_nodes(values):
        total = ir.ArrayVariable(ir.const(0, node.type), shape)
        flat = ir.reshape(ir.broadcast_to(place, values.shape), (values.size,))
        with ir.loop(0, values.size) as i:
            ir.add_at(total.memory, ir.gather(flat, i), ir.gather(node, i))
        sums.append(total.get())
    return from_whole(from_nodes(sums, values.kind), shape)


@implements(np.ufunc.at, always=True)
def _at(function: Any, a: Any, indices: Any, *others: Any) -> None:
    parts = indices if type(indices) is tuple else (indices,)
    if any(isinstance(part, slice) or asarray(part).kind is BOOL for part in parts):
        picked = np.indices(a.shape)[(slice(None), *concrete(parts, "these indices"))]
        parts = tuple(picked)
    size = max(a.size, *(asarray(part).size for part in parts))
    if (
        others
        and is_long(size)
        and kind_of(a) >= max(kind_of(*others), INT)
        and not current().lanes
    ):
        (is_known, key), values = specialised(parts), asarray(*others)
        if is_known and _at_known(function, a, key, values):
            return
        is_sum = function in (np.add, np.subtract) and len(parts) == a.ndim
        if is_sum and all(asarray(part).kind is INT and np.size(part) for part in parts):
            set_item(a, ..., call(function, a, _summed_at_computed(values, parts, a.shape)))
            return
    keys = np.broadcast_arrays(*(asarray(part).items for part in parts))
    shape = keys[0].shape + a.shape[len(keys) :]
    operands = [call(np.broadcast_to, asarray(other), shape) for other in others]
    for index in np.ndindex(keys[0].shape):
        key = tuple(along[index] for along in keys)
        set_item(a, key, call(function, get_item(a, key), *(x[index] for x in operands)))


@implements(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    (is_known, bins), length = specialised(x), concrete(minlength, "the length of np.bincount")
    if is_known:
        length = max(np.max(bins) + 1, length)
    elif length:
        bins = asarray(x)
        if bins.kind > INT:
            raise TypeError("the bins of np.bincount must be integers")
        bins = astype(bins, INT)
        # NumPy's result would be longer, and a shape cannot change.
        give_up(bool_node(call(np.any, bins >= length)))
    else:
        refuse(
            "the length of np.bincount depends on computed values",
            "Pass a `minlength` that is greater than every bin",
        )
    current().fail(bool_node(call(np.any, call(np.less, bins, 0))))
    totals = call(np.zeros, length, int if weights is None else float)
    _at(np.add, totals, bins, 1 if weights is None else weights)
    return totals
