"""The two kernels of a fused function: one maps over broadcast arrays, and one sums an axis."""

from __future__ import annotations

from collections.abc import Sequence

from .. import ir
from ..ir import I64, Node
from .broadcast import Grid, Spans

# Zero, or one more than a member that failed. Members that fail at once race, and any may win.
FAILURE = ir.buffer("failure", I64, writable=True)
# How many items a member adds up. Sums are trees of this order, so their rounding stays small.
FOLD = 16


def map_kernel(function: ir.Function, grid: Grid, spans: Sequence[Spans]) -> ir.Kernel:
    """Applies the function to the buffers `operand0`, ... and writes `result0`, ...

    A boolean result is not written: it says that the member has failed.
    """
    operands = [ir.buffer(f"operand{i}", param.type) for i, param in enumerate(function.params)]
    partly = [i for i, each in enumerate(spans) if any(each) and not all(each)]

    def read(coordinates: list[Node]) -> list[Node]:
        return [operands[i][grid.position(coordinates, spans[i])] for i in partly]

    with ir.KernelBuilder().active() as builder, builder.finish():
        types = [operands[i].type for i in partly]
        values = dict(zip(partly, grid.fetch(read, types), strict=True)) if partly else {}
        for i, operand in enumerate(operands):
            if i not in values:
                values[i] = operand[ir.MEMBER if any(spans[i]) else 0]
        results = ir.inline(function, *(values[i] for i in range(len(operands))))
        for i, result in enumerate(results):
            if result.type is ir.BOOL:
                with ir.when(result):
                    FAILURE[0] = ir.MEMBER + 1
            else:
                ir.buffer(f"result{i}", result.type, writable=True)[ir.MEMBER] = result
    return ir.lower(builder.kernel("elementwise"))


def fold_kernel(function: ir.Function, grid: Grid) -> ir.Kernel:
    """Maps the function over rows of `length` items, and folds each to the width of the grid.

    Item r of a row of `result0` is the sum of items r, r + width, ... of the mapped row.
    """
    operands = [ir.buffer(f"operand{i}", param.type) for i, param in enumerate(function.params)]
    real, length = function.results[0].type, ir.argument("length", I64)

    def add_up(coordinates: list[Node]) -> list[Node]:
        row, column = (ir.cast(each, I64) for each in coordinates)
        total = ir.variable(0, real)
        with ir.loop(0, ir.argument("terms", I64)) as term:
            place = column + term * grid.extent(1)
            with ir.when(place < length):
                (value,) = ir.inline(function, *(x[row * length + place] for x in operands))
                total.set(total.get() + value)
        return [total.get()]

    with ir.KernelBuilder().active() as builder, builder.finish():
        (total,) = grid.fetch(add_up, [real])
        ir.buffer("result0", real, writable=True)[ir.MEMBER] = total
    return builder.kernel("fold")
