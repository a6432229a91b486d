"""Evaluates IR at many points at once in a wide type, with or without a narrower type's losses."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import ir
from ..ir import Node, Op
from ..ir.core import structure
from ..ir.core.operations import evaluate_items

# Where NumPy's long double is a double, nothing is found in float64.
WIDER: dict[ir.Type, Any] = {ir.F32: np.float64, ir.F64: np.longdouble}
# Each is a call of NumPy, so this keeps the check of a long loop to seconds.
_MOST_OPERATIONS = 200_000
_ITEMS_AN_OPERATION = 2000
_GIVEN = (Op.CONST, Op.TABLE, Op.READ, Op.PARAM)

Hold = Callable[[Node, Any], Any]


class Buffer(NamedTuple):
    """An input: its rows, and the row of each point."""

    values: np.ndarray
    rows: Any = 0


class TooLong(Exception):
    """The model takes more operations than a check may spend."""


def first_coarse(real: ir.Type) -> float:
    """From here on, the type lacks some whole numbers."""
    return 2 / real.eps


def first_large(real: ir.Type) -> float:
    """From here on, an input loses digits that count: float32 rounds a Julian date's tenths."""
    return 2.0**20 if real is ir.F32 else first_coarse(real)


class Losses:
    """Rounds the numbers that `real` loses, and leaves all others as they are.

    Args:
        margin: Also lose the numbers that are within this factor of the range's ends.
        only: Spare every other node.

    Attributes:
        seen: For each node that has lost a number, one such number and what became of it.
    """

    def __init__(self, real: ir.Type, margin: float = 1, only: Node | None = None) -> None:
        self._real, self._margin, self._only = real, margin, only
        self.seen: dict[Node, tuple[Any, Any]] = {}

    def __call__(self, node: Node, x: Any) -> Any:
        real, margin, size = self._real, self._margin, abs(x)
        if real is ir.F64:
            # The range of float64 is Python's own, and so is the rounding of what it computes.
            outside = (size > first_coarse(real)) & (node.op in _GIVEN)
        else:
            large = first_large(real) if node.op in _GIVEN else first_coarse(real)
            outside = (size > large) | (size < margin * real.tiny)
        if not outside.any() or self._only not in (None, node):
            return x
        held = x.astype(real.dtype).astype(x.dtype)
        if margin > 1 and real is ir.F32:
            held = np.where(size < margin * real.tiny, 0, held)
            held = np.where(size > np.finfo(real.dtype).max / margin, x * np.inf, held)
        lost = outside & (held != x)
        if not lost.any():
            return x
        self.seen.setdefault(node, (np.asarray(x)[lost][0], np.asarray(held)[lost][0]))
        return np.where(lost, held, x)


def evaluate(
    function: ir.Function,
    operands: Sequence[Any],
    buffers: Mapping[str, Buffer],
    count: int,
    wide: Any,
    hold: Hold,
) -> np.ndarray:
    """A row of `count` points for each item of the results, with NaN where the function fails.

    Args:
        operands: A row, or one number, for each item of the parameters.
        hold: Gives what is kept of each float that is read or computed.
    """
    run = _Run(buffers, count, wide, hold)
    held, first = [], 0
    for param in function.params:
        rows = operands[first : (first := first + param.count)]
        given = (
            np.stack(np.broadcast_arrays(*rows)).reshape(*param.shape, -1)
            if param.shape
            else rows[0]
        )
        held.append(hold(param, np.asarray(given, wide)))
    *values, failed = run.call(function, held, np.True_)
    pairs = zip(values, function.results, strict=False)
    each = [np.broadcast_to(x, (*result.shape, count)).reshape(-1, count) for x, result in pairs]
    results = np.concatenate(each, dtype=wide)
    return np.where(failed, np.nan, results)


