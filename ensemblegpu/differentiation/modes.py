"""The two ways to find each member's gradient."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..execution import Progress
from ..execution.job import Job
from ..planning import derivatives
from ..planning.derivatives import Cell, Group
from ..planning.plan import Plan
from ..running.runner import Buffers, Runner
from .cotangents import Cotangents, Side


class Part(NamedTuple):
    """Some members' gradients in consecutive cells, and the other outputs of the run."""

    gradients: Any
    buffers: Buffers


class Mode(ABC):
    """Solves members again, to find their gradients in `cells`.

    Attributes:
        runs: How many parts it takes to cover the cells.
    """

    runs = 1

    def __init__(self, plan: Plan, side: Side, cells: Sequence[Cell]) -> None:
        self.plan = plan
        self.side = side
        self.cells = cells

    @property
    def bytes_per_member(self) -> int:
        return 8 * len(self.cells)

    @abstractmethod
    def parts(
        self, members: range, cotangents: Cotangents, progress: Progress
    ) -> Iterator[Part]: ...

    def runner(self, job: Job) -> Runner:
        return replace(Runner.of(self.plan, is_differentiated=True), jobs=[job], on_compile=None)

    def run(self, job: Job, members: range, progress: Progress) -> Buffers:
        return self.runner(job).solve(members, progress, self.side.is_device).results[0]


class ForwardMode(Mode):
    """Finds the sensitivities, a group at a time, and weighs them by the cotangents."""

    def __init__(self, plan: Plan, side: Side, cells: Sequence[Cell]) -> None:
        super().__init__(plan, side, cells)
        self._groups = derivatives.group(plan.translation.reading, cells)
        self._jobs = [plan.job(each, plan.translation.outputs_of(each)) for each in self._groups]
        self.runs = len(self._jobs)

    @property
    def bytes_per_member(self) -> int:
        written = self._jobs[0].outputs.values()
        return super().bytes_per_member + 3 * sum(each.bytes_per_member for each in written)

    def parts(self, members: range, cotangents: Cotangents, progress: Progress) -> Iterator[Part]:
        block = slice(members.start, members.stop)
        for group, job in zip(self._groups, self._jobs, strict=True):
            buffers = self.run(job, members, progress)
            yield self.side.call(self._weighed, group, buffers, cotangents, block)

    def _weighed(self, group: Group, buffers: Buffers, cotangents: Cotangents, rows: Any) -> Part:
        xp, count, size = self.side.xp, len(buffers["status"]), len(group.cells)
        total = xp.zeros((count, size))
        for name, cotangent in cotangents.items():
            weights = cotangent[rows].reshape(count, -1, 1)
            tangents = buffers[f"d_{name}"].reshape(count, weights.shape[1], -1)[..., :size]
            total += (weights * xp.where(weights != 0, tangents, 0)).sum(1, dtype=float)
        return Part(total, buffers)
