"""Windows, and the integrals that ride along as further states under error control."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ...ir.core.launch import Output
from ..clock import Clock, read_time
from ..member import Member
from ..model.model import Model
from ..results import with_tangents, write
from ..sensitivities.tangents import Tangents
from ..spec import Spec, SummarySpec
from ..vectors import Vector
from .observer import End, Observer


def window_offsets(clock: Clock, number: int, spec: SummarySpec) -> tuple[ir.Node, ir.Node]:
    """Where summary `number`'s window opens and closes."""
    if not spec.windowed:
        return clock.start, clock.end
    a, b = (clock.offset(clock.read(f"window{number}", i)) for i in range(2))
    return ir.minimum(a, b), ir.maximum(a, b)


def integrals_of(summaries: Sequence[SummarySpec]) -> list[tuple[int, SummarySpec]]:
    return [(number, spec) for number, spec in enumerate(summaries) if not spec.is_extremum]


def with_integrands(rhs: Model, summaries: Sequence[SummarySpec]) -> Model:
    """The right-hand side of x = (y, q). The edges of a window are switches like any other."""
    integrals = integrals_of(summaries)
    if not integrals:
        return rhs

    def extended(t: ir.Node, y: Vector, q: Vector) -> tuple[list[ir.Node], ir.Node]:
        f, failed = rhs(t, y)
        rates = f.pieces()
        for number, spec in integrals:
            (value,), fails = spec.model(t, y)
            if spec.windowed:
                opens, closes = (read_time(rhs.real, f"window{number}", i)[0] for i in range(2))
                is_inside = (t >= opens) & (t <= closes)
                value, fails = ir.select(is_inside, value, 0), is_inside & fails
            rates.append(value)
            failed = failed | fails
        return rates, failed

    return Model.define(rhs.name, rhs.real, [rhs.width, len(integrals)], extended)


class Integral(Observer):
    """Writes the integral or mean that is item `place` of x. The stepper has done the work."""

    def __init__(
        self, member: Member, tangents: Tangents, place: int, number: int, spec: SummarySpec
    ) -> None:
        self._member, self._tangents = member, tangents
        self._place, self._number, self._spec = place, number, spec

    @classmethod
    def outputs(cls, spec: Spec, times: int, directions: int) -> dict[str, Output]:
        names = [f"summary{number}" for number, _ in integrals_of(spec.summaries)]
        return with_tangents(
            dict.fromkeys(names, Output((), spec.real.dtype)), directions, spec.real
        )

    @classmethod
    def all_of(cls, spec: Spec, member: Member, tangents: Tangents) -> list[Integral]:
        places = enumerate(integrals_of(spec.summaries), start=spec.states)
        return [cls(member, tangents, place, *integral) for place, integral in places]

    def finish(self, end: End) -> None:
        member, clock, s = self._member, self._member.clock, self._member.s.get()
        opens, closes = window_offsets(clock, self._number, self._spec)
        covered = ir.minimum(s, closes) - ir.maximum(clock.start, opens)
        parts = end.z.split(member.system.width)
        value, *changes = (clock.direction * part[self._place] for part in parts)
        if self._spec.kind == "mean":
            value = value / covered
            ends = zip(self._tangents.shifts_of_span("t0"), end.shifts, strict=True)
            for d, (first, last) in enumerate(ends):
                stretch = ir.select(s <= closes, last, 0) - ir.select(
                    clock.start >= opens, first, 0
                )
                changes[d] = (changes[d] - value * clock.direction * stretch) / covered
        is_known = member.is_sound & (covered >= 0)
        value, *changes = (ir.select(is_known, x, math.nan) for x in (value, *changes))
        write(f"summary{self._number}", value, changes)
