"""The `past(s)` of a delay equation, as a call that the kernel replaces."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ... import ir
from ..arrays.making import asarray, from_elements
from ..values.numbering import from_whole
from ..values.registry import implements
from ..values.sources import from_nodes
from ..values.symbolic import COMPLEX, REAL, real_node
from ..values.trace import current, is_reading, refuse


def recall(s: Any, y: Any) -> Any:
    """A state like y. Where a reading is compared with the real function, both get this one."""
    if is_reading():  # It is called by code that runs as it is.
        return _recall(s, y)
    is_complex = np.iscomplexobj(y)
    items = 0.75 + 0.25 * np.cos(np.reshape(s, ()) + np.arange(len(y) * (1 + is_complex)))
    return items.view(complex) if is_complex else items


@implements(recall, always=True)
def _recall(s: Any, y: Any) -> Any:
    state = asarray(y)
    if asarray(s).size != 1:
        refuse("past(s) takes one time", "For several, write np.array([past(s) for s in times])")
    kind, width = (COMPLEX, 2) if state.kind is COMPLEX else (REAL, 1)
    real, size = current().real, state.size * width
    # Both arms of a branch are computed, but only the one that is taken may ask.
    operands = real_node(s), ir.any_within(current().predicate, ())
    if size <= ir.MOST_UNROLLED:
        items = ir.call(_placeholder(real, size), *operands)
        numbers = (from_nodes(items[k : k + width], kind) for k in range(0, size, width))
        return from_elements(numbers, (state.size,))
    if current().lanes:
        raise ir.NotANumber("a long state cannot be recalled for many lanes")
    ir.call(_placeholder(real, size), *operands, memory := ir.array(real, size))
    parts = [memory[ir.table(np.arange(k, size, width), ir.I32)] for k in range(width)]
    return from_whole(from_nodes(parts, kind), (state.size,))


@cache
def _placeholder(real: ir.Type, size: int) -> ir.Placeholder:
    """`(s, is_asked) -> items`, or for many items `(s, is_asked, out)`."""

    def body(s: ir.Node, _: ir.Node, *out: Any) -> list[ir.Node]:
        numbers = [ir.table(np.arange(size), real)] if out else range(size)
        items = [0.75 + 0.25 * ir.op(ir.Op.COS, s + k) for k in numbers]
        for memory in out:
            memory[ir.positions(size)] = items.pop()
        return items

    arrays = [ir.ArrayOf(real, size)] * (size > ir.MOST_UNROLLED)
    found = ir.function("past", [real, ir.BOOL, *arrays], body)
    return ir.Placeholder(found.name, found.params, found.body, found.results)
