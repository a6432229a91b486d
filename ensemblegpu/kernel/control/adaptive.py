"""Steps under error control: the one controller that every method shares."""

from __future__ import annotations

import math
from typing import NamedTuple

from ... import ir
from ...status import Status
from ..member import Member
from ..spec import Spec
from ..steps import Attempt
from ..vectors import Vector
from .controller import Controller
from .features import FeatureGuard
from .guard import Guard
from .limits import Budget, LeastStep
from .rough_powers import from_log, log_of, log_of_power
from .scales import ScaleGuard
from .settling import SettlingGuard
from .signs import SignGuard
from .stiffness import StiffnessGuard

GUARDS: tuple[type[Guard], ...] = (
    ScaleGuard,
    FeatureGuard,
    SignGuard,
    StiffnessGuard,
    SettlingGuard,
)

# These are the defaults of Hairer and Wanner's DOPRI5: the safety factor, the bounds on a step's
# change, and the least error that is remembered.
_SAFETY = 0.9
_MOST_SHRINKING, _MOST_GROWTH = 0.2, 10
_LEAST_REMEMBERED = 1e-4
# The gains on this step's error and on the last one's, each over the order plus one (DOPRI5 too).
_GAIN, _MEMORY_GAIN = 0.85, 0.2
# The least error in Gustafsson's prediction, as in their RADAU5.
_LEAST_PREDICTED = 1e-2
# In tolerances. A state that starts at zero with no atol is past any, and would begin at 1e-150.
_LARGEST_TRUSTED = 2.0**63


class _Trial(NamedTuple):
    """What `attempt` found out, for `check_progress`."""

    squared_error: ir.Node
    model_failed: ir.Node
    is_least: ir.Node
    is_cut: ir.Node


