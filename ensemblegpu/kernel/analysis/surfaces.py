"""What a function is on the surface where one of its decisions flips, by algebra alone."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from ... import ir
from ...ir import Node, Op
from ...ir.core.operations import evaluate
from .dependence import Dependence

# The widest `abs(x) < width` that is taken to guard a 0 / 0, and not to be a window of its own.
_WIDEST_GUARD = 1e-3


def is_continuous_at(function: ir.Function, decision: Node) -> bool:
    """Whether both outcomes surely give the same results where the decision flips."""
    if decision.op in ir.ORDERINGS:
        a, b = decision.args
        surfaces = [
            _zero(a) if ir.is_const(b, 0) else {a: b},
            _zero(b) if ir.is_const(a, 0) else {b: a},
        ]
        outcomes = ir.TRUE, ir.FALSE
    elif decision.op is Op.COPYSIGN:
        surfaces = [_zero(decision.args[1])]
        if _Terms(function, surfaces[0]).of(decision.args[0]) == (0,):
            return True
        outcomes = decision.args[0], decision
    else:
        return False
    ends = [arg for node in ir.walk(function.body) if node.op not in ir.PURE for arg in node.args]
    for surface in surfaces:
        if not any(map(ir.is_const, surface)):
            terms = _Terms(function, surface | {decision: outcomes[0]})
            other = _Terms(function, surface | {decision: outcomes[1]}, terms.numbers)
            if all(terms.of(end) == other.of(end) for end in (*ends, *function.results[:-1])):
                return True
    return False


def guards_removable_singularity(function: ir.Function, graph: Dependence, decision: Node) -> bool:
    """Whether it is `abs(x) < tiny` about a 0 / 0, as in x / (exp(x) - 1). That is an equality."""
    if decision.op not in ir.ORDERINGS:
        return False
    size, width = sorted(decision.args, key=ir.is_const)
    if size.op is not Op.ABS or not ir.is_const(width) or not 0 <= width.attr <= _WIDEST_GUARD:
        return False
    terms = _Terms(function, _zero(size.args[0]))
    quotients = (node for node in graph.nodes if node.op is Op.DIV)
    return any(all(terms.of(x) == (0,) for x in node.args) for node in quotients)


def with_signs(function: ir.Function) -> ir.Function:
    """The function with each x / |x| written as the sign of x, which is a decision."""
    if not any(node.op is Op.DIV and _cancelling(node) for node in ir.walk(function.body)):
        return function

    class Signs(ir.Rewriter):
        def node(self, old: Node, args: list[Any]) -> Any:
            if old.op is not Op.DIV or not (found := _cancelling(old)):
                return super().node(old, args)
            x, *factors = found
            top, bottom = map(self._without, old.args, factors)
            return top / bottom * ir.op(Op.COPYSIGN, 1, self.value(x))

        def _without(self, product: Node, factor: Node) -> Node:
            if product is factor:
                return ir.const(1, product.type)
            args = list(map(self.value, product.args))
            at = int(factor not in _factors(product.args[0]))
            args[at] = self._without(product.args[at], factor)
            return ir.op(product.op, *args)

    return ir.function(function.name, function.signature, lambda *at: Signs().inline(function, at))


def _cancelling(quotient: Node) -> tuple[Node, Node, Node] | None:
    """x, and the factors above and below that are x and its size, in either order."""
    for top in _factors(quotient.args[0]):
        for bottom in _factors(quotient.args[1]):
            for x, size in ((top, bottom), (bottom, top)):
                inner = size.args[0] if size.op in (Op.ABS, Op.SQRT) else size
                is_square = inner.op is Op.MUL and inner.args == (x, x)
                if (size.op is Op.ABS and inner is x) or (size.op is Op.SQRT and is_square):
                    return x, top, bottom
    return None


def _factors(product: Node, depth: int = 4) -> Iterator[Node]:
    yield product
    if depth and product.op in (Op.MUL, Op.NEG, Op.DIV):
        for part in product.args[: 1 if product.op is Op.DIV else 2]:
            yield from _factors(part, depth - 1)


def _zero(node: Node) -> dict[Node, Node]:
    """What follows from a node being zero."""
    found = {node: ir.const(0, node.type)}
    rest = [arg for arg in node.args if not ir.is_const(arg)]
    is_multiple = node.op is Op.MUL or (node.op is Op.DIV and ir.is_const(node.args[1]))
    if node.op is Op.NEG or (is_multiple and len(rest) == 1):
        found |= _zero(rest[0])
    elif node.op is Op.SUB and rest:
        found[rest[0]] = node.args[rest[0] is node.args[0]]
    elif node.op is Op.ADD and len(rest) == 1:
        found[rest[0]] = ir.const(-node.args[rest[0] is node.args[0]].attr, node.type)
    return found


class _Terms:
    """Numbers each value, so that those which are equal under some substitutions share a number.

    A constant's term is the tuple of its value. Zero times anything is taken to be zero.
    """

    def __init__(
        self,
        function: ir.Function,
        given: Mapping[Node, Node],
        numbers: dict[Hashable, int] | None = None,
    ) -> None:
        self.numbers = {} if numbers is None else numbers
        self._terms: dict[Node, Hashable] = {}
        nodes = [node for node in ir.walk(function.body) if node.op in ir.PURE]
        # What stands in for a node may come after it, so it is numbered first.
        for node in nodes:
            self._terms[node] = self._term(node)
        self._terms = {node: self.of(other) for node, other in given.items()}
        for node in nodes:
            if node not in given:
                self._terms[node] = self._term(node)

    def of(self, node: Node) -> Hashable:
        return (node.attr,) if node.op is Op.CONST else self._terms.get(node, node)

    def _term(self, node: Node) -> Hashable:
        op, args = node.op, list(map(self.of, node.args))
        if op in ir.OPERATIONS and all(isinstance(x, tuple) for x in args):
            numbers = [arg.type.dtype.type(x[0]) for arg, x in zip(node.args, args, strict=True)]  # type: ignore[index]
            with np.errstate(all="ignore"):
                return (evaluate(op, node.type, numbers).item(),)
        first, last = args[0], args[-1]
        if op is Op.SELECT and (isinstance(first, tuple) or args[1] == last):
            return last if first == (False,) else args[1]
        if op in (Op.MUL, Op.AND) and (0,) in args:
            return (0,)
        if (op in (Op.DIV, Op.POW) and first == (0,)) or (op is Op.SUB and first == last):
            return (0,)
        if op is Op.DIV and first == last:
            return (1,)
        neutral = (1,) if op in (Op.MUL, Op.DIV, Op.AND) else (0,)
        if op in (Op.ADD, Op.SUB, Op.OR, Op.MUL, Op.DIV, Op.AND) and last == neutral:
            return first
        if op in (Op.ADD, Op.OR, Op.MUL, Op.AND) and first == neutral:
            return last
        is_commutative = op in ir.OPERATIONS and ir.OPERATIONS[op].commutative
        key = op, node.type, frozenset(args) if is_commutative else tuple(args)
        return self.numbers.setdefault(key, len(self.numbers))
