"""`np.polyval` and `np.poly1d`, and sums of polynomials that obey a three-term recurrence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...arrays.making import asarray, pack
from ...values.constants import concrete
from ...values.registry import implements, method
from ...values.symbolic import Bound

# P[n + 1] = (a x + b) P[n] - c P[n - 1], as (a, b, c) for each n.
Recurrence = Callable[[int], tuple[float, float, float]]
RECURRENCES: dict[str, Recurrence] = {
    "chebyshev": lambda n: (2 if n else 1, 0, 1),
    "second chebyshev": lambda n: (2, 0, 1),
    "legendre": lambda n: ((2 * n + 1) / (n + 1), 0, n / (n + 1)),
    "laguerre": lambda n: (-1 / (n + 1), (2 * n + 1) / (n + 1), n / (n + 1)),
    "hermite": lambda n: (2, 0, 2 * n),
    "hermite_e": lambda n: (1, 0, n),
}


def clenshaw(family: str, coefficients: Sequence[Any], x: Any) -> Any:
    """The sum of each coefficient times the polynomial of its degree."""
    recurrence = RECURRENCES[family]
    current, previous = coefficients[-1] + np.zeros(asarray(x).shape), 0.0
    for n in reversed(range(len(coefficients) - 1)):
        a, b, _ = recurrence(n)
        factor = a * x + b if b else a * x
        total = coefficients[n] + factor * current - recurrence(n + 1)[2] * previous
        current, previous = total, current
    return current


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x, coefficients = pack(x), list(asarray(p))
    if len(coefficients) <= 1:
        coefficients = [0, *(coefficients or [0])]
    return reduce(lambda total, coefficient: total * x + coefficient, coefficients)


@method(np.poly1d, "__call__")
def _call(self: Any, val: Any) -> Any:
    return polyval(self.coeffs, val)


@implements(np.poly1d)
def _with_computed_coefficients(c_or_r: Any) -> Bound:
    return Bound(np.polyval, pack(c_or_r))


@implements(np.polyfit)
def _fit(x: Any, y: Any, deg: Any) -> Any:
    x, deg = concrete((x, deg), "the points and the degree of np.polyfit")
    # Fitting a basis of the polynomials, and not every unit vector, needs no square matrix.
    basis = np.linalg.qr(np.vander(np.asarray(x) * 1.0, int(deg) + 1))[0]
    return np.polyfit(x, basis, deg) @ basis.conj().T @ asarray(y)


@implements(np.polyder)
def _derivative(p: Any, m: int = 1) -> Any:
    p = asarray(p)
    for _ in range(m):
        p = p[:-1] * np.arange(p.size - 1, 0, -1)
    return p
