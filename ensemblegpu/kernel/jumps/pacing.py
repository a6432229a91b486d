"""Steps that end at the next jump."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ... import ir
from ...ir import Node
from ...status import Status
from ..clock import exact_sum
from ..control.adaptive import AdaptiveController
from ..control.controller import Controller
from ..control.features import FeatureGuard
from ..control.guard import Guard, Verdict
from ..control.limits import LeastStep
from ..member import Member
from ..spec import Spec
from ..steppers.stepper import Cell, Interpolant, Point, Step, Stepper
from ..steps import Attempt
from ..vectors import Vector, VectorVariable
from .process import Process

# The hazard that a step aims at, at most, and the most that it may have. The error of a step grows
# with its hazard, and that of one reaction is about 1.
_USUAL_HAZARD, _MOST_HAZARD = 64, 256


class Timer:
    """Waits may be shorter than an ulp of the offset, so what rounding takes from them is kept.

    Attributes:
        has_waited: The last attempt ends at a jump.
    """

    def __init__(self, member: Member) -> None:
        self._member, self.lag = member, ir.variable(member.zero)

    def extent(self, wait: Node, room: Node, stop: Node, is_accepted: Node) -> tuple[Node, Node]:
        """The end and the size of a step for which there is this much room before the stop."""
        s, self.has_waited = self._member.s.get(), wait < room
        due = ir.maximum(wait + self.lag.get(), 0)
        # A jump must not round onto the stop, where the rest of the time would be lost.
        last = ir.maximum(stop - stop.type.eps * abs(stop), s)
        end = ir.select(self.has_waited, ir.minimum(s + due, last), stop)
        lag = ir.select(self.has_waited, (wait - (end - s)) + self.lag.get(), 0)
        self.lag.set(ir.select(is_accepted, lag, self.lag.get()))
        return end, ir.minimum(wait, room)


class Standstill(Stepper):
    """Where nothing varies between jumps, integrals rise in straight lines."""

    carries_slope, holds_still = False, True

    def start(self) -> None:
        zero, system = ir.const(0, self.system.real), self.system
        self._lost = VectorVariable(Vector.filled(system.width - system.states, zero))

    def attempt(self, start: Point, h: Node, cell: Cell | None) -> Step:
        n, z = self.system.states, start.z
        change = Vector.filled(n, ir.const(0, h.type))
        if z.size > n:
            rise = self._lost.get().plus(h, self.system.rhs(start.t, z)[n:]).computed()
            self._lost.set(z[n:].map(lambda q, by: exact_sum(q, by)[1], rise))
            z, change = Vector.joined([z[:n], z[n:] + rise]), Vector.joined([change, rise])
        return Step(z, None, lambda: Interpolant([start.z, change]))


class SteadyController(Controller):
    """For rates that change only at jumps and stops."""

    def __init__(self, spec: Spec, member: Member, stop: Node, process: Process) -> None:
        super().__init__(spec, member, stop)
        self._process, self.timer = process, Timer(member)

    def attempt(self, stop: Node) -> Attempt:
        member, s = self.member, self.member.s.get()
        room = ir.maximum((stop - s) - self.timer.lag.get(), 0)
        end, size = self.timer.extent(self._process.wait(room, None), room, stop, ir.TRUE)
        with member.system.watching_failures() as failed:
            step = member.stepper.attempt(member.point(), size, None)
        member.fail_if(failed.get(), Status.MODEL_ERROR)
        member.fail_if(~step.z[member.system.states :].is_finite(), Status.NOT_FINITE)
        return Attempt(self._process.amended(step), s, end, size, member.running.get())


class _HazardGuard(Guard):
    @classmethod
    def all_of(cls, spec: Spec, member: Member, least: LeastStep) -> Sequence[Guard]:
        return [] if spec.method.capabilities.leaps else [cls()]

    def review(self, attempt: Attempt) -> Verdict:
        hazard = abs(attempt.step.z[attempt.step.z.size - 1])
        is_accepted = attempt.is_accepted & (hazard <= _MOST_HAZARD)
        longest = attempt.size * ir.maximum(_USUAL_HAZARD / hazard, 1e-3)
        return Verdict(replace(attempt, is_accepted=is_accepted), longest)


class VaryingController(AdaptiveController):
    """For rates that vary in time. The last item of z is the hazard that accrues in a step.

    That is integrated under error control, and the step is then cut at the jump.
    """

    guards = (FeatureGuard, _HazardGuard)

    def __init__(self, spec: Spec, member: Member, stop: Node, process: Process) -> None:
        super().__init__(spec, member, stop)
        self._process, self.timer = process, Timer(member)

    def attempt(self, stop: Node) -> Attempt:
        whole = super().attempt(stop)
        path, last = whole.step.interpolant(), whole.step.z.size - 1
        accrued = replace(path, coefficients=[each[last:] for each in path.coefficients])
        wait = self._process.wait(whole.size, accrued)
        is_accepted = whole.is_accepted & self.member.running.get()
        end, size = self.timer.extent(wait, whole.size, whole.end, is_accepted)
        part, is_cut = path.up_to(size / whole.size), self.timer.has_waited
        z = part.at(self.member.zero + 1).map(lambda x, y: ir.select(is_cut, x, y), whole.step.z)
        step = self._process.amended(replace(whole.step, z=z.computed(), interpolant=lambda: part))
        return Attempt(step, whole.begin, end, size, is_accepted, whole.is_fine & ~is_cut)

    def accept(self, attempt: Attempt, theta: Node) -> None:
        super().accept(attempt, theta)
        self.member.z.put(self.member.system.width - 1, self.member.zero)
