"""Finds the states whose own equations are linear in them, or proportional to them."""

from __future__ import annotations

from functools import reduce
from operator import or_

from ... import ir
from ...ir import Node, Op


def linear_in_themselves(function: ir.Function, states: int) -> list[bool]:
    """For each state i of a model, whether f_i is c y_i + g, where no state enters c and y_i not g.

    A model with loops or branches is not looked into.
    """
    # As bits, the states that a node depends on, and those that it is not linear in.
    reads: dict[Node, int] = {y: 1 << i for i, y in enumerate(function.params[1 : 1 + states])}
    bends: dict[Node, int] = {}
    for node in function.body:
        if node.op not in ir.PURE:
            return [False] * states
        given = [reads.get(arg, 0) for arg in node.args]
        reads[node] = bends[node] = 0
        for arg, own in zip(node.args, given, strict=True):
            reads[node] |= own
            bends[node] |= bends.get(arg, 0)
        is_scaling = (node.op is Op.MUL and not all(given)) or (node.op is Op.DIV and not given[1])
        is_choice = node.op is Op.SELECT and not given[0]
        if not (is_scaling or is_choice or node.op in (Op.ADD, Op.SUB, Op.NEG)):
            bends[node] = reads[node]
    return [not bends.get(function.results[i], 0) >> i & 1 for i in range(states)]


def can_regrow(function: ir.Function, states: int) -> list[bool]:
    """For each state i, whether f_i is y_i times a rate that may change, as a population's is.

    Such a state never gets to zero, and however small it has been, that decides its future.
    """
    # As bits, the operands that a node depends on, and those whose being zero makes it so.
    reads = {each: 1 << i for i, each in enumerate(function.params)}
    factors = dict(reads)
    for node in function.body:
        given = [-1 if ir.is_const(x, 0) else factors.get(x, 0) for x in node.args]
        is_known = node.op in ir.PURE
        reads[node] = reduce(or_, (reads.get(x, 0) for x in node.args), 0) if is_known else -1
        if node.op is Op.MUL:
            factors[node] = given[0] | given[1]
        elif node.op in (Op.NEG, Op.DIV):
            factors[node] = given[0]
        elif node.op in (Op.ADD, Op.SUB, Op.SELECT):
            factors[node] = given[-2] & given[-1]
    is_linear = linear_in_themselves(function, states)
    return [
        bool(factors.get(f, 0) & 2 << i) and not (is_linear[i] and reads[f] == 2 << i)
        for i, f in enumerate(function.results[:states])
    ]
