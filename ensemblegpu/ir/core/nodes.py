"""The IR's data: scalar types, nodes, functions and kernels.

A block is a list of nodes in the order in which they run. A node is a value, a statement or both:

| `op`             | `args`                 | `attr`           | Means                           |
| ---------------- | ---------------------- | ---------------- | ------------------------------- |
| `const`          |                        | the number       | a leaf                          |
| `table`          |                        | a `Table`        | a leaf: an array of constants   |
| `argument`       |                        | name             | a leaf: one number per launch   |
| `buffer`         |                        | name             | a leaf: device memory           |
| `texture`        |                        | name             | a leaf: a float32 grid          |
| `member`         |                        |                  | a leaf: index within the launch |
| `param`          |                        |                  | a function's number or array    |
| `OPERATIONS`     | operands               |                  | a pure value                    |
| `read`           | buffer, index          |                  | a pure load of read-only memory |
| `sample`         | texture, *position     |                  | a pure multilinear lookup       |
| `gather`         | array, positions       |                  | see `structure`                 |
| `scatter`        | numbers and arrays     | a `Placement`    | see `structure.scatter_add`     |
| `reduce`         | array                  | an `Op`          | see `structure`                 |
| `contract`       | two arrays             |                  | see `structure`                 |
| `fourier`        | array                  |                  | see `structure`                 |
| `variable`       | first value            |                  | declares a mutable scalar       |
| `get`, `set`     | variable(, value)      |                  |                                 |
| `array`          |                        |                  | declares an unset local array   |
| `load`, `store`  | memory, index(, value) |                  | of an array or writable buffer  |
| `if`             | condition              | a `Likelihood`   | blocks: then, else              |
| `for`            | start, stop            | expected trips   | the node is the counter's value |
| `while`          | a boolean variable     | expected trips   | repeats while it is true        |
| `call`, `result` | operands / the call    | function / index |                                 |
| `lockstep_min`   | an integer             |                  | see `builder.lockstep_min`      |

Leaves belong to no block and are visible everywhere, inside functions too. Any other value is
visible in the rest of its block. Every index must be in range wherever it is computed, because pure
nodes may be moved out of the branch that guards them.

A value with a `shape` is an immutable array. Pure operations, reads, loads and stores act on each
item, and broadcast their operands as NumPy does. Control flow, variables and calls take numbers
only. `ir.arrays.lower` turns arrays into loops, so no backend sees one.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .ops import CONSTANTS, DECLARATIONS, LEAVES, STRUCTURAL, Op

if TYPE_CHECKING:
    from .builder import Builder

active_builder: ContextVar[Builder] = ContextVar("active_builder")


class Type(enum.Enum):
    """A scalar type. Integers wrap around; floats are IEEE 754.

    Attributes:
        eps, tiny: Of a float, the gap above 1 and the least normal number.
        fraction, bias: Of a float, the bits after the binary point, and the exponent field of 2⁰.
    """

    BOOL = "bool"
    I8 = "int8"
    I32 = "int32"
    U32 = "uint32"
    I64 = "int64"
    F32 = "float32"
    F64 = "float64"
    VOID = "void"

    __hash__ = object.__hash__  # Enum's own hash is Python code, and types key every hot table.

    def __init__(self, name: str) -> None:
        self.dtype: np.dtype[Any] = np.dtype(name)
        self.is_float = self.dtype.kind == "f"
        self.is_integer = self.dtype.kind in "iu"
        self.bits = 8 * self.dtype.itemsize
        if self.is_float:
            self.fraction, self.bias = (23, 127) if self.bits == 32 else (52, 1023)
            self.eps, self.tiny = 2.0**-self.fraction, 2.0 ** (1 - self.bias)

    @property
    def integer(self) -> Type:
        """The signed type of the same width."""
        return Type(f"int{self.bits}")

    @staticmethod
    def of(dtype: Any) -> Type:
        return Type(np.dtype(dtype).name)


BOOL, I8, I32, U32, I64, F32, F64, VOID = Type


class Likelihood(enum.Enum):
    """What is known in advance of how often a branch is taken. It changes no result."""

    RARE = enum.auto()
    SOME_LANE = enum.auto()  # Of the members in lockstep, one always takes it.
    FIRST_LANE = enum.auto()  # The first of them always does.


class Continuity(enum.IntEnum):
    """What the decisions in a stretch of code do to its results."""

    UNKNOWN = 0
    KINKED = 1  # No jump; the corners are few enough to be worth finding.
    SEAMLESS = 2  # No jump, and nothing worth finding.


class Origin(NamedTuple):
    """The line of the user's code that a node came from. It serves messages, never the code."""

    file: str
    line: int
    function: str


