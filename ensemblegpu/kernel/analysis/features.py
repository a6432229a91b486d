"""Finds the signals in a function that can make a narrow feature of a slow change.

A pulse is narrow, but the argument of its `exp` is not. So that is what a step is judged by.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import ir
from ...ir import Node, Op
from ..vectors import Vector
from .decisions import find_corners
from .dependence import PERIODIC, Dependence, leading
from .slots import Slots, passes

# The argument of each function is scaled so that its tails fall about as exp(-|signal|). Those of
# the arctangent fall slowly, so that the error estimate feels them from far off.
_LEVELS = {
    **dict.fromkeys([Op.EXP, Op.EXPM1, Op.COSH], 1.0),
    **{Op.EXP2: math.log(2), Op.TANH: 2.0, Op.ERF: 5.0, Op.ERFC: 5.0, Op.ATAN: 1.0},
}
# From this degree, a power of a sine is a train of pulses. An exponent that is an input may be as
# high as the second, and the argument of a function with tails counts as the third.
_LEAST_DEGREE, _UNKNOWN_DEGREE, _LEVEL_DEGREE = 6, 200, 1.5
# The pulses of degree n are 1 / √n wide. A step may turn the angle by about four such widths.
_GAUGE_PER_WIDTH = 0.4
# Past this many, corners are the clamps of a large model, and watching them would not pay.
_MOST_CORNERS = 24


class Kind(enum.Enum):
    LEVEL = enum.auto()  # Of a function that is all but constant, or zero, unless this is small.
    GAUGE = enum.auto()  # Of a lookup, or the angle of a train of pulses.
    DENOMINATOR = enum.auto()
    CORNER = enum.auto()  # Where it is zero, a function leaves a steady value.


class Feature(NamedTuple):
    """A signal, which is had at `node` by `signal_at`.

    Attributes:
        passes: How often one evaluation may meet it.
        is_curved: Three samples of it do not tell its range along a step.
        needs: The tests that must come out so for it to matter.
    """

    kind: Kind
    node: Node
    operands: tuple[Node, ...]
    passes: int
    is_curved: bool
    needs: tuple[tuple[Node, bool], ...]
    scale: float = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(x.shape for x in self.operands))

    @property
    def slots(self) -> int:
        return self.passes * math.prod(self.shape)


def find_features(function: ir.Function, width: int, known: Collection[Node]) -> list[Feature]:
    """Those of a function of `(t, *x, ...)` with no calls. Steps land on the `known` switches."""
    watched = {*_LEVELS, Op.GAUGE, Op.DIV, Op.POW, Op.TAN, Op.SIN, Op.COS, Op.SELECT, *ir.EXTREMES}
    if not any(node.op in watched for node in ir.walk(function.body)):
        return []
    graph = Dependence(function, leading(function.params, 1 + width))
    periodic = graph.varying_with(x for x in graph.varying if x.op in PERIODIC)
    # Library code takes its own care of its arms, and a signal in one may jump.
    in_arms = graph.varying_with(
        x for x in graph.varying if x.continuity and x.op in (Op.SELECT, Op.GET)
    )
    found: dict[tuple[Kind, tuple[Node, ...]], list[tuple[Node, bool]]] = {}

    def add(kind: Kind, node: Node, is_curved: bool, *operands: Node) -> None:
        found.setdefault((kind, operands), []).append((node, is_curved))

    for node in (each for each in graph.nodes if each in graph.varying):
        if node.op is Op.GAUGE:
            gauge = node.args[1]
            if gauge in graph.varying and gauge not in known:
                add(Kind.GAUGE, node, gauge in periodic, gauge)
        elif node.op in _LEVELS or (node.op is Op.POW and node.args[0] not in graph.varying):
            if not (node.continuity and node.args[-1] in in_arms):
                add(Kind.LEVEL, node, node.args[-1] in graph.turning, *node.args)
        elif not node.continuity:
            for each in _denominators(graph, node):
                add(Kind.DENOMINATOR, node, each in periodic or node.op is Op.TAN, each)
    corners = [
        each
        for each in find_corners(graph)
        if each.other not in graph.varying and not (each.node.continuity or each.node in known)
        if not (each.moving in graph.scaled and ir.is_const(each.other, 0))  # `SignGuard` has it.
    ]
    for corner in corners if sum(each.node.count for each in corners) <= _MOST_CORNERS else ():
        add(Kind.CORNER, corner.node, False, corner.moving, corner.other)
    needs = _needs(function)
    trains = [
        Feature(Kind.GAUGE, x, x.args, passes(graph.loops[x]), False, needs.get(x, ()), scale)
        for x, scale in _pulse_trains(graph)
    ]
    return trains + [
        Feature(kind, node, operands, passes(graph.loops[node]), is_curved, needs.get(node, ()))
        for (kind, operands), places in found.items()
        for node, is_curved in (places if any(needs.get(x) for x, _ in places) else places[:1])
    ]


def record(function: ir.Function, features: Sequence[Feature], *operands: Node) -> list[Vector]:
    """Emit each feature's signals. One that is not met, or does not matter, is NaN."""
    nan = ir.const(math.nan, operands[0].type)
    slots = [Slots(Vector.filled(each.slots, nan), shape=each.shape) for each in features]
    at: dict[Node, list[tuple[Feature, Slots]]] = {}
    for pair in zip(features, slots, strict=True):
        at.setdefault(pair[0].node, []).append(pair)

    class Recorder(ir.Rewriter):
        def node(self, old: Node, args: list[Any]) -> Any:
            for feature, own in at.get(old, ()):
                own.set(0, _signal(feature, *map(self.value, feature.operands)))
                own.advance()
            return super().node(old, args)

    recorder, signals = Recorder(), []
    recorder.inline(function, operands)
    for feature, own in zip(features, slots, strict=True):
        matters = ir.TRUE
        for test, outcome in feature.needs:
            holds = recorder.value(test) if outcome else ~recorder.value(test)
            matters = matters & ir.any_within(ir.broadcast_to(holds, test.shape), feature.shape)
        found = [ir.select(matters, each, nan) for each in own.pieces(0)]
        signals.append(Vector.unrolled(found, nan.type))
    return signals


