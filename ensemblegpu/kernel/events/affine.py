"""Conditions that are affine in t and y, as most thresholds are.

Along a step such a condition is a polynomial whose coefficients are known, so a few operations
prove that most steps hold no root, and those need no scan.
"""

from __future__ import annotations

from ... import ir
from ...ir import Op
from ..analysis.linearity import is_linear
from ..model.model import Model
from ..steppers.stepper import Interpolant
from ..vectors import Vector

# Covers the rounding in the bound.
_MARGIN = 1.001


def is_affine(condition: Model) -> bool:
    """Whether the condition cannot fail, and only adds and scales its operands."""
    varying = set(condition.function.params)
    for node in ir.walk(condition.function.body):
        depends = [arg in varying for arg in node.args]
        if any(depends):
            if node.op is Op.SELECT or not is_linear(node, depends):
                return False
            varying.add(node)
    return not condition.can_fail


def clearance(
    condition: Model, t: ir.Node, h: ir.Node, path: Interpolant, end: Vector
) -> tuple[ir.Node, ir.Node]:
    """Whether the condition surely keeps its sign over a step from `t`, and its value at `end`."""
    states, zero = condition.width, ir.const(0, t.type)
    start, linear, *higher = (coefficient[:states] for coefficient in path.coefficients)
    ((first,), _), (slope,) = condition.along((t, start), (h, linear))
    last = condition(t + h, end[:states]).value
    is_clear = first * last > 0
    if higher:
        approach = slope * ir.op(Op.COPYSIGN, 1, -first)
        radius = max(path.centre, 1 - path.centre)
        for power, coefficient in enumerate(higher, start=1):
            _, (term,) = condition.along((t, start), (zero, coefficient))
            approach = approach + abs(term) * radius**power
        is_clear = is_clear & (abs(first) > _MARGIN * approach)
    return is_clear, last
