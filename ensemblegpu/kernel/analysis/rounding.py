"""A copy of a model that differs from it by about as much as its own rounding errors do."""

from __future__ import annotations

import math
from itertools import count
from typing import Any

from ... import ir
from ...ir import Node, Op
from .dependence import Dependence

_NEGLIGIBLE_TAIL = {ir.F32: math.log(2.0**-21), ir.F64: math.log(2.0**-50)}
_GOLDEN = (math.sqrt(5) - 1) / 2


def with_other_rounding(function: ir.Function, width: int) -> ir.Function:
    """The function of `(t, *x, ...)` with one term of each sum off by an ulp or two.

    That shows what cancels, also where the terms are too flat for a change of x to move them, as in
    1 + tanh(x). And no pulse exp(-x²) is less than a few rounding errors of its top.
    """
    function = ir.without_calls(function)
    graph, number = Dependence(function, function.params[: 1 + width]), count(1)

    class Perturber(ir.Rewriter):
        def node(self, old: Node, args: list[Any]) -> Any:
            if old in graph.varying and old.op in (Op.ADD, Op.SUB):
                eps = old.type.eps * (1 + 2 * (next(number) * _GOLDEN % 1))
                return ir.op(Op.FMA, eps, args[0], super().node(old, args))
            if old.op is Op.EXP and old.args[0] in graph.turning:
                plain = ir.without_derivative(args[0])
                args = [ir.maximum(plain, _NEGLIGIBLE_TAIL[old.type]) + (args[0] - plain)]
            return super().node(old, args)

    return ir.function(
        function.name, function.signature, lambda *x: Perturber().inline(function, x)
    )
