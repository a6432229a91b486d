"""Steps as the driver hands them on: placed in time, and cut short at an event."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .. import ir
from ..ir import Op
from .steppers.stepper import Interpolant, Step
from .vectors import Vector


@dataclass(frozen=True)
class Attempt:
    """A step from the offset `begin` to `end`, of length `size`, and the controller's verdict.

    Attributes:
        is_fine: It is so short that the clock's slack would blur it. Its `size` is then exact, and
            its offsets are within an ulp, so they may be equal.
    """

    step: Step
    begin: ir.Node
    end: ir.Node
    size: ir.Node
    is_accepted: ir.Node
    is_fine: ir.Node = ir.FALSE

    def sharpened(self, slack: ir.Node) -> ir.Node:
        """The slack within which two moments of this step are one."""
        return ir.select(self.is_fine, 0, slack)

    def offset(self, theta: ir.Node) -> ir.Node:
        inside = ir.minimum(ir.op(Op.FMA, theta, self.size, self.begin), self.end)
        return ir.select(theta < 1, inside, self.end)


@dataclass(frozen=True)
class Advance:
    """The part of an accepted attempt that the member takes: up to its first root, or all of it.

    Attributes:
        theta, offset, z: Where it ends. Offsets within `slack` of that one are the same time.
        interpolant: Emits the attempt's interpolant, or gives it if that is done already.
        confine: Keeps a noisy state that was drawn at a theta on the member's side of every root.
    """

    attempt: Attempt
    theta: ir.Node
    offset: ir.Node
    slack: ir.Node
    z: Vector
    interpolant: Callable[[], Interpolant]
    confine: Callable[[ir.Node, Vector], Vector] = lambda theta, z: z
