"""Sensitivities across switches in time that move with the inputs.

Switches that coincide need not move together: a dose may end just where an integral's window does.
For each direction, the input is displaced a little so that they part, and they are then crossed one
by one. That gives a one-sided derivative, which is the derivative wherever one exists.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import ir
from ...ir import Node, Op, select
from ...status import Status
from ..member import Member
from ..model.directions import Directions, along
from ..model.model import Model
from ..vectors import Vector, VectorVariable
from .tangents import Corner, Shifts, Tangents

# In nudges of the clock: how close switches must be to coincide, and how far apart they are moved.
TOGETHER = {ir.F32: 4, ir.F64: 2**10}
_APART = {ir.F32: 64, ir.F64: 2**20}
# Bounds the search for those that coincide, which rounding could keep from ever ending.
_MOST_SWITCHES = 256


def moves(next_switch: ir.Function, directions: Directions) -> bool:
    def shifts(*operands: Node) -> list[Node]:
        _, pushed = directions.push(next_switch, operands, [[None, None]] * len(directions))
        return [shift for (shift,) in pushed]

    found = ir.function("shifts", next_switch.signature, shifts).results
    return not all(ir.is_const(shift, 0) for shift in found)


class _Displacer(ir.Rewriter):
    def __init__(self, directions: Directions, which: Node, amount: Node) -> None:
        super().__init__()
        self._directions, self._which, self._amount = directions, which, amount

    def node(self, old: Node, args: list[Any]) -> Any:
        new = super().node(old, args)
        if old.op is Op.READ and old.type.is_float:
            for d in range(len(self._directions)):
                if (seed := self._directions.seed(d, *args)) is not None:
                    new = new + select(ir.equal(self._which, d), seed, 0) * self._amount
        return new


def _displaced(function: ir.Function, directions: Directions) -> ir.Function:
    """The function with two more parameters: a direction's number, and how far to move along it."""
    flat, real = ir.without_calls(function), function.params[0].type
    return ir.function(
        function.name,
        [*flat.signature, real, real],
        lambda *params: _Displacer(directions, *params[-2:]).inline(flat, params[:-2]),
    )


