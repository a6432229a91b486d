"""The buffers that a kernel writes, and the tangents that go with them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import ir
from ..job import Output
from ..status import Status
from .clock import STORED_TIME
from .spec import Spec
from .vectors import Index, Vector, indices, offset_by


def outputs(spec: Spec, times: int, directions: int) -> dict[str, Output]:
    """Each buffer's shape for one member. `d_{name}` holds the tangents, on one more axis."""
    n, real, time = spec.states, spec.real.dtype, STORED_TIME[spec.real].dtype
    count = np.dtype(np.int32)
    smooth = {"y_final": Output((n,), real), "t_final": Output((), time)}
    rest = {"status": Output((), np.dtype(np.int8), Status.NOT_FINISHED)}
    rest["n_steps"] = Output((), count)
    rest["n_rejected"] = Output((), count)
    if spec.has_t_eval:
        smooth["y"] = Output((times, n), real)
    for k, event in enumerate(spec.events):
        rest[f"n_events{k}"] = Output((), count)
        if event.record:
            smooth[f"t_events{k}"] = Output((event.record,), time)
            rest[f"y_events{k}"] = Output((event.record, n), real)
    for k, summary in enumerate(spec.summaries):
        smooth[f"summary{k}"] = Output((), real)
        if summary.timed:
            smooth[f"summary_time{k}"] = Output((), time)
    if directions:
        rest["jump"] = Output((), count, -1)
        for name, output in smooth.items():
            rest[f"d_{name}"] = Output((*output.shape, directions), real)
    return smooth | rest


def write_row(name: str, row: ir.Node, values: Vector, tangents: Sequence[Vector] = ()) -> None:
    """Store row number `row`, counted over all the members of the launch."""
    first = row * values.size
    values.store(ir.buffer(name, values.type, writable=True), first)
    for i in indices(values.size) if tangents else ():
        write_tangents(name, offset_by(first, i), [tangent[i] for tangent in tangents])


def write(
    name: str, value: ir.Node, tangents: Sequence[ir.Node] = (), at: Index = ir.MEMBER
) -> None:
    ir.buffer(name, value.type, writable=True)[at] = value
    write_tangents(name, at, tangents)


def write_tangents(name: str, at: Index, tangents: Sequence[ir.Node]) -> None:
    for direction, tangent in enumerate(tangents):
        buffer = ir.buffer(f"d_{name}", tangent.type, writable=True)
        buffer[at * len(tangents) + direction] = tangent


def row_of(rows_per_member: ir.Node | int, row: ir.Node) -> ir.Node:
    if isinstance(rows_per_member, ir.Node):
        rows_per_member = ir.cast(rows_per_member, ir.I64)
    return ir.MEMBER * rows_per_member + ir.cast(row, ir.I64)
