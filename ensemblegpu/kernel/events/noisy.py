"""The roots of a condition along a noisy path, which may cross and come back within a step.

If the top of the step's excursion lies beyond a root, the step is aimed through that top, so that
the usual scan finds the root. The rest of the cell then takes the added noise back.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ... import ir
from ...ir import Op
from ..excursions import Top, find_top
from ..member import Member
from ..model.model import Model
from ..roots import Crossing
from ..sensitivities.tangents import Tangents
from ..spec import EventSpec
from ..steppers.noise import LARGEST_EXPONENTIAL
from ..steppers.stepper import Interpolant, Step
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
        is_clear, start = ir.variable(super().is_clear(t, h, step, path)), path.coefficients[0]
        if self._is_noisy(step):
            with self._touching(step, (t, t + h), start, self.evaluate(t, start)[0]):
                is_clear.set(False)
        return is_clear.get()

    def reveal(self, attempt: Attempt) -> Attempt:
        member, step, first = self._member, attempt.step, self._value.get()
        if (
            step.bridge is None
            or (loadings := step.bridge.loadings(self._condition, member.t)) is None
        ):
            return attempt
        times = member.t, member.clock.time(attempt.end)
        excess = VectorVariable(Vector.filled(loadings.size, member.zero))
        with self._touching(step, times, member.z.get(), first) as top:
            aim = (top.noise * (1 / top.share)).computed()
            # The scan might miss a thin region that the line passes right through.
            with ir.when(
                self.evaluate(times[1], step.bridge.displaced(step.z, aim))[0] * first < 0
            ):
                excess.set(aim)
        return replace(attempt, step=step.bridge.with_more_noise(excess.get()))

    def confine(self, step: Step, t: ir.Node, z: Vector) -> Vector:
        first, bridge = self._value.get(), step.bridge
        if bridge is None or not self._is_noisy(step):
            return z
        value, mirrored = self.evaluate(t, z)[0], VectorVariable(z)
        with ir.when((value * first < 0) & (first * self._direction <= 0), ir.Likelihood.RARE):
            loadings = bridge.loadings(self._condition, t, z)
            assert loadings is not None
            back = loadings * ir.without_derivative(-2 * value / loadings.sum_of_squares())
            image = bridge.displaced(z, back.computed()).computed()
            with ir.when(image.is_finite()):
                mirrored.set(image)
        return mirrored.get()

    def _is_noisy(self, step: Step) -> bool:
        return (
            step.bridge is not None
            and step.bridge.loadings(self._condition, self._member.t) is not None
        )

    @contextmanager
    def _touching(
        self, step: Step, times: tuple[ir.Node, ir.Node], start: Vector, first: ir.Node
    ) -> Iterator[Top]:
        """A block for a path that meets a root in the event's direction, and comes back."""
        assert step.bridge is not None
        product = first * self.evaluate(times[1], step.z)[0]
        may_touch = (product > 0) & (first * self._direction <= 0)
        if self.is_boundable and (loadings := step.bridge.loadings(self._condition, times[0])):
            may_touch = may_touch & (2 * product < LARGEST_EXPONENTIAL * loadings.sum_of_squares())
        with ir.when(may_touch):
            sign = ir.op(Op.COPYSIGN, 1, -first)
            top = find_top(step.bridge, self._condition, sign, times, (start, step.z))
            value, _ = self.evaluate(times[0] + top.share * (times[1] - times[0]), top.z)
            with ir.when((value * first < 0) & top.is_reached, ir.Likelihood.RARE):
                yield top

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
