"""The stretches between stops, within which the model is smooth in time."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ..clock import Timeline
from ..member import Member, Shifts
from ..sensitivities.moving_switches import MovingSwitches


class Segments:
    """Stops are `tstops`, the times of timed events, and the switches found in the model.

    Within a segment the model is asked only about times a few ulp inside it, so that a stage at
    either end sees the segment's own side of a switch.
    """

    def __init__(
        self,
        member: Member,
        next_switch: ir.Function | None,
        moving: MovingSwitches | None,
        has_tstops: bool,
        event_times: Sequence[Timeline],
    ) -> None:
        self._member = member
        self._next_switch = next_switch
        self._moving = moving
        self._tstops = Timeline.of_buffer(member.clock, "tstops") if has_tstops else None
        self._event_times = event_times
        self.stop = ir.variable(member.clock.end)
        self._switch = ir.variable(member.zero)
        self._entry = ir.variable(member.zero)
        self._earliest, self._latest = map(ir.variable, member.clock.limits())
        member.system.time_window = lambda: (self._earliest.get(), self._latest.get())

    def enter(self) -> None:
        """Begin the segment that starts where the member is."""
        clock, s = self._member.clock, self._member.s.get()
        inside = ir.minimum(s + (self._moving.reach if self._moving else clock.nudge)(s), clock.end)
        entry = clock.time(inside)
        stop = clock.end
        if self._tstops is not None:
            self._tstops.consume(s + clock.slack(s), inclusive=True)
            stop = ir.minimum(self._tstops.next.get(), stop)
        for times in self._event_times:
            # Events that are due here are about to fire, and the segment is then entered again.
            stop = ir.minimum(ir.select(times.next.get() > s, times.next.get(), stop), stop)
        if self._next_switch is not None:
            (time,) = ir.inline(self._next_switch, entry, clock.direction)
            self._entry.set(entry)
            self._switch.set(ir.maximum(clock.offset([time]), inside))
            stop = ir.minimum(self._switch.get(), stop)
        stop = ir.select(clock.end - stop <= clock.slack(stop), clock.end, stop)
        self.stop.set(stop)
        exit = clock.time(ir.maximum(stop - clock.nudge(stop), inside))
        self._earliest.set(ir.clamp(ir.minimum(entry, exit), *clock.limits()))
        self._latest.set(ir.clamp(ir.maximum(entry, exit), *clock.limits()))

    def cross_switches(self) -> tuple[Shifts, ir.Node]:
        """As `MovingSwitches.cross`, for whatever switches the member stands on."""
        if self._moving is None:
            return self._member.unshifted, ir.FALSE
        s = self._member.s.get()
        is_here = self._switch.get() <= s + self._moving.reach(s)
        return self._moving.cross(self._entry.get(), is_here)
