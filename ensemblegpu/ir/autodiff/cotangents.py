"""The sums in which reverse mode collects the cotangents of values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from ..core import builder as build
from ..core import structure
from ..core.leaves import TRUE, const, is_const, table_of
from ..core.nodes import Node
from ..core.ops import Op
from ..core.tables import Shape, Table
from .activity import Flow, plus


class Term(NamedTuple):
    """A cotangent that is `value` where `valid` holds, and elsewhere zero whatever `value` is.

    Keeping the two apart stops the NaN partials of an arm that was not taken from spreading. That
    of an array may lack the axes along which it is constant.
    """

    value: Node
    valid: Node = TRUE

    def masked(self) -> Node:
        if self.valid.op is Op.NE and self.valid.args == (self.value, const(0, self.value.type)):
            return self.value
        return build.select(self.valid, self.value, 0)


class Pending:
    """The terms that one block has so far contributed to the cotangents of values.

    Args:
        totals: The variables that collect those of values from outside the block.
    """

    def __init__(
        self, flow: Flow, active: set[Node], totals: Mapping[Node, Any] | None = None
    ) -> None:
        self._flow = flow
        self._active = active
        self._totals = totals or {}
        self._terms: defaultdict[Node, dict[Node, Node]] = defaultdict(dict)
        # Terms of some items only wait for each other, so that one array takes them all.
        self._parts: defaultdict[Node, list[tuple[Node, Table]]] = defaultdict(list)

    def add(self, node: Node, term: Term, shape: Shape = ()) -> None:
        """`shape` is that to which the node was broadcast, if it was."""
        if node not in self._active or is_const(term.value, 0):
            return
        if shape and shape != node.shape:
            whole = structure.broadcast_to(term.masked(), shape)
            self.add_stored(node, structure.reduce(Op.ADD, whole, node.shape))
        else:
            sums, (value, valid) = self._terms[node], term
            sums[valid] = plus(sums[valid], value) if valid in sums else value

    def add_stored(self, node: Node, value: Node, shape: Shape = ()) -> None:
        """Add a cotangent out of memory or a sum, where zero stands for one that is not valid."""
        may_be_nan = node in self._flow.unbounded or node in self._flow.steep
        self.add(node, Term(value, build.unequal(value, 0) if may_be_nan else TRUE), shape)

    def add_at(self, node: Node, index: Node, value: Node) -> None:
        """Add to the cotangents of an array's items."""
        total, known = self._totals.get(node), table_of(index)
        if node not in self._active:
            return
        if isinstance(total, build.ArrayVariable):
            build.add_at(total.memory, index, value)
        elif known is not None:
            self._parts[node].append((value, known))
        else:
            sums = build.ArrayVariable(const(0, node.type), node.shape)
            build.add_at(sums.memory, index, value)
            self.add_stored(node, sums.get())

    def take(self, node: Node) -> Term | None:
        if parts := self._parts.pop(node, None):
            self.add_stored(node, structure.scatter_add(parts, node.shape))
        terms = [Term(value, valid) for valid, value in self._terms.pop(node, {}).items()]
        if len(terms) <= 1:
            return terms[0] if terms else None
        total = reduce(plus, [term.masked() for term in terms])
        return Term(total, reduce(or_, [term.valid for term in terms]))

    def settle(self, node: Node) -> Node | None:
        term = self.take(node)
        return None if term is None else structure.broadcast_to(term.masked(), node.shape)
