"""Functions with `yield`, run a statement at a time as their values are asked for."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from .. import ir
from .containers import entries
from .expressions import assign, evaluate, locate, test
from .frames import Frame
from .loops import Execute
from .paths import branch, presence, under
from .source import EXITS, has_node
from .storage import writable


def generate(frame: Frame, execute: Execute) -> Iterator[Any]:
    """The values of one call."""
    source, builder = _lazily(frame.definition.body, frame, execute), frame.trace.builder
    caller = builder.origin
    for value in source:
        builder.origin = caller
        yield value
        caller = builder.origin
    builder.origin = caller


def _lazily(body: Sequence[Any], frame: Frame, execute: Execute) -> Iterator[Any]:
    """What the statements yield.

    Paths that part must meet again before the caller goes on. So a branch on computed values, or a
    loop that is left early, runs to its end before its values are handed over.
    """
    for node in body:
        frame.trace.spend()
        locate(node, frame)
        pauses = has_node([node], ast.Yield | ast.YieldFrom)
        kind = type(node) if pauses and not has_node([node], EXITS) else None
        if kind is ast.For:
            yield from _for(node, frame, execute)
        elif kind is ast.While:
            yield from _while(node, frame, execute)
        elif kind is ast.If:
            yield from _if(node, frame, execute)
        elif kind is ast.Expr and type(node.value) is ast.YieldFrom:
            yield from entries(evaluate(node.value.value, frame))
        else:
            execute([node], frame)
        yield from _taken(frame)


def _taken(frame: Frame) -> list[Any]:
    values = list(frame.yielded)
    if values:
        writable(frame.yielded).clear()
    return values


def _for(node: ast.For, frame: Frame, execute: Execute) -> Iterator[Any]:
    for exists, value in map(presence, entries(evaluate(node.iter, frame))):
        under(exists, functools.partial(assign, node.target, value, frame))
        if exists is ir.TRUE:
            yield from _lazily(node.body, frame, execute)
        else:
            under(exists, lambda: execute(node.body, frame))
            yield from _taken(frame)
    yield from _lazily(node.orelse, frame, execute)


def _while(node: ast.While, frame: Frame, execute: Execute) -> Iterator[Any]:
    while (condition := test(node.test, frame)) is ir.TRUE:
        yield from _lazily(node.body, frame, execute)
    branch(
        condition, lambda: execute([*node.body, node], frame), lambda: execute(node.orelse, frame)
    )


def _if(node: ast.If, frame: Frame, execute: Execute) -> Iterator[Any]:
    condition = test(node.test, frame)
    if condition.op == "const":
        yield from _lazily(node.body if condition.attr else node.orelse, frame, execute)
    else:
        branch(condition, lambda: execute(node.body, frame), lambda: execute(node.orelse, frame))
