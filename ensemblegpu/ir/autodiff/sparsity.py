"""Which items of a function's results have a slope in which items of its operands."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise
from operator import add
from typing import Any

import numpy as np

from ..core.leaves import table_of
from ..core.nodes import Function, Memory, Node, walk
from ..core.ops import LOOPS, WRITES, Op
from ..core.structure import shared_shape
from ..core.tables import Shape, Table
from .activity import differentiable_operands, flow_of, members

# The search is given up, and everything taken to depend on everything, after this many entries and
# so many more for each item that the function computes. No sparse model comes near that.
_MOST_ENTRIES, _MOST_AN_ITEM = 1_000_000, 48


def sparsity(function: Function) -> list[Sequence[int]]:
    """For each item of the results, the items of the operands that it depends on, in rising order.

    Both are numbered through all the results or operands.
    """
    flow = flow_of(function)
    function = flow.function
    if not function.has_arrays:
        reached = flow.spread({p: 1 << i for i, p in enumerate(function.params) if p.type.is_float})
        return [members(reached.get(result, 0)) for result in function.results]
    try:
        patterns = _Patterns(function, flow.useful)
    except _Dense:
        everything = range(sum(param.count for param in function.params))
        rows = [everything if x.type.is_float else () for x in function.results]
        return [row for row, x in zip(rows, function.results, strict=True) for _ in range(x.count)]
    return [row for result in function.results for row in patterns.rows(result)]


class _Dense(Exception):
    pass


class _Patterns:
    """A sparse matrix for each value, with a row for each item, and a column for each operand's.

    That of a variable or a local array covers all that is ever written to it.
    """

    def __init__(self, function: Function, useful: set[Node]) -> None:
        from scipy import sparse

        self._sparse, self._room = sparse, _MOST_ENTRIES
        edges = list(accumulate((param.count for param in function.params), initial=0))
        self._width = edges[-1]
        unit = sparse.identity(self._width, bool, "csr")
        self._of: dict[Node, Any] = {
            param: unit[first:stop]
            for param, (first, stop) in zip(function.params, pairwise(edges), strict=True)
            if param.type.is_float
        }
        nodes = list(walk(function.body))
        has_loops = any(node.op in LOOPS for node in nodes)
        nodes = [x for x in nodes if (x.args[0] if x.op in WRITES else x) in useful]
        self._room += _MOST_AN_ITEM * sum(node.count for node in nodes)
        entries = -1
        while entries < (entries := sum(each.nnz for each in self._of.values())):
            for node in nodes:
                self._visit(node)
            if not has_loops:
                break

    def rows(self, node: Node) -> list[Sequence[int]]:
        if node not in self._of:
            return [()] * node.count
        pattern = self._of[node].sorted_indices()
        columns = pattern.indices.tolist()
        return [columns[first:stop] for first, stop in pairwise(pattern.indptr.tolist())]

    def _visit(self, node: Node) -> None:
        live = [i for i in differentiable_operands(node) if node.args[i] in self._of]
        if not live:
            return
        first, last = node.args[0], node.args[-1]
        if node.op in WRITES:
            index = table_of(node.args[1]) if node.op is Op.STORE else Table.of(0)
            size = first.size if isinstance(first, Memory) else 1
            if index is None:
                written = self._anywhere(self._of[last], size)
            else:
                at = index.broadcast_to(node.shape)
                written = self._summed(self._broadcast(last, node.shape), at, size)
            self._of[first] = self._of[first] + written if first in self._of else written
        elif node.op is Op.VARIABLE:
            self._of[node] = self._of[first] + self._of.get(node, self._of[first])
        else:
            self._of[node] = reduce(add, [self._share(node, i) for i in live])

    def _share(self, node: Node, position: int) -> Any:
        """What a node depends on through one operand."""
        operand = node.args[position]
        pattern = self._of[operand]
        match node.op:
            case Op.GATHER | Op.LOAD:
                index = table_of(node.args[1])
                if index is None:
                    return self._anywhere(pattern, node.count)
                return self._picked(pattern, index.values)
            case Op.SCATTER:
                return self._summed(pattern, node.attr.tables[position], node.count)
            case Op.REDUCE | Op.CONTRACT | Op.FOURIER:
                apart = (node.shape[1], 1) if node.op is Op.FOURIER else node.shape
                kept = Table.range(shared_shape(operand.shape, apart))
                sums = self._summed(pattern, kept.broadcast_to(operand.shape), kept.size)
                return self._picked(sums, kept.broadcast_to(node.shape).values)
        pattern = self._broadcast(operand, node.shape)
        if node.op is Op.SELECT and node.args[0].op is Op.TABLE:
            is_taken = np.broadcast_to(node.args[0].attr.values == (position == 1), node.shape)
            taken = np.flatnonzero(is_taken)
            return self._summed(pattern[taken], Table.of(taken), node.count)
        return pattern

    def _broadcast(self, node: Node, shape: Shape) -> Any:
        if node.shape == shape:
            self._spend(self._of[node].nnz)
            return self._of[node]
        return self._picked(self._of[node], Table.range(node.shape).broadcast_to(shape).values)

    def _picked(self, pattern: Any, rows: np.ndarray) -> Any:
        rows = rows.ravel()
        self._spend(int(np.diff(pattern.indptr)[rows].sum()))
        return pattern[rows]

    def _summed(self, pattern: Any, rows: Table, size: int) -> Any:
        entries = pattern.tocoo()
        at = rows.values.ravel()[entries.row], entries.col
        return self._sparse.csr_matrix((entries.data, at), (size, self._width))

    def _anywhere(self, pattern: Any, size: int) -> Any:
        union = self._summed(pattern, Table.of(np.broadcast_to(0, pattern.shape[0])), 1)
        return self._picked(union, np.zeros(size, int))

    def _spend(self, entries: int) -> None:
        self._room -= entries
        if self._room < 0:
            raise _Dense
