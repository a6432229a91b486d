"""Adaptive Gauss-Kronrod quadrature, in a loop that needs no memory for its panels.

The range is mapped onto (0, 1). Panels are taken from left to right, and halved until each is
accurate. The wide ones have QUADPACK's points, so a peak that SciPy sees is seen here too. In those
near an end, the slope of the map falls to zero, which takes away the usual singularities.
The derivative of the sum is the quadrature of the derivative, with a term for each jump that moves.
"""

from __future__ import annotations

import math
from functools import cache, reduce

import numpy as np
from numpy.polynomial import legendre

from .... import ir
from ....ir import Node, Op, select
from ....ir.core.continuity import ROUNDINGS, Continuity, continuity_of, marked
from ...values.failing import give_up, sealed
from ...values.trace import current, refuse
from .callbacks import Callback

_GAUSS_POINTS = 10
_POINTS = 2 * _GAUSS_POINTS + 1
# Panels, with those that are rejected. A jump takes about a hundred.
_MOST_PANELS = 2000
# The share of the range at each end in which the map is bent. It is a whole number of panels.
_BENT = 1 / 8
# Relative to the integral of the magnitude: the estimated error of one panel, and that of all.
_TOLERANCES = {ir.F64: (1e-10, 1.5e-8), ir.F32: (2e-6, 1e-4)}
_CORNERS = ir.EXTREMES | {Op.ABS}
_JUMPS = ROUNDINGS | ir.ORDERINGS | {Op.FMOD}
_DECISIONS = _CORNERS | ir.ORDERINGS | {Op.COPYSIGN, Op.ATAN2}


@cache
def _rule() -> np.ndarray:
    """A row for each point on (0, 1): the point, Kronrod's weight, and its excess over Gauss's."""
    n = _GAUSS_POINTS
    gauss, gauss_weights = legendre.leggauss(n)
    x, weights = legendre.leggauss(2 * n + 2)
    basis = legendre.legvander(x, n + 1)
    # The new points are the roots of Stieltjes' polynomial, orthogonal under the weight P_n.
    moments = basis[:, : n + 1].T * (weights * basis[:, n]) @ basis
    stieltjes = np.append(np.linalg.solve(moments[:, :-1], -moments[:, -1]), 1)
    points = np.concatenate([gauss, legendre.legroots(stieltjes)])
    kronrod = np.linalg.solve(legendre.legvander(points, 2 * n).T, 2 * np.eye(_POINTS)[0])
    excess = kronrod - np.pad(gauss_weights, (0, n + 1))
    return np.column_stack([points + 1, kronrod, excess]).ravel() / 2


class _Range:
    """The map from (0, 1) to the limits, of which either may be infinite."""

    def __init__(self, a: Node, b: Node) -> None:
        self._is_open = [ir.equal(abs(x), math.inf) for x in (a, b)]
        self._signs = [ir.op(Op.COPYSIGN, 1, x) for x in (a, b)]
        self._a = select(self._is_open[0], select(self._is_open[1], 0, b), a)
        self._b = select(self._is_open[1], self._a, b)

    def at(self, u: Node, is_narrow: Node = ir.TRUE) -> tuple[Node, Node]:
        """The point, and the slope of the map. Only a panel that fits into the bend has it."""
        gap, length = ir.minimum(u, 1 - u), self._b - self._a
        is_bent = is_narrow & (gap < _BENT)
        gap, rate = select(is_bent, gap * gap / _BENT, gap), select(is_bent, 2 * gap / _BENT, 1)
        left, right = select(u < 0.5, gap, 1 - gap), select(u < 0.5, 1 - gap, gap)
        x, slope = select(u < 0.5, self._a + length * left, self._b - length * right), length
        for is_open, sign, near, far, turn in zip(
            self._is_open, self._signs, (left, right), (right, left), (-1, 1), strict=True
        ):
            x = select(is_open, x + sign * far / near, x)
            slope = select(is_open, slope + turn * sign / near / near, slope)
        return x, slope * rate


def _decisions(integrand: Callback) -> list[Node]:
    """Its comparisons and corners. It is refused if it may jump in any other way."""
    function = integrand.as_written()
    marks, outermost, found = continuity_of(function), set(function.body), []
    writes = [x for x in ir.walk(function.body) if x.op in ir.WRITES]
    needed = ir.reachable(
        function.results[:-1], lambda x: [*x.args, *(w for w in writes if w.args[0] is x)]
    )
    for node in ir.walk(function.body):
        if node not in needed or marks[node] is not Continuity.UNKNOWN:
            continue
        is_of_floats = bool(node.args) and node.args[0].type.is_float
        if node.op in _DECISIONS and is_of_floats and node in outermost and not node.shape:
            found.append(node)
        elif is_of_floats and (node.op in _JUMPS or (node.op is Op.CAST and node.type.is_integer)):
            refuse(
                "the integrand rounds its variable, or tests it in a loop or against a long array,"
                " so its jumps cannot be found",
                "Integrate from each jump to the next, and add the parts",
            )
    return found


