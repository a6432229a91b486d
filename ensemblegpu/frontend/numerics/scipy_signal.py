"""The periodic waveforms of `scipy.signal`, written so that their switches are seen."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.signal

from ..arrays import pack
from ..registry import implements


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
