"""The greatest or least value of a function along a trajectory, and its time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

from ... import ir
from ...ir import Op
from ...ir.core.launch import Output
from ...status import Status
from ..clock import STORED_TIME
from ..member import Member
from ..model.model import Model
from ..results import with_tangents, write
from ..roots import Scanner
from ..sensitivities.tangents import Corner, Shifts, Tangents
from ..spec import Spec, SummarySpec
from ..steppers.stepper import Interpolant
from ..steps import Advance, Attempt
from ..vectors import Vector
from .integrals import window_offsets
from .observer import End, Jump, Observer

# A turning point is moved by Newton's method only within this share of its step.
_LARGEST_POLISH = 0.01
# Values within this many rounding errors are the same: a few for each operation that made them.
_SAME_VALUE = 64
# At a corner the slope changes at once: probes this many times farther off see little more of it.
_FAR_PROBE = 16
# Gives a better offset for a turning point, and how that moves with the inputs.
Refinement = Callable[[], tuple[ir.Node, Shifts]]


class _Plateau:
    """A value that stops rising at a switch may still creep up by rounding. Its time then stays.

    Attributes:
        top: A value must reach this to have a time of its own.
        may_begin: The best value so far is that just short of a switch.
        size: The greatest magnitude so far, which sets that of the rounding.
    """

    def __init__(self, zero: ir.Node) -> None:
        self.top, self.size = ir.variable(zero - math.inf), ir.variable(zero)
        self.may_begin = ir.variable(ir.FALSE)

    def begin(self, value: ir.Node) -> None:
        self.top.set(value + _SAME_VALUE * value.type.eps * self.size.get() + value.type.tiny)
        self.may_begin.set(False)


class Extremum(Observer):
    """Candidates are the ends of steps and of the window, and turning points of the interpolant.

    A minimum is the maximum of the negative.
    """

    sees_every_step = shares_interpolant = True

    def __init__(self, member: Member, tangents: Tangents, number: int, spec: SummarySpec) -> None:
        self._member, self._tangents = member, tangents
        self._number = number
        self._spec = spec
        self._sign = 1 if spec.kind == "max" else -1
        self._best = ir.variable(-math.inf, member.clock.real)
        self._offset = ir.variable(math.nan, member.clock.real)
        # How the best value and its time move with the inputs.
        self._slopes = [ir.variable(zero) for zero in tangents.still]
        self._shifts = [ir.variable(zero) for zero in tangents.still]
        self._scanner = Scanner(member, direction=-1)
        self._has_switches = bool(spec.model.context or spec.model.next_switch)
        is_switched = spec.timed and member.system.model.context is not None
        self._plateau = _Plateau(member.zero) if is_switched else None

    @classmethod
    def outputs(cls, spec: Spec, times: int, directions: int) -> dict[str, Output]:
        found = {}
        for k, summary in enumerate(spec.summaries):
            if summary.is_extremum:
                found[f"summary{k}"] = Output((), spec.real.dtype)
            if summary.timed:
                found[f"summary_time{k}"] = Output((), STORED_TIME[spec.real].dtype)
        return with_tangents(found, directions, spec.real)

    @classmethod
    def all_of(cls, spec: Spec, member: Member, tangents: Tangents) -> list[Extremum]:
        numbered = enumerate(() if spec.diffusion else spec.summaries)
        return [cls(member, tangents, k, each) for k, each in numbered if each.is_extremum]

    def on_arrival(self) -> None:
        self._offer_state(after_events=False)
        if self._plateau:
            self._plateau.may_begin.set(ir.equal(self._member.s.get(), self._offset.get()))

    def on_jump(self, jump: Jump, shifts: Shifts) -> None:
        if jump is Jump.STATE:
            self._offer_state(after_events=True)
            self.before_jump(shifts)
        elif self._has_switches:
            self._offer_far_side()
            self.before_jump(shifts)
        if self._plateau and jump is Jump.MODEL:
            with ir.when(self._plateau.may_begin.get()):
                here = self._member.s.get(), self._member.z.get(), self._tangents.still
                self._plateau.begin(ir.maximum(self._evaluate(*here)[0], self._best.get()))

    def _offer_state(self, *, after_events: bool) -> None:
        """Offer the member's state. At the window's opening, only that after any events counts."""
        member = self._member
        s, (opens, closes) = member.s.get(), self._window()
        slack = member.clock.slack(s)
        has_opened = s >= opens - slack if after_events else s > opens + slack
        is_inside = has_opened & (s <= closes + slack) if self._spec.windowed else ir.TRUE
        with ir.when(is_inside):
            self._offer(s, member.z.get(), on_switch=after_events)

    def _offer_far_side(self) -> None:
        """Offer the far side of a switch in time, at which the function itself may have jumped."""
        member = self._member
        s, (opens, closes) = member.s.get(), self._window()
        slack = member.clock.slack(s)
        with ir.when((s >= opens - slack) & (s < closes - slack) & member.running.get()):
            self._offer(s, member.z.get())

    def before_jump(self, shifts: Shifts, corner: Corner | None = None) -> None:
        """If the extremum so far is the member's state, let it move with this moment."""
        member = self._member
        if shifts.is_still:
            return
        s = member.s.get()
        value, tangents, _ = self._evaluate(s, self._tangents.at_moving_time(shifts), shifts)
        is_best = value >= self._best.get()
        if self._has_switches:
            # Where the function only turns a corner, its sides differ by rounding.
            gap = _SAME_VALUE * member.clock.eps * (abs(value) + abs(self._best.get()))
            is_best = value >= self._best.get() - gap
        with ir.when(ir.equal(s, self._offset.get()) & is_best):
            for d, (shift, tangent) in enumerate(zip(shifts, tangents, strict=True)):
                stays = ir.equal(shift, 0)
                if corner is not None:
                    is_higher = corner.side * (tangent - self._slopes[d].get()) > 0
                    stays = ~(ir.equal(corner.direction, d) & (corner.is_first | is_higher))
                for variable, moving in ((self._shifts[d], shift), (self._slopes[d], tangent)):
                    variable.set(ir.select(stays, variable.get(), moving))

    def cover(self, advance: Advance) -> None:
        attempt, theta, interpolant = advance.attempt, advance.theta, advance.interpolant()
        first, last = self._member.zero, theta
        if self._spec.windowed:
            edges = [(edge - attempt.begin) / attempt.size for edge in self._window()]
            margin = self._member.clock.slack(attempt.begin) / attempt.size
            for edge, earliest in zip(edges, (-margin, margin), strict=True):
                with ir.when((edge >= earliest) & (edge < theta - margin)):
                    self._offer(attempt.offset(edge), interpolant.at(ir.maximum(edge, 0)))
            first, last = ir.maximum(edges[0], 0), ir.minimum(edges[1], theta)
        if not self._member.stepper.holds_still:
            with ir.when(first < last):
                self._offer_turning_points(attempt, first, last, interpolant)

    def finish(self, end: End) -> None:
        # No step starts from the last state, though a window may open or a switch lie there.
        if self._has_switches or self._spec.windowed:
            self._offer_state(after_events=True)
        self.before_jump(end.shifts)
        member, offset = self._member, self._offset.get()
        is_known = member.is_sound & ir.equal(offset, offset)

        def known(value: ir.Node) -> ir.Node:
            return ir.select(is_known, value, math.nan)

        tangents = [known(self._sign * tangent.get()) for tangent in self._slopes]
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
        t = self._time(offset, on_switch)
        ((value,), failed), pushed = self._tangents.push(self._spec.model, t, z, shifts)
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
        value, tangents, failed = self._evaluate(offset, z, self._tangents.still, on_switch)
        member.fail_if(failed, Status.MODEL_ERROR)
        member.fail_if(ir.unequal(value, value), Status.NOT_FINITE)
        is_first = ir.unequal(self._offset.get(), self._offset.get())
        if self._plateau:
            self._plateau.size.set(ir.maximum(abs(value), self._plateau.size.get()))
        with ir.when((value > self._best.get()) | is_first):
            self._best.set(value)
            for variable, tangent in zip(self._slopes, tangents, strict=True):
                variable.set(tangent)
            with ir.when(value >= self._plateau.top.get() if self._plateau else ir.TRUE):
                shifts = self._tangents.still
                if refine is not None and self._spec.timed:
                    offset, shifts = refine()
                self._offset.set(offset)
                for variable, shift in zip(self._shifts, shifts, strict=True):
                    variable.set(shift)

    def _offer_turning_points(
        self, attempt: Attempt, first: ir.Node, last: ir.Node, interpolant: Interpolant
    ) -> None:
        def rise(theta: ir.Node) -> ir.Node:
            value, rate = self._rise(attempt, theta, interpolant)
            # A rise that rounding would hide is none, and nor is one that is not finite.
            is_felt = (abs(rate) > 4 * self._member.clock.eps * abs(value)) & ir.is_finite(rate)
            return ir.select(is_felt, rate, 0)

        theta, value, more = ir.variable(first), ir.variable(rise(first)), ir.variable(ir.TRUE)
        allowance = self._scanner.allowance()
        with ir.repeat_while(more, trips=1):
            turn = self._scanner.scan(rise, attempt, (theta.get(), last), value.get(), allowance)
            with ir.when(turn.found):
                self._offer_turn(attempt, turn.near, interpolant)
            theta.set(turn.far)
            value.set(turn.value)
            more.set(turn.found & (turn.far < last) & (allowance.get() > 0))

    def _rise(
        self, attempt: Attempt, theta: ir.Node, interpolant: Interpolant
    ) -> tuple[ir.Node, ir.Node]:
        """The function's value, and the signed value's derivative in theta."""
        member, states = self._member, self._member.system.states
        point = self._time(attempt.offset(theta)), interpolant.at(theta)[:states]
        rates = member.clock.direction * attempt.size, interpolant.rate_at(theta)[:states]
        ((value,), _), (rate,) = self._spec.model.along(point, rates)
        return value, self._sign * rate

    def _offer_turn(self, attempt: Attempt, theta: ir.Node, interpolant: Interpolant) -> None:
        offset, z = attempt.offset(theta), interpolant.at(theta).computed()
        best = self._best.get()
        if self._member.stepper.is_stiff:
            self._offer(offset, z, lambda: (offset, self._shifts_on(interpolant, attempt, theta)))
        elif self._is_model_smooth:
            self._offer(offset, z, lambda: self._polish(offset, z, attempt))
        else:
            self._offer(offset, z)
        is_a_state = self._spec.model.formulas[0] in self._spec.model.function.params
        if (self._slopes or self._spec.timed) and not is_a_state:
            with ir.when(self._best.get() > best):
                self._mend_corner(attempt, theta, interpolant)

    def _mend_corner(self, attempt: Attempt, theta: ir.Node, interpolant: Interpolant) -> None:
        """A peak at a corner of the function, as `min` and `abs` make, is where its sides meet."""
        clock = self._member.clock
        near = math.sqrt(clock.eps) + clock.nudge(attempt.end) / attempt.size
        rises = ir.array(clock.real, 4)
        with ir.loop(0, 4) as i:
            away = ir.select(i < 2, near, _FAR_PROBE * near)
            probe = theta + ir.select(ir.equal(i & 1, 0), -away, away)
            rises[i] = self._rise(attempt, probe, interpolant)[1]
        fall = rises[0] - rises[1]
        least = ir.maximum(
            0.5 * (rises[2] - rises[3]), _SAME_VALUE * clock.eps * abs(self._best.get())
        )
        with ir.when(fall > least):
            self._offset.set(attempt.offset(theta))
            before, after = (
                self._evaluate(attempt.offset(side), interpolant.at(side), self._tangents.still)[1]
                for side in (theta - near, theta + near)
            )
            for d, (left, right) in enumerate(zip(before, after, strict=True)):
                moves = (right - left) / fall
                self._slopes[d].set(left + rises[0] * moves)
                self._shifts[d].set(clock.direction * attempt.size * moves)

    def _shifts_on(self, interpolant: Interpolant, attempt: Attempt, theta: ir.Node) -> Shifts:
        """How a turning point moves, from the interpolant alone."""
        system = self._member.system
        if not system.directions:
            return self._tangents.still
        n, h = system.states, self._member.clock.direction * attempt.size

        def rate(t: ir.Node, y: Vector, velocity: Vector) -> tuple[Vector, ir.Node]:
            return self._spec.model.along((t, y), (ir.const(1, t.type), velocity))[1], ir.FALSE

        def blocks(vector: Vector) -> list[Vector]:
            return [Vector.unrolled(list(part), system.real) for part in system.states_in(vector)]

        model = Model.define("rate", system.real, [n, n], rate)
        y, *tangents = blocks(interpolant.at(theta))
        velocity, *tangent_rates = blocks(interpolant.rate_at(theta) * (1 / h))
        acceleration = blocks(interpolant.bend_at(theta) * (1 / (h * h)))[0]
        point = self._time(attempt.offset(theta)), y, velocity
        _, (bend,) = model.along(point, (self._member.zero + 1, velocity, acceleration))
        seeds = [(None, s, ds) for s, ds in zip(tangents, tangent_rates, strict=True)]
        _, pushed = model.push(system.directions, point, seeds)
        return Shifts(-change / bend for (change,) in pushed)

    @property
    def _is_model_smooth(self) -> bool:
        return all(leaf.op is not Op.TEXTURE for leaf in self._member.system.model.function.leaves)

    @cached_property
    def _rate(self) -> Model:
        """The function's derivative in time along the model's own flow, of `(t, x)`."""
        velocity, states = self._member.stepper.velocity, self._member.system.states

        def rate(t: ir.Node, x: Vector) -> tuple[Vector, ir.Node]:
            rates = ir.const(1, t.type), velocity(t, x).values[:states]
            return self._spec.model.along((t, x[:states]), rates)[1], ir.FALSE

        return Model.define("rate", velocity.real, [velocity.width], rate)

    def _polish(self, offset: ir.Node, z: Vector, attempt: Attempt) -> tuple[ir.Node, Shifts]:
        """The interpolant's slope is an order less accurate than the model's: take that instead."""
        member, system = self._member, self._member.system
        t = system.model_time(self._time(offset))
        x, *tangents = z.split(system.width)
        ((rate,), _), (bend,) = self._rate.along((t, x), (member.zero + 1, member.velocity(t, x)))
        _, pushed = self._rate.push(system.directions, (t, x), [(None, s) for s in tangents])
        correction = -member.clock.direction * rate / bend
        is_smooth = abs(correction) <= _LARGEST_POLISH * attempt.size
        shifts = Shifts(ir.select(is_smooth, -change / bend, math.nan) for (change,) in pushed)
        return ir.select(is_smooth, offset + correction, offset), shifts
