"""Turns control flow that differs between lanes into masks, in place.

Afterwards every branch and loop is uniform, and all lanes run every instruction. Lanes that are
masked off compute rubbish, which must reach no memory that they will read again, and no address.

- `call` gets the mask as its last operand, and so does a `store` that scatters.
- A `load` whose `attr` is `"blended"` fetches what inactive lanes are about to store back.
- `load_lanes` (buffer, index, mask) and `store_lanes` (buffer, index, value, mask) are accesses
  of consecutive items, from the one of lane 0.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ... import ir
from ...ir import BOOL, TRUE, VOID, Likelihood, Node, Op

# Up to this cost, running a branch with no lane active is about as cheap as testing for that.
_MOST_UNTESTED = 8


def apply_masks(main: ir.Function, varying: set[Node]) -> dict[ir.Function, Node]:
    """Mask `main` and its callees, extending `varying`. Returns each callee's mask parameter."""
    masker = _Masker(varying)
    masker.replace(main.body, TRUE)
    masks = {}
    for function in reversed(ir.callees(main.body)):  # Callers first: see `_Masker.shared`.
        mask = masks[function] = Node(Op.PARAM, BOOL)
        varying.add(mask)
        masker.owner.update((p, mask) for p in function.params if p not in masker.shared)
        masker.replace(function.body, mask)
    return masks


