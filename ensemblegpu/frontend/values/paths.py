"""Branches on computed values: each path is followed and undone, and then all are merged."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import ir
from ...errors import ModelError
from ...ir import Op
from .conversions import convert
from .numbering import from_whole, numbering
from .scalars import choose, is_python_known, may_be_python, where_integer, where_python
from .storage import UNBORN, born, live, restore, side_table, touch
from .symbolic import (
    BOOL,
    LOST,
    MISSING,
    REAL,
    TEXT,
    UNUSED,
    Choice,
    Maybe,
    Scalar,
    held_as,
    kind_of,
    number_kind,
)
from .trace import NotKnown, PathEnded, conjunction, current, refuse

# What an operation raises when the model, not the front end, is at fault.
PYTHON_ERRORS = (
    *(ArithmeticError, LookupError, ValueError, TypeError, AttributeError, NameError, ImportError),
)
# Past so many tests, a condition is not worked out from those of the path.
_MOST_ATOMS = 14


def attempt(action: Callable[..., Any], *args: Any) -> Any:
    """Run part of a model. An exception there ends only the path that it is on."""
    try:
        return action(*args)
    except ModelError:
        raise
    except ir.NotANumber as error:  # It is no error of the model's, which is read again unrolled.
        refuse(str(error), "Write it as a loop over the elements")
    except PYTHON_ERRORS as error:
        current().throw(error)


class Change(NamedTuple):
    container: Any
    before: Any
    after: Any


def changes_since(mark: int) -> dict[int, Change]:
    changes: dict[int, Change] = {}
    for container, before in current().log[mark:]:
        if id(container) not in changes:
            changes[id(container)] = Change(container, before, container.copy())
    return changes


def roll_back(mark: int) -> None:
    trace = current()
    for container, before in reversed(trace.log[mark:]):
        if before is not UNBORN:
            restore(container, before)
    del trace.log[mark:]
    trace.logged = set()


class Arrival(NamedTuple):
    conditions: tuple[ir.Node, ...]
    changes: dict[int, Change]
    value: Any


class Junction:
    """A place where paths meet: the end of an `if`, a loop or a function, or an `except` clause.

    Attributes:
        finished: A container whose contents no longer matter here.
    """

    __slots__ = ("arrivals", "conditions", "finished", "mark", "trace", "waiting")

    def __init__(self, finished: Any = None) -> None:
        trace = self.trace = current()
        self.mark = len(trace.log)
        self.conditions = trace.conditions
        self.waiting = trace.waiting
        self.finished = finished
        self.arrivals: list[Arrival] = []

    def arrive(self, value: Any = None) -> None:
        changes = changes_since(self.mark)
        changes.pop(id(self.finished), None)
        self.arrivals.append(Arrival(self.trace.conditions, changes, value))
        self.trace.waiting += 1
        self.trace.logged = set()

    def follow(self, conditions: tuple[ir.Node, ...], path: Callable[..., Any], *args: Any) -> None:
        """Run one of the paths that lead here from where the junction was made, and undo it."""
        self.trace.conditions = self.conditions + conditions
        self.trace.logged = set()
        try:
            self.arrive(attempt(path, *args))
        except PathEnded:
            self.trace.spend()
        roll_back(self.mark)

    def run(self, body: Callable[..., Any], *args: Any) -> Any:
        """Run code that ends here, and that paths may leave early for here."""
        try:
            value = attempt(body, *args)
        except PathEnded:
            return self.join()
        if not self.arrivals:
            return value
        self.arrive(value)
        return self.join()

    def join(self, *, alone: bool = True) -> Any:
        """Go on from here along every path that has arrived, and return their merged value.

        `alone` says that every path comes here unless it fails or leaves for an outer junction.
        """
        trace, arrivals = self.trace, self.arrivals
        if not arrivals:
            raise PathEnded
        roll_back(self.mark)
        trace.waiting -= len(arrivals)
        common = _common_start([arrival.conditions for arrival in arrivals])
        selectors = _selectors([arrival.conditions[len(common) :] for arrival in arrivals])
        if alone and trace.waiting == self.waiting:
            trace.conditions = self.conditions
        else:
            any_arrived = ir.FALSE
            for selector in selectors:
                any_arrived = any_arrived | selector
            trace.conditions = common if any_arrived is ir.TRUE else (*common, any_arrived)
        changed = {key: change for arrival in arrivals for key, change in arrival.changes.items()}
        for key, (container, before, _) in changed.items():
            contents = UNBORN
            for selector, arrival in zip(reversed(selectors), reversed(arrivals), strict=True):
                mine = arrival.changes[key].after if key in arrival.changes else before
                contents = _merge_contents(selector, mine, contents)
            (born if before is UNBORN else touch)(container)
            if type(contents) is dict and len(arrivals) > 1:
                orders = [a.changes[key].after if key in a.changes else before for a in arrivals]
                contents = _in_common_order(container, contents, orders)
            restore(container, contents)
        return first_of(zip(selectors, (arrival.value for arrival in arrivals), strict=True))


def _in_common_order(container: Any, merged: dict[Any, Any], orders: list[Any]) -> dict[Any, Any]:
    """A dict's entries in an order that fits every path. If none is found, its order is lost."""
    orders = [list(each) for each in orders if each is not UNBORN]
    for keys in (list(merged), *(each for each in orders if len(each) == len(merged))):
        if all(own == keys or _is_within(own, iter(keys)) for own in orders):
            return {key: merged[key] for key in keys}
    lose_order(container)
    return merged


