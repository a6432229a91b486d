"""One LLVM function while it is being written: its types, values and basic blocks."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ... import ir
from ...ir import BOOL, Node, Op
from .support import FIRST_ARGUMENT
from .target import Lanes

SCALAR_TYPES = {
    BOOL: "i1",
    ir.I8: "i8",
    ir.I32: "i32",
    ir.U32: "i32",
    ir.I64: "i64",
    ir.F32: "float",
    ir.F64: "double",
}
_BITS = {"float": 32, "double": 64}
RARELY, MOSTLY = ", !prof !0", ", !prof !1"
BRANCH_WEIGHTS = """\
!0 = !{!"branch_weights", i32 1, i32 10000}
!1 = !{!"branch_weights", i32 10000, i32 1}
"""


class Value(NamedTuple):
    """An LLVM operand. It prints with its type."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_vector(self) -> bool:
        return self.type[0] == "<"


def literal(type: str, text: object) -> Value:
    """A constant, the same in every lane if the type is a vector."""
    return Value(type, f"splat ({element_of(type)} {text})" if type[0] == "<" else str(text))


def element_of(type: str) -> str:
    return type.rpartition(" ")[2].rstrip(">")


def mangled(type: str) -> str:
    """The type as the names of intrinsics spell it."""
    element = element_of(type)
    element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(element, element)
    return f"v{type[1:].partition(' ')[0]}{element}" if type[0] == "<" else element


