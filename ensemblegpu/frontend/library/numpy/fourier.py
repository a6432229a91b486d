"""`np.fft`, as an unrolled mixed-radix transform."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ...arrays.making import asarray, from_elements
from ...values.constants import concrete
from ...values.registry import implements
from ...values.scalars import add, from_parts, multiply
from ...values.symbolic import COMPLEX, REAL, Array, Kind, Scalar, complex_nodes
from ...values.trace import current


def _turned(x: Any, turns: int, n: int) -> Any:
    """x times exp(2πi turns / n). Quarter turns cost nothing."""
    quarters, rest = divmod(4 * (turns % n), n)
    if rest:
        return multiply(x, cmath.exp(2j * math.pi * math.remainder(turns, n) / n))
    re, im = complex_nodes(x)
    return [x, from_parts((-im, re)), from_parts((-re, -im)), from_parts((im, -re))][quarters]


def _transform(xs: list[Any], sign: int) -> list[Any]:
    n = len(xs)
    if n == 1:
        return xs
    radix = next(p for p in range(2, n + 1) if n % p == 0)
    current().spend(1, 8 * n * radix)
    m = n // radix
    parts = [
        [_turned(x, sign * r * k, n) for k, x in enumerate(_transform(xs[r::radix], sign))]
        for r in range(radix)
    ]
    return [
        reduce(
            add, (_turned(part[k % m], sign * r * (k // m), radix) for r, part in enumerate(parts))
        )
        for k in range(n)
    ]


def _padded(xs: list[Any], n: int) -> list[Any]:
    return xs[:n] + [0.0] * (n - len(xs))


def _from_half(xs: list[Any], n: int) -> list[Any]:
    half = [complex_nodes(x) for x in _padded(xs, n // 2 + 1)]
    mirrored = [(re, -im) for re, im in half[(n - 1) // 2 : 0 : -1]]
    return [Scalar(complex_nodes(x)[0]) for x in _transform([*map(from_parts, half + mirrored)], 1)]


def _along_axis(
    transform: Callable[[list[Any], int], list[Any]], *, inverse: bool, kind: Kind = COMPLEX
) -> Callable[..., Any]:
    def run(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
        n, axis = concrete((n, axis), "the length and axis of a transform")
        rows = np.moveaxis(asarray(a).items, axis, -1)
        if n is None:
            n = rows.shape[-1] if kind is COMPLEX else 2 * rows.shape[-1] - 2
        powers = {None: inverse, "backward": inverse, "forward": not inverse, "ortho": 0.5}
        if n < 1 or norm not in powers:
            raise ValueError(f"there is no transform of length {n} with norm={norm!r}")
        scale = 1 / n ** powers[norm]
        results = [transform(list(rows[at]), n) for at in np.ndindex(rows.shape[:-1])]
        scaled = (multiply(x, scale) for row in results for x in row)
        result = from_elements(scaled, (*rows.shape[:-1], len(results[0])), kind)
        return Array(np.moveaxis(result.items, -1, axis).copy(), kind)

    return run


def _over_axes(run: Callable[..., Any], default: Any) -> Callable[..., Any]:
    def repeated(a: Any, s: Any = None, axes: Any = default, norm: Any = None) -> Any:
        if axes is None:
            axes = range(-(asarray(a).ndim if s is None else len(s)), 0)
        for n, axis in zip(s or [None] * len(axes), axes, strict=True):
            a = run(a, n, axis, norm)
        return a

    return repeated


def _shift(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes=None: Array(function(asarray(x).items, axes), asarray(x).kind)


_fft = _along_axis(lambda xs, n: _transform(_padded(xs, n), -1), inverse=False)
_ifft = _along_axis(lambda xs, n: _transform(_padded(xs, n), 1), inverse=True)

TRANSFORMS = {
    "fft": _fft,
    "ifft": _ifft,
    "rfft": _along_axis(lambda xs, n: _transform(_padded(xs, n), -1)[: n // 2 + 1], inverse=False),
    "irfft": _along_axis(_from_half, inverse=True, kind=REAL),
    "fft2": _over_axes(_fft, (-2, -1)),
    "ifft2": _over_axes(_ifft, (-2, -1)),
    "fftn": _over_axes(_fft, None),
    "ifftn": _over_axes(_ifft, None),
    "fftshift": _shift(np.fft.fftshift),
    "ifftshift": _shift(np.fft.ifftshift),
}
for _name, _run in TRANSFORMS.items():
    implements(getattr(np.fft, _name))(_run)
