"""Turns arrays into loops over numbers, as `fusion` plans them."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import numpy as np

from ..core import builder as build
from ..core.leaves import const, table_of
from ..core.nodes import I32, Function, Kernel, Memory, Node, Type, active_builder, has_arrays
from ..core.operations import OPERATIONS
from ..core.ops import Op
from ..core.rewrite import Rewriter
from ..core.structure import neutral
from ..core.tables import Table
from .fusion import Job, Loop, Plan, is_scheduled, operand_positions
from .preparing import prepared

# The place of a pass along each axis of its loop: a counter, and a constant to add to it.
Place: TypeAlias = "tuple[tuple[Node | None, int], ...]"
# Positions for all the passes of a loop, or that of this pass alone.
Positions: TypeAlias = "Table | Node"

# A pass works on a block of sums at once, which share their operands and overlap in time. With
# those operands, this many fit the 16 registers of AVX2.
_MOST_SUMS = 12
# The cost of the terms of a block, in multiply-adds, past which it would only be slow to compile.
_DEAREST_BLOCK = 160
# An innermost axis that is no longer than this is unrolled.
_LONGEST_UNROLLED = 4


def lower(kernel: Kernel) -> Kernel:
    """The same kernel with no arrays. The tables that it needs at run time are its `data`."""
    if not has_arrays(*kernel.blocks):
        return kernel
    kernel, lowering = prepared(kernel), _Lowering()
    lowering.plan = Plan(kernel.setup, kernel.blocks[1:])
    kernel = lowering.kernel(kernel)
    for memory, parts in lowering.pools.values():
        memory.data = np.concatenate(parts)
    return kernel


class _Lowering(Rewriter):
    plan: Plan

    def __init__(self) -> None:
        super().__init__()
        self.pools: dict[Type, tuple[Memory, list[np.ndarray]]] = {}
        self._firsts: dict[tuple[Table, Type], int] = {}
        self._stored: dict[Node, Memory] = {}
        # For each block, its local arrays, with the number of the last node that needs each.
        self._arrays: defaultdict[int, dict[Memory, int]] = defaultdict(dict)
        self._loop: Loop | None = None
        self._items: dict[tuple[Node, Positions, Place], Node] = {}

    def function(self, old: Function) -> Function:
        if old.has_arrays and old not in self._functions:
            outer, self.plan = self.plan, Plan(old.body)
            super().function(old)
            self.plan = outer
        return self._functions.get(old, old)

    def block(self, nodes: Iterable[Node]) -> None:
        for old in nodes:
            for loop in self.plan.loops.get(old, ()):
                self._run(loop)
            if old.op is Op.GATHER and not old.shape:
                self._loop, self._items = None, {}
                index = table_of(old.args[1]) or self.value(old.args[1])
                self.new[old] = self._item(old.args[0], index, ())
            elif not is_scheduled(old):
                super().block([old])

    def _run(self, loop: Loop) -> None:
        jobs = loop.jobs[::-1]
        for node in (job.node for job in jobs if job.node in self.plan.homes):
            if node not in self._stored:
                self._allocate(node, loop)
        self._loop, self._items = loop, {}
        if loop.sums:
            self._sum(loop, jobs)
            return
        with _passes(loop.shape, _unrolling(loop.shape, self._cost(jobs))) as places:
            for place in places:
                found = [[self._item(*operand, place) for operand in job.operands] for job in jobs]
                for job, operands in zip(jobs, found, strict=True):
                    self._put(job, place, *operands)

    def _allocate(self, node: Node, loop: Loop) -> None:
        """An array that nothing needs any more is used again, as it is still in the cache."""
        arrays = self._arrays[id(loop.block)]
        free = [x for x, last in arrays.items() if last < loop.point and x.type is node.type]
        fitting = [x for x in free if x.size >= node.count]
        memory = (
            min(fitting, key=lambda x: x.size) if fitting else build.array(node.type, node.count)
        )
        arrays[memory], self._stored[node] = self.plan.last_use[node], memory
        if node.op is Op.SCATTER and not node.attr.is_partition:
            with build.loop(0, node.count) as i:
                memory[i] = 0

    def _put(self, job: Job, place: Place, value: Node, index: Node | None = None) -> None:
        node = job.node
        if not node.shape:
            self.new[node] = value
            return
        memory = self.value(node.args[0]) if node.op is Op.STORE else self._stored[node]
        if index is None:
            assert job.target is not None
            index = self._position(job.target, place)
        is_added = node.op is Op.SCATTER and node.attr.origins is None
        memory[index] = memory[index] + value if is_added else value

    def _sum(self, loop: Loop, jobs: list[Job]) -> None:
        kept, summed = loop.shape[: -loop.sums], loop.shape[-loop.sums :]
        unrolling = _unrolling(summed, cost := self._cost(jobs))
        cost *= math.prod(unrolling)
        most = min(_MOST_SUMS // len(jobs), _DEAREST_BLOCK // cost) if unrolling != summed else 1
        with _passes(kept, _blocking(kept, max(most, 1))) as places:
            totals = {
                (k, place): build.variable(neutral(job.node.attr or Op.ADD, job.node.type))
                for place in places
                for k, job in enumerate(jobs)
            }
            with _passes(summed, unrolling) as terms:
                for term, ((k, place), total) in itertools.product(terms, totals.items()):
                    first, *rest = (self._item(*each, place + term) for each in jobs[k].operands)
                    if rest:
                        total.set(build.op(Op.FMA, first, rest[0], total.get()))
                    else:
                        total.set(build.op(jobs[k].node.attr, first, total.get()))
            for (k, place), total in totals.items():
                self._put(jobs[k], place + ((None, 0),) * loop.sums, total.get())

    def _cost(self, jobs: Sequence[Job]) -> int:
        """That of a pass, in multiply-adds."""
        pending, seen, cost = [x for job in jobs for x, _ in job.operands], set(), len(jobs)
        while pending:
            node = pending.pop()
            if node.shape and node not in seen and node not in self.plan.homes:
                seen.add(node)
                pending += node.args
                cost += OPERATIONS[node.op].cost if node.op in OPERATIONS else 0
        return cost

    def _item(self, node: Node, positions: Positions, place: Place) -> Node:
        """An item of an array. Long chains of operations would be too deep for recursion."""
        if not node.shape:
            return self.value(node)
        pending = [(node, positions)]
        while pending:
            if (*pending[-1], place) in self._items:
                pending.pop()
                continue
            operands = self._operands(*pending[-1], place)
            missing = [x for x in operands if x[0].shape and (*x, place) not in self._items]
            if missing:
                pending += reversed(missing)
                continue
            given = [self._items[(*x, place)] if x[0].shape else self.value(x[0]) for x in operands]
            self._items[(*pending[-1], place)] = self._compute(*pending[-1], place, given)
        return self._items[node, positions, place]

    def _is_stored(self, node: Node) -> bool:
        return node in self._stored and not (self._loop and self.plan.homes[node] is self._loop)

    def _operands(self, node: Node, at: Positions, place: Place) -> list[tuple[Node, Positions]]:
        if node.op is Op.TABLE or self._is_stored(node):
            return []
        if node.op is Op.GATHER:
            source, index = node.args
            if index.op is Op.TABLE and isinstance(at, Table):
                return [(source, index.attr.take(at))]
            return [(source, self._item(index, at, place))]
        return [
            (x, operand_positions(x, node, at) if x.shape and isinstance(at, Table) else at)
            for x in node.args
        ]

    def _compute(self, node: Node, at: Positions, place: Place, operands: list[Any]) -> Node:
        if node.op is Op.TABLE:
            return self._entry(node.attr, at, place, node.type)
        if self._is_stored(node):
            return self._stored[node][self._position(at, place)]
        if node.op is Op.GATHER:
            return operands[0]
        if node.op is Op.LOAD:
            return operands[0][operands[1]]
        return active_builder.get().pure(node.op, node.type, tuple(operands))

    def _position(self, positions: Positions, place: Place) -> Node:
        return self._of_pass(positions, place, I32) if isinstance(positions, Table) else positions

    def _entry(self, values: Table, at: Positions, place: Place, type: Type) -> Node:
        if isinstance(at, Table):
            return self._of_pass(values.take(at), place, type)
        if values.is_range or (values.strides and len(values.strides) == 1):
            step = 1 if values.is_range or not values.strides else values.strides[0]
            return build.cast(at * step + values.offset, type)
        if math.prod(values.compact_shape) == 1:  # Only that one item would be stored.
            return const(values.compact.flat[0], type)
        return self._read(Table.of(values.values.reshape(-1)), type, at)

    def _of_pass(self, values: Table, place: Place, type: Type) -> Node:
        """This pass's entry of a table in the shape of the loop."""
        if values.strides is None:
            if all(counter is None for counter, _ in place):
                return const(values.values[tuple(k for _, k in place)], type)
            at = Table.range(values.compact_shape).broadcast_to(values.shape)
            if math.prod(values.compact_shape) == 1:
                return const(values.compact.flat[0], type)
            return self._read(values, type, self._of_pass(at, place, I32))
        # The constant comes last, where it can be part of an address.
        total, offset = const(0, I32), values.offset
        for stride, (counter, k) in zip(values.strides, place, strict=True):
            offset += stride * k
            if counter is not None:
                total = total + counter * stride
        return build.cast(total, type) + offset

    def _read(self, values: Table, type: Type, index: Node) -> Node:
        """The tables of a type share one buffer, or each would be a parameter of every call."""
        if type not in self.pools:
            self.pools[type] = Memory(Op.BUFFER, type, f"tables.{type.value}", writable=False), []
        memory, parts = self.pools[type]
        if (values, type) not in self._firsts:
            self._firsts[values, type] = sum(map(len, parts))
            parts.append(np.ascontiguousarray(values.compact, type.dtype).reshape(-1))
        return memory[index + self._firsts[values, type]]


