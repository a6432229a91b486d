"""Explicit Runge-Kutta methods for dy = f dt + G dW, with fixed steps.

A method's file has a table for each kind of term that it uses. A table has a row for each stage and
a last row for the step, and a row weighs that term at the earlier stages. With ξ = ΔW / √|h|:

| Table        | Term                                     |
| ------------ | ---------------------------------------- |
| `drift`      | h f                                      |
| `wiener`     | √|h| Σ_j G_j ξ_j                         |
| `probe`      | √|h| Σ_j G_j                             |
| `square`     | √|h| Σ_j G_j (ξ_j² - 1)                  |
| `derivative` | |h| Σ_j (∂G_j/∂y) G_j (ξ_j² - 1)         |

The file also says to which `interpretation` the method converges, and for what `noise` it has its
order. `order` is the weak order.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from ... import ir
from ...ir import Op
from ..model.model import Model
from ..model.system import System
from ..vectors import Vector
from .diffusion import Diffusion
from .methods import Method
from .noise_path import Increment, SplitCells, whole_cell
from .stepper import Cell, Interpolant, Point, Step, Stepper

_REMEDY = "Use method='Heun' or 'EulerMaruyama', which take any noise."


def check_noise(method: Method, diffusion: Model, noise_shape: tuple[int, ...]) -> None:
    """Refuse noise for which the method would not have its order.

    Noise is diagonal if no state has two Wiener processes, and no process's strength depends on a
    state that another drives. Iterated integrals of two different processes then play no part.
    """
    if method.properties["noise"] == "general":
        return
    matrix = Diffusion(diffusion, noise_shape)
    needs = f"method {method.name!r} has its order only for diagonal noise, but"
    for state, processes in enumerate(matrix.drivers):
        if len(processes) > 1:
            raise ValueError(
                f"{needs} the diffusion is a matrix in which {len(processes)} Wiener processes "
                f"drive state {state}. {_REMEDY}"
            )
    for state, process, states in zip(
        matrix.rows.tolist(), matrix.columns.tolist(), matrix.reads, strict=True
    ):
        for other in states:
            if matrix.drivers[other] - {process}:
                raise ValueError(
                    f"{needs} the diffusion of state {state} depends on state {other}, which "
                    f"another Wiener process drives, so the noise does not commute. {_REMEDY}"
                )


class Scheme:
    """A method's formula for one system. It maps z, so sensitivities are its exact derivative."""

    def __init__(self, method: Method, system: System) -> None:
        assert system.diffusion is not None
        self._system = system
        self._tables = dict(method.coefficients)
        self._nodes = self._tables.pop("c")
        self._diffusion = Diffusion(system.diffusion, system.noise_shape)
        self.processes = self._diffusion.processes
        self.product = system.extend(self._diffusion.product(system.width))
        self.loadings = cache(self._diffusion.loadings)
        # Itô's drift is Stratonovich's plus half of Σ_j (∂G_j/∂y) G_j.
        is_stratonovich = method.properties["interpretation"] == "stratonovich"
        self._conversion = (system.stratonovich - is_stratonovich) / 2

    @cached_property
    def _derivative_product(self) -> Model | None:
        model = self._diffusion.derivative_product(self._system.width)
        return None if model is None else self._system.extend(model)

    def advance(self, start: Point, h: ir.Node, normals: Vector) -> tuple[Vector, Vector | None]:
        """The new z, and a step's `rest`."""
        system, length = self._system, abs(h)
        root = ir.op(Op.SQRT, length)
        ones = Vector.filled(self.processes, ir.const(1, system.real))
        squares = normals.map(lambda x: ir.op(Op.FMA, x, x, -1))
        # What each table weighs: models, each with its operands after (t, z) and its scale.
        terms: dict[str, list[tuple[Model, tuple[Vector, ...], ir.Node]]] = {
            "drift": [(system.augmented, (), h)],
            "wiener": [(self.product, (normals,), root)],
            "probe": [(self.product, (ones,), root)],
            "square": [(self.product, (squares,), root)],
            "derivative": [],
        }
        if (self._conversion or "derivative" in self._tables) and self._derivative_product:
            terms["derivative"].append((self._derivative_product, (squares,), length))
            if self._conversion:
                # With |h|, as the variance is: an integral is read in the direction of the solve.
                terms["drift"].append(
                    (self._derivative_product, (ones,), length * self._conversion)
                )
        stages: list[Vector] = []

        def time(stage: int) -> ir.Node:
            return start.time_at(h, c) if (c := self._nodes[stage]) else start.t

        @cache
        def value(stage: int, model: Model, *operands: Vector) -> Vector:
            return system.evaluate(model, time(stage), stages[stage], *operands)

        def with_terms(row: int, total: Vector) -> Vector:
            for name, table in self._tables.items():
                for stage, weight in enumerate(table[row]):
                    for model, operands, scale in terms[name] if weight else ():
                        term = value(stage, model, *operands)
                        total = _plus(total, scale * float(weight), term)
            return total

        for row in range(len(self._nodes)):
            stages.append(with_terms(row, start.z).computed())
        return start.moved(partial(with_terms, len(stages)))


