"""What an object holds, however deep inside, and how to put that back as it was."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import gc
import io
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .source import code_objects, is_foreign, is_users
from .symbolic import MISSING, NUMBER_KINDS

_ATOMS = frozenset({*NUMBER_KINDS, str, bytes, type(None), range, types.CodeType})
# The evaluator looks inside these itself, or they hold nothing that can change.
_FOLLOWED = (
    *(list, tuple, dict, slice, np.ndarray, np.generic, np.dtype, np.ufunc, np.vectorize, type),
    *(np.flatiter, enum.Enum, BaseException, super, functools.partial, types.SimpleNamespace),
    *(types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.ModuleType, *_ATOMS),
)
_OWN_PACKAGES = ("ensemblegpu.frontend", "ensemblegpu.ir")
# A larger array of objects is data, such as text, and searching it would slow every reading.
_MOST_OBJECTS_IN_AN_ARRAY = 4096


def _by_type(test: Callable[[type], bool]) -> Callable[[type], bool]:
    return functools.lru_cache(maxsize=1024)(test)


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


@_by_type
def is_reporter(kind: type) -> bool:
    """Whether objects of this type are where reports go: files, loggers and progress bars."""
    libraries = {package_of(base) for base in kind.__mro__}
    return issubclass(kind, io.IOBase) or not libraries.isdisjoint(("logging", "tqdm"))


@_by_type
def is_opaque(kind: type) -> bool:
    """Whether objects of this type are used through code that is run, not read."""
    if issubclass(kind, _FOLLOWED) or str(kind.__module__).startswith(_OWN_PACKAGES):
        return False
    bases = (base for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "typing"))
    is_unwrapped = package_of(kind) in ("numba", "functools", "argparse")
    return not (is_unwrapped or is_reporter(kind)) and any(map(_is_unread, bases))


@_by_type
def is_librarys(kind: type) -> bool:
    """As `is_opaque`, but not for a subclass of the user's, whose own methods are read."""
    return is_opaque(kind) and _is_unread(kind)


def _is_unread(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return is_foreign(kind.__module__) or file.endswith((".so", ".pyd"))


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType) -> frozenset[str]:
    """Every global and attribute that some code may use."""
    return frozenset(name for each in code_objects(code) for name in each.co_names)


def attributes_of(value: Any) -> dict[str, Any] | None:
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return None
    return attributes if isinstance(attributes, dict) else None


def namespaces_of(function: types.FunctionType) -> list[dict[str, Any]]:
    """The globals of one of the user's functions, and of the user's modules that it names."""
    found, names = [function.__globals__], names_in(function.__code__)
    for namespace in found:
        for module in map(namespace.get, names):
            is_own = isinstance(module, types.ModuleType) and not is_foreign(module.__name__)
            if is_own and not any(vars(module) is each for each in found):
                found.append(vars(module))
    return found


def _parts(value: Any) -> list[Any]:
    """A module leads to everything, so only the globals that a function names are followed."""
    kind = type(value)
    if kind is types.FunctionType:
        parts = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
        if is_users(value):
            names = names_in(value.__code__)
            parts += [each.get(name) for each in namespaces_of(value) for name in names]
        return parts
    if issubclass(kind, type):
        is_own = not (is_foreign(value.__module__) or issubclass(value, enum.Enum))
        return [*vars(value).values(), *value.__bases__] if is_own else []
    if issubclass(kind, np.ndarray):
        is_small = value.dtype == object and value.size <= _MOST_OBJECTS_IN_AN_ARRAY
        return [attributes_of(value), *(np.asarray(value).flat if is_small else ())]
    if issubclass(kind, types.ModuleType | types.FrameType | enum.Enum) or is_reporter(kind):
        return []
    if str(kind.__module__).startswith(_OWN_PACKAGES) or (kind is dict and "__builtins__" in value):
        return []
    if kind in weakref.ProxyTypes:
        with contextlib.suppress(ReferenceError):
            return [value.__init__.__self__]
        return []
    if package_of(kind) == "numba":
        return [getattr(value, "py_func", None)]
    return [*gc.get_referents(value), attributes_of(value), kind]


def reach(*roots: Any) -> dict[int, Any]:
    """The roots and all that they hold, by `id`."""
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if type(value) not in _ATOMS and id(value) not in found:
            found[id(value)] = value
            pending += _parts(value)
    return found


def arrays_among(objects: Iterable[Any]) -> Iterator[np.ndarray]:
    """The memory of each array, buffer and tensor."""
    for value in objects:
        if issubclass(type(value), np.ndarray):
            yield np.ndarray.view(value, np.ndarray)
        elif is_opaque(type(value)):
            # What has no memory to lend says so with any kind of error.
            with contextlib.suppress(Exception):
                if hasattr(type(value), "__dlpack__"):
                    yield np.from_dlpack(value)
                else:
                    yield np.asarray(memoryview(value))


class Snapshot:
    """The present contents of some arrays, lists, dicts and sets."""

    def __init__(self, objects: Iterable[Any]) -> None:
        objects = list(objects)
        self.arrays = [array for array in arrays_among(objects) if array.flags.writeable]
        self._saved: list[tuple[Any, Any]] = [(array, array.copy()) for array in self.arrays]
        containers = (list, dict, set, collections.deque)
        self._saved += [(x, _contents(x)) for x in objects if issubclass(type(x), containers)]

    def changed(self) -> list[Any]:
        return [container for container, saved in self._saved if not _holds(container, saved)]

    def restore(self) -> None:
        for container, saved in self._saved:
            if not _holds(container, saved):
                _refill(container, saved)


def _base(container: Any) -> Any:
    """The built-in type, whose methods no subclass has overridden."""
    bases = (collections.OrderedDict, dict, list, set, collections.deque)
    return next(base for base in bases if isinstance(container, base))


def _contents(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [part for pair in _base(container).items(container) for part in pair]
    return list(_base(container).__iter__(container))


def _holds(container: Any, saved: Any) -> bool:
    if isinstance(container, np.ndarray):
        return container.tobytes() == saved.tobytes()
    return list(map(id, _contents(container))) == list(map(id, saved))


def _refill(container: Any, saved: Any) -> None:
    if isinstance(container, np.ndarray):
        container[...] = saved
        return
    base = _base(container)
    base.clear(container)
    if isinstance(container, dict):
        for key, value in zip(saved[::2], saved[1::2], strict=True):
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, saved)


def fetch(owner: Any, key: Any) -> Any:
    """What is in a dict's entry, a closure's cell, a class's attribute or an object's slot."""
    if isinstance(owner, dict):
        return dict.get(owner, key, MISSING)
    if isinstance(owner, type):
        return vars(owner).get(key, MISSING)
    try:
        is_cell = type(owner) is types.CellType
        return owner.cell_contents if is_cell else object.__getattribute__(owner, key)
    except (AttributeError, ValueError):
        return MISSING


def place(owner: Any, key: Any, value: Any) -> None:
    """Put a value where `fetch` finds it. `MISSING` leaves nothing there."""
    if fetch(owner, key) is value:
        return
    if isinstance(owner, dict):
        store, remove = _base(owner).__setitem__, _base(owner).__delitem__
    else:
        base: Any = type if isinstance(owner, type) else object
        store, remove = base.__setattr__, base.__delattr__
        key = "cell_contents" if type(owner) is types.CellType else key
    if value is MISSING:
        remove(owner, key)
    else:
        store(owner, key, value)
