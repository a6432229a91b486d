"""Reading and writing arrays by slices, masks and computed indices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import ir
from ...ir import Op
from ..values.constants import plain, specialised
from ..values.conversions import stored, tagged
from ..values.dtypes import Held, IntegerWhere, kind_held
from ..values.numbering import Flags, Numbered, from_whole, holding, is_long, numbering, numbers_of
from ..values.scalars import choose, where
from ..values.storage import OWNERS, Stored, as_view, input_scalar, live, writable
from ..values.symbolic import (
    BOOL,
    COMPLEX,
    INT,
    REAL,
    Array,
    Masked,
    Scalar,
    boolean,
    held_as,
    kind_of,
    number_kind,
    real_node,
)
from ..values.trace import conjunction, current, refuse
from .claims import Use, claim_on, item_of_claimed, write_claimed
from .keys import Picks, known_key
from .making import (
    MASK_REMEDY,
    asarray,
    astype,
    conditions_of,
    elementwise,
    from_elements,
    is_window,
    pack,
    spreading_cells,
    unwrap,
)
from .memory import Layout

# Up to this many computed elements, a chain of selects beats a trip through memory.
_MOST_SELECTED = 8


def _is_mask(part: Any) -> bool:
    return isinstance(part, Array) and part.kind is BOOL


def _alternatives(shape: Sequence[int], index: Sequence[Any]) -> list[tuple[ir.Node, Any]]:
    """Each place that an index may refer to, with the condition that it does."""
    per_axis = [
        [(ir.equal(i, k), k) for k in range(length)] if isinstance(i, ir.Node) else [(ir.TRUE, i)]
        for i, length in zip(index, shape, strict=True)
    ]
    current().spend(1, math.prod(map(len, per_axis)))
    return [
        (conjunction(condition for condition, _ in place), tuple(k for _, k in place))
        for place in itertools.product(*per_axis)
    ]


def _gather(array: Any, key: tuple[Any, ...]) -> Any:
    plan = Picks(array.shape, key)
    kind, held = kind_of(array), held_as(array)
    if is_long(math.prod(plan.shape)):
        found = Layout.scalar(Layout(array).load(plan.whole_indices()), kind)
        result: Array = from_whole(tagged(found, held), plan.shape)
    else:
        result = from_elements((tagged(x, held) for x in _picked(array, plan)), plan.shape, held)
    if result.ndim and not any(np.ndim(part) for part in key if not isinstance(part, slice)):
        as_view(result, array)
    return unwrap(result)


def _picked(array: Any, plan: Picks) -> list[Any]:
    if plan.candidates <= _MOST_SELECTED and array.size <= 8 * _MOST_SELECTED:
        items, elements = asarray(array).items, []
        for index in plan.indices:
            *others, (_, last) = _alternatives(array.shape, index)
            element = items[last]
            for condition, place in reversed(others):
                element = choose(condition, items[place], element)
            elements.append(element)
        return elements
    layout = Layout(array)
    return [Layout.scalar(layout.load(index), kind_of(array)) for index in plan.indices]


def _rows(array: Any, mask: Array) -> Array:
    """The array with the axes that a mask covers made into one."""
    array = asarray(array)
    if array.shape[: mask.ndim] != mask.shape:
        raise IndexError(f"a mask of shape {mask.shape} indexes an array of shape {array.shape}")
    return holding(array.cells.reshape(mask.size, *array.shape[mask.ndim :]).copy(), array.kind)


def _masked_positions(key: tuple[Any, ...]) -> tuple[Any, Sequence[ir.Node]]:
    """Indices such as `np.nonzero` gives, as arrays of fixed length and their common mask."""
    masks = {part.mask for part in key if type(part) is Masked}
    if len(masks) > 1 or not all(type(part) is Masked and part.array.kind is INT for part in key):
        refuse("an index has a length that depends on computed values", MASK_REMEDY)
    mask = masks.pop()

    def harmless(indices: Array) -> Array:
        if type(mask) is Flags and indices.ndim == 1:
            return indices if plain(indices)[0] else elementwise(where, mask.array, indices, 0)
        pairs = zip(mask, indices.items, strict=True)
        safe = (choose(on, i, 0) if type(i) is Scalar else i for on, i in pairs)
        return from_elements(safe, indices.shape, INT)

    return tuple(harmless(part.array) for part in key), mask


def _without_full_slices(key: tuple[Any, ...]) -> tuple[Any, ...]:
    while key and (key[-1] is Ellipsis or (type(key[-1]) is slice and key[-1] == slice(None))):
        key = key[:-1]
    return key


def _terms(node: ir.Node, scale: float, found: dict[Any, float], depth: int = 8) -> None:
    """Add the node to a sum of multiples of other nodes, whose constant is under None."""
    if node.op is Op.CONST:
        found[None] = found.get(None, 0) + scale * node.attr
    elif depth and node.op in (Op.ADD, Op.SUB):
        _terms(node.args[0], scale, found, depth - 1)
        _terms(node.args[1], scale if node.op is Op.ADD else -scale, found, depth - 1)
    elif depth and node.op is Op.MUL and Op.CONST in (node.args[0].op, node.args[1].op):
        factor, other = node.args if node.args[0].op is Op.CONST else node.args[::-1]
        _terms(other, scale * factor.attr, found, depth - 1)
    else:
        found[node] = found.get(node, 0) + scale


def _width(start: ir.Node, stop: ir.Node) -> int:
    """`stop - start` if that is constant, and otherwise 0."""
    terms: dict[Any, float] = {}
    _terms(stop, 1, terms)
    _terms(start, -1, terms)
    width = int(terms.pop(None, 0))
    # A counted loop can be unrolled instead, which gives a shortened slice its true length.
    return 0 if any(terms.values()) or terms.keys() & current().counters.keys() else width


def _is_computed_slice(key: Any) -> bool:
    if type(key) is not slice or key.step is not None:
        return False
    return not specialised(key, "the bound of a slice")[0]


def _positions(length: int, bounds: slice) -> Masked:
    """The indices that a slice with computed bounds selects."""
    ends = (
        0 if bounds.start is None else bounds.start,
        length if bounds.stop is None else bounds.stop,
    )
    if any(kind_of(end) > INT for end in ends):
        raise TypeError("the bounds of a slice must be integers")
    start, stop = (ir.select(end < 0, end + length, end) for end in map(real_node, ends))
    width = _width(*map(real_node, ends))
    if not 0 < width <= length:
        every, first, end = asarray(np.arange(length)), Scalar(start), Scalar(stop)
        if is_long(length):
            return Masked(every, conditions_of((first <= every) & (end > every)))
        return Masked(every, tuple((start <= i) & (stop > i) for i in range(length)))
    places = [ir.clamp(start, 0, length) + i for i in range(width)]
    mask = tuple((place < stop) & (place < length) for place in places)
    current().windows.add(mask)
    indices = (Scalar(ir.clamp(place, 0, length - 1), INT) for place in places)
    return Masked(from_elements(indices, (width,), INT), mask)


def _between(array: Any, bounds: slice) -> Masked:
    positions = _positions(array.shape[0], bounds)
    rows = pack(get_item(array, positions.array))
    as_view(rows, array)
    return Masked(rows, positions.mask)


def get_item(array: Any, key: Any) -> Any:
    """`array[key]`, for an `Array` or a constant array."""
    if _is_computed_slice(key):
        return _between(array, key)
    known, key = known_key(key)
    if (claim := claim_on(array)) and not (known and isinstance(array.layout[key], np.ndarray)):
        return item_of_claimed(claim, array, key)
    if not known:
        leading = _without_full_slices(key)
        if len(leading) == 1 and _is_mask(leading[0]):
            return Masked(_rows(array, leading[0]), conditions_of(leading[0]))
        if Masked in map(type, key):
            positions, mask = _masked_positions(leading)
            return Masked(asarray(get_item(array, positions)), mask)
        return _gather(array, key)
    if isinstance(array, np.ndarray):
        return array[key]
    if type(array) is Stored:
        parts = key if type(key) is tuple else (key,)
        if all(isinstance(p, int | np.integer | slice | type(None) | type(...)) for p in parts):
            has_ellipsis = any(part is Ellipsis for part in parts)
            example = array.example[parts if has_ellipsis else (*parts, ...)]
            view = Stored(example, array.kind, array.buffer)
            if view.ndim or has_ellipsis:
                return view
            return input_scalar(view.buffer, view.offset, view.kind)
    is_fancy = (
        any(isinstance(part, np.ndarray | list) for part in key) if type(key) is tuple else False
    )
    cells = spreading_cells(array, np.size(array.layout[key])) if is_fancy else array.cells
    picked = cells[key]
    if type(picked) is np.ndarray:
        return holding(picked, array.kind)
    return picked if cells.dtype == object else numbering().element(picked)


def _fitted(value: Any, held: Held, shape: tuple[int, ...], dtype: Any = object) -> np.ndarray:
    """The elements or the serial numbers to store, as NumPy casts and broadcasts them."""
    array = asarray(value)
    if array.kind is COMPLEX and kind_held(held) in (INT, REAL):
        refuse(
            "a complex value is stored in a real array, which would drop its imaginary part",
            "Make the array with `dtype=complex`, and `y0` too if the state is complex",
        )
    fitted = np.empty(shape, dtype)
    if isinstance(held, IntegerWhere):
        array = asarray(elementwise(lambda x: stored(x, held), array, kind=held))
    array = astype(array, held)
    fitted[...] = array.items if fitted.dtype == object else numbers_of(array)
    return fitted


def set_item(array: Any, key: Any, value: Any) -> None:
    known, key = known_key(_positions(array.shape[0], key) if _is_computed_slice(key) else key)
    value = live(value)
    if type(value) in OWNERS and not value.cells.flags.writeable:
        value = holding(value.cells.copy(), value.kind)
    if write_claimed(Use.WRITE, array, key, value):
        return
    if not known:
        _scatter(array, key, value)
        return
    target = writable(array)
    kind, held, cells = number_kind(value), target.held, target.cells
    if kind is not None and kind <= target.kind:
        value = stored(value, held)
        cells[key] = value if cells.dtype == object else numbering().number(value)
        return
    place = cells[key]
    shape = place.shape if type(place) is np.ndarray else ()
    fitted = _fitted(value, held, shape, cells.dtype)
    cells[key] = fitted if type(place) is np.ndarray else fitted[()]


def _write_where(array: Any, mask: Array, value: Any) -> None:
    """`array[mask] = value`, for a long array."""
    rows, held = _rows(array, mask), held_as(array)
    if type(value) is Masked and value.mask == conditions_of(mask):
        value = value.array
    elif asarray(value).size > 1 and asarray(value).ndim >= rows.ndim:
        refuse("an array of fixed length is assigned through a computed mask", MASK_REMEDY)
    new = Numbered(_fitted(value, held, rows.shape, int).reshape(array.shape), kind_held(held))
    flags = get_item(mask, (..., *[None] * (array.ndim - mask.ndim)))
    set_item(array, ..., elementwise(where, flags, new, array, kind=held))


def _scatter(array: Any, key: tuple[Any, ...], value: Any) -> None:
    leading, mask = _without_full_slices(key), None
    if len(leading) == 1 and _is_mask(leading[0]):
        if not leading[0].ndim:
            _scatter(get_item(array, None), (get_item(leading[0], None),), value)
            return
        if is_long(array.size):
            _write_where(array, leading[0], value)
            return
        mask = conditions_of(leading[0])
        _rows(array, leading[0])
        shape = leading[0].shape
        key = tuple(np.indices(shape).reshape(len(shape), -1))
    elif Masked in map(type, key):
        key, mask = _masked_positions(leading)
        fits = type(value) is Masked and value.mask == mask
        if is_window(leading[0]) and not fits and asarray(value).size > 1:
            key, mask = (asarray(leading[0]),), None
    key = known_key(key)[1]
    plan = Picks(array.shape, key)
    if mask is not None:
        if type(value) is Masked and value.mask == mask:
            value = value.array
        elif asarray(value).size > 1 and asarray(value).ndim >= len(plan.shape):
            refuse("an array of fixed length is assigned through a computed mask", MASK_REMEDY)
    held = held_as(array)
    if type(mask) is Flags and (known := plain(key))[0] and len(plan.shape) == 1:
        places = np.arange(array.size).reshape(array.shape)[known[1]]
        if len(np.unique(places)) == places.size:
            new = Numbered(_fitted(value, held, plan.shape, int), kind_held(held))
            old = get_item(array, key)
            set_item(array, key, elementwise(where, mask.array, new, old, kind=held))
            return
    values = _fitted(value, held, plan.shape)
    per_row = values.size // max(len(mask or ()), 1)
    target = writable(array)
    if type(target) is Numbered:
        _write_at(target, plan, values, mask)
        return
    items = target.items
    for i, (index, new) in enumerate(zip(plan.indices, values.flat, strict=True)):
        chosen = ir.TRUE if mask is None else mask[i // per_row]
        for condition, place in _alternatives(array.shape, index):
            items[place] = tagged(where(chosen & condition, new, items[place]), held)


def _write_at(
    target: Numbered, plan: Picks, values: np.ndarray, mask: Sequence[ir.Node] | None
) -> None:
    """Each value goes to whichever of its possible places its computed indices choose."""
    per_row = values.size // max(len(mask or ()), 1)
    for i, (index, new) in enumerate(zip(plan.indices, values.flat, strict=True)):
        chosen = boolean(ir.TRUE if mask is None else mask[i // per_row], True)
        place = tuple(slice(None) if isinstance(k, ir.Node) else k for k in index)
        old = Numbered(target.cells[(*place, ...)], target.kind)
        computed = [ir.cast(k, current().real) for k in index if isinstance(k, ir.Node)]
        for k, along in zip(computed, np.indices(old.shape, sparse=True), strict=True):
            chosen = elementwise(lambda on, own, k=k: on & (own == Scalar(k)), chosen, along * 1.0)
        old.cells[...] = numbers_of(asarray(elementwise(where, chosen, new, old, kind=target.held)))
