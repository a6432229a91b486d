"""Finds the states that a model is linear in, and those whose rate of growth can change."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from ... import ir
from ...ir import Node, Op
from ..vectors import LONGEST_UNROLLED
from .dependence import Dependence, leading


class _Uses(NamedTuple):
    """As bits, the operands that a value depends on, and those that it is not linear in."""

    reads: int
    bends: int


def linear_in_themselves(function: ir.Function, states: int) -> list[bool]:
    """For each state i, whether f_i is c y_i + g, where no state enters c and y_i not g."""
    operands = leading(function.params[1:], states)
    uses = _uses(function, operands)
    if any(each.shape for each in (*operands, *function.results)):
        return [not any(each.bends for each in uses[:-1])] * states
    return [not uses[i].bends >> i & 1 for i in range(states)]


def can_regrow(function: ir.Function, states: int) -> list[bool]:
    """For each state, whether it is on a feedback loop whose gain may change.

    The loop may first damp it and later amplify it, as with a population that crashes or an
    epidemic in a lockdown. However small the state has been, that then decides its future.
    The states of a large model are taken to be on one loop. One under a root runs out instead.
    """
    operands = leading(function.params[1:], states)
    rooted = _under_roots(function, operands)
    runs_out = (rooted >> i & 1 for i, each in enumerate(operands) for _ in range(each.count))
    return [
        each and not ends for each, ends in zip(_on_loops(function, states), runs_out, strict=False)
    ]


def _under_roots(function: ir.Function, operands: Sequence[Node]) -> int:
    """As bits, the operands of which a power below 1 is taken, as in the outflow of a tank."""
    roots = [
        x.args[0]
        for x in ir.walk(function.body)
        if x.op in (Op.SQRT, Op.CBRT)
        or (x.op is Op.POW and ir.is_const(x.args[1]) and 0 < x.args[1].attr < 1)
    ]
    if not roots:
        return 0
    graph = Dependence(function, operands)
    return reduce(or_, (graph.reads[x] for x in roots if x in graph.scaled), 0)


def _on_loops(function: ir.Function, states: int) -> list[bool]:
    time, *others = function.params
    everyone = (1 << len(leading(others, states))) - 1
    uses = _uses(function, [*others, time])[: len(leading(function.results, states))]
    if states > LONGEST_UNROLLED:
        return [any(each.bends & everyone for each in uses)] * states
    # Warshall's algorithm gives the states that feed each one, directly or not.
    feeding = [each.reads for each in uses]
    for k in range(states):
        feeding = [own | feeding[k] if own >> k & 1 else own for own in feeding]

    def is_on_such_a_loop(i: int) -> bool:
        loop = [j for j in range(states) if feeding[i] >> j & feeding[j] >> i & 1]
        return any(uses[j].bends >> k & 1 for j in loop for k in loop)

    return [is_on_such_a_loop(i) for i in range(states)]


def _uses(function: ir.Function, operands: Sequence[Node]) -> list[_Uses]:
    """Those of each result. With loops or branches, each is taken to bend in every operand."""
    reads = {each: 1 << i for i, each in enumerate(operands)}
    bends: dict[Node, int] = {}
    for node in function.body:
        if node.op not in ir.PURE and node.op not in ir.STRUCTURAL:
            return [_Uses(-1, -1)] * len(function.results)
        given = [reads.get(arg, 0) for arg in node.args]
        reads[node] = bends[node] = 0
        for arg, own in zip(node.args, given, strict=True):
            reads[node] |= own
            bends[node] |= bends.get(arg, 0)
        if not is_linear(node, list(map(bool, given))):
            bends[node] = reads[node]
    return [_Uses(reads.get(each, 0), bends.get(each, 0)) for each in function.results]


def is_linear(node: Node, moves: Sequence[bool]) -> bool:
    """Whether a node is linear in those of its operands that move."""
    match node.op:
        case Op.MUL | Op.CONTRACT:
            return not all(moves)
        case Op.DIV | Op.GATHER:
            return not moves[1]
        case Op.SELECT:
            return not moves[0]
    return node.op in (Op.ADD, Op.SUB, Op.NEG, Op.SCATTER, Op.FOURIER) or node.attr is Op.ADD
