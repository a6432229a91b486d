"""The factors by which the default tolerance is lower for states that can regrow."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ... import ir
from ...ir import Node, Op, select
from ..vectors import Index, Vector, VectorVariable

# In float64 a trough is then followed to far less than one molecule in a mole. Each further factor
# of ten would cost about ten steps wherever such a state decays for good.
_DEPTH = {ir.F32: 1e-12, ir.F64: 1e-30}


class Troughs:
    """Declared in the kernel's `start`. A state that begins at zero has the factor 1 while young.

    Args:
        regrows: Which states can. Any further items of x cannot.
        least: No tolerance is lower.
    """

    def __init__(self, regrows: Sequence[bool], x: Vector, least: Node) -> None:
        is_deep = np.pad(regrows, (0, x.size - len(regrows)))
        self._deepest = Vector.constant(np.where(is_deep, _DEPTH[x.type], 1), x.type)
        self._least = least if ir.is_const(least) else ir.variable(least)
        self._factors = VectorVariable(
            x.map(lambda y, factor: select(ir.equal(y, 0), 1, factor), self._deepest)
        )

    def lowered(self, usual: Vector) -> Vector:
        least = self._least.get() if isinstance(self._least, ir.Variable) else self._least

        def lower(own: Node, factor: Node, deepest: Node) -> Node:
            return own if ir.is_const(deepest, 1) else ir.op(Op.FMA, own, factor, least)

        return usual.map(lower, self._factors.get(), self._deepest)

    def begin(self, i: Index, matures: Node) -> None:
        self._factors.put(i, select(matures, self._deepest[i], self._factors.get()[i]))

    def end_below(self, usual: Vector, relative: Vector) -> None:
        """Stop following the states whose `relative` tolerance is below their usual one."""
        factors = self._factors.get()
        self._factors.set(
            factors.map(lambda f, y, own: select(abs(y) < own, 1, f), relative, usual)
        )

    def fill(self, usual: Vector, floors: Vector, needed: Vector) -> None:
        """Follow no state below its floor. That lasts, so one under what is `needed` is ignored."""

        def raised(factor: Node, own: Node, floor: Node, bar: Node) -> Node:
            return select(floor > bar, ir.clamp(floor / own, factor, 1), factor)

        self._factors.set(self._factors.get().map(raised, usual, floors, needed))
