"""NumPy's ways of calling a function of the user's for each element or row."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import ir
from ..arrays import asarray, from_elements, unwrap
from ..calls import Promoting, call
from ..containers import elements, get_item
from ..registry import implements
from ..trace import current, refuse
from ..values import REAL, Array, Scalar, kind_of
from .creation import dtype_kind
from .python import python_number

implements(np.vectorize, always=True)(np.vectorize)


def _may_be_integer(node: ir.Node, known: dict[ir.Node, bool]) -> bool:
    """Whether Python could have an `int` on some path, where the reading has this float."""
    if node not in known:
        parts = [x for x in node.args if x.op != "const" or x.attr % 1]
        found = (_may_be_integer(part, known) for part in parts)
        known[node] = (
            node in current().sometimes_integers
            or (node.op == "select" and any(found))
            or (node.op in ("add", "sub", "mul", "neg", "abs") and all(found))
        )
    return known[node]


def _gathered(function: Any, number: int, results: Any, arrays: list[np.ndarray]) -> Any:
    """One of a vectorized function's outputs. Its type is the first element's, unless given."""
    first = results[0]
    if function.otypes:
        kind = dtype_kind(function.otypes[number])
    elif type(function) is Promoting or len(results) == 1:
        kind = None
    else:
        kind = kind_of(first)
        # What comes out of an array has the array's type, whatever it was before.
        arguments = {x.node: False for each in arrays for x in each.flat if type(x) is Scalar}
        is_mixed = type(first) is Scalar and kind is REAL and current().sometimes_integers
        if is_mixed and _may_be_integer(first.node, arguments):
            refuse(
                "this vectorized function gives an integer on one branch and a float on another,"
                " and NumPy truncates all of its results whenever the first is an integer",
                "Pass `otypes=[float]` to `np.vectorize`, or write `0.0` for `0`",
            )
    return unwrap(from_elements(results, np.broadcast(*arrays, 0).shape, kind))


@implements(np.vectorize.__call__, always=True)
def _call_vectorized(function: Any, *args: Any, **kwargs: Any) -> Any:
    if function.signature:
        refuse("`np.vectorize` with a `signature` cannot be compiled", "Loop over the rows")
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    mapped = {key: asarray(x).items for key, x in given.items() if key not in function.excluded}
    arrays, results = list(mapped.values()), []
    for row in np.broadcast(*arrays, 0):
        own = {**given, **dict(zip(mapped, map(python_number, row[:-1]), strict=True))}
        positional = [own.pop(i) for i in range(len(args))]
        results.append(call(function.pyfunc, *positional, **own))
    if not isinstance(results[0], tuple):
        return _gathered(function, 0, results, arrays)
    outputs = enumerate(zip(*results, strict=True))
    return tuple(_gathered(function, i, column, arrays) for i, column in outputs)


@implements(np.apply_along_axis, always=True)
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    moved = call(np.moveaxis, asarray(arr), axis, -1)
    rows = elements(moved.reshape(-1, moved.shape[-1]))
    results = asarray([call(func1d, row, *args, **kwargs) for row in rows])
    items = results.items.reshape(moved.shape[:-1] + results.shape[1:])
    added, start = np.arange(results.ndim - 1), axis % moved.ndim
    return Array(np.moveaxis(items, added + moved.ndim - 1, added + start), results.kind)


@implements(np.ndenumerate, always=True)
def _ndenumerate(arr: Any) -> Any:
    return call(iter, tuple((index, get_item(arr, index)) for index in np.ndindex(arr.shape)))
