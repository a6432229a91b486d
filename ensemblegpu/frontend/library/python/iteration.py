"""The functions of Python, `functools` and `itertools` that go through entries."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .... import ir
from ...evaluator.calls import call
from ...evaluator.containers import Stream, elements, entries, get_item, length, solid, truth
from ...evaluator.objects import users_method
from ...evaluator.operators import binary
from ...values.constants import concrete, plain
from ...values.dtypes import Kind
from ...values.paths import Junction, branch, first_of, maybe, merge, presence, require, under
from ...values.registry import implements
from ...values.storage import born, live
from ...values.symbolic import (
    COMPLEX,
    MISSING,
    REAL,
    Array,
    Bound,
    Masked,
    Maybe,
    Scalar,
    boolean,
    held_as,
    real_node,
)
from ...values.trace import PathEnded, current, refuse
from ..numerics.batches import is_whole
from .builtins import helper

# So few rows of a long array are taken in turn.
_MOST_ROWS = 8


def fold(combine: Callable[[Any, Any], Any], values: Any, total: Any = MISSING) -> Any:
    """Reduce the entries that exist. The result is missing where none does."""
    for entry in entries(values):
        current().spend()
        if type(entry) is not Maybe and type(total) is not Maybe:
            total = entry if total is MISSING else combine(total, entry)
            continue
        (exists, value), (started, before) = presence(entry), presence(total)
        step = functools.partial(combine, before, value)
        after = branch(exists & started, step, lambda: merge(started, before, value))  # noqa: B023
        total = maybe(exists | started, after)
    return total


def _is_long(values: Any, ndim: int | None = 1) -> bool:
    """Whether these are the many rows of an array, which NumPy's function can take at once."""
    array = values.array if type(values) is Masked and ndim is None else live(values)
    if not isinstance(array, Array) or not array.ndim or ndim not in (None, array.ndim):
        return False
    is_many = array.shape[0] > _MOST_ROWS and type(held_as(array)) is Kind
    return is_many and is_whole(array) and not plain(values)[0]


@implements(sum, always=True)
def _sum(values: Any, start: Any = 0) -> Any:
    if _is_long(values, 1 if type(values) is Masked and values.array.ndim > 1 else None):
        return binary("add", start, call(np.sum, values, 0))
    return fold(functools.partial(binary, "add"), values, start)


@implements(math.prod, always=True)
def _product(values: Any, *, start: Any = 1) -> Any:
    if _is_long(values):
        return binary("mul", start, call(np.prod, values))
    return fold(functools.partial(binary, "mul"), values, start)


@implements(math.fsum, always=True)
def _exact_sum(values: Any) -> Any:
    """Each addition's rounding error is kept, which doubles the precision."""
    values = list(entries(values))
    known, numbers = plain(values)
    if known:
        return math.fsum(numbers)
    total = lost = real_node(0.0)
    for entry in values:
        term = real_node(merge(*presence(entry), 0.0))
        before, total = total, total + term
        share = total - before
        lost = lost + ((before - (total - share)) + (term - share))
    return Scalar(ir.select(ir.is_finite(total), total + lost, total), REAL, None, False)


@implements(functools.reduce, always=True)
def _reduce(function: Any, values: Any, initial: Any = MISSING) -> Any:
    total = fold(functools.partial(call, function), values, initial)
    return require(total, TypeError("reduce() of an empty sequence"))


def _extreme(beats: str, *args: Any, key: Any = None, default: Any = MISSING) -> Any:
    def better(best: Any, other: Any) -> Any:
        if key is None:
            return merge(truth(binary(beats, other, best)), other, best)
        return merge(truth(binary(beats, other[0], best[0])), other, best)

    values = args if len(args) > 1 else args[0]
    if key is None and _is_long(values) and held_as(values) is not COMPLEX:
        # Python passes over every NaN but a first.
        filled = call(np.where, call(np.isnan, values), get_item(values, 0), values)
        return call(np.max if beats == "gt" else np.min, filled)
    if key is not None:
        values = _map(helper(lambda x: (call(key, x), x)), values)
    exists, best = presence(fold(better, values))
    if key is not None and exists is not ir.FALSE:
        best = best[1]
    return require(merge(exists, best, default), ValueError("an extreme of no values"))


implements(max, always=True)(functools.partial(_extreme, "gt"))
implements(min, always=True)(functools.partial(_extreme, "lt"))


def _search(values: Any, test: Callable[[Any], ir.Node]) -> list[tuple[ir.Node, Any]]:
    """The entries up to the first that passes the test, each with the condition that it does.

    It is a loop with `break`, so a lazy entry is computed only where the search is still on.
    """
    end, found = Junction(), []

    def stop() -> None:
        end.arrive()
        raise PathEnded

    def passes() -> None:
        for exists, value in map(presence, entries(values)):
            current().spend()
            found.append((exists & test(value), value))
            if not isinstance(values, list | tuple | Array) or found[-1][0] is ir.TRUE:
                under(found[-1][0], stop)

    end.run(passes)
    return found


def _finds(wanted: bool, values: Any) -> Any:
    """`any`, or `all`."""
    if _is_long(values):
        return boolean(truth(call(np.any if wanted else np.all, values)))
    hits = _search(values, lambda value: truth(value) if wanted else ~truth(value))
    found = functools.reduce(operator.or_, (hit for hit, _ in hits), ir.FALSE)
    return boolean(found if wanted else ~found)


implements(any, always=True)(functools.partial(_finds, True))
implements(all, always=True)(functools.partial(_finds, False))


