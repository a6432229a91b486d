"""Quantile summaries of many columns, made, merged and read by kernels of one thread a column.

A summary cuts a column's sorted values into cells, and keeps the value at the middle of each. The
cells' edges follow from a `Scale` and the number of values, so no weights are stored. With no more
values than cells, each value has a cell of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import backends, execution, ir
from ..execution.job import Job
from ..ir import Op
from ..ir.core.launch import FIRST_MEMBER, Output

# Where the cells of the lower half begin, and the middle, as shares of the values. No cell is
# narrower than the one before. The upper half is the mirror image.
Scale = np.ndarray

# Points this many times further apart than those beside them have a gap between them, where no
# value may be interpolated. A smooth density changes far less from one cell to the next.
_GAP = 16
_CELLS, _SIZE = ir.argument("cells", ir.I32), ir.argument("size", ir.I32)


class Summary(NamedTuple):
    """One point for each cell of each column.

    Attributes:
        points: `(columns, cells)`. A column with fewer values than cells is padded at its end.
        counts: `(columns,)`, how many values each column's points stand for.
    """

    points: np.ndarray
    counts: np.ndarray


def cells_of(scale: Scale) -> int:
    return 2 * (len(scale) - 1)


def thinned(ordered: np.ndarray, scale: Scale) -> Summary:
    """Of `(columns, rows)` values whose columns are sorted, with NaN last. It uses one thread."""
    columns, rows = ordered.shape
    layout = {"size": rows, "to_next_row": 1, "to_next_column": rows}
    return _thinned(ordered, layout, columns, scale, _host())


def thinned_on_device(ordered: Any, scale: Scale, runtime: backends.Runtime) -> Summary:
    """The same, of `(rows, ...)` values on an accelerator. The summary is on the host."""
    columns = math.prod(ordered.shape[1:])
    layout = {"size": len(ordered), "to_next_row": columns, "to_next_column": 1}
    return _thinned(ordered, layout, columns, scale, runtime)


def _thinned(
    ordered: Any, layout: dict[str, int], columns: int, scale: Scale, runtime: backends.Runtime
) -> Summary:
    outputs = _outputs(scale, ordered.dtype)
    job = _job(_thin, ordered.dtype, scale, layout | {"a": ordered}, {}, outputs)
    return Summary(**execution.run(job, [runtime], range(columns), threads=1, progress=False))


def merged(a: Summary, b: Summary, scale: Scale, threads: int | None) -> Summary:
    outputs = _outputs(scale, a.points.dtype)
    return Summary(**_run(_merge, scale, {}, a, b, outputs, threads))


def quantiles(
    a: Summary, b: Summary, scale: Scale, shares: np.ndarray, threads: int | None
) -> np.ndarray:
    """`(columns, shares)`, of the values of both summaries. The shares must rise."""
    shared = {"shares": shares, "size": len(shares)}
    outputs = {"points": Output(shares.shape, np.dtype(np.float64))}
    return _run(_read, scale, shared, a, b, outputs, threads)["points"]


def _outputs(scale: Scale, dtype: np.dtype[Any]) -> dict[str, Output]:
    return {"points": Output((cells_of(scale),), dtype), "counts": Output((), np.dtype(np.int64))}


def _host() -> backends.Runtime:
    return backends.select("cpu", None, "float64")[0]


def _run(
    emit: Callable[[ir.Type], None],
    scale: Scale,
    shared: dict[str, Any],
    a: Summary,
    b: Summary,
    outputs: dict[str, Output],
    threads: int | None,
) -> dict[str, Any]:
    rows = {"a": a.points, "a_counts": a.counts, "b": b.points, "b_counts": b.counts}
    job = _job(emit, a.points.dtype, scale, shared, rows, outputs)
    return execution.run(job, [_host()], range(len(a.points)), threads=threads, progress=False)


def _job(
    emit: Callable[[ir.Type], None],
    dtype: np.dtype[Any],
    scale: Scale,
    shared: dict[str, Any],
    rows: dict[str, Any],
    outputs: dict[str, Output],
) -> Job:
    real, shared = ir.Type.of(dtype), shared | {"scale": scale, "cells": cells_of(scale)}
    return Job((emit, real), partial(_kernel, emit, real), shared, rows, outputs)


def _kernel(emit: Callable[[ir.Type], None], real: ir.Type) -> ir.Kernel:
    with ir.KernelBuilder().active() as builder, builder.finish():
        emit(real)
    return builder.kernel("quantiles")


def _edge(cell: ir.Node, count: ir.Node) -> ir.Node:
    """How many of `count` values lie before a cell."""
    mirrored = 2 * cell > _CELLS
    outer = ir.maximum(ir.select(mirrored, _CELLS - cell, cell), 0)
    share = ir.buffer("scale", ir.F64)[outer]
    beyond = ir.maximum(ir.op(Op.FLOOR, share * count), ir.cast(outer, ir.F64))
    scaled, single = ir.select(mirrored, count - beyond, beyond), ir.cast(cell, ir.F64)
    return ir.select(count > ir.cast(_CELLS, ir.F64), scaled, ir.minimum(single, count))


def _item(cells: ir.Node, cell: ir.Node) -> ir.Node:
    return ir.MEMBER * ir.cast(cells, ir.I64) + ir.cast(cell, ir.I64)


def _middles(count: ir.Node, real: ir.Type, value_at: Callable[[ir.Node], ir.Node]) -> None:
    """Write a summary of `count` values, given the value at a rank. Ranks start at 0, and rise."""
    begin = ir.variable(0, ir.F64)
    with ir.loop(0, _CELLS, trips=1024) as cell:
        end = _edge(cell + 1, count)
        value = value_at(ir.maximum(0.5 * (begin.get() + end - 1), 0))
        ir.buffer("points", real, writable=True)[_item(_CELLS, cell)] = ir.cast(value, real)
        begin.set(end)
    ir.buffer("counts", ir.I64, writable=True)[ir.MEMBER] = ir.cast(count, ir.I64)


def _thin(real: ir.Type) -> None:
    first = (FIRST_MEMBER + ir.MEMBER) * ir.argument("to_next_column", ir.I64)

    def in_row(row: ir.Node) -> ir.Node:
        row = ir.cast(ir.minimum(row, _SIZE - 1), ir.I64)
        return ir.buffer("a", real)[first + row * ir.argument("to_next_row", ir.I64)]

    low, high, is_open = ir.variable(0, ir.I32), ir.variable(_SIZE), ir.variable(ir.TRUE)
    with ir.repeat_while(is_open):  # Bisect for the first NaN.
        middle = (low.get() + high.get()) >> 1
        value = in_row(middle)
        low.set(ir.select(ir.equal(value, value), middle + 1, low.get()))
        high.set(ir.select(ir.equal(value, value), high.get(), middle))
        is_open.set(low.get() < high.get())
    rounding = ir.variable(0, ir.F64)

    def value_at(rank: ir.Node) -> ir.Node:
        # A cell may have two middle values. Taking each in turn leaves no bias.
        rounding.set(0.5 - rounding.get())
        return in_row(ir.cast(rank + rounding.get(), ir.I32))

    _middles(ir.cast(low.get(), ir.F64), real, value_at)


def _merge(real: ir.Type) -> None:
    union = _Union(real)
    _middles(union.count, real, union.value_at)


def _read(real: ir.Type) -> None:
    union, wanted = _Union(real), _SIZE
    with ir.loop(0, wanted) as k:
        value = union.value_at(ir.buffer("shares", ir.F64)[k] * (union.count - 1))
        found = ir.buffer("points", ir.F64, writable=True)
        found[_item(wanted, k)] = ir.select(union.count > 0, value, math.nan)


class _Cursor:
    """A place in the summary `name`: the next cell, its point, and the number of values before."""

    def __init__(self, name: str, real: ir.Type) -> None:
        self._points = ir.buffer(name, real)
        self.count = ir.cast(ir.buffer(f"{name}_counts", ir.I64)[ir.MEMBER], ir.F64)
        self.cell, self.before = ir.variable(0, ir.I32), ir.variable(0, ir.F64)

    @property
    def point(self) -> ir.Node:
        index = _item(_CELLS, ir.minimum(self.cell.get(), _CELLS - 1))
        return ir.cast(self._points[index], ir.F64)

    @property
    def has_more(self) -> ir.Node:
        return self.before.get() < self.count


class _Union:
    """Walks up through the points of the summaries `a` and `b` together.

    A point's rank is the middle of those that its cell takes up among all the cells, in the order
    of their points. The last two points that were passed are kept, and the value before those.
    """

    def __init__(self, real: ir.Type) -> None:
        self._a, self._b = _Cursor("a", real), _Cursor("b", real)
        self.count = self._a.count + self._b.count
        self._values = [ir.variable(math.nan, ir.F64) for _ in range(3)]
        self._ranks = [ir.variable(-1, ir.F64) for _ in range(2)]

    def value_at(self, rank: ir.Node) -> ir.Node:
        """Interpolated as by NumPy. The ranks that are asked for must rise."""
        a, b = self._a, self._b

        def falls_short() -> ir.Node:
            return (self._ranks[-1].get() < rank) & (a.has_more | b.has_more)

        is_short = ir.variable(falls_short())
        with ir.repeat_while(is_short, trips=2):
            self._advance()
            is_short.set(falls_short())

        before, left, right = (each.get() for each in self._values)
        begin, end = (each.get() for each in self._ranks)
        fraction = ir.minimum((rank - begin) / (end - begin), 1)
        between = ir.minimum(left + fraction * (right - left), right)
        # Across a wide gap, as between atoms or clusters, a column is likely to hold no value.
        heads = [ir.select(cursor.has_more, cursor.point, math.inf) for cursor in (a, b)]
        below, above = left - before, ir.minimum(*heads) - right
        is_gap = ir.equal(below, 0) | ir.equal(above, 0) | (right - left > _GAP * (below + above))
        is_smooth = ir.is_finite(right - left) & ~(is_gap & (end - begin > 1))
        nearest = ir.select((fraction < 0.5) & (begin >= 0), left, right)
        return ir.select(is_smooth & (fraction < 1), between, nearest)

    def _advance(self) -> None:
        a, b = self._a, self._b
        from_a = a.has_more & (~b.has_more | (a.point <= b.point))
        point = ir.select(from_a, a.point, b.point)
        cell = ir.select(from_a, a.cell.get(), b.cell.get()) + 1
        count = ir.select(from_a, a.count, b.count)
        edge, begin = _edge(cell, count), a.before.get() + b.before.get()
        for cursor, moves in ((a, from_a), (b, ~from_a)):
            cursor.cell.set(ir.select(moves, cell, cursor.cell.get()))
            cursor.before.set(ir.select(moves, edge, cursor.before.get()))
        rank = 0.5 * (begin + a.before.get() + b.before.get() - 1)
        for kept, newest in ((self._values, point), (self._ranks, rank)):
            for variable, value in zip(kept, [*(v.get() for v in kept[1:]), newest], strict=True):
                variable.set(value)
