"""Writes functions of a model's quantities as the source of a Python module, and runs that."""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal

from .equations import UNSET, Equations, input_of
from .formulas import START, TIME, Formula
from .printing import Names, Printer, is_numpys

_GIVEN = '''def {given}(value, otherwise, scale=1.0):
    """An input that is left unset takes the model's own value, and still has its derivative."""
    if value == {unset}:
        return otherwise + (value - {unset}) * scale
    return value * scale
'''

Signature = Literal["start", "history", "slope", "state", "affect"]


class Script:
    """Attributes:
    inputs: What the dict of inputs is called. No id has that name, so none is mistaken for it.
    """

    def __init__(self, equations: Equations) -> None:
        self.equations, self.names = equations, Names()
        ids = {label.partition(".")[0] for label in equations.inputs}
        self.inputs, self._unset, self._given = (
            self.names.fresh(x, ids) for x in ("p", "UNSET", "given")
        )
        self._functions: list[str] = []
        self._helpers: dict[Formula, str] = {}
        self._uses_given = False

    @property
    def source(self) -> str:
        head = ["import numpy as np"]
        head += ["from scipy.special import gamma"] * (
            "factorial" in self.equations.contents.operators
        )
        functions = self._functions
        if self._uses_given:
            head.append(f"\n{self._unset} = {UNSET!r}")
            functions = [_GIVEN.format(given=self._given, unset=self._unset), *functions]
        return "\n\n".join(["\n".join(head) + "\n", *functions])

    def run(self) -> dict[str, Any]:
        """Its functions, by name. The front end finds their source as a traceback would."""
        source = self.source
        file = f"<sbml {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        namespace: dict[str, Any] = {"__name__": "__sbml__"}
        exec(compile(source, file, "exec"), namespace)
        return namespace

    def returning(self, wish: str, signature: Signature, result: Formula | list[Formula]) -> str:
        """Add a function that returns a value or a list of them, and give its name."""

        def ending(printer: Printer) -> list[str]:
            if not isinstance(result, list):
                return [f"return {printer.text(result)}"]
            return ["return [", *(f"    {printer.text(each)}," for each in result), "]"]

        return self.function(
            wish, signature, result if isinstance(result, list) else [result], ending
        )

    def function(
        self,
        wish: str,
        signature: Signature,
        formulas: Collection[Formula],
        ending: Callable[[Printer], Sequence[str]],
    ) -> str:
        """Add a function that computes what the formulas need, and ends in these lines."""
        equations, name = self.equations, self.names.fresh(wish)
        printer = Printer(lambda formula: self._special(formula, printer, signature == "history"))
        lines = []
        for label in equations.needed(formulas, is_present=True):
            if label in equations.states:
                text = f"y[{equations.states[label]}]"
            else:
                text = printer.text(formula := equations.formula(label))
                text = text if is_numpys(formula) else f"np.float64({text})"
            lines.append(f"{self.names.of(label)} = {text}")
        p, past = self.inputs, ", *, past" * equations.reads_past(formulas)
        parameters = {
            "start": p,
            "history": f"t, {p}",
            "slope": f"t, y, past, {p}",
            "state": f"t, y, {p}{past}",
            "affect": f"t, y, {p}, values{past}",
        }[signature]
        body = "".join(f"    {line}\n" for line in (*lines, *ending(printer)))
        self._functions.append(f"def {name}({parameters}):\n{body}")
        return name

    def call(self, formula: Formula, time: str, state: str, wish: str) -> str:
        """The text for a formula's value at another time and state."""
        if formula in self.equations.states:
            return f"{state}[{self.equations.states[formula]}]"  # type: ignore[index]
        if formula not in self._helpers:
            self._helpers[formula] = self.returning(wish, "state", formula)
        past = ", past=past" * self.equations.reads_past([formula])
        return f"{self._helpers[formula]}({time}, {state}, {self.inputs}{past})"

    def _special(self, formula: Any, printer: Printer, is_history: bool) -> str | None:
        if isinstance(formula, str):
            return self.names.of(formula)
        if (label := input_of(formula)) is not None:
            # A sweep may hold integers, truths or Python's floats, which have other arithmetic.
            return f"np.float64({self.inputs}[{label!a}])"
        match formula:
            case ("time",):
                return "t"
            case ("start",):
                return "t" if is_history else "np.float64(0.0)"
            case ("value", k):
                return f"values[{k:.0f}]"
            case ("given", *operands):
                self._uses_given = True
                return f"{self._given}({printer.listed(operands[: 2 + (operands[2] != 1)])})"
            case ("delay", inner, delay):
                time = printer.text(("plus", TIME, ("minus", delay)))
                state = f"past({time})" if self.equations.reads_states(inner) else "None"
                return self.call(inner, time, state, "delayed")
            case ("earlier", inner, delay):
                if (key := ("earlier", inner)) not in self._helpers:
                    self._helpers[key] = self.returning("earlier", "history", inner)
                time = printer.text(("plus", START, ("minus", delay)))
                return f"{self._helpers[key]}({time}, {self.inputs})"
        return None
