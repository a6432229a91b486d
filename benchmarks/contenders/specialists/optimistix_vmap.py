"""optimistix: Newton's method for one member, under `jit` and `vmap`."""

import jax
import jax.numpy as jnp
import lineax
import numpy as np
import optimistix

from ... import models
from ...cases import Case
from .. import Trial
from ..jax_by_hand import configure

_models = models.with_namespace(jnp)


def prepare(case: Case, n: int, backend: str) -> Trial:
    configure(case, backend)
    newton = optimistix.Newton(case.options["rtol"], case.options["atol"])

    def root(mean: jax.Array, eccentricity: jax.Array) -> jax.Array:
        return optimistix.root_find(
            lambda y, args: _models.kepler(y, *args),
            newton,
            mean,
            (mean, eccentricity),
            throw=False,
            # Each step's linear solve is then a division.
            tags=frozenset({lineax.diagonal_tag}),
        ).value

    solve, inputs = jax.jit(jax.vmap(root)), case.inputs(n)
    return Trial(lambda: np.asarray(solve(**inputs))[:, None])
