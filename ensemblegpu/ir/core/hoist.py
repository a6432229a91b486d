"""Moves what is constant for a member out of a kernel's loop."""

from __future__ import annotations

from dataclasses import replace

from .nodes import Block, Kernel, Node, walk
from .operations import OPERATIONS, PURE
from .ops import LEAVES

# A hoisted value occupies a register or a stack slot for the whole loop. Past this many, the ones
# that save least are computed where they are used.
_MOST_HOISTED = 48


def hoist_invariants(kernel: Kernel) -> Kernel:
    """A kernel whose `setup` also computes the pure nodes of `step` that depend on it alone.

    The nodes are moved, so the original is no longer valid.
    """
    saving: dict[Node, int] = dict.fromkeys(kernel.setup, 0)
    candidates: list[Node] = []
    used_in_loop: dict[Node, None] = {}
    for node in walk(kernel.step):
        if node.op in PURE and all(arg.op in LEAVES or arg in saving for arg in node.args):
            own = OPERATIONS[node.op].cost if node.op in OPERATIONS else 4
            saving[node] = own + max(saving.get(arg, 0) for arg in node.args)
            candidates.append(node)
        else:
            used_in_loop.update((arg, None) for arg in node.args if saving.get(arg))

    pending = sorted(used_in_loop, key=lambda node: -saving[node])[:_MOST_HOISTED]
    moved: set[Node] = set()
    while pending:
        node = pending.pop()
        if saving.get(node) and node not in moved:
            moved.add(node)
            pending.extend(node.args)

    blocks: list[Block] = [kernel.step, *(b for node in walk(kernel.step) for b in node.blocks)]
    for block in blocks:
        block[:] = [node for node in block if node not in moved]
    return replace(kernel, setup=kernel.setup + [node for node in candidates if node in moved])
