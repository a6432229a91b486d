"""The ways in which a member fails, beside an exception that is raised as in Python."""

from __future__ import annotations

from collections.abc import Callable

from ... import ir
from .trace import current, refuse


def give_up(condition: ir.Node) -> None:
    """Fail the member where the kernel cannot do what Python does. No `except` catches that."""
    if condition is not ir.FALSE:
        trace = current()
        if trace.passes and (condition is ir.TRUE or condition.op is ir.Op.TABLE):
            # In turn, the counter is a constant, and Python itself computes with it.
            refuse("a pass computes a constant that the kernel cannot", "Run the passes in turn")
        trace.failed = trace.failed | (trace.predicate & condition)


def sealed(flag: ir.Node) -> ir.Node:
    """For code that is marked as continuous: a flag that exposes none of its decisions."""
    return ir.unequal(ir.cast(flag, current().real), 0)


def raise_if_caught(error: type[BaseException], condition: Callable[[], ir.Node]) -> None:
    """An exception that costs a test, so is raised only for a model that catches it."""
    trace = current()
    if trace.catchers and trace.catcher(error):
        trace.fail(condition(), error)