def _signal(feature: Feature, first: Node, second: Node | None = None) -> Node:
    if feature.kind is Kind.CORNER:
        assert second is not None
        return first - second
    if second is not None:
        return second * ir.op(Op.LOG, first)
    if feature.kind is Kind.LEVEL:
        return first * _LEVELS[feature.node.op]
    return ir.op(Op.COS, first) if feature.node.op is Op.TAN else first * feature.scale


def _pulse_trains(graph: Dependence) -> Iterator[tuple[Node, float]]:
    """The sines that are sharpened into pulses, each with the scale of its angle as a gauge."""
    waves = [x for x in graph.nodes if x.op in (Op.SIN, Op.COS) and x in graph.varying]
    degrees: dict[Node, dict[Node, float]] = {x: {x: 1} for x in waves if not x.continuity}
    highest: dict[Node, float] = {}
    for node in graph.nodes if degrees else ():
        given = [degrees[arg] for arg in node.args if arg in degrees]
        if node in degrees or not given or node not in graph.varying:
            continue
        own: dict[Node, float] = {}
        for wave, degree in (pair for each in given for pair in each.items()):
            before = own.get(wave, 0)
            own[wave] = before + degree if node.op is Op.MUL else max(before, degree)
        if node.op is Op.POW and node.args[0] in degrees:
            power = abs(node.args[1].attr) if ir.is_const(node.args[1]) else _UNKNOWN_DEGREE
            own = {wave: degree * power for wave, degree in own.items()}
        for wave, degree in own.items():
            if node.op in _LEVELS or degree >= _LEAST_DEGREE:
                degree = _LEVEL_DEGREE if node.op in _LEVELS else degree
                highest[wave] = max(degree, highest.get(wave, 0))
        if node.op not in _LEVELS:
            degrees[node] = own
    return ((wave, _GAUGE_PER_WIDTH * math.sqrt(degree)) for wave, degree in highest.items())


def _denominators(graph: Dependence, node: Node) -> Iterator[Node]:
    """The factors at whose zeros the node has a pole. For a tangent, it is the angle."""
    if node.op is Op.TAN:
        yield node.args[0]
    is_reciprocal = node.op is Op.POW and ir.is_const(node.args[1]) and node.args[1].attr < 0
    pending = [node.args[node.op is Op.DIV]] if node.op is Op.DIV or is_reciprocal else []
    seen = set()
    while pending:
        if (factor := pending.pop()) not in graph.varying or factor in seen:
            continue
        seen.add(factor)
        is_power = factor.op is Op.POW and ir.is_const(factor.args[1])
        if is_power or factor.op in (Op.NEG, Op.ABS, Op.SQRT, Op.CBRT, Op.DIV):
            pending.append(factor.args[0])
        elif factor.op is Op.MUL:
            pending += factor.args
        elif not _has_no_pole(graph, factor, node.args[0]):
            yield factor


def _has_no_pole(graph: Dependence, denominator: Node, numerator: Node) -> bool:
    """Whether it is of a kind that rate laws are full of, and that the other signals cover.

    Those are a sum of Hill's terms, 1 + exp(x), and the exp(x) - 1 of x / (exp(x) - 1).
    """
    pending, is_difference = [denominator], False
    while pending:
        node = pending.pop()
        moving = [arg for arg in node.args if arg in graph.varying]
        if node.op in (Op.ADD, Op.SUB, Op.NEG) or (node.op is Op.MUL and len(moving) == 1):
            is_difference |= node.op is Op.SUB
            pending += moving
        elif node.op not in _LEVELS and not (node.op is Op.POW and node.args[0] in graph.scaled):
            return False
    return not is_difference or (numerator in graph.varying and _is_exponential(graph, denominator))


def _is_exponential(graph: Dependence, difference: Node) -> bool:
    return [arg.op for arg in difference.args if arg in graph.varying] in ([Op.EXP], [Op.EXP2])


def _needs(function: ir.Function) -> Mapping[Node, tuple[tuple[Node, bool], ...]]:
    """For the nodes outside loops and branches, the choices that all their uses go through."""
    top = {node for node in function.body if node.op in ir.PURE or node.op in ir.STRUCTURAL}
    needs: dict[Node, tuple[tuple[Node, bool], ...]] = dict.fromkeys(function.results[:-1], ())
    for node in reversed(list(ir.walk(function.body))):
        if node in top and node not in needs:
            continue
        own = needs[node] if node in top else ()
        for place, arg in enumerate(node.args):
            is_arm = node in top and node.op is Op.SELECT and place > 0
            through = (*own, (node.args[0], place == 1)) if is_arm else own
            if node.op in ir.STRUCTURAL:  # The items are no longer those that an array chose.
                through = tuple(need for need in through if not need[0].shape)
            needs[arg] = tuple(x for x in needs.get(arg, through) if x in through)
    return {node: each for node, each in needs.items() if node in top}
