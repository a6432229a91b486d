"""Functions with `yield`, run a statement at a time as their values are asked for.

Paths that part must meet again before the caller goes on. So a generator keeps the conditions of
its own path, runs each statement under them, and hands over values that exist only where they hold.
Its variables are those of that path, which keeps a counter constant, and merge where paths meet.
"""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ... import ir
from ...ir import Op
from ..values.paths import Junction, first_of, maybe, presence, under
from ..values.source import has_node
from ..values.storage import restore, side_table, writable
from ..values.symbolic import MISSING, UNUSED
from ..values.trace import Catcher, conjunction, refuse
from .containers import Stream, entries, truth
from .expressions import assign, evaluate, locate, refuse_inner_yield, test
from .frames import Frame
from .loops import MOST_GUARDED_PASSES, Execute
from .operators import binary

Values = Iterator[Any]
# The statements that a `with` or a `match` stands for.
Lower = Callable[[Any, Frame], list[ast.stmt]]
_END = object()


class _Gone(Exception):
    """No path goes on from here."""


class _Arrival(NamedTuple):
    condition: ir.Node
    variables: dict[str, Any]
    value: Any


class _Target:
    """A place that paths lead to, with those that have arrived."""

    def __init__(self) -> None:
        self.arrivals: list[_Arrival] = []


class _Exit(NamedTuple):
    """Takes a path out of the statement that is being run. It stands in for a junction."""

    arrive: Callable[..., None]


def generator(frame: Frame, execute: Execute, lower: Lower) -> Stream:
    """One call. What it returns is kept in the stream's side table, for `yield from`."""
    outcome: dict[str, Any] = {}
    stream = Stream(_at_the_callers_line(_Generator(frame, execute, lower).run(outcome), frame))
    side_table(stream)["outcome"] = outcome
    return stream


def _at_the_callers_line(source: Values, frame: Frame) -> Values:
    builder = frame.trace.builder
    caller = builder.origin
    for value in source:
        builder.origin = caller
        yield value
        caller = builder.origin
    builder.origin = caller


