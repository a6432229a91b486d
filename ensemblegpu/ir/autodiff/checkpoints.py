"""Visits the passes of a loop last to first, in memory that grows as the log of their number."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..core import builder as build
from ..core.nodes import I32, Memory, Node
from .tape import items

# Small states get more checkpoints than bisection takes, up to this many items in all.
_SPARE_ITEMS = 128


def snapshot(memory: Any) -> Node:
    """A new variable or array that holds what this one holds now."""
    if not isinstance(memory, Memory):
        return build.variable(memory.get())
    copy = build.array(memory.type, memory.size)
    with build.loop(0, memory.size) as i:
        copy[i] = memory[i]
    return copy


@contextmanager
def passes_backward(
    count: Node, most: int, state: Sequence[Node], run_pass: Callable[[Node], None]
) -> Iterator[Node]:
    """A loop over passes `count - 1` down to 0, each with `state` as it was before that pass.

    Checkpoints form a stack. From the top one the loop runs forward to the pass that is due, and
    pushes another halfway each time, or after every pass once the stack has room for that.

    Args:
        most: An upper bound on `count`.
        state: The variables and arrays that carry over between passes, as before pass 0.
        run_pass: Emits the pass of the given number.
    """
    spare = min(most, _SPARE_ITEMS // max(sum(map(items, state)), 1))
    stack = _Stack(state, max(most.bit_length() + 1, spare), count)
    stack.push(build.as_node(0, count.type))
    with build.loop(0, count) as done:
        due = count - 1 - done
        reached = build.variable(stack.restore())
        behind = build.variable(reached.get() < due)
        with build.repeat_while(behind, trips=1):
            start = reached.get()
            gap = due - start
            stop = start + build.select(gap <= stack.room(), 1, gap - (gap >> 1))
            with build.loop(start, stop, trips=2) as number:
                run_pass(number)
            stack.push(stop)
            reached.set(stop)
            behind.set(stop < due)
        stack.pop()
        yield due


class _Stack:
    def __init__(self, state: Sequence[Any], depth: int, count: Node) -> None:
        self._depth = depth
        self._saved = [(each, build.array(each.type, depth * items(each))) for each in state]
        self._passes = build.array(count.type, depth)
        self._top = build.variable(-1, I32)

    def room(self) -> Node:
        return build.cast(self._depth - 1 - self._top.get(), self._passes.type)

    def push(self, number: Node) -> None:
        top = self._top.get() + 1
        self._top.set(top)
        self._passes[top] = number
        for memory, saved in self._saved:
            if isinstance(memory, Memory):
                with build.loop(0, memory.size) as i:
                    saved[top * memory.size + i] = memory[i]
            else:
                saved[top] = memory.get()

    def restore(self) -> Node:
        """Put the state back to the top checkpoint, and return the number of its pass."""
        top = self._top.get()
        for memory, saved in self._saved:
            if isinstance(memory, Memory):
                with build.loop(0, memory.size) as i:
                    memory[i] = saved[top * memory.size + i]
            else:
                memory.set(saved[top])
        return self._passes[top]

    def pop(self) -> None:
        self._top.set(self._top.get() - 1)
