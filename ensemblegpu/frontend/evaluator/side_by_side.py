"""Runs the passes of a long loop side by side, with its counter as an array.

A loop over cells then gives the same IR as the slices that a NumPy user would write.

1. The names that the body only adds or appends to start from nothing. What each pass leaves in them
   is summed or appended afterwards. Meanwhile what they stood for cannot be used by another name.
2. Its other names start as lost, so a pass that needs the last one's value is refused.
3. A write at an index that depends on the counter needs a `Claim`, which checks the order.
4. Any other change to what was there before is refused.

A loop that is refused is run in turn, as any other is.
"""

from __future__ import annotations

import ast
import math
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ... import ir
from ...errors import ModelError
from ..arrays.claims import Claim, Unclaimed, claim_on, decline
from ..arrays.lanes import more_lanes
from ..arrays.making import asarray, collapsed, whole_of
from ..values.numbering import from_whole
from ..values.paths import PYTHON_ERRORS, changes_since, roll_back
from ..values.registry import dispatch
from ..values.source import own_nodes
from ..values.storage import (
    UNBORN,
    as_view,
    born,
    live,
    root_of,
    spoil,
    spoil_false_views,
    writable,
)
from ..values.symbolic import (
    BOOL,
    INT,
    LOST,
    MISSING,
    REAL,
    Array,
    Scalar,
    dtype_of,
    kind_of,
    number_kind,
)
from ..values.trace import MOST_ELEMENTS, Ambition, PathEnded, current
from .containers import elements, get_item
from .frames import Frame
from .operators import binary, in_place

_SUMS = (ast.Add, ast.Sub)
_SCOPES = (ast.FunctionDef, ast.Lambda)
# Each array that the loop writes to is found by an attempt of its own.
_MOST_ATTEMPTS = 32
# A loop of more passes than this is run so if it is within another that is, or holds one.
_FEW_NESTED = 4


class Passes(NamedTuple):
    """A loop that is being run. All share the claims, by the `id` of their containers."""

    claims: dict[int, Claim]


def sum_update(statement: ast.AST) -> tuple[ast.expr, ast.operator, ast.expr] | None:
    """The parts of `x += term` or `x = x + term`, or the same with a minus."""
    if isinstance(statement, ast.AugAssign) and isinstance(statement.op, _SUMS):
        return statement.target, statement.op, statement.value
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        (target,), value = statement.targets, statement.value
        if isinstance(value, ast.BinOp) and isinstance(value.op, _SUMS):
            is_same = ast.unparse(value.left) == ast.unparse(target)
            return (target, value.op, value.right) if is_same else None
    return None


class _Names:
    """What a loop does with the variables of its frame.

    Attributes:
        sums: Those that it only adds to, each with whether it does so in place.
        lists: Those that it only appends to.
        assigned: The others that it sets.
    """

    def __init__(self, loop: ast.For, frame: Frame) -> None:
        nodes = [node for part in (loop.target, *loop.body) for node in ast.walk(part)]
        left = Counter(node.id for node in nodes if isinstance(node, ast.Name))
        if not frame.is_comprehension:
            inner = (x for x in own_nodes(frame.definition.body) if isinstance(x, _SCOPES))
            left.update(x.id for each in inner for x in ast.walk(each) if isinstance(x, ast.Name))
        sums: dict[str, set[bool]] = {}
        lists, stored = set(), set()
        for node in nodes:
            if isinstance(node, ast.Name) and isinstance(getattr(node, "ctx", None), ast.Store):
                stored.add(node.id)
            elif (update := sum_update(node)) and isinstance(update[0], ast.Name):
                is_in_place = isinstance(node, ast.AugAssign)
                sums.setdefault(update[0].id, set()).add(is_in_place)
                left[update[0].id] -= 1 if is_in_place else 2
            match node:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"))):
                    lists.add(name)
                    left[name] -= 1
        own = frame.variables
        self.sums = {
            name: any(ways)
            for name, ways in sums.items()
            if not left[name] and len(ways) == 1 and name in own and name not in lists
        }
        self.lists = sorted(
            x for x in lists - sums.keys() if not left[x] and type(own.get(x)) is list
        )
        self.assigned = sorted((stored & (own.keys() | frame.definition.locals)) - self.sums.keys())


