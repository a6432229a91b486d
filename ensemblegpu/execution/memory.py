"""Refusing what cannot fit, before any work is done."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..backends import Runtime, host
from ..backends.accelerator import Accelerator
from ..backends.host import SURELY_FITS, describe
from ..ir.core.launch import Output
from .job import Job


def check_room(job: Job, count: int, runtimes: Sequence[Runtime] = ()) -> None:
    """Raise `MemoryError` unless the results of `count` members fit on the host.

    With `runtimes`, on the device instead.
    """
    sizes = [count * each.bytes_per_member for each in job.outputs.values() if not each.scratch]
    needed = sum(sizes)
    if needed <= SURELY_FITS:
        return
    runtime = runtimes[0] if runtimes else None
    if not isinstance(runtime, Accelerator):
        if needed > (free := host.available_memory()):
            raise _too_large(count, needed, f"this machine has {describe(free)} free")
    elif needed > (free := runtime.free_memory()):
        raise _too_large(count, needed, f"{runtime.device.name} has {describe(free)} free")
    elif max(sizes) > (largest := runtime.largest_allocation):
        limit = f"{runtime.device.name} holds at most {describe(largest)} in one array"
        raise _too_large(count, needed, limit)


def no_room_for_a_member(
    runtime: Runtime, outputs: Collection[Output], workspace: int = 0
) -> MemoryError:
    results = sum(each.bytes_per_member for each in outputs if not each.scratch)
    workspace += sum(each.bytes_per_member for each in outputs if each.scratch)
    remedy = "ask for fewer output times"
    if workspace > results:
        remedy = "use fewer states or sensitivities, or an explicit method, which keeps no matrix"
    return MemoryError(
        f"{runtime.device.name} has no room for even one member, which needs {describe(workspace)} "
        f"to work in and {describe(results)} for its results. Free some of its memory, choose "
        f"another device, or {remedy}"
    )


def _too_large(count: int, needed: int, limit: str) -> MemoryError:
    return MemoryError(
        f"the results of {count:,} members would take {describe(needed)}, and {limit}. "
        "Use solve_batches to get them a part at a time, or ensemble_statistics to keep only "
        "their statistics"
    )
