"""Stiffly accurate, singly diagonally implicit Runge-Kutta methods with an explicit first stage."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial

from ... import ir
from ...ir import Op
from ..linear.factors import Factors
from ..vectors import Vector, VectorVariable, weighted_sum
from .implicit import ImplicitStepper
from .stepper import Cell, Point, Step

# An adaptive step iterates until a correction is this share of the tolerances, and gives up early.
_NEWTON_TOLERANCE = 0.03
_MOST_ITERATIONS = 8
# A fixed step cannot be retried, so it updates the Jacobian, and goes on to the last digit.
_MOST_FIXED_ITERATIONS = 50
_ROUNDING_ULPS = 4


class Esdirk(ImplicitStepper):
    """M u_i = h sum_j a_ij f_j + gamma h f_i, where f_i = f(t + c_i h, y + u_i) and u_0 = 0.

    The new state is y plus the last u, and the embedded one is y plus the last but one.
    """

    iterates = True

    def attempt(self, start: Point, h: ir.Node, cell: Cell | None) -> Step:
        assert start.slope is not None
        table, shift = self.method.coefficients, self.shift(h)
        factors = self.factors_for(start, shift) if self.adaptive or self._kept else None
        u, f = [Vector.filled(start.z.size, ir.const(0, h.type))], [start.slope]
        converged = ir.TRUE
        for c, a in zip(table["c"][1:], table["a"][1:], strict=True):
            known = weighted_sum([weight / self.gamma for weight in a], f).computed()
            change, converged = self._stage(
                start, h, c, known, self._guess(c, u), factors, converged
            )
            u.append(change)
            # Asking the model for f_i would multiply what Newton left by the stiffness.
            f.append((known * -1).plus(shift, self.mass.times(change)).computed())
        z, rest = start.moved(u[-1].__add__)
        slope = self.system.rhs(start.t + h, z)
        error = None
        if factors and self.adaptive:
            end = Point(start.t + h, z, slope)
            error = self.whole_error(u[-1] - u[-2], start, end, h, u, factors)
        path, response = partial(self.interpolant, start, u), factors.solve if factors else None
        return Step(z, slope, path, error, converged, rest=rest, response=response)

    def _guess(self, c: Fraction, u: Sequence[Vector]) -> Vector:
        """The polynomial through the stages nearest in time; with fixed steps, just the nearest."""
        known = dict(zip(self.method.coefficients["c"], u, strict=False))
        nodes = sorted(known, key=lambda node: abs(node - c))[: 3 if self.adaptive else 1]
        return weighted_sum(_lagrange_weights(nodes, c), [known[node] for node in nodes])

    def _stage(
        self,
        start: Point,
        h: ir.Node,
        c: Fraction,
        known: Vector,
        guess: Vector,
        factors: Factors | None,
        wanted: ir.Node,
    ) -> tuple[Vector, ir.Node]:
        """Solve M u / (gamma h) = known + f(t + c h, y + u) by Newton's method, if `wanted`."""
        shift, u = self.shift(h), VectorVariable(guess)
        weights = [w.computed() for w in self.tolerances.weights(start.z, start.z + guess)]
        last_size, count = ir.variable(float("inf"), h.type), ir.variable(0, ir.I32)
        running = ir.variable(wanted)
        with ir.repeat_while(running, trips=3):
            z = (start.z + u.get()).computed()
            residual = (self._slope(start, h, c, z) + known).plus(-shift, self.mass.times(u.get()))
            correction = (factors or self.factor(start.time_at(h, c), z, shift)).solve(residual)
            size = self.tolerances.squared_norm(correction.map(self._above_rounding, z), weights)
            u.set(u.get() + correction)
            count.set(count.get() + 1)
            running.set(self._goes_on(size, last_size.get(), count.get()))
            last_size.set(size)
        return u.get(), last_size.get() <= (_NEWTON_TOLERANCE**2 if self.adaptive else 1)

    def _goes_on(self, size: ir.Node, last_size: ir.Node, count: ir.Node) -> ir.Node:
        """Whether to iterate again after a correction of this squared size. NaN ends it."""
        if self.adaptive:
            return (size > _NEWTON_TOLERANCE**2) & (size < last_size) & (count < _MOST_ITERATIONS)
        gaining = (size > 0) & (2 * size < last_size)
        return ((size > 1) | gaining) & (count < _MOST_FIXED_ITERATIONS)

    def _above_rounding(self, correction: ir.Node, state: ir.Node) -> ir.Node:
        is_noise = abs(correction) <= _ROUNDING_ULPS * state.type.eps * abs(state)
        return ir.select(is_noise, 0, correction)

    def _slope(self, start: Point, h: ir.Node, c: Fraction, z: Vector) -> Vector:
        """f(t + c h, z). Past a stop, where the model may not be asked, it is extrapolated."""
        t = start.time_at(h, c)
        asked = self.system.rhs(t, z)
        if c <= 1 or not self.jacobian.depends_on_time:
            return asked
        count = self.method.order
        weights = _lagrange_weights([Fraction(j, count - 1) for j in range(count)], c)
        slope = VectorVariable(asked)
        with ir.when(ir.unequal(self.system.model_time(t), t)), ir.loop(0, count) as j:
            weight = ir.const(0, h.type)
            for position, value in enumerate(weights):
                weight = ir.select(ir.equal(j, position), float(value), weight)
            inside = ir.op(Op.FMA, ir.cast(j, h.type) / (count - 1), h, start.t)
            slope.set(slope.get().plus(weight, self.system.rhs(inside, z) - asked))
        return slope.get()


def _lagrange_weights(nodes: Sequence[Fraction], x: Fraction) -> list[Fraction]:
    """What to multiply the values at the nodes by, for their polynomial's value at x."""
    return [
        math.prod(((x - j) / (i - j) for j in nodes if j != i), start=Fraction(1)) for i in nodes
    ]
