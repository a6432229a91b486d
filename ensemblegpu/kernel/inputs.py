"""Binds a kernel's inputs to where their values are.

Until this last pass an input is a read-only buffer that holds one member's numbers, so that models
and their derivatives do not depend on what is swept.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from .. import ir
from ..ir import Op
from ..ir.core.launch import FIRST_MEMBER

# If this input has a binding, it holds the indices of members that are not consecutive.
MEMBER_INDEX = "member_index"
_SHORTEST_COPIED = 25


class Binding(NamedTuple):
    """Where the `size` numbers of an input are. An input with no binding is a shared buffer.

    Attributes:
        layout: `"arguments"`: shared, and also passed one by one as `{name}_at{i}`, which costs a
            GPU no registers. `"rows"`: a row for each member of the launch. `"cycle"`: member m of
            the ensemble has row `m // {name}_repeat % {name}_rows`, as on an axis of a grid.
    """

    layout: Literal["arguments", "rows", "cycle"]
    size: int


def bind_inputs(kernel: ir.Kernel, bindings: Mapping[str, Binding]) -> ir.Kernel:
    """The kernel with its inputs bound, and with loops in place of its array values."""
    return _Binder(bindings, _worth_copying(kernel, bindings)).kernel(ir.lower(kernel))


def _worth_copying(kernel: ir.Kernel, bindings: Mapping[str, Binding]) -> list[ir.Memory]:
    """The inputs of whose rows each step reads much, in loops or calls.

    Those of members in lockstep lie far apart, and their local arrays side by side.
    """
    arrays = [node for node in ir.walk(kernel.step) if node.shape]
    counts: Counter[Any] = Counter()
    for node in ir.walk(arrays, *(function.body for function in ir.callees(kernel.step))):
        if node.op is Op.READ and node.args[1].op in ir.CONSTANTS:
            counts[node.args[0]] += node.count
    return [
        buffer
        for buffer, count in counts.items()
        if (binding := bindings.get(buffer.attr)) and binding.layout != "arguments"
        if _SHORTEST_COPIED <= binding.size <= 2 * count
    ]


class _Binder(ir.Rewriter):
    def __init__(self, bindings: Mapping[str, Binding], copied: list[ir.Memory]) -> None:
        super().__init__()
        self._bindings, self._copied = bindings, copied
        # The copies that the code which is being emitted can see.
        self._rows: dict[Any, Any] | None = None

    def block(self, nodes: Iterable[ir.Node]) -> None:
        if self._rows is None:  # It is the kernel's `setup`.
            self._rows = {x: ir.array(x.type, self._bindings[x.attr].size) for x in self._copied}
            for buffer, row in self._rows.items():
                with ir.loop(0, row.size) as i:
                    row[i] = self._read(buffer, i)
        super().block(nodes)

    def function(self, old: ir.Function) -> ir.Function:
        outer, used = self._rows, self._used_by(old)
        if used and old not in self._functions:

            def body(*params: ir.Node) -> list[ir.Node]:
                self._rows = dict(zip(used, params[len(old.params) :], strict=True))
                return self.inline(old, params[: len(old.params)])

            rows = (ir.ArrayOf(x.type, self._bindings[x.attr].size) for x in used)
            self._functions[old] = ir.function(old.name, [*old.signature, *rows], body)
            self._rows = outer
        return super().function(old)

    def _used_by(self, function: ir.Function) -> list[ir.Memory]:
        return [buffer for buffer in self._copied if buffer in function.leaves]

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        assert self._rows is not None
        if old.op is Op.GAUGE:
            return args[0]
        if MEMBER_INDEX in self._bindings:
            args = [self._member() - ir.MEMBER if x is FIRST_MEMBER else x for x in args]
        if old.op is Op.CALL:
            args = [*args, *(self._rows[buffer] for buffer in self._used_by(old.attr))]
        if old.op is not Op.READ or args[0].attr not in self._bindings:
            return super().node(old, args)
        buffer, index = args
        return self._rows[buffer][index] if buffer in self._rows else self._read(buffer, index)

    def _read(self, buffer: ir.Memory, index: ir.Node) -> ir.Node:
        name, (layout, size) = buffer.attr, self._bindings[buffer.attr]
        if layout == "arguments":
            is_known = index.op is Op.CONST
            return ir.argument(f"{name}_at{index.attr}", buffer.type) if is_known else buffer[index]
        row = ir.MEMBER
        if layout == "cycle":
            row = ir.op(Op.QUOTIENT, self._member(), ir.argument(f"{name}_repeat", ir.I64))
            row = ir.op(Op.REMAINDER, row, ir.argument(f"{name}_rows", ir.I64))
        return buffer[row * size + ir.cast(index, ir.I64)]

    def _member(self) -> ir.Node:
        """The member's index in the ensemble."""
        if MEMBER_INDEX in self._bindings:
            return ir.buffer(MEMBER_INDEX, ir.I64)[ir.MEMBER]
        return FIRST_MEMBER + ir.MEMBER
