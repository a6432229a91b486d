"""Finds where the first of a vector of margins turns negative within a step.

It is the scan of `roots`, with all the margins sampled together in each window.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ... import ir
from ...ir import Op, select
from ..member import Member
from ..roots import POINTS, Fit, close_in, elapsed_steps, is_finest_window
from ..steps import Attempt
from ..vectors import Vector, VectorVariable, indices

Margins = Callable[[ir.Node], Vector]
# A margin that is rounding noise is never resolved, so a step has only so many windows.
_MOST_WINDOWS = 2000


class Switch(NamedTuple):
    """The first switch in a step, if one was `found`.

    Attributes:
        near, far: The thetas just before and just beyond it.
        allowances: For each margin, how far below zero it had to be.
        scales: For each margin that has crossed, the reciprocal of its size nearby, and else 0.
    """

    found: ir.Node
    near: ir.Node
    far: ir.Node
    allowances: Vector
    scales: Vector


class MarginScanner:
    """Declared in the kernel's `start`."""

    def __init__(self, member: Member, *, has_corners: bool) -> None:
        self._member, self._has_corners = member, has_corners
        self._window = ir.variable(member.zero)

    def scan(self, margins: Margins, attempt: Attempt, start: Vector, noise: Vector) -> Switch:
        """A margin that starts within its noise of zero, or below, must fall by that much more."""
        zero, eps, size = self._member.zero, self._member.clock.eps, start.size
        allowances = start.map(
            lambda m, own: select((m <= own) & (own > 0), own - ir.minimum(m, 0), 0), noise
        ).computed()

        def signals(theta: ir.Node) -> Vector:
            return (margins(theta) + allowances).map(_nonzero).computed()

        elapsed, window = elapsed_steps(attempt), self._window.get()
        first = VectorVariable((start + allowances).map(lambda x: ir.maximum(x, zero.type.tiny)))
        scales = VectorVariable(Vector.filled(size, zero))
        width = ir.variable(select(window > 0, window / attempt.size, 1))
        bracket = near, _, far, _ = [ir.variable(zero) for _ in range(4)]
        found, scanning, bend = ir.variable(ir.FALSE), ir.variable(ir.TRUE), ir.variable(zero)
        windows = ir.variable(0, ir.I32)
        with ir.repeat_while(scanning, trips=1):
            a = near.get()
            b = ir.minimum(a + width.get(), 1)
            thetas = [a, *(ir.op(Op.FMA, x, b - a, a) for x in POINTS[1:-1]), b]
            samples = [first.get(), *map(signals, thetas[1:])]
            is_settled, growth = ir.variable(ir.TRUE), ir.variable(zero + 10)
            for k in indices(size):
                fit = Fit([each[k] for each in samples], eps, has_corners=self._has_corners)
                is_settled.set(is_settled.get() & fit.is_settled)
                growth.set(ir.minimum(fit.growth, growth.get()))
                scales.put(k, select(fit.crosses, 1 / fit.largest, 0))
            is_last_resort = windows.get() >= _MOST_WINDOWS
            is_finest = is_finest_window(a, b, elapsed) | is_last_resort
            is_taken = is_settled.get() | is_finest
            found.set(is_taken & (scales.get().reduce(ir.maximum, zero) > 0))
            with ir.when(found.get()):
                fit = Fit([_least(each, scales.get()) for each in samples], eps)
                *ends, share = fit.bracket(thetas)
                for variable, end in zip(bracket, ends, strict=True):
                    variable.set(end)
                bend.set(fit.bend * share)
            moves_on = is_taken & ~found.get()
            with ir.when(moves_on):
                near.set(b)
                first.set(samples[-1])
            factor = select(found.get(), 1, select(is_finest, 10, growth.get()))
            width.set(select(is_taken, ir.maximum((b - a) * factor, width.get()), 0.5 * (b - a)))
            windows.set(windows.get() + ir.cast(b - a < 2.0**-16, ir.I32))
            scanning.set(~is_taken | (moves_on & (b < 1)))
        self._window.set(width.get() * attempt.size)
        with ir.when(found.get()):
            close_in(
                lambda at: _least(signals(at), scales.get()), bracket, bend.get(), elapsed, eps
            )
        return Switch(found.get(), near.get(), far.get(), allowances, scales.get())


def _nonzero(x: ir.Node) -> ir.Node:
    """A margin of zero has not crossed."""
    return select(abs(x) < x.type.tiny, x.type.tiny, x)


def _least(signals: Vector, scales: Vector) -> ir.Node:
    scaled = signals.map(lambda x, scale: select(scale > 0, _nonzero(x * scale), 2), scales)
    return scaled.reduce(ir.minimum, ir.const(2, signals.type))
