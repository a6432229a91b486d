"""Choosing, clipping and ordering."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np

from .... import ir
from ....errors import ModelError
from ....ir import Op
from ....ir.core.continuity import Continuity, marked
from ...arrays.making import (
    asarray,
    astype,
    conditions_of,
    elementwise,
    from_elements,
    selection,
    unwrap,
)
from ...arrays.narrow import as_result, is_narrow, result_type
from ...evaluator.calls import call
from ...evaluator.containers import elements, get_item, set_item
from ...values.constants import concrete, nodes_in
from ...values.conversions import convert, stored, tagged
from ...values.dtypes import Narrow, Unsure, kind_held, limits
from ...values.numbering import holding, is_long
from ...values.paths import Junction, branch, merge, roll_back
from ...values.registry import implements
from ...values.scalars import where
from ...values.symbolic import (
    INT,
    Array,
    Masked,
    Scalar,
    bool_node,
    held_as,
    number_kind,
    real_node,
)
from ...values.trace import current
from ..numerics.batches import side_by_side
from ..numerics.sorting import is_before, stable_order

# The rows of a long array are sorted in a loop if they are longer than this.
_LONGEST_NETWORK = 6


def _typed(x: Any) -> Any:
    return x if isinstance(x, np.ndarray) or number_kind(x) is not None else selection(x)


@implements(np.where)
def _where(condition: Any, *values: Any) -> Any:
    if not values:
        return _nonzero(condition)
    held = result_type(*map(_typed, values))
    if isinstance(held, Narrow | Unsure):
        values = tuple(x if number_kind(x) is None else convert(x, held) for x in values)
    return elementwise(where, condition, *values, kind=held)


@implements(np.nonzero, np.ndarray.nonzero)
def _nonzero(a: Any) -> tuple[Masked, ...]:
    array = asarray(a)
    mask = conditions_of(array)
    return tuple(Masked(asarray(along.ravel()), mask) for along in np.indices(array.shape))


implements(np.flatnonzero)(lambda a: _nonzero(call(np.ravel, a))[0])
implements(np.argwhere)(
    lambda a: Masked(asarray(np.argwhere(np.ones(asarray(a).shape))), conditions_of(asarray(a)))
)
implements(np.extract)(lambda condition, arr: get_item(arr, asarray(condition) != 0))


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    choicelist = list(elements(choicelist))
    held = result_type(*map(_typed, (*choicelist, default)))
    result = default
    for condition, value in reversed(list(zip(elements(condlist), choicelist, strict=True))):
        result = _where(condition, value, result)
    return as_result(result, held)


@implements(np.choose, np.ndarray.choose)
def _choose(a: Any, choices: Any) -> Any:
    choices = list(elements(choices))
    index = asarray(a)
    current().fail(bool_node(call(np.any, (index < 0) | (index >= len(choices)))), ValueError)
    held = result_type(*map(_typed, choices))
    return elementwise(lambda i, *options: get_item(options, i), a, *choices, kind=held)


def _mixes(piece: Any, array: Array, args: Any, kwargs: Any) -> bool:
    """Whether what a function gives for one element depends on which others it is given."""
    if not callable(piece):
        return False
    trace = current()
    mask = tuple(ir.Node(Op.PARAM, ir.BOOL) for _ in range(2))
    probe = Masked(
        from_elements(
            [
                tagged(convert(Scalar(ir.Node(Op.PARAM, trace.real)), array.kind), array.held)
                for _ in mask
            ],
            (2,),
            array.held,
        ),
        mask,
    )
    before, trial = (trace.failed, trace.conditions, trace.waiting, trace.catchers), Junction()
    trace.catchers = []
    with trace.builder.nested([]), contextlib.suppress(ModelError):
        trial.follow((), lambda: call(piece, probe, *args, **kwargs))
    roll_back(trial.mark)
    trace.failed, trace.conditions, trace.waiting, trace.catchers = before
    results = [
        each.value.array if type(each.value) is Masked else each.value for each in trial.arrivals
    ]
    seen, pending = set(), list(nodes_in(results))
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += node.args
    return not seen.isdisjoint(mask)


@implements(np.piecewise, always=True)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    array, pieces = asarray(x), list(elements(funclist))
    conditions = asarray(condlist).reshape(-1, *array.shape)
    if len(pieces) not in (len(conditions), len(conditions) + 1):
        raise ValueError("np.piecewise needs a function for each condition, and may have one more")

    if array.size > 1 and any(_mixes(piece, array, args, kwargs) for piece in pieces):
        result, masks = call(np.zeros_like, array), list(conditions)
        masks.append(~call(np.any, masks, 0))
        for mask, piece in zip(masks, pieces, strict=False):
            own = call(piece, get_item(array, mask), *args, **kwargs) if callable(piece) else piece
            set_item(result, mask, own)
        return result

    def applied(function: Any, x: Any) -> Any:
        if not callable(function):
            return function
        return asarray(call(function, from_elements([x], (1,)), *args, **kwargs)).items.flat[0]

    def value(x: Any, flags: Any, k: int = len(conditions) - 1) -> Any:
        """Given that no condition after the k-th holds. The last that holds wins."""
        if k < 0:
            return applied(pieces[-1], x) if len(pieces) > len(conditions) else 0
        return branch(
            bool_node(flags[k]), lambda: applied(pieces[k], x), lambda: value(x, flags, k - 1)
        )

    flat, flags = array.reshape(-1), conditions.reshape(len(conditions), -1).T
    found = side_by_side(lambda *own: stored(value(*own), array.held), flat.shape, flat, flags)
    if found is None:
        values = (stored(value(*own), array.held) for own in zip(flat, flags, strict=True))
        found = from_elements(values, flat.shape, array.held)
    return unwrap(holding(astype(found, array.held).cells.reshape(array.shape), array.kind))


def _is_beyond(bound: Any, a: Any, function: Any) -> bool:
    """Whether a bound lies beyond all that the array's integer type holds, and so does nothing."""
    if type(bound) is not int or not is_narrow(a) or kind_held(held := held_as(a)) is not INT:
        return False
    return bound < limits(held)[0] if function is np.maximum else bound > limits(held)[1]


