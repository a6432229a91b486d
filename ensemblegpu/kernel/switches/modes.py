"""The user's functions with their decisions held, and the functions that keep the modes right.

All the modes of a member are one vector, which the held functions read as their context. A mode is
NaN if it is unset, as in an arm that does not run, and infinite if it has been released. Either
way, its decision is taken afresh in each evaluation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from ... import ir
from ...ir import Node, Op, select
from ..analysis.clamps import clamped_nodes, comparing_unclamped
from ..analysis.decisions import Decision, find_decisions
from ..analysis.slots import Slots
from ..analysis.surfaces import with_signs
from ..analysis.switches import in_closed_form
from ..model.context import Context
from ..model.model import Evaluation, Model
from ..roots import may_have_corners
from ..spec import Spec
from ..vectors import Vector
from . import rules

# A margin has jumped if it has changed by this many times its noise.
JUMP = 8
# Beyond the branch that guards it, one of these may give NaN.
_BOUNDED = frozenset(
    {Op.SQRT, Op.POW, Op.LOG, Op.LOG2, Op.LOG10, Op.LOG1P, Op.ASIN, Op.ACOS, Op.ACOSH, Op.ATANH}
)
# The rows of a decision's slots: the two that it is given, and the three that it finds.
_GIVEN, _BEFORE, _MODE, _MARGIN, _NOISE = range(5)


class Part:
    """One function's decisions.

    Attributes:
        is_in_segment: It sees the time as the model does, within the segment. A condition does not.
        heeds_ties: A comparison whose sides are or were equal is decided again. An affect that
            moves a threshold up to its state must turn a trigger's `>` false, however near it was.
        slots: Where its modes are among the member's.
    """

    slots: slice

    def __init__(
        self,
        spec: Spec,
        model: Model,
        *,
        is_in_segment: bool,
        has_stops: bool,
        heeds_ties: bool = False,
    ) -> None:
        self.model, self.is_in_segment, self.heeds_ties = model, is_in_segment, heeds_ties
        self._function = comparing_unclamped(with_signs(ir.without_calls(model.function)))
        find = partial(find_decisions, self._function, states_move=spec.reactions is None)
        self.decisions = find()
        if has_stops and any(each.is_timed for each in self.decisions):
            self.decisions = find(in_closed_form(self._function))
        self.size = sum(each.slots for each in self.decisions)

    def held(self, t: Node, x: Vector, modes: Vector) -> Evaluation:
        """Its values, and whether it failed."""
        operands = self.model.arguments((t, x))
        return self.model.evaluation(self._copier(modes).inline(self._function, operands))

    def held_or_live(self, t: Node, x: Vector, modes: Vector) -> Evaluation:
        """An arm may be undefined beyond its switch, and a step must still be able to get there."""
        operands = self.model.arguments((t, x))
        held = self._copier(modes).inline(self._function, operands)
        values, failed = self.model.evaluation(held)
        if failed is ir.FALSE and not self._may_be_undefined:
            return Evaluation(values, failed)
        results = list(map(ir.holder, held))
        with ir.when(failed | ~values.is_finite(), ir.Likelihood.RARE):
            for result, live in zip(results, ir.inline(self._function, *operands), strict=True):
                result.set(live)
        return self.model.evaluation([each.get() for each in results])

    @cached_property
    def _may_be_undefined(self) -> bool:
        nodes = list(ir.walk(self._function.body))
        if any(each.op in _BOUNDED for each in nodes):
            return True
        divisors = {each.args[1] for each in nodes if each.op is Op.DIV}
        return bool(divisors and divisors & clamped_nodes(self._function))

    def survey(
        self, t: Node, x: Vector, modes: Vector, before: Vector | None = None
    ) -> list[list[Node]]:
        """The modes, their margins and the noise in those. See `Modes.decide` for `before`."""
        copier = self._copier(modes, before)
        copier.inline(self._function, self.model.arguments((t, x[: self.model.width])))
        rows = (_MODE, _MARGIN, _NOISE)
        return [[item for own in copier.slots.values() for item in own.pieces(k)] for k in rows]

    def _copier(self, modes: Vector, before: Vector | None = None) -> _Copier:
        slots, first = {}, 0
        one, nan = ir.const(1, modes.type), ir.const(math.nan, modes.type)
        for each in self.decisions:
            own = slice(first, first := first + each.slots)
            unmet = [Vector.filled(each.slots, x) for x in (nan, one, ir.const(0, modes.type))]
            rows = modes[own], unmet[0] if before is None else before[own], *unmet
            slots[each.node] = Slots(*rows, shape=each.node.shape, wraps=each.wraps)
        staircases = {each.node for each in self.decisions if each.is_staircase}
        return _Copier(slots, staircases, decides=before is not None, heeds_ties=self.heeds_ties)


class _Copier(ir.Rewriter):
    def __init__(
        self, slots: dict[Node, Slots], staircases: set[Node], *, decides: bool, heeds_ties: bool
    ) -> None:
        super().__init__()
        self._heeds_ties = heeds_ties
        self.slots, self._staircases, self._decides = slots, staircases, decides

    def node(self, old: Node, args: list[Any]) -> Any:
        live = super().node(old, args)
        if (slots := self.slots.get(old)) is None:
            return live
        given, lap = slots.get(_GIVEN), slots.lap
        if lap is not None:
            # A slot holds 0 or 1, plus twice the lap of its pass. Earlier passes go free.
            given = given - 2 * lap
            earlier = math.nan if self._decides else math.inf
            given = select(
                given > 1, ir.const(earlier, given.type), select(given < 0, math.nan, given)
            )
        mode, now = ir.cast(given, args[0].type), rules.outcome(old.op, args, live)
        if self._decides:
            margin, noise = (ir.cast(x, given.type) for x in rules.margin(old.op, args, mode))
            stays = ir.equal(mode, mode) & (abs(margin - slots.get(_BEFORE)) <= JUMP * noise)
            if self._heeds_ties and old.op in ir.ORDERINGS:
                stays = stays & ir.unequal(*args) & ir.unequal(slots.get(_BEFORE), 0)
            fresh = select(ir.is_finite(now), now, math.inf)
            mode = select(stays | ir.equal(mode, math.inf), mode, fresh)
        is_held, is_unset = ir.is_finite(mode), ir.unequal(mode, mode)
        margin, noise = rules.margin(old.op, args, mode)
        # A decision that is met with no mode is overdue, which a negative noise stands for.
        idle = select(is_unset, -1, ir.const(1, mode.type))
        stored = mode if lap is None else mode + 2 * ir.cast(lap, mode.type)
        found = stored, select(is_held, margin, idle), select(is_held, noise, ir.minimum(idle, 0))
        for row, value in zip((_MODE, _MARGIN, _NOISE), found, strict=True):
            slots.set(row, ir.cast(value, given.type))
        slots.advance()
        if old in self._staircases:
            # Stairs too fine to be found one by one have the slope of their argument.
            ramp = args[0] - ir.without_derivative(args[0])
            live = live + select(ir.equal(mode, math.inf) & ir.is_finite(args[0]), ramp, 0)
        return select(is_held, rules.held(old.op, args, live, mode), live)


class Modes:
    """The decisions of all the functions of a spec. `rhs` is that of x, with the integrands.

    The models here take `(t, [the time that conditions see], x, modes, ...)`.

    Attributes:
        context: The modes and, if the kernel slides, two more vectors of that size for `Sliding`.
        decisions: In the order of their modes.
        are_pieces: For each mode, whether it numbers a piece of a delay equation's past.
    """

    def __init__(self, spec: Spec, rhs: Model) -> None:
        self._spec, self.real, self.width = spec, spec.real, rhs.width
        self.of_rhs = Part(spec, rhs, is_in_segment=True, has_stops=True)
        parts = [self.of_rhs]
        for summary in spec.summaries:
            if summary.is_extremum:
                parts.append(Part(spec, summary.model, is_in_segment=True, has_stops=True))
        for event in spec.events:
            is_located = event.kind == "root" or (bool(event.terminal) and spec.adaptive)
            if event.condition and event.trigger:
                how = {"has_stops": spec.stops_for_triggers, "heeds_ties": True}
                parts.append(Part(spec, event.condition, is_in_segment=False, **how))
            elif event.condition and is_located:
                # A root finder sees a jump in time, but not how it moves with the inputs.
                has_stops = event.kind == "root" and not spec.directions
                parts.append(Part(spec, event.condition, is_in_segment=False, has_stops=has_stops))
        self._parts = [part for part in parts if part.size]
        self.size, self.of_rhs.slots = 0, slice(0, 0)
        for part in self._parts:
            part.slots = slice(self.size, self.size + part.size)
            self.size += part.size
        self.slides = spec.slides and self.of_rhs.size > 0
        self.context = Context(self.size * (3 if self.slides else 1))
        self.decisions: list[Decision] = [each for part in self._parts for each in part.decisions]
        self.are_pieces = np.repeat(
            [each.is_piece for each in self.decisions], [each.slots for each in self.decisions]
        )

    @property
    def has_corners(self) -> bool:
        """Whether a margin may."""
        return any(may_have_corners(part.decisions[0].upstream) for part in self._parts)

    def held_spec(self) -> Spec:
        """The spec with its conditions and extrema held. That of a `StepEvent` is asked afresh."""
        spec = self._spec
        events = [
            replace(each, condition=self.held(each.condition))
            if each.kind in ("root", "triggered") and each.condition
            else each
            for each in spec.events
        ]
        summaries = [replace(each, model=self.held(each.model)) for each in spec.summaries]
        return replace(spec, events=tuple(events), summaries=tuple(summaries))

    def held(self, model: Model) -> Model:
        part = next((each for each in self._parts if each.model is model), None)
        if part is None:
            return model
        found, smooth = (
            Model.define(
                model.name,
                self.real,
                [model.width],
                lambda t, x, how=how: how(t, x, self.context.get()[part.slots]),
            )
            for how in (part.held_or_live, part.held)
        )
        found.inside = found.smooth = smooth
        return found

    @cached_property
    def margins(self) -> Model:
        return self._survey("margins", [1], 0)

    @cached_property
    def margins_and_noise(self) -> Model:
        return self._survey("margins", [1, 2], 0)

    @cached_property
    def decide(self) -> Model:
        """Also takes the margins as they were before something jumped, and gives the new modes.

        A decision is taken again if its margin has jumped, or if that was NaN. So one that is on
        its surface, within rounding, stays on the side that it has been given.
        """
        return self._survey("decide", [0], 1)

    @cached_property
    def rates(self) -> Model:
        """Also takes the rates of the time and of x, and gives those of the margins."""

        def body(t: Node, *vectors: Vector) -> tuple[Vector, Node]:
            *operands, time, x = vectors
            return self.margins.along((t, *operands), (time[0], time, x, None))[1], ir.FALSE

        return Model.define("rates", self.real, [1, self.width, self.size, 1, self.width], body)

    def _survey(self, name: str, rows: Sequence[int], more: int) -> Model:
        def body(t: Node, free: Vector, x: Vector, *vectors: Vector) -> tuple[list[Node], Node]:
            found = [
                part.survey(
                    t if part.is_in_segment else free[0], x, *(v[part.slots] for v in vectors)
                )
                for part in self._parts
            ]
            return list(chain(*(each[row] for row in rows for each in found))), ir.FALSE

        return Model.define(name, self.real, [1, self.width, *[self.size] * (1 + more)], body)
