"""Nodes that belong to no block. Equal leaves are one object."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np

from .nodes import BOOL, F32, F64, I64, Memory, Node, Type, active_builder
from .ops import Op
from .tables import Table

_constants: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()
_named: dict[tuple[Any, ...], Node] = {}


def const(value: Any, type: Type) -> Node:
    """The number as a `type`: a float is rounded, an integer wraps around."""
    if type.is_float:
        given = int(value) if isinstance(value, np.integer) else value
        value = float(value)
        if type is not F64:
            with np.errstate(over="ignore"):
                value = float(np.float32(value))
        is_coarse = abs(value) < type.tiny or abs(value) >= 2 / type.eps
        if is_coarse and value != given and (builder := active_builder.get(None)):
            builder.rounded.append(given)
        # 0.0 and -0.0 are equal as keys, and NaN is unequal to itself.
        key: tuple[Any, ...] = (type, value if value == value else None, math.copysign(1, value))
    elif type is BOOL:
        value = bool(value)
        key = (type, value)
    else:
        if value != int(value):
            raise TypeError(f"{value!r} is not an {type.value}")
        lowest = 0 if type.dtype.kind == "u" else -(1 << type.bits - 1)
        value = (int(value) - lowest) % (1 << type.bits) + lowest
        key = (type, value)
    node = _constants.get(key)
    if node is None:
        node = _constants[key] = Node(Op.CONST, type, (), value)
    return node


def table(values: Table | np.ndarray, type: Type) -> Node:
    """An array of constants, or one if it has no axes. They are converted as by `const`."""
    if not isinstance(values, Table):
        values = Table.of(values)
    if not values.shape:
        return const(values.offset if values.strides is not None else values.compact[()], type)
    if values.compact.dtype != type.dtype if values.strides is None else not type.is_integer:
        values = _converted(values, type)
    node = _constants.get(key := (type, values))
    if node is None:
        node = _constants[key] = Node(Op.TABLE, type, (), values)
        node.shape = values.shape
    return node


def _converted(values: Table, type: Type) -> Table:
    given = values.compact
    with np.errstate(over="ignore"):
        held = given.astype(type.dtype)
    if type.is_float and (type is not F64 or given.dtype.kind in "iu"):
        is_coarse = (abs(held) < type.tiny) | (abs(held) >= 2 / type.eps)
        for number in np.unique(given[is_coarse])[[0, -1] if is_coarse.any() else []].tolist():
            const(number, type)  # Which notes the loss.
    return Table.of(np.broadcast_to(held, values.shape))


def table_of(node: Node) -> Table | None:
    """The values of a constant number or array."""
    if node.op is Op.CONST:
        is_whole = node.type.is_integer
        return Table((), None, node.attr, ()) if is_whole else Table.of(node.attr)
    return node.attr if node.op is Op.TABLE else None


def argument(name: str, type: Type) -> Node:
    """A number that is given at launch, the same for all members."""
    return _named.setdefault((Op.ARGUMENT, name, type), Node(Op.ARGUMENT, type, (), name))


def buffer(name: str, type: Type, *, writable: bool = False, volatile: bool = False) -> Memory:
    """A flat device array that is given at launch. No two members write the same item."""
    memory = Memory(Op.BUFFER, type, name, writable=writable)
    memory.is_volatile = volatile
    return cast(Memory, _named.setdefault((Op.BUFFER, name, type, writable), memory))


def texture(name: str, dimensions: int) -> Node:
    """A float32 array of one to three `dimensions` for `sample`, given at launch."""
    memory = Memory(Op.TEXTURE, F32, name, size=dimensions, writable=False)
    return _named.setdefault((Op.TEXTURE, name, dimensions), memory)


def recipe(leaf: Node) -> Any:
    """How to unpickle a leaf as the receiving process's own."""
    if isinstance(leaf, Memory):
        if leaf.op is Op.TEXTURE:
            return texture, (leaf.attr, leaf.size)
        return partial(buffer, writable=leaf.writable), (leaf.attr, leaf.type)
    if leaf.op is Op.MEMBER:
        return _member, ()
    make = {Op.CONST: const, Op.TABLE: table}.get(leaf.op, argument)
    return make, (leaf.attr, leaf.type)


def _member() -> Node:
    return MEMBER


def is_const(node: Node, value: float | None = None) -> bool:
    return node.op is Op.CONST and (value is None or node.attr == value)


TRUE, FALSE = const(True, BOOL), const(False, BOOL)
MEMBER = Node(Op.MEMBER, I64)
