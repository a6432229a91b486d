"""Keeps a large model out of line, so that its derivative is not compiled for each stage."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from ... import ir
from ...ir.activity import Linear, flow_of
from ..model.system import System
from ..vectors import Vector
from .probe import PROBE


class OutlinedSystem(System):
    """Calls a function of z through a `Model` if it has more than `largest_inlined` instructions.

    A copy in each stage is faster, since the reverse pass then evaluates the model only once.

    Attributes:
        models: By their `linear` functions.
    """

    def __init__(self, *args: Any, largest_inlined: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._largest_inlined = largest_inlined
        self._large: dict[ir.Function, Model] = {}
        self.models: dict[ir.Function, Model] = {}

    def extend(self, function: ir.Function) -> ir.Function:
        extended = super().extend(function)
        if ir.code_size(extended.body) > self._largest_inlined:
            model = self._large[extended] = Model(function, extended, self.width)
            self.models[model.linear] = model
        return extended

    def apply(self, function: ir.Function, t: ir.Node, *vectors: Vector) -> tuple[Vector, ir.Node]:
        if (model := self._large.get(function)) is None:
            return super().apply(function, t, *vectors)
        x, tangent = vectors[0].split(self.width)
        arrays = [ir.array(self.real, each.size) for each in model.arrays]
        point, values, given, pushed = arrays
        Vector.joined([x, *vectors[1:]]).store(point)
        tangent.store(given)
        (failed,) = ir.call(model.linear, t, *arrays)
        return Vector.joined([Vector.viewing(values), Vector.viewing(pushed)]), failed


class Model:
    """A function of `(t, *x, *rest)`, over arrays: the operands, the values, their tangents."""

    def __init__(self, function: ir.Function, extended: ir.Function, width: int) -> None:
        self._function = function
        self._extended = extended
        self._real, count = function.params[0].type, len(function.results) - 1
        sizes = len(function.params) - 1, count, width, count
        self.arrays = [ir.ArrayOf(self._real, size) for size in sizes]

    @cached_property
    def linear(self) -> Linear:
        def body(t: ir.Node, point: Any, values: Any, given: Any, pushed: Any) -> list[ir.Node]:
            operands = list(Vector.viewing(point))
            operands[given.size : given.size] = Vector.viewing(given)
            *results, failed = ir.inline(self._extended, t, *operands)
            for i in range(values.size):
                values[i], pushed[i] = results[i], results[values.size + i]
            return [failed]

        return self._over_arrays(body)

    @cached_property
    def values_only(self) -> Linear:
        """Stands in for `linear` in the reverse pass, if nothing there looks at a tangent."""

        def body(t: ir.Node, point: Any, values: Any, given: Any, pushed: Any) -> list[ir.Node]:
            *results, failed = ir.inline(self._function, t, *Vector.viewing(point))
            for i, result in enumerate(results):
                values[i], pushed[i] = result, 0
            return [failed]

        return self._over_arrays(body, self.linear.meaning)

    @cached_property
    def has_guards(self) -> bool:
        """Whether its derivative tests a tangent, as it does where a partial can be infinite."""
        flow = flow_of(self.linear.meaning)
        seeds = [read for read in flow.reads if read.args[0].attr == PROBE]
        tangents = flow.downstream([flow.function.params[-2], *seeds])
        tests = (node for node in ir.walk(flow.function.body) if node.type is ir.BOOL)
        return any(operand in tangents for test in tests for operand in test.args)

    def _over_arrays(self, body: Any, meaning: ir.Function | None = None) -> Linear:
        made = ir.function(self._function.name, [self._real, *self.arrays], body)
        return Linear(made.name, made.params, made.body, made.results, meaning or made)
