"""The convolutions and filters of `scipy.signal`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import signal, sparse
from scipy.fft import next_fast_len

from ...arrays.making import asarray
from ...values.constants import concrete
from ...values.registry import implements
from ...values.symbolic import COMPLEX, INT, REAL, Symbolic
from ..numerics.sparse_solving import forward_substituted
from ..numerics.stencils import convolved
from .probing import affine, along_first, column, floats

# With more weights than this in each operand, `fftconvolve` lives up to its name.
_MOST_SLID = 256
_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _by_fft(in1, in2, mode) if method == "fft" else convolved(in1, in2, mode)


def _by_fft(in1: Any, in2: Any, mode: str = "full") -> Any:
    a, b = floats(in1), floats(in2)
    if a.ndim == b.ndim and 1 in (*a.shape, *b.shape) and mode == "valid":
        raise NotImplementedError("an axis that is broadcast")
    if min(a.size, b.size) <= _MOST_SLID or a.ndim != b.ndim or mode not in ("full", "same"):
        return convolved(a, b, mode)
    full, axes = np.add(a.shape, b.shape) - 1, range(a.ndim)
    sizes = [next_fast_len(n, real=True) for n in full]
    found = np.fft.ifftn(np.fft.fftn(a, sizes, axes) * np.fft.fftn(b, sizes, axes))
    kept = full if mode == "full" else np.array(a.shape)
    key = tuple(map(slice, ((full - kept) // 2).tolist(), ((full - kept) // 2 + kept).tolist()))
    return (found if COMPLEX in (a.kind, b.kind) else found.real)[key].copy()


def _correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolve(in1, np.conj(np.flip(asarray(in2))), mode, method)


def _convolve_2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    if np.ndim(in1) != 2 or boundary not in _BOUNDARIES:
        raise NotImplementedError("these operands or this boundary")
    return convolved(in1, in2, mode, _BOUNDARIES[boundary], fillvalue)


def _correlate_2d(in1: Any, in2: Any, *args: Any, **kwargs: Any) -> Any:
    """Unlike `correlate`, it centres a kernel of even length as the mirrored convolution does."""
    return np.flip(_convolve_2d(np.flip(asarray(in1)), np.conj(in2), *args, **kwargs))


def _of_plain_types(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    for array in (asarray(x) for x in args[:2] if isinstance(x, Symbolic | list)):
        if array.kind < REAL and array.held is not INT:
            raise NotImplementedError(
                "the data are booleans or narrow integers: convert them to floats"
            )
    return run(*args, **kwargs)


def _savgol(x: Any, *args: Any, axis: Any = -1, **options: Any) -> Any:
    args, options = concrete((args, options), "every argument but the data")
    if len(args) > 4 or not args or not args[0] % 2:
        raise NotImplementedError("these arguments")
    width, half, mode = args[0], args[0] // 2, options.pop("mode", "interp")
    fill = options.pop("cval", 0.0)
    # Each row fits the one window, at one of its points.
    fits = signal.savgol_filter(np.eye(width), *args, axis=0, **options)
    padding = {"mirror": "reflect", "nearest": "edge", "wrap": "wrap", "constant": "constant"}

    def smoothed(x: Any) -> Any:
        kernel = column(fits[half, ::-1], x)
        if mode != "interp":
            return convolved(x, kernel, "same", padding[mode], fill)
        first, last = np.tensordot(fits, x[:width], 1), np.tensordot(fits, x[-width:], 1)
        return np.concatenate([first[:half], convolved(x, kernel, "valid"), last[half + 1 :]])

    return along_first(smoothed, x, axis)


def _lfilter(b: Any, a: Any, x: Any, axis: Any = -1) -> Any:
    a = np.atleast_1d(concrete(a, "the denominator of a filter"))

    def filtered(x: Any) -> Any:
        n = len(x)
        lower = sparse.diags(list(a[:n] * 1.0), -np.arange(len(a[:n])), (n, n), "csr")
        return forward_substituted(lower, convolved(x, column(b, x), "full")[:n])

    return along_first(filtered, x, axis)


def _detrend(data: Any, axis: Any = -1, type: str = "linear") -> Any:
    def residual(x: Any) -> Any:
        x, ramp = x - np.mean(x, 0), np.arange(len(x)) - (len(x) - 1) / 2
        if type == "constant" or len(x) == 1:
            return x
        return x - column(ramp / (ramp @ ramp), x) * np.sum(column(ramp, x) * x, 0)

    if type not in ("linear", "constant"):
        raise NotImplementedError(f"the type {type!r}")
    return along_first(residual, data, axis)


def _hilbert(x: Any, *, axis: Any = -1) -> Any:
    def analytic(x: Any) -> Any:
        if x.kind is COMPLEX:
            raise ValueError("x must be real")
        modes = np.arange(len(x))
        factors = np.where(modes, 1 + np.sign(len(x) - 2 * modes), 1)
        return np.fft.ifft(np.fft.fft(x, axis=0) * column(factors, x), axis=0)

    return along_first(analytic, x, axis)


_CONVOLUTIONS: dict[Any, Callable[..., Any]] = {
    signal.convolve: _convolve,
    signal.correlate: _correlate,
    signal.fftconvolve: _by_fft,
    signal.convolve2d: _convolve_2d,
    signal.correlate2d: _correlate_2d,
}
for _function, _rule in _CONVOLUTIONS.items():
    implements(_function)(functools.partial(_of_plain_types, affine(_function, _rule, None)))
implements(signal.savgol_filter)(affine(signal.savgol_filter, _savgol))
implements(signal.lfilter, last_resort=True)(affine(signal.lfilter, _lfilter, 2))
implements(signal.detrend, last_resort=True)(affine(signal.detrend, _detrend))
implements(signal.hilbert, last_resort=True)(affine(signal.hilbert, _hilbert))
