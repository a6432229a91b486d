"""The linear systems of implicit methods: (shift M - J) u = r, with J taken from the model's IR.

With integrals q and sensitivities S, the Jacobian of z = (y, q, S_y, S_q, ...) is block triangular,
and each diagonal block is that of y or zero. So one factorisation of the size of y serves them all,
by forward substitution. The blocks below the diagonal, second derivatives among them, are never
formed: their products with a vector are directional derivatives.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ... import ir
from ...ir import Op
from ...ir.autodiff.activity import flow_of, is_singular
from ..model.model import Model
from ..model.system import System
from ..vectors import Vector
from .factors import Factors, Stored
from .unrolled import Entry, UnrolledLU

if TYPE_CHECKING:
    from .matrix import Matrix

# Beyond this many states, exchanges of rows are slow to compile and outgrow the registers.
LARGEST_UNROLLED_LU = 10


class Jacobian:
    """The derivatives of a model of the system's (t, x), and of its extension to z.

    Attributes:
        on_breakdown: Told whether the fixed pivots have failed, in each use of `factor`.
    """

    def __init__(self, system: System, model: Model) -> None:
        self._system, self._whole, n = system, model, system.states
        self._mass = None if system.mass_matrix is None else system.mass_matrix[:n, :n]
        self.is_large = n > LARGEST_UNROLLED_LU
        # Where an arm is not defined, no slope is as good as that of another, and far less code.
        self._model = model.inside if self.is_large else model
        self.depends_on_time = model.has_slope_in_time
        self.on_breakdown: Callable[[ir.Node], None] = lambda _: None
        nodes = ir.walk(flow_of(model.function).function.body)
        self._can_be_infinite = self._model is not model or any(map(is_singular, nodes))

    @cached_property
    def extended(self) -> Model:
        return self._system.extend(self._whole)

    @cached_property
    def matrix(self) -> Matrix:
        from .matrix import Matrix  # It imports SciPy, which a small model can do without.

        return Matrix(self._model, self._system.states, self._mass, pivots=self._system.pivots)

    def in_time(self, t: ir.Node, z: Vector) -> Vector:
        """The partial derivative in time, at x or at all of z."""
        model = self._in_time if z.size == self._system.width else self._in_time_at_z
        return self._system.apply(model, t, z).values.map(self._finite).computed()

    def times(self, t: ir.Node, x: Vector, direction: Vector) -> Vector:
        """The product of y's own Jacobian with a change of y."""
        return self._system.apply_fixed(self._along_y, t, x, direction).values

    def factor(self, t: ir.Node, z: Vector, shift: ir.Node, kept: Stored | None = None) -> Factors:
        """Factor shift M - J, at x or at all of z. `kept` stands in for the factors of y's part."""
        system, width = self._system, self._system.width
        x = system.fixed(z[:width]).computed()
        if self.is_large:
            stored = kept or Stored.new(self.matrix, system, t, x, shift, is_fixed=True)
            self.on_breakdown(~stored.regular)
            on_tangent = partial(system.call_linear, lambda: self.matrix.solver.solve_transposed)
            of_x, of_tangent = (self._using(stored, how) for how in (system.call_fixed, on_tangent))
        else:
            of_x = of_tangent = self._unrolled(t, x, shift)
        solve_block = partial(self._solve_block, t, x, shift)

        def solve(right: Vector) -> Vector:
            u = solve_block(of_x.solve, system.fixed(right[:width]))
            if right.size <= width:
                return u
            coupling = system.apply(self._sensitivities_along_x, t, z, u[: system.states]).values
            blocks = (right[width:] + coupling.map(self._finite)).split(width)
            return system.joined([u, *(solve_block(of_tangent.solve, each) for each in blocks)])

        return Factors(solve, of_x.regular)

    def solve_within_model(self, t: ir.Node, x: Vector, shift: ir.Node, right: Vector) -> Vector:
        """A solve at x, in code that can be differentiated in every operand."""
        if not self.is_large:
            return self._solve_block(t, x, shift, self._unrolled(t, x, shift).solve, right)
        stored = Stored.new(self.matrix, self._system, t, x, shift, is_fixed=False)
        return self._solve_block(t, x, shift, lambda y: stored.solve(y)[0], right)

    def _using(self, stored: Stored, call: Callable[..., list[ir.Node]]) -> Factors:
        def solve(right: Vector) -> Vector:
            solution, broke_down = stored.solve(right, call)
            self.on_breakdown(broke_down)
            return solution

        return Factors(solve, stored.regular)

    def _solve_block(
        self, t: ir.Node, x: Vector, shift: ir.Node, of_y: Callable[[Vector], Vector], right: Vector
    ) -> Vector:
        n = self._system.states
        u = of_y(right[:n])
        if right.size == n:
            return u
        coupling = self._system.apply(self._integrands_along_y, t, x, u).values
        return Vector.joined([u, (right[n:] + coupling) * (1 / shift)])

    def _unrolled(self, t: ir.Node, x: Vector, shift: ir.Node) -> Factors:
        n = self._system.states
        units = [(None, [1 if i == j else None for i in range(x.size)]) for j in range(n)]
        columns = self._model.columns((t, x), units)
        masses = None if self._mass is None else self._mass.toarray()

        def entry(i: int, j: int) -> Entry:
            slope = columns[j][i]
            mass = float(i == j) if masses is None else masses[i, j]
            if slope is None:
                return shift * mass if mass else None
            negated = -self._finite(slope)
            return ir.op(Op.FMA, mass, shift, negated) if mass else negated

        # A diagonal entry that the Jacobian has not cancelled is a sound pivot in any units. The
        # largest of a column may be so by its units alone, and would then swamp the small states.
        enough = 0.5 * abs(shift) if masses is None else math.inf
        lu = UnrolledLU([[entry(i, j) for j in range(n)] for i in range(n)], x.type, enough)
        return Factors(lambda right: Vector.of(lu.solve(list(right))), lu.regular)

    @cached_property
    def _in_time(self) -> Model:
        def body(t: ir.Node, x: Vector) -> tuple[Vector, ir.Node]:
            return self._model.along((t, x), (ir.const(1, t.type), None))[1], ir.FALSE

        return Model.define("in_time", self._model.real, [self._system.width], body)

    @cached_property
    def _in_time_at_z(self) -> Model:
        return self._system.extend(self._in_time)

    @cached_property
    def _along_y(self) -> Model:
        return self._directional(slice(self._system.states), self._finite)

    @cached_property
    def _integrands_along_y(self) -> Model:
        return self._directional(slice(self._system.states, None), self._finite)

    @cached_property
    def _sensitivities_along_x(self) -> Model:
        """Derivatives commute, so these are the tangents of J u."""
        along_y = self._directional(slice(None), lambda slope: slope)
        return self._system.extend(along_y, with_values=False)

    def _directional(self, kept: slice, finish: Callable[[ir.Node], ir.Node]) -> Model:
        """`(t, x, rates)` to the rates of the `kept` values, as y changes."""
        model, sizes = self._model, [self._system.width, self._system.states]

        def body(t: ir.Node, x: Vector, rates: Vector) -> tuple[Vector, ir.Node]:
            return model.along((t, x), (None, rates))[1][kept].map(finish), ir.FALSE

        return Model.define(f"{model.name}_derivative", model.real, sizes, body)

    def _finite(self, slope: ir.Node) -> ir.Node:
        """An infinite slope, as of sqrt at 0, would freeze the state and pass for no error."""
        return ir.select(ir.is_finite(slope), slope, 0) if self._can_be_infinite else slope
