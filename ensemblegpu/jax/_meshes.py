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


def on_mesh_of(arrays: Any, operands: Any) -> Any:
    """The arrays whole on the operands' mesh, and typed as differing by shard if any operand is."""
    if get_abstract_mesh().manual_axes and (leaves := jax.tree.leaves(operands)):
        # XLA folds it away, and it is the one spelling that every version of JAX has.
        true = reduce(operator.and_, (jnp.ones_like(x, bool, shape=()) for x in leaves))
        arrays = jax.tree.map(lambda x: jnp.where(true, x, x), arrays)
    return _split(arrays, _explicit_mesh(operands), ())


def axes_of(array: Any) -> tuple[Any, ...]:
    """For each dimension, the explicit axes of the mesh that it is split over, or None."""
    spec = tuple(jax.typeof(array).sharding.spec)
    return spec + (None,) * (array.ndim - len(spec))


def on_whole_arrays(function: Callable[[Any], Any], operands: Any, axes: Sequence[Any]) -> Any:
    """`function(operands)`, with its results' leading dimensions split over these explicit axes."""
    mesh = _explicit_mesh(operands)
    if mesh is None and not get_abstract_mesh().manual_axes:
        return function(operands)
    # Outside `jit`, `shard_map` has no rule for symbolic zeros.
    return jax.jit(lambda x: _split(function(on_mesh_of(x, x)), mesh, axes))(operands)


def _explicit_mesh(arrays: Any) -> Any:
    meshes = (jax.typeof(x).sharding.mesh for x in jax.tree.leaves(arrays))
    return next((each for each in meshes if AxisType.Explicit in each.axis_types), None)


def _split(arrays: Any, mesh: Any, axes: Sequence[Any]) -> Any:
    return arrays if mesh is None else reshard(arrays, NamedSharding(mesh, PartitionSpec(*axes)))
