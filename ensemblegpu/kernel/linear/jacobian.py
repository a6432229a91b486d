"""The linear systems of implicit methods: (shift M - J) u = r, with J taken from the model's IR.

With integrals q and sensitivities S, the Jacobian of z = (y, q, S_y, S_q, ...) is block triangular,
and each diagonal block is that of y or zero. So one factorisation of the size of y serves them all,
by forward substitution. The blocks below the diagonal, second derivatives among them, are never
formed: their products with a vector are directional derivatives.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ... import ir
from ...ir.activity import flow_of, is_singular
from ...ir.forward import jvp, sparsity
from ..model.system import System
from ..vectors import Vector, indices
from .lu import Band, BandLU, Entry, UnrolledLU

# Beyond this many states, an unrolled factorisation is slow to compile and outgrows the registers.
LARGEST_UNROLLED_LU = 10


@dataclass(frozen=True)
class Factors:
    """`solve` applies the inverse of a matrix, which exists if it is `regular`."""

    solve: Callable[[Vector], Vector]
    regular: ir.Node


class ConstantMatrix:
    """A matrix that is known when the kernel is built. Its zeros cost nothing."""

    def __init__(self, system: System, matrix: np.ndarray) -> None:
        self._system, self._matrix = system, matrix
        self.is_identity = np.array_equal(matrix, np.eye(len(matrix)))

    def times(self, vector: Vector) -> Vector:
        """The product with each of the vector's blocks."""
        if self.is_identity:
            return vector
        time = ir.const(0, vector.type)
        blocks = vector.split(len(self._matrix))
        return Vector.joined([self._system.apply(self._function, time, x)[0] for x in blocks])

    def times_items(self, x: Sequence[ir.Node]) -> list[ir.Node]:
        products = []
        for row in self._matrix:
            total: Entry = None
            for j in row.nonzero()[0]:
                total = x[j] * row[j] if total is None else ir.op("fma", row[j], x[j], total)
            products.append(ir.const(0, self._system.real) if total is None else total)
        return products

    @cached_property
    def _function(self) -> ir.Function:
        signature = [self._system.real] * (1 + len(self._matrix))
        return ir.function("product", signature, lambda t, *x: [*self.times_items(x), ir.FALSE])


