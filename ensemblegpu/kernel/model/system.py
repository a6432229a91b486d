"""The equations that a stepper integrates."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from ... import ir
from ..vectors import LONGEST_UNROLLED, Vector
from .directions import Directions

# Past this many instructions a function is called rather than copied into every stage.
_LARGEST_INLINED = 400


class System:
    """The model's states y, the integrals q that summaries need, and the sensitivities of both.

    With x = (y, q), a stepper's vector is z = (x, dx/dp_1, ..., dx/dp_k). Every function here maps
    `(t, *operands)` to `(*values, failed)`, and reads the inputs as read-only buffers.

    Attributes:
        function: f(t, x), the right-hand side or drift.
        states, width, size: The lengths of y, x and z.
        mass_matrix: M of M x' = f, `width` square, or None.
        diffusion: G(t, y), in C order. Its `noise_shape` is `(states,)` or `(states, m)`.
        time_window: Gives the least and greatest time at which the model may be asked just now.
    """

    def __init__(
        self,
        function: ir.Function,
        states: int,
        directions: Directions,
        *,
        mass_matrix: np.ndarray | None = None,
        diffusion: ir.Function | None = None,
        noise_shape: tuple[int, ...] = (),
        stratonovich: bool = False,
    ) -> None:
        self.function = function
        self.real = function.params[0].type
        self.states = states
        self.width = len(function.params) - 1
        self.size = self.width * (1 + len(directions))
        self.directions = directions
        self.mass_matrix = mass_matrix
        self.diffusion = diffusion
        self.noise_shape = noise_shape
        self.stratonovich = stratonovich
        self.time_window: Callable[[], tuple[ir.Node, ir.Node]] | None = None
        self._failed: ir.Variable | None = None
        self._by_reference: dict[tuple[object, ...], ir.Function] = {}

    def rhs(self, t: ir.Node, z: Vector) -> Vector:
        return self.evaluate(self.augmented, t, z)

    @cached_property
    def augmented(self) -> ir.Function:
        """The right-hand side of z."""
        return self.extend(self.function)

    def extend(self, function: ir.Function) -> ir.Function:
        """Make `(t, *x, *rest) -> values` into `(t, *z, *rest) -> (values, their tangents...)`."""
        if not self.directions:
            return function
        rest = function.signature[1 + self.width :]

        def extended(t: ir.Node, *operands: ir.Node) -> list[ir.Node]:
            x, *tangents = (operands[i : i + self.width] for i in range(0, self.size, self.width))
            results, pushed = self.directions.push(
                function,
                [t, *x, *operands[self.size :]],
                [[None, *tangent, *[None] * len(rest)] for tangent in tangents],
            )
            return [*(value for part in (results, *pushed) for value in part[:-1]), results[-1]]

        return ir.function(function.name, [self.real] * (1 + self.size) + rest, extended)

    def states_in(self, z: Vector) -> list[Vector]:
        """y, and then its sensitivity in each direction."""
        return [part[: self.states] for part in z.split(self.width)]

    def model_time(self, t: ir.Node) -> ir.Node:
        return t if self.time_window is None else ir.clamp(t, *self.time_window())

    def evaluate(self, function: ir.Function, t: ir.Node, *vectors: Vector) -> Vector:
        """The values of a function at `model_time(t)`. A failure goes to `watching_failures`."""
        values, failed = self.apply(function, self.model_time(t), *vectors)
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

    def apply(self, function: ir.Function, t: ir.Node, *vectors: Vector) -> tuple[Vector, ir.Node]:
        """The values of a function at exactly `t`, and whether it failed."""
        count = len(function.results) - 1
        if ir.code_size(function.body) <= _LARGEST_INLINED and count <= LONGEST_UNROLLED:
            *values, failed = ir.inline(function, t, *(x for vector in vectors for x in vector))
            return Vector.of(values), failed
        operands: list[ir.Node] = []
        for vector in vectors:
            operands.extend([vector.in_memory()] if vector.is_looped else vector)
        out = [ir.array(self.real, count)] if count > LONGEST_UNROLLED else []
        *values, failed = ir.call(self._callable(function, [*operands, *out]), t, *operands, *out)
        return Vector.viewing(out[0]) if out else Vector.of(values), failed

    def _callable(self, function: ir.Function, operands: list[ir.Node]) -> ir.Function:
        """The function, taking its long vectors by reference."""
        signature = [
            ir.ArrayOf(x.type, x.size) if isinstance(x, ir.Memory) else x.type for x in operands
        ]
        has_out = len(function.results) - 1 > LONGEST_UNROLLED

        def body(t: ir.Node, *params: ir.Node) -> list[ir.Node]:
            scalars: list[ir.Node] = []
            for param in params[: len(params) - has_out]:
                scalars.extend(Vector.viewing(param) if isinstance(param, ir.Memory) else [param])
            results = ir.inline(function, t, *scalars)
            if not has_out:
                return results
            out = params[-1]
            assert isinstance(out, ir.Memory)
            for i, value in enumerate(results[:-1]):
                out[i] = value
            return results[-1:]

        key = (function, *signature)
        if key not in self._by_reference:
            self._by_reference[key] = ir.function(function.name, [self.real, *signature], body)
        return self._by_reference[key]
