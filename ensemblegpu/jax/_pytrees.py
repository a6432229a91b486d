"""Makes a solution a pytree, so that a function under `jit` or `vmap` can return one."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from ..solution import _PER_MEMBER, Sensitivities, Solution
from ..sweep import Column, Sweep
from ._callbacks import is_traced

_ARRAYS = ("t", *_PER_MEMBER)
_LABELS = ("seed", "method", "backend", "device", "_paths", "_state_names")


def _flatten(solution: Solution) -> tuple[tuple[Any, ...], Hashable]:
    sweep, members = solution._sweep, solution._members
    arrays = {name: getattr(solution, name) for name in _ARRAYS}
    return (arrays, [column.values for column in sweep._columns.values()]), (
        tuple(getattr(solution, name) for name in _LABELS),
        members if isinstance(members, range) else tuple(members.tolist()),
        tuple((name, column.repeat) for name, column in sweep._columns.items()),
        sweep.rows,
        sweep.axes is not None,
    )


def _unflatten(static: Any, children: Any) -> Solution:
    (arrays, swept), (labels, members, repeats, rows, is_grid) = children, static
    columns = {name: Column(x, repeat) for (name, repeat), x in zip(repeats, swept, strict=True)}
    return Solution(
        **arrays,
        **dict(zip(_LABELS, labels, strict=True)),
        _members=members if isinstance(members, range) else np.array(members, np.int64),
        _sweep=Sweep(columns, rows, is_grid=is_grid),
        _has_checked_records=is_traced(arrays["n_events"]),
    )


jax.tree_util.register_dataclass(Sensitivities)
jax.tree_util.register_pytree_node(Solution, _flatten, _unflatten)
