"""Runs code for numbers on arrays, though it has branches and loops.

Every item takes every pass and both arms, under a mask, as the lanes of a CPU do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..core import builder as build
from ..core.leaves import TRUE
from ..core.nodes import Block, Memory, Node, reachable, walk
from ..core.ops import STRUCTURAL, WRITES, Op
from ..core.rewrite import Inliner
from ..core.structure import gather, reduce
from ..core.tables import Shape


def vectorise(
    block: Block, arrays: Mapping[Node, Node], results: Sequence[Node], shape: Shape
) -> list[Node]:
    """Copy a block with `arrays` in place of some of its operands, and give the results.

    Raises:
        NotANumber: It writes what varies to a local array, or has arrays of its own.
    """
    copier = _Vectoriser(block, arrays, shape)
    copier.block(block)
    return [copier.value(result) for result in results]


class _Vectoriser(Inliner):
    def __init__(self, block: Block, arrays: Mapping[Node, Node], shape: Shape) -> None:
        super().__init__()
        self.new.update(arrays)
        self._shape, self._mask = shape, TRUE
        self._varying = _varying(block, [old for old, new in arrays.items() if new.shape])
        self._own = set(walk(block))

    def value(self, old: Node) -> Any:
        return self.new.get(old, old)

    def node(self, old: Node, args: list[Any]) -> Any:
        if old not in self._varying:
            return super().node(old, args)
        match old.op:
            case Op.VARIABLE:
                return build.holder(args[0], self._shape)
            case Op.SET if old.args[0] in self._own:
                args[0].set(build.select(self._mask, args[1], args[0].get()))
            case Op.IF:
                for block, taken in zip(old.blocks, (args[0], ~args[0]), strict=True):
                    self._under(self._mask & taken, block)
            case Op.FOR:
                counter = build.holder(args[0], self._shape)
                self._repeat(old, lambda: counter.get() < args[1], counter)
            case Op.WHILE:
                self._repeat(old, args[0].get)
            case Op.CALL:
                inner = _Vectoriser(
                    old.attr.body, dict(zip(old.attr.params, args, strict=True)), self._shape
                )
                return inner.inline(old.attr, args)
            case Op.GATHER if not old.shape:
                return super().node(old, args) if not args[1].shape else gather(*args)
            case name if (
                name in STRUCTURAL or name in WRITES or old.shape or isinstance(old, Memory)
            ):
                raise build.NotANumber(f"{name} cannot be done for each item of an array")
            case _:
                return super().node(old, args)
        return None

    def _under(self, mask: Node, block: Block) -> None:
        outer, self._mask = self._mask, mask
        self.block(block)
        self._mask = outer

    def _repeat(self, loop: Node, goes_on: Any, counter: Any = None) -> None:
        more = build.variable(reduce(Op.OR, self._mask & goes_on()))
        with build.repeat_while(more, trips=loop.attr):
            mask = self._mask & goes_on()
            if counter is not None:
                # An item that has finished takes its first pass again, whose indices are in range.
                self.new[loop] = build.select(mask, counter.get(), self.value(loop.args[0]))
                counter.set(counter.get() + 1)
            self._under(mask, loop.blocks[0])
            more.set(reduce(Op.OR, self._mask & goes_on()))


def _varying(block: Block, start: Collection[Node]) -> set[Node]:
    """What may differ from item to item."""
    users: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in walk(block):
        for arg in node.args:
            users[arg].append(node)
        if node.op in WRITES:
            users[node].append(node.args[0])
        users[node] += [inner for inner in walk(*node.blocks) if inner.op in WRITES]
    return reachable(start, users.get)
