"""Long arrays, which hold a serial number for each element instead of the element itself.

Every array that is computed gets the next run of numbers. NumPy then slices, rolls, joins and
overwrites arrays of numbers just as it would the real ones, views and all. When an array is used,
its numbers say which items of which sources to gather.
"""

from __future__ import annotations

import math
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ... import ir
from ...ir.core.tables import Shape, Table, without_repeats
from .dtypes import Held, to_dtype
from .sources import Computed, Constant, Source, Unknown, from_nodes, in_lanes, lanes_of, parts_of
from .symbolic import (
    BOOL,
    COMPLEX,
    Array,
    Kind,
    Scalar,
    bool_node,
    complex_nodes,
    dtype_of,
    kind_of,
)
from .trace import current, require_room


def root_of(array: np.ndarray) -> np.ndarray:
    """The array that owns a view's memory."""
    base: Any = array.base
    while base is not None:
        if isinstance(base, np.ndarray):
            array = base
        base = getattr(base, "base", None)
    return array


def is_long(size: int) -> bool:
    """Whether an array of this size is kept whole."""
    return size > ir.MOST_UNROLLED and current().keeps_arrays


class Numbered(Array):
    """An array of serial numbers."""

    __slots__ = ()

    @property
    def cells(self) -> np.ndarray:
        return self._items

    @property
    def items(self) -> np.ndarray:
        """A copy, which cannot be written to, and is spoiled by a write to the array."""
        trace, numbers = current(), self._items
        trace.spend(0, self.size)
        items = np.empty_like(numbers, object)
        items[...] = np.fromiter(
            map(numbering().element, numbers.ravel().tolist()), object
        ).reshape(self.shape)
        trace.views_of(root_of(numbers)).append(weakref.ref(items))
        view = items.view()
        view.flags.writeable = False
        return view

    @property
    def held(self) -> Held:
        return numbering().source_of(self._items.flat[0]).held if self.size else self.kind

    @property
    def ingredients(self) -> Iterable[Any]:
        return [node for source in numbering().sources_of(self._items) for node in source.nodes]


def holding(cells: np.ndarray, kind: Kind) -> Array:
    """The array of these elements or serial numbers."""
    return Array(cells, kind) if cells.dtype == object else Numbered(cells, kind)


class Flags(Sequence[ir.Node]):
    """The conditions of a long mask."""

    def __init__(self, mask: Array) -> None:
        self.array = Numbered(numbers_of(mask).flatten(), BOOL)
        self.node = bool_node(whole(mask))

    def __len__(self) -> int:
        return self.array.size

    def __getitem__(self, index: Any) -> Any:
        current().spend(0, 1)
        return bool_node(numbering().element(self.array.cells[index]))

    def __hash__(self) -> int:
        return hash(self.node)

    def __eq__(self, other: object) -> bool:
        return type(other) is Flags and other.node is self.node and len(other) == len(self)


