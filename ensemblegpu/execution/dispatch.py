"""Running a range of a job's members on the devices that were chosen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from ..backends import Runtime
from ..backends.accelerator import Accelerator
from .job import Job
from .memory import check_room
from .on_device import run_on_devices
from .on_host import run_on_host
from .programs import compiled_for
from .progress import Progress


def run(
    job: Job,
    runtimes: Sequence[Runtime],
    members: range,
    *,
    batch_size: int | None = None,
    threads: int | None = None,
    on_device: bool = False,
    progress: bool | str | Progress = "auto",
    on_compile: Callable[[], None] | None = None,
) -> dict[str, Any]:
    """The job's outputs, other than scratch, with a row for each of the consecutive `members`.

    Args:
        runtimes: The CPU, or any number of accelerators.
        batch_size: The most members in one launch. Memory may make it fewer.
        on_device: Leave the outputs on the device.
        progress: Whether to show a bar, or one to carry on that spans several runs.
        on_compile: Called before `job.build`, if that is needed.
    """
    count = len(members)
    if on_device and len(runtimes) > 1:
        raise ValueError('output="device" needs one device: choose one, or pass output="numpy"')
    check_room(job, count, runtimes if on_device else ())
    first = runtimes[0]
    if count == 0:
        empty = first.empty if on_device else np.empty
        kept = ((name, each) for name, each in job.outputs.items() if not each.scratch)
        return {name: empty((0, *each.shape), each.dtype) for name, each in kept}
    compiled = compiled_for(job, runtimes, on_compile, progress)
    bar = progress if isinstance(progress, Progress) else Progress(count, progress)
    try:
        if first.uses_host_memory:
            return run_on_host(job, first, compiled[0], members, batch_size, threads, bar)
        accelerators = cast("Sequence[Accelerator]", runtimes)
        return run_on_devices(job, accelerators, compiled, members, batch_size, on_device, bar)
    finally:
        if bar is not progress:
            bar.close()
