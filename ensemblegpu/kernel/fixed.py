"""Steps on the grid t0 + k dt."""

from __future__ import annotations

from .. import ir
from ..status import Status
from .member import Member, Stride
from .pace import Pace, Take
from .stepper import Cell, Point
from .vectors import VectorVariable

_LONGEST_RUN = 256


class FixedPace(Pace):
    """Reads the argument `dt`.

    Where nothing happens, whole cells are run through in a loop that holds the method's arithmetic
    and nothing else. What is not finite stays so, and one check at the end of a run finds it; the
    run is then repeated cell by cell, to stop at the last good state.
    """

    def __init__(self, member: Member, stop: ir.Node) -> None:
        super().__init__(member, stop)
        self._dt = ir.argument("dt", member.clock.real)
        self._cell = ir.variable(0, ir.I32)
        self._fraction = ir.variable(member.zero)
        self._longest_run = ir.variable(_LONGEST_RUN, ir.I32)
        self._splits = ir.variable(0, ir.I32)

    def advance(self, stop: ir.Node, take: Take, quiet_until: ir.Node | None) -> None:
        if quiet_until is None:
            self._step(stop, take)
            return
        clock = self.member.clock
        limit = ir.minimum(quiet_until, stop - 2 * clock.slack(stop))
        cells = ir.cast(ir.op("floor", (limit - clock.start) * (1 / self._dt)), ir.I32)
        count = ir.minimum(cells - self._cell.get(), self._longest_run.get())
        # Which of the two a cell goes through depends on this member alone.
        with ir.when((count > 0) & ir.equal(self._fraction.get(), 0)):
            self._run(ir.lockstep_min(count))
        with ir.otherwise():
            self._step(stop, take)

    def _grid(self, cell: ir.Node) -> ir.Node:
        return ir.op("fma", ir.cast(cell, self._dt.type), self._dt, self.member.clock.start)

    def _run(self, count: ir.Node) -> None:
        member, clock = self.member, self.member.clock
        first, h = self._cell.get(), clock.direction * self._dt
        z = VectorVariable(member.z.get())
        slope = member.slope and VectorVariable(member.slope.get())
        converged = ir.variable(ir.TRUE)
        with (
            member.system.watching_failures() as failed,
            ir.loop(0, count, trips=_LONGEST_RUN) as i,
        ):
            start = Point(
                clock.time(self._grid(first + i)), z.get(), slope.get() if slope else None
            )
            step = member.stepper.attempt(start, h, Cell(first + i, self._dt, None))
            z.set(step.z)
            if slope and step.slope:
                slope.set(step.slope)
            if step.converged is not ir.TRUE:
                converged.set(converged.get() & step.converged)
        with ir.when(z.get().is_finite() & converged.get() & ~failed.get()):
            member.z.set(z.get())
            if slope and member.slope:
                member.slope.set(slope.get())
            member.s.set(self._grid(first + count))
            member.steps.set(member.steps.get() + count)
            self._cell.set(first + count)
        with ir.otherwise():
            self._longest_run.set(ir.cast(count > 1, ir.I32))

    def _step(self, stop: ir.Node, take: Take) -> None:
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

        with ir.when(step.z.is_finite() & step.converged & ~failed.get()):
            theta = take(Stride(step, s, end, size))
            reached = member.s.get() >= end
            is_done = completes & reached
            self._cell.set(cell + ir.cast(is_done, ir.I32))
            fraction = ir.select(reached, ends, begins + theta * (ends - begins))
            self._fraction.set(ir.select(is_done, 0, fraction))
            if not ir.is_const(theta) or stop is not clock.end:
                self._splits.set(ir.select(is_done, 0, self._splits.get() + 1))
                is_piled = member.running.get() & (self._splits.get() > self.max_steps)
                member.fail_if(is_piled, Status.ZENO)
        with ir.otherwise():
            status = ir.const(Status.NO_CONVERGENCE, ir.I32)
            status = ir.select(step.converged, Status.NOT_FINITE, status)
            member.end(ir.select(failed.get(), Status.MODEL_ERROR, status))
