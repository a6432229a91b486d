"""Lets local arrays that are never needed at once share memory, which then stays in the cache."""

from __future__ import annotations

from collections import defaultdict

from ..core.nodes import Block, Kernel, Memory, Node, Signature, callees, signature_of, walk
from ..core.ops import Op

# A shorter array may end in registers, and sharing it would only hide that.
_SHORTEST = 25


def share_arrays(kernel: Kernel) -> None:
    """The kernel is changed in place."""
    bodies = [function.body for function in callees(*kernel.blocks)]
    inner = [block for node in walk(*kernel.blocks, *bodies) for block in node.blocks]
    for block in (kernel.step, kernel.finish, *bodies, *inner):
        _share_within(block)


def _share_within(block: Block) -> None:
    own = {x for x in block if isinstance(x, Memory) and x.op is Op.ARRAY and x.size >= _SHORTEST}
    if len(own) < 2:
        return
    # For each statement, the arrays that it uses and the nodes that do.
    uses = [[(x, node) for node in walk([outer]) for x in node.args if x in own] for outer in block]
    last = {array: k for k, found in enumerate(uses) for array, _ in found}
    free: defaultdict[Signature, list[Node]] = defaultdict(list)
    homes: dict[Node, Node] = {}
    for k, found in enumerate(uses):
        for array, node in found:
            if array not in homes:
                spare = free[signature_of(array)]
                homes[array] = spare.pop() if spare else array
            node.args = tuple(homes[array] if x is array else x for x in node.args)
        for array in dict.fromkeys(array for array, _ in found if last[array] == k):
            free[signature_of(array)].append(homes[array])
    block[:] = [node for node in block if homes.get(node, node) is node]
