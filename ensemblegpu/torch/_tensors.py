"""Exchanging tensors with the backends, without copies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from .. import backends


def gpu_backend() -> str:
    return "rocm" if torch.version.hip else "cuda"


def needs_gradient(x: Any) -> bool:
    """Whether `x` is a tensor that autograd follows, or a list that holds one at any depth."""
    if isinstance(x, list | tuple):
        return any(needs_gradient(each) for each in x if type(each) is not float)
    return isinstance(x, torch.Tensor) and x.requires_grad and torch.is_grad_enabled()


def as_inputs(values: Sequence[Any]) -> tuple[list[Any], list[int]]:
    """The values as inputs of an autograd node, and the positions of those that need gradients.

    Autograd does not look inside a list, so one that holds such tensors is stacked.
    """
    inputs, wrt = list(values), [i for i, x in enumerate(values) if needs_gradient(x)]
    for i in wrt:
        inputs[i] = _stacked(inputs[i])
    return inputs, wrt


def _stacked(x: Any) -> torch.Tensor:
    if isinstance(x, torch.Tensor):
        return x
    if not needs_gradient(x):
        return torch.from_numpy(np.array(x))  # PyTorch would round Python's floats to float32.
    items = [_stacked(each) for each in x]
    device, dtype = device_of(items), reduce(torch.promote_types, (each.dtype for each in items))
    return torch.stack([each.to(device, dtype) for each in items])


def device_of(values: Iterable[Any]) -> torch.device:
    """Where the results belong: on the tensors' accelerator, if they have one."""
    devices = {x.device for x in values if isinstance(x, torch.Tensor) and x.device.type != "cpu"}
    if len(devices) > 1:
        names = " and ".join(sorted(map(str, devices)))
        raise ValueError(f"the tensors are on {names}: move them to one device")
    return devices.pop() if devices else torch.device("cpu")


@contextmanager
def on_current_stream(device: torch.device) -> Iterator[None]:
    """Make CuPy use PyTorch's stream, which orders the work and the reuse of its memory."""
    if device.type != "cuda":
        yield
        return
    backends.select(gpu_backend(), device.index, np.float32)  # Says how to get a missing CuPy.
    cuda = import_module("cupy").cuda
    handle = torch.cuda.current_stream(device).cuda_stream
    with torch.cuda.device(device), cuda.Device(device.index):
        if not handle:
            stream = cuda.Stream.null
        elif hasattr(cuda.Stream, "from_external"):
            stream = cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
        else:
            stream = cuda.ExternalStream(handle, device.index)
        with stream:
            yield


def to_array(x: Any) -> Any:
    """A CuPy view of a tensor on a GPU, a NumPy array of any other, and anything else as it is."""
    if not isinstance(x, torch.Tensor):
        return x
    x = x.detach().resolve_conj().resolve_neg()
    if x.dtype == torch.bfloat16:
        x = x.float()
    return import_module("cupy").from_dlpack(x) if x.is_cuda else x.cpu().numpy()


def to_tensor(array: Any, device: torch.device) -> torch.Tensor:
    if backends.is_device_array(array) and hasattr(array, "__dlpack__"):
        return torch.from_dlpack(array).to(device)
    array = backends.to_numpy(array)
    return torch.from_numpy(array if array.flags.writeable else array.copy()).to(device)


def refuse_second_derivatives(name: str) -> None:
    """PyTorch's own `once_differentiable` lets them silently be zero."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            f"ensemblegpu.torch.{name} has first derivatives only: leave out create_graph=True"
        )
