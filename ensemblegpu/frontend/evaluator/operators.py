"""Python's operators, for every kind of value."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ... import ir
from ...ir import Op
from ..arrays import narrow
from ..arrays.making import collapsed
from ..values import scalars
from ..values.constants import concrete, plain, specialised
from ..values.dtypes import IntegerWhere
from ..values.frameworks import FrameworkArray
from ..values.paths import branch, distribute, maybe, merge, presence, under
from ..values.reach import is_opaque
from ..values.registry import dispatch, find_method, implements
from ..values.storage import born, live, writable
from ..values.symbolic import (
    BOOL,
    NUMBER_KINDS,
    REAL,
    TEXT,
    Array,
    Choice,
    Masked,
    Scalar,
    Wrapper,
    bool_node,
    boolean,
    describe,
    held_as,
    kind_of,
    number_kind,
)
from ..values.trace import conjunction, current, refuse, require_no_unit
from .containers import Stream, dict_entry, entries, set_item, solid, truth
from .holders import supersede
from .objects import users_method
from .remedies import remedy_for_object


class Operator(NamedTuple):
    python: Callable[..., Any]
    numpy: Any
    on_numbers: Any
    reflected: str = ""


BINARY = {
    "add": Operator(operator.add, np.add, scalars.add),
    "sub": Operator(operator.sub, np.subtract, scalars.subtract),
    "mul": Operator(operator.mul, np.multiply, scalars.multiply),
    "truediv": Operator(operator.truediv, np.divide, scalars.divide),
    "floordiv": Operator(operator.floordiv, np.floor_divide, scalars.floor_divide),
    "mod": Operator(operator.mod, np.remainder, scalars.remainder),
    "pow": Operator(operator.pow, np.power, scalars.power),
    "matmul": Operator(operator.matmul, np.matmul, None),
    "and": Operator(operator.and_, np.bitwise_and, scalars.bitwise_and),
    "or": Operator(operator.or_, np.bitwise_or, scalars.bitwise_or),
    "xor": Operator(operator.xor, np.bitwise_xor, scalars.bitwise_xor),
    "lshift": Operator(operator.lshift, np.left_shift, scalars.left_shift),
    "rshift": Operator(operator.rshift, np.right_shift, scalars.right_shift),
    "lt": Operator(operator.lt, np.less, scalars.less, "gt"),
    "le": Operator(operator.le, np.less_equal, scalars.less_equal, "ge"),
    "gt": Operator(operator.gt, np.greater, scalars.greater, "lt"),
    "ge": Operator(operator.ge, np.greater_equal, scalars.greater_equal, "le"),
    "eq": Operator(operator.eq, np.equal, scalars.equal, "eq"),
    "ne": Operator(operator.ne, np.not_equal, scalars.not_equal, "ne"),
}
UNARY = {
    "neg": Operator(operator.neg, np.negative, scalars.negative),
    "pos": Operator(operator.pos, np.positive, scalars.positive),
    "invert": Operator(operator.invert, np.invert, scalars.invert),
    "abs": Operator(operator.abs, np.absolute, scalars.absolute),
}
_ARRAYS = (Array, np.ndarray, Masked)
_UNLIKE_FOR_BOOLEANS = (scalars.add, scalars.subtract, scalars.negative, scalars.invert)
_REAL_OPS = {"add": Op.ADD, "sub": Op.SUB, "mul": Op.MUL}


def _on_numbers(rule: Operator, *numbers: Any) -> Any:
    if any(map(narrow.is_narrow, numbers)):
        return narrow.apply(rule.numpy, rule.on_numbers, *numbers)
    if rule.on_numbers in _UNLIKE_FOR_BOOLEANS and all(kind_of(x) is BOOL for x in numbers):
        python = conjunction(map(scalars.where_python, numbers))
        if python.op is not Op.CONST:
            own = [boolean(bool_node(x)) for x in numbers]
            return branch(python, lambda: rule.python(*own), lambda: rule.on_numbers(*numbers))
    return rule.on_numbers(*numbers)


def binary(name: str, a: Any, b: Any) -> Any:
    rule, type_a, type_b = BINARY[name], type(a), type(b)
    if type_a is Scalar:
        if (
            type_b is Scalar
            and a.kind is b.kind is REAL
            and name in _REAL_OPS
            and a.integer is a.narrow is b.narrow is a.python is b.python is None
        ):
            node = current().builder.pure(_REAL_OPS[name], a.node.type, (a.node, b.node))
            return Scalar(node, REAL, None, a.numpy or b.numpy)
        if (type_b is Scalar or type_b in NUMBER_KINDS) and rule.on_numbers:
            return _on_numbers(rule, a, b)
    elif type_a in NUMBER_KINDS:
        if type_b in NUMBER_KINDS:
            return rule.python(a, b)
        if type_b is Scalar and rule.on_numbers:
            return _on_numbers(rule, a, b)
    return _general_binary(name, collapsed(a), collapsed(b))


def _general_binary(name: str, a: Any, b: Any) -> Any:
    rule = BINARY[name]
    for x in () if rule.reflected else (a, b):
        if type(x) is Choice and not x.options:
            return x
    if type(a) is Choice:
        return distribute(a, lambda option: binary(name, option, b))
    if type(b) is Choice:
        return distribute(b, lambda option: binary(name, a, option))
    special = [(a, f"__{name}__", b), (b, f"__{rule.reflected or 'r' + name}__", a)]
    for owner, method, other in special:
        own = users_method(owner, method)
        if own is not None and (result := own(other)) is not NotImplemented:
            return result
    if not (isinstance(a, _ARRAYS) or isinstance(b, _ARRAYS)):
        is_collection = isinstance(a, list | tuple | dict) or isinstance(b, list | tuple)
        if is_collection and not (is_opaque(type(a)) or is_opaque(type(b))):
            return _on_collections(name, a, b)
        if isinstance(a, str) and name == "mod" and not plain(b)[0]:
            return TEXT
    known, operands = plain((a, b))
    if known:
        result = rule.python(*operands)
        return born(result) if type(result) is np.ndarray else result
    for owner, method, other in special:
        handler = find_method(owner, method)
        if handler is not None:
            return handler.run(owner, live(other))
    if number_kind(a) is not None and number_kind(b) is not None and rule.on_numbers:
        return _on_numbers(rule, a, b)
    foreign = [x for x in (a, b) if x is None or isinstance(x, str) or callable(x)]
    if foreign and name in ("eq", "ne"):
        return name == "ne"
    if foreign:
        raise TypeError(f"`{name}` is not defined for {describe(a)} and {describe(b)}")
    for x in (a, b):
        if not isinstance(x, (*_ARRAYS, list, tuple, range)) and number_kind(x) is None:
            known, operands = specialised((a, b))
            if known:
                return rule.python(*operands)
            require_no_unit(x)
            if hasattr(x, "__dlpack__"):  # PyTorch's or JAX's
                return binary(name, *(np.asarray(each) if each is x else each for each in (a, b)))
            remedy = remedy_for_object(x, "Make it a NumPy array")
            refuse(f"{describe(x)} is combined with a computed value", remedy)
    return dispatch(operator.call, rule.numpy, a, b)


def _on_collections(name: str, a: Any, b: Any) -> Any:
    if name == "mul":
        sequence, times = (a, b) if isinstance(a, list | tuple) else (b, a)
        if number_kind(times) is None or kind_of(times) >= REAL:
            raise TypeError(f"a sequence cannot be multiplied by {describe(times)}")
        times = concrete(times, "the number of repeats")
        current().spend(len(sequence) * max(times, 0) // 8)
        result = live(sequence) * operator.index(times)
    elif number_kind(a) is not None or number_kind(b) is not None:
        if any(isinstance(x, np.generic) or getattr(x, "numpy", False) for x in (a, b)):
            return dispatch(operator.call, BINARY[name].numpy, a, b)
        result = BINARY[name].python(*(0.0 if type(x) is Scalar else x for x in (a, b)))
    elif name in ("eq", "ne") and type(a) is type(b) and not isinstance(a, dict):
        a, b = solid(a), solid(b)
        equal = ir.const(len(a) == len(b), ir.BOOL)
        for x, y in zip(a, b, strict=False):
            equal = equal & truth(binary("eq", x, y))
        return boolean(equal if name == "eq" else ~equal)
    elif BINARY[name].reflected and type(a) is type(b) and not isinstance(a, dict):
        a, b = solid(a), solid(b)
        holds = BINARY[name].python(len(a), len(b))
        for x, y in reversed(list(zip(a, b, strict=False))):
            holds = merge(truth(binary("eq", x, y)), holds, binary(name, x, y))
        return holds
    else:
        result = BINARY[name].python(*(live(x) if name == "add" else _whole(x) for x in (a, b)))
    return born(result) if type(result) in (list, dict) else result


def _whole(x: Any) -> Any:
    return solid(x) if isinstance(x, list | dict) else x


def in_place(name: str, target: Any, value: Any) -> Any:
    """`target += value` and its kin. The result is what the name is bound to afterwards."""
    is_lost = type(target) is Choice and not target.options
    if type(target) is Scalar or type(target) in NUMBER_KINDS or is_lost:
        return binary(name, target, value)
    if type(target) is Choice:
        return distribute(target, lambda option: in_place(name, option, value))
    if isinstance(target, FrameworkArray):
        return target.special(f"__i{name}__")(value)
    if isinstance(target, Wrapper):
        result = dispatch(operator.call, np.asarray, binary(name, target, value))
        if kind_of(result) > kind_of(target.contents) or result.shape != target.contents.shape:
            target.unsupported("a change of type or shape in place")
        set_item(target.contents, ..., result)
        return target
    if type(target) is Masked:
        writable(target.array)
        result = binary(name, target, value)
        rows = result.array if type(result) is Masked else result
        if kind_of(rows) > target.array.kind or rows.shape != target.array.shape:
            raise TypeError("the result has another type or shape, and cannot be written in place")
        set_item(target.array, ..., rows)
        return target
    if isinstance(target, Array | np.ndarray):
        result = binary(name, target, value)
        if kind_of(result) > kind_of(target) or np.shape(result) != target.shape:
            raise TypeError(
                f"the {kind_of(result).name.lower()} result of shape {np.shape(result)} cannot be"
                f" written in place to {describe(target)} of {kind_of(target).name.lower()}s"
            )
        if isinstance(held := held_as(live(target)), IntegerWhere):
            current().fail(held.condition & ~_where_integers(result), TypeError)
        set_item(target, ..., result)
        return target
    own = users_method(target, f"__i{name}__")
    if own is not None:
        return own(value)
    if isinstance(target, list) and name == "add" and not isinstance(value, _ARRAYS):
        return dispatch(list.extend, target, value) or target
    if isinstance(target, dict) and name == "or":
        return dispatch(dict.update, target, value) or target
    result = binary(name, target, value)
    if isinstance(target, list) and isinstance(result, list):
        writable(target)[:] = result
        return target
    if not isinstance(target, list) and result is not target:
        supersede(target, name)
    return result


def _where_integers(x: Any) -> ir.Node:
    held = held_as(x)
    return held.condition if isinstance(held, IntegerWhere) else ir.FALSE


def unary(name: str, value: Any) -> Any:
    rule = UNARY[name]
    if type(value) is Scalar:
        return _on_numbers(rule, value)
    if type(value) in NUMBER_KINDS:
        return rule.python(value)
    value = collapsed(value)
    if type(value) is Choice:
        return distribute(value, lambda option: unary(name, option))
    if isinstance(value, Wrapper) and not isinstance(value, FrameworkArray):
        return value.holding(unary(name, value.contents))
    own = users_method(value, f"__{name}__")
    if own is not None:
        return own()
    return (
        dispatch(operator.call, rule.numpy, value)
        if isinstance(value, _ARRAYS)
        else (rule.python(value))
    )


@implements(operator.is_, always=True)
def identical(a: Any, b: Any) -> Any:
    for x, y in ((a, b), (b, a)):
        if type(x) is Choice:
            return distribute(x, functools.partial(identical, y))
        if type(x) is Scalar and type(y) is bool and x.kind is BOOL:
            return boolean(scalars.where_python(x) & (x.node if y else ~x.node))
    return a is b


@implements(operator.contains, always=True)
def contains(collection: Any, item: Any) -> Any:
    if type(collection) is Choice:
        return distribute(collection, lambda option: contains(option, item))
    if type(item) is Choice:
        return distribute(item, lambda option: contains(collection, option))
    if isinstance(collection, Wrapper):
        return collection.attribute("__contains__")(item)
    own = users_method(collection, "__contains__")
    if own is not None:
        return boolean(truth(own(item)))
    if isinstance(collection, dict):
        return boolean(presence(dict_entry(collection, item))[0])
    if isinstance(collection, _ARRAYS):
        return boolean(truth(dispatch(operator.call, np.any, binary("eq", collection, item))))
    known, operands = plain((collection, item))
    if known and type(collection) is not Stream:
        return operator.contains(*operands)
    if type(collection) is Stream:
        matches = (
            maybe(exists, under(exists, functools.partial(binary, "eq", value, item)))
            for exists, value in map(presence, entries(collection))
        )
        return dispatch(any, Stream(matches))
    found = ir.FALSE
    for entry in entries(collection):
        current().spend()
        exists, value = presence(entry)
        found = found | (exists & (ir.TRUE if value is item else truth(binary("eq", value, item))))
    return boolean(found)


for _name, _rule in BINARY.items():
    implements(_rule.python, always=True)(functools.partial(binary, _name))
    if not _rule.reflected:
        implements(getattr(operator, f"i{_name}"), always=True)(functools.partial(in_place, _name))
for _name, _rule in UNARY.items():
    implements(_rule.python, always=True)(functools.partial(unary, _name))
