"""Events that share their code: it is emitted once, in a loop over them, or plainly for one.

What differs among them is in tables, and what they remember is in arrays. Code written against
`Group` serves both cases.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import cast

import numpy as np

from ... import ir
from ..spec import EventSpec
from ..vectors import Index

# Gives values again, in a later loop over the same group.
Kept = Callable[[], Sequence[ir.Node]]


def looked_up(values: Sequence[float], type: ir.Type, index: Index) -> ir.Node:
    """One of these constants."""
    if isinstance(index, int) or len(set(values)) == 1:
        return ir.const(values[index if isinstance(index, int) else 0], type)
    return ir.gather(ir.table(np.array(values), type), index)


class Group:
    """Within a pass of `each` or `in_order`, all its methods speak of the event of that pass.

    Attributes:
        name: The number of its first event, which its buffers bear.
        place: Which of its events the code is about.
    """

    def __init__(self, numbers: Sequence[int], specs: Sequence[EventSpec]) -> None:
        self.name, self.numbers = numbers[0], numbers
        self.specs = [specs[k] for k in numbers]
        self.kind, self.size, self.is_looped = self.specs[0].kind, len(numbers), len(numbers) > 1
        self.place: Index = 0
        self._arrays: ir.Block = []

    def constant(self, values: Iterable[float], type: ir.Type) -> ir.Node:
        """The event's own, of one value for each."""
        return looked_up(list(values), type, self.place)

    def where(self, flags: Iterable[object]) -> AbstractContextManager[None]:
        """A block for the events whose flag is true."""
        flag = self.constant(map(bool, flags), ir.BOOL)
        return nullcontext() if flag is ir.TRUE else ir.when(flag)

    def array(self, type: ir.Type, size: int) -> ir.Memory:
        """One that outlives the loop, with `size` items for each event."""
        if not self.is_looped:
            return ir.array(type, size)
        with ir.active_builder.get().nested(self._arrays):
            return ir.array(type, self.size * size)

    def variable(self, first: ir.Node) -> ir.Variable:
        """As `ir.variable`. It outlives the loop, and each event has its own."""
        if not self.is_looped:
            return ir.variable(first)
        item = _Item(self, self.array(first.type, 1))
        item.set(first)
        return cast(ir.Variable, item)

    def keep(self, *values: ir.Node) -> Kept:
        if not self.is_looped:
            return lambda: values
        items = [None if ir.is_const(x) else self.variable(x) for x in values]
        return lambda: [item.get() if item else x for item, x in zip(items, values, strict=True)]

    def only_if(
        self, is_needed: ir.Node, compute: Callable[[], Sequence[ir.Node]]
    ) -> Sequence[ir.Node]:
        """Values that a loop should not compute for all its events. They are zero where skipped."""
        if not self.is_looped:
            return compute()
        with block_ahead() as declared, ir.when(is_needed):
            values, variables = compute(), {}
            for value in (x for x in values if not ir.is_const(x)):
                with ir.active_builder.get().nested(declared):
                    variable = variables[value] = ir.variable(0, value.type)
                variable.set(value)
        return [variables[x].get() if x in variables else x for x in values]

    def combined(self, op: ir.Op, neutral: ir.Node, value: Callable[[], ir.Node]) -> ir.Node:
        """An operation over a value of each event."""
        if not self.is_looped:
            return value()
        total = ir.variable(neutral)
        for _ in each([self]):
            total.set(ir.op(op, value(), total.get()))
        return total.get()

    def turn_to(self, place: ir.Node) -> None:
        """Speak of an event that is chosen as the kernel runs."""
        self._at(ir.clamp(place, 0, self.size - 1), [])

    def _at(self, place: ir.Node, arrays: ir.Block) -> Group:
        self.place, self._arrays = place if self.is_looped else 0, arrays
        return self


class _Item:
    """A group's variable."""

    def __init__(self, group: Group, array: ir.Memory) -> None:
        self._group, self._array = group, array

    def get(self) -> ir.Node:
        return self._array[self._group.place]

    def set(self, value: ir.Operand) -> None:
        self._array[self._group.place] = value


def each(groups: Iterable[Group]) -> Iterator[Group]:
    """`for group in each(groups)` emits its body for every event, group after group."""
    for group in groups:
        if group.is_looped:
            with _loop(group.size) as (place, arrays):
                yield group._at(place, arrays)
        else:
            yield group


def in_order(groups: Sequence[Group]) -> Iterator[Group]:
    """As `each`, but the events come in the order of their numbers."""
    turns = _turns(groups)
    if turns == sorted(turns):
        yield from each(groups)
        return
    with _loop(len(turns)) as (turn, arrays):
        yield from _taking_turn(groups, sorted(turns), turn, arrays)


def only_those(groups: Sequence[Group], is_due: Callable[[Group], ir.Node]) -> Iterator[Group]:
    """As `in_order`, but it may pass over the events that are not due as it begins.

    Lanes then apply different affects at once, and the adjoint has only a few passes to undo.
    """
    if not any(spec.affect for group in groups if group.is_looped for spec in group.specs):
        yield from in_order(groups)
        return
    turns = sorted(_turns(groups))
    numbers, count = {k: turn for turn, (k, _, _) in enumerate(turns)}, ir.variable(0, ir.I32)
    queue = ir.array(ir.I32, len(turns))
    for group in in_order(groups):
        with ir.when(is_due(group), ir.Likelihood.RARE):
            queue[count.get()] = group.constant((numbers[k] for k in group.numbers), ir.I32)
            count.set(count.get() + 1)
    with _loop(ir.minimum(count.get(), len(turns))) as (i, arrays):
        yield from _taking_turn(groups, turns, queue[i], arrays)


def _turns(groups: Sequence[Group]) -> list[tuple[int, int, int]]:
    """The number of each event, the name of its group, and its place in that."""
    return [(k, group.name, i) for group in groups for i, k in enumerate(group.numbers)]


def _taking_turn(
    groups: Sequence[Group], turns: Sequence[tuple[int, ...]], turn: ir.Node, arrays: ir.Block
) -> Iterator[Group]:
    _, names, places = zip(*turns, strict=True)
    name, place = (looked_up(column, ir.I32, turn) for column in (names, places))
    for group in groups:
        # An index must be in range outside its branch too.
        with ir.when(ir.equal(name, group.name)):
            yield group._at(ir.minimum(place, group.size - 1), arrays)


@contextmanager
def _loop(count: Index) -> Iterator[tuple[ir.Node, ir.Block]]:
    """A loop, and a block that goes before it. What all passes would compute alike goes there."""
    with block_ahead() as before:
        with ir.loop(0, count) as index:
            yield index, before
        varying, body = {index}, []
        for node in index.blocks[0]:
            if node.op in ir.PURE and varying.isdisjoint(node.args):
                before.append(node)
            else:
                varying.add(node)
                body.append(node)
        index.blocks[0][:] = body


@contextmanager
def block_ahead() -> Iterator[ir.Block]:
    """A block that goes ahead of the code emitted meanwhile, to declare what that comes to need."""
    block = ir.active_builder.get().block
    position = len(block)
    ahead: ir.Block = []
    yield ahead
    block[position:position] = ahead
