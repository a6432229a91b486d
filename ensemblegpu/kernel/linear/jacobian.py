"""The linear systems of implicit methods: (shift M - J) u = r, with J taken from the model's IR.

With integrals q and sensitivities S, the Jacobian of z = (y, q, S_y, S_q, ...) is block triangular,
and each diagonal block is that of y or zero. So one factorisation of the size of y serves them all,
by forward substitution. The blocks below the diagonal, second derivatives among them, are never
formed: their products with a vector are directional derivatives.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ... import ir
from ...ir import Op
from ...ir.autodiff.activity import flow_of, is_singular
from ..model.model import Model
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
    """A matrix that is known when the kernel is built. Its zeros cost nothing.

    None stands for the identity.
    """

    def __init__(self, system: System, matrix: np.ndarray | None) -> None:
        self._system, self._matrix = system, matrix
        self.is_identity = matrix is None or np.array_equal(matrix, np.eye(len(matrix)))

    def times(self, vector: Vector) -> Vector:
        """The product with each of the vector's blocks."""
        if self.is_identity:
            return vector
        time = ir.const(0, vector.type)
        blocks = vector.split(self._system.width)
        return Vector.joined([self._system.apply(self._model, time, x).values for x in blocks])

    @cached_property
    def _model(self) -> Model:
        real, sizes, matrix = self._system.real, [self._system.width], self._matrix
        assert matrix is not None
        return Model.define("product", real, sizes, lambda t, x: (x.left_times(matrix), ir.FALSE))


