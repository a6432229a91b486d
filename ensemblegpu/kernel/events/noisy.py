"""The roots of a condition along a noisy path, which may cross and come back within a step.

With the condition at a and b on one side, and a variance v over the step, a Brownian bridge does so
with the probability exp(-2 a b / v). Such a step is taken toward the mirror image of its end, which
by the reflection principle meets the root as the path does.
"""

from __future__ import annotations

from dataclasses import replace

from ... import ir
from ..member import Member
from ..model.model import Model
from ..roots import Crossing
from ..sensitivities.tangents import Tangents
from ..spec import EventSpec
from ..steppers.noise import LARGEST_EXPONENTIAL
from ..steppers.stepper import Bridge, Interpolant, Step
from ..steps import Attempt
from ..vectors import Vector, VectorVariable
from .triggers import RootTrigger


class NoisyTrigger(RootTrigger):
    def __init__(
        self, member: Member, tangents: Tangents, number: int, spec: EventSpec, resets: bool
    ) -> None:
        super().__init__(member, tangents, number, spec, resets=False)
        self._is_barrier = _rewrites_condition(spec)

    def is_clear(self, t: ir.Node, h: ir.Node, step: Step, path: Interpolant) -> ir.Node:
        is_clear = super().is_clear(t, h, step, path)
        if step.bridge is None or (loadings := step.bridge.loadings(self._condition, t)) is None:
            return is_clear
        first, last = self.evaluate(t, path.coefficients[0])[0], self.evaluate(t + h, step.z)[0]
        return is_clear & ~self._touches(step.bridge, loadings, first, last)

    def reveal(self, attempt: Attempt) -> Attempt:
        bridge, first, clock = attempt.step.bridge, self._value.get(), self._member.clock
        if bridge is None or (loadings := bridge.loadings(self._condition, self._member.t)) is None:
            return attempt
        t = clock.time(attempt.end)
        last = self.evaluate(t, attempt.step.z)[0]
        excess = VectorVariable(Vector.filled(loadings.size, self._member.zero))
        with ir.when(self._touches(bridge, loadings, first, last), ir.Likelihood.RARE):
            mirror = (loadings * (-2 * last / loadings.sum_of_squares())).computed()
            # A condition that is curved may have no root that way.
            with ir.when(self.evaluate(t, bridge.displaced(attempt.step.z, mirror))[0] * first < 0):
                excess.set(mirror)
        return replace(attempt, step=bridge.with_more_noise(excess.get()))

    def _touches(self, bridge: Bridge, loadings: Vector, first: ir.Node, last: ir.Node) -> ir.Node:
        """Whether the path meets a root in the event's direction, between values of one sign."""
        needed = 2 * first * last / loadings.sum_of_squares()
        touches = ir.variable(ir.FALSE)
        with ir.when(
            (needed > 0) & (needed < LARGEST_EXPONENTIAL) & (first * self._direction <= 0)
        ):
            touches.set(bridge.exponential(loadings * -first) > needed)
        return touches.get()

    def _is_barred(self, crossing: Crossing, attempt: Attempt) -> ir.Node | None:
        return ir.TRUE if self._is_barrier else None


def _rewrites_condition(spec: EventSpec) -> bool:
    """Whether the affect sets what the condition reads, as a reflection or a clamp does.

    Noise that is put back on such a barrier would cross it again at once, and without end.
    """
    condition, affect = spec.condition, spec.affect
    if condition is None or affect is None:
        return False

    def both(t: ir.Node, y: Vector) -> tuple[list[ir.Node], ir.Node]:
        return [condition(t, x).value for x in (y, affect(t, y).values)], ir.FALSE

    before, after = Model.define("both", condition.real, [condition.width], both).formulas
    return before is not after
