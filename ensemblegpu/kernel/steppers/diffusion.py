"""The structure of a diffusion matrix, and the products with it that a step needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from ... import ir
from ...ir.forward import jvp, sparsity


class Entry(NamedTuple):
    """An item of G that is not always zero, and its place among the function's results."""

    state: int
    process: int
    position: int


class Diffusion:
    """G(t, y) as a sparse matrix, with a row for each state and a column for each process."""

    def __init__(self, function: ir.Function, shape: tuple[int, ...]) -> None:
        self.function = function
        self.states = shape[0]
        self.processes = shape[-1]
        zeros = _zeros(function)
        self.entries = [
            Entry(*((k, k) if len(shape) == 1 else divmod(k, shape[1])), k)
            for k, result in enumerate(function.results[:-1])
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
        operands = sparsity(self.function)
        return {e: sorted(i - 1 for i in operands[e.position] if i) for e in self.entries}

    def product(self, width: int) -> ir.Function:
        """`(t, *x, *v) -> G v`, where x and the result have `width` items."""
        return self._contraction("diffusion", width, lambda _, g: g)

    def derivative_product(self, width: int) -> ir.Function | None:
        """As `product`, with each column of G differentiated along itself; None if that is zero."""
        if not self._groups:
            return None
        return self._contraction("diffusion_derivative", width, self._along_columns)

    def _contraction(
        self,
        name: str,
        width: int,
        matrix: Callable[[Sequence[ir.Node], dict[Entry, ir.Node]], dict[Entry, ir.Node]],
    ) -> ir.Function:
        real = self.function.params[0].type

        def body(t: ir.Node, *operands: ir.Node) -> list[ir.Node]:
            point, v = (t, *operands[: self.states]), operands[width:]
            *g, failed = ir.inline(self.function, *point)
            rows = [ir.const(0, real)] * width
            for (i, j, _), x in matrix(point, {e: g[e.position] for e in self.entries}).items():
                rows[i] = x * v[j] if ir.is_const(rows[i], 0) else ir.op("fma", x, v[j], rows[i])
            return [*rows, failed]

        return ir.function(name, [real] * (1 + width + self.processes), body)

    def _along_columns(
        self, point: Sequence[ir.Node], g: dict[Entry, ir.Node]
    ) -> dict[Entry, ir.Node]:
        groups = self._groups
        grouped = [(groups[e.process], e) for e in self.entries if e.process in groups]
        tangents: list[list[ir.Node | None]] = [[None] * len(point) for _ in set(groups.values())]
        for group, entry in grouped:
            tangents[group][1 + entry.state] = g[entry]
        _, pushed = jvp(self.function, point, tangents)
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


def _zeros(function: ir.Function) -> set[ir.Node]:
    """Values that are zero by their form, as most of `stoichiometry * np.sqrt(rates)` are."""
    found = {result for result in function.results if ir.is_const(result, 0)}

    def are_zero(nodes: Iterable[ir.Node]) -> list[bool]:
        return [node in found or ir.is_const(node, 0) for node in nodes]

    for node in function.body:
        match node.op, are_zero(node.args):
            case (
                ("mul", [True, _] | [_, True])
                | ("div" | "neg" | "abs" | "sqrt", [True, *_])
                | ("add" | "sub" | "select", [*_, True, True])
                | ("fma", [True, _, True] | [_, True, True])
            ):
                found.add(node)
    return found
