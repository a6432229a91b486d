"""What the generated code needs to know of a processor, and how many lanes a kernel gets on it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from ... import ir
from ...ir import Op

# A second register of lanes fills the gaps in a chain of dependent instructions. It is left out
# where it would mostly cost compile time or cache: past this much code or this many array items,
# or where so many operations can run at once that their values already crowd the registers.
_LARGEST_INTERLEAVED = 2500
_MOST_ITEMS_INTERLEAVED = 256
_REGISTERS_FOR_AN_OPERATION_A_CYCLE = 7.5
# Of a gather, a scatter or a read from main memory, in multiply-adds.
BUFFER_ACCESS_COST = 12


@dataclass(frozen=True)
class Target:
    """A processor, by LLVM's names. `features` reads like `"+avx2,+fma,-avx512f"`."""

    triple: str
    cpu: str
    features: str

    @cached_property
    def _enabled(self) -> frozenset[str]:
        return frozenset(name[1:] for name in self.features.split(",") if name.startswith("+"))

    def runs_on(self, host: Target) -> bool:
        return self._enabled <= host._enabled

    @property
    def has_avx512(self) -> bool:
        """It has mask registers, scatters, and conversions of 64-bit integers."""
        return {"avx512f", "avx512dq", "avx512bw", "avx512vl"} <= self._enabled

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_fma(self) -> bool:
        return "fma" in self._enabled or not self.is_x86

    @property
    def has_half_width_units(self) -> bool:
        """Whether half a register takes half the time, so that fewer lanes lose nothing."""
        return self.has_avx512 and self.cpu == "znver4"

    @property
    def register_count(self) -> int:
        return 16 if self.is_x86 and not self.has_avx512 else 32

    @property
    def register_bits(self) -> int:
        return 512 if self.has_avx512 else 256 if "avx" in self._enabled else 128


@dataclass(frozen=True)
class Lanes:
    """The shape of a kernel's vectors.

    Attributes:
        bits: The width of the numbers that most of its work is done on.
    """

    target: Target
    count: int
    bits: int

    def narrowed(self, count: int) -> Lanes:
        target = self.target
        if count == 1 and target.has_avx512:  # LLVM may abort on a mask register of one lane.
            target = replace(
                target, features=target.features.replace("+avx512", "-avx512") + ",-avx512f"
            )
        return Lanes(target, count, self.bits)


def choose_lanes(kernel: ir.Kernel, target: Target, registers: int | None = None) -> Lanes:
    """Lanes that fill one or two `registers` with the kernel's prevailing type of float."""
    hot = [ir.without_rare(kernel.step)] if kernel.step else list(kernel.blocks)
    hot += [function.body for function in ir.callees(*hot)]
    work: Counter[ir.Type] = Counter()
    for node in ir.walk(*hot):
        if node.op in ir.OPERATIONS:
            work[node.type] += ir.OPERATIONS[node.op].cost
    bits = 32 if work[ir.F32] > work[ir.F64] else 64
    if registers is None:
        arrays = [node for node in (*kernel.state, *ir.walk(*hot)) if isinstance(node, ir.Memory)]
        is_small = (
            sum(array.size for array in arrays) <= _MOST_ITEMS_INTERLEAVED
            and sum(map(ir.code_size, hot)) <= _LARGEST_INTERLEAVED
        )
        most_at_once = target.register_count / _REGISTERS_FOR_AN_OPERATION_A_CYCLE
        registers = 2 if is_small and _operations_a_cycle(hot) <= most_at_once else 1
    return Lanes(target, registers * target.register_bits // bits, bits)


def _operations_a_cycle(blocks: list[ir.Block]) -> float:
    """How many could run at once, in the loop that takes most of the time if there is one."""
    total = sum(map(ir.run_cost, blocks))
    for node in ir.walk(*blocks):
        if node.op in ir.LOOPS and 2 * ir.run_cost([node]) > total:
            blocks = [*node.blocks, *(function.body for function in ir.callees(*node.blocks))]
    return sum(node.op in ir.OPERATIONS for node in ir.walk(*blocks)) / _longest_chain(blocks)


def _longest_chain(blocks: list[ir.Block]) -> int:
    """Rough cycles for one pass over the code, if any number of instructions could run at once."""
    ready: dict[ir.Node, int] = {}
    for node in ir.walk(*blocks):
        start = max((ready.get(arg, 0) for arg in node.args), default=0)
        if node.op in ir.OPERATIONS:
            ready[node] = start + max(4, 2 * ir.OPERATIONS[node.op].cost)
        elif node.op is Op.CALL:
            ready[node] = start + _longest_chain([node.attr.body])
        else:
            ready[node.args[0] if node.op in ir.WRITES else node] = start
    return max([1, *ready.values()])
