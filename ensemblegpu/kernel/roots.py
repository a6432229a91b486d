"""Finding where a signal first crosses zero within a step.

The step is scanned in windows. In each, the signal is sampled at six Chebyshev points, and the
polynomial through them is put in Bernstein form, whose changes of sign bound its roots. A window is
halved until that polynomial follows the signal and has at most one root, so two crossings between
the same pair of samples are still found. A root is then closed in on by the secant method.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .. import ir
from ..ir import Op
from .member import Member
from .steps import Attempt

Signal = Callable[[ir.Node], ir.Node]
# Makes a variable. In a loop over signals, it makes one for each.
Declare = Callable[[ir.Node], ir.Variable]

_DEGREE = 5
POINTS = [(1 - math.cos(math.pi * i / _DEGREE)) / 2 for i in range(_DEGREE + 1)]
_TO_BERNSTEIN = np.linalg.inv(
    [
        [math.comb(_DEGREE, j) * x**j * (1 - x) ** (_DEGREE - j) for j in range(_DEGREE + 1)]
        for x in POINTS
    ]
)
# The second and third coefficients, from the sums and the differences of opposite samples.
_OF_EVEN, _OF_ODD = (
    ((_TO_BERNSTEIN + sign * _TO_BERNSTEIN[:, ::-1])[1:3, :3] / 2).tolist() for sign in (1, -1)
)
_TO_LAST_CHEBYSHEV = [0.5 / _DEGREE, -1 / _DEGREE, 1 / _DEGREE]
# The coefficient of x^2 in the even part of the samples, from the outer and the inner pair.
_TO_BEND = [sign / (2 * POINTS[2] * POINTS[3]) for sign in (1, -1)]

# By the last Chebyshev coefficient over the largest sample: past the first bound a window is
# halved, and below the others the next is two or ten times as wide.
_RESOLVED, _WELL_RESOLVED, _POLYNOMIAL = 0.03, 1e-3, 2e-6
# A corner at which a signal touches zero, as |x| does, may hide between the samples. Wherever it
# lies, some sample is then within ten misfits of zero, or the other tests find it.
_CORNER_MISFITS = 12
_CORNERS = frozenset({Op.ABS, Op.SQRT, Op.HYPOT, Op.POW, Op.SELECT, Op.CALL, Op.IF, *ir.EXTREMES})
# A signal that is rounding noise is never resolved, so a step may go this fine only so often.
_FINE, _MOST_FINE_WINDOWS = 2.0**-16, 1000
# Secants converge in about five tries. After twice that, every other try is a bisection, and the
# last bound leaves those room to reach float64's last digit twice over.
_SECANT_TRIES, _MOST_TRIES = 10, 256
# A root is found to an ulp of the time, but however late and short its step is, to this many eps of
# the step. So the state there is a few digits better than the default tolerances.
_MOST_ELAPSED = {ir.F32: 2.0**8, ir.F64: 2.0**22}


class Crossing(NamedTuple):
    """What a scan met first.

    Attributes:
        found: It met a crossing, between the thetas `near` and `far`, which are a few ulp apart.
        stopped: It stopped at `near` for a signal that is NaN, or one that left on a barred side.
        side: The sign before the crossing, which it has had `since` that theta.
        value: The signal at `far`, or else at the end of the scan.
    """

    found: ir.Node
    stopped: ir.Node
    near: ir.Node
    far: ir.Node
    side: ir.Node
    since: ir.Node
    value: ir.Node


class _Met(NamedTuple):
    """A `Crossing` while it is being looked for."""

    found: ir.Variable
    stopped: ir.Variable
    near: ir.Variable
    far: ir.Variable
    side: ir.Variable
    since: ir.Variable
    value: ir.Variable


class Scanner:
    """Scans one signal, step after step. Declared in the kernel's `start`."""

    def __init__(
        self,
        member: Member,
        direction: int | Callable[[], ir.Node],
        *,
        has_corners: bool = False,
        declare: Declare = ir.variable,
    ) -> None:
        self._member, self._has_corners = member, has_corners
        self._direction = direction
        # It carries over, so that a signal faster than the states is followed as the steps grow.
        self._window = declare(member.zero)

    @staticmethod
    def allowance() -> ir.Variable:
        """For the scans of one step."""
        return ir.variable(_MOST_FINE_WINDOWS, ir.I32)

    def scan(
        self,
        signal: Signal,
        attempt: Attempt,
        thetas: tuple[ir.Node, ir.Node],
        value: ir.Node,
        allowance: ir.Variable,
        surface: Surface | None = None,
        clearance: tuple[ir.Node, ir.Node] | None = None,
    ) -> Crossing:
        """The first crossing between two thetas. A `value` of zero at the first is no crossing.

        `clearance` is whether there is known to be none, and if so the signal at the last theta.
        """
        zero, (is_clear, last_value) = self._member.zero, clearance or (ir.FALSE, self._member.zero)
        firsts = ir.FALSE, ir.FALSE, thetas[0], zero, zero, zero, last_value
        met = _Met(*map(ir.variable, firsts))
        with ir.when(~is_clear):
            self._search(met, signal, attempt, thetas[1], value, allowance, surface)
        return Crossing(*(variable.get() for variable in met))

    def _search(
        self,
        met: _Met,
        signal: Signal,
        attempt: Attempt,
        last: ir.Node,
        value: ir.Node,
        allowance: ir.Variable,
        surface: Surface | None,
    ) -> None:
        zero, eps, per_offset = self._member.zero, self._member.clock.eps, 1 / attempt.size
        elapsed = elapsed_steps(attempt)
        window = self._window.get()
        width = ir.variable(ir.select(window > 0, window * per_offset, 1))
        near_value, bend, scanning = ir.variable(value), ir.variable(zero), ir.variable(ir.TRUE)
        barred = ir.variable(zero if surface is None else surface.barred.get())
        bracket = met.near, near_value, met.far, met.value

        with ir.repeat_while(scanning, trips=1):
            a, first = met.near.get(), near_value.get()
            b = ir.minimum(a + width.get(), last)
            thetas = [a, *(ir.op(Op.FMA, x, b - a, a) for x in POINTS[1:-1]), b]
            samples = [signal(theta) for theta in thetas[1:]]
            if surface is not None:
                samples = [surface.flatten(sample, ir.equal(first, 0)) for sample in samples]
            fit = Fit([first, *samples], eps, has_corners=self._has_corners)
            is_finest = is_finest_window(a, b, elapsed) | (allowance.get() <= 0)
            allowance.set(allowance.get() - ir.cast(b - a < _FINE, ir.I32))
            is_taken = fit.is_settled | is_finest

            leaves_to = ir.select(ir.equal(fit.side, 0), samples[-1], fit.side)
            is_barred = ir.equal(first, 0) & (leaves_to * barred.get() > 0)
            stopped = is_taken & (fit.has_nan | is_barred)
            found = is_taken & fit.crosses & ~stopped
            direction = self._direction() if callable(self._direction) else zero + self._direction
            if not ir.is_const(direction, 0):
                found = found & (fit.side * direction <= 0)
            moves_on = is_taken & ~found & ~stopped
            met.found.set(found)
            met.stopped.set(stopped)
            met.value.set(fit.last)
            with ir.when(found):
                *ends, share = fit.bracket(thetas)
                for variable, end in zip(bracket, ends, strict=True):
                    variable.set(end)
                bend.set(fit.bend * share)
                met.side.set(fit.side)
                met.since.set(ir.select(ir.equal(first, 0), thetas[1], a))
            with ir.when(moves_on):
                met.near.set(b)
                near_value.set(samples[-1])
                barred.set(Surface.after_progress(barred.get(), samples[-1]))
            growth = ir.select(found, 1, ir.select(is_finest, 10, fit.growth))
            grown = ir.maximum((b - a) * growth, width.get())
            width.set(ir.select(is_taken, grown, 0.5 * (b - a)))
            scanning.set(~is_taken | (moves_on & (b < last)))

        self._window.set(width.get() * attempt.size)
        with ir.when(met.found.get()):
            close_in(signal, bracket, bend.get(), elapsed, eps)


