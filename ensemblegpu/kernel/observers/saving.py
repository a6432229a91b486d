"""The states at `t_eval`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ...ir.core.launch import Output
from ..clock import Timeline
from ..member import Member
from ..results import row_of, with_tangents, write_row
from ..sensitivities.tangents import Tangents
from ..spec import Spec
from ..steps import Advance
from ..vectors import Vector
from .observer import End, Observer


class Saver(Observer):
    """Reads the time list `t_eval`, and `t_eval_falls`: 1 if the caller's order is the reverse.

    An output at the end of a step is left to the next one, so that it shows the state after any
    event there.

    Attributes:
        audience: Those that hear of each output within a step.
    """

    def __init__(self, member: Member) -> None:
        self._member = member
        self.audience: Sequence[Observer] = ()
        self._times = Timeline.of_buffer(member.clock, "t_eval")

    @classmethod
    def outputs(cls, spec: Spec, times: int, directions: int) -> dict[str, Output]:
        states = {"y": Output((times, spec.states), spec.real.dtype)} if spec.has_t_eval else {}
        return with_tangents(states, directions, spec.real)

    @classmethod
    def all_of(cls, spec: Spec, member: Member, tangents: Tangents) -> list[Saver]:
        return [cls(member)] if spec.has_t_eval else []

    def begin(self) -> None:
        """Pass over the times before the start, or all if the member has no state to start from."""
        clock, is_sound = self._member.clock, self._member.is_sound
        first = ir.select(is_sound, clock.start - clock.slack(clock.start), math.inf)
        self._times.consume(first, self._write_nan)

    def next_offset(self) -> ir.Node:
        offset = self._times.next.get()
        return offset + 0.5 * self._member.clock.slack(offset)

    def cover(self, advance: Advance) -> None:
        clock, attempt = self._member.clock, advance.attempt
        until, sampler = advance.offset - attempt.sharpened(advance.slack), attempt.step.sampler
        with ir.when(self._times.next.get() < until):
            at = advance.interpolant().at if sampler is None else sampler(advance.theta)
            slack, per_offset = attempt.sharpened(clock.slack(attempt.begin)), 1 / attempt.size

            def write() -> None:
                distance = self._times.next.get() - attempt.begin
                theta = ir.select(distance > slack, distance * per_offset, 0)
                z = at(theta) if sampler is None else advance.confine(theta, at(theta).computed())
                self._write(z)
                for observer in self.audience:
                    observer.on_output(advance, theta, z)

            self._times.consume(until, write)

    def finish(self, end: End) -> None:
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
