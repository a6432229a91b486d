"""What is done to arrays before their loops are planned."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..core import builder as build
from ..core.nodes import Block, Function, Kernel, Memory, Node, callees, walk
from ..core.ops import Op
from ..core.rewrite import Rewriter
from ..core.structure import broadcast_to, positions
from .fourier import transform


def prepared(kernel: Kernel) -> Kernel:
    """A copy in which transforms are calls, and no array is filled only to be copied."""
    kernel = _Expander().kernel(kernel)
    for outer in (*kernel.blocks, *(function.body for function in callees(*kernel.blocks))):
        for block in [outer, *(inner for node in walk(outer) for inner in node.blocks)]:
            _drop_copies(block)
    return kernel


class _Expander(Rewriter):
    def function(self, old: Function) -> Function:
        return super().function(old) if old.has_arrays else old

    def node(self, old: Node, args: list[Any]) -> Any:
        if old.op is not Op.FOURIER:
            return super().node(old, args)
        given, out = (build.array(old.type, old.count) for _ in range(2))
        given[positions(old.shape)] = broadcast_to(args[0], old.shape)
        build.call(transform(old.type, *old.shape[:2]), given, out)
        return out[positions(old.shape)]


def _drop_copies(block: Block) -> None:
    """Where an array's last use is to be copied to an idle one, that takes its place throughout."""
    copies = [k for k, node in enumerate(block) if _is_copy(node)]
    if not copies:
        return
    uses: defaultdict[Node, list[tuple[int, Node]]] = defaultdict(list)
    places = {node: k for k, node in enumerate(block)}
    for k, outer in enumerate(block):
        for node in walk([outer]):
            for memory in (arg for arg in node.args if isinstance(arg, Memory)):
                uses[memory].append((k, node))
    dropped = set()
    for k in copies:
        target, load = block[k].args[0], block[k].args[2]
        source = load.args[0]
        if source.op is not Op.ARRAY or source not in places or source is target:
            continue
        (first, _), (last, _) = uses[source][0], uses[source][-1]
        is_idle = not any(first <= at < k for at, _ in uses[target])
        is_whole = all(at <= places.get(load, -1) or x.op is Op.LOAD for at, x in uses[source])
        if last < k and is_idle and is_whole and places.get(target, -1) < first:
            for _, node in uses[source]:
                node.args = tuple(target if arg is source else arg for arg in node.args)
            uses[target] = sorted(uses[target] + uses.pop(source), key=lambda use: use[0])
            dropped |= {block[k], source}
    block[:] = [node for node in block if node not in dropped]


def _is_copy(node: Node) -> bool:
    if node.op is not Op.STORE or not node.shape or node.args[2].op is not Op.LOAD:
        return False
    target, index, load = node.args
    sizes = {getattr(each, "size", 0) for each in (target, load.args[0])}
    return index is load.args[1] and index.op is Op.TABLE and sizes == {index.count}
