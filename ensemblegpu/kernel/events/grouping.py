"""Which events share their code. A few have their own each, and many are put with their like."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from functools import lru_cache

from ... import ir
from ..roots import may_have_corners
from ..spec import EventSpec
from .affine import is_affine
from .outlines import reads_few

# An event with code of its own keeps its state in registers, but takes 0.1 s to compile.
MOST_UNGROUPED = 8

Numbers = tuple[int, ...]


def grouped(events: tuple[EventSpec, ...]) -> dict[int, Numbers]:
    """The numbers of each group's events, in rising order. The first is the group's name."""
    if len(events) > MOST_UNGROUPED:
        return _with_their_like(events)
    # Triggered events take turns in an order that is known only as the kernel runs.
    triggered = tuple(k for k, event in enumerate(events) if event.trigger)
    groups = (triggered if event.trigger else (k,) for k, event in enumerate(events))
    return {numbers[0]: numbers for numbers in groups}


@lru_cache(maxsize=8)
def _with_their_like(events: tuple[EventSpec, ...]) -> dict[int, Numbers]:
    groups: defaultdict[Hashable, list[int]] = defaultdict(list)
    affects = sum(event.affect is not None for event in events)
    for k, event in enumerate(events):
        groups[_likeness(event, affects - (event.affect is not None) > 0), event.keeps_last].append(
            k
        )
    return {numbers[0]: tuple(numbers) for numbers in groups.values()}


def _likeness(event: EventSpec, others_have_affects: bool) -> Hashable:
    """What decides the code around an event's models."""
    if event.trigger:
        return event.kind
    if event.recalls or (event.schedule and (event.schedule.by_row or event.schedule.items)):
        return object()
    if event.condition is None:
        # Computed times are padded to the longest of their group.
        return event.kind, event.times and event.times.size.bit_length()
    if event.kind == "step":
        return event.kind, reads_few(event.condition)
    return (
        event.kind,
        reads_few(event.condition),
        is_affine(event.condition),
        may_have_corners(ir.walk(event.condition.function.body)),
        event.on_jump and others_have_affects,
    )
