"""The structure of a diffusion matrix, and the products with it that a step needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ... import ir
from ...ir import Op
from ...ir.core.structure import evaluate
from ..model.model import Model
from ..vectors import Vector


class Diffusion:
    """G(t, y) as a sparse matrix, with a row for each state and a column for each process.

    Attributes:
        places: Where each entry that is not always zero is among the model's values.
        rows, columns: The state and the process of each.
    """

    def __init__(self, model: Model, shape: tuple[int, ...]) -> None:
        self.model = model
        self.states = shape[0]
        self.processes = shape[-1]
        self.places = np.flatnonzero(_may_be_nonzero(model))
        is_diagonal = len(shape) == 1
        self.rows, self.columns = (
            [self.places] * 2 if is_diagonal else divmod(self.places, shape[1])
        )

    @cached_property
    def drivers(self) -> list[set[int]]:
        """For each state, the processes that drive it."""
        found: list[set[int]] = [set() for _ in range(self.states)]
        for state, process in zip(self.rows.tolist(), self.columns.tolist(), strict=True):
            found[state].add(process)
        return found

    @cached_property
    def reads(self) -> list[Sequence[int]]:
        """For each entry, the states that it depends on."""
        return [self.model.sparsity[place] for place in self.places.tolist()]

    def product(self, width: int) -> Model:
        """`(t, x, v) -> G v`, where x and the result have `width` items."""
        return self._contraction("diffusion", width, lambda t, y, g: [(g, self.places >= 0)])

    def derivative_product(self, width: int) -> Model | None:
        """As `product`, with each column of G differentiated along itself; None if that is zero."""
        if self._groups.max(initial=-1) < 0:
            return None
        return self._contraction("diffusion_derivative", width, self._along_columns)

    def loadings(self, function: Model) -> Model | None:
        """`(t, y) -> ∇g G` for a function g of those; None if that is zero."""
        is_felt = np.isin(self.rows, function.sparsity[0])

        def body(t: ir.Node, y: Vector) -> tuple[Vector, ir.Node]:
            slopes = function.gradient(t, y).taken(self.rows[is_felt])
            g = self.model(t, y).values.taken(self.places[is_felt])
            return g.summed_at(self.columns[is_felt], self.processes, slopes), ir.FALSE

        real = self.model.real
        return Model.define("loadings", real, [self.states], body) if is_felt.any() else None

    def _contraction(
        self,
        name: str,
        width: int,
        terms: Callable[[ir.Node, Vector, Vector], list[tuple[Vector, np.ndarray]]],
    ) -> Model:
        """`terms` gives values like the model's, each with a mask of the entries that count."""

        def body(t: ir.Node, x: Vector, v: Vector) -> tuple[Vector, ir.Node]:
            y, total = x[: self.states], None
            g, failed = self.model(t, y)
            for values, counts in terms(t, y, g):
                entries, weights = values.taken(self.places[counts]), v.taken(self.columns[counts])
                rows = weights.summed_at(self.rows[counts], width, entries)
                total = rows if total is None else total + rows
            assert total is not None
            return total, failed

        return Model.define(name, self.model.real, [width, self.processes], body)

    def _along_columns(self, t: ir.Node, y: Vector, g: Vector) -> list[tuple[Vector, np.ndarray]]:
        found, is_moved = [], np.fromiter(map(len, self.reads), int) > 0
        for group in range(self._groups.max() + 1):
            own = self._groups[self.columns] == group
            tangent = g.taken(self.places[own]).summed_at(self.rows[own], y.size)
            found.append((self.model.along((t, y), (None, tangent))[1], own & is_moved))
        return found

    @cached_property
    def _groups(self) -> np.ndarray:
        """A number for each process whose column reads a state that it drives, and else -1.

        Processes with the same number read and drive no state that another of them drives, so one
        directional derivative serves them all. With diagonal noise that is usually every process.
        """
        read: defaultdict[int, set[int]] = defaultdict(set)
        driven: defaultdict[int, set[int]] = defaultdict(set)
        for i, j, states in zip(self.rows.tolist(), self.columns.tolist(), self.reads, strict=True):
            read[j].update(states)
            driven[j].add(i)
        groups = np.full(self.processes, -1)
        taken: list[tuple[set[int], set[int]]] = []
        for j in sorted(j for j in driven if read[j] & driven[j]):
            touched = read[j] | driven[j]
            free = (
                number
                for number, (their_read, their_driven) in enumerate(taken)
                if touched.isdisjoint(their_driven) and driven[j].isdisjoint(their_read)
            )
            groups[j] = group = next(free, len(taken))
            if group == len(taken):
                taken.append((set(), set()))
            taken[group][0].update(read[j])
            taken[group][1].update(driven[j])
        return groups


def _may_be_nonzero(model: Model) -> np.ndarray:
    """Some values are zero by their form, as most of `stoichiometry * np.sqrt(rates)` are."""
    found: dict[ir.Node, Any] = {}

    def of(node: ir.Node) -> Any:
        known = ir.table_of(node)
        return found.get(node, True) if known is None else known.compact != 0

    for node in model.function.body:
        given = list(map(of, node.args))
        match node.op:
            case Op.MUL:
                found[node] = given[0] & given[1]
            case Op.DIV | Op.NEG | Op.ABS | Op.SQRT:
                found[node] = given[0]
            case Op.ADD | Op.SUB | Op.SELECT:
                found[node] = given[-2] | given[-1]
            case Op.FMA:
                found[node] = given[0] & given[1] | given[2]
            case Op.SCATTER:
                found[node] = evaluate(node, given)
            case Op.GATHER if (index := ir.table_of(node.args[1])) is not None:
                found[node] = evaluate(node, [given[0], index.values])
    return np.concatenate([np.broadcast_to(of(x), x.shape).ravel() for x in model.formulas])
