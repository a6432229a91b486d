"""Keeping the library out of `torch.compile`, without importing PyTorch."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def _has_tracer() -> bool:
    return "torch._dynamo" in sys.modules


# The mark of `torch.compiler.assume_constant_result`. Without it the tracer would go through all
# of `sys.modules`, and fail if anything were imported meanwhile.
vars(_has_tracer)["_dynamo_marked_constant"] = True


def untraced(function: Callable[P, R]) -> Callable[P, R]:
    """As `torch.compiler.disable`, which takes seconds to import its tracer.

    Asking `is_compiling` would not do: the tracer also follows calls from code that it gave up on.
    """
    disabled: Callable[P, R] | None = None

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal disabled
        if not _has_tracer():
            return function(*args, **kwargs)
        if disabled is None:
            import torch

            disabled = torch.compiler.disable(function)
        return disabled(*args, **kwargs)

    return call
