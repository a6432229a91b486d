"""What the solves of PyTorch and JAX share: both take and give flat lists of arrays."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..arguments.labels import are_same, axis_labels
from ..arguments.ragged import is_grouped
from ..frontend.inputs.names import Names
from ..frontend.values.frameworks import of_module
from ..planning.options import Options
from ..problem import Problem
from ..solution import Solution
from ..sweep import Sweep, as_sweep

# Each takes what was found, and how the framework makes a constant of it.
TRACKED_OPTION = (
    "{}, but an option gets no gradient: {}. Only the inputs in `sweep` and `shared` do. For a "
    'gradient in a time, make it the end of the span: shared={{"t_span[1]": ...}}'
)
TRACKED_IN_THE_MODEL = (
    "the model reads {}, from its args, a closure, a global or an attribute, where it gets no "
    'gradient. Give it by name, as in shared={{"k": k}}, or to a fused function as an argument. '
    "If it needs no gradient, {}"
)


@dataclass(frozen=True)
class Call:
    """The arguments of a solve, with the values that a framework may differentiate set apart.

    Attributes:
        names: Those of the swept values, and then those of the shared ones.
        swept: How many are swept.
    """

    problem: Problem
    method: str | None
    options: dict[str, Any]
    names: tuple[str, ...]
    swept: int

    @staticmethod
    def of(
        problem: Problem,
        method: str | None,
        sweep: Any,
        shared: Any,
        options: dict[str, Any],
        is_parameter: Callable[[Any], bool],
    ) -> tuple[Call, list[Any]]:
        """The call and its values, among which are the parameters of the problem's modules."""
        if not isinstance(problem, Problem):
            Options.parse(problem, method, {})  # Raises, with the usual advice.
        for name in ("output", "comm"):
            if options.get(name) is not None:
                raise TypeError(f"{name} is no option here: the results go where the inputs are")
        if not isinstance(shared, Mapping | None):
            raise TypeError('shared must map names to values, as in shared={"rho": rho}')
        shared = shared or {}
        if sweep is not None:
            old = _without(problem.sweep, shared)
            is_plain = isinstance(sweep, Sweep) or not (isinstance(sweep, Mapping) and sweep)
            problem = problem.replace(
                sweep=problem._updated_sweep(old, sweep, *_timed(options)) if is_plain else old
            )
            sweep = None if is_plain else sweep
        sweep = sweep or {}
        if both := sweep.keys() & shared.keys():
            raise ValueError(f"{both.pop()!r} is both swept and shared: give it once")
        for name in (name for name, x in shared.items() if of_module(x)):
            raise TypeError(
                f"shared[{name!r}] is a module: make the problem with it instead, as its function"
                " or in its args, and its parameters get their gradients"
            )
        given = [*problem.sweep, *problem._shared, *sweep, *shared]
        names = Names(_functions(problem, options), problem.args)
        shared = {**shared, **names.in_modules(given, is_parameter)}
        call = Call(problem, method, options, (*sweep, *shared), len(sweep))
        if isinstance(y0 := shared.get("y0"), Mapping):
            order = problem._by_state("shared['y0']", {name: i for i, name in enumerate(y0)})
            values = list(y0.values())
            shared = {**shared, "y0": [values[i] for i in order]}
        return call, [listed(x) for x in (*sweep.values(), *shared.values())]

    def by_name(self, values: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The swept values and the shared ones."""
        named = list(zip(self.names, values, strict=True))
        return dict(named[: self.swept]), dict(named[self.swept :])

    def problem_of(self, swept: Mapping[str, Any], shared: Mapping[str, Any]) -> Problem:
        if not swept:
            return self.problem._with_shared(shared)
        given = as_sweep(swept)
        sweep = self.problem._updated_sweep(self.problem.sweep, given, *_timed(self.options))
        # Row i of a gradient belongs to row i of the sweep, so an array's rows must not move.
        if given.labels and sweep.labels and not are_same(given.labels.index, sweep.labels.index):
            for name in (name for name, x in swept.items() if axis_labels(x, 0) is None):
                raise ValueError(
                    f"sweep has a Series in another order than the problem's rows, and "
                    f"sweep[{name!r}] has no labels to tell which it follows: reindex the Series"
                )
        return self.problem.replace(sweep=sweep)._with_shared(shared)


def _timed(options: dict[str, Any]) -> tuple[Any, Any]:
    return options.get("t_eval"), options.get("summaries")


def _functions(problem: Problem, options: dict[str, Any]) -> list[Any]:
    summaries = options.get("summaries")
    given = summaries.values() if isinstance(summaries, Mapping) else ()
    return [*problem._functions, *filter(callable, (getattr(each, "g", None) for each in given))]


def listed(x: Any) -> Any:
    """A generator, a `ParameterList` or the like as a list, in which tracked values are found."""
    if isinstance(x, list | tuple | str | bytes | range | set | frozenset | Mapping):
        return x
    is_array = hasattr(x, "shape") or hasattr(x, "__array__") or is_grouped(x)
    return list(x) if isinstance(x, Iterable) and not is_array else x


def _without(sweep: Sweep, names: Mapping[str, Any]) -> Sweep:
    """For `updated`, which need not keep a column that is given one value for all members."""
    rest = copy.copy(sweep)
    rest._columns = {name: each for name, each in sweep._columns.items() if name not in names}
    return rest


def split(solution: Solution) -> tuple[Solution, list[Any]]:
    """The solution's arrays, and a skeleton of it that holds each one's position among them."""
    arrays: list[Any] = []

    def position(array: Any) -> int:
        arrays.append(array)
        return len(arrays) - 1

    return solution._mapped(position), arrays


def join(skeleton: Solution, arrays: Sequence[Any], convert: Callable[[Any], Any]) -> Solution:
    """The solution with these arrays. `convert` makes the output times an array of their kind."""
    solution = skeleton._mapped(arrays.__getitem__)
    is_done = solution.t is None or solution._has_own_times
    return solution if is_done else replace(solution, t=convert(solution.t))


def pullback_arguments(
    skeleton: Solution, cotangents: Sequence[Any], convert: Callable[[Any], Any]
) -> dict[str, Any]:
    """The keywords of a `pullback`, from a cotangent or None for each of the solution's arrays."""
    given = {i: convert(each) for i, each in enumerate(cotangents) if each is not None}

    def take(positions: Mapping[str, int | None]) -> dict[str, Any]:
        return {name: given.pop(i) for name, i in positions.items() if i in given}

    arguments = take({"y": skeleton.y, "y_final": skeleton.y_final, "t_final": skeleton.t_final})
    for field in ("outputs", "summaries"):
        if named := take(getattr(skeleton, field)):
            arguments[field] = named
    if given:
        raise ValueError(
            "gradients pass through y, y_final, t_final, outputs and summaries, but not through t, "
            "t_events, y_events or sensitivities. For an event's time, make it terminal and use "
            "t_final"
        )
    return arguments
