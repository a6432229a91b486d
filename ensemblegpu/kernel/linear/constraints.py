"""What a mass matrix implies: the algebraic constraints of M x' = f, and the velocity x'.

Let P project onto the vectors that are orthogonal to the range of M. The constraints are P f = 0.
A change u solves (M - P J) u = r exactly if M u = (1 - P) r and -P J u = P r, so that one matrix
serves both to meet the constraints and to find x'. It is regular if the index is at most 1.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

from ... import ir
from ..model.model import Model
from ..model.system import System
from ..tolerances import Tolerances
from ..vectors import Vector, VectorVariable
from .jacobian import Jacobian
from .mass import ConstantMatrix, off_range

# Enough to halve a step down to float64's rounding, and still iterate.
_MOST_TRIALS = 100
# The squared norm of a correction after which no other is needed.
_NEGLIGIBLE = 1e-6


class Constraints:
    def __init__(self, system: System, mass_matrix: Any) -> None:
        self._system, n = system, system.states
        basis = off_range(mass_matrix)
        self.exist = bool(basis.nnz)
        self._projector = ConstantMatrix(system, basis, basis.T.tocsr())
        self.jacobian = Jacobian(system, system.model.mapped(self._projector.applied))
        # M is brought to order 1, or one in picofarads would vanish beside P J.
        self._shift = ir.const(1 / (abs(mass_matrix[:n, :n]).max() or 1), system.real)

    @cached_property
    def velocity(self) -> Model:
        system = self._system

        def body(t: ir.Node, items: Vector) -> tuple[Vector, ir.Node]:
            x = items.computed()
            f, failed = system.apply(system.model, t, x)
            right = (f - self._projector.times(f)) * self._shift + self.jacobian.in_time(t, x)
            return self.jacobian.solve_within_model(t, x, self._shift, right), failed

        return Model.define("velocity", system.real, [system.width], body)

    def tangent(self, t: ir.Node, x: Vector, momentum: Vector) -> Vector:
        """The change u of x that keeps to the constraints and has M u = `momentum`."""
        return self.jacobian.factor(t, x, self._shift).solve(momentum * self._shift)

    def impose(self, t: ir.Node, z: Vector, tolerances: Tolerances) -> tuple[Vector, ir.Node]:
        """Meet the constraints by damped Newton steps that keep M z, and say if that worked."""
        system, infinity = self._system, ir.const(float("inf"), z.type)
        best, step = VectorVariable(z), VectorVariable(Vector.filled(z.size, ir.const(0, z.type)))
        least_residual, step_size = ir.variable(infinity), ir.variable(infinity)
        damping, trials = ir.variable(1, z.type), ir.variable(0, ir.I32)
        near, running = ir.variable(ir.FALSE), ir.variable(ir.TRUE)
        # States far below `atol` are refined too, for as long as that is not rounding noise.
        least = Vector.filled(system.width, ir.const(z.type.tiny, z.type))
        is_gaining = ir.variable(ir.FALSE)
        with ir.repeat_while(running, trips=3):
            trial = best.get().plus(damping.get(), step.get()).computed()
            residual, failed = system.apply(self.jacobian.extended, t, trial)
            size = residual[: system.width].sum_of_squares()
            # Near the solution the residual is rounding noise, and need not fall.
            with ir.when(~failed & ((size <= least_residual.get()) | near.get())):
                newton = self.jacobian.factor(t, trial, self._shift).solve(residual)
                of_x = newton[: system.width]
                weights = tolerances.weights_with(tolerances.ceilings, trial)
                near.set(tolerances.squared_norm(of_x, weights[:1]) <= 1)
                step_size.set(tolerances.squared_norm(newton, weights))
                relative = tolerances.squared_norm(of_x, tolerances.weights_with([least], trial))
                is_gaining.set((relative > _NEGLIGIBLE) & (size < 0.25 * least_residual.get()))
                best.set(trial)
                step.set(newton)
                least_residual.set(size)
                damping.set(1)
            with ir.otherwise():
                damping.set(damping.get() * 0.5)
            trials.set(trials.get() + 1)
            is_open = (step_size.get() > _NEGLIGIBLE) | is_gaining.get()
            running.set(is_open & (trials.get() < _MOST_TRIALS))
        worked = step_size.get() <= 1
        solution = best.get() + step.get()
        return solution.map(lambda new, old: ir.select(worked, new, old), z).computed(), worked
