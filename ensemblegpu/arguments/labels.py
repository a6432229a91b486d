"""The labels that pandas and xarray put on rows and on states, and putting values in their order.

Neither library is imported before a value of its own has been met.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .indices import index_state, restored_index

Names = tuple[str, ...]

UNLABELLED = (np.ndarray, list, tuple, float, type(None))


class Fields(tuple[str, ...]):
    """The names of a named tuple. It is a sequence too, so they need not be those of the states."""


def is_from(value: Any, module: str, *classes: str) -> bool:
    found = sys.modules.get(module)
    return found is not None and any(
        isinstance(value, getattr(found, name, ())) for name in classes
    )


def axis_labels(value: Any, axis: int) -> Any:
    """The pandas index along an axis of a Series, DataFrame or DataArray, if it has one."""
    if type(value) in UNLABELLED:
        return None
    if is_from(value, "pandas", "Series", "DataFrame"):
        return value.axes[axis] if axis < value.ndim else None
    if is_from(value, "xarray", "DataArray") and max(axis, 0) < value.ndim:
        return value.indexes.get(value.dims[axis])
    return None


def axis_names(value: Any, axis: int) -> Names | None:
    """The labels along an axis, if they are names. Numbers, such as pandas' default, are none."""
    if isinstance(value, tuple) and axis == 0 and hasattr(value, "_fields"):
        return Fields(value._fields)
    if type(value) in UNLABELLED:
        return None
    labels = axis_labels(value, axis)
    if axis == 1 and is_from(value, "polars", "Series") and hasattr(value.dtype, "fields"):
        labels = value.struct.fields
    elif axis == 1 and is_from(value, "polars", "DataFrame"):
        labels = value.columns
    elif axis == 1 and is_from(value, "pyarrow", "Table", "RecordBatch"):
        labels = value.schema.names
    if labels is None or not len(labels) or not all(isinstance(each, str) for each in labels):
        return None
    return tuple(map(str, labels))


def named_items(name: str, value: Any) -> tuple[Any, Names | None]:
    """The items of a sequence, a Series or a dict, and their names if they have any."""
    if type(value) in UNLABELLED:
        return value, None
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise TypeError(f"the keys of {name} must be names of states, not {list(value)}")
        return list(value.values()), tuple(value)
    return value, axis_names(value, 0)


def order_of(name: str, labels: Names, names: Sequence[str], source: str) -> list[int]:
    """Where each of `names`, which come from `source`, is among the labels."""
    if sorted(labels) != sorted(names):
        raise ValueError(
            f"{name} is labelled {list(labels)}, but {source} are {list(names)}. Give each of "
            "those once, or leave out the labels to go by position, as with .to_numpy()"
        )
    places = {label: i for i, label in enumerate(labels)}
    return [places[each] for each in names]


def positions(wanted: Any, given: Any) -> np.ndarray | None:
    """Where each label of one pandas index is in another; None if they do not pair off."""
    if len(wanted) != len(given) or wanted.nlevels != given.nlevels:
        return None
    if given.nlevels > 1 and None not in given.names and set(given.names) == set(wanted.names):
        given = given.reorder_levels(wanted.names)
    wanted, given = _native(wanted), _native(given)
    if wanted.equals(given):
        return np.arange(len(given))
    if not (wanted.is_unique and given.is_unique):
        return None
    # pandas would take a number to match an interval that holds it.
    if hasattr(given, "closed") != hasattr(wanted, "closed"):
        return None
    found = given.get_indexer_for(wanted)
    return found if (found >= 0).all() else None


def paired(name: str, wanted: Any, given: Any) -> np.ndarray | None:
    """As `positions`, but refuses to choose if pandas' own numbering may be no labels at all."""
    order = positions(wanted, given)
    if order is not None and is_made_up(given) and (np.diff(order) < 0).any():
        raise ValueError(
            f"{name} has pandas' default index, and belongs to rows labelled "
            f"{wanted[:3].tolist()} and so on. Use .to_numpy() to pair them by position, or "
            ".loc[labels] to pair them by label"
        )
    return order


def is_made_up(index: Any) -> bool:
    """Whether it is the index that pandas gives to data that come with none."""
    is_range = is_from(index, "pandas", "RangeIndex")
    return is_range and index.name is None and index.start == 0 and index.step == 1


def are_same(one: Any, other: Any) -> bool:
    return one is other or (one.equals(other) and (one.nlevels == 1 or one.names == other.names))


def require_same_labels(arrays: Sequence[Any]) -> None:
    """pandas would pair the items of its own arguments by label, and broadcasting by position."""
    if "pandas" not in sys.modules:
        return
    tables = [x for x in arrays if is_from(x, "pandas", "Series", "DataFrame")]
    for one, other in itertools.combinations(tables, 2):
        if not all(map(are_same, one.axes[::-1], other.axes[::-1])):
            raise ValueError(
                "the arguments have different labels, but would be paired by position: align them "
                "first, or use .to_numpy()"
            )


def _native(index: Any) -> Any:
    """pandas holds big-endian numbers, as FITS files have them, but cannot work with them."""
    if not isinstance(index.dtype, np.dtype) or index.dtype.isnative:
        return index
    values = np.asarray(index)
    return type(index)(values.astype(values.dtype.newbyteorder("=")), name=index.name)


@dataclass(frozen=True, eq=False)
class RowLabels:
    """The pandas index of a sweep's rows, or its stored form, which needs pandas only when used."""

    held: Any

    @staticmethod
    def of(index: Any) -> RowLabels:
        return RowLabels(_native(index).copy(deep=True))

    @property
    def index(self) -> Any:
        return restored_index(self.held) if isinstance(self.held, dict) else self.held

    @property
    def state(self) -> dict[str, Any]:
        return self.held if isinstance(self.held, dict) else index_state(self.held)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowLabels) and (self is other or self.index.identical(other.index))

    def __hash__(self) -> int:
        return len(self.index)
