"""Gradients of a solve."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .differentiation.pullback import Pullback
from .planning.derivatives import parts_of
from .planning.keeping import keep_inputs
from .planning.options import Options, input_names
from .planning.plan import Plan, Translation
from .planning.reading import functions_of
from .problem import Problem
from .solution import Solution
from .solving import solve_plan
from .support.dynamo import untraced


@untraced
def vjp(
    problem: Problem, wrt: str | Sequence[str], method: str | None = None, **options: Any
) -> tuple[Solution, Callable[..., dict[str, Any]]]:
    """Solve a problem, and give a function for the gradient of any loss of the solution.

    It takes the options of `solve_ensemble`, but for `comm` and `executor`.

    Args:
        wrt: The names of the inputs in which to differentiate.

    Returns:
        The solution, and `pullback(y=..., y_final=..., t_final=..., outputs={...},
        summaries={...})`. Given the loss's derivatives in any of those results, it returns the
        gradient for each name in `wrt`: an entry for each row if the input is swept, and otherwise
        a sum over all members.
    """
    parsed, names = Options.parse(problem, method, options), input_names("wrt", wrt)
    if not names:
        raise ValueError('wrt must name at least one input, as in vjp(problem, ["rho", "y0"])')
    for option in ("comm", "executor"):
        if getattr(parsed, option) is not None:
            raise ValueError(
                f"vjp runs in one process and takes no {option}: give each process its own rows "
                "of the sweep, and add up the gradients of shared inputs"
            )
    names = parts_of(problem, functions_of(problem, parsed), names)
    translation = Translation(problem, parsed, textures=False, differentiated=names)
    plan = Plan(keep_inputs(translation), problem, parsed.seed)
    solution = solve_plan(plan)
    return solution, Pullback(plan, solution, names)