class Jacobian:
    """The derivatives of a model of the system's (t, x), and of its extension to z."""

    def __init__(self, system: System, model: Model) -> None:
        self._system, self._model = system, model
        n = system.states
        self._mass = None if system.mass_matrix is None else system.mass_matrix[:n, :n]
        self.depends_on_time = model.has_slope_in_time
        self._can_be_infinite = any(
            map(is_singular, ir.walk(flow_of(model.function).function.body))
        )

    @cached_property
    def extended(self) -> Model:
        return self._system.extend(self._model)

    def in_time(self, t: ir.Node, z: Vector) -> Vector:
        """The partial derivative in time, at x or at all of z."""
        model = self._model if z.size == self._system.width else self.extended
        rate = self._directional(model, 0, slice(z.size))
        return self._system.apply(rate, t, z, Vector.of([ir.const(1, t.type)])).values

    def times(self, t: ir.Node, x: Vector, direction: Vector) -> Vector:
        """The product of y's own Jacobian with a change of y."""
        return self._system.apply(self._along_y, t, x, direction).values

    def factor(self, t: ir.Node, z: Vector, shift: ir.Node) -> Factors:
        """Factor shift M - J, at x or at all of z."""
        system = self._system
        n, x = system.states, z[: system.width].computed()
        of_y = (self._unrolled if n <= LARGEST_UNROLLED_LU else self._banded)(t, x, shift)

        def solve_block(right: Vector) -> Vector:
            u = of_y.solve(right[:n])
            if system.width == n:
                return u
            coupling = system.apply(self._integrands_along_y, t, x, u).values
            return Vector.joined([u, (right[n:] + coupling) * (1 / shift)])

        def solve(right: Vector) -> Vector:
            u = solve_block(right[: system.width])
            if right.size == system.width:
                return u
            coupling = system.apply(self._sensitivities_along_x, t, z, u).values
            blocks = (right[system.width :] + coupling).split(system.width)
            return Vector.joined([u, *map(solve_block, blocks)])

        return Factors(solve, of_y.regular)

    def _enough(self, shift: ir.Node) -> ir.Operand:
        """A diagonal entry that the Jacobian has not cancelled is a sound pivot in any units.

        The largest of a column may be so by its units alone, and would then swamp the small states.
        """
        return 0.5 * abs(shift) if self._system.mass_matrix is None else math.inf

    def _unrolled(self, t: ir.Node, x: Vector, shift: ir.Node) -> Factors:
        n = self._system.states
        units = [(None, [1 if i == j else None for i in range(x.size)]) for j in range(n)]
        columns = self._model.columns((t, x), units)

        def entry(i: int, j: int) -> Entry:
            partial = columns[j][i]
            mass = float(i == j) if self._mass is None else self._mass[i, j]
            if partial is None:
                return shift * mass if mass else None
            negated = -self._finite(partial)
            return ir.op(Op.FMA, mass, shift, negated) if mass else negated

        lu = UnrolledLU(
            [[entry(i, j) for j in range(n)] for i in range(n)], x.type, self._enough(shift)
        )
        return Factors(lambda right: Vector.of(lu.solve(list(right))), lu.regular)

    def _banded(self, t: ir.Node, x: Vector, shift: ir.Node) -> Factors:
        band, order = self._band
        back = np.argsort(order)
        matrix = ir.array(x.type, band.storage)
        for i in indices(band.storage):
            matrix[i] = 0
        # Columns that share no row come from one directional derivative.
        with ir.loop(0, band.width) as first:
            count = ir.op(Op.QUOTIENT, band.size + band.width - 1 - first, band.width)
            seed = Vector.filled(band.size, ir.const(0, x.type)).copied()
            with ir.loop(0, count) as k:
                seed[first + k * band.width] = 1
            direction = Vector.viewing(seed).taken(back)
            sums = self.times(t, x, direction).taken(order).in_memory()
            with ir.loop(0, count) as k:
                j = first + k * band.width
                with ir.loop(band.start(j, band.above), band.end(j, band.below)) as i:
                    matrix[band.row(i) + j] = -sums[i]
        rows, columns, masses = self._mass_entries
        at = ir.table(back[rows] * band.stride + back[columns], ir.I32)
        matrix[at] = ir.op(Op.FMA, Vector.constant(masses, x.type).whole(), shift, matrix[at])
        lu = BandLU(matrix, band, self._enough(shift))

        def solve(right: Vector) -> Vector:
            u = right.taken(order).copied()
            lu.solve(u)
            return Vector.viewing(u).taken(back).computed()

        return Factors(solve, lu.regular)

    @cached_property
    def _mass_entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their rows, columns and values, with the whole diagonal among them."""
        diagonal = np.arange(self._system.states)
        if self._mass is None:
            return diagonal, diagonal, np.ones(len(diagonal))
        rows, columns = ((self._mass != 0) | np.equal.outer(diagonal, diagonal)).nonzero()
        return rows, columns, self._mass[rows, columns]

    @cached_property
    def _band(self) -> tuple[Band, np.ndarray]:
        """A narrow band for the matrix, and the order of the states that gives it."""
        from scipy.sparse import csgraph, csr_matrix

        n, used = self._system.states, self._model.sparsity[: self._system.states]
        if sum(map(len, used)) > n * n / 2:
            return Band(n, n - 1, n - 1), np.arange(n)
        rows = np.repeat(np.arange(n), list(map(len, used)))
        columns = np.fromiter(itertools.chain.from_iterable(used), int)
        rows, columns = (
            np.r_[own[columns < n], of_mass]
            for own, of_mass in zip((rows, columns), self._mass_entries, strict=False)
        )
        pattern = csr_matrix((np.ones(len(rows), bool), (rows, columns)), (n, n))
        choices = []
        for order in (np.arange(n), csgraph.reverse_cuthill_mckee(pattern)):
            back = np.argsort(order)
            choices.append((Band.around(n, back[rows] - back[columns]), order))
        return min(choices, key=lambda choice: choice[0].work)

    @cached_property
    def _along_y(self) -> Model:
        n = self._system.states
        return self._directional(self._model, n, slice(n))

    @cached_property
    def _integrands_along_y(self) -> Model:
        n = self._system.states
        return self._directional(self._model, n, slice(n, None))

    @cached_property
    def _sensitivities_along_x(self) -> Model:
        width = self._system.width
        return self._directional(self.extended, width, slice(width, None))

    def _directional(self, model: Model, moved: int, kept: slice) -> Model:
        """`(t, x, rates)` to the rates of the `kept` values, as the first `moved` items change.

        If none of them is moved, the time is, at one rate.
        """

        def body(t: ir.Node, x: Vector, rates: Vector) -> tuple[Vector, ir.Node]:
            _, pushed = model.along((t, x), (None, rates) if moved else (rates[0], None))
            return pushed[kept].map(self._finite), ir.FALSE

        return Model.define(f"{model.name}_derivative", model.real, [model.width, moved or 1], body)

    def _finite(self, partial: ir.Node) -> ir.Node:
        """An infinite slope, as of sqrt at 0, would freeze the state and pass for no error."""
        return ir.select(ir.is_finite(partial), partial, 0) if self._can_be_infinite else partial
