"""`read_sbml`, and the model that it gives."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..problem import DDEProblem, JumpProblem, ODEProblem
from .contents import contents_of
from .document import check_document, read_document
from .equations import Equations, equations_of, id_of, input_of
from .events import WrittenEvent, write_events
from .formulas import START, Formula
from .jumps import write_reactions
from .networks import write_derivatives
from .script import Script


def read_sbml(path: str | os.PathLike[str]) -> SBMLModel:
    """Read a file of SBML, which may be compressed with gzip. It needs the extra `sbml`.

    Raises:
        ModelError: The file is broken, or has something that cannot be simulated. The message
            gives the element's id and line.
    """
    document = read_document(path := Path(path))
    contents = contents_of(document.getModel(), str(path))
    check_document(document, path)
    return SBMLModel(equations_of(contents))


class SBMLModel:
    """What `read_sbml` gives. `"S"` names a species' amount, and `"[S]"` its concentration.

    Attributes:
        source: The Python that its differential equations run.
    """

    def __init__(self, equations: Equations) -> None:
        self._equations, script = equations, Script(equations)
        self._all = [*equations.slopes, *equations.of_events, *equations.quantities]
        self._is_delayed = equations.reads_past(self._all)
        if self._is_delayed:
            self._refuse_with_delays()
        start, slope = ("history", "slope") if self._is_delayed else ("start", "state")
        self._y0 = script.returning("initial", start, equations.starts)  # type: ignore[arg-type]
        self._fun = write_derivatives(script, slope)  # type: ignore[arg-type]
        self._events = write_events(script)
        self._script, self.source = script, script.source

    @cached_property
    def species(self) -> dict[str, float]:
        """The initial amount of each."""
        return self._values(k for k, x in self._equations.variables.items() if x.kind == "species")

    @cached_property
    def parameters(self) -> dict[str, float]:
        """The initial value of each that can be swept. A local one is named as `"reaction.k"`."""
        variables, inputs = self._equations.variables, self._equations.inputs
        return self._values(
            k for k, x in variables.items() if x.kind == "parameter" and k in inputs
        )

    @cached_property
    def compartments(self) -> dict[str, float]:
        """The initial size of each."""
        variables = self._equations.variables
        return self._values(k for k, x in variables.items() if x.kind == "compartment")

    @property
    def reactions(self) -> tuple[str, ...]:
        """Their ids, which as outputs give their rates."""
        return tuple(self._equations.contents.reactions)

    def problem(
        self,
        t_span: Sequence[float],
        *,
        sweep: Any = None,
        stochastic: bool = False,
        paths: int = 1,
    ) -> Any:
        """An `ODEProblem`; a `DDEProblem` if the model has delays; or a `JumpProblem`.

        Args:
            sweep: By id, the values of parameters and compartments, and the initial values of
                species. One that is swept takes the place of its own initial assignment.
            stochastic: Treat amounts as counts, and kinetic laws as the rates of single reactions.
            paths: How many stochastic paths each row of the sweep has.
        """
        equations = self._equations
        common = {"args": (self._inputs(),), "sweep": sweep, "state_names": list(equations.states)}
        if stochastic:
            found = self._jump_problem(t_span, paths, common)
        elif paths != 1:
            raise ValueError("paths is for a stochastic model: pass stochastic=True")
        else:
            namespace = self._script.run()
            common["events"] = _made(self._events, namespace)
            if equations.constraints:
                common["mass_matrix"] = self._mass_matrix()
            kind = DDEProblem if self._is_delayed else ODEProblem
            found = kind(namespace[self._fun], t_span, namespace[self._y0], **common)
        vars(found)["_taken_names"] = frozenset({"y0", "t_span"} & equations.inputs.keys())
        self._check(found)
        return found

    def outputs(self, ids: Iterable[str]) -> dict[str, str | Callable[..., Any]]:
        """For `outputs=`: species, compartments, parameters, and the rates of reactions.

        Each value also serves as the `g` of a summary.
        """
        equations, script = self._equations, Script(self._equations)
        labels, known = [ids] if isinstance(ids, str) else list(ids), equations.quantities
        for label in (x for x in labels if x not in known):
            raise ValueError(f"the model has nothing named {label!r}{_hint(label, known)}")
        computed = (label for label in labels if label not in equations.states)
        names = {x: script.returning(f"output_{script.names.of(x)}", "state", x) for x in computed}
        namespace = script.run()
        return {x: namespace[names[x]] if x in names else x for x in labels}

    def __repr__(self) -> str:
        contents = self._equations.contents
        count = sum(each.kind == "species" for each in contents.variables.values())
        return (
            f"<SBMLModel {contents.place.what.removeprefix('model ')}: {count} species, "
            f"{len(contents.reactions)} reactions, {len(contents.events)} events>"
        )

    def _inputs(self) -> dict[str, Any]:
        """NumPy's numbers follow IEEE 754, as SBML's do."""
        return {label: np.float64(value) for label, value in self._equations.inputs.items()}

    def _values(self, ids: Iterable[str]) -> dict[str, float]:
        labels = {name: self._equations.initial(name) for name in ids}
        return dict(zip(labels, self._evaluate(list(labels.values())), strict=True))

    def _evaluate(self, formulas: list[Formula]) -> list[float]:
        """At the start."""
        script = Script(self._equations)
        name = script.returning("initial", "start", formulas)
        with np.errstate(all="ignore"):
            return [float(value) for value in script.run()[name](self._inputs())]

    def _mass_matrix(self) -> Any:
        from scipy import sparse

        equations = self._equations
        return sparse.diags_array([float(x not in equations.constraints) for x in equations.states])

    def _jump_problem(self, t_span: Sequence[float], paths: int, common: dict[str, Any]) -> Any:
        if self._is_delayed:
            raise self._place_of_delay().error("has a delay, which a stochastic model cannot")
        script = Script(self._equations)
        rates, changes, y0 = write_reactions(script, self._evaluate)
        events = write_events(script)
        namespace = script.run()
        common |= {"paths": paths, "events": _made(events, namespace)}
        return JumpProblem(namespace[rates], changes, t_span, namespace[y0], **common)

    def _place_of_delay(self) -> Any:
        equations = self._equations
        rules = {**equations.contents.assignments, **equations.contents.rates}
        places = {
            k: rules[id_of(k)].place if id_of(k) in rules else x
            for k, x in equations.quantities.items()
        }
        labels = (x for x in equations.needed(self._all) if x in places)
        return next(
            (places[x] for x in labels if equations.reads_past([x])), equations.contents.place
        )

    def _refuse_with_delays(self) -> None:
        equations = self._equations
        for label in equations.constraints:
            raise equations.variables[id_of(label)].place.error(
                "is determined by an algebraic rule with no explicit solution, in a model with "
                "delays. Make it an assignment rule"
            )
        if "rate_of" in equations.contents.operators:
            for name, rule in equations.contents.initial.items():
                if START in equations.contents_of([equations.initial(name)]):
                    raise rule.place.error(
                        "depends on the time, in a model with both delay and rateOf. The rates "
                        "before the start are then not simulated"
                    )

    def _check(self, problem: Any) -> None:
        equations, swept = self._equations, list(problem.sweep)
        for name in swept:
            if name in equations.quantities and name not in equations.inputs:
                raise ValueError(f"{name!r} cannot be swept, since the model computes it")
            if name in equations.inputs and f"[{name}]" in swept:
                raise ValueError(f"{name!r} and '[{name}]' are the same input: sweep only one")
        used = [*equations.starts, *equations.slopes, *equations.of_events]
        if equations.undefined:
            given = set(map(id_of, swept))
            for label in filter(None, map(input_of, equations.contents_of(used))):
                if label in equations.undefined and id_of(label) not in given:
                    raise equations.undefined[label].place.error(
                        "has no value. Give it one, or sweep it"
                    )
        moves = problem.t_span[0] != 0 or any(
            name in swept for name in {"t_span", "t_span[0]"} - equations.inputs.keys()
        )
        is_anchored = self._is_delayed and "rate_of" in equations.contents.operators
        if moves and (is_anchored or START in equations.contents_of(used)):
            raise ValueError(
                "the model's initial values are those of time 0, so t_span must start there. To "
                "see only later times, choose t_eval"
            )


def _made(events: Iterable[WrittenEvent], namespace: dict[str, Any]) -> list[Any]:
    return [event.made(namespace) for event in events]


def _hint(name: Any, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), list(known), 1)
    return f". Did you mean {close[0]!r}?" if close else ""
