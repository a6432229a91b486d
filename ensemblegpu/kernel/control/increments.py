"""Keeps the small increments of fixed steps, which float32 would round away.

Steps add to a small rest, which is folded into the state every few cells. That costs one addition
for each item and step, where Kahan's summation costs three.
"""

from __future__ import annotations

from ... import ir
from ..steppers.stepper import Sum
from ..vectors import Vector, VectorVariable

# The cells between folds, a power of two. A state that decays has the rounding error of what it was
# at the last fold, so they must be few.
FOLD_PERIOD = 8


class RunningSum:
    """A `Sum` in variables. Whoever holds it holds z too, which is that sum rounded."""

    def __init__(self, first: Sum) -> None:
        self._base, self._rest = map(VectorVariable, first)

    @staticmethod
    def of(z: Vector) -> RunningSum:
        return RunningSum(Sum(z.map(ir.without_derivative), z.filled(z.size, ir.const(0, z.type))))

    def get(self) -> Sum:
        return Sum(self._base.get(), self._rest.get())

    def set(self, value: Sum) -> None:
        self._rest.set(value.rest.map(ir.without_derivative))
        self._base.set(value.base.map(ir.without_derivative))

    def set_rest(self, rest: Vector) -> None:
        self._rest.set(rest)

    def folded(self, z: Vector) -> Sum:
        """The same sum with z as its base. A derivative passes through z alone."""
        base, rest = self.get()
        return Sum(z, ((base - z) + rest).map(ir.without_derivative).computed())

    def fold_if_due(self, z: Vector, cell: ir.Node) -> None:
        with ir.when(ir.equal(cell & (FOLD_PERIOD - 1), 0)):
            self.set(self.folded(z))

    def follow(self, stepped: Vector, z: Vector) -> None:
        """A step has reached `stepped`, and an event may have made z of that."""
        rest = self.folded(stepped).rest
        self.set(Sum(z, rest.map(lambda own, a, b: ir.select(ir.equal(a, b), own, 0), stepped, z)))
