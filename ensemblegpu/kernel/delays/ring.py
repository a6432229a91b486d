"""The member's past: the interpolants of its last steps, and the breaking points among them.

An *entry* is one step's: its start, its reciprocal size, the coefficients of the states that some
model recalls, with their tangents, and the *effort* so far, which is the number of steps that the
error control alone would have needed. A *piece* lies between two breaking points, and within it
the solution is smooth. The history is piece -1. Both are numbered from the start, and only the
latest are kept. The step that is being attempted has an entry apart, the *proposal*.

All of it is written as buffers, so that a model need not be given it. `binding` makes them local.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence

import numpy as np

from ... import ir
from ...ir import Node
from ..spec import Spec
from ..steppers.stepper import Interpolant, stepper_class
from ..vectors import Chain, Vector, indices

# There is room for one breaking point to this many entries.
_ENTRIES_PER_POINT = 4
# A cursor that is nowhere.
_ASTRAY = -(2**30)


class Count(enum.IntEnum):
    """The items of `Ring.counts`. Those of the cursors follow."""

    ENTRIES = 0
    OLDEST = 1
    POINTS = 2
    LAST_FIRST = 3  # The first entry of the last piece.
    OVERLAPS = 4  # The proposal has been read.
    LACKS = 5  # Something has been asked for that is no longer kept.


class Edge(enum.IntEnum):
    """The items of `Ring.edges`. Those of the cursors follow."""

    FRONTIER = 0  # Where the entries end.
    START = 1
    REACH = 2  # The time from the start to the end of the step that is attempted.
    EFFORT = 3  # That up to the frontier.
    DELAY = 4  # The longest so far. Only sensitivities need it.


class Ring:
    """Attributes:
    kept: The states that are recalled.
    points, marks: For each breaking point, its time and shifts; its first entry and its order.
    views: The entries as models read them, each part by a name that tells its derivative.
    questions: What each volatile buffer of `ask` stands for, and for which site.
    """

    def __init__(self, spec: Spec, kept: Sequence[int]) -> None:
        self.real, self.kept, self._states = spec.real, np.array(kept, int), spec.states
        self.capacity, self.room = spec.ring, spec.ring // _ENTRIES_PER_POINT
        self.blocks = 1 + len(spec.directions)
        self._terms = 1 + len(spec.method.interpolant["weights"][0])
        self._centre, self._width = stepper_class(spec.method).centre, len(kept) * self.blocks
        self.stride = 3 + self._terms * self._width
        self.entries, self.points, self.edges = (
            ir.buffer(f"past_{name}", spec.real, writable=True)
            for name in ("entries", "points", "edges")
        )
        self.marks, self.counts = (
            ir.buffer(f"past_{name}", ir.I32, writable=True) for name in ("marks", "counts")
        )
        self.timing, self.terms, self.tangents = self.views = [
            ir.buffer(f"past_{name}", spec.real) for name in ("timing", "terms", "tangents")
        ]
        self.questions: dict[Node, tuple[str, int]] = {}
        self.sites = 0

    @property
    def sizes(self) -> dict[ir.Memory, int]:
        """Each place in the models that recalls, a *site*, has two cursors: see `searching`."""
        return {
            self.entries: (self.capacity + 1) * self.stride,
            self.points: self.room * self.blocks,
            self.marks: self.room * 2,
            self.counts: len(Count) + 2 * self.sites,
            self.edges: len(Edge) + 4 * self.sites,
        }

    def ask(self, question: str, site: int, type: ir.Type, key: Node) -> Node:
        """A search, which analyses of the model see as a mere read."""
        buffer = ir.buffer(f"past_{question}_{site}", type, volatile=True)
        self.questions[buffer] = question, site
        return buffer[key]

    def place_of(self, entry: Node) -> Node:
        return (entry & (self.capacity - 1)) * self.stride

    @property
    def place_of_proposal(self) -> int:
        return self.capacity * self.stride

    def slot_of(self, point: Node) -> Node:
        return point & (self.room - 1)

    def theta(self, memory: ir.Memory, place: Node | int, time: Node) -> Node:
        return (time - memory[place]) * memory[place + 1]

    def path(
        self, memory: ir.Memory, place: Node | int, items: Sequence[int] | None
    ) -> Interpolant:
        """An entry's interpolant of some of its items, or of all the kept states."""

        def term(first: Node | int) -> Vector:
            if items is not None:
                return Vector.unrolled([memory[first + i] for i in items], self.real)
            return Vector(len(self.kept), self.real, lambda i: memory[first + i])

        firsts = (place + (2 + j * self._width) for j in range(self._terms))
        return Interpolant(list(map(term, firsts)), self._centre)

    def proposed_at(self, time: Node) -> Vector:
        """The kept states and their tangents."""
        place, size = self.place_of_proposal, len(self.kept)
        theta = self.theta(self.entries, place, time)
        paths = (self.path(self.entries, place + b * size, None) for b in range(self.blocks))
        return Chain([each.at(theta) for each in paths], self.real)

    def picked(self, z: Vector) -> Vector:
        """The same of a stepper's vector."""
        blocks = [each[: self._states] for each in z.split(z.size // self.blocks)]
        is_whole = len(self.kept) == self._states
        return Chain([x if is_whole else x.taken(self.kept) for x in blocks], self.real)

    def start(self, t: Node, z: Vector, blur: Node) -> None:
        """`blur` is a time within which others are taken for t."""
        for item in Count:
            self.counts[item] = 0
        self.edges[Edge.FRONTIER] = self.edges[Edge.START] = t
        self.edges[Edge.REACH] = blur + self.real.tiny / self.real.eps
        self.edges[Edge.EFFORT] = self.edges[Edge.DELAY] = 0
        self.lose_cursors()
        self.propose(t, ir.const(1, self.real), [z])

    def propose(self, t: Node, h: Node, coefficients: Sequence[Vector]) -> None:
        """Those that are left out are zero."""
        place, zeros = self.place_of_proposal, Vector.filled(self._width, ir.const(0, self.real))
        self.entries[place], self.entries[place + 1] = t, 1 / h
        for j in range(self._terms):
            term = self.picked(coefficients[j]) if j < len(coefficients) else zeros
            term.store(self.entries, place + 2 + j * self._width)

    def commit(self, end: Node, effort: Node) -> None:
        """The proposal has been taken as far as this time."""
        count = self.counts[Count.ENTRIES]
        place = self.place_of(count)
        for i in indices(self.stride - 1):
            self.entries[place + i] = self.entries[self.place_of_proposal + i]
        self.entries[place + (self.stride - 1)] = self.edges[Edge.EFFORT]
        self.edges[Edge.EFFORT] = self.edges[Edge.EFFORT] + effort
        self.counts[Count.ENTRIES], self.edges[Edge.FRONTIER] = count + 1, end
        self.counts[Count.OLDEST] = ir.maximum(self.counts[Count.OLDEST], count + 1 - self.capacity)

    def lose_cursors(self) -> None:
        for k in indices(2 * self.sites):
            self.counts[len(Count) + k] = _ASTRAY
            self.edges[len(Edge) + 2 * k] = math.inf
            self.edges[len(Edge) + 2 * k + 1] = -math.inf
