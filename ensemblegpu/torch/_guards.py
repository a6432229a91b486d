"""Refusing what would lose a gradient in silence."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..differentiation.frameworks import TRACKED_IN_THE_MODEL
from ..frontend.frameworks.torch_calls import on_lost_gradient
from ..frontend.values.trace import current

_TO_NUMBERS = frozenset({"item", "tolist", "numpy", "__float__", "__complex__", "__array__"})


def refuse_second_derivatives(name: str) -> None:
    """PyTorch's own `once_differentiable` lets them silently be zero."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            f"ensemblegpu.torch.{name} has first derivatives only: leave out create_graph=True"
        )


@contextmanager
def refusing_lost_gradients(is_recording: bool) -> Iterator[None]:
    """Raise if the user's functions take the numbers out of a tensor that requires a gradient.

    Args:
        is_recording: Whether autograd was enabled for the caller. Inside a node it never is.
    """
    if not is_recording:
        yield
        return
    token = on_lost_gradient.set(_report)
    try:
        with torch.no_grad(), _Watch():
            yield
    except _Lost as lost:
        found = f"a tensor of shape {lost} that requires a gradient"
        raise TypeError(TRACKED_IN_THE_MODEL.format(found, "detach it")) from None
    finally:
        on_lost_gradient.reset(token)


def _report(tensor: torch.Tensor) -> None:
    raise _Lost(str(tuple(tensor.shape)))


class _Lost(BaseException):
    """The front end would take an `Exception` in a branch to mean that members fail there."""


class _Watch(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # Outside a reading, a tensor is only an old value of an input that was given by name.
        if not _is_reading():
            return func(*args, **kwargs)
        is_read = getattr(func, "__name__", None) in _TO_NUMBERS and not kwargs.get("force")
        if is_read and args[0].requires_grad:
            _report(args[0])
        with torch.enable_grad():  # What is computed from such a tensor is one too.
            return func(*args, **kwargs)


def _is_reading() -> bool:
    try:
        current()
    except LookupError:
        return False
    return True
