"""A member's modes and the surfaces along which it slides, as variables of the kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from ... import ir
from ...ir import Node, select
from ...status import Status
from ..member import Member
from ..model.model import Model
from ..vectors import Vector, VectorVariable
from .modes import JUMP, Modes
from .sliding import Sliding

# Deciding can move algebraic states or end a sliding motion, which calls for deciding again.
_MOST_ROUNDS = 8
# The rates of a sliding motion are good to this many rounding errors of their difference.
_RATE_NOISE = 16


class Surfaces:
    """Declared in the kernel's `start`, before the model is first evaluated."""

    def __init__(self, member: Member, modes: Modes, sliding: Sliding | None) -> None:
        self._member, self._modes, self._sliding = member, modes, sliding
        self._unknown = Vector.filled(modes.size, member.zero + math.nan)
        self.modes = VectorVariable(self._unknown)
        held = [self.modes]
        if sliding:
            self._other = VectorVariable(self._unknown)
            self._owner = VectorVariable(Vector.filled(modes.size, member.zero - 1))
            held += [self._other, self._owner]
        modes.context.read = lambda: Vector.joined([each.get() for each in held])
        self.numbers = Vector(
            modes.size, modes.real, lambda k: ir.cast(ir.as_node(k, ir.I32), modes.real)
        )

    def ask(self, model: Model, offset: Node, x: Vector, *more: Vector) -> Vector:
        """The values of one of the `Modes`' models, with the modes as they are."""
        return self._member.system.apply(model, *self.operands(offset, x), *more).values

    def operands(self, offset: Node, x: Vector) -> tuple[Node, Vector, Vector, Vector]:
        clock, system = self._member.clock, self._member.system
        t = clock.time(offset)
        free = Vector.of([ir.clamp(t, *clock.limits())])
        return system.model_time(t), free, x[: system.width].computed(), self.modes.get()

    def margins(self) -> tuple[Vector, Vector]:
        """Those at the member's state, and their noise."""
        found = self.ask(self._modes.margins_and_noise, self._member.s.get(), self._member.x)
        return found[: self._modes.size].computed(), found[self._modes.size :].computed()

    def signals(self, offset: Node, x: Vector) -> Vector:
        """What must stay positive: the margins, or while it slides the pull of the weaker side."""
        margins = self.ask(self._modes.margins, offset, x)
        if self._sliding is None:
            return margins
        return self._replaced(margins, self._pulls(offset, x)[0], 1)

    def signals_and_noise(self) -> tuple[Vector, Vector]:
        margins, noise = self.margins()
        if self._sliding is None:
            return margins, noise
        pulls, of_pulls = self._pulls(self._member.s.get(), self._member.x)
        return self._replaced(margins, pulls, 1), self._replaced(noise, of_pulls, 0)

    @property
    def is_free(self) -> Vector:
        """1 for each mode that belongs to no surface of a sliding motion, and else 0."""
        if self._sliding is None:
            return Vector.filled(self._modes.size, self._member.zero + 1)
        return self._owner.get().map(lambda by: ir.cast(by < 0, by.type))

    def begin(self) -> None:
        """Take the first modes, and settle the state."""
        self.decide(self._unknown)
        if self._has_moving_pieces:
            # A delay of zero reads the history for no time at all. Yet leaving it has a part in the
            # sensitivities, so that is left to the first step's scan.
            def in_history(mode: Node, is_piece: Node, rate: Node) -> Node:
                return select((is_piece > 0) & ir.equal(mode, 0) & (abs(rate) > 0), -1, mode)

            are_pieces = Vector.constant(self._modes.are_pieces, self._modes.real)
            self.modes.set(self.modes.get().map(in_history, are_pieces, self._drift()[1]))

    @property
    def _has_moving_pieces(self) -> bool:
        return bool(self._member.system.directions and self._modes.are_pieces.any())

    @contextmanager
    def jumping(self) -> Iterator[None]:
        """Whatever the block changes, the modes follow."""
        before, _ = self.margins()
        if not self._has_moving_pieces:
            yield
            return self.decide(before)
        # The model's time skips a little at a stop. A breaking point within that is left to the
        # next step's scan, as deciding it here would lose its part in the sensitivities.
        then, earlier = self._drift()
        yield
        (now, later), (after, _) = self._drift(), self.margins()

        def unless_drifted(was: Node, margin: Node, a: Node, b: Node) -> Node:
            return select(abs(margin - was) <= 2 * abs(now - then) * (abs(a) + abs(b)), margin, was)

        self.decide(before.map(unless_drifted, after, earlier, later).computed())

    def _drift(self) -> tuple[Node, Vector]:
        """The model's time, and the rates of the margins with that alone."""
        member, x = self._member, self._member.x.map(ir.without_derivative)
        rates = Vector.of([member.zero + 1]), Vector.filled(x.size, member.zero)
        found = self.ask(self._modes.rates, member.s.get(), x, *rates).computed()
        return member.system.model_time(member.t), found

    def decide(self, before: Vector) -> None:
        """Take again the decisions whose margins have jumped from these, and settle the state."""
        member, has_constraints = self._member, self._member.stepper.has_constraints
        if not (self._sliding or has_constraints):
            self._decide_once(before)
            return
        last, rounds, again = VectorVariable(before), ir.variable(0, ir.I32), ir.variable(ir.TRUE)
        with ir.repeat_while(again, trips=2):
            old = self.modes.get().map(ir.without_derivative).computed()
            self._decide_once(last.get())
            margins, noise = self.margins()
            again.set(False)
            if self._sliding:
                has_jumped = margins.map(
                    lambda m, was, own: ir.cast(~(abs(m - was) <= JUMP * own), m.type),
                    last.get(),
                    noise,
                )
                freed = self._leave(has_jumped)
                margins = margins.map(lambda m, own: select(own > 0, math.nan, m), freed)
                again.set(freed.reduce(ir.maximum, member.zero) > 0)
            last.set(margins)
            if has_constraints:
                member.settle()
                changes = self.changes_from(old).reduce(ir.maximum, member.zero)
                again.set(again.get() | (changes > 0) | ir.equal(rounds.get(), 0))
            rounds.set(rounds.get() + 1)
            member.fail_if(again.get() & (rounds.get() >= _MOST_ROUNDS), Status.CHATTERING)
            again.set(again.get() & member.is_sound)

    def changes_from(self, old: Vector) -> Vector:
        """1 for each mode that has another value now, and else 0."""
        return self.modes.get().map(lambda a, b: ir.cast(abs(a - b) > 0, a.type), old)

    def slide(self, owner: Node, on_surface: Vector, old: Vector) -> None:
        """Begin to slide between the modes as they are and the `old` ones.

        A mode that has changed with those `on_surface`, and is not on it, is unset on the old side.
        """
        joins = (
            self.changes_from(old)
            .map(lambda changed, on, free: ir.maximum(changed, on) * free, on_surface, self.is_free)
            .computed()
        )
        other = old.map(lambda mode, on: select(on > 0, mode, math.nan), on_surface)
        self._other.set(
            joins.map(lambda own, a, b: select(own > 0, a, b), other, self._other.get())
        )
        self._owner.set(joins.map(lambda own, by: select(own > 0, owner, by), self._owner.get()))

    def check_interaction(self) -> None:
        member = self._member
        if self._sliding is not None:
            count = self._is_owner.reduce(Node.__add__, member.zero)
            with ir.when(count > 1):
                at = member.system.model_time(member.t), member.x.map(ir.without_derivative)
                found = member.system.apply(self._sliding.interaction, *at).failed
                member.fail_if(found, Status.CHATTERING)

    @property
    def _is_owner(self) -> Vector:
        return self._owner.get().map(lambda by, k: ir.cast(ir.equal(by, k), k.type), self.numbers)

    def _decide_once(self, before: Vector) -> None:
        member = self._member
        found = self.ask(self._modes.decide, member.s.get(), member.x, before)
        self.modes.set(found.map(ir.without_derivative))

    def _pulls(self, offset: Node, x: Vector) -> tuple[Vector, Vector]:
        """For each owner, how strongly the weaker side points at its surface, and the noise."""
        assert self._sliding is not None
        member, size, direction = self._member, self._modes.size, self._member.clock.direction
        at = member.system.model_time(member.clock.time(offset)), x[: member.system.width]
        here, there = member.system.apply(self._sliding.rates, *at).values.split(size)
        pulls = here.map(lambda p, q: ir.minimum(-direction * p, direction * q), there)
        return pulls, here.map(lambda p, q: _RATE_NOISE * p.type.eps * abs(q - p), there)

    def _replaced(self, values: Vector, of_owners: Vector, of_others: float) -> Vector:
        def chosen(value: Node, own: Node, is_owner: Node, by: Node, other: Node) -> Node:
            is_on_surface = (by >= 0) & ir.equal(other, other)
            return select(is_owner > 0, own, select(is_on_surface, of_others, value))

        return values.map(
            chosen, of_owners, self._is_owner, self._owner.get(), self._other.get()
        ).computed()

    def _leave(self, has_jumped: Vector) -> Vector:
        """Stop sliding where a surface has jumped or a side points away. Gives the modes freed."""
        pulls, noise = self._pulls(self._member.s.get(), self._member.x)
        ends = has_jumped.map(
            lambda jumped, pull, own: select(pull >= -own, jumped, 1), pulls, noise
        ).copied()
        freed = (
            self._owner.get()
            .map(lambda by: select(by >= 0, ends[ir.cast(ir.maximum(by, 0), ir.I32)], 0))
            .computed()
        )
        self._owner.set(freed.map(lambda own, by: select(own > 0, -1, by), self._owner.get()))
        return freed
