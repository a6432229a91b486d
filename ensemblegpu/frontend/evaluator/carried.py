"""What an IR loop carries from one pass to the next, and in which form.

A form says which parts of a value vary. It widens until it fits the value both before and after a
pass; the varying parts are then the loop's variables.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ... import ir
from ..arrays.making import asarray, astype, collapsed, from_elements
from ..values.dtypes import Held, IntegerWhere, Narrow, Unsure, either, kind_held
from ..values.numbering import from_whole, is_long, whole_nodes
from ..values.paths import first_of, maybe, presence, same
from ..values.scalars import where_integer
from ..values.storage import born, live
from ..values.symbolic import (
    BOOL,
    COMPLEX,
    LOST,
    MISSING,
    REAL,
    UNUSED,
    Array,
    Choice,
    Maybe,
    Scalar,
    bool_node,
    complex_nodes,
    describe,
    held_as,
    is_numpy,
    number_kind,
    real_node,
)
from ..values.trace import refuse


@dataclass(frozen=True, eq=False)
class Fixed:
    value: Any


@dataclass(frozen=True)
class Number:
    """`mixed` says that it is an integer on some passes and a float on others."""

    held: Held
    numpy: bool
    mixed: bool = False

    @classmethod
    def of(cls, held: Held, numpy: bool) -> Number:
        return cls(REAL, numpy, True) if isinstance(held, IntegerWhere) else cls(held, numpy)

    def joined(self, other: Number) -> Number:
        held = either(self.held, other.held)
        mixed = held is REAL and any(x.mixed or kind_held(x.held) < REAL for x in (self, other))
        return Number(held, self.numpy or other.numpy, mixed)


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, ...]
    element: Number


@dataclass(frozen=True)
class Items:
    type: Any
    forms: tuple[Any, ...]


@dataclass(frozen=True)
class Optional:
    """A value that is `absent`, on some paths: `MISSING`, None, or the 0 that a sum starts at."""

    form: Any
    absent: Any


# A value that the loop makes anew on each pass, and that cannot be used after it.
_LOST = Fixed(LOST)
_ANY = Fixed(UNUSED)


def is_array_sum(form: Any) -> bool:
    """Whether this is the form of `total` in `total = 0` and then `total += array`."""
    return type(form) is Optional and type(form.form) is Grid and type(form.absent) in (int, float)


def _split(value: Any, absent: Any) -> tuple[ir.Node, Any]:
    """Where a value is not `absent`, and what it is there."""
    if absent is MISSING or value is UNUSED:
        return presence(value)
    if type(value) is Choice and any(option is absent for _, option in value.options):
        exists = ir.FALSE
        for condition, option in reversed(value.options):
            exists = ~condition & exists if option is absent else condition | exists
        return exists, first_of(pair for pair in value.options if pair[1] is not absent)
    return (ir.FALSE, UNUSED) if value is absent else (ir.TRUE, value)


def _flattened(value: Any) -> Any:
    """A choice among arrays or lists of one shape, as one array or list."""
    if type(value) is Choice and all(type(option) is list for _, option in value.options):
        rows = [(condition, tuple(live(option))) for condition, option in value.options]
        if len({len(row) for _, row in rows}) == 1:
            return list(first_of(rows))
    return collapsed(value)


def _absence(value: Any) -> Any:
    if value is MISSING or type(value) is Maybe:
        return MISSING
    options = [option for _, option in value.options] if type(value) is Choice else [value]
    if any(option is None for option in options):
        return None
    others = [option for option in options if not isinstance(option, Array | np.ndarray)]
    is_sum = 0 < len(others) < len(options) and type(others[0]) in (int, float)
    return others[0] if is_sum and all(x is others[0] for x in others) else UNUSED


def _form_of(value: Any) -> Any:
    value = _flattened(value)
    if (absent := _absence(value)) is not UNUSED and value is not UNUSED:
        return Optional(_form_of(_split(value, absent)[1]), absent)
    if number_kind(value) is not None:
        return Number.of(held_as(value), is_numpy(value))
    if isinstance(value, Array | np.ndarray):
        return Grid(value.shape, Number.of(held_as(live(value)), True))
    if isinstance(value, tuple) or type(value) is list:
        return Items(type(value), tuple(map(_form_of, live(value))))
    return _ANY if value is UNUSED else _LOST


def widened(form: Any, value: Any) -> Any:
    """The narrowest form that covers this one and the value. It equals `form` if that fits."""
    if type(form) is Fixed and form is not _ANY:
        if form is _LOST or same(form.value, value):
            return form
        if _form_of(form.value) is _LOST:
            _refuse_change(form.value)
        is_number = type(form.value) in (int, float)
        grows = is_number and type(_form_of(_split(value, form.value)[1])) is Grid
        form = Optional(_ANY, form.value) if grows else _form_of(form.value)
    if type(form) is Optional:
        value = _split(value, form.absent)[1]
    return _joined(form, _form_of(value), value)


def _joined(a: Any, b: Any, value: Any) -> Any:
    if a is _ANY or b is _ANY:
        return b if a is _ANY else a
    if type(a) is Optional or type(b) is Optional:
        absent = (a if type(a) is Optional else b).absent
        a, b = (x.form if type(x) is Optional and x.absent is absent else x for x in (a, b))
        return Optional(_joined(a, b, value), absent)
    if type(a) is type(b) is Number:
        return a.joined(b)
    if type(a) is type(b) is Grid and a.shape == b.shape:
        return Grid(a.shape, a.element.joined(b.element))
    if type(a) is type(b) is Items and a.type is b.type and len(a.forms) == len(b.forms):
        return Items(
            a.type, tuple(_joined(*pair, value) for pair in zip(a.forms, b.forms, strict=True))
        )
    return _LOST if a is b else _refuse_change(value)


def _refuse_change(value: Any) -> NoReturn:
    refuse(
        f"a loop whose length depends on computed values changes the type or shape of"
        f" {describe(value)}",
        "Carry only numbers, and arrays of a fixed shape, from one pass to the next",
    )


def _is_whole(form: Any) -> bool:
    return type(form) is Grid and is_long(math.prod(form.shape)) and not form.element.mixed


def nodes_of(form: Any, value: Any) -> Iterator[ir.Node]:
    if type(form) is Optional:
        exists, value = _split(_flattened(value), form.absent)
        yield exists
        yield from nodes_of(form.form, value)
    elif type(form) is Number:
        value = False if value is UNUSED else value
        if kind_held(form.held) is COMPLEX:
            yield from complex_nodes(value)
        else:
            yield bool_node(value) if form.held is BOOL else real_node(value)
        if form.mixed:
            yield where_integer(value)
    elif _is_whole(form):
        array = np.zeros(form.shape, bool) if value is UNUSED else value
        yield from whole_nodes(astype(asarray(array), form.element.held))
    elif type(form) is Grid:
        items = [UNUSED] * math.prod(form.shape) if value is UNUSED else asarray(value).items.flat
        for item in items:
            yield from nodes_of(form.element, item)
    elif type(form) is Items:
        value = _flattened(value)
        for i, each in enumerate(form.forms):
            yield from nodes_of(each, UNUSED if value is UNUSED else live(value)[i])


def value_of(form: Any, nodes: Iterator[ir.Node], made: list[Any]) -> Any:
    """The inverse of `nodes_of`. The lists and arrays that it makes are added to `made`."""
    if type(form) is Optional:
        exists, value = next(nodes), value_of(form.form, nodes, made)
        if form.absent is MISSING:
            return maybe(exists, value)
        return Choice([(exists, value), (ir.TRUE, form.absent)])
    if type(form) is Number:
        kind = kind_held(form.held)
        number = Scalar(next(nodes), kind, next(nodes) if kind is COMPLEX else None, form.numpy)
        number.integer = next(nodes) if form.mixed else None
        number.narrow = form.held if isinstance(form.held, Narrow | Unsure) else None
        return number
    if _is_whole(form):
        made.append(from_whole(value_of(form.element, nodes, made), form.shape))
        return made[-1]
    if type(form) is Grid:
        items = [value_of(form.element, nodes, made) for _ in range(math.prod(form.shape))]
        held = held_as(items[0]) if items else form.element.held
        made.append(from_elements(items, form.shape, held))
        return made[-1]
    if type(form) is Items:
        items = [value_of(each, nodes, made) for each in form.forms]
        if form.type is not list:
            return tuple.__new__(form.type, items)
        made.append(born(items))
        return items
    return form.value
