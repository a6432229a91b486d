"""Finds out whether a model jumps where a branch on the state flips.

Such a jump is a hidden event, and derivatives that ignore it are wrong. Many branches only make a
corner, which the code alone cannot tell, so the doubtful ones are measured where they flip.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ... import ir
from ...ir import Node, Op, op, select
from ...ir.core.continuity import ROUNDINGS, Continuity, continuity_of

# Each flip costs a bisection, so a step in which a branch chatters is not searched to its end.
_MOST_FLIPS = 8


@dataclass(frozen=True)
class Discontinuities:
    """The decisions on the state that might make a function of `(t, *y)` jump.

    Attributes:
        origins: For each decision, the line of the user's code that takes it.
        signature: `(t, *y) -> (hash,)`, which changes when any of them does.
        culprit: `(t0, *y0, t1, *y1) -> (index,)`, a decision at which the function does jump on
            the chord between the two points, or -1. It is costly: ask only if their signatures
            differ.
    """

    origins: list[ir.Origin]
    signature: ir.Function
    culprit: ir.Function


def find_discontinuities(function: ir.Function) -> Discontinuities | None:
    """None if the function is sure to be continuous in y."""
    function = ir.without_calls(function)
    doubtful = _doubtful_decisions(function)
    if not doubtful:
        return None

    def hashes_of_each(*point: Node) -> list[Node]:
        hashes = {node: ir.variable(0, ir.I32) for node in doubtful}
        _Recorder(hashes).inline(function, point)
        return [hash.get() for hash in hashes.values()]

    each = ir.function("decisions", function.signature, hashes_of_each)
    signature = ir.function(
        "signature", function.signature, lambda *at: [reduce(_mix, ir.inline(each, *at))]
    )
    size = len(function.params)
    culprit = ir.function(
        "culprit",
        function.signature * 2,
        lambda *ends: [_culprit(function, signature, each, ends[:size], ends[size:])],
    )
    origins = [node.origin or ir.Origin("<model>", 0, function.name) for node in doubtful]
    return Discontinuities(origins, signature, culprit)


def _mix(hash: Node, value: Node) -> Node:
    return hash * 1_000_003 + ir.cast(value, ir.I32)


def _doubtful_decisions(function: ir.Function) -> list[Node]:
    sources: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in ir.walk(function.body):
        sources[node] += node.args[1:] if _is_corner(node) else node.args
        if node.op in ir.WRITES:
            sources[node.args[0]].append(node)
        for inner in ir.walk(*node.blocks):
            if inner.op in ir.WRITES:
                sources[inner].append(node)
    users: defaultdict[Node, list[Node]] = defaultdict(list)
    for node, operands in sources.items():
        for operand in operands:
            users[operand].append(node)

    def slides_with(node: Node) -> Iterable[Node]:
        """What varies continuously with it; the rest changes only when a decision does."""
        return (u for u in users[node] if u.op in ir.WRITES or _passes_on(u))

    sliding = ir.reachable(function.params[1:], slides_with)
    needed = ir.reachable(function.results, sources.get)
    marks = continuity_of(function)
    return [
        node
        for node in ir.walk(function.body)
        if node in needed
        and marks[node] is Continuity.UNKNOWN
        and any(operand in sliding for operand in _decides_on(node))
    ]


def _passes_on(node: Node) -> bool:
    return node.type.is_float and node.op not in ROUNDINGS


def _decides_on(node: Node) -> Sequence[Node]:
    if node.op in ROUNDINGS or node.op in (Op.LT, Op.LE, Op.FMOD, Op.ATAN2):
        return node.args
    if node.op is Op.CAST and node.type.is_integer:
        return node.args
    return node.args[1:] if node.op is Op.COPYSIGN else ()


def _is_corner(node: Node) -> bool:
    """Whether it selects between the two values that its condition compares, as `max` does."""
    if node.op is not Op.SELECT:
        return False
    pending = [node.args[0]]
    while pending:
        test = pending.pop()
        if test.op in (Op.NOT, Op.AND, Op.OR):
            pending.extend(test.args)
        elif test.op not in (Op.LT, Op.LE, Op.EQ, Op.NE) or not set(test.args) <= set(
            node.args[1:]
        ):
            return False
    return True


class _Recorder(ir.Rewriter):
    """Copies a function, mixing the outcome of each listed decision into its hash."""

    def __init__(self, hashes: dict[Node, ir.Variable]) -> None:
        super().__init__()
        self._hashes = hashes

    def node(self, old: Node, args: list[Any]) -> Any:
        outcome = new = super().node(old, args)
        if old in self._hashes:
            if old.op is Op.FMOD:
                outcome = op(Op.RINT, (args[0] - new) / args[1])
            elif old.op is Op.COPYSIGN:
                outcome = op(Op.COPYSIGN, 1, args[1])
            elif old.op is Op.ATAN2:
                outcome = (args[1] < 0) & (new < 0)
            self._hashes[old].set(_mix(self._hashes[old].get(), outcome))
        return new


def _culprit(
    function: ir.Function,
    signature: ir.Function,
    each: ir.Function,
    start: Sequence[Node],
    end: Sequence[Node],
) -> Node:
    type = start[-1].type

    def along(fraction: Node) -> list[Node]:
        return [a + ir.cast(fraction, a.type) * (b - a) for a, b in zip(start, end, strict=True)]

    low, high, flips = ir.variable(0, type), ir.variable(1, type), ir.variable(0, ir.I32)
    (at_end,) = ir.call(signature, *end)
    searching, found = ir.variable(ir.TRUE), ir.variable(-1, ir.I32)
    with ir.repeat_while(searching, trips=1):
        (before,) = ir.call(signature, *along(low.get()))
        has_flip = ir.unequal(before, at_end)
        high.set(1)
        with ir.when(has_flip):
            with ir.loop(0, 32 if type is ir.F64 else 16):
                middle = 0.5 * (low.get() + high.get())
                is_same = ir.equal(before, ir.call(signature, *along(middle))[0])
                low.set(select(is_same, middle, low.get()))
                high.set(select(is_same, high.get(), middle))
            left, right = along(low.get()), along(high.get())
            with ir.when(_jumps(function, left, right)):
                found.set(0)
                outcomes = zip(ir.call(each, *left), ir.call(each, *right), strict=True)
                for number, (a, b) in reversed(list(enumerate(outcomes))):
                    found.set(select(ir.unequal(a, b), number, found.get()))
        low.set(high.get())
        flips.set(flips.get() + 1)
        searching.set(has_flip & (found.get() < 0) & (flips.get() < _MOST_FLIPS))
    return found.get()


def _jumps(function: ir.Function, left: list[Node], right: list[Node]) -> Node:
    """A jump across a narrow bracket hardly grows as the bracket widens; a slope's rise does."""
    reach = [64 * (b - a) for a, b in zip(left, right, strict=True)]
    far_left = [x - d for x, d in zip(left, reach, strict=True)]
    far_right = [x + d for x, d in zip(right, reach, strict=True)]
    samples = (ir.call(function, *at) for at in (far_left, left, right, far_right))
    found = ir.FALSE
    for far_a, a, b, far_b in zip(*samples, strict=True):
        gap = abs(b - a)
        noise = (1e-9 if a.type is ir.F64 else 1e-4) * (abs(a) + abs(b))
        found = found | ((gap > 0.5 * abs(far_b - far_a)) & (gap > noise))
    return found
