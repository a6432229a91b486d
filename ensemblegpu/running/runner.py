"""A plan's jobs, in a form that any process can run: IR and numbers, but no user code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import backends, execution
from ..backends import Device
from ..execution import Progress
from ..execution.job import Job
from ..execution.programs import compiled_for, fitted
from ..kernel.inputs import Binding
from ..kernel.spec import HandOver
from ..planning.plan import Plan
from ..precision.members import Guard
from ..support.device_arrays import is_device_array, least, to_numpy
from .handing_over import Buffers, Relay


class Solved(NamedTuple):
    """Each job's outputs for some members, and where they were computed.

    Attributes:
        results: Each also has `"stiff"`, on the host: which members went to the stiff method.
        is_sound: It has been seen that no member failed in the first job.
    """

    results: list[Buffers]
    devices: list[Device]
    is_sound: bool = False


@dataclass(frozen=True)
class Runner:
    """Solves any range of a plan's members. Most fields are those of `Options`.

    Attributes:
        bindings: Where the jobs' inputs are.
        first: The member that the jobs' rows for each member begin with.
        guard: Checks that the dtype has lost no number that matters.
        settling: Finds the steady state from which each row starts, if it does.
    """

    jobs: list[Job]
    bindings: Mapping[str, Binding]
    backend: str
    device: Any
    dtype: str
    batch_size: int | None
    threads: int | None
    first: int = 0
    on_compile: Callable[[], None] | None = None
    guard: Guard | None = None
    settling: Runner | None = None

    @staticmethod
    def of(plan: Plan, *, is_differentiated: bool = False) -> Runner:
        o, settling = plan.options, None
        where = o.backend, o.device, o.dtype, o.batch_size, o.threads
        if plan.start_cells is not None:
            jobs, values = plan.settling_jobs(
                with_slopes=is_differentiated or bool(o.sensitivities)
            )
            settling = Runner(jobs, values.bindings, *where, 0, plan.check_model)
        bindings = plan.values.bindings
        return Runner(plan.jobs, bindings, *where, 0, plan.check_model, plan.guard, settling)

    def runtimes(self) -> list[backends.Runtime]:
        return backends.select(self.backend, self.device, self.dtype)

    def compile(self, count: int, progress: bool | str) -> None:
        """Compile what a solve of so many members begins with."""
        if self.settling:
            self.settling.compile(count, progress)
        count = min(count, self.batch_size or count)
        for job in self.jobs:
            for each in compiled_for(job, self.runtimes(), None, progress):
                fitted(each.program, job, count, self.threads, progress)

    def solve(self, members: range, progress: Any = False, on_device: bool = False) -> Solved:
        if not isinstance(progress, Progress):
            with closing(Progress(len(members) * len(self.jobs), progress)) as bar:
                return self.solve(members, bar, on_device)
        runtimes, settled = self.runtimes(), self._settled(members)
        members = range(members.start - self.first, members.stop - self.first)
        how: dict[str, Any] = {
            "batch_size": self.batch_size,
            "threads": self.threads,
            "on_device": on_device,
            "progress": progress,
        }

        def run_again(job: Job, some: range) -> Buffers:
            return execution.run(job, runtimes, some, **how)

        jobs, results, is_sound = self._with_rows_of(members, download=False), [], False
        jobs = [replace(job, shared={**job.shared, **settled}) for job in jobs] if settled else jobs
        for job in jobs:
            found = execution.run(job, runtimes, members, on_compile=self.on_compile, **how)
            found["stiff"] = np.zeros(len(members), bool)
            results.append(found)
            if job.variant is not None and members:
                worst = least(found["status"])
                is_sound |= worst >= 0 and job is jobs[0]
                if worst < 0 and worst <= max(HandOver):
                    Relay(run_again, job, members, found, progress).finish()
        if self.guard and members and "y_final" in results[0]:
            self.guard.check(jobs[0], self.bindings, members, results[0], self.first)
        return Solved(results, [runtime.device for runtime in runtimes], is_sound)

    def packed(self, members: range) -> Runner:
        """What another process needs for these members alone."""
        given = self.jobs[0].per_member
        rows = {
            name: to_numpy(array[members.start : members.stop]) for name, array in given.items()
        }
        jobs = [
            replace(job, shared=_on_host(job.shared), per_member=rows)
            for job in self._with_rows_of(members, download=True)
        ]
        # Only grids and noise depend on a member's index, and they have no rows to renumber.
        settling = self.settling and self.settling.packed(self._rows_of(members))
        first = members.start if rows else 0
        return replace(self, jobs=jobs, first=first, on_compile=None, settling=settling)

    def _rows_of(self, members: range) -> range:
        paths = self.jobs[0].shared["settled_repeat"]
        return range(members.start // paths, -(-members.stop // paths))

    def _settled(self, members: range) -> dict[str, Any]:
        """The steady states of these members, which are NaN where none is reached, as cycles."""
        if self.settling is None or not members:
            return {}
        rows = self._rows_of(members)
        results = replace(self.settling, device=self.device).solve(rows).results
        is_sound = np.all([each["status"] >= 0 for each in results], axis=0)
        found = {"settled": np.where(is_sound[:, None], results[0]["y_final"], np.nan)}
        if slopes := [each["d_y_final"] for each in results if "d_y_final" in each]:
            by_cell = np.concatenate(slopes, axis=2).transpose(0, 2, 1).reshape(len(rows), -1)
            found["settled_slopes"] = by_cell[:, : self.bindings["settled_slopes"].size]
        turn = (rows.start - self.first) % len(rows)
        cycles = {name: np.roll(array, turn, axis=0) for name, array in found.items()}
        return cycles | {f"{name}_rows": len(rows) for name in found}

    def _with_rows_of(self, members: range, *, download: bool) -> list[Job]:
        """The jobs, with only those rows of each cycle that these members read.

        A member keeps its index, which its noise depends on. So k rows in turn become a cycle of
        length k, rotated until each is where its members look for it.
        """
        shared = self.jobs[0].shared
        cut: dict[str, Any] = {}
        for name, binding in self.bindings.items():
            if binding.layout != "cycle":
                continue
            values, repeat = shared[name], shared[f"{name}_repeat"]
            first = members.start // repeat
            count = max((members.stop - 1) // repeat + 1 - first, 1)
            if count < len(values) and (download or not is_device_array(values)):
                start = first % len(values)
                rows = to_numpy(values[start : start + count])
                if len(rows) < count:
                    rows = np.concatenate([rows, to_numpy(values[: count - len(rows)])])
                cut |= {name: np.roll(rows, first % count, axis=0), f"{name}_rows": count}
        return [replace(j, shared={**j.shared, **cut}) for j in self.jobs] if cut else self.jobs


def _on_host(shared: Any) -> dict[str, Any]:
    return {name: to_numpy(x) if is_device_array(x) else x for name, x in shared.items()}
