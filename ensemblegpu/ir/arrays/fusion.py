"""Decides which arrays are stored, and gathers the work on arrays into as few loops as it can.

1. The nodes are visited last to first, so that all the uses of each are known at its turn. A use
   is a loop, and the position that each of its passes needs.
2. An array is computed where it is used, if that computes no item twice and no write to memory
   gets in between. Its operands then have uses in those loops.
3. Any other array is stored. That is a job, as is each write to memory, and each sum.
4. A job joins a later loop of its own shape if that runs before its first use. So arrays that
   share their operands share a loop too.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..core.leaves import table_of
from ..core.nodes import Block, Memory, Node
from ..core.ops import STRUCTURAL, Op
from ..core.structure import reduced_axes
from ..core.tables import Shape, Table

# An array is computed in at most so many places, and this many times over in all.
_MOST_COPIES, _MOST_REPEATS = 4, 1.25
# More jobs than these in one loop would need more registers or streams than a processor has.
_MOST_JOBS, _MOST_SUMS = 32, 4


class Job(NamedTuple):
    """A node, or one part of a scatter, as the work of a loop.

    Attributes:
        target: Where each pass puts its result. None if a store computes that.
        operands: Each with the position that each pass needs of it.
    """

    node: Node
    target: Table | None
    operands: tuple[tuple[Node, Table], ...]


@dataclass(eq=False)
class Loop:
    """A nest of loops, which runs in a block just before the node that has the number `point`.

    Attributes:
        sums: How many of the last axes its jobs reduce.
    """

    shape: Shape
    sums: int
    block: Block
    point: int
    jobs: list[Job] = field(default_factory=list)


# With None for a position that is only known at run time.
Use = tuple[Loop, "Table | None"]


class _Touch(NamedTuple):
    loop: Loop
    positions: Table | None
    writes: bool


class Plan:
    """The plan for a function's body, or a kernel's `setup` and the sections `within` its scope.

    Attributes:
        loops: Those to run before each node.
        homes: For each array that is stored, the loop that computes it, if only one does.
        last_use: For each of those, the number of the last node that needs it.
        points: The number of each node.
    """

    def __init__(self, body: Block, within: Sequence[Block] = ()) -> None:
        self.loops: defaultdict[Node, list[Loop]] = defaultdict(list)
        self.homes: dict[Node, Loop | None] = {}
        self.last_use: dict[Node, int] = {}
        self.points: dict[Node, int] = {}
        self._blocks: dict[Node, Block] = {}
        # By the `id` of a block: the block around it, and the numbers that its statement spans.
        self._outer: dict[int, tuple[Block, int, int]] = {}
        self._open: defaultdict[tuple[int, Shape, int], list[Loop]] = defaultdict(list)
        self._uses: defaultdict[Node, dict[Use, None]] = defaultdict(dict)
        self._touches: defaultdict[Node, list[_Touch]] = defaultdict(list)
        self._number(body)
        first = len(self.points)
        for section in within:
            self._number(section)
        self._outer.update((id(each), (body, first, len(self.points))) for each in within)
        for node in reversed(self.points):
            self._visit(node)

    def _number(self, block: Block) -> None:
        for node in block:
            first = self.points[node] = len(self.points)
            self._blocks[node] = block
            for inner in node.blocks:
                self._number(inner)
            self._outer.update((id(x), (block, first, len(self.points) - 1)) for x in node.blocks)

    def _span(self, loop: Loop, block: Block) -> tuple[int, int]:
        """Between which nodes of a block the loop runs."""
        own, first, last = loop.block, loop.point, loop.point
        while own is not block:
            if id(own) not in self._outer:
                return loop.point, loop.point
            own, first, last = self._outer[id(own)]
        return first, last

    def _visit(self, node: Node) -> None:
        if node.op is Op.STORE and node.shape:
            self._store(node)
        elif node.op in (Op.SCATTER, Op.REDUCE, Op.CONTRACT):
            if node in self._uses or not node.shape:
                self._combine(node)
        elif node.shape:
            if uses := list(self._uses.get(node, ())):
                self._array(node, uses)
        elif node.op is Op.GATHER:
            self._use(node.args[0], self._here(node), table_of(node.args[1]))
        elif node.op in (Op.LOAD, Op.STORE):
            touch = _Touch(self._here(node), table_of(node.args[1]), node.op is Op.STORE)
            self._touches[node.args[0]].append(touch)
        elif node.op is Op.CALL:
            for each in (*node.args, *node.attr.leaves):
                if isinstance(each, Memory) and each.writable:
                    self._touches[each].append(_Touch(self._here(node), None, True))

    def _here(self, node: Node) -> Loop:
        return Loop((), 0, self._blocks[node], self.points[node])

    def _use(self, node: Node, loop: Loop, positions: Table | None) -> None:
        if node.shape and node.op is not Op.TABLE:
            self._uses[node][loop, positions] = None

    def _array(self, node: Node, uses: list[Use]) -> None:
        is_overwritten = node.op is Op.LOAD and any(self._is_overwritten(node, *x) for x in uses)
        if not is_overwritten and (is_view(node) or self._is_used_once(node, uses)):
            for use in uses:
                self._compute(node, *use)
            return
        space, axes = _space(node.shape)
        own = Table.range(node.shape).with_axes(axes)
        deadline = self._keep(node)
        sharing = [use for use in uses if self._span(use[0], self._blocks[node])[0] == deadline]
        loop = sharing[0][0]
        is_shared = sharing == [(loop, own)] and loop.block is self._blocks[node] and loop.jobs
        if not is_shared or loop.sums or node.op is Op.LOAD:
            loop = self._loop(node, space, 0, 0 if node.op is Op.LOAD else deadline)
        self.homes[node] = loop
        loop.jobs.append(Job(node, own, ((node, own),)))
        self._compute(node, loop, own)

    def _is_used_once(self, node: Node, uses: list[Use]) -> bool:
        return (
            len(uses) <= _MOST_COPIES
            and all(at is not None and loop.block is self._blocks[node] for loop, at in uses)
            and sum(math.prod(loop.shape) for loop, _ in uses) <= _MOST_REPEATS * node.count
        )

    def _is_overwritten(self, load: Node, loop: Loop, positions: Table | None) -> bool:
        """Whether what a load reads may have changed by the time that the loop needs it."""
        last, index = self._span(loop, self._blocks[load])[1], _composed(load.args[1], positions)
        for other in self._touches[load.args[0]]:
            if other.writes and other.loop.point <= last and _may_meet(index, other.positions):
                # Within a pass, all is read before anything is written.
                is_in_place = other.loop is loop and index is not None and index == other.positions
                if not (is_in_place and loop.block is self._blocks[load]):
                    return True
        return False

    def _compute(self, node: Node, loop: Loop, positions: Table | None) -> None:
        """Have the loop compute these items of an array, from its operands."""
        if node.op is Op.LOAD:
            touch = _Touch(loop, _composed(node.args[1], positions), False)
            self._touches[node.args[0]].append(touch)
        if node.op is Op.GATHER:
            self._use(node.args[0], loop, _composed(node.args[1], positions))
        for operand in node.args[node.op is Op.GATHER :]:
            if operand.shape and operand.op is not Op.TABLE:
                assert positions is not None
                self._use(operand, loop, operand_positions(operand, node, positions))

    def _keep(self, node: Node) -> int:
        """Note that an array is stored, and give the number of the first node that needs it."""
        spans = [self._span(loop, self._blocks[node]) for loop, _ in self._uses[node]]
        self.homes[node], self.last_use[node] = None, max(last for _, last in spans)
        return min(first for first, _ in spans)

    def _store(self, node: Node) -> None:
        memory, index, value = node.args
        (space, axes), block = _space(node.shape), self._blocks[node]
        known = table_of(index)
        target = None if known is None else known.broadcast_to(node.shape).with_axes(axes)
        later = (x for x in self._touches[memory] if _may_meet(target, x.positions))
        deadline = min((self._span(x.loop, block)[0] for x in later), default=len(self.points))
        loop = self._loop(node, space, 0, deadline)
        self._touches[memory].append(_Touch(loop, target, True))
        self._add(loop, node, target, [value] if target else [value, index], node.shape, axes)

    def _combine(self, node: Node) -> None:
        deadline = self._keep(node) if node.shape else 0
        if node.op is Op.SCATTER:
            for part, at in zip(node.args, node.attr.tables, strict=True):
                space, axes = _space(at.shape)
                loop = self._loop(node, space, 0, deadline)
                self._add(loop, node, at.with_axes(axes), [part], at.shape, axes)
            return
        full = np.broadcast_shapes(*(x.shape for x in node.args))
        summed = reduced_axes(full, node.shape)
        axes = [*(k for k in _space(full)[1] if k not in summed), *summed]
        loop = self._loop(node, tuple(full[k] for k in axes), len(summed), deadline)
        target = Table.range(node.shape).broadcast_to(full).with_axes(axes)
        self._add(loop, node, target, node.args, full, axes)

    def _add(
        self,
        loop: Loop,
        node: Node,
        target: Table | None,
        operands: Sequence[Node],
        shape: Shape,
        axes: Sequence[int],
    ) -> None:
        found = [(x, Table.range(x.shape).broadcast_to(shape).with_axes(axes)) for x in operands]
        loop.jobs.append(Job(node, target, tuple(found)))
        for operand, positions in found:
            self._use(operand, loop, positions)

    def _loop(self, node: Node, shape: Shape, sums: int, deadline: int) -> Loop:
        """One for a node's job: the nearest of this shape if it runs in time, or else a new one."""
        block, point = self._blocks[node], self.points[node]
        others = self._open[id(block), shape, sums]
        has_room = others and len(others[-1].jobs) < (_MOST_SUMS if sums else _MOST_JOBS)
        if has_room and (others[-1].point < deadline or others[-1].point == point):
            return others[-1]
        others.append(Loop(shape, sums, block, point))
        self.loops[node].append(others[-1])
        return others[-1]


