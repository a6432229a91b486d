"""A state crosses zero only if the model carries it across.

Where a step changes a state's sign, the model is asked for that state's slope at zero. If it does
not point across, the crossing is an error of the step. One beyond the tolerances rejects the step
if that can help. Any other is put right: at the far end of a chain no step is short enough.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.polynomial import Polynomial

from ... import ir
from ...ir import Op
from ..analysis.linearity import linear_in_themselves
from ..linear.mass import unit_rows
from ..member import Member
from ..spec import Spec
from ..steppers.stepper import Interpolant
from ..steps import Attempt
from ..vectors import Index, Vector, VectorVariable, indices, longest_unrolled
from .guard import Guard, Verdict
from .limits import LeastStep

# A state within this many tolerances of zero is faint: the errors of a step may outweigh it.
FAINT = 10
# A state that is put back on its own side keeps this share of its overshoot. With none, rounding
# could still take its interpolant across.
_KEPT = 0.01
# One that was below its tolerance already, and has no inflow, keeps only this share of itself.
# Its fast decay then no longer holds the steps back. Any less would be lost in rounding.
_SPENT = {ir.F32: 1e-3, ir.F64: 1e-6}


class SignGuard(Guard):
    def __init__(self, member: Member, guarded: Sequence[bool], least: LeastStep) -> None:
        self._member, self._guarded, self._least = member, guarded, least
        # The error estimate is true to a linear equation, so there only a faint state can be wrong.
        self._is_linear = linear_in_themselves(member.system.model.function, len(guarded))

    @classmethod
    def all_of(cls, spec: Spec, member: Member, least: LeastStep) -> Sequence[Guard]:
        """A row of a mass matrix does not give the slope of its state, unless it is a unit row."""
        guarded = [True] * spec.states
        if spec.mass_matrix is not None:
            guarded = unit_rows(spec.mass_matrix).tolist()
        is_served = all(guarded) or (any(guarded) and spec.states <= longest_unrolled())
        return [cls(member, guarded, least)] if is_served else []

    def review(self, attempt: Attempt) -> Verdict:
        member, step, n = self._member, attempt.step, len(self._guarded)
        assert step.slope is not None
        start, end = member.y, step.z[:n]
        weights = member.stepper.tolerances.weights(step.z, member.z.get())[0][:n]
        nearest = ir.variable(math.inf, start.type)
        for i in self._states():
            is_linear = self._is_linear[i] if isinstance(i, int) else all(self._is_linear)
            signed = abs(end[i]) if is_linear else end[i] * ir.op(Op.COPYSIGN, 1, start[i])
            nearest.set(_least(signed * weights[i], nearest.get()))
        is_near = nearest.get() <= FAINT
        z, slope = VectorVariable(step.z), VectorVariable(step.slope)
        is_accepted, longest = ir.variable(attempt.is_accepted), ir.variable(math.inf, start.type)
        with ir.when(attempt.is_accepted & is_near, ir.Likelihood.RARE):
            held, inflow = self._not_carried(attempt, weights)
            overshoot = held.map(lambda h, y, w: h * abs(y) * w, end, weights)
            with ir.when(held.reduce(ir.maximum, member.zero) > 0, ir.Likelihood.RARE):
                is_far = overshoot.reduce(ir.maximum, member.zero) > 1
                with ir.when(is_far & ~self._least.is_near(attempt)):
                    is_accepted.set(False)
                    longest.set(0.4 * attempt.size)
                with ir.otherwise():
                    self._amend(z, held.map(_put_back, start, end, inflow, weights), held)
                    slope.set(member.system.rhs(self._time(attempt.end), z.get()))
        end = z.get()[:n]
        path = partial(self._interpolant, step.interpolant, is_near, end, weights)
        step = replace(step, z=z.get(), slope=slope.get(), interpolant=path)
        return Verdict(replace(attempt, step=step, is_accepted=is_accepted.get()), longest.get())

    def _amend(self, z: VectorVariable, y: Vector, held: Vector) -> None:
        """A state that goes back to zero gets its sensitivities back, or √y would blow them up."""
        system, y = self._member.system, y.computed()
        is_back = held.map(lambda own, new: ir.select(ir.equal(new, 0), own, 0), y).computed()
        z.set(y)
        pairs = zip(*map(system.states_in, (self._member.z.get(), z.get())), strict=True)
        for d, (before, after) in list(enumerate(pairs))[1:]:
            z.set(
                is_back.map(lambda own, a, b: ir.select(own > 0, a, b), before, after),
                d * system.width,
            )

    def _states(self) -> Iterator[Index]:
        guarded = self._guarded
        return (i for i in indices(len(guarded)) if not isinstance(i, int) or guarded[i])

    def _time(self, offset: ir.Node) -> ir.Node:
        return self._member.clock.time(offset)

    def _not_carried(self, attempt: Attempt, weights: Vector) -> tuple[Vector, Vector]:
        """1 for each state that has crossed zero, and that the model carries across at neither end.

        All are put at zero together, so that none is excused by another's error. One that is
        carried is let go, and may then carry others. Also how far the model takes each away from
        zero in a step.
        """
        member, system, real = self._member, self._member.system, self._member.clock.real
        start, end, n = member.x, attempt.step.z[: system.width], len(self._guarded)
        held = VectorVariable(Vector.filled(n, member.zero))
        h = member.clock.direction * attempt.size
        assert member.slope and attempt.step.slope is not None
        for i in self._states():
            side, slopes = _side(start[i]), (member.slope.get()[i], attempt.step.slope[i])
            has_landed = (abs(end[i]) < real.tiny) & ir.unequal(start[i], 0)
            # Stages beyond a clamp at zero can hold up a state that its slopes would take there.
            fall = ir.minimum(*(-side * h * slope for slope in slopes))
            size = abs(end[i])
            hovers = (size * weights[i] <= 1) & (fall > size) & (2 * size > abs(start[i]))
            held.put(i, ir.cast((side * end[i] < 0) | has_landed | hovers, real))
        # It is asked just off zero, where a tank that empties in a finite time still has a slope.
        edge = real.tiny / real.eps
        count = ir.variable(held.get().reduce(ir.Node.__add__, member.zero))
        inflow = VectorVariable(Vector.filled(n, member.zero))
        passes, idle = ir.variable(0, ir.I32), ir.variable(0, ir.I32)
        more = ir.variable(count.get() > 0)
        with ir.repeat_while(more, trips=1):
            at_end = ir.equal(passes.get() & 1, 0)
            x = VectorVariable(end.map(lambda b, a: ir.select(at_end, b, a), start))

            def at_zero(own: ir.Node, a: ir.Node, y: ir.Node) -> ir.Node:
                return ir.select(own > 0, ir.minimum(real.eps**2 * abs(a), edge) * _side(a), y)

            x.set(held.get().map(at_zero, start[:n], x.get()[:n]))
            t = system.model_time(self._time(ir.select(at_end, attempt.end, attempt.begin)))
            f, failed = system.apply(system.model, t, x.get().map(ir.without_derivative))

            def still_held(own: ir.Node, a: ir.Node, b: ir.Node, slope: ir.Node) -> ir.Node:
                least = ir.minimum(edge / real.eps**2, real.eps * abs(b - a))
                return ir.select((-_side(a) * h * slope <= least) & ~failed, own, 0)

            held.set(held.get().map(still_held, start[:n], end[:n], f[:n]))
            inflow.set(f[:n].map(lambda slope, a: _side(a) * h * slope, start[:n]))
            left = held.get().reduce(ir.Node.__add__, member.zero)
            idle.set(ir.select(left < count.get(), 0, idle.get() + 1))
            count.set(left)
            passes.set(passes.get() + 1)
            more.set((left > 0) & (idle.get() < 2))
        return held.get(), inflow.get().map(ir.without_derivative)

    def _interpolant(
        self, emit: Callable[[], Interpolant], is_near: ir.Node, end: Vector, weights: Vector
    ) -> Interpolant:
        """The step's own, except that a faint state keeps to its side in between too."""
        path = emit()
        coefficients = [VectorVariable(each) for each in path.coefficients[1:]]
        keep = _keeping_side(end.type, len(coefficients), path.centre)
        with ir.when(is_near, ir.Likelihood.RARE):
            for i in self._states():
                with ir.when(abs(end[i]) * weights[i] <= FAINT):
                    own = [each.get()[i] for each in coefficients]
                    operands = map(ir.without_derivative, [path.coefficients[0][i], *own, end[i]])
                    for each, new in zip(
                        coefficients, ir.call(keep, weights[i], *operands), strict=True
                    ):
                        each.put(i, new)
        return Interpolant([path.coefficients[0], *(x.get() for x in coefficients)], path.centre)


