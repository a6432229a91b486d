"""The buffers that a kernel writes, and the tangents that go with them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .. import ir
from ..ir.core.launch import Output
from .vectors import Index, Vector, indices, offset_by


def with_tangents(
    outputs: Mapping[str, Output], directions: int, real: ir.Type
) -> dict[str, Output]:
    """The outputs, and for each the buffer `d_{name}` of its tangents, on one more axis."""
    tangents = {
        f"d_{name}": Output((*x.shape, directions), real.dtype, x.fill)
        for name, x in outputs.items()
    }
    return {**outputs, **tangents} if directions else dict(outputs)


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
