"""Hands a member to a stiff method once that would be cheaper."""

from __future__ import annotations

from collections.abc import Sequence

from ..member import Member
from ..spec import Spec
from .guard import Guard


class StiffnessGuard(Guard):
    @classmethod
    def all_of(cls, spec: Spec, member: Member) -> Sequence[Guard]:
        return []
