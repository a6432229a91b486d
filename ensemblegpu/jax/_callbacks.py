"""Calling the backends from JAX, through host memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from ..differentiation.frameworks import TRACKED_IN_THE_MODEL
from ..errors import ModelError
from ._meshes import on_mesh_of

TRACER_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.UnexpectedTracerError,
)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


@contextmanager
def explaining_tracers() -> Iterator[None]:
    """Give the remedy if the user's functions take the numbers out of a tracer."""
    try:
        yield
    except ModelError as error:
        if not isinstance(error.__cause__, TRACER_ERRORS):
            raise
        remedy = "do the same, or make it with NumPy"
        raise TypeError(TRACKED_IN_THE_MODEL.format("a value that JAX traces", remedy)) from error


def call_on_host(function: Callable[..., Any], describe: Callable[[], Any], *operands: Any) -> Any:
    """Apply a pure function from pytrees of NumPy arrays to another.

    Each `vmap` puts an axis in front of every array, of length one where it is not mapped.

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
        cpu=buffer_callback(in_place, described, vmap_method="expand_dims"),
        default=partial(jax.pure_callback, returning, described, vmap_method="expand_dims"),
    )
    guarded = jax.custom_jvp(lambda *arrays: callback(*arrays))
    guarded.defjvp(_refuse_second_derivatives)
    return on_mesh_of(guarded(*operands), operands)


def call_for_each_item(
    function: Callable[..., Any], describe: Callable[[], Any], *operands: Any
) -> Any:
    """As `call_on_host`, for a function that knows nothing of `vmap`.

    JAX's own sequential method cannot map over an axis that is sharded.
    """
    if not is_traced(operands):
        return call_on_host(function, describe, *operands)
    described, rank = describe(), jnp.ndim(jax.tree.leaves(operands)[0])

    def looped(*arrays: Any) -> Any:
        leaves, tree = jax.tree.flatten(arrays)
        if not (mapped := leaves[0].ndim - rank):
            return function(*arrays)
        batch = np.broadcast_shapes(*(x.shape[:mapped] for x in leaves))
        leaves = [np.broadcast_to(x, batch + x.shape[mapped:]) for x in leaves]
        results = jax.tree.map(lambda x: np.empty(batch + x.shape, x.dtype), described)
        for index in np.ndindex(batch):
            found = function(*jax.tree.unflatten(tree, [x[*index, ...] for x in leaves]))
            for result, item in zip(jax.tree.leaves(results), jax.tree.leaves(found), strict=True):
                result[index] = item
        return results

    return call_on_host(looped, lambda: described, *operands)


def _refuse_second_derivatives(primals: Any, tangents: Any) -> NoReturn:
    """Callers have rules for the first, so a callback is differentiated only for a second."""
    raise ValueError(
        "ensemblegpu.jax has first derivatives only: for a second, take finite differences of the "
        "gradient"
    )


def shape_and_dtype(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
    """Without `jax_enable_x64`, JAX holds 64-bit results in 32 bits."""
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))
