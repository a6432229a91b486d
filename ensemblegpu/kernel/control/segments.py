"""The stretches between stops, within which the model is smooth in time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ... import ir
from ..analysis.switches import find_coinciding, find_switches
from ..clock import Timeline
from ..member import Member
from ..model.model import Model
from ..observers.integrals import window_offsets
from ..observers.observer import Jump, Listener
from ..sensitivities.moving_switches import MovingSwitches, moves
from ..sensitivities.tangents import Corner, Shifts, Tangents
from ..spec import Spec

# Given an offset and a stop, the first time of an event between them, or else the stop.
NextEvent = Callable[[ir.Node, ir.Node], ir.Node]


def switching_functions(spec: Spec, extended: Model) -> list[ir.Function]:
    """Those on whose switches in time the steps land. `extended` is from `with_integrands`."""
    extrema = [summary.model for summary in spec.summaries if summary.is_extremum]
    kinds = ("root", "triggered") if spec.stops_for_triggers else ("root",)
    conditions = [event.condition for event in spec.events if event.kind in kinds]
    return [x.function for x in (extended, spec.diffusion, spec.rates, *extrema, *conditions) if x]


def find_segments(
    spec: Spec,
    extended: Model,
    member: Member,
    tangents: Tangents,
    next_event: NextEvent | None,
    observers: Sequence[Listener],
) -> Segments | None:
    """None if there can be no stop before the end of the span."""

    def before_each(shifts: Shifts, corner: Corner) -> None:
        for observer in observers:
            observer.before_jump(shifts, corner)

    functions = switching_functions(spec, extended)
    next_switch, moving = find_switches(functions), None
    if next_switch and spec.directions and moves(next_switch, spec.directions):
        coinciding = find_coinciding(functions)
        moving = MovingSwitches(member, tangents, next_switch, coinciding, before_each)
    # A noisy path's extremes are drawn for whole steps, so no step may straddle a window's edge.
    edges = [
        edge
        for k, summary in enumerate(spec.summaries if spec.diffusion else ())
        if summary.is_extremum and summary.windowed
        for edge in window_offsets(member.clock, k, summary)
    ]
    if next_switch or next_event or edges or spec.has_tstops or any(x.trigger for x in spec.events):
        return Segments(member, tangents, next_switch, moving, spec.has_tstops, next_event, edges)
    return None


class Segments:
    """Stops are `tstops`, the times of timed events, `edges` of windows and the model's switches.

    Within a segment the model is asked only about times a few ulp inside it, so that a stage at
    either end sees the segment's own side of a switch.
    """

    def __init__(
        self,
        member: Member,
        tangents: Tangents,
        next_switch: ir.Function | None,
        moving: MovingSwitches | None,
        has_tstops: bool,
        next_event: NextEvent | None,
        edges: Sequence[ir.Node],
    ) -> None:
        self._member, self._tangents = member, tangents
        self._next_switch = next_switch
        self._moving = moving
        self._tstops = Timeline.of_buffer(member.clock, "tstops") if has_tstops else None
        self._next_event, self._edges = next_event, edges
        self.stop = ir.variable(member.clock.end)
        self._switch = ir.variable(member.zero)
        self._entry = ir.variable(member.zero)
        self._earliest, self._latest = map(ir.variable, member.clock.limits())
        member.has_stop_ahead = lambda: self.stop.get() < member.clock.end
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
        if self._next_event is not None:
            # Events that are due here are about to fire, and the segment is then entered again.
            stop = self._next_event(s, stop)
        for edge in self._edges:
            stop = ir.minimum(ir.select(edge > s + clock.slack(s), edge, stop), stop)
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

    def enter_again(self) -> None:
        """As `enter`, for a member that has its modes."""
        with self._member.jumping():
            self.enter()

    def cross(self, observers: Sequence[Listener]) -> None:
        """Go from the stop on which the member stands into the next segment."""
        shifts, have_parted = self._tangents.still, ir.FALSE
        if self._moving is not None:
            s = self._member.s.get()
            is_here = self._switch.get() <= s + self._moving.reach(s)
            shifts, have_parted = self._moving.cross(self._entry.get(), is_here)
        self._tangents.cross_switch(shifts, self.enter_again, have_parted)
        self._member.settle()
        for observer in observers:
            observer.on_jump(Jump.MODEL, shifts)
