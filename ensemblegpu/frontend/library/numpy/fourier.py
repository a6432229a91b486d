"""`np.fft`, in mixed radices: unrolled if it is short, and else a pass for each factor."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ...arrays.contraction import contracted
from ...arrays.making import asarray, astype, from_elements
from ...arrays.narrow import in_default_type
from ...evaluator.calls import call
from ...values.constants import concrete
from ...values.conversions import convert
from ...values.numbering import Numbered, from_whole, holding, is_long, numbers_of, whole
from ...values.registry import implements
from ...values.scalars import add, from_parts, multiply
from ...values.sources import constant
from ...values.symbolic import COMPLEX, REAL, Array, Kind, Scalar, complex_nodes
from ...values.trace import current, require_room

# A butterfly's code grows with the square of its radix.
_LARGEST_RADIX = 7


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


def _factors(n: int) -> list[int]:
    """Fours, whose butterflies fit in the registers, and then primes."""
    found = []
    for radix in (4, *range(2, math.isqrt(n) + 1)):
        while n % radix == 0:
            found.append(radix)
            n //= radix
    return found + [n] * (n > 1)


def _pass(rows: Array, radix: int, done: int, sign: int) -> Array:
    """A pass of Stockham's algorithm, which joins `radix` transforms of length `done` into one.

    The transforms run along the first axis of `rows`, which has two.
    """
    n, count = rows.shape
    parts = numbers_of(rows).reshape(radix, n // (radix * done), done, count)
    turns = np.arange(done)[:, None] * (sign / (radix * done))
    xs = [whole(Numbered(part, rows.kind)) for part in parts]
    xs[1:] = [_times(x, constant(_phases(k * turns))) for k, x in enumerate(xs[1:], 1)]
    ys = [convert(y, COMPLEX) for y in _transform(xs, sign)]
    joined = np.stack([from_whole(y, parts.shape[1:]).cells for y in ys], 1)
    return Numbered(joined.reshape(n, count), COMPLEX)


def _prime_pass(rows: Array, radix: int, done: int, sign: int) -> Array:
    """As `_pass`, by a product with the matrix of the transform."""
    require_room(radix * radix)
    (n, count), steps = rows.shape, np.arange(radix)
    parts = Numbered(numbers_of(rows).reshape(radix, -1, done, count), rows.kind)
    turned = (
        parts
        * _phases(np.outer(steps, np.arange(done)) * (sign / (radix * done)))[:, None, :, None]
    )
    matrix = _phases(np.outer(steps, steps) % radix * (sign / radix))
    sizes = dict(zip("qpjkb", (radix, *parts.shape), strict=True))
    product = contracted([(matrix, "qp"), (turned, "pjkb")], "jqkb", sizes)
    return Numbered(product.cells.reshape(n, count), COMPLEX)


def _phases(turns: np.ndarray) -> np.ndarray:
    return np.exp(2j * np.pi * (turns - np.rint(turns)))


def _times(x: Any, factor: Any) -> Any:
    return x if type(factor) is not Scalar and factor == 1 else multiply(x, factor)


def _transformed(rows: Array, sign: int) -> Array:
    """The transform along the first of two axes."""
    (n, count), done = rows.shape, 1
    if not is_long(rows.size):
        columns = [_transform(list(column), sign) for column in rows.items.T]
        found = (x for row in zip(*columns, strict=True) for x in row)
        return from_elements(found, (n, count), COMPLEX)
    for radix in _factors(n):
        rows = (_pass if radix <= _LARGEST_RADIX else _prime_pass)(rows, radix, done, sign)
        done *= radix
    return astype(rows, COMPLEX)


def _padded(rows: Array, n: int) -> Array:
    missing = max(n - rows.shape[0], 0)
    return asarray(call(np.pad, rows, ((0, missing), (0, 0))) if missing else rows[:n])


def _from_half(rows: Array, n: int) -> Any:
    half = _padded(rows, n // 2 + 1)
    mirrored = call(np.conj, half[(n - 1) // 2 : 0 : -1])
    return call(np.real, _transformed(asarray(call(np.concatenate, [half, mirrored])), 1))


def _along_axis(
    transform: Callable[[Array, int], Any], *, inverse: bool, kind: Kind = COMPLEX
) -> Callable[..., Any]:
    def run(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
        n, axis = concrete((n, axis), "the length and axis of a transform")
        array = in_default_type(asarray(a))
        array = astype(array, max(array.kind, REAL))
        cells = np.moveaxis(array.cells, axis, 0)
        if n is None:
            n = len(cells) if kind is COMPLEX else 2 * len(cells) - 2
        powers = {None: inverse, "backward": inverse, "forward": not inverse, "ortho": 0.5}
        if n < 1 or norm not in powers:
            raise ValueError(f"there is no transform of length {n} with norm={norm!r}")
        rows = transform(holding(cells.reshape(len(cells), -1), array.kind), n)
        scaled = asarray(rows * (1 / n ** powers[norm]) if powers[norm] else rows).cells
        return holding(np.moveaxis(scaled.reshape(-1, *cells.shape[1:]), 0, axis).copy(), kind)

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
    return lambda x, axes=None: holding(function(asarray(x).cells, axes), asarray(x).kind)


_fft = _along_axis(lambda rows, n: _transformed(_padded(rows, n), -1), inverse=False)
_ifft = _along_axis(lambda rows, n: _transformed(_padded(rows, n), 1), inverse=True)

TRANSFORMS = {
    "fft": _fft,
    "ifft": _ifft,
    "rfft": _along_axis(
        lambda rows, n: _transformed(_padded(rows, n), -1)[: n // 2 + 1], inverse=False
    ),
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
