"""Formulas as Python's expressions. No text of the file's gets into them but names made safe."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from .formulas import Formula, operator_of

# How tightly an expression binds.
_CHOICE, _OR, _AND, _NOT, _RELATION, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(10)
# Python's syntax tree nests a chain of operators, so a longer one is written as a list.
_LONGEST_CHAIN = 12

_RELATIONS = {"eq": "==", "neq": "!=", "lt": "<", "leq": "<=", "gt": ">", "geq": ">="}
_FUNCTIONS = {"ln": "np.log", "ceiling": "np.ceil", "rem": "np.fmod"}
_FUNCTIONS |= {name: name for name in ("abs", "min", "max")}
_BUILTINS = ("np", "gamma", "abs", "min", "max", "sum", "t", "y", "past", "new", "values")


class Names:
    """Gives labels and functions names that differ from each other and mean nothing to Python."""

    def __init__(self) -> None:
        self._taken, self._known = {*_BUILTINS, *keyword.kwlist}, dict[str, str]()

    def fresh(self, wish: str, avoided: Iterable[str] = ()) -> str:
        name = first = re.sub(r"^(?=\d|$)|^_(?=_)", "x", re.sub(r"\W", "_", wish, flags=re.ASCII))
        count = 1
        while name in self._taken or name in avoided:
            name, count = f"{first}_{count if count > 1 else ''}", count + 1
        self._taken.add(name)
        return name

    def of(self, label: str) -> str:
        if label not in self._known:
            wish = re.sub(r"\[(.*)\]", r"\1_conc", label).replace("'", "_rate")
            self._known[label] = self.fresh(re.sub(r"init\((.*)\)", r"\1_initial", wish))
        return self._known[label]


def is_numpys(formula: Any) -> bool:
    """Whether its text surely gives NumPy's float. Python's raises for 1 / 0, and turns complex."""
    match formula:
        case ("piecewise", *pieces):
            return all(map(is_numpys, pieces[::2]))
        case ("min" | "max", *operands):
            return all(map(is_numpys, operands))
        case ("plus" | "minus" | "times" | "abs", *operands):
            return any(map(is_numpys, operands))
    return not isinstance(formula, float)


class Printer:
    """Args:
    special: Gives the text of a label, or of any operator that is not arithmetic, or else None.
    """

    def __init__(self, special: Callable[[Formula], str | None]) -> None:
        self._special = special

    def text(self, formula: Formula, least: int = _CHOICE) -> str:
        text, binding = self._printed(formula)
        return text if binding >= least else f"({text})"

    def listed(self, formulas: Iterable[Formula]) -> str:
        return ", ".join(map(self.text, formulas))

    def _printed(self, formula: Any) -> tuple[str, int]:
        if isinstance(formula, float):
            text = (
                repr(formula)
                if math.isfinite(formula)
                else re.sub("(?=[in]..$)", "np.", str(formula))
            )
            return text, _SIGN if text[0] == "-" else _ATOM
        if (special := self._special(formula)) is not None:
            return special, _ATOM
        operator, *operands = formula
        if operator in _RELATIONS:
            return f" {_RELATIONS[operator]} ".join(self.text(x, _SUM) for x in operands), _RELATION
        is_long = len(operands) > _LONGEST_CHAIN
        match operator, operands:
            case "true" | "false", _:
                return operator.title(), _ATOM
            case "plus" | "times", _ if is_long:
                return (
                    f"{'sum' if operator == 'plus' else 'np.prod'}([{self.listed(operands)}])",
                    _ATOM,
                )
            case "plus", [first, *rest]:
                return "".join([self.text(first, _SUM), *map(self._term, rest)]), _SUM
            case "divide" | "power", _ if not any(map(is_numpys, operands)):
                return f"np.{operator}({self.listed(operands)})", _ATOM
            case "times" | "divide", [first, *rest]:
                factors = [self.text(first, _PRODUCT), *(self.text(x, _SIGN) for x in rest)]
                return (" * " if operator == "times" else " / ").join(factors), _PRODUCT
            case "minus", [x]:
                return f"-{self.text(x, _SIGN)}", _SIGN
            case "power", [base, exponent]:
                return f"{self.text(base, _ATOM)} ** {self.text(exponent, _SIGN)}", _POWER
            case "and" | "or", _ if is_long:
                return (
                    f"np.{'all' if operator == 'and' else 'any'}([{self.listed(operands)}])",
                    _ATOM,
                )
            case "and" | "or", _:
                binding = _AND if operator == "and" else _OR
                return f" {operator} ".join(self.text(x, binding + 1) for x in operands), binding
            case "xor", _:
                return f"sum([{self.listed(operands)}]) % 2 == 1", _RELATION
            case "not", [x]:
                return f"not {self.text(x, _NOT)}", _NOT
            case "piecewise", [*pieces, otherwise] if is_long:
                tests, values = self.listed(pieces[1::2]), self.listed(pieces[::2])
                return f"np.select([{tests}], [{values}], {self.text(otherwise)})[()]", _ATOM
            case "piecewise", [*pieces, otherwise]:
                texts = [self.text(x, _OR) for x in pieces]
                arms = (
                    f"{x} if {test} else " for x, test in zip(texts[::2], texts[1::2], strict=True)
                )
                return "".join([*arms, self.text(otherwise)]), _CHOICE
            case "factorial", [x]:
                return f"gamma({self.text(x, _SUM)} + 1.0)", _ATOM
        return f"{_FUNCTIONS.get(operator, f'np.{operator}')}({self.listed(operands)})", _ATOM

    def _term(self, formula: Any) -> str:
        if operator_of(formula) == "minus":
            return f" - {self.text(formula[1], _PRODUCT)}"
        return f" + {self.text(formula, _PRODUCT)}"