@implements(np.clip, np.ndarray.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    given = a
    for function, *bounds in ((np.maximum, a_min, min), (np.minimum, a_max, max)):
        for bound in bounds:
            a = a if bound is None or _is_beyond(bound, a, function) else call(function, a, bound)
    return call(np.copy, a) if a is given and number_kind(a) is None else a


def _in_turn(part: int, row: Array) -> Array:
    """A row's values or their indices, sorted by comparing neighbours."""
    pairs = [(value, i) for i, value in enumerate(row.items)]
    for turn in range(len(pairs)):
        for i in range(turn % 2, len(pairs) - 1, 2):
            low, high = pairs[i : i + 2]
            is_wrong = is_before(real_node(high[0]), real_node(low[0]))
            pairs[i : i + 2] = merge(is_wrong, (high, low), (low, high))
        current().spend()
    held = INT if part else row.held
    return from_elements((tagged(pair[part], held) for pair in pairs), row.shape, held)


def _sorted(part: int, a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Array:
    array, axis = asarray(call(np.ravel, a) if axis is None else a), axis or 0
    moved = holding(np.moveaxis(array.cells, axis, -1), array.kind)
    rows = holding(moved.cells.reshape(-1, moved.shape[-1]), array.kind)
    if is_long(rows.size) and rows.shape[1] > _LONGEST_NETWORK:
        with contextlib.nullcontext() if part else marked(Continuity.SEAMLESS):
            found = stable_order(rows.T).T
            found = found if part else call(np.take_along_axis, rows, found, 1)
    else:
        found = side_by_side(functools.partial(_in_turn, part), rows.shape[:1], rows)
    if found is None:
        found = asarray([_in_turn(part, row) for row in rows])
    return holding(np.moveaxis(found.cells.reshape(moved.shape), -1, axis), found.kind)


implements(np.sort)(functools.partial(_sorted, 0))
implements(np.argsort, np.ndarray.argsort)(functools.partial(_sorted, 1))


@implements(np.ndarray.sort, always=True)
def _sort_in_place(a: Any, *args: Any, **kwargs: Any) -> None:
    set_item(a, ..., call(np.sort, a, *args, **kwargs))


@implements(np.quantile)
def _quantile(a: Any, q: Any, axis: Any = None) -> Any:
    ordered = call(np.moveaxis, _sorted(0, a, axis), axis or 0, 0)
    position = np.multiply(concrete(q, "a quantile"), ordered.shape[0] - 1)
    low, high = (ordered[whole(position).astype(int)] for whole in (np.floor, np.ceil))
    weight = np.reshape(position % 1, position.shape + (1,) * (ordered.ndim - 1))[()]
    value = call(np.where, weight == 0, low, (1 - weight) * low + weight * high)
    return call(np.where, call(np.isnan, ordered[-1]), np.nan, value)


implements(np.percentile)(lambda a, q, axis=None: _quantile(a, call(np.divide, q, 100), axis))
implements(np.median)(lambda a, axis=None: _quantile(a, 0.5, axis))


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> Any:
    a, b = asarray(a1), asarray(a2)
    return a.shape == b.shape and call(bool, call(np.all, a == b))


@implements(np.isin)
def _is_in(element: Any, test_elements: Any) -> Any:
    return call(np.any, asarray(element)[..., None] == call(np.ravel, test_elements), axis=-1)
