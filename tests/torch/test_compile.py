"""Solves and fused functions inside `torch.compile`, against its results for closed forms."""

import subprocess
import sys

import numpy as np
import pytest

import ensemblegpu as eg

from ..differentiation.problems import RELAXATION, TIGHT, relaxed

torch = pytest.importorskip("torch")

# PyTorch's tracer warns of what it does itself.
pytestmark = pytest.mark.filterwarnings("ignore:::torch")

fused = eg.torch.elementwise(np.exp)


def solved(k):
    return eg.torch.solve(RELAXATION, sweep={"k": k}, **TIGHT).y_final


def by_pullback(k):
    value, pullback = fused.vjp(k)
    return k * pullback(value)[0]


def stepped(k):
    (gradient,) = torch.autograd.grad(solved(k)[:, 0].sum() + fused(k).sum(), k)
    return k * gradient


def whole_program(k):
    kick = eg.TimedEvent([0.5], lambda t, y, *args: y + 1, record=1)
    problem = RELAXATION.replace(y0=[1.0, 3.0], events=[kick])
    solution = eg.torch.solve(problem, sweep={"k": k}, t_eval=np.linspace(0, 1, 2), **TIGHT)
    return solution[solution.success].y[:, 1] + solution.t_events[0].detach()


def without_autograd(k):
    value, pullback = eg.elementwise(np.exp).vjp(k.detach())
    final = eg.solve_ensemble(RELAXATION.replace(sweep={"k": k.detach()}), **TIGHT).y_final
    return k * torch.as_tensor(pullback(value)[0] * (final[:, 0] - 0.5))


def given_up_on(k):
    return torch.compiler.disable(solved, recursive=False)(k)


CASES = {
    "solve": (solved, lambda k: relaxed(torch, k, 0.5)),
    "whole program": (
        whole_program,
        lambda k: relaxed(torch, k, 0.5) + torch.exp(-k / 2)[:, None] + 0.5,
    ),
    "without autograd": (without_autograd, lambda k: k * torch.exp(k).detach() / 2),
    "below code that is not traced": (given_up_on, lambda k: relaxed(torch, k, 0.5)),
    "fused": (fused, torch.exp),
    "fused inside": (lambda k: eg.torch.elementwise(np.sin)(k), torch.sin),
    "pullback": (by_pullback, lambda k: k * torch.exp(2 * k).detach()),
    "backward inside": (stepped, lambda k: k * (torch.exp(k) - torch.exp(-k) / 2).detach()),
}


@pytest.mark.parametrize(("function", "exact"), CASES.values(), ids=CASES)
def test_values_and_gradients(function, exact):
    torch.compiler.reset()
    compiled = torch.compile(lambda k: function(2 * k).square().sum(), backend="aot_eager")
    for rates in ([0.5, 1.0], [0.25, 0.75]):
        k = torch.tensor(rates, dtype=torch.float64, requires_grad=True)
        losses = compiled(k), exact(2 * k).square().sum()
        torch.testing.assert_close(*((loss, torch.autograd.grad(loss, k)) for loss in losses))


def test_the_tracer_does_not_go_through_the_imported_modules(monkeypatch):
    builder = pytest.importorskip("torch._dynamo.variables.builder").VariableBuilder
    wrap, seen = builder._wrap, []
    monkeypatch.setattr(builder, "_wrap", lambda self, x: seen.append(id(x)) or wrap(self, x))
    torch.compiler.reset()
    torch.compile(lambda k: solved(2 * k), backend="eager")(torch.ones(2))
    assert seen
    assert id(sys.modules) not in seen


def test_the_tracer_is_not_imported_by_an_eager_call():
    code = """
import sys, numpy as np, torch, ensemblegpu as eg
x = torch.ones(2, requires_grad=True)
eg.torch.elementwise(np.exp)(x).sum().backward()
problem = eg.ODEProblem(lambda t, y, k: -k * y, (0, 1), 1, (1.0,))
eg.torch.solve(problem, sweep={"k": x}, backend="cpu").y_final.sum().backward()
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def swept():
    return RELAXATION.replace(sweep=eg.sample(4, {"k": (1, 2)}, seed=1))


CALLS = {
    "statistics": lambda: eg.ensemble_statistics(swept(), t_eval=[1.0], quantiles=0.5).quantiles,
    "batches": lambda: np.array([b.y_final for b in eg.solve_batches(swept(), batch_size=2)]),
    "solver": lambda: eg.compile_solver(swept())(sweep=eg.grid(k=[0.1, 0.2])).y_final,
    "source": lambda: eg.kernel_source(swept()),
    "table": lambda: eg.solve_ensemble(swept()).to_dataframe()["k"].tolist(),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_plain_calls_give_what_they_give_outside(call):
    pytest.importorskip("pandas")
    torch.compiler.reset()
    np.testing.assert_array_equal(torch.compile(call, backend="eager")(), call())
