"""NumPy's ufuncs, and the functions of `math`, which raise where NumPy's give NaN."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import ir
from ....ir import Node, Op, op, select
from ...arrays import narrow
from ...arrays.making import asarray, astype, elementwise, pack
from ...arrays.patterns import by_structure
from ...evaluator.calls import call
from ...evaluator.containers import elements, get_item, set_item
from ...evaluator.operators import BINARY, UNARY
from ...values import complex_math, scalars
from ...values.constants import concrete, specialised
from ...values.conversions import tagged
from ...values.dtypes import from_dtype, kind_held
from ...values.failing import give_up, raise_if_caught
from ...values.registry import Handler, find, implements, ufunc
from ...values.scalars import choose, convert, from_parts
from ...values.storage import as_view
from ...values.symbolic import (
    BOOL,
    COMPLEX,
    INT,
    REAL,
    Array,
    Scalar,
    bool_node,
    boolean,
    complex_nodes,
    dtype_of,
    held_as,
    kind_of,
    real_node,
)
from ...values.trace import conjunction, current
from ..python.builtins import python_number
from .creation import named_type

_LARGEST_EXPONENT = math.log(np.finfo(float).max)


def per_element(handler: Handler) -> Callable[..., Any]:
    """A ufunc on single numbers, any or all of which may be constants."""

    def apply(*numbers: Any) -> Any:
        if Scalar in map(type, numbers):
            return narrow.on_any_types(handler.original, handler.run, numbers)
        with np.errstate(all="ignore"):
            return handler.original(*numbers)

    return apply


def on_numbers(function: Any) -> Callable[..., Any]:
    handler = find(function)
    if handler is None or not handler.per_element:
        raise NotImplementedError(f"the methods of {function.__name__}")
    return per_element(handler)


@implements(np.ufunc.__call__, always=True)
def _broadcast(handler: Handler, *args: Any, dtype: Any = None, **options: Any) -> Any:
    if options.keys() - {"casting", "order", "subok"}:
        raise TypeError(f"it does not take {', '.join(options)}")
    if dtype is not None:
        args = tuple(astype(asarray(x), named_type(dtype)) for x in args)
    args = tuple(narrow.adapted(handler.original, args))
    found = by_structure(handler.original, args, call)
    return elementwise(per_element(handler), *args) if found is None else found


for _rule in (*BINARY.values(), *UNARY.values()):
    if _rule.on_numbers is not None:
        ufunc(_rule.numpy)(_rule.on_numbers)


def _real(function: Callable[..., Node], kind: Any = REAL) -> Callable[..., Any]:
    return lambda *numbers: Scalar(function(*map(real_node, numbers)), kind)


def _elementary(name: Op, x: Any) -> Scalar:
    if kind_of(x) is COMPLEX and name in complex_math.ELEMENTARY:
        return from_parts(complex_math.ELEMENTARY[name](complex_nodes(x)))
    return Scalar(op(name, real_node(x)))


def _of_math(function: Callable[..., Node], raises: Any = None, error: Any = ValueError) -> Any:
    def apply(*numbers: Any) -> Scalar:
        nodes = [real_node(x) for x in numbers]
        if raises is not None:
            current().fail(raises(*nodes), error)
        result = function(*nodes)
        if current().catchers:
            # As `math` does for the errors that have no test above.
            scalars.require_real(*numbers)
            had_no_nan = conjunction(ir.equal(node, node) for node in nodes)
            raise_if_caught(ValueError, lambda: had_no_nan & ir.unequal(result, result))
            if raises is None:
                scalars.overflows_if_caught(result, *nodes)
        return Scalar(result, REAL, None, False)

    return apply


_OUTSIDE_DOMAIN: dict[Op, Any] = {
    **dict.fromkeys((Op.LOG, Op.LOG2, Op.LOG10), lambda x: x <= 0),
    **dict.fromkeys((Op.ASIN, Op.ACOS), lambda x: abs(x) > 1),
    Op.SQRT: lambda x: x < 0,
    Op.LOG1P: lambda x: x <= -1,
    Op.ACOSH: lambda x: x < 1,
    Op.ATANH: lambda x: abs(x) >= 1,
}
_OVERFLOWS: dict[Op, Any] = {
    **dict.fromkeys((Op.EXP, Op.EXPM1), lambda x: x > _LARGEST_EXPONENT),
    **dict.fromkeys((Op.SINH, Op.COSH), lambda x: abs(x) > _LARGEST_EXPONENT + math.log(2)),
    Op.EXP2: lambda x: x >= 1024,
}
for _name in (
    *_OUTSIDE_DOMAIN,
    *_OVERFLOWS,
    Op.CBRT,
    Op.SIN,
    Op.COS,
    Op.TAN,
    Op.ATAN,
    Op.TANH,
    Op.ASINH,
):
    ufunc(getattr(np, re.sub("^a", "arc", str(_name))))(functools.partial(_elementary, _name))
    _raises = (
        (_OVERFLOWS[_name], OverflowError) if _name in _OVERFLOWS else (_OUTSIDE_DOMAIN.get(_name),)
    )
    implements(getattr(math, str(_name)))(_of_math(functools.partial(op, _name), *_raises))
for _name in (Op.ERF, Op.ERFC):
    implements(getattr(math, str(_name)))(_of_math(functools.partial(op, _name)))


def _of_signs(name: Op, numpy: bool, *numbers: Any) -> Scalar:
    """A function that tells -0.0 from 0.0, of which an integer is never the first."""
    nodes = (real_node(x) + 0.0 if kind_of(x) is INT else real_node(x) for x in numbers)
    return Scalar(op(name, *nodes), REAL, None, numpy)


for _function, _name in ((np.arctan2, Op.ATAN2), (np.copysign, Op.COPYSIGN)):
    ufunc(_function)(functools.partial(_of_signs, _name, True))
    implements(getattr(math, str(_name)))(functools.partial(_of_signs, _name, False))

_natural_log = _of_math(functools.partial(op, Op.LOG), _OUTSIDE_DOMAIN[Op.LOG])


@implements(math.log)
def _log(x: Any, base: Any = None) -> Any:
    return _natural_log(x) if base is None else _natural_log(x) / _natural_log(base)


@implements(math.pow)
def _pow(x: Any, y: Any) -> Scalar:
    base, exponent = real_node(x), real_node(y)
    is_fraction = ir.op(Op.FLOOR, exponent) < exponent
    current().fail(((base < 0) & is_fraction) | (ir.equal(base, 0) & (exponent < 0)))
    result = real_node(scalars.power(Scalar(base), python_number(y)))
    scalars.overflows_if_caught(result, base, exponent)
    return Scalar(result, REAL, None, False)


@implements(math.hypot)
def _hypot(*numbers: Any) -> Scalar:
    nodes = [abs(real_node(numbers[0])), *map(real_node, numbers[1:])]
    return Scalar(functools.reduce(functools.partial(op, Op.HYPOT), nodes), REAL, None, False)


@implements(math.factorial)
def _factorial(n: Any) -> Any:
    if specialised(n)[0]:
        return math.factorial(concrete(n))
    current().fail(real_node(n) < 0)
    give_up(real_node(n) > 170)
    value = get_item([float(math.factorial(k)) for k in range(171)], call(min, n, 170))
    return Scalar(real_node(value), INT, None, False)


@implements(math.dist)
def _distance(p: Any, q: Any) -> Scalar:
    return _hypot(*(a - b for a, b in zip(elements(p), elements(q), strict=True)))


@implements(math.modf)
def _modf(x: Any) -> tuple[Any, Any]:
    return tuple(map(python_number, _fraction_and_whole(x)))


@implements(np.modf)
def _fraction_and_whole(x: Any) -> tuple[Any, Any]:
    whole = call(np.trunc, x * 1.0)
    return call(np.copysign, call(np.where, call(np.isinf, x), 0.0, x - whole), x), whole


@implements(math.isclose)
def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    x, y, relative, absolute = map(real_node, (a, b, rel_tol, abs_tol))
    gap = abs(x - y)
    near = (gap <= relative * abs(x)) | (gap <= relative * abs(y)) | (gap <= absolute)
    return boolean(ir.equal(x, y) | (near & ir.is_finite(gap)))


def _ieee_remainder(x: Node, y: Node) -> Node:
    rest, size = op(Op.FMOD, abs(x), 2 * abs(y)), abs(y)
    rest = select(
        2 * rest > size, select(2 * (rest - size) >= size, rest - 2 * size, rest - size), rest
    )
    return op(Op.COPYSIGN, 1, x) * rest


def _scaled(x: Node, exponent: Node) -> Node:
    return x * op(Op.EXP2, exponent)


_DEGREE = math.pi / 180
implements(math.fabs)(_of_math(abs))
implements(math.degrees)(_of_math(lambda x: x * (1 / _DEGREE)))
implements(math.radians)(_of_math(lambda x: x * _DEGREE))
implements(math.fmod)(_of_math(functools.partial(op, Op.FMOD), lambda x, y: ir.equal(y, 0)))
implements(math.remainder)(_of_math(_ieee_remainder, lambda x, y: ir.equal(y, 0)))
implements(math.ldexp)(_of_math(_scaled))
ufunc(np.fabs)(_real(abs))
ufunc(np.degrees, np.rad2deg)(_real(lambda x: x * (1 / _DEGREE)))
ufunc(np.radians, np.deg2rad)(_real(lambda x: x * _DEGREE))
ufunc(np.ldexp)(_real(_scaled))
ufunc(np.hypot)(_real(functools.partial(op, Op.HYPOT)))


def _to_whole(name: Op, x: Any) -> Any:
    return x if kind_of(x) <= INT else Scalar(op(name, real_node(x)))


for _name in (Op.FLOOR, Op.CEIL, Op.TRUNC):
    implements(getattr(math, str(_name)))(functools.partial(scalars.rounded, _name))
    ufunc(getattr(np, str(_name)))(functools.partial(_to_whole, _name))
ufunc(np.fix)(functools.partial(_to_whole, Op.TRUNC))
ufunc(np.rint)(_real(functools.partial(op, Op.RINT)))


@implements(np.round, np.around, np.ndarray.round)
def _round(a: Any, decimals: Any = 0) -> Any:
    digits = concrete(decimals, "the number of decimals")
    if kind_of(a) <= INT and digits >= 0:
        return pack(a)
    scale = 10.0 ** abs(digits)
    if digits >= 0:
        return call(np.rint, call(np.multiply, a, scale)) / scale
    return elementwise(lambda x: call(np.rint, x / scale) * scale, a, kind=held_as(a))


def _classifier(name: str, test: Callable[[Node], Node], both: bool = False) -> None:
    def classify(x: Any) -> Any:
        scalars.require_real(x)
        re, im = map(test, complex_nodes(x))
        return boolean(re & im if both else re | im, True)

    ufunc(getattr(np, name))(classify)

    def classify_real(x: Any) -> Any:
        scalars.require_real(x)
        return boolean(test(real_node(x)))

    if hasattr(math, name):
        implements(getattr(math, name))(classify_real)


_classifier("isnan", lambda x: ir.unequal(x, x))
_classifier("isinf", lambda x: ir.equal(abs(x), math.inf))
_classifier("isfinite", ir.is_finite, both=True)
_classifier("isposinf", lambda x: ir.equal(x, math.inf))
_classifier("isneginf", lambda x: ir.equal(x, -math.inf))
_classifier("signbit", lambda x: op(Op.COPYSIGN, 1, x) < 0)

for _logic in (Op.AND, Op.OR, Op.XOR):
    ufunc(getattr(np, f"logical_{_logic}"))(
        lambda a, b, name=_logic: boolean(op(name, bool_node(a), bool_node(b)), True)
    )
ufunc(np.logical_not)(lambda x: boolean(~bool_node(x), True))
ufunc(np.square)(lambda x: scalars.power(x, 2))
ufunc(np.float_power)(lambda a, b: scalars.power(convert(a, max(kind_of(a), REAL)), b))
implements(np.divmod)(lambda a, b: (call(np.floor_divide, a, b), call(np.remainder, a, b)))


@ufunc(np.fmod)
def _fmod(a: Any, b: Any) -> Scalar:
    rest = op(Op.FMOD, real_node(a), real_node(b))
    if max(kind_of(a), kind_of(b)) > INT:
        return Scalar(rest)
    return Scalar(select(bool_node(b), rest, 0), INT)


@ufunc(np.reciprocal)
def _reciprocal(x: Any) -> Any:
    return convert(scalars.divide(1.0, x), max(kind_of(x), INT))


@ufunc(np.conjugate)
def _conjugate(x: Scalar) -> Scalar:
    return x if x.imag is None else from_parts((x.node, -x.imag))


implements(np.ndarray.conj, np.ndarray.conjugate, aliases=True)(
    lambda x: call(np.conjugate, x) if kind_held(held_as(x)) is COMPLEX else x
)


@ufunc(np.sign)
def _sign(x: Scalar) -> Scalar:
    if x.kind is COMPLEX:
        return from_parts(complex_math.sign(complex_nodes(x)))
    node = real_node(x)
    rest = select(ir.equal(node, node), ir.const(0, node.type), math.nan)
    return Scalar(select(node > 0, 1, select(node < 0, -1, rest)), x.kind)


@ufunc(np.heaviside)
def _heaviside(x: Any, at_zero: Any) -> Scalar:
    node, middle = real_node(x), real_node(at_zero)
    rest = select(ir.unequal(node, node), math.nan, middle)
    return Scalar(select(node > 0, 1, select(node < 0, 0, rest)))


def _extremum(is_greater: bool, keeps_nan: bool, a: Any, b: Any) -> Any:
    if type(a) is not Scalar:
        a, b = b, a
    if not keeps_nan:
        scalars.require_real(a, b)
    x, y = real_node(a), real_node(b)
    if y.op is Op.CONST and y.attr == y.attr and keeps_nan:
        return choose(x < y if is_greater else x > y, b, a)
    is_nan = ir.unequal(x, x) if keeps_nan else ir.unequal(y, y)
    return choose((x > y if is_greater else x < y) | is_nan, a, b)


ufunc(np.maximum)(functools.partial(_extremum, True, True))
ufunc(np.minimum)(functools.partial(_extremum, False, True))
ufunc(np.fmax)(functools.partial(_extremum, True, False))
ufunc(np.fmin)(functools.partial(_extremum, False, False))


def _log_of_sum(power: Op, log_base: float, x: Node, y: Node) -> Node:
    greater = select(x > y, x, y)
    # Equal infinities have no difference.
    gap = select(ir.equal(x, y) & ~ir.is_finite(x), 0, select(x > y, y, x) - greater)
    return greater + op(Op.LOG1P, op(power, gap)) / log_base


ufunc(np.logaddexp)(_real(functools.partial(_log_of_sum, Op.EXP, 1.0)))
ufunc(np.logaddexp2)(_real(functools.partial(_log_of_sum, Op.EXP2, math.log(2))))


@ufunc(np.sinc)
def _sinc(x: Any) -> Scalar:
    angle = math.pi * real_node(x)
    return Scalar(select(ir.equal(angle, 0), 1, op(Op.SIN, angle) / angle))


@implements(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    angle = call(np.arctan2, call(np.imag, z), call(np.real, z))
    return call(np.degrees, angle) if deg else angle


def _complex_part(index: int, x: Any) -> Any:
    if not (_is_complex_object(x) if index else kind_of(x) is COMPLEX):
        return call(np.zeros_like, x)[()] if index else x
    if type(x) is Scalar:
        part = Scalar(complex_nodes(x)[index], REAL, None, x.numpy)
        return part if x.narrow is None else tagged(part, from_dtype(np.dtype(np.float32)))
    part = elementwise(
        lambda z: _complex_part(index, z) if type(z) is Scalar else (z.real, z.imag)[index], x
    )
    if isinstance(x, Array) and x.ndim:
        as_view(part, x)
    return part


@implements(np.iscomplexobj)
def _is_complex_object(x: Any) -> bool:
    scalars.require_real(*(x.items.flat if type(x) is Array else [x]))
    return kind_of(x) is COMPLEX


implements(np.real, np.ndarray.real, aliases=True)(functools.partial(_complex_part, 0))
implements(np.imag, np.ndarray.imag)(functools.partial(_complex_part, 1))
implements(np.isrealobj)(lambda x: not _is_complex_object(x))
implements(np.iscomplex)(lambda x: call(np.imag, x) != 0)
implements(np.isreal)(lambda x: call(np.imag, x) == 0)
implements(np.isscalar)(lambda x: type(x) is Scalar)


@implements(np.isclose)
def _close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    a, b = asarray(a), asarray(b) * 1.0
    return ((abs(a - b) <= atol + rtol * abs(b)) & call(np.isfinite, b)) | (a == b)


implements(np.allclose)(lambda *args, **kwargs: call(bool, call(np.all, _close(*args, **kwargs))))


@implements(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if not copy and isinstance(x, Array):
        set_item(x, ..., _nan_to_num(x, True, nan, posinf, neginf))
        return x
    if kind_of(x) in (BOOL, INT):
        return pack(x)
    largest = min(float(np.finfo(each).max) for each in (current().real.dtype, dtype_of(x)))
    x = call(np.where, call(np.isposinf, x), largest if posinf is None else posinf, x)
    x = call(np.where, call(np.isneginf, x), -largest if neginf is None else neginf, x)
    return call(np.where, call(np.isnan, x), nan, x)
