"""Calling the backends from JAX, through host memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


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
    if not is_traced(operands):
        return jax.tree.map(jnp.asarray, function(*jax.tree.map(np.asarray, operands)))
    described = describe()

    def callback(*arrays: Any) -> Any:
        results = function(*jax.tree.map(np.asarray, arrays))
        return jax.tree.map(lambda x, like: np.asarray(x, like.dtype), results, described)

    return jax.pure_callback(callback, described, *operands, vmap_method=vmap_method)


def shape_and_dtype(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
    """Without `jax_enable_x64`, JAX holds 64-bit results in 32 bits."""
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))
