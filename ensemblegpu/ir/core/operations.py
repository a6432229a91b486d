"""The table of pure operations: each one's type rule, meaning, cost and derivative."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from .nodes import BOOL, I32, I64, U32, Node, Operand, Type, active_builder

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


def _op(name: str, *operands: Operand) -> Node:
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
    in_base = _op("select", _op("eq", p, 0), 0, p * _op("pow", x, p - 1))
    return in_base, _op("select", _op("eq", result, 0), 0, result * _op("log", x))


def _sign(x: Node) -> Node:
    return _op("select", _op("eq", x, 0), 0, _op("copysign", 1, x))


def _ratio(a: Node, length: Node) -> Node:
    """Zero at the origin, where a length has no slope."""
    return _op("select", _op("eq", length, 0), 0, a / length)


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

OPERATIONS: dict[str, Operation] = {
    "add": Operation(2, NUMBERS, np.add, lambda r, a, b: (1, 1), commutative=True),
    "sub": Operation(2, NUMBERS, np.subtract, lambda r, a, b: (1, -1)),
    "mul": Operation(2, NUMBERS, np.multiply, lambda r, a, b: (b, a), commutative=True),
    "div": Operation(2, FLOATS, np.divide, lambda r, a, b: (1 / b, -r * (1 / b)), cost=8),
    # Rounded once, on every target. A `mul` whose only use is an `add` or `sub` may be fused too.
    "fma": Operation(3, FLOATS, _fused_multiply_add, lambda r, a, b, c: (b, a, 1)),
    "neg": Operation(1, NUMBERS, np.negative, lambda r, x: (-1,)),
    "abs": Operation(1, NUMBERS - {U32}, np.abs, lambda r, x: (_sign(x),)),
    # One instruction everywhere: a NaN `a` gives `b`, and a NaN `b` gives either operand.
    "min": Operation(2, NUMBERS, lambda a, b: a if a < b else b, lambda r, a, b: (a < b, ~(a < b))),
    "max": Operation(2, NUMBERS, lambda a, b: a if a > b else b, lambda r, a, b: (a > b, ~(a > b))),
    "copysign": Operation(
        2, FLOATS, np.copysign, lambda r, a, b: (_sign(a) * _op("copysign", 1, b), None)
    ),
    "floor": Operation(1, FLOATS, np.floor),
    "ceil": Operation(1, FLOATS, np.ceil),
    "trunc": Operation(1, FLOATS, np.trunc),
    "rint": Operation(1, FLOATS, np.rint),
    "fmod": Operation(2, FLOATS, np.fmod, lambda r, a, b: (1, _op("rint", (r - a) / b)), cost=20),
    # Integer division rounds toward zero, as in C. The divisor must be positive.
    "quotient": Operation(2, INTEGERS, _truncating_quotient, cost=20),
    "remainder": Operation(2, INTEGERS, np.fmod, cost=20),
    "mulhi": Operation(
        2, frozenset({U32}), lambda a, b: np.uint32(int(a) * int(b) >> 32), commutative=True, cost=2
    ),
    "and": Operation(2, BITS, np.bitwise_and, commutative=True),
    "or": Operation(2, BITS, np.bitwise_or, commutative=True),
    "xor": Operation(2, BITS, np.bitwise_xor, commutative=True),
    "not": Operation(1, BITS, np.invert),
    # The count is below the width. `shr` extends the sign of a signed type.
    "shl": Operation(2, INTEGERS, np.left_shift),
    "shr": Operation(2, INTEGERS, np.right_shift),
    "lt": _comparison(np.less),
    "le": _comparison(np.less_equal),
    "eq": _comparison(np.equal, commutative=True),
    "ne": _comparison(np.not_equal, commutative=True),
    "select": Operation(3, ANY, lambda c, a, b: a if c else b, lambda r, c, a, b: (None, c, ~c)),
    # To an integer it truncates; a float that does not fit gives some integer, and no fault.
    "cast": Operation(1, ANY, _convert, lambda r, x: (1,)),
    "bitcast": Operation(1, NUMBERS, lambda x, dtype: x.view(dtype)),
    "sqrt": _elementary(np.sqrt, lambda r, x: 0.5 / r, cost=10, singular=True),
    "cbrt": _elementary(np.cbrt, lambda r, x: 1 / (3 * r * r), singular=True),
    "exp": _elementary(np.exp, lambda r, x: r),
    "exp2": _elementary(np.exp2, lambda r, x: r * _LN2),
    "expm1": _elementary(np.expm1, lambda r, x: _op("exp", x)),
    "log": _elementary(np.log, lambda r, x: 1 / x),
    "log2": _elementary(np.log2, lambda r, x: (1 / _LN2) / x),
    "log10": _elementary(np.log10, lambda r, x: (1 / _LN10) / x),
    "log1p": _elementary(np.log1p, lambda r, x: 1 / (1 + x)),
    "sin": _elementary(np.sin, lambda r, x: _op("cos", x)),
    "cos": _elementary(np.cos, lambda r, x: -_op("sin", x)),
    "tan": _elementary(np.tan, lambda r, x: 1 + r * r, cost=40),
    "asin": _elementary(np.arcsin, lambda r, x: 1 / _op("sqrt", (1 - x) * (1 + x)), 40, True),
    "acos": _elementary(np.arccos, lambda r, x: -1 / _op("sqrt", (1 - x) * (1 + x)), 40, True),
    "atan": _elementary(np.arctan, lambda r, x: 1 / (1 + x * x), cost=40),
    "sinh": _elementary(np.sinh, lambda r, x: _op("cosh", x), cost=40),
    "cosh": _elementary(np.cosh, lambda r, x: _op("sinh", x), cost=40),
    "tanh": _elementary(np.tanh, lambda r, x: 1 - r * r, cost=40),
    "asinh": _elementary(np.arcsinh, lambda r, x: 1 / _op("hypot", x, 1), cost=60),
    "acosh": _elementary(np.arccosh, lambda r, x: 1 / _op("sqrt", (x - 1) * (x + 1)), 60, True),
    "atanh": _elementary(np.arctanh, lambda r, x: 1 / ((1 - x) * (1 + x)), cost=50),
    "erf": _elementary(math.erf, lambda r, x: _ERF_SCALE * _op("exp", -x * x), cost=60),
    "erfc": _elementary(math.erfc, lambda r, x: -_ERF_SCALE * _op("exp", -x * x), cost=70),
    "pow": Operation(2, FLOATS, np.power, _power_partials, singular=True, cost=80),
    "hypot": Operation(2, FLOATS, np.hypot, lambda r, a, b: (_ratio(a, r), _ratio(b, r)), cost=25),
    "atan2": Operation(
        2,
        FLOATS,
        np.arctan2,
        lambda r, y, x: (_ratio(x, x * x + y * y), _ratio(-y, x * x + y * y)),
        cost=50,
    ),
}

CONVERSIONS = frozenset({"cast", "bitcast"})

# Nodes that have no effect and depend on their operands alone.
PURE = frozenset(OPERATIONS) | {"read", "sample"}


def evaluate(op: str, result: Type, operands: Sequence[Any]) -> Any:
    """The value of an operation on NumPy scalars. The caller silences floating-point warnings."""
    if op in CONVERSIONS:
        return OPERATIONS[op].evaluate(operands[0], result.dtype)
    return OPERATIONS[op].evaluate(*operands)
