"""A solve as a JAX operation. Both passes are pure callbacks, so the backward one solves again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from .._frameworks import Call, join, pullback_arguments, split
from ..gradients import vjp
from ..problem import Problem
from ..solution import Solution
from ..solve import solve_ensemble
from ..sweep import Column, Sweep, as_sweep
from . import _pytrees  # noqa: F401
from ._callbacks import call_on_host, is_traced, shape_and_dtype


def solve(
    problem: Problem,
    method: str | None = None,
    *,
    sweep: Any = None,
    shared: Any = None,
    **options: Any,
) -> Solution:
    """As `solve_ensemble`, with JAX arrays in and out, under `jit`, `grad` and `vmap`.

    Gradients flow from `y`, `y_final`, `t_final` and `summaries` to `sweep` and `shared`. Arrays
    travel through host memory. `seed` may be a traced integer.

    Args:
        sweep: By name, arrays with a row for each row of the sweep. It replaces the problem's own.
        shared: By name, arrays that give an input one new value for all members.
    """
    seed = options.pop("seed", None)
    if isinstance(seed, jax.Array) and (seed.ndim or not jnp.issubdtype(seed.dtype, jnp.number)):
        raise TypeError(
            f"seed must be one integer, not {seed.dtype} of shape {seed.shape}. "
            "From a key, pass seed=jax.random.bits(key)"
        )
    call, given = Call.of(problem, method, sweep, shared, options)
    operation = _Operation(call, [_as_operand(x) for x in given], _as_operand(seed))
    solution = join(operation.skeleton, operation.apply(), jnp.asarray)
    # Counts that are traced cannot be compared with `record` until they leave the transformation.
    return replace(solution, _has_checked_records=is_traced(solution.n_events))


class _Operation:
    """One solve, as a function of those of its values, and its seed, that are traced."""

    def __init__(self, call: Call, values: list[Any], seed: Any) -> None:
        self._call = call
        sweep = _sweep_of(call, values)
        # A solve of no members checks the arguments and gives the shapes, and compiles nothing.
        problem = _without_members(call, values, sweep)
        known = {**call.options, "seed": 0 if is_traced(seed) else seed}
        skeleton, empties = split(solve_ensemble(problem, call.method, **known))
        size = sweep.rows * problem.paths
        reported = None if is_traced(seed) else skeleton.seed
        self.skeleton = replace(skeleton, seed=reported, _members=range(size), _sweep=sweep)
        self._results = [shape_and_dtype((size, *x.shape[1:]), x.dtype) for x in empties]
        everything = dict(enumerate([*values, seed if is_traced(seed) else skeleton.seed]))
        self._traced = {i: x for i, x in everything.items() if is_traced(x)}
        self._fixed = [None if i in self._traced else x for i, x in everything.items()]

    def apply(self) -> list[Any]:
        function = jax.custom_vjp(self._solve)
        function.defvjp(self._forward, self._backward, symbolic_zeros=True)
        return function(self._traced)

    def _arguments(self, traced: dict[int, np.ndarray]) -> tuple[Problem, dict[str, Any]]:
        *values, seed = (traced.get(i, x) for i, x in enumerate(self._fixed))
        options = {**self._call.options, "seed": seed if seed is None else int(seed)}
        return self._call.problem_with(values), options

    def _solve(self, traced: dict[int, Any]) -> list[Any]:
        def on_host(traced: dict[int, np.ndarray]) -> list[np.ndarray]:
            problem, options = self._arguments(traced)
            return split(solve_ensemble(problem, self._call.method, **options))[1]

        return call_on_host(on_host, lambda: self._results, traced, vmap_method="sequential")

    def _forward(self, primals: dict[int, Any]) -> tuple[list[Any], Any]:
        traced = {i: primal.value for i, primal in primals.items()}
        # As keys, the positions stay Python integers through any transformation.
        wrt = {i: None for i, primal in primals.items() if primal.perturbed}
        return self._solve(traced), (traced, wrt)

    def _backward(self, residuals: Any, cotangents: Sequence[Any]) -> tuple[dict[int, Any]]:
        traced, wrt = residuals
        names = {i: self._call.names[i] for i in wrt}
        described = {i: shape_and_dtype(traced[i].shape, traced[i].dtype) for i in wrt}
        live = [None if _is_zero(each) else each for each in cotangents]
        # JAX's cotangent of a complex number is the conjugate of PyTorch's.
        arguments = pullback_arguments(self.skeleton, live, jnp.conj)

        def on_host(traced: dict[int, np.ndarray], arguments: dict[str, Any]) -> dict[int, Any]:
            problem, options = self._arguments(traced)
            options["on_failure"] = "ignore"  # The forward pass has reported them.
            _, pullback = vjp(problem, list(names.values()), self._call.method, **options)
            found = pullback(**arguments)
            return {
                i: np.asarray(found[names[i]], like.dtype).reshape(like.shape)
                for i, like in described.items()
            }

        gradients = {}
        if arguments:
            operands = traced, arguments
            gradients = call_on_host(
                on_host, lambda: described, *operands, vmap_method="sequential"
            )
        return ({i: gradients.get(i) for i in traced},)


def _as_operand(x: Any) -> Any:
    """What is not traced stays out of JAX: it keeps its 64 bits, and a callback may use it."""
    if is_traced(x):
        return jnp.asarray(x)
    return np.asarray(x)[()] if isinstance(x, jax.Array) else x


def _is_zero(cotangent: Any) -> bool:
    return isinstance(cotangent, SymbolicZero) or cotangent.dtype == jax.dtypes.float0


def _sweep_of(call: Call, values: list[Any]) -> Sweep:
    swept = dict(zip(call.names[: call.swept], values, strict=False))
    if not swept:
        return call.problem.sweep
    traced = {name: x for name, x in swept.items() if is_traced(x)}
    checked = as_sweep(swept | {n: np.broadcast_to(0, x.shape) for n, x in traced.items()})
    return Sweep(checked._columns | {n: Column(x) for n, x in traced.items()}, checked.rows)


def _without_members(call: Call, values: list[Any], sweep: Sweep) -> Problem:
    """The problem with a sweep of no rows, which also stands in for shared values not yet known."""
    shared = dict(zip(call.names[call.swept :], values[call.swept :], strict=True))
    empty = {n: np.empty((0, *x.shape[1:]), x.dtype) for n, (x, _) in sweep._columns.items()}
    if both := empty.keys() & shared.keys():
        raise ValueError(f"{both.pop()!r} is both swept and shared: give it once")
    empty |= {n: np.empty((0, *x.shape), x.dtype) for n, x in shared.items() if is_traced(x)}
    known = {name: x for name, x in shared.items() if not is_traced(x)}
    no_rows = Sweep({name: Column(x) for name, x in empty.items()}, 0)
    return call.problem.replace(sweep=no_rows)._with_shared(known)
