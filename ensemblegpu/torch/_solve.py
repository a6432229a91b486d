"""A solve as a node of PyTorch's autograd graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from ..differentiation.frameworks import (
    TRACKED_OPTION,
    Call,
    join,
    listed,
    pullback_arguments,
    split,
)
from ..gradients import vjp
from ..problem import Problem
from ..solution import Solution
from ..solving import solve_ensemble
from ..support.dynamo import untraced
from ._guards import refuse_second_derivatives, refusing_lost_gradients
from ._tensors import (
    as_inputs,
    device_of,
    gpu_backend,
    needs_gradient,
    on_current_stream,
    stacked,
    to_array,
    to_tensor,
)


@untraced
def solve(
    problem: Problem,
    method: str | None = None,
    *,
    sweep: Any = None,
    shared: Any = None,
    **options: Any,
) -> Solution:
    """As `solve_ensemble`, with tensors in and out.

    Gradients flow from `y`, `y_final`, `t_final` and `summaries` to the tensors that require them,
    in `sweep`, in `shared` and in the modules that the problem's functions reach. If any tensor
    is on a GPU, the solve runs on that GPU and its results stay there.

    Args:
        sweep: By name, tensors with a row for each row of the sweep. Some of the problem's swept
            names replace those columns, and all or none of them its whole sweep.
        shared: By name, tensors that give an input one new value for all members.
    """
    options = {name: _plain_option(name, option) for name, option in options.items()}
    if problem._is_seeded and options.get("seed") is None:
        # PyTorch restores its own generator when it runs a checkpointed function again.
        options["seed"] = int(torch.randint(2**63 - 1, (), device="cpu"))
    call, values = Call.of(problem, method, sweep, shared, options, _is_parameter)
    inputs, wrt = as_inputs(values)
    run = _Run(call, wrt, device_of(values), torch.is_grad_enabled())
    tensors = _Solve.apply(run, *inputs)
    return join(run.skeleton, tensors, lambda times: to_tensor(times, run.device))


def _is_parameter(x: Any) -> bool:
    """Under `no_grad` too, so that new values of a module's parameters need no new kernel."""
    return torch.is_tensor(x) and x.is_floating_point() and x.numel() > 0


def _plain_option(name: str, option: Any) -> Any:
    if type(option) in (int, float, str):
        return option
    if needs_gradient(option := listed(option)):
        raise TypeError(TRACKED_OPTION.format(f"{name} requires a gradient", "detach it"))
    option = stacked(option)
    return to_array(option.cpu())[()] if torch.is_tensor(option) else option


@dataclass
class _Run:
    call: Call
    wrt: list[int]
    device: torch.device
    is_recording: bool

    def forward(self, values: tuple[Any, ...]) -> tuple[torch.Tensor, ...]:
        call, options = self.call, dict(self.call.options)
        if self.device.type == "cuda" and options.get("backend", "auto") in ("auto", gpu_backend()):
            if options.get("device") is None:
                options.update(backend=gpu_backend(), device=self.device.index)
            options["output"] = "device"
        with on_current_stream(self.device):
            # With autograd on, a tensor that is hidden in some other container is refused.
            with torch.set_grad_enabled(self.is_recording):
                problem = call.problem_of(*call.by_name([to_array(x) for x in values]))
            with refusing_lost_gradients(self.is_recording):
                if self.wrt:
                    names = [call.names[i] for i in self.wrt]
                    solution, self.pullback = vjp(problem, names, call.method, **options)
                else:
                    solution = solve_ensemble(problem, call.method, **options)
            self.skeleton, arrays = split(solution)
            return tuple(to_tensor(array, self.device) for array in arrays)

    def backward(self, inputs: tuple[Any, ...], cotangents: tuple[Any, ...]) -> list[Any]:
        """`inputs` are the tensors at the positions `wrt`."""
        gradients: list[Any] = [None] * len(self.call.names)
        with on_current_stream(self.device):
            if arguments := pullback_arguments(self.skeleton, cotangents, to_array):
                found = self.pullback(**arguments)
                for i, x in zip(self.wrt, inputs, strict=True):
                    gradient = to_tensor(found[self.call.names[i]], x.device, x.dtype)
                    gradients[i] = gradient.reshape(x.shape)
        return gradients


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: _Run, *values: Any) -> tuple[torch.Tensor, ...]:
        results = run.forward(values)
        ctx.run = run
        ctx.set_materialize_grads(False)
        # The pullback may read any of these again, so PyTorch must notice a write to them.
        tensors = filter(torch.is_tensor, values)
        ctx.save_for_backward(*(values[i] for i in run.wrt), *tensors, *results)
        return results

    @staticmethod
    @untraced
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        refuse_second_derivatives("solve")
        return None, *ctx.run.backward(ctx.saved_tensors[: len(ctx.run.wrt)], cotangents)
