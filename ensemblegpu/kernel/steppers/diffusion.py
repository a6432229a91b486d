"""The structure of a diffusion matrix, and the products with it that a step needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

from ... import ir
from ...ir import Op
from ..model.model import Model
from ..vectors import Vector


class Entry(NamedTuple):
    """An item of G that is not always zero, and its place among the model's values."""

    state: int
    process: int
    position: int


class Diffusion:
    """G(t, y) as a sparse matrix, with a row for each state and a column for each process."""

    def __init__(self, model: Model, shape: tuple[int, ...]) -> None:
        self.model = model
        self.states = shape[0]
        self.processes = shape[-1]
        zeros = _zeros(model)
        self.entries = [
            Entry(*((k, k) if len(shape) == 1 else divmod(k, shape[1])), k)
            for k, result in enumerate(model.formulas)
            if result not in zeros
        ]

    @cached_property
    def drivers(self) -> list[set[int]]:
        """For each state, the processes that drive it."""
        found: list[set[int]] = [set() for _ in range(self.states)]
        for entry in self.entries:
            found[entry.state].add(entry.process)
        return found

    @cached_property
    def reads(self) -> dict[Entry, list[int]]:
        """For each entry, the states that it depends on."""
        return {entry: self.model.sparsity[entry.position] for entry in self.entries}

    def product(self, width: int) -> Model:
        """`(t, x, v) -> G v`, where x and the result have `width` items."""
        return self._contraction("diffusion", width, lambda t, y, g: g)

    def derivative_product(self, width: int) -> Model | None:
        """As `product`, with each column of G differentiated along itself; None if that is zero."""
        if not self._groups:
            return None
        return self._contraction("diffusion_derivative", width, self._along_columns)

    def loadings(self, function: Model) -> Model | None:
        """`(t, y) -> ∇g G` for a function g of those; None if that is zero."""
        entries = [each for each in self.entries if each.state in function.sparsity[0]]
        states, real = sorted({each.state for each in entries}), self.model.real

        def body(t: ir.Node, y: Vector) -> tuple[list[ir.Node], ir.Node]:
            seeds = [(None, [1 if j == i else None for j in range(y.size)]) for i in states]
            gradient = dict(zip(states, function.columns((t, y), seeds), strict=True))
            g, sums = self.model(t, y).values, [ir.const(0, real)] * self.processes
            for i, j, position in entries:
                if (slope := gradient[i][0]) is not None:
                    sums[j] = ir.op(Op.FMA, slope, g[position], sums[j])
            return sums, ir.FALSE

        return Model.define("loadings", real, [self.states], body) if entries else None

    def _contraction(
        self,
        name: str,
        width: int,
        matrix: Callable[[ir.Node, Vector, dict[Entry, ir.Node]], dict[Entry, ir.Node]],
    ) -> Model:
        real = self.model.real

        def body(t: ir.Node, x: Vector, v: Vector) -> tuple[list[ir.Node], ir.Node]:
            y = x[: self.states]
            g, failed = self.model(t, y)
            rows = [ir.const(0, real)] * width
            for (i, j, _), a in matrix(t, y, {e: g[e.position] for e in self.entries}).items():
                rows[i] = a * v[j] if ir.is_const(rows[i], 0) else ir.op(Op.FMA, a, v[j], rows[i])
            return rows, failed

        return Model.define(name, real, [width, self.processes], body)

    def _along_columns(
        self, t: ir.Node, y: Vector, g: dict[Entry, ir.Node]
    ) -> dict[Entry, ir.Node]:
        groups = self._groups
        grouped = [(groups[e.process], e) for e in self.entries if e.process in groups]
        tangents: list[list[ir.Node | None]] = [[None] * y.size for _ in set(groups.values())]
        for group, entry in grouped:
            tangents[group][entry.state] = g[entry]
        pushed = self.model.columns((t, y), [(None, each) for each in tangents])
        return {e: rate for group, e in grouped if (rate := pushed[group][e.position]) is not None}

    @cached_property
    def _groups(self) -> dict[int, int]:
        """A number for each process whose column reads a state that it drives.

        Processes with the same number read and drive no state that another of them drives, so one
        directional derivative serves them all. With diagonal noise that is usually every process.
        """
        read: defaultdict[int, set[int]] = defaultdict(set)
        driven: defaultdict[int, set[int]] = defaultdict(set)
        for entry in self.entries:
            read[entry.process].update(self.reads[entry])
            driven[entry.process].add(entry.state)
        groups: dict[int, int] = {}
        taken: list[tuple[set[int], set[int]]] = []
        for j in sorted(j for j in driven if read[j] & driven[j]):
            touched = read[j] | driven[j]
            free = (
                number
                for number, (their_read, their_driven) in enumerate(taken)
                if touched.isdisjoint(their_driven) and driven[j].isdisjoint(their_read)
            )
            groups[j] = next(free, len(taken))
            if groups[j] == len(taken):
                taken.append((set(), set()))
            taken[groups[j]][0].update(read[j])
            taken[groups[j]][1].update(driven[j])
        return groups


def _zeros(model: Model) -> set[ir.Node]:
    """Values that are zero by their form, as most of `stoichiometry * np.sqrt(rates)` are."""
    found = {result for result in model.formulas if ir.is_const(result, 0)}

    def are_zero(nodes: Iterable[ir.Node]) -> list[bool]:
        return [node in found or ir.is_const(node, 0) for node in nodes]

    for node in model.function.body:
        match node.op, are_zero(node.args):
            case (
                (Op.MUL, [True, _] | [_, True])
                | (Op.DIV | Op.NEG | Op.ABS | Op.SQRT, [True, *_])
                | (Op.ADD | Op.SUB | Op.SELECT, [*_, True, True])
                | (Op.FMA, [True, _, True] | [_, True, True])
            ):
                found.add(node)
    return found
