"""The waveforms of `scipy.signal`, written so that their switches are seen."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.signal
import scipy.special

from ...arrays.making import pack
from ...values.constants import concrete
from ...values.registry import implements


def _where_valid(fraction: Any, value: Any) -> Any:
    return np.where((fraction < 0) | (fraction > 1), math.nan, value)


@implements(scipy.signal.square)
def _square(t: Any, duty: Any = 0.5) -> Any:
    duty = pack(duty)
    return _where_valid(duty, np.where(pack(t) % math.tau < duty * math.tau, 1.0, -1.0))


@implements(scipy.signal.sawtooth)
def _sawtooth(t: Any, width: Any = 1) -> Any:
    phase, width = pack(t) % math.tau, pack(width)
    rising = phase / (math.pi * width) - 1
    falling = (math.pi * (width + 1) - phase) / (math.pi * (1 - width))
    return _where_valid(width, np.where(phase < width * math.tau, rising, falling))


@implements(scipy.signal.chirp)
def _chirp(t: Any, f0: Any, t1: Any, f1: Any, method: Any = "linear", phi: Any = 0) -> Any:
    t, method = pack(t), concrete(method, "the method of a chirp")
    if method in ("linear", "lin", "li"):
        cycles = f0 * t + (f1 - f0) / t1 * t * t / 2
    elif method in ("quadratic", "quad", "q"):
        cycles = f0 * t + (f1 - f0) / t1**2 * t**3 / 3
    elif method in ("logarithmic", "log", "lo"):
        growth = np.log(f1 / f0) / t1
        cycles = f0 * t * scipy.special.exprel(growth * t)
    else:
        raise NotImplementedError(f"the method {method!r}")
    return np.cos(math.tau * cycles + np.radians(phi))
