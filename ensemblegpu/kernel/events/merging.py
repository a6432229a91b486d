"""One model that stands for those of all the events of a group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from ... import ir
from ..model.context import Context
from ..model.model import Model
from ..vectors import LONGEST_UNROLLED, Vector, VectorVariable
from .group import Group
from .outlines import Outline, Use, reads_few

# Models that differ in more numbers keep their own code, since a GPU thread holds every table.
_MOST_COLUMNS = LONGEST_UNROLLED - 1


class _Case(NamedTuple):
    """Code that some of the events share, and what they each have for the constants that differ."""

    outline: Outline
    places: Sequence[int]
    uses: dict[tuple[ir.Node, ...], list[Use]]


class Merged:
    """Models that differ only in numbers share their code, and a branch chooses among the rest.

    Args:
        models: One for each event, of `(t, y)`. None gives the `usual` values.
        usual: A number for the values that a model lacks, or None for those of y.
        picks: The model takes only the states that it reads, if they are few. So its cost does not
            grow with the others.
        takes_state: Without this, the models take nothing.

    Attributes:
        model: Of `(t, pick(y))`, or of `operands`. Its context says which event's it is.
    """

    def __init__(
        self,
        group: Group,
        models: Sequence[Model | None],
        usual: float | None = 0,
        *,
        picks: bool = False,
        takes_state: bool = True,
    ) -> None:
        given = [model for model in models if model]
        first, self._group = given[0], group
        self._reads: list[list[list[int]] | None] = [None]
        self.operands: tuple[ir.Node, ...] = ()
        is_long = picks and first.width > LONGEST_UNROLLED
        if not (group.is_looped or (is_long and reads_few(first))):
            self.model = first
            return
        self._real, self._usual = first.real, usual
        self._size = max(model.size for model in given)
        self._modes = next((model.context for model in given if model.context), None)
        sizes = [first.width, *([self._modes.size] if self._modes else [])]
        if not takes_state:
            sizes, self.operands = [], (ir.const(0, first.real),)
        outlines = {
            place: Outline(model, sizes or None, usual)
            for place, model in enumerate(models)
            if model
        }
        self._reads = [
            _table([each.reads[v] for each in outlines.values()]) if picks else None
            for v in range(len(sizes))
        ]
        self._picked = [reads is not None for reads in self._reads]
        self._cases = _cases(outlines, self._picked, self._size)
        self._columns = _columns(self._cases, group.size)
        sizes = [len(reads) if reads else n for reads, n in zip(self._reads, sizes, strict=True)]
        self._context = Context(len(self._columns) + sum(sizes[1:]))
        self._context.read = self._read_context
        self.model = Model.define(first.name, first.real, sizes[:1], self._body)

    def pick(self, y: Vector) -> Vector:
        """What the event's model takes of the states, or of anything in their layout."""
        return self._pick(y, self._reads[0])

    def ready(self, y: Vector) -> Vector:
        """The same items, laid out ahead of a loop so that `pick` need not copy them."""
        is_indexed = any(len(set(column)) > 1 for column in self._reads[0] or ())
        return Vector.viewing(y.in_memory()) if is_indexed and not y.is_looped else y

    def _pick(self, vector: Vector, reads: list[list[int]] | None) -> Vector:
        if reads is None:
            return vector
        indices = [self._group.constant(column, ir.I32) for column in reads]
        if all(map(ir.is_const, indices)):
            return Vector.of(vector[index.attr] for index in indices)
        items = vector if vector.is_looped else vector.in_memory()
        return Vector.of(items[index] for index in indices)

    def _read_context(self) -> Vector:
        own = Vector.of(self._group.constant(column, self._real) for column in self._columns)
        if self._modes is None:
            return own
        return Vector.joined([own, self._pick(self._modes.get(), self._reads[1])])

    def _body(self, t: ir.Node, *vectors: Vector) -> tuple[Vector, ir.Node]:
        context, count = self._context.get(), len(self._columns)
        given = [*vectors, context[count:]] if self._modes else vectors
        given = [Vector.viewing(x.in_memory()) if x.size > LONGEST_UNROLLED else x for x in given]
        if self._usual is None:
            values = VectorVariable(given[0])
        else:
            values = VectorVariable(Vector.filled(self._size, ir.const(self._usual, self._real)))
        failed = ir.variable(ir.FALSE)

        def emit(case: _Case) -> None:
            changes: dict[Use, ir.Node] = {}
            for column, (constants, uses) in enumerate(case.uses.items(), start=1):
                changes |= dict.fromkeys(uses, _as_one_of(constants, context[column]))
            failed.set(case.outline.emit(t, given, self._picked, changes, values))

        arms: list[Callable[[], None]] = [partial(emit, case) for case in self._cases]
        if len(self._cases) in self._columns[0]:
            arms.append(lambda: None)
        _branch(context[0], arms)
        return values.get(), failed.get()


def _table(reads: Sequence[list[int] | None]) -> list[list[int]] | None:
    """For each picked item, which one it is for each event."""
    known = [each for each in reads if each is not None]
    if len(known) < len(reads):
        return None
    longest = max(known, key=len) or [0]
    return [[each[i] if i < len(each) else x for each in known] for i, x in enumerate(longest)]


def _cases(outlines: dict[int, Outline], picked: Sequence[bool], size: int) -> list[_Case]:
    alike: defaultdict[Hashable, dict[int, dict[Use, ir.Node]]] = defaultdict(dict)
    for place, outline in outlines.items():
        key, constants = outline.split(picked, size)
        alike[key][place] = constants
    cases = []
    for members in alike.values():
        places = list(members)
        uses: defaultdict[tuple[ir.Node, ...], list[Use]] = defaultdict(list)
        columns = zip(*(each.values() for each in members.values()), strict=True)
        for use, column in zip(members[places[0]], columns, strict=True):
            if len(set(column)) > 1:
                uses[column].append(use)
        if len(uses) <= _MOST_COLUMNS:
            cases.append(_Case(outlines[places[0]], places, uses))
        else:
            cases += [_Case(outlines[place], [place], {}) for place in places]
    return cases


def _columns(cases: Sequence[_Case], events: int) -> list[list[float]]:
    """For each event, the number of its case, and then its constants."""
    columns: list[list[float]] = [[len(cases)] * events]
    columns += [[0] * events for _ in range(max(len(case.uses) for case in cases))]
    for number, case in enumerate(cases):
        for row, place in enumerate(case.places):
            columns[0][place] = number
            for column, constants in zip(columns[1:], case.uses, strict=False):
                column[place] = constants[row].attr
    return columns


def _as_one_of(constants: Sequence[ir.Node], number: ir.Node) -> ir.Node:
    if constants[0].type.is_float:
        return number
    # An index must be in range even where the column holds the numbers of another case.
    values = [constant.attr for constant in constants]
    return ir.cast(ir.clamp(number, min(values), max(values)), constants[0].type)


def _branch(number: ir.Node, arms: Sequence[Callable[[], None]], first: int = 0) -> None:
    """Run the arm of that number, which is found by bisection."""
    if len(arms) == 1:
        return arms[0]()
    half = len(arms) // 2
    with ir.when(number < first + half):
        _branch(number, arms[:half], first)
    with ir.otherwise():
        _branch(number, arms[half:], first + half)
