"""Everything that decides a kernel's code. What is not here is given at launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Literal

from .. import ir
from .inputs import MEMBER_INDEX, Binding
from .linear.jacobian import LARGEST_UNROLLED_LU
from .model.directions import Directions
from .model.model import Model
from .steppers.methods import STIFF_METHOD, Method, find_method


class HandOver(IntEnum):
    """A status with which a kernel leaves a member to be solved again, by one that can do more.

    `Spec.after` says what each changes. No kernel gives `EXPLICIT`: it takes back a member that the
    stiff method has failed, so that none is lost by having been handed over.
    """

    STIFF = -100
    SLIDING = -101
    EXPLICIT = -102
    PIVOTING = -103
    LONG_RING = -104
    LONGER_RING = -105
    LONGEST_RING = -106


# The hand-overs that a member has been through.
Route = frozenset[HandOver]

# How many steps a delay equation's ring keeps, at first and after each of these hand-overs.
RINGS = (2**8, 2**12, 2**16, 2**20)
_LONGER_RINGS = (HandOver.LONG_RING, HandOver.LONGER_RING, HandOver.LONGEST_RING)


def is_stiff_route(route: Route) -> bool:
    return HandOver.STIFF in route and HandOver.EXPLICIT not in route


@dataclass(frozen=True)
class ScheduleSpec:
    """Times, and perhaps a value at each. What no model computes is given at launch.

    Attributes:
        times, values: Models that take nothing.
        items: How many numbers a value has.
        is_padded: Results at these times have room for more than a member has.
    """

    times: Model | None = None
    values: Model | None = None
    items: int = 0
    by_row: bool = False
    is_padded: bool = False


@dataclass(frozen=True)
class SumSpec:
    """The sum of `model(t, y, value)` over a schedule."""

    model: Model
    schedule: ScheduleSpec


@dataclass(frozen=True)
class TriggerSpec:
    """What follows when a condition turns true. Its models take `(t, y)`.

    Attributes:
        values: Computed at once, for the affect to take.
        room: How many of its firings may be pending.
    """

    delay: Model | None
    values: Model | None
    priority: Model | None
    persistent: bool
    at_start: bool
    room: int
    allows_zeno: bool = False


@dataclass(frozen=True)
class EventSpec:
    """One event. Its models take `(t, y)`, and the affect then any value of the schedule.

    Attributes:
        kind: What fires it: a root of `condition`, a time, `condition` holding after a step, or
            `condition` turning true.
        terminal: The firing at which the member stops, or 0.
        on_jump: It also fires where another event's affect carries its condition across zero.
        recalls: Its condition reads the past.
    """

    kind: Literal["root", "timed", "step", "triggered"]
    condition: Model | None
    schedule: ScheduleSpec | None
    affect: Model | None
    direction: int
    terminal: int
    record: int
    on_jump: bool = True
    keeps_last: bool = False
    recalls: bool = False
    trigger: TriggerSpec | None = None

    @property
    def times(self) -> Model | None:
        return self.schedule.times if self.schedule else None

    @property
    def models(self) -> dict[str, Model]:
        """Those that take the state, by the names that the user knows."""
        found = {"condition": self.condition, "affect": self.affect}
        found |= vars(self.trigger) if self.trigger else {}
        return {name: x for name, x in found.items() if isinstance(x, Model)}


@dataclass(frozen=True)
class SummarySpec:
    """An integral, mean or extremum of `model(t, y)`, over the input `window{k}` if `windowed`.

    Attributes:
        timed: The time of the extremum is wanted too.
    """

    kind: Literal["integral", "mean", "max", "min"]
    model: Model
    windowed: bool
    timed: bool = False

    @property
    def is_extremum(self) -> bool:
        return self.kind in ("max", "min")


@dataclass(frozen=True)
class ReactionSpec:
    """`changes` is a `csr_array` with a row for each of the `rates`."""

    rates: Model
    changes: Any
    has_dt: bool


@dataclass(frozen=True)
class Spec:
    """A problem as IR, and the options that change the code.

    Attributes:
        rhs: f(t, y). Complex states are interleaved, here and in the other models.
        mass_matrix: A `csr_array` with no zeros or repeats stored, or None.
        reactions: Those of a jump process, whose `rhs` is zero.
        history: The state before the start, a model of the time alone. The other models then read
            the past by calls of an `ir.Placeholder`.
        ring: How many of its steps are kept for that.
        initial: Computes y0, in place of the input `y0`.
        swept_states: The items of y0 that come from inputs `y0_{i}` of their own.
        follows_scale: The absolute tolerance follows each item's size, as no `atol` was given.
        locates_switches: Steps end where a branch on the state makes a function jump.
        slides: It can follow a sliding motion. Without this, it hands such members over.
        detects_stiffness: It hands over the members that a stiff method would serve better.
        pivots: It exchanges the rows of a large matrix. Without this, it hands over the members
            that fixed pivots do not suit.
        is_endless: A span may have no end, and a member that nothing stops on it fails.
        settles: A member stops once it has reached a stable steady state.
        start_cells: If not None, y0 is the input `settled`. The input `settled_slopes` then has its
            derivatives in these items of the inputs, one after another.
        t_eval: The times of `y`, if it `saves_states`, and of the `outputs`, models of `(t, y)`.
        bindings: Where each input comes from.
    """

    method: Method
    rhs: Model
    adaptive: bool
    diffusion: Model | None = None
    noise_shape: tuple[int, ...] = ()
    stratonovich: bool = False
    mass_matrix: Any = None
    reactions: ReactionSpec | None = None
    history: Model | None = None
    ring: int = RINGS[0]
    initial: Model | None = None
    swept_states: tuple[int, ...] = ()
    follows_scale: bool = False
    locates_switches: bool = False
    slides: bool = False
    detects_stiffness: bool = False
    pivots: bool = False
    is_endless: bool = False
    settles: bool = False
    start_cells: tuple[tuple[str, int], ...] | None = None
    has_rtol_by_state: bool = False
    t_eval: ScheduleSpec | None = None
    saves_states: bool = True
    outputs: tuple[Model, ...] = ()
    sums: tuple[SumSpec, ...] = ()
    has_tstops: bool = False
    events: tuple[EventSpec, ...] = ()
    summaries: tuple[SummarySpec, ...] = ()
    directions: Directions = field(default_factory=Directions)
    bindings: tuple[tuple[str, Binding], ...] = ()

    @property
    def real(self) -> ir.Type:
        return self.rhs.real

    @property
    def states(self) -> int:
        return self.rhs.width

    @property
    def rates(self) -> Model | None:
        return self.reactions.rates if self.reactions else None

    @property
    def models(self) -> list[Model]:
        """All the user's functions."""
        found = [self.rhs, self.diffusion, self.rates, self.history, self.initial, *self.outputs]
        found += [x for each in self.events for x in each.models.values()]
        found += [each.model for each in self.summaries] + [each.model for each in self.sums]
        found += [x for each in self.schedules.values() for x in (each.times, each.values)]
        return [x for x in found if x]

    def with_models(self, change: Callable[[Model], Model], **others: Any) -> Spec:
        """With `change(model)` in the place of each, and other fields replaced."""
        found: Spec = replace(_with_models(self, change), **others)
        return found

    @property
    def schedules(self) -> dict[str, ScheduleSpec]:
        """By the names of their inputs."""
        found = {f"times{k}": event.schedule for k, event in enumerate(self.events)}
        found |= {f"sum_times{k}": each.schedule for k, each in enumerate(self.sums)}
        return {name: x for name, x in (found | {"t_eval": self.t_eval}).items() if x}

    @property
    def stops_for_triggers(self) -> bool:
        """Whether a trigger's switches in time are stops. Modes would slow every jump down."""
        return self.reactions is not None

    @property
    def is_sampled(self) -> bool:
        """Whether the state is wanted at times within the steps."""
        return bool(self.t_eval or self.sums)

    @property
    def hands_over(self) -> bool:
        """Whether its kernel may end a member with a `HandOver`."""
        may_slide = self.locates_switches and not self.slides
        return self.detects_stiffness or may_slide or self.has_fixed_pivots or bool(self.history)

    @property
    def longer_ring(self) -> HandOver | None:
        return dict(zip(RINGS, _LONGER_RINGS, strict=False)).get(self.ring)

    @property
    def has_fixed_pivots(self) -> bool:
        is_large = self.states > LARGEST_UNROLLED_LU
        return self.method.capabilities.stiff and is_large and not self.pivots

    def for_derivatives(self) -> Spec:
        """Fixed steps too must end at a switch, if its time is to move with the inputs."""
        return replace(self, locates_switches=self.diffusion is None)

    def after(self, route: Route) -> Spec:
        """The spec for members that have been handed over so, from all over the ensemble."""
        if not route:
            return self
        return replace(
            self,
            method=find_method(STIFF_METHOD) if is_stiff_route(route) else self.method,
            detects_stiffness=self.detects_stiffness and HandOver.STIFF not in route,
            slides=self.slides or HandOver.SLIDING in route,
            pivots=self.pivots or HandOver.PIVOTING in route,
            ring=RINGS[len(route.intersection(_LONGER_RINGS))],
            bindings=(*self.bindings, (MEMBER_INDEX, Binding("rows", 1))),
        )

    def key(self) -> Hashable:
        """Equal for specs that give the same kernel."""
        return _hashable(self)


_SPECS = Spec, EventSpec, TriggerSpec, SummarySpec, SumSpec, ScheduleSpec, ReactionSpec


def _with_models(value: Any, change: Callable[[Model], Model]) -> Any:
    if isinstance(value, _SPECS):
        return type(value)(*(_with_models(each, change) for each in vars(value).values()))
    if type(value) is tuple:
        return tuple(_with_models(each, change) for each in value)
    return change(value) if isinstance(value, Model) else value


def _hashable(value: Any) -> Hashable:
    if isinstance(value, Model):
        return ir.fingerprint(value.function)
    if hasattr(value, "indptr"):
        return tuple(each.tobytes() for each in (value.indptr, value.indices, value.data))
    if isinstance(value, _SPECS):
        return tuple(map(_hashable, vars(value).values()))
    if type(value) is tuple and value and isinstance(value[0], (*_SPECS, Model)):
        return tuple(map(_hashable, value))
    return value
