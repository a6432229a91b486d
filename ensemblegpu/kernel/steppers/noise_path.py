"""A member's Wiener processes: fixed on the grid, and filled in by Brownian bridges inside a cell.

An increment over a time h is handled as a standard normal, in units of √|h|. A cell's draw 0 is its
whole increment. Odd draws split it and even ones serve outputs, so neither disturbs the other.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ... import ir
from ...ir import Op
from ..vectors import Vector, VectorVariable, indices
from .noise import exponential, normals
from .stepper import Cell

# Keeps 0 / 0 out of the ratios of lengths; it is a normal number in float32.
_TINY = 1e-30


@dataclass(frozen=True)
class Increment:
    """The noise of one step.

    Attributes:
        normals: The increment of each process, in units of √|h|.
        cell: The index of the step's cell.
        output_draw: The number of the cell's last draw for an output.
        split_draw: That of its draw for this step's share.
        record: Records that the step was taken as far as a theta along its straight line, given
            any `excess`.
        excess: What has been added to the normals, and is to be taken from the rest of the cell.
    """

    normals: Vector
    cell: ir.Node
    output_draw: ir.Variable
    split_draw: ir.Node
    record: Callable[[Vector | None, ir.Node], None] | None = None
    excess: Vector | None = None

    @property
    def commit(self) -> Callable[[ir.Node], None] | None:
        return self.record and partial(self.record, self.excess)

    def plus(self, more: Vector) -> Increment:
        return replace(self, excess=more if self.excess is None else self.excess + more)

    def exponential(self, toward: Vector, piece: ir.Node | int) -> ir.Node:
        """Each process has a draw for either sign. That of the one which leads is taken.

        So a path's maximum agrees with its events, and independent states stay independent.
        """
        lead, stream = ir.variable(0, toward.type), ir.variable(0, ir.I32)
        for j in indices(toward.size):
            leads = abs(toward[j]) > lead.get()
            stream.set(ir.select(leads, 2 * j + ir.cast(toward[j] < 0, ir.I32), stream.get()))
            lead.set(ir.maximum(abs(toward[j]), lead.get()))
        draw = (self.split_draw << 16) + ir.cast(ir.as_node(piece, ir.I32), ir.U32)
        return exponential(toward.type, self.cell, draw, ir.cast(stream.get(), ir.U32))

    def bridge(self, end: ir.Node) -> Callable[[ir.Node], Vector]:
        """Gives, at rising thetas up to `end`, how far the processes are off the straight line."""
        real, count = self.normals.type, self.normals.size
        previous = ir.variable(0, real)
        offsets = VectorVariable(Vector.filled(count, ir.const(0, real)))

        def at(theta: ir.Node) -> Vector:
            theta = ir.clamp(theta, previous.get(), end)
            kept = (end - theta) / ir.maximum(end - previous.get(), _TINY)
            variance = (theta - previous.get()) * kept
            previous.set(theta)
            offsets.set(offsets.get() * kept)
            # Most outputs are on the grid, and need no draw.
            with ir.when(variance > 0):
                self.output_draw.set(self.output_draw.get() + 2)
                fresh = normals(real, count, self.cell, self.output_draw.get())
                offsets.set(offsets.get().plus(ir.op(Op.SQRT, variance), fresh))
            return offsets.get()

        return at


def whole_cell(real: ir.Type, count: int, index: ir.Node) -> Increment:
    drawn = normals(real, count, index, inline=True)
    return Increment(drawn, index, ir.variable(0, ir.U32), ir.const(1, ir.U32))


class SplitCells:
    """The state that lets a cell be crossed in several steps, made in the kernel's `start`."""

    def __init__(self, real: ir.Type, count: int) -> None:
        self._zeros = Vector.filled(count, ir.const(0, real))
        self._cell = ir.variable(-1, ir.I32)
        self._split_draw = ir.variable(1, ir.U32)
        self._output_draw = ir.variable(0, ir.U32)
        # The increment over what is left of that cell, in units of the root of its length.
        self._remainder = VectorVariable(self._zeros)

    def increment(self, cell: Cell) -> Increment:
        """The step's share of the remainder: a rotation of it and of an independent draw."""
        assert cell.part is not None
        real, count = self._zeros.type, self._zeros.size
        with ir.when(ir.unequal(self._cell.get(), cell.index)):
            self._cell.set(cell.index)
            self._split_draw.set(1)
            self._output_draw.set(0)
            self._remainder.set(normals(real, count, cell.index))
        begin, end = cell.part
        # The share of the remaining time that the step leaves is exactly 0 at the cell's end.
        length = ir.maximum(1 - begin, _TINY)
        leaves = ir.clamp((1 - end) / length, 0, 1)
        takes = ir.select(end < 1, ir.clamp((end - begin) / length, 0, 1), 1)
        fresh = VectorVariable(self._zeros)
        with ir.when(end < 1):
            fresh.set(normals(real, count, cell.index, self._split_draw.get()))

        def mixed(old_weight: ir.Node, fresh_weight: ir.Node) -> Vector:
            return (self._remainder.get() * old_weight).plus(fresh_weight, fresh.get())

        def record(excess: Vector | None, theta: ir.Node) -> None:
            left = ir.op(Op.FMA, 1 - theta, takes, leaves)
            with ir.when(left > 0):
                used = theta * ir.op(Op.SQRT, takes * leaves / left)
                remainder = mixed(ir.op(Op.SQRT, left), -used)
                if excess is not None:
                    remainder = remainder.plus(-theta * ir.op(Op.SQRT, takes / left), excess)
                self._remainder.set(remainder)
                self._split_draw.set(self._split_draw.get() + 2)

        share = mixed(ir.op(Op.SQRT, takes), ir.op(Op.SQRT, leaves)).computed()
        return Increment(share, cell.index, self._output_draw, self._split_draw.get(), record)
