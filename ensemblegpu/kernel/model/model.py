"""A function of the user's, or one derived from it, as the kernel sees it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

from ... import ir
from ...ir.arrays.parameters import narrowed, signature_for
from ...ir.autodiff.activity import flow_of
from ...ir.autodiff.forward import jvp
from ...ir.autodiff.sparsity import sparsity
from ..analysis.switches import find_switches
from ..vectors import Chain, Vector
from .context import Context, Uncaptured, capturing
from .directions import Directions, along, with_zeros

Operand: TypeAlias = "ir.Node | Vector"
# The tangent of an operand. None stands for zero, as a whole or as an item, as do items left out.
Tangent: TypeAlias = "ir.Node | Iterable[ir.Operand | None] | None"


class Evaluation(NamedTuple):
    """A model's values, and whether it failed, as it does where Python would raise."""

    values: Vector
    failed: ir.Node

    @property
    def value(self) -> ir.Node:
        """That of a model which gives one number."""
        return self.values[0]


class Model:
    """Maps the time and one or more vectors to a vector, and may fail.

    It reads the inputs as read-only buffers. One that depends on those alone, as `y0(*args)` does,
    takes no operands.

    Attributes:
        function: `(t, *items, *context) -> (*values, failed)`. Any run of the items or the values
            may be one array.
        size: How many values it gives.
        inside: The model without the copy that it may hold for use beyond a switch.
        smooth: For analyses, that without any sliding too.
    """

    def __init__(self, function: ir.Function, context: Context | None = None) -> None:
        self.function = function
        self.context = context
        self.inside = self.smooth = self
        self.size = sum(result.count for result in function.results) - 1
        self.real = (function.params or function.results)[0].type

    @staticmethod
    def define(
        name: str,
        real: ir.Type,
        sizes: Sequence[int],
        body: Callable[..., tuple[Iterable[ir.Node], ir.Node]],
    ) -> Model:
        """The model `body(t, *vectors) -> (values, failed)`, for vectors of these sizes."""

        def defined(context: Context | None) -> Model:
            def flat(t: ir.Node, *pieces: ir.Node) -> list[ir.Node]:
                items, edges = Vector.unrolled(pieces, real), accumulate(sizes, initial=0)
                with capturing({context: items[sum(sizes) :]} if context else {}):
                    values, failed = body(t, *(items[a:b] for a, b in pairwise(edges)))
                    return [*_pieces(values), failed]

            signature = signature_for(real, [1, *sizes, context.size if context else 0])
            return Model(narrowed(ir.function(name, signature, flat)), context)

        try:
            return defined(None)
        except Uncaptured as needed:
            return defined(needed.context)

    def mapped(self, change: Callable[[Vector], Iterable[ir.Node]]) -> Model:
        """The model whose values are `change(values)`."""

        def body(*operands: ir.Node) -> list[ir.Node]:
            values, failed = self.opened(*operands)
            return [*_pieces(change(values)), failed]

        found = Model(ir.function(self.name, self.function.signature, body), self.context)
        found.inside = found if self.inside is self else self.inside.mapped(change)
        return found

    @cached_property
    def opened(self) -> Model:
        """The model that takes its context as a last operand."""
        return self if self.context is None else Model(self.function)

    @property
    def name(self) -> str:
        return self.function.name

    @cached_property
    def width(self) -> int:
        """How many items it takes after the time."""
        count = sum(param.count for param in self.function.params)
        return count - 1 - (self.context.size if self.context else 0)

    def __call__(self, *operands: Operand) -> Evaluation:
        """Emit a copy of its code here."""
        return self.evaluation(ir.inline(self.function, *self.arguments(operands)))

    def evaluation(self, results: Sequence[ir.Node]) -> Evaluation:
        """Name the results of a copy or a call of `function`."""
        return Evaluation(Vector.unrolled(results[:-1], self.real), results[-1])

    def along(
        self, operands: Sequence[Operand], rates: Sequence[Tangent]
    ) -> tuple[Evaluation, Vector]:
        """Its evaluation, and how fast the values change while the operands change at `rates`."""
        results, changes = along(
            self.function, self.arguments(operands), self._tangent_items(rates, operands)
        )
        return self.evaluation(results), self.evaluation(changes).values

    def push(
        self,
        directions: Directions,
        operands: Sequence[Operand],
        tangents: Iterable[Sequence[Tangent]],
    ) -> tuple[Evaluation, list[Vector]]:
        """Its evaluation, and the values' tangents in each direction, given the operands'."""
        seeds = [self._tangent_items(each, operands) for each in tangents]
        results, pushed = directions.push(self.function, self.arguments(operands), seeds)
        return self.evaluation(results), [self.evaluation(each).values for each in pushed]

    def columns(
        self, operands: Sequence[Operand], tangents: Iterable[Sequence[Tangent]]
    ) -> list[list[ir.Node | None]]:
        """The Jacobian's product with each tangent, by formula. None is a structural zero."""
        seeds = [self._tangent_items(each, operands) for each in tangents]
        return [column[:-1] for column in jvp(self.function, self.arguments(operands), seeds)[1]]

    def gradient(self, *operands: Operand) -> Vector:
        """The slopes of its one value in the items after the time."""
        from ...ir.autodiff.reverse import vjp

        params = self.function.params
        found = vjp(self.function, self.arguments(operands), [1, None])[1]
        return Vector.unrolled(with_zeros(found, params)[1:], self.real)

    @property
    def can_fail(self) -> bool:
        return self.function.results[-1] is not ir.FALSE

    @property
    def formulas(self) -> Sequence[ir.Node]:
        """The nodes of `function` that give its values."""
        return self.function.results[:-1]

    @cached_property
    def sparsity(self) -> list[Sequence[int]]:
        """For each value, the items after the time in which it has a slope, in rising order."""
        return [_between(used, 1, self.width + 1) for used in self.operands_used]

    @property
    def has_slope_in_time(self) -> bool:
        flow = flow_of(self.function)
        return flow.function.params[0] in flow.useful

    @property
    def reads_time(self) -> bool:
        """Whether the time enters at all, as it does in a branch."""
        time, nodes = self.function.params[0], ir.walk(self.function.body)
        return time in self.function.results or any(time in node.args for node in nodes)

    @cached_property
    def next_switch(self) -> ir.Function | None:
        """Finds its switches in time, as `find_switches` says. None if it has none."""
        return find_switches([self.function])

    @cached_property
    def operands_used(self) -> list[Sequence[int]]:
        """For each value, the operands in which it has a slope. The time is number 0."""
        return sparsity(self.function)[:-1]

    def arguments(self, operands: Sequence[Operand]) -> list[Any]:
        """What each parameter is given."""
        everything = [*operands, self.context.get()] if self.context else operands
        parts = [x if isinstance(x, Vector) else Vector.unrolled([x], x.type) for x in everything]
        items, params = Chain(parts, self.real), self.function.params
        if items.size != self._edges[-1]:
            raise TypeError(f"{self.name} takes {self._edges[-1]} numbers, not {items.size}")
        spans = zip(params, pairwise(self._edges), strict=True)
        return [items[a:b].whole() if param.shape else items[a] for param, (a, b) in spans]

    def _tangent_items(self, tangents: Sequence[Tangent], operands: Sequence[Operand]) -> list[Any]:
        """The tangent of each parameter."""
        params, edges, first = self.function.params, self._edges, 0
        shares: list[list[tuple[ir.Node, ir.Table]]] = [[] for _ in params]
        for tangent, operand in zip(tangents, operands, strict=True):
            for start, run in _runs(tangent, first, self.real):
                for k in range(
                    bisect_right(edges, start) - 1, bisect_left(edges, start + run.size)
                ):
                    part = run[max(edges[k] - start, 0) : edges[k + 1] - start]
                    piece = part.whole() if params[k].shape and part.size > 1 else part[0]
                    shares[k].append((piece, ir.Table.range(piece.shape, max(start - edges[k], 0))))
            first += operand.size if isinstance(operand, Vector) else operand.count
        return [
            (ir.scatter_add(own, param.shape) if param.shape else own[0][0]) if own else None
            for param, own in zip(params, shares, strict=True)
        ]

    @cached_property
    def _edges(self) -> list[int]:
        """The number of each parameter's first item."""
        return list(accumulate((param.count for param in self.function.params), initial=0))


def _pieces(values: Iterable[ir.Node]) -> Iterable[ir.Node]:
    return values.pieces() if isinstance(values, Vector) else values


def _runs(tangent: Tangent, first: int, real: ir.Type) -> Iterator[tuple[int, Vector]]:
    """The parts of a tangent that are given, each after the number of its first item."""
    if isinstance(tangent, Vector):
        yield from [(first, tangent)] if tangent.size else []
    elif tangent is not None:
        for i, item in enumerate([tangent] if isinstance(tangent, ir.Node) else tangent, first):
            if item is not None:
                yield i, Vector.unrolled([ir.as_node(item, real)], real)


def _between(numbers: Sequence[int], first: int, stop: int) -> Sequence[int]:
    """Those that are in this range, counted from its start."""
    if isinstance(numbers, range):
        return range(stop - first)
    return [i - first for i in numbers if first <= i < stop]
