"""What a stiff step would cost, for the kernel that must decide whether to ask for one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ... import ir
from ...ir import Op
from ..model.model import Model
from .jacobian import LARGEST_UNROLLED_LU
from .layout import SOLVES_A_STEP

# Most solves never need the stiff kernel. So its matrix is analysed beforehand only if a band would
# cost more than so many explicit steps, and if the states and the operations are few enough.
_CHEAP, _MOST_STATES, _MOST_OPERATIONS = 12, 5000, 300_000
# A multiply-add in a model takes about this many of the cycles that `LU` counts.
_CYCLES = 2


def cost_of_stiff_step(model: Model, states: int) -> float:
    """In explicit steps, by counted operations."""
    n, evaluation = model.width, ir.run_cost(model.function.body)

    def in_steps(jacobian: float, algebra: float) -> float:
        return (SOLVES_A_STEP * evaluation + jacobian + algebra) / (6 * evaluation + 30 * n)

    def as_band(reach: int) -> float:
        jacobian = 2 * evaluation * min(2 * reach + 1, n)
        return in_steps(jacobian, n * reach**2 + SOLVES_A_STEP * n * (2 * reach + 10))

    rows = enumerate(model.sparsity)
    cost = as_band(max((max(i - used[0], used[-1] - i) for i, used in rows if used), default=0))
    if states <= LARGEST_UNROLLED_LU or cost <= _CHEAP:
        return cost
    nodes = ir.walk(ir.without_calls(model.inside.function).body)
    is_plain = not any(x.op in (Op.FOURIER, Op.SAMPLE) or x.op in ir.LOOPS for x in nodes)
    if is_plain and states <= _MOST_STATES and evaluation <= _MOST_OPERATIONS:
        from .matrix import Matrix

        matrix = Matrix(model.inside, states, pivots=False)
        return in_steps(3 * evaluation + matrix.products, matrix.solver.lu.cost / _CYCLES)
    return min(cost, as_band(_least_reach(model.sparsity)))


def _least_reach(pattern: Sequence[Sequence[int]]) -> int:
    from .ordering import narrowest_band, pattern_of

    n, lengths = len(pattern), list(map(len, pattern))
    if 2 * max(lengths) > n:
        return n
    rows = np.repeat(np.arange(n), lengths)
    columns = np.fromiter(itertools.chain.from_iterable(pattern), int, len(rows))
    back = np.argsort(narrowest_band(pattern_of(rows, columns, n)))
    return int(abs(back[rows] - back[columns]).max(initial=0))
