"""Turns a kernel into one launch of it, which takes each member a bounded number of steps further.

A member starts, or reloads its state; makes at most `BUDGET` passes of `step`; and then finishes,
or stores its state and raises a flag for the host to launch again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from .. import ir
from ..ir import Op

COUNT = ir.argument("launch.count", ir.I64)
BUDGET = ir.argument("launch.budget", ir.I32)
CANARY = ir.argument("launch.canary", ir.I32)
# A driver that has run out of loop passes still makes one, so the canary needs a few.
CANARY_PASSES = 3

# Zero at first: flags for the host, which members only ever set to 1, then each member's phase.
PHASES = ir.buffer("launch.phases", ir.I8, writable=True)
ANY_SUSPENDED, ANY_CUT, FLAGS = 0, 1, 4
FRESH, SUSPENDED, DONE, CUT = range(4)

# An array that is only ever indexed by constants can live in registers.
_LONGEST_UNROLLED = 32


def state_slots(kernel: ir.Kernel) -> Counter[ir.Type]:
    """How many items of each type a suspended member stores."""
    slots: Counter[ir.Type] = Counter()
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
    """A kernel with no `step`, in which threads from `COUNT` on do nothing.

    Args:
        detect_cuts: Mark as `CUT` the members whose loops the driver has ended early.
    """
    with ir.KernelBuilder().active() as builder, builder.start(), ir.when(ir.MEMBER < COUNT):
        if kernel.running is None and not detect_cuts:
            _Launch(kernel).run_through()
        else:
            phase = PHASES[ir.MEMBER + FLAGS]
            with ir.when(ir.unequal(phase, DONE)):
                if kernel.running is None:
                    _Launch(kernel).run_through()
                    PHASES[ir.MEMBER + FLAGS] = DONE
                else:
                    _Launch(kernel).advance(kernel.running, ir.equal(phase, FRESH))
                if detect_cuts:
                    _detect_cut()
    return builder.kernel(kernel.name)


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

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        if old.op is Op.LOCKSTEP_MIN:
            return args[0]
        if old not in self._state:
            return super().node(old, args)
        if old.op is Op.VARIABLE:
            self._state[old].set(args[0])
        return self._state[old]

    def run_through(self) -> None:
        for block in self._kernel.blocks:
            self.block(block)

    def advance(self, old_running: ir.Node, is_fresh: ir.Node) -> None:
        self.block(self._kernel.setup)
        for old in self._kernel.state:
            is_array = isinstance(old, ir.Memory)
            self._state[old] = super().node(old, [] if is_array else [ir.const(0, old.type)])
        with ir.when(is_fresh):
            self.block(self._kernel.start)
        with ir.otherwise():
            self._each_item(_reload)

        running = self._state[old_running]
        steps_left, go_on = ir.variable(BUDGET), ir.variable(running.get())
        with ir.repeat_while(go_on):
            self.block(self._kernel.step)
            steps_left.set(steps_left.get() - 1)
            go_on.set(running.get() & ir.unequal(steps_left.get(), 0))

        with ir.when(running.get()):
            self._each_item(_store)
            PHASES[ir.MEMBER + FLAGS] = SUSPENDED
            PHASES[ANY_SUSPENDED] = 1
        with ir.otherwise():
            self.block(self._kernel.finish)
            PHASES[ir.MEMBER + FLAGS] = DONE

    def _each_item(self, move: Callable[[Any, Any, ir.Node], None]) -> None:
        """Call `move(variable or array, index in it, place in its state buffer)`."""
        used: Counter[ir.Type] = Counter()
        for held in self._state.values():
            is_array = isinstance(held, ir.Memory)
            size, first = held.size if is_array else 1, used[held.type]
            used[held.type] += size
            if size <= _LONGEST_UNROLLED:
                for i in range(size):
                    move(held, i if is_array else None, COUNT * (first + i) + ir.MEMBER)
            else:
                with ir.loop(0, size) as index:
                    move(held, index, COUNT * ir.cast(index + first, ir.I64) + ir.MEMBER)


def _reload(held: Any, index: Any, place: ir.Node) -> None:
    value = state_buffer(held.type)[place]
    if index is None:
        held.set(value)
    else:
        held[index] = value


def _store(held: Any, index: Any, place: ir.Node) -> None:
    state_buffer(held.type)[place] = held.get() if index is None else held[index]
