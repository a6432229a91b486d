"""Whether the losses change a function's values by more than rounding does, and which loss."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import ir
from ..ir import Node, Op
from .evaluation import WIDER, Buffer, Hold, Losses, evaluate, first_coarse

# A change this small matters to nothing that is computed in float32 from numbers near 1.
NEGLIGIBLE = 1e-20
# Trying a suspect costs an evaluation of the model, and only decides which the message names.
_MOST_SUSPECTS = 64

# The whole numbers that float64 has rounded, by the `op` that gives each and what became of it.
Exact = Mapping[tuple[ir.Op, float], int]


@dataclass(frozen=True)
class Points:
    """A function, and where it is to be evaluated.

    Attributes:
        slack: If the operands are a time and states, whose last digits mean nothing: the most
            that the time may be out by, at each point.
    """

    function: ir.Function
    real: ir.Type
    operands: Sequence[Any]
    buffers: Mapping[str, Buffer]
    count: int
    slack: np.ndarray | None = None
    exact: Exact | None = None

    def values(self, hold: Hold = lambda node, x: x) -> np.ndarray:
        wide, exact = WIDER[self.real], self.exact

        def restored(node: Node, x: Any) -> Any:
            if exact and (node.op in ir.CONSTANTS or self._reads_floats(node)):
                kind = Op.READ if node.op is Op.READ else Op.CONST
                for rounded in np.unique(x).astype(float).tolist():
                    if (kind, rounded) in exact:
                        x = np.where(x == rounded, wide(exact[kind, rounded]), x)
            return hold(node, x)

        return evaluate(self.function, self.operands, self.buffers, self.count, wide, restored)

    def _reads_floats(self, node: Node) -> bool:
        return node.op is Op.READ and self.buffers[node.args[0].attr].values.dtype.kind == "f"

    def at(self, point: int) -> Points:
        def one(x: Any) -> Any:
            return x[point : point + 1] if np.ndim(x) else x

        buffers = {name: Buffer(values, one(rows)) for name, (values, rows) in self.buffers.items()}
        operands = list(map(one, self.operands))
        return replace(self, operands=operands, buffers=buffers, count=1, slack=one(self.slack))


@dataclass(frozen=True)
class Harm:
    """Item `item` of a function's values should be `right` at a point, and is `wrong`."""

    points: Points
    point: int
    item: int
    right: float
    wrong: float

    @property
    def contrast(self) -> str:
        digits = 6 if f"{self.wrong:.5g}" != f"{self.right:.5g}" else 16
        return f"{self.wrong:.{digits}g} and not {self.right:.{digits}g}"

    def cause(self, names: Mapping[str, str]) -> str:
        """The loss that does the most by itself. `names` are those of the buffers."""
        points, real = self.points.at(self.point), self.points.real
        points.values(losses := Losses(real))

        def effect(node: Node) -> float:
            alone = points.values(Losses(real, only=node))[self.item, 0]
            return float(np.nan_to_num(abs(alone - self.right), nan=np.inf))

        node = max(list(losses.seen)[:_MOST_SUSPECTS], key=effect)
        given, held = losses.seen[node]
        where = ""
        if node.op is Op.READ:
            where = f" in {names.get(node.args[0].attr, 'an array')}"
        elif points.slack is not None and node is points.function.params[0]:
            where = ", the time,"
        elif node.op in ir.CONSTANTS:
            where = ", a constant of the model,"
        elif node.origin and node.origin.file:
            where = f', computed in line {node.origin.line} of "{node.origin.file}",'
        return f"{real.value} turns {_shown(given)}{where} into {_shown(held)}"


def _shown(x: Any) -> str:
    if 1 < abs(x) < 2.0**64:
        return str(int(x)) if x % 1 == 0 else repr(float(x))
    return f"{float(x):.6g}"


def find_harm(
    points: Points,
    allowed: Callable[[np.ndarray], np.ndarray],
    counted: Any = True,
    margin: float = 1,
) -> Harm | None:
    """A value that the losses change by more than `allowed(right values)`, at a `counted` point.

    One that they make infinite or NaN needs no finding: the results show it.
    """
    wrong = points.values(losses := Losses(points.real, margin))
    if not losses.seen:
        return None
    right, shows = points.values(), ~np.isfinite(wrong)
    if margin > 1 and shows.any():
        shows &= ~np.isfinite(points.values(Losses(points.real)))
    excess = np.where(np.isnan(wrong), np.inf, abs(wrong - right)) - allowed(right)
    excess[shows | ~(np.isfinite(right) & counted)] = 0
    for trial in range(4):
        if not (excess > 0).any():
            return None
        excess -= np.nan_to_num(abs(points.values(_Shaken(points, trial)) - right), nan=0)
    harmed = np.argwhere(excess.T > 0)
    if not len(harmed):
        return None
    point, item = map(int, harmed[0])
    return Harm(points, point, item, float(right[item, point]), float(wrong[item, point]))


class _Shaken:
    """Moves numbers in their last digits, to show what rounding does at a balance or a jump.

    A whole number stays, unless it is a state so round that it must be a measure and not a count.
    """

    def __init__(self, points: Points, trial: int) -> None:
        self._points, self._trial = points, trial
        self._random = np.random.default_rng(trial)

    def __call__(self, node: Node, x: Any) -> Any:
        sign = (1, -1)[self._trial if self._trial < 2 else self._random.integers(2)]
        is_whole = x % 1 == 0
        if node.op is Op.READ:
            return np.where(is_whole, x, x * (1 + sign * 1e-13))
        slack, size = self._points.slack, abs(x)
        if slack is None or node.op is not Op.PARAM:
            return x
        if node is self._points.function.params[0]:
            return x + sign * np.minimum(2e-6 * size, slack)
        is_count = is_whole & (x % 1000 != 0) & (size > first_coarse(ir.F32)) & (size < 2**53)
        return np.where(is_count, x, x * (1 + sign * 2e-6))
