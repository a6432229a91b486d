"""Ends a member whose counts would no longer be exact, or that has too many steps before it."""

from __future__ import annotations

from ... import ir
from ...ir import Op
from ...status import Status
from ..member import Member
from ..observers.observer import Listener
from ..sensitivities.tangents import Corner, Shifts
from .network import Network

# A population explodes if its steps have doubled this often, each time in no more than this many
# times as long as before. At a steady rate it would be twice as long.
_DOUBLINGS, _SLOWING = 4, 1.05
# It is then given up once it has used this share of `max_steps`, if that is no short run anyway,
# and has time left for this many more doublings.
_SHARE_SPENT, _SHORT_RUN, _TIME_LEFT = 16, 2**20, 8


class Limits(Listener):
    """It looks only as often as it must: counts have room for so many firings."""

    def __init__(self, member: Member, network: Network, *, leaps: bool) -> None:
        self._member, self._network, self._leaps = member, network, leaps
        self._due, self._streak = ir.variable(0, ir.I32), ir.variable(0, ir.I32)
        self._milestone = ir.variable(1024, ir.I32)
        self._since, self._took = ir.variable(member.s.get()), ir.variable(member.zero)

    def begin(self) -> None:
        parts = self._member.y.map(lambda y: abs(y - ir.op(Op.RINT, y)))
        self._member.fail_if(self._network.over_counts(parts) > 0, Status.MODEL_ERROR)
        self._room()

    def before_jump(self, shifts: Shifts, corner: Corner | None = None) -> None:
        self._due.set(0)

    def check(self) -> None:
        member, steps, most = (
            self._member,
            self._member.steps.get(),
            ir.argument("max_steps", ir.I32),
        )
        with ir.when(steps >= self._due.get(), ir.Likelihood.RARE):
            room = ir.cast(ir.clamp(self._room(), 0, 2**30), ir.I32)
            member.fail_if(member.running.get() & (steps >= most), Status.MAX_STEPS)
            if not self._leaps:
                with ir.when(steps >= self._milestone.get()):
                    self._watch_growth(steps, most)
                self._due.set(
                    steps + ir.minimum(room, ir.minimum(self._milestone.get(), most) - steps)
                )

    def _room(self) -> ir.Node:
        """For how many firings the counts stay exact."""
        member, network = self._member, self._network
        gap = 2 / member.clock.eps - network.over_counts(member.y.map(abs))
        member.fail_if(gap <= 0, Status.MODEL_ERROR)
        return gap * (0.5 / max(abs(network.changes.data), default=1))

    def _watch_growth(self, steps: ir.Node, most: ir.Node) -> None:
        member, s = self._member, self._member.s.get()
        took = s - self._since.get()
        self._streak.set(ir.select(took <= _SLOWING * self._took.get(), self._streak.get() + 1, 0))
        is_far = (
            steps >= ir.maximum(ir.op(Op.QUOTIENT, most, _SHARE_SPENT), _SHORT_RUN)
        ) & member.clock.has_end
        has_time = member.clock.end - s > _TIME_LEFT * took
        member.fail_if(is_far & has_time & (self._streak.get() >= _DOUBLINGS), Status.MAX_STEPS)
        self._since.set(s)
        self._took.set(took)
        self._milestone.set(ir.select(steps < 2**30, 2 * steps, 2**31 - 1))
