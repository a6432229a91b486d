"""Steps on the grid t0 + k dt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import NamedTuple

from ... import ir
from ...ir import Op
from ...status import Status
from ..events.triggers import RootTrigger
from ..member import Member
from ..spec import Spec
from ..steppers.stepper import Cell, Point, Step, Sum
from ..steps import Attempt
from ..vectors import VectorVariable
from .controller import Controller, FastPath
from .increments import FOLD_PERIOD, RunningSum
from .stability import StabilityTest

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

    def __init__(self, member: Member, total: RunningSum | None) -> None:
        self.z = VectorVariable(member.z.get())
        self.slope = member.slope and VectorVariable(member.slope.get())
        self.sum = total and RunningSum(total.get())

    def point(self, t: ir.Node) -> Point:
        slope = self.slope.get() if self.slope else None
        return Point(t, self.z.get(), slope, self.sum.get() if self.sum else None)

    def move(self, step: Step) -> None:
        self.z.set(step.z)
        if self.slope and step.slope:
            self.slope.set(step.slope)
        if self.sum and step.rest:
            self.sum.set_rest(step.rest)

    def copy(self, other: _State) -> None:
        self.z.set(other.z.get())
        if self.slope and other.slope:
            self.slope.set(other.slope.get())
        if self.sum and other.sum:
            self.sum.set(other.sum.get())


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
        self._sum = RunningSum.of(member.z.get()) if member.clock.real is ir.F32 else None
        self._stability = StabilityTest(member, self._dt) if StabilityTest.applies(member) else None

    @contextmanager
    def run_ahead(self, stop: ir.Node, path: FastPath | None) -> Iterator[None]:
        self._before = VectorVariable(self.member.x.map(ir.without_derivative))
        self._is_doubtful = ir.variable(ir.TRUE)
        with self._running_ahead(stop, path) if path else nullcontext():
            yield
        if self._stability:
            self._stability.run(self._cell.get(), self._before.get(), self._is_doubtful.get())

    @contextmanager
    def _running_ahead(self, stop: ir.Node, path: FastPath) -> Iterator[None]:
        clock = self.member.clock
        limit = ir.minimum(path.until, stop - 2 * clock.slack(stop))
        cells = ir.cast(ir.op(Op.FLOOR, (limit - clock.start) * (1 / self._dt)), ir.I32)
        if self._stability:
            cells = ir.minimum(cells, self._stability.due.get() - int(self._stability.screens))
        count = ir.minimum(cells - self._cell.get(), self._longest_run.get())
        can_run = (count > 0) & ir.equal(self._fraction.get(), 0)
        # Whether a cell is run or stepped depends on this member alone.
        if path.triggers:
            # SIMD lanes each run up to their own next root, and then all find theirs together.
            with ir.when(reduce(and_, [each.are_off_surface() for each in path.triggers], can_run)):
                self._run_until_root(count, path.triggers)
            self._before.set(self.member.x.map(ir.without_derivative))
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
        start = member.point()
        if self._sum:
            start = replace(start, sum=self._sum.folded(start.z))
        with member.system.watching_failures() as failed:
            where = Cell(cell, dt, (begins, ends))
            step = member.stepper.attempt(start, clock.direction * size, where)
        if self._sum and step.rest:
            self._sum.set(Sum(start.z, step.rest))
        is_accepted = step.z.is_finite() & step.converged & ~failed.get()
        self._trial = _Trial(stop, cell, begins, ends, completes, failed.get())
        attempt = Attempt(step, s, end, size, is_accepted)
        if self._stability:
            self._is_doubtful.set(self._stability.screen(attempt, cell + 1))
        return attempt

    def accept(self, attempt: Attempt, theta: ir.Node) -> None:
        member, (stop, cell, begins, ends, completes, _) = self.member, self._trial
        if self._sum:
            self._sum.follow(attempt.step.z, member.z.get())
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
        state, converged = _State(self.member, self._sum), ir.variable(ir.TRUE)
        with self.member.system.watching_failures() as failed, self._cells(state, count) as cell:
            _, step = self._attempt_whole(state, cell)
            state.move(step)
            if step.converged is not ir.TRUE:
                converged.set(converged.get() & step.converged)
        with ir.when(state.z.get().is_finite() & converged.get() & ~failed.get()):
            self._keep(state, count)
        with ir.otherwise():
            self._longest_run.set(ir.cast(count > 1, ir.I32))

    @contextmanager
    def _cells(self, state: _State, count: ir.Node) -> Iterator[ir.Node]:
        """A loop over the cells of a run. Where cells are cheap, folds stand outside it."""
        first = self._cell.get()
        if state.sum is None or self.member.stepper.is_stiff or state.z.get().is_looped:
            with ir.loop(0, count, trips=_LONGEST_RUN) as i:
                if state.sum:
                    state.sum.fold_if_due(state.z.get(), first + i)
                yield first + i
            return
        done, more = ir.variable(0, ir.I32), ir.variable(ir.TRUE)
        with ir.repeat_while(more, trips=_LONGEST_RUN // FOLD_PERIOD):
            cell = first + done.get()
            state.sum.fold_if_due(state.z.get(), cell)
            room = FOLD_PERIOD - (cell & (FOLD_PERIOD - 1))
            some = ir.lockstep_min(ir.minimum(room, count - done.get()))
            with ir.loop(0, some, trips=FOLD_PERIOD) as i:
                yield cell + i
            done.set(done.get() + some)
            more.set(done.get() < count)

    def _run_until_root(self, count: ir.Node, triggers: Sequence[RootTrigger]) -> None:
        """Run at most `count` cells, up to the first in which a trigger may have a root.

        A lane that has got there steps on unheeded, so that no step waits for the test of the last.
        """
        member, first = self.member, self._cell.get()
        ahead, kept = _State(member, self._sum), _State(member, self._sum)
        h = member.clock.direction * self._dt
        made, taken = ir.variable(0, ir.I32), ir.variable(0, ir.I32)
        is_clear, any_is_clear = ir.variable(ir.TRUE), ir.variable(ir.TRUE)
        with ir.repeat_while(any_is_clear, trips=_LONGEST_RUN):
            if ahead.sum:
                ahead.sum.fold_if_due(ahead.z.get(), first + made.get())
            with member.system.watching_failures() as failed:
                t, step = self._attempt_whole(ahead, first + made.get())
                path = step.interpolant()
            tests = [trigger.are_clear(t, h, step, path) for trigger in triggers]
            is_clear.set(reduce(and_, tests, is_clear.get() & ~failed.get() & (made.get() < count)))
            ahead.move(step)
            made.set(made.get() + 1)
            with ir.when(is_clear.get()):
                kept.copy(ahead)
                taken.set(made.get())
            any_is_clear.set(ir.equal(ir.lockstep_min(ir.cast(~is_clear.get(), ir.I32)), 0))
        with ir.when(kept.z.get().is_finite() & (taken.get() > 0)):
            self._keep(kept, taken.get())
            for trigger in triggers:
                trigger.begin()

    def _attempt_whole(self, state: _State, cell: ir.Node) -> tuple[ir.Node, Step]:
        clock = self.member.clock
        t = clock.time(self._grid(cell))
        h = clock.direction * self._dt
        return t, self.member.stepper.attempt(state.point(t), h, Cell(cell, self._dt, None))

    def _keep(self, state: _State, count: ir.Node) -> None:
        member, cell = self.member, self._cell.get() + count
        member.z.set(state.z.get())
        if state.slope and member.slope:
            member.slope.set(state.slope.get())
        if state.sum and self._sum:
            self._sum.set(state.sum.get())
        member.s.set(self._grid(cell))
        member.steps.set(member.steps.get() + count)
        self._cell.set(cell)
