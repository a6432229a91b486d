"""A function of the user's, or one derived from it, as the kernel sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

from ... import ir
from ...ir.autodiff.forward import jvp, sparsity
from ..analysis.switches import find_switches
from ..vectors import Vector
from .context import Context, Uncaptured, capturing
from .directions import Directions, along

Operand: TypeAlias = "ir.Node | Vector"
# The tangent of an operand. None stands for zero, as a whole or as an item.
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
        function: `(t, *items, *context) -> (*values, failed)`.
        size: How many values it gives.
        smooth: For analyses, the model without the copy that it may hold for use beyond a switch.
    """

    def __init__(self, function: ir.Function, context: Context | None = None) -> None:
        self.function = function
        self.context = context
        self.smooth = self
        self.size = len(function.results) - 1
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
            def flat(t: ir.Node, *items: ir.Node) -> list[ir.Node]:
                edges = pairwise(accumulate(sizes, initial=0))
                captured = {context: Vector.unrolled(items[sum(sizes) :], real)} if context else {}
                with capturing(captured):
                    values, failed = body(t, *(Vector.unrolled(items[a:b], real) for a, b in edges))
                    return [*values, failed]

            count = 1 + sum(sizes) + (context.size if context else 0)
            return Model(ir.function(name, [real] * count, flat), context)

        try:
            return defined(None)
        except Uncaptured as needed:
            return defined(needed.context)

    def mapped(self, change: Callable[[Vector], Iterable[ir.Node]]) -> Model:
        """The model whose values are `change(values)`."""

        def body(*operands: ir.Node) -> list[ir.Node]:
            values, failed = self.opened(*operands)
            return [*change(values), failed]

        return Model(ir.function(self.name, self.function.signature, body), self.context)

    @cached_property
    def opened(self) -> Model:
        """The model that takes its context as a last operand."""
        return self if self.context is None else Model(self.function)

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def width(self) -> int:
        """How many items it takes after the time."""
        return len(self.function.params) - 1 - (self.context.size if self.context else 0)

    def __call__(self, *operands: Operand) -> Evaluation:
        """Emit a copy of its code here."""
        return self.evaluation(ir.inline(self.function, *self._items(operands)))

    def evaluation(self, results: Sequence[ir.Node]) -> Evaluation:
        """Name the results of a copy or a call of `function`."""
        return Evaluation(Vector.unrolled(results[:-1], self.real), results[-1])

    def along(
        self, operands: Sequence[Operand], rates: Sequence[Tangent]
    ) -> tuple[Evaluation, Vector]:
        """Its evaluation, and how fast the values change while the operands change at `rates`."""
        results, changes = along(
            self.function, self._items(operands), self._tangent_items(rates, operands)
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
        results, pushed = directions.push(self.function, self._items(operands), seeds)
        return self.evaluation(results), [self.evaluation(each).values for each in pushed]

    def columns(
        self, operands: Sequence[Operand], tangents: Iterable[Sequence[Tangent]]
    ) -> list[list[ir.Node | None]]:
        """The Jacobian's product with each tangent, with None for the zeros of its structure."""
        seeds = [self._tangent_items(each, operands) for each in tangents]
        return [column[:-1] for column in jvp(self.function, self._items(operands), seeds)[1]]

    @property
    def can_fail(self) -> bool:
        return self.function.results[-1] is not ir.FALSE

    @property
    def formulas(self) -> Sequence[ir.Node]:
        """The nodes of `function` that give its values."""
        return self.function.results[:-1]

    @cached_property
    def sparsity(self) -> list[list[int]]:
        """For each value, the items after the time in which it has a slope, in rising order."""
        return [sorted(i - 1 for i in used if 0 < i <= self.width) for used in self.operands_used]

    @property
    def has_slope_in_time(self) -> bool:
        return any(0 in used for used in self.operands_used)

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
    def operands_used(self) -> list[frozenset[int]]:
        """For each value, the operands in which it has a slope. The time is number 0."""
        return sparsity(self.function)[:-1]

    def _items(self, operands: Sequence[Operand]) -> list[ir.Node]:
        everything = [*operands, self.context.get()] if self.context else operands
        return [x for each in everything for x in (each if isinstance(each, Vector) else [each])]

    def _tangent_items(
        self, tangents: Sequence[Tangent], operands: Sequence[Operand]
    ) -> list[ir.Operand | None]:
        items: list[ir.Operand | None] = []
        for tangent, operand in zip(tangents, operands, strict=True):
            if tangent is None:
                items += [None] * (operand.size if isinstance(operand, Vector) else 1)
            else:
                items += [tangent] if isinstance(tangent, ir.Node) else tangent
        return items + [None] * (self.context.size if self.context else 0)
