"""Sliding a kernel over an array."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from .... import ir
from ...arrays.making import asarray, astype
from ...evaluator.calls import call
from ...values.constants import plain
from ...values.numbering import from_whole, is_long, whole_nodes
from ...values.sources import from_nodes, in_lanes, lanes_of
from ...values.symbolic import COMPLEX, INT, Array

# Up to this many weights are each a term of their own. More are looped over.
_MOST_TERMS = 32


def correlated(
    array: Any, kernel: Any, widths: Any, mode: str = "constant", fill: Any = 0
) -> Array:
    """The sum of the kernel times each window of the array, which is padded as by `np.pad`."""
    array, (is_known, values) = asarray(array), plain(kernel)
    kernel = np.asarray(values) if is_known else asarray(kernel)
    if kernel.ndim != array.ndim or not kernel.size:
        raise ValueError(f"a kernel of shape {kernel.shape} is slid over one of {array.shape}")
    array = astype(array, max(array.kind, asarray(kernel).kind, INT))
    if np.any(widths):
        options = {"constant_values": fill} if mode == "constant" else {}
        array = asarray(call(np.pad, array, widths, mode, **options))
    shape = tuple(n - m + 1 for n, m in zip(array.shape, kernel.shape, strict=True))
    places = np.argwhere(kernel if is_known else np.ones(kernel.shape)).tolist()
    if len(places) > _MOST_TERMS and is_long(array.size):
        return _looped(array, asarray(kernel), shape)
    terms = (
        kernel[tuple(place)] * array[tuple(map(slice, place, np.add(place, shape).tolist()))]
        for place in places or [[0] * array.ndim]
    )
    return asarray(functools.reduce(operator.add, terms))


def _looped(array: Array, kernel: Array, shape: tuple[int, ...]) -> Array:
    if kernel.kind is COMPLEX:
        return _looped(array, kernel.real, shape) + 1j * _looped(array, kernel.imag, shape)
    steps = ir.Table.range(array.shape).strides or ()
    windows = ir.Table(shape + kernel.shape, None, 0, steps + steps)
    (weights,), sums = whole_nodes(astype(kernel, max(kernel.kind, INT))), []
    for node in whole_nodes(array):
        lanes = lanes_of(node, weights)
        # Once it is in memory, however it was padded, its windows stay evenly spaced.
        padded = ir.ArrayVariable(node, node.shape).get()
        items = ir.gather(padded, in_lanes(windows, lanes_of(node)))
        total = ir.contract(items, weights, shape + (1,) * kernel.ndim + lanes)
        sums.append(ir.reshape(total, shape + lanes))
    return from_whole(from_nodes(sums, array.kind), shape)


def convolved(first: Any, second: Any, mode: str, boundary: str = "constant", fill: Any = 0) -> Any:
    """As `scipy.signal.convolve`."""
    a, b = asarray(first), asarray(second)
    if a.ndim != b.ndim or mode not in ("full", "same", "valid"):
        raise ValueError(f"shapes {a.shape} and {b.shape} have no convolution of mode {mode!r}")
    own, other = np.array(a.shape), np.array(b.shape)
    if mode == "valid" and (own < other).any() and (own > other).any():
        raise ValueError("one array must be at least as large as the other along every axis")
    start, count = {
        "full": (0 * own, own + other - 1),
        "same": ((other - 1) // 2, own),
        "valid": (np.minimum(own, other) - 1, abs(own - other) + 1),
    }[mode]
    is_symmetric = boundary == "constant" and plain(fill) == (True, 0)
    if b.size > a.size and (is_symmetric or mode == "valid"):
        a, b, own, other = b, a, other, own
    widths = np.transpose([other - 1 - start, start + count - own])
    kept = tuple(slice(max(-low, 0), high if high < 0 else None) for low, high in widths.tolist())
    return correlated(a[kept], call(np.flip, b), np.maximum(widths, 0), boundary, fill)
