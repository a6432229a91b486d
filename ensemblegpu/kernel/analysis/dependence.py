"""What each node of a function depends on, through values, memory and control flow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from itertools import accumulate
from operator import or_

from ... import ir
from ...ir import Node, Op
from ...ir.core.continuity import ROUNDINGS

PERIODIC = frozenset({Op.SIN, Op.COS, Op.TAN, Op.FMOD})
_TURNING = PERIODIC | {Op.ABS, Op.HYPOT, Op.COSH, Op.GAUGE}


class Dependence:
    """The graph of a function with no calls. It does not tell one item of an array from another.

    Args:
        operands: The parameters that vary along a step.

    Attributes:
        loops: For each node, the loops that enclose it.
        varying: What varies continuously with the operands. The rest is steady but for decisions.
    """

    def __init__(self, function: ir.Function, operands: Sequence[Node]) -> None:
        self.nodes = list(ir.walk(function.body))
        self.sources: defaultdict[Node, list[Node]] = defaultdict(list)
        self.users: defaultdict[Node, list[Node]] = defaultdict(list)
        self.loops: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            self.sources[node] += node.args[:1] if node.op is Op.GAUGE else node.args
            if node.op in ir.WRITES:
                self.sources[node.args[0]].append(node)
            for inner in ir.walk(*node.blocks):
                if inner.op in ir.WRITES:
                    self.sources[inner].append(node)
                if node.op in ir.LOOPS:
                    self.loops[inner].append(node)
        for node, sources in list(self.sources.items()):
            for source in sources:
                self.users[source].append(node)
        self._operands, self.results = operands, set(function.results[:-1])
        self.varying = self.varying_with(operands)

    def varying_with(self, start: Iterable[Node]) -> set[Node]:
        return ir.reachable(start, lambda node: filter(is_continuous, self.users[node]))

    @cached_property
    def reads(self) -> defaultdict[Node, int]:
        """As bits, the operands that each node varies with. Memory may hold any of them."""
        found = defaultdict(int, {node: 1 << i for i, node in enumerate(self._operands)})
        for node in self.nodes:
            if node in self.varying:
                found[node] = -1 if node.op in ir.READS else 0
                for source in self.sources[node]:
                    found[node] |= found[source]
        return found

    def breadth(self, nodes: Iterable[Node]) -> int:
        """In about how many different sets of operands the nodes and their items vary."""
        arrays = sum(1 << i for i, each in enumerate(self._operands) if each.shape)
        widest: dict[int, int] = {}
        for node in nodes:
            reads = reduce(or_, (self.reads[each] for each in (node, *node.args)))
            widest[reads] = max(node.count if reads & arrays else 1, widest.get(reads, 0))
        return sum(widest.values())

    @cached_property
    def turning(self) -> set[Node]:
        """What may rise and fall again while the operands move in a straight line."""
        return self.varying_with(filter(self._turns, self.nodes))

    def _turns(self, node: Node) -> bool:
        if node not in self.varying:
            return False
        moving = [arg for arg in self.sources[node] if arg in self.varying]
        if node.op in (Op.MUL, Op.DIV) and len(moving) == 2:
            return bool(self.reads[moving[0]] & self.reads[moving[1]])
        if node.op is Op.POW:  # An even power turns where its base passes zero.
            return node.args[0] in moving and node.args[0] not in self.scaled
        is_choice = node.op is Op.SELECT or node.op in ir.EXTREMES
        return node.op in _TURNING or (is_choice and len(moving) == 2)

    @cached_property
    def scaled(self) -> set[Node]:
        """The operands and their multiples, clamped or not. No other number is added to those."""

        def multiples(node: Node) -> Iterable[Node]:
            for user in self.users[node]:
                is_scaling = user.op in (Op.MUL, Op.DIV, Op.MAX, Op.SELECT)
                is_scaling |= user.op is Op.GATHER
                if is_scaling and sum(arg in self.varying for arg in user.args) == 1:
                    yield user

        return ir.reachable(self._operands, multiples)


def is_continuous(node: Node) -> bool:
    """Whether it passes on a small change of a float operand."""
    if node.op in ir.WRITES:
        return node.args[0].type.is_float
    return node.type.is_float and node.op not in ROUNDINGS


def leading(params: Sequence[Node], items: int) -> list[Node]:
    """The first parameters, which hold this many items."""
    edges = accumulate((param.count for param in params), initial=0)
    return [param for param, first in zip(params, edges, strict=False) if first < items]