def may_have_corners(nodes: Iterable[ir.Node]) -> bool:
    """Whether a signal that is computed by these may."""
    return any(node.op in _CORNERS for node in nodes)


def elapsed_steps(attempt: Attempt) -> ir.Node:
    """How many steps of this size would fit before it, which says how finely theta is resolved."""
    return ir.minimum(abs(attempt.begin) * (1 / attempt.size), _MOST_ELAPSED[attempt.size.type])


def is_finest_window(a: ir.Node, b: ir.Node, elapsed: ir.Node) -> ir.Node:
    eps = a.type.eps
    return b - a <= 8 * eps * (elapsed + a + eps)


class Surface:
    """What keeps a root that has just fired from firing again. Declared in the kernel's `start`.

    Attributes:
        band: Until the signal has left zero, values between zero and this count as zero.
        barred: Until then, the sign of a side to which it may not leave: a reset turned it back,
            so to pass through is to have bounced too little for rounding to show.
    """

    def __init__(self, zero: ir.Node, declare: Declare) -> None:
        self.band = declare(zero)
        self.barred = declare(zero)

    def flatten(self, value: ir.Node, applies: ir.Node) -> ir.Node:
        band = ir.select(applies, self.band.get(), 0)
        return ir.select((value <= ir.maximum(band, 0)) & (value >= ir.minimum(band, 0)), 0, value)

    @staticmethod
    def after_progress(barred: ir.Node, value: ir.Node) -> ir.Node:
        return ir.select(ir.equal(value, 0), barred, 0)


