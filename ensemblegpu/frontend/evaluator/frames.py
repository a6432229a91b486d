"""Variables and their scopes."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

from ..values.paths import Junction, require
from ..values.registry import dispatch
from ..values.source import Definition
from ..values.storage import born, live, side_table, touch, writable
from ..values.symbolic import MISSING, Maybe
from ..values.trace import current


def cell_table(cell: Any) -> dict[str, Any]:
    """A closure variable, as a dict that can have a stand-in."""
    table = side_table(cell)
    if not table:
        try:
            table["value"] = cell.cell_contents
        except ValueError:
            table["value"] = MISSING
    return table


class Frame:
    """One call of a function, or one comprehension.

    Attributes:
        function: The real function that this one is, or is nested in.
        leave: Takes the path being followed out of the function, with a value.
        loops: Where `break` and `continue` lead, innermost last.
    """

    def __init__(
        self,
        definition: Definition,
        function: FunctionType,
        variables: dict[str, Any],
        parent: Frame | None = None,
        *,
        is_comprehension: bool = False,
    ) -> None:
        self.definition = definition
        self.function = function
        self.variables = born(variables)
        self.parent = parent
        self.is_comprehension = is_comprehension
        self.trace = current()
        self.leave: Callable[[Any], None] = lambda value: None
        self.loops: list[tuple[Callable[[], None], Junction]] = []

    def _home(self, name: str) -> tuple[dict[str, Any], str, bool]:
        """The dict that holds a variable, its key there, and whether that is a frame's."""
        frame: Frame | None = self
        while frame is not None:
            if frame.is_comprehension:
                if name in frame.variables:
                    return frame.variables, name, True
            elif name in frame.definition.locals:
                return frame.variables, name, True
            elif name in frame.definition.globals:
                return self.function.__globals__, name, False
            frame = frame.parent
        free = self.function.__code__.co_freevars
        if name in free and self.function.__closure__:
            return cell_table(self.function.__closure__[free.index(name)]), "value", False
        return self.function.__globals__, name, False

    def load(self, name: str) -> Any:
        value = self.variables.get(name, MISSING)
        if value is MISSING:
            home, key, _ = self._home(name)
            value = live(home).get(key, MISSING)
            if value is MISSING and home is self.function.__globals__:
                value = vars(builtins).get(name, MISSING)
        if value is MISSING or type(value) is Maybe:
            return require(value, NameError(f"name {name!r} is not defined here"))
        return value

    def store(self, name: str, value: Any) -> None:
        if self.is_comprehension or name in self.definition.locals or name[0] == "<":
            if id(self.variables) not in self.trace.logged:
                touch(self.variables)
            self.variables[name] = value
        else:
            home, key, _ = self._home(name)
            writable(home)[key] = value

    def enclosing_call(self) -> Frame:
        frame = self
        while frame.is_comprehension and frame.parent is not None:
            frame = frame.parent
        return frame


class Closure:
    """A function that the model defines as it runs."""

    def __init__(
        self, definition: Definition, frame: Frame, defaults: Any, keyword_defaults: Any
    ) -> None:
        self.definition = definition
        self.frame = frame
        self.__defaults__ = defaults
        self.__kwdefaults__ = keyword_defaults
        self.__name__ = definition.name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return dispatch(operator.call, self, *args, **kwargs)


def bind_arguments(
    definition: Definition, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    names, arguments = definition.positional, definition.node.args
    variables = dict(zip(names, args, strict=False))
    if definition.is_simple and len(args) == len(names) and not kwargs:
        return variables
    if arguments.vararg:
        variables[arguments.vararg.arg] = args[len(names) :]
    elif len(args) > len(names):
        raise TypeError(
            f"{definition.name}() takes {len(names)} arguments but {len(args)} were given"
        )
    extra = {}
    for name, value in kwargs.items():
        if name in definition.keywords and name not in variables:
            variables[name] = value
        elif arguments.kwarg and name not in definition.keywords:
            extra[name] = value
        else:
            raise TypeError(f"{definition.name}() got an unexpected or repeated argument {name!r}")
    if arguments.kwarg:
        variables[arguments.kwarg.arg] = born(extra)
    defaults = defaults_of(function, names)
    for name in (*names, *(a.arg for a in arguments.kwonlyargs)):
        if name not in variables:
            if name not in defaults:
                raise TypeError(f"{definition.name}() is missing the argument {name!r}")
            variables[name] = defaults[name]
    return variables


def defaults_of(function: Any, positional: Any) -> dict[str, Any]:
    """A function's default arguments, with any that are inputs in their place."""
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    named = current().side_tables.get(id(function))
    return {**defaults, **(function.__kwdefaults__ or {}), **(live(named[1]) if named else {})}
