"""The gamma function and its kin. Nothing here needs SciPy, as `math.gamma` comes here too."""

from __future__ import annotations

import math
from functools import reduce
from operator import mul

from ..... import ir
from .....ir import Node, Op, op, select
from .series import horner, passes

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_HALF_LOG_TAU = math.log(math.tau) / 2


def _shift(x: Node) -> int:
    """From where the asymptotic series reach x's precision."""
    return 9 if x.type is ir.F64 else 3


def _asymptotic(z: Node, coefficients: list[float]) -> Node:
    return horner(1 / (z * z), [coefficients[k] for k in passes(z, 4, 8)])


def _stirling_remainder(z: Node) -> Node:
    return _asymptotic(z, [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]) / z


def _raised(x: Node) -> tuple[Node, Node]:
    """A large z and a product such that gamma(x) = gamma(z) / product, for positive x."""
    small = x < _shift(x)
    product = reduce(mul, (x + k for k in range(_shift(x))))
    return select(small, x + _shift(x), x), select(small, product, 1)


def _positive_gamma(x: Node) -> Node:
    z, product = _raised(x)
    root = op(Op.POW, z, 0.5 * z - 0.25)  # Its square would overflow before the result does.
    value = root * op(Op.EXP, -z) * op(Op.EXP, _stirling_remainder(z)) * root
    # float32 overflows by itself from 36, so that the check of precision sees the loss.
    return select(x >= (172 if x.type is ir.F64 else 80), math.inf, value * math.tau**0.5 / product)


def _sin_pi(x: Node) -> Node:
    whole = op(Op.RINT, x)
    sine = op(Op.SIN, math.pi * (x - whole))
    return select(ir.equal(whole, 2 * op(Op.FLOOR, 0.5 * whole)), sine, -sine)


def is_pole(x: Node) -> Node:
    return (x <= 0) & ir.equal(x, op(Op.FLOOR, x))


def gamma(x: Node) -> Node:
    value = _positive_gamma(abs(x))
    # A factorial is a whole number, and may be compared or rounded down.
    is_factorial = ir.equal(x, op(Op.RINT, x)) & (x > 0) & (x < 19)
    value = value + ir.without_derivative(select(is_factorial, op(Op.RINT, value) - value, 0))
    reflected = select(is_pole(x), math.nan, -math.pi / (x * _sin_pi(x) * value))
    return select(x < 0, reflected, value)


def rgamma(x: Node) -> Node:
    left = x < 0.5
    value = _positive_gamma(select(left, 1 - x, x))
    return select(left, _sin_pi(x) * value / math.pi, 1 / value)


def gammaln(x: Node) -> Node:
    z, product = _raised(abs(x))
    value = (z - 0.5) * (op(Op.LOG, z) - 1) + (_HALF_LOG_TAU - 0.5) + _stirling_remainder(z)
    value = value - op(Op.LOG, select(x < 0, product * math.pi / abs(x * _sin_pi(x)), product))
    return select(is_pole(x), math.inf, select(x < 0, -value, value))


def gammasgn(x: Node) -> Node:
    sign = op(Op.COPYSIGN, 1, select(x < 0, _sin_pi(x), x))
    return select(ir.unequal(x, x) | ((x < 0) & is_pole(x)), math.nan, sign)


def digamma(x: Node) -> Node:
    w = select(x < 0, 1 - x, x)
    z = w + _shift(x)
    tail = _asymptotic(z, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]) / (z * z)
    value = op(Op.LOG, z) - 0.5 / z - tail - sum(1 / (w + k) for k in reversed(range(_shift(x))))
    reflected = value - math.pi / op(Op.TAN, math.pi * (x - op(Op.RINT, x)))
    return select(x < 0, select(is_pole(x), math.nan, reflected), value)


def _log_rising(a: Node, m: Node) -> Node:
    """log |gamma(a + m) / gamma(a)|, without the cancellation of two large logarithms."""
    large = (a >= _shift(a)) & (a + m >= _shift(a))
    remainders = _stirling_remainder(a + m) - _stirling_remainder(a)
    stable = (a - 0.5) * op(Op.LOG1P, m / a) + m * (op(Op.LOG, a + m) - 1) + remainders
    return select(large, stable, gammaln(a + m) - gammaln(a))


