"""Runs the lane passes on a kernel, and prints its control flow and its module."""

from __future__ import annotations

from dataclasses import dataclass

from ... import ir
from ...ir import Likelihood, Node, Op
from . import arithmetic, memory
from .contraction import contract
from .masking import apply_masks
from .polling import insert_polls
from .schedule import schedule
from .support import Thread, field_address, support_code
from .target import Lanes, Target, choose_lanes
from .uniformity import find_varying
from .writer import BRANCH_WEIGHTS, RARELY, Value, Writer, literal, mangled

_CONTEXT = "ptr %launch, ptr %thread"


@dataclass(frozen=True)
class Module:
    """A kernel as LLVM text, with the entry points that `support` describes.

    Attributes:
        leaves: The arguments and buffers, in the order of their slots in a launch.
        workspace: The bytes that each thread needs for large arrays.
    """

    text: str
    leaves: list[Node]
    lanes: int
    workspace: int


def print_module(kernel: ir.Kernel, target: Target, lanes: Lanes | None = None) -> Module:
    leaves = [leaf for leaf in kernel.leaves if leaf is not ir.MEMBER]
    if any(leaf.op is Op.TEXTURE for leaf in leaves):
        raise ValueError("a CPU has no texture units: interpolate in a buffer instead")
    lanes = lanes or choose_lanes(kernel, target)
    main = schedule(kernel, lanes.count)
    functions = [*ir.callees(main.body), main]
    if target.has_fma:
        for function in functions:
            contract(function)
    insert_polls(main)
    varying = find_varying(main)
    masks = apply_masks(main, varying)

    shared = _Shared(
        lanes,
        varying,
        slots={leaf: slot for slot, leaf in enumerate(leaves)},
        globals={"llvm.cttz.i64": "declare i64 @llvm.cttz.i64(i64, i1)"},
        printed={},
    )
    for function in functions:
        shared.printed[function] = _Function(function, masks.get(function), shared)
    width = target.register_bits
    parts = [
        f'target triple = "{target.triple}"',
        *(function.text for function in reversed(shared.printed.values())),
        support_code(lanes.count),
        *shared.globals.values(),
        # Without a frame pointer the stack cannot be aligned, and spills straddle cache lines.
        'attributes #0 = { noinline nounwind "frame-pointer"="all" '
        f'"prefer-vector-width"="{width}" "min-legal-vector-width"="{width}" }}',
        BRANCH_WEIGHTS,
    ]
    return Module("\n\n".join(parts), leaves, lanes.count, shared.printed[main].frame.peak)


@dataclass(frozen=True)
class _Shared:
    """What the functions of a module have in common."""

    lanes: Lanes
    varying: set[Node]
    slots: dict[Node, int]
    globals: dict[str, str]
    printed: dict[ir.Function, _Function]


