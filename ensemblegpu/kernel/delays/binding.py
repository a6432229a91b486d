"""The last pass over a kernel with delays: it makes the ring local, and writes out the searches."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ... import ir
from ...ir import Node, Op, select
from .ring import Count, Edge, Ring

# A cursor takes this many single steps before it bisects.
_MOST_STEPS = 4
# An entry that is shorter than its neighbour by this factor holds too little to be continued.
_SLIVER = 64


class Bracket(NamedTuple):
    """The last of some times that is not after a given one: its number, itself, and the next."""

    number: Node
    low: Node
    high: Node


def bind_ring(kernel: ir.Kernel, ring: Ring) -> ir.Kernel:
    return _Binder(ring, kernel.start).kernel(kernel)


class _Binder(ir.Rewriter):
    def __init__(self, ring: Ring, start: ir.Block) -> None:
        super().__init__()
        self._ring, self._start = ring, start
        # The arrays that the code which is being emitted can see.
        self._arrays: dict[Node, Any] = {}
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

            def body(*params: Node) -> list[Node]:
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
            return self._place(ir.cast(args[1] >> 32, ir.I32), ir.cast(args[1], ir.I32))
        time = ir.bitcast(args[1], self._ring.real)
        return self._entry(site, time) if question == "entry" else self._about(question, site, time)

    def _count(self, item: Count) -> Node:
        found: Node = self._arrays[self._ring.counts][item]
        return found

    def _entry(self, site: int, time: Node) -> Node:
        """The number of the entry that holds the time, or for the proposal, the next number."""
        ring, count = self._ring, self._count(Count.ENTRIES)
        found, frontier = ir.variable(count), self._arrays[ring.edges][Edge.FRONTIER]
        with ir.when(time < frontier):
            starts = self._arrays[ring.entries]
            kept = self._count(Count.OLDEST), count
            bracket = self._find(2 * site, time, kept, lambda k: starts[ring.place_of(k)], frontier)
            found.set(bracket.number)
        return found.get()

    def _about(self, question: str, site: int, time: Node) -> Node:
        """The piece that holds the time, or something of its nearer breaking point."""
        ring, block = self._ring, ir.active_builder.get().block
        points = self._arrays[ring.points]
        if not (self._asked and self._asked[0] is time and self._asked[1] is block):
            count = self._count(Count.POINTS)
            kept = ir.maximum(count - ring.room, 0), count
            found = self._find(
                2 * site + 1, time, kept, lambda k: points[ring.slot_of(k) * ring.blocks], math.inf
            )
            self._asked = time, block, found
        piece, low, high = self._asked[2]
        is_upper = high - time < time - low
        nearest, anchor = select(is_upper, piece + 1, piece), select(is_upper, high, low)
        if question == "slope":
            endless = 2 * (abs(time - anchor) + self._arrays[ring.edges][Edge.SCALE])
            return 1 / select(high - low < math.inf, high - low, endless)
        if question.startswith("shift"):
            shift: Node = points[ring.slot_of(nearest) * ring.blocks + (1 + int(question[5:]))]
            return shift
        return {"piece": piece, "nearest": nearest, "anchor": anchor}[question]

    def _place(self, piece: Node, entry: Node) -> Node:
        """Where the piece's entry that is nearest to this one lies, or -1 if it is not kept."""
        ring, count, last = self._ring, self._count(Count.ENTRIES), self._count(Count.POINTS) - 1
        entries, marks, counts = (self._arrays[x] for x in (ring.entries, ring.marks, ring.counts))
        found, oldest = ir.variable(entry), self._count(Count.OLDEST)
        with ir.when(ir.unequal(piece, last) | (entry < self._count(Count.LAST_FIRST))):
            first = marks[2 * ring.slot_of(piece)]
            stop = select(piece < last, marks[2 * ring.slot_of(piece + 1)], count + 1)
            edge = ir.clamp(entry, first, stop - 1)
            found.set(select(piece > last - ring.room, edge, -1))
            inner = ir.clamp(select(entry < edge, edge + 1, edge - 1), first, stop - 1)
            is_stored = (ir.maximum(edge, inner) < count) & (
                ir.minimum(found.get(), inner) >= oldest
            )
            with ir.when(ir.unequal(edge, entry) & is_stored):
                own, other = (entries[ring.place_of(k) + 1] for k in (edge, inner))
                found.set(select(own > _SLIVER * other, inner, edge))
        is_proposal, lacks = found.get() >= count, found.get() < oldest
        for item, flag in (Count.OVERLAPS, is_proposal), (Count.LACKS, lacks):
            counts[item] = counts[item] | ir.cast(flag, ir.I32)
        place = select(is_proposal, ring.place_of_proposal, ring.place_of(found.get()))
        return select(lacks, -1, place)

    def _find(
        self,
        cursor: int,
        time: Node,
        kept: tuple[Node, Node],
        time_of: Callable[[Node], Node],
        beyond: ir.Operand,
    ) -> Bracket:
        """A cursor remembers its last bracket, which as a rule is the next one's or lies beside it.

        Before the kept times, the number is one less than the oldest.
        """
        (oldest, count), ring = kept, self._ring
        places = [(self._arrays[ring.counts], len(Count) + cursor)]
        places += [(self._arrays[ring.edges], len(Edge) + 2 * cursor + i) for i in range(2)]
        number, low, high = held = [ir.variable(array[i]) for array, i in places]

        def edge(k: Node) -> Node:
            return select(k < oldest, -math.inf, select(k < count, time_of(k), beyond))

        def misses() -> Node:
            return ~((low.get() <= time) & (time < high.get()))

        with ir.when(misses()):
            steps, more = ir.variable(0, ir.I32), ir.variable(number.get() >= oldest - 1)
            with ir.repeat_while(more, trips=1):
                is_later, k = time >= high.get(), number.get()
                new, before, after = edge(select(is_later, k + 2, k - 1)), low.get(), high.get()
                number.set(select(is_later, k + 1, k - 1))
                low.set(select(is_later, after, new))
                high.set(select(is_later, new, before))
                steps.set(steps.get() + 1)
                more.set(misses() & (steps.get() < _MOST_STEPS))
            with ir.when(misses(), ir.Likelihood.RARE):
                number.set(oldest - 1)
                above, is_wide = ir.variable(count), ir.variable(count > oldest)
                with ir.repeat_while(is_wide):
                    middle = number.get() + ((above.get() - number.get()) >> 1)
                    is_passed = time_of(middle) <= time
                    number.set(select(is_passed, middle, number.get()))
                    above.set(select(is_passed, above.get(), middle))
                    is_wide.set(above.get() - number.get() > 1)
                low.set(edge(number.get()))
                high.set(edge(above.get()))
            for (array, i), variable in zip(places, held, strict=True):
                array[i] = variable.get()
        return Bracket(*(each.get() for each in held))
