"""A row of a table that holds text beside the numbers which are inputs."""

from __future__ import annotations

import operator
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from ..evaluator.containers import dict_entry, elements, get_item
from ..values.constants import concrete
from ..values.registry import dispatch
from ..values.symbolic import Bound, Wrapper
from .parts import Cell, SequencePart


class Row(Wrapper):
    """Its contents are a dict, by label."""

    __slots__ = ("series",)

    def __init__(self, contents: dict[Any, Any], series: Any) -> None:
        self.contents, self.series = contents, series

    def real_type(self) -> type:
        return type(self.series)

    def entries(self) -> Iterable[Any]:
        return tuple(self.contents.values())

    def item(self, key: Any) -> Any:
        if type(key) is slice:
            key = list(self.series[concrete(key, "the bound of a slice")].index)
        if isinstance(key, list):
            numbers = [get_item(self.contents, label) for label in elements(key)]
            return dispatch(operator.call, self.real_type(), numbers, key)
        return get_item(self.contents, key)

    def attribute(self, name: str) -> Any:
        if name in ("name", "index", "size", "shape"):
            return getattr(self.series, name)
        if name in ("keys", "items", "get", "__contains__"):
            return Bound(
                getattr(dict, name) if name[0] != "_" else operator.contains, self.contents
            )
        if name == "to_dict":
            return Bound(dict, self.contents)
        if name in ("loc", "at"):
            return self.contents
        if name in ("iloc", "iat", "values"):
            return self.entries()
        if hasattr(self.real_type(), name):
            self.unsupported(f"`.{name}`")
        return dict_entry(self.contents, name)


class SeriesPart(SequencePart):
    """A pandas series of which some entries are named inputs."""

    def symbolic(self, fixed: Container[Cell], made: dict[int, Any]) -> Any:
        items = [part.symbolic(fixed, made) for part in self.parts]
        if all(np.asarray(part.value).dtype.kind in "biufc" for part in self.parts):
            return dispatch(operator.call, type(self.value), items, self.value.index)
        return Row(dict(zip(self.value.index, items, strict=True)), self.value)

    def example(self, buffers: Mapping[str, np.ndarray]) -> Any:
        items = [part.example(buffers) for part in self.parts]
        return type(self.value)(items, self.value.index, name=self.value.name)