def _unrolling(shape: Sequence[int], cost: int) -> tuple[int, ...]:
    """How many passes along each axis to emit side by side."""
    if shape and shape[-1] <= min(_LONGEST_UNROLLED, _DEAREST_BLOCK // cost):
        return (1,) * (len(shape) - 1) + (shape[-1],)
    return (1,) * len(shape)


def _blocking(shape: Sequence[int], most: int) -> tuple[int, ...]:
    """The block of at most so many sums, along the last two axes, that takes least time."""

    def time(block: tuple[int, ...]) -> float:
        passes = math.prod(-(-n // k) for n, k in zip(shape[-2:], block, strict=True))
        # Eight sums hide the latency of an addition, and each row and column is a load.
        return passes * (max(math.prod(block), 8) + 0.5 * sum(block))

    blocks = itertools.product(*(range(1, min(n, most) + 1) for n in shape[-2:]))
    return (1,) * len(shape[:-2]) + min((x for x in blocks if math.prod(x) <= most), key=time)


@contextmanager
def _passes(shape: Sequence[int], block: Sequence[int]) -> Iterator[list[Place]]:
    """Loops over blocks of passes. Where they do not fit, the last overlaps the one before."""
    with ExitStack() as loops:
        starts: list[Node | None] = []
        for n, k in zip(shape, block, strict=True):
            start = None if k == n else loops.enter_context(build.loop(0, -(-n // k))) * k
            starts.append(start if start is None or n % k == 0 else build.minimum(start, n - k))
        offsets = itertools.product(*map(range, block))
        yield [tuple(zip(starts, each, strict=True)) for each in offsets]
