"""pandas: constant tables looked up at computed rows, and series of computed values."""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any

import numpy as np

from ..calls import call
from ..constants import concrete
from ..containers import dict_entry, elements, get_item
from ..objects import get_attribute
from ..operators import BINARY, binary
from ..registry import implements, method, on_import
from ..storage import born
from ..trace import current
from ..values import BOOL, Array, Bound, Masked, Wrapper, kind_of, number_kind, real_node
from .python import helper

_WITHOUT_NAN = {"sum": np.nansum, "mean": np.nanmean, "max": np.nanmax, "min": np.nanmin}
_KEEP_LABELS = {"abs": np.abs, "astype": np.ndarray.astype, "clip": np.clip, "copy": np.copy}


class Series(Wrapper):
    """Its `labels` are a pandas index, or None if a computed mask has selected among them."""

    __slots__ = ("labels",)

    def __init__(self, contents: Any, labels: Any) -> None:
        super().__init__(contents)
        self.labels = labels

    def real_type(self) -> type:
        return sys.modules["pandas"].Series

    def as_array(self) -> Any:
        return self.contents

    def holding(self, contents: Any) -> Series:
        return Series(contents, self.labels)

    def as_dict(self) -> dict[Any, Any]:
        if self.labels is None or not self.labels.is_unique:
            self.unsupported("a lookup by label")
        return born(dict(zip(self.labels, elements(self.contents), strict=True)))

    def _place_of(self, extreme: str) -> Any:
        return call(np.argmax, self.contents == call(_WITHOUT_NAN[extreme], self.contents))

    def item(self, key: Any) -> Any:
        if _is_mask(key):
            return Series(get_item(self.contents, _aligned(self.labels, key)), None)
        if type(key) is slice and self.labels is not None:
            places = self.real_type()(np.arange(len(self.labels)), self.labels)
            picked = places[concrete(key, "the bound of a slice")]
            return Series(get_item(self.contents, picked.to_numpy()), picked.index)
        if isinstance(key, list):
            picked = [self.item(label) for label in elements(key)]
            return _series(picked, concrete(key, "a list of labels"))
        is_label = isinstance(key, str) or number_kind(key) is not None
        if not is_label or (number_kind(key) is not None and _has_names(self.labels)):
            self.unsupported("this index")
        return get_item(self.as_dict(), key)

    def attribute(self, name: str) -> Any:
        if name in ("values", "iloc", "iat"):
            return self.contents
        if name in ("shape", "size", "ndim", "tolist", "item", "any", "all"):
            return get_attribute(self.contents, name)
        if name in ("to_numpy", "dot"):
            return Bound(np.asarray if name == "to_numpy" else np.dot, self.contents)
        if name in _KEEP_LABELS:
            function = _KEEP_LABELS[name]
            return helper(lambda *args: self.holding(call(function, self.contents, *args)))
        if name in ("idxmin", "idxmax") and self.labels is not None:
            return helper(lambda: get_item(tuple(self.labels), self._place_of(name[3:])))
        if name in _WITHOUT_NAN:
            return Bound(_WITHOUT_NAN[name], self.contents)
        if name in ("keys", "items", "get"):
            return Bound(getattr(dict, name), self.as_dict())
        if name == "__contains__":
            return Bound(operator.contains, self.as_dict())
        if name == "to_dict":
            return helper(self.as_dict)
        if name in ("loc", "at"):
            return Labels(self)
        if name == "index" and self.labels is not None:
            return self.labels
        if hasattr(self.real_type(), name):
            self.unsupported(f"`.{name}`")
        return dict_entry(self.as_dict(), name)


class Labels(Wrapper):
    """`series.loc`, whose slices, unlike those of the series, include their end."""

    __slots__ = ()

    def real_type(self) -> type:
        return self.contents.real_type()

    def item(self, key: Any) -> Any:
        return super().item(key) if type(key) is slice else self.contents.item(key)


