"""Handing a model's values to a framework's code, which is run and not read."""

from __future__ import annotations

import copy
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays.making import asarray
from ..evaluator.calls import call
from ..evaluator.containers import Stream, elements, get_item, solid, truth
from ..evaluator.frames import Closure
from ..evaluator.holders import require_unchanged
from ..library.python.builtins import helper
from ..values.constants import specialised
from ..values.frameworks import Framework, FrameworkArray, adopted, of_module
from ..values.paths import distribute
from ..values.reach import attributes_of, fetch, is_opaque
from ..values.registry import method
from ..values.source import is_foreign, is_users
from ..values.storage import live
from ..values.symbolic import INT, Bound, Choice, Scalar, Symbolic, boolean
from ..values.trace import current

# How deep the user's function is looked for. Any that lies deeper must need no inputs.
_MOST_WRAPPERS = 10


class Framed(FrameworkArray):
    """What the arrays of both frameworks do alike: each use is a call of the framework's own."""

    __slots__ = ()
    framework: Framework

    def as_array(self) -> Any:
        return self.contents

    def holding(self, contents: Any) -> Any:
        return self.framework.holding(contents)

    def special(self, name: str) -> Any:
        if name == "__bool__":
            return lambda: boolean(truth(self.contents))
        if name == "__len__":
            return lambda: len(np.broadcast_to(0, self.attribute("shape")))
        function = getattr(operator, name, None)
        if function is not None:
            return functools.partial(self.framework.call, function, self)
        reflected = getattr(operator, f"__{name[3:]}", None) if name[2] == "r" else None
        return reflected and (lambda other: self.framework.call(reflected, other, self))

    def item(self, key: Any) -> Any:
        return self.framework.call(operator.getitem, self, key)

    def entries(self) -> Any:
        return (self.item(i) for i in range(len(self)))

    def attribute(self, name: str) -> Any:
        if name in ("item", "tolist"):
            return Bound(getattr(np.ndarray, name), self.contents)
        if name == "__contains__":
            return Bound(operator.contains, self.contents)
        if not callable(getattr(self.real_type(), name, None)):
            return self.framework.call(operator.attrgetter(name), self)
        return helper(functools.partial(self.framework.call, _method(name), self))


