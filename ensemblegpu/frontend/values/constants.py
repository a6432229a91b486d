"""Turning values into plain Python, for code that the front end runs but does not read."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ... import ir
from ...ir import Op
from .frameworks import FrameworkArray
from .numbering import Flags, Numbered, numbering
from .storage import live
from .symbolic import (
    COMPLEX,
    NUMBER_KINDS,
    PYTHON_TYPES,
    Array,
    Choice,
    Masked,
    Maybe,
    Scalar,
    Symbolic,
    Wrapper,
    dtype_of,
)
from .trace import Specialise, current, refuse

_ATOMS = frozenset({*NUMBER_KINDS, str, type(None), type, range})


class _Computed(Exception):
    pass


def _plain(value: Any) -> Any:
    if type(value) in _ATOMS:
        return value
    contents = live(value)
    if type(contents) is Numbered:
        source: Array = contents
        contents = numbering().constants(source.cells, source.held)
        if contents is None:
            raise _Computed
        current().lent[id(contents)] = (contents, source)
    elif isinstance(contents, Array):
        if type(contents) is not Array or not _ATOMS.issuperset(map(type, contents.items.flat)):
            raise _Computed
        source, contents = contents, contents.items.astype(dtype_of(contents))
        current().lent[id(contents)] = (contents, source)
    if isinstance(contents, FrameworkArray):
        return contents.constant(_plain)
    if isinstance(contents, Symbolic | Maybe):
        raise _Computed
    if isinstance(contents, np.ndarray):
        if contents.dtype == object and any(map(_is_replaced, contents.flat)):
            raise _Computed
        # A write by code that is not read would go unseen, so it is made to raise.
        view = contents.view()
        view.flags.writeable = False
        return view
    return _mapped(_plain, contents)


def _is_replaced(item: Any) -> bool:
    """Whether an item of an array of objects is computed, or has been written to."""
    if isinstance(item, np.ndarray | list | dict):
        return live(item) is not item
    return isinstance(item, Symbolic)


def _mapped(function: Any, value: Any) -> Any:
    """A container with `function` applied to its parts: itself, if that changes none."""
    if isinstance(value, list | tuple):
        if _ATOMS.issuperset(map(type, value)):
            return value
        parts = [function(part) for part in value]
        if all(map(operator.is_, parts, value)):
            return value
        return parts if isinstance(value, list) else tuple.__new__(type(value), parts)
    if type(value) is dict:
        return {key: function(part) for key, part in value.items()}
    if type(value) is slice:
        return slice(function(value.start), function(value.stop), function(value.step))
    return value


def plain(value: Any) -> tuple[bool, Any]:
    """Whether nothing in the value is computed, and if so the value as ordinary Python."""
    if lent := current().lent:
        lent.clear()
    try:
        return True, _plain(value)
    except _Computed:
        return False, None


def is_concrete(value: Any) -> bool:
    return plain(value)[0]


def resolved(value: Any) -> Any:
    """The value with every container in it replaced by what holds its contents now."""
    return value if type(value) in _ATOMS else _mapped(resolved, live(value))


def nodes_in(value: Any) -> Iterator[ir.Node]:
    value = live(value)
    parts: Iterable[Any] = ()
    if type(value) is Scalar:
        yield from (value.node,) if value.imag is None else (value.node, value.imag)
    elif isinstance(value, ir.Node):
        yield value
    elif isinstance(value, Array):
        parts = value.ingredients
    elif isinstance(value, np.ndarray) and value.dtype == object:
        parts = value.flat
    elif type(value) is Masked:
        parts = (value.array, value.mask)
    elif type(value) is Flags:
        parts = (value.node,)
    elif isinstance(value, Wrapper):
        parts = (value.contents,)
    elif type(value) is Choice:
        parts = value.options
    elif type(value) is Maybe:
        parts = (value.condition, value.value)
    elif type(value) is slice:
        parts = (value.start, value.stop, value.step)
    elif isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
    for part in parts:
        if type(part) not in _ATOMS:
            yield from nodes_in(part)


def sources(nodes: Iterable[ir.Node], *, counters: bool = False) -> set[tuple[str, int]] | None:
    """The cells of the inputs that the nodes are computed from; None if they need more than that.

    An index of -1 stands for a whole buffer. Where there are lanes, a table is the counter of a
    loop, which is more than that unless `counters` are allowed.
    """
    cells, seen, pending = set(), set(), list(nodes)
    trace = current(None)
    tables = counters or trace is None or not trace.lanes
    while pending:
        node = pending.pop()
        if node in seen or node.op is Op.CONST or (node.op is Op.TABLE and tables):
            continue
        seen.add(node)
        if node.op is Op.READ:
            memory, index = node.args
            cells.add((memory.attr, index.attr if index.op is Op.CONST else -1))
            pending.append(index)
        elif node.op in ir.OPERATIONS or node.op in ir.STRUCTURAL:
            pending.extend(node.args)
        else:
            return None
    return cells


def _known(value: Any) -> Any:
    """The value, where each number in it is a constant or an input read as it is."""
    value = live(value)
    if type(value) is Scalar:
        parts = [_number(node) for node in nodes_in(value)]
        number = complex(*parts) if value.kind is COMPLEX else parts[0]
        return (dtype_of(value).type if value.numpy else PYTHON_TYPES[value.kind])(number)
    if isinstance(value, Array):
        known = [_known(x) for x in value.items.flat]
        return _plain(np.array(known, dtype_of(value)).reshape(value.shape))
    if isinstance(value, Symbolic | Maybe):
        raise _Computed
    return _plain(value) if isinstance(value, np.ndarray) else _mapped(_known, value)


def _number(node: ir.Node) -> Any:
    if node.op is Op.CONST:
        return node.attr
    if node.op is not Op.READ or node.args[1].op is not Op.CONST:
        raise _Computed
    return current().inputs.rely_on((node.args[0].attr, node.args[1].attr))


def specialised(value: Any, purpose: str = "") -> tuple[bool, Any]:
    """As `plain`, but numbers that come from `args` alone are made constants of this kernel."""
    found, result = plain(value)
    if found:
        return True, result
    inputs = current().inputs
    cells = sources(nodes_in(value))
    if cells is None or not inputs.can_fix(cells, purpose):
        return False, None
    try:
        return True, _known(value)
    except _Computed:
        if not cells:
            return False, None
        raise Specialise(cells) from None


def concrete(value: Any, purpose: str = "this value") -> Any:
    found, result = specialised(value, purpose)
    if not found:
        if type(value) is Choice and not value.options:
            refuse(*value.refusal)
        start = f"{purpose} must be known when the model is compiled, but it depends on"
        if sources(nodes_in(value)) is None:
            refuse(
                f"{start} the time or the state",
                "Give it a fixed value, or choose with `if` among a few that are fixed",
            )
        refuse(
            f"{start} an input that is swept or differentiated",
            "Make it a constant, and solve once for each value that it takes",
        )
    return result