def _least(a: ir.Node, so_far: ir.Node) -> ir.Node:
    return a if ir.is_const(so_far) else ir.minimum(a, so_far)


def _side(start: ir.Node) -> ir.Node:
    return ir.select(start < 0, -1, ir.const(1, start.type))


def _put_back(
    held: ir.Node, start: ir.Node, end: ir.Node, inflow: ir.Node, weight: ir.Node
) -> ir.Node:
    """One that has an inflow must get off zero, where a root of it has no usable Jacobian."""
    is_spent = (abs(start) * weight <= 1) & ~(inflow > 0)
    most = ir.select(is_spent, _SPENT[start.type] * abs(start), abs(start))
    kept = ir.minimum(ir.maximum(ir.minimum(_KEPT * abs(end), most), start.type.tiny), abs(start))
    fed = ir.minimum(ir.select(inflow > 0, inflow, 0), ir.without_derivative(_KEPT / weight))
    is_moved = (held > 0) & ~((_side(start) * end > 0) & (inflow > 0))
    return ir.select(is_moved, _side(start) * ir.maximum(fed, kept), end)


@cache
def _keeping_side(real: ir.Type, degree: int, centre: float) -> ir.Function:
    """`(weight, *coefficients, end)` to the coefficients after the first, of a path with no dip.

    A polynomial keeps to the side on which its Bernstein coefficients are. Those that are on the
    other side are moved, if that is within a few tolerances for all of them.
    """
    theta = Polynomial([0, 1])
    own = [theta * (theta - centre) ** k for k in range(degree)]
    bernstein = [
        math.comb(degree, k) * theta**k * (1 - theta) ** (degree - k) for k in range(1, degree + 1)
    ]
    powers = [
        np.array([[*p.coef, *[0] * degree][1 : degree + 1] for p in basis]).T
        for basis in (own, bernstein)
    ]
    forward = np.linalg.solve(powers[1], powers[0])

    def dot(weights: np.ndarray, values: Sequence[ir.Node], total: ir.Node) -> ir.Node:
        for weight, value in zip(weights, values, strict=True):
            total = ir.op(Op.FMA, float(weight), value, total) if abs(weight) > 1e-12 else total
        return total

    def body(weight: ir.Node, start: ir.Node, *rest: ir.Node) -> list[ir.Node]:
        *coefficients, end = rest
        side, zero = _side(start), ir.const(0, real)
        least = ir.minimum(abs(start), abs(end))
        points = [dot(row, coefficients, start) for row in forward]
        signed = Vector.unrolled(points, real).map(side.__mul__)
        lowest = signed.reduce(ir.minimum, abs(start))
        # Far beyond its stable size, a step can take a remnant on a wide swing and back to nothing.
        is_remnant = ir.unequal(start, 0) & ((abs(start) + abs(points[0])) * weight <= FAINT)
        swings = is_remnant & (signed.map(abs).reduce(ir.maximum, zero) * weight > FAINT)
        dips = (lowest < 0.5 * least) & (-lowest * weight <= FAINT)
        applies = (side * end >= 0) & (dips | swings)
        wanted = [side * ir.maximum(x, least) for x in signed[:-1]] + [end]
        changes = [each - start for each in wanted]
        moved = [dot(row, changes, zero) for row in np.linalg.inv(forward)]
        # A line has none of the rounding that a high degree would bring so near to zero.
        is_line = swings | (is_remnant & (abs(end) <= abs(start)))
        line = [end - start, *[zero] * (degree - 1)]
        moved = [ir.select(is_line, *pair) for pair in zip(line, moved, strict=True)]
        return [ir.select(applies, *pair) for pair in zip(moved, coefficients, strict=True)]

    return ir.function("keeping_side", [real] * (degree + 3), body)
