"""Telling the caller about members that failed."""

from __future__ import annotations

import numpy as np

from .._warn import warn
from ..backends import to_numpy
from ..errors import SolverError
from ..solution import Solution
from ..status import Status
from .options import Options

_REMEDIES = {
    Status.STEP_TOO_SMALL: "The solution may blow up there; if not, loosen rtol and atol",
    Status.NOT_FINITE: "Check its inputs, and the model for overflow, 0/0 and roots of negatives",
    Status.ZENO: "Events pile up there: end the member first with a terminal event",
    Status.MODEL_ERROR: "The model raised, indexed out of range or looped without end: call it in "
    "Python with that member's t_final, y_final and inputs",
    Status.NO_CONVERGENCE: "Lower dt or leave it out; for a DAE, start nearer its constraints",
    Status.NOT_FINISHED: "The device's driver cut the kernel short: try another device or backend",
}


class Failures:
    """Counts failed members by status, and keeps an example of each, over any number of batches."""

    def __init__(self) -> None:
        self.members = 0
        self.counts: dict[Status, int] = {}
        self.examples: dict[Status, str] = {}

    def add(self, solution: Solution) -> None:
        self.members += len(solution)
        on_device = solution.status
        if len(solution) == 0 or (hasattr(on_device, "min") and on_device.min() >= 0):
            return
        status = to_numpy(on_device)
        for code in map(Status, np.unique(status[status < 0]).tolist()):
            where = status == code
            self.counts[code] = self.counts.get(code, 0) + int(where.sum())
            if code not in self.examples:
                self.examples[code] = _describe(solution, int(where.argmax()))

    def merge(self, later: Failures) -> None:
        self.members += later.members
        self.examples = later.examples | self.examples
        for code, count in later.counts.items():
            self.counts[code] = self.counts.get(code, 0) + count

    def report(self, options: Options, result: object) -> None:
        """Warn or raise, as `on_failure` says. An error carries `result` as its solution."""
        if not self.counts or options.on_failure == "ignore":
            return
        lines = [f"{sum(self.counts.values()):,} of {self.members:,} members failed."]
        for code, count in sorted(self.counts.items(), key=lambda item: -item[1]):
            example, remedy = self.examples[code], _remedy(code, options)
            lines.append(f"{count:,} with {code.name}, such as {example}. {remedy}.")
        if options.on_failure == "raise":
            raise SolverError("\n".join(lines), result)
        warn("\n".join(lines))


def report_failures(solution: Solution, options: Options) -> None:
    if options.on_failure != "ignore":
        failures = Failures()
        failures.add(solution)
        failures.report(options, solution)


def _describe(solution: Solution, row: int) -> str:
    member, sweep = int(solution._members[row]), solution._sweep
    at = member // solution._paths
    with np.printoptions(threshold=6, precision=6):
        inputs = [f"{name}={to_numpy(sweep._take(name, range(at, at + 1)))[0]}" for name in sweep]
    listed = f" ({', '.join(inputs[:6])})" if inputs else ""
    return f"member {member}{listed} at t={to_numpy(solution.t_final[row : row + 1])[0]:.9g}"


def _remedy(code: Status, options: Options) -> str:
    if code is Status.MAX_STEPS:
        more = f"aise max_steps (now {options.max_steps:,}) or loosen rtol and atol"
        if options.method.family == "explicit":
            return f'It may be stiff: try a stiff method, such as method="Rodas5P". If not, r{more}'
        return f"R{more}"
    if code is Status.NOT_FINITE and options.dt is not None:
        return f"{_REMEDIES[code]}; dt may be too long to be stable"
    in_double = ', or use dtype="float64"' if options.dtype == "float32" else ""
    return _REMEDIES[code] + (
        in_double if code in (Status.STEP_TOO_SMALL, Status.NOT_FINITE) else ""
    )
