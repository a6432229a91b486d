"""Turns a kernel into one launch of it, in which each thread makes a bounded number of steps.

A thread takes a member, or reloads the one that it had. It steps in short rounds. After each, it
finishes a member that has ended and takes the next, so a warp does not wait for its slowest member.
After `BUDGET` steps it stores its state, and raises a flag for the host to launch again.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from .. import ir
from ..ir import Op

# The numbers of members and of threads. If they are equal, thread k has member k.
COUNT = ir.argument("launch.count", ir.I64)
THREADS = ir.argument("launch.threads", ir.I32)
# Stands for the thread's number until `as_launch`, after which that is `MEMBER`.
THREAD = ir.argument("launch.thread", ir.I64)
BUDGET = ir.argument("launch.budget", ir.I32)
CANARY = ir.argument("launch.canary", ir.I32)
# A driver that has run out of loop passes still makes one, so the canary needs a few.
CANARY_PASSES = 3

# Zero at first: two flags and the number of suspended members, which the host reads and clears; the
# next member to be taken; and then each thread's phase.
PHASES = ir.buffer("launch.phases", ir.I32, writable=True)
ANY_SUSPENDED, ANY_CUT, HOW_MANY_SUSPENDED, NEXT, FLAGS = 0, 1, 2, 3, 8
IDLE, SUSPENDED, DONE, CUT = range(4)

# A lane is idle for half a round after each member, and a warp pays for a start in each round. The
# length that balances them is reckoned for members of this many steps.
_USUAL_STEPS, _SHORTEST_ROUND, _LONGEST_ROUND = 64, 4, 16
# As the `trips` of a loop, this tells the printer that it is the one over the steps.
STEPS = -1
# An array that is only ever indexed by constants can live in registers.
_LONGEST_UNROLLED = 32


def state_slots(kernel: ir.Kernel) -> Counter[ir.Type]:
    """How many items of each type a suspended thread stores, its member's number among them."""
    slots = Counter([ir.I32] if kernel.running is not None else [])
    for node in kernel.state if kernel.running is not None else ():
        slots[node.type] += node.size if isinstance(node, ir.Memory) else 1
    return slots


def state_buffer(type: ir.Type) -> ir.Memory:
    """Member-minor, so that neighbouring threads touch neighbouring items."""
    return ir.buffer(f"launch.{type.value}", type, writable=True)


def loop_passes(block: ir.Block) -> int:
    """A guess at the passes of all loops in one run of the block, itself counted as one."""
    total = 1
    for node in block:
        inner = node.attr.blocks if node.op is Op.CALL else node.blocks
        if node.op in ir.LOOPS:
            total += 1 + node.attr * loop_passes(inner[0])
        else:
            total += sum(loop_passes(each) - 1 for each in inner)
    return total


def as_launch(kernel: ir.Kernel, *, detect_cuts: bool) -> ir.Kernel:
    """A kernel with no `step`, in which threads from `THREADS` on do nothing.

    One that had no `step` before has a thread for each member, and may have more than 2**31.

    Args:
        detect_cuts: Mark as `CUT` the threads whose loops the driver has ended early.
    """
    threads = COUNT if kernel.running is None else THREADS
    with ir.KernelBuilder().active() as builder, builder.start():
        launch = _Launch(kernel)
        with ir.when(ir.cast(threads, ir.I64) > ir.MEMBER):
            if kernel.running is None and (not detect_cuts or loop_passes(_whole(kernel)) == 1):
                launch.block(_whole(kernel))
            else:
                launch.unless_done(detect_cuts)
    return builder.kernel(kernel.name)


def _whole(kernel: ir.Kernel) -> ir.Block:
    return [node for block in kernel.blocks for node in block]


def _round(kernel: ir.Kernel) -> int:
    """The steps after which a thread looks whether its member has ended."""
    start, step = (
        ir.run_cost(ir.without_rare(block))
        for block in ([*kernel.setup, *kernel.start, *kernel.finish], kernel.step)
    )
    best = math.sqrt(2 * _USUAL_STEPS * start / max(step, 1))
    return min(max(round(best), _SHORTEST_ROUND), _LONGEST_ROUND)


def _count_up(counter: int) -> ir.Node:
    claim = ir.Node(Op.CLAIM, ir.I32, (PHASES, ir.const(counter, ir.I32)))
    return ir.active_builder.get().append(claim)


def _detect_cut() -> None:
    """Once a driver has ended one loop early, it gives all later loops a single pass."""

    def scrambled(x: Any) -> Any:  # No compiler finds a closed form for the loop.
        return x * x + 3

    expected = 1
    for _ in range(CANARY_PASSES):
        expected = scrambled(expected)
    canary = ir.variable(1, ir.I32)
    with ir.loop(0, CANARY):
        canary.set(scrambled(canary.get()))
    with ir.when(ir.unequal(canary.get(), expected)):
        PHASES[ir.MEMBER + FLAGS] = CUT
        PHASES[ANY_CUT] = 1


