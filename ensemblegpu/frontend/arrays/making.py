"""Making arrays, and applying functions of numbers across them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ... import ir
from ..values.conversions import convert
from ..values.dtypes import Held, kind_held, promoted
from ..values.failing import give_up
from ..values.paths import first_of, presence, require_options
from ..values.registry import implements
from ..values.storage import boxed, live, ordered_as
from ..values.symbolic import (
    BOOL,
    Array,
    Choice,
    Masked,
    Maybe,
    Scalar,
    Wrapper,
    describe,
    held_as,
    kind_of,
    number_kind,
)
from ..values.trace import current, refuse, require_no_unit

MASK_REMEDY = "Use `np.where(mask, a, b)`, which keeps the length fixed"


class Flat(Array):
    """`base.flat`, which reads what its base holds now, whatever the order in memory."""

    __slots__ = ("base",)

    def __init__(self, base: Array) -> None:
        super().__init__(np.empty(base.size, bool), base.kind)
        self.base = base

    @property
    def items(self) -> np.ndarray:
        return asarray(self.base).items.ravel()

    @property
    def held(self) -> Held:
        return held_as(self.base)


def from_elements(
    elements: Iterable[Any], shape: tuple[int, ...], held: Held | None = None
) -> Array:
    """A new array of these numbers, promoted to a common type unless one is given."""
    elements = list(elements)
    if held is None:
        held = promoted(map(held_as, elements))
    items = np.fromiter((convert(x, held) for x in elements), object, len(elements))
    return Array(items.reshape(shape), kind_held(held))


def astype(array: Array, held: Held) -> Array:
    if array.held == held:
        return array
    items = array.items
    converted = from_elements(items.flat, array.shape, held)
    return Array(ordered_as(converted.items, items), converted.kind)


def unwrap(array: Array) -> Any:
    """NumPy's habit of giving a number for an array with no axes."""
    return array if array.ndim else array.items[()]


def is_window(x: Any) -> bool:
    """Whether this is a slice such as `y[i : i + 2]`, which only an end of the array shortens.

    It may be used as an array of its full length. The member then fails where it is shorter.
    """
    return type(x) is Masked and x.mask in current().windows


@implements(Array, always=True)
def asarray(x: Any) -> Array:
    """Anything array-like. It is a view of `x` only if that holds computed values."""
    x = live(x)
    if isinstance(x, Array):
        return x
    if number_kind(x) is not None:
        return from_elements([x], ())
    if type(x) is Choice:
        return collapse(x)
    if isinstance(x, Wrapper):
        return asarray(x.as_array())
    if is_window(x):
        give_up(~x.mask[-1])
        return x.array
    if type(x) is Masked or type(x) is Maybe:
        refuse("the length of this array depends on computed values", MASK_REMEDY)
    require_no_unit(x)
    if isinstance(x, np.matrix | np.ma.MaskedArray):
        refuse(f"this use of `np.{type(x).__name__}` cannot be compiled", "Use `np.array` and `@`")
    if isinstance(x, np.ndarray) and x.dtype == object:
        if any(isinstance(item, np.ndarray | list) for item in x.flat):
            refuse("this array's items are arrays or lists", "Join them first, with `np.stack`")
        x = x.tolist()
    if isinstance(x, list | tuple):
        return _nested(x)
    constant = np.asarray(x)
    if constant.dtype == object:
        if not isinstance(x, np.ndarray) and number_kind(constant.flat[0]) is None:
            raise TypeError(f"numbers are needed, not {describe(x)}")
        return asarray(constant)
    return boxed(constant)


def _nested(rows: Sequence[Any]) -> Array:
    if all(number_kind(row) is not None for row in rows):
        return from_elements(rows, (len(rows),))
    parts = [asarray(row) for row in rows]
    if len({part.shape for part in parts}) > 1:
        shapes = ", ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise ValueError(f"the items of a sequence have different shapes: {shapes}")
    held = promoted(part.held for part in parts)
    return (
        Array(np.array([astype(part, held).items for part in parts], object), kind_held(held))
        if (parts[0].ndim)
        else from_elements(map(unwrap, parts), (len(parts),))
    )


