"""Subscripts, iteration and truth, for every kind of value."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ... import ir
from ..arrays import indexing
from ..arrays.claims import Use, read_claimed, write_claimed
from ..arrays.keys import checked_index
from ..arrays.making import MASK_REMEDY, Flat, asarray, from_elements, is_window, unwrap
from ..values.constants import concrete, is_concrete, specialised
from ..values.dtypes import Narrow, Unsure, either
from ..values.failing import raise_if_caught
from ..values.numbering import Flags, holding, is_long
from ..values.paths import (
    branch,
    decided,
    distribute,
    first_of,
    lose_order,
    maybe,
    merge,
    ordered,
    presence,
    require,
    settled,
)
from ..values.registry import dispatch, find_method, implements
from ..values.scalars import where_integer, where_python
from ..values.storage import born, live, side_table, writable
from ..values.symbolic import (
    BOOL,
    DTYPE_KINDS,
    INT,
    MISSING,
    REAL,
    Array,
    Choice,
    Masked,
    Maybe,
    Scalar,
    Wrapper,
    bool_node,
    boolean,
    held_as,
    is_numpy,
    kind_of,
    number_kind,
    real_node,
)
from ..values.trace import current, refuse
from .objects import users_method

ENDLESS = (itertools.count, itertools.cycle, itertools.repeat)
_END = object()
# A longer list of integers and floats is data, and its items all count as floats.
_MOST_TYPED = 64
_FLAT = (Flat, np.flatiter)


class Stream:
    """An iterator that the model made. Its entries may be `Maybe`s.

    Its position is not undone with a path, so it holds only on the path that last advanced it.
    """

    def __init__(self, entries: Iterable[Any]) -> None:
        self._entries = iter(entries)
        self._conditions, self._loops = current().conditions, len(current().loops)
        self._lanes = current().lanes

    def entries(self) -> Iterator[Any]:
        while (entry := self._advance()) is not _END:
            yield entry

    def _advance(self) -> Any:
        trace, before = current(), self._conditions
        is_on_its_path = trace.conditions[: len(before)] == before or {*before} <= {
            *trace.conditions
        }
        if not is_on_its_path or len(trace.loops) != self._loops or trace.lanes != self._lanes:
            refuse(
                "how far this iterator has advanced would depend on computed values",
                "Make it a list, or make it where it is used",
            )
        self._conditions = trace.conditions
        return next(self._entries, _END)

    def __iter__(self) -> Iterator[Any]:
        return elements(self)


def as_dict_view(snapshot: Any, present: Callable[[], Iterable[Any]]) -> Any:
    """Mark a copy of a dict's keys, values or items. Going through it gives the present ones."""
    side_table(snapshot)["<view>"] = present
    return snapshot


def _view_of(value: Any) -> Any:
    noted = current().side_tables.get(id(value))
    return noted and noted[1].get("<view>")


def entries(value: Any) -> Iterable[Any]:
    """What iterating gives. An entry that is there only on some paths is a `Maybe`."""
    if type(value) is tuple or type(value) is range:
        return value
    if type(value) is Stream:
        return value.entries()
    if (view := _view_of(value)) is not None:
        return view()
    if type(value) in _FLAT:
        items = Stream(get_item(value, i) for i in range(value.base.size))
        return side_table(value).setdefault("items", items).entries()
    if isinstance(value, Array | np.ndarray):
        if not value.ndim:
            raise TypeError("iteration over an array with no axes")
        return (indexing.get_item(live(value), i) for i in range(value.shape[0]))
    if type(value) is Masked:
        rows = zip(value.mask, entries(value.array), strict=True)
        return [maybe(condition, row) for condition, row in rows if condition is not ir.FALSE]
    if type(value) is Choice:
        return _chosen_entries(value)
    if isinstance(value, Wrapper):
        return value.entries()
    own = users_method(value, "__iter__")
    if own is not None:
        return entries(own())
    if isinstance(value, list):
        return _list_entries(value)
    if isinstance(value, dict):
        return [maybe(presence(entry)[0], key) for key, entry in ordered(value).items()]
    if type(value) is Scalar:
        raise TypeError("a number is not iterable")
    if users_method(value, "__getitem__"):
        return (get_item(value, i) for i in range(concrete(length(value), "a length")))
    if isinstance(value, Iterator) and id(value) not in current().fresh:
        refuse(
            "the model advances an iterator that outlives the call, so it carries memory from one"
            " call to the next",
            "Compute the value from `t` and `y`",
        )
    return iter(value)