class _Launch(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__()
        self._kernel = kernel
        self._state: dict[ir.Node, Any] = {}
        self._member = ir.MEMBER

    def leaf(self, old: ir.Node) -> ir.Node:
        return self._member if old is ir.MEMBER else ir.MEMBER if old is THREAD else old

    def function(self, old: ir.Function) -> ir.Function:
        """One that uses the member's number gets it as a parameter."""
        caller = self._member

        def body(*params: ir.Node) -> list[ir.Node]:
            self._member = params[-1]
            return self.inline(old, params[:-1])

        if ir.MEMBER in old.leaves and old not in self._functions:
            self._functions[old] = ir.function(old.name, [*old.signature, ir.I64], body)
            self._member = caller
        return super().function(old)

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        if old.op is Op.LOCKSTEP_MIN:
            return args[0]
        if old.op is Op.CALL and ir.MEMBER in old.attr.leaves:
            args = [*args, self._member]
        if old not in self._state:
            return super().node(old, args)
        if old.op is Op.VARIABLE:
            self._state[old].set(args[0])
        return self._state[old]

    def unless_done(self, detect_cuts: bool) -> None:
        phase = PHASES[ir.MEMBER + FLAGS]
        with ir.when(ir.unequal(phase, DONE)):
            if self._kernel.running is None:
                self.block(_whole(self._kernel))
                PHASES[ir.MEMBER + FLAGS] = DONE
            else:
                self._advance(self._kernel.running, phase)
            if detect_cuts:
                _detect_cut()

    def _advance(self, old_running: ir.Node, phase: ir.Node) -> None:
        for old in self._kernel.state:
            is_array = isinstance(old, ir.Memory)
            self._state[old] = super().node(old, [] if is_array else [ir.const(0, old.type)])
        member = self._state[ir.MEMBER] = ir.variable(ir.cast(ir.MEMBER, ir.I32))
        with ir.when(ir.equal(phase, SUSPENDED)):
            self._each_item(_reload)

        running, count = self._state[old_running], ir.cast(COUNT, ir.I32)
        is_queued, budget, more = count > THREADS, ir.variable(BUDGET), ir.variable(ir.TRUE)
        with ir.repeat_while(more):
            with ir.when(~running.get() & is_queued):
                member.set(_count_up(NEXT))
            with ir.when(member.get() < count):
                self._member = ir.cast(member.get(), ir.I64)
                self._one_round(running, budget)
            has_work = running.get() | (is_queued & (member.get() < count))
            more.set(has_work & (budget.get() > 0))

        with ir.when(running.get()):
            self._each_item(_store)
            _count_up(HOW_MANY_SUSPENDED)
        has_work = running.get() | (is_queued & (member.get() < count))
        otherwise = ir.select(has_work, ir.const(IDLE, ir.I32), DONE)
        PHASES[ir.MEMBER + FLAGS] = ir.select(running.get(), SUSPENDED, otherwise)
        with ir.when(has_work):
            PHASES[ANY_SUSPENDED] = 1

    def _one_round(self, running: ir.Variable, budget: ir.Variable) -> None:
        self.block(self._kernel.setup)
        with ir.when(~running.get()):
            self.block(self._kernel.start)
        # A member that is alone on its thread has nobody to make way for.
        length = ir.select(ir.cast(COUNT, ir.I32) > THREADS, _round(self._kernel), budget.get())
        length = ir.minimum(length, budget.get())
        steps_left, go_on = ir.variable(length), ir.variable(running.get())
        with ir.repeat_while(go_on, trips=STEPS):
            self.block(self._kernel.step)
            steps_left.set(steps_left.get() - 1)
            go_on.set(running.get() & ir.unequal(steps_left.get(), 0))
        budget.set(budget.get() - ir.maximum(length - steps_left.get(), 1))
        with ir.when(~running.get()):
            self.block(self._kernel.finish)

    def _each_item(self, move: Callable[[Any, Any, ir.Node], None]) -> None:
        """Call `move(variable or array, index in it, place in its state buffer)`."""
        used: Counter[ir.Type] = Counter()
        threads = ir.cast(THREADS, ir.I64)
        for held in self._state.values():
            is_array = isinstance(held, ir.Memory)
            size, first = held.size if is_array else 1, used[held.type]
            used[held.type] += size
            if size <= _LONGEST_UNROLLED:
                for i in range(size):
                    move(held, i if is_array else None, threads * (first + i) + ir.MEMBER)
            else:
                with ir.loop(0, size) as index:
                    move(held, index, threads * ir.cast(index + first, ir.I64) + ir.MEMBER)


def _reload(held: Any, index: Any, place: ir.Node) -> None:
    value = state_buffer(held.type)[place]
    if index is None:
        held.set(value)
    else:
        held[index] = value


def _store(held: Any, index: Any, place: ir.Node) -> None:
    state_buffer(held.type)[place] = held.get() if index is None else held[index]
