"""Chooses the order of the instructions in a block. On x86, LLVM is told to keep it."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ... import ir
from ...ir import Node, Op

# Shorter blocks keep their order, in which independent work is already side by side.
_FEWEST_STORES = 16
# So many chains of dependent instructions keep the processor busy, and fit its registers.
_BATCH, _LOOK_AHEAD = 4, 64


def in_order_of_demand(body: ir.Block) -> ir.Block:
    """Computes each result when it is first needed, so that few values are live at a time.

    Array code such as `a * (y[1:] - y[:-1])` arrives one operation at a time for all items, which
    would send every intermediate through the stack.
    """
    written = {node.args[0] for node in body if node.op is Op.STORE}
    if sum(node.op is Op.STORE for node in body) < _FEWEST_STORES:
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
        if node.op in ir.PURE or (node.op is Op.LOAD and node.args[0] not in written):
            waiting[node] = None
        else:
            # A nested block or a callee may use any value, or change any array.
            place(list(waiting) if node.blocks or node.op is Op.CALL else node.args)
            ordered.append(node)
    place(list(waiting))
    return ordered


def in_batches(
    nodes: Iterable[Node], is_wanted: Callable[[Node], bool]
) -> tuple[ir.Block, list[list[Node]]]:
    """Brings together wanted nodes of one kind that do not depend on each other.

    A batch has one node or `_BATCH`, and follows the operands of all of them.
    """
    block, batches, i = list(nodes), [], 0
    while i < len(block):
        if is_wanted(leader := block[i]):
            window = block[i + 1 : i + _LOOK_AHEAD]
            batch, blocked = [leader], {leader}
            for node in window:
                is_free = node.op in ir.PURE and blocked.isdisjoint(node.args)
                if is_free and (node.op, node.type) == (leader.op, leader.type):
                    batch += [node] * (len(batch) < _BATCH)
                if not is_free or is_wanted(node):
                    blocked.add(node)
            if len(batch) == _BATCH:
                needed = {arg for node in batch for arg in node.args}
                for node in reversed(window):
                    needed.update(node.args if node in needed else ())
                before = [node for node in window if node in needed]
                after = [node for node in window if node not in needed and node not in batch]
                block[i : i + _LOOK_AHEAD] = [*before, *batch, *after]
                i += len(before) + _BATCH - 1
            batches.append(batch if len(batch) == _BATCH else [leader])
        i += 1
    return block, batches
