"""`scipy.special`, for real arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from .... import ir
from ....ir import Node, Op
from ....ir.core.continuity import Continuity, marked
from ...arrays.making import asarray, elementwise, pack
from ...values.constants import concrete
from ...values.failing import give_up, sealed
from ...values.registry import implements, ufunc
from ...values.scalars import from_parts
from ...values.symbolic import INT, REAL, Scalar, kind_of, real_node
from ...values.trace import refuse
from ..numerics.special import bessel, gammas, hypergeometric, integrals, statistical
from ..numpy.polynomials import clenshaw


def smooth(function: Callable[..., Node]) -> Callable[..., Scalar]:
    """A function of IR values as one of numbers. Its branches only choose among formulas."""

    def run(*numbers: Any) -> Scalar:
        nodes = [real_node(x) for x in numbers]
        with marked(Continuity.SEAMLESS):
            return Scalar(function(*nodes))

    return run


def _with_its_poles(function: Any, elsewhere: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """SciPy 1.15 changed the values at the poles, so they are read from the one installed."""
    negative, below, above = function(np.array([-1.0, -0.0, 0.0])).tolist()

    def at(x: Node) -> Node:
        at_zero = ir.select(ir.op(Op.COPYSIGN, 1, x) < 0, ir.const(below, x.type), above)
        return ir.select(gammas.is_pole(x), ir.select(x < 0, negative, at_zero), elsewhere(x))

    return at


_BY_NAME = {
    gammas: "rgamma gammaln digamma beta betaln binom gammainc gammaincc betainc",
    integrals: "expi exp1 ellipk ellipkm1 ellipe wrightomega",
    statistical: "expit logit log_expit exprel xlogy xlog1py entr rel_entr kl_div boxcox cosm1 "
    "exp10 erfcx erfinv erfcinv erfi dawsn ndtr log_ndtr ndtri",
}
for _module, _names in _BY_NAME.items():
    for _name in _names.split():
        ufunc(getattr(special, _name))(smooth(getattr(_module, _name)))
for _op in (Op.ERF, Op.ERFC, Op.EXPM1, Op.LOG1P, Op.EXP2, Op.CBRT):
    ufunc(getattr(special, str(_op)))(smooth(partial(ir.op, _op)))
ufunc(special.gamma)(smooth(_with_its_poles(special.gamma, gammas.gamma)))
_gammasgn = _with_its_poles(special.gammasgn, gammas.gammasgn)
ufunc(special.gammasgn)(lambda x: Scalar(_gammasgn(real_node(x))))
ufunc(special.loggamma)(smooth(lambda x: ir.select(x < 0, math.nan, gammas.gammaln(x))))
if hasattr(special, "softplus"):
    implements(special.softplus)(lambda x: -special.log_expit(-pack(x)))


def _where_accurate(function: Callable[..., tuple[Node, Node]]) -> Callable[..., Scalar]:
    def value(*nodes: Node) -> Node:
        found, is_accurate = function(*nodes)
        give_up(sealed(~is_accurate))
        return found

    return smooth(value)


ufunc(special.hyp1f1)(_where_accurate(hypergeometric.hyp1f1))
ufunc(special.hyp2f1)(_where_accurate(hypergeometric.hyp2f1))


def _with_order(function: Callable[[float, Node], Node], whole: bool) -> Callable[..., Scalar]:
    def run(order: Any, x: Any) -> Any:
        order = float(concrete(order, "the order of a Bessel function"))
        if abs(order) > bessel.HIGHEST_ORDER or (order % 1 and (whole or order < 0)):
            kinds = "whole orders" if whole else "whole or positive orders"
            refuse(
                f"this Bessel function is compiled for {kinds} up to {bessel.HIGHEST_ORDER}, "
                f"not {order:g}",
                'Tabulate it in a `Table` with method="cubic"',
            )
        value = smooth(partial(function, abs(order)))(x)
        alternates = function in (bessel.jv, bessel.yn)
        return -value if alternates and order < 0 and order % 2 else value

    return run


ufunc(special.jv)(_with_order(bessel.jv, whole=False))
ufunc(special.iv)(_with_order(bessel.iv, whole=False))
ufunc(special.ive)(_with_order(bessel.ive, whole=False))
ufunc(special.yn, special.yv)(_with_order(bessel.yn, whole=True))
ufunc(special.kn, special.kv)(_with_order(bessel.kn, whole=True))
ufunc(special.kve)(_with_order(bessel.kve, whole=True))
for _pattern, _function in {
    "j{}": bessel.jv,
    "y{}": bessel.yn,
    "i{}": bessel.iv,
    "k{}": bessel.kn,
    "i{}e": bessel.ive,
    "k{}e": bessel.kve,
}.items():
    for _order in (0, 1):
        ufunc(getattr(special, _pattern.format(_order)))(smooth(partial(_function, _order)))


def _orthogonal(family: str) -> Callable[[Any, Any], Any]:
    def run(n: Any, x: Any) -> Any:
        n = concrete(n, "the degree of a polynomial")
        if n < 0 or n % 1:
            refuse(f"the degree of this polynomial is {n}", "Use a whole degree from 0 up")
        return clenshaw(family, [0.0] * int(n) + [1.0], x)

    return run


ufunc(special.eval_chebyt)(_orthogonal("chebyshev"))
ufunc(special.eval_chebyu)(_orthogonal("second chebyshev"))
ufunc(special.eval_legendre)(_orthogonal("legendre"))
ufunc(special.eval_laguerre)(_orthogonal("laguerre"))
ufunc(special.eval_hermite)(_orthogonal("hermite"))
ufunc(special.eval_hermitenorm)(_orthogonal("hermite_e"))


def _counting(function: Callable[..., Node], exact: bool, *numbers: Any) -> Any:
    """A count, which is whole when its arguments are integers."""

    def one(*numbers: Any) -> Scalar:
        value = smooth(function)(*numbers)
        if any(kind_of(x) > INT for x in numbers):
            return value
        return Scalar(ir.op(Op.RINT, value.node), INT if exact else REAL)

    return elementwise(one, *numbers)


@implements(special.comb)
def _comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    return _counting(gammas.comb, exact, pack(N) + k - 1 if repetition else N, k)


@implements(special.perm)
def _perm(N: Any, k: Any, exact: bool = False) -> Any:
    return _counting(lambda n, k: gammas.comb(n, k) * gammas.factorial(k), exact, N, k)


@implements(special.factorial)
def _factorial(n: Any, exact: bool = False) -> Any:
    return _counting(gammas.factorial, exact, n)


@implements(special.lambertw)
def _lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    branch = concrete(k, "the branch of Lambert's W")
    if branch not in (0, -1):
        refuse(f"branch {branch} of Lambert's W is not real", "Use branch 0 or -1")

    def one(number: Any) -> Scalar:
        x = real_node(number)
        give_up((x < -1 / math.e) | (x > 0 if branch else ir.FALSE))
        value = smooth(lambda x: integrals.lambertw(x, branch))(number)
        return from_parts((value.node, real_node(0.0)))

    return elementwise(one, z)


def _shifted(x: Any, axis: Any) -> tuple[Any, Any]:
    """x less its greatest value, so that its exponential cannot overflow, and that value."""
    x = asarray(x) * 1.0
    with marked(Continuity.SEAMLESS):
        top = np.max(x, axis=axis, keepdims=True)
        top = np.where(np.isfinite(top), top, 0.0)
    return x - top, top


@implements(special.softmax)
def _softmax(x: Any, axis: Any = None) -> Any:
    weights = np.exp(_shifted(x, axis)[0])
    return weights / np.sum(weights, axis=axis, keepdims=True)


@implements(special.log_softmax)
def _log_softmax(x: Any, axis: Any = None) -> Any:
    return asarray(x) - _logsumexp(x, axis, keepdims=True)


@implements(special.logsumexp)
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    shifted, top = _shifted(a, axis)
    weights = np.exp(shifted) if b is None else np.exp(shifted) * asarray(b)
    total = np.log(np.sum(weights, axis=axis, keepdims=True)) + top
    return total if keepdims else np.sum(total, axis=axis)
