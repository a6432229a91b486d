"""Draws a trigger's single moments out, so that steps and outputs can tell them from the next."""

from __future__ import annotations

from typing import Any

from ... import ir
from ...ir import Node, Op
from .dependence import Dependence

# In rounding errors of the time: more than a switch is passed by, and more than an output time may
# differ from that of a firing and still be taken for it.
_EQUALITY, _STRICTNESS = 128, 16


def with_lasting_moments(function: ir.Function) -> ir.Function:
    """Of a condition. `t == 5` then holds for a moment, and `t > 5` only after that of `t >= 5`.

    Any equality becomes comparisons, so that it can be located where it begins and ends.
    """
    function = ir.without_calls(function, but=ir.Placeholder)
    graph, time = Dependence(function, function.params), function.params[0]
    timed = graph.varying_with([time])

    class Comparer(ir.Rewriter):
        def function(self, old: ir.Function) -> ir.Function:
            return old  # A copy of a placeholder would be none.

        def node(self, old: Node, args: list[Any]) -> Any:
            if old.op in ir.ORDERINGS and old.args[side := int(old.op is Op.LT)] is time:
                args[side] = self._earlier(_STRICTNESS)
            # x != x asks for a NaN.
            is_equality = old.op in ir.EQUALITIES and args[0] is not args[1]
            if not is_equality or graph.varying.isdisjoint(old.args):
                return super().node(old, args)
            earlier = {time: self._earlier(_EQUALITY)}
            (a, b), (a_was, b_was) = args, (self._at(earlier, x) for x in old.args)
            is_equal = ((a <= b) & (b_was <= a_was)) | ((b <= a) & (a_was <= b_was))
            return is_equal if old.op is Op.EQ else ~is_equal

        def _earlier(self, roundings: int) -> Node:
            return self.value(time) * (1 - roundings * time.type.eps)

        def _at(self, earlier: dict[Node, Node], old: Node) -> Node:
            if old not in earlier and old in timed and old.op in ir.OPERATIONS:
                earlier[old] = super().node(old, [self._at(earlier, x) for x in old.args])
            return earlier[old] if old in earlier else self.value(old)

    return ir.function(function.name, function.signature, lambda *x: Comparer().inline(function, x))
