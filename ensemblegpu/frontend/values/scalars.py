"""Arithmetic on single numbers, with Python's and NumPy's meaning. One of them is computed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ir
from ...ir import Op
from . import complex_math
from .bounds import exact_limit, is_exact, is_never_negative, magnitude, may_be_a_zero_input
from .constants import sources
from .conversions import convert as convert
from .dtypes import Narrow, Unsure, either
from .failing import give_up, raise_if_caught
from .symbolic import (
    BOOL,
    COMPLEX,
    INT,
    MISSING,
    NUMPY_TYPES,
    REAL,
    Kind,
    Scalar,
    bool_node,
    boolean,
    complex_nodes,
    held_as,
    is_numpy,
    kind_of,
    real_node,
)
from .trace import conjunction, current

# Past this, repeated squaring loses more than `pow` does.
_MOST_MULTIPLIED = 64


def where_integer(x: Any) -> ir.Node:
    """The condition that Python holds the number as an `int` or a `bool`."""
    if type(x) is Scalar and x.integer is not None:
        return x.integer
    return ir.TRUE if kind_of(x) <= INT else ir.FALSE


def where_python(x: Any) -> ir.Node:
    """The condition that the number is one of Python's own."""
    if type(x) is Scalar and isinstance(x.python, ir.Node):
        return x.python
    return ir.FALSE if is_numpy(x) else ir.TRUE


def is_python_known(*numbers: Any) -> bool:
    """Whether `where_python` is right for all of them."""
    return not any(type(x) is Scalar and x.python is MISSING for x in numbers)


def may_be_python(x: Any) -> bool:
    return x.python is not None or not x.numpy if type(x) is Scalar else not is_numpy(x)


def _typed_as(result: Scalar, a: Any, b: Any = 0) -> Scalar:
    """The new result of an operation that gives an `int` where its operands are."""
    if any(type(x) is Scalar and x.integer is not None for x in (a, b)):
        result.integer = where_integer(a) & where_integer(b)
    if result.numpy and may_be_python(a) and may_be_python(b):
        is_known = is_python_known(a, b)
        result.python = where_python(a) & where_python(b) if is_known else MISSING
    return result


def from_parts(parts: tuple[ir.Node, ir.Node], numpy: bool = True) -> Scalar:
    return Scalar(parts[0], COMPLEX, parts[1], numpy)


def _select(condition: ir.Node, a: ir.Node, b: ir.Node) -> ir.Node:
    if condition.op is Op.NOT:
        condition, a, b = condition.args[0], b, a
    if a.op is Op.SELECT and a.args[0] is condition:
        a = a.args[1]
    if b.op is Op.SELECT and b.args[0] is condition:
        b = b.args[2]
    return ir.select(condition, a, b)


def choose(condition: ir.Node, a: Any, b: Any) -> Any:
    if condition.op is Op.CONST:
        return a if condition.attr else b
    kind, numpy = max(kind_of(a), kind_of(b)), is_numpy(a) or is_numpy(b)
    if kind is BOOL:
        return boolean(_select(condition, bool_node(a), bool_node(b)), numpy)
    if kind is COMPLEX:
        (ar, ai), (br, bi) = complex_nodes(a), complex_nodes(b)
        result = from_parts((_select(condition, ar, br), _select(condition, ai, bi)), numpy)
    else:
        result = Scalar(_select(condition, real_node(a), real_node(b)), kind, None, numpy)
    if numpy and isinstance(held := either(held_as(a), held_as(b)), Narrow | Unsure):
        result.narrow = held
    return result


def where(condition: Any, a: Any, b: Any) -> Any:
    return choose(condition if isinstance(condition, ir.Node) else bool_node(condition), a, b)


def _promoted(a: Any, b: Any) -> tuple[Kind, bool]:
    return max(kind_of(a), kind_of(b)), is_numpy(a) or is_numpy(b)


def _arithmetic(op: Op, a: Any, b: Any, kind: Kind, numpy: bool) -> Scalar:
    trace = current()
    node = trace.builder.pure(op, trace.real, (real_node(a), real_node(b)))
    if kind is INT and numpy and op is Op.MUL and magnitude(node) >= 2.0**63:
        give_up(abs(node) >= 2.0**63)  # NumPy wraps, to digits that are lost.
    result = Scalar(node, max(kind, INT), None, numpy)
    return result if op in (Op.DIV, Op.POW) else _typed_as(result, a, b)


def _are_judged(*nodes: ir.Node) -> bool:
    """Whether these are a solve's own numbers, whose loss `precision` judges in a wider float."""
    if current().real is ir.F32:
        return sources(nodes) is not None
    return np.finfo(np.longdouble).nmant > 52 and all(n.op in (Op.READ, Op.CONST) for n in nodes)


