"""`scipy.fft`, whose leading arguments are those of `np.fft`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.fft

from ...values.constants import concrete
from ...values.registry import implements
from ...values.symbolic import COMPLEX, kind_of
from ..numpy.fourier import TRANSFORMS
from .probing import affine, along_first, column

# Up to this length, a product with the matrix is quicker than an FFT of twice the length.
_LONGEST_DENSE = 128


def _summed(x: Any, is_sine: bool, a: float, b: float, period: int) -> Any:
    """For each k, the sum of x[j] cos(2π (k + a) (j + b) / period), or that of sines."""
    steps = np.arange(len(x))

    def phases(turns: np.ndarray) -> np.ndarray:
        return np.exp(-2j * np.pi * (turns % period / period))

    if len(x) <= _LONGEST_DENSE:
        matrix = phases(np.outer(steps + a, steps + b))
        return np.tensordot(-matrix.imag if is_sine else matrix.real, x, 1)
    if kind_of(x) is COMPLEX:
        real, imaginary = (_summed(part, is_sine, a, b, period) for part in (x.real, x.imag))
        return real + 1j * imaginary
    turned = x * column(phases(a * steps), x) if a else x
    sums = np.fft.fft(turned, period, 0)[: len(x)] * column(phases((steps + a) * b), x)
    return -sums.imag if is_sine else sums.real


def _real_transform(x: Any, is_sine: bool, type: int, n: Any, power: float) -> Any:
    """Along the first axis. It is divided by a power of the period: a half makes it orthogonal."""
    n = len(x) if n is None else n
    if type not in (1, 2, 3, 4) or n < 1 + (type == 1 and not is_sine):
        raise ValueError(f"there is no transform of type {type} and length {n}")
    x = np.pad(x[:n], [(0, max(n - len(x), 0))] + [(0, 0)] * (x.ndim - 1))
    a, b = (0.5 if type in (kind, 4) else float(is_sine) for kind in (3, 2))
    half = n + (2 * is_sine - 1) * (type == 1)
    # A point on a line of symmetry is counted once, and the others twice.
    outputs, inputs = ((np.arange(n) + shift) % half == 0 for shift in (a, b))
    end = np.sqrt(0.5) if power == 0.5 else 1.0
    sums = _summed(x * column(np.where(inputs, 1 / end, 2.0), x), is_sine, a, b, 2 * half)
    return sums * column(np.where(outputs, end, 1.0) / (2 * half) ** power, x)


def real_transform(
    is_sine: bool,
    is_inverse: bool,
    x: Any,
    type: Any = 2,
    n: Any = None,
    axis: Any = -1,
    norm: Any = None,
) -> Any:
    type, n = concrete((type, n), "the type and length of a transform")
    powers = {None: is_inverse, "backward": is_inverse, "forward": not is_inverse, "ortho": 0.5}
    if norm not in powers:
        raise ValueError(f"there is no transform with norm={norm!r}")
    type = {2: 3, 3: 2}.get(type, type) if is_inverse else type
    return along_first(_real_transform, x, axis, is_sine, type, n, powers[norm])


def _over_axes(
    run: Any, x: Any, type: Any = 2, s: Any = None, axes: Any = None, norm: Any = None
) -> Any:
    if s is not None:
        raise NotImplementedError("a shape")
    for axis in range(np.ndim(x)) if axes is None else np.atleast_1d(axes).tolist():
        x = run(x, type, None, axis, norm)
    return x


for _name, _run in TRANSFORMS.items():
    implements(getattr(scipy.fft, _name))(_run)
for _name in ("dct", "idct", "dst", "idst"):
    _run = functools.partial(real_transform, _name.endswith("dst"), _name.startswith("i"))
    for _own, _rule in ((_name, _run), (f"{_name}n", functools.partial(_over_axes, _run))):
        _function = getattr(scipy.fft, _own)
        implements(_function, last_resort=True)(affine(_function, _rule))
