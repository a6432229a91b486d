"""Marks on code that branches inside and is continuous as a whole, such as a table lookup."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .nodes import Continuity, Function, Node, active_builder, walk
from .ops import CONSTANTS, EQUALITIES, Op

ROUNDINGS = frozenset({Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT})


@contextmanager
def marked(continuity: Continuity) -> Iterator[None]:
    """Promise that the floats which leave this block have the given continuity."""
    builder = active_builder.get()
    outer, builder.continuity = builder.continuity, continuity
    try:
        yield
    finally:
        builder.continuity = outer


def continuity_of(function: Function) -> dict[Node, Continuity]:
    """Each node's mark. A decision that is shared with less continuous code loses its own."""
    nodes = list(walk(function.body))
    marks = {node: node.continuity or Continuity.UNKNOWN for node in nodes}
    exposed: set[Node] = set()

    def expose(node: Node, to: Continuity, anyway: bool) -> None:
        is_picked = node.op is Op.GATHER and node.args[1].op not in CONSTANTS
        discrete = not node.type.is_float or node.op in ROUNDINGS or node.op in (Op.READ, Op.FMOD)
        discrete = discrete or is_picked
        if (anyway or discrete) and marks.get(node, to) > to:
            marks[node] = to
            exposed.add(node)

    for result in function.results:
        expose(result, Continuity.UNKNOWN, False)
    for node in reversed(nodes):
        for arg in node.args:
            expose(arg, marks[node], node in exposed and node.op not in EQUALITIES)
    return marks
