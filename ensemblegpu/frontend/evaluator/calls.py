"""The one place through which every call of a model goes."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import operator
import random
import sys
import types
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from ...errors import ModelError
from ..arrays.layouts import laid_out
from ..arrays.making import collapsed
from ..arrays.narrow import for_library
from ..values.constants import plain, resolved, specialised
from ..values.frameworks import of_function
from ..values.paths import distribute
from ..values.reach import attributes_of, is_opaque, is_reporter, package_of
from ..values.registry import Handler, dispatch, find, find_method, implements
from ..values.source import definition_of, is_foreign, is_installed, is_users
from ..values.storage import born, live
from ..values.symbolic import MISSING, NUMBER_KINDS, Array, Bound, Choice, Symbolic, Wrapper
from ..values.trace import Refusal, current, has_unit, located, refuse, require_no_unit
from .aside import tentatively
from .containers import ENDLESS, Stream, elements, set_item
from .frames import Closure
from .holders import (
    as_written,
    cacheable,
    differences,
    follow_loans,
    hands_over,
    require_unchanged,
    without_effects,
)
from .objects import class_attribute, new_instance, own_array, store_attribute
from .remedies import name_of as _name
from .remedies import remedy_for
from .replay import is_replayed, replay
from .statements import run_function

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_BUILTIN_METHODS = (types.BuiltinMethodType, types.MethodWrapperType)
_IMPURE_MODULES = frozenset({"time", "posix", "nt", "os", "_io", "io", "uuid"})
_TODAY = frozenset({"now", "utcnow", "today"})
_SCIPYS_DRAWS = frozenset({"sample", "rand", "random", "random_array"})
_LOG_LEVELS = frozenset({"debug", "info", "warning", "error", "critical", "exception", "log"})
_CHANGES_ITS_OWNER = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "extendleft", "insert", "pop"}
    | {"popleft", "put", "remove", "reverse", "rotate", "sort", "update", "write", "send"}
)
# The methods of files and progress bars that only report.
_REPORTS = frozenset(
    {"write", "writelines", "flush", "update", "clear", "refresh", "set_description", "set_postfix"}
    | {"set_description_str", "set_postfix_str"}
)
# These do not look at what their argument holds.
_BLIND = frozenset(
    map(id, (id, np.isscalar, dataclasses.fields, dataclasses.is_dataclass, Counter.__missing__))
)

# The functions of these are read as a last resort, if they are written in Python.
_READ_AT_NEED = ("numpy", "scipy.special", "scipy.integrate._ivp")


class Promoting(np.vectorize):
    """Stands for one of Numba's ufuncs, whose type fits all results and not just the first."""


@implements(operator.call, always=True)
def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    kind = type(function)
    if kind is Closure:
        parent = function.frame
        return run_function(function.definition, function, parent.function, parent, args, kwargs)
    if kind is Bound:
        return call(function.function, *function.args, *args, **kwargs)
    if kind is types.FunctionType and is_users(function):
        return _call_users(function, args, kwargs)
    handler = find(function)
    if handler is not None:
        return _call_handler(handler, function, args, kwargs)
    if kind is Choice:
        return distribute(function, lambda option: call(option, *args, **kwargs))
    if isinstance(function, type):
        return _construct(function, args, kwargs)
    if kind is types.MethodType or kind in _BUILTIN_METHODS:
        return _call_method(function, args, kwargs)
    inner = unwrapped(function)
    if inner is not function:
        current().wrappers[id(function)] = inner
        result = call(inner, *args, **kwargs)
        is_cache = hasattr(function, "cache_info") and not _is_made_here(*args, *kwargs.values())
        return cacheable(result, (args, kwargs)) if is_cache else result
    if isinstance(function, functools.partial):
        keywords = {**live(function.keywords), **kwargs}
        return call(function.func, *function.args, *args, **keywords)
    if isinstance(function, np.vectorize):
        return dispatch(np.vectorize.__call__, function, *args, **kwargs)
    own = class_attribute(kind, "__call__")
    if own is MISSING:
        raise TypeError(f"a `{kind.__name__}` is not callable")
    if is_users(own):
        return _call_users(own, (function, *args), kwargs)
    return _call_foreign(function, function, "__call__", args, kwargs)


def _is_made_here(*values: Any) -> bool:
    return any(id(each) in current().fresh for each in values)


