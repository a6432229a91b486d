"""The roots of a condition along a noisy path."""

from __future__ import annotations

from ... import ir
from ..member import Member
from ..model.model import Model
from ..roots import Crossing
from ..sensitivities.tangents import Tangents
from ..spec import EventSpec
from ..steps import Attempt
from ..vectors import Vector
from .triggers import RootTrigger


class NoisyTrigger(RootTrigger):
    def __init__(
        self, member: Member, tangents: Tangents, number: int, spec: EventSpec, resets: bool
    ) -> None:
        super().__init__(member, tangents, number, spec, resets=False)
        self._is_barrier = _rewrites_condition(spec)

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
