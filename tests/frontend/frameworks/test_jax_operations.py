"""Functions in JAX, against JAX's own results."""

import math
from importlib import import_module

import numpy as np
import pytest

import ensemblegpu as eg

from ..harness import Model
from .harness import assert_reads

jax = pytest.importorskip("jax")
jnp, lax, special = jax.numpy, jax.lax, pytest.importorskip("jax.scipy.special")
enable_x64 = (jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")).enable_x64

MATRIX = jnp.arange(16.0).reshape(4, 4) % 5
KNOTS = np.linspace(0, 6, 7)


def energy(q):
    return jnp.sum(q[2:] ** 2) / 2 - jnp.cos(q[0]) * len(q) + jnp.tanh(q[0] * q[1])


FORCE = jax.jit(jax.grad(energy))


@jax.custom_jvp
def smooth(x):
    return jnp.log1p(jnp.exp(x))


smooth.defjvp(lambda x, dx: (smooth(*x), dx[0] * jax.nn.sigmoid(*x)))


def elementary(t, y):
    a, b, c, d = y
    first = jnp.array([jnp.sin(a) * 0.1, jnp.arctan2(b, c), abs(d) ** 1.3, -jnp.round(3 * t) % 2])
    second = jax.nn.softplus(y) + jax.nn.gelu(y) * jax.nn.softmax(y) + jax.nn.relu(y)
    return first + second + special.erf(y) * special.gammaln(t + 1) + jnp.clip(y, -1, 0.5)


def updates(t, y):
    i = jnp.floor(t).astype(int)
    dy = y.at[0].set(y[1]).at[1:3].add(t).at[jnp.array([3, 3])].add(y[:2]).at[i].multiply(0.5)
    alias = dy
    dy += lax.dynamic_slice(y, (i,), (2,)).sum() + y[i] + y.at[i].get(mode="fill", fill_value=7)
    return lax.dynamic_update_slice(dy, y[:1], (i,)) - alias / 3


def shapes(t, y):
    grid = jnp.pad(y.reshape(2, 2).T, 1)[::-1, 1:3].ravel()
    moved = jnp.roll(y, 1) + jnp.tile(y[:2], 2) * jnp.cumsum(y) + jnp.sort(y) + y[jnp.argmax(y)]
    products = MATRIX @ y + jnp.einsum("i,ij,j->i", y, MATRIX, y) + jnp.outer(y, y).diagonal()
    return jnp.concatenate(jnp.split(grid, 2)[::-1])[2:6] + moved + products


def signals(t, y):
    waves = jnp.fft.irfft(1j * jnp.fft.rfft(y), 4) + jnp.convolve(y, y[:3], "same")
    return waves + jnp.interp(t, KNOTS, KNOTS**2) + jnp.linalg.norm(y) + jnp.diff(y, prepend=t)


def algebra(t, y):
    mass = MATRIX + jnp.diag(y) + t
    return jnp.linalg.solve(mass, y) + jnp.linalg.inv(mass[:2, :2]).sum() + jnp.linalg.det(mass)


def derivatives(t, y):
    def potential(q):
        return t * y[0] * smooth(q).sum()

    inner = jax.grad(potential)(y) + jax.jacfwd(lambda q: q * q[::-1])(y) @ y
    return (
        inner + FORCE(y) + jax.hessian(energy)(y)[0] + jax.vmap(lambda x, r: x * r @ y)(y, MATRIX)
    )


def control(t, y):
    chosen = lax.cond(y[0] > 0, lambda x: x * t, jnp.cos, y)
    chosen += lax.switch(t.astype(int), [jnp.sin, lambda x: x + y, jnp.exp], y)
    last, rows = lax.scan(lambda c, x: (c * 0.5 + x, c * x), t, y, reverse=True)
    looped = lax.fori_loop(0, 300, lambda i, x: x + jnp.sin(x + i) / 300, y)
    root = lax.while_loop(lambda x: abs(x * x - t) > 1e-13, lambda x: (x + t / x) / 2, 1 + t)
    halved = jax.vmap(lambda x: lax.while_loop(lambda x: x > 0.1, lambda x: x / 2, x))(y)
    return chosen + rows + last + looped + root + halved


def mixed(t, y):
    rate = jnp.exp(-t) if y[0] > 0 else math.cos(jnp.sum(y))
    dy = np.array(jnp.sin(y)) * rate
    return [dy[0], np.tanh(dy[1]), float(dy[2]), max(dy[3], 0.0)]


def narrow(t, y):
    total, _ = lax.scan(lambda c, x: (c + 0.1 * x, None), jnp.zeros((), y.dtype), y)
    return jnp.array([0.1, 0.2, 0.3, 1e-50]) * total + MATRIX[0] * 0.1


@pytest.mark.parametrize(
    "function", [elementary, updates, shapes, signals, algebra, derivatives, control, mixed]
)
def test_operations(function):
    exact = function if function is mixed else jax.jit(function)

    def in_jax(t, y):
        with enable_x64(True):
            return np.array(exact(jnp.asarray(t), jnp.asarray(y)))

    # Without `jit`, JAX is slow to run a function for the first time.
    assert_reads(function, in_jax, compares=function in (updates, mixed))


def test_constants_keep_their_digits_though_jax_is_in_32_bits():
    weights = np.array([0.1, 0.2, 0.3, 1e-50])
    assert_reads(jax.jit(narrow), lambda t, y: (weights * y.sum() + np.arange(4)) * 0.1)


def eigenvalues(t, y):
    def inner(q):
        return jnp.linalg.eigvals(jnp.diag(q)).real

    return jax.vmap(inner)(y[None])[0]


def branching(t, y):
    return jax.grad(lambda q: q[0] if q[0] > 0 else q[1])(y)


def masked(t, y):
    return y * jnp.asarray(y)[y > 0].sum()


def noisy(t, y):
    return y + jax.random.normal(jax.random.key(0), (4,))


@pytest.mark.parametrize(
    ("function", "line", "message"),
    [
        (eigenvalues, 2, "JAX's operation `eig`.*Write it with"),
        (branching, 1, "function that JAX transforms.*lax.cond"),
        (masked, 1, "a mask.*jnp.where"),
        (noisy, 1, "random numbers.*SDEProblem"),
    ],
)
def test_refusals(function, line, message):
    line += function.__code__.co_firstlineno
    with pytest.raises(eg.ModelError, match=f"test_jax_operations.py, line {line},.*{message}"):
        Model(function, 4)
