"""`np.fft`. A short transform is unrolled, and a long one is an operation of the IR."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import ir
from ....ir.arrays.fourier import butterfly, phases, prime_factors
from ...arrays.making import asarray, astype, elementwise, from_elements
from ...arrays.narrow import in_default_type
from ...evaluator.calls import call
from ...values.constants import concrete
from ...values.numbering import from_whole, holding, is_long, whole_nodes
from ...values.registry import implements
from ...values.scalars import from_parts
from ...values.symbolic import COMPLEX, REAL, Array, Kind, complex_nodes, real_node
from ...values.trace import current

# A prime factor is a product with a matrix of that order. Past this, a convolution costs less.
_LARGEST_FACTOR = 128


def _transformed(rows: Any, sign: int) -> Array:
    """The unscaled transform along the first of two axes."""
    rows = astype(asarray(rows), COMPLEX)
    (n, count), factors = rows.shape, prime_factors(rows.shape[0])
    if not is_long(rows.size):
        current().spend(1, 8 * rows.size * sum(factors))
        # With the parts of each number exchanged, the transform is its own inverse.
        a, b = (0, 1) if sign < 0 else (1, 0)
        pairs = (map(complex_nodes, each) for each in rows.items.T)
        columns = [butterfly([(x[a], x[b]) for x in each]) for each in pairs]
        found = (from_parts((x[a], x[b])) for row in zip(*columns, strict=True) for x in row)
        return from_elements(found, (n, count), COMPLEX)
    if max(factors, default=1) > _LARGEST_FACTOR:
        return _by_convolution(rows, sign)
    parts = whole_nodes(rows)
    shape = parts[0].shape
    places = [ir.Table.of(2 * np.arange(math.prod(shape)).reshape(shape) + k) for k in range(2)]
    given = ir.scatter_add(zip(parts, places, strict=True), (n, math.prod(shape[1:]), 2))
    result = ir.fourier(given, inverse=sign > 0)
    return from_whole(
        from_parts((ir.gather(result, places[0]), ir.gather(result, places[1]))), (n, count)
    )


def _by_convolution(rows: Array, sign: int) -> Array:
    """Bluestein's transform, which needs only those whose length is a power of two."""
    n = rows.shape[0]
    k, length = np.arange(n), 1 << (2 * n - 2).bit_length()
    chirp = phases(sign * (k * k % (2 * n)) / (2 * n))[:, None]
    weights = np.zeros((length, 1), complex)
    weights[k] = weights[-k] = chirp.conj() / length
    spectrum = _transformed(_padded(rows * chirp, length), -1) * np.fft.fft(weights, axis=0)
    return _transformed(spectrum, 1)[:n] * chirp


def _to_half(rows: Array, n: int) -> Any:
    """A long transform of real numbers is one of half the length, with each pair as one number."""
    if n % 2 or not is_long(n):
        return _transformed(rows, -1)[: n // 2 + 1]
    k = np.arange(n // 2 + 1)
    pairs = _transformed(_complex(rows[::2], rows[1::2]), -1)
    turned = 1j * phases(-k / n)[:, None]
    return (1 - turned) / 2 * pairs[k % (n // 2)] + (1 + turned) / 2 * call(
        np.conj, pairs[-k % (n // 2)]
    )


def _complex(real: Any, imaginary: Any) -> Any:
    return elementwise(lambda *parts: from_parts(tuple(map(real_node, parts))), real, imaginary)  # type: ignore[arg-type]


def _padded(rows: Array, n: int) -> Array:
    missing = max(n - rows.shape[0], 0)
    return asarray(call(np.pad, rows, ((0, missing), (0, 0))) if missing else rows[:n])


def _from_half(rows: Array, n: int) -> Any:
    half, m = _padded(rows, n // 2 + 1), n // 2
    if n % 2 or not is_long(n):
        mirrored = call(np.conj, half[(n - 1) // 2 : 0 : -1])
        return call(np.real, _transformed(call(np.concatenate, [half, mirrored]), 1))
    inner = np.arange(m + 1)[:, None] % m > 0
    half = _complex(call(np.real, half), call(np.where, inner, call(np.imag, half), 0.0))
    turned = 1j * phases(np.arange(m) / n)[:, None]
    pairs = _transformed((1 + turned) * half[:m] + (1 - turned) * call(np.conj, half[:0:-1]), 1)
    return call(np.stack, [call(np.real, pairs), call(np.imag, pairs)], 1).reshape(n, -1)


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


def _over_axes(
    run: Callable[..., Any], default: Any, last: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """`last` is the real transform along the last of the axes, if there is one."""

    def repeated(a: Any, s: Any = None, axes: Any = default, norm: Any = None) -> Any:
        if axes is None:
            axes = range(-(asarray(a).ndim if s is None else len(s)), 0)
        runs = [run] * (len(axes) - 1) + [last or run]
        steps = list(zip(runs, [None] * len(axes) if s is None else s, axes, strict=True))
        for step, n, axis in steps[::-1] if last is _rfft else steps:
            a = step(a, n, axis, norm)
        return a

    return repeated


def _shift(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes=None: holding(function(asarray(x).cells, axes), asarray(x).kind)


_fft = _along_axis(lambda rows, n: _transformed(_padded(rows, n), -1), inverse=False)
_ifft = _along_axis(lambda rows, n: _transformed(_padded(rows, n), 1), inverse=True)
_rfft = _along_axis(lambda rows, n: _to_half(_padded(rows, n), n), inverse=False)
_irfft = _along_axis(_from_half, inverse=True, kind=REAL)

TRANSFORMS = {
    "fft": _fft,
    "ifft": _ifft,
    "rfft": _rfft,
    "irfft": _irfft,
    "fft2": _over_axes(_fft, (-2, -1)),
    "ifft2": _over_axes(_ifft, (-2, -1)),
    "fftn": _over_axes(_fft, None),
    "ifftn": _over_axes(_ifft, None),
    "rfft2": _over_axes(_fft, (-2, -1), _rfft),
    "irfft2": _over_axes(_ifft, (-2, -1), _irfft),
    "rfftn": _over_axes(_fft, None, _rfft),
    "irfftn": _over_axes(_ifft, None, _irfft),
    "fftshift": _shift(np.fft.fftshift),
    "ifftshift": _shift(np.fft.ifftshift),
}
for _name, _run in TRANSFORMS.items():
    implements(getattr(np.fft, _name))(_run)
