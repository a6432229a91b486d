"""Python's loops: unrolled while they are short, and else run side by side or as IR loops."""

from __future__ import annotations

import ast
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ... import ir
from ...errors import ModelError
from ..values.constants import specialised
from ..values.paths import Junction, branch, decided, presence, require_options, under
from ..values.registry import dispatch
from ..values.source import has_node
from ..values.storage import OWNERS, Stored, born, live, writable
from ..values.symbolic import INT, MISSING, Choice, Maybe, Scalar, boolean, kind_of, real_node
from ..values.trace import PathEnded, TooLarge, current, refuse
from .containers import elements, entries, get_item, truth
from .expressions import assign, evaluate, is_range, locate, test
from .frames import Frame
from .operators import binary
from .rolling import MOST_PASSES, Roll
from .side_by_side import is_worth_trying, run_side_by_side

Execute = Callable[[Any, Frame], None]

# A loop that would unroll to more operations than this becomes an IR loop, if it can.
_MOST_UNROLLED = 3000
# The same for one that may end early, where an IR loop also saves the passes that are not needed.
_MOST_UNROLLED_EARLY = 150
# In a model that is large already, a loop with this many passes left is worth rolling.
_LEAST_ROLLED = 16
# A `range` is sure to end, so it may run longer than a `while`. Its counter stays exact in float32.
_MOST_COUNTED_PASSES = 1_000_000
# A loop that cannot be rolled is unrolled, with a branch for each pass. This many bisect a float64.
MOST_GUARDED_PASSES = 64


class Progression(NamedTuple):
    """Integers in even steps. A `stop` of None means that they never end."""

    start: Any
    stop: Any
    step: int


