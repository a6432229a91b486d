"""Events that fire at the end of a step, if their conditions hold there."""

from __future__ import annotations

from ... import ir
from ...status import Status
from ..member import Member
from ..model.model import Evaluation
from ..vectors import Vector
from .group import Group
from .merging import Merged
from .triggers import BLUR_TOLERANCES


class StepTrigger:
    """Asks the condition of the event that a loop over the group has reached."""

    def __init__(self, member: Member, group: Group) -> None:
        self._member = member
        self._condition = Merged(group, [spec.condition for spec in group.specs], picks=True)

    def holds(self) -> ir.Node:
        member = self._member
        (value,), failed = self._evaluate(member.y)
        member.fail_if(failed, Status.MODEL_ERROR)
        member.fail_if(ir.unequal(value, value), Status.NOT_FINITE)
        return ir.unequal(value, 0)

    def is_all_but_met(self) -> ir.Node:
        """Whether it holds once each state has gone on by a few of its tolerances."""
        member = self._member
        assert member.slope

        def ahead(y: ir.Node, slope: ir.Node, weight: ir.Node) -> ir.Node:
            step = ir.op(ir.Op.COPYSIGN, BLUR_TOLERANCES / weight, member.clock.direction * slope)
            return y + ir.select(ir.equal(slope, 0), 0, step)

        n, weights = member.system.states, member.stepper.tolerances.weights(member.x)[0]
        y = member.y.map(ahead, member.slope.get()[:n], weights[:n]).computed()
        (value,), failed = self._evaluate(y)
        return (abs(value) > 0) & ~failed

    def _evaluate(self, y: Vector) -> Evaluation:
        condition = self._condition
        return self._member.system.apply(condition.model, self._member.t, condition.pick(y))
