"""Notices where a branch on the state makes the model jump, which derivatives cannot follow."""

from __future__ import annotations

from ... import ir
from ..analysis.discontinuities import StateJumps, find_state_jumps
from ..member import Member, Stride
from ..results import write
from ..spec import Spec
from ..vectors import Vector
from .integrals import with_integrands


def _suspects(spec: Spec) -> list[StateJumps]:
    functions = [with_integrands(spec.rhs, spec.summaries), spec.diffusion]
    return [found for function in functions if function and (found := find_state_jumps(function))]


def jump_origins(spec: Spec) -> list[ir.Origin]:
    """The lines that the numbers in the output `jump` stand for."""
    return [origin for suspect in _suspects(spec) for origin in suspect.origins]


class JumpWatch:
    """Writes `jump`: the first decision at which the model jumped, or -1. Declared in `start`."""

    def __init__(self, member: Member, spec: Spec) -> None:
        self._member = member
        self._suspects = _suspects(spec)
        self._culprit = ir.variable(-1, ir.I32)

    @property
    def is_idle(self) -> bool:
        return not self._suspects

    def cover(self, stride: Stride, offset: ir.Node, z: Vector) -> None:
        """Look between the member's state and the `z` that it is about to have at `offset`."""
        member, first = self._member, 0
        for suspect in self._suspects:
            size = len(suspect.signature.params) - 1
            before, after = (
                [member.system.model_time(member.clock.time(s)), *state[:size]]
                for s, state in ((stride.begin, member.z.get()), (offset, z))
            )
            (old,), (new,) = (ir.inline(suspect.signature, *point) for point in (before, after))
            with ir.when(ir.unequal(old, new) & (self._culprit.get() < 0)):
                (number,) = ir.inline(suspect.culprit, *before, *after)
                self._culprit.set(ir.select(number < 0, number, number + first))
            first += len(suspect.origins)

    def finish(self) -> None:
        write("jump", self._culprit.get())
