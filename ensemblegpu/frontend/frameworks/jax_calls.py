"""Calls of JAX from a model: each is traced in 64 bits, and its program is interpreted."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from importlib import import_module
from types import FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..evaluator.calls import call
from ..library.python.builtins import helper
from ..values.constants import nodes_in, plain, sources
from ..values.frameworks import Framework, register
from ..values.registry import implements, method
from ..values.storage import live
from ..values.symbolic import NUMPY_TYPES, Array, Scalar, Symbolic, Wrapper, kind_of
from ..values.trace import Specialise, current, refuse
from .crossing import Crossing, Framed, for_each_option, wraps_users
from .jaxprs import SCOPE, Placeholder, computed, interpret, numbers_of
from .primitives import wide, xp

_in_64_bits = (jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")).enable_x64
_is_tracing = ContextVar("is_tracing", default=False)
_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
_NARROW = (jnp.float32, jnp.float16, jnp.bfloat16, jnp.complex64, jnp.int32)


class JaxArray(Framed):
    __slots__ = ()

    def real_type(self) -> type:
        return jax.Array

    def constant(self, plain: Callable[[Any], Any]) -> Any:
        return plain(self.contents)

    def special(self, name: str) -> Any:
        # Its arrays never change, so `x += 1` is `x = x + 1`.
        is_in_place = name[2] == "i" and hasattr(operator, f"__{name[3:]}")
        return super().special(f"__{name[3:]}" if is_in_place else name)

    def attribute(self, name: str) -> Any:
        if name == "at":
            return _At(self, None)
        if name in ("shape", "ndim", "size") and type(self) is JaxArray:
            return getattr(self.contents, name)
        if name not in ("item", "tolist") and callable(getattr(np.ndarray, name, None)):
            return helper(functools.partial(JAX.call, _call_method, self, name))
        return super().attribute(name)


def _call_method(array: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)


class _Tracer(JaxArray):
    """An argument of a function that `grad`, `scan` or the like calls, or what is made from one."""

    __slots__ = ("tracer",)

    def __init__(self, tracer: Any) -> None:
        self.tracer = tracer

    @property
    def contents(self) -> Any:  # type: ignore[override]
        if not _is_tracing.get():
            return np.asarray(self.tracer)  # It is the caller's, and JAX raises.
        refuse(
            "a value is used as a Python number or a NumPy array inside a function that JAX"
            " transforms, as `grad`, `vmap` and `scan` do",
            "Use `jax.numpy` there, and `jnp.where` or `lax.cond` for a branch",
        )

    def constant(self, plain: Callable[[Any], Any]) -> Any:
        return plain(Symbolic()) if _is_tracing.get() else self.tracer


class _At(Wrapper):
    """`array.at`, and with a key `array.at[key]`."""

    __slots__ = ("key",)

    def __init__(self, array: JaxArray, key: Any) -> None:
        self.contents, self.key = array, key

    def real_type(self) -> type:
        return jax.Array

    def item(self, key: Any) -> _At:
        return _At(self.contents, key)

    def attribute(self, name: str) -> Any:
        return helper(functools.partial(JAX.call, _call_at, self.contents, self.key, name))


def _call_at(array: Any, key: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array.at[key], name)(*args, **kwargs)


def _call_made(make: Any, given: Any, options: Any, /, *args: Any, **kwargs: Any) -> Any:
    return make(*given, **options)(*args, **kwargs)


def _for_jax(value: Any) -> Any:
    if isinstance(value, type | np.dtype):
        return wide(value) if any(value == each for each in _NARROW) else value
    if type(value) is _Tracer:
        return value.tracer
    is_own = isinstance(value, JaxArray)
    value = live(value.contents if is_own else value)
    known, numbers = plain(value)
    if known:
        return JAX.array(numbers_of(numbers)) if is_own else numbers_of(numbers)[()]
    is_weak = type(value) is Scalar and not value.numpy
    dtype = NUMPY_TYPES[kind_of(value := xp.asarray(value))]
    aval = jax.core.ShapedArray(value.shape, np.dtype(dtype), weak_type=is_weak)
    # A copy, since the model may write to a NumPy array while JAX still holds it.
    return computed.bind(held=Placeholder(xp.array(value, dtype)), aval=aval)


def _native(function: Any, args: Any, kwargs: Any) -> Any:
    origins = current().origins
    origins.append(current().builder.origin)
    with jax.named_scope(f"{SCOPE}{len(origins) - 1}_"):
        function, args, kwargs = Crossing(JAX, _for_jax)((function, args, kwargs))
        return function(*args, **kwargs)


def _traced(function: Any, args: Any, kwargs: Any) -> Any:
    found: list[Any] = []

    def arrays() -> list[Any]:
        found[:] = jax.tree.flatten(_native(function, args, kwargs))
        return list(filter(JAX.is_array, found[0]))

    token = _is_tracing.set(True)
    try:
        program = jax.make_jaxpr(arrays)()
    except _NEEDS_A_VALUE:
        # Numbers in `args` can be made constants, and the model is then read again.
        cells = sources(nodes_in((args, kwargs)))
        if cells and current().inputs.can_fix(cells):
            raise Specialise(cells) from None
        refuse(
            "JAX needs the value of a computed number here, for a shape, a mask or a branch",
            "Keep shapes constant, and use `jnp.where` or `lax.cond`",
        )
    finally:
        _is_tracing.reset(token)
    with np.errstate(all="ignore"):
        results = iter(interpret(program))
    leaves, tree = found
    return tree.unflatten(JaxArray(next(results)) if JAX.is_array(x) else x for x in leaves)


class _Jax(Framework):
    name = "JAX"
    packages = frozenset({"jax", "jaxlib", "equinox", "flax", "diffrax", "jaxtyping"})
    managers = (jax.named_scope,)

    def is_array(self, value: Any) -> bool:
        is_array = isinstance(value, jax.Array)
        return is_array and not jnp.issubdtype(value.dtype, jax.dtypes.extended)

    def is_module(self, value: Any) -> bool:
        return isinstance(value, getattr(sys.modules.get("equinox"), "Module", ()))

    def is_tracked(self, array: Any) -> bool:
        return isinstance(array, jax.core.Tracer)

    def members(self, module: Any) -> dict[str, Any]:
        return {name: x for name, x in vars(module).items() if not name.startswith("__")}

    def unwrapped(self, function: Any) -> Any:
        if isinstance(function, jax.stages.Wrapped) or (
            self.is_module(function) and type(function).__name__ == "_JitWrapper"
        ):
            inner = getattr(function, "__wrapped__", None)
            return inner if wraps_users(inner) else function
        if self.is_module(function) and {"__func__", "__self__"} <= vars(function).keys():
            return function.__func__.__get__(function.__self__)
        return function

    def mapped(self, function: Callable[[Any], Any], value: Any) -> Any:
        return jax.tree.map(lambda x: x if x is value else function(x), value)

    def numbers(self, array: Any) -> Any:
        return numbers_of(array)

    def adopted(self, array: Any) -> Any:
        if isinstance(array, jax.core.Tracer):
            return _Tracer(array)
        known = current().adopted
        if id(array) not in known:
            known[id(array)] = (array, JaxArray(numbers_of(array)))
        return known[id(array)][1]

    def holding(self, contents: Any) -> JaxArray:
        current().frameworks.add(self)
        return JaxArray(xp.asarray(contents))

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (result := for_each_option(self, function, args, kwargs)) is not NotImplemented:
            return result
        if (inner := self.unwrapped(function)) is not function:
            # `jit` makes its arguments JAX's arrays. Its cache, which may be stale, is left out.
            return call(inner, *map(self._as_argument, args), **kwargs)
        if _is_tracing.get():
            return _native(function, args, kwargs)
        with _in_64_bits(True):
            result = _traced(function, args, kwargs)
        if type(result) is FunctionType:
            # It may hold values of the trace that has ended, so it is made anew when it is called.
            return helper(functools.partial(self.call, _call_made, function, args, kwargs))
        return result

    def _as_argument(self, value: Any) -> Any:
        is_array = isinstance(value, Array | np.ndarray)
        return self.holding(xp.array(value)) if is_array else value

    def array(self, numbers: Any) -> Any:
        with _in_64_bits(True), jax.ensure_compile_time_eval():
            return jax.device_put(np.array(numbers))

    def rehearsed(self, action: Callable[[], Any], lent: Mapping[int, Any]) -> Any:
        # A cache of `jit` may hold old globals, and must not keep any that are only lent.
        with _in_64_bits(True), jax.disable_jit(), jax.core.eval_context():
            return action()


JAX = JaxArray.framework = _Jax()
register(JAX)
for _joiner in (jnp.r_, jnp.c_):
    method(type(_joiner), "__getitem__")(functools.partial(JAX.call, operator.getitem))
implements(jax.jit, always=True)(
    lambda function=None, **options: helper(lambda x: x) if function is None else function
)
