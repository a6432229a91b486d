"""Running a function once for all the rows or matrices of a long stack."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import ir
from ....errors import ModelError
from ...arrays.lanes import more_lanes
from ...arrays.making import asarray, astype, collapsed, unwrap, whole_of
from ...values.constants import nodes_in, plain, sources
from ...values.dtypes import IntegerWhere
from ...values.numbering import Numbered, from_whole, is_long, numbering, numbers_of, whole
from ...values.paths import PYTHON_ERRORS, changes_since, roll_back
from ...values.storage import UNBORN
from ...values.symbolic import REAL, Array
from ...values.trace import PathEnded, current

# So few are run in turn.
_FEW = 4


def is_whole(array: Any) -> bool:
    """Whether this is a long array whose elements were not computed one by one."""
    if not isinstance(array, Array) or not is_long(array.size):
        return False
    return not numbering().is_unrolled(numbers_of(array))


def side_by_side(function: Callable[..., Any], batch: tuple[int, ...], *arrays: Array) -> Any:
    """The function's results at each place along the arrays' leading axes, which are `batch`.

    It may give a number, an array or a tuple of those. The result is None, and nothing has changed,
    if it must be run in turn: it may have effects, or loops that differ from place to place.
    """
    trace = current()
    if math.prod(batch) <= _FEW or not all(x.size for x in arrays):
        return None
    if not any(map(is_whole, arrays)):
        return None
    mark, found = len(trace.log), None
    before = trace.conditions, trace.waiting, trace.catchers, trace.first_error, trace.failed
    if trace.catchers:
        return None
    trace.logged = set()
    try:
        found = _in_lanes(function, batch, arrays)
        changes = changes_since(mark).values()
        if any(first is not UNBORN for _, first, _ in changes) or _hides_constants(found):
            found = None
    except (ModelError, PathEnded, ir.NotANumber, *PYTHON_ERRORS):
        pass
    roll_back(mark)
    trace.conditions, trace.waiting, trace.catchers = before[:3]
    if found is None:
        trace.first_error, trace.failed = before[3:]
    return found


def _in_lanes(function: Callable[..., Any], batch: tuple[int, ...], arrays: Any) -> Any:
    leading, trailing = range(len(batch)), range(-len(batch), 0)
    wholes = [
        whole(Numbered(np.moveaxis(numbers_of(x), leading, trailing), x.kind)) for x in arrays
    ]

    def own(value: Any, shape: tuple[int, ...]) -> Any:
        if not shape:
            return value
        array = from_whole(value, shape)
        return array if is_long(array.size) else Array(array.items.copy(), array.kind)

    def left(value: Any) -> tuple[Any, tuple[int, ...]]:
        array = asarray(collapsed(value))
        array = astype(array, REAL) if isinstance(array.held, IntegerWhere) else array
        return whole_of(array) if array.ndim else unwrap(array), array.shape

    with more_lanes(batch):
        given = (own(x, array.shape[len(batch) :]) for x, array in zip(wholes, arrays, strict=True))
        result = function(*given)
        parts = list(map(left, result if type(result) is tuple else [result]))
    made = (from_whole(value, shape + batch) for value, shape in parts)
    found = tuple(Numbered(np.moveaxis(x.cells, trailing, leading).copy(), x.kind) for x in made)
    return found if type(result) is tuple else found[0]


def _hides_constants(found: Any) -> bool:
    """Whether it depends on nothing, and yet is not known, as it would be if run in turn."""
    return not plain(found)[0] and sources(nodes_in(found)) == set()
