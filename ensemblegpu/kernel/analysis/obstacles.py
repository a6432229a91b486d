"""Finds the decisions through which no derivative can be taken."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from ... import ir
from ...ir import Node, Op
from ...ir.core.continuity import Continuity, continuity_of
from .decisions import deciding_nodes, find_decisions, tests_in
from .dependence import Dependence
from .iterations import iterative
from .slots import is_unbounded
from .surfaces import is_continuous_at, with_signs
from .switches import in_closed_form


def place_of(node: Node) -> str:
    origin = node.origin
    return f"line {origin.line} of {Path(origin.file).name}" if origin else "a branch"


def find_moving_jump(function: ir.Function, buffers: Collection[str]) -> Node | None:
    """One whose time moves with the state or with those inputs, and has no closed form."""
    function = with_signs(ir.without_calls(function))
    graph = Dependence(function, function.params)
    moved = ir.reachable(_reads(function, buffers), graph.users.get)
    for each in find_decisions(function, in_closed_form(function) if function.params else ()):
        is_moving = not each.is_timed or each.node in moved
        if each.can_jump and is_moving and not is_continuous_at(graph, each.node):
            return each.node
    return None


def find_bisection(function: ir.Function, buffers: Collection[str]) -> Node | None:
    """A decision by which an iteration narrows a bracket, if no later step gives that a slope."""
    blocks = [each.body for each in (function, *ir.callees(function.body))]
    if not any(node.op in ir.ORDERINGS for node in ir.walk(*blocks)):
        return None
    function = ir.without_calls(function)
    graph = Dependence(function, [*function.params, *_reads(function, buffers)])
    marks = continuity_of(function)
    looped = iterative(graph, [x for x in deciding_nodes(graph) if marks[x] is Continuity.UNKNOWN])
    for node in graph.nodes if looped else ():
        is_branch = node.op is Op.IF and all(map(_sets_a_float, node.blocks))
        if not (is_branch or (node.op is Op.SELECT and _has_mirror(graph, node))):
            continue
        for decision in looped.intersection(tests_in(node.args[0])):
            if graph.varying_with(graph.varying & {*decision.args}).isdisjoint(function.results):
                return decision
    return None


def _reads(function: ir.Function, buffers: Collection[str]) -> list[Node]:
    return [x for x in ir.walk(function.body) if x.op is Op.READ and x.args[0].attr in buffers]


def _sets_a_float(block: ir.Block) -> bool:
    return any(x.op is Op.SET and x.args[0].type.is_float for x in block)


def _has_mirror(graph: Dependence, choice: Node) -> bool:
    """Whether the same test puts one of its arms in the other arm of another choice."""
    test, a, b = choice.args
    others = (x for x in graph.users[test] if x.op is Op.SELECT and x.type.is_float)
    return any((x.args[2] is a) != (x.args[1] is b) for x in others)


def find_untracked_recall(function: ir.Function) -> ir.Node | None:
    """A call of `past` that has no mode, since it is made an unknown number of times."""
    graph = Dependence(ir.without_calls(function, but=ir.Placeholder), ())
    return next(
        (x for x in graph.nodes if x.op is ir.Op.CALL and is_unbounded(graph.loops[x])), None
    )