def _list_entries(value: list[Any]) -> Iterator[Any]:
    i = 0
    while i < len(contents := live(value)):
        if type(contents[i]) is Maybe:
            contents = settled(contents)
        yield from contents[i : i + 1]
        i += 1


def _chosen_entries(choice: Choice) -> list[Any]:
    merged = distribute(choice, lambda option: dict(enumerate(entries(option))))
    options = merged.options if type(merged) is Choice else [(ir.TRUE, merged)]
    longest = max(len(rows) for _, rows in options)
    return [first_of((c, rows.get(i, MISSING)) for c, rows in options) for i in range(longest)]


def elements(value: Any) -> Iterator[Any]:
    for entry in entries(asarray(value) if is_window(value) else value):
        if type(entry) is Maybe:
            _refuse_gaps()
        current().spend()
        yield entry


def _refuse_gaps() -> None:
    refuse(
        "which entries this collection has depends on computed values",
        "Keep every entry, with a value such as 0 for those that do not apply",
    )


def solid(container: Any) -> Any:
    """A list's or dict's contents, which must be the same entries on every path."""
    contents = settled(live(container))
    if current().has_gaps:
        held = contents.values() if isinstance(contents, dict) else contents
        if Maybe in map(type, held):
            _refuse_gaps()
    return contents


def rewritable(container: Any) -> Any:
    """As `writable`, for a change that needs to know where each entry is."""
    contents, target = solid(container), writable(container)
    if contents is not target and type(target) is list:
        target[:] = contents
    return target


@implements(len, always=True)
def length(value: Any) -> Any:
    if type(value) is Choice:
        return distribute(value, length)
    own = users_method(value, "__len__")
    if own is not None:
        return own()
    if isinstance(value, Wrapper):
        return length(value.contents)
    if type(value) is Masked and type(value.mask) is Flags:
        return dispatch(operator.call, int, dispatch(operator.call, np.sum, value.mask.array))
    has_gaps = current().has_gaps and isinstance(value, list | dict)
    if type(value) is Masked or has_gaps or _view_of(value):
        total = 0
        for entry in live(value).values() if isinstance(value, dict) else entries(value):
            total = total + boolean(presence(entry)[0])
        return total
    if isinstance(value, Array):
        return len(np.broadcast_to(0, value.shape))
    if type(value) is Scalar:
        raise TypeError("a number has no len()")
    return len(live(value))


def truth(value: Any) -> ir.Node:
    if type(value) is bool or number_kind(value) is not None:
        return bool_node(value)
    contents = live(value.contents if isinstance(value, Wrapper) else value)
    if isinstance(contents, Array):
        if contents.size != 1:
            raise ValueError("the truth value of an array is ambiguous: use any() or all()")
        return bool_node(contents.items.flat[0])
    if type(value) is Choice:
        return bool_node(distribute(value, lambda option: boolean(truth(option))))
    if type(contents) is Masked:
        refuse("the truth of a selection by a computed mask is ambiguous", "Use `np.any(mask)`")
    own = users_method(value, "__bool__") or users_method(value, "__len__")
    if own is not None:
        return bool_node(own())
    return bool_node(length(value) if isinstance(value, list | dict) else value)


@implements(operator.getitem, always=True)
def get_item(value: Any, key: Any) -> Any:
    if type(value) is Choice:
        return distribute(value, lambda option: get_item(option, key))
    if type(key) is Choice:
        return distribute(key, lambda option: get_item(value, option))
    if isinstance(value, Wrapper):
        return value.item(key)
    if type(value) in _FLAT:
        found = get_item(dispatch(operator.call, np.ravel, value.base), key)
        return dispatch(operator.call, np.copy, found) if getattr(found, "ndim", 0) else found
    contents = live(value)
    if isinstance(contents, Array | np.ndarray):
        is_numeric = isinstance(contents, Array) or contents.dtype.kind in DTYPE_KINDS
        if not is_numeric and not is_concrete(key):
            return _sequence_item(list(contents), key)
        result = indexing.get_item(contents, key)
        return born(result) if type(result) is np.ndarray and result.base is None else result
    if type(value) is Masked:
        return _masked_item(value, key)
    if type(value) is Scalar:
        if is_numpy(value) and type(key) is not int:
            return indexing.get_item(asarray(value), key)
        raise (IndexError if is_numpy(value) else TypeError)("a number is not subscriptable")
    own = users_method(value, "__getitem__")
    if own is not None:
        return own(key)
    if type(contents) is list and (item := read_claimed(contents, key)) is not MISSING:
        return item
    if isinstance(value, list) and current().has_gaps and type(key) is int and key in (0, -1):
        return _masked_item(value, key)
    if isinstance(value, list | tuple | range | str):
        return _sequence_item(solid(value), key)
    if isinstance(value, dict):
        return dict_item(value, key)
    if find_method(value, "__getitem__") is not None and not is_concrete(key):
        return find_method(value, "__getitem__").run(value, key)  # type: ignore[union-attr]
    return value[concrete(key, f"an index into a `{type(value).__name__}`")]


