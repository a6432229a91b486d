"""Building IR by running Python: the builder, and the functions that emit into the active one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from . import structure
from .cleanup import remove_dead_code
from .leaves import const, table, table_of
from .nodes import (
    BOOL,
    F32,
    I32,
    I64,
    VOID,
    Block,
    Continuity,
    Function,
    Kernel,
    Likelihood,
    Memory,
    Node,
    Operand,
    Origin,
    Signature,
    Type,
    Variable,
    active_builder,
    parameter,
)
from .operations import OPERATIONS
from .ops import Op
from .simplify import simplify
from .tables import Shape, Table


class NotANumber(TypeError):
    """An array is given to control flow, a variable or a call. See `ir.arrays.vectorise`."""


class Builder:
    """Appends nodes to a block, folding constants and sharing equal expressions on the way.

    Attributes:
        origin, continuity: Stamped on each new node.
        size: How many nodes it has made.
        rounded: The constants that their type holds too coarsely, as they were given.
    """

    def __init__(self) -> None:
        self.block: Block = []
        self.origin: Origin | None = None
        self.continuity: Continuity | None = None
        self.size = 0
        self.rounded: list[float] = []
        self._shared: dict[tuple[Any, ...], Node] = {}
        # What each variable is known to hold here, and which ones the open block has set.
        self._held: dict[Variable, Node] = {}
        self._assigned: set[Variable] = set()

    @contextmanager
    def active(self) -> Iterator[Builder]:
        token = active_builder.set(self)
        try:
            yield self
        finally:
            active_builder.reset(token)

    @contextmanager
    def nested(self, block: Block, *, repeats: bool = False) -> Iterator[None]:
        """Emit into `block`, whose values are forgotten afterwards."""
        outer, held, assigned, visible = self.block, self._held, self._assigned, len(self._shared)
        self.block, self._held, self._assigned = block, {} if repeats else dict(held), set()
        try:
            yield
        finally:
            while len(self._shared) > visible:
                self._shared.popitem()
            for variable in self._assigned:
                held.pop(variable, None)
            assigned |= self._assigned
            self.block, self._held, self._assigned = outer, held, assigned

    def append(self, node: Node) -> Node:
        node.origin, node.continuity = self.origin, self.continuity
        self.block.append(node)
        self.size += 1
        return node

    def pure(self, op: Op, type: Type, args: tuple[Node, ...]) -> Node:
        """A pure node whose operands are known to be well typed."""
        key = (op, type, *args)
        node = self._shared.get(key)
        if node is not None:
            return node
        operation = OPERATIONS.get(op)
        if operation is not None:
            if operation.commutative:
                node = self._shared.get((op, type, args[1], args[0]))
            if node is None:
                node = simplify(op, type, args)
            if node is not None:
                return node
        node = self.append(_of_items(op, type, args))
        if not (isinstance(args[0], Memory) and args[0].is_volatile):
            self._shared[key] = node
        return node

    def structural(
        self, op: Op, type: Type, args: tuple[Node, ...], shape: Shape, attr: Any = None
    ) -> Node:
        """A node that `structure` has found to be needed."""
        key = (op, shape, attr, *args)
        if key not in self._shared:
            self._shared[key] = self.append(Node(op, type, args, attr))
            self._shared[key].shape = shape
        return self._shared[key]

    def emit(self, op: Op, *operands: Operand) -> Node:
        operation = OPERATIONS[op]
        if len(operands) != operation.arity:
            raise TypeError(f"{op} takes {operation.arity} operands, not {len(operands)}")
        condition: tuple[Node, ...] = ()
        if op is Op.SELECT:
            condition, operands = (as_node(operands[0], BOOL),), operands[1:]
        for operand in operands:
            if isinstance(operand, Node):
                type = operand.type
                break
        else:
            raise TypeError(f"{op} needs an operand that has a type: wrap one in `const`")
        if type not in operation.accepts:
            raise TypeError(f"{op} does not take {type.value}")
        args = tuple([as_node(operand, type) for operand in operands])
        return self.pure(op, operation.returns or type, condition + args)

    def declare(self, value: Node) -> Variable:
        variable = Variable(Op.VARIABLE, value.type, _numbers(value))
        self.append(variable)
        self._held[variable] = value
        return variable

    def get(self, variable: Variable) -> Node:
        value = self._held.get(variable)
        if value is None:
            value = self._held[variable] = self.append(Node(Op.GET, variable.type, (variable,)))
        return value

    def set(self, variable: Variable, value: Operand) -> None:
        value = as_node(value, variable.type)
        if self._held.get(variable) is not value:
            self.append(Node(Op.SET, VOID, _numbers(variable, value)))
            self._held[variable] = value
            self._assigned.add(variable)

    def load(self, memory: Memory, index: Node | int) -> Node:
        args = (memory, _index(index))
        if memory.writable:
            return self.append(_of_items(Op.LOAD, memory.type, args))
        return self.pure(Op.READ, memory.type, args)

    def store(self, memory: Memory, index: Node | int, value: Operand) -> None:
        """An array of indices must not hold one twice."""
        index, value = _index(index), as_node(value, memory.type)
        is_pieced = value.op is Op.SCATTER and value.attr.is_partition
        if is_pieced and index.op is Op.TABLE and index.shape == value.shape:
            for part, at in zip(value.args, value.attr.tables, strict=True):
                self.store(memory, table(index.attr.take(at), index.type), part)
        else:
            self.append(_of_items(Op.STORE, VOID, (memory, index, value)))


def _of_items(op: Op, type: Type, args: tuple[Node, ...]) -> Node:
    node = Node(op, type, args)
    for arg in args:
        if arg.shape and arg.shape != node.shape:
            node.shape = np.broadcast_shapes(arg.shape, node.shape) if node.shape else arg.shape
    return node


def _numbers(*values: Node) -> tuple[Node, ...]:
    for value in values:
        if value.shape:
            raise NotANumber(f"a number is needed, not an array of shape {value.shape}")
    return values


def as_node(value: Operand, type: Type) -> Node:
    if not isinstance(value, Node):
        return const(value, type)
    if value.type is not type:
        raise TypeError(f"expected {type.value}, got {value.type.value}: use `cast`")
    return value


def _index(index: Node | int) -> Node:
    return index if isinstance(index, Node) else const(index, I32 if index < 2**31 else I64)


def op(name: Op, *operands: Operand) -> Node:
    """Any operation of `OPERATIONS` by name, as in `op("exp", x)`."""
    return active_builder.get().emit(name, *operands)


def select(condition: Operand, if_true: Operand, if_false: Operand) -> Node:
    return op(Op.SELECT, condition, if_true, if_false)


def equal(a: Operand, b: Operand) -> Node:
    return op(Op.EQ, a, b)


def unequal(a: Operand, b: Operand) -> Node:
    return op(Op.NE, a, b)


def minimum(a: Operand, b: Operand) -> Node:
    """The lesser. A NaN `a` gives `b`; a NaN `b` gives either."""
    return op(Op.MIN, a, b)


def maximum(a: Operand, b: Operand) -> Node:
    """The greater. A NaN `a` gives `b`; a NaN `b` gives either."""
    return op(Op.MAX, a, b)


def clamp(x: Node, low: Operand, high: Operand) -> Node:
    """`x` within the bounds; NaN gives `low`."""
    return minimum(maximum(x, low), high)


def is_finite(x: Node) -> Node:
    return abs(x) < float("inf")


def cast(x: Node, type: Type) -> Node:
    return active_builder.get().pure(Op.CAST, type, (x,))


def bitcast(x: Node, type: Type) -> Node:
    return active_builder.get().pure(Op.BITCAST, type, (x,))


def bits_of(x: Node) -> Node:
    """A float's bits, as a signed integer."""
    return bitcast(x, x.type.integer)