def _is_within(keys: list[Any], remaining: Iterator[Any]) -> bool:
    return all(key in remaining for key in keys)


def lose_order(contents: dict[Any, Any]) -> None:
    side_table(contents)["<unordered>"] = True


def ordered(mapping: dict[Any, Any]) -> dict[Any, Any]:
    """A dict's contents, for code that goes through them in order."""
    contents = live(mapping)
    if "<unordered>" in current().side_tables.get(id(contents), (None, ()))[1]:
        refuse(
            "the order of this dict's keys depends on computed values, or the keys themselves do",
            "Add the same keys in the same order on every branch, or only look them up",
        )
    return contents


def _common_start(paths: Sequence[tuple[ir.Node, ...]]) -> tuple[ir.Node, ...]:
    steps = zip(*paths, strict=False)
    return tuple(step[0] for step in itertools.takewhile(lambda s: len(set(s)) == 1, steps))


def _selectors(paths: Iterable[tuple[ir.Node, ...]]) -> list[ir.Node]:
    """For each path, the condition that it is taken given that no earlier one is."""
    selectors, known = [], set()
    for conditions in paths:
        selectors.append(conjunction(c for c in conditions if c not in known))
        known.add(~selectors[-1])
    return selectors


def first_of(options: Iterable[tuple[ir.Node, Any]]) -> Any:
    """The first value whose condition holds, or else the last."""
    result: Any = UNUSED
    for condition, value in reversed(list(options)):
        result = merge(condition, value, result)
    return result


def _merge_contents(condition: ir.Node, a: Any, b: Any) -> Any:
    if a is UNBORN or b is UNBORN:
        return b if a is UNBORN else a
    if type(a) is dict:
        return {k: merge(condition, a.get(k, MISSING), b.get(k, MISSING)) for k in {**b, **a}}
    if type(a) is list:
        pairs = itertools.zip_longest(a, b, fillvalue=MISSING)
        return [merge(condition, x, y) for x, y in pairs]
    if a.dtype != object:
        return _merge_numbers(condition, a, b)
    merged = a.copy()
    for i in differing(a, b):
        merged.flat[i] = merge(condition, a.flat[i], b.flat[i])
    return merged


