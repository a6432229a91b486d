"""Copies a kernel's code, expanding the operations that have no vector instruction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import pairwise, zip_longest
from typing import Any

from ... import ir
from ...ir import Node, Op
from .ordering import in_batches, in_order_of_demand
from .vecmath import EXPANSIONS

# An operation whose expansions would together cost more than this is called instead. Compile time
# then follows the size of the model, and a kernel that large keeps little in registers anyway.
_MOST_INLINED = 4000


class Lowering(ir.Rewriter):
    """
    Attributes:
        member: What `MEMBER` becomes. A function that uses it gets it as a parameter.
    """

    member: Node

    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__()
        blocks = [*kernel.blocks, *(function.body for function in ir.callees(*kernel.blocks))]
        # The body of an innermost loop runs often for its size, so it has an allowance of its own.
        loops = [node for node in ir.walk(*blocks) if node.op is Op.FOR]
        inner = [x for x in loops if not any(n.op in ir.LOOPS for n in ir.walk(*x.blocks))]
        hot = {node for loop in inner for node in ir.walk(*loop.blocks)}
        kinds = {n: (n.op, n.type, n in hot) for n in ir.walk(*blocks) if n.op in EXPANSIONS}
        uses = Counter(kinds.values())
        self._called = {
            node
            for node, kind in kinds.items()
            if node.type.is_float and uses[kind] * ir.OPERATIONS[node.op].cost > _MOST_INLINED
        }
        self._expansion = cache(_expansion)
        self._batches: dict[Node, list[Node]] = {}
        self._results: dict[Node, Node] = {}

    def block(self, nodes: Iterable[Node]) -> None:
        nodes = in_order_of_demand(list(nodes))
        if self._called:
            nodes, batches = in_batches(nodes, self._called.__contains__)
            self._batches.update((batch[0], batch) for batch in batches)
        super().block(nodes)

    def leaf(self, old: Node) -> Node:
        return self.member if old is ir.MEMBER else old

    def node(self, old: Node, args: list[Any]) -> Any:
        if old.op is Op.CALL and ir.MEMBER in old.attr.leaves:
            args = [*args, self.member]
        elif old in self._called:
            if batch := self._batches.pop(old, None):
                operands = [self.value(arg) for node in batch for arg in node.args]
                results = ir.call(self._expansion(old.op, old.type, len(batch)), *operands)
                self._results.update(zip(batch, results, strict=True))
            return self._results.pop(old)
        elif old.op in EXPANSIONS:
            return EXPANSIONS[old.op](*args)
        return super().node(old, args)

    def function(self, old: ir.Function) -> ir.Function:
        if ir.MEMBER in old.leaves and old not in self._functions:
            caller = self.member

            def body(*params: Node) -> list[Node]:
                self.member = params[-1]
                return self.inline(old, params[:-1])

            self._functions[old] = ir.function(old.name, [*old.signature, ir.I64], body)
            self.member = caller
        return super().function(old)


def _expansion(op: Op, type: ir.Type, count: int) -> ir.Function:
    arity = ir.OPERATIONS[op].arity

    def body(*operands: Node) -> list[Node]:
        block, results, edges = ir.active_builder.get().block, [], [0]
        for i in range(count):
            results.append(EXPANSIONS[op](*operands[i * arity : (i + 1) * arity]))
            edges.append(len(block))
        # Each instruction waits for the one before, so those of the expansions take turns.
        turns = zip_longest(*(block[a:b] for a, b in pairwise(edges)))
        block[:] = [node for turn in turns for node in turn if node is not None]
        return results

    return ir.function(str(op), [type] * (arity * count), body)
