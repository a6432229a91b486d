"""A function's linearised graph, whose paths multiply and add up to its Jacobian.

A vertex is an item of an operand, of a result, or of a value at which much comes together, such as
a sum. Between those, forward mode runs with a direction for each vertex that a value reads. So each
reaction of a network is differentiated only in its own species, however many of them there are.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core import structure
from ..core.leaves import const, table_of
from ..core.nodes import Function, Node, reachable
from ..core.operations import OPERATIONS
from ..core.ops import CONSTANTS, Op
from ..core.rewrite import Rewriter
from ..core.tables import Shape, Table
from .activity import Flow, differentiable_operands, flow_of, plus, shares_of_extreme
from .colouring import by_colours
from .forward import Forward

# The number of a vertex, or one for each item of an array.
Vertices: TypeAlias = "int | Table"

# A value that reads more vertices than this becomes one. So does a value whose users would make
# more copies of its slopes than the second number.
_MOST_READ, _MOST_COPIES = 6, 24
# An operation with more edges than so many full Jacobians, and a few more, is better coloured.
_MOST_JACOBIANS, _FEW_EDGES = 8, 100_000
# A constant is taken out of a model's value only if a product of so many like it is in range.
_MOST_FACTORS = 8


class Graph(NamedTuple):
    """Along edge e, the slope of `heads[e]` in `tails[e]` is `coefficients[e]` times a factor.

    Attributes:
        inputs, outputs: Their vertices.
        factors: For each edge, which item of the `weights` that is, counted through them all.
        weights: Numbers and arrays. The first is 1.
        may_be_infinite: Whether a weight can be so where the results are finite.
    """

    size: int
    inputs: range
    outputs: range
    heads: np.ndarray
    tails: np.ndarray
    coefficients: np.ndarray
    factors: np.ndarray
    weights: list[Node]
    may_be_infinite: bool


def linearise(function: Function, operands: Sequence[Node], inputs: range, outputs: int) -> Graph:
    """Emit the weights for the slopes of the first `outputs` items of the results.

    Args:
        inputs: The items of the operands in which the slopes are taken.
    """
    return _Lineariser(flow_of(function), inputs, outputs).graph(operands)


class _Lineariser(Forward):
    """Its directions are `Vertices`."""

    def __init__(self, flow: Flow, inputs: range, outputs: int) -> None:
        super().__init__(flow, {}, 0, None, limits=False)
        self._inputs, self._outputs, self._size = inputs, outputs, 0
        self._real = flow.function.results[0].type
        self._one = const(1, self._real)
        self._places, self._items = {self._one: 0}, 1
        self._values: set[Node] = set()
        self._edges: list[tuple[np.ndarray, ...]] = []
        self._single_edges: list[tuple[int, int, float, int]] = []

    def graph(self, operands: Sequence[Node]) -> Graph:
        function, inputs = self._flow.function, self._inputs
        moved = []
        for param in function.params:
            first, vertices = self._size, self._new_vertices(param.shape)
            if first < inputs.stop and inputs.start < self._size:
                self.tangents[param] = {vertices: self._one}
                moved.append(param)
        firsts = accumulate((result.count for result in function.results), initial=0)
        results = [x for x, k in zip(function.results, firsts, strict=False) if k < self._outputs]
        active = self._flow.downstream(moved)
        self._reached = active & reachable(results, self._sources)
        self._users = Counter(x for node in self._reached for x in self._sources(node))
        self._colour([x for x in function.body if x in self._reached and self._hides(x)], operands)
        Rewriter.inline(self, function, operands)
        first = self._size
        for result in results:
            self._connect(self._new_vertices(result.shape), result)
        single = np.array(self._single_edges).reshape(-1, 4).T
        heads, tails, coefficients, factors = map(
            np.concatenate, zip(single, *self._edges, strict=True)
        )
        return Graph(
            self._size,
            inputs,
            range(first, first + self._outputs),
            heads.astype(int),
            tails.astype(int),
            coefficients,
            factors.astype(int),
            list(self._places),
            bool(self._flow.steep or self._flow.unbounded),
        )

    def _sources(self, node: Node) -> list[Node]:
        return [] if self._hides(node) else [node.args[i] for i in differentiable_operands(node)]

    def _hides(self, node: Node) -> bool:
        """Whether the graph stops here, as it does at what comes out of a loop."""
        if node.op in OPERATIONS or node.op is Op.PARAM:
            return False
        if node.op is Op.GATHER:
            return node.args[1].op not in CONSTANTS
        if node.op is Op.CONTRACT:
            edges = math.prod(np.broadcast_shapes(*(x.shape for x in node.args)))
        else:
            edges = sum(x.count for x in node.args)
        most = _MOST_JACOBIANS * len(self._inputs) * self._outputs + _FEW_EDGES
        return node.op not in (Op.SCATTER, Op.REDUCE, Op.CONTRACT) or edges > most

    def _colour(self, nodes: list[Node], operands: Sequence[Node]) -> None:
        """Give these nodes edges straight from the inputs."""
        if not nodes:
            return
        first, whole = self._size, self._flow.function
        for node in nodes:
            self.tangents[node] = {self._new_vertices(node.shape): self._one}
        part = Function(whole.name, whole.params, whole.body, tuple(nodes))
        if found := by_colours(part, operands, self._inputs):
            rows, columns, slopes = found
            self._add(Table.of(first + rows), Table.of(columns), slopes)

    def node(self, old: Node, args: list[Any]) -> Any:
        new = self.new[old] = Rewriter.node(self, old, args)
        if old.op is Op.MUL:
            self._values.add(new)
        if old in self._reached and old not in self.tangents:
            slopes = self.tangents[old] = self._slopes(old, new, args)
            copies = (len(slopes) - 1) * self._users[old]
            if len(slopes) > _MOST_READ or copies > _MOST_COPIES:
                self._vertices_of(old)
        return new

    def _slopes(self, old: Node, new: Node, args: list[Node]) -> dict[Any, Node]:
        if old.op in OPERATIONS:
            for operand in self._sources(old):
                if len(self._of(operand)) > 1 and old.count > 2 * operand.count:
                    self._vertices_of(operand)
            return self._chain_rule(old, new, args)
        if old.op is Op.GATHER:
            return self._gathered(old)
        heads, first = self._new_vertices(old.shape), self._size - old.count
        for i in differentiable_operands(old):
            operand = old.args[i]
            if old.op is Op.SCATTER:
                self._connect(old.attr.tables[i].shifted(first), operand)
            elif old.op is Op.REDUCE and old.attr is Op.ADD:
                self._connect(_table(heads).broadcast_to(operand.shape), operand)
            elif self._of(operand):
                is_product = old.op is Op.CONTRACT
                weight = args[1 - i] if is_product else shares_of_extreme(old, args[0], new)
                full = np.broadcast_shapes(*(x.shape for x in old.args))
                self._add(_table(heads).broadcast_to(full), self._vertices_of(operand), weight)
        return {heads: self._one}

    def _gathered(self, old: Node) -> dict[Any, Node]:
        source, index, found = old.args[0], table_of(old.args[1]), dict[Any, Node]()
        assert index is not None
        if len(self._of(source)) > 1 and old.count > 2 * source.count:
            self._vertices_of(source)
        slopes: dict[Any, Node] = self._of(source)
        for tails, slope in slopes.items():
            if isinstance(tails, Table):
                tails = tails.broadcast_to(source.shape).take(index)
                tails = tails if tails.shape else tails.offset
            if slope.shape:
                slope = structure.gather(structure.broadcast_to(slope, source.shape), index)
            found[tails] = plus(found[tails], slope) if tails in found else slope
        return found

    def _new_vertices(self, shape: Shape) -> Any:
        first, self._size = self._size, self._size + math.prod(shape)
        return Table.range(shape, first) if shape else first

    def _vertices_of(self, old: Node) -> Vertices:
        """Those of its items, which its later users then read."""
        if list(self._of(old).values()) != [self._one]:
            self._connect(heads := self._new_vertices(old.shape), old)
            self.tangents[old] = {heads: self._one}
        return next(iter(self.tangents[old]))

    def _connect(self, heads: Vertices, old: Node) -> None:
        for tails, slope in self._of(old).items():
            self._add(heads, tails, slope)

    def _add(self, heads: Vertices, tails: Vertices, weight: Node) -> None:
        """Add edges in the shape of the heads. Constant factors stay on the host."""
        if isinstance(heads, int) or not heads.shape:
            head = heads if isinstance(heads, int) else heads.offset
            tail = tails if isinstance(tails, int) else tails.offset
            coefficient, weight = self._factored(weight)
            if coefficient:
                self._single_edges.append((head, tail, coefficient, self._place(weight)))
            return
        coefficients, weight = self._factored(weight)
        factors = Table.range(weight.shape, self._place(weight)).compact
        is_kept = np.broadcast_to(coefficients != 0, heads.shape)
        columns = heads.compact, _table(tails).compact, coefficients, factors
        self._edges.append(tuple(np.broadcast_to(x, heads.shape)[is_kept] for x in columns))

    def _factored(self, weight: Node) -> tuple[Any, Node]:
        """All its constant factors, and the rest.

        A value of the model keeps a vast or tiny factor, as from a change of units. Without that,
        products of such values could overflow where the model's own do not.
        """
        coefficients, least = 1.0, self._real.tiny ** (1 / _MOST_FACTORS)
        while parts := self._split(weight):
            if weight in self._values:
                sizes = np.abs(parts[0])
                if ((sizes > 1 / least) | ((sizes < least) & (sizes > 0))).any():
                    return coefficients * (sizes > 0), weight
            coefficients, weight = coefficients * parts[0], parts[1]
        return coefficients, weight

    def _split(self, weight: Node) -> tuple[Any, Node] | None:
        """A constant, and what it is multiplied by."""
        if weight.op is Op.NEG:
            return -1.0, weight.args[0]
        known, rest = weight.args if weight.op is Op.MUL else (weight, self._one)
        known, rest = (rest, known) if known.op not in CONSTANTS else (known, rest)
        if known.op not in CONSTANTS or known is self._one:
            return None
        values = known.attr.compact if known.shape else known.attr
        return (values, rest) if np.isfinite(values).all() else None

    def _place(self, weight: Node) -> int:
        if weight not in self._places:
            self._places[weight], self._items = self._items, self._items + weight.count
        return self._places[weight]


def _table(vertices: Vertices) -> Table:
    return vertices if isinstance(vertices, Table) else Table.of(vertices)