def _masked_item(value: Any, key: Any) -> Any:
    if type(key) is not int or key not in (0, -1):
        if is_window(value) and type(key) is int and 0 < key < len(value.mask):
            current().fail(~value.mask[key], IndexError)
            return get_item(value.array, key)
        if is_window(value):
            return get_item(asarray(value), key)
        refuse("a selection by a computed mask is indexed other than at an end", MASK_REMEDY)
    if type(value) is Masked and type(value.mask) is Flags:
        flags = value.mask.array
        current().fail(~truth(flags.any()), IndexError)
        return get_item(
            value.array, flags.size - 1 - flags[::-1].argmax() if key else flags.argmax()
        )
    found: Any = MISSING
    for entry in list(entries(value))[:: 1 if key else -1]:
        found = merge(*presence(entry), found)
    return require(found, IndexError("no element is selected"))


def _sequence_item(sequence: Any, key: Any) -> Any:
    if type(key) is int:
        return sequence[key]
    if type(key) is slice:
        part = sequence[concrete(key, "the bound of a slice")]
        return born(part) if type(part) is list else part
    known, index = _known_index(key)
    if known:
        return sequence[index]
    if number_kind(index) is REAL:
        raise_if_caught(TypeError, lambda: ~where_integer(index))
    if not isinstance(sequence, str) and all(number_kind(x) is not None for x in sequence):
        table = np.array(sequence) if is_concrete(sequence) else asarray(sequence)
        found = indexing.get_item(table, index)
        if type(found) is not Scalar:
            return found
        return _as_listed(found, sequence, index)
    position = checked_index(index, len(sequence))
    if position.shape and is_long(len(sequence)):
        if len({(type(row), np.shape(row)) for row in sequence}) > 1 or not np.ndim(sequence[0]):
            raise ir.NotANumber("each lane takes an item of its own from a list of objects")
        if isinstance(sequence[0], Array | np.ndarray):
            return indexing.get_item(asarray(sequence), index)
        parts = [_sequence_item(column, key) for column in zip(*sequence, strict=True)]
        return tuple.__new__(type(sequence[0]), parts) if isinstance(sequence[0], tuple) else parts
    return first_of((ir.equal(position, i), item) for i, item in enumerate(sequence))


def _as_listed(found: Scalar, sequence: Any, index: Any) -> Scalar:
    """An item that was read from an array of a sequence's numbers, with the type that it had."""
    item = Scalar(found.node, found.kind, found.imag, any(map(is_numpy, sequence)))
    if isinstance(held := either(*map(held_as, sequence)), Narrow | Unsure):
        item.narrow = held
    elif item.kind is REAL and len(sequence) <= _MOST_TYPED:
        item.integer = _picked(map(where_integer, sequence), index, len(sequence))
        if item.integer is not None and item.numpy:
            item.python = _picked(map(where_python, sequence), index, len(sequence))
    return item


def _picked(conditions: Iterable[ir.Node], index: Any, length: int) -> ir.Node | None:
    """The condition at an index, or None if none ever holds."""
    position, picked = real_node(index), ir.FALSE
    for i, condition in enumerate(conditions):
        if condition is not ir.FALSE:
            picked = picked | (condition & (ir.equal(position, i) | ir.equal(position, i - length)))
    return None if picked is ir.FALSE else picked


def _known_index(key: Any) -> tuple[bool, Any]:
    key = live(key)
    key = unwrap(key) if isinstance(key, Array) else key
    if type(key) is not Scalar:
        return True, key
    if key.kind is BOOL:
        return False, from_elements([key], (), INT).items[()]
    known, index = specialised(key) if kind_of(key) is INT else (False, None)
    return known, index if known else key


class _Key:
    """Stands for a computed number among the keys of a dict, as in a cache or a log by the time."""

    def __init__(self, number: Scalar) -> None:
        self.number = number


def _equals(key: Any, other: Any) -> ir.Node:
    return truth(dispatch(operator.eq, key, other.number if type(other) is _Key else other))


