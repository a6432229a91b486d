"""Making arrays, and applying functions of numbers across them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ... import ir
from ..values.constants import plain
from ..values.conversions import convert
from ..values.dtypes import Held, IntegerWhere, Narrow, kind_held, promoted, to_dtype
from ..values.failing import give_up
from ..values.numbering import (
    Flags,
    Numbered,
    from_whole,
    holding,
    is_long,
    numbering,
    numbers_of,
    whole,
)
from ..values.paths import first_of, presence, require_options, settled
from ..values.registry import implements
from ..values.sources import constant
from ..values.storage import OWNERS, Stored, boxed, live, ordered_as
from ..values.symbolic import (
    BOOL,
    DTYPE_KINDS,
    REAL,
    Array,
    Choice,
    Kind,
    Masked,
    Maybe,
    Scalar,
    Wrapper,
    describe,
    held_as,
    kind_of,
    number_kind,
)
from ..values.trace import current, refuse, require_no_unit, require_room
from .lanes import across_lanes, more_lanes

MASK_REMEDY = "Use `np.where(mask, a, b)`, which keeps the length fixed"
# A constant is sparse if no more than this share of it is not zero. Each of those then costs about
# as much as the inverse of this many would in a dense product.
SPARSE_SHARE = 0.25
# This many elements of a long array are computed one by one.
_FEW = 16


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
    def cells(self) -> np.ndarray:
        return asarray(self.base).cells.ravel()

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
    if type(array) is Numbered or is_long(array.size):
        is_known, values = plain(array)
        if is_known and isinstance(held, Kind | Narrow) and array.kind <= kind_held(held):
            return boxed(values.astype(to_dtype(held)))
        if not is_known and array.ndim:
            return elementwise(lambda x: convert(x, held), array, kind=held)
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
        return _nested(settled(x))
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
    if not parts[0].ndim:
        return from_elements(map(unwrap, parts), (len(parts),))
    cells = common_cells([astype(part, held) for part in parts])
    return holding(np.array(cells, cells[0].dtype), kind_held(held))


def common_cells(arrays: Sequence[Array]) -> list[np.ndarray]:
    """Those of arrays that are to be joined: serial numbers if that is long, and any has those."""
    cells = [array.cells for array in arrays]
    if all(each.dtype == object for each in cells):
        return cells
    pairs = zip(cells, arrays, strict=True)
    return [numbers_of(holding(each, array.kind)) for each, array in pairs]


def spreading_cells(array: Array, size: int) -> np.ndarray:
    """Those of an array whose elements are to be repeated, to make one of this size."""
    return numbers_of(array) if size > array.size and is_long(size) else array.cells


def pack(x: Any) -> Any:
    """A new array of nested sequences of numbers, or the number itself."""
    array = asarray(x)
    return unwrap(holding(array.cells.copy(), array.kind))


def collapse(choice: Choice) -> Array:
    """A copy of whichever array-like was chosen."""
    require_options(choice)
    trace, arrays = current(), list[tuple[ir.Node, Array]]()
    path = trace.conditions
    try:
        for condition, value in choice.options:
            if type(value) is list and trace.has_gaps:
                trace.conditions = (*path, *(~earlier for earlier, _ in arrays), condition)
            arrays.append((condition, asarray(value)))
            trace.conditions = path
    finally:
        trace.conditions = path
    if len({array.shape for _, array in arrays}) != 1:
        refuse(
            "the shape of this value depends on computed values",
            "Give it the same shape on every branch",
        )
    conditions = [condition for condition, _ in arrays]
    if is_long(arrays[0][1].size):
        return elementwise(
            lambda *column: first_of(zip(conditions, column, strict=True)),
            *(array for _, array in arrays),
            kind=promoted(array.held for _, array in arrays),
        )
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
    x = x.as_array() if isinstance(x, Wrapper) else settled(live(x))
    if type(x) is Masked:
        return x
    if isinstance(x, list | tuple) and current().has_gaps and Maybe in map(type, x):
        mask, rows = zip(*map(presence, x), strict=True)
        return Masked(_nested(rows), mask)
    return asarray(x)


def operand(x: Any) -> Any:
    """An array or a selection, left as NumPy's own if it is a constant, which may be large."""
    x = live(x)
    is_numeric = type(x) is np.ndarray and x.dtype.kind in DTYPE_KINDS
    return x if is_numeric else selection(x)


def whole_of(x: Any) -> Any:
    """The value that stands for all the elements of an `operand`."""
    if isinstance(x, np.ndarray):
        return constant(x)
    return x.source.at(ir.Table.range(x.shape)) if type(x) is Stored else whole(x)


def elementwise(function: Callable[..., Any], *operands: Any, kind: Held | None = None) -> Any:
    """Broadcast a function of numbers, which it gets as NumPy's scalars or as `Scalar`s."""
    if None not in map(number_kind, operands):
        numbers = [convert(x, held_as(x)) for x in operands]
        result = across_lanes(function, numbers) if current().lanes else function(*numbers)
        return convert(result, held_as(result) if kind is None else kind)
    arrays = [operand(x) for x in operands]
    masks = {x.mask for x in arrays if isinstance(x, Masked)}
    if masks:
        return _masked_elementwise(function, list(map(selection, arrays)), masks, kind)
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    if _is_better_whole(arrays, math.prod(shape)):
        with contextlib.suppress(ir.NotANumber):
            return _on_wholes(function, arrays, shape, kind)
    current().spend(1, math.prod(shape))
    arrays = list(map(asarray, arrays))
    items = [x.items for x in arrays]
    columns = [x.flat if x.shape == shape else np.broadcast_to(x, shape).flat for x in items]
    if kind is None and 0 in shape:
        kind = held_as(function(*(convert(1, x.held) for x in arrays)))
    found: Iterable[Any] = map(function, *columns)
    if current().lanes:
        found = (across_lanes(function, numbers) for numbers in zip(*columns, strict=True))
    result = from_elements(found, shape, kind)
    return unwrap(Array(ordered_as(result.items, *items), result.kind))


def _is_better_whole(arrays: Sequence[Any], size: int) -> bool:
    """Not if the elements have been computed one by one already, or are few."""
    if size <= _FEW or not current().keeps_arrays:
        return False
    if not is_long(size) and Numbered not in map(type, arrays):
        return False
    full = [x for x in arrays if type(x) in OWNERS and x.size == size and not plain(x)[0]]
    return not full or not all(numbering().is_unrolled(numbers_of(x)) for x in full)


def _on_wholes(
    function: Callable[..., Any], arrays: Sequence[Any], shape: tuple[int, ...], kind: Held | None
) -> Array:
    require_room(math.prod(shape))
    values = [whole_of(x) if x.ndim else unwrap(asarray(x)) for x in arrays]
    with more_lanes(shape):
        result = across_lanes(function, values)
        held = held_as(result) if kind is None else kind
        if isinstance(held, IntegerWhere) and held.condition.shape:
            held = REAL
        result = convert(result, held)
    array = from_whole(result, shape)
    layouts = (x if isinstance(x, np.ndarray) else x.layout for x in arrays)
    return Numbered(ordered_as(array.cells, *layouts), array.kind)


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


def conditions_of(mask: Array) -> Sequence[ir.Node]:
    if is_long(mask.size):
        return Flags(astype(mask, BOOL))
    flags = astype(mask, BOOL).items.flat
    return tuple(x.node if type(x) is Scalar else ir.const(x, ir.BOOL) for x in flags)
