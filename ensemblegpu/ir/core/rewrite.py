"""Copying IR into the active builder, which is how it is inlined, lowered and transformed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from . import builder as build
from . import structure
from .nodes import Function, Kernel, Memory, Node, Operand, active_builder, walk
from .operations import PURE
from .ops import LEAVES, STRUCTURAL, Op


class Rewriter:
    """Replays nodes through the builder. A pass overrides `node` for the ops that it changes.

    Attributes:
        new: What each old node has become (for a call, the list of its results). An array may
            have lost axes along which it is constant.
    """

    def __init__(self) -> None:
        self.new: dict[Node, Any] = {}
        self._functions: dict[Function, Function] = {}

    def value(self, old: Node) -> Any:
        return self.leaf(old) if old.op in LEAVES else self.new[old]

    def leaf(self, old: Node) -> Node:
        return old

    def block(self, nodes: Iterable[Node]) -> None:
        builder = active_builder.get()
        origin, continuity = builder.origin, builder.continuity
        for old in nodes:
            builder.origin = old.origin or origin
            builder.continuity = continuity if old.continuity is None else old.continuity
            self.new[old] = self.node(old, [self.value(arg) for arg in old.args])
        builder.origin, builder.continuity = origin, continuity

    def node(self, old: Node, args: list[Any]) -> Any:
        """Emit the counterpart of `old`, given those of its operands."""
        if old.op in PURE:
            return active_builder.get().pure(old.op, old.type, tuple(args))
        if old.op in STRUCTURAL:
            return structure.like(old, args)
        match old.op:
            case Op.VARIABLE:
                return build.variable(args[0])
            case Op.GET:
                return args[0].get()
            case Op.SET:
                args[0].set(args[1])
            case Op.ARRAY:
                assert isinstance(old, Memory)
                return build.array(old.type, old.size)
            case Op.LOAD:
                return args[0][args[1]]
            case Op.STORE:
                args[0][args[1]] = args[2]
            case Op.IF:
                with build.when(args[0], old.attr):
                    self.block(old.blocks[0])
                with build.otherwise():
                    self.block(old.blocks[1])
            case Op.FOR:
                with build.loop(*args, trips=old.attr) as self.new[old]:
                    self.block(old.blocks[0])
            case Op.WHILE:
                with build.repeat_while(args[0], trips=old.attr):
                    self.block(old.blocks[0])
            case Op.CALL:
                return build.call(self.function(old.attr), *args)
            case Op.RESULT:
                return args[0][old.attr]
            case Op.LOCKSTEP_MIN:
                return build.lockstep_min(args[0])
            case _:
                raise ValueError(f"cannot copy {old!r}")
        return None

    def inline(self, function: Function, operands: Sequence[Operand]) -> list[Node]:
        for param, operand in zip(function.params, operands, strict=True):
            self.new[param] = build.as_node(operand, param.type)
        self.block(function.body)
        return [
            structure.broadcast_to(self.value(old), old.shape) if old.shape else self.value(old)
            for old in function.results
        ]

    def function(self, old: Function) -> Function:
        if old not in self._functions:
            self._functions[old] = build.function(
                old.name, old.signature, lambda *params: self.inline(old, params)
            )
        return self._functions[old]

    def kernel(self, old: Kernel) -> Kernel:
        with build.KernelBuilder().active() as builder:
            self.block(old.setup)
            with builder.start():
                self.block(old.start)
            if old.running is not None:
                with builder.step(self.new[old.running]):
                    self.block(old.step)
            with builder.finish():
                self.block(old.finish)
        return builder.kernel(old.name)


class Inliner(Rewriter):
    """Leaves the functions that are called as they are."""

    def function(self, old: Function) -> Function:
        return old


def inline(function: Function, *operands: Operand) -> list[Node]:
    """Copy the function's body to here, and return its results."""
    return Inliner().inline(function, operands)


def without_calls(function: Function, but: type | tuple[()] = ()) -> Function:
    """The function with its callees inlined, `but` for those of that class."""

    class Flattener(Inliner):
        def node(self, old: Node, args: list[Any]) -> Any:
            if old.op is Op.CALL and not isinstance(old.attr, but):
                return Flattener().inline(old.attr, args)
            return super().node(old, args)

    if all(node.op is not Op.CALL for node in walk(function.body)):
        return function
    return build.function(
        function.name, function.signature, lambda *params: Flattener().inline(function, params)
    )
