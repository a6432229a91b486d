"""What every method for jumps does: it says when the next one is due, and makes it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from ... import ir
from ...ir import Node
from ..member import Member
from ..steppers.stepper import Interpolant, Step
from ..steps import Advance
from .draws import Stream
from .network import Network, Rates


class Process(ABC):
    """Declared in the kernel's `start`. The methods are called in the order in which they stand.

    A reaction fires once the total rate has added up to a standard exponential draw, its *hazard*.
    What is left of that is kept across stops, so that they do not change the path.
    """

    def __init__(self, member: Member, network: Network, *, varies: bool) -> None:
        self._member, self._network, self._varies = member, network, varies
        self._stream = Stream(member.clock.real)
        self._hazard = ir.variable(self._stream.exponential())

    @abstractmethod
    def wait(self, room: Node, accrued: Interpolant | None) -> Node:
        """The time until the next jump. Any that is not below `room` means none within that.

        If the rates vary in time, `accrued` is the integral of their total along the room.
        """

    def amended(self, step: Step) -> Step:
        return step

    @abstractmethod
    def jump(self, advance: Advance, has_waited: Node) -> tuple[Node, Callable[[], None]]:
        """Whether the counts change where the member is about to go, and what changes them."""

    def _fire(self, rates: Rates) -> Node:
        """One reaction. Gives the hazard of the next."""
        self._network.fire_one(rates, self._stream.uniform())
        return self._stream.exponential()