class Node:
    """A value or statement. Operators emit into the active builder; `==` is identity."""

    __slots__ = "__weakref__ args attr blocks continuity op origin shape type".split()  # noqa: SIM905
    __array_ufunc__ = None  # So that `np.float64(2) * node` comes to `__rmul__`.

    def __init__(self, op: Op, type: Type, args: tuple[Node, ...] = (), attr: Any = None) -> None:
        self.op = op
        self.type = type
        self.args = args
        self.attr = attr
        self.shape: tuple[int, ...] = ()
        self.blocks: tuple[Block, ...] = ()
        self.origin: Origin | None = None
        self.continuity: Continuity | None = None

    def __repr__(self) -> str:
        attr = "" if self.attr is None else f" {self.attr!r}"
        return f"<{self.op} {self.type.value}{list(self.shape) or ''}{attr}>"

    @property
    def count(self) -> int:
        """How many items the value has."""
        return math.prod(self.shape)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.op not in LEAVES:
            return super().__reduce_ex__(protocol)
        from .leaves import recipe

        return recipe(self)

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth value while building: use `when` or `select`")

    def __add__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.ADD, self, other)

    def __radd__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.ADD, other, self)

    def __sub__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.SUB, self, other)

    def __rsub__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.SUB, other, self)

    def __mul__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.MUL, self, other)

    def __rmul__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.MUL, other, self)

    def __truediv__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.DIV, self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.DIV, other, self)

    def __and__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.AND, self, other)

    def __or__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.OR, self, other)

    def __xor__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.XOR, self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __lshift__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.SHL, self, other)

    def __rshift__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.SHR, self, other)

    def __lt__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.LT, self, other)

    def __le__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.LE, self, other)

    def __gt__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.LT, other, self)

    def __ge__(self, other: Operand) -> Node:
        return active_builder.get().emit(Op.LE, other, self)

    def __neg__(self) -> Node:
        return active_builder.get().emit(Op.NEG, self)

    def __abs__(self) -> Node:
        return active_builder.get().emit(Op.ABS, self)

    def __invert__(self) -> Node:
        return active_builder.get().emit(Op.NOT, self)


# A Python number takes the type of the node beside it.
Operand: TypeAlias = "Node | float | int | bool"
Block: TypeAlias = "list[Node]"


class Variable(Node):
    """A mutable scalar."""

    __slots__ = ()

    def get(self) -> Node:
        return active_builder.get().get(self)

    def set(self, value: Operand) -> None:
        active_builder.get().set(self, value)


class Memory(Node):
    """A local array (which has a `size`) or a device buffer (which has none), of `type` items.

    Attributes:
        data: What a buffer holds, if the kernel itself provides that.
        is_volatile: Two reads of it are never taken for one. A later pass says what they give.
    """

    __slots__ = ("data", "is_volatile", "size", "writable")
    __iter__ = None

    def __init__(
        self, op: Op, type: Type, attr: Any = None, *, size: int = 0, writable: bool = True
    ) -> None:
        super().__init__(op, type, (), attr)
        self.size = size
        self.writable = writable
        self.is_volatile = False
        self.data: np.ndarray | None = None

    def __getitem__(self, index: Node | int) -> Node:
        return active_builder.get().load(self, index)

    def __setitem__(self, index: Node | int, value: Operand) -> None:
        active_builder.get().store(self, index, value)


class ArrayOf(NamedTuple):
    """The type of a parameter that is a local array, passed by reference."""

    type: Type
    size: int


class Shaped(NamedTuple):
    """The type of a parameter that is an array value. Its function can only be inlined."""

    type: Type
    shape: tuple[int, ...]


Signature: TypeAlias = "Type | ArrayOf | Shaped"


