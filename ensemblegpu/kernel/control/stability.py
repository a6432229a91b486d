"""Fails a member whose fixed steps amplify a mode that the model damps.

A mode that has been amplified stands out in the slope, so a few products with the Jacobian find its
eigenvalue. That is tried now and then, and after every cell once it has found something.
"""

from __future__ import annotations

import math
from functools import cache, cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from ... import ir
from ...ir import Op
from ...status import Status
from ..member import Member
from ..model.model import Model
from ..steppers.methods import Method
from ..steps import Attempt
from ..vectors import Vector, VectorVariable
from .stiffness import is_stiff

# A member fails when its mode has grown by the first factor. One cell counts for no more than the
# second, since a path that brushes a singularity has a huge Jacobian for just that cell.
_FAILING_GROWTH, _MOST_GROWTH_A_CELL = 10, 4
# Growth is forgotten after this many stable cells in a row.
_CALM_CELLS = 3
# The cells between tests: half of all, within these bounds. A test costs up to three cells. The
# last cell is always tested, and so is the first of a solve that is long enough to bear it.
_LEAST_PERIOD, _MOST_PERIOD = 32, 256
# A model that reads the time may be stiff for a short while, so it is tested at the least period,
# or at this one if cells are screened. So is a model of more operations, as screening is then free.
_SCREENED_PERIOD, _CHEAP_MODEL = 12, 60
# From this order, the last stages of a cell are so close that any unstable mode is what parts them.
_SCREENING_ORDER = 3
# A mode is followed from the first share of the state's peak. From the second, it spoils a result.
_VISIBLE, _GROSS = 1e-4, 1e-2
# Eigenvalues are passed over where no step multiplies by more: that is drift, an error of accuracy.
_DRIFT = 1.1
_MOST_PRODUCTS = 6
# Two vectors are parallel if the square of the sine between them is below this.
_PARALLEL = 1e-4
# The real part of an undamped mode comes out within this share of its size.
_UNDAMPED = 1e-4
# A member that overflows from a state as large as this has grown without bound.
_HUGE = 1e15


class _Mode(NamedTuple):
    """The logarithm of its growth in a cell, which is 0 if it is stable, and its relative size."""

    growth: ir.Node
    amplitude: ir.Node


