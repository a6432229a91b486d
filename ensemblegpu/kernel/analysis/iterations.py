"""Finds the decisions that steer an iteration inside a model, such as a bisection.

What an iteration converges to is smooth in the state, though its decisions flip without end. They
are told from those of a search, or of `while x > tau: x -= tau`, by the floats that they feed back.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from ... import ir
from ...ir import Node, Op
from ...ir.autodiff.activity import members
from .dependence import Dependence, is_continuous

_COUNTING = frozenset({Op.ADD, Op.SUB, Op.SELECT, Op.VARIABLE, Op.GET, Op.SET})
# In unrolled code, the lengths at which a chain of decisions is taken for an iteration: one that
# refines a value, as the midpoint of two bounds does, and one that builds it digit by digit.
# Hand-written cascades are shorter, and an iteration with fewer passes has jumps worth locating.
_REFINING_CHAIN, _ANY_CHAIN = 6, 16


def iterative(graph: Dependence, decisions: Sequence[Node]) -> set[Node]:
    looped = {each for each in decisions if graph.loops[each] and _is_fed_back(graph, each)}
    return looped | _in_long_chains(graph, decisions)


def _is_fed_back(graph: Dependence, decision: Node) -> bool:
    """Whether it steers its own later operands, and those come of more than a running sum."""

    def sources(node: Node) -> list[Node]:
        # An array that a loop goes through carries nothing from pass to pass.
        is_swept = node.op is Op.STORE and not ir.is_const(node.args[1])
        return [] if is_swept else graph.sources[node]

    def floats(node: Node) -> Iterator[Node]:
        return filter(is_continuous, sources(node))

    if decision not in ir.reachable(decision.args, sources):
        return False
    upstream = ir.reachable(floats(decision), floats)
    for holder in (node for node in upstream if node.op in ir.DECLARATIONS):
        behind = ir.reachable([holder], floats)
        cycle = behind & graph.varying_with([holder])
        if any(node.op in ir.OPERATIONS and node.op not in _COUNTING for node in cycle):
            return True
    return False


def _in_long_chains(graph: Dependence, decisions: Sequence[Node]) -> set[Node]:
    if len(decisions) < _REFINING_CHAIN:
        return set()
    number = {decision: i for i, decision in enumerate(decisions)}
    # As bits, the nearest decisions that steer a node, and those that reach it by both operands.
    steered: dict[Node, int] = {}
    refined: dict[Node, int] = {}
    links: list[tuple[int, int]] = []
    for node in graph.nodes:
        if node.op not in ir.OPERATIONS:  # A read ends a chain: that is a search.
            continue
        given, both = 0, 0
        for arg in node.args:
            both |= refined.get(arg, 0)
            if node.type.is_float and node.op is not Op.SELECT:
                both |= given & steered.get(arg, 0)
            given |= steered.get(arg, 0)
        if node in number:
            is_steady = not any(x in graph.varying and steered.get(x) for x in node.args)
            links.append((given if is_steady else 0, both))
            given, both = 1 << number[node], 0
        steered[node], refined[node] = given, both
    found = _on_paths([each[0] for each in links], _ANY_CHAIN)
    found |= _on_paths([each[1] for each in links], _REFINING_CHAIN)
    # A branch on the result stands at the chain's end too, but is no repetition of its test.
    forms = Counter(_form(decisions[i]) for i in found)
    return {decisions[i] for i in found if forms[_form(decisions[i])] > 2}


def _form(decision: Node) -> Hashable:
    return decision.op, *(x if ir.is_const(x) else x.op for x in decision.args)


def _on_paths(earlier: Sequence[int], length: int) -> set[int]:
    """The items on a path of at least this length, given the bits of those that lead to each."""
    before, after = [0] * len(earlier), [0] * len(earlier)
    leading = list(map(members, earlier))
    for i, each in enumerate(leading):
        before[i] = max((before[j] + 1 for j in each), default=0)
    for i in reversed(range(len(earlier))):
        for j in leading[i]:
            after[j] = max(after[j], after[i] + 1)
    return {i for i in range(len(earlier)) if before[i] + after[i] + 1 >= length}
