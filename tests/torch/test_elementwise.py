"""Fused functions inside PyTorch, against its own autograd."""

import numpy as np
import pytest

from ..fusion.functions import affine_sine, cell

torch = pytest.importorskip("torch")

from ensemblegpu.torch import elementwise  # noqa: E402

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU that PyTorch can use")


def leaves(*shapes, dtype=torch.float64, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    tensors = (torch.randn(shape, generator=generator, dtype=dtype) for shape in shapes)
    return [tensor.to(device).requires_grad_() for tensor in tensors]


def test_gradcheck_with_broadcasting():
    assert torch.autograd.gradcheck(elementwise(affine_sine), leaves((3, 4), (4,), (3, 1)))


def check_cell(device, rows):
    c, f, i, g = arrays = leaves(*[(rows, 50)] * 4, dtype=torch.float32, device=device)
    z, zb = (torch.arange(rows, device=device)[:, None] // n % 2 for n in (1, 2))
    update = torch.sigmoid(i) * torch.tanh(g)
    expected = torch.where(z == 1, update, torch.where(zb == 0, c, torch.sigmoid(f) * c + update))
    found = elementwise(cell)(*arrays, z, zb.bool())
    torch.testing.assert_close(found, expected)
    for loss in (torch.sum, lambda x: x.T.square().mean()):
        gradients = [
            torch.autograd.grad(loss(x), arrays, retain_graph=True) for x in (found, expected)
        ]
        torch.testing.assert_close(*gradients)


def test_a_branching_cell_matches_its_masked_form():
    check_cell("cpu", 8)


@needs_gpu
def test_a_branching_cell_on_the_gpu():
    check_cell("cuda", 4096)


@needs_gpu
def test_work_on_a_side_stream_is_waited_for():
    fused, stream = elementwise(affine_sine), torch.cuda.Stream()
    (w,) = leaves((), device="cuda")
    with torch.cuda.stream(stream):
        for value in (1.0, 2.0):  # The first compiles, which takes longer than any delay.
            x = torch.zeros(1 << 20, dtype=torch.float64, device="cuda")
            torch.cuda._sleep(200_000_000)
            (gradient,) = torch.autograd.grad(fused(x.fill_(value), w, 0.0).mean(), w)
            assert gradient.item() == pytest.approx(np.sin(value))


def test_only_what_requires_a_gradient_gets_one():
    x, w = leaves((3,), (3,))
    fused = elementwise(affine_sine)
    fused(x.detach(), w, 0.5).mul_(2).sum().backward()
    torch.testing.assert_close(w.grad, 2 * x.detach().sin())
    assert x.grad is None
    with torch.no_grad():
        assert not fused(x, w, 0.5).requires_grad
    _, pullback = fused.vjp(x, w, 0.5)
    torch.testing.assert_close(pullback(torch.full_like(x, 2))[1], w.grad)


def test_half_precision_comes_back_as_it_came():
    (x,) = leaves((5,), dtype=torch.bfloat16)
    value = elementwise(np.exp)(x)
    torch.testing.assert_close(value, x.exp())
    torch.testing.assert_close(torch.autograd.grad(value.sum(), x)[0], x.exp())


def test_a_pullback_gives_each_gradient_the_dtype_of_its_input():
    dtypes = [torch.bfloat16, torch.float32, torch.float64]
    value, pullback = elementwise(affine_sine).vjp(*(torch.ones(2, dtype=x) for x in dtypes))
    assert [x.dtype for x in pullback(torch.ones_like(value))] == dtypes


def test_a_second_derivative_is_refused_rather_than_zero():
    (x,) = leaves((2,))
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(elementwise(np.exp)(x).sum(), x, create_graph=True)


def test_tensors_inside_a_list_get_their_gradients():
    fused = elementwise(affine_sine)
    assert torch.autograd.gradcheck(lambda x, a: fused(x, [a, 0.1], 1.0), leaves((2,), ()))
