"""Bessel functions of a real argument and a constant order."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ..... import ir
from .....ir import Node, Op, op, select
from .series import fitted

# Beyond this order the scaled functions span too many decades for one series to hold.
HIGHEST_ORDER = 10


def _over_power(square: Any, function: Callable[..., Any], order: float) -> Any:
    x = np.sqrt(square)
    return function(order, x) / x**order


def _far_hankel(inverse: Any, order: float, part: Callable[..., Any]) -> Any:
    return part(special.hankel1e(order, 1 / inverse)) / np.sqrt(inverse)


def _far_scaled(inverse: Any, function: Callable[..., Any], order: float) -> Any:
    return function(order, 1 / inverse) / np.sqrt(inverse)


def _near_ive(x: Any, order: float) -> Any:
    return np.log(special.hyp0f1(order + 1, x * x / 4) * np.exp(-x))


def _power(x: Node, order: float) -> Node:
    if order not in (0, 1):
        return op(Op.POW, x, order)
    return x if order else ir.const(1, x.type)


def _hankel(order: float, x: Node, start: float) -> tuple[Node, Node]:
    """J and Y from `start` on, where they are a slowly changing amplitude and phase."""
    p, q = (fitted(1 / x, 0, 1 / start, _far_hankel, order, part) for part in (np.real, np.imag))
    cosine, sine, size = op(Op.COS, x), op(Op.SIN, x), 1 / op(Op.SQRT, x)
    return (p * cosine - q * sine) * size, (p * sine + q * cosine) * size


def _for_negative(order: float, x: Node, value: Node) -> Node:
    """The value at x, given that at |x|."""
    if order % 2 == 0:
        return value
    return select(x < 0, -value if order % 2 == 1 else math.nan, value)


def _magnitude(x: Node) -> Node:
    return select(x < 0, -x, x)  # Unlike `abs`, it has a slope at zero.


def jv(order: float, x: Node) -> Node:
    size, split = _magnitude(x), max(5.0, order)
    near = _power(size, order) * fitted(x * x, 0, split**2, _over_power, special.jv, order)
    return _for_negative(order, x, select(size < split, near, _hankel(order, size, split)[0]))


def ive(order: float, x: Node) -> Node:
    size, split = _magnitude(x), 8.0 + 3 * order
    if order <= 1:
        near = fitted(size, 0, split, _over_power_scaled, order)
    else:
        near = (
            op(Op.EXP, fitted(size, 0, split, _near_ive, order)) / 2**order / math.gamma(order + 1)
        )
    far = fitted(1 / size, 0, 1 / split, _far_scaled, special.ive, order) / op(Op.SQRT, size)
    return _for_negative(order, x, select(size < split, near * _power(size, order), far))


def _over_power_scaled(x: Any, order: float) -> Any:
    return special.ive(order, x) / x**order


def iv(order: float, x: Node) -> Node:
    root = op(Op.EXP, 0.5 * _magnitude(x))
    return root * ive(order, x) * root


def _regular_part(square: Any, order: int, modified: bool) -> Any:
    x = np.sqrt(square)
    if modified:
        return (special.kv(order, x) + (-1) ** order * np.log(x) * special.iv(order, x)) * x**order
    return (special.yv(order, x) - 2 / np.pi * np.log(x) * special.jv(order, x)) * x**order


def _near_singular(order: int, x: Node, split: float, modified: bool) -> Node:
    """K or Y of order 0 or 1 below `split`: a logarithm times I or J, and a regular part."""
    first, weight = (special.iv, -((-1) ** order)) if modified else (special.jv, 2 / math.pi)
    logarithmic = fitted(x * x, 0, split**2, _over_power, first, order) * _power(x, order)
    regular = fitted(x * x, 0, split**2, _regular_part, order, modified) / _power(x, order)
    value = weight * op(Op.LOG, x) * logarithmic + regular
    return select(ir.equal(x, 0), math.inf if modified else -math.inf, value)


def _upward(order: float, x: Node, lowest: Callable[[int], Node], sign: int) -> Node:
    """The recurrence in the order, which is stable for the solutions that grow."""
    if order <= 1:
        return lowest(int(order))
    previous, current = lowest(0), lowest(1)
    for n in range(1, int(order)):
        previous, current = current, 2 * n / x * current + sign * previous
    return select(ir.equal(x, 0), sign * math.inf, current)


def yn(order: float, x: Node) -> Node:
    def lowest(n: int) -> Node:
        return select(x < 5, _near_singular(n, x, 5.0, False), _hankel(n, x, 5.0)[1])

    return _upward(order, x, lowest, -1)


def kve(order: float, x: Node) -> Node:
    def lowest(n: int) -> Node:
        far = fitted(1 / x, 0, 1 / 1.5, _far_scaled, special.kve, n) / op(Op.SQRT, x)
        return select(x < 1.5, _near_singular(n, x, 1.5, True) * op(Op.EXP, x), far)

    return _upward(order, x, lowest, 1)


def kn(order: float, x: Node) -> Node:
    return kve(order, x) * op(Op.EXP, -x)
