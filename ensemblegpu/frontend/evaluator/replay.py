"""Functions with no source: Python itself runs them, once for each way through their branches.

Such a function gets private globals, and sees every value from outside through a `Proxy`, so all
that it does to them still goes through the evaluator.
"""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import itertools
import operator
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from ... import ir
from ...errors import ModelError
from ..values.paths import Junction, decided, require, same
from ..values.registry import dispatch
from ..values.source import code_objects, is_users
from ..values.storage import born, live, restore, writable
from ..values.symbolic import ARITHMETIC, BOOL, MISSING, NUMBER_KINDS, Scalar
from ..values.trace import TooLarge, current, refuse
from .containers import elements, truth
from .frames import cell_table, defaults_of
from .objects import get_attribute

# Each path is a run of the function and a copy of its code. This allows six independent branches.
MOST_PATHS = 64
# On one path. It ends a loop on a computed value, which would otherwise be told `True` for ever.
_MOST_DECISIONS = 200
# Each nested call takes many of Python's own frames, of which there are 1,000 by default.
_MOST_DEPTH = 30

_ATOMS = frozenset({*NUMBER_KINDS, str, type(None), type(...), type(NotImplemented), range})


class _Refused(BaseException):
    """Carries a refusal past the function's own `except Exception`."""


class Proxy:
    __slots__ = ("_target",)
    __array_ufunc__ = None

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "_target", target)

    def __getattr__(self, name: str) -> Any:
        return _through(get_attribute, self, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._target is super and not args:
            frame = sys._getframe(1)
            args = (frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]])
        is_lazy = args and isinstance(args[0], types.GeneratorType)
        if is_lazy and any(self._target is function for function in (any, all, next)):
            return self._target(*args)
        return _through(_call, self, *args, **kwargs)

    def __bool__(self) -> bool:
        return _through(lambda value: current().oracle(value), self)

    def __index__(self) -> int:
        if type(self._target) is Scalar and self._target.kind is BOOL:
            return int(bool(self))
        return _through(operator.index, self)

    def __len__(self) -> int:
        return operator.index(_through(_call, len, self))

    def __iter__(self) -> Iterator[Any]:
        source = _through(elements, self)
        while (item := _through(next, source, MISSING)) is not MISSING:
            yield item

    def __hash__(self) -> int:
        return _through(lambda value: _call(hash, value), self)

    def __format__(self, specification: str) -> str:
        return format(self._target, specification)

    def __enter__(self) -> None:
        if (
            not isinstance(self._target, np.errstate)
            or "raise" in sys._getframe(1).f_code.co_consts
        ):
            _through(refuse, "this `with` cannot be compiled", "Move it out of the model")

    def __exit__(self, *_: object) -> None:
        pass


@Sequence.register
class _SequenceProxy(Proxy):
    """A `match` takes this for a sequence."""

    __slots__ = ()


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return dispatch(operator.call, function, *args, **kwargs)


def _forward(name: str, function: Any, *, reflected: bool = False) -> None:
    order = -1 if reflected else 1
    setattr(Proxy, f"__{name}__", lambda *args: _through(_call, function, *args[::order]))


for _name in ARITHMETIC:
    _forward(_name, getattr(operator, f"__{_name}__"))
    _forward(f"r{_name}", getattr(operator, f"__{_name}__"), reflected=True)
    _forward(f"i{_name}", getattr(operator, f"__i{_name}__"))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
    _forward(_name, getattr(operator, _name))
for _name in ("getitem", "setitem", "delitem", "contains"):
    _forward(_name, getattr(operator, _name))
_forward("setattr", setattr)
Proxy.__float__ = lambda self: _through(float, self)  # type: ignore[attr-defined]


def _wrapped(value: Any) -> Any:
    if type(value) in _ATOMS or isinstance(value, enum.Enum | BaseException):
        return value
    if isinstance(value, type) and issubclass(value, BaseException):
        return value
    if type(value) is tuple:
        return tuple(map(_wrapped, value))
    is_flag = type(value) is Scalar and value.kind is BOOL and not value.numpy
    if is_flag and current().oracle.needs_real_flags:
        return current().oracle(value)
    # One proxy for each object, so that `is` works.
    proxies = current().proxies
    if id(value) not in proxies:
        proxies[id(value)] = (_SequenceProxy if isinstance(value, list | tuple) else Proxy)(value)
    return proxies[id(value)]