class Rows(Wrapper):
    """The rows of a constant table that a computed mask selects."""

    __slots__ = ("table",)

    def __init__(self, table: Any, mask: Any) -> None:
        self.table, mask = table, _aligned(table.index, mask)
        super().__init__(get_item(np.arange(len(table)), mask))

    def real_type(self) -> type:
        return type(self.table)

    def item(self, key: Any) -> Series:
        if not isinstance(key, str):
            self.unsupported("this index")
        return Series(get_item(self.table[key].to_numpy(), self.contents), None)

    def attribute(self, name: str) -> Any:
        return super().attribute(name) if hasattr(type(self.table), name) else self.item(name)


def _has_names(labels: Any) -> bool:
    return labels is not None and labels.inferred_type == "string"


def _is_mask(key: Any) -> bool:
    return isinstance(key, Series | Array) and kind_of(key) is BOOL


def _aligned(labels: Any, other: Any) -> Any:
    """The values of an operand, whose labels, if it has any, must be these."""
    if not isinstance(other, Series | sys.modules["pandas"].Series):
        return other
    other = _wrapped(other)
    is_selection = labels is None and type(other.contents) is Masked
    if not (is_selection or (labels is not None and labels.equals(other.labels))):
        other.unsupported("aligning different labels")
    return other.contents


def _wrapped(series: Any) -> Series:
    return series if type(series) is Series else Series(series.to_numpy(), series.index)


def _series(data: Any, index: Any = None) -> Series:
    if isinstance(data, dict) and index is None:
        data, index = call(data.values), list(elements(data))
    values, pandas = call(np.array, data), sys.modules["pandas"]
    if values.ndim != 1 or isinstance(data, Wrapper):
        raise NotImplementedError("a series is made from a sequence or a dict of numbers")
    return Series(values, pandas.Series(np.zeros(values.shape), concrete(index, "an index")).index)


def _by_label(series: Any, label: Any) -> Any:
    is_numbered = series.index.equals(sys.modules["pandas"].RangeIndex(len(series)))
    if _is_mask(label):
        return _wrapped(series).item(label)
    if not is_numbered:
        return get_item(dict(zip(series.index, series.to_numpy(), strict=True)), label)
    current().fail(real_node(label) < 0, KeyError)
    return get_item(series.to_numpy(), label)


def _of_table(table: Any, key: Any) -> Any:
    return Rows(table, key) if _is_mask(key) else table[concrete(key, "the label of a column")]


def _located(indexer: Any, key: Any) -> Any:
    table = indexer.obj
    if indexer.name in ("iloc", "iat") and (table.ndim == 1 or type(key) is tuple):
        return get_item(table.to_numpy(), key)
    if table.ndim == 1:
        return _by_label(table, key)
    if _is_mask(key):
        return Rows(table, key)
    if type(key) is tuple:
        return _by_label(table[concrete(key[1], "the label of a column")], key[0])
    columns = (table[name] for name in table.columns)
    return _series([get_item(getattr(each, indexer.name), key) for each in columns], table.columns)


def _combined(name: str, order: int, series: Any, other: Any) -> Any:
    series = _wrapped(series)
    result = binary(name, *(series.contents, _aligned(series.labels, other))[::order])
    return result if name == "matmul" else series.holding(result)


@on_import("pandas")
def _register(library: str) -> None:
    pandas = sys.modules[library]
    series = pandas.Series([0.0])
    implements(pandas.Series)(_series)
    method(pandas.Series, "__getitem__")(_by_label)
    method(pandas.DataFrame, "__getitem__")(_of_table)
    for indexer in (series.loc, series.iloc, series.at, series.iat):
        method(type(indexer), "__getitem__")(_located)
    for name, rule in BINARY.items():
        for owner in (pandas.Series, Series):
            method(owner, f"__{name}__")(functools.partial(_combined, name, 1))
            if not rule.reflected:
                method(owner, f"__r{name}__")(functools.partial(_combined, name, -1))