class StabilityTest:
    """Declared in the kernel's `start`.

    Attributes:
        due: The number of cells after which the next test is made.
        screens: That cell must be attempted, for its stages often spare the test.
    """

    def __init__(self, member: Member, dt: ir.Node) -> None:
        self._member, self._dt = member, dt
        self.screens = (
            member.stepper.carries_slope and member.stepper.method.order >= _SCREENING_ORDER
        )
        self.due = ir.variable(ir.select(self._cells > 2 * _LEAST_PERIOD, 1, self._period))
        self._last_calm, self._last_flagged = ir.variable(0, ir.I32), ir.variable(0, ir.I32)
        self._growth = ir.variable(member.zero)
        self._peaks = VectorVariable(member.y.map(_size))

    @staticmethod
    def applies(member: Member) -> bool:
        """Not if no state feeds back on itself, since all eigenvalues are then zero."""
        if member.system.model.function.has_arrays and member.system.states > ir.MOST_UNROLLED:
            return not member.stepper.is_stiff
        uses = dict(enumerate(member.system.model.sparsity[: member.system.states]))
        try:
            TopologicalSorter(uses).prepare()
        except CycleError:
            return not member.stepper.is_stiff
        return False

    def screen(self, attempt: Attempt, cell: ir.Node) -> ir.Node:
        """Whether an attempt that will make this many cells leaves a doubt."""
        member, is_doubtful = self._member, ir.variable(ir.TRUE)
        if self.screens:
            is_due = (cell >= self.due.get()) | (attempt.end >= member.clock.end)
            with ir.when(is_due & attempt.is_accepted, ir.Likelihood.RARE):
                is_doubtful.set(is_stiff(member, attempt.step, self._dt, 0.4 * self._radius))
        return is_doubtful.get()

    def run(self, cell: ir.Node, before: Vector, is_doubtful: ir.Node) -> None:
        """Test the member if that is due, or if it has just ended in a step from `before`."""
        member, status = self._member, self._member.status.get()
        has_ended = ~member.running.get()
        has_overflowed = ir.equal(status, Status.NOT_FINITE)
        is_due = ir.select(has_ended, member.is_sound | has_overflowed, cell >= self.due.get())
        with ir.when(is_due, ir.Likelihood.RARE):
            self._peaks.set(member.y.map(_size).map(ir.maximum, self._peaks.get()))
            mode = self._mode_at_both(before, is_doubtful, has_ended & ~has_overflowed)
            with ir.when(has_ended):
                unseen = ir.cast(cell - self._last_calm.get(), mode.growth.type) * mode.growth
                is_spoiled = (unseen >= math.log(_FAILING_GROWTH)) & (mode.amplitude >= _GROSS)
                is_huge = member.y.map(abs).reduce(ir.maximum, member.zero) > _HUGE
                with ir.when(ir.select(has_overflowed, is_huge & (mode.growth > 0), is_spoiled)):
                    member.status.set(Status.UNSTABLE)
            with ir.otherwise():
                self._follow(cell, mode)

    def _follow(self, cell: ir.Node, mode: _Mode) -> None:
        member, growth = self._member, mode.growth
        total = self._growth.get() + ir.minimum(growth, math.log(_MOST_GROWTH_A_CELL))
        has_grown = (total >= math.log(_FAILING_GROWTH)) & (
            mode.amplitude >= _FAILING_GROWTH * _VISIBLE
        )
        member.fail_if(has_grown & (growth > 0), Status.UNSTABLE)
        self._last_flagged.set(ir.select(growth > 0, cell, self._last_flagged.get()))
        is_watched = (total > 0) & (cell - self._last_flagged.get() < _CALM_CELLS)
        self.due.set(cell + ir.select(is_watched, 1, self._period))
        self._growth.set(ir.select(is_watched, total, 0))
        self._last_calm.set(ir.select(is_watched, self._last_calm.get(), cell))

    @property
    def _period(self) -> ir.Node:
        model = self._member.system.model
        is_costly = ir.run_cost(model.function.body) > _CHEAP_MODEL
        if model.reads_time or (self.screens and is_costly):
            return ir.const(_SCREENED_PERIOD if self.screens else _LEAST_PERIOD, ir.I32)
        return ir.cast(ir.clamp(0.5 * self._cells, _LEAST_PERIOD, _MOST_PERIOD), ir.I32)

    @property
    def _cells(self) -> ir.Node:
        return (self._member.clock.end - self._member.clock.start) * (1 / self._dt)

    @property
    def _radius(self) -> float:
        return _least_unstable(self._member.stepper.method)

    def _mode_at_both(self, before: Vector, is_doubtful: ir.Node, confirms: ir.Node) -> _Mode:
        """That at the member's state. If it `confirms`, it must have been alike `before`."""
        member = self._member
        x = VectorVariable(member.x.map(ir.without_derivative))
        growth, amplitude = ir.variable(member.zero), ir.variable(member.zero)
        is_first, again = ir.variable(ir.TRUE), ir.variable(is_doubtful)
        with ir.repeat_while(again, trips=1):
            found, first = self._mode(x.get()), growth.get()
            agrees = abs(found.growth - first) <= 0.25 * first
            growth.set(ir.select(is_first.get() | agrees, found.growth, 0))
            amplitude.set(ir.maximum(found.amplitude, amplitude.get()))
            again.set(is_first.get() & confirms & (found.growth > 0))
            is_first.set(False)
            x.set(before)
        return _Mode(growth.get(), amplitude.get())

    def _mode(self, x: Vector) -> _Mode:
        """By power iteration from h f, with each state measured against its greatest size."""
        member, system, n = self._member, self._member.system, self._member.system.states
        t, h = system.model_time(member.t), member.clock.direction * self._dt
        radius = self._radius
        slope = (member.slope.get() if member.slope else system.apply(system.model, t, x).values)[
            :n
        ]
        change = slope.map(lambda f, y: ir.select(ir.is_finite(h * f), 0.5 * h * f, y), x[:n])
        sizes = change.map(lambda d, peak: 0.5 * peak + abs(d), self._peaks.get()).computed()
        # The products are taken on small multiples, or they could overflow before the state does.
        shrink = 1 / sizes.reduce(ir.maximum, member.zero + 1)
        units = (sizes * shrink).computed()
        weights = units.map(lambda unit: ir.select(unit > unit.type.tiny, 1 / unit, 0)).computed()
        first = change.map(lambda d, weight: d * shrink * weight, weights).computed()
        oldest, older, newest = (VectorVariable(first) for _ in range(3))
        # A mode that is unstable and visible keeps each product above this.
        least, count = ir.variable(member.zero + (_VISIBLE * radius) ** 2), ir.variable(0, ir.I32)
        is_open = ir.variable(first.sum_of_squares() > least.get())
        more = ir.variable(is_open.get())
        with ir.repeat_while(more, trips=2):
            oldest.set(older.get())
            older.set(newest.get())
            tangent = newest.get().map(ir.Node.__mul__, units).computed()
            product = system.apply(self._jacobian_times, t, x, tangent).values
            newest.set(product.map(lambda p, weight: h * p * weight, weights))
            least.set(least.get() * radius**2)
            count.set(count.get() + 1)
            square = newest.get().sum_of_squares()
            is_open.set(square > least.get())
            fits = (square < math.sqrt(1 / x.type.tiny)) | (count.get() < 2)
            more.set(is_open.get() & (count.get() < _MOST_PRODUCTS) & fits)
        growth, amplitude = ir.variable(member.zero), ir.variable(member.zero)
        with ir.when(is_open.get(), ir.Likelihood.RARE):
            length = ir.op(Op.SQRT, older.get().sum_of_squares())
            vectors = [(each.get() * (1 / length)).computed() for each in (oldest, older, newest)]
            real, imaginary, doubt = _dominant_eigenvalue(*vectors)
            size = ir.op(Op.SQRT, real * real + imaginary * imaginary)
            factor = _amplification(member.stepper.method, real, imaginary) - 2 * doubt
            is_unstable = (real <= _UNDAMPED * size) & (size >= radius) & (factor > 1)
            # This is the logarithm near 1, and a little less up to the most that a cell counts for.
            logarithm = 2 - 4 / (factor + 1)
            growth.set(ir.select(is_unstable & (doubt < 0.1 * size), logarithm, 0))
            amplitude.set(length)
            with ir.loop(0, count.get(), trips=_MOST_PRODUCTS):
                amplitude.set(amplitude.get() / size)
        return _Mode(growth.get(), amplitude.get())

    @cached_property
    def _jacobian_times(self) -> Model:
        system = self._member.system
        model, n = _with_flat_textures(system.model), system.states

        def body(t: ir.Node, x: Vector, v: Vector) -> tuple[Vector, ir.Node]:
            return model.along((t, x), (None, v))[1][:n], ir.FALSE

        return Model.define("jacobian_times", system.real, [system.width, n], body)


