"""What the driver tells the parts that watch a trajectory."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ... import ir
from ...ir.core.launch import Output
from ..member import Member
from ..sensitivities.tangents import Corner, Shifts, Tangents
from ..spec import Spec
from ..steps import Advance
from ..vectors import Vector


class Jump(enum.Enum):
    """What changes at an instant. At the start, both do."""

    STATE = enum.auto()  # By an event's affect.
    MODEL = enum.auto()  # At a stop, where the user's functions may switch.


class End(NamedTuple):
    """Where a member has ended: its z at that moving time, and how the time moves."""

    z: Vector
    shifts: Shifts


class Listener:
    """Hears of all that happens to a member. It may fail the member, but never changes its steps.

    It is made in the kernel's `start`, where it declares its variables. Each hook emits code at one
    place in the driver, and by default none.

    Attributes:
        sees_every_step: Without this, steps that end before `next_offset` may pass it unseen.
        shares_interpolant: It uses the interpolant in every step, so that is emitted once for all.
    """

    sees_every_step = False
    shares_interpolant = False

    def next_offset(self) -> ir.Node | None:
        """The offset up to which it has nothing to do. None if it never has."""
        return None

    def begin(self) -> None:
        """The member has its first state, or has failed to. No event has fired yet."""

    def on_output(self, advance: Advance, theta: ir.Node, z: Vector) -> None:
        """An output has been drawn within the step that it is about to `cover`."""

    def cover(self, advance: Advance) -> None:
        """The member is about to take this step."""

    def on_arrival(self) -> None:
        """The member has taken the step, and the events at its end have not fired yet."""

    def before_jump(self, shifts: Shifts, corner: Corner | None = None) -> None:
        """The member stands at a moment that moves so, and something is about to jump."""

    def on_jump(self, jump: Jump, shifts: Shifts) -> None:
        """It has jumped."""

    def on_switch(self, shifts: Shifts, old: Vector, new: Vector) -> None:
        """The model has, as these modes have changed."""
        self.on_jump(Jump.MODEL, shifts)


class Observer(Listener, ABC):
    """Turns a trajectory into results."""

    @classmethod
    @abstractmethod
    def outputs(cls, spec: Spec, times: int, directions: int) -> dict[str, Output]:
        """The buffers that this kind writes, given the numbers of output times and of tangents."""

    @classmethod
    @abstractmethod
    def all_of(cls, spec: Spec, member: Member, tangents: Tangents) -> Sequence[Observer]:
        """Those of this kind that the spec asks for."""

    @abstractmethod
    def finish(self, end: End) -> None:
        """Write the results."""
