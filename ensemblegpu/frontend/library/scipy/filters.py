"""The convolutions and filters of `scipy.signal`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import signal
from scipy.fft import next_fast_len

from ...arrays.making import asarray
from ...values.registry import implements
from ...values.symbolic import COMPLEX, INT, REAL, Symbolic
from ..numerics.stencils import convolved
from .probing import affine, floats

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
    if len(args) < 2:
        raise TypeError("the operands must be given by position")
    for array in (asarray(x) for x in args[:2] if isinstance(x, Symbolic | list)):
        if array.kind < REAL and array.held is not INT:
            raise NotImplementedError(
                "the data are booleans or narrow integers: convert them to floats"
            )
    return run(*args, **kwargs)


_CONVOLUTIONS: dict[Any, Callable[..., Any]] = {
    signal.convolve: _convolve,
    signal.correlate: _correlate,
    signal.fftconvolve: _by_fft,
    signal.convolve2d: _convolve_2d,
    signal.correlate2d: _correlate_2d,
}
for _function, _rule in _CONVOLUTIONS.items():
    implements(_function)(functools.partial(_of_plain_types, affine(_function, _rule, None)))
implements(signal.savgol_filter)(affine(signal.savgol_filter, None))
implements(signal.lfilter, last_resort=True)(affine(signal.lfilter, None, 2))
implements(signal.detrend, last_resort=True)(affine(signal.detrend, None))
implements(signal.hilbert, last_resort=True)(affine(signal.hilbert, None))
