"""From libsbml's math to formulas, with function definitions written out."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from ..support.extras import optional
from .formulas import FALSE, RELATIONS, TIME, TRUE, Formula, apply, as_number, as_truth
from .places import Place

# With function definitions written out. A chain of sums, products or pieces counts as one level.
DEEPEST_FORMULA, LONGEST_FORMULA, MOST_TERMS = 64, 100_000, 2_000_000

_CONSTANTS: dict[str, Formula] = {
    **{"e": math.e, "pi": math.pi, "true": TRUE, "false": FALSE, "time": TIME},
    "avogadro": 6.02214179e23,
}
_CIRCULAR = [
    f"{arc}{f}{h}" for arc in ("", "arc") for f in ("sin", "cos", "tan") for h in ("", "h")
]
_RECIPROCALS = {"sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "csch": "sinh"}
_RECIPROCALS["coth"] = "tanh"
_OF_ONE = {
    *("abs", "exp", "ln", "floor", "ceiling", "factorial", "not", "rate_of", *_CIRCULAR),
    *(arc + name for arc in ("", "arc") for name in _RECIPROCALS),
}
_OF_TWO = {"divide", "power", "rem", "quotient", "implies", "delay"}
_OF_MANY = {"plus", "times", "and", "or", "xor", "min", "max", "piecewise", *RELATIONS}
_COUNTS = {**dict.fromkeys(_OF_ONE, (1,)), **dict.fromkeys(_OF_TWO, (2,))}
_COUNTS |= dict.fromkeys(("minus", "root", "log"), (1, 2))  # type: ignore[arg-type]
_FAMILIES = (
    "AST_FUNCTION_",
    "AST_LOGICAL_",
    "AST_RELATIONAL_",
    "AST_CONSTANT_",
    "AST_NAME_",
    "AST_",
)


class _Scope(NamedTuple):
    """What ids mean: labels, or within a function its arguments, each with the caller's scope."""

    labels: Mapping[str, str]
    arguments: Mapping[str, tuple[Any, _Scope]]
    calls: tuple[str, ...] = ()


