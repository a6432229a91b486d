"""What the backward sweep of a loop or branch needs from the forward one, kept in local arrays.

Most loops need little. Arithmetic is done again, and arrays that the loop does not write are read
again, so a matrix product keeps nothing and a layer of a network keeps one number for each neuron.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ..core import builder as build
from ..core.leaves import const
from ..core.nodes import I32, Block, Memory, Node, walk
from ..core.operations import OPERATIONS, PURE
from ..core.ops import WRITES, Op
from ..core.rewrite import Inliner, Rewriter
from .activity import differentiable_operands, partial_inputs

# A tape may hold this many items, and a few more for each item of the arrays that its loop uses. So
# the reverse pass takes memory in proportion to the forward one's, however long the loop.
_BASE_ITEMS = 256
_ITEMS_PER_ARRAY_ITEM = 4
# Dearer operations are kept where there is room, rather than done again.
_CHEAP = 20


def rewriter_over(values: Mapping[Node, Any]) -> Rewriter:
    """A rewriter for nodes whose operands from further out have become `values`."""
    rewriter = Inliner()
    rewriter.new.update(values)
    return rewriter


def accessed(block: Block, *ops: Op) -> list[Node]:
    """The variables and arrays from outside the block that its nodes of these `ops` access."""
    nodes = dict.fromkeys(walk(block))
    found = dict.fromkeys(node.args[0] for node in nodes if node.op in ops)
    return [memory for memory in found if memory not in nodes and memory.op is not Op.BUFFER]


def items(memory: Node) -> int:
    return memory.size if isinstance(memory, Memory) else 1


def most_trips(loop: Node) -> int:
    """An upper bound on the passes of a loop, which is huge where nothing is known."""
    if loop.op is Op.WHILE:
        return 2**31 - 1
    return max(_bounds(loop.args[1])[1] - _bounds(loop.args[0])[0], 1)


def _bounds(integer: Node, depth: int = 6) -> tuple[int, int]:
    """The least and the greatest value that an integer can have."""
    limit = 1 << integer.type.bits - 1
    if integer.op is Op.CONST:
        return integer.attr, integer.attr
    if depth and integer.op in (Op.FOR, Op.ADD, Op.SUB, Op.MIN, Op.MAX):
        (a, b), (c, d) = (_bounds(arg, depth - 1) for arg in integer.args)
        low, high = {
            Op.FOR: (a, d - 1),
            Op.ADD: (a + c, b + d),
            Op.SUB: (a - d, b - c),
            Op.MIN: (min(a, c), min(b, d)),
            Op.MAX: (max(a, c), max(b, d)),
        }[integer.op]
        if -limit <= low and high < limit:
            return low, high
    return -limit, limit - 1


class Tape:
    """The values of one statement that are kept, each in an array with an item for each pass."""

    def __init__(self, statement: Node, active: set[Node], keep_dear: bool) -> None:
        self._statement = statement
        self._loops = dict(_with_enclosing_loops([statement], active, ()))
        self._arrays: dict[Node, Memory] = {}
        self._needed: set[Node] = set()
        changing = {node.args[0] for node in walk([statement]) if node.op in WRITES}
        kept = set()
        pending = [x for node in self._loops if node in active for x in _inputs(node, active)]
        while pending:
            node = pending.pop()
            if node in self._needed or node not in self._loops or node.op is Op.FOR:
                continue
            self._needed.add(node)
            if node.op in PURE:
                keep = keep_dear and node.op in OPERATIONS and OPERATIONS[node.op].cost > _CHEAP
            else:
                source = node.args[0]
                keep = node.op is Op.LOCKSTEP_MIN or source in changing or source in self._loops
            if keep:
                kept.add(node)
            else:
                pending.extend(node.args)
        self._sizes = {
            node: math.prod(map(most_trips, loops))
            for node, loops in self._loops.items()
            if node in kept
        }

    @staticmethod
    def plan(statement: Node, active: set[Node]) -> Tape | None:
        """A tape for the statement, or None if it would be too long or has no known length."""
        if any(node.op in (Op.WHILE, Op.CALL) and node in active for node in walk([statement])):
            return None
        if any(x.shape or x.op in (Op.REDUCE, Op.CONTRACT) for x in walk([statement])):
            return None
        arrays = accessed([statement], Op.LOAD, Op.STORE)
        room = _BASE_ITEMS + _ITEMS_PER_ARRAY_ITEM * sum(map(items, arrays))
        tapes = (Tape(statement, active, keep_dear) for keep_dear in (True, False))
        return next((tape for tape in tapes if sum(tape._sizes.values()) <= room), None)

    def record(self, values: Mapping[Node, Any]) -> None:
        """Emit the statement, writing the tape."""
        self._arrays = {node: build.array(node.type, size) for node, size in self._sizes.items()}
        _Recorder(self, values).block([self._statement])

    def keep(self, old: Node, new: Node, rewriter: Rewriter) -> None:
        if old in self._arrays:
            self._arrays[old][self._position(old, rewriter)] = new

    def recall(self, block: Block, rewriter: Rewriter) -> None:
        """Give the rewriter the values of one of the statement's blocks, in the present pass."""
        for old in block:
            if old in self._arrays:
                rewriter.new[old] = self._arrays[old][self._position(old, rewriter)]
            elif old in self._needed:
                rewriter.block([old])
            elif old.type.bits:
                # No partial that is used depends on it.
                rewriter.new[old] = const(math.nan if old.type.is_float else 0, old.type)

    def _position(self, old: Node, rewriter: Rewriter) -> Node:
        position = const(0, I32)
        for loop in self._loops[old]:
            passes = rewriter.new[loop] - rewriter.value(loop.args[0])
            position = position * most_trips(loop) + build.cast(passes, I32)
        return position


class _Recorder(Inliner):
    def __init__(self, tape: Tape, values: Mapping[Node, Any]) -> None:
        super().__init__()
        self.new.update(values)
        self._tape = tape

    def node(self, old: Node, args: list[Any]) -> Any:
        new = super().node(old, args)
        self._tape.keep(old, new, self)
        return new


def _with_enclosing_loops(
    block: Block, active: set[Node], loops: tuple[Node, ...]
) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    for node in block:
        yield node, loops
        for inner in node.blocks if node in active else ():
            yield from _with_enclosing_loops(inner, active, loops + (node,) * (node.op is Op.FOR))


def _inputs(node: Node, active: set[Node]) -> list[Node]:
    """The values that reversing an active node takes."""
    if node.op in OPERATIONS:
        live = (i for i in differentiable_operands(node) if node.args[i] in active)
        return [value for i in live for value in partial_inputs(node, i)]
    if node.blocks:
        return list(node.args)
    return [node.args[1]] if node.op in (Op.READ, Op.LOAD, Op.STORE, Op.GATHER) else []
