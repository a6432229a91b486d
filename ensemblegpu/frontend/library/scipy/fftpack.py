"""`scipy.fftpack`, in terms of the newer transforms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import fftpack

from ...values.constants import concrete
from ...values.registry import implements
from ...values.symbolic import COMPLEX
from ..numpy.fourier import TRANSFORMS
from .fft import real_transform
from .probing import affine, floats


def _periodic(function: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """An operator that commutes with shifts multiplies each mode by a number of its own."""
    x, (args, kwargs) = floats(x), concrete((args, kwargs), "every argument but the data")
    if x.ndim != 1:
        raise NotImplementedError("several axes")
    factors = np.fft.fft(function(np.eye(1, x.size)[0], *args, **kwargs))
    found = np.fft.ifft(np.fft.fft(x) * factors)
    return found if x.kind is COMPLEX else np.real(found) * 1.0


def _real(name: str, x: Any, type: Any = 2, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    """The inverses are not scaled."""
    is_inverse = name.startswith("i")
    norm = "forward" if is_inverse and norm is None else norm
    return real_transform(name.endswith("dst"), is_inverse, x, type, n, axis, norm)


_RULES: dict[str, Callable[..., Any] | None] = {
    **{name: TRANSFORMS[name] for name in ("fft", "ifft", "fft2", "ifft2")},
    **dict.fromkeys(("rfft", "irfft")),
    **{name: functools.partial(_real, name) for name in ("dct", "idct", "dst", "idst")},
    **{
        name: functools.partial(_periodic, getattr(fftpack, name))
        for name in ("diff", "hilbert", "ihilbert", "shift")
    },
}
for _name, _rule in _RULES.items():
    _function = getattr(fftpack, _name)
    implements(_function, last_resort=True)(affine(_function, _rule))
