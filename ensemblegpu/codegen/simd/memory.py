"""The LLVM instructions for arrays and buffers.

An array that varies is an array of vectors, so a uniform index is one vector access.
"""

from __future__ import annotations

from ... import ir
from ...ir import BOOL, Node, Op
from .writer import MOSTLY, SCALAR_TYPES, Value, Writer, element_of, literal, mangled

# Arrays past these many bytes, alone or in one function, go to the thread's workspace on the heap.
# A thread's stack may be as small as musl's 128 kB.
_LARGEST_ON_STACK = 8 << 10
_MOST_ON_STACK = 32 << 10
# The widest vector of lanes that is chosen by default: two registers of AVX-512.
ALIGNMENT = 128
# Addresses this far apart compete for one set of the cache, and a stage reads many arrays in step.
_CACHE_PERIOD = 4096


def bytes_per_lane(kernel: ir.Kernel) -> int:
    """The most that a member's arrays hold at once. It is known without printing the kernel."""
    peaks: dict[ir.Function, int] = {}

    def size(node: Node) -> int:
        return node.size * node.type.dtype.itemsize if isinstance(node, ir.Memory) else 0

    def peak(block: ir.Block) -> int:
        held = most = 0
        for node in block:
            held += size(node)
            inner = [peaks[node.attr]] if node.op is Op.CALL else map(peak, node.blocks)
            most = max(most, held + max(inner, default=0))
        return most

    for function in ir.callees(*kernel.blocks):
        peaks[function] = peak(function.body)
    used_later = {arg for node in ir.walk(kernel.step, kernel.finish) for arg in node.args}
    first = [*kernel.setup, *kernel.start]
    only_first = [node for node in first if not (size(node) and node in used_later)]
    lasting = sum(size(node) for node in first if node in used_later)
    return lasting + max(map(peak, (only_first, kernel.step, kernel.finish)))


