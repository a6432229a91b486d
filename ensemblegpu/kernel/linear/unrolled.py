"""LU factorisation of a small matrix, in registers and with partial pivoting."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import TypeAlias

from ... import ir
from ...ir import Op

Entry: TypeAlias = "ir.Node | None"  # None is a structural zero.

# A pivot that is kept may cost the other entries this share of their digits.
_DIGITS_LOST = 0.4


class UnrolledLU:
    """The factors of a small matrix, as values. Structural zeros cost nothing.

    A run-time index would force the matrix out of registers, so the pivot is brought up by a
    conditional exchange with each row that could hold it. A diagonal entry of the size `enough` is
    kept, though a larger one lies below it.

    Attributes:
        regular: Whether every pivot could be inverted.
    """

    def __init__(
        self, matrix: Sequence[Sequence[Entry]], real: ir.Type, enough: ir.Operand = math.inf
    ) -> None:
        self._zero, self._enough = ir.const(0, real), enough
        rows = [list(row) for row in matrix]
        self._exchanges: list[list[tuple[int, ir.Node]]] = []
        self._multipliers: list[list[tuple[int, ir.Node]]] = []
        self._inverse_pivots: list[ir.Node] = []
        for k in range(len(rows)):
            self._exchanges.append(self._bring_up_pivot(rows, k))
            self._inverse_pivots.append(1 / self._value(rows[k][k]))
            self._multipliers.append(self._eliminate(rows, k))
        self._upper = rows
        self.regular = functools.reduce(operator.and_, map(ir.is_finite, self._inverse_pivots))

    def solve(self, right: Sequence[ir.Node]) -> list[ir.Node]:
        x = list(right)
        for k in range(len(x)):
            for i, exchange in self._exchanges[k]:
                x[k], x[i] = ir.select(exchange, x[i], x[k]), ir.select(exchange, x[k], x[i])
            for i, multiplier in self._multipliers[k]:
                x[i] = minus_product(x[i], multiplier, x[k])
        for k in reversed(range(len(x))):
            for j in range(len(x) - 1, k, -1):
                if (entry := self._upper[k][j]) is not None:
                    x[k] = minus_product(x[k], entry, x[j])
            x[k] *= self._inverse_pivots[k]
        return x

    def _bring_up_pivot(self, rows: list[list[Entry]], k: int) -> list[tuple[int, ir.Node]]:
        exchanges, is_small = [], self._is_unsound(rows, k)
        for i in range(k + 1, len(rows)):
            if (candidate := rows[i][k]) is None:
                continue
            pivot = rows[k][k]
            exchange = ir.TRUE if pivot is None else is_small & (abs(candidate) > abs(pivot))
            for j in range(k, len(rows)):
                upper, lower = rows[k][j], rows[i][j]
                rows[k][j] = self._select(exchange, lower, upper)
                rows[i][j] = self._select(exchange, upper, lower)
            exchanges.append((i, exchange))
        return exchanges

    def _is_unsound(self, rows: list[list[Entry]], k: int) -> ir.Node:
        """Whether the diagonal entry is not `enough`, or would swamp another one."""
        if (first := rows[k][k]) is None or self._enough is math.inf:
            return ir.TRUE
        found = abs(first) < self._enough
        for i in range(k + 1, len(rows)):
            if (below := rows[i][k]) is not None and (beside := rows[k][i]) is not None:
                most = abs(first * self._value(rows[i][i])) * first.type.eps**-_DIGITS_LOST
                found |= abs(below * beside) > most
        return found

    def _eliminate(self, rows: list[list[Entry]], k: int) -> list[tuple[int, ir.Node]]:
        multipliers = []
        for i in range(k + 1, len(rows)):
            if (below := rows[i][k]) is None:
                continue
            multiplier = below * self._inverse_pivots[k]
            for j in range(k + 1, len(rows)):
                if (above := rows[k][j]) is not None:
                    rows[i][j] = minus_product(rows[i][j], multiplier, above)
            multipliers.append((i, multiplier))
        return multipliers

    def _select(self, condition: ir.Node, a: Entry, b: Entry) -> Entry:
        if condition is ir.TRUE or a is b:
            return a
        return ir.select(condition, self._value(a), self._value(b))

    def _value(self, entry: Entry) -> ir.Node:
        return self._zero if entry is None else entry


def minus_product(x: Entry, a: ir.Node, b: ir.Node) -> ir.Node:
    """x - a b, rounded once, and so alike wherever it is emitted."""
    return -a * b if x is None else ir.op(Op.FMA, -a, b, x)
