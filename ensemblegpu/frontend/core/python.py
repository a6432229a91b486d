"""Python's builtin functions, and those of `functools`, `itertools` and `operator`."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import math
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ... import ir
from .. import scalars
from ..arrays import asarray
from ..calls import call, drop
from ..constants import concrete, plain, specialised
from ..containers import Stream, elements, entries, get_item, solid, truth
from ..objects import get_attribute, is_foreign, lookup, new_instance, store_attribute, users_method
from ..operators import binary, unary
from ..paths import branch, distribute, first_of, maybe, merge, presence, require, under
from ..registry import implements
from ..storage import born, live
from ..trace import current, refuse
from ..values import (
    LOST,
    MISSING,
    NUMPY_TYPES,
    PYTHON_TYPES,
    REAL,
    UNUSED,
    Array,
    Bound,
    Choice,
    Masked,
    Maybe,
    Scalar,
    Wrapper,
    boolean,
    complex_nodes,
    real_node,
)

_END = object()


def always(*functions: Any) -> Callable[[Any], Any]:
    """Implement functions for any arguments. A choice as the first is taken option by option."""

    def register(run: Any) -> Any:
        def each_option(*args: Any, **kwargs: Any) -> Any:
            if args and type(args[0]) is Choice:
                return distribute(args[0], lambda option: run(option, *args[1:], **kwargs))
            return run(*args, **kwargs)

        implements(*functions, always=True)(each_option)
        return run

    return register


def _apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


implements(_apply, always=True)(_apply)


def helper(function: Any) -> Bound:
    """One of the front end's own functions, as a value that a model may call."""
    return Bound(_apply, function)


def python_number(x: Any) -> Any:
    """A number, or an array of one, as one of Python's own."""
    if type(x) is not Scalar:
        array = asarray(x)
        if array.size != 1:
            raise ValueError("only an array of one element can be made a number")
        x = array.items.flat[0]
    return Scalar(x.node, x.kind, x.imag, False) if type(x) is Scalar else x.item()


implements(range)(lambda *bounds: range(*concrete(bounds, "the length of this `range`")))


@implements(float)
def _float(x: Any) -> Scalar:
    return Scalar(real_node(x), REAL, None, False)


@implements(int)
def _int(x: Any) -> Any:
    return scalars.rounded("trunc", python_number(x))


@implements(complex)
def _complex(real: Any = 0.0, imag: Any = 0.0) -> Scalar:
    (a, b), (c, d) = (complex_nodes(python_number(x)) for x in (real, imag))
    return scalars.from_parts((a - d, c if ir.is_const(b, 0) else b + c), False)


