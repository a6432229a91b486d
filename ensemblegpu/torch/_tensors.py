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
from ..arguments import checks as check
from ..support.device_arrays import is_device_array, to_numpy

_SINGLE = {torch.float64: torch.float32, torch.complex128: torch.complex64}


def gpu_backend() -> str:
    return "rocm" if torch.version.hip else "cuda"


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    """The tensors among the values, and at any depth of their lists."""
    for x in values:
        if type(x) is float:
            continue
        if isinstance(x, torch.Tensor):
            yield x
        elif isinstance(x, list | tuple):
            yield from tensors_in(x)


def needs_gradient(x: Any) -> bool:
    """Whether `x` is a tensor that autograd follows, or a list that holds one."""
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors_in([x]))


def as_inputs(values: Sequence[Any]) -> tuple[list[Any], list[int]]:
    """The values as inputs of an autograd node, and the positions of those that need gradients."""
    inputs = list(map(stacked, values))
    return inputs, [i for i, x in enumerate(inputs) if torch.is_tensor(x) and needs_gradient(x)]


def stacked(x: Any) -> Any:
    """A list that holds tensors as one tensor, since autograd does not look inside a list."""
    if not isinstance(x, list | tuple) or next(tensors_in(x), None) is None:
        return x
    # PyTorch would round Python's floats to float32.
    items = [
        each
        if torch.is_tensor(each)
        else torch.tensor(check.numeric_array("a list of tensors", each), device="cpu")
        for each in map(stacked, x)
    ]
    if len({each.shape for each in items}) > 1:
        if needs_gradient(x):
            raise ValueError("to get gradients, the tensors in a list must all have one shape")
        return list(map(to_array, items))
    device, dtype = device_of(items), reduce(torch.promote_types, (each.dtype for each in items))
    home = device if device.type == "cuda" else "cpu"
    return torch.stack([each.to(home).to(dtype) for each in items])


def device_of(values: Iterable[Any]) -> torch.device:
    """Where the results belong: on the tensors' accelerator, if they have one."""
    devices = {x.device for x in tensors_in(values) if x.device.type != "cpu"}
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
    x = x if x.is_cuda else x.cpu()
    if x.is_floating_point() and x.dtype not in (torch.float16, torch.float32, torch.float64):
        x = x.float()
    return import_module("cupy").from_dlpack(x) if x.is_cuda else x.numpy()


def to_tensor(array: Any, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """It is cast before it is moved, and to single precision for a device that has no double."""
    if is_device_array(array) and hasattr(array, "__dlpack__"):
        tensor = torch.from_dlpack(array)
    else:
        array = to_numpy(array)
        tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
    dtype = dtype or tensor.dtype
    return tensor.to(_SINGLE.get(dtype, dtype) if device.type == "mps" else dtype).to(device)
