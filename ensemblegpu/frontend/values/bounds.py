"""What is known of a value's size and sign, so that only what can go wrong is tested for."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ... import ir
from ...ir import Op
from .trace import current

# How many operations back a bound is sought. Each may double the search, and giving up is safe.
_DEPTH = 8
# The model is read again when an input passes one of these.
_SIZES = (2.0**7, 2.0**15, 2.0**23, 2.0**31, 2.0**52, math.inf)
# An int32 is an index or a loop's counter, and is taken to be within the integers of float32.
# this.
_MOST_COUNTED = 2.0**23
_NEVER_NEGATIVE = frozenset({Op.ABS, Op.EXP, Op.EXP2, Op.SQRT, Op.COSH, Op.HYPOT, Op.ERFC})


def exact_limit() -> float:
    """Every integer below this is a float of the solve's type."""
    return 2.0 ** (np.finfo(current().real.dtype).nmant + 1)


def _observed(node: ir.Node, summary: Callable[[np.ndarray], object]) -> object:
    memory, index = node.args
    return current().inputs.observe(
        memory.attr, index.attr if index.op is Op.CONST else -1, summary
    )


def _size(values: np.ndarray) -> float:
    return next((size for size in _SIZES if np.abs(values).max() <= size), math.inf)


def _has_no_negative(values: np.ndarray) -> bool:
    return not (values < 0).any()


def magnitude(node: ir.Node, depth: int = _DEPTH) -> float:
    """A bound on the absolute value of an integer."""
    if node.op is Op.CONST:
        return abs(node.attr)
    if node.op is Op.TABLE:
        return float(np.abs(node.attr.compact).max())
    if node.op is Op.READ:
        size = _observed(node, _size)
        return size if isinstance(size, float) else 2.0**53
    if node.op is Op.CAST and not node.args[0].type.is_float:
        return {ir.BOOL: 1.0, ir.I32: _MOST_COUNTED}.get(node.args[0].type, 2.0**63)
    if not depth:
        return math.inf
    if node.op is Op.GATHER:
        return magnitude(node.args[0], depth - 1)
    if node.op in (Op.NEG, Op.ABS, Op.FMOD, Op.SELECT):
        parts = node.args[1:] if node.op is Op.SELECT else node.args[-1:]
        return max(magnitude(part, depth - 1) for part in parts)
    if node.op in (Op.ADD, Op.SUB, Op.MUL):
        a, b = (magnitude(part, depth - 1) for part in node.args)
        return a + b if node.op is not Op.MUL else a and b and a * b
    return math.inf


def is_never_negative(node: ir.Node, depth: int = _DEPTH) -> bool:
    if (known := ir.table_of(node)) is not None:
        return bool((known.compact >= 0).all())
    if node.op is Op.READ:
        return bool(_observed(node, _has_no_negative))
    if node.op in _NEVER_NEGATIVE or (node.op is Op.MUL and node.args[0] is node.args[1]):
        return True
    parts = {Op.SELECT: node.args[1:], Op.POW: node.args[:1]}.get(node.op, node.args)
    is_kept = depth > 0 and node.op in (Op.ADD, Op.MUL, Op.DIV, Op.SELECT, Op.POW)
    return is_kept and all(is_never_negative(part, depth - 1) for part in parts)


def _has_zero(values: np.ndarray) -> bool:
    return not values.all()


def may_be_a_zero_input(node: ir.Node, depth: int = _DEPTH) -> bool:
    """Whether a value is, or is a multiple of, a constant or an input that may be zero."""
    if (known := ir.table_of(node)) is not None:
        return not known.compact.all()
    if node.op is Op.READ:
        return _observed(node, _has_zero) is not False
    parts = {Op.MUL: node.args, Op.DIV: node.args[:1], Op.NEG: node.args}.get(node.op, ())
    return depth > 0 and any(may_be_a_zero_input(part, depth - 1) for part in parts)


def is_exact(node: ir.Node) -> bool:
    """Whether an integer is the one that Python has, however large it is."""
    return node.op in (Op.TRUNC, Op.FLOOR, Op.CEIL, Op.RINT) or magnitude(node) < exact_limit()
