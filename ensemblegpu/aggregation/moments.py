"""Count, mean, variance and extremes of each column, leaving out NaN."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .. import backends, execution, ir
from ..execution.job import Job
from ..ir import Op
from ..ir.core.launch import FIRST_MEMBER, Output
from ..status import Status

# A thread reduces this many rows of one column. More would leave a GPU idle and lose digits in the
# sums; fewer would leave more to merge.
_ROWS_A_THREAD = 512
_FIELDS = ("count", "mean", "m2", "low", "high")
_OUTPUTS = {name: Output((), np.dtype(np.float64)) for name in _FIELDS}


@dataclass(frozen=True)
class Moments:
    """Float64 arrays with an item for each column.

    Attributes:
        m2: The sum of squared deviations from the mean, which merges without cancellation.
    """

    count: np.ndarray
    mean: np.ndarray
    m2: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @staticmethod
    def empty(columns: int) -> Moments:
        return Moments(*np.repeat([[0], [0], [0], [math.inf], [-math.inf]], columns, axis=1))

    @staticmethod
    def of(values: Any, status: Any, runtime: backends.Runtime, threads: int | None) -> Moments:
        """Reduced on the device. A row whose `status` is `NOT_FINISHED` may hold anything."""
        rows, columns, real = len(values), math.prod(values.shape[1:]), ir.Type.of(values.dtype)

        def reduced(job: Job, rows: int) -> tuple[dict[str, Any], int, bool]:
            groups = math.ceil(rows / _ROWS_A_THREAD)
            stays = groups > 1 and not runtime.uses_host_memory
            how: dict[str, Any] = {"threads": threads, "on_device": stays, "progress": False}
            return execution.run(job, [runtime], range(groups * columns), **how), groups, stays

        given = {"values": values, "status": status, "rows": rows, "columns": columns}
        job = Job(("moments", real), partial(_kernel, real), given, {}, _OUTPUTS)
        found, groups, stays = reduced(job, rows)
        while stays:  # Only one group crosses the bus.
            given = {f"each_{name}": found[name] for name in _FIELDS}
            given |= {"rows": groups, "columns": columns}
            job = Job("pooled moments", _pooling_kernel, given, {}, _OUTPUTS)
            found, groups, stays = reduced(job, groups)
        return _pooled(*(found[name].reshape(groups, columns) for name in _FIELDS))

    def merge(self, other: Moments) -> Moments:
        return _pooled(*(np.stack([getattr(self, name), getattr(other, name)]) for name in _FIELDS))


@np.errstate(over="ignore", invalid="ignore")
def _pooled(
    count: np.ndarray, mean: np.ndarray, m2: np.ndarray, low: np.ndarray, high: np.ndarray
) -> Moments:
    """Merge groups, which lie along the first axis, by Chan, Golub and LeVeque's formula."""
    total = count.sum(0)
    # Distances from one group's mean are small, and all zero if the values are all equal.
    anchor = np.take_along_axis(mean, count.argmax(0)[None], 0)[0]
    mean = np.where(count > 0, mean, anchor)  # An empty group's distance could overflow.
    centre = anchor + (count * (mean - anchor)).sum(0) / np.maximum(total, 1)
    between = count * (mean - centre) ** 2
    return Moments(total, centre, (m2 + between).sum(0), low.min(0), high.max(0))


@contextmanager
def _own_rows() -> Iterator[tuple[ir.Node, ir.Node, ir.Node]]:
    """Loops over a thread's rows, and gives each, its item's place, and whether it exists.

    Neighbouring threads take neighbouring columns, and so read neighbouring memory.
    """
    rows, columns = ir.argument("rows", ir.I64), ir.argument("columns", ir.I64)
    thread = FIRST_MEMBER + ir.MEMBER
    group = ir.op(Op.QUOTIENT, thread, columns)
    first_row, column = group * _ROWS_A_THREAD, thread - group * columns
    with ir.loop(0, _ROWS_A_THREAD) as i:
        wanted = first_row + ir.cast(i, ir.I64)
        row = ir.minimum(wanted, rows - 1)
        yield row, row * columns + column, wanted < rows


def _kernel(real: ir.Type) -> ir.Kernel:
    with ir.KernelBuilder().active() as builder, builder.finish():
        count, total, squares, anchor = (ir.variable(0, ir.F64) for _ in range(4))
        low, high = ir.variable(math.inf, ir.F64), ir.variable(-math.inf, ir.F64)
        with _own_rows() as (row, item, exists):
            x = ir.cast(ir.buffer("values", real)[item], ir.F64)
            status = ir.cast(ir.buffer("status", ir.I8)[row], ir.I32)
            with ir.when(exists & ir.unequal(status, Status.NOT_FINISHED) & ir.equal(x, x)):
                # Sums about one of the group's own values lose at most a factor of its size.
                anchor.set(ir.select(count.get() > 0, anchor.get(), x))
                distance = x - anchor.get()
                count.set(count.get() + 1)
                total.set(total.get() + distance)
                squares.set(squares.get() + distance * distance)
                low.set(ir.minimum(x, low.get()))
                high.set(ir.maximum(x, high.get()))
        shift = total.get() / ir.maximum(count.get(), 1)
        m2 = ir.maximum(squares.get() - shift * total.get(), 0)
        # A member on its way to failing may be so large that its square is infinite.
        m2 = ir.select(ir.is_finite(squares.get()), m2, math.inf)
        _write(count.get(), anchor.get() + shift, m2, low.get(), high.get())
    return builder.kernel("moments")


def _pooling_kernel() -> ir.Kernel:
    """`_pooled`, of a thread's rows of groups."""
    counts, means, m2s, lows, highs = (ir.buffer(f"each_{name}", ir.F64) for name in _FIELDS)
    with ir.KernelBuilder().active() as builder, builder.finish():
        count, total, m2, anchor = (ir.variable(0, ir.F64) for _ in range(4))
        low, high = ir.variable(math.inf, ir.F64), ir.variable(-math.inf, ir.F64)
        with _own_rows() as (_, item, exists), ir.when(exists & (counts[item] > 0)):
            anchor.set(ir.select(count.get() > 0, anchor.get(), means[item]))
            count.set(count.get() + counts[item])
            total.set(total.get() + counts[item] * (means[item] - anchor.get()))
            low.set(ir.minimum(lows[item], low.get()))
            high.set(ir.maximum(highs[item], high.get()))
        centre = anchor.get() + total.get() / ir.maximum(count.get(), 1)
        with _own_rows() as (_, item, exists), ir.when(exists & (counts[item] > 0)):
            distance = means[item] - centre
            m2.set(m2.get() + (m2s[item] + counts[item] * (distance * distance)))
        _write(count.get(), centre, m2.get(), low.get(), high.get())
    return builder.kernel("moments")


def _write(*results: ir.Node) -> None:
    for name, value in zip(_FIELDS, results, strict=True):
        ir.buffer(name, ir.F64, writable=True)[ir.MEMBER] = value