def _unwrapped(value: Any, copies: list[tuple[Any, Any]]) -> Any:
    """The value for the evaluator. The function's own lists and dicts are copied, and listed."""
    if type(value) in (Proxy, _SequenceProxy):
        return value._target
    for own, copy in copies if type(value) in (list, dict) else ():
        if own is value:
            return copy
    if type(value) is tuple:
        return tuple(_unwrapped(item, copies) for item in value)
    if type(value) is slice:
        return slice(*_unwrapped((value.start, value.stop, value.step), copies))
    if isinstance(value, types.GeneratorType):
        return dispatch(iter, _unwrapped(tuple(value), copies))
    if type(value) is list:
        copies.append((value, born([_unwrapped(item, copies) for item in value])))
    elif type(value) is dict:
        copies.append((value, born({k: _unwrapped(item, copies) for k, item in value.items()})))
    else:
        return value
    return copies[-1][1]


def _through(action: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Do something on behalf of the function that is being run."""
    trace, frame = current(), sys._getframe(1)
    while frame.f_back is not None and type(frame.f_globals) is not _Globals:
        frame = frame.f_back
    trace.builder.origin = ir.Origin(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
    scope = frame.f_globals if type(frame.f_globals) is _Globals else None
    try:
        trace.spend()
        copies = scope.publish() if scope is not None else []
        args = _unwrapped(args, copies)
        kwargs = {name: _unwrapped(value, copies) for name, value in kwargs.items()}
        before = [copy.copy() for _, copy in copies]
        result = action(*args, **kwargs)
    except ModelError as error:
        raise _Refused(error) from None
    for (own, copy), old in zip(copies, before, strict=True):
        if type(own) is dict:
            own.update((k, _wrapped(v)) for k, v in copy.items() if old.get(k, MISSING) is not v)
        elif len(copy) != len(old) or not all(map(operator.is_, copy, old)):
            own[:] = map(_wrapped, copy)
    if scope is not None:
        scope.refresh(copies if action is _call and _may_keep(args[0]) else None)
    for own, copy in copies:
        if copy is result:
            return own
    return _wrapped(result)


def _may_keep(function: Any) -> bool:
    """Whether a call may keep its arguments for later."""
    name = getattr(function, "__name__", None) if callable(function) else None
    is_storing = name in ("setattr", "setitem", "append", "insert", "SimpleNamespace")
    is_class = isinstance(function, type) and function.__module__ != "builtins"
    return is_storing or is_class or is_users(getattr(function, "__func__", function))


class _Globals(dict[str, Any]):
    """One run's globals, which hold only what it has assigned since the evaluator last ran.

    Attributes:
        cells: Each closure variable, and the run's own cell for it.
        kept: Each of the run's own lists and dicts that something else may hold a copy of.
    """

    def __init__(self, function: types.FunctionType) -> None:
        hooks = {**vars(builtins), "__import__": _import}
        super().__init__(__builtins__=hooks, __name__=function.__globals__.get("__name__"))
        self.function = function
        self.cells = [(cell_table(cell), types.CellType()) for cell in function.__closure__ or ()]
        self.kept: list[tuple[Any, Any]] = []
        self.refresh(None)

    def publish(self) -> list[tuple[Any, Any]]:
        """Let the evaluator see what the run has written. Returns the copies that it has."""
        copies = list(self.kept)
        for own, copy in self.kept:
            keys = own if type(own) is dict else range(len(own))
            now = {key: _unwrapped(own[key], copies) for key in keys}
            old = copy if type(own) is dict else dict(enumerate(copy))
            if now.keys() != old.keys() or not all(same(now[key], old[key]) for key in now):
                restore(writable(copy), now if type(own) is dict else list(now.values()))
        for name in self.keys() - {"__builtins__", "__name__"}:
            writable(self.function.__globals__)[name] = _unwrapped(self.pop(name), copies)
        for (table, cell), given in zip(self.cells, self._given, strict=True):
            if cell.cell_contents is not given:
                writable(table)["value"] = _unwrapped(cell.cell_contents, copies)
        self.refresh(copies)
        return copies

    def refresh(self, kept: list[tuple[Any, Any]] | None) -> None:
        """Let the run see what the evaluator has written."""
        self.kept = self.kept if kept is None else list(kept)
        self._given = [_wrapped(live(table)["value"]) for table, _ in self.cells]
        for (_, cell), value in zip(self.cells, self._given, strict=True):
            cell.cell_contents = value

    def __missing__(self, name: str) -> Any:
        value = live(self.function.__globals__).get(name, MISSING)
        if value is MISSING:
            value = vars(builtins)[name]
        return _wrapped(require(value, NameError(name)))


def _import(name: str, _globals: Any, _locals: Any, names: Any, level: int) -> Any:
    return _wrapped(__import__(name, _globals.function.__globals__, None, names, level))


def is_replayed(function: types.FunctionType) -> bool:
    """Whether a function was made by one that is being run with private globals."""
    return type(function.__globals__) is _Globals


def _run_once(function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    clone = function
    if not is_replayed(function):
        code, scope = function.__code__, _Globals(function)
        cells = tuple(cell for _, cell in scope.cells)
        names = code.co_varnames[: code.co_argcount]
        defaults = {name: _wrapped(v) for name, v in defaults_of(function, names).items()}
        trailing = tuple(defaults[name] for name in names if name in defaults)
        clone = types.FunctionType(code, scope, None, trailing, cells)
        clone.__kwdefaults__ = defaults
    try:
        result = clone(*_wrapped(args), **{name: _wrapped(v) for name, v in kwargs.items()})
        result = _unwrapped(result, cast(_Globals, clone.__globals__).publish())
    except _Refused as refused:
        raise refused.args[0] from None
    except (ModelError, RecursionError):
        raise
    except Exception as error:
        if "Proxy" in str(error):
            refuse(
                f"this cannot be compiled without the function's source ({error})",
                "Define the function in a file or a notebook",
            )
        cast(_Globals, clone.__globals__).publish()
        current().throw(error)
    return result


class _Oracle:
    """Answers each test of a computed value, so that every sequence of answers is given once."""

    def __init__(self, *, needs_real_flags: bool) -> None:
        self.needs_real_flags = needs_real_flags
        self.script: list[bool] = []
        self.asked = 0

    def __call__(self, value: Any) -> bool:
        trace, condition = current(), truth(value)
        known = decided(condition)
        if known is not None:
            return known
        if self.asked == len(self.script):
            self.script.append(True)
        if self.asked > _MOST_DECISIONS:
            _refuse_paths()
        answer = self.script[self.asked]
        self.asked += 1
        trace.decisions.append(condition)
        trace.conditions = (*trace.conditions, condition if answer else ~condition)
        return answer

    def advance(self) -> bool:
        """Move on to the next path, if there is one."""
        while self.script and not self.script[-1]:
            self.script.pop()
        self.script[-1:], self.asked = [False] * bool(self.script), 0
        return bool(self.script)


def _refuse_paths() -> None:
    refuse(
        f"the function has no source, and over {MOST_PATHS} ways through its branches and loops",
        "Define it in a file or a notebook, or run its definition again if the file was edited",
        TooLarge,
    )


@functools.lru_cache(maxsize=256)
def _blind_spots(code: types.CodeType) -> tuple[bool, bool]:
    """What no proxy can answer: whether code has `is True`, and a pattern of a class or mapping."""
    ops = [op for each in code_objects(code) for op in dis.get_instructions(each)]
    pairs = itertools.pairwise(ops)
    has_identity = any(type(a.argval) is bool and b.opname == "IS_OP" for a, b in pairs)
    return has_identity, any(op.opname in ("MATCH_CLASS", "MATCH_MAPPING") for op in ops)


def replay(function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace, code = current(), function.__code__
    outer, origin = trace.oracle, trace.builder.origin
    if trace.depth >= _MOST_DEPTH:
        raise RecursionError
    has_identity, has_pattern = _blind_spots(code)
    if has_pattern:
        trace.builder.origin = ir.Origin(code.co_filename, code.co_firstlineno, code.co_name)
        refuse("a `match` on a class or a mapping cannot be compiled", "Use `if` and `isinstance`")
    junction, oracle = Junction(), _Oracle(needs_real_flags=has_identity)
    trace.oracle, trace.depth = oracle, trace.depth + 1
    try:
        for _ in range(MOST_PATHS):
            trace.builder.origin = ir.Origin(code.co_filename, code.co_firstlineno, code.co_name)
            junction.follow((), _run_once, function, args, kwargs)
            if not oracle.advance():
                break
        else:
            _refuse_paths()
    finally:
        trace.oracle, trace.depth = outer, trace.depth - 1
        trace.builder.origin = origin or trace.builder.origin
    return junction.join()
