"""Converting a number to another type, which may truncate, wrap around or round it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import ir
from ...ir import Op
from ...ir.core.continuity import Continuity, marked
from .bounds import exact_limit, magnitude
from .dtypes import Held, IntegerWhere, Narrow, Unsure, kind_held, limits
from .failing import give_up
from .symbolic import (
    BOOL,
    COMPLEX,
    INT,
    NUMPY_TYPES,
    REAL,
    Kind,
    Scalar,
    bool_node,
    complex_nodes,
    held_as,
    is_numpy,
    kind_of,
    real_node,
)
from .trace import current


def convert(x: Any, held: Held) -> Any:
    """The number as an element of an array of that type."""
    if type(held) is not Kind:
        return _to_special(x, held)
    own = kind_of(x)
    if own is COMPLEX and held in (INT, REAL):
        real_node(x)
    if type(x) is not Scalar:
        return NUMPY_TYPES[held](x)
    if own is held:
        if held is INT and x.narrow is not None and limits(x.narrow)[1] > limits(INT)[1]:
            give_up(x.node >= 2.0**63)
        is_plain = x.numpy and x.integer is x.narrow is x.python is None
        return x if is_plain else Scalar(x.node, held, x.imag)
    if held is BOOL:
        return Scalar(bool_node(x), BOOL)
    if held is COMPLEX:
        real, imaginary = complex_nodes(x)
        return Scalar(real, COMPLEX, imaginary)
    return Scalar(ir.op(Op.TRUNC, x.node) if own > held else real_node(x), held)


def stored(x: Any, held: Held) -> Any:
    """As `convert`, for a number that is written into an array that may be one of integers."""
    if isinstance(held, IntegerWhere) and kind_of(x) is REAL:
        node = real_node(x)
        x = Scalar(ir.select(held.condition, ir.op(Op.TRUNC, node), node))
    return convert(x, held)


def tagged(x: Any, held: Held) -> Any:
    """A number that is known to be a value of this type, as one."""
    if type(x) is not Scalar or not isinstance(held, Narrow | Unsure):
        return convert(x, held)
    result = Scalar(x.node, x.kind, x.imag)
    result.narrow = held
    return result


def widened(x: Any) -> Any:
    """The same number, in the default type of its kind."""
    if type(x) is not Scalar:
        return x.item() if isinstance(x, np.generic) else x
    return x if x.narrow is None else Scalar(x.node, x.kind, x.imag)


def _to_special(x: Any, held: Any) -> Any:
    kind = kind_held(held)
    if kind is not COMPLEX and kind_of(x) is COMPLEX:
        real_node(x)
    if isinstance(held, IntegerWhere):
        result = Scalar(real_node(x))
        result.integer = held.condition
        return result
    if is_numpy(x) and held_as(x) == held:
        return x
    if type(x) is not Scalar and isinstance(held, Narrow):
        with np.errstate(all="ignore"):
            return x.astype(held.dtype) if is_numpy(x) else held.dtype.type(x)
    if kind is INT:
        result = Scalar(_whole(x, held), INT)
    elif kind is REAL:
        result = Scalar(_rounded(real_node(x), held.dtype))
    else:
        real, imaginary = (_rounded(part, held.dtype) for part in complex_nodes(x))
        result = Scalar(real, COMPLEX, imaginary)
    result.narrow = held
    return result


def _whole(x: Any, held: Narrow | Unsure) -> ir.Node:
    """One of NumPy's integers wraps around. Anything else that does not fit fails the member."""
    trace, node, (low, high) = current(), real_node(x), limits(held)
    if kind_of(x) is BOOL:
        return node
    if kind_of(x) is REAL:
        node = ir.op(Op.TRUNC, node)
    elif low <= limits(held_as(x))[0] and limits(held_as(x))[1] <= high and is_numpy(x):
        return node
    fits, span = (node >= float(low)) & (node < float(high + 1)), float(high - low + 1)
    if isinstance(held, Unsure) or kind_of(x) is REAL:
        give_up(~fits)
        return node
    if not is_numpy(x):
        trace.fail(~fits, OverflowError)
        return node
    if magnitude(node) >= exact_limit():
        give_up(~fits & (abs(node) >= exact_limit()))
    turns = ir.op(Op.FLOOR, (node - float(low)) * (1 / span))
    return ir.select(fits, node, node - span * turns)


def _rounded(node: ir.Node, dtype: np.dtype[Any]) -> ir.Node:
    info, real = np.finfo(dtype), current().real
    if info.bits == 32:
        return ir.cast(ir.cast(node, ir.F32), real)
    # No backend has halves. A sum whose last bit is the half's last bit rounds as one does.
    own, whole = np.finfo(real.dtype), ir.I64 if real is ir.F64 else ir.I32
    with marked(Continuity.SEAMLESS):
        size = ir.clamp(abs(node), float(info.tiny), float(info.max))
        power = ir.bitcast(ir.bitcast(size, whole) & -(1 << own.nmant), real)
        shift = power * (1.5 * 2.0 ** (own.nmant - info.nmant))
        nearest = (node + shift) - shift
        return ir.select(abs(nearest) > float(info.max), node * math.inf, nearest)
