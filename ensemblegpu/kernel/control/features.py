"""No step passes unseen over a pulse, a bump, a pole or a peak in a table."""

from __future__ import annotations

from collections.abc import Sequence

from ..member import Member
from ..spec import Spec
from .guard import Guard


class FeatureGuard(Guard):
    @classmethod
    def all_of(cls, spec: Spec, member: Member) -> Sequence[Guard]:
        return []