class _Masker:
    """
    Attributes:
        owner: The mask under which each variable and array was declared, or abandoned. Lanes
            outside it never read the memory, so writes under that same mask need no blend.
        shared: Array parameters for which some caller passes an array that inactive lanes own too.
    """

    def __init__(self, varying: set[Node]) -> None:
        self.varying = varying
        self.owner: dict[Node, Node] = {}
        self.shared: set[Node] = set()
        self._out: ir.Block = []
        # For integers that rise by one from lane to lane, the value in lane 0.
        self._in_first_lane: dict[Node, Node] = {}
        self._includes_first_lane = TRUE

    def replace(self, block: ir.Block, mask: Node) -> None:
        block[:] = self._collect(lambda: self._block(block, mask))

    def _collect(self, emit: Callable[[], None]) -> ir.Block:
        outer, self._out = self._out, []
        emit()
        inner, self._out = self._out, outer
        return inner

    def _emit(self, op: Op, type: ir.Type, *args: Node) -> Node:
        node = Node(op, type, args)
        if op is not Op.ANY and not self.varying.isdisjoint(args):
            self.varying.add(node)
        self._out.append(node)
        return node

    def _get(self, variable: Node) -> Node:
        return self._emit(Op.GET, variable.type, variable)

    def _both(self, mask: Node, condition: Node) -> Node:
        return condition if mask is TRUE else self._emit(Op.AND, BOOL, mask, condition)

    def _blend(self, mask: Node, active: Node, inactive: Node) -> Node:
        if mask is TRUE:
            return active
        return self._emit(Op.SELECT, active.type, mask, active, inactive)

    def _block(self, block: ir.Block, mask: Node) -> None:
        last_used = _by_last_use(block)
        for node in block:
            if node.op is Op.ABANDON:
                self.owner.update(dict.fromkeys(node.args, mask))
            elif not node.blocks:
                self._adapt(node, mask)
                self._out.append(node)
            elif self.varying.isdisjoint(node.args):
                for inner in node.blocks:
                    self.replace(inner, mask)
                self._out.append(node)
            elif node.op is Op.IF:
                self._branch(node, mask)
            elif node.op is Op.FOR:
                self._counted_loop(node, mask)
            else:
                # A lane that has left the loop never reads these again.
                node.blocks[0].insert(0, Node(Op.ABANDON, VOID, tuple(last_used[node])))
                self._conditional_loop(node, mask)

    def _adapt(self, node: Node, mask: Node) -> None:
        args = node.args
        match node.op:
            case Op.VARIABLE | Op.ARRAY:
                self.owner[node] = mask
            case Op.SET if self.owner[args[0]] is not mask:
                node.args = (args[0], self._blend(mask, args[1], self._get(args[0])))
            case Op.READ | Op.LOAD if args[1] in self.varying:
                self._gather(node, mask)
            case Op.STORE:
                self._store(node, mask)
            case Op.CALL:
                for operand, param in zip(args, node.attr.params, strict=True):
                    if isinstance(param, ir.Memory) and self.owner.get(operand) is not mask:
                        self.shared.add(param)
                node.args = (*args, mask)
            case Op.LOCKSTEP_MIN if mask is self._includes_first_lane and (
                args[0] in self._in_first_lane
            ):
                node.args = (self._in_first_lane[args[0]],)
            case Op.LOCKSTEP_MIN if args[0] in self.varying:
                largest = ir.const(np.iinfo(node.type.dtype).max, node.type)
                node.args = (self._blend(mask, args[0], largest),)
            case Op.LANE:
                self._in_first_lane[node] = ir.const(0, node.type)
            case Op.ADD | Op.SUB if node.type is ir.I64:
                self._track_consecutive(node)

    def _track_consecutive(self, node: Node) -> None:
        rising, offset = node.args
        if node.op is Op.ADD and offset in self._in_first_lane:
            rising, offset = offset, rising
        if rising in self._in_first_lane and offset not in self.varying:
            first = self._in_first_lane[rising]
            self._in_first_lane[node] = self._emit(node.op, node.type, first, offset)

    def _gather(self, node: Node, mask: Node) -> None:
        memory, index = node.args
        if memory.op is Op.BUFFER and index in self._in_first_lane:
            node.op, node.args = Op.LOAD_LANES, (memory, self._in_first_lane[index], mask)
        else:
            # Some lane is active, so there is an item 0. A gather with no mask needs no branches
            # on a processor that has to take it apart.
            node.args = (memory, self._blend(mask, index, ir.const(0, index.type)))

    def _store(self, node: Node, mask: Node) -> None:
        memory, index, value = node.args
        if memory.op is Op.BUFFER and index in self._in_first_lane:
            node.op, node.args = Op.STORE_LANES, (memory, self._in_first_lane[index], value, mask)
        elif memory.op is Op.BUFFER or index in self.varying:
            node.args = (*node.args, mask)
        elif self.owner.get(memory) is not mask:
            old = self._emit(Op.LOAD, memory.type, memory, index)
            old.attr = "blended"
            node.args = (memory, index, self._blend(mask, value, old))

    def _branch(self, node: Node, mask: Node) -> None:
        taken, other = node.blocks
        if taken:
            self._arm(taken, self._both(mask, node.args[0]), node.attr)
        if other:
            self._arm(other, self._both(mask, self._emit(Op.NOT, BOOL, node.args[0])), None)

    def _arm(self, block: ir.Block, mask: Node, likelihood: Likelihood | None) -> None:
        if likelihood is Likelihood.FIRST_LANE:
            self._includes_first_lane = mask
        if _needs_no_test(block) if likelihood is None else likelihood is not Likelihood.RARE:
            self._block(block, mask)
        else:
            self.replace(block, mask)
            branch = self._emit(Op.IF, VOID, self._emit(Op.ANY, BOOL, mask))
            branch.blocks, branch.attr = (block, []), likelihood

    def _conditional_loop(self, node: Node, mask: Node) -> None:
        def body(active: Node) -> Node:
            self._block(node.blocks[0], active)
            return self._get(node.args[0])

        self._loop(self._both(mask, self._get(node.args[0])), body)

    def _counted_loop(self, node: Node, mask: Node) -> None:
        (start, stop), (block,) = node.args, node.blocks
        counter = self._emit(Op.VARIABLE, node.type, start)
        node.op, node.args, node.blocks, node.attr = Op.GET, (counter,), (), None

        def body(active: Node) -> Node:
            self._block([node, *block], active)
            following = self._emit(Op.ADD, node.type, node, ir.const(1, node.type))
            self._emit(Op.SET, VOID, counter, following)
            return self._emit(Op.LT, BOOL, following, stop)

        self._loop(self._both(mask, self._emit(Op.LT, BOOL, start, stop)), body)

    def _loop(self, entering: Node, body: Callable[[Node], Node]) -> None:
        """Repeat `body(mask)`, which says which lanes go on, until none does."""
        inside = self._emit(Op.VARIABLE, BOOL, entering)
        repeats = self._emit(Op.VARIABLE, BOOL, self._emit(Op.ANY, BOOL, entering))

        def one_pass() -> None:
            active = self._get(inside)
            staying = self._both(active, body(active))
            self._emit(Op.SET, VOID, inside, staying)
            self._emit(Op.SET, VOID, repeats, self._emit(Op.ANY, BOOL, staying))

        self._emit(Op.WHILE, VOID, repeats).blocks = (self._collect(one_pass),)


def _by_last_use(block: ir.Block) -> defaultdict[Node, list[Node]]:
    """For each statement, the variables of the block that no later one uses."""
    found: defaultdict[Node, list[Node]] = defaultdict(list)
    if any(node.op is Op.WHILE for node in block):
        last = {arg: outer for outer in block for node in ir.walk([outer]) for arg in node.args}
        for node in block:
            if isinstance(node, ir.Variable) and node in last:
                found[last[node]].append(node)
    return found


def _needs_no_test(block: ir.Block) -> bool:
    """Whether the block is cheap, and harmless when no lane is active."""
    cost = 0
    for node in ir.walk(block):
        if node.op in ir.OPERATIONS:
            cost += ir.OPERATIONS[node.op].cost
        elif node.op is Op.SET:
            cost += 1
        elif node.op in ir.ACCESSES and node.args[0].op is not Op.BUFFER:
            cost += 1 if ir.is_const(node.args[1]) else _MOST_UNTESTED + 1
        elif node.op not in (Op.GET, Op.VARIABLE, Op.IF):
            return False
        if cost > _MOST_UNTESTED:
            return False
    return True
