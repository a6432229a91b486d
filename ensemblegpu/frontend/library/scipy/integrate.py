"""The quadratures of `scipy.integrate`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from ...arrays.making import asarray
from ...evaluator.calls import call
from ...values.constants import concrete
from ...values.registry import implements
from ..numpy.differences import trapezoid
from .probing import affine, along_first, column, floats

implements(integrate.trapezoid)(trapezoid)


@implements(integrate.fixed_quad, always=True)
def _fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: Any = 5) -> tuple[Any, None]:
    points, weights = np.polynomial.legendre.leggauss(concrete(n, "the order of a quadrature"))
    values = call(func, (b - a) * asarray((points + 1) / 2) + a, *args)
    return (b - a) / 2 * np.sum(weights * asarray(values), axis=-1), None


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