@implements(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return scalars.rounded("rint", number)
    result = call(np.round, number, ndigits)
    return result if getattr(number, "numpy", True) else python_number(result)


always(bool, operator.truth)(lambda x=False: boolean(truth(x)))
always(operator.not_)(lambda x: boolean(~truth(x)))
always(abs)(lambda x: unary("abs", x))
always(divmod)(lambda a, b: (binary("floordiv", a, b), binary("mod", a, b)))
always(callable)(callable)
implements(slice, always=True)(slice)
implements(super, always=True)(super)
implements(functools.partial, always=True)(functools.partial)
implements(print, always=True)(lambda *args, **kwargs: drop("print"))
implements(warnings.warn, always=True)(lambda *args, **kwargs: drop("warnings.warn"))
implements(warnings.simplefilter, warnings.filterwarnings, always=True)(
    lambda *args, **kwargs: None
)


@implements(functools.wraps, always=True)
def _wraps(wrapped: Any) -> Any:
    return helper(lambda wrapper: wrapper)


@implements(pow, always=True)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return binary("pow", base, exp)
    return pow(*concrete((base, exp, mod), "a modular power"))


@implements(np.seterr, always=True)
def _seterr(*args: Any, **kwargs: Any) -> Any:
    if "raise" in (*args, *kwargs.values()):
        refuse("floating-point errors cannot be made to raise", "Test the values with `if`")
    return np.geterr()


def _type_of(x: Any) -> type:
    if type(x) is Scalar:
        return (NUMPY_TYPES if x.numpy else PYTHON_TYPES)[x.kind]
    if isinstance(x, Wrapper):
        return x.real_type()
    return np.ndarray if isinstance(x, Array | Masked) else type(x)


always(type)(_type_of)


@always(isinstance)
def _isinstance(x: Any, types: Any) -> bool:
    return isinstance(x, types) if _type_of(x) is type(x) else issubclass(_type_of(x), types)


@always(getattr)
def _getattr(instance: Any, name: Any, default: Any = MISSING) -> Any:
    name = concrete(name, "the name of an attribute")
    if default is MISSING:
        return get_attribute(instance, name)
    return merge(*presence(lookup(instance, name)), default)


@always(hasattr)
def _hasattr(instance: Any, name: str) -> Any:
    if _type_of(instance) is not type(instance):
        return hasattr(_type_of(instance), name)
    return boolean(presence(lookup(instance, name))[0])


def _text(function: Any, *args: Any, **kwargs: Any) -> Any:
    known, values = specialised((args, kwargs))
    return function(*values[0], **values[1]) if known else LOST


_function: Any
for _function in (str, repr, format, str.format):
    always(_function)(functools.partial(_text, _function))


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


@implements(sum, always=True)
def _sum(values: Any, start: Any = 0) -> Any:
    return fold(functools.partial(binary, "add"), values, start)


@implements(math.prod, always=True)
def _product(values: Any, *, start: Any = 1) -> Any:
    return fold(functools.partial(binary, "mul"), values, start)


@implements(math.fsum, always=True)
def _exact_sum(values: Any) -> Any:
    values = list(entries(values))
    known, numbers = plain(values)
    return math.fsum(numbers) if known else _float(_sum(values))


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
    if key is not None:
        values = _map(helper(lambda x: (call(key, x), x)), values)
    exists, best = presence(fold(better, values))
    if key is not None and exists is not ir.FALSE:
        best = best[1]
    return require(merge(exists, best, default), ValueError("an extreme of no values"))


implements(max, always=True)(functools.partial(_extreme, "gt"))
implements(min, always=True)(functools.partial(_extreme, "lt"))


def _finds(wanted: bool, values: Any) -> Any:
    """`any`, or `all`. A lazy entry is computed only where the answer is still open."""
    found, source = ir.FALSE, iter(entries(values))
    while found is not ir.TRUE:
        entry = under(~found, lambda: next(source, _END))
        if entry is _END or entry is UNUSED:
            break
        exists, value = presence(entry)
        current().spend()
        found = found | (exists & (truth(value) if wanted else ~truth(value)))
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
    return Stream(list(entries(values))[::-1]) if own is None else own()


@implements(iter, always=True)
def _iter(values: Any) -> Any:
    return values if type(values) is Stream else Stream(entries(values))


@implements(next, always=True)
def _next(iterator: Any, default: Any = MISSING) -> Any:
    if type(iterator) is not Stream and (current().conditions or current().loops):
        refuse("an iterator is advanced on a computed branch", "Index a list instead")
    options, found, source = [], ir.FALSE, iter(entries(iterator))
    while found is not ir.TRUE:
        entry = under(~found, lambda: next(source, _END))
        if entry is _END or entry is UNUSED:
            options.append((ir.TRUE, default))
            break
        options.append(presence(entry))
        found = found | options[-1][0]
    if len(options) > 1:
        iterator.is_spoiled = True
    result = first_of(options)
    return (
        current().throw(StopIteration()) if result is MISSING else require(result, StopIteration())
    )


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
    items = list(elements(values))
    keys = items if key is None else [call(key, item) for item in items]
    reverse = concrete(reverse, "the direction of a sort")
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


@implements(itertools.repeat, always=True)
def _repeat(value: Any, *times: Any) -> Stream:
    return Stream(itertools.repeat(value, *concrete(times, "a count")))


@implements(itertools.chain.__dict__["from_iterable"], always=True)
def _flattened(owner: Any, rows: Any) -> Stream:
    return Stream(entry for row in elements(rows) for entry in entries(row))


@implements(itertools.accumulate, always=True)
def _accumulate(values: Any, func: Any = operator.add, *, initial: Any = None) -> Stream:
    return Stream(itertools.accumulate(elements(values), Bound(func), initial=initial))


def _getter(get: Any, *keys: Any) -> Bound:
    def pick(source: Any) -> Any:
        picked = tuple(get(source, key) for key in keys)
        return picked if len(keys) > 1 else picked[0]

    return helper(pick)


def _dotted(source: Any, name: str) -> Any:
    return functools.reduce(get_attribute, name.split("."), source)


implements(operator.itemgetter, always=True)(functools.partial(_getter, get_item))
implements(operator.attrgetter, always=True)(functools.partial(_getter, _dotted))


@always(vars)
def _vars(instance: Any) -> Any:
    return vars(instance)


def _copied(value: Any, inner: Callable[[Any], Any]) -> Any:
    contents = live(value)
    if isinstance(value, Wrapper):
        return value.holding(call(np.copy, value.contents))
    if isinstance(contents, Array | np.ndarray | Masked):
        return call(np.copy, contents)
    if type(value) is list:
        return born([inner(item) for item in contents])
    if type(value) is dict:
        return born({key: inner(item) for key, item in contents.items()})
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(inner, value))
    if type(value) is Scalar or (callable(value) and is_foreign(type(value).__module__)):
        return value
    if is_foreign(type(value).__module__) or not hasattr(value, "__dict__"):
        if (
            id(value) in current().side_tables
            or id(getattr(value, "__dict__", 0)) in current().stand_ins
            or contents is not value
        ):
            refuse(f"a `{type(value).__name__}` cannot be copied here", "Make a new one")
        return born(copy.deepcopy(value))
    duplicate = new_instance(type(value))
    for name, item in live(vars(value)).items():
        store_attribute(duplicate, name, inner(item))
    return duplicate


always(copy.copy)(lambda value: _copied(value, lambda item: item))


@always(copy.deepcopy)
def _deep_copy(value: Any) -> Any:
    return _copied(value, _deep_copy)


@always(dataclasses.asdict)
def _asdict(instance: Any) -> dict[str, Any]:
    values = {f.name: get_attribute(instance, f.name) for f in dataclasses.fields(instance)}
    nested = dataclasses.is_dataclass
    return born({k: _asdict(v) if nested(v) else _deep_copy(v) for k, v in values.items()})


@always(dataclasses.astuple)
def _astuple(instance: Any) -> tuple[Any, ...]:
    values = (get_attribute(instance, field.name) for field in dataclasses.fields(instance))
    return tuple(_astuple(v) if dataclasses.is_dataclass(v) else _deep_copy(v) for v in values)


@always(dataclasses.replace)
def _replace(instance: Any, **changes: Any) -> Any:
    kept = {f.name: get_attribute(instance, f.name) for f in dataclasses.fields(instance) if f.init}
    return call(type(instance), **{**kept, **changes})
