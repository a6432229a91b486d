"""Hand-written JAX under `jit`: a fixed-step loop over one array per state, and the LSTM cell."""

import jax
import jax.numpy as jnp
import numpy as np

from .. import models
from . import GPU_BACKENDS, Trial, Unavailable, tsit5


def configure(case, backend):
    if backend in GPU_BACKENDS and jax.default_backend() == "cpu":
        raise Unavailable("this JAX has no GPU support")
    jax.config.update("jax_enable_x64", case.dtype == np.float64)


def _lorenz(case, n):
    @jax.jit
    def solve(rho):
        f = tsit5.lorenz_of(case, rho)

        def step(_, y):
            return tsit5.step(f, y, f(y), case.options["dt"])[0]

        y = tuple(jnp.full_like(rho, x) for x in case.y0)
        return jnp.stack(jax.lax.fori_loop(0, case.steps, step, y), axis=1)

    rho = case.inputs(n)["rho"]
    return Trial(lambda: np.asarray(solve(rho)))


def _hm_lstm(case, n):
    @jax.jit
    def cell(c, f, i, g, z, zb, cotangent):
        value, pullback = jax.vjp(
            lambda *arrays: models.hm_lstm_masked(jnp, jax.nn.sigmoid, *arrays, z, zb), c, f, i, g
        )
        return value, *pullback(cotangent)

    inputs = jax.device_put(case.inputs(n))
    return Trial(lambda: jax.block_until_ready(cell(**inputs)), lambda out: np.stack(out, axis=1))


def prepare(case, n, backend):
    configure(case, backend)
    return (_hm_lstm if case.model is models.hm_lstm else _lorenz)(case, n)
