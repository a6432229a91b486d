"""What the elements of long arrays are taken from: computed arrays, constants and inputs.

A *whole* value is a `Scalar` whose nodes are arrays, and stands for all the elements at once. Its
axes are those of its array and then the trace's lanes, and it may lack any on which it is constant.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import ir
from ...ir.core.tables import Shape, Table, without_repeats
from .conversions import tagged
from .dtypes import Held, kind_held
from .symbolic import BOOL, COMPLEX, REAL, Scalar, dtype_of, held_as
from .trace import current, refuse

# A larger constant is an input of the kernel, so that other values need no other kernel.
_LARGEST_TABLE = 4096


def parts_of(value: Scalar) -> tuple[ir.Node, ...]:
    return (value.node,) if value.imag is None else (value.node, value.imag)


def from_nodes(nodes: Any, held: Held) -> Any:
    """The number with these parts, which is a plain one if they are constants."""
    first, *rest = nodes
    if all(node.op is ir.Op.CONST for node in (first, *rest)):
        return tagged(complex(first.attr, rest[0].attr) if rest else first.attr, held)
    return tagged(Scalar(first, kind_held(held), *rest), held)


def lanes_of(*nodes: ir.Node) -> Shape:
    """The lanes in which some of these differ, with 1 for the others."""
    depth = len(current().lanes)
    return np.broadcast_shapes((1,) * depth, *(x.shape[-depth:] for x in nodes)) if depth else ()


def in_lanes(positions: Table, lanes: Shape) -> Table:
    """For positions in an array, those in one that has these further axes."""
    count = math.prod(lanes)
    if not lanes or (count == 1 and not positions.shape):
        return positions
    own = Table.range(lanes)
    if positions.strides is not None:
        strides = [*(stride * count for stride in positions.strides), *(own.strides or ())]
        return Table(positions.shape + lanes, None, positions.offset * count, strides)
    found = positions.compact[(..., *[None] * len(lanes))] * count + own.values
    return Table(positions.shape + lanes, found)


class Source:
    """An array that never changes."""

    shape: Shape
    held: Held

    def at(self, positions: Table) -> Any:
        """The whole value of the elements at these positions."""
        raise NotImplementedError

    @property
    def nodes(self) -> tuple[ir.Node, ...]:
        return ()


class Computed(Source):
    def __init__(self, value: Scalar, shape: Shape) -> None:
        self.value, self.shape, self.held = value, shape, held_as(value)
        self._lanes = lanes_of(*self.nodes)

    @property
    def nodes(self) -> tuple[ir.Node, ...]:
        return parts_of(self.value)

    def at(self, positions: Table) -> Any:
        if not self.shape:
            return self.value
        lanes = (1,) * (len(current().lanes) - len(self._lanes)) + self._lanes
        index, full = in_lanes(positions, lanes), self.shape + self._lanes
        found = (ir.gather(ir.broadcast_to(x, full), index) if x.shape else x for x in self.nodes)
        return from_nodes(found, self.held)


class Constant(Source):
    def __init__(self, values: np.ndarray) -> None:
        self.values, self.shape, self.held = values, values.shape, held_as(values)

    def at(self, positions: Table) -> Any:
        if positions.shape == self.shape and positions.is_range:
            return constant(self.values)
        return constant(np.broadcast_to(self.values.flat[positions.compact], positions.shape))


class Input(Source):
    """The elements of a buffer that are at the positions `where`."""

    def __init__(self, buffer: str, where: Table, held: Held) -> None:
        self._buffer, self._where, self.shape, self.held = buffer, where, where.shape, held

    @property
    def nodes(self) -> tuple[ir.Node, ...]:
        return parts_of(self.at(Table.range(self.shape)))

    def at(self, positions: Table) -> Any:
        trace, where = current(), self._where.take(positions)
        index = ir.table(in_lanes(where, (1,) * len(trace.lanes)), ir.I32)
        memory, kind = ir.buffer(self._buffer, trace.real), kind_held(self.held)
        parts = [
            memory[index + k] if index.shape else trace.read(self._buffer, index.attr + k)
            for k in range(2 if kind is COMPLEX else 1)
        ]
        return from_nodes([ir.unequal(parts[0], 0)] if kind is BOOL else parts, self.held)


class Unknown(Source):
    """Elements that must not be used."""

    def __init__(self, shape: Shape, held: Held = REAL) -> None:
        self.shape, self.held = shape, held

    def at(self, positions: Table) -> Any:
        refuse(
            "this array is not known: it is an alias or view of one that has changed since",
            "Make it again where it is used",
        )


def constant(values: np.ndarray) -> Any:
    """The whole value of a constant array."""
    trace, held = current(), held_as(values)
    compact = without_repeats(np.asarray(values, dtype_of(values)))
    if _is_uniform(compact):
        return compact.flat[0]
    shape, kind = values.shape + (1,) * len(trace.lanes), kind_held(held)

    def node(part: np.ndarray) -> ir.Node:
        if kind is not BOOL and _is_uniform(part):
            return ir.const(part.flat[0], trace.real)
        if kind >= REAL and part.size > _LARGEST_TABLE:
            where = in_lanes(Table.range(part.shape).broadcast_to(values.shape), shape[part.ndim :])
            return trace.data(part)[ir.table(where, ir.I32)]
        own = np.broadcast_to(part.copy(), values.shape).reshape(shape)
        return ir.table(own, ir.BOOL if kind is BOOL else trace.real)

    return from_nodes(
        map(node, (compact.real, compact.imag) if kind is COMPLEX else [compact]), held
    )


def _is_uniform(values: np.ndarray) -> bool:
    first = values.flat[0]
    if values.flat[-1] != first or not (values == first).all():
        return False
    is_signed_zero = first == 0 and values.dtype.kind == "f"
    return not is_signed_zero or bool((np.signbit(values) == np.signbit(first)).all())