def _has_computed_keys(contents: Any) -> bool:
    return "<computed>" in current().side_tables.get(id(contents), (None, ()))[1]


def require_known_keys(mapping: Any) -> None:
    if _has_computed_keys(live(mapping)):
        refuse("a dict with computed keys is changed other than by `d[key] = value`", "Use that")


def dict_entry(mapping: Any, key: Any) -> Any:
    """A dict's entry, which may be `MISSING` or a `Maybe`."""
    if type(key) is Choice:
        return distribute(key, lambda option: dict_entry(mapping, option))
    known, plain_key = specialised(key)
    contents = live(mapping)
    if known and not _has_computed_keys(contents):
        return dict.get(contents, plain_key, MISSING)
    entries = ((k, *presence(entry)) for k, entry in dict.items(contents))
    options = [(_equals(key, k) & exists, value) for k, exists, value in entries]
    return first_of([*options, (ir.TRUE, MISSING)])


@implements(dict.__getitem__, always=True)
def dict_item(mapping: Any, key: Any) -> Any:
    entry = dict_entry(mapping, key)
    if entry is not MISSING and type(entry) is not Maybe:
        return entry
    if getattr(mapping, "default_factory", None) is None and not hasattr(mapping, "__missing__"):
        return require(entry, KeyError(key))

    def default() -> Any:
        if not isinstance(mapping, collections.defaultdict):
            return dispatch(operator.call, mapping.__missing__, key)
        made = dispatch(operator.call, mapping.default_factory)
        set_dict_item(mapping, key, made)
        return made

    exists, value = presence(entry)
    return branch(exists, lambda: value, default)


@implements(dict.__setitem__, always=True)
def set_dict_item(mapping: Any, key: Any, value: Any) -> None:
    contents = writable(mapping)
    if _has_computed_keys(contents) or (type(key) is Scalar and not specialised(key)[0]):
        if current().loops or current().lanes:
            concrete(key, "the key of a new entry in a long loop")
        is_new = ~presence(dict_entry(mapping, key))[0]
        for other, entry in contents.items():
            contents[other] = merge(_equals(key, other) & presence(entry)[0], value, entry)
        if is_new is not ir.FALSE:
            contents[_Key(key)] = maybe(is_new, value)
            side_table(contents)["<computed>"] = True
            lose_order(contents)
        return
    key = concrete(key, "the key of a new entry")
    may_be_new = type(old := contents.get(key)) is Maybe and not decided(old.condition)
    if may_be_new and key != next(reversed(contents)):
        lose_order(contents)
    contents[key] = value


@implements(operator.setitem, always=True)
def set_item(target: Any, key: Any, value: Any) -> None:
    if type(target) is Choice:
        distribute(target, lambda option: set_item(option, key, value))
    elif type(key) is Choice:
        distribute(key, lambda option: set_item(target, option, value))
    elif type(target) in _FLAT:
        changed = holding(asarray(target.base).cells.flatten(), kind_of(target.base))
        indexing.set_item(changed, key, value)
        set_item(target.base, ..., holding(changed.cells.reshape(target.base.shape), changed.kind))
    elif isinstance(target, Array | np.ndarray):
        indexing.set_item(live(target), key, value)
    elif (own := users_method(target, "__setitem__")) is not None:
        own(key, value)
    elif isinstance(target, dict):
        set_dict_item(target, key, value)
    elif isinstance(target, list):
        _set_list_item(target, key, value)
    elif isinstance(target, tuple | str) or number_kind(target) is not None:
        raise TypeError(f"a `{type(target).__name__}` does not support item assignment")
    else:
        refuse(f"a `{type(target).__name__}` cannot be written to", "Use an array, list or dict")


def _set_list_item(target: list[Any], key: Any, value: Any) -> None:
    if write_claimed(Use.WRITE, target, key, value):
        return
    rewritable(target)
    if type(key) is slice:
        key, value = concrete(key, "the bound of a slice"), list(elements(value))
    known, index = _known_index(key)
    if known:
        writable(target)[index] = value
        return
    position = checked_index(index, len(live(target)))
    contents = writable(target)
    contents[:] = [merge(ir.equal(position, i), value, old) for i, old in enumerate(contents)]


@implements(operator.delitem, always=True)
def delete_item(target: Any, key: Any) -> None:
    if not isinstance(target, list | dict):
        raise TypeError(f"a `{type(target).__name__}` does not support item deletion")
    require_known_keys(target)
    del rewritable(target)[concrete(key, "what is deleted")]
