"""Makes a solution a pytree, so that a function under `jit` or `vmap` can return one."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from ..arguments.inputs import ByInput
from ..solution import _PER_MEMBER, Sensitivities, Solution
from ..sweep import Column, Sweep
from ._callbacks import is_traced

_ARRAYS = ("t", *_PER_MEMBER)
_LABELS: tuple[str, ...] = ("seed", "_method", "backend", "device", "_paths", "_state_names")
_LABELS += ("_has_own_times", "_keeps_last")
_INDICES = ("_members", "_kept_rows")


def _flatten(solution: Solution) -> tuple[tuple[Any, ...], Hashable]:
    sweep, indices = solution._sweep, (getattr(solution, name) for name in _INDICES)
    arrays = {name: getattr(solution, name) for name in _ARRAYS}
    return (arrays, [column.values for column in sweep._columns.values()]), (
        tuple(getattr(solution, name) for name in _LABELS),
        tuple(tuple(x.tolist()) if isinstance(x, np.ndarray) else x for x in indices),
        tuple((name, column.repeat) for name, column in sweep._columns.items()),
        sweep.rows,
        sweep.axes is not None,
        sweep.labels,
    )


def _unflatten(static: Any, children: Any) -> Solution:
    (arrays, swept), (labels, indices, repeats, rows, is_grid, index) = children, static
    columns = {name: Column(x, repeat) for (name, repeat), x in zip(repeats, swept, strict=True)}
    restored: list[Any] = [np.array(x, np.int64) if isinstance(x, tuple) else x for x in indices]
    return Solution(
        **arrays,
        **dict(zip(_LABELS, labels, strict=True)),
        **dict(zip(_INDICES, restored, strict=True)),
        _sweep=Sweep(columns, rows, is_grid=is_grid, labels=index),
        _has_checked_records=is_traced(arrays["n_events"]),
    )


def _flatten_by_input(each: ByInput) -> tuple[list[Any], Hashable]:
    return list(each.values()), tuple(each)


def _unflatten_by_input(names: Any, values: Any) -> ByInput:
    return ByInput(zip(names, values, strict=True))


jax.tree_util.register_pytree_node(ByInput, _flatten_by_input, _unflatten_by_input)
jax.tree_util.register_dataclass(Sensitivities)
jax.tree_util.register_pytree_node(Solution, _flatten, _unflatten)
