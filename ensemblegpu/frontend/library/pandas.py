"""pandas: constant tables looked up at computed rows, and series of computed values."""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any

import numpy as np

from ..evaluator.calls import call
from ..evaluator.containers import dict_entry, elements, get_item, set_item
from ..evaluator.objects import get_attribute
from ..evaluator.operators import BINARY, binary
from ..values.constants import concrete
from ..values.registry import implements, method, on_import
from ..values.storage import born
from ..values.symbolic import BOOL, Array, Bound, Masked, Wrapper, kind_of, number_kind, real_node
from ..values.trace import current
from .python.builtins import helper


def _running(function: Any, identity: int, values: Any) -> Any:
    is_missing = call(np.isnan, values)
    totals = call(function, call(np.where, is_missing, identity, values))
    return call(np.where, is_missing, values, totals)


def _spread(power: float, values: Any, ddof: int = 0) -> Any:
    count = call(np.sum, ~call(np.isnan, values))
    squares = call(np.nansum, (values - call(np.nanmean, values)) ** 2)
    return call(np.divide, squares, count - ddof) ** power


def _place_of(extreme: Any, values: Any) -> Any:
    return call(np.argmax, values == call(extreme, values))


# pandas passes over NaN, also when NumPy's function of the same name is called on a series.
_WITHOUT_NAN: dict[str, Any] = {
    **{name: getattr(np, f"nan{name}") for name in ("sum", "prod", "mean", "max", "min")},
    "argmax": helper(functools.partial(_place_of, np.nanmax)),
    "argmin": helper(functools.partial(_place_of, np.nanmin)),
}
_KEEP_LABELS: dict[str, Any] = {
    **{"abs": np.abs, "astype": np.ndarray.astype, "clip": np.clip, "copy": np.copy},
    "round": np.round,
    "cumsum": helper(functools.partial(_running, np.cumsum, 0)),
    "cumprod": helper(functools.partial(_running, np.cumprod, 1)),
}
# The method that each of NumPy's functions calls on a series.
_METHODS = {
    **{getattr(np, name): name for name in (*_WITHOUT_NAN, "clip", "round", "cumsum", "cumprod")},
    **{np.amax: "max", np.amin: "min", np.around: "round", np.var: "var", np.std: "std"},
}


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

    def applied(self, function: Any, *args: Any) -> Series:
        others = (_aligned(self.labels, each) for each in args)
        return self.holding(call(function, self.contents, *others))

    def set_item(self, key: Any, value: Any) -> None:
        if not _is_mask(key):
            places = self.real_type()(np.arange(len(self.labels)), self.labels)
            key = np.asarray(places[concrete(key, "the label that is written to")])[()]
        if isinstance(value, Series) or kind_of(value) > kind_of(self.contents):
            self.unsupported("this assignment")
        set_item(self.contents, _aligned(self.labels, key), value)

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
        if name == "to_numpy":
            return Bound(np.asarray, self.contents)
        if name == "dot":
            return Bound(operator.matmul, self)
        if name in _KEEP_LABELS:
            return helper(functools.partial(self.applied, _KEEP_LABELS[name]))
        if name in ("idxmin", "idxmax") and self.labels is not None:
            place = _WITHOUT_NAN[f"arg{name[3:]}"]
            return helper(lambda: get_item(tuple(self.labels), place(self.contents)))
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


def _is_series(value: Any) -> bool:
    return isinstance(value, Series | sys.modules["pandas"].Series)


def _aligned(labels: Any, other: Any) -> Any:
    """The values of an operand, whose labels, if it has any, must be these."""
    if isinstance(other, sys.modules["pandas"].DataFrame):
        Series(None, None).unsupported("arithmetic with a `DataFrame`")
    if not _is_series(other):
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


def _in_numpy(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The functions of NumPy that mind a series' labels, or its missing values."""
    if isinstance(function, np.ufunc) and any(map(_is_series, args)):
        series = _wrapped(next(filter(_is_series, args)))
        result = call(function, *(_aligned(series.labels, each) for each in args), **kwargs)
        return result if function is np.matmul else series.holding(result)
    name = _METHODS.get(function)
    if name is None or not (args and _is_series(args[0])):
        return NotImplemented
    options = {key: value for key, value in kwargs.items() if key != "axis"}
    if name in ("var", "std"):
        return _spread(1 if name == "var" else 0.5, _wrapped(args[0]).contents, **options)
    if name == "clip":
        bounds = [options.pop(f"a_{end}", options.pop(end, None)) for end in ("min", "max")]
        args = (*args, *bounds[len(args) - 1 :])
    elif name == "round":
        args = (*args, *([options.pop("decimals")] if "decimals" in options else []))
    else:
        args = args[:1]
    return _wrapped(args[0]).attribute(name)(*args[1:], **options)


@on_import("pandas")
def _register(library: str) -> None:
    pandas = sys.modules[library]
    series = pandas.Series([0.0])
    implements(pandas.Series)(_series)
    method(pandas.Series, "__getitem__")(_by_label)
    for owner in (pandas.Series, Series):
        method(owner, "__array_function__")(_in_numpy)
    method(pandas.DataFrame, "__getitem__")(_of_table)
    for indexer in (series.loc, series.iloc, series.at, series.iat):
        method(type(indexer), "__getitem__")(_located)
    for name, rule in BINARY.items():
        for owner in (pandas.Series, Series):
            method(owner, f"__{name}__")(functools.partial(_combined, name, 1))
            if not rule.reflected:
                method(owner, f"__r{name}__")(functools.partial(_combined, name, -1))