def unwrapped(function: Any) -> Any:
    """The Python function inside one of Numba's, or inside a cache."""
    module = str(type(function).__module__)
    if module.startswith("numba"):
        inner = getattr(function, "_dispatcher", function)
        python = getattr(inner, "py_func", None) or getattr(inner, "_pyfunc", function)
        return Promoting(python) if inner is not function and python is not function else python
    if module == "functools" and hasattr(function, "cache_info"):
        return function.__wrapped__
    return function


def _call_users(function: types.FunctionType, args: Args, kwargs: Kwargs) -> Any:
    if is_replayed(function):
        return replay(function, args, kwargs)
    if not is_installed(function.__code__.co_filename):
        return _read(function, *args, **kwargs)
    if (handler := find(function)) is not None:
        return _call_handler(handler, function, args, kwargs)
    caller = current().builder.origin
    if caller is None or is_installed(caller.file):
        return _read(function, *args, **kwargs)
    try:
        return run_or_else(functools.partial(_read, function), function, args, kwargs)
    except ModelError as error:
        if is_installed(str(error).partition(", line ")[0]):
            error.args = (located(caller, f"`{_name(function)}` leads to {error}"),)
        raise


def _read(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    current().functions.add(function)
    definition = definition_of(function)
    if definition is None:
        return replay(function, args, kwargs)
    return run_function(definition, function, function, None, args, kwargs)


class GiveWay(ModelError):
    """All that a call is given is constant, so the library itself should do the work, once."""


def run_or_else(read: Callable[..., Any], function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Read a library's call. If that is refused, run it, as any can be run on constants."""
    try:
        return tentatively(lambda: read(*args, **kwargs))
    except GiveWay:
        return _run_natively(function, args, kwargs)
    except ModelError:
        objects = [x for x in (*args, *kwargs.values()) if attributes_of(x) and not callable(x)]
        with contextlib.suppress(ModelError):
            return without_effects(
                lambda: _run_natively(function, args, kwargs), _name(function), objects
            )
        raise


def _call_method(function: Any, args: Args, kwargs: Kwargs) -> Any:
    owner, name = function.__self__, function.__name__
    inner = getattr(function, "__func__", None)
    if inner is not None and (type(inner) is Closure or is_users(unwrapped(inner))):
        return call(inner, owner, *args, **kwargs)
    kind = owner if isinstance(owner, type) else type(owner)
    if name in _REPORTS and (owner is sys.stdout or is_reporter(kind)):
        return drop(_name(function), function)
    if name in ("_replace", "_asdict", "_make") and hasattr(owner, "_fields"):
        return born(function(*(tuple(elements(x)) for x in args), **kwargs))
    if owner is not None and not isinstance(owner, types.ModuleType):
        for base in type(owner).__mro__:
            descriptor = inner or base.__dict__.get(name)
            if descriptor is not None and find(descriptor, load=False):
                return call(descriptor, owner, *args, **kwargs)
        if name in _CHANGES_ITS_OWNER and not isinstance(owner, type | np.ufunc):
            return _change_foreign(function, args, kwargs)
    return _call_foreign(function, owner, name, args, kwargs)


def _change_foreign(function: Any, args: Args, kwargs: Kwargs) -> Any:
    trace, owner = current(), function.__self__
    if id(owner) not in trace.fresh or trace.conditions or trace.loops:
        refuse(
            f"`{_name(function)}` changes an object in a way that cannot be followed",
            "Use a list, a dict or an array instead. If it holds past states, use a `DDEProblem`",
        )
    trace.holdings.clear()
    return function(*args, **kwargs)


def drop(name: str, function: Any = None) -> None:
    """Leave out a call that only reports something."""
    trace = current()
    if function is not None and function not in trace.reporters:
        trace.reporters.append(function)
    trace.dropped.setdefault(name, trace.builder.origin)


def _package(value: Any) -> str:
    return package_of(type(value))


def _own_name(function: Any) -> str:
    return getattr(function, "__name__", "")


def _call_foreign(function: Any, owner: Any, name: str, args: Args, kwargs: Kwargs) -> Any:
    if getattr(function, "__module__", None) == "logging" and _own_name(function) in _LOG_LEVELS:
        return drop("logging", function)
    _refuse_if_impure(function, owner, name)
    if framework := of_function(function):
        return framework.call(function, *args, **kwargs)
    if is_opaque(type(owner)) and (written := as_written(owner, name)) is not None:
        return written(*args, **kwargs)
    handler = find_method(owner, name)
    if handler is not None and not plain((args, kwargs))[0]:
        bound = handler._replace(run=functools.partial(handler.run, owner))
        return _call_handler(bound, function, args, kwargs)
    return _run_natively(function, args, kwargs, is_pure=handler is not None)


def _refuse_if_impure(function: Any, owner: Any, name: str) -> None:
    if hasattr(type(owner), "to_concrete_value") and function == owner.item:
        owner.tolist()  # A JAX tracer: this raises, where `item` would drop its gradient.
    module = getattr(function, "__module__", None) or ""
    generators = (random.Random, np.random.RandomState, np.random.Generator)
    is_random = isinstance(owner, generators) or module.startswith(("numpy.random", "secrets"))
    is_random = is_random or (name == "sample" and _package(owner) == "pandas")
    is_random = is_random or (name in _SCIPYS_DRAWS and module.startswith("scipy."))
    is_random = is_random or (name == "resample" and module.startswith("scipy.stats"))
    if is_random or name == "rvs" or (module.startswith("torch") and name.startswith("rand")):
        refuse(
            f"`{_name(function)}` draws a new number on every call, so the model is not a function"
            " of (t, y)",
            "Put noise in the diffusion of an `SDEProblem` and random events in a `JumpProblem`, or"
            " draw the numbers beforehand and sweep over them",
        )
    is_clock = module in _IMPURE_MODULES or (isinstance(owner, type) and name in _TODAY)
    if module in ("pdb", "ipdb"):
        refuse("a kernel cannot stop in a debugger", "Debug the model with `solve_ivp`")
    if is_clock or function in (input, open, eval, exec, breakpoint):
        refuse(
            f"`{_name(function)}` does not depend on its arguments alone, so the model is not a"
            " function of (t, y)",
            "Call it beforehand, and pass the result in `args`",
        )


class _Unsupported(Refusal):
    """A call that cannot be compiled, which an implementation may have made on its own account."""

    depth = 0


def _refuse_call(cause: str, remedy: str) -> NoReturn:
    try:
        refuse(cause, remedy, _Unsupported)
    except _Unsupported as error:
        error.depth = current().depth
        raise


def _refuse_foreign(function: Any) -> NoReturn:
    name = _name(function)
    _refuse_call(
        f"`{name}` is called on computed values, and is not code that can be compiled",
        remedy_for(name),
    )


def _read_at_need(function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Many of NumPy's and SciPy's functions are a few lines on others that are understood."""
    inner = getattr(function, "_implementation", function)
    if type(inner) is types.MethodType:
        args, inner = (inner.__self__, *args), inner.__func__
    elif not inspect.isroutine(inner) and not isinstance(inner, type):
        inner, args = type(inner).__call__, (inner, *args)
    if type(inner) is types.FunctionType and inner.__module__.startswith(_READ_AT_NEED):
        with contextlib.suppress(ModelError):
            if (definition := definition_of(inner)) is not None:
                return tentatively(
                    lambda: run_function(definition, inner, inner, None, args, kwargs),
                    must_return=True,
                )
    _refuse_foreign(function)


@implements(Symbolic.__float__)
def _as_number(value: Any) -> Any:
    """Code that is run, not read, has been handed a computed value and wants a plain one."""
    found, result = specialised(value)
    if not found:
        _refuse_foreign(current().native_call or float)
    return result


def _call_for_each_option(function: Any, args: Args, kwargs: Kwargs, i: int) -> Any:
    return distribute(args[i], lambda x: call(function, *args[:i], x, *args[i + 1 :], **kwargs))


def _run_natively(function: Any, args: Args, kwargs: Kwargs, *, is_pure: bool = False) -> Any:
    """Call the real function, which needs arguments that are known now."""
    for i, argument in enumerate(args):
        if type(argument) is Choice and argument.options:
            return _call_for_each_option(function, args, kwargs, i)
    args = tuple(list(x) if type(x) is Stream else x for x in args)
    known, values = specialised((args, kwargs))
    if not known:
        return _read_at_need(function, args, kwargs)
    args, kwargs = values
    given = (getattr(function, "__self__", function), *args, *kwargs.values())
    holders = [x for x in given if type(x) is list or is_opaque(type(x))]
    if type(function) is types.FunctionType and function.__closure__:
        holders.append(function)
    # Fortran writes to an array even if it is read-only.
    holders += [_unlocked(x) for x in given if isinstance(x, np.ndarray)]
    name = _name(function) + ("(inplace=True)" if kwargs.get("inplace") else "")
    return without_effects(
        lambda: _natively(function, args, kwargs), name, [] if is_pure else holders
    )


def _unlocked(array: np.ndarray) -> np.ndarray:
    view = np.asarray(array).view()
    with contextlib.suppress(ValueError):
        view.flags.writeable = True
    return view


def _call_back(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Code that is run must get what the function has written into its result."""
    result = call(function, *args, **kwargs)
    is_written = isinstance(result, np.ndarray | list) and live(result) is not result
    # A function that has a rule is run only on constants.
    if not is_written and not find(current().native_call, load=False):
        return result
    known, value = specialised(result)
    if not known:
        _refuse_foreign(current().native_call)
    return value.copy() if is_written else value


implements(_call_back, always=True)(_call_back)


def _handed_over(value: Any, *, is_nested: bool = False) -> Any:
    """An argument for code that is run, which must see the model's inputs and writes in it."""
    if type(value) in NUMBER_KINDS or isinstance(value, str | np.ndarray | type | None):
        return value
    if type(value) is Closure or is_users(value) or is_users(getattr(value, "__func__", None)):
        return Bound(_call_back, value)
    if type(value) in (list, tuple):
        parts = [_handed_over(part, is_nested=True) for part in value]
        return value if all(map(operator.is_, parts, value)) else type(value)(parts)
    if type(value) is dict:
        return {key: _handed_over(part, is_nested=True) for key, part in value.items()}
    if callable(value) and not is_opaque(type(value)):
        return Bound(_call_back, value) if any(differences(value)) else value
    # The user's own objects in a list are only counted or rearranged.
    if is_opaque(type(value)) or not is_nested:
        require_unchanged(value)
    return value


def _natively(function: Any, args: Args, kwargs: Kwargs) -> Any:
    trace, owner = current(), getattr(function, "__self__", function)
    lent = list(trace.lent.values())
    if id(getattr(function, "__func__", function)) not in _BLIND:
        if not hands_over(owner) or str in map(type, (*args, *kwargs.values())):
            require_unchanged(owner)
        args = tuple(map(_handed_over, args))
        kwargs = {name: _handed_over(value) for name, value in kwargs.items()}
    caller, trace.native_call = trace.native_call, function
    try:
        result = function(*args, **kwargs)
    except ValueError as error:
        if "read-only" not in str(error) and "WRITEABLE" not in str(error):
            raise
        copies = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
        result = function(*copies, **kwargs)
        pairs = [(x, y) for x, y in zip(args, copies, strict=True) if x is not y]
        if any(x.tobytes() != y.tobytes() for x, y in pairs):
            refuse(f"`{_name(function)}` changes an array in place", "Assign to the array instead")
    finally:
        trace.native_call = caller
    if lent:
        follow_loans(result, lent)
    if isinstance(result, np.ndarray):
        return born(result) if result.base is None or result.flags.writeable else result
    if isinstance(result, Iterator) and not isinstance(result, ENDLESS):
        return Stream(result)
    if type(result) is list or is_opaque(type(result)):
        trace.made_on[id(result)] = (trace.conditions, len(trace.loops))
    return born(result) if isinstance(function, type) else result


def _is_special(kind: type) -> bool:
    """Whether values of a type may be more than their numbers, as with a unit or labels."""
    return is_opaque(kind) or (kind is not np.ndarray and issubclass(kind, np.ndarray | Wrapper))


def _call_handler(handler: Handler, function: Any, args: Args, kwargs: Kwargs) -> Any:
    if handler.always:
        return handler.run(*args, **kwargs)
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        args, kwargs = args[: function.nin], {**kwargs, "out": args[function.nin]}
    if (place := _place_of_output(function)) is not None:
        args, kwargs = _with_output_by_name(args, kwargs, *place)
    if "out" in kwargs:
        return _call_into(function, args, kwargs)
    for i, argument in enumerate(args):
        if type(argument) is Choice:
            value = argument if handler.aliases else collapsed(argument)
            if type(value) is Choice:
                return _call_for_each_option(function, args, kwargs, i)
            args = (*args[:i], value, *args[i + 1 :])
    args = tuple(map(own_array, args))
    special = [x for x in (*args, *kwargs.values()) if _is_special(type(x))]
    if not (handler.aliases and any(isinstance(live(x), Array) for x in args)):
        is_last_resort = handler.last_resort or any(map(has_unit, special))
        known, values = (specialised if is_last_resort else plain)((args, kwargs))
        if known:
            return _natively(function, *values)
    for value in special:
        require_no_unit(value)
        rule = find_method(value, "__array_function__")
        if rule and (result := rule.run(function, args, kwargs)) is not NotImplemented:
            return result
    args, kwargs = for_library(function, *resolved((args, kwargs)))
    try:
        if handler.per_element:
            return dispatch(np.ufunc.__call__, handler, *args, **kwargs)
        result = handler.run(*args, **kwargs)
        is_by_numpy = handler.aliases and function is not np.einsum
        return result if is_by_numpy else laid_out(result, function, args, kwargs)
    except (TypeError, AttributeError, NameError, NotImplementedError, _Unsupported) as error:
        is_own = type(error) is _Unsupported and error.depth == current().depth
        if isinstance(error, ModelError) and not is_own:
            raise
        known, values = specialised((args, kwargs))
        if known:
            return _natively(function, *values)
        detail = "" if is_own else f" ({error})"
        _refuse_call(
            f"this call of `{_name(function)}` cannot be compiled{detail}",
            "Check its arguments, or leave out the optional ones",
        )


_outputs: dict[int, tuple[Any, tuple[str, list[str]] | None]] = {}


def _place_of_output(function: Any) -> tuple[str, list[str]] | None:
    """What a function calls the array that it writes into, and its parameters in their order."""
    if id(function) not in _outputs:
        try:
            parameters = inspect.signature(function).parameters
        except (TypeError, ValueError):
            parameters = types.MappingProxyType({})
        name = next((each for each in ("out", "output") if each in parameters), None)
        names = [n for n, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        is_plain = name is None or isinstance(function, np.ufunc)
        _outputs[id(function)] = function, None if is_plain else (str(name), names)
    return _outputs[id(function)][1]


def _with_output_by_name(
    args: Args, kwargs: Kwargs, name: str, names: list[str]
) -> tuple[Args, Kwargs]:
    """The same arguments, with an array to write into as `out`. A type in its place stays."""
    position = names.index(name) if name in names else len(args)
    named = {**dict(zip(names[position:], args[position:], strict=False)), **kwargs}
    if name not in named or not isinstance(named[name], Array | np.ndarray | Choice | None):
        return args, kwargs
    return args[:position], {("out" if key == name else key): x for key, x in named.items()}


def _call_into(function: Any, args: Args, kwargs: Kwargs) -> Any:
    kwargs = dict(kwargs)
    out = kwargs.pop("out")
    out = out[0] if type(out) is tuple else out
    if out is None:
        return call(function, *args, **kwargs)
    chosen = kwargs.pop("where", True) if isinstance(function, np.ufunc) else True
    result = call(function, *args, **kwargs)
    set_item(out, ..., result if chosen is True else call(np.where, chosen, result, out))
    return out


def _construct(owner: Any, args: Args, kwargs: Kwargs) -> Any:
    if issubclass(owner, tuple) and hasattr(owner, "_fields"):
        return owner(*args, **kwargs)
    if issubclass(owner, BaseException):
        return owner.__new__(owner)
    if is_foreign(owner.__module__):
        return _call_foreign(owner, None, owner.__name__, args, kwargs)
    if class_attribute(owner, "__new__") is not object.__dict__["__new__"]:
        return _run_natively(owner, args, kwargs)
    instance, initialise = new_instance(owner), class_attribute(owner, "__init__")
    if dataclasses.is_dataclass(owner) and not (is_users(initialise) and definition_of(initialise)):
        _fill_dataclass(instance, args, kwargs)
    elif is_users(initialise):
        call(initialise, instance, *args, **kwargs)
    return instance


def _fill_dataclass(instance: Any, args: Args, kwargs: Kwargs) -> None:
    fields = dataclasses.fields(instance)
    positional = [field.name for field in fields if field.init and not field.kw_only]
    given = {**dict(zip(positional[: len(args)], args, strict=True)), **kwargs}
    for field in fields:
        value = given.pop(field.name, field.default)
        if value is dataclasses.MISSING and field.default_factory is not dataclasses.MISSING:
            value = call(field.default_factory)
        if value is not dataclasses.MISSING:
            store_attribute(instance, field.name, value)
        elif field.init:
            raise TypeError(f"{type(instance).__name__}() is missing the argument {field.name!r}")
    if given:
        raise TypeError(f"{type(instance).__name__}() got unexpected arguments: {', '.join(given)}")
    if hasattr(instance, "__post_init__"):
        call(instance.__post_init__)