def _size(y: ir.Node) -> ir.Node:
    return abs(ir.without_derivative(y))


def _with_flat_textures(model: Model) -> Model:
    """A texture unit gives no slope, so the test goes by the rest of the model."""
    if all(leaf.op is not Op.TEXTURE for leaf in model.function.leaves):
        return model

    class Flattener(ir.Rewriter):
        def node(self, old: ir.Node, args: list[Any]) -> Any:
            if old.op is Op.SAMPLE:
                args = [args[0], *map(ir.without_derivative, args[1:])]
            return super().node(old, args)

    old = ir.without_calls(model.function)
    new = ir.function(old.name, old.signature, lambda *at: Flattener().inline(old, at))
    return Model(new, model.context)


def _dominant_eigenvalue(u: Vector, v: Vector, w: Vector) -> tuple[ir.Node, ir.Node, ir.Node]:
    """Its two parts and how far off it may be, from v = A u of length 1 and w = A v.

    Unless u and v are parallel, w = a v + b u is fitted, which also finds a complex pair.
    """

    def dot(p: Vector, q: Vector) -> ir.Node:
        return p.map(ir.Node.__mul__, q).reduce(ir.Node.__add__, ir.const(0, p.type))

    along, quotient = dot(u, v), dot(w, v)
    across = u.plus(-along, v).computed()
    square = across.sum_of_squares()
    b = ir.select(square > _PARALLEL * along * along, dot(w, across) / square, 0)
    half = 0.5 * (quotient - b * along)
    discriminant = half * half + b
    root = ir.op(Op.SQRT, abs(discriminant))
    real = ir.select(discriminant > 0, half + ir.op(Op.COPYSIGN, root, half), half)
    residual = w.plus(-quotient, v).plus(-b, across).sum_of_squares()
    return real, ir.select(discriminant > 0, 0, root), ir.op(Op.SQRT, residual)


def _amplification(method: Method, real: ir.Node, imaginary: ir.Node) -> ir.Node:
    """|R(z)|, for the method's stability polynomial R. It is infinite where that overflows."""
    a = b = ir.const(0, real.type)
    for coefficient in reversed(_stability_polynomial(method)):
        a, b = a * real - b * imaginary + coefficient, a * imaginary + b * real
    return ir.minimum(ir.op(Op.SQRT, a * a + b * b), math.inf)


@cache
def _stability_polynomial(method: Method) -> list[float]:
    """Its coefficients from the constant up: 1, and then b Aᵏ 1."""
    table = method.coefficients
    *rows, weights = table["drift"] if "drift" in table else (*table["a"], table["b"])
    found, stages = [1.0], [1.0] * len(rows)
    while any(stages):
        found.append(sum(float(b) * x for b, x in zip(weights, stages, strict=False)))
        stages = [sum(float(a) * x for a, x in zip(row, stages, strict=False)) for row in rows]
    return found


@cache
def _least_unstable(method: Method) -> float:
    """The least |z| in the left half plane at which a step does more than drift."""
    radii = np.arange(1, 500) * 0.02
    z = radii[:, None] * np.exp(1j * np.linspace(0.5 * np.pi, np.pi, 17))
    is_beyond = (abs(np.polyval(_stability_polynomial(method)[::-1], z)) > _DRIFT).any(axis=1)
    return float(radii[is_beyond.argmax()])
