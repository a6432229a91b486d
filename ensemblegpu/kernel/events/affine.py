"""Conditions that are affine in t and y, as most thresholds are.

Along a step such a condition is a polynomial whose coefficients are known, so a few operations
prove that most steps hold no root, and those need no scan.
"""

from __future__ import annotations

from ... import ir
from ..model.directions import along
from ..steppers.stepper import Interpolant
from ..vectors import Vector

# Covers the rounding in the bound.
_MARGIN = 1.001


def is_affine(condition: ir.Function) -> bool:
    """Whether `(t, *y) -> (value, failed)` cannot fail, and only adds and scales its operands."""
    varying = set(condition.params)
    for node in ir.walk(condition.body):
        depends = [arg in varying for arg in node.args]
        if any(depends):
            is_scaling = (node.op == "mul" and not all(depends)) or (
                node.op == "div" and not depends[1]
            )
            if not is_scaling and node.op not in ("add", "sub", "neg"):
                return False
            varying.add(node)
    return condition.results[-1] is ir.FALSE


def clearance(
    condition: ir.Function, t: ir.Node, h: ir.Node, path: Interpolant, end: Vector
) -> tuple[ir.Node, ir.Node]:
    """Whether the condition surely keeps its sign over a step from `t`, and its value at `end`."""
    states, zero = len(condition.params) - 1, ir.const(0, t.type)
    start, linear, *higher = (coefficient[:states] for coefficient in path.coefficients)
    (first, _), (slope, _) = along(condition, [t, *start], [h, *linear])
    last, _ = ir.inline(condition, t + h, *end[:states])
    is_clear = first * last > 0
    if higher:
        approach = slope * ir.op("copysign", 1, -first)
        radius = max(path.centre, 1 - path.centre)
        for power, coefficient in enumerate(higher, start=1):
            _, (term, _) = along(condition, [t, *start], [zero, *coefficient])
            approach = approach + abs(term) * radius**power
        is_clear = is_clear & (abs(first) > _MARGIN * approach)
    return is_clear, last