class Stochastic(Stepper):
    carries_slope = False

    @cached_property
    def _scheme(self) -> Scheme:
        return Scheme(self.method, self.system)

    def start(self) -> None:
        self._split_cells = SplitCells(self.system.real, self._scheme.processes)

    def attempt(self, start: Point, h: ir.Node, cell: Cell | None) -> Step:
        assert cell is not None
        system, scheme = self.system, self._scheme
        if cell.part is None:
            noise = whole_cell(system.real, scheme.processes, cell.index)
        else:
            noise = self._split_cells.increment(cell)
        z, rest = scheme.advance(start, h, noise.normals)
        return _NoisyPath(system, scheme, start, h, noise, z).step(rest)


@dataclass(frozen=True)
class _NoisyPath:
    """The straight line from `start` to `z`, and the Brownian bridge about it."""

    system: System
    scheme: Scheme
    start: Point
    h: ir.Node
    noise: Increment
    z: Vector

    def step(self, rest: Vector | None = None) -> Step:
        commit, sampler = self.noise.commit, self._sampler
        return Step(
            self.z, None, self._line, sampler=sampler, commit=commit, rest=rest, bridge=self
        )

    def loadings(self, function: Model, t: ir.Node, z: Vector | None = None) -> Vector | None:
        model = self.model_of_loadings(function)
        return None if model is None else self.loadings_by(model, t, z)

    def model_of_loadings(self, function: Model) -> Model | None:
        return self.scheme.loadings(function)

    def loadings_by(self, model: Model, t: ir.Node, z: Vector | None = None) -> Vector:
        y = (z or self.start.z)[: self.system.states].map(ir.without_derivative).computed()
        found = self.system.apply(model, self.system.model_time(t), y).values
        return (found * ir.op(Op.SQRT, abs(self.h))).computed()

    def exponential(self, toward: Vector, piece: ir.Node | int = 0) -> ir.Node:
        return self.noise.exponential(toward, piece)

    def displaced(self, z: Vector, by: Vector) -> Vector:
        t, root = self.system.model_time(self.start.t), ir.op(Op.SQRT, abs(self.h))
        return _plus(z, root, self.system.apply(self.scheme.product, t, self.start.z, by).values)

    def with_more_noise(self, by: Vector) -> Step:
        z = self.displaced(self.z, by).computed()
        return replace(self, noise=self.noise.plus(by), z=z).step()

    def _line(self) -> Interpolant:
        return Interpolant([self.start.z, (self.z - self.start.z).computed()])

    def _sampler(self, end: ir.Node) -> Callable[[ir.Node], Vector]:
        straight, bridge = self._line(), self.noise.bridge(end)
        return lambda theta: self.displaced(straight.at(theta), bridge(theta))


def _plus(total: Vector, factor: ir.Node, term: Vector) -> Vector:
    """As `Vector.plus`, with no code for the states that a term leaves alone."""
    return total.map(lambda x, y: x if ir.is_const(y, 0) else ir.op(Op.FMA, factor, y, x), term)