class MathReader:
    """Attributes:
    operators: Those that have been met.
    """

    def __init__(self, model: Any) -> None:
        libsbml = optional("libsbml", "sbml")
        self._names = {
            code: next(name.removeprefix(x) for x in _FAMILIES if name.startswith(x)).lower()
            for name, code in vars(libsbml).items()
            if name.startswith("AST_") and isinstance(code, int)
        }
        self._functions = {each.getId(): each for each in model.getListOfFunctionDefinitions()}
        self._terms = 0
        self.operators: set[str] = set()

    def read(self, node: Any, labels: Mapping[str, str], place: Place) -> Formula:
        """`labels` has that of each id which may be used."""
        self._place, self._last_term = place, min(self._terms + LONGEST_FORMULA, MOST_TERMS)
        return self._formula(node, _Scope(labels, {}), 0)

    def _formula(self, node: Any, scope: _Scope, depth: int) -> Formula:
        self._terms += 1
        if depth > DEEPEST_FORMULA or self._terms > self._last_term:
            raise self._place.error(
                f"has too large a formula. With functions written out, one may be "
                f"{DEEPEST_FORMULA} levels deep and have {LONGEST_FORMULA:,} terms, and all "
                f"together {MOST_TERMS:,}"
            )
        name = self._names.get(node.getType(), "unknown")
        if name == "name":
            return self._named(node.getName(), scope, depth)
        if name in ("integer", "real", "rational"):
            return float(node.getValue())
        if name == "real_e":  # libsbml would multiply by a rounded power of ten.
            mantissa, _, exponent = f"{node.getMantissa()!r}".partition("e")
            is_finite = math.isfinite(float(mantissa))
            return float(
                f"{mantissa}e{int(exponent or 0) + node.getExponent()}" if is_finite else mantissa
            )
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name == "function":
            return self._call(node, scope, depth)
        if name not in _OF_MANY and name not in _COUNTS:
            raise self._place.error(f"uses {node.getName() or name!r}, which is not simulated")
        count = node.getNumChildren()
        if count not in _COUNTS.get(name, (count,)) or (name in ("min", "max") and not count):
            raise self._place.error(f"gives {name} {count} operands")
        self.operators.add(name)
        name, operands = self._chained(node, name)
        found = [self._formula(each, scope, depth + 1) for each, _ in operands]
        if name == "rate_of" and not isinstance(found[0], str):
            raise self._place.error("takes rateOf of a formula, but it needs an id")
        signs = (is_subtracted for _, is_subtracted in operands)
        pairs = zip(found, signs, strict=True)
        return _applied(name, [apply("minus", as_number(x)) if sign else x for x, sign in pairs])

    def _chained(self, node: Any, name: str) -> tuple[str, list[tuple[Any, bool]]]:
        """The operands of a chain such as ((a + b) - c) + d, each with whether it is subtracted."""

        def opened(node: Any) -> tuple[str, list[tuple[Any, bool]]]:
            own = self._names.get(node.getType(), "")
            found = [(node.getChild(k), False) for k in range(node.getNumChildren())]
            if own == "minus" and len(found) == 2:
                return "plus", [found[0], (found[1][0], True)]
            return own, found

        name, operands = opened(node)
        while name in ("plus", "times", "and", "or") and operands:
            inner, more = opened(operands[0][0])
            if inner != name or not more:
                break
            operands[:1] = more
        while name == "piecewise" and len(operands) % 2:
            inner, more = opened(operands[-1][0])
            if inner != name:
                break
            operands[-1:] = more
        return name, operands

    def _named(self, name: str, scope: _Scope, depth: int) -> Formula:
        if name in scope.arguments:
            return self._formula(*scope.arguments[name], depth)
        if name not in scope.labels:
            raise self._place.error(f"uses {name!r}, which the model does not define as a value")
        return scope.labels[name]

    def _call(self, node: Any, scope: _Scope, depth: int) -> Formula:
        name = node.getName()
        function = self._functions.get(name)
        if function is None or function.getBody() is None:
            raise self._place.error(f"calls the function {name!r}, which is not defined")
        if name in scope.calls:
            raise self._place.error(f"calls the function {name!r}, which calls itself")
        if (count := node.getNumChildren()) != function.getNumArguments():
            raise self._place.error(
                f"gives {name!r} {count} arguments, but it takes {function.getNumArguments()}"
            )
        given = {function.getArgument(k).getName(): (node.getChild(k), scope) for k in range(count)}
        return self._formula(function.getBody(), _Scope({}, given, (*scope.calls, name)), depth + 1)


def _applied(name: str, operands: list[Formula]) -> Formula:
    """In terms of the fewer operators that are printed, each with operands of the right type."""
    if name in ("and", "or", "xor", "not", "implies"):
        truths = list(map(as_truth, operands))
        return ("or", ("not", truths[0]), truths[1]) if name == "implies" else _logic(name, truths)
    if name == "piecewise":
        pieces = [as_truth(x) if k % 2 else as_number(x) for k, x in enumerate(operands)]
        pieces += [math.nan] * (1 - len(pieces) % 2)
        return ("piecewise", *pieces) if len(pieces) > 1 else pieces[0]
    numbers = list(map(as_number, operands))
    if name in RELATIONS:
        return _logic("and", [(name, *pair) for pair in pairwise(numbers)])
    if name in _RECIPROCALS:
        return "divide", 1.0, (_RECIPROCALS[name], *numbers)
    if name.startswith("arc") and name[3:] in _RECIPROCALS:
        return f"arc{_RECIPROCALS[name[3:]]}", apply("divide", 1.0, *numbers)
    if name == "root":
        degree, x = [2.0, *numbers][-2:]
        if degree in (2, 3):
            return "sqrt" if degree == 2 else "cbrt", x
        return apply("power", x, apply("divide", 1.0, degree))
    if name == "log":
        base, x = [10.0, *numbers][-2:]
        if base in (2, 10):
            return "log2" if base == 2 else "log10", x
        return "divide", ("ln", x), ("ln", base)
    if name == "quotient":
        return "trunc", apply("divide", *numbers)
    return apply(name, *numbers)


def _logic(name: str, operands: list[Formula]) -> Formula:
    if not operands:
        return TRUE if name == "and" else FALSE
    return operands[0] if len(operands) == 1 and name != "not" else (name, *operands)
