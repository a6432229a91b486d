"""A fused function as a node of PyTorch's autograd graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch

from ..fusion import Fused
from ._tensors import (
    as_inputs,
    device_of,
    on_current_stream,
    refuse_second_derivatives,
    to_array,
    to_tensor,
)


def elementwise(f: Callable[..., Any], backend: str = "auto") -> Fused:
    """As `ensemblegpu.elementwise`, for tensors that may require gradients."""
    return _TorchFused(f, backend)


class _TorchFused(Fused):
    def __call__(self, *tensors: Any) -> Any:
        inputs, wrt = as_inputs(tensors)
        return _Apply.apply(self, wrt, *inputs)

    def vjp(self, *tensors: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
        return self._with_pullback(tensors, range(len(tensors)))

    def _with_pullback(
        self, tensors: Sequence[Any], wrt: Sequence[int]
    ) -> tuple[torch.Tensor, Callable[[Any], tuple[Any, ...]]]:
        device = device_of(tensors)
        homes = [tensors[i].device if torch.is_tensor(tensors[i]) else device for i in wrt]
        with on_current_stream(device):
            array, pullback = self._linearize([to_array(x) for x in tensors], wrt)
            value = to_tensor(array, device)

        def gradients(cotangent: Any) -> tuple[Any, ...]:
            with on_current_stream(device):
                return tuple(map(to_tensor, pullback(to_array(cotangent)), homes))

        floats = [x.dtype for x in tensors if torch.is_tensor(x) and x.is_floating_point()]
        return value.to(reduce(torch.promote_types, floats)) if floats else value, gradients


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, fused: _TorchFused, wrt: list[int], *tensors: Any) -> torch.Tensor:
        value, ctx.pullback = fused._with_pullback(tensors, wrt)
        ctx.wrt, ctx.count = wrt, len(tensors)
        return value

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[Any, ...]:
        refuse_second_derivatives("elementwise")
        gradients = dict(zip(ctx.wrt, ctx.pullback(*cotangents), strict=True))
        return None, None, *map(gradients.get, range(ctx.count))
