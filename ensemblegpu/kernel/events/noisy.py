"""The roots of a condition along a noisy path, which may cross and come back within a step.

If the top of the step's excursion lies beyond a root, the step is aimed through that top, so that
the usual scan finds the root. The rest of the cell then takes the added noise back.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from ... import ir
from ...ir import Op
from ..excursions import Top, find_top
from ..member import Member
from ..model.model import Model
from ..roots import Crossing
from ..sensitivities.tangents import Tangents
from ..spec import EventSpec
from ..steppers.noise import LARGEST_EXPONENTIAL
from ..steppers.stepper import Bridge, Interpolant, Step
from ..steps import Attempt
from ..vectors import Vector, VectorVariable
from .group import Group, each
from .merging import Merged
from .triggers import RootTrigger


class NoisyTrigger(RootTrigger):
    def __init__(self, member: Member, tangents: Tangents, group: Group, resets: bool) -> None:
        super().__init__(member, tangents, group, resets=False)
        self._is_barrier = [_rewrites_condition(spec) for spec in group.specs]
        self._of_noise: list[Model | None] = []

    def reveal(self, attempt: Attempt) -> Attempt:
        member, group, step, bridge = self._member, self._group, attempt.step, attempt.step.bridge
        if bridge is None or (loadings := self._loadings(bridge)) is None:
            return attempt
        times = member.t, member.clock.time(attempt.end)
        excess = VectorVariable(Vector.filled(loadings.size, member.zero))
        # Each event sees the step as those before it have aimed it.
        end = VectorVariable(step.z) if group.is_looped else None
        for _ in each([group]):
            first, z = self._value.get(), end.get() if end else step.z
            with self._touching(bridge, times, (member.z.get(), z), first) as top:
                aim = (top.noise * (1 / top.share)).computed()
                aimed = bridge.displaced(z, aim)
                # The scan might miss a thin region that the line passes right through.
                with ir.when(self.evaluate(times[1], aimed)[0] * first < 0):
                    excess.set(excess.get() + aim if end else aim)
                    if end:
                        end.set(aimed)
        return replace(attempt, step=bridge.with_more_noise(excess.get()))

    def confine(self, step: Step, t: ir.Node, z: Vector) -> Vector:
        # An event that only watches must leave the outputs as they are.
        bridge, confines = step.bridge, [x.terminal or x.affect for x in self._group.specs]
        if bridge is None or not any(confines) or (model := self._loadings(bridge)) is None:
            return z
        mirrored = VectorVariable(z)
        for group in each([self._group]):
            with group.where(confines):
                first, z = self._value.get(), mirrored.get()
                value = self.evaluate(t, z)[0]
                is_beyond = (value * first < 0) & (first * self._direction <= 0)
                with ir.when(is_beyond, ir.Likelihood.RARE):
                    loadings = bridge.loadings_by(model, t, z)
                    back = loadings * ir.without_derivative(-2 * value / loadings.sum_of_squares())
                    image = bridge.displaced(z, back.computed()).computed()
                    with ir.when(image.is_finite()):
                        mirrored.set(image)
        return mirrored.get()

    def _unless_touched(
        self, is_clear: ir.Node, t: ir.Node, h: ir.Node, step: Step, path: Interpolant
    ) -> ir.Node:
        stays_clear, start = ir.variable(is_clear), path.coefficients[0]
        if step.bridge is not None and self._loadings(step.bridge):
            first = self.evaluate(t, start)[0]
            with self._touching(step.bridge, (t, t + h), (start, step.z), first):
                stays_clear.set(False)
        return stays_clear.get()

    def _loadings(self, bridge: Bridge) -> Model | None:
        """The model of the event's loadings. None if no noise moves any condition of the group."""
        if not self._of_noise:
            models = [bridge.model_of_loadings(condition) for condition in self._conditions]
            self._of_noise.append(Merged(self._group, models).model if any(models) else None)
        return self._of_noise[0]

    @cached_property
    def _of_all_states(self) -> Model:
        return Merged(self._group, self._conditions).model

    @contextmanager
    def _touching(
        self,
        bridge: Bridge,
        times: tuple[ir.Node, ir.Node],
        ends: tuple[Vector, Vector],
        first: ir.Node,
    ) -> Iterator[Top]:
        """A block for a path that meets a root in the event's direction, and comes back."""
        model = self._loadings(bridge)
        assert model is not None
        product = first * self.evaluate(times[1], ends[1])[0]
        may_touch = (product > 0) & (first * self._direction <= 0)
        if self.is_boundable:
            variance = bridge.loadings_by(model, times[0]).sum_of_squares()
            may_touch = may_touch & (2 * product < LARGEST_EXPONENTIAL * variance)
        with ir.when(may_touch):
            sign = ir.op(Op.COPYSIGN, 1, -first)
            top = find_top(bridge, self._of_all_states, sign, times, ends, model=model)
            value, _ = self.evaluate(times[0] + top.share * (times[1] - times[0]), top.z)
            with ir.when((value * first < 0) & top.is_reached, ir.Likelihood.RARE):
                yield top

    def _is_barred(self, crossing: Crossing, attempt: Attempt, fired: ir.Node) -> ir.Node | None:
        return self._group.constant(self._is_barrier, ir.BOOL) if any(self._is_barrier) else None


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
