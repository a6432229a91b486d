"""Sorts each column of an array on an accelerator, in place and with NaN last.

It is Batcher's bitonic network, in the form whose every comparison puts the lesser value first.
Rows past the end then act as NaN that never moves, so there may be any number of rows. Which rows
a thread touches does not depend on the values. Neighbouring threads take neighbouring columns, so
they stay in step and share their memory transactions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .. import backends, execution, ir
from ..execution.job import Job
from ..execution.programs import compiled_for
from ..ir import Op
from ..ir.core.launch import FIRST_MEMBER, Output
from ..status import Status

# A thread holds 32 values in registers, so one pass through memory makes five stages.
_STAGES = 5
_HELD = 1 << _STAGES
_ROWS, _COLUMNS = ir.argument("rows", ir.I64), ir.argument("columns", ir.I64)


def sort_columns(
    values: Any, status: Any, runtime: backends.Runtime, between_passes: Callable[[], None]
) -> None:
    """Both arrays are the runtime's own. A row whose `status` is `NOT_FINISHED` becomes NaN."""
    rows, columns, real = len(values), math.prod(values.shape[1:]), ir.Type.of(values.dtype)
    given = {"values": values, "status": status, "rows": rows, "columns": columns}
    for emit, stride, mirror in _passes(rows):
        between_passes()
        job = Job((emit, real), partial(_kernel, emit, real), {}, {}, {})
        (compiled,) = compiled_for(job, [runtime], None, False)
        groups = math.ceil(rows / (_HELD * stride)) * stride
        compiled.program.run(groups * columns, given | {"stride": stride, "mirror": mirror})


def take(values: Any, rows: np.ndarray, runtime: backends.Runtime) -> np.ndarray:
    """`np.take_along_axis(values, rows, 0)`, downloading only those values."""
    real, shared = ir.Type.of(values.dtype), {"values": values, "columns": rows.shape[1]}
    outputs = {"taken": Output((), values.dtype)}
    job = Job((_take, real), partial(_kernel, _take, real), shared, {"row": rows.ravel()}, outputs)
    found = execution.run(job, [runtime], range(rows.size), progress=False)
    return found["taken"].reshape(rows.shape)


def _passes(rows: int) -> Iterator[tuple[Callable[[ir.Type], None], int, int]]:
    """Each pass's kernel, the distance between a thread's rows, and the bits that it mirrors."""
    yield _sort_runs, 1, 0
    run = _HELD
    while run < rows:  # Sorted runs of this length are merged in pairs.
        stride = 2 * run // _HELD
        yield _merge_runs, stride, run - 1
        while stride > 1:
            stride = max(stride // _HELD, 1)  # A stage that is made twice changes nothing.
            yield _merge_runs, stride, 0
        run *= 2


def _kernel(emit: Callable[[ir.Type], None], real: ir.Type) -> ir.Kernel:
    with ir.KernelBuilder().active() as builder, builder.finish():
        emit(real)
    return builder.kernel("sorting")


def _take(real: ir.Type) -> None:
    _, column = _place(FIRST_MEMBER + ir.MEMBER)
    value = ir.buffer("values", real)[ir.buffer("row", ir.I64)[ir.MEMBER] * _COLUMNS + column]
    ir.buffer("taken", real, writable=True)[ir.MEMBER] = value


def _sort_runs(real: ir.Type) -> None:
    group, column = _place(ir.MEMBER)
    rows = [group * _HELD + k for k in range(_HELD)]
    held = []
    for row in rows:
        status = ir.cast(ir.buffer("status", ir.I8)[ir.minimum(row, _ROWS - 1)], ir.I32)
        value = _load(real, row, column)
        held.append(ir.select(ir.equal(status, Status.NOT_FINISHED), math.nan, value))
    for stage in range(_STAGES):
        _compare(held, (2 << stage) - 1)
        for lower in reversed(range(stage)):
            _compare(held, 1 << lower)
    _store(held, rows, column)


def _merge_runs(real: ir.Type) -> None:
    stride, mirror = ir.argument("stride", ir.I64), ir.argument("mirror", ir.I64)
    group, column = _place(ir.MEMBER)
    offset = group & (stride - 1)
    rows = [(group - offset) * _HELD + k * stride + offset for k in range(_HELD)]
    lower, upper = rows[: _HELD // 2], rows[_HELD // 2 :]
    # A merge begins by reading its second run backwards. The stages put those rows in order again.
    held = [_load(real, row, column) for row in lower + [row ^ mirror for row in upper]]
    for stage in reversed(range(_STAGES)):
        _compare(held, 1 << stage)
    _store(held, lower + [row ^ (mirror & (stride - 1)) for row in upper], column)


def _place(thread: ir.Node) -> tuple[ir.Node, ir.Node]:
    group = ir.op(Op.QUOTIENT, thread, _COLUMNS)
    return group, thread - group * _COLUMNS


def _compare(held: list[ir.Node], bits: int) -> None:
    """Order each pair of values whose places differ in these bits."""
    for i in range(_HELD):
        if i < (j := i ^ bits):
            a, b = held[i], held[j]
            swaps = (b < a) | ir.unequal(a, a)
            held[i], held[j] = ir.select(swaps, b, a), ir.select(swaps, a, b)


def _load(real: ir.Type, row: ir.Node, column: ir.Node) -> ir.Node:
    value = ir.variable(math.nan, real)
    with ir.when(row < _ROWS):
        value.set(ir.buffer("values", real, writable=True)[row * _COLUMNS + column])
    return value.get()


def _store(held: list[ir.Node], rows: list[ir.Node], column: ir.Node) -> None:
    for value, row in zip(held, rows, strict=True):
        with ir.when(row < _ROWS):
            ir.buffer("values", value.type, writable=True)[row * _COLUMNS + column] = value
