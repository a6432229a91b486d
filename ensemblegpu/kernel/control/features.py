"""No step passes over a pulse, a barrier, a rough stretch of a table or a pole.

The error estimate knows the model only where a step has sampled it. So the signals that make such
features are bounded along the step, which is rejected if one of them changes by too much.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ... import ir
from ...ir import Op
from ..analysis.features import Feature, Kind, find_features, record
from ..analysis.switches import in_closed_form
from ..member import Member
from ..model.model import Model
from ..roots import POINTS, bounds
from ..spec import Spec
from ..steps import Attempt
from ..vectors import Vector, VectorVariable, indices
from .guard import Guard, Verdict
from .limits import LeastStep

# A level matters within the first of these, beyond which a tail is below 1e-13. There it may change
# by the second in a step, so that some stage meets a pulse at a twentieth of its height or more.
_ACTIVE, _LEVEL_CHANGE = 30, 8
# A peak of a table takes up at least two units of its gauge.
_GAUGE_CHANGE = 1.5
# A denominator may dip to this share of what it is at the ends of a step.
_DEEPEST_DIP = 0.25
# A rejected step is cut to no less than this share, and one that dips to just that.
_MOST_SHRINKING, _SAFETY = 0.3, 0.8
# A signal that jumps stops no step below this share of the span, or this many slacks of the clock.
_LEAST_SHARE, _LEAST_SLACKS = 1e-13, 64
# A state that bends by fewer tolerances than this may do so by the errors of the step.
_LEAST_BEND = 10
# How often a step is halved to find the zero of a denominator, and how many distances from that are
# looked at, each a quarter of the last.
_HALVINGS, _RUNGS = {ir.F32: 22, ir.F64: 48}, {ir.F32: 8, ir.F64: 18}

Source = tuple[Model, list[Feature]]


class FeatureGuard(Guard):
    def __init__(self, member: Member, sources: Sequence[Source]) -> None:
        self._member = member
        self._pole = ir.variable(member.zero - math.inf)
        self._plain, self._curved = (_Signals(member, sources, each) for each in (False, True))

    @classmethod
    def all_of(cls, spec: Spec, member: Member, least: LeastStep) -> Sequence[Guard]:
        conditions = [event.condition for event in spec.events if event.condition]
        extrema = [summary.model for summary in spec.summaries if summary.is_extremum]
        found = [_source(each.smooth) for each in (member.system.model, *conditions, *extrema)]
        return [cls(member, found)] if any(features for _, features in found) else []

    def review(self, attempt: Attempt) -> Verdict:
        member, clock, path = self._member, self._member.clock, _Path(self._member, attempt)
        excess, flips = ir.variable(member.zero), ir.variable(ir.FALSE)
        for signals, thetas, bound in (
            (self._plain, (0, 0.5, 1), _bounds_of_three),
            (self._curved, POINTS, bounds),
        ):
            samples = [signals.at(*path.at(theta)) for theta in thetas] if signals.parts else []
            for kind, part in signals.parts.items():
                own = [each[part] for each in samples]
                for i in indices(own[0].size):
                    values = [each[i] for each in own]
                    excess.set(ir.maximum(_excess(kind, values, *bound(values)), excess.get()))
                    if kind is Kind.DENOMINATOR:
                        flips.set(flips.get() | _differ(values[0], values[-1]))
        span = clock.span
        least = clock.slacks(_LEAST_SLACKS, attempt.end) + _LEAST_SHARE * span
        excess.set(ir.select(attempt.size > least, excess.get(), 0))
        with ir.when(flips.get() & attempt.is_accepted & (excess.get() <= 1), ir.Likelihood.RARE):
            # Steps grow too short to tell a pole from noise, so one that was found is remembered.
            is_pole = (attempt.begin < self._pole.get()) | self._meets_pole(attempt)
            excess.set(ir.select(is_pole, math.inf, excess.get()))
            is_new = is_pole & (attempt.begin >= self._pole.get())
            self._pole.set(ir.select(is_new, attempt.end, self._pole.get()))
        longest = attempt.size * ir.maximum(_SAFETY / excess.get(), _MOST_SHRINKING)
        is_accepted = attempt.is_accepted & (excess.get() <= 1)
        return Verdict(replace(attempt, is_accepted=is_accepted), longest)

    def restart(self, before: Vector) -> None:
        self._pole.set(-math.inf)

    def _meets_pole(self, attempt: Attempt) -> ir.Node:
        """Whether the model grows as a power of the distance, toward the zero of a denominator."""
        member, system, real = self._member, self._member.system, self._member.clock.real
        start = member.x.map(ir.without_derivative).computed()
        change = (attempt.step.z[: system.width].map(ir.without_derivative) - start).computed()
        weights = member.stepper.tolerances.weights(start, start + change)[0]

        def at(theta: ir.Node) -> tuple[ir.Node, Vector]:
            t = system.model_time(member.clock.time(attempt.offset(theta)))
            return t, start.plus(theta, change).computed()

        zero = self._first_zero(at)
        last = VectorVariable(start)
        rise, ratio = ir.variable(math.nan, real), ir.variable(math.nan, real)
        distance, streak, found = ir.variable(zero), ir.variable(0, ir.I32), ir.variable(ir.FALSE)
        with ir.loop(0, _RUNGS[real]) as rung:
            f = system.apply(system.model, *at(zero - distance.get())).values
            gaps = (f - last.get()).map(lambda gap, weight: abs(gap) * weight, weights)
            total = ir.select(rung > 0, gaps.reduce(ir.Node.__add__, member.zero), math.nan)
            now = total / rise.get()
            # Rounding noise about a 0 / 0 grows too, but not so evenly.
            is_even = (now > 1.5) & (abs(now - ratio.get()) < 0.03 * now)
            streak.set(ir.select(is_even, streak.get() + 1, 0))
            found.set(found.get() | (streak.get() >= 2))
            last.set(f)
            rise.set(total)
            ratio.set(now)
            distance.set(0.25 * distance.get())
        return found.get()

    def _first_zero(self, at: Callable[[ir.Node], tuple[ir.Node, Vector]]) -> ir.Node:
        """The theta at which some denominator changes its sign."""
        zero = self._member.zero
        groups = [each for each in (self._plain, self._curved) if Kind.DENOMINATOR in each.parts]
        sizes = [len(range(each.size)[each.parts[Kind.DENOMINATOR]]) for each in groups]
        firsts = [VectorVariable(Vector.filled(size, zero)) for size in sizes]
        low, high = ir.variable(zero), ir.variable(zero + 1)
        with ir.loop(0, _HALVINGS[zero.type]) as halving:
            middle = ir.select(halving > 0, 0.5 * (low.get() + high.get()), 0)
            has_flipped = ir.variable(ir.FALSE)
            for signals, first in zip(groups, firsts, strict=True):
                values = signals.at(*at(middle))[signals.parts[Kind.DENOMINATOR]]
                with ir.when(ir.equal(halving, 0)):
                    first.set(values)
                for i in indices(values.size):
                    has_flipped.set(has_flipped.get() | _differ(first.get()[i], values[i]))
            low.set(ir.select(has_flipped.get(), low.get(), middle))
            high.set(ir.select(has_flipped.get(), middle, high.get()))
        return low.get()


def _source(model: Model) -> Source:
    function = ir.without_calls(model.function)
    features = find_features(function, model.width, ())
    if any(each.kind in (Kind.GAUGE, Kind.CORNER) for each in features):
        features = find_features(function, model.width, in_closed_form(function))
    return Model(function, model.context), features


class _Signals:
    """The curved signals of all the functions, or the others.

    Attributes:
        parts: Where those of each kind are.
    """

    def __init__(self, member: Member, sources: Sequence[Source], is_curved: bool) -> None:
        self._system = system = member.system
        chosen = [(model, [x for x in each if x.is_curved == is_curved]) for model, each in sources]
        self.parts: dict[Kind, slice] = {}
        self.size = 0
        for kind in Kind:
            if count := sum(x.slots for _, each in chosen for x in each if x.kind is kind):
                self.parts[kind] = slice(self.size, self.size + count)
                self.size += count

        def body(t: ir.Node, x: Vector) -> tuple[list[ir.Node], ir.Node]:
            found: dict[Kind, list[ir.Node]] = {kind: [] for kind in Kind}
            for model, features in (each for each in chosen if each[1]):
                integrals = Vector.filled(model.width - x.size, ir.const(0, t.type))
                signals = record(model.function, features, *model.arguments((t, x, integrals)))
                for feature, own in zip(features, signals, strict=True):
                    found[feature.kind] += own.pieces()
            return [signal for each in found.values() for signal in each], ir.FALSE

        self._model = Model.define("signals", system.real, [system.states], body)

    def at(self, t: ir.Node, x: Vector) -> Vector:
        return self._system.apply(self._model, t, x[: self._system.states]).values


class _Path:
    """A cubic along the step, without the motions that may be errors of it."""

    def __init__(self, member: Member, attempt: Attempt) -> None:
        self._member, self._attempt = member, attempt
        n, step, tolerances = member.system.states, attempt.step, member.stepper.tolerances
        h, weights = (
            member.clock.direction * attempt.size,
            tolerances.weights(step.z, member.z.get()),
        )
        if member.stepper.is_stiff:  # Its slopes are mostly errors times the stiffness.
            rates = [step.interpolant().rate_at(member.zero + theta) for theta in (0, 1)]
        else:
            assert member.slope and step.slope
            rates = [member.slope.get() * h, step.slope * h]

        def felt(x: ir.Node, is_felt: ir.Node) -> ir.Node:
            return ir.without_derivative(ir.select(is_felt, x, 0))

        change = step.z[:n] - member.y
        self._start = member.y.map(ir.without_derivative).computed()
        self._change = change.map(
            lambda x, atol: felt(x, abs(x) > atol), tolerances.absolute()[0][:n]
        ).computed()
        self._bends = [
            bend.map(lambda x, w: felt(x, abs(x) * w > _LEAST_BEND), weights[0][:n]).computed()
            for bend in (rates[0][:n] - change, change - rates[1][:n])
        ]

    def at(self, theta: float) -> tuple[ir.Node, Vector]:
        member, attempt, x = self._member, self._attempt, self._start
        offset = attempt.end if theta == 1 else ir.op(Op.FMA, theta, attempt.size, attempt.begin)
        if theta:
            x = x.plus(theta, self._change)
        if 0 < theta < 1:
            for weight, bend in zip((1 - theta, theta), self._bends, strict=True):
                x = x.plus(theta * (1 - theta) * weight, bend)
        return member.system.model_time(member.clock.time(offset)), x.computed()


def _bounds_of_three(samples: Sequence[ir.Node]) -> tuple[ir.Node, ir.Node]:
    """Those of the parabola through the ends and the middle, by its halves' control points."""
    first, middle, last = samples
    spread = 0.25 * abs(last - first)
    low, high = ir.minimum(first, last), ir.maximum(first, last)
    return ir.minimum(middle - spread, low), ir.maximum(middle + spread, high)


def _differ(a: ir.Node, b: ir.Node) -> ir.Node:
    return a * ir.op(Op.COPYSIGN, 1, b) < 0


def _excess(kind: Kind, samples: Sequence[ir.Node], low: ir.Node, high: ir.Node) -> ir.Node:
    """About how many times too long the step is. It is NaN if the signal does not matter."""
    first, last = samples[0], samples[-1]
    if kind is Kind.GAUGE:
        return (high - low) * (1 / _GAUGE_CHANGE)
    if kind is Kind.LEVEL:
        active = ir.minimum(_ACTIVE, high) - ir.maximum(-_ACTIVE, low)
        return ir.op(Op.FMA, first - last, 0, active * (1 / _LEVEL_CHANGE))
    nearest, ends = ir.select(first > 0, low, -high), ir.minimum(abs(first), abs(last))
    least = _DEEPEST_DIP * ends if kind is Kind.DENOMINATOR else ir.const(0, first.type)
    is_hidden = (first * last > 0) & (nearest < least)
    return ir.select(is_hidden, _SAFETY / _MOST_SHRINKING, ir.const(0, first.type))
