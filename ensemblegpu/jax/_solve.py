"""A solve as a JAX operation. Both passes are pure callbacks, so the backward one solves again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ..differentiation.frameworks import TRACKED_OPTION, Call, join, pullback_arguments
from ..problem import Problem
from ..solution import Solution
from . import _pytrees  # noqa: F401
from ._callbacks import call_for_each_item, is_traced, shape_and_dtype
from ._host import HostSolve
from ._meshes import axes_of, on_whole_arrays, shards


def solve(
    problem: Problem,
    method: str | None = None,
    *,
    sweep: Any = None,
    shared: Any = None,
    **options: Any,
) -> Solution:
    """As `solve_ensemble`, with JAX arrays in and out, under `jit`, `grad` and `vmap`.

    Gradients flow from `y`, `y_final`, `t_final` and `summaries` to `sweep`, `shared` and the
    problem's Equinox modules. Arrays travel through host memory. `seed` may be a traced integer.

    Args:
        sweep: By name, arrays with a row for each row of the sweep. Some of the problem's swept
            names replace those columns, and all or none of them its whole sweep.
        shared: By name, arrays that give an input one new value for all members.
    """
    seed = _seed(options.pop("seed", None), problem)
    for name, option in options.items():
        if is_traced([option]):
            remedy = "make it with NumPy, from static values"
            raise TypeError(TRACKED_OPTION.format(f"{name} is traced by JAX", remedy))
    call, given = Call.of(problem, method, sweep, shared, options, is_traced)
    operation = _Operation(call, [_as_operand(x) for x in given], _as_operand(seed))
    solution = join(operation.host.skeleton, operation.apply(), jnp.asarray)
    # Counts that are traced cannot be compared with `record` until they leave the transformation.
    return replace(solution, _has_checked_records=is_traced(solution.n_events))


def _seed(seed: Any, problem: Problem) -> Any:
    if isinstance(seed, jax.Array) and (seed.ndim or not jnp.issubdtype(seed.dtype, jnp.integer)):
        raise TypeError(
            f"seed must be one integer, not {seed.dtype} of shape {seed.shape}. "
            "From a key, pass seed=jax.random.bits(key)"
        )
    if seed is None and problem._is_seeded and shards() > 1:
        raise ValueError(
            "a seed of None is drawn once, so every shard would have the same noise: give each its "
            "own, as in seed=1234 + jax.lax.axis_index(name)"
        )
    return seed


class _Operation:
    """One solve, as a function of those of its values, and its seed, that are traced."""

    def __init__(self, call: Call, values: list[Any], seed: Any) -> None:
        self._call = call
        self.host = HostSolve(call, values, seed)
        self._traced = {i: x for i, x in enumerate([*values, seed]) if is_traced(x)}

    def apply(self) -> list[Any]:
        if not self._traced:
            return self._solve({})
        function = jax.custom_vjp(lambda traced: self._solve(traced))
        function.defvjp(self._forward, self._backward, symbolic_zeros=True)
        rows = (axes_of(x)[0] for i, x in self._traced.items() if i < self._call.swept)
        return on_whole_arrays(function, self._traced, [next(filter(None, rows), None)])

    def _solve(self, traced: dict[int, Any], *, is_differentiated: bool = False) -> list[Any]:
        def describe() -> list[Any]:
            size = len(self.host.skeleton)
            return [shape_and_dtype((size, *x.shape[1:]), x.dtype) for x in self.host.empties]

        solve = partial(self.host.solve, is_differentiated=is_differentiated)
        return call_for_each_item(solve, describe, traced)

    def _forward(self, primals: dict[int, Any]) -> tuple[list[Any], Any]:
        traced = {i: primal.value for i, primal in primals.items()}
        # As keys, the positions stay Python integers through any transformation.
        wrt = {i: None for i, primal in primals.items() if primal.perturbed}
        return self._solve(traced, is_differentiated=True), (traced, wrt)

    def _backward(self, residuals: Any, cotangents: Sequence[Any]) -> tuple[dict[int, Any]]:
        traced, wrt = residuals
        live = [None if _is_zero(each) else each for each in cotangents]
        # JAX's cotangent of a complex number is the conjugate of PyTorch's.
        arguments = pullback_arguments(self.host.skeleton, live, jnp.conj)
        # A seed that is a float may be differentiated, and has no say.
        names = {i: self._call.names[i] for i in wrt if i < len(self._call.names)}
        if not (arguments and names):
            return (dict.fromkeys(traced),)
        described = {i: shape_and_dtype(traced[i].shape, traced[i].dtype) for i in names}
        translation = self.host.differentiated(list(names.values()))

        def on_host(traced: dict[int, np.ndarray], arguments: dict[str, Any]) -> dict[int, Any]:
            found = self.host.gradients(translation, list(names.values()), traced, arguments)
            return {
                i: np.asarray(found[names[i]], like.dtype).reshape(like.shape)
                for i, like in described.items()
            }

        gradients = call_for_each_item(on_host, lambda: described, traced, arguments)
        return ({i: gradients.get(i) for i in traced},)


def _as_operand(x: Any) -> Any:
    """What is not traced stays out of JAX: it keeps its 64 bits, and a callback may use it."""
    if not is_traced(x):
        return np.asarray(x)[()] if isinstance(x, jax.Array) else x
    if any(isinstance(each, Mapping) for each in (x if isinstance(x, list | tuple) else [x])):
        raise TypeError(
            "traced values must be in an array or a list, not a dict: give each by its own name, "
            """as in shared={"p['k']": k}"""
        )
    x = jnp.asarray(x)
    # NumPy has no bfloat16, and float32 holds every narrower float.
    is_narrow = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4
    return x.astype(np.float32) if is_narrow else x


def _is_zero(cotangent: Any) -> bool:
    return isinstance(cotangent, SymbolicZero) or cotangent.dtype == jax.dtypes.float0
