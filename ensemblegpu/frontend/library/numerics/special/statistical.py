"""Logistic, normal and entropy functions, and others that guard a removable singularity."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from ..... import ir
from .....ir import Node, Op, op, select
from .series import fitted, horner, passes

_ROOT_HALF = math.sqrt(0.5)


def expit(x: Node) -> Node:
    return 1 / (1 + op(Op.EXP, -x))


def logit(p: Node) -> Node:
    near = select(p < 0.5, p, 1 - p)
    size = op(Op.LOG1P, (1 - 2 * near) / near)
    return select(p < 0.5, -size, size)


def log_expit(x: Node) -> Node:
    return select(x < 0, x, 0) - op(Op.LOG1P, op(Op.EXP, select(x < 0, x, -x)))


def exprel(x: Node) -> Node:
    # Near zero the quotient is accurate but its derivative is not.
    series = horner(x, [1 / math.factorial(k + 1) for k in passes(x, 7, 12)])
    return select(abs(x) < 0.2, series, select(ir.equal(x, math.inf), x, op(Op.EXPM1, x) / x))


def _times(x: Node, logarithm: Node, y: Node) -> Node:
    return select(ir.equal(x, 0) & ir.equal(y, y) & ~ir.is_finite(logarithm), 0, x * logarithm)


def xlogy(x: Node, y: Node) -> Node:
    return _times(x, op(Op.LOG, y), y)


def xlog1py(x: Node, y: Node) -> Node:
    return _times(x, op(Op.LOG1P, y), y)


def entr(x: Node) -> Node:
    return select(x < 0, -math.inf, -xlogy(x, x))


def rel_entr(x: Node, y: Node) -> Node:
    return select((x < 0) | (y < 0), math.inf, xlogy(x, select(ir.equal(x, 0), y, x / y)))


def kl_div(x: Node, y: Node) -> Node:
    return rel_entr(x, y) - x + y


def boxcox(x: Node, power: Node) -> Node:
    logarithm = op(Op.LOG, x)
    at_zero = select(power > 0, -1 / power, -math.inf)
    return select(ir.equal(x, 0), at_zero, logarithm * exprel(power * logarithm))


def cosm1(x: Node) -> Node:
    half = op(Op.SIN, 0.5 * x)
    return -2 * half * half


def exp10(x: Node) -> Node:
    return op(Op.POW, 10, x)


def _scaled_erfc(u: Any) -> Any:
    x = 4 / u - 4
    return (1 + 2 * x) * special.erfcx(x)


def _positive_erfcx(x: Node) -> Node:
    return fitted(4 / (x + 4), 0, 1, _scaled_erfc) / (1 + 2 * x)


def erfcx(x: Node) -> Node:
    value = _positive_erfcx(select(x < 0, -x, x))
    return select(x < 0, 2 * op(Op.EXP, x * x) - value, value)


def ndtr(x: Node) -> Node:
    return 0.5 * op(Op.ERFC, x * -_ROOT_HALF)


def log_ndtr(x: Node) -> Node:
    tail = 0.5 * _positive_erfcx(select(x < 0, -x, x) * _ROOT_HALF)
    exponent = -0.5 * x * x
    return select(x < 0, op(Op.LOG, tail) + exponent, op(Op.LOG1P, -tail * op(Op.EXP, exponent)))


def _central_erfinv(square: Any) -> Any:
    return special.erfinv(np.sqrt(square)) / np.sqrt(square)


def _tail_erfcinv(u: Any) -> Any:
    """erfcinv(exp(-r²)) / r at r = exp(u)."""
    return -special.ndtri_exp(-np.exp(2 * u) - math.log(2)) * _ROOT_HALF / np.exp(u)


def _inverse_error(y: Node, tail: Node) -> Node:
    """erfinv(y), given `tail` = 1 - |y| to full precision."""
    r = op(Op.SQRT, -op(Op.LOG, tail))
    far = r * fitted(op(Op.LOG, r), 0.15, 3.35 if y.type is ir.F64 else 2.35, _tail_erfcinv)
    far = select(ir.equal(tail, 0), math.inf, far)
    near = y * fitted(y * y, 0, 0.5625, _central_erfinv)
    return select(tail > 0.25, near, select(y < 0, -far, far))


def erfinv(y: Node) -> Node:
    return _inverse_error(y, 1 - abs(y))


def erfcinv(q: Node) -> Node:
    return _inverse_error(1 - q, select(q < 1, q, 2 - q))


def ndtri(p: Node) -> Node:
    return erfcinv(2 * p) * -math.sqrt(2)


def _scaled_dawson(u: Any) -> Any:
    square = 9 / u - 9
    return special.dawsn(np.sqrt(square)) * (1 + 2 * square) / np.sqrt(square)


def dawsn(x: Node) -> Node:
    value = fitted(9 / (x * x + 9), 0, 1, _scaled_dawson)
    return value * select(abs(x) < 1, x / (1 + 2 * x * x), 1 / (1 / x + 2 * x))


def erfi(x: Node) -> Node:
    root = op(Op.EXP, 0.5 * x * x)
    return select(ir.is_finite(x), 2 / math.sqrt(math.pi) * dawsn(x) * root * root, x)
