"""The norm in which errors are measured."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from .. import ir
from ..ir import Op
from .model.system import System
from .vectors import Vector

# Subtracting a float's bits from these gives its reciprocal to about 5%.
_RECIPROCAL_SEED = {ir.F32: 0x7EF311C7, ir.F64: 0x7FDE623822FC16E6}


class Tolerances:
    """Reads the argument `rtol`, and the input `atol`, which has an item for each of x.

    If each has an rtol of its own, those are the input `rtols`, and `rtol` is the least.

    Attributes:
        ceilings: The absolute tolerances as they were given, for x and for each sensitivity. That
            of a sensitivity is less if its input is large, since it is a change per unit of that.
        absolute: Gives those that hold now. They are the ceilings unless they follow the scales.
        of_peaks: The same, but not lowered for a state that has all but vanished.
    """

    def __init__(self, system: System, *, has_rtol_by_state: bool = False) -> None:
        self._system, real = system, system.real
        self.rtol = ir.argument("rtol", real)
        self._by_state = None
        if has_rtol_by_state:
            self._by_state = Vector(system.width, real, ir.buffer("rtols", real).__getitem__)
        atol = Vector(system.width, real, ir.buffer("atol", real).__getitem__)
        self.ceilings = [atol]
        for d in range(len(system.directions)):
            per_unit = 1 / ir.maximum(system.directions.size(d, real), 1)
            self.ceilings.append((atol * per_unit).map(lambda x: ir.maximum(x, real.tiny)))
        self.absolute: Callable[[], list[Vector]] = lambda: self.ceilings
        self.of_peaks = self.absolute

    def weights(self, z: Vector, other: Vector | None = None) -> list[Vector]:
        """1 / (atol + rtol |z|), to 0.3%, for x and for each sensitivity that `z` holds."""
        return self.weights_with(self.absolute(), z, other)

    def weights_with(
        self, absolute: Sequence[Vector], z: Vector, other: Vector | None = None
    ) -> list[Vector]:
        size = (
            z.map(abs) if other is None else z.map(lambda a, b: ir.maximum(abs(a), abs(b)), other)
        )
        rtol = self._by_state or Vector.filled(self._system.width, self.rtol)
        return [
            part.map(lambda x, r, atol: _reciprocal(ir.op(Op.FMA, r, x, atol)), rtol, each)
            for part, each in zip(size.split(self._system.width), absolute, strict=False)
        ]

    def squared_norm(self, error: Vector, weights: list[Vector]) -> ir.Node:
        """The mean square, in whichever of x and the sensitivities it is largest; NaN stays NaN."""
        parts = zip(error.split(self._system.width), weights, strict=True)
        sums = [part.map(ir.Node.__mul__, weight).sum_of_squares() for part, weight in parts]
        largest = reduce(lambda a, b: ir.op(Op.FMA, a + b, 0, ir.maximum(a, b)), sums)
        return largest * (1 / self._system.states)


def _reciprocal(x: ir.Node) -> ir.Node:
    """A division would be the slowest part of a small step, and a tolerance needs few digits."""
    guess = ir.bitcast(_RECIPROCAL_SEED[x.type] - ir.bits_of(x), x.type)
    return guess * ir.op(Op.FMA, -x, guess, 2)
