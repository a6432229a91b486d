"""NumPy's ways of calling a function of the user's for each element or row."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from .... import ir
from ....ir import Op
from ...arrays.making import asarray, from_elements, unwrap
from ...evaluator.calls import Promoting, call
from ...evaluator.containers import elements, get_item
from ...values.conversions import stored
from ...values.dtypes import Held, IntegerWhere
from ...values.failing import give_up
from ...values.registry import implements
from ...values.scalars import where_integer
from ...values.symbolic import REAL, Array, held_as, kind_of, real_node
from ...values.trace import current, refuse
from ..python.builtins import python_number
from .creation import named_type

implements(np.vectorize, always=True)(np.vectorize)


def _fail_where_truncated(results: Any) -> None:
    """NumPy casts all results to the first one's type, which is never what a model means."""
    trace, is_integer = current(), where_integer(results[0])
    if is_integer is ir.FALSE:
        return
    nodes = map(real_node, results[1:])
    fractions = functools.reduce(operator.or_, (ir.unequal(x, ir.op(Op.TRUNC, x)) for x in nodes))
    give_up(is_integer & fractions)
    trace.cautions.setdefault(
        "this vectorized function gives an integer on one branch and a float on another. NumPy"
        " truncates all of its results whenever the first is an integer, and a member fails"
        " there. Pass `otypes=[float]` to `np.vectorize`, or write `0.0` for `0`.",
        trace.builder.origin,
    )


def _gathered(function: Any, number: int, results: Any, arrays: list[np.ndarray]) -> Any:
    """One of a vectorized function's outputs. Its type is the first element's, unless given."""
    kind: Held | None
    if function.otypes:
        kind = named_type(function.otypes[number])
    elif type(function) is Promoting or len(results) == 1:
        kind = None
    else:
        kind = held_as(results[0])
        if kind_of(results[0]) is REAL:
            _fail_where_truncated(results)
            kind = REAL if isinstance(kind, IntegerWhere) else kind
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
    if not results or not isinstance(results[0], tuple):
        return _gathered(function, 0, results, arrays)
    outputs = enumerate(zip(*results, strict=True))
    return tuple(_gathered(function, i, column, arrays) for i, column in outputs)


@implements(np.apply_along_axis, always=True)
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    moved = call(np.moveaxis, asarray(arr), axis, -1)
    rows = elements(moved.reshape(-1, moved.shape[-1]))
    parts = [asarray(call(func1d, row, *args, **kwargs)) for row in rows]
    # As in `vectorize`, the first result gives its type to all.
    held, stacked = parts[0].held, asarray(parts)
    results = from_elements((stored(x, held) for x in stacked.items.flat), stacked.shape, held)
    items = results.items.reshape(moved.shape[:-1] + results.shape[1:])
    added, start = np.arange(results.ndim - 1), axis % moved.ndim
    return Array(np.moveaxis(items, added + moved.ndim - 1, added + start), results.kind)


@implements(np.ndenumerate, always=True)
def _ndenumerate(arr: Any) -> Any:
    return call(iter, tuple((index, get_item(arr, index)) for index in np.ndindex(arr.shape)))
