"""Looks through `min`, `max` and `clip` to what they clamp.

A clamped value stays at its bound and never crosses it, so it shows neither a root nor a slope.
"""

from __future__ import annotations

import math
from typing import Any

from ... import ir
from ...ir import Node, Op
from .decisions import is_corner
from .dependence import Dependence

_COMPARISONS = ir.ORDERINGS | ir.EQUALITIES
# How many choices within each other are looked through. A `clip` is two.
_DEEPEST = 4


def comparing_unclamped(function: ir.Function) -> ir.Function:
    """The function with its tests of clamped values written as comparisons that can be located.

    An equality, which can then last, becomes two comparisons. A choice that is compared with its
    own arm, as in `max(x, 0) > 0`, becomes a choice between comparisons.
    """
    tests = [
        x
        for x in ir.walk(function.body)
        if x.op in _COMPARISONS and x.args[0].type.is_float and x.args[0] is not x.args[1]
    ]
    clamped = clamped_nodes(function) if any(x.op in ir.EQUALITIES for x in tests) else set()

    def applies(test: Node) -> bool:
        a, b = test.args
        if any(ir.is_const(x) and not math.isfinite(x.attr) for x in (a, b)):
            return False
        lasts = test.op in ir.EQUALITIES and not clamped.isdisjoint(test.args)
        return lasts or _may_be(a, b) or _may_be(b, a)

    if not (chosen := set(filter(applies, tests))):
        return function

    class Comparer(ir.Rewriter):
        def node(self, old: Node, args: list[Any]) -> Any:
            if old not in chosen:
                return super().node(old, args)
            if old.op in ir.ORDERINGS:
                return self._compare(old.op, *old.args)
            is_equal = self._compare(Op.LE, *old.args) & self._compare(Op.LE, *old.args[::-1])
            return is_equal if old.op is Op.EQ else ~is_equal

        def _compare(self, op: Op, *pair: Node) -> Node:
            a, b = map(self.value, pair)
            if pair[0] is pair[1]:
                return ir.FALSE if op is Op.LT else ir.equal(a, a)
            for side, choice in enumerate(pair):
                if _may_be(choice, other := pair[1 - side]):
                    arms = ((other, x) if side else (x, other) for x in choice.args[-2:])
                    return ir.select(self._test(choice), *(self._compare(op, *x) for x in arms))
            return ir.op(op, a, b)

        def _test(self, choice: Node) -> Node:
            first, second, *_ = map(self.value, choice.args)
            if choice.op is Op.SELECT:
                return first
            return first < second if choice.op is Op.MIN else second < first

    return ir.function(function.name, function.signature, lambda *x: Comparer().inline(function, x))


def clamped_nodes(function: ir.Function) -> set[Node]:
    """What varies with a clamped value, in a function that has no calls."""
    if not any(map(_is_extreme, ir.walk(function.body))):
        return set()
    graph = Dependence(function, function.params)
    return graph.varying_with(x for x in graph.varying if _clamped_in(graph, x) is not None)


def unclamped(function: ir.Function) -> ir.Function:
    """A function of one value, with the clamps at its top taken off: x for `max(x, 0)`."""
    flat = ir.without_calls(function)
    graph, (value, failed) = Dependence(flat, flat.params), flat.results
    while (inner := _clamped_in(graph, value)) is not None:
        value = inner
    if value is flat.results[0]:
        return function

    def body(*params: Node) -> list[Node]:
        copier = ir.Rewriter()
        copier.inline(flat, params)
        return [copier.value(value), copier.value(failed)]

    return ir.function(function.name, function.signature, body)


def _is_extreme(node: Node) -> bool:
    return node.op in ir.EXTREMES or is_corner(node)


def _clamped_in(graph: Dependence, node: Node) -> Node | None:
    """The operand that it holds to a steady bound, if it does."""
    moving = [x for x in node.args[-2:] if x in graph.varying] if _is_extreme(node) else []
    return moving[0] if len(moving) == 1 else None


def _may_be(choice: Node, value: Node, depth: int = _DEEPEST) -> bool:
    """Whether it is a choice that has this value among its arms."""
    if not depth or not (choice.op is Op.SELECT or choice.op in ir.EXTREMES):
        return False
    return any(x is value or _may_be(x, value, depth - 1) for x in choice.args[-2:])
