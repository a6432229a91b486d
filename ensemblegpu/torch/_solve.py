"""A solve as a node of PyTorch's autograd graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from .._frameworks import Call, join, pullback_arguments, split
from .._warn import warn
from ..gradients import vjp
from ..problem import Problem
from ..solution import Solution
from ..solve import solve_ensemble
from ._tensors import (
    as_inputs,
    device_of,
    gpu_backend,
    needs_gradient,
    on_current_stream,
    refuse_second_derivatives,
    to_array,
    to_tensor,
)


def solve(
    problem: Problem,
    method: str | None = None,
    *,
    sweep: Any = None,
    shared: Any = None,
    **options: Any,
) -> Solution:
    """As `solve_ensemble`, with tensors in and out.

    Gradients flow from `y`, `y_final`, `t_final` and `summaries` to the tensors that require them.
    If any tensor is on a GPU, the solve runs on that GPU and its results stay there.

    Args:
        sweep: By name, tensors with a row for each row of the sweep. It replaces the problem's own.
        shared: By name, tensors that give an input one new value for all members.
    """
    call, values = Call.of(problem, method, sweep, shared, options)
    for name, option in options.items():
        if needs_gradient(option):
            warn(
                f"{name} requires a gradient and gets none, as only `sweep` and `shared` do. "
                'Detach it. For a gradient in a time, make it the end: shared={"t_span[1]": ...}'
            )
    values, wrt = as_inputs(values)
    run = _Run(call, wrt, device_of(values))
    tensors = _Solve.apply(run, *values)
    return join(run.skeleton, tensors, lambda times: to_tensor(times, run.device))


@dataclass
class _Run:
    call: Call
    wrt: list[int]
    device: torch.device

    def forward(self, values: tuple[Any, ...]) -> tuple[torch.Tensor, ...]:
        call, options = self.call, dict(self.call.options)
        if self.device.type == "cuda" and options.get("backend", "auto") in ("auto", gpu_backend()):
            if options.get("device") is None:
                options.update(backend=gpu_backend(), device=self.device.index)
            options["output"] = "device"
        with on_current_stream(self.device):
            problem = call.problem_with([to_array(x) for x in values])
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
                    gradients[i] = to_tensor(found[self.call.names[i]], x.device).reshape(x.shape)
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
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        refuse_second_derivatives("solve")
        return None, *ctx.run.backward(ctx.saved_tensors[: len(ctx.run.wrt)], cotangents)
