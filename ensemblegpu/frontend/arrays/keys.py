"""Indices, and the elements that a key with computed ones picks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import ir
from ...ir import Op
from ..values.constants import concrete, plain, sources, specialised
from ..values.numbering import Numbered, numbers_of, whole
from ..values.sources import in_lanes
from ..values.symbolic import (
    BOOL,
    INT,
    REAL,
    Array,
    Masked,
    kind_of,
    real_node,
)
from ..values.trace import Specialise, current, refuse
from .lanes import more_lanes
from .making import (
    MASK_REMEDY,
    selection,
    unwrap,
)


def checked_index(index: Any, length: int) -> ir.Node:
    """An index as an integer that is in range on every path. A bad one fails the member."""
    trace, node = current(), real_node(index)
    counter = trace.counters.get(node)
    if counter is not None and counter[1] >= 0 and counter[2] < length:
        return counter[0]
    if node.op is Op.TABLE and kind_of(index) is INT:
        known = node.attr.compact.astype(int)
        if -length <= known.min() and known.max() < length:
            return ir.table(np.broadcast_to(known + length * (known < 0), node.shape), ir.I32)
    elif trace.passes and node.shape:
        # The order of a loop's accesses can only be checked if their indices are known.
        cells = sources([node], counters=True)
        if cells and not cells <= trace.inputs.fixed and trace.inputs.can_fix(cells):
            raise Specialise(cells)
    if node.op is Op.READ and kind_of(index) is REAL:
        trace.inputs.can_fix(sources([node]) or set(), "an index")
    valid = (node >= -length) & (node < length)
    if kind_of(index) is REAL:
        valid = valid & ir.equal(node, ir.op(Op.TRUNC, node))
    trace.fail(~valid, IndexError)
    if not length:
        raise IndexError("an empty sequence is indexed")
    whole = ir.cast(ir.clamp(node, -length, length), ir.I32)
    return ir.clamp(ir.select(whole < 0, whole + length, whole), 0, length - 1)


def known_key(key: Any) -> tuple[bool, Any]:
    """A key with as much of it known as can be, and whether that is all."""
    if type(key) is int or type(key) is str:
        return True, key
    parts, all_known = [], True
    for part in key if type(key) is tuple else (key,):
        if type(part) is slice:
            part = concrete(part, "the bound of a slice")
        elif type(part) is not int and part is not None and part is not Ellipsis:
            known, value = plain(part)
            if not known:
                part = selection(part)
                if isinstance(part, Array) and part.kind is INT and not current().loops:
                    known, value = specialised(unwrap(part))
            part = value if known else part
            all_known &= known
        parts.append(part)
    return all_known, tuple(parts)


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    is_mask = not isinstance(part, Array | Masked | slice) and np.asarray(part).dtype == bool
    return np.ndim(part) if is_mask else 1


class Picks:
    """For each element that a key with computed indices picks, its index along every axis."""

    def __init__(self, shape: tuple[int, ...], key: tuple[Any, ...]) -> None:
        spare = len(shape) - sum(map(_axes_taken, key))
        if spare < 0:
            raise IndexError(f"too many indices for an array of shape {shape}")
        lengths, stand_in = list(shape), list(key)
        computed: dict[int, Array] = {}
        axis = 0
        for i, part in enumerate(key):
            if isinstance(part, Array):
                if part.kind is BOOL:
                    refuse("a computed mask is combined with other indices", MASK_REMEDY)
                computed[axis] = part
                lengths[axis], stand_in[i] = part.size, np.arange(part.size).reshape(part.shape)
            axis += spare if part is Ellipsis else _axes_taken(part)
        picked = [
            np.broadcast_to(along, lengths)[tuple(stand_in)]
            for along in np.indices(lengths, sparse=True)
        ]
        self.shape = picked[0].shape
        self.candidates = math.prod(shape[axis] for axis in computed)
        self._picked, self._computed, self._lengths = picked, computed, shape

    @property
    def indices(self) -> list[tuple[Any, ...]]:
        current().spend(1, math.prod(self.shape))
        columns = [np.ravel(along).tolist() for along in self._picked]
        for axis, part in self._computed.items():
            checked = [checked_index(x, self._lengths[axis]) for x in part.items.flat]
            columns[axis] = [checked[i] for i in columns[axis]]
        return list(zip(*columns, strict=True))

    def whole_indices(self) -> list[ir.Node]:
        """For each axis, an array of the indices of all the elements."""
        found = []
        for axis, along in enumerate(self._picked):
            along = np.asarray(along)
            if axis not in self._computed:
                lanes = (1,) * len(current().lanes)
                found.append(ir.table(in_lanes(ir.Table.of(along), lanes), ir.I32))
                continue
            part = self._computed[axis]
            index = whole(Numbered(np.asarray(numbers_of(part).ravel()[along]), part.kind))
            with more_lanes(self.shape):
                found.append(checked_index(index, self._lengths[axis]))
        return found
