"""Reverse-mode differentiation: a function and the cotangents of all its inputs, in bounded memory.

A block is run forward and then swept backward. Each loop or branch in it is swept from a `Tape` if
a short one will do. Otherwise its passes are run again from checkpoints, and swept as blocks.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..core import builder as build
from ..core import structure
from ..core.leaves import const, is_const
from ..core.nodes import BOOL, I32, Block, Function, Memory, Node, Operand, Variable, walk
from ..core.operations import OPERATIONS
from ..core.ops import STRUCTURAL, Op
from ..core.rewrite import Rewriter
from .activity import (
    Flow,
    NotDifferentiable,
    differentiable_operands,
    flow_of,
    is_singular,
    partials,
    plus,
    shares_of_extreme,
    written,
    zeros,
)
from .checkpoints import passes_backward, snapshot
from .cotangents import Pending, Term
from .tape import Tape, accessed, most_trips, rewriter_over

Accumulate: TypeAlias = Callable[[Memory, Node, Node], None]
Transpose: TypeAlias = Callable[[Function, list[Node], Memory, Memory], None]


def vjp(
    function: Function,
    operands: Sequence[Operand],
    cotangents: Sequence[Operand | None],
    accumulate: Accumulate | None = None,
    *,
    buffers: Collection[Node] = (),
    wrt: Iterable[int] | None = None,
    arrays: Mapping[int, Memory] | None = None,
    transpose: Transpose | None = None,
) -> tuple[list[Node], list[Node | None]]:
    """Emit the function here, and then pull the cotangents of its results back to its inputs.

    Args:
        cotangents: One for each result, or None for zero.
        accumulate: `accumulate(buffer, index, value)` emits code that adds `value` to the cotangent
            of an item of one of the `buffers`. It is called inside loops and branches too.
        buffers: The read-only buffers in which to differentiate.
        wrt: The positions of the operands in which to differentiate; by default all.
        arrays: For an array operand, by position, an array that holds the cotangent of what the
            function leaves in it, and is updated to that of what it found there. By default zeros.
        transpose: `transpose(meaning, operands, given, pushed)` emits the reverse of a call of a
            `Linear` function: from the cotangent `pushed` of its last array, it adds to that of
            the one before and to those of the buffers.

    Returns:
        The results, and each operand's cotangent: None where it is structurally zero or not asked
        for, and an array for an array.
    """
    flow = flow_of(function)
    function, params = flow.function, flow.function.params
    asked = [params[i] for i in (range(len(params)) if wrt is None else wrt)]
    given = [
        (result, build.as_node(cotangent, result.type))
        for result, cotangent in zip(function.results, cotangents, strict=True)
        if cotangent is not None and result.type.is_float
    ]
    given = [(result, cotangent) for result, cotangent in given if not is_const(cotangent, 0)]
    adjoints: dict[Node, Any] = {params[i]: array for i, array in (arrays or {}).items()}
    sources = [*asked, *flow.readers(buffers)]
    active = flow.downstream(sources) & flow.upstream([*adjoints, *(r for r, _ in given)])
    for param in params:
        if isinstance(param, Memory) and param in active and param not in adjoints:
            adjoints[param] = zeros(param)

    rewriter = rewriter_over(
        {p: build.as_node(x, p.type) for p, x in zip(params, operands, strict=True)}
    )
    pending = Pending(flow, active)
    for result, cotangent in given:
        pending.add(result, Term(cotangent))
    _Reverse(flow, active, adjoints, accumulate, transpose).block(function.body, rewriter, pending)
    found = {p: adjoints.get(p) if isinstance(p, Memory) else pending.settle(p) for p in asked}
    return [rewriter.value(result) for result in function.results], [found.get(p) for p in params]


# Emits the backward sweep of a statement. Each run of one of its blocks goes inside the context.
_Scope: TypeAlias = Callable[[], Any]
_Sweep: TypeAlias = Callable[[_Scope], None]


class _Reverse:
    """Sweeps blocks. `adjoints` holds the cotangent of each active variable and array."""

    def __init__(
        self,
        flow: Flow,
        active: set[Node],
        adjoints: dict[Node, Any],
        accumulate: Accumulate | None,
        transpose: Transpose | None,
    ) -> None:
        self._flow = flow
        self._active = set(active)
        self._adjoints = adjoints
        self._accumulate = accumulate
        self._transpose = transpose
        # Inner nodes come first, so that a statement is active if anything in it is.
        for node in reversed(list(walk(flow.function.body))):
            if node.op is Op.STORE and node.args[0].op is Op.BUFFER:
                raise NotDifferentiable(node)
            writes = written(node) in active
            if writes or any(inner in self._active for block in node.blocks for inner in block):
                self._active.add(node)

    def block(self, block: Block, rewriter: Rewriter, pending: Pending) -> None:
        """Run the block and sweep it. What is left `pending` belongs to values from outside it."""
        last_write = {
            memory: i for i, old in enumerate(block) for memory in accessed([old], Op.SET, Op.STORE)
        }
        sweeps: dict[Node, _Sweep] = {}
        for i, old in enumerate(block):
            if old.blocks and old in self._active:
                # The sweep sees memory as the statement found it. Unread copies are dead code.
                later = rewriter_over(rewriter.new)
                for memory in accessed([old], Op.GET, Op.SET, Op.LOAD, Op.STORE):
                    if last_write.get(memory, -1) >= i:
                        later.new[memory] = snapshot(rewriter.new[memory])
                sweeps[old] = self._run(old, rewriter, later)
            else:
                rewriter.block([old])
        self._sweep(block, rewriter, pending, sweeps)

    def _run(self, statement: Node, now: Rewriter, later: Rewriter) -> _Sweep:
        tape = Tape.plan(statement, self._active)
        if tape is not None:
            tape.record(now.new)
            return partial(self._from_tape, statement, later, tape)
        if statement.op is Op.WHILE:
            count = build.variable(0, I32)
            with build.repeat_while(now.new[statement.args[0]], trips=statement.attr):
                now.block(statement.blocks[0])
                count.set(count.get() + 1)
            return partial(self._from_checkpoints, statement, later, const(0, I32), count.get())
        now.block([statement])
        if statement.op is Op.IF:
            return partial(self._arms, statement, later, self.block)
        start, stop = map(now.value, statement.args)
        return partial(self._from_checkpoints, statement, later, start, stop)

    def _from_tape(self, statement: Node, rewriter: Rewriter, tape: Tape, scope: _Scope) -> None:
        def sweep(block: Block, rewriter: Rewriter, pending: Pending) -> None:
            tape.recall(block, rewriter)
            sweeps = {n: partial(self._from_tape, n, rewriter, tape) for n in block if n.blocks}
            self._sweep(block, rewriter, pending, sweeps)

        if statement.op is Op.IF:
            self._arms(statement, rewriter, sweep, scope)
            return
        start, stop = map(rewriter.value, statement.args)
        last = start + stop - 1
        with build.loop(start, stop, trips=statement.attr) as counter, scope() as pending:
            rewriter.new[statement] = last - counter
            sweep(statement.blocks[0], rewriter, pending)

    def _arms(
        self, branch: Node, rewriter: Rewriter, sweep: Callable[..., None], scope: _Scope
    ) -> None:
        with build.when(rewriter.value(branch.args[0])), scope() as pending:
            sweep(branch.blocks[0], rewriter, pending)
        with build.otherwise(), scope() as pending:
            sweep(branch.blocks[1], rewriter, pending)

    def _from_checkpoints(
        self, loop: Node, rewriter: Rewriter, start: Node, stop: Node, scope: _Scope
    ) -> None:
        def run_pass(number: Node) -> None:
            rewriter.new[loop] = start + number
            rewriter.block(loop.blocks[0])

        read = accessed([loop], Op.GET, Op.LOAD)
        state = [rewriter.new[m] for m in accessed([loop], Op.SET, Op.STORE) if m in read]
        passes = passes_backward(stop - start, most_trips(loop), state, run_pass)
        with passes as number, scope() as pending:
            rewriter.new[loop] = start + number
            self.block(loop.blocks[0], rewriter, pending)

    def _sweep(
        self, block: Block, rewriter: Rewriter, pending: Pending, sweeps: Mapping[Node, _Sweep]
    ) -> None:
        active = [old for old in block if old in self._active]
        for old in active:
            if isinstance(old, Memory):
                self._adjoints[old] = zeros(old)
            elif isinstance(old, Variable):
                self._adjoints[old] = build.variable(0, old.type)
        for old in reversed(active):
            if old.blocks:
                self._statement(old, sweeps[old], pending)
            elif old.op in (Op.VARIABLE, Op.SET, Op.STORE):
                self._write(old, rewriter, pending)
            elif old.op is Op.CALL:
                self._call(old, rewriter)
            elif (term := pending.take(old)) is not None:
                if old.op in OPERATIONS:
                    self._chain_rule(old, term, rewriter, pending)
                elif old.op in STRUCTURAL:
                    self._structure(old, term.masked(), rewriter, pending)
                else:
                    self._read(old, term.masked(), rewriter)

    def _statement(self, statement: Node, sweep: _Sweep, outer: Pending) -> None:
        """Sweep a statement, collecting in variables the cotangents of values from outside it."""
        inside = dict.fromkeys(walk([statement]))
        used = dict.fromkeys(node.args[i] for node in inside for i in differentiable_operands(node))
        totals = {
            value: build.holder(const(0, value.type), value.shape)
            for value in used
            if value in self._active and value not in inside and value not in self._adjoints
        }

        @contextmanager
        def scope() -> Iterator[Pending]:
            pending = Pending(self._flow, self._active, totals)
            yield pending
            for value, total in totals.items():
                if (cotangent := pending.settle(value)) is not None:
                    total.set(plus(total.get(), cotangent))

        sweep(scope)
        for value, total in totals.items():
            outer.add_stored(value, total.get())

    def _call(self, old: Node, rewriter: Rewriter) -> None:
        assert self._transpose is not None
        given, pushed = self._adjoints.get(old.args[-2]), self._adjoints[old.args[-1]]
        operands = [rewriter.value(arg) for arg in old.args]
        given = zeros(operands[-2]) if given is None else given
        self._transpose(old.attr.meaning, operands, given, pushed)

    def _write(self, old: Node, rewriter: Rewriter, pending: Pending) -> None:
        adjoint = self._adjoints[old if old.op is Op.VARIABLE else old.args[0]]
        if old.op is Op.STORE:
            index = rewriter.value(old.args[1])
            pending.add_stored(old.args[-1], adjoint[index], old.shape)
            adjoint[index] = 0
        else:
            pending.add_stored(old.args[-1], adjoint.get())
            adjoint.set(0)

    def _read(self, old: Node, cotangent: Node, rewriter: Rewriter) -> None:
        if old.op is Op.SAMPLE:
            raise NotDifferentiable(old)
        source: Any = old.args[0]
        if old.op is Op.GET:
            self._adjoints[source].set(plus(self._adjoints[source].get(), cotangent))
            return
        index = structure.broadcast_to(rewriter.value(old.args[1]), old.shape)
        if old.op is Op.LOAD:
            build.add_at(self._adjoints[source], index, cotangent)
        elif self._accumulate is not None:
            self._accumulate(source, index, cotangent)

    def _structure(self, old: Node, cotangent: Node, rewriter: Rewriter, pending: Pending) -> None:
        first, value = old.args[0], rewriter.value
        if old.op is Op.GATHER:
            pending.add_at(first, structure.broadcast_to(value(old.args[1]), old.shape), cotangent)
        elif old.op is Op.REDUCE and old.attr is not Op.ADD:
            shares = shares_of_extreme(old, value(first), rewriter.new[old])
            pending.add(first, Term(shares * cotangent, shares > 0))
        elif old.op is Op.FOURIER:
            whole = structure.broadcast_to(cotangent, old.shape)
            pending.add_stored(first, structure.fourier(whole, inverse=True))
        elif old.op is Op.REDUCE:
            pending.add_stored(first, cotangent)
        else:
            whole = structure.broadcast_to(cotangent, old.shape)
            for i in (i for i in differentiable_operands(old) if old.args[i] in self._active):
                operand = old.args[i]
                if old.op is Op.SCATTER:
                    pending.add_stored(operand, structure.gather(whole, old.attr.tables[i]))
                else:
                    other = structure.broadcast_to(value(old.args[1 - i]), old.args[1 - i].shape)
                    pending.add_stored(operand, _product_to(whole, other, operand.shape))

    def _chain_rule(self, old: Node, term: Term, rewriter: Rewriter, pending: Pending) -> None:
        value, valid = term
        if old.op is Op.CAST:
            pending.add(old.args[0], Term(build.cast(value, old.args[0].type), valid))
            return
        if is_singular(old):
            valid &= build.unequal(value, 0)
        factors = partials(old, rewriter.new[old], [rewriter.value(arg) for arg in old.args])
        for i in differentiable_operands(old):
            operand, factor = old.args[i], factors[i]
            if factor is None or operand not in self._active:
                continue
            if factor.type is BOOL:
                pending.add(operand, Term(value, valid & factor), old.shape)
            elif old in self._flow.before_steep or self._flow.saturates(old, i):
                term = Term(factor * value, valid & build.unequal(factor, 0))
                pending.add(operand, term, old.shape)
            else:
                pending.add(operand, Term(factor * value, valid), old.shape)


def _product_to(a: Node, b: Node, shape: tuple[int, ...]) -> Node:
    """The product, summed along the axes that `shape` lacks. It may lack others of that."""
    full = np.broadcast_shapes(a.shape, b.shape)
    return structure.contract(a, b, structure.shared_shape(full, shape))
