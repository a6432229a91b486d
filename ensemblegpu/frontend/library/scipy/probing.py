"""SciPy's affine functions, whose weights SciPy itself supplies."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ...arrays.contraction import sparse_product
from ...arrays.making import SPARSE_SHARE, asarray, from_elements, unwrap
from ...values.constants import concrete, is_concrete, specialised
from ...values.numbering import is_long
from ...values.symbolic import COMPLEX, REAL
from ...values.trace import current, require_room

# With more weights than this, they are looped over.
_MOST_UNROLLED = 4096


def by_probing(function: Any, position: int, *args: Any, **kwargs: Any) -> Any:
    """A function of one argument. It is called once for each element, so this takes long."""
    if len(args) <= position:
        raise TypeError("the computed values must be given by position")
    array = asarray(args[position])
    before, after, kwargs = concrete(
        (args[:position], args[position + 1 :], kwargs), "every argument but the data"
    )
    shape, dtype = array.shape, complex if array.kind is COMPLEX else float
    if array.kind is COMPLEX:  # A correlation conjugates, so each part has weights of its own.
        array = asarray(np.stack([array.real, array.imag], -1))

    def response(*ones: int) -> Any:
        probe = np.zeros(array.size)
        probe[list(ones)] = 1
        current().spend()
        return function(*before, probe.view(dtype).reshape(shape), *after, **kwargs)

    if isinstance(offset := response(), tuple):
        raise NotImplementedError("it has several results")
    offset = np.asarray(offset)
    if offset.dtype.kind not in "fc":
        raise NotImplementedError("its results are truncated to integers")
    # Without the zeros: a stencil on a large grid has little else.
    found, count = [], 0
    for i in range(array.size):
        change = np.ravel(response(i) - offset)
        rows = np.flatnonzero(change)
        found.append((rows, np.full(len(rows), i), change[rows]))
        require_room(count := count + len(rows))
    rows, columns, weights = map(np.concatenate, zip(*found, strict=True))
    if not is_long(array.size) and count <= _MOST_UNROLLED:
        values, totals = array.items.ravel(), [constant or 0.0 for constant in offset.flat]
        for row, i, weight in zip(rows, columns, weights, strict=True):
            totals[row] = totals[row] + weight * values[i]
        return unwrap(from_elements(totals, offset.shape))
    if count > SPARSE_SHARE * array.size * offset.size or not current().keeps_arrays:
        matrix = np.zeros((offset.size, array.size), weights.dtype)
        matrix[rows, columns] = weights
        product = matrix @ array.ravel()
    else:
        order = np.argsort(rows, kind="stable")
        starts = np.searchsorted(rows[order], np.arange(offset.size + 1))
        flat = asarray(array.reshape(-1, 1))
        product = sparse_product(asarray(weights[order]), columns[order], starts, flat)
    return product.reshape(offset.shape) + offset


def affine(
    function: Any, rule: Callable[..., Any] | None, position: int | None = 0
) -> Callable[..., Any]:
    """What stands for a function: its rule on long data or computed weights, and else probing.

    Args:
        rule: It may raise `TypeError` or `NotImplementedError`, for options that it lacks.
        position: That of the data. If it is None, either of two operands may be.
    """

    def run(*args: Any, **kwargs: Any) -> Any:
        at = int(is_concrete(args[0])) if position is None else position
        others = (args[:at], args[at + 1 :], kwargs)
        is_short = len(args) > at and not is_long(asarray(args[at]).size)
        if rule is not None and not (is_short and specialised(others)[0]):
            with contextlib.suppress(TypeError, NotImplementedError):
                return rule(*args, **kwargs)
        return by_probing(function, at, *args, **kwargs)

    return run


def along_first(rule: Callable[..., Any], x: Any, axis: Any, *args: Any) -> Any:
    """Apply a rule to floats, with that axis moved to the front and back again."""
    axis = concrete(axis, "an axis")
    return np.moveaxis(rule(np.moveaxis(floats(x), axis, 0), *args), 0, axis)


def floats(x: Any) -> Any:
    array = asarray(x)
    return array if array.kind >= REAL else array * 1.0


def column(weights: Any, like: Any) -> Any:
    """A weight for each row."""
    return np.reshape(weights, (-1, *[1] * (like.ndim - 1)))
