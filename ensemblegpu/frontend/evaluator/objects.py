"""Attributes of the user's objects, and what counts as the user's code."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from typing import Any

import numpy as np

from ... import ir
from ..values.constants import concrete
from ..values.frameworks import FrameworkArray
from ..values.paths import distribute, merge, presence, require
from ..values.reach import is_opaque
from ..values.registry import dispatch, find, implements
from ..values.source import is_foreign as is_foreign
from ..values.source import is_users as is_users
from ..values.storage import OWNERS, born, live, side_table, writable
from ..values.symbolic import (
    COMPLEX,
    MISSING,
    TEXT,
    Array,
    Bound,
    Choice,
    Maybe,
    Scalar,
    Symbolic,
    Wrapper,
    describe,
    kind_of,
)
from ..values.trace import current, refuse
from .holders import as_written, cacheable, holdings_of, is_held_by
from .remedies import remedy_for_object

# Reading these says nothing of the numbers that an object holds.
_STRUCTURE = frozenset({"shape", "ndim", "size", "dtype", "nnz", "format", "__class__"})


def class_attribute(owner: type, name: str) -> Any:
    return _inherited(owner.__mro__, name)


def _inherited(bases: tuple[type, ...], name: str) -> Any:
    tables = current().side_tables
    for i, base in enumerate(bases):
        if id(base) in tables and name in (written := live(tables[id(base)][1])):
            condition, value = presence(written[name])
            if condition is ir.TRUE:
                return value
            return merge(
                condition, value, base.__dict__.get(name, _inherited(bases[i + 1 :], name))
            )
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def users_method(instance: Any, name: str) -> Any:
    """A special method, if the user wrote it or the model has written into a library's object."""
    owner = type(instance)
    if isinstance(instance, FrameworkArray):
        return instance.special(name)
    if name == "__setitem__" and isinstance(instance, Wrapper) and hasattr(owner, "set_item"):
        return instance.set_item
    if not is_opaque(owner) and (
        owner.__module__ in ("builtins", "numpy") or isinstance(instance, Symbolic)
    ):
        return None
    function = class_attribute(owner, name)
    if is_users(function):
        return Bound(function, instance)
    if function is MISSING or name in ("__get__", "__getattribute__") or not is_opaque(owner):
        return None
    return as_written(instance, name)


def own_array(value: Any) -> Any:
    """What NumPy takes one of the user's objects for, if it has `__array__`."""
    kind = type(value)
    if kind.__module__ in ("builtins", "numpy") or hasattr(kind, "__array_ufunc__"):
        return value
    method = class_attribute(kind, "__array__")
    return dispatch(operator.call, method, value) if is_users(method) else value


def fields(instance: Any, name: str) -> dict[str, Any]:
    """The dict through which an attribute is written."""
    slot = class_attribute(type(instance), name)
    if isinstance(instance, type) or isinstance(slot, types.MemberDescriptorType):
        table = side_table(instance)
        if name not in table and hasattr(instance, name) and not isinstance(instance, type):
            table[name] = getattr(instance, name)
        return table
    return object.__getattribute__(instance, "__dict__")


def _own(instance: Any, name: str) -> Any:
    entry = current().side_tables.get(id(instance))
    if entry is not None and name in live(entry[1]):
        return live(entry[1])[name]
    try:
        return live(object.__getattribute__(instance, "__dict__")).get(name, MISSING)
    except AttributeError:
        return MISSING


def _no_attribute(instance: Any, name: str) -> AttributeError:
    return AttributeError(f"{type(instance).__name__!r} object has no attribute {name!r}")


def _is_users_cache(attribute: Any) -> bool:
    return isinstance(attribute, functools.cached_property) and is_users(attribute.func)


def _bind(attribute: Any, instance: Any, owner: type) -> Any:
    if isinstance(attribute, property) and instance is not None and is_users(attribute.fget):
        return dispatch(operator.call, attribute.fget, instance)
    if _is_users_cache(attribute) and instance is not None:
        current().cached.append((vars(instance), attribute.attrname))
        result = dispatch(operator.call, attribute.func, instance)
        return result if id(instance) in current().fresh else cacheable(result, ())
    if isinstance(attribute, Symbolic | Maybe):
        return attribute
    getter = users_method(attribute, "__get__")
    if getter is not None:
        return getter(instance, owner)
    if hasattr(type(attribute), "__get__"):
        return attribute.__get__(instance, owner)
    return attribute


