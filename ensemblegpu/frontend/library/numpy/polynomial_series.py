"""`np.polynomial`: the value of each kind of series, as a function and as a class."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy import polynomial

from ...arrays.making import asarray, pack
from ...values.constants import plain
from ...values.registry import implements, method
from ..numerics.batches import is_whole
from .polynomials import clenshaw, polyval


def _register(family: str, function: Any, basis: Any, series: type) -> None:
    @implements(function)
    def value(x: Any, c: Any, tensor: bool = True) -> Any:
        (is_known, points), x, c = plain(x), pack(x), np.atleast_1d(asarray(c))
        if is_known and c.ndim == 1 and is_whole(c):
            return basis(points, c.size - 1).reshape(*np.shape(points), -1) @ c
        if tensor and c.ndim > 1:
            c = c.reshape(c.shape + (1,) * asarray(x).ndim)
        return polyval(c[::-1], x) if family == "power" else clenshaw(family, list(c), x)

    @method(series, "__call__")
    def call(self: Any, arg: Any) -> Any:
        offset, scale = self.mapparms()
        return value(offset + scale * pack(arg), self.coef)


for _family, _prefix, _series in (
    ("power", "poly", polynomial.Polynomial),
    ("chebyshev", "cheb", polynomial.Chebyshev),
    ("legendre", "leg", polynomial.Legendre),
    ("laguerre", "lag", polynomial.Laguerre),
    ("hermite", "herm", polynomial.Hermite),
    ("hermite_e", "herme", polynomial.HermiteE),
):
    _names = vars(sys.modules[_series.__module__])
    _register(_family, _names[f"{_prefix}val"], _names[f"{_prefix}vander"], _series)