class Fit:
    """What the samples of one window say."""

    def __init__(
        self, samples: Sequence[ir.Node], eps: float, *, has_corners: bool = False
    ) -> None:
        self._samples = samples
        leading = ir.select(ir.equal(samples[0], 0), samples[1], samples[0])
        self.side = ir.select(ir.equal(leading, 0), 0, ir.op(Op.COPYSIGN, 1, leading))
        sizes = [abs(sample) for sample in samples]
        total = reduce(ir.Node.__add__, sizes)
        self.has_nan = ir.unequal(total, total)
        self.last = ir.select(self.has_nan, total, samples[-1])

        # The points are symmetric, so the even and odd parts halve the work.
        signed = [self.side * sample for sample in samples]
        even, odd = ([signed[i] + sign * signed[-1 - i] for i in range(3)] for sign in (1, -1))
        self.bend = self.side * _dot(_TO_BEND, even[::2])
        largest = self.largest = reduce(ir.maximum, sizes)
        misfit = abs(_dot(_TO_LAST_CHEBYSHEV, odd))
        margin = misfit - 64 * eps * largest
        parts = [(_dot(a, even), _dot(b, odd)) for a, b in zip(_OF_EVEN, _OF_ODD, strict=True)]
        inner = [a + b for a, b in parts] + [a - b for a, b in reversed(parts)]
        beyond = [*(coefficient < margin for coefficient in inner), signed[-1] <= 0]
        comes_back = reduce(ir.Node.__or__, [a & ~b for a, b in pairwise(beyond)])
        is_simple = (misfit <= _RESOLVED * largest) & ~comes_back & ir.unequal(self.side, 0)
        nearest = reduce(ir.minimum, signed[1:])
        if has_corners:
            closest = ir.minimum(nearest, ir.select(sizes[0] > 0, sizes[0], math.inf))
            is_simple = is_simple & ~((nearest > 0) & (closest < _CORNER_MISFITS * margin))
        is_far = ir.equal(ir.minimum(nearest, sizes[0]), math.inf) & ~self.has_nan
        self.is_settled = is_simple | ir.equal(total, 0) | is_far
        growth = ir.select(misfit > _WELL_RESOLVED * largest, ir.const(1, total.type), 2)
        self.crosses = (nearest <= 0) & ir.unequal(self.side, 0)
        self.growth = ir.select(misfit > _POLYNOMIAL * largest, growth, 10)

    def bracket(self, thetas: Sequence[ir.Node]) -> list[ir.Node]:
        """Theta and value before the first sample that has crossed and at it, and the square of
        the share of the window that lies between the two."""
        points = pairwise(zip(thetas, self._samples, strict=True))
        shares = [ir.const((b - a) ** 2, self.side.type) for a, b in pairwise(POINTS)]
        gaps = [
            (*before, *after, share) for (before, after), share in zip(points, shares, strict=True)
        ]
        chosen = list(gaps[-1])
        for gap in reversed(gaps):
            has_crossed = self.side * gap[3] <= 0
            chosen = [ir.select(has_crossed, *pair) for pair in zip(gap, chosen, strict=True)]
        return chosen


