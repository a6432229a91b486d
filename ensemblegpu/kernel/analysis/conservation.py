"""Finds the sums of states that a model conserves by its very form, as it does a total mass."""

from __future__ import annotations

import math
from fractions import Fraction

from ... import ir
from ...ir import Node, Op

# A value as a weighted sum of others, and a law as one of states.
Terms = dict[object, Fraction]
Law = dict[int, float]

# The search is given up after so many operations on terms, which take a few tens of milliseconds.
_MOST_WORK = 20_000


class _TooLarge(Exception):
    pass


def conservation_laws(function: ir.Function, states: int) -> list[Law]:
    """Weights for which the first results sum to zero in exact arithmetic, at any state."""
    if any(result.shape for result in function.results):
        return []
    try:
        return _Search().laws(function, states)
    except _TooLarge:
        return []


class _Search:
    def __init__(self) -> None:
        self._work = 0
        self._known: dict[Node, Terms] = {}

    def laws(self, function: ir.Function, states: int) -> list[Law]:
        """Gaussian elimination, in which each row carries along the states that it is made of."""
        for node in function.body:
            if parts := _parts(node):
                self._known[node] = self._sum([(w, self._terms(x)) for w, x in parts])
        pivots: list[tuple[Node, Terms]] = []
        found = []
        for i, result in enumerate(function.results[:states]):
            row = {**self._terms(result), i: Fraction(1)}
            for pivot, other in pivots:
                if pivot in row:
                    row = self._sum([(Fraction(1), row), (-row[pivot] / other[pivot], other)])
            if nodes := [each for each in row if isinstance(each, Node)]:
                pivots.append((nodes[0], row))
            elif len(row) > 1:
                found.append({j: float(w) for j, w in row.items() if isinstance(j, int)})
        return found

    def _terms(self, node: Node) -> Terms:
        return {} if ir.is_const(node, 0) else self._known.get(node, {node: Fraction(1)})

    def _sum(self, parts: list[tuple[Fraction, Terms]]) -> Terms:
        total: Terms = {}
        for weight, terms in parts:
            self._work += len(terms)
            for term, own in terms.items():
                total[term] = total.get(term, 0) + weight * own
        if self._work > _MOST_WORK:
            raise _TooLarge
        return {term: weight for term, weight in total.items() if weight}


def _parts(node: Node) -> list[tuple[Fraction, Node]]:
    """The node as a weighted sum of its operands, if it is one."""
    one, args = Fraction(1), node.args
    if not node.type.is_float or any(ir.is_const(x) and not math.isfinite(x.attr) for x in args):
        return []
    if node.op in (Op.ADD, Op.SUB):
        return [(one, args[0]), (one if node.op is Op.ADD else -one, args[1])]
    if node.op is Op.NEG:
        return [(-one, args[0])]
    if node.op is Op.DIV and ir.is_const(args[1]) and args[1].attr:
        return [(1 / Fraction(args[1].attr), args[0])]
    if node.op in (Op.MUL, Op.FMA):
        other, factor = sorted(args[:2], key=ir.is_const)
        if ir.is_const(factor):
            return [(Fraction(factor.attr), other), *((one, x) for x in args[2:])]
    return []