class _Run:
    """Both arms of a branch run, each under a mask, as in the lanes of the CPU.

    The points are the last axis of each value.
    """

    def __init__(self, buffers: Mapping[str, Buffer], count: int, wide: Any, hold: Hold) -> None:
        self._buffers, self._wide, self._hold = buffers, wide, hold
        self._points = np.arange(count)
        self._values: dict[Node, Any] = {}
        self._operations = 0

    def call(self, function: ir.Function, operands: Sequence[Any], mask: Any) -> list[Any]:
        self._values.update(zip(function.params, operands, strict=True))
        self._block(function.body, mask)
        return [self._value(result) for result in function.results]

    def _block(self, block: ir.Block, mask: Any) -> None:
        self._operations += len(block) + 1
        if self._operations > _MOST_OPERATIONS:
            raise TooLong
        for node in block if mask.any() else ():
            value = self._execute(node, [self._value(arg) for arg in node.args], mask)
            self._operations += node.count * len(self._points) // _ITEMS_AN_OPERATION
            is_new = node.type.is_float and (node.op in ir.PURE or node.op in ir.STRUCTURAL)
            self._values[node] = self._hold(node, value) if is_new else value

    def _value(self, node: Node) -> Any:
        if node not in self._values:
            if node.op is Op.TABLE:
                values = node.attr.values.astype(self._dtype(node))[..., None]
                self._values[node] = self._hold(node, values) if node.type.is_float else values
            elif node.op is not Op.CONST:
                self._values[node] = self._buffers[node.attr]
            elif node.type.is_float:
                self._values[node] = self._hold(node, self._wide(node.attr))
            else:
                self._values[node] = node.type.dtype.type(node.attr)
        return self._values[node]

    def _execute(self, node: Node, args: list[Any], mask: Any) -> Any:
        match node.op:
            case Op.READ:
                values, rows = args[0]
                found = values[rows, np.clip(args[1], 0, values.shape[1] - 1)]
                return found.astype(self._dtype(node))
            case Op.BITCAST:
                (source,) = node.args
                if source.op is Op.BITCAST and source.args[0].type is node.type:
                    return self._value(source.args[0])
                bits = np.asarray(args[0], source.type.dtype).view(node.type.dtype)
                return bits.astype(self._dtype(node))
            case name if name in ir.OPERATIONS:
                return evaluate_items(name, self._dtype(node), args)
            case name if name in ir.STRUCTURAL:
                return structure.evaluate(node, args, self._points.shape)
        return self._statement(node, args, mask)

    def _statement(self, node: Node, args: list[Any], mask: Any) -> Any:
        match node.op:
            case Op.VARIABLE | Op.GET | Op.LOCKSTEP_MIN:
                return args[0]
            case Op.SET:
                self._values[node.args[0]] = np.where(mask, args[1], args[0])
            case Op.ARRAY:
                assert isinstance(node, ir.Memory)
                return np.zeros((node.size, len(self._points)), self._dtype(node))
            case Op.LOAD | Op.STORE:
                memory = args[0]
                at = np.clip(args[1], 0, len(memory) - 1), self._points
                if node.op is Op.LOAD:
                    return memory[at]
                memory[at] = np.where(mask, args[2], memory[at])
            case Op.IF:
                self._block(node.blocks[0], mask & args[0])
                self._block(node.blocks[1], mask & ~args[0])
            case Op.FOR:
                self._values[node], stop = args
                while (mask := mask & (self._values[node] < stop)).any():
                    self._block(node.blocks[0], mask)
                    self._values[node] = self._values[node] + node.type.dtype.type(1)
            case Op.WHILE:
                while (mask := mask & self._values[node.args[0]]).any():
                    self._block(node.blocks[0], mask)
            case Op.CALL:
                return self.call(node.attr, args, mask)
            case Op.RESULT:
                return args[0][node.attr]
            case _:
                raise ValueError(f"cannot evaluate {node!r}")
        return None

    def _dtype(self, node: Node) -> Any:
        return self._wide if node.type.is_float else node.type.dtype
