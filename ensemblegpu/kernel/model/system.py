"""The equations that a stepper integrates."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from ... import ir
from ..vectors import Chain, Vector, longest_unrolled
from .directions import Directions
from .model import Evaluation, Model

# Past this many instructions a call costs little beside the model, and a copy in every stage would
# only add to the time to compile.
_LARGEST_INLINED = 400


def is_inlined(model: Model) -> bool:
    return ir.code_size(model.function.body) <= _LARGEST_INLINED


class System:
    """The model's states y, the integrals q that summaries need, and the sensitivities of both.

    With x = (y, q), a stepper's vector is z = (x, dx/dp_1, ..., dx/dp_k).

    Attributes:
        model: f(t, x), the right-hand side or drift.
        states, width, size: The lengths of y, x and z.
        mass_matrix: M of M x' = f, as a `csr_array` that is `width` square, or None.
        pivots: A large matrix is factored with exchanges of rows.
        diffusion: G(t, y), in C order. Its `noise_shape` is `(states,)` or `(states, m)`.
        time_window: Gives the least and greatest time at which the model may be asked just now.
    """

    # Whether its code is also run backward, from a tape of all that passes between steps.
    is_reversed = False

    def __init__(
        self,
        model: Model,
        states: int,
        directions: Directions,
        *,
        mass_matrix: Any = None,
        pivots: bool = False,
        diffusion: Model | None = None,
        noise_shape: tuple[int, ...] = (),
        stratonovich: bool = False,
    ) -> None:
        self.model = model
        self.real = model.real
        self.states = states
        self.width = model.width
        self.size = self.width * (1 + len(directions))
        self.directions = directions
        self.mass_matrix = mass_matrix
        self.pivots = pivots
        self.diffusion = diffusion
        self.noise_shape = noise_shape
        self.stratonovich = stratonovich
        self.time_window: Callable[[], tuple[ir.Node, ir.Node]] | None = None
        self._failed: ir.Variable | None = None
        self._by_reference: dict[tuple[object, ...], ir.Function] = {}

    def rhs(self, t: ir.Node, z: Vector) -> Vector:
        return self.evaluate(self.augmented, t, z)

    @cached_property
    def augmented(self) -> Model:
        """The right-hand side of z."""
        return self.extend(self.model)

    def extend(self, model: Model, *, with_values: bool = True) -> Model:
        """Make `(t, x, rest) -> values` into `(t, z, rest) -> (values, their tangents...)`."""
        if not self.directions:
            return model

        def extended(t: ir.Node, z: Vector, rest: Vector) -> tuple[Vector, ir.Node]:
            x, *tangents = z.split(self.width)
            seeds = [(None, tangent, None) for tangent in tangents]
            (values, failed), pushed = model.push(self.directions, (t, x, rest), seeds)
            return Chain([values] * with_values + pushed, self.real), failed

        return Model.define(model.name, self.real, [self.size, model.width - self.width], extended)

    def fixed(self, x: Vector) -> Vector:
        """A vector that is known to hold no tangent. The adjoint needs to be told so."""
        return x

    def joined(self, blocks: Sequence[Vector]) -> Vector:
        """A vector like z, from one like x and its tangents."""
        return Vector.joined(blocks)

    def call_fixed(self, function: ir.Function, *operands: ir.Node) -> list[ir.Node]:
        """Call a function whose operands hold no tangent."""
        return ir.call(function, *operands)

    def call_linear(
        self, transposed: Callable[[], ir.Function], function: ir.Function, *operands: ir.Node
    ) -> list[ir.Node]:
        """Call one that fills its last array with a linear function of the tangent before it."""
        return ir.call(function, *operands)

    def states_in(self, z: Vector) -> list[Vector]:
        """y, and then its sensitivity in each direction."""
        return [part[: self.states] for part in z.split(self.width)]

    def model_time(self, t: ir.Node) -> ir.Node:
        return t if self.time_window is None else ir.clamp(t, *self.time_window())

    def evaluate(self, model: Model, t: ir.Node, *vectors: Vector) -> Vector:
        """The values of a model at `model_time(t)`. A failure goes to `watching_failures`."""
        values, failed = self.apply(model, self.model_time(t), *vectors)
        if self._failed is not None and failed is not ir.FALSE:
            self._failed.set(self._failed.get() | failed)
        return values

    @contextmanager
    def watching_failures(self) -> Iterator[ir.Variable]:
        """Gives a flag that is raised if the model fails in an `evaluate` within the block."""
        outer, self._failed = self._failed, ir.variable(ir.FALSE)
        try:
            yield self._failed
        finally:
            self._failed = outer

    def apply(self, model: Model, t: ir.Node, *vectors: Vector) -> Evaluation:
        """A model at exactly `t`: a copy of a small one, and a call of a large one."""
        if model.context is not None:
            return self.apply(model.opened, t, *vectors, model.context.get())
        return self._applied(ir.call, model, t, *vectors)

    def apply_fixed(self, model: Model, t: ir.Node, *vectors: Vector) -> Evaluation:
        """The same, for vectors that hold no tangent."""
        context = [model.context.get()] if model.context else []
        return self._applied(self.call_fixed, model.opened, t, *vectors, *context)

    def _applied(
        self, call: Callable[..., list[ir.Node]], model: Model, t: ir.Node, *vectors: Vector
    ) -> Evaluation:
        if is_inlined(model) and model.size <= longest_unrolled():
            return model(t, *vectors)
        operands: list[ir.Node] = []
        for vector in vectors:
            operands.extend([vector.in_memory()] if vector.is_looped else vector)
        out = [ir.array(self.real, model.size)] if model.size > longest_unrolled() else []
        *values, failed = call(self._callable(model, [*operands, *out]), t, *operands, *out)
        found = Vector.viewing(out[0]) if out else Vector.unrolled(values, self.real)
        return Evaluation(found, failed)

    def _callable(self, model: Model, operands: list[ir.Node]) -> ir.Function:
        """The model's function, taking its long vectors by reference, and giving one so too."""
        signature = list(map(ir.signature_of, operands))
        has_out = model.size > longest_unrolled()

        def body(t: ir.Node, *params: ir.Node) -> list[ir.Node]:
            given = params[: len(params) - has_out]
            values, failed = model(
                t, *(Vector.viewing(x) if isinstance(x, ir.Memory) else x for x in given)
            )
            if not has_out:
                return [*values, failed]
            assert isinstance(params[-1], ir.Memory)
            values.store(params[-1])
            return [failed]

        key = (model, *signature)
        if key not in self._by_reference:
            self._by_reference[key] = ir.function(model.name, [self.real, *signature], body)
        return self._by_reference[key]
