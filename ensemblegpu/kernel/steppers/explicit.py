"""Explicit Runge-Kutta methods."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from math import comb
from typing import NamedTuple

from ... import ir
from ..vectors import Vector, weighted_sum
from .stepper import Cell, Interpolant, Point, Step, Stepper


class _Stage(NamedTuple):
    t: ir.Node
    z: Vector
    slope: Vector


class ExplicitRungeKutta(Stepper):
    """k_i = f(t + c_i h, y + h sum_j a_ij k_j), and the new state is y + h sum_i b_i k_i."""

    centre = 0.5

    def attempt(self, start: Point, h: ir.Node, cell: Cell | None) -> Step:
        assert start.slope is not None
        table = self.method.coefficients
        b = table["b"]
        k, latest = [start.slope], start
        for c, a, weight in zip(table["c"][1:], table["a"][1:], b[1:], strict=True):
            if not self._is_end(c, a):
                stage = self._stage(start, h, c, a, k)
                k.append(stage.slope)
                latest = Point(*stage) if weight and c == 1 else latest
        if start.sum is None:
            # The increment is summed apart, so that only one rounding at the scale of y piles up.
            z, rest = start.z.plus(h, weighted_sum(b, k)).computed(), None
        else:
            z, rest = start.moved(partial(weighted_sum, [h * float(x) if x else 0 for x in b], k))
        slope = self.system.rhs(start.t + h, z)
        samples = latest, Point(start.t + h, z, slope)
        if len(k) < len(b):
            k.append(slope)
        error = weighted_sum(table["error"], k) * h if self.adaptive else None
        if error and k[-1] is not slope:
            error = error.plus(0, slope)  # A step may not end where the model is not finite.
        path = partial(self._interpolant, start, h, k, slope)
        return Step(z, slope, path, error, rest=rest, samples=samples, response=lambda x: x * h)

    def _is_end(self, c: Fraction, a: Sequence[Fraction]) -> bool:
        """Whether this stage is the slope at the new state."""
        b = self.method.coefficients["b"]
        return c == 1 and all(x == y for x, y in zip(a, b, strict=False)) and not any(b[len(a) :])

    def _stage(
        self, start: Point, h: ir.Node, c: Fraction, a: Sequence[Fraction], k: list[Vector]
    ) -> _Stage:
        # Scaling each weight by h costs one product a weight (none if h is fixed), and scaling
        # their sum costs one a state.
        if not self.adaptive or sum(map(bool, a)) <= start.z.size:
            z = weighted_sum([h * float(x) if x else 0 for x in a], k, start.z)
        else:
            z = start.z.plus(h, weighted_sum(a, k))
        t, z = start.time_at(h, c), z.computed()
        return _Stage(t, z, self.system.rhs(t, z))

    def _interpolant(
        self, start: Point, h: ir.Node, stages: list[Vector], slope: Vector
    ) -> Interpolant:
        table, k = self.method.interpolant, list(stages)
        for c, a in zip(table.get("c", ()), table.get("a", ()), strict=True):
            k.append(slope if self._is_end(c, a) else self._stage(start, h, c, a, k).slope)
        # The weights sum to theta. They are large and of mixed sign, so they are put on differences
        # between stages, where they amplify far less rounding.
        changes = [later - k[0] for later in k[1:]]
        coefficients = [start.z]
        for power, weights in enumerate(zip(*map(_centred, table["weights"]), strict=True)):
            total = weighted_sum(weights[1:], changes, None if power else k[0])
            coefficients.append((total * h).computed())
        return Interpolant(coefficients, self.centre)


def _centred(powers: Sequence[Fraction]) -> list[Fraction]:
    """The coefficients of a polynomial in x, re-expanded in x - 1/2."""
    return [
        sum((c * comb(j, k) / 2 ** (j - k) for j, c in enumerate(powers) if j >= k), Fraction(0))
        for k in range(len(powers))
    ]