def _merge_numbers(condition: ir.Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    merged, differ, known = a.copy(), a != b, numbering()
    if known.lost in a or known.lost in b:
        merged.fill(known.lost)
    elif np.count_nonzero(differ) <= ir.MOST_UNROLLED or known.is_unrolled(
        np.append(a[differ], b[differ])
    ):
        for i in np.flatnonzero(differ):
            pair = known.element(a.flat[i]), known.element(b.flat[i])
            merged.flat[i] = known.number(convert(merge(condition, *pair), held_as(pair[0])))
    else:
        where: Any = ... if differ.all() else differ
        first, second = known.whole(a[where]), known.whole(b[where])
        chosen = convert(choose(condition, first, second), held_as(first))
        merged[where] = from_whole(chosen, a[where].shape).cells
    return merged


def differing(a: np.ndarray, b: np.ndarray) -> list[int]:
    """Where two arrays of objects do not hold the very same one."""
    pointers = [np.frombuffer(x.tobytes(), np.intp) for x in (a, b)]
    return np.flatnonzero(pointers[0] != pointers[1]).tolist()


def same(a: Any, b: Any) -> bool:
    """Whether nothing could tell two values apart."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is Scalar:
        return all(getattr(a, name) == getattr(b, name) for name in Scalar.__slots__)
    return (number_kind(a) is not None or type(a) in (str, range)) and repr(a) == repr(b)


def merge(condition: ir.Node, a: Any, b: Any) -> Any:
    """`a` if the condition holds, else `b`."""
    if b is UNUSED or same(a, b):
        return a
    if a is UNUSED or condition.op is Op.CONST:
        return a if a is not UNUSED and condition.attr else b
    if number_kind(a) is not None and number_kind(b) is not None:
        merged = choose(condition, a, b)
        if kind_of(merged) is REAL and any(where_integer(x) is not ir.FALSE for x in (a, b)):
            merged.integer = ir.select(condition, where_integer(a), where_integer(b))
        if type(merged) is Scalar and merged.numpy and (may_be_python(a) or may_be_python(b)):
            is_worth_it = merged.kind is BOOL or merged.integer is not None or current().catchers
            is_known = is_python_known(a, b)
            merged.python = MISSING
            if is_worth_it and is_known:
                merged.python = ir.select(condition, where_python(a), where_python(b))
        return merged
    if isinstance(a, tuple) and type(a) is type(b) and len(a) == len(b):
        return tuple.__new__(type(a), [merge(condition, x, y) for x, y in zip(a, b, strict=True)])
    if a is MISSING or b is MISSING or type(a) is Maybe or type(b) is Maybe:
        (has_a, a), (has_b, b) = presence(a), presence(b)
        return maybe(ir.select(condition, has_a, has_b), merge(condition, a, b))
    for lost, other in ((a, b), (b, a)):
        if type(lost) is Choice and not lost.options:
            return LOST if lost is TEXT and not _is_text(other) else lost
    first = [(condition & inner, value) for inner, value in _options(a)]
    return Choice(first + _options(b))


def _is_text(value: Any) -> bool:
    if type(value) is Choice and value.options:
        return all(_is_text(option) for _, option in value.options)
    return value is TEXT or isinstance(value, str)


def _options(value: Any) -> list[tuple[ir.Node, Any]]:
    return value.options if type(value) is Choice else [(ir.TRUE, value)]


def presence(entry: Any) -> tuple[ir.Node, Any]:
    """Where an entry exists, and its value there."""
    if type(entry) is Maybe:
        return entry.condition, entry.value
    return (ir.FALSE, UNUSED) if entry is MISSING else (ir.TRUE, entry)


def maybe(condition: ir.Node, value: Any) -> Any:
    if condition.op is Op.CONST:
        return value if condition.attr else MISSING
    current().has_gaps = True
    return Maybe(condition, value)


def require(entry: Any, error: Exception) -> Any:
    """The value of an entry. The model raises `error` where there is none."""
    if entry is MISSING:
        raise error
    if type(entry) is not Maybe:
        return entry
    if entry.condition not in current().conditions:
        current().fail(~entry.condition, error)
    return entry.value


def decided(condition: ir.Node) -> bool | None:
    """The condition's value, if it is known on this path."""
    if condition.op is Op.CONST:
        return bool(condition.attr)
    conditions = current().conditions
    if conditions and (condition in conditions or ~condition in conditions):
        return condition in conditions
    return None


def _implied(condition: ir.Node) -> bool | None:
    """As `decided`, but by logic too. Each node's table of truth is an integer's bits."""
    conditions = current().conditions
    nodes = ir.reachable([condition, *conditions], lambda x: x.args if _is_logic(x) else ())
    atoms = [x for x in nodes if not _is_logic(x) and x.op is not Op.CONST]
    if len(atoms) > _MOST_ATOMS or any(x.shape for x in atoms):
        return decided(condition)
    everywhere = (1 << 2 ** len(atoms)) - 1
    tables = {x: everywhere // ((1 << 2**i) + 1) for i, x in enumerate(atoms)}
    tables |= {ir.TRUE: everywhere, ir.FALSE: 0}

    def table(x: ir.Node) -> int:
        if x not in tables:
            a, b, c, *_ = *map(table, x.args), 0, 0
            rules = {Op.NOT: ~a, Op.AND: a & b, Op.OR: a | b, Op.SELECT: a & b | ~a & c}
            tables[x] = rules[x.op] & everywhere
        return tables[x]

    here = functools.reduce(operator.and_, map(table, conditions), everywhere)
    return {0: False, here: True}.get(here & table(condition))


def _is_logic(node: ir.Node) -> bool:
    return node.type is ir.BOOL and node.op in (Op.NOT, Op.AND, Op.OR, Op.SELECT)


def settled(items: Any) -> Any:
    """A list's contents without the gaps that this path has closed. No item changes its place."""
    if type(items) is not list or not current().has_gaps or Maybe not in map(type, items):
        return items
    known = [_implied(x.condition) if type(x) is Maybe else True for x in items]
    while known and known[-1] is False:
        known.pop()
    return [presence(x)[1] if is_there else x for x, is_there in zip(items, known, strict=False)]


def branch(condition: ir.Node, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    known = decided(condition)
    if known is not None:
        return then() if known else otherwise()
    junction = Junction()
    junction.trace.decisions.append(condition)
    junction.follow((condition,), then)
    junction.follow((~condition,), otherwise)
    return junction.join()


def under(condition: ir.Node, action: Callable[[], Any]) -> Any:
    """Run `action` where the condition holds. Its result means nothing elsewhere."""
    return branch(condition, action, lambda: UNUSED)


def require_options(choice: Choice) -> None:
    if not choice.options:
        refuse(*choice.refusal, NotKnown)


def distribute(choice: Choice, action: Callable[[Any], Any]) -> Any:
    """Run `action` on each option of a choice, on a path of its own."""
    require_options(choice)
    junction, earlier = Junction(), list[ir.Node]()
    for condition, value in choice.options:
        known = decided(condition)
        if known is not False:
            junction.trace.conditions = junction.conditions
            junction.follow((*earlier, condition) if known is None else (*earlier,), action, value)
            junction.trace.conditions = junction.conditions
            if known:
                break
            earlier.append(~condition)
    return junction.join()
