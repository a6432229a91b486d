"""The solve that JAX calls back, with the model as it was when the call was traced."""

from __future__ import annotations

import copy
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..differentiation.frameworks import Call, split
from ..differentiation.pullback import Pullback
from ..errors import ModelError
from ..planning import derivatives
from ..planning.keeping import keep_inputs
from ..planning.options import Options, parse_seed
from ..planning.plan import Plan, Translation, has_textures, make_plan
from ..problem import Problem
from ..solving import solve_plan
from ..sweep import Column, Sweep
from ._callbacks import TRACER_ERRORS, explaining_tracers, is_traced

# The values that were traced, by their position among the call's. The seed comes last.
Traced = Mapping[int, Any]
# The keys of the latest readings that have been compared with a real model in JAX.
_compared: deque[Any] = deque(maxlen=64)


class HostSolve:
    """Reads the model once: by the time of a callback, its globals and arrays may have changed.

    Attributes:
        skeleton: Of the solution, as `split` gives it.
        empties: The arrays of a solution of no members.
    """

    def __init__(self, call: Call, values: Sequence[Any], seed: Any) -> None:
        self._call = call
        # Shards call back from several threads.
        self._lock = threading.Lock()
        swept, shared = call.by_name(values)
        self._problem = call.problem_of(
            {n: np.broadcast_to(0, x.shape) if is_traced(x) else x for n, x in swept.items()},
            {n: copy.copy(x) for n, x in shared.items() if not is_traced(x)},
        )
        given = {**call.options, "seed": 0 if is_traced(seed) else seed}
        options = Options.parse(self._problem, call.method, given)
        # A solve of no members checks the arguments and gives the shapes, and compiles nothing.
        sweep = _with_columns(self._problem.sweep, {n: x for n, x in swept.items() if is_traced(x)})
        empty = _without_members(self._problem, sweep, shared)
        is_late = is_traced([values, seed])
        textures = not is_late and has_textures(options)  # A texture unit gives no derivative.
        with explaining_tracers():
            translation = Translation(empty, options, textures=textures)
        self._translation = keep_inputs(translation) if is_late else translation
        plan = Plan(self._translation, empty, options.seed)
        skeleton, self.empties = split(solve_plan(plan))
        self._seed = plan.seed
        if is_late and _runs_jax(translation):
            _compare_now(translation, self._problem, swept, shared)
        self.skeleton = replace(
            skeleton,
            seed=None if is_traced(seed) else skeleton.seed,
            _members=range(sweep.rows * empty.paths),
            _sweep=sweep,
        )

    def solve(self, traced: Traced, *, is_differentiated: bool = False) -> list[Any]:
        with self._lock:
            translation = self._for_derivatives if is_differentiated else self._translation
            return split(solve_plan(self._plan(translation, traced)))[1]

    @cached_property
    def _for_derivatives(self) -> Translation:
        translation = copy.copy(self._translation)
        reading = translation.reading = copy.copy(translation.reading)
        reading.spec = reading.spec.for_derivatives()
        reading.key = reading.spec.key()
        return translation

    def differentiated(self, names: Sequence[str]) -> Translation:
        """What `gradients` needs for these inputs. One that has no derivative is refused now."""
        translation = copy.copy(self._for_derivatives)
        if translation.options.executor is not None:
            raise ValueError("a gradient is taken in one process: leave out executor")
        # The forward pass has reported the failures.
        translation.options = replace(translation.options, on_failure="ignore")
        translation.located = translation.located | derivatives.locate(translation.reading, names)
        return translation

    def gradients(
        self, translation: Translation, names: Sequence[str], traced: Traced, cotangents: Any
    ) -> dict[str, Any]:
        with self._lock:
            plan = self._plan(translation, traced)
            return Pullback(plan, solve_plan(plan), names)(**cotangents)

    def _plan(self, translation: Translation, traced: Traced) -> Plan:
        names = self._call.names
        swept = {names[i]: x for i, x in traced.items() if i < self._call.swept}
        shared = {names[i]: x for i, x in traced.items() if self._call.swept <= i < len(names)}
        sweep = _with_columns(self._problem.sweep, swept)
        problem = self._problem.replace(sweep=sweep)._with_shared(shared)
        seed = parse_seed(traced[len(names)].item()) if len(names) in traced else self._seed
        return _LatePlan(translation, problem, seed)


class _LatePlan(Plan):
    def check_model(self) -> None:
        """A difference from the real function is no fault if that has changed since it was read."""
        if _runs_jax(self.translation):
            return
        try:
            super().check_model()
        except ModelError:
            make_plan(self.problem, self.options).check_model()
        except TRACER_ERRORS:
            pass  # A variable that was given by name holds a tracer, so Python cannot run it.


def _runs_jax(translation: Translation) -> bool:
    return translation.reading.reader.uses("JAX")


def _compare_now(
    translation: Translation, problem: Problem, swept: Mapping[str, Any], shared: Mapping[str, Any]
) -> None:
    """JAX may deadlock if it is run from its own callback, so a model in it is compared before.

    The traced values are not known yet, and others stand in for them.
    """
    if translation.reading.key in _compared:
        return
    random = np.random.default_rng(0)

    def example(x: Any) -> np.ndarray:
        is_float = np.issubdtype(x.dtype, np.inexact)
        return (random.uniform(0.1, 0.9, x.shape) if is_float else np.ones(x.shape)).astype(x.dtype)

    swept, shared = ({n: example(x) for n, x in d.items() if is_traced(x)} for d in (swept, shared))
    problem = problem.replace(sweep=_with_columns(problem.sweep, swept))._with_shared(shared)
    translation.reading.check(problem, lambda row: problem.t_span)
    _compared.append(translation.reading.key)


def _with_columns(sweep: Sweep, arrays: Mapping[str, Any]) -> Sweep:
    """JAX's arrays never change, so they are not copied."""
    sweep = copy.copy(sweep)
    sweep._columns = sweep._columns | {name: Column(x) for name, x in arrays.items()}
    return sweep


def _without_members(problem: Problem, sweep: Sweep, shared: Mapping[str, Any]) -> Problem:
    """The problem with a sweep of no rows, which also stands in for shared values not yet known."""
    if both := sweep.keys() & shared.keys():
        raise ValueError(f"{both.pop()!r} is both swept and shared: give it once")
    empty = {n: np.empty((0, *x.shape[1:]), x.dtype) for n, (x, _) in sweep._columns.items()}
    empty |= {n: np.empty((0, *x.shape), x.dtype) for n, x in shared.items() if is_traced(x)}
    columns = {name: Column(x) for name, x in empty.items()}
    return problem.replace(sweep=Sweep(columns, 0, item_names=sweep.item_names, plain=sweep.plain))
