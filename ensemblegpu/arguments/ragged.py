"""Rows of unequal lengths, as lists, padded arrays and the groups of a long table hold them."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import checks as check
from .labels import axis_labels, is_from, is_made_up


def is_grouped(given: Any) -> bool:
    return is_from(given, "pandas.core.groupby", "GroupBy")


def groups_of(given: Any) -> tuple[list[Any], Any]:
    """The groups of a pandas `groupby`, and their keys as an index."""
    keys, groups = [], []
    for key, group in given:
        keys.append(key[0] if isinstance(key, tuple) and len(key) == 1 else key)
        groups.append(group)
    index = sys.modules["pandas"].Index(keys)
    return groups, index.set_names(given.size().index.names) if keys else index


def is_resorted(given: Any) -> bool:
    """Whether these are groups that do not come in the order in which their table has them."""
    if not is_grouped(given):
        return False
    numbers = given.ngroup().dropna().unique()
    return bool((numbers[1:] < numbers[:-1]).any())


def as_rows(given: Any) -> tuple[Any, Any] | None:
    """A list of sequences or an array of rows, and any labels. None if it has only one axis."""
    if is_grouped(given):
        return groups_of(given)
    if isinstance(given, Mapping):
        pandas = sys.modules.get("pandas")
        return list(given.values()), pandas and pandas.Index(list(given))
    labels = axis_labels(given, 0)
    labels = None if labels is None or is_made_up(labels) else labels
    if len(getattr(given, "shape", ())) > 1:
        return given, labels
    if not isinstance(given, list | tuple):
        if getattr(getattr(given, "dtype", None), "kind", "O") != "O" or not np.iterable(given):
            return None
        if not hasattr(given, "__array__") or hasattr(given, "is_floating_point"):
            return None
        given = np.asarray(given)
    has_rows = len(given) and np.iterable(first := given[0]) and not isinstance(first, str)
    return (list(given), labels) if has_rows else None


def padded(name: str, rows: Sequence[Any]) -> Any:
    """Sequences of unequal lengths as one array, with NaN after the short ones. Others as given."""
    if not (len(rows) and np.iterable(rows[0])):
        return rows
    try:
        lengths = list(map(len, rows))
    except TypeError:
        return rows
    if len(set(lengths)) == 1 or any(isinstance(row, str) for row in rows):
        return rows
    parts = [check.numeric_array(f"row {i} of {name}", row) for i, row in enumerate(rows)]
    shape = parts[int(np.argmax(lengths))].shape
    array = np.full((len(rows), *shape), np.nan, np.result_type(float, *{x.dtype for x in parts}))
    for i, part in enumerate(parts):
        if len(part) and part.shape[1:] != shape[1:]:
            raise ValueError(
                f"row {i} of {name} has shape {part.shape}, unlike the others' {shape}"
            )
        array[i, : len(part)] = part.reshape(len(part), *shape[1:])
    return array
