"""The driver of a jump process."""

from __future__ import annotations

from ... import ir
from ..control.controller import Controller
from ..driver import Driver
from ..events.firing import Impulse
from ..member import Member
from ..model.model import Model
from ..observers.integrals import with_integrands
from ..observers.observer import Jump, Listener
from ..sensitivities.tangents import Tangents
from ..spec import Spec
from ..steppers.explicit import ExplicitRungeKutta
from ..steppers.methods import EXPLICIT_METHOD, find_method
from ..steppers.stepper import Stepper
from ..steps import Advance
from ..switches.modes import Modes
from ..tolerances import Tolerances
from ..vectors import Vector
from .direct import Direct
from .leaping import Leaping
from .limits import Limits
from .network import Network, refusing_negatives
from .pacing import Standstill, SteadyController, VaryingController
from .process import Process


class JumpDriver(Driver):
    """The counts are states whose slope is zero, and a step ends where they next jump.

    So stops, switches, events and observers are those of a differential equation. Only if some
    function varies in time between the stops do the steps need error control.
    """

    def __init__(self, spec: Spec) -> None:
        assert spec.reactions is not None
        self._reactions, plain = spec.reactions, with_integrands(spec.rhs, spec.summaries)
        whole = _with_hazard(plain, refusing_negatives(spec.reactions.rates))
        watched = [whole, *(each.model for each in spec.summaries)]
        watched += [each.condition for each in spec.events if each.condition]
        self._varies = any(x.has_slope_in_time for x in watched) or Modes(spec, whole).size > 0
        super().__init__(spec, rhs=whole if self._varies else plain)

    def step(self) -> None:
        super().step()
        self._limits.check()

    def _make_stepper(self, tolerances: Tolerances) -> Stepper:
        family = ExplicitRungeKutta if self._varies else Standstill
        return family(find_method(EXPLICIT_METHOD), self.system, tolerances, adaptive=True)

    def _make_listeners(self, member: Member, tangents: Tangents) -> list[Listener]:
        network, leaps = Network(self._reactions, member), self.spec.method.capabilities.leaps
        self._process: Process = (
            Leaping(member, network, varies=self._varies, has_dt=self._reactions.has_dt)
            if leaps
            else Direct(member, network, varies=self._varies)
        )
        self._limits = Limits(member, network, leaps=leaps)
        return [self._limits]

    def _make_controller(self, spec: Spec) -> Controller:
        kind = VaryingController if self._varies else SteadyController
        controller = kind(spec, self.member, self._stop, self._process)
        self._timer = controller.timer
        return controller

    def _impulse_after(self, advance: Advance) -> Impulse:
        has_waited = self._timer.has_waited & (advance.theta >= 1)
        is_due, change = self._process.jump(advance, has_waited)

        def apply() -> None:
            with self.member.jumping():
                change()
            for observer in self.observers:
                observer.on_jump(Jump.STATE, self.tangents.still)

        return Impulse(is_due, apply)


def _with_hazard(rhs: Model, rates: Model) -> Model:
    def body(t: ir.Node, x: Vector, _: Vector) -> tuple[list[ir.Node], ir.Node]:
        (slopes, failed), (values, fails) = rhs(t, x), rates(t, x[: rates.width])
        return [*slopes.pieces(), values[1:].reduce(ir.Node.__add__, values[0])], failed | fails

    return Model.define(rates.name, rhs.real, [rhs.width, 1], body)