class AdaptiveController(Controller):
    """A PI controller, which is also predictive for stiff methods.

    It reads the arguments `first_step` (0 to choose it), `max_step` and `max_steps`.
    """

    guards = GUARDS

    def __init__(self, spec: Spec, member: Member, stop: ir.Node) -> None:
        super().__init__(spec, member, stop)
        self._least, self._budget = LeastStep(member), Budget(member, self.max_steps)
        self._guards = [x for kind in self.guards for x in kind.all_of(spec, member, self._least)]
        method, real = member.stepper.method, member.clock.real
        # How the ideal step goes with the square of the error.
        self._exponent = 0.5 / (min(method.order, method.error_order or method.order) + 1)
        self._max_step = ir.argument("max_step", real)
        given = ir.argument("first_step", real)
        room = ir.minimum(stop - member.s.get(), member.clock.span)
        estimate = self._first_step(room)
        for guard in self._guards:
            estimate = guard.first_step(estimate)
        first = ir.select(given > 0, given, estimate)
        self._size = ir.variable(ir.minimum(first, self._max_step))
        self._bias = ir.variable(log_of(_SAFETY))
        self._most_growth = ir.variable(log_of(_MOST_GROWTH))
        self._trend = ir.variable(log_of(2.0**-1022))
        self._model_failed_last, self._has_stalled = ir.variable(ir.FALSE), ir.variable(ir.FALSE)

    def attempt(self, stop: ir.Node) -> Attempt:
        member, clock, tolerances = self.member, self.member.clock, self.member.stepper.tolerances
        s, wanted, start = member.s.get(), self._size.get(), member.point()
        end, size, is_fine, is_least = self._least.extent(wanted, stop)
        with member.system.watching_failures() as model_failed:
            step = member.stepper.attempt(start, clock.direction * size, None)
        assert step.error is not None
        error = tolerances.squared_norm(step.error, tolerances.weights(step.z, start.z))
        failed = model_failed.get()
        is_usable = step.converged & ~failed
        attempt = Attempt(step, s, end, size, is_usable & (error <= 1), is_fine)
        longest = self._max_step
        for guard in self._guards:
            attempt, bound = guard.review(attempt)
            longest = longest if bound is None else ir.minimum(bound, longest)
        accepted = attempt.is_accepted

        proposed = size * self._factor(ir.select(is_usable, error, math.inf), size, accepted)
        is_cut = ir.FALSE if stop is clock.end else accepted & (end >= stop)
        if is_cut is not ir.FALSE:
            # A step that a stop cut short says little about how long the next may be.
            proposed = ir.select(is_cut, ir.maximum(proposed, wanted), proposed)
            self._budget.excuse(is_cut)
        excused = ir.variable(is_cut)
        with ir.when(self._max_step < math.inf):
            is_longest = accepted & (wanted >= self._max_step)
            self._budget.excuse(is_longest & ~is_cut)
            excused.set(is_longest | is_cut)
        self._size.set(ir.minimum(proposed, longest))
        self._budget.count()
        if failed is not ir.FALSE:
            self._model_failed_last.set(ir.select(accepted, self._model_failed_last.get(), failed))
        self._trial = _Trial(error, failed, is_least, excused.get())
        return attempt

    def excuse(self, is_cut_by_knot: ir.Node) -> None:
        self._budget.excuse(is_cut_by_knot & ~self._trial.is_cut)

    def restart(self, before: Vector) -> None:
        self._least.restart()
        for guard in self._guards:
            guard.restart(before)

    def accept(self, attempt: Attempt, theta: ir.Node) -> None:
        for guard in self._guards:
            guard.accept(attempt)

    def check_progress(self, attempt: Attempt) -> None:
        with ir.when(attempt.is_fine | self._budget.may_be_spent, ir.Likelihood.RARE):
            with ir.when(attempt.is_fine & attempt.is_accepted):
                self._least.take(attempt.begin, attempt.end, attempt.size)
            self._end_if_stalled(attempt)

    def _end_if_stalled(self, attempt: Attempt) -> None:
        member, step, (error, failed, is_least, _) = self.member, attempt.step, self._trial
        is_stuck = ~attempt.is_accepted & is_least
        with ir.when(is_stuck | (member.running.get() & self._budget.is_spent)):
            status = ir.const(Status.STEP_TOO_SMALL, ir.I32)
            status = ir.select(ir.is_finite(error) | ~step.converged, status, Status.NOT_FINITE)
            status = ir.select(is_stuck, status, Status.MAX_STEPS)
            if failed is not ir.FALSE:
                # A state can stall at the edge of the model's domain before the step is least.
                status = ir.select(self._model_failed_last.get(), Status.MODEL_ERROR, status)
            self._has_stalled.set(is_stuck)
            member.end(status)

    @property
    def has_stalled(self) -> ir.Node:
        return self._has_stalled.get()

    @property
    def rejected(self) -> ir.Node:
        return self._budget.attempts.get() - self.member.steps.get()

    def _factor(self, squared_error: ir.Node, size: ir.Node, accepted: ir.Node) -> ir.Node:
        """The ratio of the next step to this one. No step grows just after a rejection."""
        exponent, safety = self._exponent, log_of(_SAFETY)
        change = self._bias.get() - log_of_power(squared_error, _GAIN * exponent)
        if self.member.stepper.is_stiff:
            # Gustafsson's prediction: the step that would just do keeps changing as it last did.
            # Without it, every other attempt on the way into a fast transient is rejected.
            excess, least = log_of_power(squared_error, exponent), _LEAST_PREDICTED**2
            ideal = log_of_power(size, 1) - ir.maximum(excess, log_of(least**exponent))
            predicted = (ideal - self._trend.get()) + (safety - excess)
            change = ir.select(accepted, ir.minimum(predicted, change), change)
            self._trend.set(ir.select(accepted, ideal, self._trend.get()))
        change = ir.clamp(change, log_of(_MOST_SHRINKING), self._most_growth.get())
        power, least = _MEMORY_GAIN * exponent, _LEAST_REMEMBERED**2
        remembered = ir.maximum(log_of_power(squared_error, power), log_of(least**power))
        self._bias.set(ir.select(accepted, remembered + safety, self._bias.get()))
        self._most_growth.set(ir.select(accepted, log_of(_MOST_GROWTH), 0))
        return from_log(change, size.type)

    def _first_step(self, room: ir.Node) -> ir.Node:
        """Hairer, Norsett and Wanner's estimate (Solving ODEs I, section II.4), from x alone."""
        member, system, real = self.member, self.member.system, self.member.clock.real
        start, tolerances = member.point(), member.stepper.tolerances
        assert start.slope is not None
        x, slope = start.z[: system.width], start.slope[: system.width]
        weights = [weight.computed() for weight in tolerances.weights(x)]

        def squared_norm(vector: Vector) -> ir.Node:
            return ir.minimum(tolerances.squared_norm(vector, weights), _LARGEST_TRUSTED**2)

        of_x, of_slope = squared_norm(x), squared_norm(slope)
        trial = 0.01 * from_log(log_of_power(of_x, 0.5) - log_of_power(of_slope, 0.5), real)
        is_blind = ir.minimum(of_x, of_slope) < 1e-5**2
        trial = ir.minimum(ir.select(is_blind, 1e-6 * room, trial), room)
        h = member.clock.direction * trial
        ahead = system.apply(system.model, system.model_time(start.t + h), x.plus(h, slope)).values
        largest = ir.maximum(of_slope, squared_norm((ahead - slope) * (1 / trial)))

        log_size = log_of(0.01 ** (2 * self._exponent)) - log_of_power(largest, self._exponent)
        return ir.minimum(100 * trial, from_log(log_size, real))
