"""Windows, and the integrals that ride along as further states under error control."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ..clock import Clock, read_time
from ..member import Member, Shifts
from ..results import write
from ..spec import Spec, SummarySpec
from ..vectors import Vector


def window_offsets(clock: Clock, number: int, spec: SummarySpec) -> tuple[ir.Node, ir.Node]:
    """Where summary `number`'s window opens and closes."""
    if not spec.windowed:
        return clock.start, clock.end
    a, b = (clock.offset(clock.read(f"window{number}", i)) for i in range(2))
    return ir.minimum(a, b), ir.maximum(a, b)


def integrals_of(summaries: Sequence[SummarySpec]) -> list[tuple[int, SummarySpec]]:
    return [(number, spec) for number, spec in enumerate(summaries) if not spec.is_extremum]


def with_integrands(rhs: ir.Function, summaries: Sequence[SummarySpec]) -> ir.Function:
    """The right-hand side of x = (y, q). The edges of a window are switches like any other."""
    integrals, states, real = integrals_of(summaries), len(rhs.params) - 1, rhs.params[0].type
    if not integrals:
        return rhs

    def extended(t: ir.Node, *x: ir.Node) -> list[ir.Node]:
        *rates, failed = ir.inline(rhs, t, *x[:states])
        for number, spec in integrals:
            value, fails = ir.inline(spec.function, t, *x[:states])
            if spec.windowed:
                opens, closes = (read_time(real, f"window{number}", i)[0] for i in range(2))
                is_inside = (t >= opens) & (t <= closes)
                value, fails = ir.select(is_inside, value, 0), is_inside & fails
            rates.append(value)
            failed = failed | fails
        return [*rates, failed]

    return ir.function(rhs.name, [real] * (1 + states + len(integrals)), extended)


def switching_functions(spec: Spec, extended: ir.Function) -> list[ir.Function]:
    """Those on whose switches in time the steps land. `extended` is from `with_integrands`."""
    extrema = [summary.function for summary in spec.summaries if summary.is_extremum]
    conditions = [event.condition for event in spec.events if event.kind == "root"]
    return [function for function in (extended, spec.diffusion, *extrema, *conditions) if function]


def write_integrals(
    member: Member, summaries: Sequence[SummarySpec], z: Vector, end_shifts: Shifts
) -> None:
    """`z` is final, with its sensitivities taken at the moving end."""
    clock, system, s = member.clock, member.system, member.s.get()
    for place, (number, spec) in enumerate(integrals_of(summaries), start=system.states):
        opens, closes = window_offsets(clock, number, spec)
        covered = ir.minimum(s, closes) - ir.maximum(clock.start, opens)
        value, *tangents = (clock.direction * part[place] for part in z.split(system.width))
        if spec.kind == "mean":
            value = value / covered
            for d, moves in enumerate(zip(member.shifts_of("t0"), end_shifts, strict=True)):
                stretch = ir.select(s <= closes, moves[1], 0) - ir.select(
                    clock.start >= opens, moves[0], 0
                )
                tangents[d] = (tangents[d] - value * clock.direction * stretch) / covered
        is_known = member.is_sound & (covered >= 0)
        value, *tangents = (ir.select(is_known, x, math.nan) for x in (value, *tangents))
        write(f"summary{number}", value, tangents)