class Frame:
    """Places one function's arrays.

    Attributes:
        in_use: The bytes of the workspace that live arrays hold. A callee gets the rest.
        peak: The most that the function and its callees need.
    """

    def __init__(self, w: Writer, *, zeroed: bool) -> None:
        self.in_use = 0
        self.peak = 0
        self._w = w
        self._zeroed = zeroed
        self._on_stack = 0

    def place(self, array: ir.Memory) -> Value:
        w = self._w
        lanes = w.lanes.count if array in w.varying else 1
        size = array.size * lanes * array.type.dtype.itemsize
        if size > _LARGEST_ON_STACK or self._on_stack + size > _MOST_ON_STACK:
            pointer = self.rest(size)
            taken = -(-size // ALIGNMENT) * ALIGNMENT
            self.in_use += taken if taken % _CACHE_PERIOD else taken + ALIGNMENT
            return pointer
        self._on_stack += size
        pointer = w.allocate(f"[{array.size} x {_item_type(w, array)}]")
        if self._zeroed:
            # What is left on a stack tends to read as subnormal numbers, which are slow.
            name = "llvm.memset.p0.i64"
            w.globals[name] = f"declare void @{name}(ptr, i8, i64, i1)"
            w.entry.append(f"  call void @{name}({pointer}, i8 0, i64 {size}, i1 false)")
        return pointer

    def rest(self, needed: int) -> Value:
        """The free part of the workspace, with room for `needed` bytes."""
        self.peak = max(self.peak, self.in_use + needed)
        return self._w.offset("i8", Value("ptr", "%workspace"), literal("i64", self.in_use))


def load(w: Writer, node: Node) -> Value:
    memory, index = node.args
    pointer = _address(w, memory, _index(w, index))
    if not pointer.is_vector:
        # LLVM would turn a blend in a loop into AVX's masked store, which is very slow on AMD's
        # processors. An array with constant indices must stay free to move into registers.
        is_pinned = node.attr == "blended" and not (ir.is_const(index) or w.lanes.target.has_avx512)
        type = _item_type(w, memory)
        item = w.compute(type, f"load {'volatile ' if is_pinned else ''}{type}, {pointer}")
        return _from_stored(w, memory, item)
    type = w.vector_of(_element(memory))
    name = f"llvm.masked.gather.{mangled(type)}.{mangled(pointer.type)}"
    everywhere, unset = literal(w.flags_type, "true"), Value(type, "poison")
    return _from_stored(w, memory, w.call(type, name, pointer, _UNALIGNED, everywhere, unset))


def store(w: Writer, node: Node) -> None:
    memory, index, value = node.args
    item = _to_stored(w, memory, w.operand(value, memory in w.varying))
    w.store(item, _address(w, memory, _index(w, index)))


def scatter(w: Writer, stores: list[Node]) -> None:
    """Stores under one mask, in which some lane is active."""
    mask = w.operand(stores[0].args[3], True)
    pairs = [
        (_to_stored(w, memory, w.operand(value, True)), _address(w, memory, w.operand(index, True)))
        for memory, index, value, _ in (node.args for node in stores)
    ]
    by_lane = []
    for node, (items, pointers) in zip(stores, pairs, strict=True):
        if w.lanes.target.has_avx512 and node.args[0].type.bits >= 32:
            name = f"llvm.masked.scatter.{mangled(items.type)}.{mangled(pointers.type)}"
            w.call("void", name, items, pointers, _UNALIGNED, mask)
        else:
            by_lane.append((element_of(items.type), _spill(w, items), _spill(w, pointers)))
    if by_lane:
        # LLVM's stand-in for a scatter has a branch for each lane of each store.
        with w.each_lane(w.lane_bits(mask)) as lane:
            for type, items, pointers in by_lane:
                item = w.load(type, w.offset(type, items, lane))
                w.store(item, w.load("ptr", w.offset("ptr", pointers, lane)))


def load_lanes(w: Writer, node: Node) -> Value:
    memory, first, mask = node.args
    type, pointer = w.vector_of(_element(memory)), _address(w, memory, w.operand(first))
    flags = w.flags(w.operand(mask, True))

    def masked() -> Value:
        name, zeros = f"llvm.masked.load.{mangled(type)}.p0", Value(type, "zeroinitializer")
        return w.call(type, name, pointer, _UNALIGNED, flags, zeros)

    if w.lanes.target.has_avx512:
        return _from_stored(w, memory, masked())
    items = w.allocate(type)
    with w.either(_all(w, flags), MOSTLY) as (whole, partial):
        with whole:
            w.store(w.compute(type, f"load {type}, {pointer}, align 1"), items)
        with partial:
            w.store(masked(), items)
    return _from_stored(w, memory, w.load(type, items))


def store_lanes(w: Writer, node: Node) -> None:
    memory, first, value, mask = node.args
    items = _to_stored(w, memory, w.operand(value, True))
    pointer, flags = _address(w, memory, w.operand(first)), w.flags(w.operand(mask, True))

    def masked() -> None:
        name = f"llvm.masked.store.{mangled(items.type)}.p0"
        w.call("void", name, items, pointer, _UNALIGNED, flags)

    if w.lanes.target.has_avx512:
        return masked()
    with w.either(_all(w, flags), MOSTLY) as (whole, partial):
        with whole:
            w.do(f"store {items}, {pointer}, align 1")
        with partial:
            masked()


_UNALIGNED = Value("i32", "1")


def _all(w: Writer, flags: Value) -> Value:
    return w.compare("icmp eq", w.convert("bitcast", flags, f"i{w.lanes.count}"), -1)


def _spill(w: Writer, vector: Value) -> Value:
    slot = w.allocate(vector.type)
    w.store(vector, slot)
    return slot


def _element(memory: Node) -> str:
    return "i8" if memory.type is BOOL else SCALAR_TYPES[memory.type]


def _item_type(w: Writer, memory: Node) -> str:
    return w.vector_of(_element(memory)) if memory in w.varying else _element(memory)


def _index(w: Writer, node: Node) -> Value:
    """A uniform one is computed in 64 bits, so that its constant can be part of the address."""
    if node in w.varying or node.op is Op.CONST:
        return w.operand(node)
    if node.op in (Op.ADD, Op.MUL) and node.args[1].op is Op.CONST:
        return w.binary(f"{node.op} nsw", _index(w, node.args[0]), int(node.args[1].attr))
    return w.counters.get(node) or w.convert("sext", w.operand(node), "i64")


def _address(w: Writer, memory: Node, index: Value) -> Value:
    if not (index.is_vector and memory in w.varying):
        return w.offset(_item_type(w, memory), w.operand(memory), index)
    assert isinstance(memory, ir.Memory)
    if memory.size * w.lanes.count >= 2**31:  # An index that suits one lane would overflow.
        index = w.convert("zext", index, w.vector_of("i64"))
    row = w.binary("mul", index, w.lanes.count)
    index = w.binary("add", row, w.lane_numbers(element_of(index.type)))
    return w.offset(_element(memory), w.operand(memory), index)


def _from_stored(w: Writer, memory: Node, item: Value) -> Value:
    return w.mask(w.compare("icmp ne", item, 0)) if memory.type is BOOL else item


def _to_stored(w: Writer, memory: Node, value: Value) -> Value:
    if memory.type is not BOOL:
        return value
    return w.convert("zext", w.flags(value), w.shaped_like(value, "i8"))
