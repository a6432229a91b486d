"""Folding while building. Every rule is exact, for NaN, infinities and signed zeros too."""

from __future__ import annotations

import math

import numpy as np

from .leaves import FALSE, TRUE, const, is_const, table
from .nodes import BOOL, Node, Type
from .operations import CONVERSIONS, evaluate, evaluate_items
from .ops import CONSTANTS, Op
from .tables import Table


def simplify(op: Op, type: Type, args: tuple[Node, ...]) -> Node | None:
    """An equal value that is cheaper than a new node, if there is one. It may have fewer axes."""
    constants = sum(arg.op in CONSTANTS for arg in args)
    if constants == len(args):
        if any(arg.shape for arg in args):
            return None if op is Op.FMA else _folded(op, type, args)
        with np.errstate(all="ignore"):
            return const(evaluate(op, type, [a.type.dtype.type(a.attr) for a in args]), type)
    first, last = args[0], args[-1]
    if op is Op.SELECT:
        return _select(*args)
    if op in CONVERSIONS:
        return first if first.type is type else None
    if op in (Op.NEG, Op.NOT):
        return first.args[0] if first.op == op else None
    if op in (Op.AND, Op.OR):
        return _logical(op, first, last)
    return _with_constant(op, type, first, last) if constants and len(args) == 2 else None


def _folded(op: Op, type: Type, args: tuple[Node, ...]) -> Node:
    first, last = args[0], args[-1]
    if op is Op.ADD and type.is_integer and Op.CONST in (first.op, last.op):
        moved, by = (first, last) if first.shape else (last, first)
        return table(moved.attr.shifted(by.attr), type)
    given = [np.asarray(x.attr.compact if x.shape else x.attr, x.type.dtype) for x in args]
    with np.errstate(all="ignore"):
        values = np.asarray(evaluate_items(op, type.dtype, given), type.dtype)
    bits = values.view(f"u{values.itemsize}")
    if (bits == bits.flat[0]).all():
        return const(values.flat[0], type)
    shape = np.broadcast_shapes(*(x.shape for x in args))
    return table(Table.of(np.broadcast_to(values, shape)), type)


def _select(condition: Node, a: Node, b: Node) -> Node | None:
    if condition.op is Op.CONST:
        return a if condition.attr else b
    if a is b:
        return a
    if a.type is BOOL and (a is TRUE or b is FALSE):
        return condition | b if a is TRUE else condition & a
    return None


def _logical(op: Op, a: Node, b: Node) -> Node | None:
    if a is b:
        return a
    if a.type is not BOOL:
        return None
    neutral, absorbing = (TRUE, FALSE) if op is Op.AND else (FALSE, TRUE)
    for x, y in ((a, b), (b, a)):
        if x is neutral:
            return y
        if x is absorbing or (x.op is Op.NOT and x.args[0] is y):
            return absorbing
    return None


def _with_constant(op: Op, type: Type, a: Node, b: Node) -> Node | None:
    if op in (Op.ADD, Op.MUL) and a.op is Op.CONST:
        a, b = b, a
    if b.op is not Op.CONST:
        return None
    if op in (Op.MUL, Op.DIV, Op.QUOTIENT) and b.attr == 1:
        return a
    if op in (Op.MUL, Op.DIV) and b.attr == -1:
        return -a
    if type.is_integer:
        if op in (Op.ADD, Op.SUB, Op.SHL, Op.SHR, Op.XOR) and b.attr == 0:
            return a
        return b if op is Op.MUL and b.attr == 0 else None
    if op in (Op.ADD, Op.SUB) and is_const(b, 0):
        # x + 0.0 turns -0.0 into 0.0; x + -0.0 and x - 0.0 change nothing.
        return a if (math.copysign(1, b.attr) < 0) == (op is Op.ADD) else None
    if op is Op.DIV and abs(math.frexp(b.attr)[0]) == 0.5 and 1e-30 < abs(b.attr) < 1e30:
        return a * (1 / b.attr)
    return None
