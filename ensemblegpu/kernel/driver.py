"""The one driver: it starts a member, takes its steps, and writes its results.

A part that a solve does not ask for emits no code.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from .. import ir
from ..ir.core.launch import Output
from ..status import Status
from .clock import STORED_TIME, Clock
from .control.adaptive import AdaptiveController
from .control.controller import Controller, FastPath
from .control.fixed import FixedController
from .control.segments import find_segments
from .events import records
from .events.firing import Events, Impulse, Roots
from .events.group import Group
from .events.grouping import grouped
from .member import Member
from .model.model import Model
from .model.system import System
from .observers.extrema import Extremum
from .observers.integrals import Integral, with_integrands
from .observers.noisy_extrema import NoisyExtremum
from .observers.observer import End, Jump, Listener, Observer
from .observers.sampling import Sampler
from .results import with_tangents, write, write_row
from .sensitivities.tangents import Tangents
from .spec import HandOver, Spec
from .start import initial_state
from .steppers.stepper import Stepper, stepper_class
from .steps import Advance, Attempt
from .switches.crossing import Switches
from .switches.modes import Modes
from .switches.sliding import Sliding
from .switches.surfaces import Surfaces
from .tolerances import Tolerances

OBSERVERS: tuple[type[Observer], ...] = (Sampler, Extremum, NoisyExtremum, Integral)
# Where fixed pivots fail, a step is rejected. A member to which that happens more often is better
# served by pivoting.
_MOST_BREAKDOWNS = 16


class Drives(ABC):
    """Made in a kernel's `setup`; each of `start`, `step` and `finish` emits that section."""

    running: ir.Variable

    @abstractmethod
    def start(self) -> None: ...
    @abstractmethod
    def step(self) -> None: ...
    @abstractmethod
    def finish(self) -> None: ...

    def bound(self, kernel: ir.Kernel) -> ir.Kernel:
        """A kernel whose inputs are bound, after any last pass of the driver's own."""
        return kernel


AnyDriver = TypeVar("AnyDriver", bound=Drives)


def outputs(spec: Spec, times: int, directions: int) -> dict[str, Output]:
    """The buffers that the kernel writes, given the numbers of output times and of tangents."""
    final = {
        "y_final": Output((spec.states,), spec.real.dtype),
        "t_final": Output((), STORED_TIME[spec.real].dtype),
    }
    found = with_tangents(final, directions, spec.real) | records.outputs(spec, directions)
    found["status"] = Output((), np.dtype(np.int8), Status.NOT_FINISHED)
    found["n_steps"] = found["n_rejected"] = Output((), np.dtype(np.int32))
    for kind in OBSERVERS:
        found |= kind.outputs(spec, times, directions)
    return found


def finished(kernel: ir.Kernel, scratch: Collection[str] = ()) -> ir.Kernel:
    """A bound kernel as a backend takes it. `scratch` names buffers with layouts of their own."""
    ir.share_arrays(kernel)
    bodies = [function.body for function in ir.callees(*kernel.blocks)]
    stores = (node.args for node in ir.walk(*kernel.blocks, *bodies) if node.op is ir.Op.STORE)
    rows = {x.attr for x, index, _ in stores if x.op is ir.Op.BUFFER and index is not ir.MEMBER}
    return replace(ir.hoist_invariants(kernel), rows=frozenset(rows.difference(scratch)))


def assemble(kind: Callable[[Spec], AnyDriver], spec: Spec) -> tuple[ir.Kernel, AnyDriver]:
    """The kernel before its inputs are bound, and the driver that emitted it."""
    with ir.KernelBuilder().active() as builder:
        driver = kind(spec)
        with builder.start():
            driver.start()
        with builder.step(driver.running):
            driver.step()
        with builder.finish():
            driver.finish()
    return builder.kernel("solve"), driver


