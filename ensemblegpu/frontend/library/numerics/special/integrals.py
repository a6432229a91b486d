"""Exponential and elliptic integrals, and Lambert's W."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ..... import ir
from .....ir import Node, Op, op, select
from .series import fitted, horner, passes


def _near_zero(x: Node) -> Node:
    """Ei(x) from -1.5 to 4, by its power series."""
    series = horner(x, [1 / ((k + 1) * math.factorial(k + 1)) for k in passes(x, 17, 30)])
    return np.euler_gamma + op(Op.LOG, abs(x)) + x * series


def _scaled_ei(inverse: Any) -> Any:
    """x exp(-x) Ei(x), by its asymptotic series where the factors would overflow."""
    x = np.clip(1 / inverse, -60, 60)
    series = np.polyval([float(math.factorial(k)) for k in range(40, -1, -1)], inverse)
    return np.where(abs(x) < 60, x * np.exp(-x) * special.expi(x), series)


def _below_zero(x: Node) -> Node:
    far = fitted(1 / x, -1 / 1.5, 0, _scaled_ei) * op(Op.EXP, x) / x
    return select(x < -1.5, far, _near_zero(x))


def expi(x: Node) -> Node:
    middle, far = fitted(1 / x, 1 / 32, 1 / 4, _scaled_ei), fitted(1 / x, 0, 1 / 32, _scaled_ei)
    root = op(Op.EXP, 0.5 * x)
    large = select(x < 32, middle, far) * root / x * root
    return select(x > 4, select(x < math.inf, large, x), _below_zero(x))


def exp1(x: Node) -> Node:
    return select(x < 0, math.nan, -_below_zero(-x))


def _mean(complement: Node) -> tuple[Node, Node]:
    """K(1 - complement) by the arithmetic-geometric mean, and E / K."""
    a, b = ir.const(1, complement.type), op(Op.SQRT, complement)
    ratio = 0.5 + 0.5 * complement
    for n in passes(a, 8, 12):
        gap = 0.5 * (a - b)
        a, b = 0.5 * (a + b), op(Op.SQRT, a * b)
        ratio = ratio - 2**n * gap * gap
    return math.pi / (a + b), ratio


def ellipkm1(p: Node) -> Node:
    return select(ir.equal(p, 0), math.inf, _mean(p)[0])


def ellipk(m: Node) -> Node:
    return ellipkm1(1 - m)


def ellipe(m: Node) -> Node:
    first_kind, ratio = _mean(1 - m)
    return select(ir.equal(m, 1), 1, first_kind * ratio)


def _polished(w: Node, residual: Callable[[Node], Node]) -> Node:
    """The root of `residual(w)` = log(x / w) - w, by the method of Fritsch, Shafer and Crowley."""
    for _ in passes(w, 2, 3):
        z = residual(w)
        step = z / (1 + w)
        q = 2 * (1 + w + z * (2 / 3))
        w = w + w * step * (q - step) / (q - 2 * step)
    return w


def lambertw(x: Node, branch: int) -> Node:
    """The real branch 0 or -1."""
    p = op(Op.SQRT, select(x < -1 / math.e, 0, 2 * math.e * (x + 1 / math.e))) * (
        1 if branch == 0 else -1
    )
    terms = [-1, 1, -1 / 3, 11 / 72, -43 / 540, 769 / 17280, -221 / 8505, 680863 / 43545600]
    at_branch_point = horner(p, terms)
    if branch == 0:
        size = op(Op.LOG1P, x)
        guess = size * (1 - op(Op.LOG1P, size) / (2 + size))
    else:
        size = op(Op.LOG, -x)
        guess = size - op(Op.LOG, -size) * (1 - 1 / size)
    w = _polished(select(x < -0.25, at_branch_point, guess), lambda w: op(Op.LOG, x / w) - w)
    w = select(abs(p) < 0.02, at_branch_point, w)
    if branch == 0:
        return select(abs(x) < 1e-6, x * horner(x, [1, -1, 1.5]), select(x < math.inf, w, x))
    return select(ir.equal(x, 0), -math.inf, w)


def wrightomega(x: Node) -> Node:
    large = _polished(x - op(Op.LOG, x), lambda w: x - op(Op.LOG, w) - w)
    return select(x > 20, select(x < math.inf, large, x), lambertw(op(Op.EXP, x), 0))
