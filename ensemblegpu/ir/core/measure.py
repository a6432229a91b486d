"""Estimates of how long IR takes to run and to compile."""

from __future__ import annotations

import math

import numpy as np

from .nodes import Block, Likelihood, Node, walk
from .operations import OPERATIONS
from .ops import LOOPS, Op

# A volatile read stands for a search.
_VOLATILE_COST = 24


def _own_cost(node: Node) -> int:
    if node.op is Op.READ and node.args[0].is_volatile:  # type: ignore[attr-defined]
        return _VOLATILE_COST
    operation = OPERATIONS.get(node.op)
    return 1 if operation is None else operation.cost


def _items(node: Node) -> int:
    """How many it works on."""
    if node.op is Op.CONTRACT:
        return math.prod(np.broadcast_shapes(*(x.shape for x in node.args)))
    if node.op is Op.FOURIER:
        return 2 * node.count * node.shape[0].bit_length()
    return sum(x.count for x in node.args) if node.op in (Op.SCATTER, Op.REDUCE) else node.count


def run_cost(block: Block) -> int:
    """Rough time for one run, in multiply-adds, with every branch taken."""
    total = 0
    for node in block:
        inner = sum(map(run_cost, node.attr.blocks if node.op is Op.CALL else node.blocks))
        total += _own_cost(node) * _items(node) + inner * (node.attr if node.op in LOOPS else 1)
    return total


def without_rare(block: Block) -> Block:
    """A copy with no rare branch, to be measured and never run."""
    kept = []
    for node in block:
        if node.blocks:
            copy = Node(node.op, node.type, node.args, node.attr)
            copy.blocks = tuple(map(without_rare, node.blocks[node.attr is Likelihood.RARE :]))
            kept.append(copy)
        else:
            kept.append(node)
    return kept


def code_size(block: Block) -> int:
    """Rough count of instructions, with elementary functions expanded and callees left out."""
    return sum(cost if (cost := _own_cost(node)) > 20 else 1 for node in walk(block))
