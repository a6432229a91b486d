"""Steps under error control: the one controller that every method shares."""

from __future__ import annotations

import math

import numpy as np

from .. import ir
from ..status import Status
from .member import Member, Stride
from .pace import Pace, Quiet, Take

# The controller works on base-2 logarithms, in float32 whatever the dtype.
_SAFETY = math.log2(0.9)
_MOST_SHRINKING, _MOST_GROWTH = math.log2(0.2), math.log2(10)
_LEAST_REMEMBERED, _LEAST_PREDICTED = math.log2(1e-4), math.log2(1e-2)
# The gains on this step's error and on the last one's, each over the order plus one (those of
# Hairer and Wanner's DOPRI5).
_GAIN, _MEMORY_GAIN = 0.85, 0.2
_LEAST_STEP_EPS = 8


class AdaptivePace(Pace):
    """Reads the arguments `first_step` (0 to choose it), `max_step` and `max_steps`."""

    def __init__(self, member: Member, stop: ir.Node) -> None:
        super().__init__(member, stop)
        method = member.stepper.method
        self._exponent = 1 / (min(method.order, method.error_order or method.order) + 1)
        self._max_step = ir.argument("max_step", member.clock.real)
        given = ir.argument("first_step", member.clock.real)
        first = ir.select(given > 0, given, self._first_step(stop - member.s.get()))
        self._size = ir.variable(ir.minimum(first, self._max_step))
        self._bias = ir.variable(_SAFETY, ir.F32)
        self._most_growth = ir.variable(_MOST_GROWTH, ir.F32)
        self._trend = ir.variable(-math.inf, ir.F32)
        self._attempts = ir.variable(0, ir.I32)
        self._model_failed_last = ir.variable(ir.FALSE)

    def advance(self, stop: ir.Node, take: Take, quiet: Quiet | None) -> None:
        member, clock, tolerances = self.member, self.member.clock, self.member.stepper.tolerances
        s, wanted, start = member.s.get(), self._size.get(), member.point()
        tiny = float(np.finfo(clock.real.dtype).tiny)
        least = ir.op("fma", _LEAST_STEP_EPS * clock.eps, abs(s), tiny)
        end = ir.minimum(s + ir.maximum(wanted, least), stop)
        size = end - s
        with member.system.watching_failures() as model_failed:
            step = member.stepper.attempt(start, clock.direction * size, None)
        assert step.error is not None
        error = tolerances.squared_norm(step.error, tolerances.weights(step.z, start.z))
        failed = model_failed.get()
        is_usable = step.converged & ~failed
        accepted = is_usable & (error <= 1)

        proposed = size * self._factor(ir.select(is_usable, error, math.inf), size, accepted)
        if stop is not clock.end:
            # A step that a stop cut short says little about how long the next may be.
            proposed = ir.select(accepted & (end >= stop), ir.maximum(proposed, wanted), proposed)
        self._size.set(ir.minimum(proposed, self._max_step))
        self._attempts.set(self._attempts.get() + 1)
        if failed is not ir.FALSE:
            self._model_failed_last.set(ir.select(accepted, self._model_failed_last.get(), failed))
        with ir.when(accepted):
            take(Stride(step, s, end, size))

        is_stuck = ~accepted & (wanted <= least)
        with ir.when(is_stuck | (member.running.get() & (self._attempts.get() >= self.max_steps))):
            status = ir.const(Status.STEP_TOO_SMALL, ir.I32)
            status = ir.select(ir.is_finite(error) | ~step.converged, status, Status.NOT_FINITE)
            status = ir.select(is_stuck, status, Status.MAX_STEPS)
            if failed is not ir.FALSE:
                # A state can stall at the edge of the model's domain before the step is least.
                status = ir.select(self._model_failed_last.get(), Status.MODEL_ERROR, status)
            member.end(status)

    @property
    def rejected(self) -> ir.Node:
        return self._attempts.get() - self.member.steps.get()

    def _factor(self, squared_error: ir.Node, size: ir.Node, accepted: ir.Node) -> ir.Node:
        """The ratio of the next step to this one. No step grows just after a rejection."""
        log_error = _log_root(squared_error)
        change = ir.op("fma", -_GAIN * self._exponent, log_error, self._bias.get())
        remembered = ir.maximum(log_error, _LEAST_REMEMBERED)
        if self.member.stepper.is_stiff:
            # Gustafsson's prediction: the step that would just do keeps changing as it last did.
            # Without it, every other attempt on the way into a fast transient is rejected.
            ideal = 2 * _log_root(size) - self._exponent * ir.maximum(log_error, _LEAST_PREDICTED)
            predicted = (ideal - self._trend.get()) + (_SAFETY - self._exponent * log_error)
            change = ir.select(accepted, ir.minimum(predicted, change), change)
            self._trend.set(ir.select(accepted, ideal, self._trend.get()))
        change = ir.clamp(change, _MOST_SHRINKING, self._most_growth.get())
        bias = ir.op("fma", _MEMORY_GAIN * self._exponent, remembered, _SAFETY)
        self._bias.set(ir.select(accepted, bias, self._bias.get()))
        self._most_growth.set(ir.select(accepted, ir.const(_MOST_GROWTH, ir.F32), 0))
        return ir.cast(_power_of_two(change), squared_error.type)

    def _first_step(self, room: ir.Node) -> ir.Node:
        """Hairer, Norsett and Wanner's estimate (Solving ODEs I, section II.4), from x alone."""
        member, system, real = self.member, self.member.system, self.member.clock.real
        start, tolerances = member.point(), member.stepper.tolerances
        assert start.slope is not None
        x, slope = start.z[: system.width], start.slope[: system.width]
        weights = [weight.computed() for weight in tolerances.weights(x)]
        log_x, log_slope = (_log_root(tolerances.squared_norm(v, weights)) for v in (x, slope))

        trial = ir.cast(_power_of_two(log_x - log_slope + math.log2(0.01)), real)
        is_blind = ir.minimum(log_x, log_slope) < math.log2(1e-5)
        trial = ir.minimum(ir.select(is_blind, 1e-6 * room, trial), room)
        h = member.clock.direction * trial
        ahead, _ = system.apply(system.function, system.model_time(start.t + h), x.plus(h, slope))
        log_curvature = _log_root(tolerances.squared_norm((ahead - slope) * (1 / trial), weights))

        log_size = (math.log2(0.01) - ir.maximum(log_slope, log_curvature)) * self._exponent
        return ir.minimum(100 * trial, ir.cast(_power_of_two(log_size), real))


def _log_root(square: ir.Node) -> ir.Node:
    """log2(sqrt(square)) to 0.05, read off the bits. NaN counts as huge."""
    bits = ir.bitcast(ir.minimum(ir.cast(square, ir.F32), 2.0**126), ir.I32)
    return ir.op("fma", ir.cast(bits, ir.F32), 2.0**-24, -63.5)


def _power_of_two(x: ir.Node) -> ir.Node:
    """2**x to 6% for |x| < 127: continuous, rising, and exact at whole x."""
    return ir.bitcast(ir.cast(ir.op("fma", x, 2.0**23, 127 * 2.0**23), ir.I32), ir.F32)