def betaln(a: Node, b: Node) -> Node:
    small, large = select(a < b, a, b), select(a < b, b, a)
    return select(is_pole(a) | is_pole(b), math.inf, gammaln(small) - _log_rising(large, small))


def beta(a: Node, b: Node) -> Node:
    sign = select(is_pole(a + b), 1, gammasgn(a + b)) * gammasgn(a) * gammasgn(b)
    return select(is_pole(a) | is_pole(b), 1, sign) * op(Op.EXP, betaln(a, b))


def binom(n: Node, k: Node) -> Node:
    a, b = n - k + 1, k + 1
    value = select(is_pole(a) | is_pole(b), 0, 1 / ((n + 1) * beta(a, b)))
    return select(is_pole(n + 1), math.nan, value)


def comb(n: Node, k: Node) -> Node:
    return select((k <= n) & (n >= 0) & (k >= 0), binom(n, k), 0)


def factorial(n: Node) -> Node:
    return select(n < 0, 0, _positive_gamma(n + 1))


def _trips(size: Node, least: int, factor: float) -> Node:
    """Terms for a series or fraction whose slowest convergence goes with the root of `size`."""
    scale = 1 if size.type is ir.F64 else 0.6
    count = ir.clamp(scale * (least + factor * op(Op.SQRT, size)), 1, 1e6)
    return ir.cast(count, ir.I32)


def _incomplete_gammas(a: Node, x: Node) -> tuple[Node, Node]:
    """P by its series and Q by Legendre's continued fraction, both summed from the far end."""
    count = _trips(a, 64, 8)
    series, fraction = ir.variable(1, x.type), ir.variable(0, x.type)
    with ir.loop(0, count, trips=60) as i:
        k = ir.cast(count - i, x.type)
        series.set(1 + series.get() * x / (a + k))
        fraction.set(k * (a - k) / (x - a + (2 * k + 1) + fraction.get()))
    # For a large shape, a log(x) and log gamma(a) would cancel.
    excess = (x - a) / a
    logarithm = select(excess > -0.5, op(Op.LOG1P, excess), op(Op.LOG, x / a))
    centred = a * (logarithm - excess) - _HALF_LOG_TAU - _stirling_remainder(a)
    front = select(
        a >= _shift(a),
        op(Op.EXP, centred) / op(Op.SQRT, a),
        op(Op.POW, x, a) * op(Op.EXP, -x) / _positive_gamma(a + 1),
    )
    lower = front * series.get()
    upper = select(front > 0, front * a / (x - a + 1 + fraction.get()), 0)
    near = ~(x >= a + 1.5)
    invalid = (a < 0) | (x < 0) | (ir.equal(a, 0) & ir.equal(x, 0))
    p, q = select(near, lower, 1 - upper), select(near, 1 - lower, upper)
    return select(invalid, math.nan, p), select(invalid, math.nan, q)


def gammainc(a: Node, x: Node) -> Node:
    return _incomplete_gammas(a, x)[0]


def gammaincc(a: Node, x: Node) -> Node:
    return _incomplete_gammas(a, x)[1]


def betainc(a: Node, b: Node, x: Node) -> Node:
    """By the continued fraction of DLMF 8.17.22, on the side of the mean where it is quick."""
    flip = x * (a + b + 2) > a + 1
    p, q, z = select(flip, b, a), select(flip, a, b), select(flip, 1 - x, x)
    count = _trips(a + b, 30, 3)
    fraction = ir.variable(1, x.type)
    with ir.loop(0, count, trips=40) as i:
        m = ir.cast(count - i, x.type)
        even = 1 + m * (q - m) * z / ((p + 2 * m - 1) * (p + 2 * m) * fraction.get())
        odd = (p + m - 1) * (p + q + m - 1) * z / ((p + 2 * m - 2) * (p + 2 * m - 1))
        fraction.set(1 - odd / even)
    front = op(Op.EXP, a * op(Op.LOG, x) + b * op(Op.LOG1P, -x) - betaln(a, b))
    value = front / (p * fraction.get())
    return select((a > 0) & (b > 0), select(flip, 1 - value, value), math.nan)
