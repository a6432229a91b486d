"""How the driver chooses and judges steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ... import ir
from ..events.triggers import RootTrigger
from ..member import Member, Stride

# Takes an accepted step, as far as the first event in it, and returns the theta reached.
Take = Callable[[Stride], ir.Node]


class Quiet(NamedTuple):
    """Steps that need not go through `take`: they end before `until`, clear of the `triggers`."""

    until: ir.Node
    triggers: Sequence[RootTrigger]


class Pace(ABC):
    """Made in the kernel's `start`, once the member is ready to step toward the offset `stop`."""

    def __init__(self, member: Member, stop: ir.Node) -> None:
        self.member = member
        self.max_steps = ir.argument("max_steps", ir.I32)

    @abstractmethod
    def advance(self, stop: ir.Node, take: Take, quiet: Quiet | None) -> None:
        """Emit one pass: attempt a step that does not pass `stop`, and `take` it or reject it."""

    @property
    def rejected(self) -> ir.Node:
        return ir.const(0, ir.I32)
