"""What a model says, as plain data. Nothing after this knows of libsbml or of SBML's levels."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .formulas import Formula, apply, as_number, as_truth
from .mathml import MathReader
from .places import Place


@dataclass(frozen=True)
class Variable:
    """Attributes:
    label: What its id means in a formula: for a species, its amount or its concentration.
    value: What the file gives, if anything, for the label `given`.
    factor: The parameter that converts a reaction's extent into a species' amount.
    """

    kind: Literal["compartment", "species", "parameter", "stoichiometry"]
    id: str
    place: Place
    label: str
    given: str
    value: float | None
    is_constant: bool
    compartment: str = ""
    is_boundary: bool = False
    factor: str = ""


class Reaction(NamedTuple):
    """`changes` has the net stoichiometry of each species."""

    place: Place
    law: Formula
    changes: dict[str, Formula]
    is_reversible: bool


class Rule(NamedTuple):
    place: Place
    formula: Formula


class Event(NamedTuple):
    id: str
    place: Place
    trigger: Formula
    delay: Formula | None
    priority: Formula | None
    assignments: dict[str, Formula]
    persistent: bool
    initial_value: bool
    uses_trigger_values: bool


@dataclass
class Contents:
    """Rules and assignments are listed by their variables' ids. Those with no math are left out."""

    place: Place
    variables: dict[str, Variable] = field(default_factory=dict)
    reactions: dict[str, Reaction] = field(default_factory=dict)
    assignments: dict[str, Rule] = field(default_factory=dict)
    rates: dict[str, Rule] = field(default_factory=dict)
    initial: dict[str, Rule] = field(default_factory=dict)
    algebraic: list[Rule] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    operators: set[str] = field(default_factory=set)


def contents_of(model: Any, file: str) -> Contents:
    return _Reader(model, Place(file).of(model)).contents