@functools.cache
def _method(name: str) -> Callable[..., Any]:
    def run(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    run.__qualname__ = name
    return run


@method(Framed, "__array_function__")
def _in_numpy(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return call(function, *map(bare, args), **{name: bare(x) for name, x in kwargs.items()})


def bare(value: Any) -> Any:
    return get_item(value.contents, ()) if isinstance(value, Framed) else value


def wraps_users(function: Any, depth: int = _MOST_WRAPPERS) -> bool:
    """Whether a function is the user's, a module, or a transformation of one such as `grad(f)`."""
    if not callable(function) or isinstance(function, type) or not depth:
        return False
    inner = [getattr(function, "__wrapped__", None), *map(_held, _cells(function))]
    is_found = _is_read(function) or of_module(function) is not None
    return is_found or any(wraps_users(each, depth - 1) for each in inner)


def _cells(function: Any) -> tuple[types.CellType, ...]:
    return (function.__closure__ or ()) if type(function) is types.FunctionType else ()


def _held(cell: types.CellType) -> Any:
    return fetch(cell, None)


def _is_read(function: Any) -> bool:
    if isinstance(function, functools.partial):
        return _is_read(function.func)
    if type(function) in (Closure, Bound):
        return True
    if type(function) is types.MethodType:
        function = function.__func__
    return is_users(function) or is_users(getattr(type(function), "__call__", None))  # noqa: B004


def _is_public(value: Any) -> bool:
    """Whether this is a library's own function, which holds nothing of the user's."""
    is_named = callable(value) and "<locals>" not in getattr(value, "__qualname__", "<locals>")
    return is_named and is_foreign(getattr(value, "__module__", None) or "builtins")


class Crossing:
    """Converts values for one call. Objects are copied, with the model's inputs and writes.

    Args:
        convert: Gives the framework's own value for a computed one, or for one of its arrays.
    """

    def __init__(self, framework: Framework, convert: Callable[[Any], Any]) -> None:
        self._framework, self._convert = framework, convert
        self._copies: dict[int, Any] = {}
        # An object that is freed would pass its `id` to another.
        self._originals: list[Any] = []

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str | int | float | None | types.ModuleType):
            return value
        value = adopted(value)
        if isinstance(value, Symbolic | np.ndarray | np.generic | np.dtype | type):
            if type(value) is Scalar and value.kind is INT and not value.numpy:
                # It may be a size, an axis or a count, which a framework needs to know.
                known, count = specialised(value)
                return count if known else self._convert(value)
            return self._convert(asarray(value) if type(value) is Choice else live(value))
        if type(value) is slice:
            return slice(*self((value.start, value.stop, value.step)))
        if isinstance(value, list | tuple | Stream) and not is_opaque(type(value)):
            if type(value).__module__ in self._framework.packages:
                return value
            items = [self(item) for item in elements(value)]
            return tuple.__new__(type(value), items) if isinstance(value, tuple) else items
        if isinstance(value, dict):
            entries = copy.copy(value)
            entries.update({k: self(x) for k, x in solid(value).items()})
            return entries
        if id(value) not in self._copies:
            self._originals.append(value)
            self._copies[id(value)] = self._object(value)
        return self._copies[id(value)]

    def _object(self, value: Any) -> Any:
        framework, kind = self._framework, type(value)
        is_module = framework.is_module(value)
        inner = value if is_module else framework.unwrapped(value)
        if inner is not value:
            return self(inner)
        if isinstance(value, functools.partial):
            return kind(self(value.func), *self(value.args), **self(value.keywords))
        if kind in (Closure, Bound, types.FunctionType, types.MethodType) and _is_read(value):
            return self._callback(value)
        if kind is types.MethodType:
            return types.MethodType(value.__func__, self(value.__self__))
        if kind is types.FunctionType and wraps_users(value):
            return self._enclosing(value)
        is_own = not is_foreign(kind.__module__)
        is_open = is_module or is_own or kind is types.SimpleNamespace or wraps_users(value)
        attributes = attributes_of(value) if is_open else None
        if attributes is None:
            if _is_public(value):
                return value
            require_unchanged(value)
            return framework.mapped(self, value)
        if is_own:
            # Its methods are run, and so see the real globals.
            require_unchanged(kind)
        duplicate = self._copies[id(value)] = (
            kind() if kind is types.SimpleNamespace else object.__new__(kind)
        )
        vars(duplicate).update(self(attributes))
        return duplicate

    def _callback(self, function: Any) -> Callable[..., Any]:
        """One of the user's functions, which is read whenever the framework calls it."""
        framework, convert = self._framework, self._convert

        def callback(*args: Any, **kwargs: Any) -> Any:
            return Crossing(framework, convert)(call(function, *args, **kwargs))

        return callback

    def _enclosing(self, function: types.FunctionType) -> types.FunctionType:
        """A transformation that was made outside the model, of a callback instead."""
        cells = [types.CellType() for _ in _cells(function)]
        code, scope = function.__code__, function.__globals__
        duplicate = types.FunctionType(code, scope, None, function.__defaults__, tuple(cells))
        duplicate.__kwdefaults__ = function.__kwdefaults__
        self._copies[id(function)] = duplicate
        for cell, held in zip(cells, map(_held, _cells(function)), strict=True):
            is_data = isinstance(held, dict | list | tuple)
            cell.cell_contents = self(held) if is_data or wraps_users(held) else held
        return duplicate


def for_each_option(framework: Framework, function: Any, args: Any, kwargs: Any) -> Any:
    """The call on each branch of a choice among the arguments, or `NotImplemented` if none is."""
    for i, argument in enumerate(args):
        if type(argument) is Choice:
            before, after = args[:i], args[i + 1 :]
            return distribute(
                argument,
                lambda x, a=before, b=after: framework.call(function, *a, x, *b, **kwargs),  # type: ignore[misc]
            )
    current().frameworks.add(framework)
    return NotImplemented
