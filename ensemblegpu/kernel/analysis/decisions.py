"""Finds the decisions on the state and the time that need a mode."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ... import ir
from ...ir import Node, Op
from ...ir.core.continuity import ROUNDINGS, Continuity, continuity_of
from .dependence import Dependence
from .iterations import iterative
from .slots import is_unbounded, passes
from .surfaces import guards_removable_singularity, is_continuous_at

# Corners in more operands than this are taken for the contacts or limiters of a large model.
# Finding each would take far more steps than the error control does. The first bound is for any
# that a branch makes, and the second for those that open windows.
_MOST_BRANCHING, _MOST_OPERANDS = 8, 64
# More corners than this would take minutes to compile.
_MOST_CORNERS = 512
# So many corners in one operand can make a hat, which is flat on both sides.
_CORNERS_OF_A_HAT = 3


class Decision(NamedTuple):
    """A comparison, rounding, remainder, sign or angle, or a corner.

    Attributes:
        slots: How often one evaluation may take it, counting each item of an array.
        wraps: It is a comparison that may be made more often, and then the last ones are held.
        is_timed: It depends on no state.
        can_jump: It is no corner.
        is_rounding: It takes a whole part or a remainder.
        is_staircase: It is a rounding that steers no other decision and no index.
        is_piece: It rounds what a search has found: the piece of the past in which a time lies.
        upstream: What varies and leads to any of the function's decisions.
    """

    node: Node
    slots: int
    wraps: bool
    is_timed: bool
    can_jump: bool
    is_rounding: bool
    is_staircase: bool
    is_piece: bool
    upstream: Collection[Node]


def find_decisions(
    function: ir.Function, known: Collection[Node] = (), *, states_move: bool = True
) -> list[Decision]:
    """Those of a model's function that has no calls, in order, but for the `known` ones.

    They are those at which it may jump, and the corners that may open a window for a step to miss.
    """
    if not any(jumping_operands(x) or x.op in _CORNERS for x in ir.walk(function.body)):
        return []
    graph = Dependence(function, function.params if states_move else function.params[:1])
    marks = continuity_of(function)

    def is_open(node: Node) -> bool:
        return marks[node] is Continuity.UNKNOWN and node not in known

    deciding = [x for x in deciding_nodes(graph) if is_open(x)]
    if passed_over := iterative(graph, deciding):
        # What a bisection finds moves with the state too, if only by its decisions.
        moving = graph.varying | {
            x for x in ir.reachable(passed_over, graph.users.get) if x.type.is_float
        }
        deciding = [
            x for x in graph.nodes if not moving.isdisjoint(jumping_operands(x)) and is_open(x)
        ]
        passed_over |= iterative(graph, deciding)
    passed_over.update(x for x in deciding if guards_removable_singularity(graph, x))
    needed = ir.reachable(
        function.results[:-1], lambda x: x.args[1:] if is_corner(x) else graph.sources[x]
    )
    jumps = {x for x in deciding if x in needed} - passed_over
    jumps -= _seamless(graph, [x for x in deciding if x in jumps])
    in_iterations = {loop for x in passed_over for loop in graph.loops[x]}
    corners = [
        each
        for each in find_corners(graph)
        if is_open(each.node) and each.node not in passed_over
        if in_iterations.isdisjoint(graph.loops[each.node])
    ]
    chosen = jumps | _windows(graph, corners)

    of_state = ir.reachable(function.params[1:], graph.users.get)
    indices = [x.args[1] for x in graph.nodes if x.op in (Op.READ, Op.LOAD, Op.STORE, Op.GATHER)]
    tested = [arg for x in graph.nodes if x.type is ir.BOOL for arg in x.args]
    steering = ir.reachable([*indices, *tested], graph.sources.get)
    upstream = graph.varying & ir.reachable([y for x in chosen for y in x.args], graph.sources.get)
    return [
        Decision(
            x,
            passes(graph.loops[x]) * x.count,
            x.op in ir.ORDERINGS and is_unbounded(graph.loops[x]),
            x not in of_state,
            x in jumps,
            x.op in ROUNDINGS or x.op in (Op.CAST, Op.FMOD),
            x.op in ROUNDINGS and x not in steering,
            _is_piece(x),
            upstream,
        )
        for x in graph.nodes
        if x in chosen
    ]


def _is_piece(node: Node) -> bool:
    if node.op is not Op.FLOOR or node.args[0].op is not Op.FMA:
        return False
    buffers = (x.args[0] for x in node.args[0].args if x.op is Op.READ)
    return any(isinstance(x, ir.Memory) and x.is_volatile for x in buffers)


class Corner(NamedTuple):
    """The node that decides at a corner, and the two values that meet there."""

    node: Node
    moving: Node
    other: Node


_CORNERS = ir.EXTREMES | {Op.ABS}


def find_corners(graph: Dependence) -> Iterator[Corner]:
    for node in graph.nodes:
        if node not in graph.varying:
            continue
        if node.op is Op.ABS:
            yield Corner(node, node.args[0], node)
        elif node.op in ir.EXTREMES or is_corner(node):
            other, moving = sorted(node.args[-2:], key=graph.varying.__contains__)
            tests = [node] if node.op in ir.EXTREMES else tests_in(node.args[0])
            yield from (Corner(x, moving, other) for x in tests if x.op not in ir.EQUALITIES)


def _windows(graph: Dependence, corners: Sequence[Corner]) -> set[Node]:
    """The corners beyond which a function can leave a steady value, and soon come back to it."""
    in_operand = Counter(graph.reads[each.moving] for each in corners)

    def is_window(corner: Corner) -> bool:
        if corner.other not in graph.varying and corner.moving in graph.turning:
            return True
        reads = graph.reads[corner.moving]
        return reads > 0 and reads.bit_count() == 1 and in_operand[reads] >= _CORNERS_OF_A_HAT

    found = [each for each in corners if is_window(each)]
    # Each pass of a loop may read other states.
    operands = graph.breadth(each.moving for each in found)
    rounds = [passes(graph.loops[each.node]) for each in found]
    slots = sum(n * each.node.count for n, each in zip(rounds, found, strict=True))
    if operands * max(rounds, default=0) > _MOST_OPERANDS or slots > _MOST_CORNERS:
        return set()
    # A step that is cut where a window closes was judged by its whole length, on which a corner
    # within the window counts for little.
    within = ir.reachable([each.moving for each in found], graph.sources.get)
    return {each.node for each in found} | {each.node for each in corners if each.node in within}


def _seamless(graph: Dependence, decisions: Sequence[Node]) -> set[Node]:
    """Those that make no jump, and are not worth a mode as corners."""
    angles = {x for x in decisions if x.op is Op.ATAN2 and is_continuous_at(graph, x)}
    if graph.breadth(decisions) <= _MOST_BRANCHING:
        return angles
    corners = {x for x in decisions if is_continuous_at(graph, x)}
    return corners if graph.breadth(corners) > _MOST_BRANCHING else angles


def deciding_nodes(graph: Dependence) -> list[Node]:
    return [x for x in graph.nodes if not graph.varying.isdisjoint(jumping_operands(x))]


def jumping_operands(node: Node) -> Sequence[Node]:
    """Those at some values of which it jumps."""
    if node.op in ROUNDINGS or node.op in ir.ORDERINGS or node.op is Op.FMOD:
        return node.args
    if node.op is Op.CAST and node.type.is_integer:
        return node.args
    return {Op.COPYSIGN: node.args[1:], Op.ATAN2: node.args[:1]}.get(node.op, ())


def tests_in(condition: Node) -> list[Node]:
    """What a condition is made of by logic, in an order that is the same in every run."""
    found: dict[Node, bool] = {}
    pending = [condition]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = node.op in (Op.NOT, Op.AND, Op.OR)
            pending += node.args if found[node] else ()
    return [node for node, is_logic in found.items() if not is_logic]


def is_corner(node: Node) -> bool:
    """Whether it selects between the two values that its condition compares, as `max` does."""
    if node.op is not Op.SELECT:
        return False
    arms, comparisons = set(node.args[1:]), ir.ORDERINGS | ir.EQUALITIES
    return all(x.op in comparisons and arms.issuperset(x.args) for x in tests_in(node.args[0]))
