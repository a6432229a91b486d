"""Where a member starts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import groupby

import numpy as np

from .. import ir
from .model.system import System
from .spec import Spec
from .vectors import Vector, VectorVariable


def initial_state(spec: Spec, system: System) -> tuple[Vector, ir.Node]:
    """z at the start, and whether the function that computes y0 failed."""
    real, directions, zero = spec.real, spec.directions, ir.const(0, spec.real)
    given = ir.buffer("y0", real)

    def seed(d: int, buffer: ir.Node, index: ir.Node | int) -> ir.Node:
        tangent = directions.seed(d, buffer, ir.as_node(index, ir.I32))
        return zero if tangent is None else tangent

    seeds = [Vector(spec.states, real, partial(seed, d, given)) for d in range(len(directions))]
    if spec.start_cells is not None:
        y0, failed = Vector(spec.states, real, ir.buffer("settled", real).__getitem__), ir.FALSE
        parts = [y0, *(_with_slopes(spec, partial(seed, d), own) for d, own in enumerate(seeds))]
    elif spec.initial is None:
        parts, failed = [Vector(spec.states, real, given.__getitem__), *seeds], ir.FALSE
    else:
        (y0, failed), pushed = spec.initial.push(directions, (), [()] * len(directions))
        parts = [y0, *(each + direct for each, direct in zip(pushed, seeds, strict=True))]

    z = VectorVariable(Vector.filled(system.size, zero))
    for block, part in enumerate(parts):
        z.set(part, block * system.width)
        for i in spec.swept_states:
            own = ir.buffer(f"y0_{i}", real)
            z.set(
                Vector.of([seed(block - 1, own, 0) if block else own[0]]), block * system.width + i
            )
    return z.get(), failed


def _with_slopes(spec: Spec, seed: Callable[[ir.Node, ir.Node], ir.Node], own: Vector) -> Vector:
    """The tangent of a steady state in one direction, by the chain rule."""
    n, total, done = spec.states, VectorVariable(own), 0
    slopes = ir.buffer("settled_slopes", spec.real)
    for name, cells in groupby(spec.start_cells or (), lambda cell: cell[0]):
        items = ir.table(np.array([index for _, index in cells]), ir.I32)
        with ir.loop(0, items.count) as k:
            weight, first = seed(ir.buffer(name, spec.real), ir.gather(items, k)), (done + k) * n
            total.set(total.get().plus(weight, Vector(n, spec.real, lambda i: slopes[first + i])))  # noqa: B023
        done += items.count
    return total.get()
