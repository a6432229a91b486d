"""Summaries: one number for each member, found inside the kernel with no trajectory stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from .arguments import checks as check


@dataclass(frozen=True)
class Summary:
    g: int | Callable[..., Any]
    window: tuple[float, float] | None = None

    _kind: ClassVar[Literal["integral", "mean", "max", "min"]]
    _is_time: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not callable(self.g) and (isinstance(self.g, bool) or not hasattr(self.g, "__index__")):
            raise TypeError(
                f"g must be a state's index or a function g(t, y, *args), not {self.g!r}"
            )
        if self.window is not None:
            window = check.real_array("window", self.window)
            if window.shape != (2,) or not window[0] <= window[1]:
                raise ValueError(
                    f"window must be two times (a, b) with a <= b, not {self.window!r}"
                )
            object.__setattr__(self, "window", tuple(window.tolist()))


class Max(Summary):
    """The greatest value of `g`, a state's index or `g(t, y, *args)`, within `window=(a, b)`."""

    _kind = "max"


class Min(Summary):
    """The least value of `g`, a state's index or `g(t, y, *args)`, within `window=(a, b)`."""

    _kind = "min"


class TimeOfMax(Summary):
    """The time at which `Max(g, window)` is first reached."""

    _kind = "max"
    _is_time = True


class TimeOfMin(Summary):
    """The time at which `Min(g, window)` is first reached."""

    _kind = "min"
    _is_time = True


class Integral(Summary):
    """The area under `g` within `window=(a, b)`, taken over rising time in a backward solve too."""

    _kind = "integral"


class Mean(Summary):
    """`Integral(g, window)` over the length of time that it covers."""

    _kind = "mean"
