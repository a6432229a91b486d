"""How short adaptive steps may be, and how many. Both are declared in the kernel's `start`."""

from __future__ import annotations

from typing import NamedTuple

from ... import ir
from ...ir import Op
from ..member import Member
from ..steps import Attempt

# The least step, in rounding errors of the time since the last jump: about SciPy's ten ulp.
_LEAST_STEP_EPS = 8
# No rejection shortens a step by this factor, so one that fails has come this near to the least.
_NEAR_LEAST = 8
# A step is fine below this many slacks of the clock. That leaves a margin over the four within
# which events are taken to coincide.
_FINE_SLACKS = 32
# Adding this share of a float's size, times eps, rounds to the next float up.
_ONE_ULP = 0.6
# Steps that were cut short may be this many times `max_steps`, as long as an int32 counts them.
_CUT_PER_COUNTED, _MOST_ATTEMPTS = 1000, 2**31 - 2


class Extent(NamedTuple):
    """Where a step ends and how long it is, as `Attempt` has them, and if none may be shorter."""

    end: ir.Node
    size: ir.Node
    is_fine: ir.Node
    is_least: ir.Node


class LeastStep:
    """A jump at a late time can start a transient that is over within an ulp of the offset.

    So the size of a fine step is not the difference of its offsets. Its end is rounded up, and the
    following steps make good the lead that the offset then has on the member's true time.
    """

    def __init__(self, member: Member) -> None:
        self._member = member
        self._since = ir.variable(member.s.get())
        self._lead = ir.variable(member.zero)

    @property
    def age(self) -> ir.Node:
        """How far the offset has risen since the last start, event or switch."""
        return self._member.s.get() - self._since.get()

    def is_near(self, attempt: Attempt) -> ir.Node:
        """Whether a few more rejections would leave no shorter step to try."""
        return attempt.size <= _NEAR_LEAST * _LEAST_STEP_EPS * self._member.clock.eps * self.age

    def restart(self) -> None:
        self._since.set(self._member.s.get())

    def extent(self, wanted: ir.Node, stop: ir.Node) -> Extent:
        """That of the step nearest to the `wanted` size."""
        clock, s = self._member.clock, self._member.s.get()
        is_fine = wanted <= clock.slacks(_FINE_SLACKS, s)
        end = ir.variable(ir.minimum(s + wanted, stop))
        size, is_least = ir.variable(end.get() - s), ir.variable(ir.FALSE)
        with ir.when(is_fine, ir.Likelihood.RARE):
            lead = ir.select(self.age > 0, self._lead.get(), 0)
            least = ir.op(Op.FMA, _LEAST_STEP_EPS * clock.eps, self.age - lead, clock.real.tiny)
            is_least.set(wanted <= least)
            size.set(ir.minimum(ir.maximum(wanted, least), (stop - s) + lead))
            rise = ir.maximum(size.get() - lead, 0)
            nearest = s + rise
            above = ir.op(Op.FMA, _ONE_ULP * clock.eps, abs(nearest), nearest)
            end.set(ir.minimum(ir.select(nearest - s < rise, above, nearest), stop))
            self._lead.set(lead)
        return Extent(end.get(), size.get(), is_fine, is_least.get())

    def take(self, begin: ir.Node, end: ir.Node, size: ir.Node) -> None:
        """A fine step has been accepted."""
        self._lead.set(ir.maximum((end - begin) - (size - self._lead.get()), 0))


class Budget:
    """Counts attempts against `max_steps`, but for the steps that something else cut short."""

    def __init__(self, member: Member, max_steps: ir.Node) -> None:
        self._member, self._max_steps = member, max_steps
        self.attempts = ir.variable(0, ir.I32)
        self._cut = ir.variable(0, ir.I32)

    def count(self) -> None:
        self.attempts.set(self.attempts.get() + 1)

    def excuse(self, is_cut: ir.Node) -> None:
        self._cut.set(self._cut.get() + ir.cast(is_cut, ir.I32))

    @property
    def may_be_spent(self) -> ir.Node:
        """A cheaper test than `is_spent`."""
        return self.attempts.get() >= self._max_steps

    @property
    def is_spent(self) -> ir.Node:
        attempts, most = self.attempts.get(), self._max_steps
        cut = ir.select(self._member.clock.has_end, self._cut.get(), 0)
        fits = most <= _MOST_ATTEMPTS // _CUT_PER_COUNTED
        most_cut = ir.select(fits, ir.select(fits, most, 0) * _CUT_PER_COUNTED, _MOST_ATTEMPTS)
        return (attempts - cut >= most) | (cut >= most_cut) | (attempts >= _MOST_ATTEMPTS)
