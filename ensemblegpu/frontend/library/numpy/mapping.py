"""NumPy's ways of calling a function of the user's for each element or row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .... import ir
from ...arrays.making import asarray, astype, elementwise, from_elements, spreading_cells, unwrap
from ...evaluator.calls import Promoting, call
from ...evaluator.containers import elements, get_item
from ...values.conversions import stored
from ...values.dtypes import Held, IntegerWhere
from ...values.failing import give_up
from ...values.numbering import holding
from ...values.registry import implements
from ...values.scalars import where_integer
from ...values.symbolic import REAL, Array, bool_node, held_as, kind_of
from ...values.trace import current, refuse
from ..numerics.batches import side_by_side
from ..python.builtins import python_number
from .creation import named_type

implements(np.vectorize, always=True)(np.vectorize)


def _fail_where_truncated(first: Any, results: Array) -> None:
    """NumPy casts all results to the first one's type, which is never what a model means."""
    trace, is_integer = current(), where_integer(first)
    if is_integer is ir.FALSE:
        return
    rest = astype(results, REAL).ravel()[1:]
    give_up(is_integer & bool_node(call(np.any, rest != call(np.trunc, rest))))
    trace.cautions.setdefault(
        "this vectorized function gives an integer on one branch and a float on another. NumPy"
        " truncates all of its results whenever the first is an integer, and a member fails"
        " there. Pass `otypes=[float]` to `np.vectorize`, or write `0.0` for `0`.",
        trace.builder.origin,
    )


def _gathered(function: Any, number: int, first: Any, results: Any, shape: tuple[int, ...]) -> Any:
    """One of a vectorized function's outputs. Its type is the first element's, unless given."""
    kind: Held | None
    if function.otypes:
        kind = named_type(function.otypes[number])
    elif type(function) is Promoting or math.prod(shape) == 1:
        kind = None
    else:
        kind = held_as(first)
        if kind_of(first) is REAL:
            _fail_where_truncated(first, asarray(results))
            kind = REAL if isinstance(kind, IntegerWhere) else kind
    if isinstance(results, Array):
        return results if kind is None else astype(results, kind)
    return unwrap(from_elements(results, shape, kind))


@implements(np.vectorize.__call__, always=True)
def _call_vectorized(function: Any, *args: Any, **kwargs: Any) -> Any:
    if function.signature:
        refuse("`np.vectorize` with a `signature` cannot be compiled", "Loop over the rows")
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    mapped = {key: asarray(x) for key, x in given.items() if key not in function.excluded}
    shape = np.broadcast_shapes(*(x.shape for x in mapped.values()))

    def one(*numbers: Any) -> Any:
        own = {**given, **dict(zip(mapped, map(python_number, numbers), strict=True))}
        positional = [own.pop(i) for i in range(len(args))]
        return call(function.pyfunc, *positional, **own)

    arrays = [
        holding(np.broadcast_to(spreading_cells(x, math.prod(shape)), shape), x.kind)
        for x in mapped.values()
    ]
    found = side_by_side(one, shape, *arrays)
    if found is None or (found[0] if type(found) is tuple else found).shape != shape:
        found = [one(*row[:-1]) for row in np.broadcast(*(x.items for x in arrays), 0)]
        first = found[0] if found else None
        found = tuple(zip(*found, strict=True)) if isinstance(first, tuple) else found
    else:
        first = one(*(x[(0,) * len(shape)] for x in arrays))
    if not isinstance(first, tuple):
        return _gathered(function, 0, first, found, shape)
    outputs = enumerate(zip(first, found, strict=True))
    return tuple(_gathered(function, i, *output, shape) for i, output in outputs)


@implements(np.apply_along_axis, always=True)
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    moved = call(np.moveaxis, asarray(arr), axis, -1)
    rows = asarray(moved.reshape(-1, moved.shape[-1]))

    def one(row: Any) -> Array:
        return asarray(call(func1d, row, *args, **kwargs))

    stacked = side_by_side(one, rows.shape[:1], rows)
    parts = [one(row) for row in (elements(rows) if stacked is None else [rows[0]])]
    # As in `vectorize`, the first result gives its type to all.
    held, stacked = parts[0].held, asarray(parts) if stacked is None else stacked
    results = asarray(elementwise(lambda x: stored(x, held), stacked, kind=held))
    cells = results.cells.reshape(moved.shape[:-1] + results.shape[1:])
    added, start = np.arange(results.ndim - 1), axis % moved.ndim
    return holding(np.moveaxis(cells, added + moved.ndim - 1, added + start), results.kind)


@implements(np.ndenumerate, always=True)
def _ndenumerate(arr: Any) -> Any:
    return call(iter, tuple((index, get_item(arr, index)) for index in np.ndindex(arr.shape)))
