"""A value that a framework tracks is refused where its gradient would be lost."""

import pytest

import ensemblegpu as eg

from .problems import RELAXATION

each_place = pytest.mark.parametrize(
    "place",
    [
        lambda x: RELAXATION.replace(y0=x),
        lambda x: RELAXATION.replace(t_span=(0, x[0])),
        lambda x: eg.grid(k=x),
    ],
)


@each_place
def test_a_tensor_that_requires_gradients(place):
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match=r"shared of ensemblegpu\.torch\.solve"):
        place(torch.ones(2, requires_grad=True))


@each_place
def test_a_traced_array(place):
    jax = pytest.importorskip("jax")
    with pytest.raises(TypeError, match=r"ensemblegpu\.jax\.solve"):
        jax.grad(place)(jax.numpy.ones(2))
