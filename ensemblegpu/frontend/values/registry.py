"""What stands in for each function that the front end understands, found by its identity."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Handler(NamedTuple):
    """An implementation for symbolic values.

    By default it runs only if an argument is symbolic, and the real function runs otherwise.

    Attributes:
        original: The real function, kept alive so that its `id` stays its own.
        aliases: It may return a view, so it runs for any `Array`, even one that holds constants.
        always: It runs for constants too, and is given the arguments just as the model has them.
        per_element: It takes numbers, and is broadcast as a ufunc is.
        last_resort: It does less than the real function, or costs more. So that runs instead where
            the arguments come from `args` alone, which makes them constants of the kernel.
    """

    run: Callable[..., Any]
    original: Any = None
    aliases: bool = False
    always: bool = False
    per_element: bool = False
    last_resort: bool = False


_functions: dict[int, Handler] = {}
_methods: dict[tuple[type, str], Handler] = {}
_unloaded: dict[str, list[Callable[[str], Any]]] = {}


def implements(*functions: Any, **flags: bool) -> Callable[[F], F]:
    def register(run: F) -> F:
        for function in functions:
            _functions[id(function)] = Handler(run, function, **flags)
        return run

    return register


def ufunc(*functions: Any) -> Callable[[F], F]:
    return implements(*functions, per_element=True)


def method(owner: type, *names: str, **flags: bool) -> Callable[[F], F]:
    """Implement methods of a type and its subclasses."""

    def register(run: F) -> F:
        for name in names:
            _methods[owner, name] = Handler(run, **flags)
        return run

    return register


def on_import(*libraries: str) -> Callable[[F], F]:
    """Call a function with the name of each library, once the user has imported that."""

    def register(load: F) -> F:
        for library in libraries:
            _unloaded.setdefault(library, []).append(load)
        return load

    return register


def load_more() -> None:
    for library in [name for name in list(_unloaded) if name in sys.modules]:
        for load in _unloaded.get(library, ()):
            load(library)
        _unloaded.pop(library, None)


def find(function: Any, *, load: bool = True) -> Handler | None:
    handler = _functions.get(id(function))
    if handler is None and load:
        load_more()
        return _functions.get(id(function))
    return handler


def find_method(instance: Any, name: str) -> Handler | None:
    load_more()
    for owner in type(instance).__mro__:
        if (owner, name) in _methods:
            return _methods[owner, name]
    return None


def dispatch(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a registered implementation: how the lower layers reach the evaluator."""
    return _functions[id(function)].run(*args, **kwargs)
