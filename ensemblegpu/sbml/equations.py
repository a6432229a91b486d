"""The meaning of a model: its states, its inputs, and a formula for every other quantity."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator

from .algebraic import solved, unknowns_of
from .contents import Contents, Event, Rule, Variable
from .formulas import (
    START,
    TIME,
    Formula,
    apply,
    labels_in,
    operator_of,
    parts,
    rewritten,
    scaled,
)
from .places import Place

# An input with this value is left to the model. It is exact in float32, and no quantity has it.
UNSET = -1.75 * 2.0**-100
# Stands in for the states of a model that has none.
NO_STATE = "(none)"


class _Cycle(Exception):
    def __init__(self, labels: list[str]) -> None:
        self.labels = labels


def equations_of(contents: Contents) -> Equations:
    unknowns = unknowns_of(contents)
    formulas = {
        name: solved(x.formula, contents.variables[name].label) for name, x in unknowns.items()
    }
    explicit = {name: formula for name, formula in formulas.items() if formula is not None}
    historic: set[str] = set()
    while True:
        try:
            found = Equations(contents, unknowns, explicit, historic)
        except _Cycle as cycle:
            ids = list(map(id_of, cycle.labels))
            if coupled := [name for name in ids if name in explicit]:
                del explicit[coupled[0]]
                continue
            rules = contents.initial | contents.assignments | contents.reactions
            place = next((rules[name].place for name in ids if name in rules), contents.place)
            raise place.error(f"depends on itself: {' uses '.join(cycle.labels)}") from None
        if not (more := found.constants_with_a_history()):
            return found
        historic |= more


def id_of(label: str) -> str:
    return label.removeprefix("init(").strip("[]')")


class Equations:
    """Args:
        unknowns: The variables of the algebraic rules.
        explicit: The formulas of those that are solved for by hand.
        historic: Constants that differ before the start, and must be states for a delay to see it.

    Attributes:
        states: The number of each, by its label. A species is an amount unless it has a rule.
        constraints: For each algebraic state, what is zero.
        stoichiometry: By reaction and species, the change in amount for a unit of the extent.
        inputs: By label, the values that can be swept and differentiated in.
    """

    def __init__(
        self,
        contents: Contents,
        unknowns: dict[str, Rule],
        explicit: dict[str, Formula],
        historic: Collection[str],
    ) -> None:
        self.contents, self.variables = contents, contents.variables
        self.states: dict[str, int] = {}
        self.inputs: dict[str, float] = {}
        self.undefined: dict[str, Variable] = {}
        self._unknowns, self._constants = unknowns, set[str]()
        self._formulas: dict[str, Formula] = {}
        self._uses: dict[str, list[str]] = {}
        self._assigned = {name: x.formula for name, x in contents.assignments.items()} | explicit
        self.stoichiometry = {
            (name, species): scaled(count, variable.factor) if variable.factor else count
            for name, reaction in contents.reactions.items()
            for species, count in reaction.changes.items()
            if not ((variable := self.variables[species]).is_boundary or variable.is_constant)
            if count != 0
        }
        self._terms: dict[str, list[Formula]] = {}
        for (name, species), count in self.stoichiometry.items():
            self._terms.setdefault(species, []).append(scaled(count, name))
        self._reset = {name for event in contents.events for name in event.assignments}
        for variable in self.variables.values():
            self._classify(variable, variable.id in historic)
        self.states = self.states or {NO_STATE: 0}
        self.constraints = {
            self.variables[name].label: self._resolved(*rule)
            for name, rule in unknowns.items()
            if name not in explicit
        }
        self.events = list(map(self._event, contents.events))
        for variable in self.variables.values():
            self._define(variable)
        for name, reaction in contents.reactions.items():
            self._formulas[name] = self._resolved(reaction.place, reaction.law)
        for label in self.states:
            self._formulas[f"{label}'"] = self._change(label)
        given = [x for x in self.variables.values() if x.id not in self._assigned]
        for variable in given:
            self._define_start(variable)
        self._admit_other_measures([x for x in given if x.kind == "species"])
        self.needed(list(self._formulas))
        self._refuse_guessed_starts()

    def initial(self, label: str) -> str:
        return label if label in self._constants else f"init({label})"

    def formula(self, label: str) -> Formula:
        """That of a label which is no state."""
        if label not in self._formulas:
            inner = label.removeprefix("init(")[:-1]
            self._formulas[label] = (
                0.0 if inner == NO_STATE else self._at_start(self._formulas[inner])
            )
        return self._formulas[label]

    def needed(self, formulas: Iterable[Formula], *, is_present: bool = False) -> list[str]:
        """The labels that these depend on, each after those that it uses.

        Args:
            is_present: Leave out what is needed only at the earlier time of a delay.
        """

        def uses(label: str) -> list[str]:
            if label in self.states:
                return []
            if is_present and self.has_delays:
                return _present_labels(self.formula(label))
            if label not in self._uses:
                self._uses[label] = labels_in(self.formula(label))
            return self._uses[label]

        first = [
            x for each in formulas for x in (_present_labels if is_present else labels_in)(each)
        ]
        done: dict[str, None] = {}
        path: dict[str, Iterator[str]] = {"": iter(first)}
        while path:
            label = next(next(reversed(path.values())), None)
            if label is None:
                done[path.popitem()[0]] = None
            elif label in path:
                raise _Cycle([*list(path)[list(path).index(label) :], label])
            elif label not in done:
                path[label] = iter(uses(label))
        return list(done)[:-1]

    def contents_of(self, formulas: Collection[Formula]) -> Iterator[Formula]:
        """All the parts of these formulas, and of those that they depend on."""
        labels = self.needed(formulas)
        for formula in (*formulas, *(self.formula(x) for x in labels if x not in self.states)):
            yield from parts(formula)

    def reads_states(self, formula: Formula) -> bool:
        return not self.states.keys().isdisjoint(self.needed([formula]))

    def reads_past(self, formulas: Collection[Formula]) -> bool:
        found = self.contents_of(formulas) if self.has_delays else ()
        return any(
            x[0] == "delay" and self.reads_states(x[1]) for x in found if isinstance(x, tuple)
        )

    @property
    def has_delays(self) -> bool:
        return "delay" in self.contents.operators

    @property
    def starts(self) -> list[Formula]:
        return [self.initial(label) for label in self.states]

    @property
    def slopes(self) -> list[Formula]:
        return [self.constraints.get(x, self._formulas[f"{x}'"]) for x in self.states]

    @property
    def of_events(self) -> list[Formula]:
        found = ((x.trigger, x.delay, x.priority, *x.assignments.values()) for x in self.events)
        return [formula for each in found for formula in each if formula is not None]

    @property
    def quantities(self) -> dict[str, Place]:
        """The labels that a user may ask for."""
        found = {name: each.place for name, each in self.contents.reactions.items()}
        for name, each in self.variables.items():
            found |= dict.fromkeys((name, f"[{name}]") if each.compartment else (name,), each.place)
        return found

    def constants_with_a_history(self) -> set[str]:
        labels = self._constants if self.has_delays else ()
        return {id_of(label) for label in labels if START in self.contents_of([label])}

    def _classify(self, variable: Variable, has_history: bool) -> None:
        """Compartments come before their species."""
        name = variable.id
        if name in self._assigned:
            return
        if name in self.contents.rates or name in self._unknowns:
            self.states[variable.label] = len(self.states)
        elif name in self._terms or name in self._reset or has_history:
            self.states[name] = len(self.states)
        else:
            self._constants.add(name)
            if variable.compartment in self._constants:
                self._constants.add(f"[{name}]")

    def _define(self, variable: Variable) -> None:
        name, label, size = variable.id, variable.label, variable.compartment
        if name in self._assigned:
            place = (self.contents.assignments.get(name) or self._unknowns[name]).place
            self._formulas[label] = self._resolved(place, self._assigned[name])
        if size and label != name and (name in self._assigned or label in self.states):
            self._formulas[name] = "times", label, size
        elif size and f"[{name}]" not in self._constants:
            self._formulas[f"[{name}]"] = "divide", name, size

    def _change(self, label: str) -> Formula:
        """The rate of a state that is not algebraic."""
        name = id_of(label)
        if name in self.contents.rates:
            return self._resolved(*self.contents.rates[name])
        if name not in self._terms:
            return 0.0
        return self._resolved(self.variables[name].place, apply("plus", *self._terms[name]))

    def _define_start(self, variable: Variable) -> None:
        name, label, rule = variable.id, variable.given, self.contents.initial.get(variable.id)
        if rule:
            label, self.inputs[variable.label] = variable.label, UNSET
            value: Formula = "given", _input(label), self._at_start(self._resolved(*rule)), 1.0
        else:
            value, self.inputs[label] = (
                _input(label),
                math.nan if variable.value is None else variable.value,
            )
            if variable.value is None and name in self._unknowns:
                self.inputs[label] = 1.0
            elif variable.value is None:
                self.undefined[label] = variable
        self._formulas[self.initial(label)] = value
        if variable.compartment:
            other, operator = (f"[{name}]", "divide") if label == name else (name, "times")
            size = self.initial(variable.compartment)
            self._formulas[self.initial(other)] = operator, self.initial(label), size

    def _admit_other_measures(self, species: list[Variable]) -> None:
        """Make an input of the amount where the file gives a concentration, and the reverse."""
        sizes = {x.compartment: self.initial(x.compartment) for x in species}
        ids = {name: list(map(id_of, self.needed([size]))) for name, size in sizes.items()}
        kinds = {name: each.kind for name, each in self.variables.items()}
        # A size that rests on the species cannot also be what converts them.
        plain = {name for name in sizes if "species" not in map(kinds.get, ids[name])}
        for each in (x for x in species if x.compartment in plain):
            amount, concentration, size = each.id, f"[{each.id}]", sizes[each.compartment]
            if amount in self.inputs:
                own, other, scale = amount, concentration, size
            else:
                own, other, scale = concentration, amount, ("divide", 1.0, size)  # type: ignore[assignment]
            first = self._formulas[self.initial(own)]
            self._formulas[self.initial(own)] = "given", _input(other), first, scale
            if other == amount:
                self._formulas[self.initial(other)] = (
                    "given",
                    _input(other),
                    ("times", first, size),
                    1.0,
                )
            self.inputs[other] = UNSET
        self._uses.clear()

    def _refuse_guessed_starts(self) -> None:
        guessed = {f"init({label})": label for label in self.constraints}
        starts = [self.initial(x) for x in self.states if x not in self.constraints]
        for label in self.needed([*starts, *sorted(self._constants)]) if guessed else ():
            if label in guessed:
                raise self._unknowns[id_of(label)].place.error(
                    f"determines {id_of(label)!r}, on which an initial value depends, and that "
                    "has no explicit formula. Make it an assignment rule"
                )

    def _event(self, event: Event) -> Event:
        def resolved(formula: Formula | None) -> Formula | None:
            return None if formula is None else self._resolved(event.place, formula)

        return event._replace(
            trigger=self._resolved(event.place, event.trigger),
            delay=resolved(event.delay),
            priority=resolved(event.priority),
            assignments={k: self._resolved(event.place, x) for k, x in event.assignments.items()},
        )

    def _at_start(self, formula: Formula) -> Formula:
        def change(part: Formula) -> Formula:
            if isinstance(part, tuple) and part[0] == "delay":
                return "earlier", *part[1:]
            return self.initial(part) if isinstance(part, str) else START if part == TIME else part

        return rewritten(formula, change)

    def _resolved(self, place: Place, formula: Formula) -> Formula:
        """With no `rateOf` in it."""

        def change(part: Formula) -> Formula:
            if not isinstance(part, tuple) or part[0] != "rate_of":
                return part
            rate = self._rate_of(part[1], place)
            # Nothing moves before the start.
            return ("piecewise", rate, ("geq", TIME, 0.0), 0.0) if self.has_delays else rate

        return rewritten(formula, change) if "rate_of" in self.contents.operators else formula

    def _rate_of(self, label: str, place: Place) -> Formula:
        name = id_of(label)
        if name in self._assigned or name in self._unknowns or name in self.contents.reactions:
            raise place.error(
                f"needs the rate of change of {name!r}, which a formula determines. rateOf takes "
                "only what changes by reactions or by a rate rule"
            )
        if label in self.states or label == name:
            return f"{label}'" if label in self.states else 0.0
        size, rate = self.variables[name].compartment, self._rate_of(name, place)
        if (growth := self._rate_of(size, place)) != 0:
            rate = "plus", rate, ("minus", ("times", label, growth))
        return "divide", rate, size


def _input(label: str) -> Formula:
    """The label is part of the operator, since it is no quantity that the formula uses."""
    return (f"input {label}",)


def input_of(formula: Formula) -> str | None:
    operator = operator_of(formula) or ""
    return operator.removeprefix("input ") if operator.startswith("input ") else None


def _present_labels(formula: Formula) -> list[str]:
    found, pending = [], [formula]
    while pending:
        if isinstance(part := pending.pop(), str):
            found.append(part)
        elif isinstance(part, tuple):
            pending += part[2:] if part[0] in ("delay", "earlier") else part[:0:-1]
    return found
