"""Models that are written in JAX: their inputs keep their names."""

import math
import subprocess
import sys

import numpy as np
import pytest

import ensemblegpu as eg

from ..differentiation.problems import TIGHT

jax = pytest.importorskip("jax")
jnp = jax.numpy


def final(fun, args=(), **more):
    return eg.solve_ensemble(eg.ODEProblem(fun, (0, 1), 1.0, args, **more), **TIGHT).y_final[:, 0]


def test_a_switch_is_located(backend):
    fun = jax.jit(lambda t, y, p: y.at[0].set(jnp.where(y[0] > p["at"][0], -1.0, -0.1)))
    sweep = {"p['at'][0]": [0.5, 0.25]}
    problem = eg.ODEProblem(fun, (0, 1), 1.0, ({"at": jnp.zeros(2)},), sweep=sweep)
    solution = eg.solve_ensemble(problem, backend=backend, rtol=1e-3)
    np.testing.assert_allclose(solution.y_final[:, 0], [0.45, 0.225], 1e-9)


def test_a_closure_under_jit_and_grad_is_swept_and_never_stale():
    k = jnp.array(1.0)
    force = jax.jit(jax.grad(lambda y: -k * jnp.sum(y**2) / 2))

    def fun(t, y):
        return force(y)

    force(jnp.ones(1))
    np.testing.assert_allclose(final(fun, sweep={"k": [2.0, 3.0]}), np.exp([-2, -3]), 1e-6)
    k = jnp.array(0.25)
    assert final(fun)[0] == pytest.approx(math.exp(-0.25))


@pytest.mark.parametrize("place", ["model", "args", "closure"])
def test_the_gradient_of_an_equinox_module(place):
    eqx = pytest.importorskip("equinox")

    class Field(eqx.Module):
        net: eqx.nn.MLP
        scale: jax.Array

        def __call__(self, t, y, args=None):
            return self.scale * self.net(y)

    model = Field(eqx.nn.MLP(2, 2, 3, 1, jnp.tanh, key=jax.random.key(0)), jnp.array(1.5))

    def problem_of(model):
        fun, args = {
            "model": (model, ()),
            "args": (lambda t, y, field: jax.vmap(field.net)(y[None])[0] * field.scale, (model,)),
            "closure": (eqx.filter_jit(lambda t, y: model(t, y)), ()),
        }[place]
        return eg.ODEProblem(fun, (0, 1), [1.0, -1.0], args)

    def loss(model):
        return eg.jax.solve(problem_of(model), **TIGHT).y_final.sum()

    def by_midpoints(model):
        def step(y, _):
            return y + model(0, y + model(0, y) / 400) / 200, None

        return jax.lax.scan(step, jnp.array([1.0, -1.0]), length=200)[0].sum()

    transform = eqx.filter_jit if place == "model" else lambda f: f
    found, exact = transform(eqx.filter_grad(loss))(model), eqx.filter_grad(by_midpoints)(model)
    for mine, expected in zip(*map(jax.tree.leaves, (found, exact)), strict=True):
        np.testing.assert_allclose(mine, expected, 1e-3, 1e-5)
    name = {"model": "self", "args": "field", "closure": "model"}[place]
    sweep = {f"{name}.net.layers[1].weight": np.zeros((1, 2, 3))}
    swept = eg.solve_ensemble(problem_of(model).replace(sweep=sweep)).y_final[0]
    np.testing.assert_allclose(swept, np.array([1, -1]) + 1.5 * model.net.layers[1].bias, 1e-6)


def test_neither_framework_is_imported_for_a_plain_model():
    program = (
        "import sys, ensemblegpu as eg;"
        "eg.solve_ensemble(eg.ODEProblem(lambda t, y: -y, (0, 1), 1), backend='cpu');"
        "assert not {'jax', 'torch'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
