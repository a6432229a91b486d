"""Roots of f(y) = 0, by Newton's method with Deuflhard's damping.

A step is damped until the next correction, with the same factors, is smaller than its own. That
test does not depend on the units of the equations. Where no damping helps, the iteration starts
again from a point scattered around y0.
"""

from __future__ import annotations

import math

from .. import ir
from ..ir import Op, select
from ..status import Status
from .clock import STORED_TIME
from .driver import Drives
from .linear.factors import Factors
from .linear.jacobian import Jacobian
from .model.system import System
from .results import write, write_row
from .spec import HandOver, Spec
from .start import initial_state
from .tolerances import Tolerances
from .vectors import Vector, VectorVariable

# New starts lie, in turn, ever farther from y0 and ever nearer to zero, by this factor each time.
_MOST_STARTS, _SPREADING = 40, 1.25
# Full steps may be many, as on the way down an exponential. Damped ones soon show they are lost.
_MOST_FULL, _MOST_DAMPED, _MOST_POLISHING = 1000, 60, 100
# A step has stalled if its damping and the relative change that it makes are both below this.
_STALLED = 1e-4
# This many corrections away from a root, even a sevenfold one, each residual has grown. From a
# pole or a cusp it has not, though the corrections are small there too.
_FAR = 16
# Beyond a simple root the residual changes sign. A multiple one differs from a near miss only in
# that its corrections go on shrinking: by this factor, of which one step may give the cube root,
# and down to so many roundings.
_LEAST_SHRINKING, _ROUNDINGS = 512, 8
_GOLDEN = (math.sqrt(5) - 1) / 2


