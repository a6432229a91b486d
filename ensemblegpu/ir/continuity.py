"""Marks on code that branches inside and is continuous as a whole, such as a table lookup."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from contextlib import contextmanager

from .nodes import Function, Node, Origin, active_builder, walk

ROUNDINGS = frozenset({"floor", "ceil", "trunc", "rint"})


class Continuity(enum.IntEnum):
    """What the decisions in a stretch of code do to its results."""

    UNKNOWN = 0
    KINKED = 1  # No jump; the corners are few enough to be worth finding.
    SEAMLESS = 2  # No jump, and nothing worth finding.


# The mark rides on a node's origin, which every pass keeps and no printer sees.
class _Kinked(Origin):
    __slots__ = ()


class _Seamless(Origin):
    __slots__ = ()


_MARKS: tuple[type[Origin], ...] = (Origin, _Kinked, _Seamless)


@contextmanager
def marked(continuity: Continuity) -> Iterator[None]:
    """Promise that the floats which leave this block have the given continuity."""
    builder = active_builder.get()
    origin = builder.origin
    builder.origin = _MARKS[continuity](*(origin or ("", 0, "")))
    try:
        yield
    finally:
        builder.origin = origin


def continuity_of(function: Function) -> dict[Node, Continuity]:
    """Each node's mark. A decision that is shared with less continuous code loses its own."""
    nodes = list(walk(function.body))
    marks = {node: Continuity(_MARKS.index(type(node.origin or _PLAIN))) for node in nodes}
    exposed: set[Node] = set()

    def expose(node: Node, to: Continuity, anyway: bool) -> None:
        discrete = not node.type.is_float or node.op in ROUNDINGS or node.op in ("read", "fmod")
        if (anyway or discrete) and marks.get(node, to) > to:
            marks[node] = to
            exposed.add(node)

    for result in function.results:
        expose(result, Continuity.UNKNOWN, False)
    for node in reversed(nodes):
        for arg in node.args:
            expose(arg, marks[node], node in exposed and node.op not in ("eq", "ne"))
    return marks


_PLAIN = Origin("", 0, "")
