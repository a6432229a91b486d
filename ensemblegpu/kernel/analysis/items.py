"""Follows the items of an array through slices, reshapes and joins, as a function of numbers.

`mask[1:]` and `u[1:]` are other nodes than `mask` and `u`, but item by item they are the same
numbers. An analysis of numbers can then tell whether a mask makes anything jump.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ... import ir
from ...ir import Node, Op, Table
from ...ir.arrays.fusion import operand_positions
from .dependence import Dependence

# How often a node's items are followed to other places, and how far down a formula is read.
_MOST_MOVES, _DEEPEST = 16, 40

# Given the graph of a function with one result, and a node of that.
Test = Callable[[Dependence, Node], bool]


class _Frame(NamedTuple):
    """Some items of a node, and for each the item of the first node that it comes from."""

    node: Node
    own: np.ndarray
    first: np.ndarray


def holds_for_items(graph: Dependence, first: Node, test: Test) -> bool:
    """Whether all that is computed from a node's items is computed from values that pass a test."""
    everything = np.arange(first.count)
    pending, moves = [_Frame(first, everything, everything)], 0
    while pending:
        for frame in _exits(graph, pending.pop()):
            with suppress(RecursionError):
                if test(*_as_numbers(graph, first, frame)):
                    continue
            for user in dict.fromkeys(graph.users[frame.node]):
                if user.op not in ir.OPERATIONS or user.shape != frame.node.shape:
                    moved = _moved(frame, user)
                    if moved is None or (moves := moves + 1) > _MOST_MOVES:
                        return False
                    pending += [moved] if moved.own.size else []
            if frame.node in graph.results:
                return False
    return True


def _exits(graph: Dependence, frame: _Frame) -> Iterator[_Frame]:
    """What is computed from it item by item, and is then used in some other way."""

    def alike(node: Node) -> list[Node]:
        return [x for x in graph.users[node] if x.op in ir.OPERATIONS and x.shape == node.shape]

    found = ir.reachable([frame.node], alike)
    for node in (each for each in graph.nodes if each in found):
        if node in graph.results or len(alike(node)) < len(graph.users[node]):
            yield frame._replace(node=node)


def _moved(frame: _Frame, user: Node) -> _Frame | None:
    """Where a user puts the items. None if it mixes them, or that is not known."""
    node = frame.node
    if user.op is Op.SCATTER and user.attr.origins is not None and user.args.count(node) == 1:
        places = user.attr.tables[user.args.index(node)].values.ravel()
        return _Frame(user, places[frame.own], frame.first)
    if user.op in ir.OPERATIONS:
        taken = Table.range(node.shape).broadcast_to(user.shape)
    elif user.op is Op.GATHER and (index := ir.table_of(user.args[1])) is not None:
        taken = index
    else:
        return None
    origins = np.full(node.count, -1)
    origins[frame.own] = frame.first
    origins = origins[taken.values.ravel()]
    return _Frame(user, np.flatnonzero(origins >= 0), origins[origins >= 0])


def _as_numbers(graph: Dependence, first: Node, frame: _Frame) -> tuple[Dependence, Node]:
    """The formula that all the frame's items have, and the first node's place in that."""
    found: dict[tuple[Node, Table | None], Node] = {}
    params: list[Node] = []
    downstream = ir.reachable([first], graph.users.get)
    moving: list[Node] = []

    def item(node: Node, at: Table, depth: int) -> Node:
        key = node, at if node.shape else None
        if key not in found:
            found[key] = node if node.op is Op.CONST else formula(node, at, depth + 1)
        return found[key]

    def formula(node: Node, at: Table, depth: int) -> Node:
        if node.op is Op.GATHER and (index := ir.table_of(node.args[1])) is not None:
            inner = index.take(at) if index.shape else index.broadcast_to(at.shape)
            return item(node.args[0], inner, depth)
        if node.op is Op.SCATTER and node.attr.origins is not None:
            parts, items = (each[at.values] for each in node.attr.origins)
            if parts.min() == parts.max() >= 0:
                return item(node.args[parts[0]], Table.of(items), depth)
        if node.op in ir.OPERATIONS and (depth < _DEEPEST or node in downstream):
            args = (
                item(x, operand_positions(x, node, at) if x.shape else at, depth) for x in node.args
            )
            return ir.active_builder.get().pure(node.op, node.type, tuple(args))
        if (known := ir.table_of(node)) is not None and np.ptp(1.0 * known.take(at).compact) == 0:
            return ir.const(known.take(at).compact.flat[0], node.type)
        params.append(ir.parameter(node.type))
        moving.extend(params[-1:] if node in graph.varying else ())
        return params[-1]

    with ir.Builder().active() as builder:
        own = item(first, Table.of(frame.first), 0)
        result = item(frame.node, Table.of(frame.own), 0)
    function = ir.Function("item", tuple(params), builder.block, (result, ir.FALSE))
    return Dependence(function, moving), own