def lookup(instance: Any, name: str) -> Any:
    """An attribute; `MISSING` or a `Maybe` if it does not exist on every path."""
    owner = type(instance)
    if owner is types.ModuleType:
        value = live(instance.__dict__).get(name, MISSING)
        return getattr(instance, name, MISSING) if value is MISSING else value
    if instance is TEXT and hasattr(str, name):
        return Bound(_of_text, name)
    if owner is Choice:
        return distribute(instance, lambda option: lookup(option, name))
    if isinstance(instance, Wrapper):
        return instance.attribute(name)
    if isinstance(instance, Symbolic | np.ndarray):
        return _array_attribute(instance, name)
    if isinstance(instance, type):
        attribute = class_attribute(instance, name)
        if attribute is MISSING or name.startswith("__") or type(instance) is not type:
            return (
                attribute if isinstance(attribute, Symbolic) else getattr(instance, name, MISSING)
            )
        return _bind(attribute, None, instance)
    if owner is super:
        bases, tables = instance.__self_class__.__mro__, current().side_tables
        bases = bases[bases.index(instance.__thisclass__) + 1 :]
        if any(name in live(tables[id(base)][1]) for base in bases if id(base) in tables):
            return _bind(_inherited(bases, name), instance.__self__, instance.__self_class__)
        for base in bases:
            if isinstance(base.__dict__.get(name), property):
                return _bind(base.__dict__[name], instance.__self__, base)
        return getattr(instance, name, MISSING)
    if users_method(instance, "__getattribute__"):
        refuse(
            f"`{owner.__name__}` overrides `__getattribute__`", "Use `__getattr__` or a property"
        )
    attribute = class_attribute(owner, name)
    value = MISSING if isinstance(attribute, property) else _own(instance, name)
    if value is not MISSING:
        if type(value) is Maybe and isinstance(attribute, types.MemberDescriptorType):
            return merge(value.condition, value.value, getattr(instance, name, MISSING))
        if type(value) is Maybe and attribute is not MISSING:
            condition, value = presence(value)
            return Choice([(condition, value), presence(attribute)])
        return value
    if attribute is not MISSING:
        if isinstance(attribute, types.MemberDescriptorType):
            return getattr(instance, name, MISSING)
        value = _bind(attribute, instance, owner)
        is_read = _is_users_cache(attribute) or callable(attribute)
        is_read = is_read or is_users(getattr(attribute, "fget", None))
        is_derived = value is not attribute and not is_read and not inspect.isroutine(value)
        return _derived(instance, name, value) if is_derived else value
    fallback = class_attribute(owner, "__getattr__")
    if is_users(fallback) or find(fallback, load=False):
        return dispatch(operator.call, fallback, instance, name)
    return _derived(instance, name, getattr(instance, name, MISSING))


def _of_text(name: str, *args: Any, **kwargs: Any) -> Any:
    return TEXT


implements(_of_text, always=True)(_of_text)


def _derived(instance: Any, name: str, value: Any) -> Any:
    """An attribute that a library's own code has given, from what the object really holds."""
    trace = current()
    if not (trace.stand_ins or trace.inputs.wanted) or not is_opaque(type(instance)):
        return value
    if value is MISSING or name in _STRUCTURE or is_held_by(instance, value):
        return value
    written = as_written(instance, name)
    return value if written is None else written


def _array_attribute(array: Any, name: str) -> Any:
    contents = live(array)
    attribute = getattr(np.ndarray, name, MISSING)
    if isinstance(array, np.matrix) and name == "dot":
        return Bound(np.dot, array)
    if isinstance(contents, np.ndarray) and (
        type(array) is not np.ndarray or not callable(attribute)
    ):
        return getattr(array, name, MISSING)
    if type(array) is Scalar and name == "is_integer":
        return lambda: dispatch(operator.eq, array, dispatch(operator.call, np.floor, array))
    if type(array) is Scalar and name == "evalf":  # It stands for a result of SymPy's `subs`.
        return Bound(operator.pos, array)
    if attribute is MISSING or (type(array) is Scalar and name in ("__len__", "__iter__")):
        return MISSING
    if callable(attribute):
        return Bound(attribute, array)
    if find(attribute) is None:
        refuse(
            f"`.{name}` of a computed array is not supported", "Use indexing and NumPy functions"
        )
    return dispatch(attribute, contents)


