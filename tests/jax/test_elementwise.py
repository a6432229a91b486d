"""Fused functions inside JAX, against its own derivatives."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ensemblegpu as eg

from ..fusion.functions import affine_sine

jax = pytest.importorskip("jax")
jnp = jax.numpy

from ensemblegpu.jax import elementwise  # noqa: E402


def native(x, w, b):
    return jnp.sin(x) * w + b


def loss_of(f):
    return lambda *arrays: jnp.sum(f(*arrays) ** 2)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        lambda f: jax.grad(loss_of(f), (0, 1, 2)),
        lambda f: jax.jit(jax.value_and_grad(loss_of(f), 1)),
        lambda f: jax.jit(jax.vmap(jax.grad(loss_of(f), (0, 1)), (1, 0, None))),
        lambda f: jax.jit(jax.jacfwd(f, 2)),
    ],
    ids=["eager", "grad", "jit", "vmap", "forward"],
)
def test_transformations(transform):
    rng = np.random.default_rng(0)
    arrays = [
        jnp.asarray(rng.standard_normal(shape, np.float32)) for shape in [(3, 4), (4,), (3, 1)]
    ]
    found, expected = (transform(f)(*arrays) for f in (elementwise(affine_sine), native))
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert isinstance(a, jax.Array)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert_allclose(a, b, rtol=1e-5, atol=1e-5)


def test_integers_and_numbers_are_real():
    value, pullback = elementwise(affine_sine).vjp(0.0, jnp.arange(3), 0.5)
    assert value.tolist() == [0.5] * 3
    assert [x.tolist() for x in pullback(jnp.ones_like(value))[::2]] == [3, 3]


def test_a_function_that_cannot_be_compiled_is_refused_while_tracing():
    with pytest.raises(eg.ModelError, match="one real number"):
        jax.jit(elementwise(lambda x: [x, x]))(1.0)


def test_a_call_keeps_the_function_as_it_was_traced():
    def total(x):
        scale, weights, results = 0.0, np.zeros(100), []
        fused = elementwise(lambda x: scale * weights[int(x)] * x)
        for value in (1.0, 2.0):
            scale = weights[3] = value
            results.append(fused(x))
        scale = weights[3] = 7.0
        return sum(results)

    assert jax.value_and_grad(jax.jit(total))(3.5) == (17.5, 5)


def test_a_second_derivative_is_refused():
    with pytest.raises(ValueError, match="first derivatives only"):
        jax.grad(jax.grad(elementwise(np.exp)))(1.0)


def test_large_arrays_on_one_core_do_not_deadlock():
    pin = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    code = f"""
import os
{pin if hasattr(os, "sched_setaffinity") else ""}
import jax, numpy as np, ensemblegpu as eg
fused = eg.jax.elementwise(np.add)
print(jax.jit(lambda x: fused(2 * x, x + 1).max())(np.ones((2048, 2048), np.float32)))
"""
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, timeout=120, check=True
    )
    assert float(done.stdout) == 4


def test_the_callback_of_other_platforms(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, cpu, default: default(*args))
    x = jnp.arange(3.0)
    assert_allclose(jax.jit(jax.vmap(jax.grad(elementwise(np.exp))))(x), np.exp(x), 1e-6)
