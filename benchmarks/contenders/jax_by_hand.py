"""Hand-written JAX under `jit`: fixed-step loops, and the LSTM cell."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from .. import large_models, models
from ..cases import Case
from . import GPU_BACKENDS, Trial, Unavailable, dopri5, tsit5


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


def _array_model(case: Case, n: int) -> Trial:
    # The constants are built by NumPy, and only the right-hand side is traced.
    module = models.with_namespace(np, large_models.__spec__)
    rhs = getattr(module, case.build.__name__)(case.model_size)[0]
    module.np = SimpleNamespace(**vars(jnp) | {"ravel": lambda rows: jnp.stack(rows).ravel()})
    h = case.options["dt"]
    # A step's last slope is carried over, or else dropped by XLA and computed by the next step.
    # Both make six evaluations, and each model takes the way that is faster for it.
    carried = case.build is large_models.lindblad

    @jax.jit
    @jax.vmap
    def solve(K: jax.Array) -> jax.Array:
        def step(_: int, carry: tuple) -> tuple:
            y = carry[0]
            slopes = [carry[1] if carried else rhs(0.0, y, K)]
            for row in dopri5.A:
                stage = sum((h * w * k for w, k in zip(row, slopes, strict=True) if w), y)
                slopes.append(rhs(0.0, stage, K))
            return stage, slopes[-1] if carried else None

        y0 = jnp.asarray(case.y0)
        return jax.lax.fori_loop(0, case.steps, step, (y0, rhs(0.0, y0, K) if carried else None))[0]

    K = case.inputs(n)["K"]
    return Trial(lambda: np.asarray(solve(K)))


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
    if case.build:
        return _array_model(case, n)
    return (_hm_lstm if case.model is models.hm_lstm else _lorenz)(case, n)
