"""Arrays as memory, for reading at computed indices and in loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import ir
from ...ir import Op
from ..values.constants import nodes_in, plain
from ..values.numbering import Numbered, is_long, whole, whole_nodes
from ..values.sources import lanes_of
from ..values.storage import OWNERS, Stored, live
from ..values.symbolic import BOOL, COMPLEX, INT, Kind, Scalar, kind_of, real_node
from ..values.trace import current
from .making import asarray, astype


def memory_of(x: Any) -> ir.Memory:
    """A real array-like, flat in C order. Constants and inputs are not copied."""
    trace, x = current(), live(x)
    if type(x) is Stored and x.kind < COMPLEX and x.example.flags.c_contiguous and not x.offset:
        return ir.buffer(x.buffer, trace.real)
    is_constant, numbers = (True, x) if isinstance(x, np.ndarray) else plain(x)
    if is_constant and np.asarray(numbers).dtype.kind in "biuf":
        return trace.data(np.asarray(numbers))
    if type(x) is Numbered and not trace.lanes:
        memory = ir.array(trace.real, x.size)
        memory[ir.positions(x.shape)] = real_node(whole(x))
        return memory
    return spill([real_node(item) for item in asarray(x).items.flat])


def _whole_buffer(nodes: Sequence[ir.Node]) -> ir.Memory | None:
    if nodes[0].op is not Op.READ:
        return None
    memory = nodes[0].args[0]
    for i, node in enumerate(nodes):
        if node.op is not Op.READ or node.args[0] is not memory or not ir.is_const(node.args[1], i):
            return None
    assert isinstance(memory, ir.Memory)
    return memory


def spill(nodes: Sequence[ir.Node]) -> ir.Memory:
    """Memory that holds these values. It is filled outside any loop that they do not vary in."""
    trace = current()
    builder, key = trace.builder, tuple(nodes)
    open_blocks = [builder.block, *(outer for outer, _ in trace.loops)]
    if key in trace.spills and any(trace.spills[key][1] is block for block in open_blocks):
        return trace.spills[key][0]
    if any(node.shape for node in nodes):
        raise ir.NotANumber("memory cannot hold a value for each lane")
    memory = _whole_buffer(nodes)
    if memory is not None:
        return memory
    block = builder.block
    for outer, body in reversed(trace.loops):
        if not set(ir.walk(body)).isdisjoint(nodes):
            break
        block = outer
    with builder.nested(block):
        memory = ir.array(trace.real, len(nodes))
        for i, node in enumerate(nodes):
            memory[i] = node
    trace.spills[key] = (memory, block)
    return memory


def _has_lanes(array: Any) -> bool:
    return bool(current().lanes) and any(node.shape for node in nodes_in(array))


class _Gathering:
    """An array of the IR, indexed as memory is. Each lane reads its own elements."""

    def __init__(self, node: ir.Node) -> None:
        self._node, self._lanes = node, lanes_of(node)

    def __getitem__(self, position: Any) -> ir.Node:
        if (count := math.prod(self._lanes)) > 1:
            position = position * count + ir.positions(self._lanes)
        return ir.gather(self._node, position)


class Layout:
    """Where the elements of an array are: in memory, or in arrays of the IR."""

    def __init__(self, array: Any) -> None:
        self.offset = 0
        self.memory: Any
        self.imaginary: tuple[Any, int] | None = None
        self.strides = [int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim)]
        is_complex = kind_of(array) is COMPLEX
        if type(array) is Numbered and (known := plain(array))[0]:
            array = known[1]
        is_known = isinstance(array, np.ndarray) and array.dtype.kind in "biu"
        if is_known and current().passes:  # They may be indices, which must stay known.
            array = asarray(array)
        if type(array) in OWNERS and (is_long(array.size) or is_known or _has_lanes(array)):
            self.memory, *imaginary = map(
                _Gathering, whole_nodes(astype(array, max(array.kind, INT)))
            )
            self.imaginary = (imaginary[0], 0) if imaginary else None
        elif type(array) is Stored:
            self.memory = ir.buffer(array.buffer, current().real)
            self.offset, self.strides = array.offset, array.strides
            self.imaginary = (self.memory, 1) if is_complex else None
        elif isinstance(array, np.ndarray) and array.dtype != object:
            self.memory = current().data(array)
            self.strides = [stride * (2 if is_complex else 1) for stride in self.strides]
            self.imaginary = (self.memory, 1) if is_complex else None
        elif is_complex:
            self.memory = memory_of(array.real)
            self.imaginary = (memory_of(array.imag), 0)
        else:
            self.memory = memory_of(array)

    @staticmethod
    def scalar(parts: tuple[ir.Node, ir.Node | None], kind: Kind) -> Scalar:
        """The number whose real and imaginary parts were loaded."""
        return Scalar(ir.unequal(parts[0], 0) if kind is BOOL else parts[0], kind, parts[1])

    def load(self, indices: Sequence[ir.Node | int]) -> tuple[ir.Node, ir.Node | None]:
        """The real and imaginary parts of the element at these indices, which are in range."""
        position: Any = self.offset
        for index, stride in zip(indices, self.strides, strict=True):
            position = position + index * stride
        if self.imaginary is None:
            return self.memory[position], None
        memory, shift = self.imaginary
        return self.memory[position], memory[position + shift]
