"""A module as the model: its parameters are inputs, under their own names."""

import math

import numpy as np
import pytest

import ensemblegpu as eg

from ..differentiation.problems import TIGHT

torch = pytest.importorskip("torch")
nn = torch.nn


class Decay(nn.Module):
    def __init__(self):
        super().__init__()
        self.rate, self.power = nn.Parameter(torch.tensor(0.5)), 1.0
        self.unused = nn.Parameter(torch.ones(3))

    def forward(self, t, y):
        return -self.rate * self.power * y.clone()


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2)).double()
        self.net[2].weight = self.net[0].weight

    def forward(self, t, y):
        return self.net(y) * torch.cos(t)


def final(fun, args=(), **more):
    return eg.solve_ensemble(eg.ODEProblem(fun, (0, 1), 1.0, args, **more), **TIGHT).y_final[:, 0]


def test_training_in_place_matches_torchdiffeq(backend):
    odeint = pytest.importorskip("torchdiffeq").odeint
    model, starts = Network(), torch.tensor([[1.0, 0.0], [0.3, -2.0]], dtype=float)
    problem, span = eg.ODEProblem(model, (0, 1), [0, 0]), torch.tensor([0.0, 1.0], dtype=float)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(2):
        exact = odeint(model, starts, span, rtol=1e-9, atol=1e-11)[1].square().sum()
        expected = torch.autograd.grad(exact, list(model.parameters()))
        optimizer.zero_grad()
        solution = eg.torch.solve(problem, sweep={"y0": starts}, backend=backend, **TIGHT)
        solution.y_final.square().sum().backward()
        for parameter, gradient in zip(model.parameters(), expected, strict=True):
            torch.testing.assert_close(parameter.grad, gradient, rtol=1e-5, atol=1e-7)
        optimizer.step()


@pytest.mark.parametrize("place", ["model", "args", "closure", "layer"])
def test_a_module_is_swept_trained_and_never_stale(place):
    module = Decay()

    class Layer(nn.Module):
        def forward(self, y):
            return module(0, y)

    chain = nn.Sequential(nn.Identity(), Layer())
    fun, args, owner = {
        "model": (module, (), "self"),
        "args": (lambda t, y, net: net(t, y), (module,), "net"),
        "closure": (lambda t, y: module(t, y), (), "module"),
        "layer": (lambda t, y: chain(y), (), "module"),
    }[place]
    sweep = {f"{owner}.rate": [1.0, 2.0], f"{owner}.power": [2.0, 0.1]}
    np.testing.assert_allclose(final(fun, args, sweep=sweep), np.exp([-2, -0.2]), 1e-6)
    eg.torch.solve(eg.ODEProblem(fun, (0, 1), 1.0, args), **TIGHT).y_final.sum().backward()
    assert module.rate.grad.item() == pytest.approx(-math.exp(-0.5))
    for rate in (0.5, 3.0):
        module.rate.data.fill_(rate)
        assert final(fun, args)[0] == pytest.approx(math.exp(-rate))


def test_a_module_that_cannot_be_named_or_is_shared_whole_is_refused():
    hidden = {Decay()}
    with pytest.raises(TypeError, match="requires a gradient"):
        eg.torch.solve(eg.ODEProblem(lambda t, y: sum(f(t, y) for f in hidden), (0, 1), 1))
    with pytest.raises(TypeError, match="is a module: make the problem with it"):
        eg.torch.solve(eg.ODEProblem(lambda t, y, f: f(t, y), (0, 1), 1), shared={"f": Decay()})


def test_sensitivities_of_a_layer_by_either_name():
    net = nn.Sequential(nn.Linear(1, 1, bias=False))
    nn.init.constant_(net[0].weight, -1)
    problem = eg.ODEProblem(lambda t, y: net(y), (0, 1), 1.0)
    for name in ("net.0.weight", "net[0].weight"):
        _, pullback = eg.vjp(problem, [name], **TIGHT)
        assert pullback(y_final=np.ones((1, 1)))[name].item() == pytest.approx(1 / math.e)
    with pytest.raises(ValueError, match=r"`wieght` is not among weight"):
        final(problem.fun, sweep={"net[0].wieght": np.ones((2, 1, 1))})


def test_a_compiled_solver_sees_new_parameters_in_args():
    module = Decay()
    solver = eg.compile_solver(
        eg.ODEProblem(lambda t, y, m: m(t, y), (0, 1), 1, (module,)), **TIGHT
    )
    for rate in (1.0, 2.0):
        module.rate.data.fill_(rate)
        assert solver(args=(module,)).y_final[0, 0] == pytest.approx(math.exp(-rate))


def test_events_summaries_and_a_start_in_tensors():
    problem = eg.ODEProblem(
        lambda t, y, k: -k.exp() * torch.ones_like(y),
        (0, 5),
        lambda k: torch.stack([k + 1]),
        (torch.tensor(0.0),),
        sweep={"k": [0.0, 1.0]},
        events=eg.Event(lambda t, y, k: y.sum().sub(0.5), terminal=True),
    )
    summaries = {"area": eg.Integral(lambda t, y, k: torch.sum(y))}
    solution = eg.solve_ensemble(problem, summaries=summaries, **TIGHT)
    np.testing.assert_allclose(solution.t_final, [0.5, 1.5 / math.e])
    np.testing.assert_allclose(solution.summaries["area"], [0.375, 1.875 / math.e])