def parameter(kind: Signature) -> Node:
    if isinstance(kind, ArrayOf):
        return Memory(Op.PARAM, kind.type, size=kind.size)
    if isinstance(kind, Type):
        return Node(Op.PARAM, kind)
    node = Node(Op.PARAM, kind.type)
    node.shape = kind.shape
    return node


def signature_of(node: Node) -> Signature:
    if isinstance(node, Memory):
        return ArrayOf(node.type, node.size)
    return Shaped(node.type, node.shape) if node.shape else node.type


@dataclass(frozen=True, eq=False)
class Function:
    """A routine that sees only its parameters and the leaves."""

    name: str
    params: tuple[Node, ...]
    body: Block
    results: tuple[Node, ...]

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    @property
    def signature(self) -> list[Signature]:
        return list(map(signature_of, self.params))

    @cached_property
    def has_arrays(self) -> bool:
        """Whether any value in it or its callees is an array."""
        return any(x.shape for x in (*self.params, *self.results)) or has_arrays(self.body)

    @cached_property
    def leaves(self) -> list[Node]:
        """The leaves other than constants that it or its callees use, in order of first use."""
        return _leaves(self.blocks, self.results)


class Placeholder(Function):
    """One whose calls a later pass replaces. Its body only lets the caller be tried until then."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """One member's program: `setup; start; while running: step; finish`.

    The split lets a backend interleave members and suspend them between passes of `step`.

    - `setup` depends on leaves alone and writes no buffer, so it may be run again at any time.
      Its values, variables and arrays can be read everywhere, and are not written after it.
    - The variables and arrays declared at the top of `start` are the member's `state`. Nothing
      else of `start` or `step` is visible outside it.
    - A kernel with no loop has an empty `step` and no `running`.
    - In each buffer that `rows` names, a member has a row of its own, member after member. A
      backend may lay those out otherwise.
    """

    name: str
    setup: Block
    start: Block
    step: Block
    finish: Block
    running: Variable | None
    rows: frozenset[str] = frozenset()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.setup, self.start, self.step, self.finish)

    @property
    def state(self) -> list[Node]:
        return [node for node in self.start if node.op in DECLARATIONS]

    @cached_property
    def leaves(self) -> list[Node]:
        """The leaves other than constants that it or its callees use, in order of first use."""
        return _leaves(self.blocks, ())

    @property
    def data(self) -> dict[str, np.ndarray]:
        """The buffers that it provides itself, which must be given at launch like any other."""
        buffers = (leaf for leaf in self.leaves if isinstance(leaf, Memory))
        return {each.attr: each.data for each in buffers if each.data is not None}


def walk(*blocks: Iterable[Node]) -> Iterator[Node]:
    """Every node of the blocks and of those nested in them, in program order."""
    pending = [iter(block) for block in reversed(blocks)]
    while pending:
        for node in pending[-1]:
            yield node
            if node.blocks:
                pending.extend(iter(block) for block in reversed(node.blocks))
                break
        else:
            pending.pop()


def has_arrays(*blocks: Block) -> bool:
    return any(
        node.shape or node.op in STRUCTURAL or (node.op is Op.CALL and node.attr.has_arrays)
        for node in walk(*blocks)
    )


def callees(*blocks: Block) -> list[Function]:
    """The functions that the blocks reach, each after those that it calls."""
    found: dict[Function, None] = {}
    for node in walk(*blocks):
        if node.op is Op.CALL and node.attr not in found:
            found.update(dict.fromkeys([*callees(node.attr.body), node.attr]))
    return list(found)


def reachable(
    start: Iterable[Node], neighbours: Callable[[Node], Iterable[Node] | None]
) -> set[Node]:
    """The nodes of `start`, their neighbours, and so on."""
    found = set(start)
    pending = list(found)
    while pending:
        for node in neighbours(pending.pop()) or ():
            if node not in found:
                found.add(node)
                pending.append(node)
    return found


def _leaves(blocks: tuple[Block, ...], results: tuple[Node, ...]) -> list[Node]:
    used: list[Node] = []
    for node in walk(*blocks):
        used.extend(node.args)
        if node.op is Op.CALL:
            used.extend(node.attr.leaves)
    named = LEAVES - CONSTANTS
    return [node for node in dict.fromkeys([*used, *results]) if node.op in named]
