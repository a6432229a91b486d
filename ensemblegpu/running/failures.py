"""Telling the caller about members that failed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import ir
from ..errors import SolverError
from ..kernel.analysis.decisions import find_decisions
from ..kernel.analysis.obstacles import place_of
from ..kernel.analysis.surfaces import with_signs
from ..kernel.spec import RINGS
from ..planning.plan import Plan
from ..problem import Problem
from ..solution import Solution
from ..status import Status
from ..support.device_arrays import is_opencl_array, least, to_numpy
from ..support.warning import warn

_MOST_LISTED = 6
_REMEDIES = {
    Status.STEP_TOO_SMALL: "The solution may blow up there, or meet a pole or the edge of the "
    "model's domain: end it first with a terminal event",
    Status.NOT_FINITE: "Check its inputs, and the model for overflow, 0/0 and roots of negatives",
    Status.ZENO: "Events pile up there: end the member first with a terminal event",
    Status.MODEL_ERROR: "The model raised, indexed out of range, looped without end or needed more "
    "digits of an integer than the dtype has: call it in Python with that member's t_final, "
    "y_final and inputs",
    Status.NO_CONVERGENCE: "Lower dt or leave it out; for a DAE, start nearer its constraints",
    Status.NOT_FINISHED: "The device's driver cut the kernel short: try another device or backend",
    Status.UNSTABLE: "dt is too long for the method to be stable: lower it",
}

_OF_KINDS = {
    ("jump", Status.MAX_STEPS): "It needs more than max_steps (now {options.max_steps:,}), or the "
    'population explodes. End it with a terminal event, raise max_steps, or use "TauLeaping"',
    ("jump", Status.MODEL_ERROR): "A rate was negative, the model raised, a count was not whole at "
    "the start or reached 2**{digits} (the most that {options.dtype} holds exactly), or with leaps "
    "became negative: call rates in Python with that member's t_final, y_final and inputs",
    ("dde", Status.MODEL_ERROR): "The model asked for the future, or for a past of over "
    f"{RINGS[-1]:,} steps, or it or the history raised: see what times it gives to past at that "
    "member's t_final and y_final",
}


class Failures:
    """Counts failed members by status, and keeps an example of each, over any number of batches."""

    def __init__(self) -> None:
        self._members = 0
        self._counts: dict[Status, int] = {}
        self._examples: dict[Status, tuple[int, float]] = {}

    @property
    def total(self) -> int:
        return sum(self._counts.values())

    def add(self, buffers: Mapping[str, Any], members: Sequence[int]) -> None:
        """Take in a kernel's `status` and `t_final` for these members."""
        self._members += len(members)
        where_it_is = buffers["status"]
        if len(members) == 0 or (not is_opencl_array(where_it_is) and least(where_it_is) >= 0):
            return
        status = to_numpy(where_it_is)
        for code in map(Status, np.unique(status[status < 0]).tolist()):
            has_code = status == code
            row = int(has_code.argmax())
            time = to_numpy(buffers["t_final"][row : row + 1]).view(np.float64)[0]
            self._note(code, int(has_code.sum()), (int(members[row]), float(time)))

    def merge(self, other: Failures) -> None:
        self._members += other._members
        for code, count in other._counts.items():
            self._note(code, count, other._examples[code])

    def report(self, plan: Plan, result: object) -> None:
        """Warn or raise, as `on_failure` says. An error carries `result` as its solution."""
        options = plan.options
        if not self._counts or options.on_failure == "ignore":
            return
        lines = [f"{self.total:,} of {self._members:,} members failed."]
        for code, count in sorted(self._counts.items(), key=lambda item: -item[1]):
            example = _describe(plan.problem, *self._examples[code])
            remedy = _remedy(code, plan)
            lines.append(f"{count:,} with {code.name}, such as {example}. {remedy}.")
        if options.on_failure == "raise":
            raise SolverError("\n".join(lines), result)
        warn("\n".join(lines))

    def _note(self, code: Status, count: int, example: tuple[int, float]) -> None:
        self._counts[code] = self._counts.get(code, 0) + count
        self._examples[code] = min(self._examples.get(code, example), example)


def report_failures(solution: Solution, plan: Plan) -> None:
    if plan.options.on_failure != "ignore":
        failures = Failures()
        failures.add(vars(solution), range(plan.size))
        failures.report(plan, solution)


