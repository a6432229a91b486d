"""How often each event has fired, and the records of its first firings.

A group has one buffer of each kind, in which a member's row holds its events one after another.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ... import ir
from ...ir.core.launch import Output
from ..clock import STORED_TIME
from ..member import Member
from ..results import row_of, with_tangents, write, write_row
from ..sensitivities.tangents import Shifts
from ..spec import EventSpec, Spec
from ..vectors import Vector
from .group import Group
from .grouping import grouped


class Place(NamedTuple):
    """Where an event's results are: its group's name, its column of the counts, and its records."""

    group: int
    column: int
    records: slice


def places(events: tuple[EventSpec, ...]) -> list[Place]:
    found = {
        k: Place(name, column, records)
        for name, numbers in grouped(events).items()
        for column, (k, records) in enumerate(
            zip(numbers, _slots([events[k] for k in numbers]), strict=True)
        )
    }
    return [found[k] for k in range(len(events))]


def outputs(spec: Spec, directions: int) -> dict[str, Output]:
    found = {}
    for name, numbers in grouped(spec.events).items():
        found[f"n_events{name}"] = Output((len(numbers),), np.dtype(np.int32))
        if slots := sum(spec.events[k].record for k in numbers):
            times = Output((slots,), STORED_TIME[spec.real].dtype)
            found |= with_tangents({f"t_events{name}": times}, directions, spec.real)
            found[f"y_events{name}"] = Output((slots, spec.states), spec.real.dtype)
    return found


def _slots(events: Sequence[EventSpec]) -> Iterator[slice]:
    edges = accumulate((event.record for event in events), initial=0)
    return (slice(*pair) for pair in pairwise(edges))


class Records:
    """Those of a group's events. Declared in the kernel's `start`."""

    def __init__(self, member: Member, group: Group) -> None:
        self._member, self._group = member, group
        self._lengths = [spec.record for spec in group.specs]
        self.count = group.variable(ir.const(0, ir.I32))

    def add(self, shifts: Shifts) -> None:
        """The event fires where the member is."""
        member, count = self._member, self.count.get()
        if any(self._lengths):
            with ir.when(count < self._group.constant(self._lengths, ir.I32)):
                self._write(count, member.clock.stored(member.s.get()), member.y, shifts)
        self.count.set(count + 1)

    def finish(self) -> None:
        member, group = self._member, self._group
        row = row_of(group.size, ir.as_node(group.place, ir.I32))
        write(f"n_events{group.name}", self.count.get(), at=row)
        if any(self._lengths):
            nan, length = (
                ir.const(math.nan, member.clock.real),
                group.constant(self._lengths, ir.I32),
            )
            with ir.loop(0, length) as slot, ir.when(slot >= self.count.get()):
                nans = Vector.filled(member.system.states, nan)
                shifts = Shifts([nan] * len(member.system.directions))
                self._write(slot, member.clock.stored_nan, nans, shifts)

    def _write(self, slot: ir.Node, time: ir.Node, y: Vector, shifts: Shifts) -> None:
        group = self._group
        first = group.constant((each.start for each in _slots(group.specs)), ir.I32)
        row = row_of(sum(self._lengths), slot + first)
        write(f"t_events{group.name}", time, shifts, at=row)
        write_row(f"y_events{group.name}", row, y)
