"""Passes that put a GPU thread's data beside its neighbours', so that accesses coalesce."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from .. import ir
from ..ir import Op
from .resume import COUNT, THREAD, THREADS

# CUDA reserves a thread's stack for every thread that the card can hold, however few are launched,
# and AMD's cards have a low limit. So arrays of more than this many bytes in all leave the stack.
_MOST_ON_STACK = 1024
# In tiles of a warp, an item's offset is a constant, which costs no register and no instruction.
# Past this many bytes for a thread, a few members should not pay for a whole tile.
_WARP, _MOST_TILED = 32, 1 << 20


def workspace(type: ir.Type) -> ir.Memory:
    """It consists of tiles. In each come the first items of its threads, then their second."""
    return ir.buffer(f"workspace.{type.value}", type, writable=True)


def row_length(name: str) -> ir.Node:
    return ir.argument(f"{name}.row", ir.I64)


class Placed(NamedTuple):
    """A kernel with its longest arrays in the workspace.

    Attributes:
        items: How many of each type a thread has there.
        tile: The threads of a tile, or None if there is one for all.
    """

    kernel: ir.Kernel
    items: Counter[ir.Type]
    tile: int | None


def in_workspace(kernel: ir.Kernel) -> Placed:
    bodies = [function.body for function in ir.callees(*kernel.blocks)]
    arrays = [node for node in ir.walk(*kernel.blocks, *bodies) if isinstance(node, ir.Memory)]
    total = 0
    for array in sorted(arrays, key=lambda array: array.size):
        total += array.size * array.type.dtype.itemsize
        if total > _MOST_ON_STACK:
            mover = _Mover(kernel, array.size)
            return Placed(mover.kernel(kernel), mover.items, mover.tile)
    return Placed(kernel, Counter(), None)


def with_member_minor_rows(kernel: ir.Kernel) -> ir.Kernel:
    """In each of its `rows`, item k of a member goes to `k * COUNT + MEMBER`."""
    return _Transposer(kernel.rows).kernel(kernel) if kernel.rows else kernel


class _Mover(ir.Rewriter):
    """An array becomes its offset among a thread's items. That goes by size, so callers agree."""

    def __init__(self, kernel: ir.Kernel, shortest: int) -> None:
        super().__init__()
        self._shortest = shortest
        self._offsets: dict[ir.Node, int] = {}
        self._bases: defaultdict[ir.Function, Counter[ir.Type]] = defaultdict(Counter)
        self.items: Counter[ir.Type] = Counter()
        lasting = self._place([*kernel.setup, *kernel.start], Counter())
        for section in (kernel.step, kernel.finish):
            self._place(section, lasting)
        for function in reversed(ir.callees(*kernel.blocks)):
            self._place(function.body, self._bases[function])
        if max(self.items.values()) >= 2**31:
            raise MemoryError(
                "each member would need more than 2**31 numbers to work in. Use fewer states or "
                "sensitivities, or an explicit method, which keeps no matrix"
            )
        size = sum(count * type.dtype.itemsize for type, count in self.items.items())
        self.tile = _WARP if size <= _MOST_TILED else None

    def _place(self, block: ir.Block, taken: Counter[ir.Type]) -> Counter[ir.Type]:
        taken = taken.copy()
        for node in block:
            if self._is_moved(node):
                assert isinstance(node, ir.Memory)
                self._offsets[node] = taken[node.type]
                taken[node.type] += node.size
                self.items |= taken
            elif node.op is Op.CALL:
                self._bases[node.attr] |= taken
            for inner in node.blocks:
                self._place(inner, taken)
        return taken

    def _is_moved(self, node: ir.Node) -> bool:
        is_local = isinstance(node, ir.Memory) and node.op in (Op.ARRAY, Op.PARAM)
        return is_local and getattr(node, "size", 0) >= self._shortest

    def function(self, old: ir.Function) -> ir.Function:
        def body(*params: ir.Node) -> list[ir.Node]:
            self.new.update(zip(old.params, params, strict=True))
            self.block(old.body)
            return list(map(self.value, old.results))

        if old not in self._functions:
            signature = [ir.I32 if self._is_moved(x) else ir.signature_of(x) for x in old.params]
            self._functions[old] = ir.function(old.name, signature, body)
        return self._functions[old]

    def _apart(self, items: ir.Node) -> ir.Node:
        return ir.cast(items, ir.I64) * (self.tile or ir.cast(THREADS, ir.I64))

    def value(self, old: ir.Node) -> Any:
        return ir.const(self._offsets[old], ir.I32) if old in self._offsets else super().value(old)

    def _address(self, type: ir.Type, offset: ir.Node, index: ir.Node) -> ir.Node:
        """No array has an address of its own, which compilers would keep in two registers."""
        lane = ir.op(Op.AND, THREAD, self.tile - 1) if self.tile else THREAD
        first = (THREAD - lane) * self.items[type] + lane if self.tile else THREAD
        if ir.is_const(index):
            return first + self._apart(offset) + self._apart(index)
        return first + self._apart(offset + ir.cast(index, ir.I32))

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        if self._is_moved(old):
            return None
        if old.op in ir.ACCESSES and self._is_moved(old.args[0]):
            type = old.args[0].type
            args[:2] = workspace(type), self._address(type, *args[:2])
        return super().node(old, args)


class _Transposer(ir.Rewriter):
    def __init__(self, names: frozenset[str]) -> None:
        super().__init__()
        self._names = names

    def _has_rows(self, node: ir.Node) -> bool:
        return node.op is Op.BUFFER and node.attr in self._names

    def function(self, old: ir.Function) -> ir.Function:
        return super().function(old) if any(map(self._has_rows, old.leaves)) else old

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        if old.op in ir.ACCESSES and self._has_rows(args[0]):
            item = ir.cast(args[1], ir.I64) - ir.MEMBER * row_length(args[0].attr)
            args[1] = item * COUNT + ir.MEMBER
        return super().node(old, args)
