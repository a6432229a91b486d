"""What a name such as `"rho"`, `"p[2]"` or `"self.tau"` refers to."""

from __future__ import annotations

import ast
import difflib
import dis
import functools
import inspect
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..evaluator.calls import unwrapped
from ..evaluator.objects import is_foreign, is_users
from ..values.frameworks import frameworks, of_array, of_module
from ..values.source import code_objects
from ..values.symbolic import MISSING

_DRIVERS_NAMES = ("y0", "t_span[0]", "t_span[1]")
_MOST_LISTED = 60


class Root(NamedTuple):
    """A variable that holds an input.

    Attributes:
        kind: "argument", "default", "self", "cell", or "entry" for a global or a partial's keyword.
        owners: The functions, objects, cells or dicts that hold it.
    """

    kind: str
    key: Any
    owners: tuple[Any, ...]
    value: Any

    @property
    def identity(self) -> tuple[Any, ...]:
        return (self.kind, self.key, *map(id, self.owners))


class Attribute(str):
    """A step of a name written as `.key`, not `[key]`."""


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Slice):
        return slice(*(part and _literal(part) for part in (node.lower, node.upper, node.step)))
    if isinstance(node, ast.Tuple):
        return tuple(map(_literal, node.elts))
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)


@functools.lru_cache(maxsize=256)
def parse(name: str) -> tuple[Any, ...]:
    """A variable's name, and the steps from it."""
    steps: list[Any] = []
    try:
        node = ast.parse(name.strip(), mode="eval").body
        while isinstance(node, ast.Attribute | ast.Subscript):
            is_attribute = isinstance(node, ast.Attribute)
            steps.append(Attribute(node.attr) if is_attribute else _literal(node.slice))  # type: ignore[union-attr]
            node = node.value
        return (node.id, *reversed(steps)) if isinstance(node, ast.Name) else (name,)
    except (SyntaxError, ValueError):
        # A key such as "lambda" or "k-1" is no identifier.
        head, *rest = name.split(".")
        return (*(parse(head) if rest else (head,)), *map(Attribute, rest))


def part_of(value: Any, steps: Sequence[Any]) -> Any:
    """What a name's steps lead to from its variable's value, or None if they lead nowhere."""
    try:
        for step in steps:
            is_attribute = isinstance(step, str) and not isinstance(value, dict)
            value = getattr(value, step) if is_attribute else value[step]
    except (AttributeError, LookupError, TypeError):
        return None
    return value


class Signature(NamedTuple):
    """Of a function called as `f(t, y, *args)`: the parameters after the first two."""

    positional: tuple[str, ...]
    keywords: tuple[str, ...]
    defaults: dict[str, Any]
    function: Any
    instance: Any


def _unwrapped(function: Any) -> Any:
    for framework in frameworks():
        function = framework.unwrapped(function)
    return unwrapped(function)


def _signature(function: Any, given: int = 2) -> Signature:
    instance = None
    while True:
        inner = _unwrapped(function)
        if isinstance(inner, functools.partial):
            given, inner = given + len(inner.args), inner.func
        elif isinstance(inner, types.MethodType):
            given, instance, inner = given + 1, inner.__self__, inner.__func__
        elif isinstance(inner, types.FunctionType):
            given += getattr(inner, "further_arguments", 0)
            is_wrapper = inner.__code__.co_flags & inspect.CO_VARARGS
            inner = getattr(inner, "__wrapped__", inner) if is_wrapper else inner
        elif is_users(call := inspect.getattr_static(type(inner), "__call__", None)):
            inner = types.MethodType(call, inner)
        elif of_module(inner):
            instance = inner
        if inner is function:
            break
        function = inner
    if not isinstance(function, types.FunctionType):
        return Signature((), (), {}, function, instance)
    code = function.__code__
    names = code.co_varnames[: code.co_argcount]
    defaults = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False))
    keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
    defaults.update(function.__kwdefaults__ or {})
    return Signature(names[given:], keywords, defaults, function, instance)


def leading_names(function: Any) -> tuple[str, ...]:
    """What the function calls its first two arguments."""
    return _signature(function, 0).positional[:2]