def get_attribute(instance: Any, name: str) -> Any:
    value = lookup(instance, name)
    if value is MISSING or type(value) is Maybe:
        return require(value, _no_attribute(instance, name))
    return value


@implements(setattr, always=True)
def set_attribute(instance: Any, name: str, value: Any) -> None:
    if type(instance) is Choice:
        distribute(instance, lambda option: set_attribute(option, name, value))
        return
    setter = class_attribute(type(instance), "__setattr__")
    if getattr(getattr(instance, "__dataclass_params__", None), "frozen", False):
        raise AttributeError(f"cannot assign to field {name!r}")
    if is_users(setter) or setter is dict.__setitem__:
        dispatch(operator.call, setter, instance, name, value)
    else:
        store_attribute(instance, name, value)


@implements(object.__setattr__, always=True)
def store_attribute(instance: Any, name: str, value: Any) -> None:
    attribute = class_attribute(type(instance), name)
    if isinstance(attribute, property) and is_users(attribute.fset):
        dispatch(operator.call, attribute.fset, instance, value)
    elif isinstance(instance, FrameworkArray) and (own := instance.special("__setattr__")):
        own(name, value)
    elif isinstance(instance, Array | np.ndarray) and name in ("real", "imag"):
        _store_part(instance, name, value)
    elif isinstance(instance, Array | np.ndarray) and name == "flat":
        dispatch(
            operator.setitem,
            instance,
            ...,
            dispatch(operator.call, np.resize, value, instance.shape),
        )
    elif isinstance(instance, Array | np.ndarray) and name == "shape":
        reshape_in_place(instance, concrete(value, "the shape of an array"))
    elif isinstance(instance, Symbolic | np.ndarray) or (
        hasattr(type(attribute), "__set__") and type(attribute) is not types.MemberDescriptorType
    ):
        refuse(
            f"setting `.{name}` of {describe(instance)} runs code that cannot be compiled",
            remedy_for_object(instance, "Make a new value instead"),
        )
    else:
        table = fields(instance, name)
        if id(instance) in current().fresh and id(table) not in current().fresh:
            current().fresh[id(table)] = table
        writable(table)[name] = value


def reshape_in_place(array: Any, shape: Any) -> None:
    """No path undoes this, so the other paths may not use the array."""
    trace, old = current(), array if isinstance(array, np.ndarray) else array.layout
    new = old.reshape(shape)
    if new.shape == old.shape:
        return
    if old.size and not np.may_share_memory(old, new):
        raise AttributeError("this shape cannot be given to the array in place")
    is_lasting = id(array) in holdings_of(trace.roots).objects or id(array) in trace.bound
    if is_lasting or trace.loops or trace.lanes or type(array) not in (np.ndarray, *OWNERS):
        refuse(
            "`.shape` is assigned in a long loop, or to an array that outlives the call",
            "Write `x = x.reshape(...)`",
        )
    if isinstance(array, np.ndarray):
        array.shape = new.shape
    else:
        array._items = new
    for condition in trace.conditions:
        trace.superseded.setdefault(id(array), (array, []))[1].append(((~condition,), []))


def _store_part(array: Any, name: str, value: Any) -> None:
    if kind_of(array) is COMPLEX:
        parts = {"real": lookup(array, "real"), "imag": lookup(array, "imag"), name: value}
        value = dispatch(operator.call, np.vectorize(complex), parts["real"], parts["imag"])
    elif name == "imag":
        raise TypeError("a real array has no imaginary part to set")
    dispatch(operator.setitem, array, ..., value)


def new_instance(owner: Any) -> Any:
    instance = born(object.__new__(owner))
    if hasattr(owner, "__dictoffset__") and owner.__dictoffset__:
        born(object.__getattribute__(instance, "__dict__"))
    return instance
