"""Ends a member that has reached a steady state which it would not leave.

A stiff method's steps grow without bound on the way there, and so turn into Newton's method. They
keep the conserved totals, and the sensitivities tend to those of the implicit function theorem.
But long steps also damp the modes that should grow, so a point is tested for stability.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from ... import ir
from ...ir import Op, select
from ...status import Status
from ..linear.jacobian import Jacobian
from ..member import Member
from ..model.directions import Directions
from ..model.model import Model
from ..model.system import System
from ..spec import Spec
from ..steppers.implicit import ImplicitStepper
from ..steps import Attempt
from ..vectors import Vector, VectorVariable
from .guard import Guard, Verdict
from .limits import LeastStep

# A rate within this many roundings of its terms is zero.
_ROUNDINGS = 16
# Where the time enters, the state must stay for so many steps. One that doubles the time counts for
# many, since those that lead up to a pulse are quiet too.
_QUIET_IF_TIMED, _LONG = 1024, 40
# A member has left an unstable point when it is this many tolerances away.
_AWAY = 100
# Each rung of shifts is this factor below the last. With so many solves on each, a sweep takes six
# digits off every real mode that decays.
_RUNG, _SOLVES = 8, 8
# An oscillation that is damped weakly, or not at all, is given twice the solves in each sweep.
_MOST_SWEEPS = 10
# Rates of growth below this many roundings of the fastest rate are not told from zero.
_NEUTRAL = 256
# A mode is slow, and no conserved total, if its rate is near this many roundings of the fastest.
# One that noise keeps from its tolerance is given so many of its time constants.
_SLOWEST, _RELAXATIONS = 32, 16
_GOLDEN = (math.sqrt(5) - 1) / 2


class SettlingGuard(Guard):
    def __init__(self, spec: Spec, member: Member) -> None:
        assert isinstance(member.stepper, ImplicitStepper)
        self._member, self._stepper, self._system = member, member.stepper, member.system
        conditions = (each.condition for each in spec.events if each.condition)
        is_timed = any(model.reads_time for model in (spec.rhs, *conditions))
        self._least_quiet = _QUIET_IF_TIMED if is_timed else 1
        self._first, self._unstable_point = VectorVariable(member.y), VectorVariable(member.y)
        self._longest, self._quiet = ir.variable(member.zero + math.inf), ir.variable(0, ir.I32)
        self._near_since = ir.variable(member.zero + math.inf)

    @classmethod
    def all_of(cls, spec: Spec, member: Member, least: LeastStep) -> Sequence[Guard]:
        return [cls(spec, member)] if spec.settles else []

    def review(self, attempt: Attempt) -> Verdict:
        member, system, n = self._member, self._system, self._system.states
        z, tolerances = member.z.get(), self._stepper.tolerances
        weights = [
            x[:n].computed()
            for x in tolerances.weights_with(tolerances.of_peaks(), attempt.step.z, z)
        ]
        is_quiet = _norm(system.states_in(attempt.step.z - z), weights) <= 1
        is_long = attempt.size >= attempt.begin - member.clock.start
        quiet = select(is_quiet, self._quiet.get() + select(is_long, ir.const(_LONG, ir.I32), 1), 0)
        # An item that has just left zero has no tolerance of its own until the next step.
        is_due = attempt.is_accepted & (self._quiet.get() > 0) & (quiet >= self._least_quiet)
        self._quiet.set(select(attempt.is_accepted, quiet, self._quiet.get()))
        is_away = _norm([member.y - self._unstable_point.get()], weights[:1]) > _AWAY
        self._longest.set(select(is_away, math.inf, self._longest.get()))
        is_due = is_due & ~member.has_stop_ahead()
        is_steady, self._has_settled = ir.variable(ir.FALSE), ir.variable(ir.FALSE)
        with ir.when(is_due & ir.equal(self._longest.get(), math.inf), ir.Likelihood.RARE):
            is_steady.set(self._is_near_a_root(weights))
        with ir.when(is_steady.get(), ir.Likelihood.RARE):
            change, per_size = self._disturbance()
            top, bottom = self._range_of_rates(change.get(), per_size)
            self._near_since.set(ir.minimum(attempt.begin, self._near_since.get()))
            waited = attempt.begin - self._near_since.get()
            with ir.when(self._has_relaxed(weights, bottom * (_SLOWEST / _NEUTRAL), waited)):
                self._longest.set(1 / self._rate_of_instability(change, per_size, top, bottom))
                self._unstable_point.set(member.y)
                self._near_since.set(math.inf)
                self._has_settled.set(ir.equal(self._longest.get(), math.inf))
        is_accepted = attempt.is_accepted & (attempt.size <= 1.5 * self._longest.get())
        return Verdict(replace(attempt, is_accepted=is_accepted), self._longest.get())

    def restart(self, before: Vector) -> None:
        self._has_settled.set(False)
        self._quiet.set(0)
        self._near_since.set(math.inf)
        self._longest.set(math.inf)

    def accept(self, attempt: Attempt) -> None:
        self._member.fail_if(self._has_settled.get() & self._member.running.get(), Status.SUCCESS)

    def _is_near_a_root(self, weights: Sequence[Vector]) -> ir.Node:
        """Whether Newton's step is within the tolerances, for the states and each sensitivity.

        Conserved totals make the Jacobian singular. So each row is shifted by the least amount with
        which its own rounding errors stay within the tolerance. A total also gathers the errors of
        other rows, and needs the greatest shift. That would hide a slow state, so it is used only
        if every rate is at the level of rounding, or comes from states that have vanished.
        """
        member, system, n = self._member, self._system, self._system.states
        assert member.slope is not None
        rates, real = system.states_in(member.slope.get()), system.real
        share, absolute = _ROUNDINGS * real.eps, self._stepper.tolerances.of_peaks()[0][:n]
        noise = (self._terms(member.y.map(lambda y, a: abs(y) + a, absolute)) * share).computed()
        faint = self._terms(member.y.map(lambda y, a: ir.minimum(abs(y), a), absolute))
        excess = rates[0].map(lambda f, a, b: abs(f) - a - 4 * b, noise, faint)
        is_at_rest = excess.reduce(ir.maximum, member.zero) <= 0
        jacobian, least = self._shifted_jacobian(), math.sqrt(real.tiny)
        is_near, floor, more = ir.variable(ir.FALSE), ir.variable(member.zero), ir.variable(ir.TRUE)
        with ir.repeat_while(more, trips=1):
            shifts = noise.map(lambda a, w: ir.maximum(a, floor.get()) * w + least, weights[0])
            point = Vector.joined([member.x, shifts])
            factors = jacobian.factor(system.model_time(member.t), point, member.zero)
            is_near.set(_norm([factors.solve(each.computed()) for each in rates], weights) <= 1)
            more.set(~is_near.get() & is_at_rest & ir.equal(floor.get(), 0))
            floor.set(noise.reduce(ir.maximum, member.zero + real.tiny))
        return is_near.get()

    def _has_relaxed(self, weights: Sequence[Vector], shift: ir.Node, waited: ir.Node) -> ir.Node:
        """Whether the slow modes have, whose rates the rounding of fast terms may hide.

        With so small a shift, Newton's step shows them, but also rounding errors in the totals.
        Each product with J (J - shift)⁻¹ takes over a digit off those, and spares the modes.
        """
        member, stepper = self._member, self._stepper
        assert member.slope is not None
        factors = stepper.factor(member.t, member.x, shift)
        rates = self._system.states_in(member.slope.get())
        steps = [VectorVariable(factors.solve(each.computed())) for each in rates]
        size, lag = ir.variable(member.zero), ir.variable(member.zero)
        left, more = ir.variable(member.zero + 1), ir.variable(shift > 0)
        with ir.repeat_while(more, trips=2):
            size.set(_norm([each.get() for each in steps], weights))
            lags = [factors.solve(self._times_mass(each.get())).computed() for each in steps]
            lag.set(_norm(lags, weights))
            for each, own in zip(steps, lags, strict=True):
                each.set(each.get().plus(-shift, own))
            least = ir.maximum(stepper.tolerances.rtol, shift.type.eps)
            more.set((size.get() > 1) & (left.get() > least))
            left.set(left.get() * (2 / _SLOWEST))
        return (size.get() <= 1) | (waited * size.get() >= _RELAXATIONS * lag.get())

    def _times_mass(self, y: Vector) -> Vector:
        n = self._system.states
        if rest := self._system.width - n:
            y = Vector.joined([y, Vector.filled(rest, self._member.zero)])
        return self._stepper.mass.times(y)[:n].computed()

    def _terms(self, sizes: Vector) -> Vector:
        """About |J| times these sizes."""
        member, system = self._member, self._system
        found = VectorVariable(Vector.filled(system.states, member.zero))
        with ir.loop(0, 3) as k:
            change = sizes.map(ir.Node.__mul__, self._pattern(ir.cast(k, system.real))).computed()
            product = self._stepper.jacobian.times(system.model_time(member.t), member.x, change)
            found.set(product.map(lambda a, b: ir.maximum(abs(a), b), found.get()))
        return found.get()

    def _shifted_jacobian(self) -> Jacobian:
        """That of f - shifts y, as a model of (x, shifts)."""
        system, n, width = self._system, self._system.states, self._system.width

        def body(t: ir.Node, x: Vector, shifts: Vector) -> tuple[Vector, ir.Node]:
            f = system.model.inside(t, x).values
            return f[:n] - x[:n].map(ir.Node.__mul__, shifts), ir.FALSE

        model = Model.define("shifted", system.real, [width, n], body)
        own = System(model, n, Directions(), mass_matrix=system.mass_matrix, pivots=system.pivots)
        jacobian = Jacobian(own, model)
        jacobian.on_breakdown = self._stepper.jacobian.on_breakdown
        return jacobian

    def _disturbance(self) -> tuple[VectorVariable, Vector]:
        """A change of about the size of each state, and the reciprocals of those sizes."""
        member, n, zero = self._member, self._system.states, self._member.zero
        assert member.slope is not None
        greatest = member.y.map(abs).reduce(ir.maximum, zero)
        floor = select(greatest > 0, 1e-6 * greatest, 1)
        weights = member.y.map(lambda y: 1 / (abs(y) + floor)).computed()

        def disturbed(y: ir.Node, first: ir.Node, f: ir.Node, by: ir.Node) -> ir.Node:
            """What is exactly at rest, as a species that is absent, has no cause to leave."""
            is_inert = ir.equal(f, 0) & (ir.equal(y, 0) | ir.equal(y, first))
            return select(is_inert, 0, by * (abs(y) + floor))

        others = self._first.get(), member.slope.get()[:n], self._pattern(zero)
        return VectorVariable(member.y.map(disturbed, *others)), weights

    def _rate_of_instability(
        self, change: VectorVariable, weights: Vector, top: ir.Node, bottom: ir.Node
    ) -> ir.Node:
        """About the modulus of an eigenvalue with a positive real part, or 0 if there is none.

        The Cayley transform (s - J)⁻¹ (s + J) enlarges just those modes, whatever the shift s, and
        most for s near their modulus. It is applied to a disturbance for a ladder of shifts.
        """
        zero = self._member.zero
        rate, peak, sweep = ir.variable(zero), ir.variable(zero), ir.variable(0, ir.I32)
        more = ir.variable(bottom > 0)
        with ir.repeat_while(more, trips=1):
            size, strongest = self._sweep(change, weights, top, bottom, sweep.get())
            is_last = sweep.get() >= _MOST_SWEEPS
            has_grown = (sweep.get() > 0) & (size > select(is_last, 2, zero + 100) * peak.get())
            rate.set(select(has_grown | ~(size < 1e18), strongest, 0))
            more.set((size > 1e-4) & ir.equal(rate.get(), 0) & ~is_last)
            peak.set(ir.maximum(size, peak.get()))
            sweep.set(sweep.get() + 1)
        return rate.get()

    def _sweep(
        self,
        change: VectorVariable,
        weights: Vector,
        top: ir.Node,
        bottom: ir.Node,
        number: ir.Node,
    ) -> tuple[ir.Node, ir.Node]:
        """The disturbance's size after it, and the shift with which that grew most."""
        member, stepper = self._member, self._stepper
        shift, size = ir.variable(top), ir.variable(_norm([change.get()], [weights]))
        most, strongest, more = ir.variable(member.zero), ir.variable(top), ir.variable(ir.TRUE)
        with ir.repeat_while(more, trips=16):
            s, before = shift.get(), size.get()
            factors = stepper.factor(member.t, member.x, s + bottom)
            # Far above every rate, implicit Euler steps remove only what breaks the constraints.
            kept = select(s < top, 1, member.zero)
            with ir.loop(0, ir.const(_SOLVES, ir.I32) << ir.maximum(number - 1, 0), trips=_SOLVES):
                found = factors.solve((self._times_mass(change.get()) * s).computed())
                change.set((found * (1 + kept)).plus(-kept, change.get()))
            size.set(_norm([change.get()], [weights]))
            is_strongest = ~(size.get() <= most.get() * before)
            most.set(select(is_strongest, size.get() / before, most.get()))
            strongest.set(select(is_strongest, s, strongest.get()))
            shift.set(s * (1 / _RUNG))
            more.set((s > bottom) & (size.get() > 1e-6) & (size.get() < 1e18))
        return size.get(), strongest.get()

    def _range_of_rates(self, start: Vector, weights: Vector) -> tuple[ir.Node, ir.Node]:
        """Shifts above all eigenvalues and at the level of rounding, from a power iteration."""
        member, system = self._member, self._system
        vector = VectorVariable(start)
        last, fastest = ir.variable(member.zero), ir.variable(member.zero)
        with ir.loop(0, 8) as k:
            product = self._stepper.jacobian.times(
                system.model_time(member.t), member.x, vector.get()
            )
            gain = _norm([product := product.computed()], [weights])
            vector.set(product * select(gain > 0, 1 / gain, 0))
            # An oscillator's gains alternate around its frequency.
            mean = ir.op(Op.SQRT, gain) * ir.op(Op.SQRT, last.get())
            fastest.set(select(k > 3, ir.maximum(mean, fastest.get()), 0))
            last.set(gain)
        masses = [1.0] if system.mass_matrix is None else [*abs(system.mass_matrix.data)] or [1.0]
        rate = select(ir.is_finite(fastest.get()), fastest.get(), 0)
        return rate * (_RUNG**3 / min(masses)), rate * (_NEUTRAL * system.real.eps / max(masses))

    def _pattern(self, number: ir.Node) -> Vector:
        """Numbers between a half and one in size, in no order that a symmetry could cancel."""

        def item(i: ir.Node | int) -> ir.Node:
            place = ir.cast(ir.as_node(i, ir.I32), number.type) + 1
            turns = place * (_GOLDEN + number * (math.sqrt(2) - 1))
            part = turns - ir.op(Op.RINT, turns)
            return part + ir.op(Op.COPYSIGN, 0.5, part)

        return Vector(self._system.states, number.type, item)


def _norm(parts: Sequence[Vector], weights: Sequence[Vector]) -> ir.Node:
    """The greatest weighted item, or infinity if any is NaN."""
    sizes = (
        part.map(lambda x, w: ir.minimum(abs(x) * w, math.inf), each).reduce(
            ir.maximum, ir.const(0, part.type)
        )
        for part, each in zip(parts, weights, strict=True)
    )
    return reduce(ir.maximum, sizes)
