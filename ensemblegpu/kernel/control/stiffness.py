"""Hands a member over to the stiff method, if that would finish it sooner."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add

from ... import ir
from ..linear.costs import cost_of_stiff_step
from ..member import Member
from ..spec import HandOver, Spec
from ..steppers.stepper import Step
from ..steps import Attempt
from ..vectors import Vector
from .guard import Guard, Verdict
from .limits import LeastStep
from .signs import FAINT

# Steps are stiff if their size times the fastest rate passes this. Stability ends near 3.5, but on
# a forced stiff state the error estimate holds the steps well short of that.
_STIFF = 1.0
# One step in this many is tested, and this many tests in a row must agree.
_EVERY, _AGREEING = 8, 4
# The stiff method is taken to need this many steps, and as many again as have been taken so far.
_STIFF_STEPS = 200


class StiffnessGuard(Guard):
    """Hairer and Wanner's test (Solving ODEs II, section IV.2), in the norm of the tolerances."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._cost = cost_of_stiff_step(member.system.model, member.system.states)
        self._streak = ir.variable(0, ir.I32)

    @classmethod
    def all_of(cls, spec: Spec, member: Member, least: LeastStep) -> Sequence[Guard]:
        return [cls(member)] if spec.detects_stiffness else []

    def review(self, attempt: Attempt) -> Verdict:
        member, clock = self._member, self._member.clock
        steps, most = member.steps.get(), ir.argument("max_steps", ir.I32)
        least = ir.minimum(ir.cast(most, clock.real) / 2, self._cost * _STIFF_STEPS)
        is_long = clock.end - attempt.end > least * attempt.size
        is_due = is_long & ir.equal(steps & (_EVERY - 1), _EVERY - 1)
        with ir.when(is_due & attempt.is_accepted, ir.Likelihood.RARE):
            is_found = is_stiff(member, attempt.step, attempt.size, _STIFF)
            is_found = is_found | self._has_fast_remnant(attempt)
            self._streak.set(ir.select(is_found, self._streak.get() + 1, 0))
            taken, left = ir.cast(steps, clock.real), (clock.end - attempt.end) / attempt.size
            # On a span with no end, an event may come at any time.
            left = ir.select(clock.has_end, left, 8 * self._cost * taken)
            is_cheaper = left > self._cost * (taken + _STIFF_STEPS)
            is_better = is_cheaper | (taken + left > 0.5 * ir.cast(most, clock.real))
            member.fail_if(is_better & (self._streak.get() >= _AGREEING), HandOver.STIFF)
        return Verdict(attempt)

    def _has_fast_remnant(self, attempt: Attempt) -> ir.Node:
        """Whether a state has all but vanished, and decays in less than a step.

        If the model clamps it at zero, the stages beyond zero have no slope to show that.
        """
        member, step, n = self._member, attempt.step, self._member.system.states
        assert step.slope is not None
        h = member.clock.direction * attempt.size
        weights = member.stepper.tolerances.weights(step.z, member.z.get())[0][:n]

        def is_fast(y: ir.Node, slope: ir.Node, weight: ir.Node) -> ir.Node:
            is_faint = (abs(y) * weight <= FAINT) & ir.unequal(y, 0)
            fall = -h * slope * ir.op(ir.Op.COPYSIGN, 1, y)
            return ir.cast(is_faint & (fall > _STIFF * abs(y)), y.type)

        return step.z[:n].map(is_fast, step.slope[:n], weights).reduce(ir.maximum, member.zero) > 0


def is_stiff(member: Member, step: Step, size: ir.Node, level: float) -> ir.Node:
    """Whether `size` times the fastest rate that the step's last stages show is above the level."""
    system, (a, b) = member.system, step.samples
    assert a.slope is not None and b.slope is not None
    n, weights = system.states, member.stepper.tolerances.weights(b.z, member.z.get())

    def square(change: Vector) -> ir.Node:
        """The sensitivities count too, since they may move while the states are at rest."""
        pairs = zip(system.states_in(change), weights, strict=True)
        return reduce(add, (x.map(ir.Node.__mul__, w[:n]).sum_of_squares() for x, w in pairs))

    return ~(square((b.slope - a.slope) * size) <= level**2 * square(b.z - a.z))