def _jumps(
    integrand: Callback, decisions: list[Node], span: _Range, low: Node, step: Node
) -> tuple[Node, list[Node]]:
    """Whether a panel is narrow enough for what flips in it, and zeros with a jump's derivatives.

    No estimate of the error sees what lies between the end of a panel and its outermost point.
    """
    real, zero = low.type, ir.const(0, low.type)
    margin, local = real.eps**0.5 / 64, _TOLERANCES[real][0]  # The limits may be singular.
    first, last = (span.at(ir.clamp(u, margin, 1 - margin))[0] for u in (low, low + step))
    sides = [{Op.COPYSIGN: x.args[1:], Op.ATAN2: x.args[:1]}.get(x.op, x.args) for x in decisions]
    nodes = [each for own in sides for each in (*own, zero)[:2]]
    before, (slopes,) = integrand.linearised([first], nodes)
    after = integrand.linearised([last], nodes)[0]
    jumps, bends, shift = ir.FALSE, ir.FALSE, zero
    for k, decision in zip(range(0, len(nodes), 2), decisions, strict=True):
        test = Op.LE if decision.op is Op.LE else Op.LT
        flips = ir.op(test, *before[k : k + 2]) ^ ir.op(test, *after[k : k + 2])
        if decision.op in _CORNERS:
            bends |= flips
            continue
        left, right = (zero if each is None else each for each in slopes[k : k + 2])
        gap, rate = before[k] - before[k + 1], ir.without_derivative(left - right)
        is_moved = flips & ir.unequal(rate, 0)
        motion = (ir.without_derivative(gap) - gap) / select(is_moved, rate, 1)
        jumps, shift = jumps | flips, select(is_moved, motion, shift)
    is_narrow = (~jumps | (step < local / 16)) & (~bends | (step < local**0.5))
    pairs = zip(integrand([first])[0], integrand([last])[0], strict=True)
    return is_narrow, [ir.without_derivative(select(jumps, a - b, 0)) * shift for a, b in pairs]


def integral(integrand: Callback, a: Node, b: Node) -> tuple[list[Node], Node]:
    """The integral of each of its values, and the error. A member fails where that is too large."""
    trace, decisions = current(), _decisions(integrand)
    real, rule, count = trace.real, trace.data(_rule()), math.prod(integrand.shape)
    (local, overall), wanted = _TOLERANCES[real], current().predicate

    def zeros(n: int) -> list[ir.Variable]:
        return [ir.variable(0, real) for _ in range(n)]

    with marked(Continuity.SEAMLESS):
        span, is_empty = _Range(a, b), ir.equal(a, b)
        totals, (start, error, size, most_seen) = zeros(count), zeros(4)
        width, panels = ir.variable(1, real), ir.variable(0, ir.I32)
        running, failed = ir.variable(wanted), ir.variable(ir.FALSE)
        with ir.repeat_while(running):
            low, step = start.get(), width.get()
            sums, excesses, (magnitude,) = zeros(count), zeros(count), zeros(1)
            with ir.loop(0, _POINTS) as i:
                x, slope = span.at(low + step * rule[3 * i], step <= _BENT)
                values, raises = integrand([x])
                failed.set(failed.get() | (raises & ~is_empty))
                for value, total, excess in zip(values, sums, excesses, strict=True):
                    term = select(is_empty & ~ir.is_finite(value), 0, value) * (slope * step)
                    total.set(total.get() + rule[3 * i + 1] * term)
                    excess.set(excess.get() + rule[3 * i + 2] * term)
                    magnitude.set(magnitude.get() + rule[3 * i + 1] * abs(term))
            own = reduce(Node.__add__, (abs(each.get()) for each in excesses))
            parts, scale = [each.get() for each in sums], size.get() + magnitude.get()
            most_seen.set(ir.maximum(most_seen.get(), scale))
            # If all has been zero so far, what matters lies between the points.
            is_good = (most_seen.get() > 0) | (step <= _BENT) | is_empty
            # At the first look, the faintest trace may be that of a peak.
            is_good &= (
                own <= select(step < 1, local, ir.const(4 * real.eps, real)) * most_seen.get()
            )
            if decisions:
                is_narrow, jumps = _jumps(integrand, decisions, span, low, step)
                is_good &= is_narrow
                parts = [part + jump for part, jump in zip(parts, jumps, strict=True)]
            is_good |= step <= 8 * real.eps * low
            for total, part in zip(totals, parts, strict=True):
                total.set(select(is_good, total.get() + part, total.get()))
            error.set(select(is_good, error.get() + own, error.get()))
            size.set(select(is_good, scale, size.get()))
            start.set(select(is_good, low + step, low))
            pairs = start.get() / (2 * step)
            wider = select(ir.equal(pairs, ir.op(Op.FLOOR, pairs)), 2 * step, step)
            width.set(select(is_good, wider, 0.5 * step))
            panels.set(panels.get() + 1)
            failed.set(failed.get() | ~ir.is_finite(own) | (panels.get() > _MOST_PANELS))
            running.set((start.get() < 1) & ~failed.get())
        is_lost = size.get() < local * most_seen.get()
        is_bad = sealed(failed.get() | is_lost | (error.get() > overall * size.get()))
        found = [total.get() for total in totals], ir.without_derivative(error.get())
    give_up(is_bad)
    return found
