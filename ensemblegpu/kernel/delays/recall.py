"""Puts a reading of the ring or of the history in the place of each `past(s)`.

The piece in which s lies is the whole part of a function of s that is a whole number at each
breaking point. That rounding gets a mode like any other, so a step sees one smooth piece, ends
where s leaves it, and carries the sensitivities across.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

from ... import ir
from ...ir import Node, Op
from ..analysis.dependence import Dependence
from ..analysis.slots import is_unbounded
from ..model.directions import Directions
from ..model.model import Model
from ..spec import Spec
from ..vectors import Vector, VectorVariable
from .ring import Ring

# In units of a gauge. So a step passes over the effort of four at most, and no pulse of the past.
_PER_EFFORT = 1 / 3
# A time may be ahead by this many of its errors.
_AHEAD = 16


def with_recall(spec: Spec) -> tuple[Spec, Ring]:
    assert spec.history is not None
    flat = {x: ir.without_calls(x.function, but=ir.Placeholder) for x in spec.models}
    wanted = {x: found for x in flat if (found := _wanted(flat[x], spec.states))}
    kept = sorted({i for each in wanted.values() for items in each.values() for i in items})
    ring, history = Ring(spec, kept or [0]), spec.history

    @cache
    def spliced(model: Model) -> Model:
        if model not in wanted:
            return model
        function = flat[model]

        def body(*params: Node) -> list[Node]:
            splicer = _Splicer(ring, history, function, wanted[model], params[0])
            *values, failed = splicer.inline(function, params)
            return [*values, failed | splicer.failed.get()]

        return Model(ir.function(function.name, function.signature, body))

    directions = _RecalledDirections(spec.directions.cells, inner=spec.directions, ring=ring)
    return spec.with_models(spliced, directions=directions), ring


def _is_recall(node: Node) -> bool:
    return node.op is Op.CALL and isinstance(node.attr, ir.Placeholder)


def _terms(x: Node) -> list[Node]:
    """Those of a sum, without their signs."""
    found: dict[Node, bool] = {}
    pending = [x]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = node.op in (Op.ADD, Op.SUB, Op.NEG)
            pending += node.args if found[node] else ()
    return [node for node, is_sum in found.items() if not is_sum]


def _wanted(function: ir.Function, states: int) -> dict[Node, set[int]]:
    """For each time that is recalled, the states that are used. A long state comes in an array."""
    found: defaultdict[Node, set[int]] = defaultdict(set)
    for node in ir.walk(function.body):
        if node.op is Op.RESULT and _is_recall(node.args[0]):
            found[node.args[0].args[0]].add(node.attr)
        elif _is_recall(node) and len(node.args) > 2:
            found[node.args[0]].update(range(states))
    return found


class _Splicer(ir.Rewriter):
    def __init__(
        self, ring: Ring, history: Model, old: ir.Function, wanted: dict[Node, set[int]], t: Node
    ) -> None:
        super().__init__()
        self._ring, self._history, self._wanted, self._t = ring, history, wanted, t
        recalled = [x for x in ir.walk(old.body) if x.args and _is_recall(x.args[0])]
        self._graph = Dependence(old, [*old.params[1:], *recalled])
        self._known: dict[Node, tuple[Vector, Node]] = {}
        self._arms: defaultdict[Node, set[Node]] = defaultdict(set)
        for call in filter(_is_recall, self._graph.nodes):
            self._arms[call.args[0]].add(call.args[1])
        self.failed = ir.variable(ir.FALSE)

    def block(self, nodes: Iterable[Node]) -> None:
        outer = dict(self._known)
        super().block(nodes)
        self._known = outer

    def node(self, old: Node, args: list[Any]) -> Any:
        if not _is_recall(old):
            return super().node(old, args)
        time, (s, is_asked, *out) = old.args[0], args
        items = sorted(self._wanted[time])
        if time not in self._known:
            size = len(self._ring.kept) if out else len(items)
            held = VectorVariable(Vector.filled(size, ir.const(0, s.type)))
            fails = ir.variable(ir.FALSE)
            # A time that several arms ask for is recalled once, and fails only those.
            with ir.when(is_asked if len(self._arms[time]) == 1 else ir.TRUE):
                has_mode = not is_unbounded(self._graph.loops[old])
                is_ahead = self._is_ahead(time)
                fails.set(is_ahead | self._recall(s, None if out else items, has_mode, held))
            self._known[time] = held.get(), fails.get()
        found, failed = self._known[time]
        self.failed.set(self.failed.get() | (is_asked & failed))
        return found.store(*out) if out else dict(zip(items, found, strict=True))

    def _is_ahead(self, time: Node) -> Node:
        """A vanishing delay may come out negative, by rounding and by the errors of the states."""
        # As a switch in time, this test would lie at t = delay / eps, and move absurdly fast.
        s, t = map(ir.without_derivative, (self.value(time), self._t))
        leeway = s.type.eps * abs(t)
        if terms := [abs(self.value(x)) for x in _terms(time) if x in self._graph.varying]:
            step = self._ring.ask("step", self._ring.sites, s.type, ir.bits_of(s))
            leeway = leeway + ir.argument("rtol", s.type) * sum(terms, step)
        return ~(s - t <= _AHEAD * leeway)

    def _recall(
        self, s: Node, items: Sequence[int] | None, has_mode: bool, found: VectorVariable
    ) -> Node:
        """Sets `found`, and gives whether that has failed."""
        ring, site, real, key = self._ring, self._ring.sites, s.type, ir.bits_of(s)
        ring.sites += 1
        if has_mode:
            anchor, slope = (ring.ask(each, site, real, key) for each in ("anchor", "slope"))
            nearest = ir.cast(ring.ask("nearest", site, ir.I32, key), real)
            piece = ir.cast(ir.op(Op.FLOOR, ir.op(Op.FMA, s - anchor, slope, nearest)), ir.I32)
        else:
            piece = ring.ask("piece", site, ir.I32, key)
        fails = ir.variable(ir.FALSE)
        with ir.when(piece < 0):
            values, failed = self._history(s)
            found.set(
                values if items is None else Vector.unrolled([values[i] for i in items], real)
            )
            fails.set(failed)
        with ir.otherwise():
            entry = ring.ask("entry", site, ir.I32, key)
            both = (ir.cast(piece, ir.I64) << 32) | (ir.cast(entry, ir.I64) & 0xFFFFFFFF)
            answer = ring.ask("place", site, ir.I32, both)
            fails.set(answer < 0)
            place = ir.maximum(answer, 0)
            # The guard watches only a gauge that is seen to move with the time.
            gauge = ir.op(Op.FMA, s, 0, ring.ask("effort", site, real, key) * _PER_EFFORT)
            theta = ir.op(Op.GAUGE, ring.theta(ring.timing, place, s), gauge)
            positions = items and ring.kept.searchsorted(items).tolist()
            found.set(ring.path(ring.terms, place, positions).at(theta))
        return fails.get()


@dataclass(frozen=True)
class _RecalledDirections(Directions):
    """The ring holds the tangents of its coefficients, and the shifts of its breaking points."""

    _: KW_ONLY
    inner: Directions
    ring: Ring

    def __len__(self) -> int:
        return len(self.inner)

    def seed(self, direction: int, buffer: Node, index: Node) -> Node | None:
        ring = self.ring
        if buffer is ring.terms:
            return ring.tangents[index + (direction + 1) * len(ring.kept)]
        question, site = ring.questions.get(buffer, ("", 0))
        if question == "anchor":
            return ring.ask(f"shift{direction}", site, ring.real, index)
        return self.inner.seed(direction, buffer, index)

    def size(self, direction: int, real: ir.Type) -> Node:
        return self.inner.size(direction, real)
