"""Explicit Runge-Kutta methods."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from math import comb

from ... import ir
from ..vectors import Vector, weighted_sum
from .stepper import Cell, Interpolant, Point, Step, Stepper


class ExplicitRungeKutta(Stepper):
    """k_i = f(t + c_i h, y + h sum_j a_ij k_j), and the new state is y + h sum_i b_i k_i."""

    def attempt(self, start: Point, h: ir.Node, cell: Cell | None) -> Step:
        assert start.slope is not None
        table = self.method.coefficients
        b = table["b"]
        k = [start.slope]
        for c, a in zip(table["c"][1:], table["a"][1:], strict=True):
            if not self._is_end(c, a):
                k.append(self._stage(start, h, c, a, k))
        # The increment is summed apart, so that only one rounding at the scale of y piles up.
        z = start.z.plus(h, weighted_sum(b, k)).computed()
        slope = self.system.rhs(start.t + h, z)
        if len(k) < len(b):
            k.append(slope)
        error = weighted_sum(table["error"], k) * h if self.adaptive else None
        if error and k[-1] is not slope:
            error = error.plus(0, slope)  # A step may not end where the model is not finite.
        return Step(z, slope, lambda: self._interpolant(start, h, k, slope), error)

    def _is_end(self, c: Fraction, a: Sequence[Fraction]) -> bool:
        """Whether this stage is the slope at the new state."""
        b = self.method.coefficients["b"]
        return c == 1 and all(x == y for x, y in zip(a, b, strict=False)) and not any(b[len(a) :])

    def _stage(
        self, start: Point, h: ir.Node, c: Fraction, a: Sequence[Fraction], k: list[Vector]
    ) -> Vector:
        # Scaling each weight by h costs one product a weight (none if h is fixed), and scaling
        # their sum costs one a state.
        if not self.adaptive or sum(map(bool, a)) <= start.z.size:
            z = weighted_sum([h * float(x) if x else 0 for x in a], k, start.z)
        else:
            z = start.z.plus(h, weighted_sum(a, k))
        return self.system.rhs(start.time_at(h, c), z)

    def _interpolant(
        self, start: Point, h: ir.Node, stages: list[Vector], slope: Vector
    ) -> Interpolant:
        table, k = self.method.interpolant, list(stages)
        for c, a in zip(table.get("c", ()), table.get("a", ()), strict=True):
            k.append(slope if self._is_end(c, a) else self._stage(start, h, c, a, k))
        # The weights sum to theta. They are large and of mixed sign, so they are put on differences
        # between stages, where they amplify far less rounding.
        changes = [later - k[0] for later in k[1:]]
        coefficients = [start.z]
        for power, weights in enumerate(zip(*map(_centred, table["weights"]), strict=True)):
            total = weighted_sum(weights[1:], changes, None if power else k[0])
            coefficients.append((total * h).computed())
        return Interpolant(coefficients, centre=0.5)


def _centred(powers: Sequence[Fraction]) -> list[Fraction]:
    """The coefficients of a polynomial in x, re-expanded in x - 1/2."""
    return [
        sum((c * comb(j, k) / 2 ** (j - k) for j, c in enumerate(powers) if j >= k), Fraction(0))
        for k in range(len(powers))
    ]
