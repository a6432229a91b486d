"""Copies a kernel's code, expanding the operations that have no vector instruction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ... import ir
from ...ir import Node
from .ordering import in_order_of_demand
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
        uses = Counter((n.op, n.type) for n in ir.walk(*blocks) if n.op in EXPANSIONS)
        self._called = {
            (op, type): _expansion(op, type)
            for (op, type), count in uses.items()
            if type.is_float and count * ir.OPERATIONS[op].cost > _MOST_INLINED
        }

    def leaf(self, old: Node) -> Node:
        return self.member if old is ir.MEMBER else old

    def node(self, old: Node, args: list[Any]) -> Any:
        if old.op == "call" and ir.MEMBER in old.attr.leaves:
            args = [*args, self.member]
        elif old.op in EXPANSIONS:
            function = self._called.get((old.op, old.type))
            return EXPANSIONS[old.op](*args) if function is None else ir.call(function, *args)[0]
        return super().node(old, args)

    def inline(self, function: ir.Function, operands: Sequence[ir.Operand]) -> list[Node]:
        return super().inline(replace(function, body=in_order_of_demand(function.body)), operands)

    def function(self, old: ir.Function) -> ir.Function:
        if ir.MEMBER in old.leaves and old not in self._functions:
            caller = self.member

            def body(*params: Node) -> list[Node]:
                self.member = params[-1]
                return self.inline(old, params[:-1])

            self._functions[old] = ir.function(old.name, [*old.signature, ir.I64], body)
            self.member = caller
        return super().function(old)


def _expansion(op: str, type: ir.Type) -> ir.Function:
    signature = [type] * ir.OPERATIONS[op].arity
    return ir.function(op, signature, lambda *operands: [EXPANSIONS[op](*operands)])
