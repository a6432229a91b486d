"""Adaptive Gauss-Kronrod quadrature, in a loop that needs no memory for its panels.

The range is mapped onto (0, 1), with a slope that vanishes at both ends, which takes away the usual
singularities there. Panels are then taken from left to right, and halved until each is accurate.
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
# Relative to the integral of the magnitude: the estimated error of one panel, and that of all.
_TOLERANCES = {ir.F64: (1e-10, 1.5e-8), ir.F32: (2e-6, 1e-4)}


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

    def at(self, u: Node) -> tuple[Node, Node]:
        """The point, and the slope of the map."""
        rest, length = 1 - u, self._b - self._a
        left, right = u * u * (3 - 2 * u), rest * rest * (3 - 2 * rest)
        x, slope = select(u < 0.5, self._a + length * left, self._b - length * right), length
        for is_open, sign, near, far, turn in zip(
            self._is_open, self._signs, (left, right), (right, left), (-1, 1), strict=True
        ):
            x = select(is_open, x + sign * far / near, x)
            slope = select(is_open, slope + turn * sign / near / near, slope)
        return x, slope * (6 * u * rest)


def _comparisons(integrand: Callback) -> list[Node]:
    """Those at which the integrand may jump. It is refused if it may jump in any other way."""
    function = integrand.as_written()
    marks, found = continuity_of(function), []
    values = ir.Function(function.name, function.params, function.body, function.results[:-1])
    writes = [x for x in ir.walk(values.body) if x.op in ir.WRITES]
    needed = ir.reachable(
        values.results, lambda x: [*x.args, *(w for w in writes if w.args[0] is x)]
    )
    outermost = set(function.body)
    for node in ir.walk(function.body):
        if node not in needed or marks[node] is not Continuity.UNKNOWN:
            continue
        if node.op in ir.ORDERINGS and node in outermost and not node.shape:
            found += [node] if node.args[0].type.is_float else []
        elif node.op in ROUNDINGS or node.op is Op.FMOD or (node.op in ir.ORDERINGS and node.shape):
            refuse(
                "the integrand rounds its variable, or compares it with a long array, so its jumps"
                " cannot be found",
                "Integrate from each jump to the next, and add the parts",
            )
    return found


def _jumps(
    integrand: Callback, comparisons: list[Node], span: _Range, low: Node, high: Node
) -> tuple[Node, list[Node]]:
    """Whether a comparison flips in a panel, and zeros whose derivatives are those of its jump."""
    margin = low.type.eps**0.5 / 64  # The ends themselves may be singular.
    (x, slope), (last, _) = (span.at(ir.clamp(u, margin, 1 - margin)) for u in (low, high))
    nodes = [each for test in comparisons for each in (test, *test.args)]
    before, (slopes,) = integrand.linearised([x], nodes)
    after = integrand.linearised([last], nodes)[0]
    flips, shift = ir.FALSE, ir.const(0, low.type)
    for k in range(0, len(nodes), 3):
        gap = before[k + 1] - before[k + 2]
        first, second = (ir.const(0, low.type) if s is None else s for s in slopes[k + 1 : k + 3])
        rate, flipped = ir.without_derivative(first - second), before[k] ^ after[k]
        is_moved = flipped & ir.unequal(rate, 0)
        motion = (ir.without_derivative(gap) - gap) / select(is_moved, rate, 1)
        flips, shift = flips | flipped, select(is_moved, motion, shift)
    pairs = zip(integrand([x])[0], integrand([last])[0], strict=True)
    return flips, [ir.without_derivative(select(flips, a - b, 0)) * shift for a, b in pairs]


def integral(integrand: Callback, a: Node, b: Node) -> tuple[list[Node], Node]:
    """The integral of each of its values, and the error. A member fails where that is too large."""
    trace, comparisons = current(), _comparisons(integrand)
    real, rule, count = trace.real, trace.data(_rule()), math.prod(integrand.shape)
    (local, overall), wanted = _TOLERANCES[real], current().predicate

    def zeros(n: int) -> list[ir.Variable]:
        return [ir.variable(0, real) for _ in range(n)]

    with marked(Continuity.SEAMLESS):
        span, is_empty = _Range(a, b), ir.equal(a, b)
        totals, (start, error, size, first_size) = zeros(count), zeros(4)
        width, panels = ir.variable(1, real), ir.variable(0, ir.I32)
        running, failed = ir.variable(wanted), ir.variable(ir.FALSE)
        with ir.repeat_while(running):
            low, step = start.get(), width.get()
            sums, excesses, (magnitude,) = zeros(count), zeros(count), zeros(1)
            with ir.loop(0, _POINTS) as i:
                x, slope = span.at(low + step * rule[3 * i])
                values, raises = integrand([x])
                failed.set(failed.get() | (raises & ~is_empty))
                for value, total, excess in zip(values, sums, excesses, strict=True):
                    term = select(is_empty & ~ir.is_finite(value), 0, value) * (slope * step)
                    total.set(total.get() + rule[3 * i + 1] * term)
                    excess.set(excess.get() + rule[3 * i + 2] * term)
                    magnitude.set(magnitude.get() + rule[3 * i + 1] * abs(term))
            own = reduce(Node.__add__, (abs(each.get()) for each in excesses))
            parts, scale = [each.get() for each in sums], size.get() + magnitude.get()
            first_size.set(select(ir.equal(panels.get(), 0), scale, first_size.get()))
            is_good = own <= local * ir.maximum(scale, first_size.get())
            if comparisons:
                flips, jumps = _jumps(integrand, comparisons, span, low, low + step)
                is_good &= ~flips | (step < local / 16)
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
        is_bad = sealed(failed.get() | (error.get() > overall * size.get()))
        found = [total.get() for total in totals], ir.without_derivative(error.get())
    give_up(is_bad)
    return found