class Jacobian:
    """The derivatives of a function of the system's (t, x), and of its extension to z."""

    def __init__(self, system: System, function: ir.Function) -> None:
        self._system, self._function = system, function
        n = system.states
        self._mass = np.eye(n) if system.mass_matrix is None else system.mass_matrix[:n, :n]
        self._operands_used = sparsity(function)[:-1]
        self.depends_on_time = any(0 in used for used in self._operands_used)
        self._can_be_infinite = any(map(is_singular, ir.walk(flow_of(function).function.body)))

    @cached_property
    def extended(self) -> ir.Function:
        return self._system.extend(self._function)

    def in_time(self, t: ir.Node, z: Vector) -> Vector:
        """The partial derivative in time, at x or at all of z."""
        function = self._function if z.size == self._system.width else self.extended
        rate = self._directional(function, range(1), slice(z.size))
        return self._system.apply(rate, t, z, Vector.of([ir.const(1, t.type)]))[0]

    def times(self, t: ir.Node, x: Vector, direction: Vector) -> Vector:
        """The product of y's own Jacobian with a change of y."""
        return self._system.apply(self._along_y, t, x, direction)[0]

    def factor(self, t: ir.Node, z: Vector, shift: ir.Node) -> Factors:
        """Factor shift M - J, at x or at all of z."""
        system = self._system
        n, x = system.states, z[: system.width].computed()
        of_y = (self._unrolled if n <= LARGEST_UNROLLED_LU else self._banded)(t, x, shift)

        def solve_block(right: Vector) -> Vector:
            u = of_y.solve(right[:n])
            if system.width == n:
                return u
            coupling, _ = system.apply(self._integrands_along_y, t, x, u)
            return Vector.joined([u, (right[n:] + coupling) * (1 / shift)])

        def solve(right: Vector) -> Vector:
            u = solve_block(right[: system.width])
            if right.size == system.width:
                return u
            coupling, _ = system.apply(self._sensitivities_along_x, t, z, u)
            blocks = (right[system.width :] + coupling).split(system.width)
            return Vector.joined([u, *map(solve_block, blocks)])

        return Factors(solve, of_y.regular)

    def _unrolled(self, t: ir.Node, x: Vector, shift: ir.Node) -> Factors:
        n = self._system.states
        units = [[1 if i == 1 + j else None for i in range(1 + x.size)] for j in range(n)]
        _, columns = jvp(self._function, [t, *x], units)

        def entry(i: int, j: int) -> Entry:
            partial, mass = columns[j][i], self._mass[i, j]
            if partial is None:
                return shift * mass if mass else None
            negated = -self._finite(partial)
            return ir.op("fma", mass, shift, negated) if mass else negated

        lu = UnrolledLU([[entry(i, j) for j in range(n)] for i in range(n)], x.type)
        return Factors(lambda right: Vector.of(lu.solve(list(right))), lu.regular)

    def _banded(self, t: ir.Node, x: Vector, shift: ir.Node) -> Factors:
        band, order = self._band
        permutation = np.eye(band.size)[order]
        to_band, from_band = (ConstantMatrix(self._system, p) for p in (permutation, permutation.T))
        matrix = ir.array(x.type, band.storage)
        for i in indices(band.storage):
            matrix[i] = 0
        # Columns that share no row come from one directional derivative.
        with ir.loop(0, band.width) as first:
            count = ir.op("quotient", band.size + band.width - 1 - first, band.width)
            seed = Vector.filled(band.size, ir.const(0, x.type)).copied()
            with ir.loop(0, count) as k:
                seed[first + k * band.width] = 1
            direction = from_band.times(Vector.viewing(seed))
            columns = to_band.times(self.times(t, x, direction))
            sums = columns.in_memory()
            with ir.loop(0, count) as k:
                j = first + k * band.width
                with ir.loop(band.start(j, band.above), band.end(j, band.below)) as i:
                    matrix[band.row(i) + j] = -sums[i]
        _add_multiple(matrix, band, shift, self._mass[np.ix_(order, order)])
        lu = BandLU(matrix, band)

        def solve(right: Vector) -> Vector:
            u = to_band.times(right).copied()
            lu.solve(u)
            return from_band.times(Vector.viewing(u)).computed()

        return Factors(solve, lu.regular)

    @cached_property
    def _band(self) -> tuple[Band, np.ndarray]:
        """A narrow band for the matrix, and the order of the states that gives it."""
        from scipy.sparse import csgraph, csr_matrix

        n, pattern = self._system.states, self._mass != 0
        for row, used in zip(pattern, self._operands_used, strict=False):
            row[[position - 1 for position in used if 1 <= position <= n]] = True
        orders = np.arange(n), csgraph.reverse_cuthill_mckee(csr_matrix(pattern))
        choices = [(Band.around(pattern[np.ix_(order, order)]), order) for order in orders]
        return min(choices, key=lambda choice: choice[0].work)

    @cached_property
    def _along_y(self) -> ir.Function:
        n = self._system.states
        return self._directional(self._function, range(1, 1 + n), slice(n))

    @cached_property
    def _integrands_along_y(self) -> ir.Function:
        n = self._system.states
        return self._directional(self._function, range(1, 1 + n), slice(n, -1))

    @cached_property
    def _sensitivities_along_x(self) -> ir.Function:
        width = self._system.width
        return self._directional(self.extended, range(1, 1 + width), slice(width, -1))

    def _directional(self, function: ir.Function, moved: range, results: slice) -> ir.Function:
        """`(*operands, *rates)` to the rates of some results, as the `moved` operands change."""
        count, real = len(function.params), self._system.real

        def body(*params: ir.Node) -> list[ir.Node]:
            rates = dict(zip(moved, params[count:], strict=True))
            _, (pushed,) = jvp(function, params[:count], [[rates.get(i) for i in range(count)]])
            zero = ir.const(0, real)
            return [*(zero if r is None else self._finite(r) for r in pushed[results]), ir.FALSE]

        return ir.function(f"{function.name}_derivative", [real] * (count + len(moved)), body)

    def _finite(self, partial: ir.Node) -> ir.Node:
        """An infinite slope, as of sqrt at 0, would freeze the state and pass for no error."""
        return ir.select(ir.is_finite(partial), partial, 0) if self._can_be_infinite else partial


def _add_multiple(matrix: ir.Memory, band: Band, factor: ir.Node, constant: np.ndarray) -> None:
    """Add `factor * constant`, with a loop for each run of equal entries along a diagonal."""
    for offset in range(-band.below, band.above + 1):
        diagonal = constant.diagonal(offset)
        edges = [0, *(np.flatnonzero(np.diff(diagonal)) + 1).tolist(), len(diagonal)]
        for first, stop in itertools.pairwise(edges):
            if diagonal[first]:
                for k in indices(stop - first):
                    i = ir.as_node(k + first + max(0, -offset), ir.I32)
                    at = band.row(i) + i + offset
                    matrix[at] = ir.op("fma", diagonal[first], factor, matrix[at])
