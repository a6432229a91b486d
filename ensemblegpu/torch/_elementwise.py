"""A fused function as a node of PyTorch's autograd graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch

from ..differentiation.frameworks import listed
from ..fusion import Fused
from ..support.dynamo import untraced
from ._guards import refuse_second_derivatives, refusing_lost_gradients
from ._tensors import as_inputs, device_of, on_current_stream, stacked, to_array, to_tensor


@untraced
def elementwise(f: Callable[..., Any], backend: str = "auto") -> Fused:
    """As `ensemblegpu.elementwise`, for tensors that may require gradients."""
    return _TorchFused(f, backend)


class _TorchFused(Fused):
    @untraced
    def __call__(self, *tensors: Any) -> Any:
        tensors = tuple(map(listed, tensors))
        inputs, wrt = as_inputs(tensors)
        return _Apply.apply(_Run(self, wrt, device_of(tensors), torch.is_grad_enabled()), *inputs)

    @untraced
    def vjp(self, *tensors: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
        run = _Run(self, range(len(tensors)), device_of(tensors), torch.is_grad_enabled())
        return run.forward(list(map(stacked, tensors))), run.backward


@dataclass
class _Run:
    fused: Fused
    wrt: Sequence[int]
    device: torch.device
    is_recording: bool

    def forward(self, inputs: Sequence[Any]) -> torch.Tensor:
        self.homes = [self._home(inputs[i]) for i in self.wrt]
        floats = [x.dtype for x in inputs if torch.is_tensor(x) and x.is_floating_point()]
        dtype = reduce(torch.promote_types, floats) if floats else None
        with on_current_stream(self.device):
            arrays = [to_array(x) for x in inputs]
            with refusing_lost_gradients(self.is_recording):
                value, self.pullback = self.fused._linearize(arrays, self.wrt)
            return to_tensor(value, self.device, dtype)

    @untraced
    def backward(self, cotangent: Any) -> tuple[torch.Tensor, ...]:
        with on_current_stream(self.device):
            found = zip(self.pullback(to_array(cotangent)), self.homes, strict=True)
            return tuple(to_tensor(gradient, *home) for gradient, home in found)

    def _home(self, x: Any) -> tuple[torch.device, torch.dtype | None]:
        """The device and dtype of an input's gradient."""
        if not torch.is_tensor(x):
            return self.device, None
        return x.device, x.dtype if x.is_floating_point() else None


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: _Run, *inputs: Any) -> torch.Tensor:
        ctx.run, ctx.count = run, len(inputs)
        return run.forward(inputs)

    @staticmethod
    @untraced
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[Any, ...]:
        refuse_second_derivatives("elementwise")
        gradients = dict(zip(ctx.run.wrt, ctx.run.backward(*cotangents), strict=True))
        return None, *map(gradients.get, range(ctx.count))
