"""Dead code elimination."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from .nodes import Block, Memory, Node
from .ops import Op


def remove_dead_code(blocks: Sequence[Block], needed: Iterable[Node]) -> None:
    """Drop, in place, whatever affects neither a buffer nor a `needed` value or array."""
    parent: dict[Node, Node] = {}
    writers: defaultdict[Node, list[Node]] = defaultdict(list)
    pending = list(needed)
    visited: list[Block] = []
    unvisited: list[tuple[Block, Node | None]] = [(block, None) for block in blocks]
    while unvisited:
        block, owner = unvisited.pop()
        visited.append(block)
        block[:] = _take_constant_branches(block)
        for node in block:
            if owner is not None:
                parent[node] = owner
            if node.blocks:
                unvisited.extend((inner, node) for inner in node.blocks)
            elif node.op in (Op.SET, Op.STORE, Op.CALL) or (node.op is Op.CLAIM and node.args):
                for target in _written_by(node):
                    (pending if target.op is Op.BUFFER else writers[target]).append(node)

    live: set[Node] = set()
    while pending:
        node = pending.pop()
        if node not in live:
            live.add(node)
            pending.extend(node.args)
            if node in writers:
                pending.extend(writers[node])
            if node in parent:
                pending.append(parent[node])
    for block in visited:
        block[:] = [node for node in block if node in live]


def _take_constant_branches(block: Block) -> Block:
    flat: Block = []
    for node in block:
        if node.op is Op.IF and node.args[0].op is Op.CONST:
            flat.extend(_take_constant_branches(node.blocks[0 if node.args[0].attr else 1]))
        else:
            flat.append(node)
    return flat


def _written_by(node: Node) -> list[Node]:
    if node.op is not Op.CALL:
        return [node.args[0]]
    return [x for x in (*node.args, *node.attr.leaves) if isinstance(x, Memory) and x.writable]
