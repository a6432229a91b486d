"""A sparse Jacobian from directional derivatives, by the method of Curtis, Powell and Reid.

Columns that share no row get one colour, and one derivative finds them all. It sees through any
code, but one dense row makes it as dear as a derivative for each column.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ..core import builder as build
from ..core import structure
from ..core.leaves import const, table
from ..core.nodes import I32, Function, Node
from ..core.tabled import Tabled, edges_of
from .forward import jvp
from .sparsity import sparsity


def by_colours(
    function: Function, operands: Sequence[Node], inputs: range
) -> tuple[np.ndarray, np.ndarray, Node] | None:
    """The rows, columns and values of the slopes in these items of the operands, if it has any."""
    used, width = sparsity(function), sum(param.count for param in function.params)
    rows = np.repeat(np.arange(len(used)), list(map(len, used)))
    columns = np.fromiter(itertools.chain.from_iterable(used), int, len(rows))
    is_wanted = (columns >= inputs.start) & (columns < inputs.stop)
    rows, columns = rows[is_wanted], columns[is_wanted]
    if not len(rows):
        return None
    colours = _colours(rows, columns, (len(used), width))
    order = np.argsort(colours[columns], kind="stable")
    rows, columns = rows[order], columns[order]
    edges = edges_of(colours[columns])

    real, loops = function.results[0].type, Tabled(is_unrolled=False)
    slopes, sums = build.array(real, len(rows)), build.array(real, len(used))
    firsts = list(itertools.accumulate((param.count for param in function.params), initial=0))
    for colour in loops.each(0, len(edges) - 1):
        seeds: list[Node | None] = []
        for param, first in zip(function.params, firsts, strict=False):
            own = colours[first : first + param.count].reshape(param.shape)
            is_moved = build.equal(table(own, I32), colour)
            seeds.append(build.select(is_moved, const(1, real), 0) if own.max() >= 0 else None)
        first = 0
        for result, pushed in zip(
            function.results, jvp(function, operands, [seeds])[1][0], strict=True
        ):
            sums[structure.positions(result.shape, first)] = 0 if pushed is None else pushed
            first += result.count
        for entry in loops.segment(edges, colour):
            slopes[entry] = sums[loops.index(rows, entry)]
    return rows, columns, slopes[structure.positions(len(rows))]


def _colours(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """For each column in turn, the first that none of its rows has seen. An empty one gets -1."""
    order = np.argsort(columns, kind="stable")
    present, firsts = np.unique(columns[order], return_index=True)
    colours = np.full(shape[1], -1)
    if 2 * np.bincount(rows).max() > len(present):
        colours[present] = np.arange(len(present))
        return colours
    seen, in_order = [0] * shape[0], rows[order].tolist()
    spans = itertools.pairwise([*firsts.tolist(), len(rows)])
    for column, (first, stop) in zip(present.tolist(), spans, strict=True):
        own, taken = in_order[first:stop], 0
        for row in own:
            taken |= seen[row]
        bit = ~taken & (taken + 1)
        colours[column] = bit.bit_length() - 1
        for row in own:
            seen[row] |= bit
    return colours
