"""The driver of a delay equation."""

from __future__ import annotations

from ... import ir
from ..control.adaptive import AdaptiveController
from ..control.controller import Controller
from ..driver import Driver
from ..member import Member
from ..observers.observer import Listener
from ..sensitivities.tangents import Tangents
from ..spec import Spec
from ..steppers.stepper import Stepper, stepper_class
from ..steps import Attempt
from ..tolerances import Tolerances
from .binding import bind_ring
from .breaking import BreakingPoints
from .recall import with_recall
from .ring import Count
from .stepping import Recalling

# After a step is cut, the next is at most this many times what was taken, or this share.
_REACH, _LEAST_SHARE = 2, 0.5


class _Controller(AdaptiveController):
    """Among many breaking points, the errors of long steps that are cut short would add up."""

    def accept(self, attempt: Attempt, theta: ir.Node) -> None:
        super().accept(attempt, theta)
        longest = attempt.size * ir.maximum(_REACH * theta, _LEAST_SHARE)
        size = self._size.get()
        self._size.set(ir.select(theta < 1, ir.minimum(longest, size), size))


class DelayDriver(Driver):
    """That of an ordinary equation, whose models read the ring that its steps write."""

    def __init__(self, spec: Spec) -> None:
        spliced, self._ring = with_recall(spec)
        super().__init__(spliced)

    def finish(self) -> None:
        """A model fails if it asks for more than the ring has kept. A larger one may serve it."""
        if (longer := self.spec.longer_ring) is not None:
            lacks = (self._ring.counts[Count.LACKS] > 0) & ~self.member.is_sound
            self.member.status.set(ir.select(lacks, longer, self.member.status.get()))
        super().finish()

    def bound(self, kernel: ir.Kernel) -> ir.Kernel:
        return bind_ring(kernel, self._ring)

    def _make_stepper(self, tolerances: Tolerances) -> Stepper:
        spec, family = self.spec, stepper_class(self.spec.method)
        kind: type[Stepper] = type(family.__name__, (Recalling, family), {"ring": self._ring})
        return kind(spec.method, self.system, tolerances, adaptive=spec.adaptive)

    def _make_controller(self, spec: Spec) -> Controller:
        if spec.adaptive:
            return _Controller(spec, self.member, self._stop)
        return super()._make_controller(spec)

    def _make_listeners(self, member: Member, tangents: Tangents) -> list[Listener]:
        return [BreakingPoints(member, self._ring, self._modes, tangents.still)]
