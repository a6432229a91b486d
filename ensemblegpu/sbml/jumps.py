"""A model's reactions as the rates and changes of a jump process."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .equations import Equations
from .formulas import TIME, Formula, operator_of
from .script import Script

# A concentration times a size gives a count only within rounding, also that of float32.
_ROUNDING = 4e-7


def write_reactions(
    script: Script, evaluate: Callable[[list[Formula]], list[float]]
) -> tuple[str, Any, str]:
    """The name of the function of rates, the table of changes, and the name of that for y0."""
    from scipy import sparse

    equations = script.equations
    _refuse_the_continuous(equations)
    counts = equations.stoichiometry
    formulas: list[Formula] = [count for count in counts.values() if not isinstance(count, float)]
    numbers = dict(zip(formulas, evaluate(formulas), strict=True))
    names = {name: k for k, name in enumerate(equations.contents.reactions)}
    rates: list[Formula] = [*names] or [0.0]
    changes = sparse.dok_array((len(rates), len(equations.states)))
    for (name, species), count in counts.items():
        number = count if isinstance(count, float) else numbers[count]
        is_varying = equations.reads_states(count) or TIME in equations.contents_of([count])
        if is_varying or not number.is_integer():
            raise equations.contents.reactions[name].place.error(
                f"changes {species!r} by {'an amount that varies' if is_varying else number}, but "
                "a stochastic model needs a constant whole number"
            )
        changes[names[name], equations.states[species]] = number
        if count != number:  # The table is fixed, so a member whose inputs would change it fails.
            rates[names[name]] = "piecewise", rates[names[name]], ("eq", count, number), math.nan
    counted = {species for _, species in counts}
    pairs = zip(equations.states, equations.starts, strict=True)
    starts = [_whole(start) if label in counted else start for label, start in pairs]
    return (
        script.returning("rates", "state", rates),
        changes.tocsr().astype(np.int64),
        script.returning("initial", "start", starts),
    )


def _whole(amount: Formula) -> Formula:
    error = "abs", ("plus", amount, ("minus", ("rint", amount)))
    return "piecewise", ("rint", amount), ("leq", error, ("times", _ROUNDING, amount)), amount


def _refuse_the_continuous(equations: Equations) -> None:
    contents = equations.contents
    for rule in (*contents.rates.values(), *(contents.algebraic if equations.constraints else ())):
        raise rule.place.error("changes a value continuously, which a stochastic model cannot")
    for name, reaction in contents.reactions.items():
        if reaction.is_reversible and _is_difference(reaction.law, equations):
            raise reaction.place.error(
                "is reversible, and its law gives only the net rate. For a stochastic model, split "
                f"{name!r} into one reaction each way"
            )


def _is_difference(law: Formula, equations: Equations) -> bool:
    """Whether something that depends on the states is subtracted in it."""
    return any(
        equations.reads_states(part)
        and (operator_of(part) == "minus" or any(type(x) is float and x < 0 for x in part[1:]))
        for part in equations.contents_of([law])
        if isinstance(part, tuple) and part[0] in ("minus", "times")
    )