class Writer:
    """Appends instructions to a function, and knows the operand that each node has become.

    A boolean that varies is a vector of `i1` only where there are mask registers. Elsewhere it is
    as wide as the kernel's floats, with every bit alike: LLVM would pack and unpack a vector of
    `i1` at each edge between basic blocks.

    Attributes:
        entry: Instructions that go first, and so are visible everywhere.
        globals: The module's declarations and helpers, by name.
    """

    def __init__(
        self, lanes: Lanes, varying: set[Node], slots: dict[Node, int], globals: dict[str, str]
    ) -> None:
        self.lanes = lanes
        self.varying = varying
        self.globals = globals
        self.counters: dict[Node, Value] = {}  # Those of loops, in 64 bits.
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.flags_type = self.vector_of("i1")
        self.wide_mask_type = self.vector_of(f"i{lanes.bits}")
        self.mask_type = self.flags_type if lanes.target.has_avx512 else self.wide_mask_type
        self._slots = slots
        self._names = 0
        self._values: dict[Node, Value] = {}
        self._splats: dict[Node, Value] = {}
        self._defined_at: dict[Node, int] = {}

    def vector_of(self, element: str) -> str:
        return f"<{self.lanes.count} x {element}>"

    def shaped_like(self, value: Value, element: str) -> str:
        return self.vector_of(element) if value.is_vector else element

    def type_of(self, type: ir.Type, varies: bool) -> str:
        if not varies:
            return SCALAR_TYPES[type]
        return self.mask_type if type is BOOL else self.vector_of(SCALAR_TYPES[type])

    def node_type(self, node: Node) -> str:
        return self.type_of(node.type, node in self.varying)

    def fresh(self) -> str:
        self._names += 1
        return f"%v{self._names}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def compute(self, type: str, instruction: str) -> Value:
        name = self.fresh()
        self.lines.append(f"  {name} = {instruction}")
        return Value(type, name)

    def binary(self, instruction: str, a: Value, b: Value | int) -> Value:
        b = b if isinstance(b, Value) else literal(a.type, b)
        return self.compute(a.type, f"{instruction} {a}, {b.name}")

    def compare(self, instruction: str, a: Value, b: Value | int | str) -> Value:
        b = b if isinstance(b, Value) else literal(a.type, b)
        return self.compute(self.shaped_like(a, "i1"), f"{instruction} {a}, {b.name}")

    def select(self, flags: Value, a: Value, b: Value) -> Value:
        return self.compute(a.type, f"select {flags}, {a}, {b}")

    def convert(self, instruction: str, value: Value, type: str) -> Value:
        if value.type == type:
            return value
        return self.compute(type, f"{instruction} {value} to {type}")

    def call(self, result: str, name: str, *operands: Value) -> Value:
        """Call an intrinsic or a function of the C library, declaring it."""
        if name not in self.globals:
            types = ", ".join(operand.type for operand in operands)
            self.globals[name] = f"declare {result} @{name}({types})"
        instruction = f"call {result} @{name}({', '.join(map(str, operands))})"
        if result == "void":
            self.do(instruction)
            return Value(result, "")
        return self.compute(result, instruction)

    def intrinsic(self, name: str, *operands: Value) -> Value:
        type = operands[0].type
        return self.call(type, f"llvm.{name}.{mangled(type)}", *operands)

    def allocate(self, type: str) -> Value:
        name = self.fresh()
        self.entry.append(f"  {name} = alloca {type}")
        return Value("ptr", name)

    def load(self, type: str, pointer: Value) -> Value:
        return self.compute(type, f"load {type}, {pointer}")

    def store(self, value: Value, pointer: Value) -> None:
        self.do(f"store {value}, {pointer}")

    def offset(self, item: str, pointer: Value, index: Value) -> Value:
        type = self.shaped_like(index, "ptr")
        return self.compute(type, f"getelementptr {item}, {pointer}, {index}")

    def lane_numbers(self, element: str) -> Value:
        numbers = ", ".join(f"{element} {lane}" for lane in range(self.lanes.count))
        return Value(self.vector_of(element), f"<{numbers}>")

    def flags(self, boolean: Value) -> Value:
        """A boolean as the `i1` or vector of `i1` that LLVM's instructions take."""
        return boolean if element_of(boolean.type) == "i1" else self.compare("icmp slt", boolean, 0)

    def mask(self, flags: Value) -> Value:
        """The inverse of `flags`."""
        return self.convert("sext", flags, self.mask_type) if flags.is_vector else flags

    def lane_bits(self, mask: Value) -> Value:
        """An `i64` with a bit for each lane."""
        packed = self.convert("bitcast", self.flags(mask), f"i{self.lanes.count}")
        return self.convert("zext", packed, "i64")

    def label(self, name: str) -> None:
        self.lines.append(f"{name[1:]}:")

    def branch(self, condition: Value, taken: str, other: str, weights: str = "") -> None:
        self.do(f"br {condition}, label {taken}, label {other}{weights}")

    @contextmanager
    def only_if(self, condition: Value, weights: str = "") -> Iterator[None]:
        taken, after = self.fresh(), self.fresh()
        self.branch(condition, taken, after, weights)
        self.label(taken)
        yield
        self.do(f"br label {after}")
        self.label(after)

    @contextmanager
    def either(self, condition: Value, weights: str = "") -> Iterator[list[Arm]]:
        """Gives two contexts, for the code where the condition holds and where it does not."""
        taken, other, after = self.fresh(), self.fresh(), self.fresh()
        self.branch(condition, taken, other, weights)
        yield [Arm(self, taken, after), Arm(self, other, after)]
        self.label(after)

    @contextmanager
    def each_lane(self, bits: Value) -> Iterator[Value]:
        """A loop over the positions of the set bits of an `i64`, of which there must be one."""
        left, body, after = self.allocate("i64"), self.fresh(), self.fresh()
        self.store(bits, left)
        self.do(f"br label {body}")
        self.label(body)
        bits = self.load("i64", left)
        yield self.intrinsic("cttz", bits, Value("i1", "true"))
        rest = self.binary("and", bits, self.binary("sub", bits, 1))
        self.store(rest, left)
        self.branch(self.compare("icmp ne", rest, 0), body, after)
        self.label(after)

    def define(self, node: Node, value: Value) -> None:
        self._values[node] = value
        self._defined_at[node] = len(self.lines)
        self.lines.append("")  # Room for a splat, which is then outside any loop that uses it.

    def operand(self, node: Node, as_vector: bool = False) -> Value:
        """The node's value: a scalar if it is uniform, unless a vector is asked for."""
        if node.op is Op.CONST:
            return literal(self.type_of(node.type, as_vector), _constant_text(node))
        if node not in self._values:
            with self._writing_to(self.entry):
                self._values[node] = self._load_leaf(node)
        value = self._values[node]
        if not as_vector or value.is_vector:
            return value
        if node not in self._splats:
            line = self._defined_at.get(node)
            with self._writing_to(self.entry if line is None else []) as lines:
                self._splats[node] = self._splat(value)
            if line is not None:
                self.lines[line] = "\n".join(lines)
        # LLVM would give each register's worth of a wider splat a register of its own.
        return self._repeated(self._splats[node], self.lanes.count)

    @contextmanager
    def _writing_to(self, lines: list[str]) -> Iterator[list[str]]:
        body, self.lines = self.lines, lines
        yield lines
        self.lines = body

    def _splat(self, value: Value) -> Value:
        if value.type == "i1":
            value = self.convert("sext", value, element_of(self.mask_type))
        bits = _BITS.get(value.type) or int(value.type[1:])
        length = min(self.lanes.count, self.lanes.target.register_bits // bits)
        type = f"<{length} x {value.type}>"
        first = self.compute(type, f"insertelement {type} poison, {value}, i32 0")
        order = f"<{length} x i32> zeroinitializer"
        return self.compute(type, f"shufflevector {first}, {type} poison, {order}")

    def _repeated(self, vector: Value, length: int) -> Value:
        have = int(vector.type[1:].partition(" ")[0])
        if have == length:
            return vector
        order = ", ".join(f"i32 {lane % have}" for lane in range(length))
        shuffle = f"shufflevector {vector}, {vector.type} poison, <{length} x i32> <{order}>"
        return self.compute(f"<{length} x {element_of(vector.type)}>", shuffle)

    def _load_leaf(self, leaf: Node) -> Value:
        index = literal("i64", FIRST_ARGUMENT + self._slots[leaf])
        slot = self.offset("i64", Value("ptr", "%launch"), index)
        if leaf.op is Op.BUFFER:
            return self.load("ptr", slot)
        if leaf.type.is_float:
            return self.convert("fptrunc", self.load("double", slot), SCALAR_TYPES[leaf.type])
        return self.convert("trunc", self.load("i64", slot), SCALAR_TYPES[leaf.type])

    def body(self) -> str:
        return "\n".join(line for line in (*self.entry, *self.lines) if line)


class Arm(NamedTuple):
    """The context of one side of a branch."""

    writer: Writer
    start: str
    after: str

    def __enter__(self) -> None:
        self.writer.label(self.start)

    def __exit__(self, *error: object) -> None:
        self.writer.do(f"br label {self.after}")


def _constant_text(node: Node) -> str:
    if node.type.is_float:
        return "0x" + struct.pack(">d", node.attr).hex().upper()
    if node.type is BOOL:
        return "-1" if node.attr else "0"
    return str(node.attr - (1 << 32) if node.type is ir.U32 and node.attr >> 31 else node.attr)
