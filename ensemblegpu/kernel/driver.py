"""The one driver: it starts a member, takes its steps, and writes its results.

A part that a solve does not ask for emits no code.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from .. import ir
from ..status import Status
from .analysis.switches import find_crowd, find_switches
from .clock import Clock
from .control.adaptive import AdaptivePace
from .control.controller import Quiet
from .control.fixed import FixedPace
from .control.segments import Segments
from .events.firing import Events
from .inputs import bind_inputs
from .member import Member, Stride
from .model.system import System
from .observers.discontinuities import JumpWatch
from .observers.extrema import Extremum
from .observers.integrals import switching_functions, with_integrands, write_integrals
from .observers.saving import Saver
from .results import write, write_row
from .sensitivities.moving_switches import MovingSwitches, moves
from .spec import Spec
from .steppers.stepper import stepper_class
from .tolerances import Tolerances
from .vectors import Vector, VectorVariable

# In tolerances. Settling on the constraints moves a state by less.
_LEAST_JUMP = 100

AnyDriver = TypeVar("AnyDriver", bound="Driver")


def build_kernel(spec: Spec) -> ir.Kernel:
    return ir.hoist_invariants(bind_inputs(assemble(Driver, spec)[0], dict(spec.bindings)))


def assemble(kind: Callable[[Spec], AnyDriver], spec: Spec) -> tuple[ir.Kernel, AnyDriver]:
    """The kernel before its inputs are bound, and the driver that emitted it."""
    with ir.KernelBuilder().active() as builder:
        driver = kind(spec)
        with builder.start():
            driver.start()
        with builder.step(driver.member.running):
            driver.step()
        with builder.finish():
            driver.finish()
    return builder.kernel("solve"), driver


class Driver:
    """Made in a kernel's `setup`; each of `start`, `step` and `finish` emits that section."""

    def __init__(self, spec: Spec, make_system: Callable[..., System] = System) -> None:
        self.spec = spec
        self.clock = Clock(spec.real, has_grid=not spec.adaptive)
        self.system = _system(spec, make_system)
        self.system.time_window = self.clock.limits
        family = stepper_class(spec.method)
        self.stepper = family(
            spec.method, self.system, Tolerances(self.system), adaptive=spec.adaptive
        )

    def start(self) -> None:
        spec = self.spec
        z, failed = _initial_state(spec, self.system)
        member = self.member = Member(
            self.stepper, self.clock, z, any(e.terminal for e in spec.events)
        )
        member.fail_if(failed, Status.MODEL_ERROR)
        member.fail_if(~member.x.is_finite(), Status.NOT_FINITE)
        self.stepper.start()
        self.saver = Saver(member) if spec.has_t_eval else None
        self.extrema = [
            Extremum(member, k, s) for k, s in enumerate(spec.summaries) if s.is_extremum
        ]
        self.events = Events(member, spec.events, self.extrema)
        self.segments = self._segments()
        self.jumps = JumpWatch(member, spec) if spec.directions else None

        if self.segments:
            self.segments.enter()
        member.settle()
        if self.saver:
            self.saver.begin()
        start_shifts = member.shifts_of("t0")
        if not all(ir.is_const(shift, 0) for shift in start_shifts):
            member.z.set(member.shifted(member.z.get(), start_shifts, -1))
            member.settle()
        self.events.begin()
        if self.segments and self.events.timed:
            self.segments.enter()
        member.restart()
        for extremum in self.extrema:
            extremum.offer_state(after_events=True)
            extremum.follow(start_shifts)
            extremum.enter_segment(start_shifts)
        self.pace = (AdaptivePace if spec.adaptive else FixedPace)(member, self._stop)

    def step(self) -> None:
        quiet = None
        watches_steps = self.extrema or (self.jumps and not self.jumps.is_idle)
        bounded = [trigger for trigger in self.events.roots.values() if trigger.is_boundable]
        if not watches_steps and len(self.events.timed) + len(bounded) == len(self.spec.events):
            until = self.saver.quiet_until if self.saver else self.member.zero + math.inf
            quiet = Quiet(until, bounded)
        self.pace.advance(self._stop, self._take, quiet)

    def finish(self) -> None:
        member, system = self.member, self.system
        if self.saver:
            self.saver.finish()
        self.events.finish()
        if self.jumps:
            self.jumps.finish()
        shifts = member.final_shifts()
        for extremum in self.extrema:
            extremum.offer_end()
            extremum.follow(shifts)
            extremum.finish()
        z = member.shifted(member.z.get(), shifts)
        write_integrals(member, self.spec.summaries, z, shifts)
        y, *tangents = system.states_in(z)
        write_row("y_final", ir.MEMBER, y, tangents)
        write("t_final", self.clock.stored(member.s.get()), shifts)
        write("n_steps", member.steps.get())
        write("n_rejected", self.pace.rejected)
        write("status", ir.cast(member.status.get(), ir.I8))

    @property
    def _stop(self) -> ir.Node:
        return self.segments.stop.get() if self.segments else self.clock.end

    def _segments(self) -> Segments | None:
        system = self.system
        functions = switching_functions(self.spec, system.function)
        next_switch, moving = find_switches(functions), None
        if next_switch and system.directions and moves(next_switch, system.directions):
            moving = MovingSwitches(self.member, next_switch, find_crowd(functions), self.extrema)
        event_times = [trigger.timeline for trigger in self.events.timed.values()]
        if next_switch or event_times or self.spec.has_tstops:
            return Segments(self.member, next_switch, moving, self.spec.has_tstops, event_times)
        return None

    def _take(self, stride: Stride) -> ir.Node:
        member, step = self.member, stride.step
        # Saving alone needs the interpolant only in the steps that have an output.
        shared = step.interpolant() if self.events.roots or self.extrema else None
        cut = self.events.find_cut(stride, shared)
        if self.saver:
            interpolant = step.interpolant if shared is None else lambda: shared
            self.saver.cover(stride, cut.theta, cut.offset - cut.slack, interpolant)
        if step.commit:
            step.commit(cut.theta)
        z = step.z
        if shared is not None:
            for extremum in self.extrema:
                extremum.cover(stride, cut.theta, shared)
            if self.events.roots:
                reached = VectorVariable(z)
                with ir.when(cut.is_early):
                    reached.set(shared.at(cut.theta))
                z = reached.get()
        if self.jumps:
            self.jumps.cover(stride, cut.offset, z)

        member.move(cut.offset, z, step.slope)
        if self.stepper.is_stiff and (self.system.directions or self.events.roots):
            with ir.when(cut.is_early | (cut.offset >= self._stop)):
                member.calibrate_velocity(stride, cut.theta)
        if self.system.mass_matrix is not None and self.events.roots:
            # The interpolant keeps to the constraints only within the tolerances.
            with ir.when(cut.is_early):
                member.settle()
        for extremum in self.extrema:
            extremum.offer_state(after_events=False)
        has_landed = cut.offset >= self._stop if self.segments else ir.FALSE
        has_fired = self.events.fire(stride, cut, has_landed)
        with ir.when((has_landed | has_fired) & member.running.get()):
            with ir.when(has_landed):
                self._cross_stop()
            member.restart()
        return cut.theta

    def _cross_stop(self) -> None:
        """Enter the next segment. At a switch that moves, the sensitivities jump with f."""
        if self.segments is None:
            return
        member, (shifts, have_parted) = self.member, self.segments.cross_switches()
        z = member.z.get()
        moving = member.shifted(z, shifts)
        self.segments.enter()
        if moving is not z:
            member.z.set(moving)
            before = member.x.computed()
            member.settle()
            if self.system.mass_matrix is not None:
                self._doubt_jump(before, have_parted)
            member.z.set(member.shifted(member.z.get(), shifts, -1))
        member.settle()
        for extremum in self.extrema:
            extremum.enter_segment(shifts)

    def _doubt_jump(self, before: Vector, have_parted: ir.Node) -> None:
        """If algebraic states jump at one of several switches, it is not known at which."""
        member, tolerances = self.member, self.stepper.tolerances
        jump = tolerances.squared_norm(member.x - before, tolerances.weights(member.x, before))
        member.fail_if(have_parted & (jump > _LEAST_JUMP**2), Status.NOT_FINITE)


