"""Derivatives through a value that is infinite, as `1 / (1 + 1 / d)` has one at d = 0.

The tangent of an infinite u says nothing, but that of 1 / u does, and the operation that makes u
finite again is smooth in 1 / u. So where u is infinite, the chain rule is taken in reciprocals,
from the pole onward. A limit that first derivatives do not settle comes out as NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

from ..core import builder as build
from ..core.leaves import FALSE, const
from ..core.nodes import BOOL, Likelihood, Node
from ..core.ops import READS, STRUCTURAL, Op
from ..core.structure import reduce
from .activity import EXPONENTIAL, LOGARITHMS, Flow, partials, plus

Tangents: TypeAlias = dict[int, Node]

# Each operation repeats the way back to its poles, so a long way is given up to bound the code.
_LONGEST_CHAIN = 64
# These only choose an operand or its sign, which they do alike for its reciprocal.
_CHOOSING = frozenset({Op.SELECT, Op.MIN, Op.MAX, Op.NEG, Op.ABS, Op.COPYSIGN})


def take_limits(
    flow: Flow,
    old: Node,
    position: int,
    terms: Tangents,
    value: Callable[[Node], Node],
    tangents: Callable[[Node], Tangents],
) -> Tangents:
    """An operand's `terms` in the tangents of `old`, with their limits where it is infinite.

    `value` and `tangents` give what the nodes of `flow` have become.
    """
    operand, results = old.args[position], {d: build.holder(x, old.shape) for d, x in terms.items()}
    is_limit = _is_infinite(value(operand)) & build.is_finite(value(old))
    with build.when(reduce(Op.OR, is_limit), Likelihood.RARE):
        reciprocals = _Reciprocals(flow, value, tangents, terms)
        slopes, first = reciprocals.of(operand), value(old.args[0])
        if old.op is Op.DIV:
            partial = first
        elif old.op is Op.POW and position == 0:
            partial = _slope_at_zero(-value(old.args[1]))
        else:
            partial = const(-1 if old.op is Op.ATAN else 0, old.type)
        for d, result in results.items():
            limit = partial * slopes[d] if d in slopes else const(0, old.type)
            limit = build.select(reciprocals.is_moving[d], limit, 0)
            result.set(build.select(is_limit, limit, terms[d]) if is_limit.shape else limit)
    return {d: result.get() for d, result in results.items()}


class _Reciprocals:
    """The tangents of 1 / u, for nodes u that are taken to be infinite.

    Attributes:
        is_moving: By direction, whether it leads off any pole that was met.
    """

    def __init__(
        self,
        flow: Flow,
        value: Callable[[Node], Node],
        tangents: Callable[[Node], Tangents],
        directions: Iterable[int],
    ) -> None:
        self._flow, self._value, self._tangents = flow, value, tangents
        self.is_moving = dict.fromkeys(directions, FALSE)
        self._found: dict[Node, Tangents] = {}

    def of(self, old: Node) -> Tangents:
        if old not in self._found and old in self._flow.after_poles and self._tangents(old):
            self._found[old] = {}
            self._found[old] = self._differentiate(old)
        return self._found.get(old, {})

    def _differentiate(self, old: Node) -> Tangents:
        if len(self._found) > _LONGEST_CHAIN or old.op in READS or old.op in STRUCTURAL:
            for d in self._unknown(old):
                self.is_moving[d] |= _is_infinite(self._value(old))
            return self._unknown(old)
        args, infinity = [self._value(arg) for arg in old.args], const(math.inf, old.type)
        a, b = args[0], args[-1]
        if old.op in _CHOOSING:
            found = enumerate(partials(old, self._value(old), args))
            return _sum(
                self._through(old, i, partial) for i, partial in found if partial is not None
            )
        if old.op in EXPONENTIAL:
            return self._through(old, 0, const(0, old.type))
        if old.op in LOGARITHMS:
            pole = self._off_pole(old, 0, _is_infinite(self._value(old)), infinity)
            return _sum([pole, self._through(old, 0, infinity)])
        match old.op:
            case Op.ADD | Op.SUB:
                return self._of_sum(old)
            case Op.MUL:
                return _sum([self._through(old, 0, 1 / b), self._through(old, 1, 1 / a)])
            case Op.DIV:
                pole = self._off_pole(old, 1, build.equal(b, 0), 1 / a)
                return _sum([pole, self._through(old, 0, b)])
            case Op.POW:
                pole = self._off_pole(old, 0, build.equal(a, 0) & (b < 0), _slope_at_zero(-b))
                base = self._through(old, 0, _slope_at_zero(b))
                return _sum([pole, base, self._through(old, 1, const(0, old.type))])
        # A root, say: only whether anything moves it is known.
        for operand in old.args:
            self.of(operand)
        return self._unknown(old)

    def _off_pole(self, old: Node, position: int, is_at_pole: Node, partial: Node) -> Tangents:
        is_at_pole &= build.is_finite(self._value(old.args[position]))
        terms = {}
        for d, tangent in self._tangents(old.args[position]).items():
            if d in self.is_moving:
                leaves = is_at_pole & build.unequal(tangent, 0)
                self.is_moving[d] |= leaves
                terms[d] = build.select(leaves, partial * tangent, 0)
        return terms

    def _through(self, old: Node, position: int, partial: Node) -> Tangents:
        """The terms from an operand that is infinite too. A boolean partial chooses it or not."""
        operand = old.args[position]
        counts = _is_infinite(self._value(operand))
        if partial.type is BOOL:
            return {d: build.select(counts & partial, x, 0) for d, x in self.of(operand).items()}
        return {d: build.select(counts, partial * x, 0) for d, x in self.of(operand).items()}

    def _of_sum(self, old: Node) -> Tangents:
        """Of two infinite terms, one that leaves its pole more slowly hides the other."""
        signs = const(1, old.type), const(1 if old.op is Op.ADD else -1, old.type)
        first, second = (self._through(old, i, sign) for i, sign in enumerate(signs))
        both = _is_infinite(self._value(old.args[0])) & _is_infinite(self._value(old.args[1]))
        total = _sum([first, second])
        for d, alone in total.items():
            together = const(0, old.type)
            if d in first and d in second:
                is_hidden = build.equal(first[d], 0) | build.equal(second[d], 0)
                together = build.select(is_hidden, together, math.nan)
            total[d] = build.select(both, together, alone)
        return total

    def _unknown(self, old: Node) -> Tangents:
        return {d: const(math.nan, old.type) for d in self._tangents(old) if d in self.is_moving}


def _is_infinite(x: Node) -> Node:
    return build.equal(abs(x), math.inf)


def _slope_at_zero(exponent: Node) -> Node:
    """That of x ** exponent."""
    at_most_one = build.select(exponent < 1, math.inf, const(1, exponent.type))
    return build.select(exponent > 1, 0, at_most_one)


def _sum(parts: Iterable[Tangents]) -> Tangents:
    total: Tangents = {}
    for part in parts:
        for d, term in part.items():
            total[d] = plus(total[d], term) if d in total else term
    return total