def without_derivative(x: Node) -> Node:
    return bitcast(bits_of(x), x.type)


def sample(texture: Node, *position: Node) -> Node:
    """Multilinear lookup, clamped at the edges. Position i on an axis is its item i."""
    return active_builder.get().pure(Op.SAMPLE, F32, (texture, *position))


def variable(value: Operand, type: Type | None = None) -> Variable:
    if type is not None:
        value = as_node(value, type)
    if not isinstance(value, Node):
        raise TypeError("a variable that starts from a Python number needs a type")
    return active_builder.get().declare(value)


def array(type: Type, size: int) -> Memory:
    """A local array. Its items are unset until they are stored."""
    if size >= 2**31:
        raise MemoryError(
            f"each member would need an array of {size:,} numbers, and the limit is 2**31. Use"
            " fewer states or sensitivities, or an explicit method, which keeps no matrix"
        )
    memory = Memory(Op.ARRAY, type, size=size)
    active_builder.get().append(memory)
    return memory


class ArrayVariable:
    """A mutable array, in local memory."""

    def __init__(self, first: Node, shape: Shape) -> None:
        self._index = structure.positions(shape)
        self.memory = array(first.type, self._index.count)
        self.set(first)

    def get(self) -> Node:
        return self.memory[self._index]

    def set(self, value: Operand) -> None:
        self.memory[self._index] = value


def holder(first: Node, shape: Shape | None = None) -> Variable | ArrayVariable:
    """A variable for values of this shape, or else that of the first."""
    shape = first.shape if shape is None else shape
    return ArrayVariable(first, shape) if shape else variable(first)