def is_worth_trying(loop: ast.For, count: int) -> bool:
    trace, nodes = current(), list(own_nodes(loop.body))
    if trace.ambition < Ambition.LOOPS or count * math.prod(trace.lanes) > MOST_ELEMENTS:
        return False
    if any(isinstance(node, ast.Return | ast.Yield | ast.YieldFrom) for node in nodes):
        return False
    if _can_break(loop.body):
        return False
    holds_loops = any(isinstance(node, ast.For | ast.comprehension) for node in nodes)
    is_nested = trace.passes is not None or (holds_loops and trace.numbering is not None)
    return count > (_FEW_NESTED if is_nested else ir.MOST_UNROLLED)


def _can_break(body: Any) -> bool:
    """Whether it can leave its own loop early."""
    return any(
        isinstance(node, ast.Break)
        or _can_break(
            node.orelse if isinstance(node, ast.For | ast.While) else ast.iter_child_nodes(node)
        )
        for node in body
    )


def run_side_by_side(
    loop: ast.For, frame: Frame, count: int, one_pass: Callable[[Scalar], None]
) -> bool:
    """Run the passes, given each one's number. If that gives False, nothing has changed."""
    trace, names = current(), _Names(loop, frame)
    is_outermost, wanted, seen = trace.passes is None, list[Any](), dict[int, Any]()
    for _ in range(_MOST_ATTEMPTS):
        attempt = _Attempt(frame, names, count)
        try:
            if attempt.run(one_pass, wanted, seen):
                trace.has_run_passes = True
                return True
        except Unclaimed as needed:
            if not is_outermost:
                raise
            if not attempt.has_used_claims:
                return False  # Each pass makes an array of its own.
            wanted.append(needed.container)
        except (ModelError, PathEnded, ir.NotANumber, *PYTHON_ERRORS):
            return False
    return False


