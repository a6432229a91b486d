"""How often each event has fired, and the records of its first or last firings.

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
from ..sensitivities.tangents import Shifts, Tangents
from ..spec import EventSpec, Spec
from ..vectors import Vector, indices, offset_by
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
            states = Output((slots, spec.states), spec.real.dtype)
            found |= with_tangents({f"y_events{name}": states}, directions, spec.real)
    return found


def _slots(events: Sequence[EventSpec]) -> Iterator[slice]:
    edges = accumulate((event.record for event in events), initial=0)
    return (slice(*pair) for pair in pairwise(edges))


class Records:
    """Those of a group's events. Declared in the kernel's `start`.

    The last firings are written round a ring, which is turned into the order of time at the end.
    """

    def __init__(self, member: Member, tangents: Tangents, group: Group) -> None:
        self._member, self._tangents, self._group = member, tangents, group
        # No gradient passes through them.
        self._lengths = [0 if member.system.is_reversed else spec.record for spec in group.specs]
        self._keeps_last = group.specs[0].keeps_last
        self.count = group.variable(ir.const(0, ir.I32))

    def add(self, shifts: Shifts) -> None:
        """The event fires where the member is."""
        member, count = self._member, self.count.get()
        if any(self._lengths):
            slot, length = count, self._group.constant(self._lengths, ir.I32)
            if self._keeps_last:
                slot = ir.op(ir.Op.REMAINDER, count, ir.maximum(length, 1))
            with ir.when(slot < length):
                z = self._tangents.at_moving_time(shifts)
                self._write(slot, member.clock.stored(member.s.get()), z, shifts)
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
                shifts = Shifts([nan] * len(member.system.directions))
                nans = Vector.filled(member.system.size, nan)
                self._write(slot, member.clock.stored_nan, nans, shifts)
            if self._keeps_last:
                with ir.when((self.count.get() > length) & (length > 0)):
                    self._turn(
                        ir.op(ir.Op.REMAINDER, self.count.get(), ir.maximum(length, 1)), length
                    )

    def _row(self, slot: ir.Node) -> ir.Node:
        first = self._group.constant((each.start for each in _slots(self._group.specs)), ir.I32)
        return row_of(sum(self._lengths), slot + first)

    def _write(self, slot: ir.Node, time: ir.Node, z: Vector, shifts: Shifts) -> None:
        y, *tangents = self._member.system.states_in(z)
        write(f"t_events{self._group.name}", time, shifts, at=self._row(slot))
        write_row(f"y_events{self._group.name}", self._row(slot), y, tangents)

    def _turn(self, oldest: ir.Node, length: ir.Node) -> None:
        """Bring the oldest record to the front, by reversing both parts and then the whole."""
        with ir.loop(0, 3) as part:
            first = ir.select(ir.equal(part, 1), oldest, 0)
            stop = ir.select(ir.equal(part, 0), oldest, length)
            with ir.loop(0, (stop - first) >> 1) as k:
                self._swap(self._row(first + k), self._row(stop - 1 - k))

    def _swap(self, one: ir.Node, other: ir.Node) -> None:
        system, name = self._member.system, self._group.name
        n, d, real = system.states, len(system.directions), system.real
        kinds = [
            ("t", STORED_TIME[real], 1),
            ("y", real, n),
            ("d_t", real, d),
            ("d_y", real, n * d),
        ]
        for kind, type, size in kinds:
            buffer = ir.buffer(f"{kind}_events{name}", type, writable=True)
            for i in indices(size):
                a, b = (offset_by(row * size, i) for row in (one, other))
                buffer[a], buffer[b] = buffer[b], buffer[a]
