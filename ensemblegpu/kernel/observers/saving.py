"""The states at `t_eval`."""

from __future__ import annotations

import math
from collections.abc import Callable

from ... import ir
from ..clock import Timeline
from ..member import Member, Stride
from ..results import row_of, write_row
from ..steppers.stepper import Interpolant
from ..vectors import Vector


class Saver:
    """Reads the time list `t_eval`, and `t_eval_falls`: 1 if the caller's order is the reverse.

    An output at the end of a step is left to the next one, so that it shows the state after any
    event there.
    """

    def __init__(self, member: Member) -> None:
        self._member = member
        self._times = Timeline.of_buffer(member.clock, "t_eval")

    def begin(self) -> None:
        """Pass over the times before the start, or all if the member has no state to start from."""
        clock, is_sound = self._member.clock, self._member.is_sound
        first = ir.select(is_sound, clock.start - clock.slack(clock.start), math.inf)
        self._times.consume(first, self._write_nan)

    @property
    def quiet_until(self) -> ir.Node:
        offset = self._times.next.get()
        return offset + 0.5 * self._member.clock.slack(offset)

    def cover(
        self, stride: Stride, theta: ir.Node, until: ir.Node, interpolant: Callable[[], Interpolant]
    ) -> None:
        """Write the outputs before the offset `until`, in a step that is left at `theta`."""
        clock, sampler = self._member.clock, stride.step.sampler
        with ir.when(self._times.next.get() < until):
            at = interpolant().at if sampler is None else sampler(theta)
            slack, per_offset = clock.slack(stride.begin), 1 / stride.size

            def write() -> None:
                distance = self._times.next.get() - stride.begin
                self._write(at(ir.select(distance > slack, distance * per_offset, 0)))

            self._times.consume(until, write)

    def finish(self) -> None:
        member = self._member
        s = member.s.get()
        last = s + 4 * member.clock.slack(s)

        def write() -> None:
            is_covered = self._times.next.get() <= last
            self._write(member.z.get().map(lambda x: ir.select(is_covered, x, math.nan)))

        self._times.consume(math.inf, write)

    def _write_nan(self) -> None:
        system = self._member.system
        self._write(Vector.filled(system.size, ir.const(math.nan, system.real)))

    def _write(self, z: Vector) -> None:
        count, index = ir.argument("t_eval_count", ir.I32), self._times.index
        index = ir.select(ir.argument("t_eval_falls", ir.I32) > 0, count - 1 - index, index)
        y, *tangents = self._member.system.states_in(z)
        write_row("y", row_of(count, index), y, tangents)
