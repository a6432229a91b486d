"""The standard library's `cmath`, `bisect` and gamma functions."""

from __future__ import annotations

import bisect
import cmath
import math
from collections.abc import Callable
from typing import Any

from .... import ir
from ....ir import Node, Op
from ....ir.core.continuity import Continuity, marked
from ...values import complex_math
from ...values.registry import implements
from ...values.scalars import from_parts
from ...values.symbolic import INT, REAL, Scalar, boolean, complex_nodes, real_node
from ...values.trace import current
from ..numerics.special import gammas
from ..numpy.searching import bisection


def _real(node: Node) -> Scalar:
    return Scalar(node, REAL, None, numpy=False)


def _gamma(function: Callable[[Node], Node]) -> Callable[[Any], Scalar]:
    def run(number: Any) -> Scalar:
        x = real_node(number)
        with marked(Continuity.SEAMLESS):
            value, at_pole = function(x), ir.equal(ir.minimum(ir.op(Op.FLOOR, x), 0), x)
        current().fail(at_pole, ValueError)
        current().fail(ir.equal(value, math.inf) & ir.unequal(x, math.inf), OverflowError)
        return _real(value)

    return run


implements(math.gamma)(_gamma(gammas.gamma))
implements(math.lgamma)(_gamma(gammas.gammaln))


def _elementary(name: Op) -> Callable[[Any], Scalar]:
    def run(z: Any) -> Scalar:
        x, y = complex_nodes(z)
        if name in (Op.LOG, Op.LOG10):
            current().fail(ir.equal(x, 0) & ir.equal(y, 0), ValueError)
        return from_parts(complex_math.ELEMENTARY[name]((x, y)), numpy=False)

    return run


for _name in complex_math.ELEMENTARY.keys() - {Op.LOG}:
    if hasattr(cmath, str(_name)):
        implements(getattr(cmath, str(_name)))(_elementary(_name))


@implements(cmath.log)
def _log(z: Any, base: Any = None) -> Any:
    if base is None:
        return _elementary(Op.LOG)(z)
    logarithms = (complex_math.log(complex_nodes(x)) for x in (z, base))
    return from_parts(complex_math.divide(*logarithms), numpy=False)


@implements(cmath.phase)
def _phase(z: Any) -> Scalar:
    return _real(complex_math.angle(complex_nodes(z)))


@implements(cmath.polar)
def _polar(z: Any) -> tuple[Scalar, Scalar]:
    return _real(complex_math.absolute(complex_nodes(z))), _phase(z)


@implements(cmath.rect)
def _rect(size: Any, phase: Any) -> Scalar:
    r, phi = real_node(size), real_node(phase)
    return from_parts((r * ir.op(Op.COS, phi), r * ir.op(Op.SIN, phi)), numpy=False)


@implements(cmath.isfinite)
def _is_finite(z: Any) -> Any:
    x, y = complex_nodes(z)
    return boolean(ir.is_finite(x) & ir.is_finite(y))


@implements(cmath.isnan)
def _is_nan(z: Any) -> Any:
    x, y = complex_nodes(z)
    return boolean(ir.unequal(x, x) | ir.unequal(y, y))


@implements(cmath.isinf)
def _is_infinite(z: Any) -> Any:
    x, y = complex_nodes(z)
    return boolean(ir.equal(abs(x), math.inf) | ir.equal(abs(y), math.inf))


@implements(bisect.bisect_left)
def _bisect_left(a: Any, x: Any) -> Scalar:
    return Scalar(bisection(a, x, "left"), INT, None, numpy=False)


@implements(bisect.bisect_right)
def _bisect_right(a: Any, x: Any) -> Scalar:
    return Scalar(bisection(a, x, "right"), INT, None, numpy=False)
