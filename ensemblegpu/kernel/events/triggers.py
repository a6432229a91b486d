"""Events that fire at the roots of their conditions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from ... import ir
from ...ir import Op
from ...status import Status
from ..member import Member
from ..model.model import Model
from ..roots import Crossing, Scanner, Surface, may_have_corners
from ..sensitivities.tangents import Shifts, Tangents
from ..steppers.stepper import Interpolant, Step
from ..steps import Attempt
from ..vectors import Index, Vector, longest_unrolled
from .affine import clearance, is_affine
from .group import Group, each
from .merging import Merged

# The error of a stiff interpolant: in tolerances, and for fixed steps as a share of one.
BLUR_TOLERANCES, _BLUR_STEPS = 8, 0.05
# A root is met within a few slacks and rounding errors. A kick must go this many beyond zero.
_KICK_ROUNDING = 16
# The share of a step after which a halted condition shows where it is going.
_LOOK_AHEAD = 1e-3


class RootTrigger:
    """Follows the signs of a group's conditions. Declared in the kernel's `start`.

    A member stops just short of a root, never past it. The methods up to `scanning` are about the
    whole group, and the others about the event that a loop over it has reached.
    """

    def __init__(self, member: Member, tangents: Tangents, group: Group, resets: bool) -> None:
        self._member, self._tangents, self._group = member, tangents, group
        self._conditions = [spec.condition for spec in group.specs if spec.condition]
        self._merged = Merged(group, self._conditions, picks=True)
        self._condition, self._can_bounce = self._merged.model, resets
        has_corners = may_have_corners(ir.walk(*(x.function.body for x in self._conditions)))
        self._scanner = Scanner(
            member, lambda: self._direction, has_corners=has_corners, declare=group.variable
        )
        self._surface = Surface(member.zero, group.variable)
        self._value = group.variable(member.zero)
        # A stiff state's interpolant need not end where the next one begins.
        self.is_boundable = all(map(is_affine, self._conditions)) and not member.stepper.is_stiff

    def begin(self) -> None:
        for _ in each([self._group]):
            self._value.set(self.current())

    def are_off_surface(self) -> ir.Node:
        return self._group.combined(Op.AND, ir.TRUE, lambda: self._is_off_surface)

    def are_clear(self, t: ir.Node, h: ir.Node, step: Step, path: Interpolant) -> ir.Node:
        """Whether a step from `t` surely holds no root. The trigger must be boundable."""
        picked = self._picking(path, step.z)

        def is_clear() -> ir.Node:
            return self._unless_touched(
                clearance(self._condition, t, h, *picked())[0], t, h, step, path
            )

        return self._group.combined(Op.AND, ir.TRUE, is_clear)

    def reveal(self, attempt: Attempt) -> Attempt:
        """The attempt with an interpolant that shows any root which its own would hide."""
        return attempt

    def confine(self, step: Step, t: ir.Node, z: Vector) -> Vector:
        """A state that was drawn within a step, mirrored in a root that the path has not met."""
        return z

    def scanning(
        self, attempt: Attempt, interpolant: Interpolant
    ) -> Callable[[], tuple[Crossing, ir.Node]]:
        """What gives an event's first crossing, and the status if its scan stopped without one."""
        if (stepper := self._member.stepper).is_stiff:
            x = self._member.x
            self._weights = stepper.tolerances.weights(x, attempt.step.z[: x.size])[0].computed()
        picked = self._picking(interpolant, attempt.step.z)
        return lambda: self._scan(attempt, *picked())

    def evaluate(self, t: ir.Node, z: Vector) -> tuple[ir.Node, ir.Node]:
        """The condition, which is NaN if it failed, and whether it did."""
        return self._evaluate(t, self._pick(z))

    def current(self) -> ir.Node:
        """The condition at the member's state. One that is NaN ends the member."""
        member = self._member
        value, failed = self.evaluate(member.t, member.z.get())
        member.fail_if(failed, Status.MODEL_ERROR)
        member.fail_if(ir.unequal(value, value), Status.NOT_FINITE)
        return value

    def off_surface(self, value: ir.Node) -> ir.Node:
        """A value of the condition, or 0 if it has not yet left the root at which it last fired."""
        return self._surface.flatten(value, ~self._is_off_surface)

    def jumped_from(self, before: ir.Node, *, is_kick: bool) -> tuple[ir.Node, ir.Node]:
        """The condition now, and whether that is across zero in the event's direction.

        A kick must go beyond rounding, or two events that wrap an angle would undo each other. One
        that ends within rounding is taken to have stopped just short of zero.
        """
        member, clock = self._member, self._member.clock
        value, _ = self.evaluate(member.t, member.z.get())
        side = ir.op(Op.COPYSIGN, 1, before)
        is_across = ir.unequal(before, 0) & (side * value <= 0) & (side * self._direction <= 0)
        found, seen = ir.variable(is_across), ir.variable(value)
        if is_kick:
            with ir.when(ir.unequal(before, 0) & (side * value <= 0)):
                drift = _KICK_ROUNDING * clock.slack(member.s.get()) * abs(self.rate())
                rounding = _KICK_ROUNDING * clock.eps * abs(before)
                is_short = abs(value) <= rounding + ir.select(ir.is_finite(drift), drift, 0)
                found.set(is_across & ~is_short)
                seen.set(ir.select(is_short, side * clock.real.tiny / clock.eps, value))
        return seen.get(), found.get()

    def is_all_but_met(self) -> ir.Node:
        """Whether the condition is within the tolerances of a root, and on its way there."""
        member = self._member
        value, rate = self.evaluate(member.t, member.z.get())[0], self.rate(calibrated=False)
        side = ir.op(Op.COPYSIGN, 1, value)
        self._weights = member.stepper.tolerances.weights(member.x)[0].computed()
        is_heading = (side * member.clock.direction * rate <= 0) & (side * self._direction <= 0)
        return self._is_off_surface & is_heading & (abs(value) <= self._blur())

    def carry_on(self, crossing: Crossing) -> None:
        """Move to the end of a step in which no event fired."""
        self._value.set(crossing.value)
        self._surface.barred.set(Surface.after_progress(self._surface.barred.get(), crossing.value))
        self._surface.band.set(ir.select(ir.equal(crossing.value, 0), self._surface.band.get(), 0))

    def resume(
        self,
        attempt: Attempt,
        crossing: Crossing,
        fired: ir.Node,
        before: ir.Node,
        seen: ir.Node | None,
    ) -> None:
        """Take the sign afresh after events.

        `before` is the condition ahead of their affects, and `seen` what `jumped_from` last gave.
        """
        surface, value = self._surface, self.current()
        if seen is not None:
            value = ir.select(~fired & (abs(seen) <= seen.type.tiny / seen.type.eps), seen, value)
        reach = 2 * ir.maximum(abs(before), abs(crossing.value))
        flattened = surface.flatten(value, ir.equal(self._value.get(), 0))
        stays = ir.select(fired, abs(value) <= reach, ir.equal(flattened, 0))
        self._value.set(ir.select(stays, 0, value))
        band = ir.select(fired, crossing.side * reach, surface.band.get())
        if self._member.stepper.is_stiff:
            # A stiff state leaves its interpolant at once, perhaps to the near side of the root.
            goes_on, blur = self._group.only_if(
                fired, lambda: (self._is_undisturbed(), self._blur())
            )
            band = ir.select(fired & goes_on, crossing.side * ir.maximum(reach, blur), band)
        surface.band.set(ir.select(stays, band, 0))
        if (is_barred := self._is_barred(crossing, attempt, fired)) is not None:
            barred = ir.select(fired, ir.select(is_barred, -crossing.side, 0), surface.barred.get())
            surface.barred.set(ir.select(stays, barred, 0))

    def arrive(self, fires: ir.Node) -> Shifts:
        """Note how a root that fires is met, ahead of any affect, and give how its time moves."""
        member, system = self._member, self._member.system
        if not (self._can_bounce or system.directions or member.stepper.is_stiff):
            return self._tangents.still

        def course() -> Sequence[ir.Node]:
            rate, model_rate = self.rate(), self.rate(calibrated=False)
            return (
                rate,
                model_rate,
                *self._tangents.shifts_of_root(self._condition, rate, self._pick),
            )

        rate, model_rate, *shifts = self._group.only_if(fires, course)
        self._arrival = self._group.keep(rate, model_rate)
        return Shifts(shifts)

    def rate(self, *, calibrated: bool = True) -> ir.Node:
        """The condition's derivative in time, along the member's path."""
        member = self._member
        velocity = (member.velocity if calibrated else member.model_velocity)(member.t, member.x)
        return self._rate_along(member.x, velocity)

    def _scan(self, attempt: Attempt, path: Interpolant, end: Vector) -> tuple[Crossing, ir.Node]:
        clock, zero = self._member.clock, self._member.zero
        has_failed = ir.variable(ir.FALSE)

        def signal(theta: ir.Node) -> ir.Node:
            t = clock.time(ir.op(Op.FMA, theta, attempt.size, attempt.begin))
            value, failed = self._evaluate(t, path.at(theta))
            if failed is not ir.FALSE:
                has_failed.set(has_failed.get() | failed)
            return value

        whole, allowance = (zero, zero + 1), self._scanner.allowance()
        known = None
        if self.is_boundable:
            h = clock.direction * attempt.size
            is_clear, last = clearance(self._condition, clock.time(attempt.begin), h, path, end)
            known = is_clear & self._is_off_surface, last
        crossing = self._scanner.scan(
            signal, attempt, whole, self._value.get(), allowance, self._surface, known
        )
        status = ir.select(
            has_failed.get(), Status.MODEL_ERROR, ir.const(Status.NOT_FINITE, ir.I32)
        )
        return crossing, ir.select(ir.equal(crossing.value, crossing.value), Status.ZENO, status)

    def _is_barred(self, crossing: Crossing, attempt: Attempt, fired: ir.Node) -> ir.Node | None:
        """Whether it may not go on through the root, if it has fired. None if it always may."""
        if not self._can_bounce:
            return None
        return self._group.only_if(fired, lambda: [self._has_turned(crossing, attempt)])[0]

    def _has_turned(self, crossing: Crossing, attempt: Attempt) -> ir.Node:
        """Whether the affects reversed the condition's course, or halted it and it presses on."""
        member, before, after = self._member, self._arrival()[1], self.rate(calibrated=False)
        # The last bounce that rounding shows may be met still rising, and be turned downward.
        has_turned = ir.variable(after * ir.op(Op.COPYSIGN, 1, before) < 0)
        with ir.when(ir.equal(after, 0)):
            h = member.clock.direction * (_LOOK_AHEAD * attempt.size)
            x = member.x.plus(h, member.model_velocity(member.t, member.x)).computed()
            soon = self._rate_along(x, member.model_velocity(member.t, x))
            has_turned.set(crossing.side * member.clock.direction * soon < 0)
        # A condition that is flat here has no way to turn.
        return has_turned.get() & ir.unequal(before, 0)

    def _rate_along(self, x: Vector, velocity: Vector) -> ir.Node:
        return self._change(self._pick(x), self._member.zero + 1, self._pick(velocity))

    def _change(self, y: Vector, of_time: ir.Node, of_y: Vector) -> ir.Node:
        """How fast the condition changes at some picked states, as they and the time do."""
        member = self._member
        if not self._group.is_looped:
            return self._condition.along((member.t, y), (of_time, of_y))[1][0]
        return member.system.apply(self._slope, member.t, y, Vector.of([of_time]), of_y).value

    @cached_property
    def _slope(self) -> Model:
        """A model, so that that of many unlike conditions is called and not copied."""

        def body(t: ir.Node, y: Vector, of_time: Vector, of_y: Vector) -> tuple[Vector, ir.Node]:
            return self._condition.along((t, y), (of_time[0], of_y))[1], ir.FALSE

        width = self._condition.width
        return Model.define("slope", self._condition.real, [width, 1, width], body)

    def _is_undisturbed(self) -> ir.Node:
        """Whether the affects have left the condition on its course."""
        if not self._can_bounce:
            return ir.TRUE
        rate, model_rate = self._arrival()
        return abs(self.rate(calibrated=False) - model_rate) < 0.5 * abs(rate)

    def _blur(self) -> ir.Node:
        """How far the errors of a step may have put the condition out."""
        member, stepper, states = self._member, self._member.stepper, self._member.system.states
        y, weights = self._pick(member.y), self._pick(self._weights)
        if y.size > longest_unrolled():
            slopes = self._condition.gradient(member.t, y.map(ir.without_derivative))[: y.size]
            changes = slopes.map(lambda slope, weight: abs(slope / weight), weights)
        else:
            errors = (_one_item(y.size, i, 1 / weights[i]) for i in range(y.size))
            found = (self._change(y, member.zero, error) for error in errors)
            changes = Vector.unrolled([abs(x) for x in found if not ir.is_const(x, 0)], y.type)
        blur = BLUR_TOLERANCES * math.sqrt(states) * changes.reduce(ir.Node.__add__, member.zero)
        if not stepper.adaptive:
            step = ir.argument("dt", member.clock.real)
            blur = ir.maximum(blur, _BLUR_STEPS * step * abs(self._arrival()[0]))
        return ir.select(ir.is_finite(blur), blur, 0)

    @property
    def _direction(self) -> ir.Node:
        directions = (spec.direction for spec in self._group.specs)
        return self._group.constant(directions, self._member.clock.real)

    @property
    def _is_off_surface(self) -> ir.Node:
        return ir.unequal(self._value.get(), 0)

    def _unless_touched(
        self, is_clear: ir.Node, t: ir.Node, h: ir.Node, step: Step, path: Interpolant
    ) -> ir.Node:
        """Whether a step holds no root, given whether its interpolant does."""
        return is_clear

    def _evaluate(self, t: ir.Node, picked: Vector) -> tuple[ir.Node, ir.Node]:
        t = ir.clamp(t, *self._member.clock.limits())
        (value,), failed = self._member.system.apply(self._condition, t, picked)
        return ir.select(failed, math.nan, value), failed

    def _pick(self, z: Vector) -> Vector:
        return self._merged.pick(z[: self._member.system.states])

    def _picking(self, path: Interpolant, end: Vector) -> Callable[[], tuple[Interpolant, Vector]]:
        """What gives the part of a step's path and of its end that an event's condition reads."""
        states = self._member.system.states
        vectors = [self._merged.ready(x[:states]) for x in (*path.coefficients, end)]

        def picked() -> tuple[Interpolant, Vector]:
            *coefficients, last = map(self._merged.pick, vectors)
            return replace(path, coefficients=coefficients), last

        return picked


def _one_item(size: int, index: Index, value: ir.Node) -> Vector:
    """A vector that is zero but for one item."""
    place = ir.as_node(index, ir.I32)
    return Vector(size, value.type, lambda i: ir.select(ir.equal(i, place), value, 0))
