"""Rosenbrock methods: implicit in the linearised model, so that no stage needs an iteration."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property, partial, reduce
from itertools import product
from operator import add

from ... import ir
from ...ir import Op
from ..analysis.conservation import Law, conservation_laws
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
        factors = self.factors_for(start, shift)
        f_t = None
        if self.jacobian.depends_on_time:
            f_t = self.jacobian.in_time(self.system.model_time(start.t), start.z)
        u: list[Vector] = []
        slopes: dict[object, Vector] = {(Fraction(0), ()): start.slope}

        def slope_at(c: Fraction, a: Sequence[Fraction], z: Vector | None = None) -> Vector:
            """The model at a point, which stages may share with each other or the step's ends."""
            point = c, tuple((j, weight) for j, weight in enumerate(a) if weight)
            if point not in slopes:
                z = z or start.z + weighted_sum(a, u)
                slopes[point] = self.system.rhs(start.time_at(h, c), z)
            return slopes[point]

        for c, d, a, row in zip(table["c"], table["d"], table["a"], table["coupling"], strict=True):
            right = slope_at(c, a)
            if any(row):
                coupled = weighted_sum([self.gamma * weight for weight in row], u)
                right = right.plus(shift, self.mass.times(coupled))
            if f_t is not None and d:
                right = right.plus(h * float(d), f_t)
            u.append(factors.solve(right))

        z, rest = start.moved(self._conserving(start.z, weighted_sum(table["b"], u)).__add__)
        slope = slope_at(Fraction(1), table["b"], z)
        if not self.adaptive:
            path = partial(self.interpolant, start, u)
            return Step(z, slope, path, converged=factors.regular, rest=rest)
        # A singular matrix needs no test here: it leaves no finite error.
        end = Point(start.t + h, z, slope)
        error = self.whole_error(weighted_sum(table["error"], u), start, end, h, u, factors)
        return Step(z, slope, partial(self.interpolant, start, u), error, response=factors.solve)

    def _conserving(self, z: Vector, change: Vector) -> Vector:
        """The change of a step, less the part that breaks a conservation law.

        Rounding in the matrix adds up to h |J| eps times the change, and no iteration takes that
        out, as it does in other implicit methods. It is within the tolerances, but it never decays,
        and so comes to outweigh states that do.
        """
        if not self._laws:
            return change
        items = list(change.computed())
        for first, law in product(range(0, z.size, self.system.width), self._laws):
            weights = {first + i: weight for i, weight in law.items()}
            shares = {i: abs(z[i]) + abs(items[i]) for i in weights}
            drift = reduce(add, [items[i] * weight for i, weight in weights.items()])
            total = reduce(add, [shares[i] * abs(weight) for i, weight in weights.items()])
            excess = drift / (total + z.type.tiny)
            for i, weight in weights.items():
                items[i] = ir.op(Op.FMA, -excess if weight > 0 else excess, shares[i], items[i])
        return Vector.of(items)

    @cached_property
    def _laws(self) -> list[Law]:
        function, states = self.system.model.smooth.function, self.system.states
        return conservation_laws(function, states) if self.mass.is_identity else []