class _Function:
    """Prints one function. Variables become stack slots, which LLVM then promotes to registers."""

    def __init__(self, function: ir.Function, mask: Node | None, shared: _Shared) -> None:
        w = self._w = Writer(shared.lanes, shared.varying, shared.slots, shared.globals)
        self._callees = shared.printed
        self._scatters: list[Node] = []
        self._cancelled = w.fresh()
        self.frame = memory.Frame(w, zeroed=mask is None)
        self.name = "kernel" if mask is None else f"function{len(shared.printed)}"
        self.params = function.params if mask is None else (*function.params, mask)
        types = ", ".join(map(w.node_type, function.results))
        self.result_type = f"{{{types}}}" if types else "void"

        header = [_CONTEXT, "ptr %workspace"]
        for param in self.params:
            is_array = isinstance(param, ir.Memory)
            value = Value("ptr" if is_array else w.node_type(param), w.fresh())
            w.define(param, value)
            header.append(f"ptr noalias {value.name}" if is_array else str(value))
        self._block(function.body)
        self._return(function.results)
        w.label(self._cancelled)
        self._return(())
        signature = f"{self.result_type} @{self.name}({', '.join(header)})"
        self.text = f"define internal fastcc {signature} #0 {{\n{w.body()}\n}}"

    def _return(self, results: tuple[Node, ...]) -> None:
        w = self._w
        packed = Value(self.result_type, "" if self.result_type == "void" else "poison")
        for i, result in enumerate(results):
            packed = w.compute(packed.type, f"insertvalue {packed}, {w.operand(result)}, {i}")
        w.do(f"ret {packed}")

    def _block(self, block: ir.Block) -> None:
        w, in_use = self._w, self.frame.in_use
        for node in block:
            if node.op in ir.OPERATIONS:
                w.define(node, arithmetic.operation(w, node))
            elif node.op is Op.STORE and len(node.args) == 4:
                self._queue_scatter(node)
            else:
                if self._scatters and self._must_follow_scatters(node):
                    self._flush_scatters()
                value = self._statement(node)
                if value is not None:
                    w.define(node, value)
        self._flush_scatters()
        self.frame.in_use = in_use

    def _queue_scatter(self, store: Node) -> None:
        """Scatters under one mask are printed together, and can then share a loop over lanes."""
        if self._scatters and self._scatters[0].args[3] is not store.args[3]:
            self._flush_scatters()
        self._scatters.append(store)

    def _must_follow_scatters(self, node: Node) -> bool:
        if node.op in ir.ACCESSES:
            return any(store.args[0] is node.args[0] for store in self._scatters)
        return node.op not in (Op.GET, Op.SET, Op.VARIABLE, Op.READ, Op.RESULT)

    def _flush_scatters(self) -> None:
        if self._scatters:
            memory.scatter(self._w, self._scatters)
            self._scatters = []

    def _statement(self, node: Node) -> Value | None:
        w, args = self._w, node.args
        match node.op:
            case Op.VARIABLE:
                slot = w.allocate(w.node_type(node))
                w.store(w.operand(args[0], node in w.varying), slot)
                return slot
            case Op.GET:
                return w.load(w.node_type(node), w.operand(args[0]))
            case Op.SET:
                w.store(w.operand(args[1], args[0] in w.varying), w.operand(args[0]))
            case Op.ARRAY:
                assert isinstance(node, ir.Memory)
                return self.frame.place(node)
            case Op.READ | Op.LOAD:
                return memory.load(w, node)
            case Op.STORE:
                memory.store(w, node)
            case Op.LOAD_LANES:
                return memory.load_lanes(w, node)
            case Op.STORE_LANES:
                memory.store_lanes(w, node)
            case Op.IF:
                self._if(node)
            case Op.FOR:
                self._for(node)
            case Op.WHILE:
                self._while(node)
            case Op.CALL:
                return self._call(node)
            case Op.RESULT:
                packed = w.operand(args[0])
                return w.compute(w.node_type(node), f"extractvalue {packed}, {node.attr}")
            case Op.LANE | Op.ANY | Op.COUNT | Op.FIRST | Op.LOCKSTEP_MIN:
                return self._across_lanes(node)
            case _:
                return self._thread_statement(node)
        return None

    def _if(self, node: Node) -> None:
        weights = RARELY if node.attr is Likelihood.RARE else ""
        with self._w.either(self._w.operand(node.args[0]), weights) as arms:
            for arm, block in zip(arms, node.blocks, strict=True):
                with arm:
                    self._block(block)

    def _for(self, node: Node) -> None:
        w = self._w
        start, stop = (w.convert("sext", w.operand(each), "i64") for each in node.args)
        counter, body, after = w.allocate(start.type), w.fresh(), w.fresh()
        w.store(start, counter)
        w.branch(w.compare("icmp slt", start, stop), body, after)
        w.label(body)
        count = w.counters[node] = w.load(start.type, counter)
        w.define(node, w.convert("trunc", count, w.type_of(node.type, False)))
        self._block(node.blocks[0])
        following = w.binary("add nsw", count, 1)
        w.store(following, counter)
        w.branch(w.compare("icmp ne", following, stop), body, after)
        w.label(after)

    def _while(self, node: Node) -> None:
        w = self._w
        flag, body, after = w.operand(node.args[0]), w.fresh(), w.fresh()
        w.branch(w.load("i1", flag), body, after)
        w.label(body)
        self._block(node.blocks[0])
        w.branch(w.load("i1", flag), body, after)
        w.label(after)

    def _call(self, node: Node) -> Value | None:
        w, callee = self._w, self._callees[node.attr]
        operands = [_CONTEXT, str(self.frame.rest(callee.frame.peak))]
        for arg, param in zip(node.args, callee.params, strict=True):
            is_vector = param in w.varying and not isinstance(param, ir.Memory)
            operands.append(str(w.operand(arg, is_vector)))
        call = f"call fastcc {callee.result_type} @{callee.name}({', '.join(operands)})"
        if callee.result_type != "void":
            return w.compute(callee.result_type, call)
        w.do(call)
        return None

    def _across_lanes(self, node: Node) -> Value:
        w, type = self._w, self._w.type_of(node.type, False)
        if node.op is Op.LANE:
            return w.lane_numbers(type)
        if node.op is Op.FIRST:
            return w.compute(type, f"extractelement {w.operand(node.args[0], True)}, i32 0")
        if node.op is Op.LOCKSTEP_MIN:
            x = w.operand(node.args[0])
            name = f"llvm.vector.reduce.{arithmetic.sign_letter(node.type)}min.{mangled(x.type)}"
            return w.call(type, name, x) if x.is_vector else x
        mask = w.operand(node.args[0], True)
        if node.op is Op.COUNT:
            return w.intrinsic("ctpop", w.lane_bits(mask))
        return w.call("i1", f"llvm.vector.reduce.or.{mangled(w.flags_type)}", w.flags(mask))

    def _thread_statement(self, node: Node) -> Value | None:
        w = self._w
        match node.op:
            case Op.POLL:
                fuel = self._add_to(Thread.FUEL, literal("i64", -node.attr))
                with w.only_if(w.compare("icmp slt", fuel, 0), RARELY):
                    resume = w.fresh()
                    cancelled = w.compute("i1", f"call fastcc i1 @heartbeat({_CONTEXT})")
                    w.branch(cancelled, self._cancelled, resume, RARELY)
                    w.label(resume)
            case Op.REPORT:
                self._add_to(Thread.UNREPORTED, w.operand(node.args[0]))
            case Op.CLAIM:
                return w.compute("i64", f"call fastcc i64 @claim({_CONTEXT})")
            case Op.CHUNK_END:
                return w.load("i64", w.compute("ptr", field_address(Thread.END)))
            case Op.ASSIGN:
                members = w.allocate(w.node_type(node))
                idle = w.lane_bits(w.operand(node.args[0], True))
                w.do(f"call fastcc void @assign({_CONTEXT}, {idle}, {members})")
                return w.load(w.node_type(node), members)
            case _:
                raise ValueError(f"cannot print {node!r}")
        return None

    def _add_to(self, field: Thread, amount: Value) -> Value:
        w = self._w
        slot = w.compute("ptr", field_address(field))
        total = w.binary("add", w.load("i64", slot), amount)
        w.store(total, slot)
        return total
