"""Reorders long functions so that few values are live at a time.

Array code such as `a * (y[1:] - y[:-1])` arrives one operation at a time for all items, which would
send every intermediate through the stack. Here each result is computed when it is first needed.
"""

from __future__ import annotations

from collections.abc import Iterable

from ... import ir
from ...ir import Node

# Shorter functions keep their order, in which independent work is already side by side.
_FEWEST_STORES = 16


def in_order_of_demand(body: ir.Block) -> ir.Block:
    written = {node.args[0] for node in body if node.op == "store"}
    if sum(node.op == "store" for node in body) < _FEWEST_STORES:
        return body
    ordered: ir.Block = []
    waiting: dict[Node, None] = {}

    def place(nodes: Iterable[Node]) -> None:
        pending = [*nodes][::-1]
        while pending:
            node = pending[-1]
            needed = [arg for arg in node.args if arg in waiting] if node in waiting else []
            if needed:
                pending += reversed(needed)
            elif pending.pop() in waiting:
                del waiting[node]
                ordered.append(node)

    for node in body:
        if node.op in ir.PURE or (node.op == "load" and node.args[0] not in written):
            waiting[node] = None
        else:
            # A nested block or a callee may use any value, or change any array.
            place(list(waiting) if node.blocks or node.op == "call" else node.args)
            ordered.append(node)
    place(list(waiting))
    return ordered
