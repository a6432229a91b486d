"""Rosenbrock methods: implicit in the linearised model, so that no stage needs an iteration."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import partial

from ... import ir
from ..vectors import Vector, weighted_sum
from .implicit import ImplicitStepper
from .stepper import Cell, Point, Step


class Rosenbrock(ImplicitStepper):
    """In the form of Hairer and Wanner, which has no product with J:

    (M / (gamma h) - J) u_i = f(t + c_i h, y + sum_j a_ij u_j) + M sum_j C_ij u_j / h + d_i h f_t

    The new state is y + sum_i b_i u_i.
    """

    def attempt(self, start: Point, h: ir.Node, cell: Cell | None) -> Step:
        assert start.slope is not None
        table, shift = self.method.coefficients, self.shift(h)
        factors = self.factor(start.t, start.z, shift)
        f_t = None
        if self.jacobian.depends_on_time:
            f_t = self.jacobian.in_time(self.system.model_time(start.t), start.z)
        u: list[Vector] = []
        slopes: dict[object, Vector] = {(Fraction(0), ()): start.slope}

        def slope_at(c: Fraction, a: Sequence[Fraction]) -> Vector:
            """The model at a point, which stages may share with each other or the step's ends."""
            point = c, tuple((j, weight) for j, weight in enumerate(a) if weight)
            if point not in slopes:
                slopes[point] = self.system.rhs(start.time_at(h, c), start.z + weighted_sum(a, u))
            return slopes[point]

        for c, d, a, row in zip(table["c"], table["d"], table["a"], table["coupling"], strict=True):
            right = slope_at(c, a)
            if any(row):
                coupled = weighted_sum([self.gamma * weight for weight in row], u)
                right = right.plus(shift, self.mass.times(coupled))
            if f_t is not None and d:
                right = right.plus(h * float(d), f_t)
            u.append(factors.solve(right))

        z, rest = start.moved(weighted_sum(table["b"], u).__add__)
        slope = slope_at(Fraction(1), table["b"])
        if not self.adaptive:
            path = partial(self.interpolant, start, u)
            return Step(z, slope, path, converged=factors.regular, rest=rest)
        # A singular matrix needs no test here: it leaves no finite error.
        end = Point(start.t + h, z, slope)
        error = self.whole_error(weighted_sum(table["error"], u), start, end, h, u, factors)
        return Step(z, slope, lambda: self.interpolant(start, u), error)
