"""Turning the passes of a Python loop into one IR loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ... import ir
from ..values.dtypes import kind_held
from ..values.numbering import Numbered, numbers_of
from ..values.paths import Change, attempt, changes_since, differing, roll_back, same
from ..values.storage import OWNERS, UNBORN, live, may_share, root_of, touch
from ..values.symbolic import MISSING, Choice, Maybe, number_kind
from ..values.trace import PathEnded, current, refuse
from .carried import Fixed, is_array_sum, nodes_of, value_of, widened
from .containers import truth

# Far more than an iteration that converges takes. Past it the member fails, where it would hang.
MOST_PASSES = 10_000
# Each tracing finds more that the loop carries, as one variable feeds the next. Few chains are
# longer.
_MOST_ATTEMPTS = 24


def _entry(container: Any, key: Any) -> Any:
    if type(container) is dict:
        return container.get(key, MISSING)
    if key is ...:
        return Numbered(container.copy(), kind_held(Numbered(container).held))
    return container[key] if type(container) is list else container.flat[key]


def _changed_keys(change: Change) -> list[Any]:
    _, before, after = change
    if type(before) is np.ndarray:
        if before.dtype != object:
            return [...] if (before != after).any() else []
        return differing(before, after)
    if type(before) is list and len(before) != len(after):
        refuse(
            "a list grows or shrinks in a loop whose length depends on computed values",
            "Keep a running total, or the last few values, in variables",
        )
    keys = {**before, **after} if type(before) is dict else range(len(before))
    return [key for key in keys if not same(_entry(before, key), _entry(after, key))]


class Roll:
    """An IR loop in the making. Its body is traced until what it carries has settled.

    Args:
        one_pass: Traces the body, given the number of passes before it as an integer node.
        control: Holds whether the loop is `"running"`, which a pass updates.
        trips: The number of passes if that is known, when `control` is ignored.
        most: Otherwise, the number of passes after which the member fails.
    """

    def __init__(
        self,
        one_pass: Callable[[ir.Node], None],
        control: dict[str, Any],
        trips: int | None = None,
        most: int = MOST_PASSES,
    ) -> None:
        self.trace = current()
        self.one_pass, self.control, self.trips, self.most = one_pass, control, trips, most
        self.places: dict[tuple[int, Any], tuple[Any, Any]] = {}
        # A container that two attempts both change was there before the loop.
        self.seen: dict[int, Any] = {}
        # By `id`, the memory of the arrays that sums have ended a pass with.
        self.totals: dict[int, np.ndarray] = {}
        self.outer = self.trace.builder.block
        self.block: ir.Block = []
        # What the places hold at the start and at the end of a pass.
        self.around_pass: tuple[list[Any], list[Any]] = ([], [])

    def build(self, accept: Callable[[ir.Block], bool]) -> bool:
        """Emit the loop, unless `accept` turns down its body."""
        builder, was_stable = self.trace.builder, False
        for _ in range(_MOST_ATTEMPTS):
            self.block = []
            size = builder.size
            with builder.nested(self.block):
                finals, failed, has_widened, has_strangers = self._attempt()
            if not accept(next(node.blocks[0] for node in self.block[::-1] if node.blocks)):
                builder.size = size
                return False
            if not has_widened and (was_stable or not has_strangers):
                builder.block.extend(self.block)
                entered = self._values()
                self._install(iter(finals))
                self._mark_shared(entered)
                self.trace.failed = self.trace.failed | (self.trace.predicate & failed)
                return True
            was_stable, builder.size = not has_widened, size
        refuse("the types of this loop's variables keep changing", "Give each one type and shape")

    def _values(self) -> list[Any]:
        return [_entry(container, key) for (_, key), (container, _) in self.places.items()]

    def _nodes(self) -> list[ir.Node]:
        forms = (form for _, form in self.places.values())
        return list(itertools.chain.from_iterable(map(nodes_of, forms, self._values())))

    def _install(self, nodes: Iterator[ir.Node]) -> list[Any]:
        made: list[Any] = []
        for (_, key), (container, form) in self.places.items():
            touch(container)
            if key is ...:
                container[...] = numbers_of(value_of(form, nodes, []))
                continue
            target = container.flat if type(container) is np.ndarray else container
            target[key] = value_of(form, nodes, made)
        return made

    def _mark_shared(self, entered: list[Any]) -> None:
        """The loop gives copies, where Python may give an array that another name has too."""
        groups: list[tuple[set[int], list[Any], list[Any]]] = []
        for first, start, end, final in zip(
            entered, *self.around_pass, self._values(), strict=True
        ):
            copies, sources = list(_arrays_in(final)), list(_arrays_in(end))
            if not copies:
                continue
            sources += _arrays_in(first)
            memories = set(map(_memory, (*sources, *_arrays_in(start))))
            for group in [group for group in groups if group[0] & memories]:
                groups = [other for other in groups if other is not group]
                for pair in itertools.product(copies, group[1]):
                    may_share(*pair)
                memories, copies = memories | group[0], copies + group[1]
                sources += group[2]
            groups.append((memories, copies, sources))
        for _, copies, sources in groups:
            for pair in itertools.product(copies, sources):
                may_share(*pair)

    def _attempt(self) -> tuple[list[ir.Node], ir.Node, bool, bool]:
        trace = self.trace
        if trace.lanes:
            raise ir.NotANumber("a loop of computed length cannot be run for many lanes")
        variables = [ir.holder(node) for node in self._nodes()]
        failed = ir.variable(ir.FALSE)
        if self.trips is not None:
            with ir.loop(0, self.trips) as counter:
                outcome = self._body(counter, variables, failed, None)
        else:
            passes = ir.variable(0, ir.I32)
            running = ir.variable(trace.predicate & truth(self.control["running"]) & ~trace.failed)
            with ir.repeat_while(running):
                counter = passes.get()
                outcome = self._body(counter, variables, failed, running)
                passes.set(counter + 1)
                failed.set(failed.get() | (running.get() & (counter + 1 >= self.most)))
                running.set(running.get() & ~failed.get())
        can_fail = self.trips is None or outcome[0]
        return [v.get() for v in variables], failed.get() if can_fail else ir.FALSE, *outcome[1:]

    def _body(
        self,
        counter: ir.Node,
        variables: list[Any],
        failed: ir.Variable,
        running: ir.Variable | None,
    ) -> tuple[bool, bool, bool]:
        """Whether a pass can fail, has widened a form, and has changed a new container."""
        trace = self.trace
        mark, conditions, failed_before = len(trace.log), trace.conditions, trace.failed
        entered = self._values()
        trace.conditions, trace.failed, trace.logged = (), ir.FALSE, set()
        trace.loops.append((self.outer, self.block))
        try:
            copies = self._install(variable.get() for variable in variables)
            started = self._values()
            start, trace.logged = len(trace.log), set()
            try:
                attempt(self.one_pass, counter)
            except PathEnded:
                roll_back(start)
            changes = changes_since(start)
            has_widened, has_strangers = self._widen(changes)
            self._refuse_lost_writes(changes, copies, entered, started)
            if not has_widened:
                self.around_pass = (started, self._values())
                for variable, node in zip(variables, self._nodes(), strict=True):
                    variable.set(node)
            if running is not None:
                running.set(truth(self.control["running"]))
            failed.set(failed.get() | trace.failed)
            return trace.failed is not ir.FALSE, has_widened, has_strangers
        finally:
            roll_back(mark)
            trace.loops.pop()
            trace.conditions, trace.failed = conditions, failed_before

    def _is_private_sum(self, place: tuple[int, Any], entered: Any) -> bool:
        """Whether this started as a number, and is now an array that no other name has."""
        ends = dict(zip(self.places, self._values(), strict=True))
        end = ends.pop(place)
        if not is_array_sum(self.places[place][1]) or number_kind(entered) is None:
            return False
        options = [option for _, option in end.options] if type(end) is Choice else [end]
        roots = {id(root): root for root in map(_root, _arrays_in(options))}
        # An array that an earlier attempt ended with too was there before the loop.
        taken = {*self.totals, *(id(_root(x)) for x in _arrays_in(list(ends.values())))}
        self.totals.update(roots)
        is_plain = all(type(x) in (*OWNERS, np.ndarray, int, float) for x in options)
        return is_plain and taken.isdisjoint(roots)

    def _refuse_lost_writes(
        self, changes: dict[int, Change], copies: list[Any], entered: list[Any], started: list[Any]
    ) -> None:
        """A pass works on copies of what the loop rebinds, so other names would miss its writes."""
        written = {_memory(value) for value in (*copies, *entered)} & changes.keys()
        for place, first, start in zip(self.places, entered, started, strict=False):
            own = written.intersection(map(_memory, _arrays_in(start)))
            if own and self._is_private_sum(place, first):
                written -= own
        if written:
            refuse(
                "a loop whose length depends on computed values both rebinds an array or list and"
                " changes it in place",
                "Write `x = x + step` for `x += step`, or `x[:] = new` for `x = new`",
            )

    def _widen(self, changes: dict[int, Change]) -> tuple[bool, bool]:
        forms = {place: form for place, (_, form) in self.places.items()}
        has_strangers = False
        for identity, change in changes.items():
            if change.before is UNBORN:
                continue
            if type(change.before) is np.ndarray and identity not in self.seen:
                has_strangers = True
                self.seen[identity] = change.container
                continue
            for key in _changed_keys(change):
                first = (change.container, Fixed(_entry(change.before, key)))
                self.places.setdefault((identity, key), first)
        for (identity, key), (container, form) in self.places.items():
            self.places[identity, key] = (container, widened(form, _entry(container, key)))
        return forms != {place: form for place, (_, form) in self.places.items()}, has_strangers


def _arrays_in(value: Any) -> Iterator[Any]:
    if type(value) is Choice:
        value = [option for _, option in value.options]
    if type(value) is Maybe:
        yield from _arrays_in(value.value)
    elif isinstance(value, list | tuple):
        for item in live(value):
            yield from _arrays_in(item)
    elif type(value) in (*OWNERS, np.ndarray):
        yield value


def _root(array: Any) -> np.ndarray:
    return root_of(array.cells if type(array) in OWNERS else array)


def _memory(value: Any) -> int:
    """The `id` under which changes to the value are logged."""
    if type(value) is np.ndarray:
        entry = current().stand_ins.get(id(root_of(value)))
        value = value if entry is None else entry[1]
    return id(root_of(value.cells)) if type(value) in OWNERS else id(value)
