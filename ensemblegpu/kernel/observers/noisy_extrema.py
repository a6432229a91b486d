"""The greatest or least value of a function along a noisy path."""

from __future__ import annotations

from ... import ir
from ..member import Member
from ..sensitivities.tangents import Tangents
from ..spec import Spec
from ..steppers.stepper import Interpolant
from ..steps import Attempt
from .extrema import Extremum


class NoisyExtremum(Extremum):
    @classmethod
    def all_of(cls, spec: Spec, member: Member, tangents: Tangents) -> list[Extremum]:
        numbered = enumerate(spec.summaries if spec.diffusion else ())
        return [cls(member, tangents, k, each) for k, each in numbered if each.is_extremum]

    def _offer_turning_points(
        self, attempt: Attempt, first: ir.Node, last: ir.Node, interpolant: Interpolant
    ) -> None:
        pass
