"""Algebraic rules: the variable of each, and its formula where arithmetic gives one."""

from __future__ import annotations

import numpy as np

from .contents import Contents, Rule
from .formulas import Formula, apply, labels_in, operator_of, rewritten, scaled


def unknowns_of(contents: Contents) -> dict[str, Rule]:
    """By id, the variables that nothing but an algebraic rule determines, each with its rule."""
    if not (rules := contents.algebraic):
        return {}
    from scipy.optimize import linear_sum_assignment

    reacting = {name for each in contents.reactions.values() for name in each.changes}
    free = {
        each.label: each
        for name, each in contents.variables.items()
        if not (each.is_constant or name in contents.assignments or name in contents.rates)
        if each.is_boundary or name not in reacting
    }
    used = [
        {x: is_direct for x, is_direct in _reached(rule, contents).items() if x in free}
        for rule in rules
    ]
    labels = list(dict.fromkeys(label for each in used for label in each))
    assigned = {name for event in contents.events for name in event.assignments}
    # A file need not mark what is constant. So a variable is likelier if nothing gives its value.
    costs = np.full((len(rules), len(labels) + len(rules)), none := 16.0 * len(rules))
    for k, label in enumerate(labels):
        variable = free[label]
        own = 2 * (variable.id in contents.initial) + (variable.value is not None)
        for row, each in enumerate(used):
            if label in each and variable.id not in assigned:
                costs[row, k] = own + 4 * (not each[label])
    rows, columns = linear_sum_assignment(costs)
    for row, column in zip(rows, columns, strict=True):
        if costs[row, column] == none:
            raise rules[row].place.error(
                "has no variable to determine: the model is overdetermined"
            )
        if len(labels) > len(rules):
            others = np.delete(costs, column, axis=1)
            if others[linear_sum_assignment(others)].sum() == costs[rows, columns].sum():
                names = ", ".join(repr(free[label].id) for label in used[row])
                raise rules[row].place.error(
                    f"may determine any of {names}. Mark those that it does not as constant"
                )
    return {free[labels[column]].id: rule for rule, column in zip(rules, columns, strict=True)}


def _reached(rule: Rule, contents: Contents) -> dict[str, bool]:
    """The labels that a rule depends on, and whether each stands in the rule itself."""
    formulas = {
        contents.variables[name].label: x.formula for name, x in contents.assignments.items()
    }
    formulas |= {name: each.law for name, each in contents.reactions.items()}
    found = dict.fromkeys(pending := _values_in(rule.formula), True)
    while pending:
        more = [x for x in _values_in(formulas.get(pending.pop(), 0.0)) if x not in found]
        found |= dict.fromkeys(more, False)
        pending += more
    return found


def _values_in(formula: Formula) -> list[str]:
    """A rule does not determine what it only takes the rate of."""
    return labels_in(rewritten(formula, lambda x: 0.0 if operator_of(x) == "rate_of" else x))


def solved(formula: Formula, label: str) -> Formula | None:
    """The value of `label` at which the formula is zero, if it stands once, in arithmetic."""
    value: Formula = 0.0
    while formula != label:
        operands = formula[1:] if isinstance(formula, tuple) else ()
        places = [k for k, each in enumerate(operands) if label in labels_in(each)]
        if len(places) != 1:
            return None
        operator, (k,) = operator_of(formula), places
        formula, rest = operands[k], operands[:k] + operands[k + 1 :]
        if operator == "plus":
            value = apply("plus", *[value] * (value != 0), *map(_negative, rest))
        elif operator == "minus":
            value = _negative(value)
        elif operator == "times":
            value = apply("divide", value, apply("times", *rest))
        elif operator == "divide" and k == 0:
            value = scaled(rest[0], value)
        elif operator == "divide" and value != 0:
            value = apply("divide", rest[0], value)
        else:
            return None
    return value


def _negative(formula: Formula) -> Formula:
    is_negated = isinstance(formula, tuple) and formula[0] == "minus"
    return formula[1] if is_negated else apply("minus", formula)  # type: ignore[index]