def _require_told_apart(a: Any, b: Any, digits: float) -> None:
    """Fail the member where two rounded integers agree in this share of their digits."""
    if kind_of(a) is INT and kind_of(b) is INT:
        x, y, limit = real_node(a), real_node(b), exact_limit()
        are_large = x is not y and min(magnitude(x), magnitude(y)) >= limit
        if are_large and not (is_exact(x) and is_exact(y)) and not _are_judged(x, y):
            are_close = abs(x - y) <= abs(x) * (4 / limit**digits)
            give_up((abs(x) >= limit) & are_close)


def add(a: Any, b: Any) -> Any:
    kind, numpy = _promoted(a, b)
    if kind is COMPLEX:
        (ar, ai), (br, bi) = complex_nodes(a), complex_nodes(b)
        imag = ai if kind_of(b) < COMPLEX else bi if kind_of(a) < COMPLEX else ai + bi
        return from_parts((ar + br, imag), numpy)
    if kind is BOOL and numpy:
        return bitwise_or(a, b)
    return _arithmetic(Op.ADD, a, b, kind, numpy)


def subtract(a: Any, b: Any) -> Any:
    kind, numpy = _promoted(a, b)
    if kind is COMPLEX:
        (ar, ai), (br, bi) = complex_nodes(a), complex_nodes(b)
        return from_parts((ar - br, ai - bi), numpy)
    if kind is BOOL and numpy:
        raise TypeError("NumPy's booleans cannot be subtracted")
    _require_told_apart(a, b, 0.5)
    return _arithmetic(Op.SUB, a, b, kind, numpy)


def multiply(a: Any, b: Any) -> Any:
    kind, numpy = _promoted(a, b)
    if kind is COMPLEX:
        if kind_of(a) is kind_of(b):
            return from_parts(complex_math.multiply(complex_nodes(a), complex_nodes(b)), numpy)
        factor, other = (a, b) if kind_of(b) is COMPLEX else (b, a)
        scale, (re, im) = real_node(factor), complex_nodes(other)
        return from_parts((scale * re, scale * im), numpy)
    if kind is BOOL and numpy:
        return bitwise_and(a, b)
    return _arithmetic(Op.MUL, a, b, kind, numpy)


def _raises_on_zero(dividend: Any, divisor: Any, kind: Kind, numpy: bool) -> None:
    """Python's numbers raise. A float is tested only if that is caught, or costs a step nothing."""
    trace = current()
    if numpy:
        if may_be_python(dividend) and may_be_python(divisor) and trace.catcher(ZeroDivisionError):
            if not is_python_known(dividend, divisor):
                give_up(~bool_node(divisor))
            else:
                python = where_python(dividend) & where_python(divisor)
                trace.fail(python & ~bool_node(divisor), ZeroDivisionError)
        return
    is_caught = trace.catchers and trace.catcher(ZeroDivisionError)
    if (
        kind <= INT
        or is_caught
        or (kind_of(divisor) < COMPLEX and may_be_a_zero_input(real_node(divisor)))
    ):
        trace.fail(~bool_node(divisor), ZeroDivisionError)


def divide(a: Any, b: Any) -> Any:
    kind, numpy = _promoted(a, b)
    _raises_on_zero(a, b, REAL, numpy)
    if kind is not COMPLEX:
        return _arithmetic(Op.DIV, a, b, REAL, numpy)
    if kind_of(b) is COMPLEX:
        return from_parts(complex_math.divide(complex_nodes(a), complex_nodes(b)), numpy)
    (re, im), divisor = complex_nodes(a), real_node(b)
    return from_parts((re / divisor, im / divisor), numpy)


def _exact_integer(x: Any, where: ir.Node = ir.TRUE) -> ir.Node:
    """Where every digit of an integer matters, one too long for a float fails its member."""
    node = real_node(x)
    if kind_of(x) is not BOOL and node.op is not Op.TRUNC:
        give_up(where & (abs(node) >= exact_limit()))
    return node


def _truncated_division(a: Any, b: Any) -> tuple[ir.Node, ir.Node, ir.Node, ir.Node]:
    """The operands, C's remainder, and whether Python rounds the other way."""
    kind, numpy = _promoted(a, b)
    _raises_on_zero(a, b, kind, numpy)
    whole = where_integer(a) & where_integer(b)
    x, y = (real_node(v) if whole is ir.FALSE else _exact_integer(v, whole) for v in (a, b))
    rest = ir.op(Op.FMOD, x, y)
    return x, y, rest, ir.select(y < 0, rest > 0, rest < 0)


