"""Finds what one call leaves behind for a later one, which would make a model no function."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import ir
from ..ir import Op
from ..ir.core.cleanup import remove_dead_code
from .values.constants import nodes_in
from .values.numbering import Numbered, numbering
from .values.paths import under
from .values.reach import attributes_of
from .values.storage import live
from .values.symbolic import Array, Choice, Maybe, number_kind
from .values.trace import current

# Reads a function in the current trace, and gives its operands and its results.
Run = Callable[[], tuple[Sequence[ir.Node], Sequence[ir.Node]]]
Marks = dict[tuple[Any, ...], np.ndarray]

_DEEPEST = 6


def after_calls(writer: Run, calls: int, reader: Run) -> tuple[bool, bool]:
    """Read `reader` after so many calls of `writer`, each of which may or may not have been made.

    Returns:
        Whether its results depend on those calls, and whether it carries what they left to new
        places, as a shift register does, where a still later call might find it.
    """
    trace, earlier = current(), set[ir.Node]()
    flags, operands = [ir.Node(Op.PARAM, ir.BOOL) for _ in range(calls)], list[Sequence[ir.Node]]()
    for was_called in flags:
        under(was_called, lambda: operands.append(writer()[0]))
        earlier.update([was_called], *operands)
        # The limits of size are for one call.
        trace.steps = trace.builder.size = 0
    before = _marks(_dependent(earlier))
    trace.failed = ir.FALSE
    own, results = reader()
    after = _marks(_dependent(earlier))
    remove_dead_code([trace.builder.block], results)
    used = {*results, *(arg for node in ir.walk(trace.builder.block) for arg in node.args)}
    spreads = any(_has_spread(before, place, marks) for place, marks in after.items())
    twins = {a: b for each in operands for a, b in zip(each, own, strict=False)}
    return not used.isdisjoint(earlier) and not _is_a_cache(flags, twins, results), spreads


class _Case(ir.Rewriter):
    """Copies the calls for one case: some nodes have given values, and some pairs are unequal.

    A number that the case decides, such as a count of calls, may be any other after more calls. So
    nothing is concluded from its value: it has a stand-in, which is the same in all cases.
    """

    def __init__(
        self,
        given: dict[ir.Node, ir.Node],
        keys: set[ir.Node],
        unequal: list[set[ir.Node]],
        stand_in: Callable[[ir.Node], ir.Node],
    ) -> None:
        super().__init__()
        self._given, self._keys, self._unequal, self._stand_in = given, keys, unequal, stand_in

    def value(self, old: ir.Node) -> Any:
        return self._given.get(old, self.new.get(old, old))

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        if old.op in ir.EQUALITIES:
            is_key = not self._keys.isdisjoint(args)
            if is_key and args[0] is args[1]:
                return ir.const(old.op is Op.EQ, ir.BOOL)
            # What the cache held before the solve is for single instants.
            if (is_key and any(map(ir.is_const, args))) or set(args) in self._unequal:
                return ir.const(old.op is Op.NE, ir.BOOL)
        if old.op is not Op.SELECT:
            args = [
                self._stand_in(x)
                if x is not own and ir.is_const(x) and x.type is not ir.BOOL
                else x
                for x, own in zip(args, old.args, strict=True)
            ]
        return super().node(old, args)


def _is_a_cache(
    flags: list[ir.Node], twins: dict[ir.Node, ir.Node], results: Sequence[ir.Node]
) -> bool:
    """Whether what is left is used only at the same operands, where it would be computed anew.

    Either all the operands that are compared are the same, or one is not. In each such case, and
    whichever calls were made, the results must be the very nodes that a first call gives.
    """
    block, compared, presets = current().builder.block, {}, []
    for test in (x for x in block if x.op in ir.EQUALITIES):
        for key, kept in (test.args, test.args[::-1]):
            held = ir.reachable([kept], lambda x: x.args[1:] if x.op is Op.SELECT else ())
            for old in (x for x in held if twins.get(x) is key):
                compared[old] = key
                presets += [{old, x} for x in held if ir.is_const(x)]
    if not 0 < len(compared) <= ir.MOST_UNROLLED:
        return False
    cases = [(compared, presets), *(({}, [*presets, {*pair}]) for pair in compared.items())]
    found, stand_in = set(), functools.cache(lambda x: ir.parameter(ir.signature_of(x)))
    with ir.Builder().active():
        calls = itertools.product((ir.FALSE, ir.TRUE), repeat=len(flags))
        for (same, unequal), made in itertools.product(cases, calls):
            given = same | dict(zip(flags, made, strict=True))
            copy = _Case(given, {*compared.values()}, unequal, stand_in)
            copy.block(block)
            found.add(tuple(map(copy.value, results)))
    return len(found) == 1


def _has_spread(before: Marks, place: tuple[Any, ...], now: np.ndarray) -> bool:
    """Items that were appended do not count: a reader of those depends on the length too."""
    if place in before:
        shared = min(len(before[place]), len(now))
        return bool((now[:shared] & ~before[place][:shared]).any())
    is_appended = any(
        type(step) is int and place[:i] in before and step >= len(before[place[:i]])
        for i, step in enumerate(place)
    )
    return bool(now.any()) and not is_appended


def _dependent(earlier: set[ir.Node]) -> set[ir.Node]:
    """The nodes that may depend on these. What is read from a variable or an array may."""
    found = set(earlier)
    for node in ir.walk(current().builder.block):
        if node.op in (Op.GET, Op.LOAD) or not found.isdisjoint(node.args):
            found.add(node)
    return found


def _marks(dependent: set[ir.Node]) -> Marks:
    """For each run of values in what has been written to, which of them are dependent."""
    marks: Marks = {}
    for key, (container, _) in current().lasting_writes.items():
        for place, items in _runs(container, (key,)):
            is_constant = isinstance(items, np.ndarray) and items.dtype != object
            if type(items) is Numbered:
                new = np.zeros(items.size, bool)
                for source, places, _ in numbering().groups(items.cells):
                    new[... if places is None else places] = not dependent.isdisjoint(source.nodes)
            elif is_constant:
                new = np.zeros(items.size, bool)
            else:
                new = np.fromiter((not dependent.isdisjoint(nodes_in(x)) for x in items), bool)
            old = marks.setdefault(place, new)
            short, long = sorted((old, new), key=len)
            long[: len(short)] |= short
            marks[place] = long
    return marks


def _runs(value: Any, place: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    value = live(value.value if type(value) is Maybe else value)
    if len(place) > _DEEPEST:
        yield place, [value]
    elif type(value) is Choice:
        for _, option in value.options:
            yield from _runs(option, place)
    elif isinstance(value, dict):
        for key, item in value.items():
            if item is not _original(place, key):
                yield from _runs(item, (*place, key))
    elif isinstance(value, Array):
        yield place, value if type(value) is Numbered else value.items.flat
    elif isinstance(value, np.ndarray):
        yield place, value.ravel()
    elif isinstance(value, list | tuple):
        yield place, [item if _is_number(item) else None for item in value]
        for i, item in enumerate(value):
            if not _is_number(item) and item is not _original(place, i):
                yield from _runs(item, (*place, i))
    elif id(value) in current().fresh and (attributes := attributes_of(value)):
        yield from _runs(attributes, place)
    else:
        yield place, [value]


def _is_number(item: Any) -> bool:
    return number_kind(item.value if type(item) is Maybe else item) is not None


def _original(place: tuple[Any, ...], key: Any) -> Any:
    """What the user's own dict or list holds, which needs no looking into, and may be large."""
    container = current().lasting_writes[place[0]][0] if len(place) == 1 else None
    if isinstance(container, list):
        return container[key] if key < len(container) else None
    return None if container is None else dict.get(container, key)
