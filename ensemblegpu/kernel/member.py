"""The state of one trajectory, which every part of the driver works on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .. import ir
from ..status import Status
from .clock import Clock
from .steppers.stepper import Point, Step, Stepper
from .vectors import Vector, VectorVariable

# How a moment in time moves with each input that is differentiated.
Shifts = Sequence[ir.Node]
_SLIVER = 1024


class Member:
    """Declared in the kernel's `start`.

    Attributes:
        s: The offset reached.
        z, slope: The stepper's vector there, and its right-hand side.
    """

    def __init__(self, stepper: Stepper, clock: Clock, z: Vector, can_terminate: bool) -> None:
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
        self._velocity_bias = None
        if stepper.is_stiff:
            self._velocity_bias = VectorVariable(z.filled(self.system.width, self.zero))
        self._reset_offset = ir.variable(math.nan, clock.real)
        self._reset_shifts = [ir.variable(zero) for zero in self.unshifted]
        self._terminal_shifts: list[ir.Variable] = []
        if can_terminate:
            self._terminal_shifts = [ir.variable(zero) for zero in self.unshifted]

    @property
    def t(self) -> ir.Node:
        return self.clock.time(self.s.get())

    @property
    def x(self) -> Vector:
        return self.z.get()[: self.system.width]

    @property
    def is_sound(self) -> ir.Node:
        """Whether it has not failed."""
        return self.status.get() >= 0

    @property
    def unshifted(self) -> Shifts:
        return [self.zero] * len(self.system.directions)

    def point(self) -> Point:
        return Point(self.t, self.z.get(), self.slope.get() if self.slope else None)

    def end(self, status: ir.Operand) -> None:
        """Stop here. The first failure is the one reported."""
        self.status.set(ir.select(self.is_sound, status, self.status.get()))
        self.running.set(False)

    def terminate(self, shifts: Shifts) -> None:
        self.end(Status.TERMINATED)
        for variable, shift in zip(self._terminal_shifts, shifts, strict=True):
            variable.set(shift)

    def note_reset(self, shifts: Shifts) -> None:
        self._reset_offset.set(self.s.get())
        for variable, shift in zip(self._reset_shifts, shifts, strict=True):
            variable.set(shift)

    def reset_here(self, direction: ir.Node) -> tuple[ir.Node, ir.Node]:
        """Whether an event has just changed the state, and how its time moves in that direction."""
        shift = self.zero
        for d, variable in enumerate(self._reset_shifts):
            shift = ir.select(ir.equal(direction, d), variable.get(), shift)
        return ir.equal(self._reset_offset.get(), self.s.get()), shift

    def final_shifts(self) -> Shifts:
        """How the time at which the member has ended moves with the inputs."""
        status = self.status.get()
        shifts = [ir.select(ir.equal(status, Status.SUCCESS), x, 0) for x in self.shifts_of("t1")]
        for d, terminal in enumerate(self._terminal_shifts):
            shifts[d] = ir.select(ir.equal(status, Status.TERMINATED), terminal.get(), shifts[d])
        return shifts

    def fail_if(self, condition: ir.Node, status: ir.Operand) -> None:
        with ir.when(condition, ir.Likelihood.RARE):
            self.end(status)

    def move(self, offset: ir.Node, z: Vector, slope: Vector | None) -> None:
        self.s.set(offset)
        self.z.set(z)
        if self.slope and slope:
            self.slope.set(slope)
        self.steps.set(self.steps.get() + 1)
        self.running.set(self.running.get() & (offset < self.clock.end))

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
        if self.slope is not None:
            with self.system.watching_failures() as failed:
                self.slope.set(self.system.rhs(self.t, self.z.get()))
            self.fail_if(self.running.get() & failed.get(), Status.MODEL_ERROR)
            self.fail_if(self.running.get() & ~self.slope.get().is_finite(), Status.NOT_FINITE)

    def velocity(self, t: ir.Node, x: Vector) -> Vector:
        velocity = self.model_velocity(t, x)
        if self._velocity_bias is None:
            return velocity
        return (velocity + self._velocity_bias.get()).computed()

    def calibrate_velocity(self, stride: Stride, theta: ir.Node) -> None:
        """Correct the velocity of stiff states from the step that has just been left at `theta`."""
        assert self._velocity_bias is not None
        h, x = self.clock.direction * stride.size, self.x
        seen = stride.step.interpolant().rate_at(theta)[: x.size] * (1 / h)
        bias = self.stepper.velocity_bias(self.t, x, h, seen - self.model_velocity(self.t, x))
        # In a sliver of a step, the interpolant's slope is rounding noise.
        with ir.when((stride.size > _SLIVER * self.clock.slack(stride.end)) & bias.is_finite()):
            self._velocity_bias.set(bias)

    def model_velocity(self, t: ir.Node, x: Vector) -> Vector:
        return self.system.apply(self.stepper.velocity, self.system.model_time(t), x)[0]

    def shifts_of(self, time_input: str) -> Shifts:
        buffer, directions = ir.buffer(time_input, self.clock.real), self.system.directions
        seeds = [directions.seed(d, buffer, ir.const(0, ir.I32)) for d in range(len(directions))]
        return [self.zero if seed is None else seed for seed in seeds]

    def shifted(self, z: Vector, shifts: Shifts, sign: int = 1) -> Vector:
        """Turn sensitivities at a fixed time into those at a moving moment (-1: back again)."""
        if sign < 0 and self._velocity_bias is not None:
            # The way back follows a jump, after which the same states need not be stiff.
            self._velocity_bias.set(z.filled(self.system.width, self.zero))
        if all(ir.is_const(shift, 0) for shift in shifts):
            return z
        x, *tangents = z.split(self.system.width)
        velocity = self.velocity(self.t, x)
        moved = [
            _moved(each, velocity, sign * by) for each, by in zip(tangents, shifts, strict=True)
        ]
        return Vector.joined([x, *moved])


def _moved(tangent: Vector, velocity: Vector, shift: ir.Node) -> Vector:
    # An infinite velocity must not spoil a tangent that does not move.
    return tangent.map(lambda s, v: ir.select(ir.equal(shift, 0), s, s + v * shift), velocity)


@dataclass(frozen=True)
class Stride:
    """An attempted step, placed in time: from offset `begin` to `end`, of length `size`."""

    step: Step
    begin: ir.Node
    end: ir.Node
    size: ir.Node

    def offset(self, theta: ir.Node) -> ir.Node:
        inside = ir.minimum(ir.op("fma", theta, self.size, self.begin), self.end)
        return ir.select(theta < 1, inside, self.end)
