"""Binds a kernel's inputs to where their values are.

Until this last pass an input is a read-only buffer that holds one member's numbers, so that models
and their derivatives do not depend on what is swept.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from .. import ir
from ..ir import Op
from ..ir.core.launch import FIRST_MEMBER

# If this input has a binding, it holds the indices of members that are not consecutive.
MEMBER_INDEX = "member_index"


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
    return _Binder(bindings).kernel(kernel)


class _Binder(ir.Rewriter):
    def __init__(self, bindings: Mapping[str, Binding]) -> None:
        super().__init__()
        self._bindings = bindings

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        if old.op is Op.GAUGE:
            return args[0]
        if MEMBER_INDEX in self._bindings:
            args = [self._member() - ir.MEMBER if x is FIRST_MEMBER else x for x in args]
        if old.op is not Op.READ or args[0].attr not in self._bindings:
            return super().node(old, args)
        buffer, index = args
        name, (layout, size) = buffer.attr, self._bindings[buffer.attr]
        if layout == "arguments":
            is_known = index.op is Op.CONST
            return ir.argument(f"{name}_at{index.attr}", old.type) if is_known else buffer[index]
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