class NewtonDriver(Drives):
    """A pass of the kernel's loop factors the Jacobian, and tries steps along one correction."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._zero = spec, ir.const(0, spec.real)
        self._system = system = System(
            spec.rhs, spec.states, spec.directions, mass_matrix=spec.mass_matrix, pivots=spec.pivots
        )
        self._jacobian = Jacobian(system, system.model)
        self._tolerances = Tolerances(system, has_rtol_by_state=spec.has_rtol_by_state)

    def start(self) -> None:
        z, failed = initial_state(self._spec, self._system)
        zero, x = self._zero, z[: self._spec.states]
        self._first, self._x = VectorVariable(x), VectorVariable(x)
        self._f = VectorVariable(self._residual(x.computed()))
        status = select(x.is_finite(), Status.NO_CONVERGENCE, ir.const(Status.NOT_FINITE, ir.I32))
        self._status = ir.variable(select(failed, Status.MODEL_ERROR, status))
        self.running = ir.variable(~failed & x.is_finite())
        self._damping, self._last_size = ir.variable(zero + 1), ir.variable(zero + math.inf)
        self._peak = ir.variable(zero if self._spec.follows_scale else zero + 1)
        counters = [ir.variable(0, ir.I32) for _ in range(6)]
        self._steps, self._rejected, self._starts, self._full, self._damped, self._close = counters
        self._shrinking = ir.variable(zero + 1)
        broke_down = self._broke_down = ir.variable(ir.FALSE)
        if self._spec.has_fixed_pivots:
            self._jacobian.on_breakdown = lambda now: broke_down.set(broke_down.get() | now)

    def step(self) -> None:
        x, f, eps = self._x.get(), self._f.get(), self._spec.real.eps
        factors = self._jacobian.factor(self._zero, x, self._zero)
        newton = factors.solve(f).computed()
        scales = x.map(lambda a, b: ir.maximum(abs(a), abs(b)), self._first.get())
        scales = scales.map(lambda size: select(size > 0, size, 1)).computed()
        is_exact = f.is_finite() & ir.equal(_largest(f), 0)
        is_last = self._is_final(x, newton) & newton.is_finite()
        length = _length(newton, scales)
        # A probe moves every item, so that one at a pole cannot hide behind one at a root.
        least_move = ir.maximum(length, 4 * eps)
        beyond = newton.map(
            lambda a, b: ir.op(Op.COPYSIGN, _FAR * ir.maximum(abs(a), least_move * abs(b)), a), x
        )
        # Around a residual of exactly zero, it is a plateau that must be ruled out.
        shares = self._offsets(self._zero).map(lambda by: (by + 1.5) * (_GOLDEN / 12))
        outward = x.map(lambda a, size, by: ir.op(Op.COPYSIGN, by * size, a), scales, shares)
        probe = beyond.map(lambda a, b: select(is_exact, b, a), outward).computed()
        damping = select(self._close.get() > 0, 1, ir.minimum(4 * self._damping.get(), 1))
        is_polished = self._close.get() > _MOST_POLISHING
        is_multiple = is_polished | (length <= _ROUNDINGS * eps)
        is_multiple = is_multiple & (self._shrinking.get() >= _LEAST_SHRINKING)

        is_lost = ~newton.is_finite() | (self._full.get() >= _MOST_FULL)
        is_lost = (is_lost | (self._damped.get() >= _MOST_DAMPED)) & ~is_last & ~is_exact
        trial, residual = VectorVariable(x), VectorVariable(f)
        tried, is_taken = ir.variable(damping), ir.variable(ir.FALSE)
        lost, more = ir.variable(is_lost), ir.variable(ir.TRUE)
        probing = ir.variable(is_last | is_exact)
        with ir.repeat_while(more, trips=1):
            by, is_restart, is_probe = tried.get(), lost.get(), probing.get()
            with ir.when(is_restart, ir.Likelihood.RARE):
                trial.set(self._scattered())
            with ir.otherwise():
                trial.set(x + probe.map(lambda a, b: select(is_probe, a, by * b), newton))
            residual.set(self._residual(trial.get()))
            simplified = factors.solve(residual.get()).computed()
            ratio, is_defined = _length(simplified, scales) / length, residual.get().is_finite()
            is_simple = _length(simplified + probe - newton, scales) <= 0.5 * _length(probe, scales)
            least = residual.get().map(abs).reduce(ir.minimum, self._zero + 1)
            shortfalls = residual.get().map(lambda a, b: ir.maximum(2 * abs(b) - abs(a), 0), f)
            has_grown = ir.equal(_largest(shortfalls), 0)
            is_root = select(is_exact, least > 0, is_simple | (is_multiple & has_grown))
            is_root = (is_root & is_defined) | (is_exact & ~is_defined)
            is_better = (ratio <= 1 - 0.25 * by) | ((self._close.get() > 0) & is_defined)
            is_taken.set(is_restart | select(is_probe, is_root, is_better))
            more.set(~is_taken.get())
            with ir.when(more.get(), ir.Likelihood.RARE):
                # Deuflhard's estimate of the best damping, from how far the model has bent.
                bend = _length(simplified.plus(by - 1, newton), scales)
                best = select(ir.is_finite(bend), 0.5 * length * by * by / bend, by)
                is_undecided = is_probe & ~is_exact & ~is_polished
                tried.set(select(is_undecided, 1, ir.clamp(best, 0.1 * by, 0.5 * by)))
                has_stalled = tried.get() * ir.maximum(length, 1) < _STALLED
                lost.set(select(is_probe, ~is_undecided, has_stalled) | ~ir.is_finite(length))
                probing.set(False)
                self._rejected.set(self._rejected.get() + 1)
        is_found = probing.get() & ~lost.get()
        with ir.when(is_found):
            self._x.set(x.map(lambda a, b: select(is_exact, a, a + b), newton))
            self._status.set(Status.SUCCESS)
        with ir.otherwise():
            self._x.set(trial.get())
            self._f.set(residual.get())
        self._count(tried.get(), lost.get(), is_found)

    def finish(self) -> None:
        """The derivatives are those of the implicit function theorem: J S = -∂f/∂p."""
        spec, zero, x = self._spec, self._zero, self._x.get()
        tangents = []
        if spec.directions:
            factors: Factors = self._jacobian.factor(zero, x, zero)
            _, slopes = spec.rhs.push(
                spec.directions, (zero, x), [(None, None)] * len(spec.directions)
            )
            tangents = [factors.solve(each.computed()).computed() for each in slopes]
            for each in tangents:
                is_lost = (self._status.get() >= 0) & ~each.is_finite()
                self._status.set(select(is_lost, Status.NOT_FINITE, self._status.get()))
        is_sound = self._status.get() >= 0
        y, *tangents = (v.map(lambda a: select(is_sound, a, math.nan)) for v in (x, *tangents))
        write_row("y_final", ir.MEMBER, y, tangents)
        write("t_final", ir.const(0, STORED_TIME[spec.real]), [zero] * len(tangents))
        write("n_steps", self._steps.get())
        write("n_rejected", self._rejected.get())
        status = select(~is_sound & self._broke_down.get(), HandOver.PIVOTING, self._status.get())
        write("status", ir.cast(status, ir.I8))

    def _residual(self, x: Vector) -> Vector:
        """NaN where the model fails."""
        f, failed = self._system.apply(self._system.model, self._zero, x)
        return f if failed is ir.FALSE else f.map(lambda a: select(failed, math.nan, a)).computed()

    def _is_final(self, x: Vector, newton: Vector) -> ir.Node:
        """Whether this correction is the last. One within `atol` alone is followed by more for as
        long as they shrink, so that a root far below `atol` has its digits too."""
        tolerances, tiny = self._tolerances, self._spec.real.tiny
        self._peak.set(ir.minimum(ir.maximum(_largest(x + newton), self._peak.get()), 1))
        absolute = tolerances.ceilings[0].map(lambda a: ir.op(Op.FMA, a, self._peak.get(), tiny))
        size, relative = (
            _largest(newton.map(ir.Node.__mul__, tolerances.weights_with([each], x)[0]))
            for each in (absolute, Vector.filled(x.size, self._zero + tiny))
        )
        is_close, was_close = size <= 1, self._close.get() > 0
        has_stagnated = was_close & (size > 0.9 * self._last_size.get())
        self._close.set(select(is_close, self._close.get() + 1, 0))
        gain = ir.minimum(self._last_size.get() / size, _LEAST_SHRINKING ** (1 / 3))
        self._shrinking.set(select(gain > 1, self._shrinking.get() * gain, 1))
        self._last_size.set(size)
        return is_close & ((relative <= 1) | has_stagnated | (self._close.get() > _MOST_POLISHING))

    def _scattered(self) -> Vector:
        real = self._spec.real
        number = ir.cast(self._starts.get(), real)
        growth, is_inward = (
            ir.op(Op.EXP2, number * math.log2(_SPREADING)),
            (self._starts.get() & 1) > 0,
        )
        radius, share = select(is_inward, 0.1, 0.1 * growth), select(is_inward, 1 / growth, 1)
        return self._first.get().map(
            lambda a, by: share * (a + 2 * radius * by * select(ir.equal(a, 0), 1, a)),
            self._offsets(number),
        )

    def _offsets(self, number: ir.Node) -> Vector:
        """Numbers within a half of zero, in no order that a symmetry could cancel."""
        real = self._spec.real

        def offset(i: ir.Node | int) -> ir.Node:
            place = ir.cast(ir.as_node(i, ir.I32), real) + 1
            turns = (number + 1) * (place * _GOLDEN) + place * place * (math.sqrt(2) - 1)
            return turns - ir.op(Op.RINT, turns)

        return Vector(self._spec.states, real, offset)

    def _count(self, damping: ir.Node, is_restart: ir.Node, is_found: ir.Node) -> None:
        for counter, counts in ((self._full, damping >= 1), (self._damped, damping < 1)):
            counter.set(select(is_restart, 0, counter.get() + ir.cast(counts, ir.I32)))
        self._close.set(select(is_restart, 0, self._close.get()))
        self._damping.set(select(is_restart, 1, damping))
        self._starts.set(self._starts.get() + ir.cast(is_restart, ir.I32))
        self._steps.set(self._steps.get() + 1)
        may_go_on = self._steps.get() < ir.argument("max_steps", ir.I32)
        self.running.set(~is_found & may_go_on & (self._starts.get() <= _MOST_STARTS))


def _largest(vector: Vector) -> ir.Node:
    return vector.map(abs).reduce(ir.maximum, ir.const(0, vector.type))


def _length(change: Vector, scales: Vector) -> ir.Node:
    """The greatest relative change, which unlike a sum of squares never underflows. NaN stays."""
    largest = _largest(change.map(ir.Node.__truediv__, scales))
    return select(change.is_finite(), largest, math.nan)
