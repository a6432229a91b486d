"""A copy of a model that differs from it by about as much as its own rounding errors do."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import count
from typing import Any

from ... import ir
from ...ir import Node, Op
from .dependence import Dependence, leading

_NEGLIGIBLE_TAIL = {ir.F32: math.log(2.0**-21), ir.F64: math.log(2.0**-50)}
_GOLDEN = (math.sqrt(5) - 1) / 2


def with_other_rounding(function: ir.Function, width: int) -> ir.Function:
    """The function of `(t, *x, ...)` with one term of each sum off by an ulp or two.

    That shows what cancels, also where the terms are too flat for a change of x to move them, as in
    1 + tanh(x). And no pulse or sigmoid is less than a few rounding errors of its top.
    """
    function = ir.without_calls(function)
    graph, number = Dependence(function, leading(function.params, 1 + width)), count(1)

    bounds = dict(_tails(graph))

    class Perturber(ir.Rewriter):
        def node(self, old: Node, args: list[Any]) -> Any:
            if old in graph.varying and old.op in (Op.ADD, Op.SUB):
                eps = old.type.eps * (1 + 2 * (next(number) * _GOLDEN % 1))
                return ir.op(Op.FMA, eps, args[0], super().node(old, args))
            if old in bounds:
                plain = ir.without_derivative(args[0])
                args = [ir.clamp(plain, *bounds[old]) + (args[0] - plain)]
            return super().node(old, args)

    return ir.function(
        function.name, function.signature, lambda *x: Perturber().inline(function, x)
    )


def _tails(graph: Dependence) -> Iterator[tuple[Node, tuple[float, float]]]:
    """The functions with tails, and the arguments between which those are not negligible."""
    powers = [x for x in graph.varying if x.op is Op.POW and ir.is_const(x.args[1])]
    below = [x.args[1] for x in graph.varying if x.op is Op.DIV]
    below += [x.args[0] for x in powers if x.args[1].attr < 0]
    factors = ir.reachable(below, lambda x: x.args if x.op in (Op.MUL, Op.POW) else ())
    terms = {arg for x in factors if x.op is Op.ADD for arg in x.args}
    for node in graph.varying:
        if node.op is Op.EXP and (node in terms or node.args[0] in graph.turning):
            tail = _NEGLIGIBLE_TAIL[node.type]
            yield node, (-math.inf, -tail) if node in terms else (tail, math.inf)
        elif node.op is Op.COSH and node in factors:
            yield node, (0.5 * _NEGLIGIBLE_TAIL[node.type], -0.5 * _NEGLIGIBLE_TAIL[node.type])