def is_view(node: Node) -> bool:
    """Whether an item of it is only an item of another array, at a known position."""
    return node.op in (Op.GATHER, Op.READ, Op.LOAD) and node.args[1].op is Op.TABLE


def is_scheduled(node: Node) -> bool:
    """Whether loops do a node's work, which is otherwise copied as it stands."""
    return bool(node.shape) or (node.op in STRUCTURAL and node.op is not Op.GATHER)


def operand_positions(operand: Node, node: Node, positions: Table) -> Table:
    """The items of an operand that are broadcast to these items of a node."""
    if operand.shape == node.shape:
        return positions
    return Table.range(operand.shape).broadcast_to(node.shape).take(positions)


def _composed(index: Node, positions: Table | None) -> Table | None:
    return index.attr.take(positions) if positions and index.op is Op.TABLE else None


def _may_meet(a: Table | None, b: Table | None) -> bool:
    if a is None or b is None:
        return True
    if a.bounds[1] < b.bounds[0] or b.bounds[1] < a.bounds[0]:
        return False
    if a.strides is None or b.strides is None:
        return True
    # As the real and the imaginary parts of an array do not.
    return (a.offset - b.offset) % (math.gcd(*a.strides, *b.strides) or 1) == 0


def _space(shape: Shape) -> tuple[Shape, list[int]]:
    """The lengths and the numbers of the axes that need a loop."""
    axes = [k for k, n in enumerate(shape) if n > 1]
    return tuple(shape[k] for k in axes), axes
