"""What the driver asks of a family of methods."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from importlib import import_module
from math import comb
from typing import NamedTuple, Protocol

from ... import ir
from ...ir import Op
from ..model.model import Model
from ..model.system import System
from ..tolerances import Tolerances
from ..vectors import Vector, weighted_sum
from .methods import FAMILIES, Method


class Sum(NamedTuple):
    """A vector as a base and a small rest, which takes increments that the whole would lose."""

    base: Vector
    rest: Vector


@dataclass(frozen=True)
class Point:
    """Where a step starts. `slope` is `system.rhs(t, z)`, if the stepper `carries_slope`.

    Attributes:
        sum: z with more digits. If it is given, the step adds to its rest, as `moved` does.
    """

    t: ir.Node
    z: Vector
    slope: Vector | None
    sum: Sum | None = None

    def moved(self, add: Callable[[Vector], Vector]) -> tuple[Vector, Vector | None]:
        """z and the sum's rest after a step, whose increment `add` adds to a vector."""
        if self.sum is None:
            return add(self.z).computed(), None
        rest = add(self.sum.rest).computed()
        return (self.sum.base + rest).computed(), rest

    def time_at(self, h: ir.Node, c: Fraction) -> ir.Node:
        return ir.op(Op.FMA, float(c), h, self.t)


@dataclass(frozen=True)
class Cell:
    """Where a fixed step lies on the grid t0 + k dt.

    Attributes:
        index: k, an int32.
        width: dt, which is positive.
        part: The fractions of the cell at which the step begins and ends: exactly 0 and 1 unless a
            stop, an event or the end of the span splits it. None if it is known to be whole; the
            stepper then neither reads nor writes state of its own.
    """

    index: ir.Node
    width: ir.Node
    part: tuple[ir.Node, ir.Node] | None


@dataclass(frozen=True)
class Interpolant:
    """c_0 + theta (c_1 + c_2 u + c_3 u^2 + ...) with u = theta - centre, for theta from 0 to 1.

    A centre of 1/2 keeps the coefficients of a high degree small, and with them the rounding.
    """

    coefficients: Sequence[Vector]
    centre: float = 0.0

    def at(self, theta: ir.Node) -> Vector:
        return self.coefficients[0].plus(theta, _horner(self.coefficients[1:], theta - self.centre))

    def rate_at(self, theta: ir.Node) -> Vector:
        """The derivative in theta."""
        u, bracket = theta - self.centre, self.coefficients[1:]
        slopes = [c * j for j, c in enumerate(bracket) if j]
        value = _horner(bracket, u)
        return value.plus(theta, _horner(slopes, u)) if slopes else value

    def bend_at(self, theta: ir.Node) -> Vector:
        """The second derivative in theta, of an interpolant that is not a line."""
        u = theta - self.centre
        slopes = [c * j for j, c in enumerate(self.coefficients[1:]) if j]
        bends = [c * j for j, c in enumerate(slopes) if j]
        value = _horner(slopes, u) * 2
        return value.plus(theta, _horner(bends, u)) if bends else value

    def up_to(self, end: ir.Node) -> Interpolant:
        """That of the part of the step before this theta."""
        (start, *bracket), scale, found = self.coefficients, end, []
        for k in range(len(bracket)):
            weights = (comb(j, k) * (-self.centre) ** (j - k) for j in range(k, len(bracket)))
            found.append((weighted_sum(weights, bracket[k:]) * scale).computed())
            scale = scale * end
        return Interpolant([start, *found])


def _horner(coefficients: Sequence[Vector], u: ir.Node) -> Vector:
    value = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        value = coefficient.plus(u, value)
    return value


class Bridge(Protocol):
    """What a noisy path does between the ends of a step. Noise is in units of √|h|."""

    def loadings(self, function: Model, t: ir.Node, z: Vector | None = None) -> Vector | None:
        """How far a unit of each process moves a function of `(t, y)`, at z or else at the start.

        It is None if no noise does.
        """

    def model_of_loadings(self, function: Model) -> Model | None:
        """The first half of `loadings`: their model, for a step of unit length."""

    def loadings_by(self, model: Model, t: ir.Node, z: Vector | None = None) -> Vector:
        """The second half."""

    def exponential(self, toward: Vector, piece: ir.Node | int = 0) -> ir.Node:
        """A standard exponential draw, which says how far the noise strays in that direction."""

    def displaced(self, z: Vector, by: Vector) -> Vector:
        """A point of the step, as it would be with this much more noise."""

    def with_more_noise(self, by: Vector) -> Step:
        """The step to a displaced end. The rest of the cell gives that noise back."""