def _system(spec: Spec, make_system: Callable[..., System]) -> System:
    function = with_integrands(spec.rhs, spec.summaries)
    mass_matrix = None
    if spec.mass_matrix is not None:
        mass_matrix = np.eye(len(function.params) - 1)
        mass_matrix[: spec.states, : spec.states] = spec.mass_matrix
    return make_system(
        function,
        spec.states,
        spec.directions,
        mass_matrix=mass_matrix,
        diffusion=spec.diffusion,
        noise_shape=spec.noise_shape,
        stratonovich=spec.stratonovich,
    )


def _initial_state(spec: Spec, system: System) -> tuple[Vector, ir.Node]:
    """z at the start, and whether the function that computes y0 failed."""
    real, directions, zero = spec.real, spec.directions, ir.const(0, spec.real)
    given = ir.buffer("y0", real)

    def seed(d: int, buffer: ir.Node, index: ir.Node | int) -> ir.Node:
        tangent = directions.seed(d, buffer, ir.as_node(index, ir.I32))
        return zero if tangent is None else tangent

    seeds = [Vector(spec.states, real, partial(seed, d, given)) for d in range(len(directions))]
    if spec.initial is None:
        parts, failed = [Vector(spec.states, real, given.__getitem__), *seeds], ir.FALSE
    else:
        (*values, failed), pushed = directions.push(spec.initial, [], [[]] * len(directions))
        tangents = [
            Vector.of(each[:-1]) + direct for each, direct in zip(pushed, seeds, strict=True)
        ]
        parts = [Vector.of(values), *tangents]

    z = VectorVariable(Vector.filled(system.size, zero))
    for block, part in enumerate(parts):
        z.set(part, block * system.width)
        for i in spec.swept_states:
            own = ir.buffer(f"y0_{i}", real)
            z.set(
                Vector.of([seed(block - 1, own, 0) if block else own[0]]), block * system.width + i
            )
    return z.get(), failed
