"""Checks that IR is well formed: types, scopes, and the rules of a kernel's sections."""

from __future__ import annotations

import math

from .nodes import (
    BOOL,
    F32,
    I32,
    I64,
    LEAVES,
    Block,
    Function,
    Kernel,
    Memory,
    Node,
    Variable,
    callees,
    walk,
)
from .operations import CONVERSIONS, OPERATIONS
from .ops import ACCESSES, STRUCTURAL, WRITES, Op


class InvalidIR(Exception):
    """A bug in the code that built the IR."""


def verify(routine: Function | Kernel) -> None:
    for function in callees(*routine.blocks):
        _verify_function(function)
    names = [leaf.attr for leaf in routine.leaves]
    _require(len(set(names)) == len(names), "two leaves share a name", names)
    if isinstance(routine, Function):
        _verify_function(routine)
    else:
        _verify_kernel(routine)


def _require(holds: bool, message: str, where: object) -> None:
    if not holds:
        raise InvalidIR(f"{message}: {where!r}")


def _verify_function(function: Function) -> None:
    visible = _verify_block(function.body, set(function.params))
    for result in function.results:
        _require(_is_value(result), "a result must be a number", result)
        _require(result.op in LEAVES or result in visible, "result out of scope", result)


def _verify_kernel(kernel: Kernel) -> None:
    fixed = _verify_block(kernel.setup, set())
    for node in walk(kernel.setup):
        _require(not node.args or _is_local_access(node), "setup touches a writable buffer", node)
    for node in walk(kernel.start, kernel.step, kernel.finish):
        if node.op in WRITES:
            _require(node.args[0] not in fixed, "setup's memory is written after it", node)
    _verify_block(kernel.start, fixed)
    _verify_block(kernel.step, fixed | set(kernel.state))
    _verify_block(kernel.finish, fixed | set(kernel.state))
    if kernel.running is None:
        _require(not kernel.step, "a step needs a running flag", kernel.name)
    else:
        _require(kernel.running in kernel.state, "running is not in the state", kernel.running)


def _is_local_access(node: Node) -> bool:
    return node.op not in ACCESSES or node.args[0].op is not Op.BUFFER


def _is_value(node: Node) -> bool:
    return not isinstance(node, Variable | Memory) and node.type.bits > 0


def _verify_block(block: Block, outer: set[Node]) -> set[Node]:
    visible = set(outer)
    for node in block:
        for arg in node.args:
            _require(arg.op in LEAVES or arg in visible, "operand out of scope", (node, arg))
        _require(node not in visible, "defined twice", node)
        _require(_well_typed(node), "ill typed", (node, *node.args))
        for inner in node.blocks:
            _verify_block(inner, visible | {node})
        if not node.blocks:
            visible.add(node)
    return visible


def _well_typed(node: Node) -> bool:
    args, types = node.args, [arg.type for arg in node.args]
    if node.op in OPERATIONS:
        return all(map(_is_value, args)) and _well_typed_operation(node)
    if node.op in STRUCTURAL:
        is_index = node.op is Op.GATHER and types.pop() in (I32, I64)
        return set(types) == {node.type} and (is_index or node.op is not Op.GATHER)
    if node.op not in (Op.READ, Op.LOAD, Op.STORE, Op.SAMPLE) and any(x.shape for x in args):
        return False
    match node.op:
        case Op.VARIABLE | Op.LOCKSTEP_MIN:
            return _is_value(args[0]) and types == [node.type]
        case Op.GET:
            return isinstance(args[0], Variable) and types == [node.type]
        case Op.SET:
            return isinstance(args[0], Variable) and _is_value(args[1]) and types[0] is types[1]
        case Op.ARRAY:
            return isinstance(node, Memory) and node.size > 0
        case Op.READ | Op.LOAD | Op.STORE:
            return _well_typed_access(node)
        case Op.CLAIM:
            return args[0].op is Op.BUFFER and types == [I32, I32]
        case Op.SAMPLE:
            return isinstance(args[0], Memory) and types[1:] == [F32] * args[0].size
        case Op.IF:
            return _is_value(args[0]) and types == [BOOL]
        case Op.FOR:
            return all(map(_is_value, args)) and node.type in (I32, I64) and types[0] is types[1]
        case Op.WHILE:
            return isinstance(args[0], Variable) and types == [BOOL]
        case Op.CALL:
            return [_shape(arg) for arg in args] == [_shape(p) for p in node.attr.params]
        case Op.RESULT:
            return args[0].op is Op.CALL and args[0].attr.results[node.attr].type is node.type
    return False


def _shape(node: Node) -> tuple[object, ...]:
    return node.type, node.size if isinstance(node, Memory) else None, isinstance(node, Variable)


def _well_typed_operation(node: Node) -> bool:
    operation, types = OPERATIONS[node.op], [arg.type for arg in node.args]
    if len(types) != operation.arity or types[-1] not in operation.accepts:
        return False
    if node.op in CONVERSIONS:
        return node.op is Op.CAST or node.type.bits == types[0].bits
    if node.op is Op.SELECT and types.pop(0) is not BOOL:
        return False
    return len(set(types)) == 1 and node.type is (operation.returns or types[0])


def _well_typed_access(node: Node) -> bool:
    memory, index = node.args[:2]
    if not isinstance(memory, Memory) or memory.writable == (node.op is Op.READ):
        return False
    if index.op is Op.CONST and (index.attr < 0 or 0 < memory.size <= index.attr):
        return False
    if index.op is Op.TABLE and not 0 <= index.attr.bounds[0] <= index.attr.bounds[1] < (
        memory.size or math.inf
    ):
        return False
    item = node.args[2] if node.op is Op.STORE else node
    return _is_value(index) and index.type in (I32, I64) and item.type is memory.type
