"""A tensor that requires a gradient and would get none is an error, unless autograd is off."""

import math
from collections import deque

import numpy as np
import pytest

import ensemblegpu as eg

from ..differentiation.problems import RELAXATION, TIGHT

torch = pytest.importorskip("torch")
solve = eg.torch.solve


def one():
    return torch.tensor(1.0, dtype=torch.float64, requires_grad=True)


def decay(fun, y0=1.0, **more):
    return solve(eg.ODEProblem(fun, (0, 1), y0, **more), **TIGHT).y_final


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("t_eval", lambda w: w[None]),
        ("t_eval", lambda w: [0.5, w]),
        ("t_eval", lambda w: torch.nn.ParameterList([w])),
        ("dt", lambda w: w / 10),
        ("rtol", lambda w: w * 1e-6),
        ("atol", lambda w: [w * 1e-9, 1e-9]),
        ("max_step", lambda w: w),
    ],
)
def test_an_option(name, option):
    options = {name: option(one())}
    with pytest.raises(TypeError, match=f"{name} requires a gradient.*detach it"):
        solve(RELAXATION, shared={"k": one()}, **options)
    with torch.no_grad():
        final = solve(RELAXATION, **options).y_final
    assert final[0, 0] == pytest.approx(0.5 + 0.5 / math.e, 1e-5)


def dosed(times):
    return decay(lambda t, y: -y, 0.0, events=eg.TimedEvent(times, lambda t, y: y + 1))


PLACES = {
    "closure": lambda w: decay(lambda t, y: -float(w) * y),
    "product": lambda w: decay(lambda t, y: -w * y),
    "argument": lambda w: decay(lambda t, y, k: -k * y, args=(w,)),
    "computed": lambda w: decay(lambda t, y: -(w * w).item() * y),
    "branch": lambda w: decay(lambda t, y: -y if t < 0.5 else -w.tolist() * y),
    "args": lambda w: decay(lambda t, y, p: -math.sqrt(p["w"]) * y, args=({"w": w},)),
    "start": lambda w: decay(lambda t, y: -y, lambda: [w]),
    "times": lambda w: dosed([w - 1]),
    "computed times": lambda w: dosed(lambda: [w - 1]),
    "fused": lambda w: eg.torch.elementwise(lambda x: np.exp(-x * float(w)))(1.0),
    "fused vjp": lambda w: eg.torch.elementwise(lambda x: np.exp(-x * float(w))).vjp(1.0)[0],
}


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_a_tensor_that_is_not_given_by_name(place):
    w = one()
    with pytest.raises(TypeError, match="shared="):
        place(w)
    with torch.no_grad():
        assert place(w).item() == pytest.approx(1 / math.e)


@pytest.mark.parametrize("container", [torch.nn.ParameterList, iter, deque])
def test_tensors_in_any_sequence_get_their_gradients(container):
    w = torch.nn.Parameter(one())
    final = solve(RELAXATION, sweep={"k": container([w])}, **TIGHT).y_final
    total = final[0, 0] + eg.torch.elementwise(np.exp)(container([w]))[0]
    assert torch.autograd.grad(total, w)[0].item() == pytest.approx(math.e - 0.5 / math.e)


def test_tensors_by_the_names_of_the_states():
    problem, a, b = RELAXATION.replace(state_names=["a", "b"]), one(), one()
    final = solve(problem, shared={"y0": {"b": 2 * b, "a": a}}, **TIGHT).y_final
    assert torch.autograd.grad(final[0, 1], (a, b)) == pytest.approx((0, 2 / math.e))
    with pytest.raises(TypeError, match="PyTorch or JAX is tracking"):
        solve(problem, sweep={"y0": [{"b": b, "a": a}]})


def test_a_tensor_may_be_detached_or_compared():
    w = one()
    final = decay(lambda t, y: -w.detach().numpy() * y if w > 0 else y)
    assert final.item() == pytest.approx(1 / math.e)


def test_a_tensor_that_the_model_reads_gets_its_gradient_by_name():
    w = one()
    closure = eg.ODEProblem(lambda t, y: -float(w) * y, (0, 1), 1.0)
    argument = eg.ODEProblem(lambda t, y, w: -w * y, (0, 1), 1.0, (w,))
    for problem in (closure, argument):
        final = solve(problem, shared={"w": 2 * w}, **TIGHT).y_final
        assert torch.autograd.grad(final.sum(), w)[0].item() == pytest.approx(-2 * math.exp(-2))
