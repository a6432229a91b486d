"""Sorting long arrays, by Batcher's bitonic network in a loop over its stages."""

from __future__ import annotations

import math

import numpy as np

from .... import ir
from ....ir import Node
from ...arrays.making import astype
from ...values.numbering import from_whole, whole_nodes
from ...values.sources import from_nodes, lanes_of
from ...values.symbolic import COMPLEX, INT, Array
from ...values.trace import current


def is_before(x: Node, y: Node) -> Node:
    """NumPy's order, in which NaN comes last."""
    return (x < y) | (ir.unequal(y, y) & ir.equal(x, x))


def stable_order(array: Array) -> Array:
    """`np.argsort` along the first axis. Only indices move, so the loop has no derivative."""
    if array.kind is COMPLEX:
        raise NotImplementedError("the values are complex")
    (values,) = whole_nodes(astype(array, max(array.kind, INT)))
    n, rest = array.shape[0], array.shape[1:] + lanes_of(values)
    levels, count = (n - 1).bit_length(), math.prod(rest)
    columns = ir.positions(count)
    places = ir.table(np.arange(1 << levels)[:, None], ir.I32)

    def key(index: Node) -> Node:
        found = ir.gather(values, ir.minimum(index, n - 1) * count + columns)
        return ir.select(index < n, found, math.nan)

    order = ir.ArrayVariable(places, (1 << levels, count))
    with ir.loop(0, levels) as level, ir.loop(0, level + 1) as stage:
        bit = ir.const(1, ir.I32) << (level - stage)
        own = order.get()
        other = ir.gather(own, (places ^ bit) * count + columns)
        x, y = key(own), key(other)
        is_less = is_before(x, y) | (~is_before(y, x) & (own < other))
        is_upper = ir.unequal(places & bit, 0) ^ ir.unequal((places >> (level + 1)) & 1, 0)
        order.set(ir.select(is_less ^ is_upper, own, other))
    found = ir.gather(order.get(), ir.Table.range((n, *rest)))
    return from_whole(from_nodes([ir.cast(found, current().real)], INT), array.shape)
