"""Inputs on Apple's MPS, played by tensors that hold host memory and refuse double precision."""

import numpy as np
import pytest

import ensemblegpu as eg

from ..differentiation.problems import FALL, RELAXATION, ROTATION, TIGHT, relaxed

torch = pytest.importorskip("torch")
solve, assert_close = eg.torch.solve, torch.testing.assert_close

from torch.utils._pytree import tree_map  # noqa: E402

MPS = torch.device("mps", 0)
DOUBLES = (torch.float64, torch.complex128)


class OnMps(torch.Tensor):
    """PyTorch's core takes it for a host tensor, and Python code for one on the device."""

    device = MPS
    is_cpu, is_mps = False, True

    def __dlpack_device__(self):
        return 8, 0

    def numpy(self):
        raise TypeError("can't convert mps:0 device type tensor to numpy")

    def __array__(self, dtype=None, copy=None):
        return self.numpy()

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
            is_host = func is torch.Tensor.as_subclass
            return result if is_host else tree_map(moved, result)


def moved(x):
    if not torch.is_tensor(x):
        return x
    if x.dtype in DOUBLES:
        raise TypeError("the MPS framework doesn't support float64")
    return x if isinstance(x, OnMps) else x.as_subclass(OnMps)


@pytest.fixture(autouse=True)
def mps(monkeypatch):
    def to(x, target):
        if isinstance(target, torch.dtype):
            return cast(x, target)
        return moved(x) if torch.device(target).type == "mps" else x.cpu()

    cast = torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", to)


def leaf(values):
    return moved(torch.tensor(values)).requires_grad_()


def assert_on_mps(tensor, expected):
    assert tensor.device == MPS
    assert_close(tensor.detach().cpu(), expected.detach().to(tensor.dtype))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_results_and_gradients_of_a_solve(dtype):
    k, level, times = leaf([0.5, 2.0]), leaf(0.7), moved(torch.tensor([0.25, 1.0]))
    solution = solve(
        RELAXATION,
        sweep={"k": k},
        shared={"level": level},
        t_eval=times,
        summaries={"when": eg.TimeOfMin(0)},
        sensitivities=["k"],
        dtype=dtype,
        dt=1 / 32,
    )
    host = [x.detach().cpu().double().requires_grad_() for x in (k, level)]
    expected = relaxed(torch, *host)
    assert_on_mps(solution.y[:, 1], expected)
    assert_on_mps(solution.t, times.cpu())
    for each in (solution.t_final, solution.summaries["when"]):
        assert_on_mps(each, torch.ones(2))
    (solution.y_final.sum() + solution.t_final.sum()).backward()
    for x, gradient in zip((k, level), torch.autograd.grad(expected.sum(), host), strict=True):
        assert_on_mps(x.grad, gradient)


def test_lists_that_mix_tensors_and_numbers():
    x = leaf(2.0)
    final = solve(RELAXATION, shared={"y0": [x, 0.1], "k": x.detach()}, **TIGHT).y_final
    assert_on_mps(final, 0.5 + torch.tensor([[1.5, -0.4]]) * np.exp(-2))
    final.sum().backward()
    assert_on_mps(x.grad, torch.tensor(np.exp(-2)))
    assert solve(RELAXATION, sweep={"k": [x.detach(), 0.1]}).y_final.device == MPS


def test_a_solution_can_be_selected_and_shown():
    solution = solve(FALL, sweep={"g": leaf([2.0, 8.0])})
    assert_on_mps(solution.t_events[0][:, 0], torch.tensor([1, 0.5]))
    assert_on_mps(solution[solution.t_final < 0.75].t_final, torch.tensor([0.5]))
    assert "2 TERMINATED" in repr(solution)
    pytest.importorskip("pandas")
    assert solution.to_dataframe()["t_final"].tolist() == pytest.approx([1, 0.5])


def test_complex_states():
    final = solve(ROTATION, sweep={"omega": leaf([2.0])}, **TIGHT).y_final
    assert_on_mps(final, torch.tensor([[np.exp(2j)]]))


def test_a_fused_function_that_works_in_double_precision():
    fused, x = eg.torch.elementwise(np.multiply), leaf([1.0, 2.0])
    three = torch.tensor(3.0, dtype=torch.float64, requires_grad=True)
    fused(x, three).sum().backward()
    assert_on_mps(x.grad, torch.full((2,), 3.0))
    assert_close(three.grad, three.detach())
    value, pullback = fused.vjp(moved(torch.arange(2)), 0.5)
    assert_on_mps(value, torch.tensor([0, 0.5]))
    assert_on_mps(pullback(value)[1], torch.tensor(0.5))
