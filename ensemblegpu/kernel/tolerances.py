"""The norm in which errors are measured."""

from __future__ import annotations

from functools import reduce

from .. import ir
from ..ir import Op
from .model.system import System
from .vectors import Vector

# Subtracting a float's bits from these gives its reciprocal to about 5%.
_RECIPROCAL_SEED = {ir.F32: 0x7EF311C7, ir.F64: 0x7FDE623822FC16E6}


class Tolerances:
    """Reads the argument `rtol`, and the input `atol`, which has an item for each of x."""

    def __init__(self, system: System) -> None:
        self._system = system
        self.rtol = ir.argument("rtol", system.real)
        self._atol = Vector(system.width, system.real, ir.buffer("atol", system.real).__getitem__)

    def weights(self, z: Vector, other: Vector | None = None) -> list[Vector]:
        """1 / (atol + rtol |z|), to 0.3%, for x and for each sensitivity that `z` holds."""
        size = (
            z.map(abs) if other is None else z.map(lambda a, b: ir.maximum(abs(a), abs(b)), other)
        )
        return [
            part.map(lambda x, atol: _reciprocal(ir.op(Op.FMA, self.rtol, x, atol)), self._atol)
            for part in size.split(self._system.width)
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
