"""What may object to an adaptive step that the error estimate has passed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ... import ir
from ..member import Member
from ..spec import Spec
from ..steps import Attempt
from ..vectors import Vector
from .limits import LeastStep


class Verdict(NamedTuple):
    """The attempt, perhaps rejected or amended, and the most that the next step's size may be."""

    attempt: Attempt
    longest: ir.Node | None = None


class Guard(ABC):
    """Sees what a step's samples of the model cannot. It is made in the kernel's `start`.

    Each hook emits code at one place in the controller, and by default none.
    """

    @classmethod
    @abstractmethod
    def all_of(cls, spec: Spec, member: Member, least: LeastStep) -> Sequence[Guard]:
        """Those of this kind that the spec needs. Most models need none."""

    def first_step(self, estimate: ir.Node) -> ir.Node:
        return estimate

    def review(self, attempt: Attempt) -> Verdict:
        """The member has not moved yet, and `is_accepted` is the verdict so far."""
        return Verdict(attempt)

    def accept(self, attempt: Attempt) -> None:  # noqa: B027
        """The member has taken the attempt or a part of it, and the events there have fired."""

    def restart(self, before: Vector) -> None:  # noqa: B027
        """The model may just have jumped, or the member's z, from `before`."""
