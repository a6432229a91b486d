"""`np.polynomial`: the value of each kind of series, as a function and as a class."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import polynomial

from ...arrays.making import asarray, pack
from ...values.registry import implements, method
from .polynomials import clenshaw, polyval


def _register(family: str, function: Any, series: type) -> None:
    @implements(function)
    def value(x: Any, c: Any, tensor: bool = True) -> Any:
        x, c = pack(x), np.atleast_1d(asarray(c))
        if tensor and c.ndim > 1:
            c = c.reshape(c.shape + (1,) * asarray(x).ndim)
        return polyval(c[::-1], x) if family == "power" else clenshaw(family, list(c), x)

    @method(series, "__call__")
    def call(self: Any, arg: Any) -> Any:
        offset, scale = self.mapparms()
        return value(offset + scale * pack(arg), self.coef)


_register("power", polynomial.polynomial.polyval, polynomial.Polynomial)
_register("chebyshev", polynomial.chebyshev.chebval, polynomial.Chebyshev)
_register("legendre", polynomial.legendre.legval, polynomial.Legendre)
_register("laguerre", polynomial.laguerre.lagval, polynomial.Laguerre)
_register("hermite", polynomial.hermite.hermval, polynomial.Hermite)
_register("hermite_e", polynomial.hermite_e.hermeval, polynomial.HermiteE)
