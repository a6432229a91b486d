"""Events: things that happen to a member at a moment of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np

from .arguments import checks as check
from .arguments.schedules import Schedule
from .support.dynamo import untraced

_NO_AFFECT = "values are given to an affect(t, y, *args, value), and there is none"


@dataclass(frozen=True, eq=False)
class Event:
    """Fires where `condition` crosses zero. A condition that is zero at the start does not fire.

    Args:
        condition: `condition(t, y, *args)` returns a number.
        affect: `affect(t, y, *args)` returns the state to carry on from.
        direction: Positive for rising crossings only, negative for falling ones, 0 for both.
        terminal: True to stop at the first firing, or k to stop at the k-th.
        record: How many firings to keep in `t_events` and `y_events`.
        keep: Whether those are the `"first"` firings or the `"last"`.
        on_jump: Also fire when another event's affect carries the condition across zero, in
            `direction`. Its own affect never fires it.
    """

    condition: Callable[..., Any]
    affect: Callable[..., Any] | None = None
    _: KW_ONLY
    direction: float = 0
    terminal: bool | int = False
    record: int = 8
    keep: str = "first"
    on_jump: bool = True

    def __post_init__(self) -> None:
        check.function("condition", self.condition)
        check.one_of("on_jump", self.on_jump, (True, False))
        if np.isnan(check.real_number("direction", self.direction)):
            raise ValueError("direction must be -1, 0 or 1, not NaN")
        _check_firing(self)


@dataclass(frozen=True, eq=False)
class TimedEvent:
    """Fires at given times, the start and end of the span included.

    Args:
        times: A sequence; one for each row of the sweep; or a function `times(*args)`. They may
            come in any order; those outside the span are passed over.
        affect: `affect(t, y, *args)` returns the state to carry on from.
        values: A number or a vector for each time, which `affect` is given last. They are by row
            if the times are, or a function `values(*args)`.
        terminal: True to stop at the first firing, or k to stop at the k-th.
        record: How many firings to keep in `t_events` and `y_events`.
        keep: Whether those are the `"first"` firings or the `"last"`.
    """

    times: Any
    affect: Callable[..., Any] | None = None
    _: KW_ONLY
    values: Any = None
    terminal: bool | int = False
    record: int = 0
    keep: str = "first"
    _schedule: Schedule = field(init=False, repr=False)

    @untraced
    def __post_init__(self) -> None:
        if self.values is not None and self.affect is None:
            raise TypeError(_NO_AFFECT)
        schedule = Schedule("times", self.times, self.values)
        object.__setattr__(self, "_schedule", schedule)
        if not (schedule.by_row or schedule.times_of):
            object.__setattr__(self, "times", schedule.given.copy())
        _check_firing(self)


@dataclass(frozen=True, eq=False)
class StepEvent:
    """Fires at the end of each step after which `condition` is true.

    If it is terminal and the steps are adaptive, a step ends where the condition becomes true.

    Args:
        condition: `condition(t, y, *args)` returns true or false.
        affect: `affect(t, y, *args)` returns the state to carry on from.
        terminal: True to stop at the first firing, or k to stop at the k-th.
        record: How many firings to keep in `t_events` and `y_events`.
        keep: Whether those are the `"first"` firings or the `"last"`.
    """

    condition: Callable[..., Any]
    affect: Callable[..., Any] | None = None
    _: KW_ONLY
    terminal: bool | int = False
    record: int = 8
    keep: str = "first"

    def __post_init__(self) -> None:
        check.function("condition", self.condition)
        _check_firing(self)


@dataclass(frozen=True, eq=False)
class TriggeredEvent:
    """Fires where `condition` turns from false to true, or some time after that.

    All such events are looked at again after each firing, so they may set each other off.

    Args:
        condition: `condition(t, y, *args)` returns true or false.
        affect: `affect(t, y, *args)` returns the state to carry on from.
        delay: The time from the turn to the firing: a number, or `delay(t, y, *args)` at the turn.
        values: `values(t, y, *args)` returns a number or a vector at the turn, which `affect` is
            given last.
        priority: A number, or `priority(t, y, *args)`. Of the firings that are due, the highest
            goes first, and the seed decides among equals. Those with none go last, oldest first.
        persistent: False to cancel a pending firing if the condition turns false again.
        at_start: Also fire if the condition is true at the start.
        max_pending: How many of its firings there is room to keep waiting.
        allow_zeno: Go on past firings that pile up, once rounding has ended them.
        terminal: True to stop at the first firing, or k to stop at the k-th.
        record: How many firings to keep in `t_events` and `y_events`.
    """

    condition: Callable[..., Any]
    affect: Callable[..., Any] | None = None
    _: KW_ONLY
    delay: float | Callable[..., Any] = 0
    values: Callable[..., Any] | None = None
    priority: float | Callable[..., Any] | None = None
    persistent: bool = True
    at_start: bool = False
    max_pending: int = 16
    allow_zeno: bool = False
    terminal: bool | int = False
    record: int = 8
    keep: ClassVar[str] = "first"

    def __post_init__(self) -> None:
        check.function("condition", self.condition)
        if not callable(self.delay) and not check.real_number("delay", self.delay) >= 0:
            raise ValueError(f"delay must not be negative or NaN, but is {self.delay}")
        is_number = self.priority is not None and not callable(self.priority)
        if is_number and np.isnan(check.real_number("priority", self.priority)):
            raise ValueError("priority must not be NaN")
        if self.values is not None:
            check.function("values", self.values)
            if self.affect is None:
                raise TypeError(_NO_AFFECT)
        for name in ("persistent", "at_start", "allow_zeno"):
            check.one_of(name, getattr(self, name), (True, False))
        room = check.whole_number("max_pending", self.max_pending, 1)
        object.__setattr__(self, "max_pending", room)
        _check_firing(self)


AnyEvent = Event | TimedEvent | StepEvent | TriggeredEvent


def draws_lots(events: Iterable[AnyEvent]) -> bool:
    """Whether two of them may tie in priority."""
    return sum(isinstance(x, TriggeredEvent) and x.priority is not None for x in events) > 1


def _check_firing(event: AnyEvent) -> None:
    if event.affect is not None:
        check.function("affect", event.affect)
    check.one_of("keep", event.keep, ("first", "last"))
    if not isinstance(event.terminal, bool | np.bool_):
        check.whole_number("terminal", event.terminal, 0)
    object.__setattr__(event, "record", check.whole_number("record", event.record, 0))


def as_events(events: Any) -> tuple[AnyEvent, ...]:
    """One event or several, with SciPy's event functions made into `Event`s."""
    if events is None:
        return ()
    if callable(events) or not isinstance(events, Iterable):
        events = [events]
    return tuple(_as_event(k, event) for k, event in enumerate(events))


def _as_event(k: int, event: Any) -> AnyEvent:
    if isinstance(event, AnyEvent):
        return event
    if not callable(event):
        raise TypeError(
            f"events[{k}] must be an Event, TimedEvent, TriggeredEvent, StepEvent or a function, "
            f"not {event!r}"
        )
    direction, terminal = getattr(event, "direction", 0), getattr(event, "terminal", False)
    return Event(event, direction=direction, terminal=terminal or False)