def bounds(samples: Sequence[ir.Node]) -> tuple[ir.Node, ir.Node]:
    """The least and the most that a signal is likely to be between its samples at the `POINTS`."""
    even, odd = ([samples[i] + sign * samples[-1 - i] for i in range(3)] for sign in (1, -1))
    misfit = _CORNER_MISFITS * abs(_dot(_TO_LAST_CHEBYSHEV, odd))
    pairs = zip(_OF_EVEN, _OF_ODD, strict=True)
    inner = [(_dot(a, even), abs(_dot(b, odd))) for a, b in pairs]
    return (
        reduce(ir.minimum, [*(middle - spread for middle, spread in inner), *samples]) - misfit,
        reduce(ir.maximum, [*(middle + spread for middle, spread in inner), *samples]) + misfit,
    )


def _dot(weights: Sequence[float], values: Sequence[ir.Node]) -> ir.Node:
    return reduce(ir.Node.__add__, [w * x for w, x in zip(weights, values, strict=True)])


def _parabola_root(near: ir.Node, far: ir.Node, bend: ir.Node) -> ir.Node:
    """The root in [0, 1] of near + (far - near) u + bend u (u - 1); the ends differ in sign."""
    slope = far - near - bend
    reach = ir.op(Op.SQRT, slope * slope - 4 * bend * near)
    return 2 * near / (ir.op(Op.COPYSIGN, reach, near) - slope)


def close_in(
    signal: Signal, bracket: Sequence[ir.Variable], bend: ir.Node, elapsed: ir.Node, eps: float
) -> None:
    """Shrink the bracket to a few ulp of the time: by a parabola, then by secants."""
    near, near_value, far, far_value = bracket
    side = ir.op(Op.COPYSIGN, 1, near_value.get())
    share = _parabola_root(near_value.get(), far_value.get(), bend)
    proposed = ir.variable(ir.op(Op.FMA, share, far.get() - near.get(), near.get()))
    ends = zip(bracket[:2], bracket[2:], strict=True)
    last, last_value = (ir.variable(ir.select(share < 0.5, a.get(), b.get())) for a, b in ends)
    tries = ir.variable(0, ir.I32)

    def tolerance() -> ir.Node:
        return eps * (elapsed + far.get())

    # A signal that is clamped at zero, or is a flag, got there before the sample that shows it.
    is_flat = ir.variable(ir.FALSE)
    with ir.when(ir.equal(far_value.get(), 0)):
        earlier = far.get() - (math.sqrt(eps) + 8 * tolerance())
        is_flat.set((earlier > near.get()) & ir.equal(signal(ir.maximum(earlier, near.get())), 0))

    def is_wide() -> ir.Node:
        is_open = ir.unequal(far_value.get(), 0) | is_flat.get()
        return (far.get() - near.get() > 2 * tolerance()) & is_open

    closing = ir.variable(is_wide())
    with ir.repeat_while(closing, trips=4):
        a, b, guess, least = near.get(), far.get(), proposed.get(), tolerance()
        is_due = ((tries.get() >= _SECANT_TRIES) & ir.equal(tries.get() & 1, 0)) | is_flat.get()
        is_good = (guess >= a - least) & (guess <= b + least) & ~is_due
        # Keeping off the ends makes the last secant step across the root.
        guess = ir.select(is_good, ir.clamp(guess, a + least, b - least), 0.5 * (a + b))
        result = signal(guess)
        is_before = side * result > 0
        near.set(ir.select(is_before, guess, a))
        far.set(ir.select(is_before, b, guess))
        far_value.set(ir.select(is_before, far_value.get(), result))
        proposed.set(guess - result * ((guess - last.get()) / (result - last_value.get())))
        last.set(guess)
        last_value.set(result)
        tries.set(tries.get() + 1)
        closing.set(is_wide() & (tries.get() < _MOST_TRIES))
    near.set(ir.select(ir.equal(far_value.get(), 0), far.get(), near.get()))
