"""Prints a kernel as CUDA C++, HIP or OpenCL C, with one member at a time on each thread."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import ir
from ..ir import Op
from . import device_limits, placement, resume
from .dialects import Dialect

_INFIX = {
    Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/", Op.QUOTIENT: "/", Op.REMAINDER: "%",
    Op.AND: "&", Op.OR: "|", Op.XOR: "^", Op.SHL: "<<", Op.SHR: ">>",
    Op.LT: "<", Op.LE: "<=", Op.EQ: "==", Op.NE: "!=",
}  # fmt: skip
_MAY_OVERFLOW = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.SHL})

# A call costs some dozens of instructions and keeps its arrays out of registers. Above this size
# that is little, and inlining every call would make compilation slow.
_LARGEST_INLINED = 600
# Unrolled, a short loop keeps its arrays in registers. Left to themselves, compilers unroll long
# ones too, which gains little and takes them tens of seconds.
_MOST_UNROLLED_TRIPS, _MOST_UNROLLED_COST = 32, 2000
# Left to itself, ptxas gives a kernel of more instructions few registers, and spills heavily.
_LARGEST_LIGHT = 4000
# Each of these is dozens of instructions in float64. A kernel that has so many calls them, which
# halves a large kernel's code and its time to compile.
_COSTLY, _MOST_INLINED = frozenset({Op.DIV, Op.EXP, Op.LOG, Op.POW, Op.SIN, Op.COS, Op.TANH}), 200
# Compilers find each loop's first addresses as the kernel begins, and keep them in registers. With
# more loops than this they run out, so the loops begin at a zero that the compiler cannot see.
_MOST_PLAIN_LOOPS = 100
# Doubles in the table of constants: 8 kB, of the 64 kB of constant memory that CUDA has.
_MOST_TABULATED = 1024


@dataclass(frozen=True)
class Source:
    """A kernel's text, and what it takes to launch it.

    Attributes:
        parameters: The entry point's, in order.
        is_heavy: It needs many registers, and so has few threads at once.
        per_thread: How many items each thread has in each of the launch's own buffers.
        tile: Those buffers hold a whole multiple of this many threads.
        in_software: The textures that have become buffers.
        packed: The numbers that are passed in buffers.
    """

    text: str
    entry: str
    parameters: Sequence[ir.Node]
    uses_float64: bool
    is_heavy: bool
    per_thread: Mapping[ir.Memory, int]
    tile: int
    in_software: frozenset[str]
    packed: Mapping[ir.Type, Sequence[ir.Node]]

    def extra_arguments(
        self, given: Mapping[str, Any], upload: Callable[[np.ndarray, np.dtype[Any]], Any]
    ) -> dict[str, Any]:
        """The values of the leaves that `device_limits` has added."""
        extra: dict[str, Any] = {
            device_limits.axis_length(name, axis).attr: length
            for name in self.in_software
            for axis, length in enumerate(given[name].shape)
        }
        for type, leaves in self.packed.items():
            known = {**given, **extra}
            numbers = np.array([known[leaf.attr] for leaf in leaves], type.dtype)
            extra[device_limits.packed_buffer(type).attr] = upload(numbers, type.dtype)
        return extra


def translate(
    kernel: ir.Kernel, dialect: Dialect, in_software: frozenset[str] = frozenset()
) -> Source:
    """The source of one launch of the kernel, as `resume` describes it.

    Args:
        in_software: The textures that the device's texture units cannot serve.
    """
    if not dialect.textures:
        in_software = frozenset(leaf.attr for leaf in kernel.leaves if leaf.op is Op.TEXTURE)
    kernel, items, tile = placement.in_workspace(placement.with_member_minor_rows(kernel))
    per_thread = {placement.workspace(type): count for type, count in items.items()}
    per_thread |= {resume.state_buffer(type): n for type, n in resume.state_slots(kernel).items()}
    bodies = [function.body for function in ir.callees(kernel.step)]
    is_heavy = bool(items) or sum(map(ir.code_size, [kernel.step, *bodies])) > _LARGEST_LIGHT
    # Steps wait for arithmetic, not for memory. It gains them nothing to spill for one more block.
    heading = dialect.heavy_kernel if is_heavy or kernel.running is not None else dialect.kernel
    if in_software:
        kernel = device_limits.sample_in_software(kernel, in_software)
    packed: dict[ir.Type, list[ir.Node]] = {}
    if len(kernel.leaves) + len(ir.Type) + 5 > dialect.most_parameters:  # `resume` adds its own.
        for leaf in kernel.leaves:
            if leaf.op is Op.ARGUMENT and leaf is not resume.THREAD:
                packed.setdefault(leaf.type, []).append(leaf)
        kernel = device_limits.pack_arguments(kernel, packed)
    kernel = resume.as_launch(kernel, detect_cuts=dialect.detect_cuts)

    printer = _Printer(kernel, dialect)
    return Source(
        text=printer.text(heading),
        entry=printer.entry,
        parameters=printer.parameters,
        uses_float64=printer.uses_float64,
        is_heavy=is_heavy,
        per_thread=per_thread,
        tile=tile or 1,
        in_software=in_software,
        packed=packed,
    )


def _identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def _is_long_constant(node: ir.Node) -> bool:
    """Whether it needs more than the upper half of a float64, which fits in an instruction."""
    is_double = node.op is Op.CONST and node.type is ir.F64 and math.isfinite(node.attr)
    return is_double and int(np.float64(node.attr).view(np.uint64)) % 2**32 != 0


def _may_unroll(loop: ir.Node) -> bool:
    is_counted = all(bound.op is Op.CONST for bound in loop.args)
    is_short = loop.attr <= _MOST_UNROLLED_TRIPS and ir.run_cost([loop]) <= _MOST_UNROLLED_COST
    accesses = (node.args[0] for node in ir.walk([loop]) if node.op in ir.ACCESSES)
    return is_counted and is_short and all(placement.workspace(x.type) is not x for x in accesses)


def _is_rolled_from_zero(node: ir.Node) -> bool:
    return node.op is Op.FOR and ir.is_const(node.args[0], 0) and not _may_unroll(node)


class _Printer:
    def __init__(self, kernel: ir.Kernel, dialect: Dialect) -> None:
        self._kernel = kernel
        self._dialect = dialect
        self.entry = f"ensemble_{_identifier(kernel.name)}"
        self.parameters = [leaf for leaf in kernel.leaves if leaf is not ir.MEMBER]
        self.functions = {
            function: f"f{i}_{_identifier(function.name)}"
            for i, function in enumerate(ir.callees(*kernel.blocks))
        }
        self.uses_float64 = False
        self._names = {
            leaf: f"p{i}_{_identifier(leaf.attr)}" for i, leaf in enumerate(self.parameters)
        }
        self._names[ir.MEMBER] = "thread"
        self._lines: list[str] = []
        self._uses: Counter[ir.Node] = Counter()
        self._fused: set[ir.Node] = set()
        self._veiled: set[ir.Node] = set()
        self._tabulated: dict[ir.Node, int] = {}
        nodes = ir.walk(kernel.start, *(function.body for function in self.functions))
        costly = Counter(x.op for x in nodes if x.op in _COSTLY and x.type is ir.F64)
        self._called = list(costly) if costly.total() > _MOST_INLINED else []

    def text(self, heading: str) -> str:
        dialect = self._dialect
        for op in self._called:
            names = "xy"[: ir.OPERATIONS[op].arity]
            value = "x / y" if op is Op.DIV else f"{op}({', '.join(names)})"
            given = ", ".join(f"double {name}" for name in names)
            self._lines.append(
                f"{dialect.large_function} double shared_{op}({given}) {{ return {value}; }}"
            )
        for function in self.functions:
            self._function(function)
        parameters = ",\n    ".join(self._parameter(p, dialect.restrict) for p in self.parameters)
        self._lines.append(f"{heading} {self.entry}(\n    {parameters})\n{{")
        self._lines.append(f"  const {dialect.types[ir.I64]} thread = {dialect.member};")
        loops = {node for node in ir.walk(self._kernel.start) if _is_rolled_from_zero(node)}
        if dialect.keep_rolled and len(loops) > _MOST_PLAIN_LOOPS:
            self._lines.append("  volatile int zero = 0;")
            self._veiled = loops
        self._body(self._kernel.start, ())
        preamble = dialect.preamble
        if self.uses_float64:
            preamble += dialect.float64_preamble
        if dialect.constant_table and self._tabulated:
            items = ",\n  ".join(repr(node.attr) for node in self._tabulated)
            preamble += dialect.constant_table.format(items)
        if any(leaf.op is Op.TEXTURE for leaf in self.parameters):
            preamble += dialect.texture_preamble
        return preamble + "\n".join([*self._lines, "}\n"])

    def _function(self, function: ir.Function) -> None:
        name, returned = self.functions[function], "void"
        if function.results:
            fields = " ".join(f"{self._type(r.type)} r{i};" for i, r in enumerate(function.results))
            returned = f"{name}_results"
            self._lines.append(f"typedef struct {{ {fields} }} {returned};")
        parameters = [
            f"{self._type(p.type)}{'*' if isinstance(p, ir.Memory) else ''} {self._name(p)}"
            for p in function.params
        ]
        parameters += map(self._parameter, function.leaves)
        arrays = [p.size for p in function.params if isinstance(p, ir.Memory)]
        in_memory_anyway = max(arrays, default=0) > _MOST_UNROLLED_TRIPS
        in_memory_anyway |= any(placement.workspace(x.type) is x for x in function.leaves)
        is_large = in_memory_anyway or ir.code_size(function.body) > _LARGEST_INLINED
        qualifiers = self._dialect.large_function if is_large else self._dialect.function
        self._lines.append(f"{qualifiers} {returned} {name}({', '.join(parameters) or 'void'})\n{{")
        self._body(function.body, function.results)
        if function.results:
            results = ", ".join(map(self._name, function.results))
            self._lines.append(f"  {returned} results = {{{results}}};\n  return results;")
        self._lines.append("}\n")

    def _body(self, block: ir.Block, results: Sequence[ir.Node]) -> None:
        self._uses = Counter([*results, *(arg for node in ir.walk(block) for arg in node.args)])
        self._block(block, "  ")

    def _type(self, type: ir.Type) -> str:
        self.uses_float64 |= type is ir.F64
        return self._dialect.types[type]

    def _parameter(self, leaf: ir.Node, restrict: str = "") -> str:
        type = "unsigned char" if leaf.type is ir.BOOL else self._type(leaf.type)
        if not isinstance(leaf, ir.Memory):
            type = f"const {type}"
        elif leaf.op is Op.TEXTURE:
            type = self._dialect.textures[leaf.size - 1][0]
        else:
            type = (
                self._dialect.buffer.format(type if leaf.writable else f"const {type}") + restrict
            )
        return f"{type} {self._name(leaf)}"

    def _name(self, node: ir.Node) -> str:
        if node.op is Op.CONST:
            return self._constant(node)
        return self._names.setdefault(node, f"v{len(self._names)}")

    def _constant(self, node: ir.Node) -> str:
        type, value = node.type, node.attr
        self.uses_float64 |= type is ir.F64
        if type is ir.BOOL:
            return "true" if value else "false"
        if type.is_float and not math.isfinite(value):
            bits = ir.const(type.dtype.type(value).view(type.integer.dtype), type.integer)
            return self._dialect.bitcasts[type].format(self._constant(bits))
        if type is ir.F32:
            # NumPy's shortest digits, whatever print options are set.
            shortest = float(np.format_float_scientific(np.float32(value)))
            text = f"{shortest!r}f"
        elif type is ir.F64:
            text = repr(value)
        else:
            suffix = {ir.U32: "u", ir.I64: self._dialect.int64_suffix}.get(type, "")
            is_least = value == -(1 << type.bits - 1)  # Its magnitude does not fit the type.
            text = f"{value + 1}{suffix} - 1" if is_least else f"{value}{suffix}"
        return f"({text})" if text.startswith("-") else text

    def _term(self, node: ir.Node) -> str:
        """An operand of a sum or a product."""
        table = self._tabulated
        if (
            self._dialect.constant_table
            and _is_long_constant(node)
            and len(table) < _MOST_TABULATED
        ):
            table.setdefault(node, len(table))
        return f"constants[{table[node]}]" if node in table else self._name(node)

    def _block(self, block: ir.Block, indent: str) -> None:
        self._choose_fusions(block)
        for node in block:
            if node in self._fused:
                continue
            args = [self._name(arg) for arg in node.args]
            if node.blocks:
                self._lines.append(f"{indent}{self._heading(node, args)} {{")
                if node.op is Op.WHILE and node.attr == resume.STEPS:
                    self._lines.append(f"{indent}  // step")
                self._block(node.blocks[0], indent + "  ")
                if node.op is Op.IF and node.blocks[1]:
                    self._lines.append(f"{indent}}} else {{")
                    self._block(node.blocks[1], indent + "  ")
                self._lines.append(f"{indent}}}")
            else:
                self._lines.append(f"{indent}{self._statement(node, args)};")

    def _choose_fusions(self, block: ir.Block) -> None:
        """Fuse just what the IR allows. Left to themselves, compilers also fuse shared products."""
        products = {n for n in block if n.op is Op.MUL and n.type.is_float and self._uses[n] == 1}
        for node in block:
            if node.op in (Op.ADD, Op.SUB):
                self._fused.update([arg for arg in node.args if arg in products][-1:])

    def _heading(self, node: ir.Node, args: list[str]) -> str:
        if node.op is not Op.FOR:
            return f"{node.op} ({args[0]})"
        i = self._name(node)
        pragma = "" if _may_unroll(node) else self._dialect.keep_rolled
        first = "zero" if node in self._veiled else args[0]
        return f"{pragma}for ({self._type(node.type)} {i} = {first}; {i} < {args[1]}; ++{i})"

    def _statement(self, node: ir.Node, args: list[str]) -> str:
        match node.op:
            case Op.SET:
                return f"{args[0]} = {args[1]}"
            case Op.STORE:
                return f"{args[0]}[{args[1]}] = {args[2]}"
            case Op.VARIABLE:  # NVRTC would mask a `bool` variable to a byte at each use.
                type = ir.I32 if node.type is ir.BOOL else node.type
                return f"{self._type(type)} {self._name(node)} = {args[0]}"
            case Op.ARRAY:
                assert isinstance(node, ir.Memory)
                return f"{self._type(node.type)} {self._name(node)}[{node.size}]"
            case Op.CALL:
                name = self.functions[node.attr]
                call = f"{name}({', '.join([*args, *map(self._name, node.attr.leaves)])})"
                if node.attr.results:
                    return f"const {name}_results {self._name(node)} = {call}"
                return call
        return f"const {self._type(node.type)} {self._name(node)} = {self._value(node, args)}"

    def _value(self, node: ir.Node, args: list[str]) -> str:
        dialect = self._dialect
        match node.op:
            case Op.GET:
                return args[0]
            case Op.READ | Op.LOAD:
                return f"{args[0]}[{args[1]}]"
            case Op.CLAIM:
                return dialect.claim.format(f"{args[0]} + {args[1]}")
            case Op.RESULT:
                return f"{args[0]}.r{node.attr}"
            case Op.SAMPLE:  # The hardware's first coordinate runs along an array's last axis.
                position = ", ".join(dialect.texel.format(x) for x in reversed(args[1:]))
                return dialect.textures[len(args) - 2][1].format(args[0], position)
            case Op.SELECT:
                return "{} ? {} : {}".format(*args)
            case Op.CAST if node.type is ir.BOOL:
                return f"{args[0]} != 0"
            case Op.BITCAST if node.type.is_float or node.args[0].type.is_float:
                return dialect.bitcasts[node.type].format(args[0])
            case Op.CAST | Op.BITCAST:
                return f"({self._type(node.type)}){args[0]}"
            case Op.MIN | Op.MAX if (
                node.type is not ir.F32
            ):  # `fmin` is one instruction in float32.
                a, b = args
                return f"{a} {'<' if node.op is Op.MIN else '>'} {b} ? {a} : {b}"
        if node.args[0].type.is_float:
            return self._float_value(node, args)
        return self._integer_value(node, args)

    def _float_value(self, node: ir.Node, args: list[str]) -> str:
        suffix = self._dialect.float32_suffix if node.type is ir.F32 else ""
        if node.op in (Op.ADD, Op.SUB, Op.MUL, Op.FMA):
            args = [self._term(arg) for arg in node.args]
        for side, product in enumerate(node.args):
            if product in self._fused:
                signs = ["", "-" if node.op is Op.SUB else ""]
                a, b = map(self._term, product.args)
                c = signs[1 - side] + args[1 - side]
                return self._dialect.fused.format(f=suffix, a=signs[side] + a, b=b, c=c)
        if node.op in self._called and node.type is ir.F64:
            return f"shared_{node.op}({', '.join(args)})"
        if node.op in _INFIX:
            return f" {_INFIX[node.op]} ".join(args)
        if node.op is Op.NEG:
            return f"-{args[0]}"
        name = f"f{node.op}" if node.op in (Op.ABS, Op.MIN, Op.MAX) else node.op
        return f"{name}{suffix}({', '.join(args)})"

    def _integer_value(self, node: ir.Node, args: list[str]) -> str:
        # Signed overflow is undefined in C, and wraps around in the IR.
        unsigned = self._dialect.unsigned.get(node.type)
        wrapping = args[0] if unsigned is None else f"({unsigned}){args[0]}"
        match node.op:
            case Op.NOT:
                return f"{'!' if node.type is ir.BOOL else '~'}{args[0]}"
            case Op.NEG:
                return f"0 - {wrapping}"
            case Op.ABS:
                return self._dialect.integer_abs.format(x=args[0], unsigned=wrapping)
            case Op.MULHI:
                return self._dialect.mulhi.format(*args)
        return f"{wrapping if node.op in _MAY_OVERFLOW else args[0]} {_INFIX[node.op]} {args[1]}"
