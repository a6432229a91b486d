"""What a function is on the surface where one of its decisions flips.

Its formula is tried on both sides of the surface, with random numbers for all that does not change
across it. So nothing that is found here depends on the inputs.
"""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import ir
from ...ir import Node, Op
from ...ir.core.operations import evaluate
from .dependence import Dependence
from .items import holds_for_items

# The widest `abs(x) < width` that is taken to guard a 0 / 0, and not to be a window of its own.
_WIDEST_GUARD = 1e-3
_SAMPLES = 48
_ON_ARRAYS: dict[Op, Any] = {Op.SELECT: np.where, Op.MIN: np.minimum, Op.MAX: np.maximum}
# The distances from the surface: a far pair, a near pair, and none.
_OFFSETS = np.array([1e-7, -1e-7, 1e-11, -1e-11, 0])[:, None]
# How far below a decision its surface is solved for, and how far below any node a formula is read.
_DEEPEST_SOLVED, _DEEPEST_READ = 4, 60


def is_continuous_at(graph: Dependence, decision: Node) -> bool:
    """Whether both outcomes surely give the same results where the decision flips."""
    if decision.shape:
        return holds_for_items(graph, decision, is_continuous_at)
    if decision.op in ir.ORDERINGS:
        moving, other = sorted(decision.args, key=lambda x: x not in graph.varying)
    elif decision.op in (Op.COPYSIGN, Op.ATAN2):
        moving, other = decision.args[decision.op is Op.COPYSIGN], ir.const(0, decision.type)
    else:
        return False
    with np.errstate(all="ignore"):
        values = _Values(graph)
        roots = list(values.solve(moving, values.of(other)))
        return bool(roots) and all(values.about(*root).hides(decision) for root in roots)


def guards_removable_singularity(graph: Dependence, decision: Node) -> bool:
    """Whether it is `abs(x) < tiny` about a 0 / 0, as in x / (exp(x) - 1). That is an equality."""
    if decision.op not in ir.ORDERINGS:
        return False
    size, width = sorted(decision.args, key=ir.is_const)
    if size.op is not Op.ABS or not ir.is_const(width) or not 0 <= width.attr <= _WIDEST_GUARD:
        return False
    with np.errstate(all="ignore"):
        values = _Values(graph)
        for root in values.solve(size, np.zeros(_SAMPLES)):
            near = values.about(*root)
            quotients = (x for x in near.moved if x.op is Op.DIV)
            if any(all(map(near.vanishes, each.args)) for each in quotients):
                return True
    return False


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


class _Values:
    """Samples of a function's nodes, of which only those that are `moved` follow their formulas."""

    def __init__(self, graph: Dependence) -> None:
        self._graph, self._random = graph, random.Random(0)
        self._free: dict[Node, np.ndarray] = {}
        self._known: dict[Node, np.ndarray] = {}
        self.moved: set[Node] = set()

    def about(self, node: Node, root: np.ndarray) -> _Values:
        """These, with a node at the `_OFFSETS` from its root."""
        near = _Values(self._graph)
        near._free, near._random = self._free, self._random
        near._known[node] = root + _OFFSETS * (abs(root) + 1)
        near.moved = ir.reachable(
            [node], lambda x: (user for user in self._graph.users[x] if user.op in ir.OPERATIONS)
        )
        return near

    def of(self, node: Node, depth: int = 0) -> np.ndarray:
        if node not in self._known:
            is_read = node in self.moved and depth < _DEEPEST_READ
            # What is made of a free number by its sign or size alone must agree with that.
            is_nan_test = node.op in ir.EQUALITIES and node.args[0] is node.args[1]
            if is_read or is_nan_test or node.op in (Op.ABS, Op.NEG):
                self._known[node] = _evaluated(node, [self.of(x, depth + 1) for x in node.args])
            else:
                return np.full(_SAMPLES, node.attr) if ir.is_const(node) else self._drawn(node)
        return self._known[node]

    def solve(
        self, node: Node, value: np.ndarray, depth: int = 0
    ) -> Iterator[tuple[Node, np.ndarray]]:
        """Each way for the node to pass through the value, as what some node below it then is."""
        moving = [x for x in node.args if x in self._graph.varying]
        is_zero, depth = not value.any(), depth + 1
        if depth > _DEEPEST_SOLVED or not moving:
            yield node, value
        elif node.op in (Op.MUL, Op.DIV) and is_zero:
            for factor in dict.fromkeys(moving):
                yield from self.solve(factor, value, depth)
        elif node.op in (Op.NEG, Op.ABS):
            for sign in (-1, 1) if node.op is Op.ABS and not is_zero else (-1,):
                yield from self.solve(moving[0], sign * value, depth)
        elif (
            node.op in (Op.ADD, Op.SUB)
            and depth < _DEEPEST_SOLVED
            and (len(moving) == 1 or is_zero)
        ):
            is_first = node.args[0] is moving[0]
            other = self.of(node.args[is_first])
            found = value - other if node.op is Op.ADD else other + (value if is_first else -value)
            yield from self.solve(moving[0], found, depth)
        else:
            yield node, value

    def hides(self, decision: Node) -> bool:
        """Whether the decision flips here, and its jump reaches no result."""
        first = self.of(decision)
        if not self._jumps(decision):
            # The sign of a number that vanishes with it flips with no jump.
            return decision.op is Op.COPYSIGN and bool((first[0] * first[1] < 0).any())
        pending, seen = [decision], set()
        while pending:
            if (node := pending.pop()) in self._graph.results:
                return False
            for user in (each for each in self._graph.users[node] if each not in seen):
                seen.add(user)
                if user.op not in ir.OPERATIONS:
                    return False
                if self._jumps(user):
                    pending.append(user)
        return True

    def vanishes(self, node: Node) -> bool:
        found = abs(self.of(node))
        return node in self.moved and bool(np.median(found[2] / found[0]) < 0.01)

    def _jumps(self, node: Node) -> bool:
        found = self.of(node).astype(float)
        far, near = abs(found[0] - found[1]), abs(found[2] - found[3])
        is_wide = (near > 0.5 * far) & (near > 1e-12 * abs(found[2]))
        return bool((is_wide | (np.isfinite(found[2]) != np.isfinite(found[3]))).any())

    def _drawn(self, node: Node) -> np.ndarray:
        if node not in self._free:
            uniform = np.array([self._random.uniform(-1, 1) for _ in range(_SAMPLES)])
            number = np.copysign(10 ** (6 * abs(uniform) - 3), uniform)
            self._free[node] = (
                uniform > 0 if node.type is ir.BOOL else number.astype(_wide(node.type))
            )
        return self._free[node]


def _wide(type: ir.Type) -> Any:
    return float if type.is_float else type.dtype


def _evaluated(node: Node, operands: list[np.ndarray]) -> np.ndarray:
    formula = _ON_ARRAYS.get(node.op, ir.OPERATIONS[node.op].evaluate)
    if node.op in _ON_ARRAYS or isinstance(formula, np.ufunc):
        return np.asarray(formula(*operands))
    result = ir.F64 if node.type.is_float else node.type
    points = np.broadcast(*operands)
    return np.array([evaluate(node.op, result, x) for x in points]).reshape(points.shape)
