"""Arrays that are known while the kernel is built: constants, and positions in other arrays."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np

Shape = tuple[int, ...]


class Table:
    """An immutable array. Equal tables hash alike.

    Integers that rise evenly along each axis, as the positions of a slice, a transpose or a
    broadcast do, are held as an `offset` and `strides`, in no memory.

    Attributes:
        strides: None unless it is affine so. That of an axis of length 1 is 0.
    """

    def __init__(
        self,
        shape: Shape,
        compact: np.ndarray | None = None,
        offset: int = 0,
        strides: Sequence[int] | None = None,
    ) -> None:
        self.shape, self.offset, self._compact = shape, offset, compact
        self.strides = (
            None
            if strides is None
            else tuple(s if n > 1 else 0 for s, n in zip(strides, shape, strict=True))
        )

    @staticmethod
    def of(values: Any) -> Table:
        """The caller must not change the values afterwards."""
        values = np.asarray(values)
        if not values.ndim and values.dtype.kind in "iu":
            return Table((), None, int(values), ())
        compact = without_repeats(values)
        if values.dtype.kind in "iu" and values.size:
            offset = int(compact.flat[0])
            steps = (math.prod(compact.shape[k + 1 :]) for k in range(compact.ndim))
            strides = [int(compact.flat[step % compact.size]) - offset for step in steps]
            found = Table(compact.shape, None, offset, strides)
            corner = offset + sum(s * (n - 1) for s, n in zip(strides, compact.shape, strict=True))
            if compact.flat[-1] == corner and (found.compact == compact).all():
                return found.broadcast_to(values.shape)
        return Table(values.shape, compact)

    @staticmethod
    def range(shape: Shape, offset: int = 0) -> Table:
        """Consecutive positions, in C order."""
        return Table(shape, None, offset, [math.prod(shape[k + 1 :]) for k in range(len(shape))])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def compact(self) -> np.ndarray:
        """The values, with length 1 along each axis that only repeats them."""
        if self._compact is not None:
            return self._compact
        assert self.strides is not None
        total = np.full((1,) * len(self.shape), self.offset)
        for axis, (n, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            if stride:
                along = np.arange(0, n * stride, stride)
                total = total + along.reshape(-1, *[1] * (len(self.shape) - 1 - axis))
        return total

    @property
    def values(self) -> np.ndarray:
        return np.broadcast_to(self.compact, self.shape)

    @property
    def compact_shape(self) -> Shape:
        if self.strides is None:
            return self.compact.shape
        return tuple(n if s else 1 for n, s in zip(self.shape, self.strides, strict=True))

    @property
    def is_range(self) -> bool:
        return self.strides == Table.range(self.shape).strides

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest position."""
        if self.strides is None:
            return int(self.compact.min()), int(self.compact.max())
        spans = [s * (n - 1) for s, n in zip(self.strides, self.shape, strict=True)]
        low, high = (sum(s for s in spans if s * sign > 0) for sign in (-1, 1))
        return self.offset + low, self.offset + high

    @cached_property
    def is_injective(self) -> bool:
        """Whether no position comes twice."""
        if self.compact_shape != self.shape:
            return False
        if self.strides is not None:
            reach = 0
            for stride, n in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
                if n > 1 and stride <= reach:
                    break
                reach += stride * (n - 1)
            else:
                return True
        return bool(np.bincount(self.compact.ravel() - self.bounds[0]).max() <= 1)

    def shifted(self, by: int) -> Table:
        if self.strides is None:
            return Table(self.shape, self.compact + by)
        return Table(self.shape, None, self.offset + by, self.strides)

    def broadcast_to(self, shape: Shape) -> Table:
        if shape == self.shape:
            return self
        added = len(shape) - len(self.shape)
        if self.strides is None:
            return Table(shape, self.compact[(None,) * added])
        return Table(shape, None, self.offset, (0,) * added + self.strides)

    def with_axes(self, axes: Sequence[int]) -> Table:
        """Its axes in this order. Any that are left out must have length 1."""
        shape = tuple(self.shape[k] for k in axes)
        if self.strides is not None:
            return Table(shape, None, self.offset, [self.strides[k] for k in axes])
        moved = self.compact.transpose(*axes, *(set(range(len(self.shape))) - set(axes)))
        return Table(shape, moved.reshape(moved.shape[: len(axes)]))

    def take(self, positions: Table) -> Table:
        """The values at these positions, counted in C order."""
        if self.is_range:
            return positions.shifted(self.offset)
        if positions.is_range and positions.shape == self.shape:
            return self
        if (affine := self._affine_at(positions)) is not None:
            return affine
        found = self.values.reshape(-1)[positions.compact] if positions.shape else None
        if found is None:
            return Table.of(self._at(positions.offset))
        return Table.of(np.broadcast_to(found, positions.shape))

    def _at(self, position: int) -> Any:
        index = np.unravel_index(position, self.shape)
        return self.values[index] if self.strides is None else self._affine(index)

    def _affine(self, index: Any) -> int:
        return self.offset + int(np.dot(index, self.strides or ()))

    def _affine_at(self, positions: Table) -> Table | None:
        """The composition of two affine tables is affine if no step carries to another axis."""
        if self.strides is None or positions.strides is None:
            return None
        origin = np.array(np.unravel_index(positions.offset, self.shape), int)
        low, high, strides = origin, origin, []
        for n, stride in zip(positions.shape, positions.strides, strict=True):
            step = np.array(np.unravel_index(positions.offset + stride, self.shape), int) - origin
            low, high = low + np.minimum(step, 0) * (n - 1), high + np.maximum(step, 0) * (n - 1)
            strides.append(self._affine(step) - self.offset)
        if (low < 0).any() or (high >= self.shape).any():
            return None
        return Table(positions.shape, None, self._affine(origin), strides)

    @cached_property
    def key(self) -> Hashable:
        if self.strides is not None:
            return self.shape, self.offset, self.strides
        data = np.ascontiguousarray(self.compact)
        return self.shape, data.shape, data.dtype.name, sha256(data.data).hexdigest()

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Table) and self.key == other.key)

    def __repr__(self) -> str:
        return f"Table{self.key}"


def without_repeats(values: np.ndarray) -> np.ndarray:
    """A view with length 1 along the axes that are broadcast."""
    return values[(*(slice(None) if stride else slice(1) for stride in values.strides), ...)]


class Placement:
    """Where the items of several arrays go, among the `size` items of another."""

    def __init__(self, tables: Sequence[Table], size: int) -> None:
        self.tables, self.size = tuple(tables), size

    @cached_property
    def origins(self) -> tuple[np.ndarray, np.ndarray] | None:
        """For each position, the array that fills it (or -1) and the item. None if two meet."""
        count = sum(table.size for table in self.tables)
        if count > self.size:
            return None
        parts, items = np.full(self.size, -1), np.zeros(self.size, int)
        for k, table in enumerate(self.tables):
            at = table.values.ravel() if table.shape else table.offset
            parts[at], items[at] = k, np.arange(table.size) if table.shape else 0
        return (parts, items) if np.count_nonzero(parts >= 0) == count else None

    @property
    def is_partition(self) -> bool:
        """Whether each position is filled just once."""
        return sum(table.size for table in self.tables) == self.size and self.origins is not None

    def __hash__(self) -> int:
        return hash(self.tables)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Placement) and self.tables == other.tables

    def __repr__(self) -> str:
        return repr(self.tables)
