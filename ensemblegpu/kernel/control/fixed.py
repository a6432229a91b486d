"""Steps on the grid t0 + k dt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import and_
from typing import NamedTuple

from ... import ir
from ...ir import Op
from ...status import Status
from ..events.triggers import RootTrigger
from ..member import Member
from ..spec import Spec
from ..steppers.stepper import Cell, Point, Step
from ..steps import Attempt
from ..vectors import Vector, VectorVariable
from .controller import Controller, FastPath

# Long enough that a run's own checks cost under 1% of its cells, and short enough to repeat.
_LONGEST_RUN = 256


class _Trial(NamedTuple):
    """Where the attempt lies in its cell, for `accept` and `reject`."""

    stop: ir.Node
    cell: ir.Node
    begins: ir.Node
    ends: ir.Node
    completes: ir.Node
    model_failed: ir.Node


class _State:
    """A copy of a member's state, for a run that may have to be given up."""

    def __init__(self, member: Member) -> None:
        self.z = VectorVariable(member.z.get())
        self.slope = member.slope and VectorVariable(member.slope.get())

    def set(self, z: Vector, slope: Vector | None) -> None:
        self.z.set(z)
        if self.slope and slope:
            self.slope.set(slope)


class FixedController(Controller):
    """Reads the argument `dt`.

    Where nothing happens, whole cells are run through in a loop that holds the method's arithmetic
    and nothing else. What is not finite stays so, and one check at the end of a run finds it; the
    run is then repeated cell by cell, to stop at the last good state. A run also watches any affine
    conditions, and ends before a cell that may hold a root.
    """

    def __init__(self, spec: Spec, member: Member, stop: ir.Node) -> None:
        super().__init__(spec, member, stop)
        self._dt = ir.argument("dt", member.clock.real)
        self._cell = ir.variable(0, ir.I32)
        self._fraction = ir.variable(member.zero)
        self._longest_run = ir.variable(_LONGEST_RUN, ir.I32)
        self._splits = ir.variable(0, ir.I32)

    @contextmanager
    def run_ahead(self, stop: ir.Node, path: FastPath | None) -> Iterator[None]:
        if path is None:
            yield
            return
        clock = self.member.clock
        limit = ir.minimum(path.until, stop - 2 * clock.slack(stop))
        cells = ir.cast(ir.op(Op.FLOOR, (limit - clock.start) * (1 / self._dt)), ir.I32)
        count = ir.minimum(cells - self._cell.get(), self._longest_run.get())
        can_run = (count > 0) & ir.equal(self._fraction.get(), 0)
        # Whether a cell is run or stepped depends on this member alone.
        if path.triggers:
            # SIMD lanes each run up to their own next root, and then all find theirs together.
            with ir.when(reduce(and_, [each.is_off_surface for each in path.triggers], can_run)):
                self._run_until_root(count, path.triggers)
            yield
        else:
            with ir.when(can_run):
                self._run(ir.lockstep_min(count))
            with ir.otherwise():
                yield

    def attempt(self, stop: ir.Node) -> Attempt:
        member, clock, dt = self.member, self.member.clock, self._dt
        s, cell, begins = member.s.get(), self._cell.get(), self._fraction.get()
        grid = self._grid(cell + 1)
        slack = ir.minimum(clock.slack(stop), 0.25 * dt)
        end = ir.select(grid >= stop - slack, stop, grid)
        completes = grid <= stop + slack
        size = ir.select(completes & ir.equal(begins, 0), dt, end - s)
        ends = ir.select(completes, 1, ir.minimum(begins + size * (1 / dt), 1))
        with member.system.watching_failures() as failed:
            where = Cell(cell, dt, (begins, ends))
            step = member.stepper.attempt(member.point(), clock.direction * size, where)
        is_accepted = step.z.is_finite() & step.converged & ~failed.get()
        self._trial = _Trial(stop, cell, begins, ends, completes, failed.get())
        return Attempt(step, s, end, size, is_accepted)

    def accept(self, attempt: Attempt, theta: ir.Node) -> None:
        member, (stop, cell, begins, ends, completes, _) = self.member, self._trial
        reached = member.s.get() >= attempt.end
        is_done = completes & reached
        self._cell.set(cell + ir.cast(is_done, ir.I32))
        fraction = ir.select(reached, ends, begins + theta * (ends - begins))
        self._fraction.set(ir.select(is_done, 0, fraction))
        if not ir.is_const(theta) or stop is not member.clock.end:
            self._splits.set(ir.select(is_done, 0, self._splits.get() + 1))
            is_piled = member.running.get() & (self._splits.get() > self.max_steps)
            member.fail_if(is_piled, Status.ZENO)

    def reject(self, attempt: Attempt) -> None:
        """A fixed step cannot be tried again."""
        status = ir.const(Status.NO_CONVERGENCE, ir.I32)
        status = ir.select(attempt.step.converged, Status.NOT_FINITE, status)
        self.member.end(ir.select(self._trial.model_failed, Status.MODEL_ERROR, status))

    def _grid(self, cell: ir.Node) -> ir.Node:
        return ir.op(Op.FMA, ir.cast(cell, self._dt.type), self._dt, self.member.clock.start)

    def _run(self, count: ir.Node) -> None:
        state, converged = _State(self.member), ir.variable(ir.TRUE)
        first = self._cell.get()
        with (
            self.member.system.watching_failures() as failed,
            ir.loop(0, count, trips=_LONGEST_RUN) as i,
        ):
            _, step = self._attempt_whole(state, first + i)
            state.set(step.z, step.slope)
            if step.converged is not ir.TRUE:
                converged.set(converged.get() & step.converged)
        with ir.when(state.z.get().is_finite() & converged.get() & ~failed.get()):
            self._keep(state, count)
        with ir.otherwise():
            self._longest_run.set(ir.cast(count > 1, ir.I32))

    def _run_until_root(self, count: ir.Node, triggers: Sequence[RootTrigger]) -> None:
        """Run at most `count` cells, up to the first in which a trigger may have a root.

        A lane that has got there steps on unheeded, so that no step waits for the test of the last.
        """
        member, first = self.member, self._cell.get()
        ahead, kept, h = _State(member), _State(member), member.clock.direction * self._dt
        made, taken = ir.variable(0, ir.I32), ir.variable(0, ir.I32)
        is_clear, any_is_clear = ir.variable(ir.TRUE), ir.variable(ir.TRUE)
        with ir.repeat_while(any_is_clear, trips=_LONGEST_RUN):
            with member.system.watching_failures() as failed:
                t, step = self._attempt_whole(ahead, first + made.get())
                path = step.interpolant()
            tests = [trigger.clearance(t, h, path, step.z)[0] for trigger in triggers]
            is_clear.set(reduce(and_, tests, is_clear.get() & ~failed.get() & (made.get() < count)))
            ahead.set(step.z, step.slope)
            made.set(made.get() + 1)
            with ir.when(is_clear.get()):
                kept.set(step.z, step.slope)
                taken.set(made.get())
            any_is_clear.set(ir.equal(ir.lockstep_min(ir.cast(~is_clear.get(), ir.I32)), 0))
        with ir.when(kept.z.get().is_finite() & (taken.get() > 0)):
            self._keep(kept, taken.get())
            for trigger in triggers:
                trigger.begin()

    def _attempt_whole(self, state: _State, cell: ir.Node) -> tuple[ir.Node, Step]:
        clock = self.member.clock
        t = clock.time(self._grid(cell))
        start = Point(t, state.z.get(), state.slope.get() if state.slope else None)
        h = clock.direction * self._dt
        return t, self.member.stepper.attempt(start, h, Cell(cell, self._dt, None))

    def _keep(self, state: _State, count: ir.Node) -> None:
        member, cell = self.member, self._cell.get() + count
        member.z.set(state.z.get())
        if state.slope and member.slope:
            member.slope.set(state.slope.get())
        member.s.set(self._grid(cell))
        member.steps.set(member.steps.get() + count)
        self._cell.set(cell)
