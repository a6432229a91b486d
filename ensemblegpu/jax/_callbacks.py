"""Calling the backends from JAX, through host memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def call_on_host(
    function: Callable[..., Any], describe: Callable[[], Any], *operands: Any, vmap_method: str
) -> Any:
    """Apply a pure function from pytrees of NumPy arrays to another.

    Args:
        describe: Gives the shapes and dtypes of the results. It is called only while tracing:
            otherwise the function runs at once, and its errors reach the caller as they are.
    """

    def on_host(*arrays: Any) -> Any:
        return function(*jax.tree.map(np.asarray, arrays))

    if not is_traced(operands):
        return jax.tree.map(jnp.asarray, on_host(*operands))
    described = describe()

    def returning(*arrays: Any) -> Any:
        return jax.tree.map(lambda x, like: np.asarray(x, like.dtype), on_host(*arrays), described)

    def in_place(_: Any, targets: Any, *arrays: Any) -> None:
        jax.tree.map(np.copyto, jax.tree.map(np.asarray, targets), on_host(*arrays))

    # On the CPU `pure_callback` copies its operands in the thread pool that is waiting for it, and
    # with few cores that never ends.
    callback = partial(
        jax.lax.platform_dependent,
        cpu=buffer_callback(in_place, described, vmap_method=vmap_method),
        default=partial(jax.pure_callback, returning, described, vmap_method=vmap_method),
    )
    guarded = jax.custom_jvp(lambda *arrays: callback(*arrays))
    guarded.defjvp(_refuse_second_derivatives)
    return guarded(*operands)


def _refuse_second_derivatives(primals: Any, tangents: Any) -> NoReturn:
    """Callers have rules for the first, so a callback is differentiated only for a second."""
    raise ValueError(
        "ensemblegpu.jax has first derivatives only: for a second, take finite differences of the "
        "gradient"
    )


def shape_and_dtype(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
    """Without `jax_enable_x64`, JAX holds 64-bit results in 32 bits."""
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))
