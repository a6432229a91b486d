"""Gillespie's direct method, which is exact."""

from __future__ import annotations

import math
from collections.abc import Callable

from ... import ir
from ...ir import Node
from ..steppers.stepper import Interpolant
from ..steps import Advance
from .process import Process

# Enough to halve the bracket down to rounding, where the rates start from zero.
_MOST_ITERATIONS = 64


class Direct(Process):
    def wait(self, room: Node, accrued: Interpolant | None) -> Node:
        if accrued is not None:
            return room * _reaching(accrued, self._hazard.get())
        self._rates = self._network.here()
        # A total of -0.0 must not give a negative time.
        return self._hazard.get() / abs(self._rates.total)

    def jump(self, advance: Advance, has_waited: Node) -> tuple[Node, Callable[[], None]]:
        if self._varies:
            used = advance.z[advance.z.size - 1]
        else:
            used = self._rates.total * advance.attempt.size
        self._hazard.set(ir.maximum(self._hazard.get() - used, used.type.tiny))

        def react() -> None:
            self._hazard.set(self._fire(self._network.here() if self._varies else self._rates))

        return has_waited, react


def _reaching(rising: Interpolant, level: Node) -> Node:
    """The theta at which it reaches the level, or infinity: Newton's method within a bracket."""
    zero = ir.const(0, level.type)
    top = rising.at(zero + 1)[0]
    theta = ir.variable(ir.select(top > level, level / top, math.inf))
    low, high, count = ir.variable(zero), ir.variable(zero + 1), ir.variable(0, ir.I32)
    more = ir.variable(top > level)
    with ir.repeat_while(more, trips=3):
        here = theta.get()
        excess = rising.at(here)[0] - level
        low.set(ir.select(excess < 0, here, low.get()))
        high.set(ir.select(excess < 0, high.get(), here))
        newton = here - excess / rising.rate_at(here)[0]
        is_inside = (newton >= low.get()) & (newton <= high.get())
        theta.set(ir.select(is_inside, newton, 0.5 * (low.get() + high.get())))
        count.set(count.get() + 1)
        is_near = abs(theta.get() - here) <= math.sqrt(level.type.eps) * here
        more.set(~is_near & (count.get() < _MOST_ITERATIONS))
    return theta.get()