@dataclass(frozen=True)
class Step:
    """An attempted step.

    Attributes:
        z, slope: At its end. What is not finite at the start must not be finite here either.
        interpolant: Emits the interpolant, with any extra stages. Events are found on it.
        error: The estimate of the local error, if steps adapt.
        converged: False if an implicit stage could not be solved.
        sampler: For a step whose outputs do not lie on the interpolant: given the theta at which
            the step is left, it makes a function that is then called, in a loop, at rising thetas.
        commit: Updates the stepper's own state when the step is taken as far as a theta.
        rest: That of the start's `sum`, with the step's increment.
        samples: Of an explicit method, two points whose slopes differ mainly by the Jacobian times
            their distance.
        response: Of an adaptive step, about how far a change of the slopes would move its end.
        bridge: Of a noisy step.
    """

    z: Vector
    slope: Vector | None
    interpolant: Callable[[], Interpolant]
    error: Vector | None = None
    converged: ir.Node = ir.TRUE
    sampler: Callable[[ir.Node], Callable[[ir.Node], Vector]] | None = None
    commit: Callable[[ir.Node], None] | None = None
    rest: Vector | None = None
    samples: Sequence[Point] = ()
    response: Callable[[Vector], Vector] | None = None
    bridge: Bridge | None = None


class Stepper(ABC):
    """Emits the steps of one family of methods. It is made in the kernel's `setup`.

    A stepper may keep state from one attempt to the next, such as the factors of a matrix. It
    declares that in `start`, and hears of all that can outdate it: `restart`, `reject`, and for a
    step that is taken, that step's `commit`.

    Attributes:
        iterates: It finds some of z by an iteration, whose end depends on z.
        sees_every_step: No run of fixed steps may go past the driver.
        holds_still: Within a step, no state changes, and no function of the user's.
        centre: That of its interpolants.
        breakdowns: How often fixed pivots have failed it, if it has such.
    """

    carries_slope = True
    has_constraints = iterates = sees_every_step = holds_still = False
    centre = 0.0
    breakdowns: ir.Variable | None = None

    def __init__(
        self, method: Method, system: System, tolerances: Tolerances, *, adaptive: bool
    ) -> None:
        self.method = method
        self.system = system
        self.tolerances = tolerances
        self.adaptive = adaptive
        self.is_stiff = method.capabilities.stiff

    @abstractmethod
    def attempt(self, start: Point, h: ir.Node, cell: Cell | None) -> Step:
        """Step from `start` by the signed `h`. `cell` is None if steps adapt."""

    def start(self) -> None:  # noqa: B027
        """Declare any state of the stepper's own. Called in the kernel's `start`."""

    def restart(self) -> None:  # noqa: B027
        """The next attempt is the first, or follows a jump in the state or in the model."""

    def reject(self) -> None:  # noqa: B027
        """The last attempt was not taken, so the next starts from the same point."""

    def make_consistent(self, t: ir.Node, z: Vector) -> tuple[Vector, ir.Node]:
        """`z` put on the algebraic constraints, at the start and after a jump, and if it worked."""
        return z, ir.TRUE

    @property
    def velocity(self) -> Model:
        """x' as a function of (t, x), which is not f if there is a mass matrix."""
        return self.system.model

    def velocity_bias(self, t: ir.Node, x: Vector, h: ir.Node, difference: Vector) -> Vector:
        """What to add to `velocity`, given by what `difference` the interpolant's exceeds it."""
        return Vector.filled(x.size, ir.const(0, x.type))


def stepper_class(method: Method) -> type[Stepper]:
    """Only the family that is used is imported."""
    module, name = FAMILIES[method.family].stepper.split(".")
    family: type[Stepper] = getattr(import_module(f"{__package__}.{module}"), name)
    return family
