"""The quadratures of `scipy.integrate`."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy import integrate

from ....ir.core.continuity import Continuity, marked
from ...arrays.making import asarray
from ...evaluator.calls import call
from ...values.constants import concrete
from ...values.registry import implements
from ...values.symbolic import LOST, real_node
from ...values.trace import refuse
from ..numerics.callbacks import Callback, extra_arguments, method_of, numbers_in, shaped
from ..numerics.quadrature import integral
from ..numpy.differences import trapezoid
from ..python.builtins import helper
from .probing import affine, along_first, column, floats

implements(integrate.trapezoid)(trapezoid)


@implements(integrate.fixed_quad, always=True)
def _fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: Any = 5) -> tuple[Any, None]:
    points, weights = np.polynomial.legendre.leggauss(concrete(n, "the order of a quadrature"))
    values = call(func, (b - a) * asarray((points + 1) / 2) + a, *args)
    return (b - a) / 2 * np.sum(weights * asarray(values), axis=-1), None


def _integral(func: Any, a: Any, b: Any, args: Any, points: Any = None) -> tuple[Any, Any]:
    integrand = Callback(func, (), extra_arguments(args), beside=(a, b, points))
    inner = []
    if points is not None and asarray(points).size:
        with marked(Continuity.SEAMLESS):
            bounds = call(np.minimum, a, b), call(np.maximum, a, b)
            inner = numbers_in(call(np.sort, call(np.clip, points, *bounds)))
    edges = [real_node(a), *inner, real_node(b)]
    parts = [integral(integrand, *pair) for pair in itertools.pairwise(edges)]
    values = [shaped(nodes, integrand.shape) for nodes, _ in parts]
    errors = [shaped([error], ()) for _, error in parts]
    return sum(values[1:], values[0]), sum(errors[1:], errors[0])


@method_of(integrate.quad)
def _quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = False,
    epsabs: Any = None,
    epsrel: Any = None,
    limit: Any = None,
    points: Any = None,
    weight: Any = None,
    *,
    complex_func: Any = False,
    **for_weights: Any,
) -> tuple[Any, ...]:
    if weight is not None:
        refuse("the `weight` of `quad` cannot be compiled", "Make it a factor of the integrand")
    if concrete(complex_func, "`complex_func`"):
        parts = helper(lambda *args: (np.real(value := call(func, *args)), np.imag(value)))
        (real, imag), error = _integral(parts, a, b, args, points)
        value = call(complex, real, imag)
    else:
        value, error = _integral(func, a, b, args, points)
        value = call(float, value)
    return (value, error, LOST) if concrete(full_output, "`full_output`") else (value, error)


@method_of(integrate.quad_vec)
def _quad_vec(
    f: Any, a: Any, b: Any, *, points: Any = None, args: Any = (), **tuning: Any
) -> tuple[Any, ...]:
    found = _integral(f, a, b, args, points)
    return (*found, LOST) if tuning.get("full_output") else found


@method_of(integrate.dblquad)
def _dblquad(
    func: Any, a: Any, b: Any, gfun: Any, hfun: Any, args: Any = (), *tuning: Any, **named: Any
) -> tuple[Any, ...]:
    def inner(x: Any) -> Any:
        limits = (call(each, x) if callable(each) else each for each in (gfun, hfun))
        return call(integrate.quad, func, *limits, (x, *args))[0]

    return _quad(helper(inner), a, b)


def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: Any = -1) -> Any:
    """The weights of each pair of intervals, and of an odd one at the end, are SciPy's."""
    y = np.moveaxis(floats(y), concrete(axis, "an axis"), -1)
    n = y.shape[-1]
    points = np.arange(n) * 1.0 if x is None else np.asarray(concrete(x, "the points"))
    if points.shape != (n,) or n < 4:
        raise NotImplementedError("these points")

    def of_runs(runs: np.ndarray) -> np.ndarray:
        units = np.broadcast_to(np.eye(runs.shape[1]), runs.shape + runs.shape[1:])
        return integrate.simpson(units, x=np.broadcast_to(points[runs][:, None], units.shape))

    triples, weights = np.arange(0, n - 2, 2)[:, None] + np.arange(3), np.zeros(n)
    if n % 2 == 0:
        triples, weights[-4:] = triples[:-1], of_runs(np.arange(n - 4, n)[None])[0]
    np.add.at(weights, triples, of_runs(triples))
    return y @ weights * dx if x is None else y @ weights


def _cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None
) -> Any:
    if concrete(initial, "`initial`") or (x is not None and np.ndim(x) != 1):
        raise NotImplementedError("these arguments")

    def totals(y: Any) -> Any:
        widths = dx if x is None else column(np.diff(x), y)
        found = np.cumsum(widths * (y[1:] + y[:-1]) / 2.0, 0)
        return found if initial is None else np.insert(found, 0, 0.0, 0)

    return along_first(totals, y, axis)


for _function, _rule in (
    (integrate.simpson, _simpson),
    (integrate.cumulative_trapezoid, _cumulative_trapezoid),
    (integrate.cumulative_simpson, None),
    (integrate.romb, None),
):
    implements(_function)(affine(_function, _rule))
