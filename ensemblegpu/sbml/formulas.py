"""Formulas as trees: a float, the label of a quantity, or a tuple of an operator and its operands.

Operators have MathML's names. Labels are roadrunner's: `S` is an amount, `[S]` a concentration,
`J.k` a local parameter, `S'` a rate of change and `init(S)` an initial value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

Formula: TypeAlias = "float | str | tuple[Any, ...]"

# The time, and the time at which initial values are asked for, which a delay can make negative.
TIME, START = ("time",), ("start",)
TRUE, FALSE = ("true",), ("false",)
RELATIONS = ("eq", "neq", "lt", "leq", "gt", "geq")
_BOOLEAN = {*RELATIONS, "and", "or", "xor", "not", "true", "false"}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "plus": lambda *terms: sum(terms, 0.0),
    "times": lambda *factors: math.prod(factors, start=1.0),
    "minus": np.negative,
    "divide": np.divide,
    "power": np.power,
}


def apply(operator: str, *operands: Formula) -> Formula:
    """Numbers are combined here, since Python would raise for 1 / 0. `minus` takes one operand."""
    if operator in _ARITHMETIC and all(isinstance(x, float) for x in operands):
        with np.errstate(all="ignore"):
            return float(_ARITHMETIC[operator](*operands))
    if operator in ("plus", "times", "min", "max") and len(operands) == 1:
        return operands[0]
    return (operator, *operands)


def scaled(factor: Formula, formula: Formula) -> Formula:
    if isinstance(factor, float) and factor < 0:
        return apply("minus", scaled(-factor, formula))
    return formula if factor == 1 else apply("times", factor, formula)


def operator_of(formula: Formula) -> str | None:
    return formula[0] if isinstance(formula, tuple) else None


def as_number(formula: Formula) -> Formula:
    return ("piecewise", 1.0, formula, 0.0) if operator_of(formula) in _BOOLEAN else formula


def as_truth(formula: Formula) -> Formula:
    return formula if operator_of(formula) in _BOOLEAN else ("neq", formula, 0.0)


def parts(formula: Formula) -> Iterator[Formula]:
    """Itself and all that is in it, from left to right."""
    pending = [formula]
    while pending:
        yield (part := pending.pop())
        if isinstance(part, tuple):
            pending += part[:0:-1]


def labels_in(formula: Formula) -> list[str]:
    return list(dict.fromkeys(x for x in parts(formula) if isinstance(x, str)))


def rewritten(formula: Formula, change: Callable[[Formula], Formula]) -> Formula:
    """With each part changed, the operands first."""
    if isinstance(formula, tuple):
        formula = (formula[0], *(rewritten(x, change) for x in formula[1:]))
    return change(formula)
