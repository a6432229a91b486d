"""Gives functions of other signatures that of a model, `f(t, y, *args)`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

Function = Callable[..., Any]


def taking_value(
    function: Function, role: str, args: Sequence[Any], n: int, shape: tuple[int, ...]
) -> Function:
    """The items of a schedule's value follow the n states."""
    if not takes(function, 3 + len(args)):
        raise TypeError(
            f"with values, {role} is called as f(t, y, *args, value), with {len(args)} in args: "
            "give it a last parameter for the value"
        )

    def with_value(t: Any, y: Any, *args: Any) -> Any:
        return function(t, y[:n], *args, y[n:].real if shape else y[n].real)

    return _as_users(with_value)


def without_time(_function: Function) -> Function:
    """For `f(y, *args)`."""

    def timeless(t: Any, y: Any, *args: Any) -> Any:
        return _function(y, *args)

    return _standing_for(_function, timeless, -1)


def taking_past(_function: Function, _recall: Function) -> Function:
    """For `f(t, y, past, *args)`, where `past(s)` is `recall(s, y)`."""

    def with_past(t: Any, y: Any, *args: Any) -> Any:
        return _function(t, y, lambda s: _recall(s, y), *args)

    return _standing_for(_function, with_past, 1)


def naming_past(_function: Function, _recall: Function) -> Function:
    """The same for `f(t, y, *args, past)`. One with no such keyword-only parameter is as it was."""
    try:
        wanted = inspect.signature(_function).parameters.get("past")
    except ValueError:  # It has no signature to go by.
        return _function

    def with_past(t: Any, y: Any, *args: Any) -> Any:
        return _function(t, y, *args, past=lambda s: _recall(s, y))

    is_wanted = wanted is not None and wanted.kind is wanted.KEYWORD_ONLY
    return _standing_for(_function, with_past, 0) if is_wanted else _function


def without_state(_function: Function) -> Function:
    """For `f(t, *args)`."""

    def stateless(t: Any, y: Any, *args: Any) -> Any:
        return _function(t, *args)

    return _standing_for(_function, stateless, -1)


def takes(function: Function, count: int) -> bool:
    """Whether it can be given so many arguments, for all that its signature says."""
    try:
        inspect.signature(function, follow_wrapped=False).bind_partial(*range(count))
    except ValueError:  # It has none.
        pass
    except TypeError:
        return False
    return True


def _standing_for(function: Function, adapter: Function, further_arguments: int) -> Function:
    """The inputs keep the names of the function's own parameters."""
    found = _as_users(adapter)
    vars(found).update(__wrapped__=function, further_arguments=further_arguments)
    return found


def _as_users(function: Any) -> Function:
    """The front end reads no code of this package, unless it seems to be a script's."""
    return FunctionType(function.__code__, {"__name__": "__main__"}, closure=function.__closure__)
