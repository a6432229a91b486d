"""The calculus of sensitivities at moments that move with the inputs.

Between events, the stepper integrates S = ∂x/∂p, the sensitivity at a fixed time. An event, a
switch or an end of the span happens at a time that moves with p, at a rate τ: its *shift*. The
state at that moving time has the sensitivity S + x' τ. So every jump is crossed in three steps:

1. Add x' τ, with the velocity before the jump.
2. Apply the jump, and its derivative, at the moving time.
3. Subtract x' τ, with the velocity after it.

With no directions, nothing here emits any code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ... import ir
from ...status import Status
from ..member import Member
from ..model.model import Evaluation, Model
from ..vectors import Vector

# A change of this many tolerances is a jump: settling on the constraints moves a state by less.
_LEAST_JUMP = 100


class Shifts(tuple[ir.Node, ...]):
    """How a moment in time moves, in each direction."""

    @property
    def is_still(self) -> bool:
        """Whether it is known, as the kernel is built, not to move."""
        return all(ir.is_const(shift, 0) for shift in self)


class Corner(NamedTuple):
    """One of several moments that part when an input moves a little to one `side`, 1 or -1."""

    direction: ir.Node
    side: ir.Node
    is_first: ir.Node


class Tangents:
    """A member's sensitivities across jumps. Declared in the kernel's `start`.

    Attributes:
        still: The shifts of a moment that does not move.
    """

    def __init__(self, member: Member, *, can_terminate: bool) -> None:
        self._member, self._system = member, member.system
        self.still = Shifts([member.zero] * len(member.system.directions))
        self._reset_offset = ir.variable(math.nan, member.clock.real)
        self._reset_shifts = [ir.variable(zero) for zero in self.still]
        self._terminal_shifts = [ir.variable(zero) for zero in self.still if can_terminate]

    def shifts_of_span(self, end: str) -> Shifts:
        """Those of `"t0"` or `"t1"`."""
        buffer, first = ir.buffer(end, self._system.real), ir.const(0, ir.I32)
        seeds = [self._system.directions.seed(d, buffer, first) for d in range(len(self.still))]
        return Shifts(self._member.zero if seed is None else seed for seed in seeds)

    def shifts_of_root(
        self, condition: Model, rate: ir.Node, pick: Callable[[Vector], Vector] = lambda y: y
    ) -> Shifts:
        """Those of a root here, where a condition of `(t, pick(y))` changes at this `rate`."""
        member = self._member
        y, *tangents = map(pick, self._system.states_in(member.z.get()))
        seeds = [(None, tangent) for tangent in tangents]
        _, pushed = condition.push(self._system.directions, (member.t, y), seeds)
        return Shifts(change if ir.is_const(change, 0) else -change / rate for (change,) in pushed)

    def shifts_of_end(self) -> Shifts:
        """Those of the time at which the member has ended."""
        status, of_span = self._member.status.get(), self.shifts_of_span("t1")
        shifts = [ir.select(ir.equal(status, Status.SUCCESS), shift, 0) for shift in of_span]
        for d, terminal in enumerate(self._terminal_shifts):
            shifts[d] = ir.select(ir.equal(status, Status.TERMINATED), terminal.get(), shifts[d])
        return Shifts(shifts)

    def at_moving_time(self, shifts: Shifts) -> Vector:
        """The member's z, with S + x' τ for each S."""
        return self._shifted(self._member.z.get(), shifts, 1)

    def push(
        self, model: Model, t: ir.Node, z: Vector, shifts: Shifts, value: Sequence[Vector] = ()
    ) -> tuple[Evaluation, list[Vector]]:
        """A model of `(t, y)` and its tangents, where those in `z` are at this moving time.

        Args:
            value: A further operand, and then its tangents.
        """
        y, *tangents = self._system.states_in(z)
        seeds = zip(shifts, tangents, *([value[1:]] if value else []), strict=True)
        return model.push(self._system.directions, (t, y, *value[:1]), seeds)

    def apply(
        self, model: Model, t: ir.Node, z: Vector, shifts: Shifts, value: Sequence[Vector] = ()
    ) -> tuple[Evaluation, list[Vector]]:
        """The same, but with no tangents a large model is called and not copied."""
        if shifts:
            return self.push(model, t, z, shifts, value)
        return self._system.apply(model, t, z[: self._system.states], *value), []

    def leave_start(self) -> Shifts:
        """y0 belongs to the start of the span, which may move. Give how it does."""
        shifts = self.shifts_of_span("t0")
        if not shifts.is_still:
            self._fix_time(self._member.z.get(), shifts)
            self._member.settle()
        return shifts

    def through_affect(self, affect: Model, shifts: Shifts, value: Sequence[Vector]) -> Evaluation:
        """z after an event's affect, at the moving time. `complete_reset` takes it on."""
        member, system = self._member, self._system
        z = self.at_moving_time(shifts)
        (y, failed), tangents = self.apply(affect, member.t, z, shifts, value)
        integrals = (part[system.states :] for part in z.split(system.width))
        pairs = zip((y, *tangents), integrals, strict=True)
        return Evaluation(Vector.joined([x for pair in pairs for x in pair if x.size]), failed)

    def complete_reset(self, z: Vector, shifts: Shifts) -> None:
        self._fix_time(z, shifts)
        self._reset_offset.set(self._member.s.get())
        for variable, shift in zip(self._reset_shifts, shifts, strict=True):
            variable.set(shift)
        if shifts:
            self._member.settle()

    def reset_here(self, direction: ir.Node) -> tuple[ir.Node, ir.Node]:
        """Whether an event has just changed the state, and how its time moves in that direction."""
        shift = self._member.zero
        for d, variable in enumerate(self._reset_shifts):
            shift = ir.select(ir.equal(direction, d), variable.get(), shift)
        return ir.equal(self._reset_offset.get(), self._member.s.get()), shift

    def note_termination(self, shifts: Shifts) -> None:
        for variable, shift in zip(self._terminal_shifts, shifts, strict=True):
            variable.set(shift)

    def cross_switch(
        self, shifts: Shifts, switch: Callable[[], None], have_parted: ir.Node
    ) -> None:
        """Cross a jump in the model, which `switch` makes.

        If algebraic states jump at one of several switches that `have_parted`, it is not known at
        which, and the member fails.
        """
        member, tolerances = self._member, self._member.stepper.tolerances
        moving = self.at_moving_time(shifts)
        switch()
        if shifts.is_still:
            return
        member.z.set(moving)
        before = member.x.computed()
        member.settle()
        if self._system.mass_matrix is not None:
            jump = tolerances.squared_norm(member.x - before, tolerances.weights(member.x, before))
            member.fail_if(have_parted & (jump > _LEAST_JUMP**2), Status.NOT_FINITE)
        self._fix_time(member.z.get(), shifts)

    def add(self, direction: ir.Node, change: Vector) -> None:
        """Add to the sensitivity in one direction, which is chosen as the kernel runs."""
        z, width = self._member.z, self._system.width
        for d, tangent in enumerate(z.get().split(width)[1:]):
            with ir.when(ir.equal(direction, d)):
                z.set(tangent + change, (d + 1) * width)

    def _fix_time(self, z: Vector, shifts: Shifts) -> None:
        """Give the member a z that is at a moving time, just after a jump."""
        self._member.forget_calibration()
        self._member.z.set(self._shifted(z, shifts, -1))

    def _shifted(self, z: Vector, shifts: Shifts, sign: int) -> Vector:
        if shifts.is_still:
            return z
        x = z[: self._system.width]
        return self.moved(z, self._member.velocity(self._member.t, x), shifts, sign)

    def moved(self, z: Vector, velocity: Vector, shifts: Shifts, sign: int = 1) -> Vector:
        """With S + x' τ for each S."""
        x, *tangents = z.split(self._system.width)
        moved = [
            _moved(each, velocity, sign * by) for each, by in zip(tangents, shifts, strict=True)
        ]
        return Vector.joined([x, *moved])


def _moved(tangent: Vector, velocity: Vector, shift: ir.Node) -> Vector:
    # An infinite velocity must not spoil a tangent that does not move.
    return tangent.map(lambda s, v: ir.select(ir.equal(shift, 0), s, s + v * shift), velocity)