class MovingSwitches:
    """Declared in the kernel's `start`.

    Args:
        next_switch, coinciding: As `find_switches` and `find_coinciding` give them.
        before_each: Called ahead of each of the switches that part.
    """

    def __init__(
        self,
        member: Member,
        tangents: Tangents,
        next_switch: ir.Function,
        coinciding: ir.Function,
        before_each: Callable[[Shifts, Corner], None],
    ) -> None:
        self._member, self._clock, self._tangents = member, member.clock, tangents
        self._before_each = before_each
        directions = member.system.directions
        self._next_switch = _displaced(next_switch, directions)
        self._coinciding = _displaced(coinciding, directions)
        self._velocity = Model(_displaced(member.stepper.velocity.function, directions))
        self._context = member.stepper.velocity.context

    def reach(self, offset: Node) -> Node:
        """Switches within this distance of a stop are crossed with it."""
        return TOGETHER[self._clock.real] * self._clock.nudge(offset)

    def cross(self, entry: Node, is_here: Node) -> tuple[Shifts, Node]:
        """Cross all but the last of the switches on which the member stands, having left `entry`.

        Gives how the last one moves, and whether any of them moved otherwise. The sensitivities
        are left as if the model's whole jump came with the last.
        """
        shifts = [ir.variable(zero) for zero in self._tangents.still]
        have_parted = ir.variable(ir.FALSE)
        with ir.when(is_here), ir.loop(0, len(shifts)) as d:
            shift = self._cross_along(d, entry, have_parted)
            for k, variable in enumerate(shifts):
                variable.set(select(ir.equal(d, k), shift, variable.get()))
        return Shifts(variable.get() for variable in shifts), have_parted.get()

    def _cross_along(self, d: Node, entry: Node, have_parted: ir.Variable) -> Node:
        member, clock, s = self._member, self._clock, self._member.s.get()
        which, reach = ir.cast(d, clock.real), self.reach(s)
        apart = _APART[clock.real] * clock.nudge(s)
        _, own_shift = self._switch_after(entry, which, member.zero)
        speed, weight = self._speed(which)
        shift = ir.variable(own_shift)
        with ir.when(ir.unequal(speed, 0) | ir.unequal(own_shift, 0)):
            # Events have fired already, so take the side on which they do come first.
            has_reset, reset_shift = self._tangents.reset_here(d)
            side = select(
                has_reset & (speed < weight * clock.direction * reset_shift), -1, member.zero + 1
            )
            amount = select(ir.equal(speed, 0), 0, side * apart / abs(speed))
            cursor = ir.variable(ir.maximum(s - 8 * apart, clock.start))
            jumped = VectorVariable(Vector.filled(member.system.width, member.zero))
            crossed, passes, more = (
                ir.variable(0, ir.I32),
                ir.variable(0, ir.I32),
                ir.variable(ir.TRUE),
            )
            with ir.repeat_while(more, trips=2):
                time, moving = self._switch_after(clock.time(cursor.get()), which, amount)
                offset, is_first = clock.offset([time]), ir.equal(crossed.get(), 0)
                more.set((offset <= s + 8 * apart) & (passes.get() < _MOST_SWITCHES))
                belongs = more.get() & (
                    abs(offset - clock.direction * amount * moving - s) <= reach
                )
                # Where the model's rounding hides them all, the switch landed on stands alone.
                with ir.when(belongs | (~more.get() & is_first)):
                    moving = select(belongs, moving, own_shift)
                    lag = select(is_first, 0, moving - shift.get())
                    with ir.when(ir.unequal(lag, 0)):
                        self._tangents.add(d, jumped.get() * lag)
                        have_parted.set(have_parted.get() | (abs(lag) > 1e-3 * abs(moving)))
                    lead = side * clock.direction * (reset_shift - moving)
                    member.fail_if(has_reset & (lead > 1e-3 * abs(moving)), Status.NOT_FINITE)
                    count = len(self._tangents.still)
                    along_d = Shifts(select(ir.equal(d, k), moving, 0) for k in range(count))
                    self._before_each(along_d, Corner(d, side, is_first & ~has_reset))
                    self._add_jump(jumped, offset, which, amount)
                    shift.set(moving)
                    crossed.set(crossed.get() + 1)
                cursor.set(ir.maximum(offset, cursor.get()) + clock.nudge(s))
                passes.set(passes.get() + 1)
            shift.set(select(crossed.get() > 1, shift.get(), own_shift))
        return shift.get()

    def _switch_after(self, t: Node, which: Node, amount: Node) -> tuple[Node, Node]:
        """The time of the next switch, and how it moves."""
        operands = [t, self._clock.direction, which, amount]
        (time,), (shift,) = along(
            self._next_switch, operands, [None, None, None, self._member.zero + 1]
        )
        return time, shift

    def _speed(self, which: Node) -> tuple[Node, Node]:
        """A weighted sum of how fast the switches here are put off, and the sum of the weights."""
        member, clock, s = self._member, self._clock, self._member.s.get()
        speed, weight = ir.variable(member.zero), ir.variable(member.zero)
        with ir.loop(0, 2) as after:
            t = clock.time(s + select(after > 0, self.reach(s), -clock.nudge(s)))
            operands = [t, clock.direction, 2 * self.reach(s), which, member.zero]
            (_, weights), (rate, _) = along(
                self._coinciding, operands, [*[None] * 4, member.zero + 1]
            )
            # Unequal shares, as one comparison may move both ends of a pulse that has no width.
            share = select(after > 0, 0.3, member.zero + 1)
            speed.set(speed.get() + share * rate)
            weight.set(weight.get() + share * weights)
        return speed.get(), weight.get()

    def _add_jump(self, total: VectorVariable, offset: Node, which: Node, amount: Node) -> None:
        member, clock = self._member, self._clock
        with ir.loop(0, 2) as after:
            sign = select(after > 0, 1, member.zero - 1)
            t = ir.clamp(clock.time(offset + sign * clock.nudge(member.s.get())), *clock.limits())
            operands = [member.x, *([self._context.get()] if self._context else [])]
            velocity, _ = member.system.apply(
                self._velocity, t, *operands, Vector.of([which, amount])
            )
            total.set(total.get().plus(sign, velocity))
