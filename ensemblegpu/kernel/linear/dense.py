"""LU factorisation of a full matrix with fixed pivots, in tiles that fit the registers."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

from ... import ir
from .unrolled import minus_product

TILE = 4
_SIDE = range(TILE)
_Tile = dict[tuple[int, int], ir.Node]


class DenseLU:
    """The rows and columns of a matrix from the one numbered `first`, stored from `offset` on.

    Their number is a multiple of `TILE`. Each tile is stored in one piece, and is finished in one
    go, in Doolittle's order. So the inner loop stores nothing, and loads once for two products.
    """

    def __init__(self, first: int, size: int, offset: int) -> None:
        self._first, self._tiles, self._offset = first, size // TILE, offset
        self.storage = size * size

    @staticmethod
    def costs(size: Any) -> tuple[Any, Any]:
        """Those of factoring and of solving, as `LU` counts them."""
        return size**3 / 3 * 1.1 + 4 * size**2, 1.7 * size**2

    def position(self, row: Any, column: Any) -> Any:
        i, j = row - self._first, column - self._first
        return self._start(i >> 2, j >> 2) + (TILE * (i & 3) + (j & 3))

    def factor(self, a: ir.Memory) -> None:
        with ir.loop(0, self._tiles) as i, ir.loop(0, self._tiles) as j:
            sums = {at: ir.variable(x) for at, x in self._tile(a, i, j).items()}
            with ir.loop(0, ir.minimum(i, j), trips=self._tiles // 3 + 1) as k:
                lower, upper = self._start(i, k), self._start(k, j)
                for s in _SIDE:
                    row = [a[upper + (TILE * s + c)] for c in _SIDE]
                    for r in _SIDE:
                        left = a[lower + (TILE * r + s)]
                        for c in _SIDE:
                            sums[r, c].set(minus_product(sums[r, c].get(), left, row[c]))
            tile = {at: total.get() for at, total in sums.items()}
            with ir.when(j < i):
                self._store(a, i, j, _right_divided(tile, self._tile(a, j, j)))
            with ir.when(ir.equal(j, i)):
                self._store(a, i, j, _factored(tile))
            with ir.when(j > i):
                self._store(a, i, j, _left_divided(tile, self._tile(a, i, i)))

    def solve(self, a: ir.Memory, x: ir.Memory) -> None:
        """Overwrite its own part of the right-hand side."""
        with ir.loop(0, self._tiles) as i:
            own, tile = self._reduced(a, x, i, 0, i), self._tile(a, i, i)
            for r, c in _pairs():
                own[r] = minus_product(own[r], tile[r, c], own[c])
            for r in _SIDE:
                x[TILE * i + (self._first + r)] = own[r]
        with ir.loop(0, self._tiles) as from_end:
            i = self._tiles - 1 - from_end
            own, tile = self._reduced(a, x, i, i + 1, self._tiles), self._tile(a, i, i)
            for r in reversed(_SIDE):
                for c in range(TILE - 1, r, -1):
                    own[r] = minus_product(own[r], tile[r, c], own[c])
                own[r] = x[TILE * i + (self._first + r)] = own[r] * tile[r, r]

    def _reduced(self, a: ir.Memory, x: ir.Memory, i: Any, start: Any, stop: Any) -> list[ir.Node]:
        """Row i of the right-hand side's tiles, less what these columns of tiles account for."""
        sums = [ir.variable(x[TILE * i + (self._first + r)]) for r in _SIDE]
        with ir.loop(start, stop, trips=self._tiles // 2 + 1) as j:
            for c in _SIDE:
                known = x[TILE * j + (self._first + c)]
                for r, total in enumerate(sums):
                    entry = a[self._start(i, j) + (TILE * r + c)]
                    total.set(minus_product(total.get(), entry, known))
        return [total.get() for total in sums]

    def _start(self, i: Any, j: Any) -> Any:
        return (i * self._tiles + j) * TILE**2 + self._offset

    def _tile(self, a: ir.Memory, i: ir.Node, j: ir.Node) -> _Tile:
        return {(r, c): a[self._start(i, j) + (TILE * r + c)] for r, c in product(_SIDE, _SIDE)}

    def _store(self, a: ir.Memory, i: ir.Node, j: ir.Node, tile: _Tile) -> None:
        for (r, c), value in tile.items():
            a[self._start(i, j) + (TILE * r + c)] = value


def _pairs() -> Iterator[tuple[int, int]]:
    """The places below a tile's diagonal, row by row."""
    return ((r, c) for r in _SIDE for c in range(r))


def _factored(given: _Tile) -> _Tile:
    tile = dict(given)
    for k in _SIDE:
        tile[k, k] = 1 / tile[k, k]
        for r in range(k + 1, TILE):
            tile[r, k] = tile[r, k] * tile[k, k]
            for c in range(k + 1, TILE):
                tile[r, c] = minus_product(tile[r, c], tile[r, k], tile[k, c])
    return tile


def _right_divided(given: _Tile, factors: _Tile) -> _Tile:
    """The tile times the inverse of a diagonal tile's U."""
    tile = dict(given)
    for c, r in product(_SIDE, _SIDE):
        for k in range(c):
            tile[r, c] = minus_product(tile[r, c], tile[r, k], factors[k, c])
        tile[r, c] = tile[r, c] * factors[c, c]
    return tile


def _left_divided(given: _Tile, factors: _Tile) -> _Tile:
    """The inverse of a diagonal tile's L times the tile."""
    tile = dict(given)
    for (r, k), c in product(_pairs(), _SIDE):
        tile[r, c] = minus_product(tile[r, c], factors[r, k], tile[k, c])
    return tile
