"""The derivatives of a large network, with the laws that have one form written once, on arrays.

The kernel then has a loop where it would have a line for each reaction.
"""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence

from .equations import Equations
from .formulas import Formula, operator_of, parts
from .printing import Printer
from .script import Script, Signature

# A line for each reaction runs faster, and is kept for as long as it compiles in seconds.
LEAST_REACTIONS = 1200
# Shorter arrays would be unrolled again.
_LEAST_ALIKE = 24
_ELEMENTWISE = {"plus", "minus", "times", "divide", "power", "exp", "ln", "sqrt"}
_LONGEST_CHAIN = 12


def write_derivatives(script: Script, signature: Signature) -> str:
    """Give the function's name."""
    equations = script.equations
    if len(equations.contents.reactions) >= LEAST_REACTIONS:
        network = _Network(script)
        if network.groups:
            return script.function("derivatives", signature, network.formulas, network.lines)
    return script.returning("derivatives", signature, equations.slopes)


class _Network:
    """Attributes:
    groups: For each form of law, the leaves of each of its reactions, by id.
    """

    def __init__(self, script: Script) -> None:
        self._names, self._equations = script.names, (equations := script.equations)
        self._sizes = _sizes(equations)
        # The states whose slopes are rows of the stoichiometric matrix, and the others.
        self._rows = _rows(equations)
        slopes = enumerate(equations.slopes)
        self._others = {k: slope for k, slope in slopes if k not in self._rows and slope != 0}
        names = list(dict.fromkeys(name for row in self._rows.values() for name in row))
        alike: defaultdict[Formula, dict[str, list[Formula]]] = defaultdict(dict)
        for name in names:
            law, leaves = equations.formula(name), list[Formula]()
            if all(_is_elementwise(part) for part in parts(law) if isinstance(part, tuple)):
                alike[self._form(law, leaves)][name] = leaves
        self.groups = {
            form: each
            for form, each in alike.items()
            if len(each) >= _LEAST_ALIKE and {("amount",), ("concentration",)} & set(parts(form))
        }
        grouped = {name: leaves for each in self.groups.values() for name, leaves in each.items()}
        self._single = [name for name in names if name not in grouped]
        self._order = {name: k for k, name in enumerate([*grouped, *self._single])}
        leaves = [x for each in grouped.values() for x in each]
        others = (x for x in leaves if x not in equations.states and x not in self._sizes)
        self._factors = {leaf: k for k, leaf in enumerate(dict.fromkeys(others))}

    @property
    def formulas(self) -> list[Formula]:
        return [*self._factors, *self._sizes.values(), *self._single, *self._others.values()]

    def lines(self, printer: Printer) -> list[str]:
        states = self._equations.states
        k, c, v, dy = map(self._names.fresh, ("factors", "concentrations", "rates", "slopes"))
        lines = [f"{k} = np.array([{printer.listed(self._factors)}])"] * bool(self._factors)
        if self._sizes:
            sizes = [self._sizes.get(f"[{label}]", 1.0) for label in states]
            text = f"np.array([{printer.listed(sizes)}])"
            lines.append(f"{c} = y / {printer.text(sizes[0]) if len(set(sizes)) == 1 else text}")

        def column(kind: Formula, leaves: Sequence[Formula]) -> str:
            if kind != ("factor",):
                places = [states[str(leaf).strip("[]")] for leaf in leaves]
                return f"{'y' if kind == ('amount',) else c}[{places}]"
            is_shared = len(set(leaves)) == 1
            return (
                printer.text(leaves[0])
                if is_shared
                else f"{k}[{[self._factors[x] for x in leaves]}]"
            )

        lines.append(f"{v} = np.concatenate([")
        for form, group in self.groups.items():
            columns = iter(zip(*group.values(), strict=True))
            leaf = Printer(lambda x, at=columns: column(x, next(at)) if len(x) == 1 else None)  # type: ignore[arg-type, misc]
            lines.append(f"    {leaf.text(form)},")
        lines += [f"    [{printer.listed(self._single)}],"] * bool(self._single) + ["])"]
        entries = [
            (i, self._order[name], n) for i, row in self._rows.items() for name, n in row.items()
        ]
        rows, places, counts = map(list, zip(*entries, strict=True))
        lines.append(
            f"{dy} = np.bincount({rows}, np.array({counts}) * {v}[{places}], {len(states)})"
        )
        rest = [f"{dy}[{i}] = {printer.text(slope)}" for i, slope in self._others.items()]
        return [*_wrapped(lines), *rest, f"return {dy}"]

    def _form(self, formula: Formula, leaves: list[Formula]) -> Formula:
        """With the kind of each leaf in its place. An exponent that is a number stays."""
        if not isinstance(formula, tuple):
            leaves.append(formula)
            if formula in self._equations.states:
                return ("amount",)
            return ("concentration",) if formula in self._sizes else ("factor",)
        if formula[0] == "power" and isinstance(formula[2], float):
            return "power", self._form(formula[1], leaves), formula[2]
        return formula[0], *(self._form(x, leaves) for x in formula[1:])


def _is_elementwise(formula: tuple[Formula, ...]) -> bool:
    return operator_of(formula) in _ELEMENTWISE and len(formula) <= _LONGEST_CHAIN


def _sizes(equations: Equations) -> dict[Formula, Formula]:
    """For the concentrations of the states that are amounts, their compartments."""
    variables = (equations.variables.get(label) for label in equations.states)
    return {x.label: x.compartment for x in variables if x and x.label != x.id}


def _rows(equations: Equations) -> dict[int, dict[str, float]]:
    """For the states that only reactions change, and by plain numbers, those numbers."""
    rows: defaultdict[int, dict[str, Formula]] = defaultdict(dict)
    for (name, species), count in equations.stoichiometry.items():
        rows[equations.states[species]][name] = count
    return {
        k: row  # type: ignore[misc]
        for k, row in sorted(rows.items())
        if all(isinstance(x, float) and abs(x) < float("inf") for x in row.values())
    }


def _wrapped(lines: Iterable[str]) -> list[str]:
    """Each has its breaks within brackets."""
    found = []
    for line in lines:
        head, bracket, rest = line.partition("[")
        marked = head.replace(" ", "\0") + bracket + rest
        pieces = textwrap.wrap(
            marked, 96, subsequent_indent=" " * 8, break_long_words=False, break_on_hyphens=False
        )
        found += [piece.replace("\0", " ") for piece in pieces]
    return found
