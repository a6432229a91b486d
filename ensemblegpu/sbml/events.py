"""SBML's events as the functions and options of `TriggeredEvent`s."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..events import TriggeredEvent
from .contents import Event
from .equations import Equations, id_of
from .formulas import Formula
from .printing import Printer
from .script import Script

# Firings that may wait: for an event with no delay, for one with a delay, and for all of those.
_PENDING, _LEAST_DELAYED, _ALL_DELAYED = 8, 32, 512


class WrittenEvent(NamedTuple):
    """The arguments of a `TriggeredEvent`, with its functions by name."""

    functions: dict[str, str]
    options: dict[str, Any]

    def made(self, namespace: Mapping[str, Any]) -> TriggeredEvent:
        functions = {role: namespace[name] for role, name in self.functions.items()}
        return TriggeredEvent(**functions, **self.options)


def write_events(script: Script) -> list[WrittenEvent]:
    events = script.equations.events
    delayed = sum(event.delay is not None for event in events)
    room = max(_ALL_DELAYED // max(delayed, 1), _LEAST_DELAYED)
    return [_written(script, x, x.id or f"event{k}", room) for k, x in enumerate(events)]


def _written(script: Script, event: Event, name: str, room: int) -> WrittenEvent:
    functions = {"condition": script.returning(f"{name}_trigger", "state", event.trigger)}
    options: dict[str, Any] = {
        "persistent": event.persistent,
        "at_start": not event.initial_value,
        "max_pending": _PENDING if event.delay is None else room,
        "allow_zeno": True,  # Other simulators do, and the SBML Test Suite expects it.
        "record": 0,
    }
    for role, formula in ("delay", event.delay), ("priority", event.priority):
        if isinstance(formula, float) and formula >= 0:
            options[role] = formula
        elif formula is not None:
            functions[role] = script.returning(f"{name}_{role}", "state", formula)
    assignments = event.assignments
    early = {
        k: x for k, x in assignments.items() if event.uses_trigger_values and type(x) is not float
    }
    if early:
        functions["values"] = script.returning(f"{name}_values", "state", list(early.values()))
        assignments = assignments | {each: ("value", float(k)) for k, each in enumerate(early)}
    if assignments:
        functions["affect"] = _affect(script, event, f"{name}_affect", assignments, bool(early))
    return WrittenEvent(functions, options)


def _affect(
    script: Script, event: Event, name: str, assignments: dict[str, Formula], has_values: bool
) -> str:
    """A concentration is assigned in the old size, and amounts stay as a compartment changes."""
    equations, changes = script.equations, {}
    for target, formula in assignments.items():
        variable = equations.variables[target]
        if variable.label in equations.states:
            changes[variable.label] = formula
        else:
            changes[target] = "times", formula, variable.compartment
    resized = _resized(equations, event, set(changes))

    def ending(printer: Printer) -> list[str]:
        lines = [f"new[{equations.states[k]}] = {printer.text(x)}" for k, x in changes.items()]
        for label, size in resized.items():
            after = script.call(size, "t", "new", f"{size}_size")
            lines.append(f"new[{equations.states[label]}] *= {printer.text(size)} / {after}")
        return ["new = y.copy()", *lines, "return new"]

    formulas = [*changes.values(), *resized.values()]
    return script.function(name, "affect" if has_values else "state", formulas, ending)


def _resized(equations: Equations, event: Event, changed: set[str]) -> dict[str, str]:
    """The states that are concentrations in a compartment whose size may change, with that."""
    found = {}
    for label in (x for x in equations.states if x[0] == "[" and x not in equations.constraints):
        size = equations.variables[id_of(label)].compartment
        sources = set(equations.needed([size], is_present=True))
        if not sources.isdisjoint(equations.constraints):
            raise event.place.error(
                f"may change the size of {size!r} through an algebraic rule, and {id_of(label)!r} "
                "has a rate rule for its concentration there. Give the size an assignment rule"
            )
        if not sources.isdisjoint(changed):
            found[label] = size
    return found