class _Loop:
    """One run of a `for` or `while` statement."""

    def __init__(self, node: Any, frame: Frame, execute: Execute) -> None:
        self.node, self.frame, self.execute, self.trace = node, frame, execute, frame.trace
        self.end = Junction()
        self.waiting = self.trace.waiting

    @property
    def has_exits(self) -> bool:
        """Whether some paths have left the loop early."""
        return self.trace.waiting != self.waiting

    def run(self, passes: Callable[..., None], *args: Any) -> None:
        def whole() -> None:
            passes(*args)
            self.execute(self.node.orelse, self.frame)

        self.end.run(whole)

    def one_pass(self, value: Any = MISSING, on_break: Any = None) -> None:
        next_pass = Junction()
        if value is not MISSING:
            assign(self.node.target, value, self.frame)
        self.frame.loops.append((on_break or self.end.arrive, next_pass))
        try:
            next_pass.run(self.execute, self.node.body, self.frame)
        finally:
            self.frame.loops.pop()

    def roll(
        self,
        value: Callable[[ir.Node], Any],
        goes_on: Callable[[ir.Node], ir.Node],
        running: ir.Node,
        accept: Callable[[ir.Block], bool] = lambda body: True,
        trips: int | None = None,
        most: int = MOST_PASSES,
    ) -> bool:
        """Do the remaining passes as an IR loop."""
        frame, leave = self.frame, self.frame.leave
        control = born({"running": boolean(running), "broke": False})

        def one_pass(counter: ir.Node) -> None:
            done = Junction()

            def stop(**outcome: Any) -> None:
                writable(control).update(outcome, running=False)
                done.arrive()

            def body() -> None:
                self.one_pass(value(counter), lambda: stop(broke=True))
                locate(self.node, frame)
                condition = boolean(goes_on(counter))
                writable(control)["running"] = condition

            frame.leave = lambda result: stop(result=result)
            done.run(body)

        def end_path(action: Callable[[], None]) -> None:
            action()
            raise PathEnded

        waiting = self.trace.waiting
        self.trace.decisions.append(running)
        try:
            if not Roll(one_pass, control, trips, most).build(accept):
                return False
        finally:
            frame.leave, self.trace.waiting = leave, waiting
        returned, result = presence(control.get("result", MISSING))
        if type(result) is Choice:
            require_options(result)
        under(returned, lambda: end_path(lambda: leave(result)))
        if self.node.orelse:
            under(truth(control["broke"]), lambda: end_path(self.end.arrive))
        return True

    def over(self, source: Any) -> None:
        """Run the passes side by side if there are many and that can be done, and else in turn."""
        count = _count_of(source)

        def one_pass(number: Scalar) -> None:
            self.one_pass(_entry_of(source, number))

        if not (
            is_worth_trying(self.node, count)
            and run_side_by_side(self.node, self.frame, count, one_pass)
        ):
            if type(source) is range:
                self.over_range(source)
            else:
                self.over_entries(entries(_made(source)))

    def over_entries(self, source: Iterable[Any]) -> None:
        for exists, value in map(presence, source):
            if exists is ir.TRUE:
                self.one_pass(value)
            else:
                under(exists, lambda value=value: self.one_pass(value))  # type: ignore[misc]

    def over_range(self, numbers: range) -> None:
        trace, builder = self.trace, self.trace.builder
        size, steps, position, throws = builder.size, trace.steps, len(builder.block), trace.throws
        may_roll = not trace.lanes
        for done, number in enumerate(numbers, 1):
            self.one_pass(number)
            left = len(numbers) - done
            if may_roll and done >= 2 and left > 2:
                more = (builder.size - size) / done * left
                is_slow = (trace.steps - steps) / done * left > 10 * _MOST_UNROLLED
                is_large = more > _MOST_UNROLLED or (
                    left >= _LEAST_ROLLED and builder.size + more > _MOST_UNROLLED
                )
                if is_slow or (more > _MOST_UNROLLED_EARLY and (is_large or self.has_exits)):
                    may_roll, cost = False, ir.run_cost(builder.block[position:]) / done
                    if self._try_counted(numbers[done:], cost, trace.throws > throws):
                        return

    def _try_counted(self, numbers: range, cost: float, raises: bool) -> bool:
        """Roll the passes that are left, unless each would then take much longer than `cost`."""
        trace, trips, throws = self.trace, len(numbers), self.trace.throws

        def accept(body: ir.Block) -> bool:
            # An error that only a computed counter causes is not the model's.
            if trace.throws > throws and not raises:
                return False
            return ir.run_cost(body) < max(3 * cost + 60, cost * trips / 50 * (trips > 2000))

        if max(abs(numbers[0]), abs(numbers[-1])) >= 2**24:
            return False

        def value(counter: ir.Node) -> Scalar:
            whole = counter * numbers.step + numbers.start
            node = ir.cast(whole, trace.real)
            trace.counters[node] = (whole, *sorted((numbers[0], numbers[-1])))  # type: ignore[assignment]
            return Scalar(node, INT, None, False)

        leaves = has_node(self.node.body, ast.Break | ast.Return)
        try:
            return self.roll(
                value,
                lambda counter: counter + 1 < trips,
                ir.TRUE,
                accept,
                None if leaves else trips,
                trips + 1,
            )
        except ModelError:
            return False

    def over_progression(self, numbers: Progression) -> None:
        def nth(counter: ir.Node) -> Any:
            count = Scalar(ir.cast(counter, self.trace.real), INT, None, False)
            return binary("add", binary("mul", count, numbers.step), numbers.start)

        def within(number: Any) -> ir.Node:
            if numbers.stop is None:
                return ir.TRUE
            return truth(binary("lt" if numbers.step > 0 else "gt", number, numbers.stop))

        def masked_pass(number: Scalar) -> None:
            value = binary("add", binary("mul", number, numbers.step), numbers.start)
            under(within(value), lambda: self.one_pass(value))

        count = _most_passes(numbers)
        if is_worth_trying(self.node, count) and run_side_by_side(
            self.node, self.frame, count, masked_pass
        ):
            return
        most = MOST_PASSES if numbers.stop is None else _MOST_COUNTED_PASSES
        self.roll(nth, lambda counter: within(nth(counter + 1)), within(numbers.start), most=most)

    def over_count(self, counter: Any) -> None:
        while not self.has_exits:
            self.one_pass(next(counter))
        start = next(counter)
        self.over_progression(Progression(start, None, next(counter) - start))

    def while_true(self) -> None:
        refusal, guarded, start = None, 0, self.trace.builder.size
        for done in itertools.count():
            locate(self.node, self.frame)
            condition = test(self.node.test, self.frame)
            known = decided(condition)
            if known is False:
                return
            is_open = known is None or self.has_exits
            is_long = done > MOST_PASSES or self.trace.builder.size - start > _MOST_UNROLLED
            if refusal is None and (is_open or is_long):
                try:
                    self.roll(
                        lambda _: MISSING, lambda _: test(self.node.test, self.frame), condition
                    )
                    return
                except TooLarge:
                    raise
                except ModelError as error:
                    refusal = error
            if done > MOST_PASSES:
                refuse(
                    f"the model is too large: this loop has not ended after {MOST_PASSES:,} passes",
                    "Check that it ends, and compute what is constant outside the model",
                    TooLarge,
                )
            guarded += is_open
            if refusal is not None and guarded > MOST_GUARDED_PASSES:
                raise refusal
            branch(condition, lambda: None, self._finish)
            self.one_pass()

    def _finish(self) -> None:
        self.execute(self.node.orelse, self.frame)
        self.end.arrive()
        raise PathEnded


