"""Polynomials, and Chebyshev series that are fitted when a model first needs them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..... import ir
from .....ir import Node

# Chebyshev points. A series must have ended before the last quarter, which measures the noise.
_SAMPLES = 128


def horner(x: Node, coefficients: Sequence[float]) -> Node:
    """The polynomial with these coefficients, lowest power first."""
    total = ir.const(coefficients[-1], x.type)
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def fitted(x: Node, low: float, high: float, smooth: Callable[..., Any], *constants: Any) -> Node:
    """`smooth(x, *constants)` within the bounds, to the precision of x's type.

    `smooth` takes NumPy arrays and is never asked for a bound itself. The error is relative to its
    largest value, so singularities, growth and decay must be divided out first.
    """
    first, *rest = _chebyshev(smooth, constants, low, high, x.type)
    u = x * (2 / (high - low)) - (high + low) / (high - low)
    current, previous = ir.const(rest.pop(), x.type), ir.const(0, x.type)
    for coefficient in reversed(rest):
        current, previous = (u + u) * current + (coefficient - previous), current
    return u * current + (first - previous)


@cache
def _chebyshev(
    smooth: Callable[..., Any], constants: tuple[Any, ...], low: float, high: float, type: ir.Type
) -> list[float]:
    # Angles are reduced as whole numbers, so that high terms carry no rounding of their own.
    multiples = np.outer(np.arange(_SAMPLES), 2 * np.arange(_SAMPLES) + 1) % (4 * _SAMPLES)
    cosines = np.cos(multiples * (np.pi / (2 * _SAMPLES)))
    values = smooth(low + (high - low) * (cosines[1] + 1) / 2, *constants)
    mean = values.mean()
    terms = cosines @ (values - mean) * (2 / _SAMPLES)
    terms[0] = mean + terms[0] / 2
    noise = 2 * np.abs(terms[-_SAMPLES // 4 :]).max()
    negligible = max(noise, float(np.finfo(type.dtype).eps) / 4 * np.abs(values).max())
    last = np.flatnonzero(np.abs(terms) > negligible).max(initial=1)
    return [float(term) for term in terms[: last + 1]]


def passes(x: Node, single: int, double: int) -> range:
    """As many passes of an iteration as x's precision needs."""
    return range(double if x.type is ir.F64 else single)
