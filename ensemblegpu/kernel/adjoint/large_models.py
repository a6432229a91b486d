"""Keeps a large model out of line, so that its derivative is not compiled for each stage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from ... import ir
from ...ir.autodiff.activity import Linear, Opaque, flow_of
from ..model.model import Evaluation, Model
from ..model.system import System
from ..vectors import Blocks, Chain, Vector
from .probe import PROBE


class OutlinedSystem(System):
    """Calls a model of z out of line if it has more than `largest_inlined` instructions.

    A copy in each stage is faster, since the reverse pass then evaluates the model only once.

    Attributes:
        models: By their `linear` functions.
        solves: Those of tangents, by their meanings.
    """

    is_reversed = True

    def __init__(self, *args: Any, largest_inlined: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._largest_inlined = largest_inlined
        self._large: dict[Model, Outlined] = {}
        self.models: dict[ir.Function, Outlined] = {}
        self.solves: dict[ir.Function, OutlinedSolve] = {}
        self._opaque: dict[ir.Function, Opaque] = {}

    def fixed(self, x: Vector) -> Vector:
        return x.map(ir.without_derivative)

    def joined(self, blocks: Sequence[Vector]) -> Vector:
        """In arrays of their own, only the tangents are taken back by the reverse pass."""
        if len(blocks) == 1 or not all(each.is_looped for each in blocks):
            return super().joined(blocks)
        return Blocks(blocks, self.real).computed()

    def call_fixed(self, function: ir.Function, *operands: ir.Node) -> list[ir.Node]:
        if function not in self._opaque:
            made = ir.function(function.name, function.signature, partial(ir.call, function))
            self._opaque[function] = Opaque(made.name, made.params, made.body, made.results)
        return ir.call(self._opaque[function], *operands)

    def call_linear(
        self, transposed: Callable[[], ir.Function], function: ir.Function, *operands: ir.Node
    ) -> list[ir.Node]:
        solve = self.solves.setdefault(function, OutlinedSolve(function, transposed))
        return ir.call(solve.linear, *operands)

    def extend(self, model: Model, *, with_values: bool = True) -> Model:
        extended = super().extend(model, with_values=with_values)
        function = extended.function
        if ir.code_size(function.body) > self._largest_inlined or function.has_arrays:
            outlined = self._large[extended.opened] = Outlined(
                model.opened, extended.opened, self.width
            )
            self.models[outlined.linear] = outlined
        return extended

    def apply(self, model: Model, t: ir.Node, *vectors: Vector) -> Evaluation:
        if (outlined := self._large.get(model)) is None:
            return super().apply(model, t, *vectors)
        x, tangent = vectors[0].split(self.width)
        arrays = [ir.array(self.real, each.size) for each in outlined.arrays]
        point, values, given, pushed = arrays
        Chain([x, *vectors[1:]], self.real).store(point)
        tangent.store(given)
        (failed,) = ir.call(outlined.linear, t, *arrays)
        parts = [values, pushed] if outlined.has_values else [pushed]
        return Evaluation(self.joined(list(map(Vector.viewing, parts))), failed)


class OutlinedSolve:
    """A linear solve, whose transpose uses the same factors."""

    def __init__(self, function: ir.Function, transposed: Callable[[], ir.Function]) -> None:
        self._function, self._transposed = function, transposed

    @cached_property
    def linear(self) -> Linear:
        return self._standing_for(partial(ir.call, self._function))

    @cached_property
    def values_only(self) -> Linear:
        def body(*operands: Any) -> list[ir.Node]:
            operands[-1][ir.positions(operands[-1].size)] = 0
            return [ir.FALSE]

        return self._standing_for(body)

    def transpose(self, operands: list[ir.Node], in_given: ir.Memory, in_pushed: ir.Memory) -> None:
        found, everywhere = ir.array(in_given.type, in_given.size), ir.positions(in_given.size)
        ir.call(self._transposed(), *operands[:-2], in_pushed, found)
        in_given[everywhere] = in_given[everywhere] + found[everywhere]

    def _standing_for(self, body: Any) -> Linear:
        made = ir.function("solve", self._function.signature, body)
        return Linear(made.name, made.params, made.body, made.results, self._function)


class Outlined:
    """A model of `(t, x, rest)`, over arrays: the operands, the values, and their tangents."""

    def __init__(self, model: Model, extended: Model, width: int) -> None:
        self._model = model
        self._extended = extended
        self.has_values = extended.size > model.size
        sizes = model.width, model.size if self.has_values else 1, width, model.size
        self.arrays = [ir.ArrayOf(model.real, size) for size in sizes]

    @cached_property
    def linear(self) -> Linear:
        def body(t: ir.Node, point: Any, values: Any, given: Any, pushed: Any) -> list[ir.Node]:
            x = Vector.viewing(point)
            results, failed = self._extended(
                t, x[: given.size], Vector.viewing(given), x[given.size :]
            )
            if self.has_values:
                results[: values.size].store(values)
            results[results.size - pushed.size :].store(pushed)
            return [failed]

        return self._over_arrays(body)

    @cached_property
    def values_only(self) -> Linear:
        """Stands in for `linear` in the reverse pass, if nothing there looks at a tangent."""

        def body(t: ir.Node, point: Any, values: Any, given: Any, pushed: Any) -> list[ir.Node]:
            results, failed = self._model(t, Vector.viewing(point))
            if self.has_values:
                results.store(values)
            Vector.filled(pushed.size, ir.const(0, t.type)).store(pushed)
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
        made = ir.function(self._model.name, [self._model.real, *self.arrays], body)
        return Linear(made.name, made.params, made.body, made.results, meaning or made)
