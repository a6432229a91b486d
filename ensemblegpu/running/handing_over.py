"""Solves again the members that a kernel has handed over to one that can do more."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import BackendError
from ..execution import Progress
from ..execution.job import Job
from ..ir.autodiff.activity import NotDifferentiable
from ..kernel.inputs import MEMBER_INDEX
from ..kernel.spec import HandOver, Route, is_stiff_route
from ..status import Status
from ..support.device_arrays import put_rows, take_rows, to_numpy

Buffers = dict[str, Any]

# The most that the results of a further run take beside the whole: enough to fill a GPU.
_MOST_BYTES = 256 << 20
_UNSOLVED = np.int8(Status.NO_CONVERGENCE)


@dataclass
class Relay:
    """Takes some of a job's members from kernel to kernel, until one has finished each.

    Args:
        run: Runs a range of a job's members.
        members: Those of the job's members that `results` has rows for.
        results: Its rows are overwritten. `"stiff"`, on the host, marks the stiff method's.
    """

    run: Callable[[Job, range], Buffers]
    job: Job
    members: range
    results: Buffers
    progress: Progress

    def finish(self) -> None:
        """Go on with all that the first kernel has handed over.

        A member keeps its `HandOver` status only if the job has no kernel for it.
        """
        status = to_numpy(self.results["status"])
        waiting: dict[Route, list[np.ndarray]] = {}
        _add_handed_over(waiting, Route(), np.arange(len(status)), status)
        while waiting:
            # Those that wait for the same kernel, by whatever way, share its launch.
            route = min(waiting, key=lambda each: (len(each), sorted(each)))
            assert self.job.variant is not None
            variant, rows = self.job.variant(route), np.sort(np.concatenate(waiting.pop(route)))
            if variant is not None:
                self.progress.move_to(self.progress.done - len(rows))
                room = sum(x.bytes_per_member for x in variant.outputs.values() if not x.scratch)
                size = max(_MOST_BYTES // room, 1)
                for first in range(0, len(rows), size):
                    self._solve(variant, route, rows[first : first + size], waiting)

    def _solve(
        self, variant: Job, route: Route, rows: np.ndarray, waiting: dict[Route, list[np.ndarray]]
    ) -> None:
        is_stiff, done = is_stiff_route(route), self.progress.done
        try:
            found = self.run(self._job_of(variant, rows), range(len(rows)))
        except (NotDifferentiable, BackendError, MemoryError):
            # The model has no Jacobian, or the device no room for it. Nobody asked for this kernel.
            is_pivoting = HandOver.PIVOTING in route and HandOver.STIFF not in route
            if not is_stiff and not is_pivoting:
                raise
            self.progress.move_to(done + len(rows))
            if is_stiff:
                waiting.setdefault(route | {HandOver.EXPLICIT}, []).append(rows)
            else:
                put_rows(self.results["status"], rows, np.full(len(rows), _UNSOLVED))
            return
        status = to_numpy(found["status"])
        is_kept = status > max(HandOver)
        _add_handed_over(waiting, route, rows, status)
        if is_stiff and (has_failed := is_kept & (status < 0)).any():
            waiting.setdefault(route | {HandOver.EXPLICIT}, []).append(rows[has_failed])
        if HandOver.EXPLICIT in route:
            # Where both methods fail, the stiff one tells more of the cause.
            is_kept &= (status >= 0) | ~self.results["stiff"][rows]
        elif not is_stiff:
            is_kept[:] = True  # The job may have no further kernel, and its caller must see why.
        if is_kept.any():
            for name, array in found.items():
                kept = array if is_kept.all() else take_rows(array, np.flatnonzero(is_kept))
                put_rows(self.results[name], rows[is_kept], kept)
            self.results["stiff"][rows[is_kept]] = is_stiff

    def _job_of(self, variant: Job, rows: np.ndarray) -> Job:
        """These rows as an ensemble of their own. A grid and the noise go by the old indices."""
        members = self.members.start + rows
        per_member = {name: take_rows(x, members) for name, x in self.job.per_member.items()}
        per_member[MEMBER_INDEX] = members
        return replace(variant, shared=self.job.shared, per_member=per_member)


def _add_handed_over(
    waiting: dict[Route, list[np.ndarray]], route: Route, rows: np.ndarray, status: np.ndarray
) -> None:
    for reason in HandOver:
        if len(some := rows[status == reason]):
            assert reason not in route, f"the kernel for {reason.name} has handed that over again"
            waiting.setdefault(route | {reason}, []).append(some)