class _Attempt:
    def __init__(self, frame: Frame, names: _Names, count: int) -> None:
        self._frame, self._names, self._count = frame, names, count
        self.has_used_claims = True

    def run(
        self, one_pass: Callable[[Scalar], None], wanted: list[Any], seen: dict[int, Any]
    ) -> bool:
        """False if it must be run again, to tell which of the arrays that it changes are new."""
        trace, before = current(), dict(self._frame.variables)
        outer, mark, is_kept = trace.passes, len(trace.log), False
        saved = trace.failed, trace.waiting, trace.steps, trace.builder.size, trace.first_error
        conditions, claims = trace.conditions, outer.claims if outer else {}
        records = {claim: claim.record() for claim in claims.values()}
        growing = trace.growing
        try:
            trace.logged = set()
            zeros = self._set_aside(before, wanted)
            start = len(trace.log)
            claims.update((id(each), Claim(each)) for each in wanted)
            trace.passes, trace.logged = Passes(claims), set()
            trace.conditions, trace.failed = conditions if outer else (), ir.FALSE
            with more_lanes((self._count,)):
                self._begin(zeros)
                one_pass(Scalar(self._counter(), INT, None, False))
                if not self._changes_nothing_else(start, before, seen):
                    return False
                for claim in claims.values():
                    if not claim.keeps_order(records.get(claim), trace.lanes):
                        decline("a pass needs what another leaves")
                found = self._results()
            failed, is_kept = trace.failed, True
        finally:
            self.has_used_claims = all(claim.is_written for claim in claims.values())
            roll_back(mark)
            trace.passes, trace.conditions, trace.growing = outer, conditions, growing
            trace.failed, trace.waiting = saved[:2]
            if not is_kept:
                trace.steps, trace.builder.size, trace.first_error = saved[2:]
                for claim, record in records.items():
                    claim.go_back(record)
            for claim in () if outer else claims.values():
                claim.release(keep=is_kept)
        trace.failed = trace.failed | (trace.predicate & failed)
        self._finish(before, found)
        return True

    def _counter(self) -> ir.Node:
        trace = current()
        return ir.table(
            np.arange(self._count).reshape(-1, *[1] * (len(trace.lanes) - 1)), trace.real
        )

    def _set_aside(self, before: dict[str, Any], wanted: list[Any]) -> dict[str, Any]:
        """Make unusable what would be out of date in a pass, and give each sum's zero."""
        trace, zeros = current(), {}
        for name in self._names.lists:
            if id(before[name]) in trace.growing:
                decline("it appends to one list by two names")
            trace.growing |= {id(before[name])}
        for memory in wanted:
            if type(memory) is not list:
                spoil_false_views(memory)
        for name in self._names.sums:
            total = before[name]
            if number_kind(total) is None and not isinstance(total, Array | np.ndarray):
                decline("it adds to something other than numbers")
            require_plain_sum(total)
            zeros[name] = np.zeros(np.shape(total), dtype_of(total)) if np.ndim(total) else 0
        for name, is_in_place in self._names.sums.items():
            if is_in_place and number_kind(before[name]) is None:
                total = writable(live(before[name]))
                if claim_on(total) or any(each is root_of(total.cells) for each in wanted):
                    decline("it adds to a view of an array that it writes to")
                spoil(total.cells)
        return zeros

    def _begin(self, zeros: dict[str, Any]) -> None:
        for name in self._names.assigned:
            self._frame.store(name, LOST)
        for name in self._names.lists:
            self._frame.store(name, born([]))
        for name, zero in zeros.items():
            self._frame.store(name, born(zero) if np.ndim(zero) else zero)

    def _changes_nothing_else(
        self, mark: int, before: dict[str, Any], seen: dict[int, Any]
    ) -> bool:
        variables, names, is_sure = self._frame.variables, self._names, True
        own = {*names.assigned, *names.lists, *names.sums}
        if any(before.get(name, MISSING) is not variables[name] for name in variables.keys() - own):
            decline("it sets a variable in some other way")
        is_second = bool(seen)
        for identity, (container, first, _) in changes_since(mark).items():
            if container is variables or first is UNBORN:
                continue
            # An array that two attempts both change was there before the loop.
            if type(container) is not np.ndarray or identity in seen:
                decline("it changes what another pass would see")
            seen[identity], is_sure = container, is_second
        return is_sure

    def _results(self) -> dict[str, Any]:
        """The whole value and the shape of what each pass leaves, and what it was taken from."""

        def left(value: Any) -> tuple[Any, tuple[int, ...], Any]:
            if number_kind(value) is not None:
                return value, (), value
            value = live(collapsed(value))
            if not isinstance(value, Array | np.ndarray):
                decline("it collects something other than numbers")
            return whole_of(value), value.shape, value

        variables, names = self._frame.variables, self._names
        found: dict[str, Any] = {name: left(variables[name]) for name in names.sums}
        for name in names.sums:
            require_plain_sum(found[name][0])
        found.update((name, list(map(left, live(variables[name])))) for name in names.lists)
        return found | {name: variables.get(name, LOST) for name in names.assigned}

    def _finish(self, before: dict[str, Any], found: dict[str, Any]) -> None:
        def by_pass(value: Any, shape: tuple[int, ...]) -> Any:
            value = value if type(value) is Scalar else asarray(value).items[()]
            return _call(np.moveaxis, from_whole(value, (*shape, self._count)), -1, 0)

        def like(number: Any, value: Any) -> Any:
            is_python = not (
                value.numpy if type(value) is Scalar else isinstance(value, np.generic)
            )
            return _call(np.ndarray.item, asarray(number)) if is_python else number

        def column(value: Any, shape: tuple[int, ...], source: Any) -> list[Any]:
            array = by_pass(value, shape)
            if isinstance(source, Array | np.ndarray):
                # They may be views, or all one array, so what could tell is run in turn.
                as_view(array, source)
            elif kind_of(value) < REAL:
                return [like(x, value) for x in elements(array)]
            return list(elements(array))

        for name in self._names.assigned:
            value = found[name]
            if type(value) is Scalar:
                is_plain = value.integer is None
                value = like(get_item(by_pass(value, ()), -1), value) if is_plain else LOST
            self._frame.store(name, value if number_kind(value) is not None else LOST)
        for name, is_in_place in self._names.sums.items():
            total = _call(np.sum, by_pass(*found[name][:2]), 0)
            total = total if found[name][1] else like(total, found[name][0])
            self._frame.store(
                name, (in_place if is_in_place else binary)("add", before[name], total)
            )
        for name in self._names.lists:
            columns = [column(*each) for each in found[name]]
            writable(before[name]).extend(x for row in zip(*columns, strict=True) for x in row)


def require_plain_sum(value: Any) -> None:
    """Decline a total or a term whose type makes it matter how the terms are grouped."""
    if kind_of(value) is BOOL or (kind_of(value) is INT and dtype_of(value) != np.int64):
        decline("its sum is of truth values, or may wrap around")


def _call(function: Any, *args: Any) -> Any:
    return dispatch(operator.call, function, *args)
