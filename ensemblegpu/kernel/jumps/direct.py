"""Gillespie's direct method, which is exact."""

from __future__ import annotations

import math
from collections.abc import Callable

from ... import ir
from ...ir import Node
from ..steppers.stepper import Interpolant
from ..steps import Advance
from .process import Process

# Enough for the least hazard, where the rates start from zero.
_MOST_ITERATIONS = 4096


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


def _reaching(path: Interpolant, level: Node) -> Node:
    """The first theta at which it reaches the level, or infinity.

    Beyond a switch the rates are continued, so the path may fall again. Each iteration goes as far
    as a parabola above it allows, which never passes a root and converges as Newton's method does.
    """
    zero = ir.const(0, level.type)
    bend = sum((k * (k - 1) * abs(c[0]) for k, c in enumerate(path.coefficients) if k > 1), zero)
    theta, count, more = ir.variable(zero), ir.variable(0, ir.I32), ir.variable(ir.TRUE)
    with ir.repeat_while(more, trips=3):
        here = theta.get()
        gap, rate = ir.maximum(level - path.at(here)[0], zero.type.tiny), path.rate_at(here)[0]
        safe = 2 * gap / abs(rate + ir.op(ir.Op.SQRT, rate * rate + 2 * bend * gap))
        theta.set(here + safe)
        count.set(count.get() + 1)
        is_near = safe <= math.sqrt(zero.type.eps) * here
        more.set(~is_near & (theta.get() < 1) & (count.get() < _MOST_ITERATIONS))
    return ir.select(theta.get() < 1, theta.get(), math.inf)
