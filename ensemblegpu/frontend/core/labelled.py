"""Constant pandas tables, looked up at computed rows."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..constants import concrete
from ..containers import get_item
from ..operators import BINARY, binary
from ..registry import method, on_import
from ..trace import current
from ..values import real_node


def _is_numbered(series: Any) -> bool:
    """Whether its labels are its positions."""
    return series.index.equals(sys.modules["pandas"].RangeIndex(len(series)))


def _by_label(series: Any, label: Any) -> Any:
    if not _is_numbered(series):
        return get_item(dict(zip(series.index, series.to_numpy(), strict=True)), label)
    current().fail(real_node(label) < 0, KeyError)
    return get_item(series.to_numpy(), label)


def _located(indexer: Any, key: Any) -> Any:
    table = indexer.obj
    if indexer.name in ("iloc", "iat") and (table.ndim == 1 or type(key) is tuple):
        return get_item(table.to_numpy(), key)
    if table.ndim == 1:
        return _by_label(table, key)
    row, column = key if type(key) is tuple else (concrete(key, "the label of a whole row"), None)
    if column is None:
        return indexer[row]
    return _by_label(table[concrete(column, "the label of a column")], row)


def _combined(name: str, order: int, series: Any, other: Any) -> Any:
    # Labels that are not positions would be aligned with those of other series.
    if _is_numbered(series):
        return binary(name, *(series.to_numpy(), other)[::order])
    other = concrete(other, "what a labelled series is combined with")
    return BINARY[name].python(*(series, other)[::order])


@on_import("pandas")
def _register(library: str) -> None:
    series = sys.modules[library].Series([0.0])
    method(type(series), "__getitem__")(_by_label)
    for indexer in (series.loc, series.iloc, series.at, series.iat):
        method(type(indexer), "__getitem__")(_located)
    for name, rule in BINARY.items():
        method(type(series), f"__{name}__")(functools.partial(_combined, name, 1))
        if not rule.reflected:
            method(type(series), f"__r{name}__")(functools.partial(_combined, name, -1))
