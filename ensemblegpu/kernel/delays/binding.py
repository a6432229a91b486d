"""The last pass over a kernel with delays: it makes the ring local, and answers the questions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ... import ir
from ...ir import Node, Op, select
from .ring import Count, Edge, Ring
from .searching import Bracket, Searches


def bind_ring(kernel: ir.Kernel, ring: Ring) -> ir.Kernel:
    return _Binder(ring, kernel.start).kernel(kernel)


class _Binder(ir.Rewriter):
    def __init__(self, ring: Ring, start: ir.Block) -> None:
        super().__init__()
        self._ring, self._start, self._searches = ring, start, Searches(ring)
        # The arrays that the code which is being emitted can see.
        self._arrays: dict[Node, ir.Memory] = {}
        # The questions about one time's piece come in a row, and share a search.
        self._asked: tuple[Node, ir.Block, Bracket] | None = None

    def block(self, nodes: Iterable[Node]) -> None:
        if nodes is self._start:
            self._arrays = {x: ir.array(x.type, size) for x, size in self._ring.sizes.items()}
        super().block(nodes)

    def leaf(self, old: Node) -> Node:
        found: Node = self._arrays.get(self._ring.entries if old in self._ring.views else old, old)
        return found

    def function(self, old: ir.Function) -> ir.Function:
        outer, sizes = self._arrays, self._ring.sizes
        if self._recalls(old) and old not in self._functions:

            def body(*params: Any) -> list[Node]:
                self._arrays = dict(zip(sizes, params[len(old.params) :], strict=True))
                return self.inline(old, params[: len(old.params)])

            arrays = (ir.ArrayOf(x.type, size) for x, size in sizes.items())
            self._functions[old] = ir.function(old.name, [*old.signature, *arrays], body)
            self._arrays = outer
        return super().function(old)

    def _recalls(self, function: ir.Function) -> bool:
        return any(x in self._ring.questions for x in function.leaves)

    def node(self, old: Node, args: list[Any]) -> Any:
        if old.op in (Op.STORE, Op.CALL) or old.blocks:
            self._asked = None
        if old.op is Op.CALL and self._recalls(old.attr):
            args = [*args, *self._arrays.values()]
        if old.op is not Op.READ:
            return super().node(old, args)
        if args[0] not in self._ring.questions:
            return args[0][args[1]]
        question, site = self._ring.questions[args[0]]
        if question == "place":
            piece, entry = (ir.cast(x, ir.I32) for x in (args[1] >> 32, args[1]))
            return self._searches.place(self._arrays, piece, entry)
        if question == "step":
            return self._mean_length(Count.ENTRIES)
        time = ir.bitcast(args[1], self._ring.real)
        if question == "entry":
            return self._searches.entry(self._arrays, site, time)
        if question == "effort":
            return self._searches.effort(self._arrays, site, time)
        return self._about(question, site, time)

    def _mean_length(self, count: Count) -> Node:
        """That of the steps or the pieces so far."""
        ring = self._ring
        number = ir.maximum(self._arrays[ring.counts][count], 1)
        return self._arrays[ring.edges][Edge.REACH] / ir.cast(number, ring.real)

    def _about(self, question: str, site: int, time: Node) -> Node:
        """The piece that holds the time, or something of its nearer breaking point."""
        ring, block = self._ring, ir.active_builder.get().block
        if not (self._asked and self._asked[0] is time and self._asked[1] is block):
            self._asked = time, block, self._searches.piece(self._arrays, site, time)
        piece, low, high = self._asked[2]
        is_upper = high - time < time - low
        nearest, anchor = select(is_upper, piece + 1, piece), select(is_upper, high, low)
        if question == "slope":
            # Beside a point it is never so flat that adding the point's number would blur the time.
            longest = 2 * (abs(time - anchor) + self._mean_length(Count.POINTS))
            return 1 / ir.minimum(high - low, longest)
        if question.startswith("shift"):
            place = ring.slot_of(nearest) * ring.blocks + (1 + int(question.removeprefix("shift")))
            return self._arrays[ring.points][place]
        return {"piece": piece, "nearest": nearest, "anchor": anchor}[question]
