"""Warnings that point at the caller's line, however deep in the library they arise."""

from __future__ import annotations

import os
import sys
import warnings
from types import FrameType

from ..errors import SolverWarning

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Their differentiation calls back into the library.
_FRAMEWORKS = ("torch.", "jax.")


def warn(message: str, category: type[Warning] = SolverWarning) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and (
        frame.f_code.co_filename.startswith(_PACKAGE)
        or frame.f_globals.get("__name__", "").startswith(_FRAMEWORKS)
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
