"""The part of an array's type that says how it lies on a mesh of devices, which a callback loses.

Inputs are gathered before a rule of differentiation sees them, and results spread after it, so that
JAX's own transposes sum and shard the gradients.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding, PartitionSpec, get_abstract_mesh, reshard


def shards() -> int:
    """How many instances of the calling code `shard_map` runs."""
    mesh = get_abstract_mesh()
    return math.prod(mesh.shape[name] for name in mesh.manual_axes)


def varying_like(results: Any, operands: Any) -> Any:
    """Inside `shard_map`, the results typed as differing wherever any of the operands does."""
    if not get_abstract_mesh().manual_axes or not (leaves := jax.tree.leaves(operands)):
        return results
    # XLA folds it away, and it is the one spelling that every version of JAX has.
    true = reduce(operator.and_, (jnp.ones_like(x, bool, shape=()) for x in leaves))
    return jax.tree.map(lambda x: jnp.where(true, x, x), results)


def axes_of(array: Any) -> tuple[Any, ...]:
    """For each dimension, the explicit axes of the mesh that it is split over, or None."""
    spec = tuple(jax.typeof(array).sharding.spec)
    return spec + (None,) * (array.ndim - len(spec))


def on_whole_arrays(function: Callable[[Any], Any], operands: Any, axes: Sequence[Any]) -> Any:
    """`function(operands)`, with its results' leading dimensions split over these explicit axes."""
    meshes = (jax.typeof(x).sharding.mesh for x in jax.tree.leaves(operands))
    mesh = next((each for each in meshes if AxisType.Explicit in each.axis_types), None)
    if mesh is None and not get_abstract_mesh().manual_axes:
        return function(operands)

    def placed(tree: Any, *spec: Any) -> Any:
        return tree if mesh is None else reshard(tree, NamedSharding(mesh, PartitionSpec(*spec)))

    # Outside `jit`, `shard_map` has no rule for symbolic zeros, and a mesh must be entered.
    @jax.jit
    def whole(operands: Any) -> Any:
        return placed(function(placed(varying_like(operands, operands))), *axes)

    return whole(operands)