@functools.lru_cache(maxsize=4096)
def _reads(code: types.CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals that some code reads, and every name that it may use as an attribute."""
    codes = list(code_objects(code))
    loads = (op for each in codes for op in dis.get_instructions(each))
    variables = dict.fromkeys(op.argval for op in loads if op.opname == "LOAD_GLOBAL")
    return tuple(variables), tuple(dict.fromkeys(name for each in codes for name in each.co_names))


def globals_of(code: types.CodeType) -> tuple[str, ...]:
    return _reads(code)[0]


def _variables(functions: Sequence[Any], args: tuple[Any, ...]) -> Iterator[Root]:
    """The globals and closure variables of these functions and of those that they can reach."""
    pending, seen = [*functions, args], dict[int, Any]()
    attributes: set[str] = {"__call__", "forward", "__init__", "__post_init__", "__getitem__"}
    namespaces: list[Any] = []
    while pending:
        while pending:
            value = pending.pop()
            if id(value) in seen:
                continue
            seen[id(value)], value = value, unwrapped(value)
            if is_users(value):
                roots = list(_own_variables(value))
                yield from roots
                attributes.update(_reads(value.__code__)[1])
                pending += [root.value for root in roots]
                pending += [value.__defaults__, value.__kwdefaults__]
            elif isinstance(value, types.ModuleType | type):
                module = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
                if not is_foreign(module):
                    namespaces.append(value)
                    pending += getattr(value, "__bases__", ())
            else:
                pending += _parts(value)
        for namespace in namespaces:
            for name in sorted(attributes.intersection(vars(namespace))):
                value = vars(namespace)[name]
                if isinstance(namespace, types.ModuleType):
                    yield Root("entry", name, (vars(namespace),), value)
                if id(value) not in seen:
                    pending.append(value)


def _own_variables(function: types.FunctionType) -> Iterator[Root]:
    code, namespace = function.__code__, function.__globals__
    for name in _reads(code)[0]:
        if name in namespace:
            yield Root("entry", name, (namespace,), namespace[name])
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield Root("cell", name, (cell,), cell.cell_contents)
        except ValueError:
            continue


def _parts(value: Any) -> list[Any]:
    """What a value holds that might be, or lead to, a function."""
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [part for part in parts if not isinstance(part, float | int | str)]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, staticmethod | classmethod | property | functools.cached_property):
        return [getattr(value, name, None) for name in ("__func__", "fget", "func")]
    if isinstance(value, np.vectorize):
        return [value.pyfunc]
    if framework := of_module(value):
        return [type(value), *framework.members(value).values(), getattr(value, "__func__", None)]
    if callable(value) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if is_foreign(type(value).__module__) and type(value) is not types.SimpleNamespace:
        return []
    return [type(value), getattr(value, "__dict__", None)]


class Names:
    """Resolves names for one problem's functions, of which the model is the first."""

    def __init__(self, functions: Sequence[Any], args: tuple[Any, ...]) -> None:
        self._functions, self._args = functions, args
        self._model = _signature(functions[0])

    @functools.cached_property
    def _signatures(self) -> list[tuple[Any, Signature]]:
        others = ((function, _signature(function)) for function in self._functions[1:])
        return [(self._functions[0], self._model), *others]

    @functools.cached_property
    def _variables(self) -> dict[str, list[Root]]:
        found: dict[str, dict[Any, Root]] = {}
        for root in _variables(self._functions, self._args):
            found.setdefault(root.key, {})[root.identity] = root
        return {name: list(roots.values()) for name, roots in found.items()}

    def resolve(self, name: str) -> tuple[Root, tuple[Any, ...]]:
        if not isinstance(name, str):
            raise TypeError(f"an input is named by a string, not by {name!r}")
        head, *steps = parse(name)
        if (position := self._holder_of_key(name, head)) is not None:
            return self._argument(position), (name,)
        positional = self._model.positional
        if head == "args" and steps and type(steps[0]) is int:
            position = steps[0] + len(self._args) * (steps[0] < 0)
            if 0 <= position < len(self._args):
                return self._argument(position), tuple(steps[1:])
            if "args" not in positional and 0 <= position < len(positional):
                head, steps = positional[position], steps[1:]
            elif "args" not in positional and position >= 0 and not positional:
                return self._argument(position), tuple(steps[1:])
        if head == "self" and self._model.instance is not None and steps:
            return Root("self", None, (), self._model.instance), tuple(steps)
        root = self._parameter(head) or self._variable(head, name)
        return root, tuple(steps)

    def _holder_of_key(self, name: str, head: str) -> int | None:
        """The dict in args that has this very key, unless a parameter or a variable is meant."""
        found = [i for i, each in enumerate(self._args) if isinstance(each, dict) and name in each]
        if not found or (head == "self" and self._model.instance is not None):
            return None
        # A keyword-only `past` is given by the solver.
        if (root := self._parameter(head)) and (head, root.kind) != ("past", "default"):
            return None
        if any(_is_data(root.value) for root in self._variables.get(head, ())):
            return None
        if len(found) > 1:
            raise ValueError(
                f"the name {name!r} is ambiguous: it is a key of args[{found[0]}] and of"
                f" args[{found[1]}]. Write args[{found[0]}][{name!r}]"
            )
        return found[0]

    def _argument(self, position: int) -> Root:
        value = self._args[position] if position < len(self._args) else MISSING
        return Root("argument", position, (), value)

    def _parameter(self, name: str) -> Root | None:
        positional = self._model.positional
        if name in positional and positional.index(name) < len(self._args):
            return self._argument(positional.index(name))
        declaring = [(f, s) for f, s in self._signatures if name in s.positional + s.keywords]
        if not declaring:
            return None
        function, first = declaring[0]
        if isinstance(function, functools.partial) and name in function.keywords:
            return Root("entry", name, (function.keywords,), function.keywords[name])
        if name in first.positional and (
            name not in first.defaults or first.positional.index(name) < len(self._args)
        ):
            # Only the model's own names are sure: another function may not take `t` and `y`.
            is_model = first is self._model
            return self._argument(first.positional.index(name)) if is_model else None
        owners = tuple(signature.function for _, signature in declaring)
        return Root("default", name, owners, first.defaults.get(name, MISSING))

    def _variable(self, head: str, name: str) -> Root:
        roots = self._variables.get(head)
        if not roots:
            positions = {
                s.positional.index(head) for _, s in self._signatures if head in s.positional
            }
            if len(positions) == 1 and min(positions) < len(self._args):
                return self._argument(min(positions))
            candidates = self._candidates()
            close = difflib.get_close_matches(name, candidates, 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            listed = ", ".join(candidates[:_MOST_LISTED]) + ", ..." * (
                len(candidates) > _MOST_LISTED
            )
            raise ValueError(
                f"the model has no input named {name!r}.{hint} Its inputs are: {listed}"
            )
        # One value that several modules have imported is one input.
        if all(root.kind == "entry" and root.value is roots[0].value for root in roots):
            return roots[0]._replace(owners=tuple(root.owners[0] for root in roots))
        if len(roots) > 1:
            places = ", ".join(
                f"a global of {root.owners[0].get('__name__')} ({root.value!r})"
                if root.kind == "entry"
                else f"a closure variable ({root.value!r})"
                for root in roots
            )
            raise ValueError(
                f"the name {name!r} is ambiguous. It could be: {places}. Rename one, or pass it"
                " in `args`"
            )
        return roots[0]

    @functools.cached_property
    def _in_modules(self) -> dict[str, Any]:
        positional, roots = self._model.positional, {"self": self._model.instance}
        for i, value in enumerate(self._args):
            roots[positional[i] if i < len(positional) else f"args[{i}]"] = value
        if isinstance(model := self._functions[0], functools.partial):
            roots = {**model.keywords, **roots}
        for name, variables in self._variables.items():
            roots.setdefault(name, variables[0].value)
        seen = set[int]()
        return dict(pair for name, x in roots.items() for pair in _arrays(name, x, seen, False))

    def in_modules(self, given: Iterable[Any], is_wanted: Callable[[Any], bool]) -> dict[str, Any]:
        """The arrays of the modules that the functions reach, each under one name.

        Those that the `given` names stand for, or for a part of, are left out.
        """
        found = {name: x for name, x in self._in_modules.items() if is_wanted(x)}
        taken = {key for name in given if found for key in self._holders(name)}
        return {name: x for name, x in found.items() if taken.isdisjoint(self._holders(name))}

    def _holders(self, name: Any) -> set[tuple[int, ...]]:
        """What identifies the first array along a name: one of JAX's may be in several places."""
        try:
            root, steps = self.resolve(name)
        except (TypeError, ValueError):
            return set()
        path = [part_of(root.value, steps[:i]) for i in range(len(steps) + 1)]
        for owner, step, value in zip(path, steps, path[1:], strict=False):
            if of_array(value):
                framework = of_module(owner)
                is_tied = framework and framework.is_registered(owner, str(step))
                return {(id(value),) if is_tied else (id(value), id(owner), hash(str(step)))}
        return set()

    def _candidates(self) -> list[str]:
        model = self._model
        names = [*model.positional, *model.keywords]
        names += [f"args[{i}]" for i in range(len(self._args))]
        names += [k for x in self._args if isinstance(x, dict) for k in x if isinstance(k, str)]
        if model.instance is not None:
            attributes = {**vars(type(model.instance)), **getattr(model.instance, "__dict__", {})}
            if not of_module(model.instance):
                names += [f"self.{name}" for name, value in attributes.items() if _is_data(value)]
        names += self._in_modules
        names += [name for name, roots in self._variables.items() if _is_data(roots[0].value)]
        return [*dict.fromkeys(names), *_DRIVERS_NAMES]


class Found(str):
    """A name that was not given by the user, so that it is no mistake if nothing reads it."""


def _arrays(name: str, value: Any, seen: set[int], is_in_module: bool) -> Iterator[tuple[str, Any]]:
    if id(value) in seen or isinstance(value, float | int | str | type | types.ModuleType):
        return
    if of_array(value):
        if is_in_module:
            yield Found(name), value
        return
    seen.add(id(value))
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if type(key) in (str, int):
                yield from _arrays(f"{name}[{key!r}]", item, seen, is_in_module)
    elif (framework := of_module(value)) or _parts(value)[:1] == [type(value)]:
        members = framework.members(value) if framework else getattr(value, "__dict__", {})
        for key, item in members.items():
            if framework and of_array(item) and framework.is_registered(value, key):
                if id(item) in seen:
                    continue
                seen.add(id(item))
                yield Found(f"{name}.{key}"), item
            else:
                step = f"[{key}]" if key.isdigit() and hasattr(value, "__len__") else f".{key}"
                yield from _arrays(name + step, item, seen, bool(framework) or is_in_module)


def _is_data(value: Any) -> bool:
    if of_array(value):
        return True
    if isinstance(value, int | float | complex | np.generic | np.ndarray | list | tuple | dict):
        return True
    return not (callable(value) or is_foreign(type(value).__module__))
