"""The default absolute tolerance, which follows the size of each item of z.

It is the given default times the greatest size that the item has had, and never more than that
default. Two kinds of item have no size to go by:

- A *young* one has begun at zero and rises as a high power of the time, like the far end of a
  chain. No step gets it right relative to itself, and none need to, since it will be far larger.
  Of the young items, only the one that a step resolves best is held to a relative tolerance, and
  that is a loose one. The others follow from it.
- One that holds only the errors of the others, or rounding noise, gets a floor from the terms of
  its equation. Those are measured by asking the model again, with slightly other operands.

A state that can regrow, as a population does after a crash, is followed farther by `Troughs`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from ... import ir
from ...ir import Op
from ..analysis.linearity import can_regrow
from ..analysis.rounding import with_other_rounding
from ..member import Member
from ..model.model import Model
from ..spec import Spec
from ..steppers.stepper import Step
from ..steps import Attempt
from ..vectors import Vector, VectorVariable, indices, longest_unrolled
from .guard import Guard, Verdict
from .limits import LeastStep
from .rough_powers import from_log, log_of_power
from .troughs import Troughs

# A young item may have this many times the relative error of the others.
_YOUNG_ALLOWANCE = 30
# It is young while it rises faster than this power of the time. The fourth is the highest that an
# embedded method of order four follows from zero.
_STEEPEST = 4.5
# A step in which it leaves zero has the same relative error however short it is. So that passes
# unchecked, if it is less than this share of the span.
_FIRST_SHARE = 1e-6
# The most of the span that the first step takes if there is such an item.
_BLIND_SHARE = 1e-3
# To show the rounding noise, operands are changed by up to this many eps, and to show the terms by
# up to this share. A floor is this many times what either does in a step.
_JITTER, _SHAKE, _MARGIN = 4, 0.01, 16
# The terms give a floor only if it is this many times the item's own tolerance: if they cancel.
_CANCELLING = 160
# In a large model, no size is taken for less than this share of the greatest at the start. Or the
# far tails of a profile on a grid would be followed through hundreds of orders of magnitude.
_LEAST_SHARE = 1e-12
# The floors are measured after so many rejections for scale. They are also measured after so many
# steps and each doubling of that, since noise can keep steps short with no rejection.
_REJECTIONS, _FIRST_ROUTINE = 4, 128
_GOLDEN = (math.sqrt(5) - 1) / 2


class ScaleGuard(Guard):
    """It holds a tolerance for each item. A young item's is its ceiling, and it has a floor too."""

    def __init__(self, member: Member, least: LeastStep, has_events: bool) -> None:
        self._member, self._least, self._has_events = member, least, has_events
        tolerances, system, real = member.stepper.tolerances, member.system, member.clock.real
        self._tolerances = tolerances
        floor = ir.const(real.tiny, real)
        if system.states > longest_unrolled():
            greatest = ir.minimum(member.y.map(abs).reduce(ir.maximum, member.zero), 1)
            floor = ir.maximum(_LEAST_SHARE * greatest * tolerances.ceilings[0][0], floor)

        blocks = self._blocks(member.z.get())
        self._held = [
            VectorVariable(x.map(lambda y, most: _first(floor, y, most), ceiling))
            for x, ceiling in zip(blocks, tolerances.ceilings, strict=True)
        ]
        regrows = can_regrow(system.model.smooth.function, system.states)
        self._troughs = Troughs(regrows, blocks[0], floor) if any(regrows) else None
        # An item that is not young has the floor 0.
        self._floors = [
            VectorVariable(x.map(lambda y: ir.select(ir.equal(y, 0), floor, 0))) for x in blocks
        ]
        self._has_young, self._routine = ir.variable(ir.TRUE), ir.variable(_FIRST_ROUTINE, ir.I32)
        self._rejections = ir.variable(0, ir.I32)
        tolerances.absolute = self._absolute
        tolerances.of_peaks = lambda: [each.get() for each in self._held]

    @classmethod
    def all_of(cls, spec: Spec, member: Member, least: LeastStep) -> Sequence[Guard]:
        return [cls(member, least, bool(spec.events))] if spec.follows_scale else []

    def first_step(self, estimate: ir.Node) -> ir.Node:
        """That knows nothing of an item with no size, and a long step may pass its test by luck."""
        member = self._member
        has_young = member.x.map(abs).reduce(ir.minimum, member.zero + 1) <= 0
        longest = ir.select(
            has_young & member.clock.has_end, _BLIND_SHARE * member.clock.span, math.inf
        )
        return ir.minimum(estimate, longest)

    def review(self, attempt: Attempt) -> Verdict:
        real, method = attempt.size.type, self._member.stepper.method
        excess, longest = ir.variable(0, real), ir.variable(math.inf, real)
        self._is_growing = ir.variable(ir.FALSE)
        with ir.when(self._has_young.get() & attempt.is_accepted, ir.Likelihood.RARE):
            self._is_growing.set(self._has_young_moved(attempt.step))
        with ir.when(self._is_growing.get(), ir.Likelihood.RARE):
            excess.set(self._least_excess_of_young(attempt))
            power = from_log(-log_of_power(excess.get(), 1 / method.order), real)
            longest.set(attempt.size * ir.maximum(0.8 * power, 0.2))
        is_accepted, steps = attempt.is_accepted & (excess.get() <= 1), self._member.steps.get()
        with ir.when(~is_accepted, ir.Likelihood.RARE):
            is_for_scale = attempt.is_accepted | self._is_rejected_for_scale(attempt.step)
            self._rejections.set(self._rejections.get() + ir.cast(is_for_scale, ir.I32))
        with ir.when(attempt.is_fine & self._least.is_near(attempt), ir.Likelihood.RARE):
            self._relent(attempt, is_accepted)
        is_slow = steps >= self._routine.get()
        with ir.when(is_slow | (self._rejections.get() >= _REJECTIONS), ir.Likelihood.RARE):
            self._raise_floors(attempt)
            self._rejections.set(0)
            self._routine.set(ir.select(is_slow, 2 * ir.minimum(steps, 2**29), self._routine.get()))
        return Verdict(replace(attempt, is_accepted=is_accepted), longest.get())

    def restart(self, before: Vector) -> None:
        """An item that an event has raised has a size. One that it has thinned out has less."""
        z, tiny = self._member.z.get(), self._member.clock.real.tiny

        def thinned(own: ir.Node, x: ir.Node, old: ir.Node) -> ir.Node:
            is_less = (abs(x) < abs(old)) & ir.unequal(x, 0)
            share = ir.without_derivative(abs(x) / ir.select(is_less, abs(old), 1))
            return ir.select(is_less, ir.maximum(own * share, tiny), own)

        with ir.when(self._has_young.get(), ir.Likelihood.RARE):
            self._let_mature(lambda x, old, _: abs(x) > 2 * abs(old), z, before)
        if self._has_events:
            for held, *ends in zip(self._held, *map(self._blocks, (z, before)), strict=True):
                held.set(held.get().map(thinned, *ends))

    def accept(self, attempt: Attempt) -> None:
        step, clock = attempt.step, self._member.clock
        assert step.slope is not None and step.error is not None

        def is_grown(end: ir.Node, slope: ir.Node, error: ir.Node, floor: ir.Node) -> ir.Node:
            age = clock.direction * ir.maximum(self._least.age, attempt.size)
            is_gentle = age * slope * ir.op(Op.COPYSIGN, 1, end) < _STEEPEST * abs(end)
            return (
                is_gentle & (abs(error) <= self._allowed_if_young(floor, end)) & ir.unequal(end, 0)
            )

        with ir.when(self._is_growing.get(), ir.Likelihood.RARE):
            self._let_mature(is_grown, step.z, step.slope, step.error)
        blocks = self._blocks(self._member.z.get()), self._tolerances.ceilings
        for held, x, ceiling in zip(self._held, *blocks, strict=True):
            held.set(held.get().map(_raised, x, ceiling))

    def _absolute(self) -> list[Vector]:
        of_x, *others = (each.get() for each in self._held)
        return [self._troughs.lowered(of_x) if self._troughs else of_x, *others]

    def _blocks(self, z: Vector) -> list[Vector]:
        return z.split(self._member.system.width)

    def _allowed_if_young(self, floor: ir.Node, end: ir.Node) -> ir.Node:
        rtol = ir.maximum(self._tolerances.rtol, end.type.eps)
        return ir.op(Op.FMA, _YOUNG_ALLOWANCE * rtol, abs(end), floor)

    def _has_young_moved(self, step: Step) -> ir.Node:
        """Many items stay at zero for good, and should cost little."""
        assert step.error is not None
        greatest = self._member.zero
        for floors, *others in zip(
            self._floors, *map(self._blocks, (step.z, step.error)), strict=True
        ):
            sizes = floors.get().map(
                lambda floor, x, off: ir.select(floor > 0, abs(x) + abs(off), 0), *others
            )
            greatest = sizes.reduce(ir.maximum, greatest)
        return greatest > 0

    def _least_excess_of_young(self, attempt: Attempt) -> ir.Node:
        """The least ratio of an error to what it may be, or 0 if no young item has moved."""
        member, step, clock = self._member, attempt.step, self._member.clock
        assert member.slope and step.error is not None
        span = clock.span
        is_short = attempt.size <= _FIRST_SHARE * span
        least = ir.variable(math.inf, clock.real)
        vectors = member.z.get(), member.slope.get(), step.z, step.error
        for floors, start, slope, end, error in zip(
            self._floors, *map(self._blocks, vectors), strict=True
        ):
            for i in indices(start.size):
                own, off = floors.get()[i], abs(error[i])
                is_exempt = is_short & ir.equal(start[i], 0) & ir.equal(slope[i], 0)
                ratio = ir.select(is_exempt, 0, off / self._allowed_if_young(own, end[i]))
                counts = (own > 0) & (off > own * clock.eps)
                least.set(ir.minimum(ir.select(counts, ratio, math.inf), least.get()))
        return ir.select(least.get() < math.inf, least.get(), 0)

    def _let_mature(self, is_grown: Callable[..., ir.Node], *vectors: Vector) -> None:
        """`is_grown` is given an item of each vector, and then its floor."""
        greatest = ir.variable(self._member.zero)
        for held, floors, *others in zip(
            self._held, self._floors, *map(self._blocks, vectors), strict=True
        ):
            for i in indices(others[0].size):
                floor = floors.get()[i]
                matures = (floor > 0) & is_grown(*(each[i] for each in others), floor)
                held.put(i, ir.select(matures, floor, held.get()[i]))
                if self._troughs and held is self._held[0]:
                    self._troughs.begin(i, matures)
                floors.put(i, left := ir.select(matures, 0, floor))
                greatest.set(ir.maximum(left, greatest.get()))
        self._has_young.set(greatest.get() > 0)

    def _is_rejected_for_scale(self, step: Step) -> ir.Node:
        """Whether some item has missed its tolerance, and would have met the ceiling."""
        assert step.error is not None
        found = ir.variable(~step.converged)
        weights = self._tolerances.weights(step.z, self._member.z.get())
        for error, weight, ceiling in zip(
            self._blocks(step.error), weights, self._tolerances.ceilings, strict=True
        ):
            for i in indices(error.size):
                off = abs(error[i])
                found.set(found.get() | ((off <= ceiling[i]) & (off * weight[i] > 1)))
        return found.get()

    def _relent(self, attempt: Attempt, is_accepted: ir.Node) -> None:
        """Steps have all but collapsed, as where a tank runs dry or a flow sets in as a root of t.

        No trough is then followed, and an item that is leaving zero may have this step's error.
        """
        member, step = self._member, attempt.step
        assert step.error is not None
        if self._troughs:
            self._troughs.end_below(self._held[0].get(), member.x * self._tolerances.rtol)

        def needed(start: ir.Node, end: ir.Node, error: ir.Node, ceiling: ir.Node) -> ir.Node:
            is_leaving = ~is_accepted & (abs(end) > 2 * abs(start)) & ir.is_finite(error)
            return ir.select(is_leaving, ir.minimum(_MARGIN * abs(error), ceiling), 0)

        blocks = *map(self._blocks, (member.z.get(), step.z, step.error)), self._tolerances.ceilings
        for held, floors, start, *others in zip(self._held, self._floors, *blocks, strict=True):
            found = start.map(needed, *others).computed()
            for each in (held, floors):
                each.set(each.get().map(_unless_zero, found))

    def _raise_floors(self, attempt: Attempt) -> None:
        member, step, real = self._member, attempt.step, self._member.clock.real
        assert member.slope and step.error is not None and step.response is not None
        phase = ir.cast(ir.cast(ir.bits_of(attempt.size) >> 8, ir.I32) & 1023, real)

        def jitter(i: ir.Node | int) -> ir.Node:
            turns = (ir.cast(ir.as_node(i, ir.I32), real) + 2) * (_GOLDEN + phase / 1021)
            return 2 * (turns - ir.op(Op.RINT, turns))

        with ir.loop(0, 2) as round:
            is_shaken = round > 0
            share = ir.select(is_shaken, _SHAKE, ir.const(_JITTER * real.eps, real))
            z = member.z.get().map(ir.without_derivative)
            moved = z.map(
                lambda x, by: ir.op(Op.FMA, x, share * by, x), Vector(z.size, real, jitter)
            )
            t = member.system.model_time(member.t + member.t * (_JITTER * real.eps * jitter(-1)))
            slope = member.system.apply(self._model, t, moved.computed()).values
            effects = step.response((slope - member.slope.get()).computed())

            def floor_of(effect: ir.Node, error: ir.Node, ceiling: ir.Node) -> ir.Node:
                floor = _MARGIN * abs(effect) * ir.select(is_shaken, ceiling * (1 / _SHAKE), 1)
                return ir.select(abs(error) <= floor, floor, 0)

            lead = ir.select(is_shaken, _CANCELLING, ir.const(1, real))

            def raised(own: ir.Node, floor: ir.Node, ceiling: ir.Node) -> ir.Node:
                floor = ir.select(floor > lead * own, ir.minimum(floor, ceiling), 0)
                return _unless_zero(own, floor)

            blocks = *map(self._blocks, (effects, step.error)), self._tolerances.ceilings
            for held, floors, effect, error, ceiling in zip(
                self._held, self._floors, *blocks, strict=True
            ):
                found = effect.map(floor_of, error, ceiling).computed()
                for each in (held, floors):
                    each.set(each.get().map(raised, found, ceiling))
                if self._troughs and held is self._held[0]:
                    size = z.map(lambda a, b: ir.maximum(abs(a), abs(b)), step.z)[: found.size]
                    self._troughs.fill(held.get(), found, size * (lead * self._tolerances.rtol))

    @cached_property
    def _model(self) -> Model:
        system = self._member.system
        function = with_other_rounding(system.model.function, system.width)
        return system.extend(Model(function, system.model.context))


def _raised(own: ir.Node, x: ir.Node, ceiling: ir.Node) -> ir.Node:
    return ir.maximum(ir.minimum(abs(x), 1) * ceiling, own)


def _first(floor: ir.Node, x: ir.Node, ceiling: ir.Node) -> ir.Node:
    return ir.select(ir.equal(x, 0), ceiling, _raised(floor, x, ceiling))


def _unless_zero(own: ir.Node, floor: ir.Node) -> ir.Node:
    """Raise a tolerance or a floor. The floor 0, of an item that is not young, stays."""
    return ir.select(own > 0, ir.maximum(floor, own), own)
