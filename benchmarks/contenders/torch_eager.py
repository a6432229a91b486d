"""Eager PyTorch: a fixed-step loop under `torch.vmap`, and the LSTM cell under autograd."""

import torch

from .. import models
from . import GPU_BACKENDS, Trial, Unavailable, tsit5


def device_for(backend):
    if backend not in GPU_BACKENDS:
        return "cpu"
    if not torch.cuda.is_available():
        raise Unavailable("this PyTorch has no GPU support")
    return "cuda"


def batched_lorenz(case, n, backend, solve):
    """A trial of `solve(f, y0)`, where `f(t, y)` and `y0` have a row for each member."""
    device, host_rho = device_for(backend), torch.from_numpy(case.inputs(n)["rho"])

    @torch.no_grad()
    def call():
        rho = host_rho.to(device)
        f = tsit5.lorenz_of(case, rho)
        y0 = rho.new_tensor(case.y0).repeat(n, 1)
        return solve(lambda t, y: torch.stack(f(y.unbind(1)), dim=1), y0).cpu().numpy()

    return Trial(call)


def _lorenz(case, n, device):
    @torch.vmap
    def solve(rho):
        y = tuple(torch.full_like(rho, x) for x in case.y0)
        f = tsit5.lorenz_of(case, rho)
        return torch.stack(tsit5.fixed_steps(f, y, case.options["dt"], case.steps))

    rho = torch.from_numpy(case.inputs(n)["rho"])
    return Trial(lambda: solve(rho.to(device)).cpu().numpy())


def _hm_lstm(case, n, device):
    *arrays, z, zb, cotangent = (torch.from_numpy(x).to(device) for x in case.inputs(n).values())
    for array in arrays:
        array.requires_grad_()
    torch.tanh(torch.ones(8))  # A process's first tanh, if threaded, was seen to be off by 2e-4.

    def call():
        value = models.hm_lstm_masked(torch, torch.sigmoid, *arrays, z, zb)
        gradients = torch.autograd.grad(value, arrays, cotangent)
        if device == "cuda":
            torch.cuda.synchronize()
        return value.detach(), *gradients

    return Trial(call, lambda out: torch.stack(out, dim=1).cpu().numpy())


def prepare(case, n, backend):
    return (_hm_lstm if case.model is models.hm_lstm else _lorenz)(case, n, device_for(backend))