def _describe(problem: Problem, member: int, time: float) -> str:
    sweep, row = problem.sweep, member // problem.paths
    with np.printoptions(threshold=6, precision=6):
        inputs = [f"{name}={to_numpy(sweep._take(name, range(row, row + 1)))[0]}" for name in sweep]
    listed = f" ({', '.join(inputs[:_MOST_LISTED])})" if inputs else ""
    return f"member {member}{listed} at t={time:.9g}"


def _remedy(code: Status, plan: Plan) -> str:
    options, schedules = plan.options, plan.translation.reading.spec.schedules.values()
    if (own := _OF_KINDS.get((plan.problem._KIND, code))) is not None:
        return own.format(options=options, digits=int(1 - np.log2(options.real.eps)))
    if code is Status.MAX_STEPS:
        return _remedy_for_many_steps(plan)
    if code is Status.NO_CONVERGENCE and plan.problem._KIND == "root":
        return (
            "No root was found from there. Start nearer to one; if totals are conserved, so that "
            "the roots are not isolated, use steady_state"
        )
    if code is Status.NO_CONVERGENCE and (options.settles or plan.start_cells is not None):
        return (
            "It does not settle: it may oscillate or grow without end. Solve it over a long span "
            f"to see, or raise max_steps (now {options.max_steps:,})"
        )
    if code is Status.CHATTERING:
        return (
            f"The model switches back and forth{_switching_lines(plan)}, and no sliding motion "
            "resolves that. Give a switch a hysteresis with events, or smooth it, as with tanh"
        )
    if code is Status.UNSTABLE and not options.method.capabilities.stochastic:
        return f"{_REMEDIES[code]}, or leave it out"
    if code is Status.STEP_TOO_SMALL and options.atol.min() == 0:
        return f"{_REMEDIES[code]}. No step meets atol=0 for a state that passes through zero"
    if code is Status.ZENO and any(x.trigger for x in plan.translation.reading.spec.events):
        return (
            "Events pile up or set each other off without end, or more firings of a TriggeredEvent "
            "are waiting than its max_pending has room for"
        )
    if code is Status.ZENO and plan.problem._KIND == "sde":
        return "Noise crosses a barrier again at once: reflect or clamp it with a StepEvent"
    remedy = _REMEDIES[code]
    if options.real.dtype == np.float32 and code in (Status.STEP_TOO_SMALL, Status.NOT_FINITE):
        remedy += ', or use dtype="float64"'
    if code is Status.NOT_FINITE and options.dt is not None:
        return f"{remedy}; dt may be too long to be stable"
    if code is Status.NOT_FINITE and any(x.times or x.by_row for x in schedules):
        return f"{remedy}. A scheduled time must not be NaN: inf means never"
    if code is Status.NOT_FINITE and options.sensitivities:
        return f"{remedy}. A derivative may be infinite, or an unsettled limit such as 0·∞"
    return remedy


def _remedy_for_many_steps(plan: Plan) -> str:
    options, spec = plan.options, plan.translation.reading.spec
    more = f"raise max_steps (now {options.max_steps:,}), or loosen rtol"
    if spec.is_endless:
        more = f"give t_span an end, as no terminal event may ever fire, or {more}"
    if lines := _switching_lines(plan):
        more = f"{more}. The model switches{lines}, and each switch ends a step"
    elif any(event.kind == "root" for event in spec.events):
        more = f"{more}. Each event that fires ends a step"
    if not (options.method.capabilities.stiff or options.is_automatic or lines):
        return f"If it is stiff, leave out method, so that a stiff one takes over. If not, {more}"
    return more[0].upper() + more[1:]


def _switching_lines(plan: Plan) -> str:
    """Where the right-hand side may jump with the state, as a phrase, which is empty if nowhere."""
    function = with_signs(ir.without_calls(plan.translation.reading.spec.rhs.function))
    jumps = [each.node for each in find_decisions(function) if each.can_jump and not each.is_timed]
    places = list(dict.fromkeys(map(place_of, jumps)))
    more = f" and {len(places) - _MOST_LISTED} more" if len(places) > _MOST_LISTED else ""
    return f" at {', '.join(places[:_MOST_LISTED])}{more}" if places else ""