class _Zipped(NamedTuple):
    """A call of `zip` or `enumerate` that has not been made yet."""

    function: Any
    args: list[Any]
    options: dict[str, Any]


def _made(source: Any) -> Any:
    if type(source) is not _Zipped:
        return source
    return dispatch(operator.call, source.function, *map(_made, source.args), **source.options)


def _count_of(source: Any) -> int:
    """How many entries it has, if they can be had by their numbers, and else 0."""
    if type(source) is _Zipped:
        counts = {_count_of(x) for x in source.args[: 1 if source.function is enumerate else None]}
        return min(counts, default=0) if len(counts) == 1 or not source.options else 0
    source = live(source)
    if type(source) is range:
        return len(source) if max(abs(source.start), abs(source.stop)) < 2**24 else 0
    if type(source) in (list, tuple):
        return 0 if current().has_gaps and Maybe in map(type, source) else len(source)
    return source.shape[0] if type(source) in (*OWNERS, Stored, np.ndarray) and source.ndim else 0


def _most_passes(numbers: Progression) -> int:
    """Those of a range whose bounds are known in each pass of an outer loop, and else 0."""
    if numbers.stop is None or current().passes is None:
        return 0
    span = ir.table_of(real_node(binary("sub", numbers.stop, numbers.start)))
    return 0 if span is None else math.ceil(np.max(span.compact / numbers.step))


def _entry_of(source: Any, number: Scalar) -> Any:
    if type(source) is range:
        return binary("add", binary("mul", number, source.step), source.start)
    if type(source) is not _Zipped:
        return get_item(source, number)
    if source.function is zip:
        return tuple(_entry_of(each, number) for each in source.args)
    inner, start, *_ = *source.args, source.options.get("start", 0)
    return binary("add", number, start), _entry_of(inner, number)


def _zipped(node: ast.expr, frame: Frame) -> Any:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        function = evaluate(node.func, frame)
        if (function is zip or function is enumerate) and all(k.arg for k in node.keywords):
            args: list[Any] = []
            for each in node.args:
                if isinstance(each, ast.Starred):
                    args += elements(evaluate(each.value, frame))
                else:
                    args.append(_zipped(each, frame))
            return _Zipped(
                function, args, {str(k.arg): evaluate(k.value, frame) for k in node.keywords}
            )
    return evaluate(node, frame)


def _is_grid(node: ast.expr, frame: Frame) -> bool:
    """Whether it makes an iterator whose entries are settled, and which nothing else can hold."""
    match node:
        case ast.Call(ast.Name() as name):
            function = evaluate(name, frame)
        case ast.Call(ast.Attribute(ast.Name() as owner, attribute)):
            module = evaluate(owner, frame)
            function = vars(module).get(attribute) if type(module) is ModuleType else None
        case _:
            return False
    return function is np.ndindex or function is itertools.product


def _iterable(node: ast.expr, frame: Frame) -> Any:
    """What a `for` runs over. Only here may a `range` have computed bounds."""
    if not is_range(node, frame):
        return _zipped(node, frame)
    bounds = evaluate(ast.Tuple(node.args), frame)  # type: ignore[attr-defined]
    known, numbers = specialised(bounds, "the length of a loop")
    if known:
        return range(*numbers)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    for bound in (start, stop):
        if kind_of(bound) > INT:
            frame.trace.fail(truth(binary("mod", bound, 1.0)), TypeError)
    return Progression(start, stop, range(0, 0, step).step)


def run_for(node: ast.For, frame: Frame, execute: Execute) -> None:
    is_listed = _is_grid(node.iter, frame) and is_worth_trying(node, ir.MOST_UNROLLED + 1)
    source = _iterable(node.iter, frame)
    if is_listed:  # Passes that run side by side take their entries by number.
        source = tuple(elements(source))
    loop = _Loop(node, frame, execute)
    if type(source) is Progression:
        loop.run(loop.over_progression, source)
    elif type(source) is itertools.count:
        loop.run(loop.over_count, entries(source))
    else:
        loop.run(loop.over, source)


def run_while(node: ast.While, frame: Frame, execute: Execute) -> None:
    loop = _Loop(node, frame, execute)
    loop.run(loop.while_true)
