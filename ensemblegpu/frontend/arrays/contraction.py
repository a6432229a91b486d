"""Sums of products of long arrays. The zeros of a constant are structure, and cost nothing."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import ir
from ...ir import Op
from ..values.constants import plain
from ..values.conversions import convert
from ..values.numbering import Numbered, from_whole, numbering, numbers_of
from ..values.sources import from_nodes, lanes_of
from ..values.storage import Stored
from ..values.symbolic import COMPLEX, INT, Array, complex_nodes, kind_of
from ..values.trace import current
from .making import SPARSE_SHARE, asarray, whole_of

# An operand with a letter for each axis, as for `np.einsum`. It may be NumPy's own array.
Labelled = tuple[Any, str]


def contracted(operands: Sequence[Labelled], result: str, sizes: Mapping[str, int]) -> Array:
    """`np.einsum`, two operands at a time. An axis of length 1 broadcasts."""
    pending = [_simplified(*each) for each in operands]
    if len(pending) == 1:
        pending.append((np.array(1), ""))

    def kept(i: int, j: int) -> str:
        others = "".join(labels for k, (_, labels) in enumerate(pending) if k not in (i, j))
        own = dict.fromkeys(pending[i][1] + pending[j][1])
        return "".join(name for name in own if name in others + result) if others else result

    while len(pending) > 1:
        pairs = ((i, j) for j in range(len(pending)) for i in range(j))
        i, j = min(pairs, key=lambda pair: math.prod(sizes[name] for name in kept(*pair)))
        labels = kept(i, j) if len(pending) > 2 else result
        pending[i] = _of_two(pending[i], pending.pop(j), labels, sizes), labels
    return pending[0][0]


def _simplified(array: Any, labels: str) -> Labelled:
    """With no axis of length 1, and the diagonal of any two that have the same letter."""
    own = "".join(dict.fromkeys(n for n, size in zip(labels, array.shape, strict=True) if size > 1))
    if own == labels:
        return array, labels
    picks = tuple(slice(None) if size > 1 else 0 for size in array.shape)
    long = "".join(name for name, size in zip(labels, array.shape, strict=True) if size > 1)
    return _moved(array, lambda x: np.einsum(f"{long}->{own}", x[(*picks, None)][..., 0])), own


def _moved(array: Any, move: Any) -> Any:
    if isinstance(array, np.ndarray):
        return np.asarray(move(array))
    return Numbered(np.asarray(move(numbers_of(array))), array.kind)


def _aligned(operand: Labelled, order: str) -> Any:
    """With an axis for each of these letters."""
    array, labels = operand
    axes = [labels.index(name) for name in order if name in labels]
    key = tuple(slice(None) if name in labels else None for name in order)
    return _moved(array, lambda x: x.transpose(axes)[key])


def _of_two(a: Labelled, b: Labelled, result: str, sizes: Mapping[str, int]) -> Array:
    summed = "".join(name for name in dict.fromkeys(a[1] + b[1]) if name not in result)
    for matrix, other in ((a, b), (b, a)):
        if summed and set(matrix[1]) & set(other[1]) == set(summed) and matrix[1] != summed:
            found = _by_sparse(matrix, other, summed, result, sizes)
            if found is not None:
                return found
    shape = tuple(sizes[name] for name in result)
    x, y = (_aligned(each, result + summed) for each in (a, b))
    return _dense(x, y, shape)


def _dense(a: Any, b: Any, shape: tuple[int, ...]) -> Array:
    """The sums of products along the axes after those of `shape`."""
    full = np.broadcast_shapes(a.shape, b.shape)
    (ar, ai), (br, bi) = (complex_nodes(whole_of(x)) for x in (a, b))
    kept, kind = full[: len(shape)], max(kind_of(a), kind_of(b), INT)

    def total(x: ir.Node, y: ir.Node) -> ir.Node:
        if ir.is_const(x, 0) or ir.is_const(y, 0):
            return ir.const(0, x.type)
        x, y = (ir.broadcast_to(n, own.shape + lanes_of(n)) for n, own in ((x, a), (y, b)))
        own = np.broadcast_shapes(lanes_of(x), lanes_of(y))
        sums = ir.contract(x, y, kept + (1,) * (len(full) - len(shape)) + own)
        return ir.reshape(sums, kept + own if kept or math.prod(own) > 1 else ())

    def either(op: Op, x: ir.Node, y: ir.Node) -> ir.Node:
        return x if ir.is_const(y, 0) else ir.op(op, x, y)

    parts = [either(Op.SUB, total(ar, br), total(ai, bi))]
    if kind is COMPLEX:
        parts.append(either(Op.ADD, total(ar, bi), total(ai, br)))
    return from_whole(from_nodes(parts, kind), shape)


def _nonzeros(values: np.ndarray) -> bytes:
    return np.packbits(values != 0).tobytes()


def _pattern(array: Any) -> np.ndarray | None:
    """Where it is not zero, if that is few of its elements in every member."""
    is_input = type(array) is Stored and current().inputs.can_fix({(array.buffer, -1)})
    is_known, values = (True, array.example) if is_input else plain(array)
    if not is_known or np.count_nonzero(values) > SPARSE_SHARE * values.size:
        return None
    if is_input:
        current().inputs.observe(array.buffer, -1, _nonzeros)
    return values != 0


def _by_sparse(
    matrix: Labelled, other: Labelled, summed: str, result: str, sizes: Mapping[str, int]
) -> Array | None:
    pattern = _pattern(matrix[0])
    if pattern is None:
        return None
    own, theirs = ("".join(n for n in labels if n in result) for _, labels in (matrix, other))
    width = math.prod(sizes[name] for name in summed)
    rows, columns = _aligned((pattern, matrix[1]), own + summed).reshape(-1, width).nonzero()
    weights = _moved(_aligned(matrix, own + summed), lambda x: x.reshape(-1, width)[rows, columns])
    dense = _moved(_aligned(other, summed + theirs), lambda x: x.reshape(width, -1))
    starts = np.searchsorted(rows, np.arange(pattern.size // width + 1))
    product = sparse_product(asarray(weights), columns, starts, asarray(dense))
    shaped = _moved(product, lambda x: x.reshape([sizes[name] for name in own + theirs]))
    shape = [sizes[name] for name in result]
    return _moved(
        _aligned((shaped, own + theirs), result), lambda x: np.broadcast_to(x, shape).copy()
    )


def sparse_product(weights: Array, columns: np.ndarray, starts: np.ndarray, dense: Array) -> Array:
    """That of a matrix in compressed rows with one that has two axes.

    Rows of about equal length are padded to the same, and are then a small dense product.
    """
    kind, lengths = max(weights.kind, dense.kind, INT), np.diff(starts)
    zero = numbering().number(convert(0, kind))
    product = np.full((len(lengths), dense.shape[1]), zero)
    entries = np.append(numbers_of(weights), numbering().number(convert(0, weights.held)))
    classes, operand = np.ceil(np.log2(lengths + 0.0 + (lengths == 0))), numbers_of(dense)
    for each in np.unique(classes[lengths > 0]):
        rows = np.flatnonzero((classes == each) & (lengths > 0))
        steps, ends = np.arange(lengths[rows].max()), starts[rows + 1, None]
        places = starts[rows, None] + steps
        a = Numbered(entries[np.where(places < ends, places, -1)][:, None], weights.kind)
        picked = operand[columns[np.minimum(places, ends - 1)]].transpose(0, 2, 1)
        product[rows] = _dense(a, Numbered(picked, dense.kind), picked.shape[:2]).cells
    return Numbered(product, kind)
