"""Plain functions: those whose code alone shows what they do, as a converter writes them.

A model with hundreds of outputs has as many functions, and a dict with a thousand inputs. So such a
function is given only the entries that it names, and what was read of it is remembered.
"""

from __future__ import annotations

import ast
import dis
import functools
import math
import types
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..values.source import code_objects, definition_of, is_users
from .names import globals_of

_LIBRARIES = ("numpy", "math")
_BUILTINS = frozenset({"abs", "min", "max", "sum", "float", "len", "range"})
# Besides ufuncs and numbers. Others, such as `loadtxt`, may give something else the next time.
_OF_NUMPY = frozenset({"array", "concatenate", "copy", "float64", "select", "where", "zeros"})
_OF_NUMPY |= {"all", "any", "bincount", "max", "min", "prod", "sum"}
_DEEPEST = 8


def essence(function: Any, depth: int = 0) -> Hashable | None:
    """Equal for two functions only if they do the same. None unless the function is plain.

    It is if it reaches nothing but its arguments, floats, arithmetic and other plain functions.
    """
    if not is_users(function) or depth > _DEEPEST or vars(function):
        return None
    defaults = function.__defaults__ or ()
    if function.__closure__ or function.__kwdefaults__ or {*map(type, defaults)} - {float}:
        return None
    code, namespace = function.__code__, function.__globals__
    if _reaches_out(code):
        return None
    found: list[Hashable] = [code, code.co_filename, *map(float.hex, defaults)]
    for name in globals_of(code):
        value = namespace.get(name)
        if isinstance(value, types.ModuleType) and value.__name__ in _LIBRARIES:
            found.append(value.__name__)
        elif type(value) is float or type(value) is np.ufunc:
            found.append(value.hex() if type(value) is float else value)
        elif name not in namespace and name in _BUILTINS:
            found.append(name)
        elif (inner := essence(value, depth + 1)) is not None:
            found.append(inner)
        else:
            return None
    return tuple(found)


@functools.lru_cache(maxsize=4096)
def _reaches_out(code: types.CodeType) -> bool:
    """Whether it imports, or names an attribute that may do more than compute."""
    steps = [x for each in code_objects(code) for x in dis.Bytecode(each)]
    names = {x.argval for x in steps if x.opname in ("LOAD_ATTR", "LOAD_METHOD")} - _OF_NUMPY
    return any(x.opname == "IMPORT_NAME" for x in steps) or any(
        name not in vars(math) and not isinstance(vars(np).get(name), np.ufunc | float)
        for name in names
    )


def keys_read(function: Any, leading: int) -> frozenset[str] | None:
    """Those by which a plain function indexes its later arguments, if it does no more with them."""
    definition = definition_of(function)
    if definition is None or not definition.is_simple:
        return None
    return _keys(definition.node, tuple(definition.positional[leading:]))


@functools.lru_cache(maxsize=4096)
def _keys(tree: ast.AST, names: tuple[str, ...]) -> frozenset[str] | None:
    keys, uses = [], 0
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(ast.Name(name), ast.Constant(str(key)), ast.Load()) if name in names:
                keys.append(key)
            case ast.Name(name) if name in names:
                uses += 1
    return frozenset(keys) if uses == len(keys) else None