def add_at(memory: Memory, index: Node, value: Node) -> None:
    """Add each item to the memory at its index, which may come more than once."""
    known = table_of(index)
    if not index.shape or (known is not None and known.is_injective):
        old = memory[index]
        memory[index] = old - value.args[0] if value.op is Op.NEG else old + value
    elif known is not None:
        targets, places = np.unique(known.compact, return_inverse=True)
        places = np.broadcast_to(places.reshape(known.compact_shape), known.shape)
        sums = structure.scatter_add([(value, Table.of(places))], targets.shape)
        add_at(memory, table(targets, index.type), sums)
    else:
        value = structure.broadcast_to(value, index.shape)
        with loop(0, index.count) as i:
            add_at(memory, structure.gather(index, i), structure.gather(value, i))


def lockstep_min(x: Node) -> Node:
    """The least `x` among the members that run in lockstep with this one, which may be itself only.

    It gives SIMD lanes a common trip count, so that a loop needs no masks. A member's results must
    not depend on it.
    """
    return active_builder.get().append(Node(Op.LOCKSTEP_MIN, x.type, (x,)))


def _statement(name: Op, type: Type, args: tuple[Node, ...], blocks: int, attr: Any) -> Node:
    node = Node(name, type, _numbers(*args), attr)
    node.blocks = tuple([] for _ in range(blocks))
    return active_builder.get().append(node)


def when(condition: Operand, likelihood: Likelihood | None = None) -> AbstractContextManager[None]:
    """`with when(condition):` runs its block if the condition holds."""
    node = _statement(Op.IF, VOID, (as_node(condition, BOOL),), 2, likelihood)
    return active_builder.get().nested(node.blocks[0])


def otherwise() -> AbstractContextManager[None]:
    """The else branch of the `when` that has just ended."""
    builder = active_builder.get()
    if builder.block[-1].op is not Op.IF:
        raise TypeError("`otherwise` must come straight after a `when`")
    return builder.nested(builder.block[-1].blocks[1])


@contextmanager
def loop(start: Node | int, stop: Node | int, *, trips: int = 8) -> Iterator[Node]:
    """`with loop(start, stop) as i:` counts up by one. `trips` guesses a count that varies."""
    type = next((bound.type for bound in (start, stop) if isinstance(bound, Node)), I32)
    first, last = as_node(start, type), as_node(stop, type)
    if first.op == last.op is Op.CONST:
        trips = max(last.attr - first.attr, 0)
    node = _statement(Op.FOR, type, (first, last), 1, trips)
    with active_builder.get().nested(node.blocks[0], repeats=True):
        yield node


def repeat_while(flag: Variable, *, trips: int = 8) -> AbstractContextManager[None]:
    """`with repeat_while(flag):` tests the flag before each pass; the block must clear it."""
    node = _statement(Op.WHILE, VOID, (flag,), 1, trips)
    return active_builder.get().nested(node.blocks[0], repeats=True)


def call(function: Function, *operands: Operand) -> list[Node]:
    """A real call, which keeps the code small. Array operands must not alias. See `inline`."""
    args = tuple(as_node(x, p.type) for x, p in zip(operands, function.params, strict=True))
    builder = active_builder.get()
    node = builder.append(Node(Op.CALL, VOID, _numbers(*args), function))
    return [
        result
        if result.op is Op.CONST
        else builder.append(Node(Op.RESULT, result.type, (node,), i))
        for i, result in enumerate(function.results)
    ]


def function(
    name: str, signature: Sequence[Signature], body: Callable[..., Iterable[Node]]
) -> Function:
    """Build a function by calling `body(*params)`, which returns the results."""
    params = tuple(map(parameter, signature))
    with Builder().active() as builder:
        results = tuple(body(*params))
    remove_dead_code([builder.block], [*params, *results])
    return Function(name, params, builder.block, results)


class KernelBuilder(Builder):
    """Builds a `Kernel`. While it is active, code outside the three sections goes to `setup`.

    ```
    with KernelBuilder().active() as b:
        limit = argument("limit", I32)
        with b.start():
            count, running = variable(0, I32), variable(limit > 0)
        with b.step(running):
            count.set(count.get() + 1)
            running.set(count.get() < limit)
        with b.finish():
            buffer("counts", I32, writable=True)[MEMBER] = count.get()
    kernel = b.kernel("count")
    ```
    """

    def __init__(self) -> None:
        super().__init__()
        self._sections: tuple[Block, Block, Block, Block] = (self.block, [], [], [])
        self._running: Variable | None = None

    @contextmanager
    def active(self) -> Iterator[KernelBuilder]:
        with super().active():
            yield self

    def start(self) -> AbstractContextManager[None]:
        return self.nested(self._sections[1])

    def step(self, running: Variable) -> AbstractContextManager[None]:
        self._running = running
        return self.nested(self._sections[2], repeats=True)

    def finish(self) -> AbstractContextManager[None]:
        return self.nested(self._sections[3])

    def kernel(self, name: str) -> Kernel:
        remove_dead_code(self._sections, [] if self._running is None else [self._running])
        return Kernel(name, *self._sections, self._running)