def _zero_for_integers(a: Any, b: Any, result: ir.Node) -> Scalar:
    kind, numpy = _promoted(a, b)
    if kind <= INT and numpy:
        result = ir.select(ir.equal(real_node(b), 0), 0, result)
    return Scalar(result, max(kind, INT), None, numpy)


def remainder(a: Any, b: Any) -> Scalar:
    _, y, rest, other_way = _truncated_division(a, b)
    return _typed_as(_zero_for_integers(a, b, ir.select(other_way, rest + y, rest)), a, b)


def floor_divide(a: Any, b: Any) -> Scalar:
    x, y, rest, other_way = _truncated_division(a, b)
    whole = ir.op(Op.RINT, (x - rest) / y)
    whole = ir.select(other_way, whole - 1, whole)
    return _typed_as(_zero_for_integers(a, b, ir.select(ir.equal(y, 0), x / y, whole)), a, b)


def _whole_power(x: Any, exponent: int) -> Any:
    if exponent == 1:
        return x
    half = _whole_power(x, exponent // 2)
    square = multiply(half, half)
    return multiply(square, x) if exponent % 2 else square


def power(a: Any, b: Any) -> Any:
    (kind, numpy), trace = _promoted(a, b), current()
    if not numpy and kind is not COMPLEX:
        raise_if_caught(ZeroDivisionError, lambda: ~bool_node(a) & (real_node(b) < 0))
    elif kind is INT:
        raise_if_caught(ValueError, lambda: real_node(b) < 0)
    result = _power(a, b)
    if type(result) is not Scalar or result.kind is not REAL:
        return result
    base, exponent, node = real_node(a), real_node(b), result.node
    if kind is INT:
        result = Scalar(node, REAL, None, numpy)
        result.integer = None if exponent.op is Op.CONST and exponent.attr < 0 else exponent >= 0
        if numpy and math.log2(magnitude(base) + 1) * magnitude(exponent) >= 63:
            give_up(abs(node) >= 2.0**63)
    elif not numpy:
        overflows_if_caught(node, base, exponent)
        is_fraction = ir.op(Op.FLOOR, exponent) < exponent if kind_of(b) is REAL else ir.FALSE
        if node is not base and is_fraction is not ir.FALSE and not is_never_negative(base):
            trace.complex_powers[node] = (base < 0) & is_fraction
    return result


def overflows_if_caught(result: ir.Node, *operands: ir.Node) -> None:
    raise_if_caught(
        OverflowError,
        lambda: conjunction([*map(ir.is_finite, operands), ir.equal(abs(result), math.inf)]),
    )


def require_real(*numbers: Any) -> None:
    """Fail the member where a number is NaN in place of one of Python's complex powers.

    A NaN that reaches the model's results fails it anyway, so only a test of one must call this.
    """
    trace = current()
    powers = trace.complex_powers
    for x in numbers if powers else ():
        if type(x) is not Scalar:
            continue
        seen, pending, is_complex = {x.node: None}, [x.node], ir.FALSE
        while pending:
            node = pending.pop()
            if node in powers:
                is_complex = is_complex | powers[node]
            if node.op in ir.OPERATIONS and powers.get(node) is not ir.FALSE:
                parts = [part for part in node.args if part.type.is_float and part not in seen]
                seen.update(dict.fromkeys(parts))
                pending += parts
        if is_complex is ir.FALSE:
            powers.update(dict.fromkeys(seen, ir.FALSE))
        else:
            give_up(is_complex & ir.unequal(x.node, x.node))


def _power(a: Any, b: Any) -> Any:
    kind, numpy = _promoted(a, b)
    trace = current()
    if type(b) is Scalar and b.kind in (INT, REAL):
        whole = trace.inputs.whole_exponent(b.node, _MOST_MULTIPLIED)
        if whole is not None:
            b = whole
            if type(a) is not Scalar:
                a = Scalar(real_node(a), max(kind_of(a), INT)) if kind < COMPLEX else a
    if type(b) is not Scalar and kind_of(b) is not COMPLEX and abs(b) <= _MOST_MULTIPLIED:
        if b == int(b):
            if b == 0:
                one = NUMPY_TYPES[max(kind, INT)](1)
                return one if numpy else one.item()
            base = from_parts(complex_nodes(a)) if kind is COMPLEX else Scalar(real_node(a))
            base.kind, base.numpy = max(kind, INT), numpy
            result = _whole_power(_typed_as(base, a, b), abs(int(b)))
            return result if b > 0 else divide(1.0, result)
        if abs(b) in (0.5, 1.5) and kind is not COMPLEX:
            root = ir.op(Op.SQRT, real_node(a))
            root = root if abs(b) == 0.5 else root * real_node(a)
            return Scalar(root if b > 0 else 1 / root, REAL, None, numpy)
    if kind is COMPLEX:
        return from_parts(complex_math.power(complex_nodes(a), complex_nodes(b)), numpy)
    if type(a) is not Scalar and a in (2, math.e):
        return Scalar(ir.op(Op.EXP2 if a == 2 else Op.EXP, real_node(b)), REAL, None, numpy)
    return _arithmetic(Op.POW, a, b, REAL, numpy)


def _bitwise(op: Op) -> Callable[[Any, Any], Any]:
    def apply(a: Any, b: Any) -> Any:
        kind, numpy = _promoted(a, b)
        if kind > INT:
            raise TypeError(f"bitwise `{op}` takes booleans or integers, not floats")
        if kind is BOOL:
            return boolean(ir.op(op, bool_node(a), bool_node(b)), numpy)
        bits = ir.op(op, *(ir.cast(_exact_integer(x), ir.I64) for x in (a, b)))
        return Scalar(ir.cast(bits, current().real), INT, None, numpy)

    return apply


bitwise_and, bitwise_or, bitwise_xor = map(_bitwise, (Op.AND, Op.OR, Op.XOR))


def _shift_scale(a: Any, count: Any) -> Any:
    kind, numpy = _promoted(a, count)
    if kind > INT:
        raise TypeError("a shift takes integers, not floats")
    bits = real_node(count)
    current().fail(bits < 0, ValueError)
    give_up(bits > 62)
    scale = ir.op(Op.SHL, 1, ir.cast(ir.clamp(bits, 0, 62), ir.I64))
    return Scalar(ir.cast(scale, current().real), INT, None, numpy)


def left_shift(a: Any, b: Any) -> Any:
    return multiply(a, _shift_scale(a, b))


def right_shift(a: Any, b: Any) -> Any:
    return floor_divide(a, _shift_scale(a, b))


def _ordering(op: Op, swapped: bool) -> Callable[[Any, Any], Any]:
    def compare(a: Any, b: Any) -> Any:
        x, y = real_node(a), real_node(b)
        require_real(a, b)
        _require_told_apart(a, b, 1)
        node = current().builder.pure(op, ir.BOOL, (y, x) if swapped else (x, y))
        return boolean(node, is_numpy(a) or is_numpy(b))

    return compare


less, less_equal = _ordering(Op.LT, False), _ordering(Op.LE, False)
greater, greater_equal = _ordering(Op.LT, True), _ordering(Op.LE, True)


def equal(a: Any, b: Any) -> Any:
    kind, numpy = _promoted(a, b)
    if kind is BOOL:
        return boolean(~(bool_node(a) ^ bool_node(b)), numpy)
    require_real(a, b)
    _require_told_apart(a, b, 1)
    (ar, ai), (br, bi) = complex_nodes(a), complex_nodes(b)
    return boolean(ir.equal(ar, br) & ir.equal(ai, bi), numpy)


def not_equal(a: Any, b: Any) -> Any:
    return boolean(~bool_node(equal(a, b)), _promoted(a, b)[1])


def negative(x: Scalar) -> Scalar:
    if x.imag is not None:
        return from_parts((-x.node, -x.imag), x.numpy)
    if x.kind is BOOL and x.numpy:
        raise TypeError("NumPy's booleans cannot be negated: use `~`")
    return _typed_as(Scalar(-real_node(x), max(x.kind, INT), None, x.numpy), x)


def positive(x: Scalar) -> Scalar:
    return Scalar(real_node(x), INT, None, x.numpy) if x.kind is BOOL else x


def absolute(x: Scalar) -> Scalar:
    if x.imag is not None:
        return Scalar(ir.op(Op.HYPOT, x.node, x.imag), REAL, None, x.numpy)
    if x.kind is BOOL:
        return x if x.numpy else positive(x)
    return _typed_as(Scalar(abs(x.node), x.kind, None, x.numpy), x)


def invert(x: Scalar) -> Scalar:
    if x.kind > INT:
        raise TypeError("`~` takes a boolean or an integer, not a float")
    if x.kind is BOOL and x.numpy:
        return Scalar(~x.node, BOOL)
    return Scalar(-1 - real_node(x), INT, None, x.numpy)


def rounded(op: Op, x: Any) -> Scalar:
    """Python's `int`, `round`, `math.floor` and the like, which give integers."""
    node = real_node(x)
    if kind_of(x) is REAL:
        trace = current()
        trace.fail(ir.unequal(node, node) if trace.catchers else ir.FALSE, ValueError)
        trace.fail(~ir.is_finite(node), OverflowError)
        node = ir.op(op, node)
    return Scalar(node, INT, None, False)
