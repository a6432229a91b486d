"""A plan's jobs, in a form that any process can run: IR and numbers, but no user code."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .. import backends, execution
from ..backends import Device, to_numpy
from ..job import Job

Buffers = dict[str, Any]


class Solved(NamedTuple):
    """Each job's outputs for some members, and where they were computed."""

    results: list[Buffers]
    devices: list[Device]


@dataclass(frozen=True)
class Work:
    """The fields are those of `Options`.

    Attributes:
        first: The member that the jobs' rows for each member begin with.
    """

    jobs: list[Job]
    backend: str
    device: Any
    dtype: str
    batch_size: int | None
    threads: int | None
    first: int = 0
    on_compile: Callable[[], None] | None = None

    def runtimes(self) -> list[backends.Runtime]:
        return backends.select(self.backend, self.device, self.dtype)

    def solve(self, members: range, progress: Any = False, on_device: bool = False) -> Solved:
        runtimes = self.runtimes()
        members = range(members.start - self.first, members.stop - self.first)
        how: dict[str, Any] = {
            "batch_size": self.batch_size,
            "threads": self.threads,
            "on_device": on_device,
        }
        results = [
            execution.run(
                job, runtimes, members, progress=progress, on_compile=self.on_compile, **how
            )
            for job in self.jobs
        ]
        return Solved(results, [runtime.device for runtime in runtimes])

    def packed(self, members: range) -> Work:
        """What another process needs for these members alone."""
        given = self.jobs[0].per_member
        rows = {
            name: to_numpy(array[members.start : members.stop]) for name, array in given.items()
        }
        jobs = [replace(job, shared=_on_host(job.shared), per_member=rows) for job in self.jobs]
        # Only grids and noise depend on a member's index, and they have no rows to renumber.
        return replace(self, jobs=jobs, first=members.start if rows else 0, on_compile=None)


def _on_host(shared: Any) -> dict[str, Any]:
    return {name: to_numpy(x) if backends.is_device_array(x) else x for name, x in shared.items()}