class _Generator:
    """One call of a function with `yield`.

    Attributes:
        path: The conditions of the path being followed, beyond the caller's.
        pending: The targets that paths may be waiting at, innermost last.
    """

    def __init__(self, frame: Frame, execute: Execute, lower: Lower) -> None:
        self.frame, self.trace, self.execute, self.lower = frame, frame.trace, execute, lower
        self.path: tuple[ir.Node, ...] = ()
        self.pending: list[_Target] = []
        self.end = _Target()
        self.loop: tuple[_Target, ...] = ()
        self.handlers: list[tuple[Any, _Target]] = []

    def run(self, outcome: dict[str, Any]) -> Values:
        try:
            outcome["result"] = yield from self._up_to(
                self.end, self._block(self.frame.definition.body)
            )
        except _Gone:
            outcome["result"] = None

    def _arrive(self, target: _Target, value: Any = None, condition: ir.Node = ir.TRUE) -> None:
        where = conjunction((*self.path, condition))
        if where is not ir.FALSE:
            target.arrivals.append(_Arrival(where, dict(self.frame.variables), value))

    def _resume(self, target: _Target) -> Any:
        """Take up the variables of the paths that have arrived, and return their value."""
        arrivals, target.arrivals = target.arrivals, []
        if not arrivals:
            raise _Gone
        names = dict.fromkeys(name for arrival in arrivals for name in arrival.variables)
        merged = {
            name: first_of((each.condition, each.variables.get(name, MISSING)) for each in arrivals)
            for name in names
        }
        restore(writable(self.frame.variables), merged)
        return first_of((each.condition, each.value) for each in arrivals)

    def _up_to(self, target: _Target, *paths: Values) -> Any:
        """Follow each path to the target, and go on with all that have not left for another."""
        start, earlier = self.path, [(outer, len(outer.arrivals)) for outer in self.pending]
        variables = dict(self.frame.variables)
        self.pending.append(target)
        for path in paths:
            self.path = start
            restore(writable(self.frame.variables), variables)
            try:
                yield from path
                self._arrive(target)
            except _Gone:
                pass
        self.pending.pop()
        left = (each for outer, count in earlier for each in outer.arrivals[count:])
        self.path = (*start, *(~each.condition for each in left))
        return self._resume(target)

    def _step(self, action: Callable[[], Any]) -> Any:
        """Do something that does not pause, on the path being followed."""
        frame, trace = self.frame, self.trace
        targets = [self.end, *self.loop, *(target for _, target in self.handlers)]
        after: list[Any] = []
        taken: dict[int, None] = {}

        def leaving() -> None:
            done, outside = Junction(), len(trace.catchers)

            def way_out(number: int) -> _Exit:
                def arrive(value: Any = None) -> None:
                    taken[number] = None
                    done.arrive(
                        (
                            number,
                            *(value if i == number else UNUSED for i in range(len(targets))),
                            UNUSED,
                        )
                    )

                return _Exit(arrive)

            frame.leave = way_out(0).arrive
            frame.loops = [(way_out(1).arrive, way_out(2))] if self.loop else []  # type: ignore[list-item]
            for number, (caught, _) in enumerate(self.handlers, 1 + len(self.loop)):
                trace.catchers.append(Catcher(caught, way_out(number), trace.nesting))  # type: ignore[arg-type]
            try:
                outcome = done.run(lambda: (-1, *[UNUSED] * len(targets), action()))
            finally:
                del trace.catchers[outside:]
            after.extend((outcome, dict(frame.variables)))

        functools.reduce(
            lambda inner, condition: functools.partial(under, condition, inner),
            reversed(self.path),
            leaving,
        )()
        if not after:
            raise _Gone
        (way, *values, result), variables = after
        if self.path:
            restore(writable(frame.variables), variables)
        for number in taken:
            condition = truth(binary("eq", way, number))
            self._arrive(targets[number], values[number], condition)
            if condition is ir.TRUE:
                raise _Gone
            self.path = (*self.path, ~condition)
        if result is UNUSED:
            raise _Gone
        return result

    def _test(self, node: ast.expr) -> ir.Node:
        return self._step(lambda: test(node, self.frame))

    def _entries(self, source: Any) -> Iterator[tuple[ir.Node, Any]]:
        """An iterator is advanced on the path too, since that may run code."""
        remaining = self._step(lambda: iter(entries(source)))
        while (entry := self._step(lambda: next(remaining, _END))) is not _END:
            yield presence(entry)

    def _handed(self, value: Any, exists: ir.Node = ir.TRUE) -> Values:
        if (entry := maybe(conjunction((*self.path, exists)), value)) is not MISSING:
            yield entry

    def _block(self, body: Sequence[Any]) -> Values:
        for node in body:
            self.trace.spend()
            locate(node, self.frame)
            if has_node([node], ast.Yield | ast.YieldFrom):
                yield from _RULES.get(type(node), _Generator._yield)(self, node)
            else:
                self._step(functools.partial(self.execute, [node], self.frame))

    def _yield(self, node: Any) -> Values:
        frame, pause, result = self.frame, getattr(node, "value", None), None
        if not isinstance(pause, ast.Yield | ast.YieldFrom) or not isinstance(
            node, ast.Expr | ast.Assign
        ):
            refuse_inner_yield(node, frame)
        value = self._step(lambda: pause.value and evaluate(pause.value, frame))
        if isinstance(pause, ast.Yield):
            yield from self._handed(value)
        else:
            for exists, item in self._entries(value):
                yield from self._handed(item, exists)
            result = (
                side_table(value)["outcome"]["result"] if "outcome" in side_table(value) else None
            )
        for target in getattr(node, "targets", ()):
            self._step(functools.partial(assign, target, result, frame))

    def _where(self, condition: ir.Node, then: Values) -> Values:
        if condition is ir.FALSE:
            raise _Gone
        self.path = self.path if condition is ir.TRUE else (*self.path, condition)
        yield from then

    def _either(self, condition: ir.Node, then: Values, otherwise: Values) -> Values:
        if condition.op is Op.CONST:
            yield from then if condition.attr else otherwise
        else:
            self.trace.decisions.append(condition)
            arms = self._where(condition, then), self._where(~condition, otherwise)
            yield from self._up_to(_Target(), *arms)

    def _if(self, node: ast.If) -> Values:
        condition = self._test(node.test)
        yield from self._either(condition, self._block(node.body), self._block(node.orelse))

    def _pass(self, node: Any, stop: _Target, value: Any = MISSING) -> Values:
        outer, self.loop = self.loop, (stop, _Target())
        try:
            if value is not MISSING:
                self._step(lambda: assign(node.target, value, self.frame))
            yield from self._up_to(self.loop[1], self._block(node.body))
        finally:
            self.loop = outer

    def _for(self, node: ast.For) -> Values:
        def passes() -> Values:
            for exists, value in self._entries(self._step(lambda: evaluate(node.iter, self.frame))):
                yield from self._either(exists, self._pass(node, stop, value), iter(()))
            yield from self._block(node.orelse)

        stop = _Target()
        yield from self._up_to(stop, passes())

    def _while(self, node: ast.While) -> Values:
        def passes() -> Values:
            start, guarded = len(self.path), 0
            while True:
                locate(node, self.frame)
                condition = self._test(node.test)
                self._arrive(finished, None, ~condition)
                guarded += len(self.path) > start
                if guarded > MOST_GUARDED_PASSES:
                    refuse(
                        "a loop with `yield` has a length that depends on computed values",
                        "Give it a constant bound, or do its work in a loop with no `yield`",
                    )
                yield from self._where(condition, self._pass(node, stop))

        stop, finished = _Target(), _Target()
        whole = itertools.chain(self._up_to(finished, passes()), self._block(node.orelse))
        yield from self._up_to(stop, whole)

    def _lowered(self, node: Any) -> Values:
        yield from self._block(self._step(lambda: self.lower(node, self.frame)))

    def _try(self, node: ast.Try) -> Values:
        yield from self._finally(node) if node.finalbody else self._except(node)

    def _taken_up(self, target: _Target, then: Callable[[Any], Values]) -> Values:
        """Follow only the paths that have come to the target."""
        arrived = functools.reduce(ir.Node.__or__, (a.condition for a in target.arrivals), ir.FALSE)
        yield from self._where(arrived, then(self._resume(target)))

    def _except(self, node: ast.Try) -> Values:
        frame, outer = self.frame, self.handlers
        targets = [_Target() for _ in node.handlers]

        def protected() -> Values:
            caught = [
                evaluate(each.type, frame) if each.type else Exception for each in node.handlers
            ]
            self.handlers = [*outer, *reversed(list(zip(caught, targets, strict=True)))]
            self.pending += targets
            try:
                yield from self._block(node.body)
            finally:
                self.handlers = outer
                self.pending = [each for each in self.pending if each not in targets]
            yield from self._block(node.orelse)

        def handle(clause: ast.ExceptHandler, error: Any) -> Values:
            writable(frame.variables).update({"<caught>": error, clause.name or "<caught>": error})
            yield from self._block(clause.body)

        handled = (
            self._taken_up(target, functools.partial(handle, clause))
            for clause, target in zip(node.handlers, targets, strict=True)
        )
        yield from self._up_to(_Target(), protected(), *handled)

    def _finally(self, node: ast.Try) -> Values:
        """Each way out of the statement is diverted through its `finally`, and then goes on."""
        trace, outside = self.trace, (self.end, self.loop, self.handlers)
        targets = [self.end, *self.loop, *(target for _, target in self.handlers)]
        detours = {target: _Target() for target in targets}

        def protected() -> Values:
            self.end, self.loop = detours[self.end], tuple(detours[each] for each in self.loop)
            self.handlers = [(caught, detours[each]) for caught, each in self.handlers]
            self.pending += detours.values()
            try:
                for value in self._except(node):
                    conditions, trace.cleanups = trace.conditions, trace.cleanups + 1
                    yield value
                    trace.cleanups -= 1
                    if trace.conditions != conditions:
                        refuse_cleanup()
            finally:
                self.end, self.loop, self.handlers = outside
                self.pending = [each for each in self.pending if each not in detours.values()]
            yield from self._block(node.finalbody)

        def finish(target: _Target, value: Any) -> Values:
            yield from self._block(node.finalbody)
            self._arrive(target, value)
            raise _Gone

        diverted = (self._taken_up(detours[to], functools.partial(finish, to)) for to in targets)
        yield from self._up_to(_Target(), protected(), *diverted)


def refuse_cleanup() -> None:
    refuse(
        "a generator may be left unfinished inside a `try` that has a `finally`, which Python then"
        " runs when it frees the generator",
        "Take all of its values, or move the `yield` out of the `try`",
    )


_RULES: dict[type, Callable[[_Generator, Any], Values]] = {
    ast.If: _Generator._if,
    ast.For: _Generator._for,
    ast.While: _Generator._while,
    ast.Try: _Generator._try,
    ast.With: _Generator._lowered,
    ast.Match: _Generator._lowered,
}
