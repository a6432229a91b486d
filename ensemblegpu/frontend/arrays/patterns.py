"""Products and powers of long arrays, where a constant says what need not be computed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..values.conversions import convert
from ..values.numbering import Numbered, is_long, numbering, numbers_of
from ..values.storage import live, ordered_as
from ..values.symbolic import REAL, Array, Kind, held_as, kind_of
from .making import SPARSE_SHARE, asarray, astype

# With exponents up to this, a power is a product.
_MOST_MULTIPLIED = 8


def by_structure(function: Any, operands: Sequence[Any], call: Callable[..., Any]) -> Array | None:
    """The result of a ufunc, or None if its operands have no structure that it can use."""
    if function is not np.multiply and function is not np.power:
        return None
    a, b = map(live, operands)
    if function is np.multiply and type(a) is np.ndarray:
        a, b = b, a
    if not isinstance(a, Array) or type(b) is not np.ndarray or b.dtype.kind not in "biufc":
        return None
    shape = np.broadcast_shapes(a.shape, b.shape)
    if not is_long(math.prod(shape)) or any(type(held_as(x)) is not Kind for x in (a, b)):
        return None
    how = _sparse_product if function is np.multiply else _whole_powers
    if a.kind < REAL or (found := how(a, b, shape, call)) is None:
        return None
    return Numbered(ordered_as(found.cells, a.layout, b), found.kind)


def _sparse_product(a: Array, b: np.ndarray, shape: Any, call: Callable[..., Any]) -> Array | None:
    """The zeros of a matrix are structure, as those of a sparse one are."""
    if b.shape != shape or b.ndim < 2 or np.count_nonzero(b) > SPARSE_SHARE * b.size:
        return None
    kind, places = max(a.kind, kind_of(b)), b.nonzero()
    product = np.full(shape, numbering().number(convert(0, kind)))
    picked = Numbered(np.broadcast_to(numbers_of(a), shape)[places], a.kind)
    product[places] = numbers_of(asarray(call(np.multiply, picked, b[places])))
    return Numbered(product, kind)


def _whole_powers(a: Array, b: np.ndarray, shape: Any, call: Callable[..., Any]) -> Array | None:
    """Each element of the base is raised once to each exponent, as in the law of mass action."""
    if b.dtype.kind == "c" or not np.isin(b, np.arange(_MOST_MULTIPLIED + 1)).all():
        return None
    powers = np.full(shape, numbering().number(convert(1, a.kind)))
    for exponent in np.unique(b[b > 0]).astype(int).tolist():
        power = astype(asarray(call(np.power, a, exponent)), a.kind)
        np.copyto(powers, numbers_of(power), where=b == exponent)
    return Numbered(powers, a.kind)
