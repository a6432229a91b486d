"""Summaries: one number for each member, found inside the kernel with no trajectory stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal

from .arguments import checks as check
from .arguments.schedules import Schedule
from .support.dynamo import untraced


def check_observed(name: str, g: Any) -> None:
    is_index = hasattr(g, "__index__") and not isinstance(g, bool) and not getattr(g, "ndim", 0)
    if not (callable(g) or is_index or isinstance(g, str)):
        raise TypeError(
            f"{name} must be a state's index or name, or a function g(t, y, *args), not {g!r}"
        )


@dataclass(frozen=True)
class Summary:
    g: int | str | Callable[..., Any]
    window: tuple[float, float] | None = None

    _kind: ClassVar[Literal["integral", "mean", "max", "min"]]
    _is_time: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_observed("g", self.g)
        if self.window is not None:
            window = check.real_array("window", self.window)
            if window.shape != (2,) or not window[0] <= window[1]:
                raise ValueError(
                    f"window must be two times (a, b) with a <= b, not {self.window!r}"
                )
            object.__setattr__(self, "window", tuple(window.tolist()))


class Max(Summary):
    """The greatest value of `g`, a state or `g(t, y, *args)`, within `window=(a, b)`."""

    _kind = "max"


class Min(Summary):
    """The least value of `g`, a state or `g(t, y, *args)`, within `window=(a, b)`."""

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


@dataclass(frozen=True, eq=False)
class Sum:
    """The sum of `g` over some times, such as a log-likelihood. It is NaN unless all are reached.

    Args:
        g: A state's index or name, or `g(t, y, *args)`.
        times: A sequence; one for each row of the sweep; or a function `times(*args)`.
        values: A number or a vector for each time, which `g` is given last. They are by row if the
            times are, or a function `values(*args)`.
    """

    g: int | str | Callable[..., Any]
    times: Any
    _: KW_ONLY
    values: Any = None
    _schedule: Schedule = field(init=False, repr=False)

    @untraced
    def __post_init__(self) -> None:
        check_observed("g", self.g)
        if self.values is not None and not callable(self.g):
            raise TypeError("with values, g must be a function g(t, y, *args, value)")
        object.__setattr__(self, "_schedule", Schedule("times", self.times, self.values))
