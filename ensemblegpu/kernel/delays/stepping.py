"""Any family's steps, entered in the ring, and repeated where a delay is shorter than they are."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from ... import ir
from ...ir import Node
from ..control.rough_powers import from_log, log_of_power
from ..events.group import block_ahead
from ..steppers.implicit import ImplicitStepper
from ..steppers.stepper import Cell, Interpolant, Point, Step, Stepper
from ..vectors import Chain, Vector, VectorVariable
from .ring import Count, Edge, Ring

# The last interpolant is the first guess for a step that is at most this many times as long.
_LONGEST_GUESS = 2
# An adaptive step is repeated until its interpolant changes by no more than this many tolerances.
# A fixed one has no tolerance that would tell its error, so it goes on to rounding.
_SETTLED, _ROUNDINGS = 0.3, 8
# The most repeats of each, and the number after which they must be getting somewhere.
_MOST_ADAPTIVE, _MOST_FIXED, _FREE_ROUNDS = 8, 64, 3


class Recalling(Stepper):
    """Goes before a family among the bases of a class."""

    ring: Ring

    def start(self) -> None:
        super().start()
        self.sees_every_step = True
        self._has_guess = ir.variable(ir.FALSE)

    def restart(self) -> None:
        super().restart()
        self._has_guess.set(False)

    def reject(self) -> None:
        super().reject()
        self._has_guess.set(False)

    def attempt(self, start: Point, h: Node, cell: Cell | None) -> Step:
        assert start.slope is not None
        ring, zero = self.ring, ir.const(0, h.type)
        ring.edges[Edge.REACH] = (start.t - ring.edges[Edge.START]) + h
        is_near = h * ring.entries[ring.place_of_proposal + 1] <= _LONGEST_GUESS
        with ir.when(~(self._has_guess.get() & is_near)):
            ring.propose(start.t, h, [start.z] if self.is_stiff else [start.z, start.slope * h])
        is_fresh = ~self._has_guess.get()
        self._has_guess.set(True)
        again, converged = ir.variable(ir.TRUE), ir.variable(ir.TRUE)
        rounds, change = ir.variable(0, ir.I32), ir.variable(zero + math.inf)
        held: dict[Vector, VectorVariable] = {}
        with block_ahead() as declared, ir.repeat_while(again, trips=1):
            point = self._revised(start, is_fresh) if self.system.directions else start
            ring.counts[Count.OVERLAPS] = 0
            step = super().attempt(point, h, cell)  # type: ignore[safe-super]
            path = step.interpolant()
            again.set(False)
            converged.set(step.converged)
            with ir.when(ring.counts[Count.OVERLAPS] > 0):
                before, (strict, loose) = change.get(), self._changes(start, h, step, path)
                change.set(strict)
                rounds.set(rounds.get() + 1)
                again.set(self._is_repeated(rounds.get(), strict, before) & step.converged)
                converged.set(step.converged & (loose <= 1))
            ring.propose(start.t, h, path.coefficients)
            sampled = (x for each in step.samples for x in (each.z, each.slope))
            for each in (step.z, step.slope, step.error, step.rest, *path.coefficients, *sampled):
                if each is not None and each not in (*held, start.z, start.slope):
                    with ir.active_builder.get().nested(declared):
                        held[each] = VectorVariable(Vector.filled(each.size, zero))
                    held[each].set(each)
        found = {vector: variable.get() for vector, variable in held.items()}

        def last(vector: Any) -> Any:
            return found.get(vector, vector)

        final = replace(path, coefficients=list(map(last, path.coefficients)))

        def commit(theta: Node) -> None:
            effort = self._effort(start.z, last(step.z), last(step.error))
            ring.commit(start.t + theta * h, theta * effort)

        return Step(
            last(step.z),
            last(step.slope),
            lambda: final,
            last(step.error),
            converged.get(),
            commit=commit,
            rest=last(step.rest),
            samples=[Point(start.t + h, last(each.z), last(each.slope)) for each in step.samples],
            response=lambda change: self._response(start, h, change),
        )

    def _revised(self, start: Point, is_fresh: Node) -> Point:
        """A sensitivity in a delay of zero reads the velocity, which only the proposal has."""
        assert start.slope is not None
        slope = VectorVariable(start.slope)
        with ir.when(is_fresh & (self.ring.counts[Count.OVERLAPS] > 0), ir.Likelihood.RARE):
            slope.set(self.system.rhs(start.t, start.z))
        return replace(start, slope=slope.get())

    def _effort(self, start: Vector, end: Vector, error: Vector | None) -> Node:
        """The step as a share of the longest that its error would allow.

        If every step counted as one, each short step would force more at each delay, without end.
        """
        if error is None or not self.adaptive:
            return ir.const(1, start.type)
        square = self.tolerances.squared_norm(error, self.tolerances.weights(end, start))
        order = min(self.method.order, self.method.error_order or self.method.order)
        return from_log(log_of_power(square, 0.5 / (order + 1)), start.type)

    def _response(self, start: Point, h: Node, change: Vector) -> Vector:
        """The step's own factors are not seen beyond its loop."""
        if isinstance(self, ImplicitStepper):
            return self.factor(start.t, start.z, self.shift(h)).solve(change)
        return change * h

    def _is_repeated(self, rounds: Node, change: Node, before: Node) -> Node:
        level = _SETTLED if self.adaptive else _ROUNDINGS * change.type.eps / self.tolerances.rtol
        has_rounds = rounds < (_MOST_ADAPTIVE if self.adaptive else _MOST_FIXED)
        return (change > level) & has_rounds & ((rounds <= _FREE_ROUNDS) | (change < before))

    def _changes(self, start: Point, h: Node, step: Step, path: Interpolant) -> list[Node]:
        """How far the interpolant is from the proposal: in the tolerances, and in their ceilings.

        A state that is only now leaving zero may never meet the first.
        """
        ring, tolerances, found = self.ring, self.tolerances, []
        middle, end = (
            ring.picked(path.at(ir.const(theta, h.type)).computed()).computed()
            - ring.proposed_at(start.t + theta * h).computed()
            for theta in (0.5, 1)
        )
        gaps = middle.map(lambda a, b: abs(a) + abs(b), end).computed()
        for absolute in (tolerances.absolute(), tolerances.ceilings):
            weights = Chain(tolerances.weights_with(absolute, step.z, start.z), h.type)
            sizes = gaps.map(Node.__mul__, ring.picked(weights).computed())
            found.append(sizes.reduce(ir.maximum, ir.const(0, h.type)))
        return found
