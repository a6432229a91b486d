"""Code that is written for numbers, run once for all the elements of arrays or passes of a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ... import ir
from ...ir.arrays.vectorising import vectorise
from ...ir.core.tables import Shape
from ..values.constants import nodes_in
from ..values.sources import from_nodes, parts_of
from ..values.symbolic import Scalar, held_as, number_kind
from ..values.trace import current


@contextmanager
def more_lanes(shape: Shape) -> Iterator[None]:
    """Within the block, a number may be an array with these further axes."""
    trace = current()
    outer, failed = trace.lanes, trace.failed
    trace.lanes, trace.failed = shape + outer, ir.FALSE
    try:
        yield
        failed = failed | ir.any_within(trace.failed, outer)
    finally:
        trace.lanes, trace.failed = outer, failed


def across_lanes(function: Callable[..., Any], numbers: Sequence[Any]) -> Any:
    """Call a function that gives a number, though it may emit loops and branches."""
    try:
        return function(*numbers)
    except ir.NotANumber:
        pass
    trace, block = current(), list[ir.Node]()
    arrays = {node: ir.Node(ir.Op.PARAM, node.type) for node in nodes_in(numbers) if node.shape}

    def single(x: Any) -> Any:
        if type(x) is not Scalar:
            return x
        found = from_nodes((arrays.get(node, node) for node in parts_of(x)), held_as(x))
        found.numpy = x.numpy
        return found

    outer = trace.lanes, trace.conditions, trace.failed, trace.catchers
    trace.lanes, trace.conditions, trace.failed, trace.catchers = (), (), ir.FALSE, []
    try:
        with trace.builder.nested(block):
            result = function(*map(single, numbers))
        failed = trace.failed
    finally:
        trace.lanes, trace.conditions, trace.failed, trace.catchers = outer
    if number_kind(result) is None or (trace.catchers and failed is not ir.FALSE):
        raise ir.NotANumber("this function cannot be applied to a whole array")
    parts = parts_of(result) if type(result) is Scalar else ()
    given = {single: array for array, single in arrays.items()}
    failed, *found = vectorise(block, given, [failed, *parts], trace.lanes)
    trace.failed = trace.failed | (trace.predicate & failed)
    return from_nodes(found, held_as(result)) if found else result
