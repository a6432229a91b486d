"""How far a noisy path strays between two of its points.

With a variance v, a Brownian bridge rises as high as the straight line between its ends does, once
√(2 v E θ (1 - θ)) is added to that, for a standard exponential E. The state at that top stands for
the excursion. So a function that is curved is asked where the path really goes.
"""

from __future__ import annotations

from typing import NamedTuple

from .. import ir
from ..ir import Op
from .model.model import Model
from .steppers.stepper import Bridge
from .vectors import Vector


class Top(NamedTuple):
    """Where an excursion turns: how far along, with what noise beside the line's, and at what z.

    Attributes:
        is_reached: The noise has not died away on the way there, as that of dy = y dW does at zero.
    """

    share: ir.Node
    noise: Vector
    z: Vector
    is_reached: ir.Node


def find_top(
    bridge: Bridge,
    function: Model,
    sign: ir.Operand,
    times: tuple[ir.Node, ir.Node],
    ends: tuple[Vector, Vector],
    length: ir.Operand = 1,
    piece: ir.Node | int = 0,
    model: Model | None = None,
) -> Top:
    """That toward greater values of `sign` times the function, in a `length` of the step.

    `model` is that of the function's loadings, if the caller has it.
    """
    (t, later), (start, end), n = times, ends, function.width
    model = model or bridge.model_of_loadings(function)
    assert model is not None
    loadings = bridge.loadings_by(model, t)
    toward, square = (loadings * sign).computed(), loadings.sum_of_squares()
    y, change = start[:n].map(ir.without_derivative), (end - start)[:n].map(ir.without_derivative)
    rise = sign * function.along((t, y), (later - t, change))[1][0]
    spread = 2 * length * square * bridge.exponential(toward, piece)
    reach = ir.op(Op.SQRT, rise * rise + spread)
    share = 0.5 + 0.5 * rise / reach
    noise = (toward * (0.5 * spread / (reach * square))).computed()
    z = bridge.displaced(start.plus(share, end - start), noise).computed()
    there = bridge.loadings_by(model, t, z)
    agreement = loadings.map(ir.Node.__mul__, there).reduce(ir.Node.__add__, ir.const(0, t.type))
    return Top(share, noise, z, agreement > 0)
