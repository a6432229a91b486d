"""The table of pure operations: each one's type rule, meaning, cost and derivative."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from .nodes import BOOL, I32, I64, U32, Node, Operand, Type, active_builder
from .ops import Op

FLOATS = frozenset(t for t in Type if t.is_float)
INTEGERS = frozenset({I32, U32, I64})
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {BOOL}
ANY = frozenset(Type) - {Type.VOID}


@dataclass(frozen=True)
class Operation:
    """One pure operation. Its operands share a type (`select`'s condition aside).

    Attributes:
        evaluate: Its meaning, on NumPy scalars. A conversion also gets the result's dtype.
        partials: Maps `(result, *operands)` to the partial derivative in each operand: a value,
            None for zero, or a boolean that passes a tangent on where it is true and gives zero
            elsewhere. Without it the operation is piecewise constant.
        singular: A partial can be infinite or NaN where the value is finite, as `sqrt`'s is at 0.
        cost: Rough time, in multiply-adds.
    """

    arity: int
    accepts: frozenset[Type]
    evaluate: Callable[..., Any]
    partials: Callable[..., Sequence[Operand | None]] | None = None
    returns: Type | None = None
    commutative: bool = False
    singular: bool = False
    cost: int = 1


def _op(name: Op, *operands: Operand) -> Node:
    return active_builder.get().emit(name, *operands)


def _fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    if not (np.isfinite(a) and np.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    if not np.isfinite(c):
        return c
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    try:
        return type(a)(float(exact))
    except OverflowError:
        return type(a)(math.inf if exact > 0 else -math.inf)


def _truncating_quotient(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def _convert(x: Any, dtype: np.dtype[Any]) -> Any:
    return np.asarray(x).astype(dtype)[()]


def _power_partials(result: Node, x: Node, p: Node) -> tuple[Node, Node]:
    in_base = _op(Op.SELECT, _op(Op.EQ, p, 0), 0, p * _op(Op.POW, x, p - 1))
    return in_base, _op(Op.SELECT, _op(Op.EQ, result, 0), 0, result * _op(Op.LOG, x))


def _sign(x: Node) -> Node:
    return _op(Op.SELECT, _op(Op.EQ, x, 0), 0, _op(Op.COPYSIGN, 1, x))


def _ratio(a: Node, length: Node) -> Node:
    """Zero at the origin, where a length has no slope."""
    return _op(Op.SELECT, _op(Op.EQ, length, 0), 0, a / length)


def _elementary(
    evaluate: Callable[..., Any],
    derivative: Callable[[Node, Node], Node],
    cost: int = 25,
    singular: bool = False,
) -> Operation:
    def in_double(x: Any) -> Any:
        return type(x)(evaluate(np.float64(x)))

    return Operation(
        1, FLOATS, in_double, lambda r, x: (derivative(r, x),), cost=cost, singular=singular
    )


def _comparison(evaluate: Callable[..., Any], commutative: bool = False) -> Operation:
    return Operation(2, ANY, evaluate, returns=BOOL, commutative=commutative)


_LN2, _LN10, _ERF_SCALE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)

OPERATIONS: dict[Op, Operation] = {
    Op.ADD: Operation(2, NUMBERS, np.add, lambda r, a, b: (1, 1), commutative=True),
    Op.SUB: Operation(2, NUMBERS, np.subtract, lambda r, a, b: (1, -1)),
    Op.MUL: Operation(2, NUMBERS, np.multiply, lambda r, a, b: (b, a), commutative=True),
    Op.DIV: Operation(2, FLOATS, np.divide, lambda r, a, b: (1 / b, -r * (1 / b)), cost=8),
    # Rounded once, on every target. A `mul` whose only use is an `add` or `sub` may be fused too.
    Op.FMA: Operation(3, FLOATS, _fused_multiply_add, lambda r, a, b, c: (b, a, 1)),
    Op.NEG: Operation(1, NUMBERS, np.negative, lambda r, x: (-1,)),
    Op.ABS: Operation(1, NUMBERS - {U32}, np.abs, lambda r, x: (_sign(x),)),
    # One instruction everywhere: a NaN `a` gives `b`, and a NaN `b` gives either operand.
    Op.MIN: Operation(
        2, NUMBERS, lambda a, b: a if a < b else b, lambda r, a, b: (a < b, ~(a < b))
    ),
    Op.MAX: Operation(
        2, NUMBERS, lambda a, b: a if a > b else b, lambda r, a, b: (a > b, ~(a > b))
    ),
    Op.COPYSIGN: Operation(
        2, FLOATS, np.copysign, lambda r, a, b: (_sign(a) * _op(Op.COPYSIGN, 1, b), None)
    ),
    Op.FLOOR: Operation(1, FLOATS, np.floor),
    Op.CEIL: Operation(1, FLOATS, np.ceil),
    Op.TRUNC: Operation(1, FLOATS, np.trunc),
    Op.RINT: Operation(1, FLOATS, np.rint),
    Op.FMOD: Operation(2, FLOATS, np.fmod, lambda r, a, b: (1, _op(Op.RINT, (r - a) / b)), cost=20),
    # Integer division rounds toward zero, as in C. The divisor must be positive.
    Op.QUOTIENT: Operation(2, INTEGERS, _truncating_quotient, cost=20),
    Op.REMAINDER: Operation(2, INTEGERS, np.fmod, cost=20),
    Op.MULHI: Operation(
        2, frozenset({U32}), lambda a, b: np.uint32(int(a) * int(b) >> 32), commutative=True, cost=2
    ),
    Op.AND: Operation(2, BITS, np.bitwise_and, commutative=True),
    Op.OR: Operation(2, BITS, np.bitwise_or, commutative=True),
    Op.XOR: Operation(2, BITS, np.bitwise_xor, commutative=True),
    Op.NOT: Operation(1, BITS, np.invert),
    # The count is below the width. `shr` extends the sign of a signed type.
    Op.SHL: Operation(2, INTEGERS, np.left_shift),
    Op.SHR: Operation(2, INTEGERS, np.right_shift),
    Op.LT: _comparison(np.less),
    Op.LE: _comparison(np.less_equal),
    Op.EQ: _comparison(np.equal, commutative=True),
    Op.NE: _comparison(np.not_equal, commutative=True),
    Op.SELECT: Operation(3, ANY, lambda c, a, b: a if c else b, lambda r, c, a, b: (None, c, ~c)),
    # To an integer it truncates; a float that does not fit gives some integer, and no fault.
    Op.CAST: Operation(1, ANY, _convert, lambda r, x: (1,)),
    Op.BITCAST: Operation(1, NUMBERS, lambda x, dtype: x.view(dtype)),
    Op.SQRT: _elementary(np.sqrt, lambda r, x: 0.5 / r, cost=10, singular=True),
    Op.CBRT: _elementary(np.cbrt, lambda r, x: 1 / (3 * r * r), singular=True),
    Op.EXP: _elementary(np.exp, lambda r, x: r),
    Op.EXP2: _elementary(np.exp2, lambda r, x: r * _LN2),
    Op.EXPM1: _elementary(np.expm1, lambda r, x: _op(Op.EXP, x)),
    Op.LOG: _elementary(np.log, lambda r, x: 1 / x),
    Op.LOG2: _elementary(np.log2, lambda r, x: (1 / _LN2) / x),
    Op.LOG10: _elementary(np.log10, lambda r, x: (1 / _LN10) / x),
    Op.LOG1P: _elementary(np.log1p, lambda r, x: 1 / (1 + x)),
    Op.SIN: _elementary(np.sin, lambda r, x: _op(Op.COS, x)),
    Op.COS: _elementary(np.cos, lambda r, x: -_op(Op.SIN, x)),
    Op.TAN: _elementary(np.tan, lambda r, x: 1 + r * r, cost=40),
    Op.ASIN: _elementary(np.arcsin, lambda r, x: 1 / _op(Op.SQRT, (1 - x) * (1 + x)), 40, True),
    Op.ACOS: _elementary(np.arccos, lambda r, x: -1 / _op(Op.SQRT, (1 - x) * (1 + x)), 40, True),
    Op.ATAN: _elementary(np.arctan, lambda r, x: 1 / (1 + x * x), cost=40),
    Op.SINH: _elementary(np.sinh, lambda r, x: _op(Op.COSH, x), cost=40),
    Op.COSH: _elementary(np.cosh, lambda r, x: _op(Op.SINH, x), cost=40),
    Op.TANH: _elementary(np.tanh, lambda r, x: 1 - r * r, cost=40),
    Op.ASINH: _elementary(np.arcsinh, lambda r, x: 1 / _op(Op.HYPOT, x, 1), cost=60),
    Op.ACOSH: _elementary(np.arccosh, lambda r, x: 1 / _op(Op.SQRT, (x - 1) * (x + 1)), 60, True),
    Op.ATANH: _elementary(np.arctanh, lambda r, x: 1 / ((1 - x) * (1 + x)), cost=50),
    Op.ERF: _elementary(math.erf, lambda r, x: _ERF_SCALE * _op(Op.EXP, -x * x), cost=60),
    Op.ERFC: _elementary(math.erfc, lambda r, x: -_ERF_SCALE * _op(Op.EXP, -x * x), cost=70),
    Op.POW: Operation(2, FLOATS, np.power, _power_partials, singular=True, cost=80),
    Op.HYPOT: Operation(2, FLOATS, np.hypot, lambda r, a, b: (_ratio(a, r), _ratio(b, r)), cost=25),
    Op.ATAN2: Operation(
        2,
        FLOATS,
        np.arctan2,
        lambda r, y, x: (_ratio(x, x * x + y * y), _ratio(-y, x * x + y * y)),
        cost=50,
    ),
    # Its first operand, which may hide a feature within any change of 2 in the second. It tells the
    # solver how far a step may go, and is gone from a finished kernel.
    Op.GAUGE: Operation(2, FLOATS, lambda x, gauge: x, lambda r, x, gauge: (1, None), cost=0),
}

CONVERSIONS = frozenset({Op.CAST, Op.BITCAST})

# Nodes that have no effect and depend on their operands alone.
PURE = frozenset(OPERATIONS) | {Op.READ, Op.SAMPLE}


def evaluate(op: Op, result: Type, operands: Sequence[Any]) -> Any:
    """The value of an operation on NumPy scalars. The caller silences floating-point warnings."""
    if op in CONVERSIONS:
        return OPERATIONS[op].evaluate(operands[0], result.dtype)
    return OPERATIONS[op].evaluate(*operands)


def evaluate_items(op: Op, dtype: Any, operands: Sequence[Any]) -> Any:
    """As `evaluate`, on arrays, which broadcast. A multiply-add may be rounded twice."""
    match op:
        case Op.SELECT:
            return np.where(*operands)
        case Op.MIN | Op.MAX:
            a, b = operands
            return np.where(a < b if op is Op.MIN else a > b, a, b)
        case Op.FMA:
            return operands[0] * operands[1] + operands[2]
        case Op.CAST:
            return np.asarray(operands[0]).astype(dtype)
        case Op.BITCAST:
            return np.ascontiguousarray(operands[0]).view(dtype).reshape(np.shape(operands[0]))
        case Op.ERF | Op.ERFC | Op.MULHI:
            return np.vectorize(OPERATIONS[op].evaluate, [dtype])(*operands)
    return _UFUNCS.get(op, OPERATIONS[op].evaluate)(*operands)


# The table has these for one number at a time.
_UFUNCS: dict[Op, Callable[..., Any]] = {
    Op[name.upper()]: getattr(np, re.sub("^a", "arc", name))
    for names in (
        "sin cos tan sinh cosh tanh sqrt cbrt",
        "asin acos atan asinh acosh atanh",
        "exp exp2 expm1 log log2 log10 log1p",
    )
    for name in names.split()
}