@implements(map, always=True)
def _map(function: Any, *sources: Any) -> Stream:
    rows = _zip(*sources).entries()
    return Stream(
        maybe(exists, under(exists, functools.partial(call, function, *row)))
        for exists, row in map(presence, rows)
    )


@implements(itertools.starmap, always=True)
def _starmap(function: Any, rows: Any) -> Stream:
    return _map(helper(lambda row: call(function, *elements(row))), rows)


@implements(filter, always=True)
def _filter(function: Any, values: Any) -> Stream:
    def kept(source: Any) -> Iterator[Any]:
        for exists, value in map(presence, source):
            holds = under(exists, functools.partial(call, function or bool, value))
            if (entry := maybe(exists & truth(holds), value)) is not MISSING:
                yield entry

    return Stream(kept(entries(values)))


@implements(zip, always=True)
def _zip(*sources: Any, strict: bool = False) -> Stream:
    def joined(row: tuple[Any, ...]) -> Any:
        if Maybe not in map(type, row):
            return row
        conditions, values = zip(*map(presence, row), strict=True)
        if len(set(conditions)) > 1:
            solid(row)
        return maybe(conditions[0], values)

    return Stream(map(joined, zip(*map(entries, sources), strict=strict)))


@implements(enumerate, always=True)
def _enumerate(iterable: Any, start: Any = 0) -> Stream:
    def numbered(source: Any, count: Any) -> Iterator[Any]:
        for exists, value in map(presence, source):
            yield maybe(exists, (count, value))
            count = binary("add", count, boolean(exists))

    return Stream(numbered(entries(iterable), start))


@implements(reversed, always=True)
def _reversed(values: Any) -> Any:
    own = users_method(values, "__reversed__")
    if own is not None:
        return own()
    if isinstance(values, Array | np.ndarray) or (type(values) is list and not current().has_gaps):
        return Stream(get_item(values, i) for i in reversed(range(length(values))))
    return Stream(list(entries(values))[::-1])


@implements(iter, always=True)
def _iter(values: Any) -> Any:
    return values if type(values) is Stream else Stream(entries(values))


@implements(next, always=True)
def _next(iterator: Any, default: Any = MISSING) -> Any:
    trace = current()
    if type(iterator) is not Stream and (trace.conditions or trace.loops or trace.lanes):
        refuse("an iterator is advanced on a computed branch", "Index a list instead")
    result = first_of([*_search(iterator, lambda _: ir.TRUE), (ir.TRUE, default)])
    return trace.throw(StopIteration()) if result is MISSING else require(result, StopIteration())


@implements(tuple, always=True)
def _tuple(values: Any = ()) -> tuple[Any, ...]:
    return tuple(elements(values))


@implements(list, always=True)
def _list(values: Any = ()) -> list[Any]:
    made = []
    for entry in entries(values):
        current().spend()
        made.append(entry)
    return born(made)


@implements(sorted, always=True)
def sorted_list(values: Any, *, key: Any = None, reverse: Any = False) -> list[Any]:
    reverse = concrete(reverse, "the direction of a sort")
    if key is None and _is_long(values):
        return _list(call(np.sort, values)[:: -1 if reverse else 1])
    items = list(elements(values))
    keys = items if key is None else [call(key, item) for item in items]
    known, plain_keys = plain(keys)
    if known:
        order = sorted(range(len(items)), key=plain_keys.__getitem__, reverse=reverse)
        return born([items[i] for i in order])
    pairs = list(zip(keys, items, strict=True))
    for end in range(1, len(pairs)):
        current().spend(end)
        for i in range(end, 0, -1):
            a, b = pairs[i - 1 : i + 1]
            swap = truth(binary("gt" if reverse else "lt", b[0], a[0]))
            pairs[i - 1 : i + 1] = merge(swap, (b, a), (a, b))
    return born([item for _, item in pairs])


def _rearranging(function: Any, sources: slice) -> None:
    """Implement a function of `itertools` that moves entries about without looking at them."""

    def run(*args: Any, **kwargs: Any) -> Any:
        marked = range(len(args))[sources]
        given = [elements(x) if i in marked else concrete(x, "a count") for i, x in enumerate(args)]
        return Stream(function(*given, **kwargs))

    implements(function, always=True)(run)


_function: Any
for _function in (itertools.product, itertools.chain, itertools.zip_longest):
    _rearranging(_function, slice(None))
for _name in (
    "combinations",
    "combinations_with_replacement",
    "permutations",
    "islice",
    "pairwise",
    "cycle",
):
    _rearranging(getattr(itertools, _name), slice(1))


_rearranging(itertools.compress, slice(None))


def _testing(function: Any, test: Any, values: Any) -> Stream:
    return Stream(function(test and Bound(test), elements(values)))


for _function in (itertools.takewhile, itertools.dropwhile, itertools.filterfalse):
    implements(_function, always=True)(functools.partial(_testing, _function))


@implements(itertools.repeat, always=True)
def _repeat(value: Any, *times: Any) -> Stream:
    return Stream(itertools.repeat(value, *concrete(times, "a count")))


@implements(itertools.chain.__dict__["from_iterable"], always=True)
def _flattened(owner: Any, rows: Any) -> Stream:
    return Stream(entry for row in elements(rows) for entry in entries(row))


@implements(itertools.accumulate, always=True)
def _accumulate(values: Any, func: Any = operator.add, *, initial: Any = None) -> Stream:
    return Stream(itertools.accumulate(elements(values), Bound(func), initial=initial))
