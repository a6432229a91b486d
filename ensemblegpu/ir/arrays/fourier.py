"""The discrete Fourier transform, in mixed radices: unrolled, or as a pass for each factor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from ..core import builder as build
from ..core.leaves import const, is_const, table
from ..core.nodes import ArrayOf, Function, Node, Type
from ..core.ops import Op
from ..core.structure import contract, gather, positions, scatter_add
from ..core.tables import Table

# The real and the imaginary part of a number or an array.
Complex = tuple[Node, Node]

# A butterfly's code grows with the square of a prime radix. A larger one is a matrix product.
_LARGEST_RADIX = 8


def phases(turns: Any) -> Any:
    """exp(2πi turns), which is exact at quarter turns."""
    quarters = np.rint(4 * np.asarray(turns))
    return (
        np.exp(2j * np.pi * (turns - quarters / 4))
        * np.array([1, 1j, -1, -1j])[quarters.astype(int) % 4]
    )


def prime_factors(n: int) -> list[int]:
    found = []
    for factor in range(2, math.isqrt(n) + 1):
        while n % factor == 0:
            found.append(factor)
            n //= factor
    return found + [n] * (n > 1)


def butterfly(xs: Sequence[Complex]) -> list[Complex]:
    """The transform of a few numbers, or of each item of a few arrays."""
    n = len(xs)
    if n == 1:
        return list(xs)
    radix = prime_factors(n)[0]
    m = n // radix
    parts = [
        [_turned(x, -r * k / n) for k, x in enumerate(butterfly(xs[r::radix]))]
        for r in range(radix)
    ]
    terms = (
        [_turned(x[k % m], -r * (k // m) / radix) for r, x in enumerate(parts)] for k in range(n)
    )
    return [reduce(lambda a, b: (_sum(a[0], b[0]), _sum(a[1], b[1])), each) for each in terms]


def _sum(a: Node, b: Node) -> Node:
    if is_const(a, 0) or is_const(b, 0):
        return a if is_const(b, 0) else b
    if b.op is Op.NEG:
        return a - b.args[0]
    return b - a.args[0] if a.op is Op.NEG else a + b


def _turned(x: Complex, turns: float) -> Complex:
    """Quarter turns cost nothing."""
    phase = complex(phases(turns))
    return _times(x, (const(phase.real, x[0].type), const(phase.imag, x[0].type)))


def _times(x: Complex, y: Complex) -> Complex:
    def product(a: Node, b: Node) -> Node:
        return const(0, a.type) if is_const(a, 0) or is_const(b, 0) else a * b

    real = _sum(product(x[0], y[0]), -product(x[1], y[1]))
    return real, _sum(product(x[0], y[1]), product(x[1], y[0]))


@lru_cache(maxsize=32)
def transform(type: Type, n: int, count: int) -> Function:
    """`(given, out)`: what `structure.fourier` means, between arrays in memory."""
    factors = prime_factors(n)
    twos = factors.count(2)
    radices = [8] * (twos // 3) + [2 ** (twos % 3)] * (twos % 3 > 0) + factors[twos:]

    def body(given: Any, out: Any) -> list[Node]:
        x, done = given[positions(given.size)], 1
        for radix in radices:
            x = _pass(x, (radix, n // (radix * done), done, count))
            done *= radix
        out[positions(out.size)] = x
        return []

    return build.function("fourier", [ArrayOf(type, 2 * n * count)] * 2, body)


def _pass(x: Node, shape: tuple[int, int, int, int]) -> Node:
    """One of Stockham's, which joins each `radix` transforms of length `done` into one."""
    radix, groups, done, count = shape
    given = 2 * np.arange(x.count // 2).reshape(shape)
    places = np.moveaxis(given.reshape(groups, radix, done, count), 1, 0)
    turns = np.multiply.outer(np.arange(radix), np.arange(done))[:, None, :, None] / (-radix * done)

    def turned(rows: Any) -> Complex:
        parts = gather(x, given[rows]), gather(x, given[rows] + 1)
        return _times(parts, _constant(phases(turns[rows]), x.type)) if turns[rows].any() else parts

    if radix <= _LARGEST_RADIX:
        found = list(zip(butterfly([turned(k) for k in range(radix)]), places, strict=True))
    else:
        steps, (a, b) = np.arange(radix), turned(...)
        matrix = phases(np.multiply.outer(steps, steps) % radix / -radix)
        c, s = _constant(matrix[..., None, None, None], x.type)
        sums = [
            contract(*pair, (radix, 1, *shape[1:])) for pair in ((c, a), (s, b), (c, b), (s, a))
        ]
        found = [((sums[0] - sums[1], sums[2] + sums[3]), places[:, None])]
    return scatter_add([(y[k], Table.of(at + k)) for y, at in found for k in range(2)], x.shape)


def _constant(values: np.ndarray, type: Type) -> Complex:
    return table(values.real.copy(), type), table(values.imag.copy(), type)
