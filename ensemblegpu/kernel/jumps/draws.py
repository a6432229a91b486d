"""The random numbers of a jump process. Each is a function of the seed, the member and a count."""

from __future__ import annotations

from functools import cache

from ... import ir
from ...ir import Node, Op
from ..steppers.noise import box_muller, exponential_of, uniform_of, words

# From this mean on, a count comes from a normal draw. Its distribution is then right to 1e-4.
_LEAST_NORMAL = 16


class Stream:
    """Those of single reactions, from xoshiro128++ (Blackman and Vigna, 2021), seeded by Philox.

    They are needed only in order, and Philox would cost as much as the rest of a small reaction.
    """

    def __init__(self, real: ir.Type) -> None:
        self._real = real
        first, *rest = words(ir.const(0, ir.I32), ir.const(0, ir.U32))
        self._state = list(map(ir.variable, (first | 1, *rest)))  # It must not be all zeros.

    def exponential(self) -> Node:
        return exponential_of(self._word(), self._real)

    def uniform(self) -> list[Node]:
        """In [0, 1), with at least 48 bits, so that a rare reaction gets its share.

        In float32 it is the sum of two parts.
        """
        if self._real is ir.F32:
            return [self._bits(24) * 2.0**-24, self._bits(24) * 2.0**-48]
        return [ir.op(Op.FMA, self._bits(22), 2.0**-53, self._bits(31) * 2.0**-31)]

    def _bits(self, count: int) -> Node:
        return ir.cast(ir.bitcast(self._word() >> (32 - count), ir.I32), self._real)

    def _word(self) -> Node:
        a, b, c, d = (each.get() for each in self._state)
        state = a ^ (d ^ b), b ^ (c ^ a), (c ^ a) ^ (b << 9), _rotated(d ^ b, 11)
        for variable, word in zip(self._state, state, strict=True):
            variable.set(word)
        return _rotated(a + d, 7) + a


def _rotated(word: Node, by: int) -> Node:
    return (word << by) | (word >> (32 - by))


def poisson(mean: Node, number: Node, position: Node) -> Node:
    return ir.call(_count(mean.type), mean, 0, number, position)[0]


def binomial(trials: Node, p: Node, number: Node, position: Node) -> Node:
    lesser = ir.minimum(p, 1 - p)
    (count,) = ir.call(_count(p.type), trials * lesser, lesser, number, position)
    count = ir.minimum(count, trials)
    return ir.select(p > 0.5, trials - count, count)


@cache
def _count(real: ir.Type) -> ir.Function:
    """A binomial count of a mean and a probability up to 1/2. At probability 0 it is Poisson's."""

    def count(mean: Node, p: Node, number: Node, position: Node) -> list[Node]:
        first, second, third, _ = words(number, ir.cast(position + 1, ir.U32))
        found = ir.variable(0, real)
        with ir.when(mean >= _LEAST_NORMAL):
            found.set(_from_normal(mean, p, box_muller(first, second, real)[0]))
        with ir.otherwise():
            found.set(_by_inversion(mean, p, uniform_of(third, real)))
        return [found.get()]

    return ir.function("count", [real, real, ir.I32, ir.I32], count)


def _from_normal(mean: Node, p: Node, w: Node) -> Node:
    """The expansion of the quantile in Giles and Beentjes, ACM TOMS 42 (2016) and 50 (2024)."""
    pq, square, whole = p * (1 - p), w * w, ir.op(Op.FLOOR, mean)
    sigma = ir.op(Op.SQRT, mean * (1 - p))
    skew = (2 + 2 * p + (1 - 2 * p) * square) * (1 / 6)
    tails = w * ((14 * pq - 2) - (1 + 2 * pq) * square) / (72 * sigma)
    return ir.maximum(whole + ir.op(Op.FLOOR, (mean - whole) + sigma * w + skew + tails), 0)


def _by_inversion(mean: Node, p: Node, uniform: Node) -> Node:
    """It compares with the upper tail, which keeps its digits however small the mean is."""
    log_of_none = mean * ir.select(p > 0, ir.op(Op.LOG1P, -p) / p, -1)
    some, per_q = -ir.op(Op.EXPM1, log_of_none), 1 / (1 - p)
    k, tail, term = (
        ir.variable(0, p.type),
        ir.variable(some),
        ir.variable(ir.op(Op.EXP, log_of_none)),
    )
    more = ir.variable(uniform < some)
    with ir.repeat_while(more):
        term.set(term.get() * (mean - k.get() * p) * per_q / (k.get() + 1))
        k.set(k.get() + 1)
        tail.set(tail.get() - term.get())
        is_felt = (k.get() < mean) | (term.get() > p.type.eps * some)
        more.set((uniform < tail.get()) & is_felt)
    return k.get()
