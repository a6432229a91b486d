"""The kernel: forward from checkpoint to checkpoint, and then back along a tape of each stretch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ... import ir
from ...ir.autodiff.activity import zeros
from ...status import Status
from ..driver import finished
from ..inputs import bind_inputs
from ..results import write
from ..spec import HandOver, Spec
from ..vectors import unrolling
from .probe import Probe
from .sections import Copier, Sections, function_over, run_over
from .storage import Gradient, Holder, Limits, Shelf, blank

# The length of a tape in scratch buffers, unless the steps are very many.
USUAL_TAPE = 256


class Adjoint(NamedTuple):
    """A kernel, and for each scratch buffer its type and the items of one entry."""

    kernel: ir.Kernel
    tape: Mapping[str, tuple[ir.Type, int]]
    checkpoints: Mapping[str, tuple[ir.Type, int]]


def build_adjoint(spec: Spec, weighed: Sequence[str], limits: Limits) -> Adjoint:
    """The kernel for a spec whose directions are a `Probe`.

    It reads the arguments `tape_length`, `checkpoint_count` and `{name}_items`, the size of a
    member's cotangent. It writes `gradient`, `status`, `n_events{k}`, and `ran_out` if the
    checkpoints were too few. A member whose cotangents are all zero is not solved.

    Args:
        weighed: The outputs that have a cotangent.
    """
    assert isinstance(spec.directions, Probe)
    with unrolling(sparingly=spec.directions.shares_arrays):
        sections = Sections(spec, weighed, limits)
        with ir.KernelBuilder().active() as builder:
            sweep = _Sweep(sections, limits)
            with builder.start():
                sweep.start(spec.directions.columns)
            with builder.step(sweep.running):
                sweep.step()
            with builder.finish():
                sweep.finish()
    tape, checkpoints = sweep.tape.widths | sweep.accepted.widths, sweep.checkpoints.widths
    kernel = bind_inputs(builder.kernel("adjoint"), dict(spec.bindings))
    return Adjoint(finished(kernel, tape | checkpoints), tape, checkpoints)


class _Sweep:
    """A pass fills the tape with one stretch of attempts, and once the end is found, unwinds it.

    So the last stretch is solved once and the others twice. A slot of the tape is an attempt, not
    an accepted step, so that members in lockstep use the same slot.
    """

    def __init__(self, sections: Sections, limits: Limits) -> None:
        self._sections = sections
        self._limits = limits
        self._forward = Copier(sections)
        self._forward.block(sections.kernel.setup)

    def start(self, columns: int) -> None:
        sections, forward = self._sections, self._forward
        forward.loss = ir.variable(0, sections.real)
        forward.block(sections.kernel.start)
        self._state = self._own(sections.state)
        self._cotangents = [
            zeros(each) if isinstance(each, ir.Memory) else blank(each)
            for each in sections.carriers
        ]
        self._gradient = Gradient(
            sections.real,
            columns,
            is_indexed=sections.has_indexed_seeds,
            limits=self._limits,
        )
        self._stretch = ir.variable(0, ir.I32)
        self._has_turned = ir.variable(ir.FALSE)
        self._is_known = ir.variable(ir.TRUE)
        self._status = ir.variable(Status.NOT_FINISHED, ir.I32)
        self.running = ir.variable(self._has_cotangent())

    def step(self) -> None:
        sections, stretch = self._sections, self._stretch.get()
        changing = self._own(sections.changing)
        self.checkpoints = Shelf("checkpoints", changing)
        with ir.when(self._has_turned.get()):
            self.checkpoints.restore(stretch, changing)
        with ir.otherwise():
            self.checkpoints.save(stretch, changing)

        backward, taped = self._backward_step()
        self.tape = Shelf("tape", taped, self._limits.local_tape)
        self.accepted = Shelf("accepted", [ir.FALSE], self._limits.local_tape)
        count = self._record(taped)
        with ir.when(~self._has_turned.get() & ~self._is_solving):
            self._turn()
        with ir.when(self._has_turned.get()):
            self._unwind(count, backward, taped)
            self._stretch.set(stretch - 1)
            self.running.set(stretch > 0)
        with ir.otherwise():
            self._stretch.set(stretch + 1)
            self.running.set(stretch + 1 < ir.argument("checkpoint_count", ir.I32))

    def finish(self) -> None:
        has_turned = self._has_turned.get()
        with ir.when(has_turned):
            unset = [blank(each) for each in self._state]
            self._sections.pull_back(self._sections.start, unset, self._cotangents, self._gradient)
        is_finite = self._gradient.write(self._is_known.get())
        if self._sections.has_fixed_pivots:  # A transposed solve may have broken down.
            is_lost = has_turned & self._is_known.get() & ~is_finite
            self._status.set(ir.select(is_lost, HandOver.PIVOTING, self._status.get()))
        write("status", ir.cast(self._status.get(), ir.I8))
        write("ran_out", ir.cast(~has_turned & (self._stretch.get() > 0), ir.I8))

    @property
    def _is_solving(self) -> ir.Node:
        return self._forward.new[self._sections.member.running].get()

    def _own(self, holders: Sequence[Holder]) -> list[Holder]:
        return [self._forward.new[each] for each in holders]

    def _has_cotangent(self) -> ir.Node:
        found = ir.variable(ir.FALSE)
        for name in self._sections.weighed:
            items = ir.argument(f"{name}_items", ir.I64)
            weights = ir.buffer(f"cotangent_{name}", self._sections.real)
            with ir.when(~found.get()), ir.loop(0, items) as i:
                found.set(found.get() | ir.unequal(weights[ir.MEMBER * items + i], 0))
        return found.get()

    def _backward_step(self) -> tuple[ir.Function, list[Holder]]:
        """The reverse of a step, and what it reads of the state that changes: a tape's entry."""
        first, second = len(self._state), len(self._state) + len(self._cotangents)

        def body(holders: list[Holder]) -> list[ir.Node]:
            parts = holders[:first], holders[first:second], self._gradient.held_in(holders[second:])
            self._sections.pull_back(self._sections.step, *parts)
            return []

        function = function_over([*self._state, *self._cotangents, *self._gradient.holders], body)
        read = {arg for node in ir.walk(function.body) for arg in node.args}
        changing = set(self._own(self._sections.changing))
        pairs = zip(self._state, function.params, strict=False)
        return function, [holder for holder, param in pairs if param in read and holder in changing]

    def _record(self, taped: Sequence[Holder]) -> ir.Node:
        """Attempt steps until the tape is full or all in lockstep have ended, and give how many."""
        forward, steps = self._forward, self._forward.new[self._sections.member.steps]
        count, more = ir.variable(0, ir.I32), ir.variable(ir.TRUE)
        with ir.repeat_while(more, trips=USUAL_TAPE):
            slot, before = count.get(), steps.get()
            self.tape.save(slot, taped)
            with ir.when(self._is_solving):
                forward.block(self._sections.kernel.step)
            self.accepted.save(slot, [ir.variable(steps.get() > before)])
            count.set(slot + 1)
            have_ended = ir.lockstep_min(ir.cast(~self._is_solving, ir.I32)) > 0
            more.set(~have_ended & (slot + 1 < ir.argument("tape_length", ir.I32)))
        return count.get()

    def _turn(self) -> None:
        sections, forward = self._sections, self._forward
        sections.pull_back(sections.finish, self._state, self._cotangents, self._gradient)
        forward.block(sections.kernel.finish)
        # A tangent that is set to NaN has no derivative to carry that backward.
        self._is_known.set(ir.is_finite(forward.loss.get()))
        self._status.set(forward.new[sections.member.status].get())
        self._has_turned.set(True)

    def _unwind(self, count: ir.Node, backward: ir.Function, taped: Sequence[Holder]) -> None:
        with ir.loop(0, count, trips=USUAL_TAPE) as done:
            slot, was_accepted = count - 1 - done, ir.variable(ir.FALSE)
            self.accepted.restore(slot, [was_accepted])
            with ir.when(was_accepted.get()):
                then = {holder: blank(holder) for holder in taped}
                self.tape.restore(slot, list(then.values()))
                state = [then.get(holder, holder) for holder in self._state]
                run_over(backward, [*state, *self._cotangents, *self._gradient.holders], ir.inline)
