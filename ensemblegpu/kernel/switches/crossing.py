"""Ends a step at the first switch in it, and takes the member across."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ... import ir
from ...ir import Node, Op, select
from ...status import Status
from ..analysis.decisions import Decision
from ..member import Member
from ..observers.observer import Listener
from ..sensitivities.tangents import Shifts, Tangents
from ..spec import HandOver
from ..steppers.stepper import Interpolant
from ..steps import Advance, Attempt
from ..vectors import Vector, indices
from .modes import Modes
from .scanning import MarginScanner, Switch
from .surfaces import Surfaces

# Switches have piled up when this many in a row, and two for each mode, come within so many slacks.
_MOST_IN_A_PILE, _PILE_SLACKS = 64, 128
# Two margins are those of one surface if their gradients are parallel to within this.
_PARALLEL = {ir.F32: 1e-3, ir.F64: 1e-7}
# The member goes at most this share of a step beyond a switch, to have all on its surface flip.
_LONGEST_HOP = {ir.F32: 2.0**-10, ir.F64: 2.0**-24}
# A stair is too fine to find if it is under this share of the span and this many tolerances of the
# state, and its jump would stay within the tolerances over this many stairs.
_FINE_SHARE, _FINE_TOLERANCES, _FINE_STAIRS = 1e-4, 100, 64
# After so many of those in a row, a staircase is released for this many steps.
_FINE_IN_A_ROW, _RELEASE_STEPS = 8, 64
_GOLDEN = (math.sqrt(5) - 1) / 2


class _Group(NamedTuple):
    """The modes that flip together, as 1 among zeros, where they have, and how that moves."""

    members: Vector
    theta: Node
    shifts: Shifts


class Switches:
    """Declared in the kernel's `start`.

    A member stops just short of a switch, as it does at an event. It then hops to just beyond,
    where the decisions come out the new way.

    Attributes:
        was_a_knot: The last switch was one in time, or a stair, as of a table that is read by hand.
    """

    def __init__(
        self,
        member: Member,
        tangents: Tangents,
        modes: Modes,
        surfaces: Surfaces,
        observers: Sequence[Listener],
    ) -> None:
        self._member, self._tangents, self._observers = member, tangents, observers
        self._modes, self._surfaces = modes, surfaces
        self._scanner = MarginScanner(member, has_corners=modes.has_corners)
        self._last = ir.variable(-math.inf, modes.real)
        self._pile, self._fine, self._released = (ir.variable(0, ir.I32) for _ in range(3))
        self.was_a_knot = ir.variable(ir.FALSE)

    def scan(self, attempt: Attempt, path: Interpolant) -> Switch:
        def signals(theta: Node) -> Vector:
            x = path.at(theta).map(ir.without_derivative)
            return self._surfaces.signals(attempt.offset(theta), x)

        return self._scanner.scan(signals, attempt, *self._surfaces.signals_and_noise())

    def cross(self, advance: Advance, switch: Switch) -> Shifts:
        """Go from just short of the switch to beyond it, and give how its time moves."""
        member, surfaces, attempt = self._member, self._surfaces, advance.attempt
        path, width = advance.interpolant(), member.system.width
        signals = surfaces.signals(attempt.offset(switch.far), path.at(switch.far))
        crossed = (signals + switch.allowances).map(lambda x: ir.cast(x < 0, x.type)).computed()
        group = _Group(crossed, switch.far, self._tangents.still)
        if self._modes.slides or member.system.directions:
            group = self._group(attempt, switch, crossed, path)
        for observer in self._observers:
            observer.before_jump(group.shifts)
        tangents = self._tangents.at_moving_time(group.shifts)[width:]
        old = surfaces.modes.get().map(ir.without_derivative).computed()
        velocity = self._model_velocity()
        rates = self._rates(1, velocity)

        x = path.at(group.theta)[:width]
        member.z.set(Vector.joined([x, tangents] if tangents.size else [x]))
        member.s.set(ir.maximum(attempt.offset(group.theta), member.s.get()))
        member.running.set(member.running.get() & (member.s.get() < member.clock.end))
        margins, noise = surfaces.margins()
        members = group.members.map(Node.__mul__, surfaces.is_free).computed()
        surfaces.decide(margins.map(lambda m, own: select(own > 0, math.nan, m), group.members))
        after = self._model_velocity()
        self._slide_if_turned_back(members, old, rates, margins.map(abs) + noise, after)
        if group.shifts:
            self._tangents.complete_reset(member.z.get(), group.shifts)
        for observer in self._observers:
            observer.on_switch(group.shifts, old, surfaces.modes.get())

        is_timed = ~self._any(group.members, lambda each: not each.is_timed)
        self.was_a_knot.set(is_timed | self._any(group.members, lambda each: each.is_rounding))
        elapsed = member.s.get() - self._last.get()
        is_piled = self._watch_for_pile(attempt, elapsed)
        self._release_fine_stairs(
            group.members, ir.select(is_piled, math.inf, elapsed), velocity, after
        )
        return group.shifts

    def carry_on(self) -> None:
        """Called after each step that is taken."""
        self._surfaces.check_interaction()
        if any(each.is_staircase for each in self._modes.decisions):
            self._released.set(self._released.get() - 1)
            with ir.when(ir.equal(self._released.get(), 0), ir.Likelihood.RARE):
                modes = self._surfaces.modes
                modes.set(modes.get().map(lambda m: select(m < math.inf, m, math.nan)))

    def _model_velocity(self) -> Vector:
        member = self._member
        return member.model_velocity(member.t, member.x.map(ir.without_derivative)).computed()

    def _rates(self, of_time: float, of_x: Vector) -> Vector:
        """Those of the margins at the member's state."""
        member, rates = self._member, (Vector.of([self._member.zero + of_time]), of_x)
        x = member.x.map(ir.without_derivative)
        return self._surfaces.ask(self._modes.rates, member.s.get(), x, *rates).computed()

    def _flags(self, test: Callable[[Decision], bool]) -> Vector:
        decisions, real = self._modes.decisions, self._modes.real
        flags = np.repeat(list(map(test, decisions)), [each.slots for each in decisions])
        return Vector.constant(flags, real)

    def _any(self, chosen: Vector, test: Callable[[Decision], bool]) -> Node:
        return chosen.map(Node.__mul__, self._flags(test)).reduce(ir.maximum, self._member.zero) > 0

    def _first(self, chosen: Vector) -> Node:
        """The number of the first mode that is chosen, or infinity."""
        numbers = chosen.map(lambda own, k: select(own > 0, k, math.inf), self._surfaces.numbers)
        return numbers.reduce(ir.minimum, self._member.zero + math.inf)

    def _item(self, values: Vector, number: Node) -> Node:
        found = ir.variable(self._member.zero)
        for k in indices(values.size):
            found.set(select(ir.equal(self._surfaces.numbers[k], number), values[k], found.get()))
        return found.get()

    def _group(
        self, attempt: Attempt, switch: Switch, crossed: Vector, path: Interpolant
    ) -> _Group:
        """The first mode that has crossed, and those on the same surface, however it is written.

        Another surface that is met at the same moment is crossed next, with shifts of its own.
        """
        member, surfaces, real = self._member, self._surfaces, self._modes.real
        first, is_free = self._first(crossed), surfaces.is_free.computed()
        x = member.x.map(ir.without_derivative).computed()
        velocity = member.velocity(member.t, x).computed()
        rates = self._rates(1, velocity)
        pattern = Vector(x.size, real, lambda i: _pattern(ir.cast(ir.as_node(i, ir.I32), real)))
        probe = x.map(lambda y, v, by: (abs(y) + abs(v) * attempt.size) * by, velocity, pattern)
        sideways = self._rates(0, probe.computed())
        margins, noise = surfaces.margins()
        rate, side, margin, own, scale, stays = (
            self._item(each, first)
            for each in (rates, sideways, margins, noise, switch.scales, is_free)
        )

        def belongs(m: Node, n: Node, r: Node, s: Node, is_over: Node, k: Node) -> Node:
            is_parallel = abs(s * rate - side * r) <= _PARALLEL[real] * abs(side * r)
            is_close = abs(m / r - margin / rate) <= 2 * (n / abs(r) + own / abs(rate))
            is_close = is_close & ir.unequal(r, 0)
            is_still = (is_over > 0) & ir.equal(r * rate, 0)
            return ir.cast(
                ir.equal(k, first) | ((stays > 0) & (is_still | (is_parallel & is_close))), real
            )

        members = margins.map(belongs, noise, rates, sideways, crossed, surfaces.numbers)
        members = members.map(
            lambda chosen, free, k: select(ir.equal(k, first), 1, chosen * free),
            is_free,
            surfaces.numbers,
        ).computed()
        direction = member.clock.direction
        delays = members.map(
            lambda chosen, m, n, r: select((chosen > 0) & (direction * r < 0), (m + n) / abs(r), 0),
            margins,
            noise,
            rates,
        )
        hop = select(stays > 0, delays.reduce(ir.maximum, member.zero) / attempt.size, 0)
        theta = ir.maximum(switch.near + ir.minimum(hop, _LONGEST_HOP[real]), switch.far)
        # A sliding motion ends with no jump, and a surface that is left from rest has no rate.
        is_steep = abs(rate) * attempt.size * scale > math.sqrt(real.eps)
        moves = (stays > 0) & is_steep & self._any(members, lambda each: each.can_jump)
        members, shifts = self._moving(members, first, rates, moves)
        return _Group(members, theta, shifts)

    def _moving(
        self, members: Vector, first: Node, rates: Vector, moves: Node
    ) -> tuple[Vector, Shifts]:
        """Those of the members that move with the first, and how."""
        member, system = self._member, self._member.system
        if not system.directions:
            return members, self._tangents.still
        x, *tangents = member.z.get().split(system.width)
        operands = self._surfaces.operands(member.s.get(), x)
        whole, direct = (
            self._modes.margins.push(system.directions, operands, seeds)[1]
            for seeds in ([(None, None, s, None) for s in tangents], [[None] * 4] * len(tangents))
        )
        # If an input parts the modes of one surface, the solution has a corner in that input.
        for each in direct if self._modes.size > 1 else ():
            own = each.computed().map(Node.__truediv__, rates).computed()
            lead = self._item(own, first)
            apart = members.map(
                lambda chosen, x, r, lead=lead: select(
                    (abs(x - lead) > 1e-3 * abs(lead)) & ir.unequal(r, 0), chosen, 0
                ),
                own,
                rates,
            )
            if self._modes.are_pieces.any():
                # Delays that are multiples of each other meet by chance, and take their turns.
                pieces = self._flags(lambda x: x.is_piece)
                is_piece = self._item(pieces, first)
                later = apart.map(lambda x, own, y=is_piece: x * ir.maximum(own, y), pieces)
                members, apart = (members - later).computed(), apart - later
            member.fail_if(moves & (apart.reduce(ir.maximum, member.zero) > 0), Status.NOT_FINITE)
        rate = select(moves, self._item(rates, first), 1)
        return members, Shifts(
            select(moves, -self._item(each.computed(), first) / rate, 0) for each in whole
        )

    def _slide_if_turned_back(
        self, members: Vector, old: Vector, before: Vector, depths: Vector, velocity: Vector
    ) -> None:
        """`before` has the margins' rates in the `old` modes, and `depths` how far they crossed."""
        member, surfaces, size = self._member, self._surfaces, self._modes.of_rhs.size
        if all(each.is_timed or not each.can_jump for each in self._modes.of_rhs.decisions):
            return
        direction, rates, (margins, _) = (
            member.clock.direction,
            self._rates(1, velocity),
            surfaces.margins(),
        )

        def is_back(
            flipped: Node, was: Node, now: Node, margin: Node, depth: Node, k: Node
        ) -> Node:
            points_back = (direction * was < 0) & (direction * now < 0)
            return select(points_back & (margin <= 4 * depth) & (k < size), flipped, 0)

        flipped = surfaces.changes_from(old).map(Node.__mul__, members)
        owner = self._first(flipped.map(is_back, before, rates, margins, depths, surfaces.numbers))
        with ir.when((owner < math.inf) & member.running.get(), ir.Likelihood.RARE):
            if member.stepper.has_constraints:
                member.end(Status.CHATTERING)
            elif self._modes.slides:
                surfaces.slide(owner, members, old)
            else:
                member.end(HandOver.SLIDING)

    def _watch_for_pile(self, attempt: Attempt, elapsed: Node) -> Node:
        member, clock = self._member, self._member.clock
        is_close = elapsed <= _PILE_SLACKS * (
            clock.slack(member.s.get()) + clock.eps * attempt.size
        )
        self._last.set(member.s.get())
        self._pile.set(select(is_close, self._pile.get() + 1, 0))
        most = _MOST_IN_A_PILE + 2 * self._modes.size
        member.fail_if(self._pile.get() > most, Status.CHATTERING)
        return is_close

    def _release_fine_stairs(
        self, members: Vector, elapsed: Node, before: Vector, after: Vector
    ) -> None:
        """Stop finding the stairs of a rounding to many digits, such as `round(y, 8)`."""
        member, clock, tolerances = (
            self._member,
            self._member.clock,
            self._member.stepper.tolerances,
        )
        if not any(each.is_staircase for each in self._modes.decisions):
            return
        weights = [each.computed() for each in tolerances.weights(member.x, after * elapsed)]
        jump = tolerances.squared_norm((after - before) * (_FINE_STAIRS * elapsed), weights)
        motion = tolerances.squared_norm(after * (elapsed / _FINE_TOLERANCES), weights)
        is_fine = (jump <= 1) & (motion <= 1) & (elapsed < _FINE_SHARE * clock.span)
        self._fine.set(
            select(is_fine, self._fine.get() + 1, select(elapsed < math.inf, 0, self._fine.get()))
        )
        with ir.when(is_fine & (self._fine.get() >= _FINE_IN_A_ROW), ir.Likelihood.RARE):
            modes, stairs = self._surfaces.modes, self._flags(lambda each: each.is_staircase)
            chosen = members.map(Node.__mul__, stairs)
            modes.set(modes.get().map(lambda m, own: select(own > 0, math.inf, m), chosen))
            self._released.set(_RELEASE_STEPS)


def _pattern(number: Node) -> Node:
    """Numbers near 1 that no model's symmetry cancels."""
    turns = (number + 1) * _GOLDEN
    return 1 + (turns - ir.op(Op.RINT, turns))