class _Reader:
    def __init__(self, model: Any, place: Place) -> None:
        self._model, self._place, self._math = model, place, MathReader(model)
        self.contents = found = Contents(place, operators=self._math.operators)
        self._declare_variables()
        self._labels = {name: each.label for name, each in found.variables.items()}
        self._labels |= {each.getId(): each.getId() for each in model.getListOfReactions()}
        for reaction in model.getListOfReactions():
            found.reactions[reaction.getId()] = self._reaction(reaction)
        for each in model.getListOfInitialAssignments():
            self._add_rule(found.initial, each, each.getSymbol())
        for each in model.getListOfRules():
            if not each.isAlgebraic():
                self._add_rule(
                    found.rates if each.isRate() else found.assignments, each, each.getVariable()
                )
            elif (formula := self._number(each, place.of(each))) is not None:
                found.algebraic.append(Rule(place.of(each), formula))
        found.events += filter(None, map(self._event, model.getListOfEvents()))
        self._refuse_conflicts()

    def _refuse_conflicts(self) -> None:
        """libsbml does not look for these once it has found a fault in the units."""
        found = self.contents
        ruled = {*found.assignments, *found.rates}
        for variable in (x for x in found.variables.values() if x.factor):
            self._require_variable(variable.factor, variable.place)
        for reaction in found.reactions.values():
            for name in reaction.changes.keys() & ruled:
                if not found.variables[name].is_boundary:
                    raise reaction.place.error(
                        f"changes {name!r}, which has a rule too. Make that a boundary species"
                    )
        for event in found.events:
            for name in event.assignments.keys() & found.assignments.keys():
                raise event.place.error(f"assigns to {name!r}, which an assignment rule determines")

    def _declare_variables(self) -> None:
        model = self._model
        for each in model.getListOfCompartments():
            self._declare("compartment", each, each.getSize() if each.isSetSize() else 1.0)
        for each in model.getListOfParameters():
            self._declare("parameter", each, each.getValue() if each.isSetValue() else None)
        for each in model.getListOfSpecies():
            self._declare_species(each)
        for reaction in model.getListOfReactions() if model.getLevel() > 2 else ():
            for each in (*reaction.getListOfReactants(), *reaction.getListOfProducts()):
                if each.isSetId():
                    self._declare("stoichiometry", each, _stoichiometry(each))

    def _declare(self, kind: Any, element: Any, value: float | None, name: str = "") -> None:
        is_constant, name = bool(name) or element.getConstant(), name or element.getId()
        place = self._place.of(element, f"{kind} {name!r}")
        self.contents.variables[name] = Variable(kind, name, place, name, name, value, is_constant)

    def _declare_species(self, species: Any) -> None:
        name, place = species.getId(), self._place.of(species)
        if (compartment := self._model.getCompartment(species.getCompartment())) is None:
            raise place.error(f"is in {species.getCompartment()!r}, which is no compartment")
        is_point = compartment.getSpatialDimensionsAsDouble() == 0 and not compartment.isSetSize()
        label = name if species.getHasOnlySubstanceUnits() or is_point else f"[{name}]"
        given, value = label, None
        if species.isSetInitialAmount():
            given, value = name, species.getInitialAmount()
        elif species.isSetInitialConcentration():
            given, value = f"[{name}]", species.getInitialConcentration()
        self.contents.variables[name] = Variable(
            *("species", name, place, label, given, value, species.getConstant()),
            compartment=compartment.getId(),
            is_boundary=species.getBoundaryCondition(),
            factor=species.getConversionFactor() or self._model.getConversionFactor(),
        )

    def _number(
        self, element: Any, place: Place, labels: Mapping[str, str] | None = None
    ) -> Formula | None:
        if element is None or not element.isSetMath():
            return None
        return as_number(self._math.read(element.getMath(), labels or self._labels, place))

    def _require_variable(self, name: str, place: Place) -> None:
        if name not in self.contents.variables:
            raise place.error(f"names {name!r}, which the model does not define as a variable")

    def _add_rule(self, rules: dict[str, Rule], element: Any, name: str) -> None:
        place = self._place.of(element, f"the {element.getElementName()} for {name!r}")
        self._require_variable(name, place)
        if (formula := self._number(element, place)) is not None:
            rules[name] = Rule(place, formula)

    def _reaction(self, reaction: Any) -> Reaction:
        place, law = self._place.of(reaction), reaction.getKineticLaw()
        if reaction.isSetFast() and reaction.getFast():
            raise place.error(
                "is marked as fast, and fast reactions are not simulated. Give it a high rate"
            )
        if law is None:
            if reaction.getNumReactants() or reaction.getNumProducts():
                raise place.error("has no kinetic law. Give it one, or delete it")
            return Reaction(place, 0.0, {}, is_reversible=False)
        local = {}
        for each in map(law.getParameter, range(law.getNumParameters())):
            name = local[each.getId()] = f"{reaction.getId()}.{each.getId()}"
            self._declare("parameter", each, each.getValue() if each.isSetValue() else None, name)
        terms: dict[str, list[Formula]] = {}
        for sign, side in (-1, reaction.getListOfReactants()), (1, reaction.getListOfProducts()):
            for each in side:
                self._require_variable(each.getSpecies(), place)
                count = self._number(each.getStoichiometryMath(), place)
                if count is None:
                    is_named = self._model.getLevel() > 2 and each.isSetId()
                    count = each.getId() if is_named else _stoichiometry(each)
                terms.setdefault(each.getSpecies(), []).append(
                    count if sign > 0 else apply("minus", count)
                )
        changes = {name: apply("plus", *each) for name, each in terms.items()}
        rate = self._number(law, place, ChainMap(local, self._labels))
        return Reaction(place, 0.0 if rate is None else rate, changes, reaction.getReversible())

    def _event(self, event: Any) -> Event | None:
        place, trigger, assignments = self._place.of(event), event.getTrigger(), {}
        if trigger is None or not trigger.isSetMath():
            return None
        for each in event.getListOfEventAssignments():
            self._require_variable(each.getVariable(), place)
            if (formula := self._number(each, place)) is not None:
                assignments[each.getVariable()] = formula
        return Event(
            event.getId(),
            place,
            as_truth(self._math.read(trigger.getMath(), self._labels, place)),
            self._number(event.getDelay(), place),
            self._number(event.getPriority(), place),
            assignments,
            trigger.getPersistent(),
            trigger.getInitialValue(),
            event.getUseValuesFromTriggerTime(),
        )


def _stoichiometry(reference: Any) -> float:
    is_unset = reference.getLevel() > 2 and not reference.isSetStoichiometry()
    return 1.0 if is_unset else reference.getStoichiometry() / reference.getDenominator()
