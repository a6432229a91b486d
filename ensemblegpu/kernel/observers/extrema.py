"""The greatest or least value of a function along a trajectory, and its time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from ... import ir
from ...status import Status
from ..analysis.switches import find_switches
from ..member import Member, Shifts, Stride
from ..model.directions import along
from ..results import write
from ..roots import Scanner
from ..spec import SummarySpec
from ..steppers.stepper import Interpolant
from ..vectors import Vector
from .integrals import window_offsets

# A turning point is moved by Newton's method only within this share of its step.
_LARGEST_POLISH = 0.01
_SAME_VALUE = 64
# At a corner the slope changes at once: probes this many times farther off see little more of it.
_FAR_PROBE = 16
# Gives a better offset for a turning point, and how that moves with the inputs.
Refinement = Callable[[], tuple[ir.Node, Shifts]]


class Corner(NamedTuple):
    """One of several moments that part when an input moves a little to one `side`, 1 or -1."""

    direction: ir.Node
    side: ir.Node
    is_first: ir.Node


class Extremum:
    """Candidates are the ends of steps and of the window, and turning points of the interpolant.

    Declared in the kernel's `start`. A minimum is the maximum of the negative.
    """

    def __init__(self, member: Member, number: int, spec: SummarySpec) -> None:
        self._member = member
        self._number = number
        self._spec = spec
        self._sign = 1 if spec.kind == "max" else -1
        self._best = ir.variable(-math.inf, member.clock.real)
        self._offset = ir.variable(math.nan, member.clock.real)
        self._tangents = [ir.variable(zero) for zero in member.unshifted]
        self._shifts = [ir.variable(zero) for zero in member.unshifted]
        self._scanner = Scanner(member, direction=-1)
        self._has_switches = find_switches([spec.function]) is not None

    def offer_state(self, *, after_events: bool) -> None:
        """Offer the member's state. At the window's opening, only that after any events counts."""
        member = self._member
        s, (opens, closes) = member.s.get(), self._window()
        slack = member.clock.slack(s)
        has_opened = s >= opens - slack if after_events else s > opens + slack
        is_inside = has_opened & (s <= closes + slack) if self._spec.windowed else ir.TRUE
        with ir.when(is_inside):
            self._offer(s, member.z.get(), on_switch=after_events)

    def enter_segment(self, shifts: Shifts) -> None:
        """Offer the far side of a switch in time, at which the function itself may have jumped."""
        if self._has_switches:
            member = self._member
            s, (opens, closes) = member.s.get(), self._window()
            slack = member.clock.slack(s)
            with ir.when((s >= opens - slack) & (s < closes - slack) & member.running.get()):
                self._offer(s, member.z.get())
            self.follow(shifts)

    def offer_end(self) -> None:
        """No step starts from the last state, though a window may open or a switch lie there."""
        if self._has_switches or self._spec.windowed:
            self.offer_state(after_events=True)

    def follow(self, shifts: Shifts, corner: Corner | None = None) -> None:
        """If the extremum so far is the member's state, let it move with this moment."""
        member = self._member
        if all(ir.is_const(shift, 0) for shift in shifts):
            return
        s = member.s.get()
        value, tangents, _ = self._evaluate(s, member.shifted(member.z.get(), shifts), shifts)
        is_best = value >= self._best.get()
        if self._has_switches:
            # Where the function only turns a corner, its sides differ by rounding.
            gap = _SAME_VALUE * member.clock.eps * (abs(value) + abs(self._best.get()))
            is_best = value >= self._best.get() - gap
        with ir.when(ir.equal(s, self._offset.get()) & is_best):
            for d, (shift, tangent) in enumerate(zip(shifts, tangents, strict=True)):
                stays = ir.equal(shift, 0)
                if corner is not None:
                    is_higher = corner.side * (tangent - self._tangents[d].get()) > 0
                    stays = ~(ir.equal(corner.direction, d) & (corner.is_first | is_higher))
                for variable, moving in ((self._shifts[d], shift), (self._tangents[d], tangent)):
                    variable.set(ir.select(stays, variable.get(), moving))

    def cover(self, stride: Stride, theta: ir.Node, interpolant: Interpolant) -> None:
        """Offer what lies inside a step that is left at `theta`."""
        first, last = self._member.zero, theta
        if self._spec.windowed:
            edges = [(edge - stride.begin) / stride.size for edge in self._window()]
            margin = self._member.clock.slack(stride.begin) / stride.size
            for edge, earliest in zip(edges, (-margin, margin), strict=True):
                with ir.when((edge >= earliest) & (edge < theta - margin)):
                    self._offer(stride.offset(edge), interpolant.at(ir.maximum(edge, 0)))
            first, last = ir.maximum(edges[0], 0), ir.minimum(edges[1], theta)
        if self._member.system.diffusion is None:
            with ir.when(first < last):
                self._offer_turning_points(stride, first, last, interpolant)

    def finish(self) -> None:
        member, offset = self._member, self._offset.get()
        is_known = member.is_sound & ir.equal(offset, offset)

        def known(value: ir.Node) -> ir.Node:
            return ir.select(is_known, value, math.nan)

        tangents = [known(self._sign * tangent.get()) for tangent in self._tangents]
        write(f"summary{self._number}", known(self._sign * self._best.get()), tangents)
        if self._spec.timed:
            time = ir.select(is_known, member.clock.stored(offset), member.clock.stored_nan)
            write(f"summary_time{self._number}", time, [known(s.get()) for s in self._shifts])

    def _window(self) -> tuple[ir.Node, ir.Node]:
        return window_offsets(self._member.clock, self._number, self._spec)

    def _time(self, offset: ir.Node, on_switch: bool = False) -> ir.Node:
        """The time that the function sees: unless `on_switch`, one inside the segment."""
        clock = self._member.clock
        if self._has_switches and not on_switch:
            return self._member.system.model_time(clock.time(offset))
        return ir.clamp(clock.time(offset), *clock.limits())

    def _evaluate(
        self, offset: ir.Node, z: Vector, shifts: Shifts, on_switch: bool = False
    ) -> tuple[ir.Node, list[ir.Node], ir.Node]:
        """The signed value, its tangents, and whether the function failed."""
        system = self._member.system
        y, *tangents = system.states_in(z)
        (value, failed), pushed = system.directions.push(
            self._spec.function,
            [self._time(offset, on_switch), *y],
            [[shift, *tangent] for shift, tangent in zip(shifts, tangents, strict=True)],
        )
        return self._sign * value, [self._sign * each[0] for each in pushed], failed

    def _offer(
        self,
        offset: ir.Node,
        z: Vector,
        refine: Refinement | None = None,
        *,
        on_switch: bool = False,
    ) -> None:
        """`refine` is given for a turning point."""
        member = self._member
        value, tangents, failed = self._evaluate(offset, z, member.unshifted, on_switch)
        member.fail_if(failed, Status.MODEL_ERROR)
        member.fail_if(ir.unequal(value, value), Status.NOT_FINITE)
        is_first = ir.unequal(self._offset.get(), self._offset.get())
        with ir.when((value > self._best.get()) | is_first):
            shifts = member.unshifted
            if refine is not None and self._spec.timed:
                offset, shifts = refine()
            self._best.set(value)
            self._offset.set(offset)
            for variable, new in zip(
                self._tangents + self._shifts, [*tangents, *shifts], strict=True
            ):
                variable.set(new)

    def _offer_turning_points(
        self, stride: Stride, first: ir.Node, last: ir.Node, interpolant: Interpolant
    ) -> None:
        def rise(theta: ir.Node) -> ir.Node:
            value, rate = self._rise(stride, theta, interpolant)
            # A rise that rounding would hide is none, and nor is one that is not finite.
            is_felt = (abs(rate) > 4 * self._member.clock.eps * abs(value)) & ir.is_finite(rate)
            return ir.select(is_felt, rate, 0)

        theta, value, more = ir.variable(first), ir.variable(rise(first)), ir.variable(ir.TRUE)
        allowance = self._scanner.allowance()
        with ir.repeat_while(more, trips=1):
            turn = self._scanner.scan(rise, stride, (theta.get(), last), value.get(), allowance)
            with ir.when(turn.found):
                self._offer_turn(stride, turn.near, interpolant)
            theta.set(turn.far)
            value.set(turn.value)
            more.set(turn.found & (turn.far < last) & (allowance.get() > 0))

    def _rise(
        self, stride: Stride, theta: ir.Node, interpolant: Interpolant
    ) -> tuple[ir.Node, ir.Node]:
        """The function's value, and the signed value's derivative in theta."""
        member, states = self._member, self._member.system.states
        operands = [self._time(stride.offset(theta)), *interpolant.at(theta)[:states]]
        rates = [member.clock.direction * stride.size, *interpolant.rate_at(theta)[:states]]
        (value, _), (rate, _) = along(self._spec.function, operands, rates)
        return value, self._sign * rate

    def _offer_turn(self, stride: Stride, theta: ir.Node, interpolant: Interpolant) -> None:
        offset, z = stride.offset(theta), interpolant.at(theta).computed()
        best = self._best.get()
        if self._member.stepper.is_stiff:
            self._offer(offset, z, lambda: (offset, self._shifts_on(interpolant, stride, theta)))
        elif self._is_model_smooth:
            self._offer(offset, z, lambda: self._polish(offset, z, stride))
        else:
            self._offer(offset, z)
        function = self._spec.function
        if (self._tangents or self._spec.timed) and function.results[0] not in function.params:
            with ir.when(self._best.get() > best):
                self._mend_corner(stride, theta, interpolant)

    def _mend_corner(self, stride: Stride, theta: ir.Node, interpolant: Interpolant) -> None:
        """A peak at a corner of the function, as `min` and `abs` make, is where its sides meet."""
        member, clock = self._member, self._member.clock
        near = math.sqrt(clock.eps) + clock.nudge(stride.end) / stride.size
        rises = ir.array(clock.real, 4)
        with ir.loop(0, 4) as i:
            away = ir.select(i < 2, near, _FAR_PROBE * near)
            probe = theta + ir.select(ir.equal(i & 1, 0), -away, away)
            rises[i] = self._rise(stride, probe, interpolant)[1]
        fall = rises[0] - rises[1]
        least = ir.maximum(
            0.5 * (rises[2] - rises[3]), _SAME_VALUE * clock.eps * abs(self._best.get())
        )
        with ir.when(fall > least):
            self._offset.set(stride.offset(theta))
            before, after = (
                self._evaluate(stride.offset(side), interpolant.at(side), member.unshifted)[1]
                for side in (theta - near, theta + near)
            )
            for d, (left, right) in enumerate(zip(before, after, strict=True)):
                moves = (right - left) / fall
                self._tangents[d].set(left + rises[0] * moves)
                self._shifts[d].set(clock.direction * stride.size * moves)

    def _shifts_on(self, interpolant: Interpolant, stride: Stride, theta: ir.Node) -> Shifts:
        """How a turning point moves, from the interpolant alone."""
        system = self._member.system
        if not system.directions:
            return []
        n, h = system.states, self._member.clock.direction * stride.size

        def rate(t: ir.Node, *y_and_velocity: ir.Node) -> list[ir.Node]:
            y, velocity = y_and_velocity[:n], y_and_velocity[n:]
            return along(self._spec.function, [t, *y], [ir.const(1, t.type), *velocity])[1][:1]

        def blocks(vector: Vector) -> list[list[ir.Node]]:
            return [list(part) for part in system.states_in(vector)]

        function = ir.function("rate", [system.real] * (1 + 2 * n), rate)
        y, *tangents = blocks(interpolant.at(theta))
        velocity, *tangent_rates = blocks(interpolant.rate_at(theta) * (1 / h))
        acceleration = blocks(interpolant.bend_at(theta) * (1 / (h * h)))[0]
        operands = [self._time(stride.offset(theta)), *y, *velocity]
        _, (bend,) = along(function, operands, [self._member.zero + 1, *velocity, *acceleration])
        seeds = [[None, *s, *ds] for s, ds in zip(tangents, tangent_rates, strict=True)]
        _, pushed = system.directions.push(function, operands, seeds)
        return [-change / bend for (change,) in pushed]

    @property
    def _is_model_smooth(self) -> bool:
        return all(leaf.op != "texture" for leaf in self._member.system.function.leaves)

    @cached_property
    def _rate(self) -> ir.Function:
        """The function's derivative in time along the model's own flow, of `(t, *x)`."""
        velocity, states = self._member.stepper.velocity, self._member.system.states

        def rate(t: ir.Node, *x: ir.Node) -> list[ir.Node]:
            rates = [ir.const(1, t.type), *ir.inline(velocity, t, *x)[:states]]
            return along(self._spec.function, [t, *x[:states]], rates)[1][:1]

        return ir.function("rate", velocity.signature, rate)

    def _polish(self, offset: ir.Node, z: Vector, stride: Stride) -> tuple[ir.Node, Shifts]:
        """The interpolant's slope is an order less accurate than the model's: take that instead."""
        member, system = self._member, self._member.system
        t = system.model_time(self._time(offset))
        x, *tangents = z.split(system.width)
        (rate,), (bend,) = along(self._rate, [t, *x], [member.zero + 1, *member.velocity(t, x)])
        _, pushed = system.directions.push(self._rate, [t, *x], [[None, *s] for s in tangents])
        correction = -member.clock.direction * rate / bend
        is_smooth = abs(correction) <= _LARGEST_POLISH * stride.size
        shifts = [ir.select(is_smooth, -change / bend, math.nan) for (change,) in pushed]
        return ir.select(is_smooth, offset + correction, offset), shifts
