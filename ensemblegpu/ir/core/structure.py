"""The operations that move or combine the items of arrays: how each is built, and what it means.

All others act on each item alone. Positions count items in C order.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .leaves import const, table, table_of
from .nodes import I32, Node, Type, active_builder
from .ops import Op
from .tables import Placement, Shape, Table

# An array of up to this many items is better held as separate numbers.
MOST_UNROLLED = 64

_REDUCTIONS: dict[Op, np.ufunc] = {
    Op.ADD: np.add,
    Op.MIN: np.fmin,
    Op.MAX: np.fmax,
    Op.AND: np.logical_and,
    Op.OR: np.logical_or,
}


def positions(shape: Shape | int, offset: int = 0) -> Node:
    """Consecutive indices."""
    return table(Table.range((shape,) if isinstance(shape, int) else shape, offset), I32)


def gather(source: Node, index: Node | Table | np.ndarray | int) -> Node:
    """The items at these positions, in the shape of the index."""
    if not isinstance(index, Node):
        index = table(index if isinstance(index, Table) else Table.of(index), I32)
    known = table_of(index)
    if not source.shape and (known is None or not index.shape):
        return source
    found = None if known is None else _simplified_gather(source, known)
    if found is not None:
        return found
    return active_builder.get().structural(Op.GATHER, source.type, (source, index), index.shape)


def _simplified_gather(source: Node, index: Table) -> Node | None:
    if index.shape == source.shape and index.is_range:
        return source
    if (known := table_of(source)) is not None:
        return table(
            known.take(index) if known.shape else known.broadcast_to(index.shape), source.type
        )
    if source.op in (Op.GATHER, Op.READ) and source.args[1].op is Op.TABLE:
        inner, at = source.args[0], table(source.args[1].attr.take(index), source.args[1].type)
        is_read = source.op is Op.READ
        return active_builder.get().load(inner, at) if is_read else gather(inner, at)  # type: ignore[arg-type]
    if source.op is Op.SCATTER and source.attr.origins is not None:
        parts, items = (each[index.compact] for each in source.attr.origins)
        if (parts == (first := parts.flat[0])).all():
            part = const(0, source.type) if first < 0 else source.args[first]
            return gather(part, np.broadcast_to(items, index.shape))
    return None


def broadcast_to(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else gather(x, Table.range(x.shape).broadcast_to(shape))


def reshape(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else gather(x, Table.range(shape))


def scatter_add(parts: Iterable[tuple[Node, Table]], shape: Shape) -> Node:
    """An array of zeros, to which each part is added at its positions. A lone item is just put."""
    parts, size = [_folded(*part) for part in parts], math.prod(shape)
    values, placement = tuple(x for x, _ in parts), Placement([at for _, at in parts], size)
    if len(parts) == 1 and parts[0][1].is_range and parts[0][1].size == size:
        return reshape(values[0], shape)
    if len(parts) == 1 and placement.is_partition:
        assert placement.origins is not None
        return gather(values[0], placement.origins[1].reshape(shape))
    if all(x.op in (Op.CONST, Op.TABLE) for x in values):
        known = [np.asarray(x.attr.values if x.shape else x.attr, x.type.dtype) for x in values]
        return table(Table.of(_scattered(placement, known).reshape(shape)), values[0].type)
    if not shape:
        return reshape(scatter_add(parts, (1,)), ())
    return active_builder.get().structural(Op.SCATTER, values[0].type, values, shape, placement)


def _folded(x: Node, at: Table) -> tuple[Node, Table]:
    """A part in the shape of its positions, summed along any axis on which those repeat."""
    x, shape = broadcast_to(x, at.shape), at.compact_shape
    if shape == at.shape:
        return x, at
    return reduce(Op.ADD, x, shape), Table(shape, at.compact, at.offset, at.strides)


def concatenate(parts: Sequence[Node]) -> Node:
    """The items of all the numbers and arrays, in one axis."""
    edges = np.cumsum([0, *(x.count for x in parts)]).tolist()
    places = (Table.range(x.shape, first) for x, first in zip(parts, edges, strict=False))
    return scatter_add(zip(parts, places, strict=True), (edges[-1],))


def reduce(combine: Op, x: Node, shape: Shape = ()) -> Node:
    """Combine items along each axis on which `shape` would be broadcast to that of `x`.

    The order is not specified. `MIN` and `MAX` pass over NaN.
    """
    if x.count == math.prod(shape):
        return reshape(x, shape)
    if x.op is Op.TABLE:
        return table(Table.of(_reduced(combine, x.attr.values, shape)), x.type)
    return active_builder.get().structural(Op.REDUCE, x.type, (x,), shape, combine)


def any_within(flags: Node, shape: Shape) -> Node:
    """Whether any flag holds along the axes on which `shape` would be broadcast."""
    return reduce(Op.OR, flags, shared_shape(flags.shape, shape))


def shared_shape(own: Shape, other: Shape) -> Shape:
    """`own`, without the axes that the other lacks."""
    return tuple(map(min, own[::-1], other[::-1]))[::-1]


def contract(a: Node, b: Node, shape: Shape = ()) -> Node:
    """`reduce(ADD, a * b, shape)`, in which the products are never an array of their own."""
    if math.prod(np.broadcast_shapes(a.shape, b.shape)) == math.prod(shape):
        return reshape(a * b, shape)
    return active_builder.get().structural(Op.CONTRACT, a.type, (a, b), shape)


def fourier(x: Node, *, inverse: bool = False) -> Node:
    """Unscaled transforms along the first of three axes. The last has the two parts of a number."""
    if not inverse:
        return active_builder.get().structural(Op.FOURIER, x.type, (x,), x.shape)
    swapped = Table(x.shape, None, 1, [2 * x.shape[1], 2, -1])
    return gather(fourier(gather(x, swapped)), swapped)


def like(old: Node, operands: Sequence[Node]) -> Node:
    """The same operation on other operands, which are broadcast to the shapes of its own."""
    if old.op is Op.SCATTER:
        return scatter_add(zip(operands, old.attr.tables, strict=True), old.shape)
    if old.op is Op.GATHER and not operands[0].shape and old.args[0].shape:
        return operands[0]
    a, *rest = (broadcast_to(x, own.shape) for x, own in zip(operands, old.args, strict=True))
    if old.op is Op.FOURIER:
        return fourier(a)
    if old.op is Op.REDUCE:
        return reduce(old.attr, a, old.shape)
    return gather(a, *rest) if old.op is Op.GATHER else contract(a, rest[0], old.shape)


def neutral(combine: Op, type: Type) -> Node:
    """What a reduction starts from."""
    if combine in (Op.MIN, Op.MAX):
        largest = math.inf if type.is_float else np.iinfo(type.dtype).max
        return const(largest if combine is Op.MIN else -largest, type)
    return const(combine is Op.AND, type)


def reduced_axes(full: Shape, shape: Shape) -> tuple[int, ...]:
    padded = (1,) * (len(full) - len(shape)) + shape
    return tuple(k for k, n in enumerate(full) if padded[k] != n)


def evaluate(node: Node, operands: Sequence[np.ndarray], points: Shape = ()) -> np.ndarray:
    """The meaning of one of these, for operands that have the further last axes `points`."""
    operands = [
        np.broadcast_to(x, arg.shape + points) for x, arg in zip(operands, node.args, strict=True)
    ]
    shape, first = node.shape + points, operands[0]
    if node.op is Op.GATHER:
        each = (np.arange(n) for n in points)
        return first.reshape(-1, *points)[(operands[1], *each)]
    if node.op is Op.SCATTER:
        return _scattered(node.attr, operands, points).reshape(shape)
    if node.op is Op.FOURIER:
        found = np.fft.fft(first[:, :, 0] + 1j * first[:, :, 1], axis=0)
        return np.stack([found.real, found.imag], 2).astype(first.dtype)
    if node.op is Op.REDUCE:
        found = _reduced(node.attr, first, shape)
        is_lost = node.attr in (Op.MIN, Op.MAX) and np.isnan(found)
        return np.where(is_lost, neutral(node.attr, node.type).attr, found).astype(found.dtype)
    full = np.broadcast_shapes(*(x.shape for x in operands))
    summed, labelled = reduced_axes(full, shape), list[Any]()
    for x in operands:
        axes = [k for k, n in enumerate(x.shape, len(full) - x.ndim) if n > 1]
        labelled += [x.reshape([full[k] for k in axes]), axes]
    kept = [k for k, n in enumerate(full) if n > 1 and k not in summed]
    return np.einsum(*labelled, kept, optimize=True).reshape(shape)


def _reduced(combine: Op, x: np.ndarray, shape: Shape) -> np.ndarray:
    return _REDUCTIONS[combine].reduce(x, reduced_axes(x.shape, shape)).reshape(shape)


def _scattered(placement: Placement, parts: Sequence[np.ndarray], points: Shape = ()) -> np.ndarray:
    total = np.zeros((placement.size, *points), parts[0].dtype)
    for at, part in zip(placement.tables, parts, strict=True):
        if placement.origins is None:
            np.add.at(total, at.values, part)
        else:
            total[at.values] = part
    return total
