"""Kummer's and Gauss's hypergeometric functions. Each also says whether it is accurate."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..... import ir
from .....ir import Node, Op, op, select
from . import gammas

_MOST_TERMS = 3000


class _Sum(NamedTuple):
    """A function, its argument times its slope, and a bound on the error of each."""

    value: Node
    moment: Node
    error: Node
    moment_error: Node

    @property
    def is_accurate(self) -> Node:
        """Near a zero, that is relative to how much the function changes there."""
        size = abs(self.value) + abs(self.moment)
        return ir.is_finite(size) & (self.error <= self.value.type.eps**0.5 * size)


def _series(above: Sequence[Node], below: Sequence[Node], x: Node) -> _Sum:
    """The generalised series, with these parameters above and below the line."""
    eps = x.type.eps
    term, bound, total, size = (ir.variable(1, x.type) for _ in range(4))
    count, moment, moment_size = (ir.variable(0, x.type) for _ in range(3))
    running, has_ended = ir.variable(ir.TRUE), ir.variable(ir.FALSE)
    with ir.repeat_while(running, trips=30):
        k = count.get()
        ratio, is_past_poles = x / (k + 1), k >= 2
        for b in below:
            ratio, is_past_poles = ratio / (b + k), is_past_poles & (b + k > 0)
        # A series that ends still has derivatives in its parameters, so `bound` has no zeros.
        most = abs(ratio)
        for a in above:
            ratio, most = ratio * (a + k), most * ir.maximum(abs(a + k), 1)
        term.set(term.get() * ratio)
        bound.set(bound.get() * most)
        total.set(total.get() + term.get())
        moment.set(moment.get() + (k + 1) * term.get())
        size.set(size.get() + abs(term.get()))
        moment_size.set(moment_size.get() + (k + 1) * abs(term.get()))
        count.set(k + 1)
        has_ended.set(is_past_poles & (bound.get() <= (1 - most) * (eps / 16) * size.get()))
        running.set(~has_ended.get() & ir.is_finite(bound.get()) & (k < _MOST_TERMS))
    error = select(has_ended.get(), eps * size.get(), math.inf)
    return _Sum(total.get(), moment.get(), error, eps * moment_size.get())


def hyp1f1(a: Node, b: Node, x: Node) -> tuple[Node, Node]:
    """Kummer's transformation keeps the terms positive, and DLMF 13.7.2 serves far to the left."""
    usual, underflows = (-500, -700) if x.type is ir.F64 else (-60, -85)
    # The far series lacks a term in exp(x), which is all there is if the near series ends.
    has_end = (b <= a) & ir.equal(b - a, op(Op.RINT, b - a))
    is_left, is_far = x < 0, (x < underflows) | ((x < usual) & ~has_end)
    near = _series([select(is_left, b - a, a)], [b], select(is_far, 0, select(is_left, -x, x)))
    distance = select(is_far, -x, 1)
    far = _series([a, a - b + 1], [], select(is_far, 1 / distance, 0))
    p, q = select(is_far, b, 1), select(is_far, b - a, 1)
    front = op(Op.EXP, gammas.gammaln(p) - gammas.gammaln(q) - a * op(Op.LOG, distance))
    value = select(
        is_far,
        front * gammas.gammasgn(p) * gammas.gammasgn(q) * far.value,
        near.value * op(Op.EXP, select(is_left, x, 0)),
    )
    return value, near.is_accurate & far.is_accurate & ir.is_finite(value)


def _toward_one(a: Node, b: Node, c: Node, start: _Sum, target: Node) -> _Sum:
    """Follows the differential equation from 1/2 to `1 - target`, by Taylor's series.

    Each step halves the distance w that is left. Unlike the formulas that connect 0 with 1, this
    has no special cases where c - a - b is whole.
    """
    real, order = a.type, a + b + 1
    state = [ir.variable(x) for x in (start.value, -start.moment, *start[2:])]
    distance, running = ir.variable(0.5, real), ir.variable(target < 0.5)
    terms = ir.clamp(real.fraction + 12 + 4 * (abs(a) + abs(b) + abs(c)), 1, _MOST_TERMS)
    with ir.repeat_while(running, trips=3):
        w = distance.get()
        is_last = ~(target < w / 2)
        r = select(is_last, target / w - 1, -0.5)
        # For each of two basic solutions: two coefficients, the sums, and the sizes of their terms.
        bases = [[ir.variable(x, real) for x in (*d, d[0], 0, d[0], 0)] for d in ((1, 0), (0, 1))]
        power = ir.variable(1, real)
        with ir.loop(0, ir.cast(terms, ir.I32), trips=70) as i:
            k = ir.cast(i, real)
            inverse = 1 / ((1 - w) * (k + 1) * (k + 2))
            first = w * (k + a) * (k + b) * inverse
            second = (k + 1) * ((1 - 2 * w) * k + order * (1 - w) - c) * inverse
            for old, new, *sums in bases:
                d, term = new.get(), new.get() * power.get()
                parts = (term * r, term * (k + 1) * (1 + r))
                for total, part in zip(sums, (*parts, *map(abs, parts)), strict=True):
                    total.set(total.get() + part)
                new.set(first * old.get() - second * d)
                old.set(d)
            power.set(power.get() * r)
        now = [each.get() for each in state]
        for row in (0, 1):
            value = error = ir.const(0, real)
            for j, basis in enumerate(bases):
                factor, rest = basis[2 + row].get(), abs(basis[1].get() * power.get()) * terms
                value = value + factor * now[j]
                error = error + abs(factor) * now[2 + j]
                error = error + (real.eps * basis[4 + row].get() + rest) * abs(now[j])
            state[row].set(value)
            state[2 + row].set(error)
        distance.set(w / 2)
        running.set(~is_last)
    return _Sum(*(each.get() for each in state))


def hyp2f1(a: Node, b: Node, c: Node, x: Node) -> tuple[Node, Node]:
    """For x up to 1. Pfaff's transformation takes a negative x to between 0 and 1."""
    is_left, is_inside, s = x < 0, (x < 1) & ir.is_finite(x), c - a - b
    gap = select(is_inside, 1 - x, 1)
    # With the lesser parameter in front, what is left has a limit far to the left.
    p, q = select(a < b, a, b), select(a < b, b, a)
    q, z = select(is_left, c - q, q), select(is_left, -x / gap, select(is_inside, x, 0))
    rest = select(is_left, 1 / gap, gap)
    start = _series([p, q], [c], select(rest < 0.5, 0.5, z))
    found = _toward_one(p, q, c, start, rest)
    value = found.value * op(Op.POW, select(is_left, gap, 1), -p)
    # Gauss's sum, with the slope there, which may be infinite.
    is_one = ir.equal(x, 1) & (s > 0)
    slope = select(
        s > 1, (x - 1) * a * b / select(s > 1, s - 1, 1), op(Op.SQRT, select(is_one, 1 - x, 1))
    )
    top, bottom = ([select(is_one, v, 1) for v in pair] for pair in ((c, s), (c - a, c - b)))
    at_one = gammas.gamma(top[0]) * gammas.rgamma(bottom[0]) * gammas.gamma(top[1])
    value = select(is_one, at_one * gammas.rgamma(bottom[1]) * (1 + slope), value)
    return value, (is_one | (is_inside & found.is_accurate)) & ir.is_finite(value)
