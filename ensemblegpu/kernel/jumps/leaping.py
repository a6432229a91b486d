"""Tau-leaping: many firings at once where counts are high, and one by one where they are low.

A reaction that touches a low count is *critical*, and fires as in the direct method (Cao, Gillespie
and Petzold, 2005). The others leap by the weak trapezoidal rule (Hu, Li and Min, 2011), which has
second order in variances as well as in means.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ... import ir
from ...ir import Node, Op
from ...status import Status
from ..member import Member
from ..steppers.stepper import Interpolant, Step
from ..steps import Advance
from ..vectors import Vector, VectorVariable
from . import draws
from .network import Network, Rates
from .process import Process

# A count is low if a leap may not change it by this many firings, or with `dt`, if it is below the
# second number of them.
_LEAST_CHANGE, _LOW_WITH_DT = 3, 20
# A leap of fewer firings costs more than they would one by one.
_LEAST_LEAP = 10
# A rate may change by this many times the share by which a count may, as one of third order would.
# One that all but never fires may change by the second, in firings, times that share.
_RATE_CHANGE, _FEW_FIRINGS = 3, 0.1
_MOST_SHRINKING, _SAFETY, _MOST_CUTS = 0.1, 0.8, 64
# How often a leap that would use up a count, or make a rate negative, is drawn again.
_MOST_DRAWS = 16


class Leaping(Process):
    """Reads the arguments `leap_share`, by which a count may change in a leap, and `max_step`.

    The bound is on all that a count gains or loses. One on the net change would allow long leaps at
    an equilibrium, and those inflate its variance.
    """

    def __init__(self, member: Member, network: Network, *, varies: bool, has_dt: bool) -> None:
        super().__init__(member, network, varies=varies)
        self._share, self._has_dt = ir.argument("leap_share", member.clock.real), has_dt
        self._net = network.changes.T.tocsr()
        self._gains, self._losses = ((abs(self._net) + x) / 2 for x in (self._net, -self._net))

    def wait(self, room: Node, accrued: Interpolant | None) -> Node:
        member, rates = self._member, self._network.here().values
        is_critical = self._critical()
        free = rates.map(lambda rate, own: rate * (1 - own), is_critical).computed()
        gains, losses = (free.left_times(each).computed() for each in (self._gains, self._losses))
        flux = losses if self._has_dt else gains.map(ir.maximum, losses)
        speed = self._network.over_counts(flux.map(lambda x, y: x / ir.maximum(y, 1), member.y))
        longest = ir.minimum(self._share / abs(speed), ir.argument("max_step", room.type))
        # The rounding of many equal leaps must not leave a sliver before a stop.
        is_last = longest >= room - 2 * member.clock.slack(member.s.get() + room)
        size = ir.variable(ir.select(is_last, room, longest))
        leaping, exact = _total(free), _total(rates - free)

        def is_worth() -> Node:
            return (leaping * size.get() >= _LEAST_LEAP) & (leaping >= _LEAST_LEAP * exact)

        with ir.when(ir.TRUE if self._varies else is_worth()):
            self._shorten(size, rates, gains, losses)
        self._leaps = is_worth()
        self._is_exact = is_critical.map(lambda own: ir.select(self._leaps, own, 1)).computed()
        self._rates, self._firings = VectorVariable(rates), VectorVariable(rates * 0)
        exact = ir.select(self._leaps, exact, exact + leaping)
        until = ir.select(exact > 0, ir.maximum(self._hazard.get(), 0) / exact, math.inf)
        bound = size.get() if self._varies else ir.select(self._leaps, size.get(), math.inf)
        self._is_for_reaction = until <= bound
        return ir.minimum(until, bound)

    def amended(self, step: Step) -> Step:
        return replace(step, sampler=self._sampler)

    def jump(self, advance: Advance, has_waited: Node) -> tuple[Node, Callable[[], None]]:
        member, size = self._member, advance.theta * advance.attempt.size
        is_new = ir.TRUE if self._varies else self._leaps
        with ir.when(is_new):
            self._draw(size)
        self._hazard.set(self._hazard.get() - size * _total(self._exact(self._rates.get())))
        reacts = has_waited & self._is_for_reaction

        def change() -> None:
            with ir.when(is_new):
                self._leap(size)
                with ir.when(reacts):
                    self._rates.set(self._network.here().values)
            with ir.when(reacts):
                hazard = self._fire(Rates(self._exact(self._rates.get()).computed()))
                self._hazard.set(self._hazard.get() + hazard)
            member.fail_if(self._network.over_counts(member.y * -1) > 0, Status.MODEL_ERROR)

        return self._leaps | reacts, change

    def _exact(self, rates: Vector) -> Vector:
        return rates.map(Node.__mul__, self._is_exact)

    def _critical(self) -> Vector:
        """1 for each critical reaction, and else 0."""
        touched, real = abs(self._net), self._share.type
        largest = Vector.constant(np.ravel(touched.max(axis=1).toarray()), real)
        least = largest * (_LOW_WITH_DT if self._has_dt else _LEAST_CHANGE / self._share)
        is_low = self._member.y.map(lambda y, own: ir.cast(y < own, real), least).computed()
        return is_low.left_times(touched.T).map(lambda x: ir.cast(x > 0, real)).computed()

    def _shorten(self, size: ir.Variable, rates: Vector, gains: Vector, losses: Vector) -> None:
        """Until no rate changes too much, with time and with all the gains or all the losses."""
        member, cuts, more = self._member, ir.variable(0, ir.I32), ir.variable(ir.TRUE)
        with ir.repeat_while(more, trips=1):
            h, excess = size.get(), ir.variable(member.zero)

            def share_of_allowed(rate: Node, later: Node) -> Node:
                allowed = self._share * (_RATE_CHANGE * rate + _FEW_FIRINGS / h)
                return ir.select(ir.is_finite(later), abs(later - rate) / allowed, math.inf)

            with ir.loop(0, 2) as side:

                def moved(y: Node, gain: Node, loss: Node) -> Node:
                    # One firing is always tried: it may be the last that a rate like N - y allows.
                    change = ir.op(Op.CEIL, h * ir.select(side > 0, gain, loss))
                    return y + ir.select(side > 0, change, -change)

                y = member.y.map(moved, gains, losses).computed()
                later, failed = self._network.at(member.t + ir.select(side > 0, h, 0.5 * h), y)
                most = rates.map(share_of_allowed, later).reduce(ir.maximum, excess.get())
                excess.set(ir.select(failed, math.inf, most))
            cuts.set(cuts.get() + 1)
            more.set((excess.get() > 1) & (cuts.get() < _MOST_CUTS))
            size.set(
                ir.select(more.get(), h * ir.maximum(_SAFETY / excess.get(), _MOST_SHRINKING), h)
            )

    def _draw(self, size: Node) -> None:
        """The firings of a leap, and the rates at its middle."""
        member, number, first = self._member, self._member.steps.get(), self._rates.get().copied()
        start, tries, again = Vector.viewing(first), ir.variable(0, ir.I32), ir.variable(ir.TRUE)

        def half(rates: Vector, which: int) -> Vector:
            means = rates.map(lambda x, own: 0.5 * size * x * (1 - own), self._is_exact)
            return self._each(
                means, 2 * tries.get() + which, lambda x, at: draws.poisson(x, number, at)
            )

        with ir.repeat_while(again, trips=1):
            early = half(start, 0)
            y = (member.y + early.left_times(self._net)).computed()
            middle, failed = self._network.at(member.t + 0.5 * size, y)
            self._rates.set(middle)
            late = half(self._rates.get().map(lambda m, x: ir.maximum(2 * m - x, 0), start), 1)
            self._firings.set(early + late)
            lack = self._network.over_counts(
                self._firings.get().left_times(self._losses) - member.y
            )
            y = (member.y + self._firings.get().left_times(self._net)).computed()
            overshoots = self._network.at(member.t + 0.5 * size, y).failed
            is_bad = failed | overshoots | (lack > 0) | ~self._rates.get().is_finite()
            tries.set(tries.get() + 1)
            member.fail_if(is_bad & (tries.get() >= _MOST_DRAWS), Status.MODEL_ERROR)
            again.set(is_bad & member.is_sound)

    def _leap(self, size: Node) -> None:
        """The step has held the counts still, so any integral is put right by the trapezoid."""
        member, system, n = self._member, self._member.system, self._member.system.states
        t, before = member.t - 0.5 * size, member.z.get().computed()
        slope = system.rhs(t, before)[n:].copied() if system.width > n else None
        member.z.set((member.y + self._firings.get().left_times(self._net)).computed())
        if slope is not None:
            rise = system.rhs(t, member.z.get())[n:] - Vector.viewing(slope)
            member.z.set(member.z.get()[n:].plus(0.5 * size, rise).computed(), n)

    def _sampler(self, end: Node) -> Callable[[Node], Vector]:
        """A leap's firings are spread evenly over it, so those before an output are binomial."""
        member, number = self._member, self._member.steps.get()
        left, last = VectorVariable(self._firings.get()), ir.variable(member.zero)
        rounds = ir.variable(2 * _MOST_DRAWS, ir.I32)

        def at(theta: Node) -> Vector:
            p = ir.clamp((theta - last.get()) / (end - last.get()), 0, 1)
            some = self._each(
                left.get(), rounds.get(), lambda x, at: draws.binomial(x, p, number, at)
            )
            left.set(left.get() - some)
            last.set(theta)
            rounds.set(rounds.get() + 1)
            y = member.y + (self._firings.get() - left.get()).computed().left_times(self._net)
            return Vector.joined([x for x in (y, member.z.get()[y.size :]) if x.size])

        return at

    def _each(self, values: Vector, round: Node, draw: Callable[[Node, Node], Node]) -> Vector:
        """A draw for each reaction whose value is not zero."""
        memory = values.copied()
        with ir.loop(0, values.size) as j, ir.when(memory[j] > 0):
            memory[j] = draw(memory[j], round * values.size + j)
        return Vector.viewing(memory)


def _total(values: Vector) -> Node:
    return values.reduce(Node.__add__, ir.const(0, values.type))
