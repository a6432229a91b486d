"""Notices where a branch on the state makes the model jump, which derivatives cannot follow."""

from __future__ import annotations

import numpy as np

from ... import ir
from ...ir.core.launch import Output
from ..analysis.discontinuities import Discontinuities
from ..member import Member
from ..results import write
from ..sensitivities.tangents import Tangents
from ..spec import Spec
from ..steps import Advance
from .integrals import with_integrands
from .observer import End, Observer


def _suspects(spec: Spec) -> list[Discontinuities]:
    models = [with_integrands(spec.rhs, spec.summaries), spec.diffusion]
    return [model.discontinuities for model in models if model and model.discontinuities]


def discontinuity_origins(spec: Spec) -> list[ir.Origin]:
    """The lines that the numbers in the output `discontinuity` stand for."""
    return [origin for suspect in _suspects(spec) for origin in suspect.origins]


class DiscontinuityWatch(Observer):
    """Writes `discontinuity`: the first decision at which the model jumped, or -1."""

    def __init__(self, member: Member, spec: Spec) -> None:
        self._member = member
        self._suspects = _suspects(spec)
        self._culprit = ir.variable(-1, ir.I32)
        self.sees_every_step = bool(self._suspects)

    @classmethod
    def outputs(cls, spec: Spec, times: int, directions: int) -> dict[str, Output]:
        return {"discontinuity": Output((), np.dtype(np.int32), -1)} if directions else {}

    @classmethod
    def all_of(cls, spec: Spec, member: Member, tangents: Tangents) -> list[DiscontinuityWatch]:
        return [cls(member, spec)] if spec.directions else []

    def cover(self, advance: Advance) -> None:
        member, first = self._member, 0
        for suspect in self._suspects:
            size = len(suspect.signature.params) - 1
            ends = (advance.attempt.begin, member.z.get()), (advance.offset, advance.z)
            before, after = (
                [member.system.model_time(member.clock.time(s)), *z[:size]] for s, z in ends
            )
            (old,), (new,) = (ir.inline(suspect.signature, *point) for point in (before, after))
            with ir.when(ir.unequal(old, new) & (self._culprit.get() < 0)):
                (number,) = ir.inline(suspect.culprit, *before, *after)
                self._culprit.set(ir.select(number < 0, number, number + first))
            first += len(suspect.origins)

    def finish(self, end: End) -> None:
        write("discontinuity", self._culprit.get())
