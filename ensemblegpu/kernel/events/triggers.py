"""What makes an event fire: a root of its condition, or a time. Declared in a kernel's `start`."""

from __future__ import annotations

import math

from ... import ir
from ...ir import Op
from ...status import Status
from ..clock import Timeline
from ..member import Member
from ..model.model import Model
from ..roots import Crossing, Scanner, Surface, may_have_corners
from ..sensitivities.tangents import Shifts, Tangents
from ..spec import EventSpec
from ..steppers.stepper import Interpolant, Step
from ..steps import Attempt
from ..vectors import Vector
from .affine import clearance, is_affine

# The error of a stiff interpolant: in tolerances, and for fixed steps as a share of one.
BLUR_TOLERANCES, _BLUR_STEPS = 8, 0.05
# A root is met within a few slacks and rounding errors. A kick must go this many beyond zero.
_KICK_ROUNDING = 16
# The share of a step after which a halted condition shows where it is going.
_LOOK_AHEAD = 1e-3


class RootTrigger:
    """Follows a condition's sign. A member stops just short of the root, never past it."""

    def __init__(
        self, member: Member, tangents: Tangents, number: int, spec: EventSpec, resets: bool
    ) -> None:
        assert spec.condition is not None
        self._member, self._tangents = member, tangents
        self._condition = spec.condition
        self._can_bounce, self._direction = resets, spec.direction
        has_corners = may_have_corners(ir.walk(spec.condition.function.body))
        self._scanner = Scanner(member, spec.direction, has_corners=has_corners)
        self._surface = Surface(member.zero)
        self._value = ir.variable(member.zero)
        # A stiff state's interpolant need not end where the next one begins.
        self.is_boundable = is_affine(spec.condition) and not member.stepper.is_stiff

    @property
    def is_off_surface(self) -> ir.Node:
        return ir.unequal(self._value.get(), 0)

    def is_clear(self, t: ir.Node, h: ir.Node, step: Step, path: Interpolant) -> ir.Node:
        """Whether a step from `t` surely holds no root. The trigger must be boundable."""
        return clearance(self._condition, t, h, path, step.z)[0]

    def reveal(self, attempt: Attempt) -> Attempt:
        """The attempt with an interpolant that shows any root which its own would hide."""
        return attempt

    def confine(self, step: Step, t: ir.Node, z: Vector) -> Vector:
        """A state that was drawn within a step, mirrored in a root that the path has not met."""
        return z

    def evaluate(self, t: ir.Node, z: Vector) -> tuple[ir.Node, ir.Node]:
        """The condition, which is NaN if it failed, and whether it did."""
        member, system = self._member, self._member.system
        t = ir.clamp(t, *member.clock.limits())
        (value,), failed = system.apply(self._condition, t, z[: system.states])
        return ir.select(failed, math.nan, value), failed

    def current(self) -> ir.Node:
        """The condition at the member's state. One that is NaN ends the member."""
        member = self._member
        value, failed = self.evaluate(member.t, member.z.get())
        member.fail_if(failed, Status.MODEL_ERROR)
        member.fail_if(ir.unequal(value, value), Status.NOT_FINITE)
        return value

    def begin(self) -> None:
        self._value.set(self.current())

    def off_surface(self, value: ir.Node) -> ir.Node:
        """A value of the condition, or 0 if it has not yet left the root at which it last fired."""
        return self._surface.flatten(value, ~self.is_off_surface)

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
        return self.is_off_surface & is_heading & (abs(value) <= self._blur())

    def scan(self, attempt: Attempt, interpolant: Interpolant) -> tuple[Crossing, ir.Node]:
        """The first crossing in the step, and the status if the scan stopped for another cause."""
        clock, zero = self._member.clock, self._member.zero
        has_failed = ir.variable(ir.FALSE)
        if (stepper := self._member.stepper).is_stiff:
            x = self._member.x
            self._weights = stepper.tolerances.weights(x, attempt.step.z[: x.size])[0].computed()

        def signal(theta: ir.Node) -> ir.Node:
            t = clock.time(ir.op(Op.FMA, theta, attempt.size, attempt.begin))
            value, failed = self.evaluate(t, interpolant.at(theta))
            if failed is not ir.FALSE:
                has_failed.set(has_failed.get() | failed)
            return value

        whole, allowance = (zero, zero + 1), self._scanner.allowance()
        known = None
        if self.is_boundable:
            h = clock.direction * attempt.size
            is_clear, last = clearance(
                self._condition, clock.time(attempt.begin), h, interpolant, attempt.step.z
            )
            known = is_clear & self.is_off_surface, last
        crossing = self._scanner.scan(
            signal, attempt, whole, self._value.get(), allowance, self._surface, known
        )
        status = ir.select(
            has_failed.get(), Status.MODEL_ERROR, ir.const(Status.NOT_FINITE, ir.I32)
        )
        return crossing, ir.select(ir.equal(crossing.value, crossing.value), Status.ZENO, status)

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
            goes_on = fired & self._is_undisturbed()
            band = ir.select(goes_on, crossing.side * ir.maximum(reach, self._blur()), band)
        surface.band.set(ir.select(stays, band, 0))
        if (is_barred := self._is_barred(crossing, attempt)) is not None:
            barred = ir.select(fired, ir.select(is_barred, -crossing.side, 0), surface.barred.get())
            surface.barred.set(ir.select(stays, barred, 0))

    def _is_barred(self, crossing: Crossing, attempt: Attempt) -> ir.Node | None:
        """Whether it may not go on through the root that has fired. None if it always may."""
        return self._has_turned(crossing, attempt) if self._can_bounce else None

    def _has_turned(self, crossing: Crossing, attempt: Attempt) -> ir.Node:
        """Whether the affects reversed the condition's course, or halted it and it presses on."""
        member, before, after = self._member, self._model_rate, self.rate(calibrated=False)
        # The last bounce that rounding shows may be met still rising, and be turned downward.
        has_turned = ir.variable(after * ir.op(Op.COPYSIGN, 1, before) < 0)
        with ir.when(ir.equal(after, 0)):
            h = member.clock.direction * (_LOOK_AHEAD * attempt.size)
            x = member.x.plus(h, member.model_velocity(member.t, member.x)).computed()
            soon = self._rate_along(x, member.model_velocity(member.t, x))
            has_turned.set(crossing.side * member.clock.direction * soon < 0)
        # A condition that is flat here has no way to turn.
        return has_turned.get() & ir.unequal(before, 0)

    def arrive(self) -> Shifts:
        """Note how the root is met, ahead of any affect, and give how its time moves."""
        member, system = self._member, self._member.system
        if not (self._can_bounce or system.directions or member.stepper.is_stiff):
            return self._tangents.still
        rate = self._arrival_rate = self.rate()
        self._model_rate = self.rate(calibrated=False)
        return self._tangents.shifts_of_root(self._condition, rate)

    def rate(self, *, calibrated: bool = True) -> ir.Node:
        """The condition's derivative in time, along the member's path."""
        member = self._member
        velocity = (member.velocity if calibrated else member.model_velocity)(member.t, member.x)
        return self._rate_along(member.x, velocity)

    def _rate_along(self, x: Vector, velocity: Vector) -> ir.Node:
        member, states = self._member, self._member.system.states
        point, rates = (member.t, x[:states]), (member.zero + 1, velocity[:states])
        return self._condition.along(point, rates)[1][0]

    def _is_undisturbed(self) -> ir.Node:
        """Whether the affects have left the condition on its course."""
        if not self._can_bounce:
            return ir.TRUE
        change = self.rate(calibrated=False) - self._model_rate
        return abs(change) < 0.5 * abs(self._arrival_rate)

    def _blur(self) -> ir.Node:
        """How far the errors of a step may have put the condition out."""
        member, stepper, states = self._member, self._member.stepper, self._member.system.states
        point, total = (member.t, Vector.unrolled(list(member.y), member.clock.real)), member.zero
        for i, weight in enumerate(self._weights[:states]):
            rates = None, [1 / weight if j == i else None for j in range(states)]
            if not ir.is_const(change := self._condition.along(point, rates)[1][0], 0):
                total = total + abs(change)
        blur = BLUR_TOLERANCES * math.sqrt(states) * total
        if not stepper.adaptive:
            step = ir.argument("dt", member.clock.real)
            blur = ir.maximum(blur, _BLUR_STEPS * step * abs(self._arrival_rate))
        return ir.select(ir.is_finite(blur), blur, 0)