class Numbering:
    """The sources of one trace, in the order of their numbers."""

    def __init__(self) -> None:
        self._sources: list[Source] = []
        self._starts = [0]
        # The numbers of single elements, so that one which is taken out and put back has its own.
        self._numbers: dict[Any, int] = {}

    def add(self, source: Source) -> np.ndarray:
        first, size = self._starts[-1], math.prod(source.shape)
        require_room(size)
        self._sources.append(source)
        self._starts.append(first + size)
        return np.arange(first, first + size).reshape(source.shape)

    @cached_property
    def lost(self) -> int:
        """The number of an element that is not known."""
        return int(self.add(Unknown(())))

    def number(self, element: Any) -> int:
        key = _key(element)
        if key not in self._numbers:
            self._numbers[key] = int(self.add(source_for(element, ())))
        return self._numbers[key]

    def source_of(self, number: int) -> Source:
        return self._sources[bisect_right(self._starts, number) - 1]

    def element(self, number: int) -> Any:
        k = bisect_right(self._starts, number) - 1
        source, position = self._sources[k], int(number) - self._starts[k]
        if type(source) is Constant:
            return source.values.flat[position]
        element = source.at(Table((), None, position, ()))
        self._numbers.setdefault(_key(element), int(number))
        return element

    def sources_of(self, numbers: np.ndarray) -> list[Source]:
        return [source for source, _, _ in self.groups(without_repeats(numbers))]

    def groups(self, numbers: np.ndarray) -> Iterator[tuple[Source, Any, np.ndarray]]:
        """Each source, where among the numbers it is (None for everywhere), and which items."""
        if not numbers.size:
            return
        k = bisect_right(self._starts, numbers.min()) - 1
        if numbers.max() < self._starts[k + 1]:
            yield self._sources[k], None, numbers - self._starts[k]
            return
        flat = numbers.ravel()
        owners = np.searchsorted(self._starts, flat, "right") - 1
        order = np.argsort(owners, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            k = owners[places[0]]
            yield self._sources[k], places, flat[places] - self._starts[k]

    def constants(self, numbers: np.ndarray, held: Held) -> np.ndarray | None:
        """The values, if all are known."""
        ends = numbers.flat[[0, numbers.size // 2, -1]] if numbers.size else ()
        if any(type(self.source_of(number)) is not Constant for number in ends):
            return None
        values = np.empty_like(numbers, to_dtype(held))
        for source, places, items in self.groups(numbers):
            if type(source) is not Constant:
                return None
            values.flat[slice(None) if places is None else places] = source.values.flat[
                items.ravel()
            ]
        return values

    def is_unrolled(self, numbers: np.ndarray) -> bool:
        """Whether most of the elements that are computed were computed one by one."""
        groups = [(source, items) for source, _, items in self.groups(without_repeats(numbers))]
        computed = [(source, items) for source, items in groups if type(source) is not Constant]
        single = sum(not source.shape for source, _ in computed)
        return 2 * single > sum(items.size for _, items in computed)

    def whole(self, numbers: np.ndarray) -> Any:
        compact = without_repeats(numbers)
        groups = list(self.groups(compact))
        first, _, items = groups[0]
        if len(groups) == 1:
            return first.at(Table.of(np.broadcast_to(items, numbers.shape)))
        parts = [_part(*group, compact.shape) for group in groups if type(group[0]) is not Constant]
        known = [group for group in groups if type(group[0]) is Constant]
        if known:
            places = np.concatenate([places for _, places, _ in known])
            values = np.concatenate([source.values.flat[items] for source, _, items in known])  # type: ignore[attr-defined]
            order = np.argsort(places)
            own = Constant(values[order]), places[order], np.arange(len(order))
            parts.append(_part(*own, compact.shape))
        kind = kind_of(parts[0][0])
        nodes = [_nodes(value, kind) for value, _ in parts]
        lanes = lanes_of(*(node for each in nodes for node in each))
        tables = [in_lanes(at, lanes) for _, at in parts]
        joined = (zip(each, tables, strict=True) for each in zip(*nodes, strict=True))
        return from_nodes((ir.scatter_add(x, compact.shape + lanes) for x in joined), first.held)


def _part(source: Source, places: np.ndarray, items: np.ndarray, shape: Shape) -> tuple[Any, Table]:
    """A source's share of an array, in whatever shape keeps its positions evenly spaced."""
    if len(items) == 1:
        return source.at(Table.of(items[0])), Table.of(places[0])
    is_whole = type(source) is Computed and len(items) == math.prod(source.shape)
    if is_whole and np.bincount(items).max() == 1:
        ordered = np.empty_like(places)
        ordered[items] = places
        return source.at(Table.range(source.shape)), Table.of(ordered.reshape(source.shape))
    box = tuple(int(np.ptp(along)) + 1 for along in np.unravel_index(places, shape))
    if math.prod(box) == len(places):
        places, items = places.reshape(box), items.reshape(box)
    return source.at(Table.of(items)), Table.of(places)


def _nodes(value: Any, kind: Kind) -> tuple[ir.Node, ...]:
    return (bool_node(value),) if kind is BOOL else complex_nodes(value)[: 1 + (kind is COMPLEX)]


def _key(element: Any) -> Any:
    if type(element) is not Scalar:
        return type(element), element.tobytes()
    return *parts_of(element), element.kind, element.narrow, element.integer


def numbering() -> Numbering:
    trace = current()
    if trace.numbering is None:
        trace.numbering = Numbering()
    return trace.numbering


def source_for(value: Any, shape: Shape) -> Source:
    if type(value) is Scalar:
        tables = [ir.table_of(node) for node in parts_of(value)]
        if not shape or None in tables or math.prod(lanes := lanes_of(*parts_of(value))) > 1:
            return Computed(value, shape)
        real, *imaginary = (table.compact for table in tables if table)
        known = (real + 1j * imaginary[0] if imaginary else real).astype(dtype_of(value))
        value = np.broadcast_to(known, shape + lanes).reshape(shape)
    return Constant(np.broadcast_to(value, shape))


def from_whole(value: Any, shape: Shape) -> Numbered:
    """A new array, all of whose elements this value stands for."""
    return Numbered(numbering().add(source_for(value, shape)), kind_of(value))


def numbers_of(array: Array) -> np.ndarray:
    """The serial numbers of its elements, which are its own memory if it holds such."""
    cells = array.cells
    if cells.dtype != object:
        return cells
    compact, numbers = without_repeats(cells), np.empty_like(cells, int)
    found = np.fromiter(map(numbering().number, compact.flat), int, compact.size)
    numbers[...] = found.reshape(compact.shape)
    return numbers


def whole(array: Array) -> Any:
    """The value that stands for all its elements, of which it must have some."""
    return numbering().whole(numbers_of(array))


def whole_nodes(array: Array) -> list[ir.Node]:
    """The parts of its whole value, with all the array's axes."""
    nodes = _nodes(whole(array), array.kind)
    return [ir.broadcast_to(node, array.shape + lanes_of(*nodes)) for node in nodes]