class Driver(Drives):
    """That of differential equations. Those of jumps and delays replace some of its parts.

    Args:
        rhs: That of x, if it has more than the states and the integrals.
    """

    def __init__(
        self, spec: Spec, make_system: Callable[..., System] = System, rhs: Model | None = None
    ) -> None:
        self.spec = spec
        self.clock = Clock(spec.real, has_grid=not spec.adaptive)
        self._rhs = rhs or with_integrands(spec.rhs, spec.summaries)
        mass_matrix, model = _mass_matrix(spec, self._rhs.width), self._rhs
        self._modes = self._sliding = None
        if spec.locates_switches and (modes := Modes(spec, self._rhs)).size:
            self._modes = modes
            self._sliding = Sliding(modes, mass_matrix) if modes.slides else None
            model = self._sliding.field if self._sliding else modes.held(self._rhs)
        self.system = make_system(
            model,
            spec.states,
            spec.directions,
            mass_matrix=mass_matrix,
            pivots=spec.pivots,
            diffusion=spec.diffusion,
            noise_shape=spec.noise_shape,
            stratonovich=spec.stratonovich,
        )
        self.system.time_window = self.clock.limits
        tolerances = Tolerances(self.system, has_rtol_by_state=spec.has_rtol_by_state)
        self.stepper = self._make_stepper(tolerances)

    def start(self) -> None:
        spec = self._modes.held_spec() if self._modes else self.spec
        z, failed = initial_state(spec, self.system)
        member = self.member = Member(self.stepper, self.clock, z)
        self.running = member.running
        tangents = Tangents(member, can_terminate=any(event.terminal for event in spec.events))
        member.fail_if(failed, Status.MODEL_ERROR)
        unsettled = Status.NOT_FINITE if spec.start_cells is None else Status.NO_CONVERGENCE
        member.fail_if(~member.x.is_finite(), unsettled)
        self.stepper.start()
        observers = self._make_listeners(member, tangents)
        observers += [each for kind in OBSERVERS for each in kind.all_of(spec, member, tangents)]
        for sampler in (each for each in observers if isinstance(each, Sampler)):
            sampler.audience = observers
        surfaces = self.switches = None
        if self._modes:
            surfaces = Surfaces(member, self._modes, self._sliding)
            self.switches = Switches(member, tangents, self._modes, surfaces, observers)
            member.jumping = surfaces.jumping
        groups = [Group(x, spec.events) for x in grouped(self.spec.events).values()]
        events = Events(member, tangents, groups, observers, self.switches)
        next_event = events.next_stop if events.timed else None
        segments = find_segments(self.spec, self._rhs, member, tangents, next_event, observers)
        self.tangents, self.observers = tangents, observers
        self.events, self.segments = events, segments

        if segments:
            segments.enter()
        if surfaces:
            surfaces.begin()
        else:
            member.settle()
        for observer in observers:
            observer.begin()
        shifts = tangents.leave_start()
        events.begin()
        if segments and events.timed:
            segments.enter_again()
        self._stop_for_agenda(ir.const(self.spec.stops_for_triggers, ir.BOOL))
        member.restart()
        for observer in observers:
            observer.on_jump(Jump.STATE, shifts)
            observer.on_jump(Jump.MODEL, shifts)
        self.controller = self._make_controller(spec)

    def step(self) -> None:
        """Attempt a step toward the next stop, and accept or reject it."""
        controller, path, stop = self.controller, self.fast_path(), self._stop
        with controller.run_ahead(stop, path):
            attempt = controller.attempt(stop)
            with ir.when(attempt.is_accepted):
                self.accept(attempt)
            with ir.otherwise():
                self.stepper.reject()
                controller.reject(attempt)
            controller.check_progress(attempt)
        if (breakdowns := self.stepper.breakdowns) is not None:
            self.member.fail_if(breakdowns.get() > _MOST_BREAKDOWNS, HandOver.PIVOTING)

    def accept(self, attempt: Attempt) -> None:
        """Move to the step's first root or switch, or its end. Fire what is due, and restart."""
        advance, roots = self.events.locate(attempt)
        impulse = self._impulse_after(advance)
        for observer in self.observers:
            observer.cover(advance)
        self._move(advance, roots)
        for observer in self.observers:
            observer.on_arrival()
        has_landed = advance.offset >= self._stop if self.segments else ir.FALSE
        has_fired = self.events.fire(advance, roots, has_landed, impulse)
        if self.segments and self.switches:  # Crossing a switch may have taken it to the stop.
            has_landed = self.member.s.get() >= self._stop
        with ir.when((has_landed | has_fired) & self.member.running.get()):
            if self.segments:
                with ir.when(has_landed):
                    self.segments.cross(self.observers)
            self._stop_for_agenda(has_landed)
            self.member.restart()
            self.controller.restart(advance.z)
        if self.switches:
            is_excused = self.switches.was_a_knot.get()
            if self.events.agenda:  # Such events often keep time, as `t - last >= period` does.
                is_excused = is_excused | self.events.agenda.has_fired.get()
            self.controller.excuse(roots.is_at_switch & is_excused)
            self.switches.carry_on()
        self.controller.accept(attempt, advance.theta)

    def finish(self) -> None:
        if self.controller.has_stalled is not ir.FALSE:
            self.events.fire_at_edge(self.controller.has_stalled)
        if self.spec.is_endless:
            self._fail_if_unstopped()
        member, shifts = self.member, self.tangents.shifts_of_end()
        end = End(self.tangents.at_moving_time(shifts), shifts)
        self.events.finish()
        for observer in self.observers:
            if isinstance(observer, Observer):
                observer.finish(end)
        y, *tangents = self.system.states_in(end.z)
        write_row("y_final", ir.MEMBER, y, tangents)
        write("t_final", self.clock.stored(member.s.get()), shifts)
        write("n_steps", member.steps.get())
        write("n_rejected", self.controller.rejected)
        if (breakdowns := self.stepper.breakdowns) is not None:
            may_be_why = ~member.is_sound & (breakdowns.get() > 0)
            member.status.set(ir.select(may_be_why, HandOver.PIVOTING, member.status.get()))
        write("status", ir.cast(member.status.get(), ir.I8))

    def _make_stepper(self, tolerances: Tolerances) -> Stepper:
        family = stepper_class(self.spec.method)
        return family(self.spec.method, self.system, tolerances, adaptive=self.spec.adaptive)

    def _make_listeners(self, member: Member, tangents: Tangents) -> list[Listener]:
        """Those that hear of everything before the observers do."""
        return []

    def _make_controller(self, spec: Spec) -> Controller:
        kind = AdaptiveController if spec.adaptive else FixedController
        return kind(spec, self.member, self._stop)

    def _impulse_after(self, advance: Advance) -> Impulse | None:
        return None

    def _fail_if_unstopped(self) -> None:
        member, clock = self.member, self.clock
        has_run_on = ~clock.has_end & (member.s.get() >= clock.end)
        member.fail_if(has_run_on & ir.equal(member.status.get(), Status.SUCCESS), Status.MAX_STEPS)
        if self.spec.settles:
            status = member.status.get()
            is_own = ir.equal(status, Status.MODEL_ERROR) | (status <= max(HandOver))
            member.status.set(ir.select(member.is_sound | is_own, status, Status.NO_CONVERGENCE))

    def fast_path(self) -> FastPath | None:
        """How far steps may go unseen from here. None if some part must see them all."""
        parts: list[Any] = [self.stepper, self.events, *self.observers]
        if any(each.sees_every_step for each in parts):
            return None
        due = [x for observer in self.observers if (x := observer.next_offset()) is not None]
        until = reduce(ir.minimum, due) if due else self.member.zero + math.inf
        return FastPath(until, list(self.events.roots.values()))

    @property
    def _stop(self) -> ir.Node:
        return self.segments.stop.get() if self.segments else self.clock.end

    def _stop_for_agenda(self, has_entered: ir.Node) -> None:
        """`has_entered` says whether a segment begins here."""
        if self.segments and (agenda := self.events.agenda):
            may_turn = self.stepper.has_constraints or self.spec.stops_for_triggers
            self.segments.stop.set(agenda.next_stop(self._stop, has_entered if may_turn else None))

    def _move(self, advance: Advance, roots: Roots) -> None:
        """Where a stiff step is cut, its state and its velocity each need a correction."""
        member = self.member
        member.move(advance)
        if self.stepper.is_stiff and (self.system.directions or self.events.roots):
            with ir.when(roots.is_early | roots.is_at_switch | (advance.offset >= self._stop)):
                member.calibrate_velocity(advance)
        if self.system.mass_matrix is not None and self.events.roots:
            # The interpolant keeps to the constraints only within the tolerances.
            with ir.when(roots.is_early):
                member.settle()


def _mass_matrix(spec: Spec, width: int) -> Any:
    """That of x, in which an integral has a unit row."""
    if spec.mass_matrix is None or width == spec.states:
        return spec.mass_matrix
    from scipy import sparse

    blocks = [spec.mass_matrix, sparse.identity(width - spec.states)]
    return sparse.csr_array(sparse.block_diag(blocks))
