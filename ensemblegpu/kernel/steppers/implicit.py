"""What the stiff families share: the mass matrix, the Jacobian and the error control."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from ... import ir
from ..linear.constraints import Constraints
from ..linear.factors import Factors, Kept
from ..linear.jacobian import Jacobian
from ..linear.mass import ConstantMatrix
from ..model.model import Model
from ..model.system import System
from ..tolerances import Tolerances
from ..vectors import Vector, weighted_sum
from .methods import Method
from .stepper import Interpolant, Point, Stepper

# The allowances are this project's own, for estimates that no published method has. With them
# the stiff tests keep their outputs within a few tolerances.
# The interpolant's error does not build up from step to step, so it may be this many tolerances.
_INTERPOLATION_ALLOWANCE = 4
# The error of fading stiffness is a ratio that cancellation can inflate, so it counts for less.
_FADING_ALLOWANCE = 10
# The adjoint's probe stands for all inputs at once, and crosses zero far more often than one of
# their sensitivities. With this allowance a gradient still has about the accuracy of the states.
_PROBE_ALLOWANCE = 4
# A step of this few ulps may cross a jump in a constraint, so its inside is not checked.
_POINTLIKE_ULPS = 64


class ImplicitStepper(Stepper):
    """A method for M y' = f whose stages u_i are changes of state, found with M / (gamma h) - J.

    Its interpolant is y + sum_i w_i(theta) u_i. Unlike slopes, the u_i stay bounded however stiff
    the problem is.
    """

    def __init__(
        self, method: Method, system: System, tolerances: Tolerances, *, adaptive: bool
    ) -> None:
        super().__init__(method, system, tolerances, adaptive=adaptive)
        matrix = system.mass_matrix
        self.gamma: Fraction = method.coefficients["gamma"]
        self.mass = ConstantMatrix(system, matrix)
        self._largest_mass = 1.0 if matrix is None else float(abs(matrix[: system.states]).max())
        self.jacobian = Jacobian(system, system.model)
        self._constraints = None
        if matrix is not None and not self.mass.is_identity:
            self._constraints = Constraints(system, matrix)
        self.has_constraints = self._constraints is not None and self._constraints.exist
        self.iterates = self.iterates or self.has_constraints
        self.sees_every_step = self.jacobian.is_large
        self._kept: Kept | None = None

    def start(self) -> None:
        if self.jacobian.is_large and not self.system.pivots:
            count = self.breakdowns = ir.variable(0, ir.I32)

            def note(broke_down: ir.Node) -> None:
                count.set(count.get() + ir.cast(broke_down, ir.I32))

            self.jacobian.on_breakdown = note
            if self._constraints:
                self._constraints.jacobian.on_breakdown = note
        # Only factors that would be the same are kept. With older ones, Newton's method loses more
        # in iterations than it saves, and lanes must all wait for any one that needs new factors.
        is_steady = self.jacobian.is_large and not self.adaptive and not self.system.is_reversed
        if is_steady and self.jacobian.matrix.is_constant:
            self._kept = Kept(self.jacobian.matrix, self.system)

    def make_consistent(self, t: ir.Node, z: Vector) -> tuple[Vector, ir.Node]:
        constraints, t = self._constraints, self.system.model_time(t)
        if constraints and constraints.exist:
            return constraints.impose(t, z, self.tolerances)
        if constraints and self.breakdowns is not None:
            # `velocity` could not report that the fixed pivots do not suit M, so try them here.
            trial = Vector.constant(np.cos(np.arange(self.system.width)), z.type)
            return z, constraints.tangent(t, z[: trial.size], trial).is_finite()
        return z, ir.TRUE

    @property
    def velocity(self) -> Model:
        return self.system.model if self._constraints is None else self._constraints.velocity

    def velocity_bias(self, t: ir.Node, x: Vector, h: ir.Node, difference: Vector) -> Vector:
        """The part of `difference` that lies along modes much faster than a step of `h`."""
        shift, difference = self.shift(h), difference.computed()
        momentum = self.mass.times(difference)
        if self._constraints is not None and self._constraints.exist:
            # Across the constraints, `velocity` is exact as it is.
            difference = self._constraints.tangent(self.system.model_time(t), x, momentum)
        return difference - self.factor(t, x, shift).solve(momentum * shift)

    def factor(self, t: ir.Node, z: Vector, shift: ir.Node) -> Factors:
        return self.jacobian.factor(self.system.model_time(t), z, shift)

    def factors_for(self, start: Point, shift: ir.Node) -> Factors:
        if self._kept is None:
            return self.factor(start.t, start.z, shift)
        t = self.system.model_time(start.t)
        with ir.when(ir.unequal(shift, self._kept.shift.get())):
            self._kept.update(t, start.z[: self.system.width], shift)
        return self.jacobian.factor(t, start.z, shift, self._kept.get())

    def interpolant(self, start: Point, u: Sequence[Vector]) -> Interpolant:
        by_power = zip(*self.method.interpolant["weights"], strict=True)
        return Interpolant([start.z, *(weighted_sum(w, u).computed() for w in by_power)])

    def whole_error(
        self,
        embedded: Vector,
        start: Point,
        end: Point,
        h: ir.Node,
        u: Sequence[Vector],
        factors: Factors,
    ) -> Vector:
        """The `embedded` estimate, plus two errors to which stiffness makes it blind."""
        inside = self._interpolation_error(start, h, u, factors)
        has_inside = ir.TRUE
        if self.has_constraints:
            has_inside = abs(h) > _POINTLIKE_ULPS * h.type.eps * abs(start.t)
        weight = ir.select(has_inside, ir.const(1 / _INTERPOLATION_ALLOWANCE, h.type), 0)
        error = embedded.map(abs).plus(weight, inside.map(abs))
        n = self.system.states
        of_y = error[:n].plus(1 / _FADING_ALLOWANCE, self._fading_error(end, h, u, factors))
        width, share = self.system.width, 1 / _PROBE_ALLOWANCE if self.system.is_reversed else 1
        return Vector.joined([x for x in (of_y, error[n:width], error[width:] * share) if x.size])

    def _interpolation_error(
        self, start: Point, h: ir.Node, u: Sequence[Vector], factors: Factors
    ) -> Vector:
        """A stiff state lands on its slow solution after a step of any length.

        So the error at the end says nothing of outputs, events and summaries in between. The
        interpolant's defect does: the step's matrix turns it into the distance from that solution.
        """
        theta, rows = self.method.interpolant["probe"], self.method.interpolant["weights"]
        values = [sum(w * theta ** (k + 1) for k, w in enumerate(row)) for row in rows]
        f = self.system.rhs(start.time_at(h, theta), start.z + weighted_sum(values, u))
        return factors.solve(self._defect(f, theta, h, u))

    def _fading_error(
        self, end: Point, h: ir.Node, u: Sequence[Vector], factors: Factors
    ) -> Vector:
        """If stiffness fades within the step, as when a valve shuts, y is wrongly held still.

        The matrix of the step's start damps every estimate too. So the defect at the end is turned
        into a distance with it, and scaled up by however much weaker the matrix of the end is.
        """
        assert end.slope is not None
        n, width, shift = self.system.states, self.system.width, self.shift(h)
        defect = self._defect(end.slope[:width], Fraction(1), h, [x[:width] for x in u]).computed()
        distance = factors.solve(defect)
        response = self.jacobian.times(self.system.model_time(end.t), end.z[:width], distance[:n])
        response = response.plus(-shift, self.mass.times(distance)[:n])
        least_gain = abs(shift) * self._largest_mass

        def rescaled(d: ir.Node, before: ir.Node, after: ir.Node) -> ir.Node:
            return abs(before) * (abs(d) / (abs(after) + least_gain * abs(d) + d.type.tiny))

        return distance[:n].map(rescaled, defect[:n], response)

    def _defect(self, f: Vector, theta: Fraction, h: ir.Node, u: Sequence[Vector]) -> Vector:
        """f - M y' on the interpolant, given f there."""
        rows = self.method.interpolant["weights"]
        rates = [sum(w * (k + 1) * theta**k for k, w in enumerate(row)) for row in rows]
        motion = self.mass.times(weighted_sum([-self.gamma * rate for rate in rates], u))
        return f.plus(self.shift(h), motion)

    def shift(self, h: ir.Node) -> ir.Node:
        return float(1 / self.gamma) / h
