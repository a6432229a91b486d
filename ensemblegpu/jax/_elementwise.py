"""A fused function as a JAX operation. The kernel gives the partials, and JAX does the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ..fusion import Fused
from ..fusion.operands import working_dtype
from ..fusion.reading import Reading, read
from ._callbacks import call_on_host, explaining_tracers, is_traced, shape_and_dtype
from ._meshes import axes_of, on_whole_arrays


def elementwise(f: Callable[..., Any], backend: str = "auto") -> Fused:
    """As `ensemblegpu.elementwise`, for JAX arrays, under `jit`, `grad`, `jvp` and `vmap`."""
    return _JaxFused(f, backend)


class _JaxFused(Fused):
    def __call__(self, *arrays: Any) -> Any:
        if not arrays:
            raise TypeError("a fused function needs at least one array")
        given = [jnp.asarray(x) for x in arrays]
        result_type, rank = jnp.result_type(float, *given), max(x.ndim for x in given)
        if result_type.kind == "c":
            raise TypeError(f"the arrays must hold real numbers, not {result_type}")
        dtype = working_dtype([result_type])
        given = [x if x.dtype.kind in "biu" else x.astype(dtype) for x in given]
        # With equal ranks, the axis that `vmap` puts in front of each broadcasts like any other.
        aligned = [jnp.expand_dims(x, range(rank - x.ndim)) for x in given]
        if not is_traced(aligned):
            with explaining_tracers():
                return _Call(self, None).with_partials(aligned, ())[0].astype(result_type)
        call = _Call(self, self._read_for(aligned))
        dimensions = zip(*map(axes_of, aligned), strict=True)
        axes = [next(filter(None, each), None) for each in dimensions]
        return on_whole_arrays(lambda x: _apply(call, *x), aligned, axes).astype(result_type)

    def vjp(self, *arrays: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
        return jax.vjp(self, *arrays)

    def _read_for(self, arrays: Sequence[Any]) -> Reading:
        """The function as it is now: by the time of a callback, its globals may have changed."""
        ones = [np.ones((), x.dtype) for x in arrays]
        with explaining_tracers():
            reading = read(self._f, ones, working_dtype([x.dtype for x in arrays]))
        return reading._replace(data={name: x.copy() for name, x in reading.data.items()})


@dataclass(frozen=True, eq=False)
class _Call:
    fused: Fused
    reading: Reading | None

    def with_partials(self, arrays: Sequence[Any], wrt: Sequence[int]) -> list[Any]:
        def on_host(*arrays: np.ndarray) -> list[np.ndarray]:
            value, pullback = self.fused._linearize(arrays, wrt, self.reading)
            found = (x if isinstance(x, float) else pullback.deliver(x) for x in pullback.partials)
            return [value, *(np.broadcast_to(np.asarray(x, dtype), value.shape) for x in found)]

        def describe() -> list[Any]:
            shape = np.broadcast_shapes(*(x.shape for x in arrays))
            return [shape_and_dtype(shape, dtype)] * (1 + len(wrt))

        dtype = working_dtype([x.dtype for x in arrays])
        return call_on_host(on_host, describe, *arrays)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _apply(call: _Call, *arrays: Any) -> Any:
    return call.with_partials(arrays, ())[0]


def _apply_with_tangent(call: _Call, arrays: Any, tangents: Any) -> tuple[Any, Any]:
    wrt = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
    value, *partials = call.with_partials(arrays, wrt)
    for x in (x for x in arrays if not jax.typeof(x).sharding.mesh.empty):
        value = jnp.where(x > 0, value, value)  # JAX 0.7 wants it on the same mesh as its tangent.
    terms = (each * tangents[i] for i, each in zip(wrt, partials, strict=True))
    return value, sum(terms, next(terms)) if wrt else jnp.zeros_like(value)


_apply.defjvp(_apply_with_tangent, symbolic_zeros=True)
