"""The arrays and lists that a loop writes to, while its passes are run side by side.

Each statement is then done for all the passes before the next. That is right if no two accesses of
one element, of which one writes, change their order. So every access is recorded, and checked.
"""

from __future__ import annotations

import enum
import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ... import ir
from ...ir.core.tables import Shape, without_repeats
from ..values.constants import nodes_in
from ..values.conversions import convert, stored
from ..values.dtypes import kind_held
from ..values.numbering import Numbered, from_whole, is_long, numbering, numbers_of, root_of, whole
from ..values.scalars import add, choose
from ..values.sources import Unknown
from ..values.storage import as_view, live, spoil, spoil_false_views, touch, writable
from ..values.symbolic import BOOL, LOST, MISSING, REAL, Array, Masked, Scalar, kind_of, number_kind
from ..values.trace import conjunction, current, refuse
from .folding import summed_at
from .keys import Picks, known_key
from .making import asarray, from_elements


class Unclaimed(BaseException):
    """The outermost loop must begin again, with a claim on this memory or list."""

    def __init__(self, container: Any) -> None:
        self.container = container


def decline(reason: str) -> NoReturn:
    refuse(f"the passes of this loop cannot be run side by side: {reason}", "Run them in turn")


class Use(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    ADD = enum.auto()  # Additions to an element may come in any order.


class _Access(NamedTuple):
    """Its arrays have the lanes as their last axes. It is made only where it `counts`."""

    use: Use
    positions: np.ndarray
    counts: np.ndarray


# How many accesses a claim has had, and its contents then.
Record = tuple[int, np.ndarray]


class Claim:
    """Holds a container's contents. Meanwhile that holds what cannot be used in any other way."""

    def __init__(self, container: Any) -> None:
        self._container, self._before = container, container.copy()
        self._accesses: list[_Access] = []
        # Copies that stand for views of it, and that a write would leave behind.
        self.rows: list[weakref.ref[np.ndarray]] = []
        if type(container) is list:
            if not all(number_kind(x) is not None and BOOL < kind_of(x) <= REAL for x in container):
                decline("it writes to a list of other things than real numbers")
            self._first = numbers_of(from_elements(container, (len(container),), REAL))
            container[:] = [LOST] * len(container)
        else:
            self._first = self._before.ravel()
        self._contents, self.held = self._first.copy(), Numbered(self._first).held
        if type(container) is not list:
            container[...] = numbering().add(Unknown(container.shape, self.held))
            self._start = container.flat[0]

    def positions_in(self, view: Any) -> np.ndarray:
        """Where the elements of a view of the container are in it."""
        return np.arange(len(view)) if type(view) is list else view.cells - self._start

    def release(self, *, keep: bool) -> None:
        container = self._container
        container[:] = self._before
        if keep:
            touch(container)
            if type(container) is not list:
                spoil_false_views(container)
                container[...] = self._contents.reshape(container.shape)
            for i in (
                np.flatnonzero(self._contents != self._first) if type(container) is list else ()
            ):
                container[i] = numbering().element(self._contents[i])

    def read(self, positions: np.ndarray) -> Any:
        """The whole value of elements, whose positions have the lanes as their last axes."""
        self._accesses.append(_Access(Use.READ, positions, _known_part()))
        return self._at(positions)

    def write(self, use: Use, positions: np.ndarray, value: Any) -> None:
        """Set or add to elements, on the paths that are being followed."""
        trace, counts = current(), _known_part()
        shape = positions.shape[: positions.ndim - len(trace.lanes)] + trace.lanes
        positions, counts = np.broadcast_to(positions, shape), np.broadcast_to(counts, shape)
        self._accesses.append(_Access(use, positions, counts))
        if kind_of(value) > kind_held(self.held):
            decline("it converts what it writes")
        is_whole = kind_of(value) is BOOL or (kind_of(value) < REAL and type(value) is Scalar)
        if is_whole and use is Use.WRITE and type(self._container) is list:
            decline("it writes integers or truth values to a list, which is held as floats")
        if use is Use.ADD and _repeats_in_a_lane(positions):
            decline("one index has an element twice, to which NumPy adds only once")
        where = conjunction(x for x in trace.conditions if x.op is not ir.Op.TABLE)
        otherwise = convert(0, self.held) if use is Use.ADD else self._at(positions)
        value = convert(choose(where, stored(value, self.held), otherwise), self.held)
        with _without_lanes():
            chosen: Any = ... if counts.all() else counts
            targets, values = positions[chosen], from_whole(value, shape).cells[chosen]
            if use is Use.ADD and targets.size:
                targets, values = self._sums(targets, Numbered(values, kind_held(self.held)))
            self._contents[targets] = values
        while self.rows:
            if (row := self.rows.pop()()) is not None:
                spoil(row)

    def _sums(self, positions: np.ndarray, terms: Array) -> tuple[np.ndarray, np.ndarray]:
        compact = without_repeats(positions)
        targets, places = np.unique(compact, return_inverse=True)
        if len(targets) == compact.size:
            targets, places = compact, np.arange(compact.size)
        places = np.broadcast_to(places.reshape(compact.shape), positions.shape)
        sums = whole(summed_at(terms, places, targets.shape))
        total = _plus(numbering().whole(self._contents[targets]), sums)
        return targets, from_whole(convert(total, self.held), targets.shape).cells

    def _at(self, positions: np.ndarray) -> Any:
        with _without_lanes():
            compact = without_repeats(positions)
            return numbering().whole(
                np.asarray(self._contents[compact if compact.size > 1 else compact.flat[0]])
            )

    @property
    def is_written(self) -> bool:
        return any(each.use is not Use.READ for each in self._accesses)

    def record(self) -> Record:
        return len(self._accesses), self._contents.copy()

    def go_back(self, record: Record) -> None:
        del self._accesses[record[0] :]
        self._contents = record[1]

    def keeps_order(self, since: Record | None, lanes: Shape) -> bool:
        """Whether the accesses since then are in an order that passes in turn would allow."""
        order = np.arange(math.prod(lanes)).reshape(lanes[::-1]).T
        latest = {use: np.full(len(self._contents), -1) for use in Use}
        for use, positions, counts in self._accesses[since[0] if since else 0 :]:
            positions, counts, passes = np.broadcast_arrays(positions, counts, order)
            at, passes = positions[counts], passes[counts]
            if use is Use.WRITE and np.bincount(at).max(initial=0) > 1:
                return False
            for other in Use:
                if (other is not use or use is Use.WRITE) and (latest[other][at] > passes).any():
                    return False
            np.maximum.at(latest[use], at, passes)
        return True


def _repeats_in_a_lane(positions: np.ndarray) -> bool:
    by_lane = positions.reshape(-1, math.prod(current().lanes))
    return len(by_lane) > 1 and not np.diff(np.sort(by_lane, axis=0), axis=0).all()


def _plus(a: Any, b: Any) -> Any:
    return add(a, b) if Scalar in (type(a), type(b)) else a + b


def _known_part() -> np.ndarray:
    """Which lanes may be on the path that is being followed."""
    found = np.array(True)
    for condition in current().conditions:
        if condition.op is ir.Op.TABLE:
            found = found & condition.attr.compact
    return found


@contextmanager
def _without_lanes() -> Iterator[None]:
    """Within the block, the lanes are axes like any other."""
    trace = current()
    lanes, trace.lanes = trace.lanes, ()
    try:
        yield
    finally:
        trace.lanes = lanes


def claim_on(container: Any) -> Claim | None:
    """That on a list, or on the memory of an array, which must be live."""
    passes = current().passes
    if passes is None or type(container) not in (list, Numbered):
        return None
    return passes.claims.get(id(container if type(container) is list else root_of(container.cells)))


def _claimed_positions(claim: Claim, view: Any, key: Any) -> tuple[np.ndarray, tuple[int, ...]]:
    """Those that a key picks in each lane, and the shape of what it picks."""
    key = known_key(key)[1]
    key, positions = key if type(key) is tuple else (key,), claim.positions_in(view)
    if Masked in map(type, key):
        decline("it selects by a computed mask")
    plan = Picks(positions.shape, key)
    tables = list(map(ir.table_of, plan.whole_indices()))
    if None in tables:
        decline("it writes at a computed index")
    found = positions[tuple(table.compact for table in tables if table)]
    shape = np.broadcast_shapes(plan.shape + (1,) * len(current().lanes), found.shape)
    return np.broadcast_to(found, shape), plan.shape


def item_of_claimed(claim: Claim, view: Any, key: Any) -> Any:
    positions, shape = _claimed_positions(claim, view, key)
    value = claim.read(positions)
    if not shape:
        return value
    row = from_whole(value, shape)
    as_view(row, view)
    claim.rows.append(weakref.ref(root_of(row.cells)))
    return row


def read_claimed(container: Any, key: Any) -> Any:
    """An item of a list, or `MISSING` if no loop has a claim on that."""
    claim = claim_on(container)
    return MISSING if claim is None else item_of_claimed(claim, container, key)


def write_claimed(use: Use, container: Any, key: Any, value: Any) -> bool:
    """Write to an array or a list through its claim, if it has or needs one."""
    if current().passes is None:
        return False
    claim = claim_on(view := live(container))
    if claim is None:
        memory = view if type(view) is list else root_of(getattr(view, "layout", view)).flat
        if not (is_long(len(memory)) and any(node.shape for node in nodes_in(key))):
            return False
        target = writable(container)
        if type(target) not in (list, Numbered):
            decline("it writes to an array of separate numbers")
        raise Unclaimed(target if type(target) is list else root_of(target.cells))
    positions, shape = _claimed_positions(claim, view, key)
    if number_kind(value) is None:
        array = asarray(value)
        numbers = np.empty(shape, int)
        numbers[...] = numbers_of(array)
        value = whole(Numbered(numbers, array.kind))
    claim.write(use, positions, value)
    return True
