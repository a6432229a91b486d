"""Finds the piece and the entry that hold a time.

Each site has a *cursor* for either, which remembers its last bracket. As a rule the next time lies
within that or beside it. All else is left to functions, since a model is copied many times.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ... import ir
from ...ir import Node, select
from .ring import Count, Edge, Ring

# A cursor takes this many single steps before it bisects.
_MOST_STEPS = 4
# An entry that is shorter than its neighbour by this factor holds too little to be continued.
_SLIVER = 64

# What stands for each of the ring's buffers.
Arrays = Mapping[Node, ir.Memory]


class Bracket(NamedTuple):
    """The last of some times that is not after a given one: its number, itself, and the next.

    Before all that are kept, the number is one less than the oldest.
    """

    number: Node
    low: Node
    high: Node

    def misses(self, time: Node) -> Node:
        return ~((self.low <= time) & (time < self.high))


class _Times(NamedTuple):
    """Those from the number `oldest` up to `stop`, and the one that stands for any later."""

    oldest: Node
    stop: Node
    at: Callable[[Node], Node]
    beyond: ir.Operand

    def edge(self, k: Node) -> Node:
        return select(k < self.oldest, -math.inf, select(k < self.stop, self.at(k), self.beyond))

    def beside(self, bracket: Bracket, time: Node) -> Bracket:
        """The next toward the time. A bracket that is no longer kept gives none that could fit."""
        (k, low, high), is_later = bracket, time >= bracket.high
        is_kept = k >= self.oldest - 1
        new = select(is_kept, self.edge(select(is_later, k + 2, k - 1)), math.nan)
        number = select(is_kept, select(is_later, k + 1, k - 1), k)
        return Bracket(number, select(is_later, high, new), select(is_later, new, low))

    def bisected(self, time: Node) -> Bracket:
        below, above = ir.variable(self.oldest - 1), ir.variable(self.stop)
        is_wide = ir.variable(self.stop > self.oldest)
        with ir.repeat_while(is_wide):
            middle = below.get() + ((above.get() - below.get()) >> 1)
            is_passed = self.at(middle) <= time
            below.set(select(is_passed, middle, below.get()))
            above.set(select(is_passed, above.get(), middle))
            is_wide.set(above.get() - below.get() > 1)
        return Bracket(below.get(), self.edge(below.get()), self.edge(above.get()))


class _Cursor:
    def __init__(self, *places: tuple[ir.Memory, int]) -> None:
        self._places = places

    def get(self) -> Bracket:
        return Bracket(*(array[i] for array, i in self._places))

    def set(self, bracket: Bracket) -> None:
        for (array, i), value in zip(self._places, bracket, strict=True):
            array[i] = value


class Searches:
    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self._functions: dict[str, ir.Function] = {}

    def piece(self, arrays: Arrays, site: int, time: Node) -> Bracket:
        cursor = self._cursor(arrays, 2 * site + 1)
        self._seek(arrays, cursor, time, self._points)
        if self._ring.blocks > 1:
            edges = arrays[self._ring.edges]
            delay, longest = edges[Edge.FRONTIER] - time, edges[Edge.DELAY]
            edges[Edge.DELAY] = select(delay > longest, delay, longest)
        return cursor.get()

    def entry(self, arrays: Arrays, site: int, time: Node) -> Node:
        """Its number. The proposal has the one after the last."""
        times, cursor = self._starts(arrays), self._cursor(arrays, 2 * site)
        is_stored = time < times.beyond
        with ir.when(is_stored & (bracket := cursor.get()).misses(time)):
            cursor.set(times.beside(bracket, time))
            self._seek(arrays, cursor, time, self._starts)
        return select(is_stored, cursor.get().number, times.stop)

    def effort(self, arrays: Arrays, site: int, time: Node) -> Node:
        """That up to the time."""
        ring, times = self._ring, self._starts(arrays)
        self.entry(arrays, site, time)
        number, low, high = self._cursor(arrays, 2 * site).get()
        whole = arrays[ring.edges][Edge.EFFORT]
        before, after = (
            select(
                k < times.stop, arrays[ring.entries][ring.place_of(k) + (ring.stride - 1)], whole
            )
            for k in (ir.maximum(number, times.oldest), number + 1)
        )
        return select(
            time < times.beyond, after - (after - before) * (high - time) / (high - low), whole
        )

    def place(self, arrays: Arrays, piece: Node, entry: Node) -> Node:
        """Where the piece's entry that is nearest to this one lies, or -1 if it is not kept."""
        ring, counts, found = self._ring, arrays[self._ring.counts], ir.variable(entry)
        is_last = ir.equal(piece, counts[Count.POINTS] - 1)
        with ir.when(~is_last | (entry < counts[Count.LAST_FIRST])):
            found.set(self._call("within", self._within, arrays, piece, entry)[0])
        is_proposal, lacks = (
            found.get() >= counts[Count.ENTRIES],
            found.get() < counts[Count.OLDEST],
        )
        with ir.when(is_proposal | lacks):
            counts[Count.OVERLAPS] = counts[Count.OVERLAPS] | ir.cast(is_proposal, ir.I32)
            counts[Count.LACKS] = counts[Count.LACKS] | ir.cast(lacks, ir.I32)
        place = select(is_proposal, ring.place_of_proposal, ring.place_of(found.get()))
        return select(lacks, -1, place)

    def _within(self, arrays: Arrays, piece: Node, entry: Node) -> list[Node]:
        ring = self._ring
        entries, marks, counts = (arrays[x] for x in (ring.entries, ring.marks, ring.counts))
        count, last = counts[Count.ENTRIES], counts[Count.POINTS] - 1
        first = marks[2 * ring.slot_of(piece)]
        stop = select(piece < last, marks[2 * ring.slot_of(piece + 1)], count + 1)
        edge = ir.clamp(entry, first, stop - 1)
        found = ir.variable(edge)
        inner = ir.clamp(select(entry < edge, edge + 1, edge - 1), first, stop - 1)
        are_kept = ir.minimum(edge, inner) >= counts[Count.OLDEST]
        with ir.when(ir.unequal(edge, entry) & are_kept & (ir.maximum(edge, inner) < count)):
            own, other = (entries[ring.place_of(k) + 1] for k in (edge, inner))
            found.set(select(own > _SLIVER * other, inner, edge))
        return [select(piece > last - ring.room, found.get(), -1)]

    def _starts(self, arrays: Arrays) -> _Times:
        ring, counts = self._ring, arrays[self._ring.counts]
        return _Times(
            counts[Count.OLDEST],
            counts[Count.ENTRIES],
            lambda k: arrays[ring.entries][ring.place_of(k)],
            arrays[ring.edges][Edge.FRONTIER],
        )

    def _points(self, arrays: Arrays) -> _Times:
        ring, count = self._ring, arrays[self._ring.counts][Count.POINTS]
        return _Times(
            ir.maximum(count - ring.room, 0),
            count,
            lambda k: arrays[ring.points][ring.slot_of(k) * ring.blocks],
            math.inf,
        )

    def _cursor(self, arrays: Arrays, k: int) -> _Cursor:
        bounds = ((arrays[self._ring.edges], len(Edge) + 2 * k + i) for i in range(2))
        return _Cursor((arrays[self._ring.counts], len(Count) + k), *bounds)

    def _seek(
        self, arrays: Arrays, cursor: _Cursor, time: Node, kind: Callable[[Arrays], _Times]
    ) -> None:
        def seek(arrays: Arrays, time: Node, *first: Node) -> list[Node]:
            times, held = kind(arrays), list(map(ir.variable, first))

            def move(to: Bracket) -> Node:
                for variable, value in zip(held, to, strict=True):
                    variable.set(value)
                return to.misses(time)

            steps, more, misses = ir.variable(0, ir.I32), ir.variable(ir.TRUE), ir.variable(ir.TRUE)
            with ir.repeat_while(more, trips=1):
                misses.set(move(times.beside(Bracket(*(x.get() for x in held)), time)))
                steps.set(steps.get() + 1)
                more.set(misses.get() & (steps.get() < _MOST_STEPS))
            with ir.when(misses.get(), ir.Likelihood.RARE):
                move(times.bisected(time))
            return [each.get() for each in held]

        with ir.when((bracket := cursor.get()).misses(time), ir.Likelihood.RARE):
            cursor.set(Bracket(*self._call(kind.__name__, seek, arrays, time, *bracket)))

    def _call(
        self, name: str, body: Callable[..., list[Node]], arrays: Arrays, *operands: Node
    ) -> list[Node]:
        def flat(*params: Node) -> list[Node]:
            return body(dict(zip(arrays, params, strict=False)), *params[len(arrays) :])

        everything = [*arrays.values(), *operands]
        if name not in self._functions:
            signature = list(map(ir.signature_of, everything))
            self._functions[name] = ir.function(name.strip("_"), signature, flat)
        return ir.call(self._functions[name], *everything)
