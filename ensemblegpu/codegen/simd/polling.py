"""Makes long loops interruptible.

A `poll` node charges its `attr`, in multiply-adds, to the thread's fuel. When that runs out the
thread looks up from its work, and leaves the routine if the run has been cancelled.
"""

from __future__ import annotations

import math

from ... import ir
from ...ir import Node, Op
from .target import BUFFER_ACCESS_COST

# A loop that is known to cost less than this is charged to the loop around it. It delays a
# heartbeat by a few milliseconds at most, and a poll would slow a short pass greatly.
_MOST_UNPOLLED = 1 << 23


def insert_polls(main: ir.Function) -> None:
    poller = _Poller()
    for function in [*ir.callees(main.body), main]:
        poller.visit(function)


class _Poller:
    def __init__(self) -> None:
        self._uncharged: dict[ir.Function, int] = {}
        self._interruptible: set[ir.Function] = set()
        # Bounds on the size of the integers that are made of constants and loop counters.
        self._bounds: dict[Node, float] = {}
        self._polls = 0

    def visit(self, function: ir.Function) -> None:
        before = self._polls
        self._uncharged[function] = self._block(function.body)
        if self._polls > before:
            self._interruptible.add(function)

    def _poll(self, cost: int) -> Node:
        self._polls += 1
        return Node(Op.POLL, ir.VOID, (), cost)

    def _block(self, block: ir.Block) -> int:
        """Add polls, and return the cost that they leave uncharged."""
        cost = 0
        polled: ir.Block = []
        for node in block:
            polled.append(node)
            if node.op is Op.IF:
                cost += sum(map(self._block, node.blocks))
            elif node.blocks:
                cost += self._loop(node)
            elif node.op is Op.CALL:
                cost += self._uncharged[node.attr]
                if node.attr in self._interruptible:
                    polled.append(self._poll(0))  # A cancelled callee's results are unset.
            elif node.op in ir.OPERATIONS:
                cost += ir.OPERATIONS[node.op].cost
                if node.type.is_integer:
                    self._track_bound(node)
            else:
                cost += BUFFER_ACCESS_COST if node.args and node.args[0].op is Op.BUFFER else 1
        block[:] = polled
        return cost

    def _loop(self, node: Node) -> int:
        trips = math.inf
        if node.op is Op.FOR:
            start, stop = map(self._bound, node.args)
            self._bounds[node], trips = max(start, stop), start + stop
            if all(map(_is_tabled, node.args)):  # A row of a sparse matrix: its mean length holds.
                trips = node.attr
        each = 1 + self._block(node.blocks[0])
        if trips * each <= _MOST_UNPOLLED:
            return int(trips * each)
        node.blocks[0].insert(0, self._poll(each))
        return 0

    def _bound(self, node: Node) -> float:
        return abs(node.attr) if node.op is Op.CONST else self._bounds.get(node, math.inf)

    def _track_bound(self, node: Node) -> None:
        if node.op in (Op.ADD, Op.SUB, Op.MIN, Op.MAX, Op.NEG):
            self._bounds[node] = sum(map(self._bound, node.args))
        elif node.op is Op.MUL:
            self._bounds[node] = math.prod(map(self._bound, node.args))


def _is_tabled(node: Node) -> bool:
    return node.op is Op.READ and getattr(node.args[0], "data", None) is not None