class TimeTrigger:
    """Goes through an event's times: the time list `name`, or those that `model` computes."""

    def __init__(self, member: Member, tangents: Tangents, name: str, model: Model | None) -> None:
        self._tangents = tangents
        self._model = model
        clock = member.clock
        if model is None:
            self.timeline = Timeline.of_buffer(clock, name)
        else:
            times, failed = model()
            member.fail_if(failed, Status.MODEL_ERROR)
            self._times, self._order, is_missing = _sorted(times)
            member.fail_if(is_missing, Status.NOT_FINITE)
            count = ir.const(times.size, ir.I32)
            self.timeline = Timeline(clock, count, lambda i: [self._times[i]])
        self.timeline.consume(clock.start - clock.slack(clock.start))

    def shifts(self) -> Shifts:
        """How the time under the cursor moves with the inputs."""
        if self._model is None:
            return self._tangents.still
        return self._tangents.shifts_of_time(self._model, lambda: self._order[self.timeline.index])


def _sorted(times: Vector) -> tuple[ir.Memory, ir.Memory, ir.Node]:
    """The times in rising order, where each was, and whether any is NaN."""
    count, real = times.size, times.type
    given, ordered, order = ir.array(real, count), ir.array(real, count), ir.array(ir.I32, count)
    times.store(given)
    has_nan = ir.variable(ir.FALSE)
    with ir.loop(0, count) as i:
        has_nan.set(has_nan.get() | ir.unequal(given[i], given[i]))
        given[i] = ir.minimum(given[i], math.inf)
    with ir.loop(0, count) as i:
        time, rank = given[i], ir.variable(0, ir.I32)
        with ir.loop(0, count) as j:
            other = given[j]
            comes_first = (other < time) | (ir.equal(other, time) & (j < i))
            rank.set(rank.get() + ir.cast(comes_first, ir.I32))
        ordered[rank.get()] = time
        order[rank.get()] = i
    return ordered, order, has_nan.get()
