"""What to do here in place of what other solvers take and give. The errors quote it."""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _for_each(remedies: dict[str, str]) -> dict[str, str]:
    return {name: remedy for names, remedy in remedies.items() for name in names.split()}


_KEYWORDS = _for_each(
    {
        "jac jac_sparsity lband uband Dfun": "leave it out, as the model gives its own Jacobian",
        "vectorized": "leave it out, as the model is compiled for one member's state",
        "min_step hmin": "leave it out, or limit the work with max_steps",
        "saveat t ts": "output times go in solve_ensemble's t_eval",
        "reltol": "it is called rtol",
        "abstol": "it is called atol",
        "dt0 h0": "it is called first_step, or dt for fixed steps",
        "maxiters mxstep": "it is called max_steps",
        "n_jobs workers processes": "every core is used, unless you give threads",
        "trajectories": "the sweep's length sets the number of members, and an SDEProblem's paths",
        "callback": "give the problem events",
    }
)

_ATTRIBUTES = _for_each(
    {
        "evaluate interpolation": "solve with dense_output=True, and call its sol(times)",
        "message retcode result": "print the solution, or read its status and success",
        "nfev njev nlu stats": "n_steps and n_rejected count each member's work",
        "ys u": "the states are y_final, and y if you give t_eval",
        "ts": "the times are t_final, and t if you give t_eval",
    }
)

_FUNCTIONS = _for_each(
    {
        "solve solve_ivp odeint diffeqsolve": "use solve_ensemble(ODEProblem(fun, t_span, y0))",
        "EnsembleProblem": "give an ODEProblem or SDEProblem a sweep",
        "remake": "use problem.replace(...)",
    }
)


# The keywords of each public function, so that one given to another can be sent home.
_owners: dict[str, str] = {}


def belong_to(owner: str, names: Iterable[str]) -> None:
    _owners.update({name: f"{name} belongs to {owner}" for name in names})


def hint_for_function(name: str) -> str:
    return f": {_FUNCTIONS[name]}" if name in _FUNCTIONS else ""


def unknown_keyword(name: str, known: Collection[str]) -> str:
    if name in _owners:
        return _owners[name]
    remedy = _KEYWORDS.get(name)
    if remedy is None:
        close = difflib.get_close_matches(name, known, n=1)
        remedy = f"did you mean {close[0]!r}?" if close else f"there are {', '.join(known)}"
    return f"there is no option {name!r}: {remedy}"


def unknown_attribute(name: str) -> str | None:
    """None unless the name is another solver's."""
    return f"a Solution has no {name!r}: {_ATTRIBUTES[name]}" if name in _ATTRIBUTES else None


def explaining(keyword: Callable[[str], str], positional: str) -> Callable[[_Function], _Function]:
    """Replace Python's errors for arguments that a function does not take. Its signature stays.

    Args:
        keyword: Gives the message for an unknown keyword.
        positional: The message for too many positional arguments.
    """

    def decorate(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters
        most = sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters.values())

        @functools.wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            if len(arguments) > most:
                raise TypeError(positional)
            for name in keywords:
                if name not in parameters:
                    raise TypeError(keyword(name))
            return function(*arguments, **keywords)

        return cast(_Function, checked)

    return decorate
