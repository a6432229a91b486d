"""The state of one trajectory, which every part of the driver works on."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from .. import ir
from ..status import Status
from .clock import Clock
from .steppers.stepper import Point, Stepper
from .steps import Advance
from .vectors import Vector, VectorVariable

# In a step of fewer slacks of the clock, rounding leaves the interpolant's slope under 3 digits.
_SLIVER = 1024


class Member:
    """Declared in the kernel's `start`.

    Attributes:
        s: The offset reached.
        z, slope: The stepper's vector there, and its right-hand side.
        jumping: Wraps whatever changes the state or the time at once, so that any modes follow.
    """

    def __init__(self, stepper: Stepper, clock: Clock, z: Vector) -> None:
        self.stepper = stepper
        self.system = stepper.system
        self.clock = clock
        self.zero = ir.const(0, clock.real)
        self.s = ir.variable(clock.start)
        self.z = VectorVariable(z)
        self.slope = VectorVariable(z.filled(z.size, self.zero)) if stepper.carries_slope else None
        self.status = ir.variable(Status.SUCCESS, ir.I32)
        self.running = ir.variable(clock.start < clock.end)
        self.steps = ir.variable(0, ir.I32)
        self.jumping: Callable[[], AbstractContextManager[None]] = nullcontext
        self.has_stop_ahead: Callable[[], ir.Node] = lambda: ir.FALSE
        self._velocity_bias = None
        if stepper.is_stiff:
            self._velocity_bias = VectorVariable(z.filled(self.system.width, self.zero))

    @property
    def t(self) -> ir.Node:
        return self.clock.time(self.s.get())

    @property
    def x(self) -> Vector:
        return self.z.get()[: self.system.width]

    @property
    def y(self) -> Vector:
        return self.z.get()[: self.system.states]

    @property
    def is_sound(self) -> ir.Node:
        """Whether it has not failed."""
        return self.status.get() >= 0

    def point(self) -> Point:
        return Point(self.t, self.z.get(), self.slope.get() if self.slope else None)

    def end(self, status: ir.Operand) -> None:
        """Stop here. The first failure is the one reported."""
        self.status.set(ir.select(self.is_sound, status, self.status.get()))
        self.running.set(False)

    def fail_if(self, condition: ir.Node, status: ir.Operand) -> None:
        with ir.when(condition, ir.Likelihood.RARE):
            self.end(status)

    def move(self, advance: Advance) -> None:
        step = advance.attempt.step
        if step.commit:
            step.commit(advance.theta)
        self.s.set(advance.offset)
        self.z.set(advance.z)
        if self.slope and step.slope:
            self.slope.set(step.slope)
        self.steps.set(self.steps.get() + 1)
        self.running.set(self.running.get() & (advance.offset < self.clock.end))

    def settle(self) -> None:
        """Put the state on the algebraic constraints, if there are any."""
        z = self.z.get()
        consistent, solved = self.stepper.make_consistent(self.t, z)
        self.fail_if(~solved, Status.NO_CONVERGENCE)
        if consistent is not z:
            with ir.when(solved):
                self.z.set(consistent)

    def restart(self) -> None:
        """Get ready to step, at the start or after a jump in the state or the model."""
        self.stepper.restart()
        if self.slope is not None:
            with self.system.watching_failures() as failed:
                self.slope.set(self.system.rhs(self.t, self.z.get()))
            self.fail_if(self.running.get() & failed.get(), Status.MODEL_ERROR)
            self.fail_if(self.running.get() & ~self.slope.get().is_finite(), Status.NOT_FINITE)

    def model_velocity(self, t: ir.Node, x: Vector) -> Vector:
        """x' as the model has it. On a stiff state that is mostly the error times the stiffness."""
        system = self.system
        return system.apply_fixed(self.stepper.velocity, system.model_time(t), x).values

    def velocity(self, t: ir.Node, x: Vector) -> Vector:
        """x', with that of stiff states taken from the last step that `calibrate_velocity` saw."""
        velocity = self.model_velocity(t, x)
        if self._velocity_bias is None:
            return velocity
        return (velocity + self._velocity_bias.get()).computed()

    def calibrate_velocity(self, advance: Advance) -> None:
        """Correct the velocity of stiff states from the step that has just been taken."""
        assert self._velocity_bias is not None
        attempt = advance.attempt
        h, x = self.clock.direction * attempt.size, self.x
        seen = attempt.step.interpolant().rate_at(advance.theta)[: x.size] * (1 / h)
        bias = self.stepper.velocity_bias(self.t, x, h, seen - self.model_velocity(self.t, x))
        with ir.when((attempt.size > _SLIVER * self.clock.slack(attempt.end)) & bias.is_finite()):
            self._velocity_bias.set(bias)

    def forget_calibration(self) -> None:
        """After a jump, the same states need not be stiff."""
        if self._velocity_bias is not None:
            self._velocity_bias.set(Vector.filled(self.system.width, self.zero))
