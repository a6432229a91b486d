"""How the driver chooses and judges steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from ... import ir
from ..events.triggers import RootTrigger
from ..member import Member
from ..spec import Spec
from ..steps import Attempt
from ..vectors import Vector


class FastPath(NamedTuple):
    """Steps that nothing needs to see: they end before `until`, clear of the `triggers`."""

    until: ir.Node
    triggers: Sequence[RootTrigger]


class Controller(ABC):
    """Made in the kernel's `start`, once the member is ready to step toward the offset `stop`.

    The driver calls the methods in the order in which they stand here.
    """

    def __init__(self, spec: Spec, member: Member, stop: ir.Node) -> None:
        self.member = member
        self.max_steps = ir.argument("max_steps", ir.I32)

    def run_ahead(self, stop: ir.Node, path: FastPath | None) -> AbstractContextManager[None]:
        """Take steps on the fast path, if it has one. The block runs where a full step is due."""
        return nullcontext()

    @abstractmethod
    def attempt(self, stop: ir.Node) -> Attempt:
        """Try a step that does not pass `stop`, and judge it."""

    def restart(self, before: Vector) -> None:  # noqa: B027
        """The step has ended at a stop, an event or a switch, and z may have jumped from this."""

    def excuse(self, is_cut_by_knot: ir.Node) -> None:  # noqa: B027
        """If a stair, or a switch in time that is no stop, has cut the step, it does not count."""

    def accept(self, attempt: Attempt, theta: ir.Node) -> None:  # noqa: B027
        """The member has taken the attempt as far as `theta`."""

    def reject(self, attempt: Attempt) -> None:  # noqa: B027
        """The member stays where it was."""

    def check_progress(self, attempt: Attempt) -> None:  # noqa: B027
        """After either, end a member that can get no farther."""

    @property
    def has_stalled(self) -> ir.Node:
        """Whether the member has failed because not even the least step could be taken."""
        return ir.FALSE

    @property
    def rejected(self) -> ir.Node:
        return ir.const(0, ir.I32)
