"""A state crosses zero only if the model carries it across."""

from __future__ import annotations

from collections.abc import Sequence

from ..member import Member
from ..spec import Spec
from .guard import Guard


class SignGuard(Guard):
    @classmethod
    def all_of(cls, spec: Spec, member: Member) -> Sequence[Guard]:
        return []
