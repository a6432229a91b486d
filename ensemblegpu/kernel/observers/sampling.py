"""What is read off the trajectory at scheduled times: states and outputs at `t_eval`, and sums."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial, reduce

from ... import ir
from ...ir.core.launch import Output
from ...status import Status
from ..member import Member
from ..model.model import Model
from ..results import row_of, with_tangents, write, write_row
from ..schedule import Schedule
from ..sensitivities.tangents import Tangents
from ..spec import ScheduleSpec, Spec
from ..steps import Advance
from ..vectors import Vector
from .observer import End, Listener, Observer


class _Reader(ABC):
    def __init__(self, member: Member, tangents: Tangents, name: str, spec: ScheduleSpec) -> None:
        self.member, self._tangents = member, tangents
        self.schedule = Schedule(member, name, spec)
        self.times = self.schedule.timeline

    @abstractmethod
    def read(self, z: Vector) -> None:
        """The state at the time under the cursor, with its tangents at that moving time."""

    @abstractmethod
    def miss(self) -> None:
        """The member does not cover that time."""

    def finish(self) -> None:  # noqa: B027
        pass

    def _evaluate(self, model: Model, z: Vector) -> list[Vector]:
        """Its values, which are NaN if it fails the member, and their tangents."""
        schedule = self.schedule
        (values, failed), tangents = self._tangents.apply(
            model, schedule.time, z, schedule.shifts(), schedule.value()
        )
        self.member.fail_if(failed, Status.MODEL_ERROR)
        return [each.map(lambda x: ir.select(failed, math.nan, x)) for each in (values, *tangents)]


class _Saver(_Reader):
    """Reads `t_eval_width`, the rows that a member has, and `t_eval_falls`: 1 if they go back."""

    def __init__(self, member: Member, tangents: Tangents, spec: Spec) -> None:
        assert spec.t_eval is not None
        super().__init__(member, tangents, "t_eval", spec.t_eval)
        self._spec, self._is_plain = spec, not spec.t_eval.is_padded
        if (times := self.schedule.computed) is not None:
            write_row("t", ir.MEMBER, times.map(lambda x: ir.select(x < math.inf, x, math.nan)))

    def read(self, z: Vector) -> None:
        if self._spec.saves_states:
            self._write("y", self.member.system.states_in(z))
        for k, model in enumerate(self._spec.outputs):
            self._write(f"output{k}", self._evaluate(model, z))

    def miss(self) -> None:
        spec, nan = self._spec, ir.const(math.nan, self._spec.real)
        for name, size in _saved(spec).items():
            self._write(name, [Vector.filled(size, nan)] * (1 + len(spec.directions)))

    def _write(self, name: str, vectors: Sequence[Vector]) -> None:
        if self._is_plain:
            width, index = ir.argument("t_eval_count", ir.I32), self.times.index
            index = ir.select(ir.argument("t_eval_falls", ir.I32) > 0, width - 1 - index, index)
        else:
            width, index = ir.argument("t_eval_width", ir.I32), self.schedule.place
        write_row(name, row_of(width, index), vectors[0], vectors[1:])


def _saved(spec: Spec) -> dict[str, int]:
    """The buffers with a row for each time of `t_eval`, and the items in that."""
    found = {f"output{k}": model.size for k, model in enumerate(spec.outputs)}
    return ({"y": spec.states} if spec.saves_states else {}) | found if spec.t_eval else {}


class _Sum(_Reader):
    def __init__(self, member: Member, tangents: Tangents, spec: Spec, number: int) -> None:
        self._number, self._model = number, spec.sums[number].model
        super().__init__(member, tangents, f"sum_times{number}", spec.sums[number].schedule)
        self._totals = [ir.variable(member.zero) for _ in range(1 + len(spec.directions))]
        self._is_whole = ir.variable(member.is_sound)

    def read(self, z: Vector) -> None:
        for total, (term,) in zip(self._totals, self._evaluate(self._model, z), strict=True):
            total.set(total.get() + term)

    def miss(self) -> None:
        self._is_whole.set(False)

    def finish(self) -> None:
        value, *changes = (ir.select(self._is_whole.get(), x.get(), math.nan) for x in self._totals)
        write(f"sum{self._number}", value, changes)


class Sampler(Observer):
    """Takes all its readers' times in one order, so that they see the same noisy path.

    A time at the end of a step is left to the next one, so that it shows the state after any event
    there.

    Attributes:
        audience: Those that hear of each sample within a step.
    """

    def __init__(self, spec: Spec, member: Member, tangents: Tangents) -> None:
        self._member, self._tangents, self._settles = member, tangents, spec.settles
        self.audience: Sequence[Listener] = ()
        self._readers: list[_Reader] = [_Saver(member, tangents, spec)] if spec.t_eval else []
        self._readers += [_Sum(member, tangents, spec, k) for k in range(len(spec.sums))]

    @classmethod
    def outputs(cls, spec: Spec, times: int, directions: int) -> dict[str, Output]:
        dtype, fill = spec.real.dtype, math.nan if spec.t_eval and spec.t_eval.is_padded else None
        found = {name: Output((times, size), dtype, fill) for name, size in _saved(spec).items()}
        found |= {f"sum{k}": Output((), dtype) for k in range(len(spec.sums))}
        computed = {"t": Output((times,), dtype)} if spec.t_eval and spec.t_eval.times else {}
        return with_tangents(found, directions, spec.real) | computed

    @classmethod
    def all_of(cls, spec: Spec, member: Member, tangents: Tangents) -> list[Sampler]:
        return [cls(spec, member, tangents)] if spec.is_sampled else []

    def begin(self) -> None:
        """Pass over the times before the start, or all if the member has no state to start from."""
        clock, is_sound = self._member.clock, self._member.is_sound
        first = ir.select(is_sound, clock.start - clock.slack(clock.start), math.inf)
        for reader in self._readers:
            reader.times.consume(first, reader.miss)

    def next_offset(self) -> ir.Node:
        offset = self._next
        return offset + 0.5 * self._member.clock.slack(offset)

    def cover(self, advance: Advance) -> None:
        clock, attempt = self._member.clock, advance.attempt
        until, sampler = advance.offset - attempt.sharpened(advance.slack), attempt.step.sampler
        with ir.when(self._next < until):
            path = None if sampler else advance.interpolant()
            at = sampler(advance.theta) if sampler else path.at  # type: ignore[union-attr]
            slack, per_offset = attempt.sharpened(clock.slack(attempt.begin)), 1 / attempt.size
            more = ir.variable(self._next < until)
            with ir.repeat_while(more, trips=1):
                offset = self._next
                distance = offset - attempt.begin
                theta = ir.select(distance > slack, distance * per_offset, 0)
                z = at(theta) if path else advance.confine(theta, at(theta).computed())

                def read(reader: _Reader) -> None:
                    moving, shifts = z, reader.schedule.shifts()
                    if path and not shifts.is_still:
                        rate = path.rate_at(theta)[: self._member.system.width]
                        velocity = self._member.system.fixed(rate * (clock.direction * per_offset))
                        moving = self._tangents.moved(z, velocity.computed(), shifts)
                    reader.read(moving)
                    reader.times.move_on()

                self._for_those_at(offset, read)
                for observer in self.audience:
                    observer.on_output(advance, theta, z)
                more.set(self._next < until)

    def finish(self, end: End) -> None:
        member = self._member
        s = member.s.get()

        def read_end(reader: _Reader) -> None:
            reader.read(self._tangents.at_moving_time(reader.schedule.shifts()))

        for reader in self._readers:
            last = s + 4 * member.clock.slack(s)
            if self._settles:  # It stays where it is.
                last = ir.select(
                    ir.equal(member.status.get(), Status.SUCCESS), member.clock.end, last
                )
            reader.times.consume(last, partial(read_end, reader), inclusive=True)
            reader.times.consume(math.inf, reader.miss)
            reader.finish()

    @property
    def _next(self) -> ir.Node:
        return reduce(ir.minimum, (reader.times.next.get() for reader in self._readers))

    def _for_those_at(self, offset: ir.Node, visit: Callable[[_Reader], None]) -> None:
        if len(self._readers) == 1:
            return visit(self._readers[0])
        for reader in self._readers:
            with ir.when(reader.times.next.get() <= offset):
                visit(reader)