def pack(x: Any) -> Any:
    """A new array of nested sequences of numbers, or the number itself."""
    array = asarray(x)
    return unwrap(Array(array.items.copy(), array.kind))


def collapse(choice: Choice) -> Array:
    """A copy of whichever array-like was chosen."""
    require_options(choice)
    arrays = [(condition, asarray(value)) for condition, value in choice.options]
    if len({array.shape for _, array in arrays}) != 1:
        refuse(
            "the shape of this value depends on computed values",
            "Give it the same shape on every branch",
        )
    conditions = [condition for condition, _ in arrays]
    columns = zip(*(array.items.flat for _, array in arrays), strict=True)
    merged = (first_of(zip(conditions, column, strict=True)) for column in columns)
    return from_elements(merged, arrays[0][1].shape)


def collapsed(value: Any) -> Any:
    """A choice among arrays of one shape as one array, for code that only reads it."""
    if type(value) is Choice:
        shapes = {
            option.shape if isinstance(option, Array | np.ndarray) else None
            for _, option in value.options
        }
        if len(shapes) == 1 and None not in shapes:
            are_flags = {kind_of(option) is BOOL for _, option in value.options}
            return collapse(value) if len(are_flags) == 1 else value
    return value


def selection(x: Any) -> Array | Masked:
    """As `asarray`, but the length may be computed."""
    x = x.as_array() if isinstance(x, Wrapper) else live(x)
    if type(x) is Masked:
        return x
    if isinstance(x, list | tuple) and current().has_gaps and Maybe in map(type, x):
        mask, rows = zip(*map(presence, x), strict=True)
        return Masked(_nested(rows), mask)
    return asarray(x)


def elementwise(function: Callable[..., Any], *operands: Any, kind: Held | None = None) -> Any:
    """Broadcast a function of numbers, which it gets as NumPy's scalars or as `Scalar`s."""
    if None not in map(number_kind, operands):
        result = function(*(convert(x, held_as(x)) for x in operands))
        return convert(result, held_as(result) if kind is None else kind)
    arrays = [selection(x) for x in operands]
    masks = {x.mask for x in arrays if isinstance(x, Masked)}
    if masks:
        return _masked_elementwise(function, arrays, masks, kind)
    items = [x.items for x in arrays]
    shape = np.broadcast_shapes(*(x.shape for x in items))
    current().spend(1, math.prod(shape))
    columns = [x.flat if x.shape == shape else np.broadcast_to(x, shape).flat for x in items]
    if kind is None and 0 in shape:
        kind = held_as(function(*(convert(1, x.held) for x in arrays)))
    result = from_elements(map(function, *columns), shape, kind)
    return unwrap(Array(ordered_as(result.items, *items), result.kind))


def _masked_elementwise(
    function: Callable[..., Any], arrays: list[Any], masks: set[Any], kind: Held | None
) -> Any:
    ranks = {x.array.ndim for x in arrays if type(x) is Masked}
    whole = [x for x in arrays if type(x) is not Masked and x.size > 1]
    if len(masks) > 1 or len(ranks) > 1 or any(x.ndim >= max(ranks) for x in whole):
        if any(map(is_window, arrays)):
            full = (asarray(x) if is_window(x) else x for x in arrays)
            return elementwise(function, *full, kind=kind)
        refuse("arrays are combined whose lengths depend on different conditions", MASK_REMEDY)
    rows = (x.array if type(x) is Masked else x for x in arrays)
    return Masked(elementwise(function, *rows, kind=kind), masks.pop())


def conditions_of(mask: Array) -> tuple[ir.Node, ...]:
    flags = astype(mask, BOOL).items.flat
    return tuple(x.node if type(x) is Scalar else ir.const(x, ir.BOOL) for x in flags)
