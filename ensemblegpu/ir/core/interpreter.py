"""Runs IR slowly, one member at a time. It defines what the IR means."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import structure
from .nodes import Block, Function, Kernel, Memory, Node
from .operations import OPERATIONS, evaluate, evaluate_items
from .ops import STRUCTURAL, Op


class Allowance:
    """How many nodes may run within loops. Past that, `TimeoutError` is raised."""

    def __init__(self, nodes: float = math.inf) -> None:
        self.most, self.spent, self.depth = nodes, 0, 0

    def spend(self, nodes: int) -> None:
        self.spent += nodes if self.depth else 0
        self.expect(0)

    def expect(self, nodes: float) -> None:
        if self.spent + nodes > self.most:
            raise TimeoutError("a loop has run for too long")


def interpret(
    function: Function,
    operands: Sequence[Any],
    arguments: Mapping[str, Any] | None = None,
    member: int = 0,
    allowance: float = math.inf,
) -> list[Any]:
    """Call the function. `arguments` gives its leaves by name; arrays are written in place."""
    with np.errstate(all="ignore"):
        return _Frame(arguments or {}, member, Allowance(allowance)).call(function, operands)


def interpret_items(
    function: Function,
    items: Any,
    arguments: Mapping[str, Any] | None = None,
    allowance: float = math.inf,
) -> np.ndarray:
    """As `interpret`, from all the items of the operands to all those of the results, as floats."""
    items, params = np.asarray(items), function.params
    pieces = np.split(items, np.cumsum([param.count for param in params])[:-1]) if params else []
    operands = [piece.reshape(param.shape) for piece, param in zip(pieces, params, strict=True)]
    results = interpret(function, operands, arguments, allowance=allowance)
    pairs = zip(results, function.results, strict=True)
    return np.concatenate([np.broadcast_to(x, old.shape).ravel() for x, old in pairs], dtype=float)


def interpret_kernel(kernel: Kernel, count: int, arguments: Mapping[str, Any]) -> None:
    """Run members 0 to `count`, writing to the arrays among `arguments`."""
    with np.errstate(all="ignore"):
        for member in range(count):
            frame = _Frame(arguments, member, Allowance())
            frame.run(kernel.setup)
            frame.run(kernel.start)
            while kernel.running is not None and frame.values[kernel.running]:
                frame.run(kernel.step)
            frame.run(kernel.finish)


class _Frame:
    def __init__(self, arguments: Mapping[str, Any], member: int, allowance: Allowance) -> None:
        self.allowance = allowance
        self.arguments = arguments
        self.member = member
        self.values: dict[Node, Any] = {}

    def call(self, function: Function, operands: Sequence[Any]) -> list[Any]:
        for param, operand in zip(function.params, operands, strict=True):
            is_array = isinstance(param, Memory)
            self.values[param] = operand if is_array else np.asarray(operand, param.type.dtype)[()]
        self.run(function.body)
        return [self._value(result) for result in function.results]

    def run(self, block: Block) -> None:
        self.allowance.spend(len(block))
        for node in block:
            self.values[node] = self._execute(node, [self._value(arg) for arg in node.args])

    def _count(self, loop: Node, counters: range) -> None:
        allowance, before = self.allowance, self.allowance.spent
        allowance.depth += 1
        for done, counter in enumerate(counters, 1):
            self.values[loop] = loop.type.dtype.type(counter)
            self.run(loop.blocks[0])
            # The passes so far show the cost of the rest, so a hopeless loop is left early.
            allowance.expect((allowance.spent - before) / done * (len(counters) - done))
        allowance.depth -= 1

    def _value(self, node: Node) -> Any:
        if node not in self.values:
            self.values[node] = self._leaf(node)
        return self.values[node]

    def _leaf(self, node: Node) -> Any:
        if node.op is Op.MEMBER:
            return np.int64(self.member)
        if node.op is Op.TABLE:
            return np.broadcast_to(
                node.attr.compact.astype(node.type.dtype, copy=False), node.shape
            )
        if node.op in (Op.CONST, Op.ARGUMENT):
            number = node.attr if node.op is Op.CONST else self.arguments[node.attr]
            return node.type.dtype.type(number)
        assert isinstance(node, Memory)
        data = self.arguments[node.attr] if node.data is None else node.data
        if data.dtype != node.type.dtype or not data.flags.c_contiguous:
            raise TypeError(f"{node.attr} must be a contiguous array of {node.type.value}")
        return data if node.op is Op.TEXTURE else data.reshape(-1)

    def _execute(self, node: Node, args: list[Any]) -> Any:
        if node.op in OPERATIONS:
            if node.shape:
                return evaluate_items(node.op, node.type.dtype, args)
            return evaluate(node.op, node.type, args)
        if node.op in STRUCTURAL:
            if node.op is Op.GATHER:
                _checked(node.args[0].count, args[1])
            return structure.evaluate(node, args)[()]
        match node.op:
            case Op.VARIABLE | Op.GET | Op.LOCKSTEP_MIN:
                return args[0]
            case Op.SET:
                self.values[node.args[0]] = args[1]
            case Op.ARRAY:
                assert isinstance(node, Memory)
                # Unset items are conspicuous.
                return np.full(node.size, np.nan if node.type.is_float else 99, node.type.dtype)
            case Op.READ | Op.LOAD:
                return args[0][_checked(len(args[0]), args[1])]
            case Op.STORE:
                args[0][_checked(len(args[0]), args[1])] = args[2]
            case Op.SAMPLE:
                sample = np.vectorize(lambda *at: _multilinear(args[0], at), [np.float32])
                return sample(*args[1:])[()]
            case Op.IF:
                self.run(node.blocks[0 if args[0] else 1])
            case Op.FOR:
                self._count(node, range(args[0], args[1]))
            case Op.WHILE:
                self.allowance.depth += 1
                while self.values[node.args[0]]:
                    self.run(node.blocks[0])
                self.allowance.depth -= 1
            case Op.CALL:
                return _Frame(self.arguments, self.member, self.allowance).call(node.attr, args)
            case Op.CLAIM:
                args[0][args[1]] += 1
                return args[0][args[1]] - 1
            case Op.RESULT:
                return args[0][node.attr]
        return None


def _checked(size: int, index: Any) -> Any:
    for each in (index.min(), index.max()) if index.ndim else (index,):
        if not 0 <= each < size:
            raise IndexError(f"index {each} is outside an array of {size} items")
    return index


def _multilinear(grid: np.ndarray, position: Sequence[float]) -> np.float32:
    neighbours = []
    for size, x in zip(grid.shape, position, strict=True):
        x = min(float(x), size - 1) if x > 0 else 0.0
        low = int(x)
        neighbours.append([(low, 1 - (x - low)), (min(low + 1, size - 1), x - low)])
    corners = (zip(*corner, strict=True) for corner in itertools.product(*neighbours))
    return np.float32(sum(float(grid[index]) * math.prod(weights) for index, weights in corners))
