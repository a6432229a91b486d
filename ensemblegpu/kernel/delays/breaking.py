"""Breaking points: the times at which the solution or one of its derivatives jumps.

A point's *order* is that of the first derivative to jump. When a recalled time crosses it, the
model jumps in that derivative, which makes a point of the next order.
"""

from __future__ import annotations

import math

import numpy as np

from ... import ir
from ...ir import Node, select
from ...status import Status
from ..member import Member
from ..observers.observer import Jump, Listener
from ..sensitivities.moving_switches import TOGETHER
from ..sensitivities.tangents import Corner, Shifts
from ..switches.modes import Modes
from ..vectors import Vector, VectorVariable, indices
from .ring import Count, Edge, Ring

# Points within this many nudges of the clock are one. With sensitivities a point may be crossed as
# late as a switch that coincides with a stop, and must still be the nearest then.
_SAME_NUDGES, _SAME_REACHES = 16, 4
# With k delays, a jump leads to (k + q choose q) points up to the order q. Past this many, the
# higher orders are left to the error control.
_MOST_DESCENDANTS = 2000
_SMOOTH, _MOST_AT_ONCE = 1000, 64


class BreakingPoints(Listener):
    def __init__(self, member: Member, ring: Ring, modes: Modes | None, still: Shifts) -> None:
        self._member, self._ring = member, ring
        self._is_delay = modes.are_pieces[modes.of_rhs.slots] if modes else np.zeros(0, bool)
        # A sensitivity in a delay has one derivative fewer.
        highest, delays = member.stepper.method.order + bool(still), int(self._is_delay.sum())
        counts = (math.comb(delays + q, q) for q in range(2, highest + 1))
        self._followed = 1 + sum(count <= _MOST_DESCENDANTS for count in counts)
        self._same = _SAME_REACHES * TOGETHER[ring.real] if still else _SAME_NUDGES
        # The recalled states as they were before the last jump.
        self._before = VectorVariable(self._recalled() * math.nan)
        ring.start(member.t, member.z.get(), self._same * member.clock.nudge(member.s.get()))
        self._append(ir.const(0, ir.I32), still)

    def before_jump(self, shifts: Shifts, corner: Corner | None = None) -> None:
        self._before.set(self._recalled())

    def on_jump(self, jump: Jump, shifts: Shifts) -> None:
        if jump is Jump.MODEL:
            return self._note(ir.const(1, ir.I32), shifts)
        member = self._member
        changes = self._recalled().map(
            lambda a, b: ir.cast(ir.unequal(a, b), a.type), self._before.get()
        )
        self._note(ir.cast(changes.reduce(ir.maximum, member.zero) <= 0, ir.I32), shifts)
        self._ring.propose(member.t, member.zero + 1, [member.z.get()])
        # The member is a little beyond the event's time, at which the past has the new state.
        ring, last = self._ring, self._ring.counts[Count.POINTS] - 1
        with ir.when(last > 0):
            place, early = ring.slot_of(last) * ring.blocks, member.clock.slack(member.s.get())
            ring.points[place] = ir.minimum(member.t - 2 * early, ring.points[place])

    def on_switch(self, shifts: Shifts, old: Vector, new: Vector) -> None:
        ring, order = self._ring, ir.variable(_SMOOTH, ir.I32)
        if not (size := len(self._is_delay)):
            return
        is_delay = Vector.constant(self._is_delay, ring.real)
        for k in indices(size):
            with ir.when((moved := abs(new[k] - old[k])) > 0):
                # Points that all but coincide are crossed together.
                is_crossing = (is_delay[k] > 0) & (moved <= _MOST_AT_ONCE)
                order.set(select(is_crossing, order.get(), 1))
                low, high = (
                    ir.cast(select(is_crossing, pick(new[k], old[k]), 0), ir.I32) + 1
                    for pick in (ir.minimum, ir.maximum)
                )
                with ir.loop(low, high, trips=1) as point:
                    order.set(ir.minimum(ring.marks[2 * ring.slot_of(point) + 1] + 1, order.get()))
        self._note(order.get(), shifts)

    def _note(self, order: Node, shifts: Shifts) -> None:
        ring, member = self._ring, self._member
        with ir.when(order < self._followed):
            slot = ring.slot_of(ring.counts[Count.POINTS] - 1)
            gap = member.t - ring.points[slot * ring.blocks]
            has_entries = ring.counts[Count.ENTRIES] > ring.counts[Count.LAST_FIRST]
            # Near t = 0 the clock is finer than the times that are recalled, or found in a step.
            clock, s = member.clock, member.s.get()
            # A delay of zero has crossed the last point already, and would miss a jump put there.
            is_new_jump = ir.equal(order, 0) & (ring.marks[2 * slot + 1] > 0)
            nudges = select(is_new_jump, 2, member.zero + self._same)
            same = nudges * clock.nudge(ir.maximum(abs(s), s - clock.start))
            longest = ir.maximum(ring.edges[Edge.DELAY], ring.edges[Edge.REACH])
            blur = _SAME_NUDGES * clock.eps * ir.minimum(longest, clock.span)
            is_apart = has_entries & (gap > same + blur)
            with ir.when(is_apart):
                self._append(order, shifts)
            with ir.otherwise():
                # Any steps since then belong to neither side.
                ring.counts[Count.ENTRIES] = ring.counts[Count.LAST_FIRST]
                ring.propose(member.t, member.zero + 1, [member.z.get()])
                self._forbid_parting(slot, order, shifts)
                with ir.when(order <= ring.marks[2 * slot + 1]):
                    self._describe(slot, order, shifts)
            ring.edges[Edge.FRONTIER] = member.t
            ring.lose_cursors()

    def _recalled(self) -> Vector:
        return self._member.y.taken(self._ring.kept)

    def _forbid_parting(self, slot: Node, order: Node, shifts: Shifts) -> None:
        """One point cannot stand for two jumps in the recalled states that an input moves apart."""
        ring = self._ring
        are_jumps = ir.equal(order + ring.marks[2 * slot + 1], 0) & (ring.counts[Count.POINTS] > 1)
        for d, shift in enumerate(shifts):
            lag = shift - ring.points[slot * ring.blocks + (1 + d)]
            self._member.fail_if(are_jumps & (abs(lag) > 1e-3 * abs(shift)), Status.NOT_FINITE)

    def _append(self, order: Node, shifts: Shifts) -> None:
        ring, count = self._ring, self._ring.counts[Count.POINTS]
        slot = ring.slot_of(count)
        ring.points[slot * ring.blocks] = self._member.t
        ring.marks[2 * slot] = ring.counts[Count.LAST_FIRST] = ring.counts[Count.ENTRIES]
        ring.counts[Count.POINTS] = count + 1
        self._describe(slot, order, shifts)

    def _describe(self, slot: Node, order: Node, shifts: Shifts) -> None:
        ring = self._ring
        ring.marks[2 * slot + 1] = order
        for d, shift in enumerate(shifts):
            ring.points[slot * ring.blocks + (1 + d)] = shift
